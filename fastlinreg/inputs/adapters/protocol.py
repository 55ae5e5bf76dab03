"""What the package needs from a container library. An adapter overrides what applies to it."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Protocol

import numpy as np

from ..column import AxisLabel, Column, Container, create_deferred_column, join_parts, keep_values
from ..factorize import MASKED_CODE, MISSING_CODE, Factor, factorize_array
from ..objects import find_conflict
from ..placement import reject_device

BATCH_ROWS = 2**20  # Enough to outweigh the merge of many groups.


class Adapter(Protocol):
    def convert_column(self, name: str, value: Container) -> Column:
        """The numbers, dates or durations of an array, a column or a table."""

    def get_column_names(self, value: Container) -> list[Hashable] | None:
        return None

    def get_table_column(self, table: Container, name: Hashable) -> Container:
        return table[name]

    def view_table_column(self, table: Container, name: Hashable) -> Column | None:
        """A shortcut to a column of plain numbers, which needs no column object of the library."""
        return None

    def list_table_columns(self, table: Container) -> list[tuple[Hashable, Container]]:
        return [
            (name, self.get_table_column(table, name))
            for name in self.get_column_names(table) or ()
        ]

    def get_matrix(self, table: Container) -> np.ndarray | None:
        """The numbers of a table, if they are one array already."""
        return None

    def get_name(self, value: Container) -> Hashable:
        return None

    def get_labels(self, value: Container) -> tuple[AxisLabel, ...]:
        return ()

    def get_time_zone(self, value: Container) -> str | None:
        return None

    def is_categorical(self, value: Container) -> bool:
        """Whether a predictor becomes indicator columns."""
        return False

    def get_declared_levels(self, value: Container) -> np.ndarray | None:
        return None

    def is_lazy(self, value: Container) -> bool:
        return False

    def is_on_device(self, value: Container) -> bool:
        return False

    def is_streamed(self, table: Container) -> bool:
        """Whether the table is read in batches."""
        return False

    def is_in_memory(self, value: Container) -> bool:
        """Whether the value, and any column of it, can be converted at once."""
        return not (self.is_lazy(value) or self.is_streamed(value))

    def is_replayable(self, table: Container) -> bool:
        return True

    def iterate_batches(self, table: Container, names: Sequence[Hashable]) -> Iterator[Container]:
        """Tables in memory with the named columns. There is at least one, which may be empty."""
        raise TypeError(f"{type(self).__name__} has no tables that are read in batches")

    def collect(self, table: Container, names: Sequence[Hashable]) -> Container:
        raise TypeError(f"{type(self).__name__} has no tables that are read in batches")

    def copy_batch(self, table: Container, names: Sequence[Hashable]) -> Container:
        """A copy of the named columns for `join_batches`, or None if it is not worth making."""
        return None

    def join_batches(self, batches: Sequence[Container]) -> Container:
        raise TypeError(f"{type(self).__name__} has no tables that are read in batches")

    def restore_container(self, template: Container, values: np.ndarray) -> Container:
        """Float values in the container of `template`, with its labels and its missing values."""
        return values

    def has_integer_keys(self, value: Container) -> bool:
        return getattr(getattr(value, "dtype", None), "kind", "O") in "iu"

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        return factorize_numbers(self.convert_column(name, value), thread_count)


def factorize_numbers(column: Column, thread_count: int, dtype: str | None = None) -> Factor:
    column = column.read_all_rows()
    factor = factorize_array(column.name, np.asarray(column.values, dtype), thread_count)
    if column.mask is not None:
        np.copyto(
            factor.codes,
            MASKED_CODE if column.mask_role == "masked" else MISSING_CODE,
            where=column.mask,
        )
    return factor


class _ColumnStack:
    """Columns that slice like one 2-D array."""

    ndim = 2

    def __init__(self, columns: list[Column]) -> None:
        self.columns, self.shape = columns, (*columns[0].shape, len(columns))

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        columns = self.columns[key[1] if key[1:] else slice(None)]
        return np.stack([join_parts(*column.read_rows(key[0]).to_floats()) for column in columns]).T


def stack_columns(name: str, columns: list[Column]) -> Column:
    if not columns:
        raise ValueError(f"{name} has no columns")
    reject_device("a list or a table as one array", *columns)
    for column in columns:
        if len(column.shape) != 1 or column.shape != columns[0].shape:
            raise ValueError(
                f"the columns of {name} must be one-dimensional and have the same length"
            )
        if conflict := find_conflict(columns[0].predictor, column.predictor):
            raise TypeError(f"{name} mixes columns of {conflict[0]} and {conflict[1]}")
    stack = create_deferred_column(name, _ColumnStack(columns), keep_values, columns[0].predictor)
    stack.table_columns = columns
    stack.has_masked_nan = any(column.mask_role == "masked" for column in columns)
    return stack


def convert_table(adapter: Adapter, name: str, table: Container) -> Column:
    columns = adapter.list_table_columns(table)
    return stack_columns(
        name, [adapter.convert_column(f"{name}[{key!r}]", values) for key, values in columns]
    )
