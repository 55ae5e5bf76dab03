"""`fit_multiple` and `fit_polynomial`."""

from typing import Unpack, overload

from ..inputs.column import Container
from ..inputs.options import Collinear, CovType, FitOptions, NanPolicy, Options
from ..inputs.regression import MULTIPLE, request_polynomial
from ..results.base import Floats, Integers
from ..results.linear import LinearFit
from .dispatch import fit_model


@overload
def fit_multiple(
    X: Container,
    y: Container,
    *,
    axis: None = None,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LinearFit[float, int]: ...
@overload
def fit_multiple(
    X: Container,
    y: Container,
    *,
    axis: int,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LinearFit[Floats, Integers]: ...
def fit_multiple(
    X: Container,
    y: Container,
    *,
    axis: int | None = None,
    collinear: Collinear = "raise",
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
) -> LinearFit[float, int] | LinearFit[Floats, Integers]:
    """Fit y to several predictors by least squares.

    Parameters
    ----------
    X : array of shape (rows, predictors), table, dict, or list of names in `data`
        Up to 500 predictors. Add no column of ones: `intercept` does that. Text and categorical
        columns become indicator columns. The arrays of a dict each broadcast against y.
    y : array-like
        One response, or one in each column.
    axis : int, optional
        Fit every series of y along this axis.
    collinear : {"raise", "drop"}, default "raise"
        With "drop", a term that depends on earlier ones is NaN, and the others are fitted.

    The other options are those of `fit`.

    Returns
    -------
    LinearFit

    Examples
    --------
    >>> table = {"a": [0, 1, 2, 3], "b": [1, 0, 0, 1], "y": [4, 3, 5, 10]}
    >>> flr.fit_multiple(["a", "b"], "y", data=table)
    LinearFit(intercept=1, a=2, b=3, r_squared=1, n=4)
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
        collinear,
    )
    return fit_model(MULTIPLE, X, y, options, axis)


@overload
def fit_polynomial(
    x: Container,
    y: Container,
    degree: int,
    *,
    axis: None = None,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LinearFit[float, int]: ...
@overload
def fit_polynomial(
    x: Container,
    y: Container,
    degree: int,
    *,
    axis: int,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LinearFit[Floats, Integers]: ...
def fit_polynomial(
    x: Container,
    y: Container,
    degree: int,
    *,
    axis: int | None = None,
    collinear: Collinear = "raise",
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
) -> LinearFit[float, int] | LinearFit[Floats, Integers]:
    """Fit a polynomial by least squares.

    Parameters
    ----------
    x : array-like or None
        Numbers, dates or durations. None means 0, 1, 2, ...
    y : array-like
        One response, or one in each column.
    degree : int
        From 0, which fits the mean, to 25.

    The options are those of `fit_multiple`.

    Returns
    -------
    LinearFit
        With coefficients in ascending powers, the reverse of `np.polyfit`'s order.

    Examples
    --------
    >>> flr.fit_polynomial([0, 1, 2, 3], [1, 2, 5, 10], 2).coefficients
    array([1., 0., 1.])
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
        collinear,
    )
    return fit_model(request_polynomial(degree), x, y, options, axis)
