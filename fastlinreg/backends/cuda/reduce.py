"""The reduce kernel: one state for each segment of the rows of each fit."""

from collections.abc import Iterator
from functools import partial
from math import inf, nan
from typing import Generic, NamedTuple, TypeVar, cast

from ...codegen.control import emit_if, emit_range, emit_while, iterate
from ...codegen.memory import Variable, load_integer
from ...codegen.values import Integer, Value, maximum, minimum, where
from ...formulas.basis import (
    bound_precise_magnitudes,
    choose_weight_scale,
    compute_max_deviation,
    find_weighted_mean,
    scale_weighting,
)
from ...formulas.rows import Row, add_row, compute_weight, renormalize_sums
from ...formulas.state import GramState, Layout, choose_exponent, create_layout
from ...model import FAST, PRECISE
from .columns import ColumnFormat, RowReader
from .ptx import Kernel
from .segments import Partition, Segment, locate_segment
from .states import store_state

T = TypeVar("T")
_LINE_UNROLL_COUNT = 4  # Loads in flight, without which a line would not saturate the memory.


class ReduceVariant(NamedTuple):
    """With `has_order`, the elements of a segment are indices into an array of rows."""

    format: ColumnFormat
    precision: int
    has_order: bool


class ReduceArguments(NamedTuple, Generic[T]):
    """`series` has the series of each fit. Without it, fit i is series i."""

    descriptors: T
    omits_nan: T
    order: T
    series: T
    states: T
    state_stride: T


class _Reducer:
    def __init__(
        self,
        variant: ReduceVariant,
        layout: Layout,
        segment: Segment,
        arguments: ReduceArguments[Value],
    ) -> None:
        self.variant, self.layout, self.segment = variant, layout, segment
        self.order, series = arguments.order, Variable(segment.fit)
        with emit_if(arguments.series != 0):
            series.value = load_integer(arguments.series, segment.fit)
        self.reader = RowReader(
            variant.format, layout, arguments.descriptors, series.value, arguments.omits_nan
        )
        self.state, self.weight_scale = (
            GramState(layout, variant.precision),
            cast("Value | None", None),
        )
        self.state.clear()

    def locate_row(self, element: Value) -> Value:
        return load_integer(self.order, element) if self.variant.has_order else element

    def read_row(self, element: Value) -> Row:
        row = self.reader.read_row(index := self.locate_row(element))
        if self.variant.precision == FAST or row.weight is None:
            return row
        rows = self.variant.format.rows
        weighting = scale_weighting(
            rows.variance, self.reader.load_weighting(index), self.weight_scale
        )
        weight = compute_weight(rows, weighting, PRECISE)
        return row._replace(weight=weight and weight.zero_where(~row.is_valid))

    def iterate_rows(self) -> Iterator[Row]:
        return map(self.read_row, self.segment.iterate_elements())

    def measure_range(self, index: Integer) -> tuple[Value, Value, Value]:
        """The least and the greatest high part of an input, and its largest low part."""
        low, high, residue = Variable(inf), Variable(-inf), Variable(0.0)
        for row in self.iterate_rows():
            value = row.get_input(index)
            with emit_if(row.is_valid):
                low.value, high.value = (
                    minimum(value.high, low.value),
                    maximum(value.high, high.value),
                )
                residue.value = maximum(abs(value.get_limb(1)), residue.value)
        return low.value, high.value, residue.value

    def reduce_fast(self) -> None:
        """The origins are the first valid row, or for a polynomial the middle of the range of x."""
        state, (_, start, stop, step) = self.state, self.segment
        element = Variable(start)
        with emit_while(lambda: element.value < stop):
            row = self.read_row(element.value)
            for index in iterate(0, self.layout.input_count):
                state.origins[index] = where(row.is_valid, row.get_input(index).high, 0.0)
            element.value = where(row.is_valid, stop, element.value + step)
        if self.layout.is_polynomial:
            low, high, _ = self.measure_range(0)
            state.origins[0] = where(low <= high, 0.5 * low + 0.5 * high, 0.0)
        element.value = start
        is_line = self.variant.format.rows.shape.term_count == 1
        for count in (_LINE_UNROLL_COUNT, 1) if is_line else (1,):
            with emit_while(lambda: element.value + step * (count - 1) < stop):  # noqa: B023
                for row in [self.read_row(element.value + step * k) for k in range(count)]:
                    add_row(state, row)
                element.value += step * count
        renormalize_sums(state)

    def iterate_weighting_values(self) -> Iterator[Value]:
        for index in map(self.locate_row, self.segment.iterate_elements()):
            value = self.reader.load(self.layout.input_count, index).high
            yield where(self.reader.read_row(index).is_valid, value, nan)

    def iterate_weighted_values(self, index: Integer) -> Iterator[tuple[Value, Value]]:
        return ((row.get_input(index).high, row.effective_weight) for row in self.iterate_rows())

    def reduce_precisely(self) -> None:
        state, variance = self.state, self.variant.format.rows.variance
        if variance != "equal":
            self.weight_scale = choose_weight_scale(
                state, variance, self.iterate_weighting_values()
            )
        for index in emit_range(0, self.layout.input_count):
            origin = find_weighted_mean(partial(self.iterate_weighted_values, index))
            low, high, residue = self.measure_range(index)
            radius = compute_max_deviation(origin, low, high) + residue
            state.origins[index], state.exponents[index] = origin, choose_exponent(radius)
        for row in self.iterate_rows():
            add_row(state, row)
        bound_precise_magnitudes(state, lambda column: state.magnitudes[column] > 0.0)


def _emit_reduce(
    variant: ReduceVariant,
    term_count: Value,
    item: Value,
    partition: Partition[Value],
    arguments: ReduceArguments[Value],
) -> Value:
    layout = create_layout(variant.format.rows.shape, term_count)
    reducer = _Reducer(variant, layout, locate_segment(partition, item), arguments)
    (reducer.reduce_fast if variant.precision == FAST else reducer.reduce_precisely)()
    store_state(reducer.state, arguments.states + item * 8, arguments.state_stride)
    return reducer.reader.checker.to_error_flags()


REDUCE = Kernel[ReduceVariant](_emit_reduce, Partition, ReduceArguments)
