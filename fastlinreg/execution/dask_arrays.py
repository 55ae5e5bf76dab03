"""Lazy fits along an axis of dask arrays: a state for each block, merged in a tree."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np

from ..errors import ChunkContext, create_device_error
from ..inputs.adapters import convert_column, get_adapter, is_lazy
from ..inputs.alignment import look_up, move_rows_first
from ..inputs.column import AxisLabel, Column, Container, wrap_array
from ..inputs.group_index import list_key_columns
from ..inputs.key_sets import index_keys
from ..inputs.options import Options
from ..inputs.predictors import list_named_values
from ..inputs.regression import ModelRequest, RegressionInput, prepare_input
from ..model import PRECISE, ModelSpec, get_solution_layout, list_robust_fields
from .covariance import (
    SolvedFits,
    add_robust_errors,
    build_clusters,
    finish_robust_errors,
    summarize_chunk,
)
from .dask_rows import check_row_order, is_frame, list_partitions
from .evaluation import compute_residuals
from .launch import merge_precise_states
from .partial_fit import solve_parts
from .plan import accumulate_states, solve_fits
from .scores import ScoreSummary, choose_lags, merge_summaries
from .series import SERIES

_SLOT_DIM, _SOLUTION_DIM = -1, -2  # Index labels for blockwise. The axes of the data count from 0.
_FAN_IN = 8


def _convert_partition(name: str, partition: Container) -> np.ndarray:
    return convert_column(name, partition).to_array().astype(np.complex128)


def _create_stand_in(name: str, value: Container) -> Container:
    """A column with the shape, kind and labels of a lazy value, and no memory."""
    if not is_lazy(value):
        return value
    labels = get_adapter(value).get_labels(value)
    if is_frame(value):
        column, (parts, lengths) = convert_column(name, value._meta), list_partitions(value)
        convert, shape = dask.delayed(partial(_convert_partition, name)), column.shape[1:]
        source = da.concatenate(
            [
                da.from_delayed(convert(p), (n, *shape), np.complex128)
                for p, n in zip(parts, lengths)
            ]
        )
        labels = (AxisLabel(), *column.labels[1:])
    else:
        source = value.data if labels or hasattr(value, "dims") else value
        source = source.copy().compute_chunk_sizes() if np.isnan(source.size) else source
        if source.dtype.kind == "O":
            raise TypeError(
                f"{name} is a dask array of objects: cast it to numbers or to datetime64"
            )
        if get_adapter(meta := getattr(source, "_meta", None)).is_on_device(meta):
            raise create_device_error("a dask array along an axis", name, "a GPU")
        column = convert_column(name, np.empty(0, source.dtype))
    stand_in = Column(name, np.broadcast_to(0.0, source.shape), source.shape)
    return stand_in.replace(predictor=column.predictor, labels=labels, lazy_source=source)


def _restore_array(column: Column, inputs: RegressionInput) -> da.Array:
    """With the rows first, and length 1 on the axes along which it is broadcast."""
    source = column.lazy_source
    if source is None:
        if type(column.values) is range:
            return da.arange(
                column.values.start, column.values.stop, column.values.step, chunks=-1, dtype=float
            )
        if len(column.shape) > 1:
            column = column.rearrange(np.asarray)
            arrays = [array for array in (column.values, column.mask) if array is not None]
            key = [
                slice(None if any(a.strides[axis] for a in arrays) else 1)
                for axis in range(1, len(column.shape))
            ]
            column = column.rearrange(lambda values: values[:, *key])
        return da.from_array(column.to_array(), chunks=-1, name=False)
    if len(column.shape) > 1:
        return da.moveaxis(source[(None,) * (len(inputs.shape) - source.ndim)], inputs.axis, 0)
    if source.ndim == 2:
        return source[:, column.matrix_index or 0]
    return source if source.ndim else da.broadcast_to(source, inputs.row_count)


class BlockReader(NamedTuple):
    """`names` are those of the columns. Any further blocks are cluster keys."""

    model: ModelSpec
    options: Options
    names: tuple[str, ...]
    has_masked_nan: tuple[bool, ...]
    factor: str
    axis: int

    def prepare(self, blocks: Sequence[np.ndarray]) -> RegressionInput:
        row_count = max(len(block) for block in blocks) if all(map(len, blocks)) else 0
        shape = (row_count, *np.broadcast_shapes(*(block.shape[1:] for block in blocks)))
        columns = [
            wrap_array(name, block).replace(has_masked_nan=has_masked_nan)
            if block.dtype.kind == "c" or has_masked_nan
            else convert_column(name, block)
            for name, has_masked_nan, block in zip(self.names, self.has_masked_nan, blocks)
        ]
        options = self.options._replace(clusters=list(blocks[len(self.names) :]) or None)
        inputs = RegressionInput(
            [move_rows_first(column, shape, 0) for column in columns], shape, self.model, options
        )
        return inputs.replace(factor=self.factor, axis=self.axis)


def _solve_block(reader: BlockReader, context: ChunkContext, *blocks: np.ndarray) -> np.ndarray:
    with context:
        inputs = reader.prepare(blocks)
        solutions = solve_fits(inputs, SERIES)
        return (
            solutions
            if reader.model.cov_type == "nonrobust"
            else add_robust_errors(inputs, solutions, None, build_clusters(inputs, None))
        )


def _accumulate_block(
    reader: BlockReader, context: ChunkContext, *blocks: np.ndarray
) -> np.ndarray:
    with context:
        return accumulate_states(reader.prepare(blocks), SERIES)


def _summarize_block(
    reader: BlockReader, context: ChunkContext, solutions: np.ndarray, *blocks: np.ndarray
) -> ScoreSummary:
    with context:
        inputs = reader.prepare(blocks)
        return summarize_chunk(
            inputs,
            np.ascontiguousarray(solutions).reshape(len(solutions), -1),
            None,
            build_clusters(inputs, None),
        )


def _detrend_block(
    reader: BlockReader, _: ChunkContext, solutions: np.ndarray, *blocks: np.ndarray
) -> np.ndarray:
    return compute_residuals(reader.prepare(blocks).replace(axis=0), solutions)


def _call_on_block(
    function: Container, reader: BlockReader, ndim: int, adds_axis: bool, *arguments: np.ndarray
) -> Container:
    position = [int(number[0]) for number in arguments[:ndim]]
    position.insert(reader.axis, position.pop(0))
    result = function(reader, ChunkContext(tuple(position)), *arguments[ndim:])
    return result[:, None] if adds_axis else result


def _merge_blocks(model: ModelSpec, states: np.ndarray) -> np.ndarray:
    return merge_precise_states(model, states, None, 1)[0][:, None]


def _finish_scores(
    reader: BlockReader, summaries: list[ScoreSummary], solutions: np.ndarray
) -> np.ndarray:
    model, flat = reader.model, solutions.reshape(len(solutions), -1)
    lags = choose_lags(model, flat, reader.options.max_lags)
    flat = finish_robust_errors(SolvedFits(model, (), flat), merge_summaries(summaries, lags), lags)
    return flat.reshape(len(flat), *solutions.shape[1:])


class ArrayBlocks:
    """`inputs` describes the arguments, but its lazy columns hold no values."""

    def __init__(
        self, request: ModelRequest, x: Container, y: Container, options: Options, axis: int | None
    ) -> None:
        named = list_named_values(x, options.data) if request.family == "multiple" else None
        values = {
            name: look_up(name, value, options.data)
            for name, value in ({"x": None if named else x, "y": y} | options.weightings).items()
        }
        check_row_order(
            [
                (str(name), value)
                for name, value in (*values.items(), *(named or ()))
                if np.ndim(value)
            ]
        )
        stand_ins = {name: _create_stand_in(name, value) for name, value in values.items()}
        x = (
            {name: _create_stand_in(f"X (column {name!r})", value) for name, value in named}
            if named
            else stand_ins["x"]
        )
        weightings = {name: stand_ins[name] for name in options.weightings}
        self.inputs = inputs = prepare_input(
            request, x, stand_ins["y"], options._replace(**weightings), axis
        )
        arrays = [
            _restore_array(column, inputs) for column in inputs.columns
        ] + self.list_cluster_arrays()
        task_options = options.prepare_for_tasks()
        names, masks = zip(
            *((c.name, c.has_masked_nan or c.mask_role == "masked") for c in inputs.columns)
        )
        self.reader = BlockReader(
            inputs.model, task_options, names, masks, inputs.factor, inputs.axis
        )
        self.dims = tuple(range(len(inputs.shape)))
        chunks, arrays = da.unify_chunks(
            *(part for array in arrays for part in (array, self.dims[: array.ndim])), warn=False
        )
        self.chunks = [chunks[dim] for dim in self.dims]
        self.arguments = [part for array in arrays for part in (array, self.dims[: array.ndim])]

    def list_cluster_arrays(self) -> list[da.Array]:
        options = self.inputs.options
        if options.clusters is None:
            return []
        keys = [
            getattr(value, "data", value) if hasattr(value, "dims") else value
            for _, value in list_key_columns("clusters", options.clusters, options.data)
        ]
        if all(
            isinstance(value, da.Array) and value.shape == self.inputs.shape[:1] for value in keys
        ):
            return keys
        clusters = build_clusters(self.inputs, None)
        assert clusters is not None
        rows = clusters.get_row_groups()
        return [
            da.from_array(index_keys((level,)).get_row_groups()[rows], chunks=-1, name=False)
            for level in clusters.keys
        ]

    def map_blocks(
        self, function: Container, slot_count: int = 0, solutions: da.Array | None = None
    ) -> da.Array:
        """With a `slot_count`, each block gives that many slots for one part of each fit."""
        dims, slots = self.dims, (_SLOT_DIM,) * bool(slot_count)
        numbers = [
            part for dim in dims for part in (da.arange(len(self.chunks[dim]), chunks=1), (dim,))
        ]
        return da.blockwise(
            partial(_call_on_block, function, self.reader, len(dims), bool(slot_count)),
            (*slots, *dims),
            *numbers,
            *(() if solutions is None else (solutions, (_SOLUTION_DIM, *dims[1:]))),
            *self.arguments,
            new_axes=dict.fromkeys(slots, slot_count),
            adjust_chunks={
                dim: (1,) * len(sizes) if slot_count and not dim else sizes
                for dim, sizes in enumerate(self.chunks)
            },
            align_arrays=False,
            concatenate=True,
            meta=np.empty((0,) * (len(dims) + len(slots))),
        )

    def solve(self) -> da.Array:
        """The solutions, with the slots on the first axis."""
        model, meta = self.inputs.model, np.empty((0,) * len(self.dims))
        slot_count = get_solution_layout(model).slot_count
        robust_count = (
            0
            if model.cov_type == "nonrobust"
            else get_solution_layout(model, list_robust_fields(model)).slot_count
        )
        if len(self.chunks[0]) == 1:
            return self.map_blocks(_solve_block, robust_count or slot_count)[:, 0]
        states = self.map_blocks(_accumulate_block, model.layout.count_slots(PRECISE))
        while states.numblocks[1] > _FAN_IN:
            states = states.rechunk({1: _FAN_IN})
            chunks = (states.chunks[0], (1,) * states.numblocks[1], *states.chunks[2:])
            states = states.map_blocks(
                partial(_merge_blocks, model), chunks=chunks, meta=states._meta
            )
        solve = partial(solve_parts, model, nan_policy=self.reader.options.nan_policy, threads=1)
        solutions = states.map_blocks(
            solve, drop_axis=1, chunks=((slot_count,), *states.chunks[2:]), meta=meta
        )
        if not robust_count:
            return solutions
        indices, summaries = (
            (_SLOT_DIM, *self.dims[1:]),
            self.map_blocks(_summarize_block, 0, solutions),
        )
        return da.blockwise(
            partial(_finish_scores, self.reader),
            indices,
            summaries,
            self.dims,
            solutions,
            indices,
            adjust_chunks={_SLOT_DIM: robust_count},
            align_arrays=False,
            meta=meta,
        )

    def detrend(self) -> da.Array:
        return da.moveaxis(self.map_blocks(_detrend_block, 0, self.solve()), 0, self.inputs.axis)
