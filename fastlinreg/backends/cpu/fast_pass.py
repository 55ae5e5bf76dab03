"""The FAST pass of the reduce kernel: double-double sums about one origin for each segment.

The cross products of a tile are accumulated a few at a time, in registers, about a bias that the
ranges of the columns give.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import inf, nan

from ...codegen.control import emit_cases, emit_if, emit_range, emit_while, iterate, iterate_if
from ...codegen.expansion import Expansion, ExpansionArray, add_biased
from ...codegen.memory import Array, Variable, prefetch
from ...codegen.values import (
    Integer,
    Value,
    any_lane,
    get_context,
    get_lane_count,
    get_opaque_one,
    is_finite,
    list_lane_distances,
    maximum,
    minimum,
    reduce_lanes,
    where,
)
from ...formulas.basis import compute_max_deviation
from ...formulas.state import (
    MAGNITUDE_FLOOR,
    GramState,
    get_input_column,
    get_pair_index,
)
from ...model import DECAY_SQUARE_SUM, DECAY_SUM, FAST, ROW_COUNT
from .staging import Reducer, choose_exact_origin
from .tiles import (
    TileRange,
    load_descriptor,
    load_limbs,
)

Pair = tuple[Integer, Integer]


class FastReducer(Reducer):
    def count_limbs(self, column: Integer) -> int:
        if not isinstance(self.layout.size, int):
            return 1 + (self.layout.is_polynomial or self.format.has_low(0))
        if column == self.layout.size - 1:
            return 1 + self.format.y_has_low
        return 1 + (self.layout.is_polynomial or self.format.x_has_low)

    def share_between_lanes(self, low: Value, high: Value) -> tuple[Value, Value]:
        common_low, common_high = reduce_lanes(minimum, low), reduce_lanes(maximum, high)
        return where(self.is_by_series, low, common_low), where(
            self.is_by_series, high, common_high
        )

    def prepare_input(self, index: Integer, is_power_base: bool) -> None:
        """An origin is NaN until the first valid row. One that stops being exact becomes 0."""
        column = get_input_column(self.layout, index)
        for uses_mask in emit_cases(self.uses_mask.value):
            low, high, residue = self.measure_range(self.tile.get_input_addresses(index), uses_mask)
            low, high = self.share_between_lanes(low, high)
            chosen = 0.5 * low + 0.5 * high if is_power_base else choose_exact_origin(low, high)
            origin = self.origins[index]
            origin = where(origin == origin, origin, where(low <= high, chosen, nan))
            reference = where(is_finite(origin), origin, 0.0)
            radius = compute_max_deviation(reference, low, high)
            is_inexact = (reference != 0.0) & (radius > 0.5 * abs(reference)) & (not is_power_base)
            self.origins[index] = where(is_inexact, 0.0, origin)
            self.must_restart.value |= any_lane(is_inexact)
            self.radii[column] = radius + residue
            is_plain = not (uses_mask or self.format.has_low(index) or self.count_limbs(column) > 1)
            self.highs[column] = self.tile.get_addresses(index)[0]
            for _ in iterate_if(reference != 0.0 if is_plain else True):
                self.stage_input(index, reference, None, not is_power_base, uses_mask)

    def prepare_rows(self, tile: TileRange) -> None:
        """No row needs a mask if every weight is positive and finite."""
        row_format, is_partial = self.format, tile.last_lane_count < tile.lane_count
        self.uses_mask.value = (
            (self.arguments.needs_mask != 0) | is_partial | bool(row_format.factor)
        )
        if row_format.variance != "equal":
            addresses = self.tile.get_addresses(self.layout.input_count, row_format.weight_has_low)
            with emit_if(~self.uses_mask.value):
                low, self.max_weight.value, _ = self.measure_range(addresses[:1], False)
                self.uses_mask.value = any_lane((low <= 0.0) | (self.max_weight.value == inf))
        for uses_mask in emit_cases(self.uses_mask.value):
            if uses_mask:
                self.mark_rows()
            else:
                self.state.slots[ROW_COUNT] += tile.step_count.to_float()
            if row_format.variance == "weights" and not (uses_mask or row_format.factor):
                for limb, address in enumerate(addresses):
                    self.weight_addresses[limb] = address
            elif row_format.is_weighted:
                self.stage_weights(uses_mask)
        self.weight_flags.note_weight(self.max_weight.value)

    def stage_tile(self, tile: TileRange) -> None:
        response, row_format = self.layout.input_count - 1, self.format
        for reuses_columns in (
            emit_cases(self.reuses_columns) if self.variant.shares_design else [False]
        ):
            if reuses_columns:
                self.tile.range = tile
                self.tile.read_column(response, tile, row_format.has_low(response))
                continue
            self.tile.read(tile)
            self.prepare_rows(tile)
            for index in iterate(0, response):
                self.prepare_input(index, self.layout.is_polynomial)
            if self.layout.is_polynomial:
                self.stage_powers()
        self.prepare_input(response, False)

    def list_prefetch_streams(self) -> list[tuple[Value, Value]]:
        """The address and the step stride of what is read next, for each column."""
        streams, tile = [], self.tile.range
        for column in self.tile.list_unrolled_columns():
            source = load_descriptor(self.tile.descriptors, column)
            address, step_stride, lane_stride = self.tile.locate(source, tile)
            distance = where(self.is_by_series, lane_stride * 32, step_stride * self.capacity)
            streams.append(
                (address + distance + lane_stride * (column % get_lane_count()), step_stride)
            )
        return streams

    def accumulate_pairs(
        self, pairs: Sequence[Pair], streams: Sequence[tuple[Value, Value]] = ()
    ) -> None:
        """Pairs outside the lower triangle, which pad a register tile, are discarded."""
        last, bound = (
            self.layout.size - 1,
            4.0 * self.tile.range.step_count.to_float() * self.max_weight.value,
        )
        totals, biases, operands = ExpansionArray(len(pairs), FAST), [], []
        for index, pair in enumerate(pairs):
            columns = [
                column if isinstance(column, int) else minimum(column, last) for column in pair
            ]
            biases.append(bound * self.radii[columns[0]] * self.radii[columns[1]])
            totals[index] = Expansion([biases[-1], 0.0])
            operands.append(
                [self.get_addresses(c) for c in columns if not (isinstance(c, int) and c == 0)]
            )
        weights = [self.get_weight_addresses()] if self.format.is_weighted else []
        positions = [(Variable(address), stride) for address, stride in streams]
        for offset in self.tile.iterate_offsets(2):  # Two steps need no copies between registers.
            for index, sources in enumerate(operands):
                *others, factor = (load_limbs(addresses, offset) for addresses in weights + sources)
                left = (
                    reduce(Expansion.multiply_inline, others)
                    if others
                    else Expansion([get_opaque_one()])
                )
                totals[index] = add_biased(totals[index], left, factor)
            for address, stride in positions:
                prefetch(address.value)
                address.value += stride
        for index, (row, column) in enumerate(pairs):
            for _ in iterate_if((column <= row) & (row <= last)):
                total, slot = totals[index], get_pair_index(row, column)
                addend = Expansion([total.high - biases[index], total.limbs[1]])
                self.state.sums[slot] = self.state.sums[slot] + addend

    def accumulate_unrolled(self, rows: range) -> None:
        pairs = [(row, column) for row in rows for column in range(row + 1)]
        pairs = pairs[not (self.format.is_weighted or rows.start) :]
        has_operand_lows = self.format.is_weighted or self.count_limbs(1) > 1
        limit = get_context().target.register_count // 2 - 3 - has_operand_lows
        chunk_count, streams = -(-len(pairs) // limit), self.list_prefetch_streams()
        for chunk in range(chunk_count):
            start, stop = (len(pairs) * end // chunk_count for end in (chunk, chunk + 1))
            self.accumulate_pairs(pairs[start:stop], streams[chunk::chunk_count])

    def accumulate_blocked(self, first_row: Integer) -> None:
        size, side = self.layout.size, 3 if get_context().target.register_count > 16 else 2
        if self.format.is_weighted:
            for _ in iterate_if(first_row == 1):
                self.accumulate_pairs([(0, 0)])
        for row in emit_range(first_row, size, 4):
            self.accumulate_pairs([(row + offset, 0) for offset in range(4)])
        for row in emit_range(first_row, size, side):
            for column in emit_range(1, minimum(row + side, size), side):
                self.accumulate_pairs(
                    [(row + i, column + j) for i in range(side) for j in range(side)]
                )

    def accumulate_tile(self) -> None:
        size, count = (
            self.layout.size,
            self.tile.range.step_count.to_float() * self.max_weight.value,
        )
        for column in iterate(0, size):
            radius = self.radii[column]
            magnitude = maximum(count * radius * radius, MAGNITUDE_FLOOR)
            self.state.magnitudes[column] += where(radius > 0.0, magnitude, 0.0)
        if not isinstance(size, int):
            return self.accumulate_blocked(where(self.reuses_sums, size - 1, 1))
        for reuses_sums in emit_cases(self.reuses_sums) if self.variant.shares_design else [False]:
            self.accumulate_unrolled(range(size - 1 if reuses_sums else 0, size))

    def reduce_segment(
        self, start: Value, stop: Value, series: Value, lane_count: Value, is_first: Value
    ) -> GramState:
        state, layout = self.state, self.layout
        self.origins, self.must_restart, row = (
            Array(layout.input_count),
            Variable(False),
            Variable(start),
        )
        self.reuses_sums = ~is_first & self.variant.shares_design
        self.reuses_columns = self.reuses_sums & (stop - start <= self.get_tile_rows())
        state.clear()
        for index in iterate(0, layout.input_count):
            self.origins[index] = nan
        with emit_while(lambda: row.value < stop):
            self.must_restart.value = False
            self.stage_tile(self.locate_tile(row.value, stop, series, lane_count))
            for must_restart in emit_cases(self.must_restart.value):
                if must_restart:
                    state.clear()
                    row.value = start
                else:
                    self.accumulate_tile()
                    row.value += self.get_tile_rows()
        for index in iterate(0, layout.input_count):
            state.origins[index] = where(is_finite(self.origins[index]), self.origins[index], 0.0)
        if not self.format.is_weighted:
            state.sums[0] = Expansion([state.slots[ROW_COUNT]])
        if self.variant.shares_design:
            self.share_design(is_first)
        state.magnitudes[0] = where(state.is_empty, 0.0, state.magnitudes[0])
        with emit_if(~self.is_by_series):
            other = GramState(layout, FAST)
            for distance in list_lane_distances():
                self.swap_state(state, other, distance)
                state.add_state(other)
        return state

    def share_design(self, is_first: Value) -> None:
        """Save all that does not depend on y from a task's first series, for the others."""
        layout, saved = self.layout, GramState(self.layout, FAST)
        for saves in emit_cases(is_first):
            source, target = (self.state, saved) if saves else (saved, self.state)
            for slot in (ROW_COUNT, DECAY_SUM, DECAY_SQUARE_SUM):
                target.slots[slot] = source.slots[slot]
            for index in iterate(0, layout.input_count - 1):
                target.origins[index] = source.origins[index]
            for pair in iterate(0, layout.pair_count - layout.size):
                target.sums[pair] = source.sums[pair]
