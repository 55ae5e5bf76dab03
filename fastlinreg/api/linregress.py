"""`linregress`: SciPy's function, with its arguments, fields, degenerate cases and messages."""

from __future__ import annotations

import math
import warnings
from operator import itemgetter

import numpy as np

from ..errors import SINGULAR_NAN_BITS
from ..execution.cached_plan import run_cached_plan
from ..execution.plan import solve_fits
from ..execution.series import SERIES
from ..inputs.adapters import convert_column
from ..inputs.column import Column, Container
from ..inputs.diagnostics import has_missing_values
from ..inputs.options import Options
from ..inputs.placement import reject_device
from ..inputs.regression import LINE, RegressionInput, prepare_input
from ..model import get_solution_layout
from ..results.base import divide_ignoring_errors
from ..results.distributions import Numbers, compute_t_tail, compute_two_sided
from ..results.line import LineFit

_FIELDS = ("slope", "intercept", "rvalue", "pvalue", "stderr", "intercept_stderr")
_OPTIONS = {policy: Options(nan_policy=policy) for policy in ("propagate", "omit", "raise")}
Axes = int | tuple[int, ...] | None


class SmallSampleWarning(RuntimeWarning):
    pass


class LinregressResult(tuple[Numbers, ...]):
    """Unpacks as five values. `intercept_stderr` is an attribute only, as in SciPy."""

    _fields = _FIELDS[:5]
    slope, intercept, rvalue, pvalue, stderr = (property(itemgetter(i)) for i in range(5))
    intercept_stderr: Numbers

    def __new__(cls, *values: Numbers) -> LinregressResult:
        result = super().__new__(cls, values[:5])
        result.intercept_stderr = values[5]
        return result

    def __getnewargs__(self) -> tuple[Numbers, ...]:
        return (*self, self.intercept_stderr)

    def _asdict(self) -> dict[str, Numbers]:
        return dict(zip(_FIELDS, self.__getnewargs__()))

    def __repr__(self) -> str:
        return f"LinregressResult({', '.join(f'{k}={v!r}' for k, v in self._asdict().items())})"


def linregress(
    x: Container,
    y: Container,
    alternative: str = "two-sided",
    *,
    axis: Axes = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> LinregressResult:
    """A replacement for `scipy.stats.linregress`: change the import.

    Only more accurate digits differ, and the errors and p-value of a two-point fit, which are NaN.

    Parameters
    ----------
    x, y : array-like
        They broadcast, and their rows pair by position.
    alternative : {"two-sided", "less", "greater"}
        Of the test that the slope is zero.
    axis : int, tuple of int or None, default 0
    nan_policy : {"propagate", "omit", "raise"}
    keepdims : bool, default False

    Returns
    -------
    LinregressResult
        `slope`, `intercept`, `rvalue`, `pvalue` and `stderr`, and the attribute `intercept_stderr`.

    Examples
    --------
    >>> slope, intercept, r, p, stderr = flr.linregress([0, 1, 2, 3], [1, 3, 4, 8])
    >>> float(slope), round(float(p), 4)
    (2.2, 0.0352)
    """
    if alternative not in ("two-sided", "less", "greater"):
        raise ValueError("`alternative` must be 'less', 'greater', or 'two-sided'.")
    if nan_policy not in _OPTIONS:
        raise ValueError("nan_policy must be one of {'propagate', 'omit', 'raise'}.")
    options = _OPTIONS[nan_policy]
    kept_shape: tuple[int, ...] = (1,)
    is_plain = axis == 0 and type(x) is np.ndarray is type(y) and x.shape == y.shape
    if (
        is_plain
        and (planned := run_cached_plan(LINE, x, y, options))
        and not math.isnan(planned[1][0])
    ):
        model, solutions, _ = planned
    else:
        inputs, kept_shape = _prepare_series(
            convert_column("x", x), convert_column("y", y), axis, options
        )
        model, solutions = inputs.model, _solve_series(inputs)
    line: LineFit = LineFit(model, solutions, get_solution_layout(model))
    slope, stderr, dof = line.slope, line.slope_stderr, line.dof
    statistic = divide_ignoring_errors(slope, stderr)
    if alternative == "two-sided":
        p_value = compute_two_sided(statistic, dof)
    else:
        p_value = compute_t_tail(statistic if alternative == "greater" else -statistic, dof)
    undefined = line.r * 0.0  # SciPy gives a constant y no errors.
    values = (
        slope,
        line.intercept,
        line.r,
        p_value,
        stderr + undefined,
        line.intercept_stderr + undefined,
    )
    if keepdims:
        return LinregressResult(*(np.array(value).reshape(kept_shape) for value in values))
    convert: Container = np.float64 if type(slope) is float else np.array
    return LinregressResult(*map(convert, values))


def _prepare_series(
    x: Column, y: Column, axis: Axes, options: Options
) -> tuple[RegressionInput, tuple[int, ...]]:
    """The input, and the shape that `keepdims` gives the result."""
    reject_device("linregress", x, y)
    x.labels = y.labels = ()
    if len(x.shape) == 1 and x.shape == y.shape and (axis is None or axis in (0, -1)):
        return prepare_input(LINE, x, y, options), (1,)
    ndim = max(len(x.shape), len(y.shape), 1)
    if axis is None:
        return _prepare_series(x.rearrange(np.ravel), y.rearrange(np.ravel), 0, options)[0], (
            1,
        ) * ndim
    try:
        shape = np.broadcast_shapes(x.shape, y.shape, (1,))
    except ValueError:
        raise ValueError("Array shapes are incompatible for broadcasting.") from None
    axes = np.atleast_1d(axis).tolist()

    def move_rows_first(array: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(np.broadcast_to(array, shape), axes, range(len(axes)))
        return moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])

    inputs = prepare_input(
        LINE, x.rearrange(move_rows_first), y.rearrange(move_rows_first), options, 0
    )
    return inputs, tuple(1 if {i, i - ndim} & {*axes} else size for i, size in enumerate(shape))


def _solve_series(inputs: RegressionInput) -> np.ndarray:
    """With SciPy's warning for too few rows, and its error for a constant x."""
    is_strict = inputs.options.nan_policy == "raise"
    solutions = solve_fits(
        inputs.replace(options=_OPTIONS["propagate"]) if is_strict else inputs,
        SERIES,
        propagates_infinity=True,
    )
    if not np.isnan(solutions[0]).any():
        return solutions
    if is_strict and has_missing_values(inputs):
        raise ValueError("The input contains nan values")
    counts = solutions[get_solution_layout(inputs.model).offsets["n"]]
    if np.any(counts < 2):
        start = "One" if inputs.row_count < 2 else "After omitting NaNs, one"
        warnings.warn(
            f"{start} or more sample arguments is too small; all returned values will be NaN. "
            "See documentation for sample size requirements.",
            SmallSampleWarning,
            stacklevel=3,
        )
    import scipy

    is_constant = (solutions[0, ...].view(np.int64) == SINGULAR_NAN_BITS) & (counts >= 2)
    if is_constant.any() and np.lib.NumpyVersion(scipy.__version__) < "1.18.0":  # Later it is NaN.
        raise ValueError("Cannot calculate a linear regression if all x values are identical")
    return solutions
