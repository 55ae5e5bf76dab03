"""The mode that fits each group of rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import or_

import numpy as np

from ..backends.cpu.merge import MergeVariant
from ..backends.cpu.scatter import SCATTER, ScatterArguments, ScatterVariant, TableLayout
from ..backends.cpu.scheduler import allocate_aligned, choose_thread_count, get_address, run_tasks
from ..backends.cpu.target import get_target
from ..backends.cpu.threads import map_tasks, split_range
from ..inputs.column import MAX_CONVERTED_VALUES, Column
from ..inputs.group_index import GroupIndex, sort_rows
from ..inputs.regression import RegressionInput
from ..model import FAST
from .launch import Outputs, Solver, allocate_outputs, launch_merge
from .memory import check_output_size
from .selection import Refinement, select_ranges
from .series import refine_selections

# Up to this size each task has its own table. Past it, each thread takes a range of the groups.
_MAX_PRIVATE_TABLE_BYTES = 2**22
_MAX_TABLES, _MAX_TABLES_BYTES = 64, 2**25
_MIN_TASK_ROWS, _MIN_ROWS_PER_ENTRY = 2**15, 128
_MAX_TASK_COST = 40_000_000  # In nanoseconds, so that Ctrl-C is prompt.


class _Scatter:
    """The tables depend on the data alone, so that any thread count gives the same bits."""

    def __init__(self, inputs: RegressionInput, index: GroupIndex) -> None:
        self.inputs, self.index, self.threads = inputs, index, inputs.options.threads
        self.is_weighted = inputs.model.variance != "equal" or bool(inputs.factor)
        entry_bytes = TableLayout(
            inputs.model.layout, self.is_weighted, get_target().lane_count
        ).entry_bytes
        table_bytes, row_count = entry_bytes * (index.group_count + 1), inputs.row_count
        self.is_partitioned, self.row_cost = (
            table_bytes > _MAX_PRIVATE_TABLE_BYTES,
            entry_bytes / 32,
        )
        limits = _MAX_TABLES, _MAX_TABLES_BYTES // table_bytes, row_count // _MIN_TASK_ROWS
        table_count = min(*limits, max(2, row_count // (_MIN_ROWS_PER_ENTRY * index.group_count)))
        table_count = 1 if self.is_partitioned else 1 << max(table_count, 1).bit_length() - 1
        self.tables = allocate_aligned((table_count, index.group_count + 1, entry_bytes // 8))
        is_identity = (
            len(index.lookup) == index.group_count
            and (index.lookup == np.arange(index.group_count)).all()
        )
        self.lookup_address = 0 if is_identity else get_address(index.lookup)
        self.batch_rows = (
            MAX_CONVERTED_VALUES // 2 if inputs.is_deferred else int(_MAX_TASK_COST / self.row_cost)
        )

    def launch(self, rows: slice, first_table: int, task_size: int, threads: int | None) -> int:
        batch, index, tables = self.inputs.read_rows(rows), self.index, self.tables[first_table:]
        codes = Column("by", index.codes[rows], batch.shape)
        arguments = ScatterArguments(
            batch.model.layout.term_count,
            batch.row_count,
            task_size,
            index.group_count,
            index.first_code,
            self.lookup_address,
            get_address(tables),
            tables.strides[0],
            batch.needs_mask,
            batch.options.nan_policy == "omit",
        )
        task_count = -(
            -(index.group_count if self.is_partitioned else batch.row_count) // task_size
        )
        kernel = SCATTER[ScatterVariant(batch.get_row_format(), self.is_partitioned)]
        descriptors = *batch.list_descriptors(), *codes.get_descriptor("codes")
        return run_tasks(
            kernel, (*arguments, *descriptors), task_count, batch.row_count * self.row_cost, threads
        )

    def fill_tables(self) -> int:
        row_count, table_count, flags = self.inputs.row_count, len(self.tables), 0
        thread_count = choose_thread_count(self.threads, row_count * self.row_cost)
        if self.is_partitioned:
            task_size = -(-self.index.group_count // thread_count)
            batches = split_range(row_count, self.batch_rows)
            return reduce(
                or_, (self.launch(rows, 0, task_size, thread_count) for rows in batches), 0
            )
        task_size = min(-(-row_count // table_count), self.batch_rows)
        for rows in split_range(row_count, task_size * table_count):
            if not self.inputs.is_deferred:
                flags |= self.launch(rows, 0, task_size, thread_count)
                continue
            tasks = [
                (slice(start, start + task_size), i)
                for i, start in enumerate(range(rows.start, rows.stop, task_size))
            ]
            flags |= reduce(
                or_, map_tasks(lambda task: self.launch(*task, task_size, 1), tasks, thread_count)
            )
        return flags


class GroupMode:
    def __init__(self, index: GroupIndex) -> None:
        self.index, self.is_row_used = index, index.has_group

    def run(
        self, inputs: RegressionInput, solver: Solver, keeps_states: bool
    ) -> tuple[Outputs, int]:
        model, group_count = inputs.model, self.index.group_count
        check_output_size(
            group_count,
            solver.layout.slot_count + 2 * model.layout.pair_count,
            "fit fewer groups at a time",
        )
        outputs = allocate_outputs(model, (group_count,), solver, FAST * keeps_states)
        if not group_count:
            return outputs, 0
        scatter = _Scatter(inputs, self.index)
        flags = scatter.fill_tables()
        variant = MergeVariant(
            model.get_shape(), FAST, "weighted table" if scatter.is_weighted else "table"
        )
        return outputs, flags | launch_merge(
            variant, scatter.tables[:, :-1].transpose(2, 0, 1), outputs, inputs.options.threads
        )

    def refine_fits(
        self, inputs: RegressionInput, is_selected: np.ndarray, solver: Solver | None
    ) -> Iterator[Refinement]:
        index, groups = self.index, np.flatnonzero(is_selected)
        ranks = np.append(np.where(is_selected, is_selected.cumsum() - 1, -1), -1).astype(np.int32)[
            index.lookup
        ]
        rows = np.flatnonzero(
            (ranks >= 0).take(index.codes.astype(np.int64, copy=False) - index.first_code)
        )
        order, ends = sort_rows(
            ranks[index.codes[rows].astype(np.int64) - index.first_code], len(groups)
        )
        selections = select_ranges(inputs, (groups,), ends[:-1], np.diff(ends), rows[order])
        return refine_selections(selections, solver)
