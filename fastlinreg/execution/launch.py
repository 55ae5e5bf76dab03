"""What a launch produces, the solver that it calls, and the merging of stored states."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from ..backends.cpu.jit import CompiledFunction
from ..backends.cpu.merge import MERGE, MergeArguments, MergeVariant
from ..backends.cpu.scheduler import create_block, get_address, run_shared_block, run_tasks
from ..backends.cpu.sink import SOLVER, OutputArguments
from ..formulas.solver_spec import SolverVariant
from ..model import FAST, PRECISE, ModelSpec, get_solution_layout

Purpose = Literal["fit", "partial", "window"]


class Solver:
    _arguments: tuple[int, int, int] | None = None

    def __init__(
        self,
        model: ModelSpec,
        precision: int,
        purpose: Purpose,
        fields: tuple[str, ...] | None,
        min_row_count: int,
    ) -> None:
        self.model, self.precision, self.purpose = model, precision, purpose
        self.layout, self.min_row_count = get_solution_layout(model, fields), min_row_count
        # Centred sums that are accurate serve a later fit with or without an intercept.
        has_intercept = model.has_intercept or purpose == "partial"
        self.variant = SolverVariant(
            model.get_shape(precision),
            precision,
            self.layout.fields,
            has_intercept,
            is_line=model.family == "line",
            is_multiple=model.family == "multiple",
            is_mean=model.degree == 0,
            has_decay=model.has_decay,
            is_variance_known=model.variance == "sigma",
            drops_collinear=model.drops_collinear and purpose != "partial",
            purpose=purpose,
            has_exponents=precision > FAST,
        )
        pairs = (
            (model.get_unit(i), predictor.rounding) for i, predictor in enumerate(model.predictors)
        )
        self.options = np.array(
            [min_row_count, *(value for pair in pairs for value in pair)], float
        )

    def link(
        self, function: CompiledFunction, request: Sequence[int] = (0,) * 4
    ) -> tuple[int, int, int]:
        """The address of a solver, the scratch bytes that it reports, and that of the options."""
        blocks = (
            array("q", OutputArguments(self.model.layout.term_count, *[0] * 7)),
            array("q", request),
        )
        return (
            function.address,
            -function.call(blocks[0].buffer_info()[0], blocks[1].buffer_info()[0], 0, -1),
            get_address(self.options),
        )

    @property
    def arguments(self) -> tuple[int, int, int]:
        if self._arguments is None:  # `cached_property` has a lock, which a fork could inherit.
            self._arguments = self.link(SOLVER[self.variant])
        return self._arguments

    def refine(self) -> Solver:
        return get_solver(self.model, PRECISE, "fit", self.layout.fields, self.min_row_count)


@lru_cache(maxsize=256)
def get_solver(
    model: ModelSpec,
    precision: int = FAST,
    purpose: Purpose = "fit",
    fields: tuple[str, ...] | None = None,
    min_row_count: int = 0,
) -> Solver:
    return Solver(model, precision, purpose, fields, min_row_count)


class Outputs(NamedTuple):
    """Each array, which may be empty, has the slots on its first axis and then the fits."""

    model: ModelSpec
    solver: Solver | None
    states: np.ndarray
    solutions: np.ndarray

    def select(self, *fits: int | slice) -> Outputs:
        return self._replace(states=self.states[:, *fits], solutions=self.solutions[:, *fits])

    def get_arguments(self) -> OutputArguments[int]:
        states, solutions = self.states, self.solutions
        return OutputArguments(
            self.model.layout.term_count,
            get_address(states) if len(states) else 0,
            states.strides[0],
            *((0, 0, 0) if self.solver is None else self.solver.arguments),
            get_address(solutions),
            solutions.strides[0],
        )


class Launch(NamedTuple):
    """A kernel with its arguments. `tables` keeps alive the arrays that it alone addresses."""

    kernel: CompiledFunction
    arguments: tuple[int, ...]
    output: OutputArguments[int]
    descriptors: list[int]
    task_count: int
    cost: float
    tables: object = None

    def create_block(self) -> array[int]:
        return create_block((*self.arguments, *self.output, *self.descriptors), self.task_count)

    def run(self, threads: int | None) -> int:
        return run_shared_block(self.kernel, self.create_block(), self.cost, threads)


def allocate_outputs(
    model: ModelSpec, batch_shape: tuple[int, ...], solver: Solver | None, state_precision: int = 0
) -> Outputs:
    """States are kept only if they have a precision."""
    state_slots = state_precision and model.layout.count_slots(state_precision)
    solutions = np.empty((0 if solver is None else solver.layout.slot_count, *batch_shape))
    return Outputs(model, solver, np.empty((state_slots, *batch_shape)), solutions)


def estimate_solve_cost(model: ModelSpec, precision: int) -> float:
    """In nanoseconds for one fit, roughly."""
    return model.layout.size**3 * (2 if precision == FAST else 20)


def launch_merge(
    variant: MergeVariant,
    parts: np.ndarray,
    outputs: Outputs,
    threads: int | None,
    *,
    indices: np.ndarray | None = None,
    factors: np.ndarray | None = None,
    stores_each: bool = False,
) -> int:
    """`parts` has the axes (slot, part, fit). With `indices`, it has (slot, state)."""
    part_count, fit_count = parts.shape[1:] if indices is None else indices.shape
    slot_stride, part_stride, fit_stride = (
        parts.strides if indices is None else (parts.strides[0], 0, parts.strides[1])
    )
    fit_cost = estimate_solve_cost(outputs.model, variant.precision) * (part_count + 1) / 2
    fits_per_task = 8 * max(1, int(20_000 / fit_cost))
    tables = [
        None if table is None else np.ascontiguousarray(table) for table in (indices, factors)
    ]
    index_address, factor_address = (0 if table is None else get_address(table) for table in tables)
    arguments = MergeArguments(
        fit_count,
        fits_per_task,
        part_count,
        get_address(parts),
        slot_stride,
        part_stride,
        fit_stride,
        index_address,
        factor_address,
        stores_each,
    )
    task_count = -(-fit_count // fits_per_task)
    return run_tasks(
        MERGE[variant],
        (*arguments, *outputs.get_arguments()),
        task_count,
        fit_cost * fit_count,
        threads,
    )


def merge_precise_states(
    model: ModelSpec,
    parts: np.ndarray,
    solver: Solver | None,
    threads: int | None,
    factors: np.ndarray | None = None,
) -> tuple[np.ndarray, int]:
    """Merge over the second axis. Return the solutions or, without a solver, the states."""
    batch_shape, fit_count = parts.shape[2:], math.prod(parts.shape[2:])
    outputs = allocate_outputs(model, (fit_count,), solver, 0 if solver else PRECISE)
    variant = MergeVariant(
        model.get_shape(PRECISE), PRECISE, decay="" if factors is None else "parts"
    )
    flags = launch_merge(
        variant, parts.reshape(*parts.shape[:2], fit_count), outputs, threads, factors=factors
    )
    merged = outputs.solutions if solver else outputs.states
    return merged.reshape(len(merged), *batch_shape), flags
