"""Kernels only flag that something is wrong. This module finds the argument and the position."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..backends.cuda.device import get_namespace
from ..errors import MASKED_NAN_BITS, create_missing_value_error
from ..formulas.rows import FREQUENCY
from .column import MAX_CONVERTED_VALUES, Column
from .regression import RegressionInput

_DEVICE_BATCH_VALUES = 2**25  # Enough to outweigh the launches of a batch.
RowFilter = Callable[[slice], np.ndarray] | None


def _iterate_batches(
    inputs: RegressionInput, is_used: RowFilter = None
) -> Iterator[tuple[int, list[np.ndarray], np.ndarray]]:
    """For each batch: its first row, its columns as floats, and which of its rows count."""
    shape, input_count = inputs.shape, len(inputs.model.predictors) + 1
    value_count = MAX_CONVERTED_VALUES if inputs.device is None else _DEVICE_BATCH_VALUES
    step = max(1, value_count // max(1, math.prod(shape[1:]) * len(inputs.columns)))
    for start in range(0, inputs.row_count, step):
        rows = slice(start, start + step)
        arrays = [column.read_rows(rows).to_floats()[0] for column in inputs.columns]
        arrays = [
            values.reshape(values.shape + (1,) * (len(shape) - values.ndim)) for values in arrays
        ]
        excluded = get_namespace(arrays[0]).zeros((), bool)
        for index, values in enumerate(arrays):
            omits = inputs.options.nan_policy == "omit"
            excluded = excluded | (
                np.isnan(values) if omits else values.view(np.int64) == MASKED_NAN_BITS
            )
            excluded = excluded | (values == 0) if index >= input_count else excluded
        if is_used is not None:
            excluded = excluded | ~is_used(rows).reshape((-1,) + (1,) * (len(shape) - 1))
        yield start, arrays, ~excluded


def _locate_first(inputs: RegressionInput, column: Column, start: int, found: np.ndarray) -> object:
    row, *others = map(int, np.unravel_index(int(found.argmax()), found.shape))
    row += start
    if len(column.shape) == 1:
        return row if column.matrix_index is None else (row, column.matrix_index)
    return (*others[: inputs.axis], row, *others[inputs.axis :])


def raise_weight_error(inputs: RegressionInput) -> None:
    input_count = len(inputs.model.predictors) + 1
    for start, arrays, _ in _iterate_batches(inputs):
        for column, values in zip(inputs.columns[input_count:], arrays[input_count:]):
            rule, is_invalid = "finite and not negative", (values < 0) | np.isinf(values)
            if column is inputs.columns[-1] and inputs.factor == FREQUENCY:
                rule = "whole numbers from 0 to 2**52"
                is_invalid |= (values > np.floor(values)) | (values > 2.0**52)
            elif inputs.model.variance == "sigma":
                rule, is_invalid = "finite and positive", is_invalid | (values == 0)
            if is_invalid.any():
                position = _locate_first(inputs, column, start, is_invalid)
                raise ValueError(
                    f"{column.name} must be {rule}, but is {float(values[is_invalid][0])} at "
                    f"position {position}"
                )


def find_non_finite(inputs: RegressionInput, is_used: RowFilter, propagates_infinity: bool) -> bool:
    """Whether a value that is not finite propagates. Raise if nan_policy forbids one."""
    is_found = False
    for start, arrays, counts in _iterate_batches(inputs, is_used):
        for column, values in zip(inputs.columns, arrays):
            if not (is_bad := ~np.isfinite(values) & counts).any():
                continue
            if inputs.options.nan_policy == "propagate":
                return True
            if propagates_infinity and not (is_bad := is_bad & np.isnan(values)).any():
                is_found = True
                continue
            position = _locate_first(inputs, column, start, is_bad)
            if np.isnan(np.broadcast_to(values, is_bad.shape)[is_bad][0]):
                raise create_missing_value_error(column.name, position)
            raise ValueError(f"{column.name} is infinite at position {position}")
    return is_found


def has_missing_values(inputs: RegressionInput) -> bool:
    return any(
        (np.isnan(values) & counts).any()
        for _, arrays, counts in _iterate_batches(inputs)
        for values in arrays
    )


def estimate_exponents(inputs: RegressionInput) -> list[int]:
    """Even exponents that bring the range of each input, and the largest weight, near 1."""
    lows, highs = np.full((2, len(inputs.columns)), [[np.inf], [-np.inf]])
    for _, arrays, counts in _iterate_batches(inputs):
        for index, values in enumerate(arrays):
            used = np.broadcast_to(values, counts.shape)[counts & np.isfinite(values)]
            if used.size:
                lows[index] = min(lows[index], float(used.min()))
                highs[index] = max(highs[index], float(used.max()))
    input_count = len(inputs.model.predictors) + 1
    sizes = [
        high / 2 - low / 2 or abs(high)
        for low, high in zip(lows.tolist(), highs[:input_count].tolist())
    ]
    if inputs.model.variance != "equal":
        sizes.append((lows if inputs.model.variance == "sigma" else highs)[input_count])
    exponents = [max(-1000, min(1000, math.frexp(size)[1] & -2)) for size in sizes]
    return exponents + [0] * (len(inputs.columns) - len(exponents))
