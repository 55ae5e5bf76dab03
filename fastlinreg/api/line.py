"""`fit`: one line, or one for each series along an axis."""

from typing import Unpack, overload

from ..inputs.column import Container
from ..inputs.options import CovType, FitOptions, NanPolicy, Options
from ..inputs.regression import LINE
from ..results.base import Floats, Integers
from ..results.line import LineFit
from .dispatch import fit_model


@overload
def fit(
    x: Container, y: Container, *, axis: None = None, **options: Unpack[FitOptions]
) -> LineFit[float, int]: ...
@overload
def fit(
    x: Container, y: Container, *, axis: int, **options: Unpack[FitOptions]
) -> LineFit[Floats, Integers]: ...
def fit(
    x: Container,
    y: Container,
    *,
    axis: int | None = None,
    weights: Container = None,
    sigma: Container = None,
    freq_weights: Container = None,
    intercept: bool = True,
    nan_policy: NanPolicy = "raise",
    data: Container = None,
    time_unit: str | None = None,
    threads: int | None = None,
    cov_type: CovType = "nonrobust",
    max_lags: int | None = None,
    clusters: Container = None,
) -> LineFit[float, int] | LineFit[Floats, Integers]:
    """Fit the least-squares line `y = slope * x + intercept`.

    Parameters
    ----------
    x : array-like or None
        Numbers, dates or durations. None means 0, 1, 2, ...
    y : array-like
        Numbers.
    axis : int, optional
        Fit every series along this axis. A 1-D argument runs along it, and the others broadcast.
    weights : array-like, optional
        Relative inverse variances. A zero excludes the row.
    sigma : array-like, optional
        Known standard deviations of y, from which alone the errors then come.
    freq_weights : array-like, optional
        Non-negative integer counts. The result is that of repeating the rows.
    intercept : bool, default True
        False fits through the origin.
    nan_policy : {"raise", "omit", "propagate"}, default "raise"
        What a missing value does: raise an error, exclude its row, or make the fit NaN.
    data : table, optional
        A table whose columns the arguments may name: a DataFrame, Arrow table, dict or structured
        array, or a polars LazyFrame, DuckDB relation, pyarrow dataset or Arrow stream.
    time_unit : str, optional
        For dates and durations the slope is per this unit, from "nanosecond" to "century". The
        default is "second".
    threads : int, optional
        The most threads to use. The default is the cores that the process may use.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"}, default "nonrobust"
        The covariance that errors, tests and intervals follow.
    max_lags : int, optional
        For "HAC". The default is `floor(4 * (n / 100) ** (2 / 9))`.
    clusters : array-like or a list of two, optional
        For "cluster": the key of each row.

    Returns
    -------
    LineFit

    Examples
    --------
    >>> slope, intercept = flr.fit([0, 1, 2, 3], [1, 3, 4, 8])
    >>> slope, intercept
    (2.2, 0.7)
    >>> flr.fit(None, [[0, 1, 2], [9, 7, 5]], axis=1).slope
    array([ 1., -2.])
    """
    options = Options(
        weights,
        sigma,
        freq_weights,
        data,
        clusters,
        intercept,
        nan_policy,
        time_unit,
        threads,
        cov_type,
        max_lags,
    )
    return fit_model(LINE, x, y, options, axis)
