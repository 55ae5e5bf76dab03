"""Evaluates solutions at the rows of columns."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..backends.cpu.evaluate import EVALUATE, EvaluateArguments, EvaluateVariant
from ..backends.cpu.jit import CompiledFunction
from ..backends.cpu.readers import DESCRIPTOR_SIZE, ArrayDescriptor
from ..backends.cpu.scheduler import (
    HEADER_SIZE,
    choose_thread_count,
    create_block,
    get_address,
    run_block,
    run_tasks,
)
from ..backends.cpu.threads import map_tasks, split_range
from ..backends.cuda.device import AnyArray, get_namespace
from ..formulas.rows import RowFormat
from ..inputs.column import FLOAT64, MAX_CONVERTED_VALUES, Column, Container
from ..inputs.group_index import GroupIndex
from ..inputs.regression import RegressionInput
from ..model import NUMBER, ModelSpec, get_solution_layout

_TASK_VALUES = 2**15
_ROW_COUNT, *_ADDRESS_SLOTS = (
    HEADER_SIZE + EvaluateArguments._fields.index(name)
    for name in ("row_count", "solutions", "outputs")
)
_FIRST_ADDRESS = (
    HEADER_SIZE + len(EvaluateArguments._fields) + ArrayDescriptor._fields.index("address")
)
_ADDRESS_SLOTS += _FIRST_ADDRESS, _FIRST_ADDRESS + DESCRIPTOR_SIZE


def _launch(
    model: ModelSpec,
    fields: tuple[str, ...],
    solutions: np.ndarray,
    columns: Sequence[Column],
    output: str,
    is_batched: bool,
    threads: int | None,
) -> np.ndarray:
    """For readable columns of shape (rows,) or (rows, series). Returns (output, series, row)."""
    count, (row_count, series_count) = len(model.predictors), (*columns[0].shape, 1)[:2]
    x_has_low = any(column.has_low for column in columns[:count])
    row_format = RowFormat(
        model.get_shape(), x_has_low, output == "residual" and columns[count].has_low
    )
    outputs = np.empty((1 + (output == "band"), series_count, row_count))
    segment_count, series_per_task = (
        -(-row_count // _TASK_VALUES),
        max(1, _TASK_VALUES // max(row_count, 1)),
    )
    arguments = [
        *EvaluateArguments(
            model.layout.term_count,
            row_count,
            series_count,
            _TASK_VALUES,
            segment_count,
            series_per_task,
            get_address(solutions),
            solutions.strides[0],
            get_address(outputs),
        )
    ]
    for column in columns:
        arguments += column.get_descriptor(
            "codes" if is_batched and column is columns[-1] else "values"
        )
    kernel = EVALUATE[EvaluateVariant(row_format, fields, model.degree == 0, is_batched, output)]
    cost = outputs.size * model.layout.size * 0.4
    run_tasks(kernel, arguments, segment_count * -(-series_count // series_per_task), cost, threads)
    return outputs


@lru_cache(maxsize=256)
def _plan_short_rows(
    model: ModelSpec, fields: tuple[str, ...], output: str
) -> tuple[CompiledFunction, array[int]]:
    variant = EvaluateVariant(
        RowFormat(model.get_shape()), fields, model.degree == 0, False, output
    )
    arguments = EvaluateArguments(model.layout.term_count, 0, 1, _TASK_VALUES, 1, 1, 0, 8, 0)
    return EVALUATE[variant], create_block(
        (*arguments, *Column("x", np.empty(1), (1,)).get_descriptor() * 2), 1
    )


def evaluate_short_rows(
    model: ModelSpec, fields: tuple[str, ...], solution: np.ndarray, *arrays: Container
) -> np.ndarray | None:
    """By a cached plan, the values at x, or the residuals of y if that follows. None unless they
    are short contiguous float64 arrays and there is one fit of one numeric predictor."""
    for values in arrays:
        if (
            type(values) is not np.ndarray
            or values.dtype is not FLOAT64
            or values.strides != (8,)
            or len(values) != len(arrays[0])
        ):
            return None
    if (
        len(values) > _TASK_VALUES
        or solution.strides != (8,)
        or model.family == "multiple"
        or model.predictors[0].kind != NUMBER
    ):
        return None
    kernel, template = _plan_short_rows(model, fields, "residual" if len(arrays) > 1 else "value")
    block, outputs = template[:], np.empty(len(values))
    for slot, operand in zip(_ADDRESS_SLOTS, (solution, outputs, *arrays)):
        block[slot] = get_address(operand)
    block[_ROW_COUNT] = len(values)
    run_block(kernel, block)
    return outputs


def evaluate_solutions(
    model: ModelSpec,
    fields: tuple[str, ...],
    solutions: np.ndarray,
    columns: list[Column],
    fit_indices: np.ndarray | None,
    shape: tuple[int, ...],
    output: str,
    threads: int | None = None,
) -> np.ndarray:
    """`solutions` is contiguous, with the axes (slot, fit). The columns and `fit_indices`
    broadcast to `shape`. The result has that shape after an axis of one or two outputs."""
    if columns[0].device is not None:
        from .cuda.evaluation import evaluate_on_device

        return evaluate_on_device(model, fields, solutions, columns, fit_indices, shape, output)
    is_batched = fit_indices is not None
    if fit_indices is not None:
        columns = [*columns, Column("fit", fit_indices, fit_indices.shape)]
    if len(shape) == 1 and all(column.shape == shape for column in columns):
        if not any(column.convert for column in columns) or shape[0] <= MAX_CONVERTED_VALUES:
            return _launch(
                model,
                fields,
                solutions,
                [c.read_all_rows() for c in columns],
                output,
                is_batched,
                threads,
            )[:, 0]
        outputs = np.empty((1 + (output == "band"), *shape))

        def fill(rows: slice) -> None:
            outputs[:, rows] = _launch(
                model,
                fields,
                solutions,
                [c.read_rows(rows) for c in columns],
                output,
                is_batched,
                1,
            )[:, 0]

        map_tasks(
            fill,
            split_range(shape[0], MAX_CONVERTED_VALUES // 2),
            choose_thread_count(threads, shape[0]),
        )
        return outputs
    columns = [
        column.read_all_rows().rearrange(lambda values: np.broadcast_to(values, shape))
        for column in columns
    ]
    # Split the axes into two runs that the fewest columns must be copied for.
    arrays = [column.values for column in columns]
    views = (
        (math.prod(shape[:cut]), math.prod(shape[cut:]))
        for cut in range(len(shape) > 1, len(shape) or 1)
    )
    outer, inner = min(
        views, key=lambda view: sum(not _can_reshape(values, view) for values in arrays)
    )
    is_swapped = inner < 16 < outer
    columns = [
        c.rearrange(lambda v: v.reshape(outer, inner) if is_swapped else v.reshape(outer, inner).T)
        for c in columns
    ]
    outputs = _launch(model, fields, solutions, columns, output, is_batched, threads)
    return (outputs.swapaxes(1, 2) if is_swapped else outputs).reshape(len(outputs), *shape)


def flatten_solutions(solutions: AnyArray) -> AnyArray:
    """Contiguous, with the axes (slot, fit). An empty batch gets a fit for the index -1 to read."""
    if not solutions.size:
        return np.full((len(solutions), 1), np.nan)
    return get_namespace(solutions).ascontiguousarray(solutions).reshape(len(solutions), -1)


def compute_residuals(
    inputs: RegressionInput, solutions: np.ndarray, groups: GroupIndex | None = None
) -> np.ndarray:
    """Of the rows that were fitted, with the axes in the caller's order."""
    model, ndim, axis = inputs.model, len(inputs.shape), inputs.axis
    columns, fits = (
        inputs.columns[: len(model.predictors) + 1],
        None if groups is None else groups.get_row_groups(),
    )
    shape = (*inputs.shape[1 : axis + 1], inputs.row_count, *inputs.shape[axis + 1 :])
    if ndim > 1:
        fits = np.expand_dims(
            get_namespace(solutions).arange(math.prod(inputs.shape[1:])).reshape(inputs.shape[1:]),
            axis,
        )
        columns = [
            c.rearrange(lambda v: np.moveaxis(v[(...,) + (None,) * (ndim - v.ndim)], 0, axis))
            for c in columns
        ]
    return evaluate_solutions(
        model,
        get_solution_layout(model).fields,
        flatten_solutions(solutions),
        columns,
        fits,
        shape,
        "residual",
        inputs.options.threads,
    )[0]


def _can_reshape(values: np.ndarray, shape: tuple[int, int]) -> bool:
    """Whether the axes on each side of the cut are evenly spaced."""
    size, previous = 1, None
    for length, stride in zip(values.shape, values.strides):
        if length > 1:
            if previous is not None and size != shape[0] and previous != stride * length:
                return False
            size, previous = size * length, stride
    return True
