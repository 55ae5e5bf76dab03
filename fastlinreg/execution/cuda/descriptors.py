"""Describes columns on a device to its kernels."""

from collections.abc import Sequence

import numpy as np

from ...backends.cuda.columns import ColumnDescriptor, ColumnFormat
from ...backends.cuda.device import AnyArray, Device, upload
from ...backends.cuda.launcher import Launcher
from ...formulas.elements import COUNTER
from ...formulas.rows import RowFormat
from ...inputs.column import Column
from ...inputs.regression import RegressionInput
from ...model import FAST, ModelShape, ModelSpec


def _get_dtype_name(column: Column) -> str:
    return COUNTER if type(column.values) is range else column.values.dtype.name


def list_dtypes(shape: ModelShape, columns: Sequence[Column]) -> tuple[str, ...]:
    names = tuple(map(_get_dtype_name, columns))
    return names if shape.term_count else tuple(sorted(set(names)))


def upload_descriptors(
    columns: Sequence[Column],
    dtypes: tuple[str, ...],
    series_shape: tuple[int, ...],
    has_rows: bool,
) -> AnyArray:
    """With `has_rows`, rows are on the first axis, and a 1-D column serves every series."""
    table = [len(series_shape), *series_shape]
    for column in columns:
        values, name = column.values, _get_dtype_name(column)
        address, strides = (
            (values.start, (values.step,)) if name == COUNTER else (values.data.ptr, values.strides)
        )
        row_stride, *series_strides = strides if has_rows else (0, *strides)
        dtype_index = dtypes.index(name) if name in dtypes else 0
        table += ColumnDescriptor(address, row_stride, dtype_index, column.exponent)
        table += series_strides or [0] * len(series_shape)
    return upload(np.array(table, np.int64))


def describe_inputs(
    inputs: RegressionInput, precision: int, checks_rows: bool = False
) -> tuple[ColumnFormat, AnyArray]:
    """What the kernels are specialised for, and the descriptor table."""
    model, columns = inputs.model, inputs.columns
    rows = RowFormat(model.get_shape(precision), variance=model.variance, factor=inputs.factor)
    column_format = ColumnFormat(
        rows,
        list_dtypes(rows.shape, columns),
        checks_rows or rows.is_weighted or inputs.needs_mask or precision > FAST,
        any(column.exponent for column in columns),
    )
    return column_format, upload_descriptors(columns, column_format.dtypes, inputs.shape[1:], True)


def create_launcher(model: ModelSpec, device: Device | None) -> Launcher:
    assert device is not None
    return Launcher(device, model.layout.term_count)
