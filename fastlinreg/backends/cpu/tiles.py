"""Tiles: a few hundred vectors of each column, as float64 in the L1 or L2 cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ...codegen.control import emit_if, emit_range, iterate
from ...codegen.expansion import Expansion
from ...codegen.memory import Array, Variable, call_address, gather, load_integer, load_vector
from ...codegen.values import (
    INTEGER,
    Integer,
    Value,
    convert_to_value,
    divide_rounding_up,
    get_lane_count,
    get_lane_indices,
    where,
)
from ...formulas.rows import RowFormat, Weighting, check_row
from ...formulas.state import Layout
from .readers import ARRAY_DESCRIPTOR_SIZE, DESCRIPTOR_SIZE, ArrayDescriptor, ReadRequest

# Spare vectors after each buffer map equal offsets in different buffers to different cache sets.
_PADDING = 3


class TileRange(NamedTuple):
    """Lanes are consecutive series if `is_by_series`, and otherwise consecutive rows."""

    row: Value
    series: Integer
    is_by_series: Value | bool
    step_count: Value
    lane_count: Integer
    last_lane_count: Integer


def create_row_range(row: Value, row_count: Value, series: Integer = 0) -> TileRange:
    lane_count = get_lane_count()
    step_count = divide_rounding_up(row_count, lane_count)
    return TileRange(
        row, series, False, step_count, lane_count, row_count - (step_count - 1) * lane_count
    )


def load_descriptor(
    descriptors: Value, column: Integer, is_mask: bool = False
) -> ArrayDescriptor[Value]:
    start = column * DESCRIPTOR_SIZE + is_mask * ARRAY_DESCRIPTOR_SIZE
    return ArrayDescriptor._make(
        load_integer(descriptors, start + i) for i in range(ARRAY_DESCRIPTOR_SIZE)
    )


def get_vector_bytes() -> int:
    return 8 * get_lane_count()


class Buffers:
    """`count` buffers of `capacity` vectors for each of `limb_count` limbs."""

    def __init__(self, count: Integer, limb_count: int, capacity: Integer) -> None:
        self.limb_count, self.length = limb_count, capacity + _PADDING
        self._storage = Array(count, limb_count, self.length)

    def get_address(self, index: Integer, limb: int = 0) -> Value:
        return self._storage.get_address((index * self.limb_count + limb) * self.length)


class Tile:
    """The high and low parts of columns, which are read in place if they are plain float64."""

    def __init__(self, descriptors: Value, column_count: Integer, capacity: Integer) -> None:
        self.descriptors, self.capacity = descriptors, capacity
        self._buffers = Buffers(column_count, 2, capacity)
        self._highs = Array(column_count, kind=INTEGER)
        self._request = Array(len(ReadRequest._fields), kind=INTEGER)

    def locate(self, source: ArrayDescriptor[Value], tile: TileRange) -> tuple[Value, Value, Value]:
        """The address, the step stride and the lane stride."""
        address = source.address + tile.row * source.row_stride + source.series_stride * tile.series
        step_stride = where(
            tile.is_by_series, source.row_stride, source.row_stride * get_lane_count()
        )
        return (
            address,
            step_stride,
            where(tile.is_by_series, source.series_stride, source.row_stride),
        )

    def read_column(
        self, column: Integer, tile: TileRange, has_low: bool, position: Value | None = None
    ) -> None:
        """With a `position` in bytes, the tile is always copied, to that part of the buffer."""
        offset = 0 if position is None else position
        values = load_descriptor(self.descriptors, column)
        address, step_stride, lane_stride = self.locate(values, tile)
        is_direct = (
            (values.is_direct != 0) & (lane_stride == 8) & (position is None and not has_low)
        )
        is_direct &= (step_stride == get_vector_bytes()) & (
            tile.last_lane_count == get_lane_count()
        )
        high = self._buffers.get_address(column)
        self._highs[column] = where(is_direct, address, high)
        with emit_if(~is_direct):
            for part in emit_range(0, 2):  # The values, then the mask.
                source = load_descriptor(
                    self.descriptors + part * (8 * ARRAY_DESCRIPTOR_SIZE), column
                )
                with emit_if(source.reader != 0):
                    low = self._buffers.get_address(column, 1) + offset if has_low else 0
                    counts = tile.step_count, tile.lane_count, tile.last_lane_count
                    request = ReadRequest(
                        *self.locate(source, tile), *counts, source.exponent, high + offset, low
                    )
                    for index, value in enumerate(request):
                        self._request[index] = value
                    call_address(source.reader, self._request.get_address(), 0, 0, 0)

    def get_addresses(self, column: Integer, has_low: bool = False) -> list[Value]:
        return [self._highs[column], self._buffers.get_address(column, 1)][: 1 + has_low]


class LaneOffsets(NamedTuple):
    """A byte offset that all lanes share, and one for each lane."""

    common: Value
    lanes: Value


Offset: TypeAlias = Value | LaneOffsets


def load_limbs(addresses: list[Value], offset: Offset, precision: int = 2) -> Expansion:
    if isinstance(offset, LaneOffsets):
        return Expansion([gather(a + offset.common, offset.lanes) for a in addresses], precision)
    return Expansion([load_vector(address + offset) for address in addresses], precision)


class RowTile(Tile):
    """A tile of the columns that a `RowFormat` describes."""

    def __init__(
        self,
        row_format: RowFormat,
        layout: Layout,
        descriptors: Value,
        capacity: Integer,
        extra_count: int = 0,
    ) -> None:
        self.format, self.layout = row_format, layout
        self.column_count = layout.input_count + row_format.weighting_count
        super().__init__(descriptors, self.column_count + extra_count, capacity)

    def read(self, tile: TileRange, position: Value | None = None) -> None:
        self.range, row_format = tile, self.format
        for index in iterate(0, self.layout.input_count):
            self.read_column(index, tile, row_format.has_low(index), position)
        for offset in range(row_format.weighting_count):
            has_low = row_format.weight_has_low and not offset
            self.read_column(self.layout.input_count + offset, tile, has_low, position)

    def iterate_offsets(self, unroll_count: int = 1) -> Iterator[Value]:
        return emit_range(
            0, self.range.step_count * get_vector_bytes(), get_vector_bytes(), unroll_count
        )

    def list_unrolled_columns(self, extra_count: int = 0) -> range:
        """All the columns if their number is known at compile time, and otherwise none."""
        count: Integer = self.column_count
        return range(count + extra_count if isinstance(count, int) else 0)

    def get_input_addresses(self, index: Integer) -> list[Value]:
        return self.get_addresses(index, self.format.has_low(index))

    def load_weighting(self, offset: Offset) -> Weighting:
        value = factor = None
        if self.format.variance != "equal":
            addresses = self.get_addresses(self.layout.input_count, self.format.weight_has_low)
            value = load_limbs(addresses, offset)
        if self.format.factor:
            factor = load_limbs(self.get_addresses(self.column_count - 1), offset).high
        return Weighting(value, factor)

    def is_inside(self, offset: Value) -> Value:
        """False for the lanes past the last row. Those past the last series repeat it."""
        tile = self.range
        is_last = offset == (tile.step_count - 1) * get_vector_bytes()
        is_cut = is_last & ~convert_to_value(tile.is_by_series)
        return get_lane_indices() < where(is_cut, tile.last_lane_count, get_lane_count())

    def check_row(self, offset: Offset, omits_nan: Value | bool, has_invalid: Variable) -> Value:
        """Whether each row is excluded."""
        excluded, is_invalid = check_row(
            self.format,
            self.layout,
            lambda index: load_limbs(self.get_addresses(index), offset),
            self.load_weighting(offset),
            omits_nan,
        )
        has_invalid.value |= is_invalid
        return excluded
