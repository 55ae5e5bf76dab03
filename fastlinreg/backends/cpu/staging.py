"""What both passes of the reduce kernel do to a tile: mask its rows and stage its columns."""

from __future__ import annotations

from math import inf
from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_cases, emit_range, iterate
from ...codegen.expansion import Expansion
from ...codegen.memory import Array, Variable, load_vector, store
from ...codegen.values import (
    INTEGER,
    Integer,
    Value,
    broadcast,
    divide_rounding_up,
    get_lane_count,
    maximum,
    minimum,
    swap_lanes,
    where,
    widen_mask,
)
from ...formulas.basis import scale_weighting
from ...formulas.rows import (
    DECAY,
    RowFormat,
    WeightFlags,
    compute_weight,
    count_rows,
    subtract_origin,
)
from ...formulas.state import (
    GramState,
    get_input_column,
)
from ...model import DECAY_SQUARE_SUM, DECAY_SUM, FAST, ROW_COUNT
from .sink import StateSink
from .tiles import (
    Buffers,
    RowTile,
    TileRange,
    create_row_range,
    get_vector_bytes,
    load_limbs,
)

T = TypeVar("T")
_COUNT_SLOTS = ROW_COUNT, DECAY_SUM, DECAY_SQUARE_SUM
_RANGE_CHAINS = 4  # Independent minima and maxima, which hide their latency.


class ReduceVariant(NamedTuple):
    """With `shares_design`, all series have the same predictors, weights and valid rows."""

    format: RowFormat
    precision: int
    shares_design: bool = False


class ReduceArguments(NamedTuple, Generic[T]):
    """The state of segment s of series i is fit `s * series_count + i` of the output.

    `precise_capacity` is the vectors in a tile of the PRECISE pass.
    """

    row_count: T
    series_count: T
    segment_rows: T
    segment_count: T
    series_per_task: T
    is_by_series: T
    needs_mask: T
    omits_nan: T
    precise_capacity: T


def choose_exact_origin(low: Value, high: Value) -> Value:
    """The middle of a narrow range, from which differences are exact (Sterbenz), or else 0."""
    middle = 0.5 * low + 0.5 * high
    return where((high - low) * 16.0 < abs(middle), middle, 0.0)


class Reducer:
    """The steps that both passes share."""

    def __init__(
        self, variant: ReduceVariant, arguments: ReduceArguments[Value], sink: StateSink
    ) -> None:
        self.variant, self.format, self.precision = variant, variant.format, variant.precision
        self.arguments, self.layout = arguments, sink.layout
        self.is_by_series = arguments.is_by_series != 0
        # In vectors. A tile should stay in the L1 cache or, with many columns, in the L2 cache.
        self.capacity: Integer = (
            256 if self.format.shape.term_count and get_lane_count() < 8 else 128
        )
        if self.precision > FAST:
            self.capacity = arguments.precise_capacity
        self.tile = RowTile(self.format, self.layout, sink.descriptors, self.capacity)
        self.state = GramState(self.layout, self.precision)
        size, limb_count = (
            self.layout.size,
            max(self.count_limbs(1), self.count_limbs(self.layout.size - 1)),
        )
        self.columns, self.highs = (
            Buffers(size, limb_count, self.capacity),
            Array(size, kind=INTEGER),
        )
        self.weights = Buffers(self.format.is_weighted, self.precision, self.capacity)
        self.weight_addresses, self.uses_mask = Array(self.precision, kind=INTEGER), Variable(True)
        self.mask = self.columns.get_address(0)  # All ones in the excluded rows.
        self.radii = Array(size)
        self.radii[0] = 1.0
        self.max_weight = Variable(broadcast(1.0))
        self.weight_flags = WeightFlags()

    def count_limbs(self, column: Integer) -> int:
        raise NotImplementedError

    def locate_tile(self, row: Value, stop: Value, series: Value, lane_count: Value) -> TileRange:
        row_count = minimum(stop - row, self.get_tile_rows())
        rows = create_row_range(row, row_count, series)
        by_series = TileRange(row, series, True, row_count, lane_count, lane_count)
        return TileRange._make(where(self.is_by_series, *pair) for pair in zip(by_series, rows))

    def get_tile_rows(self) -> Value:
        return where(self.is_by_series, self.capacity, self.capacity * get_lane_count())

    def load_masked(self, addresses: list[Value], offset: Value, uses_mask: bool) -> Expansion:
        """NaN in the excluded rows, which minima and maxima ignore."""
        value = load_limbs(addresses, offset, self.precision)
        if not uses_mask:
            return value
        mask = load_vector(self.mask + offset, INTEGER)
        return value.map_limbs(lambda limb: (limb.to_bits() | mask).from_bits())

    def store_limbs(
        self, buffers: Buffers, column: Integer, offset: Value, number: Expansion, count: int
    ) -> None:
        for limb in range(count):
            store(buffers.get_address(column, limb) + offset, broadcast(number.get_limb(limb)))

    def zero_excluded(self, number: Expansion, offset: Value) -> Expansion:
        keep = ~load_vector(self.mask + offset, INTEGER)
        return number.map_limbs(lambda limb: (limb.to_bits() & keep).from_bits())

    def mark_step(
        self, offset: Value, omits_nan: Value | bool, is_last: bool, counts: Array
    ) -> None:
        excluded = self.tile.check_row(offset, omits_nan, self.weight_flags.has_invalid)
        if is_last:
            excluded |= ~self.tile.is_inside(offset)
        store(self.mask + offset, widen_mask(excluded))
        weighting = self.tile.load_weighting(offset)
        counts[ROW_COUNT] += count_rows(self.format, weighting, ~excluded)
        if self.format.factor == DECAY and weighting.factor is not None:
            decay = where(excluded, 0.0, weighting.factor)
            counts[DECAY_SUM] += decay
            counts[DECAY_SQUARE_SUM] += decay * decay

    def mark_rows(self) -> None:
        """Fill the mask and count the rows."""
        counts, omits_nan = Array(len(_COUNT_SLOTS)), self.arguments.omits_nan != 0
        last = (self.tile.range.step_count - 1) * get_vector_bytes()
        for slot in _COUNT_SLOTS:
            counts[slot] = self.state.slots[slot]
        for is_omitting in emit_cases(omits_nan):
            for offset in emit_range(0, last, get_vector_bytes()):
                self.mark_step(offset, is_omitting, False, counts)
        self.mark_step(last, omits_nan, True, counts)
        for slot in _COUNT_SLOTS:
            self.state.slots[slot] = counts[slot]

    def stage_weights(self, uses_mask: bool, scale: Value | None = None) -> None:
        self.max_weight.value = 0.0
        for offset in self.tile.iterate_offsets():
            weighting = scale_weighting(
                self.format.variance, self.tile.load_weighting(offset), scale
            )
            weight = compute_weight(self.format, weighting, self.precision)
            assert weight is not None
            weight = self.zero_excluded(weight, offset) if uses_mask else weight
            self.weight_limb_count = len(weight.limbs)
            self.store_limbs(self.weights, 0, offset, weight, self.weight_limb_count)
            self.max_weight.value = maximum(weight.high, self.max_weight.value)
        for limb in range(self.weight_limb_count):
            self.weight_addresses[limb] = self.weights.get_address(0, limb)

    def get_weight_addresses(self) -> list[Value]:
        return [self.weight_addresses[limb] for limb in range(self.weight_limb_count)]

    def measure_range(self, addresses: list[Value], uses_mask: bool) -> tuple[Value, Value, Value]:
        """The least and the greatest high part of a column, and its largest low part."""
        step_count = self.tile.range.step_count
        length = divide_rounding_up(step_count, _RANGE_CHAINS)
        starts = [
            minimum(length * chain, step_count - length) * get_vector_bytes()
            for chain in range(_RANGE_CHAINS)
        ]
        chains = [[Variable(broadcast(start)) for start in (inf, -inf, 0.0)] for _ in starts]
        for offset in emit_range(0, length * get_vector_bytes(), get_vector_bytes()):
            for start, (low, high, residue) in zip(starts, chains):
                value = self.load_masked(addresses, offset + start, uses_mask)
                low.value, high.value = (
                    minimum(value.high, low.value),
                    maximum(value.high, high.value),
                )
                residue.value = maximum(abs(value.get_limb(1)), residue.value)
        results = [variable.value for variable in chains[0]]
        for chain in chains[1:]:
            results = [
                pick(a.value, b) for pick, a, b in zip((minimum, maximum, maximum), chain, results)
            ]
        return results[0], results[1], results[2]

    def get_addresses(self, column: Integer) -> list[Value]:
        lows = (
            self.columns.get_address(column, limb) for limb in range(1, self.count_limbs(column))
        )
        return [self.highs[column], *lows]

    def store_column(self, column: Integer, offset: Value, value: Expansion) -> None:
        self.store_limbs(self.columns, column, offset, value, self.count_limbs(column))

    def stage_input(
        self, index: Integer, origin: Value, scale: Value | None, is_exact: bool, uses_mask: bool
    ) -> None:
        column, addresses = (
            get_input_column(self.layout, index),
            self.tile.get_input_addresses(index),
        )
        self.highs[column] = self.columns.get_address(column)
        for offset in self.tile.iterate_offsets():
            value = load_limbs(addresses, offset, self.precision)
            if scale is None:
                value = subtract_origin(value, origin, is_exact)
            else:
                value = subtract_origin(value.scale(scale), origin * scale, is_exact)
            self.store_column(
                column, offset, self.zero_excluded(value, offset) if uses_mask else value
            )

    def stage_powers(self) -> None:
        for column in iterate(2, self.layout.term_count + 1):
            self.highs[column] = self.columns.get_address(column)
            self.radii[column] = self.radii[column - 1] * self.radii[1]
            factors = self.get_addresses(column - 1), self.get_addresses(1)
            for offset in self.tile.iterate_offsets():
                previous, first = (load_limbs(a, offset, self.precision) for a in factors)
                self.store_column(column, offset, previous * first)

    def swap_state(self, source: GramState, target: GramState, distance: int) -> None:
        for slot in source.iterate_slots():
            target.slots[slot] = swap_lanes(source.slots[slot], distance)
