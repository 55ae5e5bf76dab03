"""A `RegressionInput` is the arguments of one call as columns, checked against each other."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple, Self

from ..backends.cuda.device import Device, use_device
from ..formulas.rows import FREQUENCY, RowFormat
from ..model import FAST, MAX_DEGREE, NUMBER, ModelSpec, Predictor
from .alignment import (
    convert_argument,
    merge_labels,
    move_rows_first,
    require_1d,
    require_numbers,
    resolve_shape,
)
from .column import AxisLabel, Column, Container, create_counter
from .group_index import (
    GroupIndex,
    build_group_index,
    describe_rows,
    list_key_columns,
    rank_within_groups,
)
from .options import Options, validate_integer
from .placement import check_device_model, place_columns
from .predictors import Design, build_design, has_several_columns

_LINE_HINT = "pass axis= to fit many lines, or use fit_multiple for several predictors"


class ModelRequest(NamedTuple):
    """The model that the caller asks for. The data decides the rest of a `ModelSpec`."""

    family: str = "line"
    degree: int = 1


LINE, MULTIPLE = ModelRequest(), ModelRequest("multiple")


def request_polynomial(degree: object) -> ModelRequest:
    return ModelRequest("polynomial", validate_integer("degree", degree, 0, MAX_DEGREE))


def choose_model(x: Container, degree: object, data: Container) -> ModelRequest:
    is_multiple = has_several_columns(x, data)
    if is_multiple and degree is not None:
        raise ValueError("degree needs x to be one column, but x has several")
    return MULTIPLE if is_multiple else LINE if degree is None else request_polynomial(degree)


class RegressionInput:
    """The predictors, y, any weights or sigma, and any factor column.

    Rows are on the first axis. Each column is 1-D or has the full `shape`. `axis` is where the rows
    were in the caller's arrays, and `labels` is in the caller's order.
    """

    axis = 0
    labels: tuple[AxisLabel, ...] = ()
    factor = ""

    def __init__(
        self, columns: list[Column], shape: tuple[int, ...], model: ModelSpec, options: Options
    ) -> None:
        self.columns, self.shape, self.model, self.options = columns, shape, model, options

    def replace(self, **changes: object) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__ | changes
        return copy

    @property
    def row_count(self) -> int:
        return self.shape[0]

    @property
    def response(self) -> Column:
        return self.columns[len(self.model.predictors)]

    @property
    def device(self) -> Device | None:
        return self.response.device

    def replace_columns(self, columns: list[Column]) -> Self:
        return self.replace(
            columns=columns, shape=max((column.shape for column in columns), key=len)
        )

    def read_rows(self, rows: slice, *series: int | slice) -> Self:
        return self.replace_columns([column.read_rows(rows, *series) for column in self.columns])

    def read_all_rows(self) -> Self:
        return (
            self.replace(columns=[column.read_all_rows() for column in self.columns])
            if self.is_deferred
            else self
        )

    @property
    def is_deferred(self) -> bool:
        return any(column.convert is not None for column in self.columns)

    @property
    def needs_mask(self) -> bool:
        """For readable columns: whether any row may be excluded other than by its weight."""
        return self.options.nan_policy == "omit" or any(
            c.mask is not None or c.has_masked_nan for c in self.columns
        )

    def get_row_format(self, precision: int = FAST) -> RowFormat:
        """For readable columns."""
        model, count = self.model, len(self.model.predictors)
        x_has_low = any(column.has_low for column in self.columns[:count])
        y_has_low, shape = self.columns[count].has_low, model.get_shape(precision)
        if not shape.term_count:
            x_has_low = y_has_low = x_has_low or y_has_low
        weight_has_low = model.variance != "equal" and self.columns[count + 1].has_low
        return RowFormat(shape, x_has_low, y_has_low, weight_has_low, model.variance, self.factor)

    def list_descriptors(self) -> list[int]:
        return [number for column in self.columns for number in column.get_descriptor()]


@lru_cache(maxsize=256)
def _create_model(
    request: ModelRequest,
    predictors: tuple[Predictor, ...],
    names: tuple[str, ...],
    response_units: str | None,
    variance: str,
    has_intercept: bool,
    time_unit: str | None,
    collinear: str,
    cov_type: str,
) -> ModelSpec:
    if request.degree == 0 and not has_intercept:
        raise ValueError("degree=0 fits only the intercept, so it cannot have intercept=False")
    if collinear == "drop" and request.family == "line":
        raise ValueError(
            "collinear='drop' needs several predictors or a degree, since a line has one slope"
        )
    if request.family != "multiple":  # Only the test for collinearity uses the rounding.
        predictors = (predictors[0]._replace(rounding=0.0),)
    model = ModelSpec(
        request.family,
        predictors,
        request.degree,
        has_intercept,
        variance,
        time_unit or "second",
        names,
    )
    return model._replace(
        drops_collinear=collinear == "drop", response_units=response_units, cov_type=cov_type
    )


def create_model(
    request: ModelRequest, design: Design, response: Column, options: Options
) -> ModelSpec:
    predictors = tuple([column.predictor for column in design.columns])
    if (
        options.time_unit is not None
        and all(predictor.kind == NUMBER for predictor in predictors)
        and 0 not in response.shape
    ):
        raise ValueError(
            f"time_unit={options.time_unit!r} needs dates or durations, but x holds plain numbers: "
            "convert x to datetime64 or timedelta64, or leave out time_unit"
        )
    units = response.predictor.units
    model = _create_model(
        request,
        predictors,
        design.names,
        units,
        options.variance,
        options.intercept,
        options.time_unit,
        options.collinear,
        options.cov_type,
    )
    return model._replace(levels=design.levels) if design.levels else model


def convert_response(y: Container, options: Options) -> list[Column]:
    """y, then any weights or sigma, then any frequency weights."""
    if y is None:
        raise TypeError("y must hold real numbers, not None")
    arguments = {"y": y} | options.weightings
    columns = [
        require_numbers(convert_argument(name, value, options.data))
        for name, value in arguments.items()
    ]
    if options.sigma is not None:
        units = [column.predictor.units for column in columns[:2]]
        if all(units) and units[0] != units[1]:
            raise ValueError(
                f"y is in {units[0]} and sigma in {units[1]}: convert them to the same units"
            )
    return columns


def prepare_groups(inputs: RegressionInput, by: Container, counts_x: bool) -> GroupIndex:
    """With `counts_x`, x becomes the number of each row within its group."""
    options, label = inputs.options, inputs.labels[0] if inputs.labels else None
    name = "y" if inputs.device else inputs.columns[0].name
    rows = describe_rows(name, inputs.row_count, label, inputs.device)
    with use_device(inputs.device):
        columns = list_key_columns("by", by, options.data)
        index = build_group_index("by", columns, rows, options.nan_policy, options.threads)
        if counts_x:
            ranks = rank_within_groups(index.get_row_groups(), index.group_count)
            inputs.columns[0] = inputs.columns[0].replace(values=ranks)
    return index


def prepare_input(
    request: ModelRequest,
    x: Container,
    y: Container,
    options: Options,
    axis: int | None = None,
    *,
    fitted: ModelSpec | None = None,
    is_stream: bool = False,
    hint: str | None = None,
) -> RegressionInput:
    """Validate and align the arguments. Without `axis` there is one series, except that a 2-D y
    has one in each column unless the model is a line or there is a `hint` for the error."""
    columns = convert_response(y, options)
    if request.family == "multiple":
        design = build_design(x, options.data, options.intercept, is_stream, fitted)
    else:
        design = Design([] if x is None else [convert_argument("x", x, options.data)])
    input_count = len(design.columns) + 1
    columns = design.columns + columns
    response_shape = columns[input_count - 1].shape
    if (
        axis is None
        and hint is None
        and request.family != "line"
        and len(response_shape) == 2
        and response_shape[1] != 1
    ):
        axis = 0
    if axis is None:
        hint = hint or (_LINE_HINT if request.family == "line" else "pass axis= to fit many series")
        require_1d(columns[input_count - 1], hint)
        columns = [
            require_1d(c, hint) if c.shape or index < input_count else c
            for index, c in enumerate(columns)
        ]
    for column in columns[:input_count]:
        if not column.shape:
            require_1d(column)
    shape, axis = resolve_shape(
        [(column.name, column.shape) for column in columns], input_count, axis or 0
    )
    labels = merge_labels(columns, shape, axis)
    if not design.columns:
        design = Design([create_counter(shape[axis])])
        columns.insert(0, design.columns[0])
    response = columns[len(design.columns)]
    model = create_model(request, design, response, options)
    check_device_model(model, response)
    columns = [move_rows_first(column, shape, axis) for column in place_columns(columns, response)]
    inputs = RegressionInput(
        columns, (shape[axis], *shape[:axis], *shape[axis + 1 :]), model, options
    )
    inputs.axis, inputs.labels = axis, labels
    inputs.factor = "" if options.freq_weights is None else FREQUENCY
    return inputs
