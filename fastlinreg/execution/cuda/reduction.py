"""Reduces ranges of rows to one state for each fit, and solves those.

The partition depends on the shapes alone, so that any device gives the same bits in every run.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from ...backends.cuda.device import AnyArray, upload
from ...backends.cuda.launcher import Argument, Launcher
from ...backends.cuda.reduce import REDUCE, ReduceArguments, ReduceVariant
from ...backends.cuda.segments import Partition
from ...backends.cuda.states import MERGE, SOLVE, MergeArguments, MergeVariant, SolveArguments
from ...inputs.group_index import GroupIndex, sort_rows
from ...inputs.regression import RegressionInput
from ...model import FAST, PRECISE
from ..launch import Outputs, Solver
from ..selection import Refinement
from .descriptors import create_launcher, describe_inputs

_MAX_SEGMENTS, _MAX_STATE_BYTES = 2**17, 2**28
_MIN_SEGMENT_ROWS, _FAN_IN = 32, 16


class RowRanges(NamedTuple):
    """Fit i has `counts[i]` rows from `starts[i]` on, of `order` if given, in the series
    `series[i]`. Without `starts` it has all the rows, and without `series` it is series i."""

    batch_shape: tuple[int, ...]
    starts: AnyArray | None = None
    counts: AnyArray | None = None
    order: AnyArray | None = None
    series: AnyArray | None = None


class _Level(NamedTuple):
    """The items of one launch, each of which writes one state."""

    partition: Partition[Argument]
    item_count: int

    def plan_merge(self) -> tuple["_Level", int, int]:
        """The next level, and the steps between the fits and between the states of this one."""
        partition = self.partition
        fit_count, is_fit_minor = cast(int, partition.fit_count), bool(partition.is_fit_minor)
        if partition.ends is None:
            count = cast(int, partition.segment_count)
            level = _split_evenly(fit_count, count, _FAN_IN, is_fit_minor)
            return (level, 1, fit_count) if is_fit_minor else (level, count, 1)
        ends = cast(AnyArray, partition.ends)
        starts = np.concatenate([np.zeros_like(ends[:1]), ends[:-1]])
        return _split_ranges(starts, ends - starts, _FAN_IN), 0, 1


def _split_evenly(fit_count: int, length: int, segment_length: int, is_fit_minor: bool) -> _Level:
    count = max(1, -(-length // segment_length))
    return _Level(
        Partition(fit_count, count, length, is_fit_minor, None, None, None), fit_count * count
    )


def _split_ranges(starts: AnyArray, counts: AnyArray, segment_length: int) -> _Level:
    ends = np.maximum((counts + (segment_length - 1)) // segment_length, 1).cumsum()
    return _Level(Partition(len(starts), 0, 0, False, starts, counts, ends), int(ends[-1]))


def _plan_first_level(inputs: RegressionInput, ranges: RowRanges, slot_count: int) -> _Level:
    fit_count, counts = math.prod(ranges.batch_shape), ranges.counts
    row_count = inputs.row_count * fit_count if counts is None else int(counts.sum())
    segment_count = min(_MAX_SEGMENTS, _MAX_STATE_BYTES // (8 * slot_count))
    length = max(_MIN_SEGMENT_ROWS, -(-row_count // segment_count))
    if ranges.starts is not None and counts is not None:
        return _split_ranges(ranges.starts, counts, length)
    strides = [column.values.strides for column in inputs.columns if column.shape[1:]]
    is_fit_minor = any(0 < abs(steps[-1]) < abs(steps[0]) for steps in strides)
    return _split_evenly(fit_count, inputs.row_count, length, is_fit_minor)


def _reduce_states(
    launcher: Launcher, inputs: RegressionInput, ranges: RowRanges, precision: int
) -> AnyArray:
    slot_count, fit_count = (
        inputs.model.layout.count_slots(precision),
        math.prod(ranges.batch_shape),
    )
    if not fit_count:
        return launcher.cupy.empty((slot_count, 0))
    level = _plan_first_level(inputs, ranges, slot_count)
    states = launcher.cupy.empty((slot_count, level.item_count))
    column_format, descriptors = describe_inputs(inputs, precision)
    omits_nan = inputs.options.nan_policy == "omit"
    launcher.launch(
        REDUCE,
        ReduceVariant(column_format, precision, ranges.order is not None),
        level.item_count,
        level.partition,
        ReduceArguments[Argument](
            descriptors, omits_nan, ranges.order, ranges.series, states, 8 * level.item_count
        ),
    )
    while level.item_count > fit_count:
        parts, (level, fit_step, element_step) = states, level.plan_merge()
        states = launcher.cupy.empty((slot_count, level.item_count))
        launcher.launch(
            MERGE,
            MergeVariant(column_format.rows.shape, precision),
            level.item_count,
            level.partition,
            MergeArguments[Argument](
                parts, 8 * parts.shape[1], fit_step, element_step, states, 8 * level.item_count
            ),
        )
    return states


def reduce_ranges(
    inputs: RegressionInput, ranges: RowRanges, precision: int, solver: Solver | None
) -> tuple[Outputs, int]:
    launcher, fit_count = (
        create_launcher(inputs.model, inputs.device),
        math.prod(ranges.batch_shape),
    )
    states = _reduce_states(launcher, inputs, ranges, precision)
    solutions = launcher.cupy.empty((solver.layout.slot_count if solver else 0, fit_count))
    if solver is not None:
        arguments = SolveArguments[Argument](
            states, upload(solver.options), solutions, 8 * fit_count
        )
        launcher.launch(SOLVE, solver.variant, fit_count, arguments)
    arrays = (array.reshape(len(array), *ranges.batch_shape) for array in (states, solutions))
    return Outputs(inputs.model, solver, *arrays), launcher.read_flags()


class CudaSeriesMode:
    is_row_used = None

    def run(
        self, inputs: RegressionInput, solver: Solver, keeps_states: bool
    ) -> tuple[Outputs, int]:
        return reduce_ranges(inputs, RowRanges(inputs.shape[1:]), FAST, solver)

    def refine_fits(
        self, inputs: RegressionInput, is_selected: AnyArray, solver: Solver | None
    ) -> Iterator[Refinement]:
        if not is_selected.ndim:
            yield (...,), *reduce_ranges(inputs, RowRanges(()), PRECISE, solver)
            return
        series = np.flatnonzero(is_selected)
        ranges = RowRanges(series.shape, series=series)
        yield np.nonzero(is_selected), *reduce_ranges(inputs, ranges, PRECISE, solver)


class CudaGroupMode:
    """There is no atomic double-double addition, so the rows are read in the order of groups."""

    def __init__(self, index: GroupIndex) -> None:
        self.index, self.is_row_used = index, index.has_group

    def run(
        self, inputs: RegressionInput, solver: Solver, keeps_states: bool
    ) -> tuple[Outputs, int]:
        index = self.index
        self.order, ends = index.sorted_rows or sort_rows(index.get_row_groups(), index.group_count)
        self.starts, self.counts = ends[:-1], ends[1:] - ends[:-1]
        ranges = RowRanges((index.group_count,), self.starts, self.counts, self.order)
        return reduce_ranges(inputs, ranges, FAST, solver)

    def refine_fits(
        self, inputs: RegressionInput, is_selected: AnyArray, solver: Solver | None
    ) -> Iterator[Refinement]:
        groups = np.flatnonzero(is_selected)
        ranges = RowRanges(groups.shape, self.starts[groups], self.counts[groups], self.order)
        yield (groups,), *reduce_ranges(inputs, ranges, PRECISE, solver)
