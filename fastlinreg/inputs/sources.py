"""Where the rows come from: memory, dask, a table that is read in batches, or a user's chunks."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..errors import ChunkContext
from .adapters import get_adapter, get_column_names, is_lazy
from .adapters.protocol import BATCH_ROWS
from .alignment import check_column_name, is_column_name
from .column import Container
from .options import Options

_MAX_AMBIGUOUS_LENGTH, _MAX_JOINED_BATCHES = 3, 256


class Chunk(NamedTuple):
    """The arguments for some of the rows."""

    x: Container
    y: Container
    by: Container
    options: Options


def list_arguments(chunk: Chunk) -> Iterator[tuple[str, Container]]:
    """Each column, or name of one, in the arguments."""
    for name, value in (
        {"x": chunk.x, "y": chunk.y, "by": chunk.by, "clusters": chunk.options.clusters}
        | chunk.options.weightings
    ).items():
        if isinstance(value, dict):
            yield from ((name, item) for item in value.values())
        elif (
            isinstance(value, list | tuple)
            and value
            and name != "y"
            and len(value) <= 500
            and (chunk.options.data is not None or name != "x")
        ):
            yield from ((name, item) for item in value)
        elif value is not None:
            yield name, value


def list_lazy_arguments(chunk: Chunk) -> list[Container]:
    data, lazy = chunk.options.data, []
    for name, value in list_arguments(chunk):
        if (
            data is not None
            and (isinstance(data, dict) or is_lazy(data))
            and is_column_name(name, value, data)
            and value in (get_column_names(data) or ())
        ):
            value = get_adapter(data).get_table_column(data, value)
        if is_lazy(value):
            lazy.append(value)
    return lazy


def list_named_columns(chunk: Chunk, *others: Container) -> tuple[list[Hashable], bool]:
    """The columns of `data` that the arguments name, and whether those are all that have rows."""
    data, is_complete = chunk.options.data, True
    names: dict[Hashable, None] = {}
    available = get_column_names(data) or []
    for name, value in (
        *list_arguments(chunk),
        *(("on", other) for other in others if other is not None),
    ):
        if isinstance(value, str):
            check_column_name(name, value, available)
            names[value] = None
        elif name not in chunk.options.weightings or np.ndim(value):
            is_complete = False
    return list(names), is_complete


def _is_short_row(item: object) -> bool:
    return (
        isinstance(item, tuple)
        and len(item) in (2, 3)
        and not any(hasattr(value, "__len__") and np.ndim(value) for value in item)
    )


def parse_chunk(item: Container, template: Chunk) -> Chunk:
    """A table, a tuple of columns, or a list of rows such as a database cursor returns."""
    x, y, by, options = template
    if get_column_names(item) is not None:
        if y is None:
            raise TypeError("the chunk is a table: name its columns with x= and y=")
        return template._replace(options=options._replace(data=item))
    if isinstance(item, list) and all(
        isinstance(row, tuple) or hasattr(row, "_fields") for row in item[:_MAX_AMBIGUOUS_LENGTH]
    ):
        if len(set(map(len, item))) > 1:
            raise ValueError("the chunk has rows of unequal lengths")
        item = tuple(map(list, zip(*item))) or ([], [])
    elif isinstance(item, tuple) and len(item) in (2, 3) and all(map(_is_short_row, item)):
        raise ValueError(
            "the chunk is a tuple of short tuples, which could be rows or columns: pass rows as a "
            "list of tuples, or columns as a tuple of lists"
        )
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise TypeError(
            "a chunk must be (x, y), (x, y, weights), a list of such rows or a table, not this "
            f"{type(item).__name__}"
        )
    if not (x is y is by is options.clusters is None):
        raise TypeError("x=, y=, by= and clusters= name columns, but the chunk is not a table")
    if len(item) == 3 and options.variance != "equal":
        raise ValueError(f"the chunk has weights, so {options.variance}= cannot be given")
    return Chunk(
        item[0], item[1], None, options._replace(weights=item[2]) if len(item) == 3 else options
    )


def iterate_chunks(items: Iterable[Container], template: Chunk) -> Iterator[tuple[int, Container]]:
    """Each chunk with its index. For groups, short Arrow batches are copied and joined, since a
    merge costs time for each group."""
    pending: list[Container] = []
    index = 0  # `enumerate` would keep each chunk alive while the next is made.
    for item in items:
        copy = None
        if template.by is not None and get_column_names(item) is not None:
            with ChunkContext(index):
                copy = get_adapter(item).copy_batch(
                    item,
                    list_named_columns(
                        template._replace(options=template.options._replace(data=item))
                    )[0],
                )
        if pending and (
            copy is None
            or copy.schema != pending[0].schema
            or len(pending) >= _MAX_JOINED_BATCHES
            or sum(batch.num_rows for batch in pending) >= BATCH_ROWS
        ):
            yield index - len(pending), get_adapter(pending[0]).join_batches(pending)
            pending = []
        if copy is None:
            yield index, item
        else:
            pending.append(copy)
        index += 1
        del item
    if pending:
        yield index - len(pending), get_adapter(pending[0]).join_batches(pending)


class TableBatches(Iterable[Container]):
    """The batches of a streamed table, which each iteration reads anew."""

    def __init__(self, table: Container, names: list[Hashable]) -> None:
        self.table, self.names = table, names

    def __iter__(self) -> Iterator[Container]:
        return get_adapter(self.table).iterate_batches(self.table, self.names)
