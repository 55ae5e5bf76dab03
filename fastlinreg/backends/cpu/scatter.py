"""The scatter kernel: each row is added to the table entry of its group.

The terms of a vector of rows are transposed, so that one row is a few vector additions. A group's
origins are its first valid row. The sums are never renormalised, so their bits depend on the order
of a group's rows alone.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_cases, emit_if, emit_range, iterate
from ...codegen.expansion import Expansion, ExpansionArray
from ...codegen.memory import Array, Variable, gather, load, load_vector, prefetch, store
from ...codegen.values import (
    INT32,
    INTEGER,
    Integer,
    Value,
    broadcast,
    build_vector,
    get_lane_count,
    minimum,
    transpose,
    where,
)
from ...formulas.rows import (
    RowFormat,
    WeightFlags,
    compute_weight,
    count_rows,
    iterate_products,
    renormalize_sums,
    subtract_origin,
)
from ...formulas.state import GramState, create_layout
from ...model import FAST, ROW_COUNT, Count, StateLayout
from .scheduler import Kernel
from .tiles import (
    LaneOffsets,
    Offset,
    RowTile,
    create_row_range,
    load_descriptor,
    load_limbs,
)

T = TypeVar("T")
_TILE_ROWS = 256
_HAS_ORIGINS = 2.0**-200  # Marks the count of a new entry. The first row's count absorbs it.


class TableLayout(Generic[Count]):
    """An entry is `width` high parts and then their low parts: the sums, the count, the origins.

    Without weights the count is the first sum.
    """

    def __init__(self, layout: StateLayout[Count], is_weighted: bool, lane_count: int) -> None:
        self.count_index = layout.pair_count * is_weighted
        self.origins = layout.pair_count + is_weighted
        shift = lane_count.bit_length() - 1
        self.width = (self.origins + layout.input_count + (lane_count - 1) >> shift) * lane_count
        self.entry_bytes = self.width * 16


def load_entries(
    state: GramState, table: TableLayout[Value], address: Value, offsets: Value
) -> None:
    """The state of one entry in each lane."""
    state.clear()
    state.slots[ROW_COUNT] = gather(address + table.count_index * 8, offsets)
    for pair in iterate(0, state.layout.pair_count):
        limbs = (gather(address + (table.width * limb + pair) * 8, offsets) for limb in range(2))
        state.sums[pair] = Expansion(list(limbs))
    for index in iterate(0, state.layout.input_count):
        state.origins[index] = gather(address + (table.origins + index) * 8, offsets)
    renormalize_sums(state)


class ScatterVariant(NamedTuple):
    """With `is_partitioned`, a task reads all rows for a range of groups of one shared table.
    Otherwise it reads a range of rows into its own table. Each table has a spare last entry."""

    format: RowFormat
    is_partitioned: bool


class ScatterArguments(NamedTuple, Generic[T]):
    """The key column follows the others. A row's group is `code - first_code`, which is an index
    into the int32 array `lookup` unless that is 0. A negative group excludes the row."""

    term_count: T
    row_count: T
    task_size: T
    group_count: T
    first_code: T
    lookup: T
    tables: T
    table_bytes: T
    needs_mask: T
    omits_nan: T


class _Scatterer:
    def __init__(
        self, variant: ScatterVariant, arguments: ScatterArguments[Value], descriptors: Value
    ) -> None:
        self.variant, self.format, self.arguments = variant, variant.format, arguments
        self.layout = create_layout(self.format.shape, arguments.term_count)
        self.table = TableLayout(self.layout, self.format.is_weighted, get_lane_count())
        self.tile = RowTile(
            self.format, self.layout, descriptors, _TILE_ROWS // get_lane_count(), 1
        )
        self.entries, self.positions = (
            Array(_TILE_ROWS + 2 * get_lane_count(), kind=INTEGER) for _ in range(2)
        )
        self.weight_flags = WeightFlags()

    def find_entries(
        self, table: Value, first_group: Value, stop_group: Value, spare: Value
    ) -> None:
        arguments, tile = self.arguments, self.tile
        codes = tile.get_addresses(tile.column_count)[0]
        checks_rows = (arguments.needs_mask != 0) | (tile.range.last_lane_count < get_lane_count())
        for has_lookup in emit_cases(arguments.lookup != 0):
            for is_checked in [True] if self.format.is_weighted else emit_cases(checks_rows):
                for offset in tile.iterate_offsets():
                    group = load_vector(codes + offset, INTEGER) - arguments.first_code
                    if has_lookup:
                        group = gather(arguments.lookup, group * 4, INT32).cast("sext", INTEGER)
                    excluded = (group < first_group) | (group >= stop_group)
                    if is_checked:
                        excluded |= tile.check_row(
                            offset, arguments.omits_nan != 0, self.weight_flags.has_invalid
                        )
                        excluded |= ~tile.is_inside(offset)
                    entry = table + (group & 0xFFFF_FFFF) * (self.table.entry_bytes & 0xFFFF_FFFF)
                    store(self.entries.get_address() + offset, where(excluded, spare, entry))

    def compact_entries(self, row_count: Value, spare: Value) -> Value:
        """Keep this task's rows, padded to whole vectors with the spare entry."""
        count = Variable(0)
        for row in emit_range(0, row_count):
            entry = self.entries[row]
            self.entries[count.value], self.positions[count.value] = entry, row * 8
            prefetch(entry)
            prefetch(entry + self.table.width * 8)
            count.value += (entry != spare).to_integer()
        for lane in range(get_lane_count()):
            self.entries[count.value + lane], self.positions[count.value + lane] = spare, 0
        return count.value

    def initialize_origins(self, row_count: Value) -> None:
        table, lane_count = self.table, get_lane_count()
        for first in emit_range(0, row_count, lane_count):
            entries = [self.entries[first + lane] for lane in range(lane_count)]
            counts = build_vector([load(entry + table.count_index * 8) for entry in entries])
            with emit_if(counts == 0.0, is_likely=False):
                for row in emit_range(first, first + lane_count):
                    entry = self.entries[row]
                    with emit_if(load(entry + table.count_index * 8) == 0.0):
                        store(entry + table.count_index * 8, _HAS_ORIGINS)
                        position = self.positions[row] if self.variant.is_partitioned else row * 8
                        for index in iterate(0, self.layout.input_count):
                            value = load(self.tile.get_addresses(index)[0] + position)
                            store(entry + (table.origins + index) * 8, value)
            for index in iterate(0, self.layout.input_count):
                origins = [load(entry + (table.origins + index) * 8) for entry in entries]
                store(self.origins.get_address(index * _TILE_ROWS + first), build_vector(origins))

    def compute_terms(self, first: Value, terms: ExpansionArray) -> None:
        offset: Offset = first * 8
        if self.variant.is_partitioned:
            offset = LaneOffsets(first * 0, load_vector(self.positions.get_address(first), INTEGER))

        def get_deviation(index: Integer) -> Expansion:
            origin = load_vector(self.origins.get_address(index * _TILE_ROWS + first))
            return subtract_origin(load_limbs(self.tile.get_input_addresses(index), offset), origin)

        weighting = self.tile.load_weighting(offset)
        weight = compute_weight(self.format, weighting)
        if weight is not None:
            terms[0] = weight
            self.weight_flags.note_weight(weight.high)
        terms[self.table.count_index] = Expansion(
            [count_rows(self.format, weighting, broadcast(True))]
        )
        for pair, term in iterate_products(self.layout, get_deviation, weight):
            terms[pair] = term

    def add_rows(self, row_count: Value, next_tile: list[tuple[Value, Value]]) -> None:
        table, lane_count = self.table, get_lane_count()
        terms = ExpansionArray(table.width, FAST)
        for index in iterate(table.origins, table.width):
            terms[index] = Expansion([0.0])
        for first in emit_range(0, row_count, lane_count):
            self.compute_terms(first, terms)
            for address, stride in next_tile:
                prefetch(address + first * stride)
            for start in iterate(0, table.origins, lane_count):
                vectors = [terms[start + lane].limbs for lane in range(lane_count)]
                for lane, limbs in enumerate(zip(*map(transpose, zip(*vectors)))):
                    high = self.entries[first + lane] + start * 8
                    low = high + table.width * 8
                    total = load_limbs([high, low], first * 0).add_lazily(Expansion(limbs))
                    store(high, total.high)
                    store(low, total.limbs[1])

    def run(self, task: Value) -> Value:
        arguments, tile, zero = self.arguments, self.tile, task * 0
        start, stop = task * arguments.task_size, (task + 1) * arguments.task_size
        rows, groups = (zero, arguments.row_count), (zero, arguments.group_count)
        if self.variant.is_partitioned:
            table, groups = arguments.tables, (start, minimum(stop, arguments.group_count))
            spare = Array(self.table.width, 2).get_address()
            for index in emit_range(0, self.table.width * 2):
                store(spare + index * 8, 1.0)
        else:
            table, rows = (
                arguments.tables + task * arguments.table_bytes,
                (start, minimum(stop, arguments.row_count)),
            )
            spare = table + arguments.group_count * self.table.entry_bytes
        self.origins = Array(self.layout.input_count, _TILE_ROWS, kind=broadcast(0.0).element)
        for row in emit_range(*rows, _TILE_ROWS):
            row_count = minimum(rows[1] - row, _TILE_ROWS)
            tile.read(create_row_range(row, row_count))
            tile.read_column(tile.column_count, tile.range, False)
            self.find_entries(table, *groups, spare)
            if self.variant.is_partitioned:
                row_count = self.compact_entries(row_count, spare)
            self.initialize_origins(row_count)
            columns = tile.list_unrolled_columns(1)
            sources = [load_descriptor(tile.descriptors, column) for column in columns]
            self.add_rows(
                row_count,
                [
                    (s.address + (row + 2 * _TILE_ROWS) * s.row_stride, s.row_stride)
                    for s in sources
                ],
            )
        return self.weight_flags.to_error_flags()


def _emit_scatter(
    variant: ScatterVariant, arguments: ScatterArguments[Value], tail: Value, task: Value
) -> Value:
    return _Scatterer(variant, arguments, tail).run(task)


SCATTER = Kernel[ScatterVariant](_emit_scatter, ScatterArguments)
