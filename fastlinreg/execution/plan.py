"""The one path of every fit: run the FAST pass, diagnose its flags, refine what is uncertain."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from ..backends.cuda.device import download, get_namespace, use_device
from ..errors import (
    EXTREME_WEIGHT,
    INEXACT,
    INEXACT_NAN_BITS,
    INVALID_WEIGHT,
    NOT_FINITE,
    OUT_OF_RANGE,
    create_range_error,
)
from ..inputs.diagnostics import RowFilter, find_non_finite, raise_weight_error
from ..inputs.regression import RegressionInput
from ..model import FAST, IS_APPROXIMATE, PRECISE, ModelSpec
from .launch import Outputs, Solver, get_solver
from .selection import Refinement


class FitMode(Protocol):
    """Which rows make up each fit. A mode knows nothing of the model."""

    @property
    def is_row_used(self) -> RowFilter: ...

    def run(
        self, inputs: RegressionInput, solver: Solver, keeps_states: bool
    ) -> tuple[Outputs, int]:
        """The FAST pass, and its error flags."""

    def refine_fits(
        self, inputs: RegressionInput, is_selected: np.ndarray, solver: Solver | None
    ) -> Iterator[Refinement]:
        """The PRECISE pass for those fits: their solutions or, without a solver, their states."""


def _find_uncertain_fits(
    inputs: RegressionInput,
    mode: FitMode,
    solutions: np.ndarray,
    flags: int,
    propagates_infinity: bool,
) -> tuple[np.ndarray, bool]:
    """Which fits to refine, and whether a value that is not finite propagates."""
    if flags & INVALID_WEIGHT:
        raise_weight_error(inputs)
    is_uncertain = solutions[0, ...].view(np.int64) == INEXACT_NAN_BITS
    propagates = bool(flags & NOT_FINITE) and find_non_finite(
        inputs, mode.is_row_used, propagates_infinity
    )
    if flags & NOT_FINITE and (
        not propagates or flags & EXTREME_WEIGHT
    ):  # A sum may have overflowed.
        is_uncertain = np.isnan(solutions[0, ...])
    return get_namespace(solutions).asarray(is_uncertain), propagates


def _refine_fits(
    inputs: RegressionInput, mode: FitMode, is_selected: np.ndarray, solver: Solver | None
) -> Iterable[Refinement]:
    return mode.refine_fits(inputs, is_selected, solver) if is_selected.any() else ()


def solve_fits(
    inputs: RegressionInput,
    mode: FitMode,
    solver: Solver | None = None,
    propagates_infinity: bool = False,
) -> np.ndarray:
    """The solutions, with the slots on the first axis. That of a single fit is on the host."""
    solver = solver or get_solver(inputs.model)
    with use_device(inputs.device):
        outputs, flags = mode.run(inputs, solver, False)
        solutions = outputs.solutions
        if flags & (INEXACT | NOT_FINITE | INVALID_WEIGHT):
            is_uncertain, propagates = _find_uncertain_fits(
                inputs, mode, solutions, flags, propagates_infinity
            )
            for fits, refined, flags in _refine_fits(inputs, mode, is_uncertain, solver.refine()):
                if flags & OUT_OF_RANGE or (flags & NOT_FINITE and not propagates):
                    raise create_range_error()
                solutions[:, *fits] = refined.solutions
        return download(solutions) if solutions.ndim == 1 else solutions


def promote_states(model: ModelSpec, states: np.ndarray) -> np.ndarray:
    """FAST states as PRECISE ones."""
    promoted = np.zeros((model.layout.count_slots(PRECISE), *states.shape[1:]))
    promoted[: len(states)], promoted[IS_APPROXIMATE] = states, 1
    return promoted


def accumulate_states(
    inputs: RegressionInput, mode: FitMode, is_precise: bool = False
) -> np.ndarray:
    """PRECISE states on the host. Those of the FAST pass serve where they are accurate."""
    with use_device(inputs.device):
        outputs, flags = mode.run(inputs, get_solver(inputs.model, FAST, "partial"), True)
        states = promote_states(inputs.model, download(outputs.states))
        if is_precise or flags & (INEXACT | NOT_FINITE | INVALID_WEIGHT):
            is_uncertain = _find_uncertain_fits(inputs, mode, outputs.solutions, flags, False)[0]
            is_uncertain |= is_precise
            for fits, refined, _ in _refine_fits(inputs, mode, is_uncertain, None):
                states[:, *map(download, fits)] = download(refined.states)  # type: ignore[arg-type, index]
    return states
