"""pandas: NumPy-backed, nullable, Arrow-backed, categorical, sparse, zoned and period columns."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ...model import DATE, Predictor
from ..column import AxisLabel, Column, Container, create_deferred_column
from ..factorize import Factor, rank_keys
from ..objects import convert_objects, describe_first_item
from ..time_zones import get_zone_name
from . import convert_column, get_adapter
from .builtins import ADAPTER as BUILTINS
from .builtins import convert_sequence
from .numpy import convert_array, describe_dtype, starts_with_text
from .protocol import Adapter, convert_table, factorize_numbers

_NULLABLE_ARRAYS = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def get_index_values(index: pd.Index) -> np.ndarray:
    """A copy. Dates with a time zone are in UTC."""
    if isinstance(index.dtype, pd.CategoricalDtype) and not index.hasnans:
        return get_index_values(index.categories)[index.codes]
    if isinstance(index.dtype, pd.DatetimeTZDtype):
        index = index.tz_convert(None)
    if isinstance(index.dtype, np.dtype) or (index.dtype.kind in "biuf" and not index.hasnans):
        return np.array(index)
    return index.to_numpy(object, na_value=None, copy=True)


def _get_array(value: Container) -> Container:
    return getattr(value, "array", value)


def _convert_extension_array(name: str, array: Container) -> Column:
    dtype = array.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        column = convert_array(name, array.to_numpy(f"datetime64[{dtype.unit}]"))
        return column.replace(predictor=Predictor(DATE, time_zone=get_zone_name(dtype.tz)))
    if isinstance(dtype, pd.ArrowDtype):
        return convert_column(name, array.__arrow_array__())
    if isinstance(dtype, pd.PeriodDtype):
        return create_deferred_column(
            name, array, lambda a: (a.to_timestamp().to_numpy(), None), Predictor(DATE)
        )
    if isinstance(array, _NULLABLE_ARRAYS):  # The public route to the values is a copy.
        return convert_array(name, array._data).replace(mask=array._mask)
    if isinstance(dtype, pd.SparseDtype) and dtype.subtype.kind == "b":
        return create_deferred_column(
            name, array, lambda a: (np.asarray(a, float), None), describe_dtype(dtype.subtype)
        )
    predictor = describe_first_item(name, array)
    return create_deferred_column(
        name, array, lambda a: convert_objects(name, predictor, list(a)), predictor
    )


class PandasAdapter(Adapter):
    def convert_column(self, name: str, value: Container) -> Column:
        if isinstance(value, pd.RangeIndex):
            return convert_sequence(name, range(value.start, value.stop, value.step))
        if not hasattr(value, "__len__"):
            return BUILTINS.convert_column(name, value)
        if isinstance(value, pd.DataFrame):
            matrix = self.get_matrix(value)
            column = (
                convert_table(self, name, value) if matrix is None else convert_array(name, matrix)
            )
        elif isinstance(value.dtype, np.dtype):
            column = convert_column(name, np.asarray(getattr(value, "values", value)))
        else:
            column = _convert_extension_array(name, _get_array(value))
        column.labels = self.get_labels(value)
        return column

    def get_column_names(self, value: Container) -> list[Hashable] | None:
        return value.columns.tolist() if isinstance(value, pd.DataFrame) else None

    def view_table_column(self, table: Container, name: Hashable) -> Column | None:
        try:
            position = table.columns.get_loc(name)
        except (AttributeError, KeyError):
            return None
        # Making a Series costs several times as much as a short fit.
        values = table._mgr.iget_values(position) if type(position) is int else None
        if type(values) is not np.ndarray or values.dtype.kind not in "biuf":
            return None
        column = convert_column(str(name), values)
        column.labels = (AxisLabel(table.index),)
        return column

    def list_table_columns(self, table: Container) -> list[tuple[Hashable, Container]]:
        return list(table.items())

    def get_matrix(self, table: Container) -> np.ndarray | None:
        if not isinstance(table, pd.DataFrame) or table._mgr.nblocks != 1:
            return None
        values = table._mgr.blocks[0].values  # The public route cannot tell a view from a copy.
        return (
            table.to_numpy() if type(values) is np.ndarray and values.dtype.kind in "biuf" else None
        )

    def get_name(self, value: Container) -> Hashable:
        return value.name if isinstance(value, pd.Series | pd.Index) else None

    def get_labels(self, value: Container) -> tuple[AxisLabel, ...]:
        if isinstance(value, pd.Series):
            return (AxisLabel(value.index),)
        return (
            (AxisLabel(value.index), AxisLabel(value.columns))
            if isinstance(value, pd.DataFrame)
            else ()
        )

    def get_time_zone(self, value: Container) -> str | None:
        dtype = getattr(
            value.dtype, "pyarrow_dtype", getattr(value.dtype, "categories", value.dtype)
        )
        return get_zone_name(getattr(dtype, "tz", None))

    def restore_container(self, template: Container, values: np.ndarray) -> Container:
        if isinstance(template, pd.DataFrame):
            return pd.DataFrame(values, template.index, template.columns, copy=False)
        is_nullable = getattr(template.dtype, "na_value", None) is pd.NA
        array = pd.array(values, "Float64") if is_nullable else values
        if isinstance(template, pd.Series):
            return pd.Series(array, template.index, name=template.name, copy=False)
        return pd.Index(array, name=template.name) if isinstance(template, pd.Index) else array

    def is_categorical(self, value: Container) -> bool:
        if not hasattr(value, "dtype"):
            return False
        if isinstance(value.dtype, pd.ArrowDtype):
            array = _get_array(value).__arrow_array__()
            return get_adapter(array).is_categorical(array)
        is_text = value.dtype == object and starts_with_text(value)
        return is_text or isinstance(value.dtype, pd.CategoricalDtype | pd.StringDtype)

    def get_declared_levels(self, value: Container) -> np.ndarray | None:
        is_declared = isinstance(value.dtype, pd.CategoricalDtype)
        return get_index_values(value.dtype.categories) if is_declared else None

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        array = _get_array(value)
        if isinstance(array, pd.Categorical):
            is_in_order = array.ordered or array.categories.is_monotonic_increasing
            factor = rank_keys(name, array.codes, get_index_values(array.categories), is_in_order)
            return factor._replace(is_declared=array.ordered)
        if isinstance(array, pd.arrays.ArrowExtensionArray):
            return get_adapter(array := array.__arrow_array__()).factorize(
                name, array, thread_count
            )
        if isinstance(array, pd.arrays.SparseArray):
            return BUILTINS.factorize(name, array.to_dense(), thread_count)
        if array.dtype.kind in "biufMm":
            return factorize_numbers(self.convert_column(name, value), thread_count)
        codes, values = pd.factorize(value)
        return rank_keys(name, codes, np.asarray(values, object))


ADAPTER = PandasAdapter()
