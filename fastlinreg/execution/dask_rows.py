"""dask collections as chunks of paired rows, whose partial fits merge in a tree.

Tasks are plain Python functions, since a pickled kernel would lose its cache, and each uses one
thread, since the scheduler already fills the cores.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import dask
import numpy as np

from ..errors import ChunkContext
from ..inputs.adapters import get_adapter, is_lazy
from ..inputs.alignment import check_lengths, look_up, merge_labels
from ..inputs.column import AxisLabel, Column, Container
from ..inputs.group_index import GroupIndex, GroupKeys, list_key_columns
from ..inputs.key_sets import match_keys
from ..inputs.options import Options
from ..inputs.predictors import list_named_values
from ..inputs.regression import ModelRequest, RegressionInput, prepare_groups, prepare_input
from .covariance import SolvedFits, adapt_to_chunk, finish_robust_errors, summarize_stream_chunk
from .evaluation import compute_residuals
from .partial_fit import PartialFit, accumulate_rows, merge_partial_fits, solve_states
from .scores import ScoreSummary, choose_lags, merge_summaries

_FAN_IN = 16
# Parts of the names of dask's operations after which the order of rows may vary between runs.
_SHUFFLE_NAMES = (
    "diskshuffle",
    "taskshuffle",
    "simpleshuffle",
    "p2pshuffle",
    "hashjoinp2p",
    "broadcastjoin",
)
Role = tuple[str, int, Hashable]  # The argument, the position within it, and the column's name.


def is_frame(value: Container) -> bool:
    return hasattr(value, "map_partitions")


def is_shuffled(value: Container) -> bool:
    if is_frame(value):
        names = {type(expression).__name__ for expression in value.expr.lower_completely().walk()}
    else:
        names = {str(key[0] if isinstance(key, tuple) else key) for key in value.__dask_graph__()}
    return any(part in name.lower() for name in names for part in _SHUFFLE_NAMES)


def check_row_order(values: Sequence[tuple[str, Container]]) -> None:
    """Arguments that are computed apart can pair by position only if their order is fixed."""
    for name, value in values if len(values) > 1 else ():
        if is_lazy(value) and is_shuffled(value):
            raise ValueError(
                f"{name} comes from a dask merge, sort or shuffle, whose row order varies, so its "
                "rows cannot be paired with the other arguments: make them all "
                "columns of that frame"
            )


def list_partitions(value: Container) -> tuple[list[Container], tuple[int, ...]]:
    """Delayed chunks of rows, and their lengths. The lengths are counted on those same tasks."""
    if is_frame(value):
        parts = value.to_delayed()
    else:
        parts = value.rechunk(dict.fromkeys(range(1, value.ndim), -1)).to_delayed().ravel().tolist()
        if not np.isnan(value.shape[0]):
            return parts, value.chunks[0]
    return parts, dask.compute(*map(dask.delayed(len), parts))


def _slice_rows(value: Container, start: int, stop: int) -> Container:
    return (value.iloc if hasattr(value, "iloc") else value)[start:stop]


def _create_row_slicer(value: Container) -> tuple[Callable[[int, int], Container], tuple[int, ...]]:
    """A function for rows that lie within one chunk, and the lengths of the chunks."""
    if not is_lazy(value):
        rows = value if hasattr(value, "__getitem__") else list(value)
        length = rows.shape[0] if hasattr(rows, "shape") else len(rows)
        return lambda start, stop: dask.delayed(_slice_rows(rows, start, stop), traverse=False), (
            length,
        )
    parts, lengths = list_partitions(value)
    starts = [0, *accumulate(lengths)]

    def slice_rows(start: int, stop: int) -> Container:
        index = min(int(np.searchsorted(starts, start, "right")), len(parts)) - 1
        if (start, stop) == (starts[index], starts[index + 1]):
            return parts[index]
        return dask.delayed(_slice_rows)(parts[index], start - starts[index], stop - starts[index])

    return slice_rows, lengths


def _pack(*partitions: Container) -> tuple[Container, ...]:
    return partitions


def _pair_rows(columns: Sequence[tuple[str, Container]]) -> list[tuple[int | None, Container]]:
    """For each chunk, its first row if known and a delayed tuple of each column's rows."""
    values = [value for _, value in columns]
    if all(map(is_frame, values)):
        from dask.dataframe import map_partitions
        from dask.dataframe.dask_expr._expr import are_co_aligned  # No public test avoids a pass.

        if are_co_aligned(*(value.expr for value in values)):
            packed = map_partitions(_pack, *values, meta=(None, object), enforce_metadata=False)
            # The optimiser may give each column its own copy of a shuffle.
            return [
                (None, part) for part in packed.to_delayed(optimize_graph=not is_shuffled(packed))
            ]
    check_row_order(columns)
    slicers, lengths = zip(*map(_create_row_slicer, values))
    check_lengths([(name, sum(sizes)) for (name, _), sizes in zip(columns, lengths)])
    bounds = sorted({0}.union(*map(accumulate, lengths)))
    return [
        (start, dask.delayed(_pack)(*(cut(start, stop) for cut in slicers)))
        for start, stop in zip(bounds, bounds[1:] or [0])
    ]


def _has_rows(value: Container) -> bool:
    return (
        len(value.shape) > 0
        if hasattr(value, "shape")
        else hasattr(value, "__iter__") and not isinstance(value, str)
    )


class ChunkReader(NamedTuple):
    """Turns a chunk's columns, which have the `roles`, and the `constants` back into arguments."""

    request: ModelRequest
    options: Options
    axis: int | None
    roles: tuple[Role, ...]
    constants: dict[Role, Container]

    def prepare(self, columns: Sequence[Container]) -> tuple[RegressionInput, GroupIndex | None]:
        arguments: dict[str, Container] = {}
        for (name, _, label), value in sorted(
            (self.constants | dict(zip(self.roles, columns))).items(), key=lambda item: item[0][:2]
        ):
            arguments[name] = value if label is None else arguments.get(name, {}) | {label: value}
        x, y, by = (arguments.pop(name, None) for name in ("x", "y", "by"))
        hint = None if by is None else "groups take one column"
        inputs = prepare_input(
            self.request,
            x,
            y,
            self.options._replace(**arguments),
            self.axis,
            is_stream=True,
            hint=hint,
        )
        return inputs, None if by is None else prepare_groups(inputs, by, x is None)

    @property
    def counts_x(self) -> bool:
        return all(name != "x" for name, _, _ in (*self.roles, *self.constants))


def _accumulate_chunk(
    reader: ChunkReader, index: int, start: int | None, columns: Sequence[Container]
) -> PartialFit | None:
    with ChunkContext(index, start):
        inputs, groups = reader.prepare(columns)
        return accumulate_rows(inputs, groups, None, reader.counts_x) if inputs.row_count else None


def _merge_chunks(continues_x: bool, *parts: PartialFit | None) -> PartialFit | None:
    return (
        merge_partial_fits([p for p in parts if p is not None], 1, None, continues_x)
        if any(parts)
        else None
    )


def _reduce_tree(merge: Callable[..., object], level: list[Container]) -> Container:
    while len(level) > 1:
        level = [
            dask.delayed(merge)(*level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)
        ]
    return level[0]


def _get_clocks(part: PartialFit | None) -> tuple[GroupKeys, np.ndarray] | None:
    return part and (part.keys, part.clocks)


def _summarize_rows(
    reader: ChunkReader,
    context: ChunkContext,
    columns: Sequence[Container],
    fit: SolvedFits,
    offsets: np.ndarray | float,
) -> ScoreSummary | None:
    with context:
        return summarize_stream_chunk(*reader.prepare(columns), fit, offsets)


def _merge_scores(lags: np.ndarray, *summaries: ScoreSummary | None) -> ScoreSummary | None:
    present = [summary for summary in summaries if summary is not None]
    return merge_summaries(present, lags) if present else None


def _solve_total(options: Options, total: PartialFit | None) -> SolvedFits | None:
    return total and SolvedFits(
        total.model, total.keys, solve_states(total.model, total.states, options.nan_policy, 1)
    )


def _compute_offsets(
    fits: SolvedFits | None, *clocks: tuple[GroupKeys, np.ndarray] | None
) -> list[np.ndarray]:
    """For each chunk, the rows of each fit before it."""
    offsets = [np.zeros(1 if fits is None else fits.solutions[0].size)]
    for clock in clocks:
        offsets.append(offsets[-1].copy())
        if clock is not None and fits is not None:
            offsets[-1][match_keys(fits.keys, clock[0]) if clock[0] else ...] += clock[1].ravel()
    return offsets


def _detrend_rows(
    reader: ChunkReader,
    columns: Sequence[Container],
    fits: SolvedFits | None,
    offsets: np.ndarray | float,
) -> Container:
    (inputs, groups), template = (
        reader.prepare(columns),
        columns[reader.roles.index(("y", 0, None))],
    )
    residuals = np.empty(inputs.shape)
    if inputs.row_count and fits is not None:
        groups, solutions = adapt_to_chunk(fits, groups, offsets)
        residuals = compute_residuals(inputs.replace(model=fits.model), solutions, groups)
    return get_adapter(template).restore_container(template, residuals.reshape(template.shape))


class RowChunks:
    def __init__(
        self,
        request: ModelRequest,
        x: Container,
        y: Container,
        by: Container,
        options: Options,
        axis: int | None,
    ) -> None:
        data = options.data
        values: dict[Role, Container] = {}
        named = list_named_values(x, data) if request.family == "multiple" else None
        for name, value in ({"x": None if named else x, "y": y} | options.weightings).items():
            if value is not None:
                values[name, 0, None] = look_up(name, value, data)
        keys = {
            name: list_key_columns(name, value, data)
            for name, value in (("by", by), ("clusters", options.clusters))
            if value is not None
        }
        for name, pairs in ({"x": named or []} | keys).items():
            labels = [label for label, _ in pairs]
            for position, (label, value) in enumerate(pairs):
                default = f"group_{position}" if pairs[1:] else "group"
                is_usable = name == "x" or (label is not None and label not in labels[:position])
                if is_usable and label in labels[:position]:
                    raise ValueError(f"X has the column {label!r} twice")
                values[name, position, label if is_usable else default] = value
        columns = {role: value for role, value in values.items() if _has_rows(value)}
        self.labels = self.check_labels(columns)
        self.columns = [
            (
                role[0],
                getattr(value, "data", value)
                if is_lazy(value) and hasattr(value, "dims")
                else value,
            )
            for role, value in columns.items()
        ]
        constants = {role: value for role, value in values.items() if role not in columns}
        task_options = options.prepare_for_tasks()
        self.reader = ChunkReader(request, task_options, axis, tuple(columns), constants)
        self.chunks = _pair_rows(self.columns)

    @staticmethod
    def check_labels(columns: dict[Role, Container]) -> tuple[AxisLabel, ...]:
        """Those known before any chunk is read. Each chunk checks its own pandas indexes."""
        rows = [
            Column(role[0], None, value.shape[:1]).replace(labels=labels[:1])
            for role, value in columns.items()
            if (labels := get_adapter(value).get_labels(value))
        ]
        if rows:
            check_lengths([(column.name, column.shape[0]) for column in rows])
            merge_labels(rows, rows[0].shape)
        y: Container = columns.get(("y", 0, None))
        return (AxisLabel(y.columns),) if hasattr(getattr(y, "columns", None), "equals") else ()

    def plan_first_pass(self, is_followed: bool) -> tuple[Container, list[Container]]:
        """The delayed total and, if a second pass must count x, the clocks of each chunk."""
        accumulate_chunk = dask.delayed(partial(_accumulate_chunk, self.reader), "accumulate")
        parts = [accumulate_chunk(index, *chunk) for index, chunk in enumerate(self.chunks)]
        needs_clocks = self.reader.counts_x and is_followed
        return _reduce_tree(partial(_merge_chunks, self.reader.counts_x), parts), list(
            map(dask.delayed(_get_clocks), parts)
        ) if needs_clocks else []

    def accumulate(self) -> PartialFit | None:
        total, clocks = self.plan_first_pass(self.reader.options.cov_type != "nonrobust")
        if clocks:  # The two passes are separate computations.
            check_row_order([*self.columns, ("x", None)])
        total, *self.clocks = dask.compute(total, *clocks)
        return total

    def add_robust_errors(self, total: PartialFit, solutions: np.ndarray) -> np.ndarray:
        """A second pass over the chunks."""
        fits = SolvedFits(total.model, total.keys, solutions.reshape(len(solutions), -1))
        lags, offsets = (
            choose_lags(fits.model, fits.solutions, self.reader.options.max_lags),
            _compute_offsets(fits, *self.clocks),
        )
        shared, summarize = (
            dask.delayed(partial(SolvedFits, *fits))(),
            dask.delayed(partial(_summarize_rows, self.reader), "scores"),
        )
        summaries = [
            summarize(
                ChunkContext(index, start), columns, shared, offsets[index] if self.clocks else 0.0
            )
            for index, (start, columns) in enumerate(self.chunks)
        ]
        summary = _reduce_tree(partial(_merge_scores, lags), summaries).compute()
        return finish_robust_errors(fits, summary, lags).reshape(-1, *solutions.shape[1:])

    def detrend(self) -> Container:
        """A lazy Series, DataFrame or 1-D array like y."""
        y, (total, clocks) = (
            self.columns[self.reader.roles.index(("y", 0, None))][1],
            self.plan_first_pass(True),
        )
        fits = dask.delayed(partial(_solve_total, self.reader.options))(total)
        offsets, detrend_rows = (
            dask.delayed(_compute_offsets)(fits, *clocks),
            dask.delayed(partial(_detrend_rows, self.reader), "detrend"),
        )
        parts = [
            detrend_rows(columns, fits, offsets[index] if clocks else 0.0)
            for index, (_, columns) in enumerate(self.chunks)
        ]
        if is_frame(y):
            from dask.dataframe import from_delayed

            meta = get_adapter(y._meta).restore_container(y._meta, np.empty(y._meta.shape))
            return from_delayed(
                parts,
                meta,
                y.divisions if len(parts) == y.npartitions and y.known_divisions else None,
            )
        from dask.array import concatenate, from_delayed

        starts = [*(start or 0 for start, _ in self.chunks), np.shape(y)[0]]
        return concatenate(
            [
                from_delayed(part, (stop - start,), float)
                for part, start, stop in zip(parts, starts, starts[1:])
            ]
        )
