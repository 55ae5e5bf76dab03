"""polars Series and DataFrames."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import polars as pl

from ...model import DATE, DURATION, Predictor
from ..column import EXACT_NUMBER, FLOAT64_NUMBER, Column, Container, create_deferred_column
from ..factorize import (
    Factor,
    create_ordered_factor,
    describe_fixed_keys,
    factorize_array,
    factorize_objects,
    hash_keys,
    rank_keys,
)
from ..objects import convert_objects, create_dtype_error
from ..time_zones import get_zone_name
from . import convert_column
from .arrow_stream import describe_text_keys
from .protocol import BATCH_ROWS, Adapter, convert_table, factorize_numbers

_OBJECT_TYPES = ("Decimal", "Int128", "UInt128", "Float16", "Null", "Object")
_MAX_PYTHON_KEYS = 256  # Sorting these costs less than the two further queries.
_MIN_FILLED_ROWS = 2**13  # From here, filling nulls is faster than `to_numpy`'s own handling.


def _convert_rows(series: pl.Series) -> tuple[np.ndarray, np.ndarray | None]:
    if series.null_count() and series.dtype.is_float() and len(series) > _MIN_FILLED_ROWS:
        return series.fill_null(np.nan).to_numpy(), None
    if series.null_count() and not (series.dtype.is_float() or series.dtype.is_temporal()):
        return series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy()
    return series.to_numpy(), None


class PolarsAdapter(Adapter):
    def describe_series(self, name: str, series: pl.Series) -> Predictor:
        dtype = type(series.dtype)
        if dtype.is_float():
            return FLOAT64_NUMBER if dtype is pl.Float64 else Predictor(rounding=2.0**-24)
        if dtype.is_integer() or dtype is pl.Boolean:
            return EXACT_NUMBER
        if dtype in (pl.Date, pl.Datetime, pl.Duration):
            return Predictor(
                DURATION if dtype is pl.Duration else DATE, time_zone=self.get_time_zone(series)
            )
        raise create_dtype_error(name, series.dtype, dtype is pl.String)

    def convert_column(self, name: str, value: Container) -> Column:
        if isinstance(value, pl.DataFrame):
            return convert_table(self, name, value)
        if not isinstance(value, pl.Series):
            raise create_dtype_error(name, type(value).__name__)
        dtype = type(value.dtype)
        if dtype.__name__ in _OBJECT_TYPES:
            return create_deferred_column(
                name, value, lambda s: convert_objects(name, FLOAT64_NUMBER, s.to_list())
            )
        predictor, needs_copy = (
            self.describe_series(name, value),
            dtype in (pl.Date, pl.Boolean) or value.null_count(),
        )
        if not needs_copy and value.n_chunks() == 1:
            column = convert_column(name, value.to_numpy())
        else:
            column = create_deferred_column(name, value, _convert_rows)
            column.chunk_boundaries = None if needs_copy else np.cumsum(value.chunk_lengths())
        column.predictor = predictor
        return column

    def get_column_names(self, value: Container) -> list[Hashable] | None:
        if isinstance(value, pl.LazyFrame):
            return list(value.collect_schema())
        return list(value.columns) if isinstance(value, pl.DataFrame) else None

    def is_streamed(self, table: Container) -> bool:
        return isinstance(table, pl.LazyFrame)

    def iterate_batches(self, table: Container, names: Sequence[Hashable]) -> Iterator[Container]:
        selected = table.select(pl.selectors.by_name(names))
        yield pl.DataFrame(schema=selected.collect_schema())
        yield from selected.collect_batches(chunk_size=BATCH_ROWS)

    def collect(self, table: Container, names: Sequence[Hashable]) -> Container:
        return table.select(pl.selectors.by_name(names)).collect()

    def restore_container(self, template: Container, values: np.ndarray) -> Container:
        if isinstance(template, pl.DataFrame):
            return pl.DataFrame(list(map(self.restore_container, template.get_columns(), values.T)))
        series = pl.Series(template.name, values)
        return series.set(template.is_null(), None) if template.null_count() else series

    def get_name(self, value: Container) -> Hashable:
        return value.name or None if isinstance(value, pl.Series) else None

    def get_time_zone(self, value: Container) -> str | None:
        return get_zone_name(getattr(value.dtype, "time_zone", None))

    def is_categorical(self, value: Container) -> bool:
        return isinstance(value, pl.Series) and value.dtype in (pl.String, pl.Categorical, pl.Enum)

    def get_declared_levels(self, value: Container) -> np.ndarray | None:
        return value.dtype.categories.to_numpy() if value.dtype == pl.Enum else None

    def has_integer_keys(self, value: Container) -> bool:
        return value.dtype.is_integer() and type(value.dtype).__name__ not in _OBJECT_TYPES

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        if value.dtype == pl.Time or type(value.dtype).__name__ in _OBJECT_TYPES:
            return factorize_objects(name, value.to_list())
        if value.dtype == pl.Date:
            return factorize_array(name, value.to_numpy(), thread_count)
        if value.dtype in (pl.Categorical, pl.Enum):
            physical = value.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
            source = describe_fixed_keys(physical)
            codes, first_rows = hash_keys(
                source, lambda rows: describe_fixed_keys(physical[rows]), thread_count
            )
        elif value.dtype in (pl.String, pl.Binary):
            source = describe_text_keys(value)
            codes, first_rows = hash_keys(
                source, lambda rows: describe_text_keys(value.gather(rows)), thread_count
            )
        else:
            return factorize_numbers(self.convert_column(name, value), thread_count)
        distinct = value.gather(first_rows)
        distinct = distinct.cast(pl.String) if value.dtype == pl.Categorical else distinct
        if len(distinct) <= _MAX_PYTHON_KEYS and value.dtype != pl.Enum:
            return rank_keys(name, codes, np.array(distinct.to_list(), object))
        order = distinct.arg_sort(nulls_last=True).to_numpy()
        keys = distinct.gather(order[: len(order) - distinct.null_count()]).to_numpy()
        return create_ordered_factor(codes, order, keys)._replace(
            is_declared=value.dtype == pl.Enum
        )


ADAPTER = PolarsAdapter()
