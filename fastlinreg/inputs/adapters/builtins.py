"""Python's own scalars, sequences, iterators and mappings, and anything that NumPy converts."""

from collections.abc import Hashable, Iterator, KeysView, Mapping, Sequence, ValuesView
from functools import partial

import numpy as np

from ..column import EXACT_NUMBER, FLOAT64_NUMBER, Column, Container, create_deferred_column
from ..factorize import Factor, factorize_objects
from ..objects import convert_objects, describe_first_item, describe_item, is_missing
from . import convert_column, is_lazy
from .numpy import ADAPTER as NUMPY
from .numpy import convert_array, starts_with_text
from .protocol import Adapter, stack_columns

_SEQUENCES = (list, tuple, range)
_ITERABLES = (Iterator, KeysView, ValuesView)


def convert_sequence(name: str, items: Sequence[Container]) -> Column:
    if type(items) is range and max(abs(items.start), abs(items.stop), abs(items.step)) < 2**50:
        return Column(name, items, (len(items),)).replace(predictor=EXACT_NUMBER)
    if not items or type(items[0]) in (float, int):
        predictor = FLOAT64_NUMBER
    elif isinstance(items[0], _SEQUENCES) or getattr(items[0], "shape", None):
        return _convert_nested(name, items)
    else:
        predictor = describe_first_item(name, items)
    return create_deferred_column(name, items, partial(convert_objects, name, predictor), predictor)


def _convert_nested(name: str, items: Sequence[Container]) -> Column:
    if len({len(item) if hasattr(item, "__len__") else -1 for item in items}) > 1:
        raise ValueError(f"{name} has rows of unequal lengths")
    if isinstance(items[0], list | tuple) and not any(map(np.ma.isMaskedArray, items)):
        try:
            return convert_array(name, np.array(items, dtype=object).reshape(np.shape(items)))
        except ValueError:
            raise ValueError(f"{name} has rows of unequal lengths") from None
    rows = [convert_column(f"{name}[{index}]", item) for index, item in enumerate(items)]
    first = stack_columns(name, [row.rearrange(np.ravel) for row in rows])
    return first.rearrange(lambda values: values.T.reshape(len(rows), *rows[0].shape))


class BuiltinsAdapter(Adapter):
    def convert_column(self, name: str, value: Container) -> Column:
        if isinstance(value, _SEQUENCES):
            return convert_sequence(name, value)
        if isinstance(value, _ITERABLES):
            return convert_sequence(name, list(value))
        if isinstance(value, str):
            raise TypeError(f"{name} is the text {value!r}: to name a column, pass data= as well")
        array = np.asanyarray(value)
        if array.dtype.kind in "OS" and array.ndim == 0 and not is_missing(value):
            describe_item(name, value)
        return NUMPY.convert_column(name, array)

    def get_column_names(self, value: Container) -> list[Hashable] | None:
        return list(value) if isinstance(value, Mapping) else None

    def is_in_memory(self, value: Container) -> bool:
        if isinstance(value, Mapping):
            return not any(map(is_lazy, value.values()))
        return not hasattr(value, "__arrow_c_stream__")

    def is_categorical(self, value: Container) -> bool:
        return isinstance(value, str) or (
            isinstance(value, list | tuple) and starts_with_text(value)
        )

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        if isinstance(value, _SEQUENCES + _ITERABLES):
            return factorize_objects(name, list(value))
        return NUMPY.factorize(name, np.asanyarray(value), thread_count)


ADAPTER = BuiltinsAdapter()
