"""The second pass of a robust covariance: summaries of scores that merge in the order of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from ..backends.cpu.scheduler import allocate_aligned, choose_thread_count, get_address, run_tasks
from ..backends.cpu.scores import SCORES, RecordLayout, ScoreArguments, ScoreVariant
from ..backends.cpu.target import get_target
from ..backends.cpu.threads import map_tasks, split_range
from ..formulas.rows import RowFormat
from ..inputs.column import MAX_CONVERTED_VALUES, Column
from ..inputs.group_index import GroupIndex, GroupKeys
from ..inputs.key_sets import unite_keys
from ..inputs.regression import RegressionInput
from ..model import ModelSpec, get_solution_layout
from .memory import check_output_size

_MIN_TASK_ROWS, _MAX_TASK_ROWS, _MAX_TABLES, _ROWS_PER_VALUE = 2**16, 2**22, 16, 8
_MAX_TABLE_VALUES = 2**21


class ScoreSummary(NamedTuple):
    """Fits, or clusters if there are `keys`, are on the last axis of each array.

    `sums` is the lower triangle of outer products, or a cluster's score sums and row count. For
    HAC, `head` and `tail` are the first and last scores, padded with zeros, of `counts` rows.
    """

    sums: np.ndarray
    keys: GroupKeys = ()
    head: np.ndarray | None = None
    tail: np.ndarray | None = None
    counts: np.ndarray | None = None


list_triangle_indices = lru_cache(maxsize=16)(np.tril_indices)


def compute_outer_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The lower triangle of the sum over the first axis, for arrays of axes (item, term, fit)."""
    rows, columns = list_triangle_indices(left.shape[1])
    return np.einsum("tif,tjf->ijf", left, right)[rows, columns]


def _shift_rows(rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Row t of the result is row `t - shift` of each fit, or zero."""
    sources = np.arange(len(rows))[:, None, None] - shifts
    is_inside = (sources >= 0) & (sources < len(rows))
    return np.where(is_inside, np.take_along_axis(rows, np.where(is_inside, sources, 0), 0), 0)


def _sum_tail(summary: ScoreSummary, lags: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What the last scores add to the moving sums of the next `counts` rows."""
    assert summary.tail is not None
    tail_sums = _shift_rows(summary.tail[::-1].cumsum(axis=0)[::-1], lags - len(summary.tail))
    return np.where(np.arange(len(tail_sums))[:, None, None] < counts, tail_sums, 0)


def _append_lagged(left: ScoreSummary, right: ScoreSummary, lags: np.ndarray) -> ScoreSummary:
    """The moving sums at the first rows of `right` also hold the last scores of `left`."""
    assert left.head is not None and left.tail is not None and left.counts is not None
    assert right.head is not None and right.tail is not None and right.counts is not None
    tail_sums = _sum_tail(left, lags, right.counts)
    head_sums = right.head.cumsum(axis=0)
    sums = (
        left.sums
        + right.sums
        + compute_outer_products(tail_sums, tail_sums + head_sums)
        + compute_outer_products(head_sums, tail_sums)
    )
    head, tail = (
        left.head + _shift_rows(right.head, left.counts),
        right.tail + _shift_rows(left.tail, -right.counts),
    )
    return ScoreSummary(sums, (), head, tail, left.counts + right.counts)


def close_summary(summary: ScoreSummary, lags: np.ndarray) -> ScoreSummary:
    """Let the last scores leave the moving sum."""
    if summary.head is None:
        return summary
    tail_sums = _sum_tail(summary, lags, lags)
    return ScoreSummary(summary.sums + compute_outer_products(tail_sums, tail_sums))


def merge_summaries(summaries: Sequence[ScoreSummary], lags: np.ndarray) -> ScoreSummary:
    first = summaries[0]
    if first.head is not None:
        return reduce(lambda left, right: _append_lagged(left, right, lags), summaries)
    if not first.keys:
        return ScoreSummary(sum((summary.sums for summary in summaries[1:]), first.sums))
    keys, positions = unite_keys([summary.keys for summary in summaries])
    sums = np.zeros((*first.sums.shape[:-1], len(keys[0].values)))
    for summary, clusters in zip(summaries, positions):
        sums[..., clusters] += summary.sums
    return ScoreSummary(sums, keys)


def choose_lags(model: ModelSpec, solutions: np.ndarray, max_lags: int | None) -> np.ndarray:
    """For solutions of the axes (slot, fit)."""
    counts = solutions[get_solution_layout(model).offsets["n"]]
    if max_lags is not None or model.cov_type != "HAC":
        return np.full(len(counts), max_lags or 0)
    return np.floor(4 * (counts / 100) ** (2 / 9)).astype(np.int64)


class _ScorePass:
    def __init__(
        self, inputs: RegressionInput, lanes: str, lags: np.ndarray, clusters: GroupIndex | None
    ) -> None:
        self.inputs, self.model, self.lanes, self.clusters = inputs, inputs.model, lanes, clusters
        self.method, self.size = (
            inputs.model.cov_type.replace("HC1", "HC0"),
            inputs.model.term_count + 1,
        )
        self.max_lag = int(lags.max(initial=0))
        self.layout = RecordLayout(self.method, self.size, self.max_lag)
        self.variant = ScoreVariant(
            RowFormat(self.model.get_shape()),
            get_solution_layout(self.model).fields,
            self.model.degree == 0,
            self.method,
            lanes,
        )  # type: ignore[arg-type]
        self.lane_count = get_target().lane_count if self.variant.has_vector_records else 1

    def allocate_tables(self, table_count: int, record_count: int) -> np.ndarray:
        check_output_size(
            table_count * record_count, self.layout.length * self.lane_count, "reduce max_lags"
        )
        return allocate_aligned((table_count, record_count, self.layout.length, self.lane_count))

    def launch(
        self,
        batch: RegressionInput,
        indices: list[np.ndarray],
        solutions: np.ndarray,
        lags: np.ndarray,
        tables: np.ndarray,
        task_size: int,
        padding: int = 0,
        threads: int | None = 1,
    ) -> None:
        series_count = math.prod(batch.shape[1:])
        arguments = [
            *ScoreArguments(
                self.model.layout.term_count,
                batch.row_count,
                series_count,
                task_size,
                get_address(solutions),
                solutions.strides[0],
                get_address(tables),
                tables.shape[1],
                get_address(lags),
                self.max_lag,
                padding,
                batch.options.nan_policy == "omit",
            ),
            *batch.list_descriptors(),
        ]
        for codes in indices:
            arguments += Column("index", codes, codes.shape).get_descriptor("codes")
        task_count = -(-(series_count if self.lanes == "series" else batch.row_count) // task_size)
        kernel = SCORES[self.variant._replace(format=batch.get_row_format())]
        run_tasks(
            kernel, arguments, task_count, batch.row_count * series_count * self.size**2, threads
        )

    def summarize(self, records: np.ndarray, counters: np.ndarray) -> ScoreSummary:
        """From records of the axes (element, fit), or (element, fit, cluster)."""
        layout = self.layout
        if self.clusters is not None:
            return ScoreSummary(records, self.clusters.keys)
        if self.method != "HAC":
            return ScoreSummary(records)
        counts, positions = counters
        ring, head = (
            part.reshape(-1, self.size, records.shape[1])
            for part in np.split(records[layout.ring :], [layout.head - layout.ring])
        )
        order = (positions + np.arange(1, self.max_lag + 1)[:, None, None]) % (self.max_lag + 1)
        return ScoreSummary(
            records[: layout.moving], (), head, np.take_along_axis(ring, order, 0), counts
        )

    def scan_rows(
        self, solutions: np.ndarray, lags: np.ndarray, fits: GroupIndex | None
    ) -> ScoreSummary:
        """Each table has a run of rows. The runs depend on the data alone."""
        inputs, indexes = (
            self.inputs,
            [index for index in (fits, self.clusters) if index is not None],
        )
        record_count = solutions.shape[1] if self.clusters is None else self.clusters.group_count
        run_rows = max(
            _MIN_TASK_ROWS,
            _ROWS_PER_VALUE * record_count * self.layout.length,
            -(-inputs.row_count // _MAX_TABLES),
        )
        runs = split_range(inputs.row_count, run_rows) or [slice(0, 0)]
        tables = self.allocate_tables(len(runs), record_count)
        step = MAX_CONVERTED_VALUES if inputs.is_deferred or indexes else _MAX_TASK_ROWS

        def fill(position: int) -> None:
            for start in range(
                runs[position].start, runs[position].stop if record_count else 0, step
            ):
                rows = slice(start, min(start + step, runs[position].stop))
                indices = [index.get_row_groups(rows) for index in indexes]
                self.launch(
                    inputs.read_rows(rows), indices, solutions, lags, tables[position:], step
                )

        map_tasks(
            fill,
            range(len(runs)),
            choose_thread_count(inputs.options.threads, inputs.row_count * self.size**2),
        )
        if self.method != "HAC":
            records = tables.sum(axis=(0, 3)).T
            return self.summarize(records if self.clusters is None else records[:, None], records)
        counters = tables[:, :, self.layout.counters : self.layout.ring, 0].view(np.int64)
        return merge_summaries(
            [
                self.summarize(table[..., 0].T, counter.T)
                for table, counter in zip(tables, counters)
            ],
            lags,
        )

    def scan_series(
        self, key: tuple[int | slice, ...], solutions: np.ndarray, lags: np.ndarray, closes: bool
    ) -> ScoreSummary:
        inputs, count, width = self.inputs, len(lags), self.lane_count
        tables = self.allocate_tables(
            -(-count // width), 1 if self.clusters is None else self.clusters.group_count
        )
        step = max(
            1, (MAX_CONVERTED_VALUES // count if inputs.is_deferred else _MAX_TASK_ROWS // width)
        )
        task_size = width * max(1, _MIN_TASK_ROWS // 4 // max(inputs.row_count, 1))
        for rows in split_range(inputs.row_count, step):
            indices = [] if self.clusters is None else [self.clusters.get_row_groups(rows)]
            padding = self.max_lag * (closes and rows.stop == inputs.row_count)
            self.launch(
                inputs.read_rows(rows, *key),
                indices,
                solutions,
                lags,
                tables,
                task_size,
                padding,
                inputs.options.threads,
            )
        is_closed = closes and self.method == "HAC"
        used = tables[:, :, : self.layout.moving] if is_closed else tables
        records = used.transpose(2, 0, 3, 1).reshape(used.shape[2], -1, used.shape[1])[:, :count]
        if is_closed:
            return ScoreSummary(records[..., 0])
        counters = np.array([[inputs.row_count], [inputs.row_count % (self.max_lag + 1)]]).repeat(
            count, axis=1
        )
        return self.summarize(records[..., 0] if self.clusters is None else records, counters)


def summarize_rows(
    inputs: RegressionInput,
    solutions: np.ndarray,
    lags: np.ndarray,
    fits: GroupIndex | None,
    clusters: GroupIndex | None,
) -> ScoreSummary:
    """For one series, whole or in groups. The clusters are nested in the groups."""
    return _ScorePass(inputs, "rows" if fits is None else "groups", lags, clusters).scan_rows(
        solutions, lags, fits
    )


def summarize_series(
    inputs: RegressionInput,
    solutions: np.ndarray,
    lags: np.ndarray,
    clusters: GroupIndex | None,
    closes: bool,
) -> Iterator[tuple[slice, ScoreSummary]]:
    """For many series: each batch of the flattened fits, in bounded memory, with its summary."""
    scorer, first = _ScorePass(inputs, "series", lags, clusters), 0
    table_values = scorer.layout.length * (1 if clusters is None else max(clusters.group_count, 1))
    batches = split_range(inputs.shape[-1], max(8, _MAX_TABLE_VALUES // table_values & -8))
    for outer, series in product(np.ndindex(inputs.shape[1:-1]), batches):
        fits = slice(first, first := first + series.stop - series.start)
        yield fits, scorer.scan_series((*outer, series), solutions[:, fits], lags[fits], closes)
