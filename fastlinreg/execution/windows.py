"""The mode that fits a window for each row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial

import numpy as np

from ..backends.cpu.scheduler import choose_thread_count, get_address, run_tasks
from ..backends.cpu.spans import FIND_STARTS, SpanArguments
from ..backends.cpu.threads import map_tasks, split_range
from ..errors import INEXACT, INEXACT_NAN_BITS, create_missing_value_error, create_range_error
from ..inputs.column import MASKED_NAN
from ..inputs.diagnostics import estimate_exponents
from ..inputs.group_index import GroupIndex, sort_rows
from ..inputs.regression import RegressionInput
from ..inputs.windows import WindowSpec
from .launch import Outputs, Solver
from .memory import check_output_size
from .scan import Extent, plan_scan
from .selection import Refinement, select_ranges
from .series import refine_selections

_TASK_ROWS = 2**16
_MAX_REFINED_ROWS = 2**28  # Refining a window costs all its rows.


def order_window_axes(solutions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """From the axes (slot, series, row) to the slots and then the `shape` of the input."""
    return solutions.transpose(0, 2, 1) if shape[1:] else solutions[:, 0]


def check_refinement_cost(row_count: int) -> None:
    if row_count > _MAX_REFINED_ROWS:
        raise create_range_error()


def scan_within_range(inputs: RegressionInput, scan: Callable[[RegressionInput], int]) -> int:
    """Scan again with rescaled columns if a sum is out of range. Return the error flags."""
    if not (flags := scan(inputs)) & INEXACT:
        return flags
    pairs = zip(inputs.columns, estimate_exponents(inputs))
    return scan(inputs.replace_columns([column.replace(exponent=e) for column, e in pairs]))


def _take_rows(values: np.ndarray, rows: np.ndarray, threads: int | None) -> np.ndarray:
    """Along the first axis, in threads, since each row is a cache miss."""
    taken = np.empty((len(rows), *values.shape[1:]), values.dtype)

    def take_batch(batch: slice) -> None:
        taken[batch] = values[rows[batch]]

    map_tasks(
        take_batch, split_range(len(rows), _TASK_ROWS), choose_thread_count(threads, 4 * taken.size)
    )
    return taken


def _find_starts(
    times: np.ndarray,
    span: Fraction | int,
    bounds: np.ndarray | None,
    starts: np.ndarray,
    threads: int | None,
) -> bool:
    """Fill `starts`, and return whether the times are sorted."""
    is_float = times.dtype.kind == "f"
    bits = (
        int(np.float64(float(span)).view(np.int64)) if is_float else min(math.ceil(span), 2**63 - 1)
    )
    if bounds is not None:
        starts[:] = bounds
    arguments = SpanArguments(
        len(times),
        _TASK_ROWS,
        get_address(times),
        times.strides[0],
        bits,
        get_address(starts),
        bounds is not None,
    )
    return not run_tasks(
        FIND_STARTS[is_float], arguments, -(-len(times) // _TASK_ROWS), 3 * len(times), threads
    )


class WindowMode:
    """The scan runs over steps: the rows in the order of their groups and, for centred windows
    in groups or of a span, an excluded step after each window's last row, where it is solved."""

    def __init__(
        self, inputs: RegressionInput, spec: WindowSpec, groups: GroupIndex | None
    ) -> None:
        self.spec, self.threads, self.row_count = spec, inputs.options.threads, inputs.row_count
        self.is_row_used = None if groups is None else groups.has_group
        self.rows: np.ndarray | None = None  # The row of each step.
        self.output_steps: np.ndarray | None = None  # The step of each row, or -1.
        self.bounds: np.ndarray | None = None  # The first step of each step's group.
        self.starts: np.ndarray | None = None
        self.is_padding: np.ndarray | None = None
        self.center_offset = 0  # Excluded steps after the last row, by which the outputs shift.
        self.sizes = np.array([self.row_count])
        if groups is not None:
            self.output_steps = np.empty(self.row_count, np.int64)
            order, ends = sort_rows(groups.get_row_groups(), groups.group_count, self.output_steps)
            self.rows, self.sizes = order[ends[0] :], np.diff(ends)
            self.bounds = np.repeat(ends[:-1] - ends[0], self.sizes)
            if ends[0]:
                self.output_steps = np.maximum(self.output_steps - ends[0], -1)
        self.step_count = int(self.sizes.sum())
        if spec.timeline is not None:
            self.times = self.arrange_times(inputs)
        if spec.is_centered and spec.timeline is None and groups is None:
            length, self.center_offset = spec.clip_length(self.row_count)
            self.spec, self.step_count = (
                spec._replace(length=length),
                self.row_count + self.center_offset,
            )
        elif spec.is_centered and self.step_count:
            self.insert_output_steps()

    def arrange_times(self, inputs: RegressionInput) -> np.ndarray:
        """A row without a time takes that of the row before it, or at a group's start after it."""
        timeline = self.spec.timeline
        assert timeline is not None
        times = timeline.times if self.rows is None else timeline.times[self.rows]
        if timeline.is_missing is None:
            return times
        if inputs.options.nan_policy == "raise" and not timeline.is_masked:
            raise create_missing_value_error(timeline.name, int(timeline.is_missing.argmax()))
        is_missing, steps = (
            timeline.is_missing if self.rows is None else timeline.is_missing[self.rows],
            np.arange(len(times)),
        )
        before = np.maximum.accumulate(np.where(is_missing, -1, steps))
        after = np.minimum.accumulate(np.where(is_missing, len(times), steps)[::-1])[::-1]
        bounds = 0 if self.bounds is None else self.bounds
        return np.append(times, times.dtype.type(0))[np.where(before >= bounds, before, after)]

    def raise_order_error(self) -> None:
        assert self.spec.timeline is not None
        decreases = self.times[1:] < self.times[:-1]
        if self.bounds is not None:
            decreases &= self.bounds[1:] == self.bounds[:-1]
        step = int(decreases.argmax()) + 1
        raise ValueError(
            f"{self.spec.timeline.name} must be "
            f"sorted{'' if self.bounds is None else ' within each group'} "
            "for a span, but goes back at position "
            f"{step if self.rows is None else self.rows[step]}"
        )

    def compute_starts(self, storage: np.ndarray | None = None) -> np.ndarray:
        """The first step of each step's window."""
        spec = self.spec
        if self.starts is not None:
            return self.starts
        if spec.timeline is None or spec.has_decay:
            length = (
                self.step_count
                if spec.has_decay or spec.length is None
                else min(int(spec.length), self.step_count)
            )
            starts = np.arange(1 - length, self.step_count + 1 - length)
            return np.maximum(starts, 0 if self.bounds is None else self.bounds, out=starts)
        starts = np.empty(self.step_count, np.int64) if storage is None else storage
        if not _find_starts(
            self.times,
            spec.timeline.span / (1 + spec.is_centered),
            self.bounds,
            starts,
            self.threads,
        ):
            self.raise_order_error()
        return starts

    def insert_output_steps(self) -> None:
        """As in pandas, a centred span is `(t - span / 2, t + span / 2]`."""
        count, spec, steps = self.step_count, self.spec, np.arange(self.step_count)
        limits = np.repeat(self.sizes.cumsum(), self.sizes)
        if spec.timeline is None:
            length = spec.clip_length(count)[0]
            starts = np.maximum(steps - length // 2, 0 if self.bounds is None else self.bounds)
            stops = np.minimum(steps + (length + 1) // 2, limits)
        else:
            starts, half, is_float = (
                self.compute_starts(),
                spec.timeline.span / 2,
                self.times.dtype.kind == "f",
            )
            stops, groups = (
                np.empty(count, np.int64),
                np.repeat(np.arange(len(self.sizes)), self.sizes),
            )
            if is_float:  # Complex numbers sort by their real part first.
                stops = np.searchsorted(
                    groups + 1j * self.times, groups + 1j * (self.times + float(half)), "right"
                )
            else:
                _find_starts(
                    ~self.times[::-1],
                    math.floor(half) + 1,
                    (count - limits)[::-1],
                    stops,
                    self.threads,
                )
                stops = count - stops[::-1]
        outputs, self.step_count = stops + steps, 2 * count
        self.is_padding = np.zeros(2 * count, bool)
        self.is_padding[outputs] = True
        row_steps = np.flatnonzero(~self.is_padding)
        following = np.minimum(self.is_padding.cumsum() - self.is_padding, count - 1)
        self.starts = np.minimum(row_steps[starts][following], np.arange(2 * count))
        sources = np.zeros(2 * count, np.int64)
        sources[row_steps] = steps if self.rows is None else self.rows
        self.rows = sources
        self.output_steps = (
            outputs if self.output_steps is None else np.append(outputs, -1)[self.output_steps]
        )

    def arrange_inputs(self, inputs: RegressionInput) -> RegressionInput:
        timeline, index = self.spec.timeline, len(inputs.model.predictors)
        columns = [column.read_all_rows() for column in inputs.columns]
        if timeline is not None and timeline.is_missing is not None:
            columns[index] = columns[index].mark_rows(
                timeline.is_missing, MASKED_NAN if timeline.is_masked else np.nan
            )
        if (rows := self.rows) is not None:
            columns = [
                column.rearrange(partial(_take_rows, rows=rows, threads=self.threads))
                for column in columns
            ]
        if count := self.center_offset:
            columns = [c.rearrange(lambda v: np.concatenate([v, v[:count]])) for c in columns]
            columns[index] = columns[index].mark_rows(slice(-count, None), MASKED_NAN)
        if self.is_padding is not None:
            columns[index] = columns[index].mark_rows(self.is_padding, MASKED_NAN)
        return inputs.replace_columns(columns)

    def compute_log_decays(self) -> np.ndarray:
        """The base-2 logarithm of the factor before each step."""
        timeline = self.spec.timeline
        if timeline is None:
            return np.broadcast_to(
                -1 / self.spec.length if self.spec.has_decay and self.spec.length else 0.0,
                self.step_count,
            )
        is_later = np.arange(self.step_count) > (0 if self.bounds is None else self.bounds)
        if (is_later[1:] & (self.times[1:] < self.times[:-1])).any():
            self.raise_order_error()
        intervals = np.diff(self.times, prepend=self.times[:1])
        return np.where(
            is_later, intervals.view(np.uint64) if intervals.dtype.kind == "i" else intervals, 0
        ) / -float(timeline.span)

    def describe_extent(self, solutions: np.ndarray) -> Extent:
        spec = self.spec
        covers_groups = spec.timeline is None and (
            spec.length is None or spec.length >= self.sizes.max()
        )
        if spec.has_decay or (covers_groups and not spec.is_centered):
            resets = (
                None
                if self.bounds is None
                else np.flatnonzero(self.bounds == np.arange(self.step_count))
            )
            return Extent(log_decays=self.compute_log_decays(), resets=resets)
        if spec.timeline is None and self.rows is None:
            return Extent(length=int(spec.length or 0))
        # The scan reads a row's start before it writes that row's solution over it.
        return Extent(
            starts=self.compute_starts(
                solutions[0, 0].view(np.int64) if solutions.shape[1] == 1 else None
            )
        )

    def run(
        self, inputs: RegressionInput, solver: Solver, keeps_states: bool
    ) -> tuple[Outputs, int]:
        series_count, slot_count = math.prod(inputs.shape[1:]), solver.layout.slot_count
        fit_count = series_count * (self.step_count + self.row_count * (self.rows is not None))
        check_output_size(
            fit_count, slot_count, "pass fields= with only the fields that are needed"
        )
        steps, flags = self.arrange_inputs(inputs), 0
        solutions = np.empty((slot_count, series_count, self.step_count))
        if solutions.size:
            flags = scan_within_range(
                steps,
                lambda scaled: plan_scan(
                    scaled, self.describe_extent(solutions), solver, solutions
                ).run(self.threads),
            )
        if self.spec.has_decay and flags & INEXACT:  # The spread of x has decayed to nothing.
            solutions[0][solutions[0].view(np.int64) == INEXACT_NAN_BITS] = np.nan
            flags &= ~INEXACT
        is_empty = None if self.spec.timeline is None else self.spec.timeline.is_missing
        if self.output_steps is not None:
            is_empty = (self.output_steps < 0) | (False if is_empty is None else is_empty)
            solutions = (
                solutions.take(self.output_steps, axis=2)
                if self.step_count
                else np.empty((slot_count, series_count, self.row_count))
            )
        if is_empty is not None:
            rows = np.flatnonzero(is_empty)
            for name in solver.layout.fields:
                solutions[solver.layout.get_slots(name), :, rows] = (
                    0 if name in ("n", "dof") else np.nan
                )
        solutions = order_window_axes(solutions[..., self.center_offset :], inputs.shape)
        return Outputs(inputs.model, solver, solutions[:0], solutions), flags

    def refine_fits(
        self, inputs: RegressionInput, is_selected: np.ndarray, solver: Solver | None
    ) -> Iterator[Refinement]:
        fits = np.nonzero(is_selected)
        steps = (
            fits[0] + self.center_offset
            if self.output_steps is None
            else self.output_steps[fits[0]]
        )
        starts = self.compute_starts()[steps]
        if self.spec.has_decay:
            raise create_range_error()
        check_refinement_cost(int((counts := steps + 1 - starts).sum()))
        return refine_selections(
            select_ranges(self.arrange_inputs(inputs), fits, starts, counts), solver
        )
