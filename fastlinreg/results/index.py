"""What the fits of a batch stand for, and how the arguments of a method line up with them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..backends.cuda.device import Device, import_cupy, upload_beside
from ..inputs.alignment import (
    broadcast_shapes,
    check_lengths,
    create_index_error,
    list_axes,
    merge_labels,
    require_1d,
)
from ..inputs.column import AxisLabel, Column, Container
from ..inputs.group_index import GroupKeys, build_group_index, describe_rows, list_key_columns
from ..inputs.key_sets import match_keys
from ..inputs.regression import RegressionInput


class ResultIndex(NamedTuple):
    """A batch is of series along `axis`, of groups with `keys`, or else of the windows of rows.

    `labels` has one entry for each axis of the batch, or none.
    """

    axis: int | None = None
    keys: GroupKeys = ()
    labels: tuple[AxisLabel, ...] = ()
    device: Device | None = None  # That of the solutions. It is not saved.


SINGLE = ResultIndex()


def _copy_index(index: Container) -> Container:
    return index.view() if type(index).__name__ == "RangeIndex" else index.copy(deep=True)


def copy_labels(labels: Sequence[AxisLabel]) -> tuple[AxisLabel, ...]:
    """An index may be a view of the caller's array, and its name can change."""
    return tuple(
        label if label.index is None else label._replace(index=_copy_index(label.index))
        for label in labels
    )


def create_series_index(
    axis: int, labels: tuple[AxisLabel, ...], device: Device | None = None
) -> ResultIndex:
    """`labels` are those of the input."""
    return ResultIndex(axis, (), copy_labels(labels[:axis] + labels[axis + 1 :]), device)


def create_axis_index(inputs: RegressionInput) -> ResultIndex:
    return (
        create_series_index(inputs.axis, inputs.labels, inputs.device)
        if inputs.shape[1:]
        else SINGLE
    )


class Alignment(NamedTuple):
    """The columns and `fits`, the flat index of the fit for each value, broadcast to `shape`."""

    columns: list[Column]
    fits: np.ndarray | None
    shape: tuple[int, ...]

    @property
    def device(self) -> Device | None:
        return self.columns[0].device


def find_groups(keys: GroupKeys, by: Container, data: Container, rows: Column) -> np.ndarray:
    """The group of each row, or -1 for a key that the fit lacks."""
    columns = list_key_columns("by", by, data)
    names = [level.name for level in keys]
    if len(columns) > len(keys) and set(names) <= {name for name, _ in columns}:
        columns = [(name, value) for name, value in columns if name in names]
    index = build_group_index("by", columns, rows, "propagate", None)
    groups = index.get_row_groups()
    return upload_beside(np.append(match_keys(keys, index.keys), -1), groups)[groups]


def align_rows(
    columns: list[Column], keys: GroupKeys = (), by: Container = None, data: Container = None
) -> Alignment:
    """For one fit, or with `by` for the fit of each row's group."""
    columns = [require_1d(column) if column.shape[1:] == (1,) else column for column in columns]
    arrays = [column for column in columns if column.shape]
    if len(arrays) > 1:
        check_lengths([(column.name, column.shape[0]) for column in arrays])
    shape = arrays[0].shape if arrays else ()
    if any(column.shape != shape for column in arrays):
        return align_batch(
            columns, SINGLE, (1,) * max(len(column.shape) for column in arrays)
        )._replace(fits=None)
    labels = merge_labels(arrays, shape) if len(arrays) > 1 or by is not None else ()
    if by is None:
        return Alignment(columns, None, shape)
    if len(shape) > 1:
        raise ValueError(f"with by=, the arguments must be one-dimensional, not of shape {shape}")
    is_single_key = data is None and (
        isinstance(by, str) or not hasattr(by, "__len__") or (isinstance(by, tuple) and not shape)
    )
    if is_single_key:
        by = [[key] for key in by] if isinstance(by, tuple) and keys[1:] else [by]
    row_count = (
        shape[0] if shape and not is_single_key else len(list_key_columns("by", by, data)[0][1])
    )
    fits = find_groups(
        keys,
        by,
        data,
        describe_rows(
            columns[0].name,
            row_count,
            labels[0] if labels and not is_single_key else None,
            columns[0].device,
        ),
    )
    return Alignment(
        columns, fits[0, ...] if is_single_key else fits, shape if is_single_key else fits.shape
    )


def _match_labels(column: Column, position: int, index: ResultIndex, batch_axis: int) -> Column:
    """Reorder one axis of a labelled column to the order of the fits."""
    column_index = column.labels[position].index
    if index.keys:
        rows = describe_rows(column.name, len(column_index), None)
        try:
            fits = find_groups(index.keys, column_index, None, rows)
        except (TypeError, ValueError):  # Labels of another type than the keys.
            fits = np.full(len(column_index), -1)
    else:
        fit_index = index.labels[batch_axis].index
        if fit_index is None or fit_index.equals(column_index):
            return column
        fits = (
            fit_index.get_indexer(column_index)
            if fit_index.is_unique
            else np.full(len(column_index), -1)
        )
    order = np.argsort(fits)
    if not np.array_equal(fits[order], np.arange(len(fits))):
        raise create_index_error("the fits", column.name)
    return column.rearrange(
        lambda values: values.take(upload_beside(order, values), axis=position)
    ).replace(labels=column.labels)


def align_batch(
    columns: list[Column], index: ResultIndex, batch_shape: tuple[int, ...]
) -> Alignment:
    """Arguments shaped like those of the fit are read as the fit read them. Others broadcast."""
    fits, batch_axes = (
        (import_cupy() if columns[0].device else np)
        .arange(math.prod(batch_shape))
        .reshape(batch_shape),
        list(range(len(batch_shape))),
    )
    axis = None if index.keys else index.axis or 0
    if index.axis is not None:
        shapes = [column.shape for column in columns]
        ndim = len(batch_shape) + 1
        if any(
            len(shape) == 1 or (len(shape) == ndim and shape[index.axis] != 1) for shape in shapes
        ):
            fits = np.expand_dims(fits, index.axis)
            batch_axes.insert(index.axis, -1)
    ndim = max(fits.ndim, *(len(column.shape) for column in columns))
    axis, batch_axes = (
        None if axis is None else axis + ndim - fits.ndim,
        [-1] * (ndim - fits.ndim) + batch_axes,
    )
    dims = {
        label.dim: batch_axes.index(i)
        for i, label in enumerate(index.labels)
        if label.dim is not None
    }
    aligned = []
    for column in columns:
        for position, (target, label) in enumerate(
            zip(list_axes(column.shape, ndim, axis), column.labels)
        ):
            if dims.get(label.dim, target) != target:
                raise ValueError(
                    f"the dimension {label.dim!r} of {column.name} would be axis "
                    f"{target}, but is axis "
                    f"{dims[label.dim]} of the fits: transpose {column.name} as the fitted data was"
                )
            batch_axis = batch_axes[target]
            is_labelled = (
                label.index is not None and batch_axis >= 0 and (index.keys or index.labels)
            )
            if is_labelled and column.shape[position] == batch_shape[batch_axis]:
                column = _match_labels(column, position, index, batch_axis)
                column.labels = (
                    (*column.labels[:position], AxisLabel(), *column.labels[position + 1 :])
                    if index.keys or index.labels[batch_axis].index is not None
                    else column.labels
                )
        aligned.append(column)
    expanded = [
        column.rearrange(lambda values: values.reshape((-1,) + (1,) * (ndim - 1 - axis)))
        if len(column.shape) == 1 and axis is not None and axis < ndim - 1
        else column
        for column in aligned
    ]
    try:
        shape = broadcast_shapes(
            [*((column.name, column.shape) for column in expanded), ("the fits", fits.shape)]
        )
    except ValueError as error:
        raise ValueError(
            f"{error}{': pass by= for one value in each row' if index.keys else ''}"
        ) from None
    merge_labels(aligned, shape, axis)
    return Alignment(expanded, fits, shape)
