"""The scan kernel: a fit for the window that ends at each row. No row is ever subtracted.

Each lane takes a chain: consecutive rows within one cell of `cell_rows` rows. A chain is cut into
blocks whose windows all contain the block's pivot row. A window is then a suffix of the rows before
the pivot, which a backward pass has stacked, plus the running sums from the pivot on. Whole cells
inside a long window come as one merged state, the chain's core. An expanding or decaying window is
a core and running sums alone.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_cases, emit_if, emit_range, emit_while, iterate_if
from ...codegen.memory import Array, Variable, gather, load, load_integer, load_vector, store
from ...codegen.values import (
    INTEGER,
    Value,
    clip,
    get_lane_count,
    get_lane_indices,
    maximum,
    minimum,
    reduce_lanes,
    where,
)
from ...formulas.rows import (
    Row,
    RowChecker,
    RowFormat,
)
from ...formulas.state import GramState
from ...formulas.windows import WindowSums, WindowVariant, complete_cell
from ...model import (
    FAST,
)
from .merge import load_states
from .scheduler import Kernel
from .sink import StateSink
from .tiles import (
    LaneOffsets,
    RowTile,
    create_row_range,
    get_vector_bytes,
    load_limbs,
)
from .window_solver import WindowQueue

T = TypeVar("T")
# A chain's rows before its cell span at most this many cells.
MAX_SUFFIX_CELLS = 3


class ScanVariant(NamedTuple):
    """`extent` is "count" or "starts" for a sliding window, or else "cumulative". With
    `has_factors`, a last column multiplies the sums before each row, or clears them if negative.
    `checks_rows` is needed for weights and for rows that may be excluded."""

    format: RowFormat
    window: WindowVariant
    extent: str
    checks_rows: bool
    has_factors: bool = False


class ScanArguments(NamedTuple, Generic[T]):
    """`chains` has a row of `Chain` for each. Item `chain * series_count + series` indexes the
    cores and the stored states. `starts` has the first row of each row's window."""

    series_count: T
    chain_count: T
    chains: T
    items_per_task: T
    cell_rows: T
    queue_capacity: T
    window: T
    starts: T
    cores: T
    core_stride: T
    omits_nan: T
    output_series_stride: T


class Chain(NamedTuple, Generic[T]):
    """Outputs are rows [start, stop). The core is rows [suffix_stop, cell_start)."""

    start: T
    stop: T
    suffix_start: T
    suffix_stop: T
    cell_start: T


class _Scanner:
    def __init__(self, variant: ScanVariant, arguments: ScanArguments[Value], tail: Value) -> None:
        self.variant, self.format, self.arguments = variant, variant.format, arguments
        self.sink = StateSink(self.format.shape, tail)
        self.layout, self.output = self.sink.layout, self.sink.output
        self.is_sliding = variant.extent != "cumulative"
        # Each lane has a region of every buffer. Idle lanes read up to one region past their own.
        self.region_rows = arguments.cell_rows * (MAX_SUFFIX_CELLS + 1) + 3 * get_lane_count()
        capacity = self.region_rows * 2
        self.tile = RowTile(
            self.format, self.layout, self.sink.descriptors, capacity, variant.has_factors
        )
        self.running, self.suffix, self.window = (GramState(self.layout, FAST) for _ in range(3))
        self.state_slots = self.layout.count_slots(FAST)
        self.sums = WindowSums(variant.window, self.layout, variant.checks_rows)
        self.entry_size = self.sums.entry_size
        self.stack = Array(self.region_rows * self.is_sliding, self.entry_size)
        self.queue = WindowQueue(variant.window, self.sink, arguments.queue_capacity)
        self.checker = RowChecker(
            self.format, self.layout, arguments.omits_nan != 0, variant.checks_rows
        )

    def read_chains(self, items: Value) -> None:
        """Each lane's region gets the suffix rows and, right after them, the rows of the cell."""
        arguments = self.arguments
        chains, self.series = items // arguments.series_count, items % arguments.series_count
        size = 8 * len(Chain._fields)
        self.chain = Chain[Value]._make(
            gather(arguments.chains + at, chains * size, INTEGER) for at in range(0, size, 8)
        )
        suffix_rows = self.chain.suffix_stop - self.chain.suffix_start
        region = (get_lane_indices() + 1) * self.region_rows
        self.cell_position = region + suffix_rows - self.chain.cell_start
        for lane in emit_range(0, get_lane_count()):
            chain = Chain[Value]._make(self.get_lane(value, lane) for value in self.chain)
            for part in emit_range(0, 2):
                start = where(part == 0, chain.suffix_start, chain.cell_start)
                row_count = where(part == 0, chain.suffix_stop, chain.stop) - start
                position = (lane + 1) * self.region_rows + part * (
                    chain.suffix_stop - chain.suffix_start
                )
                series = self.get_lane(self.series, lane)
                with emit_if(row_count > 0):
                    rows = create_row_range(start, row_count, series)
                    self.tile.read(rows, position * 8)
                    if self.variant.has_factors:
                        self.tile.read_column(self.tile.column_count, rows, False, position * 8)

    def get_lane(self, value: Value, lane: Value) -> Value:
        storage = Array(kind=value.node.type)
        storage[0] = value
        return load_integer(storage.get_address(), lane)

    def load_row(self, offset: LaneOffsets, is_active: Value) -> Row:
        return self.checker.create_row(
            lambda index: load_limbs(self.tile.get_input_addresses(index), offset),
            self.tile.load_weighting(offset),
            is_active,
        )

    def start_sums(
        self, state: GramState, pivot: LaneOffsets, is_active: Value, uses_core: bool
    ) -> None:
        state.clear()
        has_core = uses_core and self.arguments.cores != 0
        for _ in iterate_if(has_core):
            load_states(state, self.arguments.cores, self.arguments.core_stride, self.items * 8)
        self.sums.start(state, self.load_row(pivot, is_active), has_core)

    def apply_factor(self, state: GramState, offset: LaneOffsets, is_active: Value) -> None:
        factor = load_limbs(self.tile.get_addresses(self.tile.column_count), offset).high
        factor = where(is_active, factor, 1.0)
        with emit_if(factor < 0.0, is_likely=False):
            state.clear_where(factor < 0.0)
        if self.variant.window.solver.has_decay:
            self.sums.apply_decay(state, abs(factor))

    def stack_suffixes(self, pivot: LaneOffsets, depths: Value, is_active: Value) -> None:
        """Entry d of the stack is the core and the d rows before it."""
        state = self.suffix
        self.start_sums(state, pivot, is_active, True)
        max_depth = reduce_lanes(maximum, where(is_active, depths, 0))[0]

        self.sums.store_entry(self.stack, state)
        for depth in emit_range(1, max_depth + 1):
            row = self.load_row(LaneOffsets(depth * -8, pivot.lanes), is_active & (depths >= depth))
            self.sums.add_row(state, row)
            self.sums.store_entry(self.stack.slice_from(depth * self.entry_size), state)

    def add_suffix(self, depths: Value, is_active: Value) -> None:
        """Add each lane's stack entry to the window."""
        entry, ragged = (
            Variable(self.stack.get_address(depths[0] * self.entry_size)),
            Array(self.entry_size),
        )
        with emit_if(is_active & (depths != depths[0])):
            offsets = depths * (self.entry_size * get_vector_bytes()) + get_lane_indices() * 8
            for element in emit_range(0, self.entry_size):
                ragged[element] = gather(self.stack.get_address(element), offsets)
            entry.value = ragged.get_address()
        self.sums.add_entry(self.window, Array.view(entry.value), is_active)

    def find_block_stops(self, start: Value, pivot: Value) -> Value:
        """The first row whose window starts after the pivot."""
        if self.variant.extent == "cumulative":
            return self.chain.stop
        if self.variant.extent == "count":
            return clip(pivot + self.arguments.window, start, self.chain.stop)
        stops = Array(get_lane_count(), kind=INTEGER)
        for lane in emit_range(0, get_lane_count()):
            row, limit = Variable(self.get_lane(start, lane)), self.get_lane(self.chain.stop, lane)
            last = self.get_lane(pivot, lane)

            def is_inside() -> Value:
                window_start = load_integer(self.arguments.starts, minimum(row.value, limit - 1))  # noqa: B023
                return (row.value < limit) & (window_start <= last)  # noqa: B023

            with emit_while(is_inside):
                row.value += 1
            stops[lane] = row.value
        return load_vector(stops.get_address(), INTEGER)

    def scan_block(self, start: Value, lane_count: Value) -> Value:
        """Return where the block stops."""
        chain, running, window = self.chain, self.running, self.window
        has_core = chain.suffix_stop < chain.cell_start
        pivot = where(has_core, chain.cell_start, start)
        stores_states = self.output.states != 0
        stop, is_active = Variable(chain.stop), start < chain.stop
        positions = (self.cell_position + pivot) * 8
        pivot_offset, suffix_stop = (
            LaneOffsets(lane_count * 0, positions),
            where(has_core, chain.suffix_stop, start),
        )

        def get_depths(rows: Value) -> Value:
            """Those of idle lanes stay within the stack too."""
            if self.variant.extent == "starts":
                starts = gather(self.arguments.starts, minimum(rows, chain.stop - 1) * 8, INTEGER)
                return clip(suffix_stop - starts, 0, self.region_rows - 1)
            return maximum(
                minimum(
                    suffix_stop + self.arguments.window - 1 - rows,
                    minimum(suffix_stop, self.region_rows - 1),
                ),
                0,
            )

        if self.is_sliding:
            with emit_if(~stores_states):
                stop.value = self.find_block_stops(start, pivot)
                self.stack_suffixes(pivot_offset, get_depths(start), is_active)
        self.start_sums(running, pivot_offset, is_active, not self.is_sliding)
        targets = (
            self.output.solutions + self.series * self.arguments.output_series_stride + pivot * 8
        )
        step_counts = where(is_active, stop.value - pivot, 0)
        for is_storing in emit_cases(stores_states):
            for step in emit_range(0, reduce_lanes(maximum, step_counts)[0]):
                offset, is_running = LaneOffsets(step * 8, positions), step_counts > step
                if self.variant.has_factors:
                    self.apply_factor(running, offset, is_running)
                self.sums.add_row(running, self.load_row(offset, is_running))
                if is_storing:
                    with emit_if(step_counts == step + 1, is_likely=False):
                        self.store_cells(running, step_counts == step + 1, lane_count)
                    continue
                window.copy_from(running)
                is_output, rows = is_running, pivot + step
                if self.variant.extent == "starts":  # A chain may start after its pivot.
                    is_output, rows = is_output & (rows >= start), maximum(rows, start)
                if self.is_sliding:
                    self.add_suffix(get_depths(rows), is_output)
                self.queue.push(window, where(is_output, targets + step * 8, 0))
        return stop.value

    def store_cells(self, state: GramState, is_finished: Value, lane_count: Value) -> None:
        stored = GramState(self.layout, FAST)
        stored.copy_from(state)
        complete_cell(self.variant.window, stored)
        slots = Array(self.state_slots)
        for slot in stored.iterate_slots():
            slots[slot] = stored.slots[slot]
        for lane in emit_range(0, minimum(lane_count, get_lane_count())):
            with emit_if(self.get_lane(is_finished.to_integer(), lane) != 0):
                address = self.output.states + (self.items[0] + lane) * 8
                for slot in emit_range(0, self.state_slots):
                    store(
                        address + slot * self.output.state_stride,
                        load(slots.get_address(slot) + lane * 8),
                    )

    def run(self, task: Value) -> Value:
        arguments = self.arguments
        first_item = task * arguments.items_per_task
        last_item = minimum(
            first_item + arguments.items_per_task, arguments.chain_count * arguments.series_count
        )
        for item in emit_range(first_item, last_item, get_lane_count()):
            self.items = minimum(get_lane_indices() + item, last_item - 1)
            self.read_chains(self.items)
            start = Variable(self.chain.start)
            with emit_while(lambda: start.value < self.chain.stop):  # noqa: B023
                start.value = self.scan_block(start.value, last_item - item)
        with emit_if(self.queue.count.value > 0):
            self.queue.flush()
        return self.queue.flags.value | self.checker.to_error_flags()


def _emit_scan(
    variant: ScanVariant, arguments: ScanArguments[Value], tail: Value, task: Value
) -> Value:
    return _Scanner(variant, arguments, tail).run(task)


SCAN = Kernel[ScanVariant](_emit_scan, ScanArguments)
