"""The rows of some fits as series of equal length, copied one batch at a time, for refinement."""

from collections.abc import Iterator
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from ..inputs.column import MASKED_NAN, Column, create_deferred_column, keep_values
from ..inputs.regression import RegressionInput
from .launch import Outputs

FitIndices: TypeAlias = tuple[np.ndarray | EllipsisType, ...]
Selection: TypeAlias = tuple[FitIndices, RegressionInput]
# Some fits, their PRECISE states or solutions, and the error flags of those.
Refinement: TypeAlias = tuple[FitIndices, Outputs, int]


class _SelectedRows:
    """Series i is `counts[i]` rows from `starts[i]` on, of `order` if given, and then padding."""

    ndim = 2

    def __init__(
        self,
        source: Column,
        starts: np.ndarray,
        counts: np.ndarray,
        order: np.ndarray | None,
        series: tuple[np.ndarray, ...],
    ) -> None:
        self.source, self.starts, self.counts, self.order, self.series = (
            source,
            starts,
            counts,
            order,
            series,
        )
        self.shape = int(counts.max()), len(counts)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        fits = key[1] if key[1:] else slice(None)
        offsets, counts = np.arange(*key[0].indices(self.shape[0]))[:, None], self.counts[fits]
        rows = self.starts[fits] + np.minimum(offsets, counts - 1)
        index = (
            rows if self.order is None else self.order[rows],
            *(axis[fits] for axis in self.series),
        )
        values = self.source.rearrange(lambda array: array[index[: array.ndim]]).to_array()
        values.real[offsets >= counts] = MASKED_NAN
        return values


def _select_column(
    column: Column, *arguments: np.ndarray | tuple[np.ndarray, ...] | None
) -> Column:
    rows = _SelectedRows(column.rearrange(np.asarray), *arguments)  # type: ignore[arg-type]
    return create_deferred_column(column.name, rows, keep_values, column.predictor).replace(
        has_masked_nan=True
    )


def select_series(inputs: RegressionInput, series: tuple[np.ndarray, ...]) -> RegressionInput:
    counts = np.full(len(series[0]), inputs.row_count)
    columns = [
        _select_column(c, counts * 0, counts, None, series) if c.shape[1:] else c
        for c in inputs.columns
    ]
    return inputs.replace_columns(columns)


def select_ranges(
    inputs: RegressionInput,
    fits: tuple[np.ndarray, ...],
    starts: np.ndarray,
    counts: np.ndarray,
    order: np.ndarray | None = None,
) -> Iterator[Selection]:
    """In buckets of similar length, so that padding at most doubles the work.

    The indices in `fits` after the first are those of the series.
    """
    sources, buckets = (
        [column.rearrange(np.asarray) for column in inputs.columns],
        np.frexp(counts)[1],
    )
    for bucket in np.unique(buckets):
        chosen = np.flatnonzero(buckets == bucket)
        bucket_fits = tuple(axis[chosen] for axis in fits)
        yield (
            bucket_fits,
            inputs.replace_columns(
                [
                    _select_column(c, starts[chosen], counts[chosen], order, bucket_fits[1:])
                    for c in sources
                ]
            ),
        )
