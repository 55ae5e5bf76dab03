"""The mode for whole data and along an axis: one fit for each series."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_

import numpy as np

from ..backends.cpu.merge import MergeVariant
from ..backends.cpu.reduce import REDUCE
from ..backends.cpu.scheduler import choose_thread_count
from ..backends.cpu.staging import ReduceArguments, ReduceVariant
from ..backends.cpu.target import get_target
from ..backends.cpu.threads import map_tasks, split_range
from ..inputs.column import MAX_CONVERTED_VALUES
from ..inputs.regression import RegressionInput
from ..model import FAST, PRECISE, ModelSpec
from .launch import Launch, Outputs, Solver, allocate_outputs, estimate_solve_cost, launch_merge
from .selection import Refinement, Selection, select_series

_MAX_SEGMENT_ROWS = 2**15
_SHORT_ROWS = 256  # Below this, transposing series costs less than merging the lanes of each.
MAX_PART_VALUES = 2**17  # The states of segments that wait for their merge.
_MAX_CONVERTING_THREADS = 4  # Converting holds the GIL, and each thread holds a copy.
_TASK_COST = 100_000


def get_segment_rows(model: ModelSpec) -> int:
    """Segments depend on the data alone, so that any thread count gives the same bits."""
    return max(2048, min(_MAX_SEGMENT_ROWS, 2**24 >> model.layout.pair_count.bit_length()))


def estimate_row_cost(model: ModelSpec, precision: int = FAST) -> float:
    return (
        model.layout.pair_count
        * (0.15 if precision == FAST else 1.2)
        * (1 + (model.variance != "equal"))
    )


def _list_arrays(inputs: RegressionInput) -> list[np.ndarray]:
    parts = (part for column in inputs.columns for part in (column.values, column.mask))
    return [part for part in parts if isinstance(part, np.ndarray) and part.ndim > 1]


def collapse_series(inputs: RegressionInput) -> tuple[RegressionInput, list[int]]:
    """Join axes that are evenly spaced, the longest run last. Also return the axes' new order."""
    shape, arrays = inputs.shape, _list_arrays(inputs)
    if len(shape) < 3:
        return inputs, list(range(1, len(shape)))
    runs: list[list[int]] = []
    for axis in sorted(range(1, len(shape)), key=lambda i: -sum(abs(a.strides[i]) for a in arrays)):
        if runs and all(a.strides[runs[-1][-1]] == a.strides[axis] * shape[axis] for a in arrays):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    runs.sort(key=lambda run: math.prod(shape[axis] for axis in run))
    order = [axis for run in runs for axis in run]
    joined = (inputs.row_count, *(math.prod(shape[axis] for axis in run) for run in runs))
    columns = [
        column.rearrange(lambda array: array.transpose(0, *order).reshape(joined))
        if column.shape[1:]
        else column
        for column in inputs.columns
    ]
    return inputs.replace_columns(columns), order


def restore_axes(array: np.ndarray, shape: tuple[int, ...], order: list[int]) -> np.ndarray:
    """Undo `collapse_series` for an array that has slots in place of rows."""
    array = array.reshape(len(array), *(shape[axis] for axis in order))
    return array.transpose(0, *(order.index(axis) + 1 for axis in sorted(order)))


def has_series_lanes(inputs: RegressionInput) -> bool:
    """Whether the lanes of a vector should be adjacent series, and not adjacent rows."""
    if (series_count := inputs.shape[-1] if inputs.shape[1:] else 1) <= 1:
        return False
    if series_count < get_target().lane_count and inputs.row_count >= _SHORT_ROWS:
        return False
    return inputs.row_count < _SHORT_ROWS or any(
        0 < abs(a.strides[-1]) < abs(a.strides[0]) for a in _list_arrays(inputs)
    )


def plan_reduce(
    inputs: RegressionInput, precision: int, outputs: Outputs, is_by_series: bool = False
) -> Launch:
    """For readable columns of one or two dimensions."""
    model, row_count, series_count = inputs.model, inputs.row_count, math.prod(inputs.shape[1:])
    segment_rows, needs_mask = get_segment_rows(model), inputs.needs_mask
    segment_count = max(1, -(-row_count // segment_rows))
    segment_cost = min(row_count, segment_rows) * estimate_row_cost(
        model, precision
    ) + estimate_solve_cost(model, precision)
    unit = get_target().lane_count if is_by_series else 1
    shares_design = precision == FAST and series_count > 2 * unit and not needs_mask
    shares_design = shares_design and all(
        len(c.shape) == 1 or c is inputs.response for c in inputs.columns
    )
    series_per_task = unit * max(4 if shares_design else 1, int(_TASK_COST / segment_cost / unit))
    arguments = ReduceArguments(
        row_count,
        series_count,
        segment_rows,
        segment_count,
        series_per_task,
        is_by_series,
        needs_mask,
        inputs.options.nan_policy == "omit",
        512 if model.layout.size < 16 else 128,
    )
    kernel = REDUCE[ReduceVariant(inputs.get_row_format(precision), precision, shares_design)]
    return Launch(
        kernel,
        arguments,
        outputs.get_arguments(),
        inputs.list_descriptors(),
        segment_count * -(-series_count // series_per_task),
        segment_cost * segment_count * series_count,
    )


def _split_rows(inputs: RegressionInput, rows: slice, series_count: int) -> list[slice]:
    """Runs of whole segments that are small, or that need no conversion."""
    segment_rows = get_segment_rows(inputs.model)
    deferred = [column for column in inputs.columns if column.convert is not None]
    step = (
        max(1, MAX_CONVERTED_VALUES // (segment_rows * series_count * len(deferred))) * segment_rows
    )
    cuts = {rows.start, rows.stop}
    boundaries = [c.chunk_boundaries for c in deferred if c.chunk_boundaries is not None]
    if len(boundaries) == len(deferred):
        step = 32 * segment_rows
        ends = np.concatenate(boundaries)
        before = ends // segment_rows * segment_rows
        cuts.update(before.tolist(), (before + segment_rows * (before < ends)).tolist())
    bounds = sorted(
        cut
        for cut in cuts.union(range(rows.start, rows.stop, step))
        if rows.start <= cut <= rows.stop
    )
    return list(map(slice, bounds, bounds[1:] or bounds))


class _SeriesReduction:
    def __init__(self, inputs: RegressionInput, precision: int) -> None:
        self.inputs, self.precision, self.model = inputs, precision, inputs.model
        self.series_count = inputs.shape[-1] if inputs.shape[1:] else 1
        self.is_by_series = has_series_lanes(inputs)
        self.segment_rows, self.slot_count = (
            get_segment_rows(self.model),
            self.model.layout.count_slots(precision),
        )

    def launch(self, inputs: RegressionInput, outputs: Outputs, threads: int | None) -> int:
        return plan_reduce(inputs, self.precision, outputs, self.is_by_series).run(threads)

    def count_converting_threads(self, threads: int | None, value_count: int) -> int:
        return min(
            _MAX_CONVERTING_THREADS,
            choose_thread_count(
                threads, value_count * estimate_row_cost(self.model, self.precision)
            ),
        )

    def reduce_block(
        self, key: tuple[int | slice, ...], outputs: Outputs, threads: int | None
    ) -> int:
        """The series that `key` selects. The total so far is the first part of each merge."""
        inputs, series_count, flags = self.inputs, outputs.solutions.shape[1], 0
        if inputs.row_count <= self.segment_rows:
            return self.launch(
                inputs.read_rows(slice(None), *key) if key else inputs.read_all_rows(),
                outputs,
                threads,
            )
        part_count = max(16, MAX_PART_VALUES // (self.slot_count * series_count))
        part_count = min(part_count, -(-inputs.row_count // self.segment_rows))
        parts = allocate_outputs(self.model, (part_count + 1, series_count), None, self.precision)
        variant = MergeVariant(self.model.get_shape(self.precision), self.precision)
        for start in range(0, inputs.row_count, part_count * self.segment_rows):
            rows = slice(start, min(inputs.row_count, start + part_count * self.segment_rows))

            def reduce_rows(batch: slice, task_threads: int | None = 1) -> int:
                first_part = 1 + (batch.start - start) // self.segment_rows  # noqa: B023
                return self.launch(
                    inputs.read_rows(batch, *key), parts.select(first_part), task_threads
                )

            if inputs.is_deferred:
                thread_count = self.count_converting_threads(
                    threads, inputs.row_count * series_count
                )
                flags |= reduce(
                    or_,
                    map_tasks(reduce_rows, _split_rows(inputs, rows, series_count), thread_count),
                )
            else:
                flags |= reduce_rows(rows, threads)
            filled = parts.states[
                :, 0 if start else 1 : 1 - (rows.start - rows.stop) // self.segment_rows
            ]
            flags |= launch_merge(
                variant,
                filled,
                outputs if rows.stop == inputs.row_count else parts.select(0),
                threads,
            )
        return flags

    def run(self, outputs: Outputs) -> int:
        inputs, threads, batch_size = self.inputs, self.inputs.options.threads, self.series_count
        if not inputs.shape[1:]:
            return self.reduce_block((), outputs, threads)
        if inputs.is_deferred:
            batch_size = max(
                1, MAX_CONVERTED_VALUES // max(1, min(inputs.row_count, self.segment_rows))
            )
        elif inputs.row_count > self.segment_rows:
            batch_size = max(8, MAX_PART_VALUES // (16 * self.slot_count) & -8)
        batches = split_range(self.series_count, max(batch_size, 1))
        keys: list[tuple[int | slice, ...]] = [
            (*outer, series) for outer in np.ndindex(inputs.shape[1:-1]) for series in batches
        ]
        thread_count = (
            self.count_converting_threads(threads, math.prod(inputs.shape)) if len(keys) >= 8 else 1
        )
        task_threads = threads if thread_count == 1 else 1
        return reduce(
            or_,
            map_tasks(
                lambda key: self.reduce_block(key, outputs.select(*key), task_threads),
                keys,
                thread_count,
            ),
            0,
        )


def reduce_series(
    inputs: RegressionInput, precision: int, solver: Solver | None, keeps_states: bool
) -> tuple[Outputs, int]:
    collapsed, order = collapse_series(inputs)
    outputs = allocate_outputs(
        inputs.model, collapsed.shape[1:] or (1,), solver, precision * keeps_states
    )
    flags = _SeriesReduction(collapsed, precision).run(outputs)
    states, solutions = (
        restore_axes(array, inputs.shape, order) for array in (outputs.states, outputs.solutions)
    )
    return Outputs(inputs.model, solver, states, solutions), flags


def refine_selections(
    selections: Iterable[Selection], solver: Solver | None
) -> Iterator[Refinement]:
    for fits, selected in selections:
        yield fits, *reduce_series(selected, PRECISE, solver, solver is None)


class SeriesMode:
    is_row_used = None

    def run(
        self, inputs: RegressionInput, solver: Solver, keeps_states: bool
    ) -> tuple[Outputs, int]:
        return reduce_series(inputs, FAST, solver, keeps_states)

    def refine_fits(
        self, inputs: RegressionInput, is_selected: np.ndarray, solver: Solver | None
    ) -> Iterator[Refinement]:
        if is_selected.all():
            return refine_selections([((...,), inputs)], solver)
        fits = np.nonzero(is_selected)
        return refine_selections([(fits, select_series(inputs, fits))], solver)


SERIES = SeriesMode()
