"""The signature of a call's arguments: all that validation and planning depend on."""

import math
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np

from ..backends.cpu.scheduler import get_address
from ..inputs.adapters import get_adapter
from ..inputs.alignment import convert_argument
from ..inputs.column import Column, Container
from ..inputs.options import SCALAR_OPTIONS, Options, validate_flag
from ..inputs.predictors import Design, build_design
from ..inputs.regression import MULTIPLE, ModelRequest
from ..model import ModelSpec

_MAX_COPIED_VALUES = 3 * 2**18  # Up to here, one copy costs less than reading in batches.


# The key; the address of the values of each argument, and then of each one's mask; and the columns
# that have labels. The arguments are x or each column of a design, then y, then the weightings.
Signature: TypeAlias = tuple[tuple[Hashable, ...], list[int], list[Column]]


def _read_if_short(column: Column, column_count: int) -> Column:
    if column.convert is None or column.table_columns:
        return column
    is_sequence = isinstance(column.values, list | tuple)  # Its conversion makes several copies.
    is_short = (
        math.prod(column.shape) * column_count * (12 if is_sequence else 1) <= _MAX_COPIED_VALUES
    )
    return column.read_all_rows() if is_short else column


def _convert_column(name: str, value: Container, data: Container, column_count: int) -> Container:
    if value is None or type(value) is np.ndarray:
        return value
    return _read_if_short(convert_argument(name, value, data), column_count)


def convert_plain_arguments(
    request: ModelRequest,
    x: Container,
    y: Container,
    options: Options,
    fitted: ModelSpec | None = None,
    is_stream: bool = False,
) -> tuple[Container, Container, Options]:
    """The arguments as columns if they are all in memory, and otherwise as they are."""
    data, weightings = options.data, options.weightings
    if y is None or options.clusters is not None:
        return x, y, options
    for value in (x, y, data, *weightings.values()):
        if value is not None and not get_adapter(value).is_in_memory(value):
            return x, y, options
    count = 2 + len(weightings)
    y = _convert_column("y", y, data, count)
    if weightings:
        options = options._replace(
            **{
                name: _convert_column(name, value, data, count)
                for name, value in weightings.items()
            }
        )
    if request is not MULTIPLE:
        x = _convert_column("x", x, data, count)
    elif type(x) is not np.ndarray or x.dtype.names:
        design = build_design(
            x, data, validate_flag("intercept", options.intercept), is_stream, fitted
        )
        x = design._replace(
            columns=[_read_if_short(c, count * len(design.columns)) for c in design.columns]
        )
    return x, y, options


def compute_signature(
    x: Container, y: Container, options: Options, shape: tuple[int, ...]
) -> Signature | None:
    """None unless every argument is a plain array or a readable column on the host.

    The key holds a shape only if it differs from `shape`, which is that of y, and then without a
    first axis that is as long as a 1-D y. So one key serves 1-D data of any length.
    """
    if options.clusters is not None:
        return None
    key: tuple[Hashable, ...] = options[SCALAR_OPTIONS]  # type: ignore[assignment]
    values: tuple[Container, ...] = (x, y)
    if type(x) is Design:
        key, values = (*key, x.names, x.levels), (*x.columns, y)
    if not (options.weights is options.sigma is options.freq_weights is None):
        key, values = (*key, *(weightings := options.weightings)), (*values, *weightings.values())
    bases, labelled = [0] * (2 * len(values)), []
    for index, value in enumerate(values):
        if type(value) is not np.ndarray:
            if value is None:
                key += (None,)
                continue
            if type(value) is not Column or type(value.values) is not np.ndarray or value.convert:
                return None
            key += value.predictor, value.has_masked_nan
            if (mask := value.mask) is not None:
                key += value.mask_role, mask.dtype, mask.strides
                bases[len(values) + index] = get_address(mask)
            if value.labels:
                labelled.append(value)
            value = value.values
        if (value_shape := value.shape) != shape:
            key += (
                value_shape[:1] == shape,
                value_shape[1:] if value_shape[:1] == shape else value_shape,
            )
        key += value.dtype, value.strides
        bases[index] = get_address(value)
    return key, bases, labelled
