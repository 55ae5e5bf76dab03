"""The PRECISE pass of the reduce kernel: four-limb sums.

Each lane of each tile has its own origins and exponents, and the tiles are merged.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ...codegen.control import emit_cases, emit_if, emit_range
from ...codegen.expansion import Expansion, ExpansionArray
from ...codegen.values import (
    Integer,
    Value,
    broadcast,
    compute_power_of_two,
    divide_rounding_up,
    list_lane_distances,
    where,
)
from ...formulas.basis import (
    bound_precise_magnitudes,
    choose_weight_scale,
    compute_max_deviation,
    find_weighted_mean,
)
from ...formulas.state import (
    GramState,
    choose_exponent,
    get_input_column,
    get_pair_index,
    merge_states,
)
from ...model import ROW_COUNT
from .sink import StateSink
from .staging import ReduceArguments, Reducer, ReduceVariant, choose_exact_origin
from .tiles import (
    Buffers,
    TileRange,
    load_limbs,
)


class PreciseReducer(Reducer):
    def __init__(
        self, variant: ReduceVariant, arguments: ReduceArguments[Value], sink: StateSink
    ) -> None:
        super().__init__(variant, arguments, sink)
        self.weighted = Buffers(
            self.layout.size * self.format.is_weighted, self.precision, self.capacity
        )

    def get_weighted_addresses(self, column: Integer) -> list[Value]:
        if not self.format.is_weighted:
            return self.get_addresses(column)
        if isinstance(column, int) and column == 0:
            return self.get_weight_addresses()
        return [self.weighted.get_address(column, limb) for limb in range(self.precision)]

    def store_column(self, column: Integer, offset: Value, value: Expansion) -> None:
        super().store_column(column, offset, value)
        if self.format.is_weighted:
            weight = load_limbs(self.get_weight_addresses(), offset, self.precision)
            self.store_limbs(
                self.weighted, column, offset, value.multiply_inline(weight), self.precision
            )

    @property
    def has_exact_origins(self) -> bool:
        return not (self.layout.is_polynomial or self.format.is_weighted or self.format.has_low(0))

    def count_limbs(self, column: Integer) -> int:
        if self.layout.is_polynomial:
            return self.precision
        return 1 if self.has_exact_origins else 2 + self.format.has_low(0)

    def scale_weights(self) -> None:
        scale = None
        if self.format.variance != "equal":
            addresses = self.tile.get_addresses(self.layout.input_count)
            values = (
                self.load_masked(addresses, at, True).high for at in self.tile.iterate_offsets()
            )
            scale = choose_weight_scale(self.state, self.format.variance, values)
        self.stage_weights(True, scale)

    def iterate_weighted_values(self, index: Integer) -> Iterator[tuple[Value, Value]]:
        addresses = self.tile.get_addresses(index)
        for offset in self.tile.iterate_offsets():
            weight = Expansion([broadcast(1.0)])
            if self.format.is_weighted:
                weight = load_limbs(self.get_weighted_addresses(0)[:1], offset)
            yield load_limbs(addresses, offset).high, self.zero_excluded(weight, offset).high

    def accumulate_pair(self, row: Integer, column: Integer) -> None:
        total = ExpansionArray(1, self.precision)
        total[0] = Expansion([0.0])
        left = self.get_weighted_addresses(row)
        right = None if isinstance(column, int) else self.get_addresses(column)
        for offset in self.tile.iterate_offsets():
            term = load_limbs(left, offset, self.precision)
            if right is not None:
                term = term.multiply_inline(load_limbs(right, offset, self.precision))
            total[0] = total[0].add_lazily(term)
        self.state.sums[get_pair_index(row, column)] = total[0] + 0.0

    def reduce_tile(self, tile: TileRange) -> None:
        state, layout = self.state, self.layout
        state.clear()
        self.tile.read(tile)
        self.mark_rows()
        state.sums[0] = Expansion([state.slots[ROW_COUNT]])
        if self.format.is_weighted:
            self.scale_weights()
            self.accumulate_pair(0, 0)
        for index in emit_range(0, layout.input_count):
            low, high, residue = self.measure_range(self.tile.get_input_addresses(index), True)
            origin = (
                choose_exact_origin(low, high)
                if self.has_exact_origins
                else find_weighted_mean(partial(self.iterate_weighted_values, index))
            )
            radius = compute_max_deviation(origin, low, high) + residue
            state.origins[index], state.exponents[index] = origin, choose_exponent(radius)
            self.radii[get_input_column(layout, index)] = where(radius > 0.0, 1.0, 0.0)
            scale = compute_power_of_two(-state.exponents[index])
            self.stage_input(index, origin, scale, self.has_exact_origins, True)
        if layout.is_polynomial:
            self.stage_powers()
        for row in emit_range(1, layout.size):
            self.accumulate_pair(row, 0)
            for column in emit_range(1, row + 1):
                self.accumulate_pair(row, column)
        bound_precise_magnitudes(state, lambda column: self.radii[column] > 0.0)

    def reduce_segment(
        self, start: Value, stop: Value, series: Value, lane_count: Value, _: Value
    ) -> GramState:
        """One loop merges the tiles and then the lanes, so that the merge is emitted once."""
        total, distances = GramState(self.layout, self.precision), list_lane_distances()
        total.clear()
        tile_count = divide_rounding_up(stop - start, self.get_tile_rows())
        for index in emit_range(0, tile_count + where(self.is_by_series, 0, len(distances))):
            with emit_if(index < tile_count):
                self.reduce_tile(
                    self.locate_tile(start + index * self.get_tile_rows(), stop, series, lane_count)
                )
            for stage, distance in enumerate(distances):
                with emit_if(index == tile_count + stage):
                    self.swap_state(total, self.state, distance)
            for is_first in emit_cases(index == 0):
                if is_first:
                    total.copy_from(self.state)
                else:
                    merge_states(total, self.state)
        return total
