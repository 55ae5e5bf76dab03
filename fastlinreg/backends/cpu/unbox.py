"""Reads the Python floats of a tuple, several times as fast as the standard library does.

The tuple keeps its items alive and both are immutable, so the kernel needs no GIL. CPython's object
header ends with the type, and the value of a float follows it.
"""

from typing import NamedTuple

import numpy as np

from ...codegen.control import emit_range
from ...codegen.memory import Variable, load, load_integer, store
from ...codegen.values import Value, where
from .scheduler import Kernel, get_address, run_tasks

_HEADER_BYTES = object.__basicsize__


class _UnboxArguments(NamedTuple):
    item_count: Value
    items: Value
    float_type: Value
    values: Value


def _emit_unbox(_: None, arguments: _UnboxArguments, __: Value, ___: Value) -> Value:
    is_other = Variable(False)
    for index in emit_range(0, arguments.item_count):
        item = load_integer(arguments.items, index)
        is_float = load_integer(item + (_HEADER_BYTES - 8)) == arguments.float_type
        is_other.value |= ~is_float
        store(arguments.values + index * 8, load(where(is_float, item + _HEADER_BYTES, item)))
    return is_other.value.to_integer()


_UNBOX = Kernel[None](_emit_unbox, _UnboxArguments)


def unbox_floats(items: tuple[object, ...]) -> np.ndarray | None:
    """None unless the type of every item is exactly `float`."""
    values = np.empty(len(items))
    arguments = len(items), id(items) + tuple.__basicsize__, id(float), get_address(values)
    return None if run_tasks(_UNBOX[None], arguments, 1) else values
