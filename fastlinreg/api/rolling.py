"""`fit_rolling`: one fit for the window of each row."""

from collections.abc import Hashable, Sequence
from types import NoneType
from typing import NamedTuple, Unpack, overload

import numpy as np

from ..execution.cached_plan import BatchPlan, plan_windows, run_batch_plan
from ..execution.launch import Solver, get_solver
from ..execution.modes import create_window_mode
from ..execution.plan import solve_fits
from ..execution.signatures import convert_plain_arguments
from ..execution.windows import order_window_axes
from ..inputs.column import Container
from ..inputs.options import (
    Collinear,
    CovType,
    FitOptions,
    NanPolicy,
    Options,
    reject_inference,
    validate_options,
)
from ..inputs.placement import reject_device
from ..inputs.predictors import NamedPredictors
from ..inputs.regression import (
    LINE,
    ModelRequest,
    RegressionInput,
    choose_model,
    prepare_groups,
    prepare_input,
    request_polynomial,
)
from ..inputs.sources import Chunk
from ..inputs.windows import WindowSpec, parse_window
from ..model import FAST
from ..results.base import Floats, Integers
from ..results.build import AnyFit, build_result, get_result_type
from ..results.index import ResultIndex, copy_labels
from ..results.line import LineFit
from ..results.linear import LinearFit
from .dispatch import collect_table


@overload
def fit_rolling(
    x: NamedPredictors,
    y: Container,
    window: Container = ...,
    *,
    by: Container = ...,
    on: Container = ...,
    halflife: Container = ...,
    center: bool = ...,
    min_periods: int | None = ...,
    fields: Sequence[str] | None = ...,
    degree: None = None,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LinearFit[Floats, Integers]: ...  # type: ignore[overload-overlap]
@overload
def fit_rolling(
    x: Container,
    y: Container,
    window: Container = ...,
    *,
    by: Container = ...,
    on: Container = ...,
    halflife: Container = ...,
    center: bool = ...,
    min_periods: int | None = ...,
    fields: Sequence[str] | None = ...,
    degree: None = None,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LineFit[Floats, Integers]: ...
@overload
def fit_rolling(
    x: Container,
    y: Container,
    window: Container = ...,
    *,
    by: Container = ...,
    on: Container = ...,
    halflife: Container = ...,
    center: bool = ...,
    min_periods: int | None = ...,
    fields: Sequence[str] | None = ...,
    degree: int,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> LinearFit[Floats, Integers]: ...
def fit_rolling(
    x: Container,
    y: Container,
    window: Container = None,
    *,
    by: Container = None,
    on: Container = None,
    halflife: Container = None,
    center: bool = False,
    degree: int | None = None,
    min_periods: int | None = None,
    fields: Sequence[str] | None = None,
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
    """Fit the window that ends at each row. The cost of a row does not grow with the window.

    Parameters
    ----------
    x : array-like, table or None
        As for `fit_groups`. An x with the shape of a 2-D y has one column for each series.
    y : array-like
        One series, or one in each column.
    window : int, timedelta, str or None
        A row count; a span such as "90D", which covers `(t - span, t]` on `on`; or None for all
        rows so far. With a numeric `on`, a number is a span in its units.
    by : array-like, optional
        Keep each window inside the group of its row.
    on : array-like, optional
        The sorted column that a span is measured on. The default is x if it holds dates, and else
        the index of y.
    halflife : number, timedelta or str, optional
        In place of `window`: weight all earlier rows by `0.5 ** (age / halflife)`.
    center : bool, default False
        Centre each window on its row, as pandas does.
    degree : int, optional
        Fit a polynomial.
    min_periods : int, optional
        Windows with fewer usable rows are NaN. The default is `window` for a row count, and
        otherwise the number of terms, or at least 2.
    fields : sequence of str, optional
        Compute only these, such as `("slope", "intercept")`, which saves time and memory.

    The other options are those of `fit_multiple`.

    Returns
    -------
    LineFit or LinearFit
        A batch with the shape of y.

    Examples
    --------
    >>> flr.fit_rolling(None, [0, 1, 4, 9, 16], 3).slope
    array([nan, nan,  2.,  4.,  6.])
    """
    options = validate_options(
        Options(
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
    )
    reject_inference(
        options, "which would cost each window its length: fit_rolling gives classical errors only"
    )
    options = options if data is None else collect_table(Chunk(x, y, by, options), on)
    request = choose_model(x, None, options.data)
    if (
        request != LINE
        and not isinstance(x, dict)
        and np.ndim(y) == 2
        and np.shape(x) == np.shape(y)
    ):
        request = LINE if degree is None else request_polynomial(degree)
    elif degree is not None:
        request = choose_model(x, degree, options.data)
    settings = _WindowSettings(window, halflife, on, center, min_periods, fields)
    return _fit_windows(request, Chunk(x, y, by, options), settings)


class _WindowSettings(NamedTuple):
    window: Container
    halflife: Container
    on: Container
    center: object
    min_periods: object
    fields: Sequence[str] | None

    def get_key(self) -> Hashable:
        """None unless the windows count rows, and equal keys certainly mean equal settings."""
        fields = tuple(self.fields) if type(self.fields) is list else self.fields
        is_plain = self.on is None and self.center is False
        is_plain &= {type(self.window), type(self.min_periods)} <= {int, NoneType}
        is_plain &= type(self.halflife) in (int, float, NoneType) and type(fields) in (
            str,
            tuple,
            NoneType,
        )
        return (self.window, self.halflife, self.min_periods, fields) if is_plain else None

    def parse(self, inputs: RegressionInput) -> tuple[WindowSpec, Solver]:
        """Also mark the model of `inputs` if it decays."""
        if len(inputs.shape) > 2:
            raise ValueError(
                f"x and y must have one or two dimensions, not the shape {inputs.shape}"
            )
        spec = parse_window(inputs, *self[:-1])
        model = inputs.model = inputs.model._replace(has_decay=spec.has_decay)
        fields = get_result_type(model)._select_fields(model, self.fields)
        return spec, get_solver(model, FAST, "window", fields, spec.min_periods)

    def create_plan(self, inputs: RegressionInput, bases: list[int]) -> BatchPlan | None:
        return plan_windows(inputs, *self.parse(inputs), bases)


def _fit_windows(request: ModelRequest, chunk: Chunk, settings: _WindowSettings) -> AnyFit:
    x, y, by, options = chunk
    if by is None and (key := settings.get_key()):
        x, y, options = convert_plain_arguments(request, x, y, options)
        if batch := run_batch_plan(request, x, y, options, 0, key, settings.create_plan):
            plan, solutions, labels = batch
            solutions = order_window_axes(solutions, plan.input_shape)
            index = ResultIndex(labels=copy_labels(labels))
            return build_result(plan.solver.model, solutions, plan.solver.layout, index)
    inputs = prepare_input(request, x, y, options, 0)
    if by is not None:
        reject_device("fit_rolling with by=", inputs.response)
    groups = None if by is None else prepare_groups(inputs, by, x is None)
    spec, solver = settings.parse(inputs)
    solutions = solve_fits(inputs, create_window_mode(inputs, spec, groups), solver)
    index = ResultIndex(labels=copy_labels(inputs.labels), device=inputs.device)
    return build_result(inputs.model, solutions, solver.layout, index)
