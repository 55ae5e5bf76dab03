"""The kernels for windows of a fixed number of rows.

An item solves a cell of consecutive windows, which all contain the cell's pivot row. The rows that
they share come from a binary tree over blocks of rows. Level k of the tree has
`block_count >> k` states for each series, and the levels follow each other in one array.
"""

from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_if, emit_range, emit_while
from ...codegen.memory import Array, Variable, store
from ...codegen.values import Value, broadcast, divide_rounding_up, maximum, minimum, where
from ...formulas.rows import Row
from ...formulas.solution import solve_into
from ...formulas.state import GramState, create_layout, merge_states
from ...formulas.windows import (
    WindowSums,
    WindowVariant,
    apply_exponents,
    complete_cell,
    complete_state,
)
from ...model import FAST
from .columns import ColumnFormat, RowReader
from .ptx import Kernel
from .states import load_state, store_state

T = TypeVar("T")
CELL_ROWS = BLOCK_ROWS = 16


class ScanVariant(NamedTuple):
    format: ColumnFormat
    window: WindowVariant


class ScanArguments(NamedTuple, Generic[T]):
    """The window of row i has `length` rows and ends at `i + center_offset`. `nodes` may be 0."""

    descriptors: T
    omits_nan: T
    row_count: T
    series_count: T
    length: T
    center_offset: T
    nodes: T
    node_stride: T
    block_count: T
    options: T
    solutions: T


class _Scanner:
    def __init__(
        self, variant: ScanVariant, term_count: Value, item: Value, arguments: ScanArguments[Value]
    ) -> None:
        self.variant, self.arguments = variant, arguments
        self.layout = create_layout(variant.format.rows.shape, term_count)
        self.position, self.series = item // arguments.series_count, item % arguments.series_count
        self.reader = RowReader(
            variant.format, self.layout, arguments.descriptors, self.series, arguments.omits_nan
        )
        self.sums = WindowSums(variant.window, self.layout, variant.format.checks_rows)

    def read_row(self, row: Value) -> Row:
        """Centred windows pass the last row."""
        row_count = self.arguments.row_count
        return self.reader.read_row(minimum(row, row_count - 1), row < row_count)

    def create_state(self) -> GramState:
        state = GramState(self.layout, FAST)
        state.clear()
        return state

    def reduce_block(self) -> None:
        arguments, state, start = self.arguments, self.create_state(), self.position * BLOCK_ROWS
        with emit_if(start + BLOCK_ROWS <= arguments.row_count):
            self.sums.start(state, self.read_row(start), False)
            for row in emit_range(start, start + BLOCK_ROWS):
                self.sums.add_row(state, self.read_row(row))
            complete_cell(self.variant.window, state)
        index = self.series * arguments.block_count + self.position
        store_state(state, arguments.nodes + index * 8, arguments.node_stride)

    def merge_blocks(self, first_block: Value, stop_block: Value) -> GramState:
        arguments, total, part = self.arguments, self.create_state(), GramState(self.layout, FAST)
        low, high = Variable(first_block), Variable(stop_block)
        level_start, width = Variable(0), Variable(arguments.block_count)
        with emit_while(lambda: low.value < high.value):
            for side in emit_range(0, 2):
                end = where(side == 0, low.value, high.value)
                with emit_if(end & 1 != 0):
                    index = level_start.value + self.series * width.value + end - side
                    load_state(part, arguments.nodes + index * 8, arguments.node_stride)
                    merge_states(total, part)
            low.value, high.value = (low.value + 1) >> 1, high.value >> 1
            level_start.value += width.value * arguments.series_count
            width.value >>= 1
        return total

    def stack_suffixes(self, pivot: Value, cell_rows: Value) -> Array:
        """Entry j has the rows before the pivot of the cell's window j."""
        arguments, stack = self.arguments, Array(CELL_ROWS, self.sums.entry_size)
        first_start, cursor = (
            pivot + 1 - arguments.length,
            Variable(minimum(pivot, arguments.row_count)),
        )
        first_block = divide_rounding_up(maximum(first_start + cell_rows - 1, 0), BLOCK_ROWS)
        stop_block = where(arguments.nodes != 0, cursor.value // BLOCK_ROWS, 0)
        has_core, state = first_block < stop_block, self.merge_blocks(first_block, stop_block)
        self.sums.start(state, self.read_row(pivot), has_core)

        def skip_core(row: Value) -> Value:
            return where(has_core & (row == stop_block * BLOCK_ROWS), first_block * BLOCK_ROWS, row)

        cursor.value = skip_core(cursor.value)
        for entry in emit_range(cell_rows - 1, -1, -1):
            with emit_while(lambda: cursor.value > maximum(first_start + entry, 0)):  # noqa: B023
                self.sums.add_row(state, self.read_row(cursor.value - 1))
                cursor.value = skip_core(cursor.value - 1)
            self.sums.store_entry(stack.slice_from(entry * self.sums.entry_size), state)
        return stack

    def solve_cell(self) -> Value:
        arguments, variant = self.arguments, self.variant.window
        cell_rows, flags = minimum(arguments.length, CELL_ROWS), Variable(0)
        first_output = self.position * cell_rows
        pivot, stride = (
            first_output + arguments.center_offset,
            arguments.row_count * arguments.series_count * 8,
        )
        stack, running = self.stack_suffixes(pivot, cell_rows), self.create_state()
        self.sums.start(running, self.read_row(pivot), False)
        for entry in emit_range(0, minimum(cell_rows, arguments.row_count - first_output)):
            self.sums.add_row(running, self.read_row(pivot + entry))
            window = GramState(self.layout, FAST)
            window.copy_from(running)
            suffix = stack.slice_from(entry * self.sums.entry_size)
            self.sums.add_entry(window, suffix, broadcast(True))
            complete_state(variant, window)
            if variant.solver.has_exponents:
                apply_exponents(variant, window, self.reader.get_exponent)
            fit = (first_output + entry) * arguments.series_count + self.series
            flags.value |= solve_into(
                variant.solver,
                window,
                arguments.options,
                lambda slot, value: store(arguments.solutions + fit * 8 + slot * stride, value),  # noqa: B023
            )
        return flags.value | self.reader.checker.to_error_flags()


def _emit_blocks(
    variant: ScanVariant, term_count: Value, item: Value, arguments: ScanArguments[Value]
) -> int:
    _Scanner(variant, term_count, item, arguments).reduce_block()
    return 0


def _emit_scan(
    variant: ScanVariant, term_count: Value, item: Value, arguments: ScanArguments[Value]
) -> Value:
    return _Scanner(variant, term_count, item, arguments).solve_cell()


REDUCE_BLOCKS = Kernel[ScanVariant](_emit_blocks, ScanArguments)
SCAN = Kernel[ScanVariant](_emit_scan, ScanArguments)
