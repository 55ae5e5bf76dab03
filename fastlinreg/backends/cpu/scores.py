"""The score kernel: the second pass of a robust covariance, which stores no residual.

A row's score is its weighted residual times its whitened terms, over `residual_std`. The kernel
adds scores to records, whose elements are vectors where lanes are independent and else scalars:

    HC0, HC2, HC3   the lower triangle of the sum of outer products
    cluster         the sum of the scores, and the row count
    HAC             that triangle for the moving sums of `lag + 1` scores, the moving sum, the row
                    count and ring position as integers, a ring of recent scores, the first scores
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import nan
from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_cases, emit_if, emit_range, iterate
from ...codegen.expansion import Expansion
from ...codegen.memory import (
    Array,
    Variable,
    gather,
    load,
    load_integer,
    load_vector,
    prefetch,
    store,
)
from ...codegen.values import (
    FLOAT,
    INTEGER,
    Integer,
    Value,
    broadcast,
    fma,
    get_lane_count,
    get_lane_indices,
    minimum,
    sqrt,
    where,
)
from ...formulas.prediction import RowEvaluation
from ...formulas.rows import RowFormat, compute_weight
from ...formulas.state import create_layout, get_pair_index, iterate_pairs
from ...model import Count, count_pairs
from .evaluate import SolutionReader
from .scheduler import Kernel
from .tiles import (
    RowTile,
    TileRange,
    create_row_range,
    get_vector_bytes,
    load_descriptor,
    load_limbs,
)

T = TypeVar("T")
_TILE_STEPS = 128
# Nearer to 1 than this, a leverage leaves HC2 and HC3 without correct digits.
_LEVERAGE_TOLERANCE = 2.0**-36


class RecordLayout(Generic[Count]):
    def __init__(self, method: str, size: Count, max_lag: Count) -> None:
        self.moving = count_pairs(size)
        self.counters = self.moving + size
        self.ring = self.counters + 2
        self.head = self.ring + (max_lag + 1) * size
        self.length = {"HAC": self.head + max_lag * size, "cluster": size + 1}.get(
            method, self.moving
        )


class ScoreVariant(NamedTuple):
    """`lanes` is "rows" of one fit, "series", or "groups" for rows with a column of fit indices.
    For clusters, a last column has each row's record. A negative index excludes the row."""

    format: RowFormat
    fields: tuple[str, ...]
    is_mean: bool
    method: str
    lanes: str

    @property
    def has_vector_records(self) -> bool:
        return self.lanes == "series" or (self.lanes == "rows" and self.method.startswith("HC"))


class ScoreArguments(NamedTuple, Generic[T]):
    """A task has `task_size` rows, or series. Each task, or each vector of series, has a table of
    `record_count` records. `lags` has one int64 for each fit.
    `padding` zero scores end a series.
    """

    term_count: T
    row_count: T
    series_count: T
    task_size: T
    solutions: T
    solution_stride: T
    tables: T
    record_count: T
    lags: T
    max_lag: T
    padding: T
    omits_nan: T


def _load_score(address: Value, term: Integer) -> Value:
    return load(address + term * get_vector_bytes())


class _Scorer:
    def __init__(
        self, variant: ScoreVariant, arguments: ScoreArguments[Value], descriptors: Value
    ) -> None:
        self.variant, self.arguments = variant, arguments
        self.layout = create_layout(variant.format.shape, arguments.term_count)
        self.size: Integer = 1 if variant.is_mean else self.layout.size - 1
        self.record = RecordLayout(variant.method, self.size, arguments.max_lag)  # type: ignore[type-var]
        self.element_bytes = get_vector_bytes() if variant.has_vector_records else 8
        self.index_count = (variant.lanes == "groups") + (variant.method == "cluster")
        self.tile = RowTile(variant.format, self.layout, descriptors, _TILE_STEPS, self.index_count)
        self.reader = SolutionReader(
            variant.fields,
            self.layout,
            variant.is_mean,
            arguments.solutions,
            arguments.solution_stride,
        )
        self.scores = Array(_TILE_STEPS, self.size + 1)

    def get_indices(self, position: int) -> Value:
        return self.tile.get_addresses(self.tile.column_count + position)[0]

    def compute_scores(self, offset: Value, scores: Array) -> None:
        """The score, and then the number of times that the row counts."""
        tile, variant = self.tile, self.variant
        excluded = tile.check_row(offset, self.arguments.omits_nan != 0, Variable(broadcast(False)))
        excluded |= ~tile.is_inside(offset)
        if variant.lanes == "groups":
            self.reader.indices = load_vector(self.get_indices(0) + offset, INTEGER)

        def get_input(index: Integer) -> Expansion:
            return load_limbs(tile.get_input_addresses(index), offset)

        evaluation = RowEvaluation(self.layout, variant.is_mean, self.reader.get_field, get_input)
        residual, whitened = (
            evaluation.compute_value(get_input(self.layout.input_count - 1)),
            evaluation.whiten(),
        )
        weighting = tile.load_weighting(offset)
        expansion = compute_weight(variant.format, weighting._replace(factor=None))
        weight = 1.0 if expansion is None else expansion.high
        noise = self.reader.get_field("residual_std", 0)
        factor = residual * where(noise == 0.0, 0.0, weight / noise)
        if variant.method in ("HC2", "HC3"):
            remainder = Variable(broadcast(1.0))
            for index in iterate(0, self.size):
                remainder.value -= weight * whitened[index] * whitened[index]
            share = where(remainder.value > _LEVERAGE_TOLERANCE, remainder.value, nan)
            factor /= share if variant.method == "HC3" else sqrt(share)
        if weighting.factor is not None:
            factor *= weighting.factor if variant.method == "cluster" else sqrt(weighting.factor)
        for index in iterate(0, self.size):
            scores[index] = where(excluded, 0.0, factor * whitened[index])
        scores[self.size] = where(excluded, 0.0, 1.0)

    def add_moving_sum(
        self, record: Array, get_score: Callable[[Integer], Value], lag: Value
    ) -> None:
        layout, size, ring_length = self.record, self.size, self.arguments.max_lag + 1
        counters = record.get_address(layout.counters), record.get_address(layout.counters + 1)
        count, position = map(load_integer, counters)
        for differs in emit_cases(lag != lag[0]) if lag.is_vector else [False]:
            delayed = position - 1 - (lag if differs else lag[0])
            delayed = where(delayed < 0, delayed + ring_length, delayed) * size
            for index in iterate(0, size):
                if differs:
                    offsets = delayed * self.element_bytes + get_lane_indices() * 8
                    leaving = gather(record.get_address(layout.ring + index), offsets)
                else:
                    leaving = record[layout.ring + index + delayed]
                record[layout.moving + index] += get_score(index) - leaving
                record[layout.ring + position * size + index] = get_score(index)
        with emit_if(count < self.arguments.max_lag, is_likely=False):
            for index in iterate(0, size):
                record[layout.head + count * size + index] = get_score(index)
        store(counters[0], count + 1)
        store(counters[1], where(position + 1 == ring_length, 0, position + 1))

    def add_score(
        self, table: Value, index: Integer, get_score: Callable[[Integer], Value], lag: Value
    ) -> None:
        address = table + index * (self.record.length * self.element_bytes)
        record = Array.view(address, None if self.variant.has_vector_records else FLOAT)
        if self.variant.method == "cluster":
            for term in iterate(0, self.size + 1):
                record[term] += get_score(term)
            return
        terms = Array(self.size, kind=record.kind)
        if self.variant.method == "HAC":
            self.add_moving_sum(record, get_score, lag)
        for term in iterate(0, self.size):
            terms[term] = (
                record[self.record.moving + term]
                if self.variant.method == "HAC"
                else get_score(term)
            )
        for row, column in iterate_pairs(self.size):
            pair = get_pair_index(row, column)
            record[pair] = fma(terms[row], terms[column], record[pair])

    def process_tile(self, rows: TileRange, row_count: Value, table: Value, lag: Value) -> None:
        variant, width = self.variant, self.size + 1
        self.tile.read(rows)
        for position in range(self.index_count):
            self.tile.read_column(
                self.tile.column_count + position, create_row_range(rows.row, row_count), False
            )
        has_records = variant.method == "cluster" or variant.lanes == "groups"
        response = load_descriptor(self.tile.descriptors, self.layout.input_count - 1)
        first, step_stride, lane_stride = self.tile.locate(response, rows)
        for step in emit_range(0, rows.step_count):
            if variant.lanes == "series":  # The same row of later series.
                prefetch(first + step * step_stride + lane_stride * 32)
            scores = (
                Array(width) if variant.has_vector_records else self.scores.slice_from(step * width)
            )
            self.compute_scores(step * get_vector_bytes(), scores)
            if variant.has_vector_records:
                index = load_integer(self.get_indices(0), step) if has_records else 0
                with emit_if(index >= 0):
                    self.add_score(table, index, scores.__getitem__, lag)
        for row in () if variant.has_vector_records else emit_range(0, row_count):
            index = load_integer(self.get_indices(self.index_count - 1), row) if has_records else 0
            address = self.scores.get_address((row >> get_lane_count().bit_length() - 1) * width)
            address += (row & (get_lane_count() - 1)) * 8
            with emit_if(index >= 0):
                fit_lag = (
                    load_integer(self.arguments.lags, index) if variant.method == "HAC" else lag
                )
                self.add_score(table, index, partial(_load_score, address), fit_lag)

    def run(self, task: Value) -> None:
        arguments, lane_count = self.arguments, get_lane_count()
        table_bytes = arguments.record_count * self.record.length * self.element_bytes
        start, stop = task * arguments.task_size, (task + 1) * arguments.task_size
        if self.variant.lanes != "series":
            if self.variant.lanes == "rows":
                self.reader.select_fit(0)
            stop = minimum(stop, arguments.row_count)
            for row in emit_range(start, stop, _TILE_STEPS * lane_count):
                row_count = minimum(stop - row, _TILE_STEPS * lane_count)
                self.process_tile(
                    create_row_range(row, row_count),
                    row_count,
                    arguments.tables + task * table_bytes,
                    row,
                )
            return
        for series in emit_range(start, minimum(stop, arguments.series_count), lane_count):
            count = minimum(arguments.series_count - series, lane_count)
            fits = minimum(get_lane_indices(), count - 1) + series
            self.reader.select_fit(fits)
            table, lag = (
                arguments.tables + series // lane_count * table_bytes,
                gather(arguments.lags, fits * 8, INTEGER),
            )
            for row in emit_range(0, arguments.row_count, _TILE_STEPS):
                row_count = minimum(arguments.row_count - row, _TILE_STEPS)
                self.process_tile(
                    TileRange(row, series, True, row_count, count, count), row_count, table, lag
                )
            for _ in emit_range(0, arguments.padding) if self.variant.method == "HAC" else ():
                self.add_score(table, 0, lambda _: broadcast(0.0), lag)


def _emit_scores(
    variant: ScoreVariant, arguments: ScoreArguments[Value], tail: Value, task: Value
) -> int:
    _Scorer(variant, arguments, tail).run(task)
    return 0


SCORES = Kernel[ScoreVariant](_emit_scores, ScoreArguments)
