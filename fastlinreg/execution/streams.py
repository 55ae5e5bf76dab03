"""Fits chunks that arrive one at a time, in memory that does not grow with the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ..errors import ChunkContext
from ..inputs.column import Container
from ..inputs.group_index import GroupIndex
from ..inputs.key_sets import match_keys
from ..inputs.regression import (
    ModelRequest,
    RegressionInput,
    choose_model,
    prepare_groups,
    prepare_input,
)
from ..inputs.sources import Chunk, iterate_chunks, parse_chunk
from ..model import ModelSpec
from .covariance import SolvedFits, finish_robust_errors, summarize_stream_chunk
from .partial_fit import (
    Decay,
    PartialFit,
    accumulate_plain_rows,
    accumulate_rows,
    merge_partial_fits,
    push_partial_fit,
)
from .scores import ScoreSummary, choose_lags, merge_summaries
from .signatures import convert_plain_arguments


def prepare_chunk(
    request: ModelRequest, chunk: Chunk, fitted: ModelSpec | None
) -> tuple[RegressionInput, GroupIndex | None]:
    """Later chunks' columns and levels are matched to the `fitted` ones by name."""
    x, y, by, options = chunk
    hint = (
        None
        if by is None and request.family != "line"
        else "a stream of lines or groups takes one column"
    )
    inputs = prepare_input(request, x, y, options, fitted=fitted, is_stream=True, hint=hint)
    return inputs, None if by is None else prepare_groups(inputs, by, x is None)


class Stream(NamedTuple):
    """The rows so far, as partial fits that wait for their merge. It is immutable."""

    parts: tuple[PartialFit, ...] = ()
    decay: Decay | None = None

    @property
    def model(self) -> ModelSpec | None:
        return self.parts[-1].model if self.parts else None

    @property
    def row_count(self) -> int:
        return sum(part.row_count for part in self.parts)

    def accumulate(self, request: ModelRequest, chunk: Chunk) -> PartialFit | None:
        x, y, by, options = chunk
        if by is None and self.decay is None:
            x, y, options = convert_plain_arguments(request, x, y, options, self.model, True)
            if part := accumulate_plain_rows(request, x, y, options):
                return part
        inputs, groups = prepare_chunk(request, Chunk(x, y, by, options), self.model)
        return (
            accumulate_rows(inputs, groups, self.decay, chunk.x is None)
            if inputs.row_count
            else None
        )

    def append(
        self, part: PartialFit | None, threads: int | None, continues_x: bool = False
    ) -> Stream:
        return (
            self
            if part is None
            else Stream(
                push_partial_fit(self.parts, part, threads, self.decay, continues_x), self.decay
            )
        )

    def merge_parts(self, threads: int | None) -> PartialFit | None:
        return merge_partial_fits(self.parts, threads) if self.parts else None


class ChunkSource(NamedTuple):
    """Without a `request`, the first chunk's x and the `degree` choose the model."""

    items: Iterable[Container]
    template: Chunk
    request: ModelRequest | None
    degree: int | None = None

    def choose_request(self, chunk: Chunk) -> ModelRequest:
        return self.request or choose_model(chunk.x, self.degree, chunk.options.data)

    def accumulate(self, report_rows: Callable[[int], object] | None = None) -> PartialFit | None:
        stream, threads, row_count = Stream(), self.template.options.threads, 0
        for index, item in iterate_chunks(self.items, self.template):
            with ChunkContext(index, row_count):
                chunk = parse_chunk(item, self.template)
                part = stream.accumulate(self.choose_request(chunk), chunk)
                stream = stream.append(part, threads, chunk.x is None)
            row_count += 0 if part is None else part.row_count
            if report_rows is not None and part is not None:
                report_rows(part.row_count)
            del item, chunk
        return stream.merge_parts(threads)

    def add_robust_errors(self, total: PartialFit, solutions: np.ndarray) -> np.ndarray:
        """A second pass over the chunks."""
        fits = SolvedFits(total.model, total.keys, solutions.reshape(len(solutions), -1))
        lags, offsets = (
            choose_lags(fits.model, fits.solutions, self.template.options.max_lags),
            np.zeros(total.clocks.size),
        )
        summaries: list[ScoreSummary] = []
        row_count = 0
        for index, item in iterate_chunks(self.items, self.template):
            with ChunkContext(index, row_count):
                chunk = parse_chunk(item, self.template)
                inputs, groups = prepare_chunk(self.choose_request(chunk), chunk, total.model)
                if (
                    summary := summarize_stream_chunk(
                        inputs, groups, fits, offsets * (chunk.x is None)
                    )
                ) is None:
                    continue
            while summaries and 2 * summary.sums.size >= summaries[-1].sums.size:
                summary = merge_summaries([summaries.pop(), summary], lags)
            summaries.append(summary)
            row_count += inputs.row_count
            if groups is None:
                offsets += inputs.row_count
            elif chunk.x is None:
                np.add.at(offsets, match_keys(total.keys, groups.keys), groups.count_rows())
        if row_count != total.row_count:
            raise ValueError(
                f"cov_type={total.model.cov_type!r} reads the chunks twice, but they had "
                f"{total.row_count} "
                f"rows and then {row_count}: pass a list, or an object that restarts each iteration"
            )
        return finish_robust_errors(fits, merge_summaries(summaries, lags), lags).reshape(
            -1, *solutions.shape[1:]
        )
