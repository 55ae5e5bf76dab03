"""What one row contributes to a state: whether it counts, its weight and its columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from ..codegen.control import iterate
from ..codegen.expansion import Expansion, ExpansionArray, two_sum
from ..codegen.memory import Variable
from ..codegen.values import (
    Integer,
    Value,
    any_lane,
    broadcast,
    compute_power_of_two,
    maximum,
    minimum,
    where,
)
from ..errors import EXTREME_WEIGHT, INVALID_WEIGHT, MASKED_NAN_BITS
from ..model import FAST, ROW_COUNT, ModelShape
from .state import MAGNITUDE_FLOOR, GramState, Layout, get_pair_index, iterate_pairs

FREQUENCY, DECAY = "frequency", "decay"
# Above this weight, a linear sum of values in the documented range may overflow.
_MAX_ORDINARY_WEIGHT = 2.0**500
_ROWS_PER_EPSILON = 64.0  # The error of a sum that is not renormalised grows with its rows.


class RowFormat(NamedTuple):
    """What a kernel reads: the predictors, y, then any weighting column, then any factor column.

    A column has a low part if one float64 cannot hold its values. `variance` is that of the
    model. A factor multiplies the weight, and is a FREQUENCY or a DECAY.
    """

    shape: ModelShape
    x_has_low: bool = False
    y_has_low: bool = False
    weight_has_low: bool = False
    variance: str = "equal"
    factor: str = ""

    @property
    def is_weighted(self) -> bool:
        return self.variance != "equal" or bool(self.factor)

    @property
    def weighting_count(self) -> int:
        return (self.variance != "equal") + bool(self.factor)

    def has_low(self, index: Integer) -> bool:
        """For an input. A kernel for every number of terms treats all its inputs alike."""
        if not self.shape.term_count:
            return self.x_has_low or self.y_has_low
        response = 1 if self.shape.is_polynomial else self.shape.term_count
        return self.y_has_low if isinstance(index, int) and index == response else self.x_has_low


class Weighting(NamedTuple):
    """The raw values of the weighting and factor columns, where there are any."""

    value: Expansion | None
    factor: Value | None


class Row(NamedTuple):
    """`weight` is None for equal weights. It and `row_count` are 0 unless the row `is_valid`."""

    get_input: Callable[[Integer], Expansion]
    is_valid: Value
    weight: Expansion | None
    row_count: Value

    @property
    def effective_weight(self) -> Value:
        return self.row_count if self.weight is None else self.weight.high


class WeightFlags:
    """What the weights of the rows so far have shown."""

    def __init__(self) -> None:
        self.has_invalid, self.has_extreme = Variable(broadcast(False)), Variable(broadcast(False))

    def note_weight(self, weight: Value) -> None:
        self.has_extreme.value |= weight > _MAX_ORDINARY_WEIGHT

    def to_error_flags(self) -> Value:
        flags = where(any_lane(self.has_invalid.value), INVALID_WEIGHT, 0)
        return flags | where(any_lane(self.has_extreme.value), EXTREME_WEIGHT, 0)


def is_masked(value: Value) -> Value:
    return value.to_bits() == MASKED_NAN_BITS


def is_excluded(value: Value, omits_nan: Value | bool) -> Value:
    if isinstance(omits_nan, bool):
        return value != value if omits_nan else is_masked(value)
    return is_masked(value) | ((value != value) & omits_nan)


def check_weighting(
    row_format: RowFormat, weighting: Weighting, omits_nan: Value | bool
) -> tuple[Value, Value]:
    """Whether the weighting excludes the row, and whether it is invalid."""
    excluded, invalid = broadcast(False), broadcast(False)
    if weighting.value is not None:
        value, is_sigma = weighting.value.high, row_format.variance == "sigma"
        excluded |= is_excluded(value, omits_nan) | (value == 0.0)
        invalid |= (value <= 0.0 if is_sigma else value < 0.0) | (value == inf)
    if weighting.factor is not None and row_format.factor == FREQUENCY:
        count = weighting.factor
        excluded |= is_excluded(count, omits_nan) | (count == 0.0)
        invalid |= (
            (count < 0.0) | (count > 2.0**52) | (abs((count + 2.0**52) - 2.0**52 - count) > 0.0)
        )
    return excluded, invalid


def compute_weight(
    row_format: RowFormat, weighting: Weighting, precision: int = FAST
) -> Expansion | None:
    weight = weighting.value and weighting.value.with_precision(precision)
    if weight is not None and row_format.variance == "sigma":
        inverse = weight.invert()
        weight = inverse * inverse
    if weighting.factor is not None:
        factor = Expansion([weighting.factor], precision)
        weight = factor if weight is None else weight * factor
    return weight


def count_rows(row_format: RowFormat, weighting: Weighting, is_valid: Value) -> Value:
    is_repeated = row_format.factor == FREQUENCY and weighting.factor is not None
    return where(is_valid, weighting.factor if is_repeated else 1.0, 0.0)  # type: ignore[arg-type]


def subtract_origin(value: Expansion, origin: Value, is_exact: bool = False) -> Expansion:
    """`is_exact` promises that `value.high - origin` is a float64."""
    if is_exact:
        return Expansion([value.high - origin, *value.limbs[1:]], value.precision).normalize()
    difference = Expansion(two_sum(value.high, -origin), value.precision)
    if not value.limbs[1:]:
        return difference
    return difference.add_lazily(Expansion([0.0, value.limbs[1]], value.precision)).normalize()


def iterate_columns(
    layout: Layout, get_deviation: Callable[[Integer], Expansion], has_response: bool = True
) -> Iterator[tuple[Integer, Expansion]]:
    """Each column but the first, with its value."""
    if not layout.is_polynomial:
        for index in iterate(0, layout.input_count - (not has_response)):
            yield index + 1, get_deviation(index)
        return
    deviation = get_deviation(0)
    power = ExpansionArray(1, deviation.precision)
    power[0] = deviation
    yield 1, deviation
    for column in iterate(2, layout.term_count + 1):
        power[0] = power[0] * deviation
        yield column, power[0]
    if has_response:
        yield layout.size - 1, get_deviation(1)


def iterate_products(
    layout: Layout,
    get_deviation: Callable[[Integer], Expansion],
    weight: Expansion | None,
    precision: int = FAST,
) -> Iterator[tuple[Integer, Expansion]]:
    """The index and the term of each sum but the total weight, which is at index 0.

    A square is never zero unless its column is, so that an underflow can be detected.
    """
    columns, weighted = (ExpansionArray(layout.size, precision) for _ in range(2))
    for column, value in iterate_columns(layout, get_deviation):
        columns[column] = value
        weighted[column] = value if weight is None else value * weight
        yield get_pair_index(column, 0), weighted[column]
        square = weighted[column] * value
        high = maximum(minimum(abs(value.high), MAGNITUDE_FLOOR), square.high)
        yield get_pair_index(column, column), Expansion([high, *square.limbs[1:]], precision)
    for row, column in iterate_pairs(layout.size - 2):
        yield get_pair_index(row + 2, column + 1), weighted[row + 2] * columns[column + 1]


def check_row(
    row_format: RowFormat,
    layout: Layout,
    get_input: Callable[[Integer], Expansion],
    weighting: Weighting,
    omits_nan: Value | bool,
) -> tuple[Value, Value]:
    """Whether the row is excluded, and whether its weighting is invalid."""
    excluded = Variable(broadcast(False))
    for index in iterate(0, layout.input_count):
        excluded.value |= is_excluded(get_input(index).high, omits_nan)
    by_weight, is_invalid = check_weighting(row_format, weighting, omits_nan)
    return excluded.value | by_weight, is_invalid


class RowChecker(WeightFlags):
    """Makes a `Row` of raw values. `checks_rows` is needed for weights and for excluded rows."""

    def __init__(
        self, row_format: RowFormat, layout: Layout, omits_nan: Value, checks_rows: bool
    ) -> None:
        super().__init__()
        self.format, self.layout = row_format, layout
        self.omits_nan, self.checks_rows = omits_nan, checks_rows

    def create_row(
        self,
        get_input: Callable[[Integer], Expansion],
        weighting: Weighting,
        is_active: Value | bool = True,
    ) -> Row:
        if not self.checks_rows:
            return Row(get_input, broadcast(True), None, broadcast(1.0))
        excluded, is_invalid = check_row(
            self.format, self.layout, get_input, weighting, self.omits_nan
        )
        is_valid, weight = ~excluded & is_active, compute_weight(self.format, weighting)
        self.has_invalid.value |= is_invalid & is_active
        if weight is not None:
            self.note_weight((weight := weight.zero_where(~is_valid)).high)
        return Row(get_input, is_valid, weight, count_rows(self.format, weighting, is_valid))


def add_row(state: GramState, row: Row) -> None:
    """FAST sums are not renormalised, and have no exponents."""

    def get_deviation(index: Integer) -> Expansion:
        value, origin = row.get_input(index).with_precision(state.precision), state.origins[index]
        if state.precision > FAST:
            scale = compute_power_of_two(-state.exponents[index])
            value, origin = value.scale(scale), origin * scale
        return subtract_origin(value, origin).zero_where(~row.is_valid)

    add = Expansion.add_lazily if state.precision == FAST else Expansion.__add__
    for pair, term in iterate_products(state.layout, get_deviation, row.weight, state.precision):
        state.sums[pair] = add(state.sums[pair], term)
    state.sums[0] = add(state.sums[0], row.row_count if row.weight is None else row.weight)
    state.slots[ROW_COUNT] += row.row_count


def renormalize_sums(state: GramState) -> None:
    """Finish FAST sums to which any number of rows were added, and bound their errors."""
    for pair in iterate(0, state.layout.pair_count):
        state.sums[pair] = Expansion(two_sum(*state.sums[pair].limbs))
    state.estimate_magnitudes(maximum(state.slots[ROW_COUNT] / _ROWS_PER_EPSILON, 1.0))
