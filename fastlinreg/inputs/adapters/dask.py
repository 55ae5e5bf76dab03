"""dask collections, which are read one chunk at a time and never loaded whole."""

from collections.abc import Hashable

from ..column import Column, Container
from ..factorize import Factor
from .protocol import Adapter


def _create_load_error(name: str) -> TypeError:
    return TypeError(
        f"{name} is a dask collection, which this function would have to load whole: "
        "call .compute() first if it fits in memory"
    )


class DaskAdapter(Adapter):
    def convert_column(self, name: str, value: Container) -> Column:
        raise _create_load_error(name)

    def get_column_names(self, value: Container) -> list[Hashable] | None:
        return list(value.columns) if hasattr(value, "map_partitions") and value.ndim == 2 else None

    def get_name(self, value: Container) -> Hashable:
        return value.name if hasattr(value, "map_partitions") and value.ndim == 1 else None

    def is_lazy(self, value: Container) -> bool:
        return True

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        raise _create_load_error(name)


ADAPTER = DaskAdapter()
