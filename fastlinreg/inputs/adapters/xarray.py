"""xarray DataArrays, Datasets as tables, and CFTimeIndex."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from ..column import AxisLabel, Column, Container
from ..factorize import Factor
from ..objects import create_dtype_error
from . import convert_column, get_adapter, is_lazy
from .protocol import Adapter


def get_data(value: Container) -> Container:
    """The array of any library that a DataArray or a Variable wraps."""
    return np.asarray(value) if isinstance(value, xr.CFTimeIndex) else value.data


class XarrayAdapter(Adapter):
    def convert_column(self, name: str, value: Container) -> Column:
        if not isinstance(value, xr.DataArray | xr.Variable | xr.CFTimeIndex):
            raise create_dtype_error(name, type(value).__name__)
        return convert_column(name, get_data(value)).replace(labels=self.get_labels(value))

    def get_column_names(self, value: Container) -> list[Hashable] | None:
        return list(value.variables) if isinstance(value, xr.Dataset) else None

    def list_table_columns(self, table: Container) -> list[tuple[Hashable, Container]]:
        return list(table.data_vars.items())

    def get_name(self, value: Container) -> Hashable:
        return getattr(value, "name", None)

    def get_labels(self, value: Container) -> tuple[AxisLabel, ...]:
        indexes = getattr(value, "indexes", {})
        return tuple(AxisLabel(indexes.get(dim), dim) for dim in getattr(value, "dims", ()))

    def is_categorical(self, value: Container) -> bool:
        return get_adapter(data := get_data(value)).is_categorical(data)

    def restore_container(self, template: Container, values: np.ndarray) -> Container:
        restored = template.copy(
            deep=False, data=get_adapter(template.data).restore_container(template.data, values)
        )
        restored.encoding = {}  # A packing that suits y would clip its residuals.
        return restored

    def is_on_device(self, value: Container) -> bool:
        return get_adapter(data := get_data(value)).is_on_device(data)

    def is_lazy(self, value: Container) -> bool:
        if isinstance(value, xr.Dataset):
            return any(variable.chunks is not None for variable in value.variables.values())
        return getattr(value, "chunks", None) is not None and is_lazy(value.data)

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        return get_adapter(data := get_data(value)).factorize(name, data, thread_count)


ADAPTER = XarrayAdapter()
