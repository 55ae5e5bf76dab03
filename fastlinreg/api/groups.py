"""`fit_groups`: one fit for each key."""

from typing import Unpack, overload

from ..inputs.column import Container
from ..inputs.options import Collinear, CovType, FitOptions, NanPolicy, Options
from ..inputs.predictors import NamedPredictors
from ..inputs.regression import choose_model
from ..results.base import Floats, Integers
from ..results.line import LineFit
from ..results.linear import LinearFit
from .dispatch import fit_model


@overload
def fit_groups(
    x: NamedPredictors,
    y: Container,
    by: Container,
    *,
    degree: None = None,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LinearFit[Floats, Integers]: ...  # type: ignore[overload-overlap]
@overload
def fit_groups(
    x: Container,
    y: Container,
    by: Container,
    *,
    degree: None = None,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LineFit[Floats, Integers]: ...
@overload
def fit_groups(
    x: Container,
    y: Container,
    by: Container,
    *,
    degree: int,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LinearFit[Floats, Integers]: ...
def fit_groups(
    x: Container,
    y: Container,
    by: Container,
    *,
    degree: int | None = None,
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
) -> LineFit[Floats, Integers] | LinearFit[Floats, Integers]:
    """Fit each group of rows.

    Parameters
    ----------
    x : array-like, table or None
        One column for a line or a polynomial, or several as for `fit_multiple`. None counts the
        rows within each group.
    y : array-like
    by : array-like, or a list of them
        The keys, in any order: integers, text, categories or dates. A missing key follows
        `nan_policy`, and under "propagate" makes a last group of its own.
    degree : int, optional
        Fit a polynomial.

    The other options are those of `fit_multiple`.

    Returns
    -------
    LineFit or LinearFit
        A batch in the order of `.groups`. A group that cannot be fitted is NaN.

    Examples
    --------
    >>> lines = flr.fit_groups([0, 0, 1, 1], [1, 5, 3, 4], by=["b", "a", "b", "a"])
    >>> lines.groups.tolist(), lines.slope
    (['a', 'b'], array([-1.,  2.]))
    """
    if by is None:
        raise ValueError("by must be a one-dimensional column of keys, or a list of them, not None")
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
    return fit_model(choose_model(x, degree, data), x, y, options, by=by)
