"""Pairs the rows of arguments. The fitting functions and the results' methods both use it."""

from collections.abc import Hashable, Sequence

import numpy as np

from ..model import NUMBER
from .adapters import convert_column, get_adapter, get_column_names
from .column import AxisLabel, Column, Container
from .options import validate_integer

Shape = tuple[int, ...]


def is_column_name(name: str, value: Container, data: Container) -> bool:
    """An integer weight or sigma is a value, and an integer x, y or key names a column."""
    is_integer = isinstance(value, int | np.integer) and name not in (
        "weights",
        "sigma",
        "freq_weights",
    )
    return data is not None and (isinstance(value, str) or is_integer)


def check_column_name(name: str, value: Hashable, names: list[Hashable]) -> None:
    if value not in names:
        shown = ", ".join(map(repr, names[:20]))
        raise ValueError(f"{name}={value!r} is not a column of data, which has {shown}")


def look_up(name: str, value: Container, data: Container) -> Container:
    """The column of `data` that `value` names, or `value` itself."""
    if not is_column_name(name, value, data):
        return value
    if (names := get_column_names(data)) is None:
        raise TypeError(f"data must be a table with named columns, not {type(data).__name__}")
    check_column_name(name, value, names)
    return get_adapter(data).get_table_column(data, value)


def look_up_numbers(name: str, key: Hashable, data: Container) -> Container:
    """As `look_up`, but plain numbers may come as a `Column` at once."""
    if (column := get_adapter(data).view_table_column(data, key)) is None:
        return look_up(name, key, data)
    column.name = f"{name} (column {key!r})"
    return column


def convert_argument(name: str, value: Container, data: Container) -> Column:
    if data is None or not is_column_name(name, value, data):
        return convert_column(name, value)
    return convert_column(f"{name} (column {value!r})", look_up_numbers(name, value, data))


def require_1d(column: Column, hint: str = "pass one column") -> Column:
    if len(column.shape) == 1:
        return column
    if column.shape[1:] != (1,):
        found = f"has shape {column.shape}: {hint}" if column.shape else "is a single value"
        raise ValueError(f"{column.name} must be one-dimensional, but {found}")
    only = (
        column.table_columns[0]
        if column.table_columns
        else column.rearrange(lambda values: values[:, 0])
    )
    return only.replace(name=column.name, labels=column.labels[:1])


def require_numbers(column: Column) -> Column:
    if column.predictor.kind != NUMBER:
        raise TypeError(f"{column.name} must hold real numbers, not {column.predictor.kind}s")
    return column


def check_lengths(lengths: Sequence[tuple[str, int]]) -> None:
    first_name, first = lengths[0]
    for name, length in lengths:
        if length != first:
            raise ValueError(
                f"{first_name} and {name} must have the same length, not {first} and {length}"
            )


def create_index_error(first_name: str, second_name: str) -> ValueError:
    return ValueError(
        f"{first_name} and {second_name} have different indexes: align them, "
        "or pass .to_numpy() to pair the values by position"
    )


def list_axes(shape: Shape, ndim: int, axis: int | None) -> Sequence[int]:
    """The axes that an argument occupies. A 1-D one runs along `axis`, unless that is None."""
    return [axis] if len(shape) == 1 and axis is not None else range(ndim - len(shape), ndim)


def merge_labels(
    columns: Sequence[Column], shape: Shape, axis: int | None = 0
) -> tuple[AxisLabel, ...]:
    """The labels of each axis. Values pair by position, so labels that disagree are an error."""
    indexes: dict[int, tuple[str, Container]] = {}
    dims: dict[Hashable, tuple[str, int]] = {}
    for column in columns:
        for position, size, label in zip(
            list_axes(column.shape, len(shape), axis), column.shape, column.labels
        ):
            if size != shape[position]:
                continue
            if (
                label.dim is not None
                and (known := dims.setdefault(label.dim, (column.name, position)))[1] != position
            ):
                raise ValueError(
                    f"the dimension {label.dim!r} is axis {known[1]} of {known[0]} "
                    "and would be axis "
                    f"{position} of {column.name}: transpose them alike"
                )
            if label.index is not None:
                name, index = indexes.setdefault(position, (column.name, label.index))
                is_column_name = size == 1 and position != axis
                if (
                    index is not label.index
                    and not is_column_name
                    and not index.equals(label.index)
                ):
                    raise create_index_error(name, column.name)
    if not indexes and not dims:
        return ()
    names = {position: dim for dim, (_, position) in reversed(dims.items())}
    return tuple(AxisLabel(indexes.get(i, ("", None))[1], names.get(i)) for i in range(len(shape)))


def broadcast_shapes(shapes: Sequence[tuple[str, Shape]]) -> Shape:
    try:
        return np.broadcast_shapes(*(shape for _, shape in shapes))
    except ValueError:
        found = " and ".join(f"{name} {shape}" for name, shape in shapes)
        raise ValueError(f"the shapes of {found} do not broadcast") from None


def resolve_shape(
    shapes: Sequence[tuple[str, Shape]], input_count: int, axis: object
) -> tuple[Shape, int]:
    """The common shape, and `axis` counted from its start.

    1-D arguments run along the axis, and the others broadcast. The first `input_count` arguments,
    the predictors and y, must have all the rows.
    """
    arrays = [(name, shape) for name, shape in shapes if len(shape) > 1]
    shape = (
        broadcast_shapes(arrays)
        if len(arrays) > 1
        else max((shape for _, shape in shapes), key=len)
    )
    if not -len(shape) <= (index := validate_integer("axis", axis, -(2**31))) < len(shape):
        raise np.exceptions.AxisError(index, len(shape))
    index %= len(shape)
    for name, sizes in shapes[:input_count]:
        if len(sizes) > 1 and ((1,) * len(shape) + sizes)[index - len(shape)] != shape[index]:
            raise ValueError(f"{name} has shape {sizes}: it needs {shape[index]} along the axis")
    check_lengths(
        [(name, sizes[0] if len(sizes) == 1 else shape[index]) for name, sizes in shapes if sizes]
    )
    return shape, index


def move_rows_first(column: Column, shape: Shape, axis: int) -> Column:
    """A 1-D column, or one of the full shape with the rows on the first axis."""
    if not column.shape:
        return column.read_all_rows().rearrange(lambda value: np.broadcast_to(value, shape[axis]))
    if len(column.shape) == 1 or (axis == 0 and column.shape == shape):
        return column
    if column.shape == shape:
        return column.rearrange(lambda values: np.moveaxis(values, axis, 0))
    return column.rearrange(lambda values: np.moveaxis(np.broadcast_to(values, shape), axis, 0))
