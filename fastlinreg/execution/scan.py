"""Cuts windows into chains for the scan kernel, and merges the cells inside long windows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backends.cpu.merge import MergeVariant
from ..backends.cpu.scan import (
    MAX_SUFFIX_CELLS,
    SCAN,
    Chain,
    ScanArguments,
    ScanVariant,
)
from ..backends.cpu.scheduler import get_address
from ..backends.cpu.sink import OutputArguments
from ..backends.cpu.target import get_target
from ..backends.cpu.window_solver import WINDOW_SOLVER
from ..formulas.windows import create_window_variant
from ..inputs.column import Column
from ..inputs.regression import RegressionInput
from ..model import FAST, ModelSpec
from .launch import Launch, Outputs, Solver, allocate_outputs, estimate_solve_cost, launch_merge

_MIN_CELL_ROWS, _MAX_CELL_ROWS, _CELL_VALUES = 16, 1024, 2**15
_MAX_QUEUE_CAPACITY = 32


def get_max_cell_rows(model: ModelSpec) -> int:
    """Windows of up to this length take a single launch."""
    row_count = _CELL_VALUES >> model.layout.count_slots(FAST).bit_length()
    return max(_MIN_CELL_ROWS, min(row_count, _MAX_CELL_ROWS))


class Extent(NamedTuple):
    """Sliding windows have a `length` or `starts`. Cumulative ones have the base-2 logarithm of
    the decay before each row, and may have rows at which they start afresh."""

    length: int = 0
    starts: np.ndarray | None = None
    log_decays: np.ndarray | None = None
    resets: np.ndarray | None = None

    def get_starts(self, rows: np.ndarray) -> np.ndarray:
        return np.maximum(rows - self.length + 1, 0) if self.starts is None else self.starts[rows]


class _Scan:
    def __init__(
        self, inputs: RegressionInput, extent: Extent, solver: Solver, solutions: np.ndarray
    ) -> None:
        self.inputs, self.extent, self.solver, self.solutions = inputs, extent, solver, solutions
        self.model, self.threads, self.series_count = (
            inputs.model,
            inputs.options.threads,
            solutions.shape[1],
        )
        cell_rows = get_max_cell_rows(self.model)
        # A cell that is as long as the windows needs no cores, and so no further launches.
        length = inputs.row_count if extent.log_decays is not None else extent.length
        preferred = max(inputs.row_count // 8, length if length <= cell_rows else 0)
        self.cell_rows = max(_MIN_CELL_ROWS, min(cell_rows, preferred))
        if 0 < extent.length < self.cell_rows:  # Then every block is a whole window long.
            self.cell_rows -= self.cell_rows % extent.length
        self.is_short = 0 < extent.length <= self.cell_rows
        self.cell_table = self.create_cell_table(extent.length - 1 if self.is_short else 0)
        self.cells = Chain[np.ndarray]._make(self.cell_table.T)
        self.descriptors, self.factors = inputs.list_descriptors(), self.create_factors()
        if self.factors is not None:
            self.descriptors += self.factors.get_descriptor()
        row_format = inputs.get_row_format()
        has_exponents = any(column.exponent for column in inputs.columns)
        window = create_window_variant(solver.variant, row_format, has_exponents)
        self.queue_capacity = (
            _MAX_QUEUE_CAPACITY if self.model.layout.size < 16 else get_target().lane_count
        )
        self.solver_arguments = solver.link(WINDOW_SOLVER[window], (0, self.queue_capacity, 0, 0))
        self.variant = ScanVariant(
            row_format,
            window,
            "cumulative"
            if extent.log_decays is not None
            else "count"
            if extent.starts is None
            else "starts",
            inputs.needs_mask or row_format.is_weighted or self.factors is not None,
            self.factors is not None,
        )

    def create_cell_table(self, suffix_rows: int) -> np.ndarray:
        """A `Chain` for each cell, in few NumPy calls: each releases the GIL, and may then wait."""
        row_count, size = self.inputs.row_count, self.cell_rows
        table = np.arange(0, row_count, size)[:, None] + Chain(0, size, -suffix_rows, 0, 0)
        table[0], table[-1, Chain._fields.index("stop")] = Chain(0, size, 0, 0, 0), row_count
        return table

    def create_factors(self) -> Column | None:
        logs, resets = self.extent.log_decays, self.extent.resets
        if logs is None or not (self.model.has_decay or resets is not None):
            return None
        factors = np.exp2(logs) if logs.strides[0] else np.broadcast_to(np.exp2(logs[0]), len(logs))
        if resets is not None:
            factors = np.array(factors)
            factors[resets] = -1
        return Column("decay", factors, factors.shape)

    def plan(
        self, table: np.ndarray, cores: np.ndarray | None, states: np.ndarray | None = None
    ) -> Launch:
        """To write the state of each chain's rows into `states` or, without it, the solutions."""
        item_count = len(table) * self.series_count
        item_cost = (
            self.cell_rows * estimate_solve_cost(self.model, FAST) / (6 if states is None else 24)
        )
        items_per_task = get_target().lane_count * max(1, int(20_000 / item_cost))
        arguments = ScanArguments(
            self.series_count,
            len(table),
            get_address(table),
            items_per_task,
            self.cell_rows,
            self.queue_capacity,
            self.extent.length,
            0 if self.extent.starts is None else get_address(self.extent.starts),
            *((0, 0) if cores is None else (get_address(cores), cores.strides[0])),
            self.inputs.options.nan_policy == "omit",
            self.solutions.strides[1],
        )
        output = OutputArguments(
            self.model.layout.term_count,
            *((0, 0) if states is None else (get_address(states), states.strides[0])),
            *self.solver_arguments,
            get_address(self.solutions),
            self.solutions.strides[0],
        )
        task_count = -(-item_count // items_per_task)
        kernel, cost = SCAN[self.variant], item_count * item_cost
        tables = table, cores, self.factors, self.extent, self.solver
        return Launch(kernel, arguments, output, self.descriptors, task_count, cost, tables)

    def allocate_states(self, count: int) -> Outputs:
        return allocate_outputs(self.model, (count * self.series_count,), None, FAST)

    def accumulate_cells(self) -> np.ndarray:
        """The state of all rows before each cell."""
        extent, cell_count = self.extent, len(self.cells.start)
        cells, cores, factors = (
            self.allocate_states(cell_count).states,
            self.allocate_states(cell_count),
            None,
        )
        self.plan(self.cell_table, None, cells).run(self.threads)
        if self.factors is not None and extent.log_decays is not None:
            logs = extent.log_decays
            factors = np.exp2(
                np.add.reduceat(logs, self.cells.start)
                if logs.strides[0]
                else np.full(cell_count, logs[0] * self.cell_rows)
            )
            if extent.resets is not None:
                factors[extent.resets // self.cell_rows] = -1
            factors = np.broadcast_to(factors[:, None], (cell_count, self.series_count))
        variant = MergeVariant(
            self.model.get_shape(), FAST, decay="" if factors is None else "total"
        )
        parts = cells.reshape(len(cells), cell_count, self.series_count)
        launch_merge(variant, parts, cores, self.threads, factors=factors, stores_each=True)
        return cores.states

    def plan_chains(self) -> Chain[np.ndarray]:
        """A cell is cut further where the starts of its windows jump."""
        extent, size, (starts, stops, *_) = self.extent, self.cell_rows, self.cells
        jumps = (
            extent.get_starts(stops - 1) - extent.get_starts(starts) > (MAX_SUFFIX_CELLS - 1) * size
        )
        if extent.starts is not None and jumps.any():
            cuts = np.searchsorted(extent.starts, starts, "right")
            cuts = cuts[cuts < stops[-1]]
            starts = np.union1d(starts, cuts[jumps[cuts // size]])
            stops = np.append(starts[1:], stops[-1])
        cell_starts = starts // size * size
        suffix_stops = np.minimum(cell_starts, -(-extent.get_starts(stops - 1) // size) * size)
        return Chain(
            starts,
            stops,
            np.minimum(extent.get_starts(starts), suffix_stops),
            suffix_stops,
            cell_starts,
        )

    def merge_nodes(self, nodes: np.ndarray, indices: np.ndarray, outputs: Outputs) -> None:
        indices = indices[..., None]
        items = np.where(
            indices < 0, -1, indices * self.series_count + np.arange(self.series_count)
        )
        launch_merge(
            MergeVariant(self.model.get_shape(), FAST),
            nodes,
            outputs,
            self.threads,
            indices=items.reshape(len(items), -1),
        )

    def merge_cores(self, chains: Chain[np.ndarray]) -> np.ndarray:
        """Each core is a range of cells, which is a few nodes of a binary tree over the cells."""
        low, high = chains.suffix_stop // self.cell_rows, chains.cell_start // self.cell_rows
        first, count, parts = 0, len(self.cells.start), []
        nodes, cores = self.allocate_states(2 * count), self.allocate_states(len(low))
        self.plan(self.cell_table, None, nodes.states).run(self.threads)
        while True:
            parts.append(np.where(uses_low := (low < high) & (low & 1 == 1), first + low, -1))
            parts.append(np.where((low + uses_low < high) & (high & 1 == 1), first + high - 1, -1))
            low, high = (low + 1) >> 1, high >> 1
            if not (low < high).any():
                break
            children = first + np.arange(count // 2 * 2).reshape(-1, 2).T
            first, count = first + count, count // 2
            self.merge_nodes(
                nodes.states, children, nodes.select(slice(first * self.series_count, None))
            )
        self.merge_nodes(nodes.states, np.array(parts), cores)
        return cores.states


def plan_scan(
    inputs: RegressionInput, extent: Extent, solver: Solver, solutions: np.ndarray
) -> Launch:
    """Compute any cores, and return the launch that fills `solutions`, of the axes
    (slot, series, row), from readable columns."""
    scan = _Scan(inputs, extent, solver, solutions)
    if extent.log_decays is not None:
        return scan.plan(
            scan.cell_table, scan.accumulate_cells() if scan.cells.start[1:].size else None
        )
    if scan.is_short:
        return scan.plan(scan.cell_table, None)
    chains = scan.plan_chains()
    has_cores = (chains.suffix_stop < chains.cell_start).any()
    return scan.plan(np.stack(chains, axis=1), scan.merge_cores(chains) if has_cores else None)
