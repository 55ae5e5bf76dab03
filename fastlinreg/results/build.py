"""From solutions to a result. A single fit that its rows do not determine is an error."""

from functools import lru_cache
from typing import TypeAlias

import numpy as np

from ..errors import SINGULAR_NAN_BITS
from ..inputs.column import Container
from ..model import ModelSpec, SolutionLayout, get_solution_layout, list_robust_fields
from .device import DEVICE_TYPES
from .index import SINGLE, ResultIndex
from .line import LineFit
from .linear import LinearFit
from .reports import FitResult

# The model and the mode, and so the type, depend on the shapes of the data.
AnyFit: TypeAlias = Container
_MIN_SHARE = 1e-7


def get_result_type(model: ModelSpec) -> type[LineFit] | type[LinearFit]:
    return LineFit if model.family == "line" else LinearFit


@lru_cache(maxsize=256)
def get_result_layout(model: ModelSpec) -> SolutionLayout:
    return get_solution_layout(
        model, None if model.cov_type == "nonrobust" else list_robust_fields(model)
    )


def _describe_dependence(model: ModelSpec, shares: np.ndarray) -> str:
    """`shares` has each column's part in the first one that depends on the others."""
    if model.family == "line":
        cause = (
            "constant: all its values are identical" if model.has_intercept else "zero in every row"
        )
        return f"x is {cause}, so the slope is undefined"
    if model.family == "polynomial":
        return (
            f"x cannot support degree {model.degree}: it has fewer than {model.coefficient_count} "
            "distinct values, or its powers are nearly collinear; reduce degree"
        )
    names = model.term_names
    involved = [
        index for index, share in enumerate(shares) if index and _MIN_SHARE < share < np.inf
    ]
    if len(involved) < 2:
        subject = f"column {names[involved[0]]!r}" if involved else "a column"
        return f"{subject} of X is {'constant' if model.has_intercept else 'all zero'}: drop it"
    columns, others = (
        ", ".join(repr(names[index]) for index in involved),
        " with the intercept" * bool(shares[0] > _MIN_SHARE),
    )
    return f"the columns {columns} of X are collinear{others}: drop one of them"


def check_single_fit(model: ModelSpec, solution: np.ndarray) -> None:
    layout = get_solution_layout(model)
    count, needed = (
        int(solution[layout.offsets["n"]]),
        1 if model.drops_collinear else model.coefficient_count,
    )
    if count < needed:
        subject = (
            "points: a line needs"
            if model.family == "line"
            else f"rows: {model.coefficient_count} terms need"
        )
        raise ValueError(f"too few {subject} at least {needed}, and got {count}")
    if solution.view(np.int64)[0] == SINGULAR_NAN_BITS:
        raise ValueError(_describe_dependence(model, solution[layout.get_slots("local")]))


def _check_robust_errors(model: ModelSpec, solution: np.ndarray) -> None:
    offsets = get_result_layout(model).offsets
    if model.cov_type == "cluster" and not solution[offsets["test_dof"]]:
        raise ValueError(
            "clusters must have at least two distinct keys among the rows that are used"
        )
    if model.cov_type in ("HC2", "HC3") and np.isnan(solution[offsets["score_covariance"]]):
        raise ValueError(
            f"cov_type={model.cov_type!r} is undefined, since a row has a leverage of 1 and alone "
            "determines a coefficient: drop that row, or use cov_type='HC1'"
        )


def build_result(
    model: ModelSpec,
    solutions: np.ndarray,
    layout: SolutionLayout | None = None,
    index: ResultIndex = SINGLE,
) -> AnyFit:
    if solutions.ndim == 1:
        if (first := solutions.item(0)) != first:
            check_single_fit(model, solutions)
        elif model.cov_type != "nonrobust":
            _check_robust_errors(model, solutions)
    result_type: type[FitResult] = get_result_type(model)
    if index.device is not None:
        result_type = DEVICE_TYPES[result_type]
    return result_type(model, solutions, layout or get_result_layout(model), index)
