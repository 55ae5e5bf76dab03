"""One adapter for each container library. An adapter is imported when its library is first seen."""

from collections.abc import Callable, Hashable
from functools import cache
from importlib import import_module

import numpy as np

from ...extras import import_extra
from ..column import FLOAT64, Column, Container
from .protocol import Adapter

_MODULES = {"pandas": "pandas", "polars": "polars", "pyarrow": "arrow", "xarray": "xarray"}
_MODULES |= {"dask": "dask", "scipy": "sparse", "pint": "pint"}
_MODULES |= {"duckdb": "duckdb", "_duckdb": "duckdb"}
_TENSOR_PROTOCOLS = ("__dlpack_device__", "__cuda_array_interface__")


def _find_adapter(container_type: type) -> Adapter:
    libraries = (base.__module__.partition(".")[0] for base in container_type.__mro__)
    is_tensor = any(hasattr(container_type, name) for name in _TENSOR_PROTOCOLS)
    is_numpy = issubclass(container_type, np.ndarray | np.generic)
    default = "numpy" if is_numpy else "tensors" if is_tensor else "builtins"
    module = next((_MODULES[name] for name in libraries if name in _MODULES), default)
    return import_module(f"{__name__}.{module}").ADAPTER


_get_type_adapter: Callable[[type], Adapter] = cache(_find_adapter)


def get_adapter(value: Container) -> Adapter:
    return _get_type_adapter(type(value))


def convert_column(name: str, value: Container) -> Column:
    if type(value) is np.ndarray and value.dtype is FLOAT64:
        return Column(name, value, value.shape)
    return value if type(value) is Column else get_adapter(value).convert_column(name, value)


def get_column_names(value: Container) -> list[Hashable] | None:
    """None for anything but a table."""
    return get_adapter(value).get_column_names(value)


def open_stream(data: Container) -> Container:
    """An Arrow reader for an Arrow stream of a library that has no adapter, or else `data`."""
    if hasattr(data, "__arrow_c_stream__") and get_column_names(data) is None:
        return import_extra("pyarrow", "arrow").RecordBatchReader.from_stream(data)
    return data


def is_lazy(value: Container) -> bool:
    return get_adapter(value).is_lazy(value)
