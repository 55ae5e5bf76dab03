"""The merge kernel: several stored states into one for each fit, which it stores or solves."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_cases, emit_if, emit_range
from ...codegen.memory import Variable, gather
from ...codegen.values import (
    INTEGER,
    Value,
    get_lane_count,
    get_lane_indices,
    maximum,
    minimum,
)
from ...formulas.state import GramState, merge_states
from ...model import ModelShape
from .scatter import TableLayout, load_entries
from .scheduler import Kernel
from .sink import StateSink

T = TypeVar("T")


class MergeVariant(NamedTuple):
    """`source` is "states", or the scatter kernel's "table" or "weighted table".

    `decay` is "parts" if each part is multiplied by its factor. It is "total" if the total is,
    before the part is added. A negative factor then clears the total.
    """

    shape: ModelShape
    precision: int
    source: str = "states"
    decay: str = ""


class MergeArguments(NamedTuple, Generic[T]):
    """Strides are in bytes. If `indices` is not 0, it has shape (part_count, fit_count) and gives
    each part's index in units of `fit_stride`, or -1 for an empty part. `factors` has the same
    shape. With `stores_each`, the total before part k is stored as fit `k * fit_count + i`."""

    fit_count: T
    fits_per_task: T
    part_count: T
    parts: T
    slot_stride: T
    part_stride: T
    fit_stride: T
    indices: T
    factors: T
    stores_each: T


def load_states(state: GramState, address: Value, slot_stride: Value, offsets: Value) -> None:
    for slot in state.iterate_slots():
        state.slots[slot] = gather(address + slot * slot_stride, offsets)


def _emit_merge(
    variant: MergeVariant, arguments: MergeArguments[Value], tail: Value, task: Value
) -> Value:
    sink, flags = StateSink(variant.shape, tail), Variable(0)
    total, part = (GramState(sink.layout, variant.precision) for _ in range(2))
    start = task * arguments.fits_per_task
    stop = minimum(start + arguments.fits_per_task, arguments.fit_count)
    for first in emit_range(start, stop, get_lane_count()):
        fits = minimum(get_lane_indices() + first, stop - 1)
        total.clear()
        for index in emit_range(0, arguments.part_count):
            positions, address = Variable(fits), arguments.parts + index * arguments.part_stride
            with emit_if(arguments.indices != 0):
                row = arguments.indices + index * arguments.fit_count * 8
                positions.value = gather(row, fits * 8, INTEGER)
            with emit_if(positions.value >= 0):
                offsets = maximum(positions.value, 0) * arguments.fit_stride
                if variant.source == "states":
                    load_states(part, address, arguments.slot_stride, offsets)
                    with emit_if(positions.value < 0):
                        part.clear_where(positions.value < 0)
                else:
                    table = TableLayout(sink.layout, variant.source != "table", get_lane_count())
                    load_entries(part, table, address, offsets)
                with emit_if(arguments.stores_each != 0):
                    sink.store_state(total, index * arguments.fit_count + first, stop - first)
                if variant.decay:
                    factor = gather(arguments.factors + index * arguments.fit_count * 8, fits * 8)
                    (total if variant.decay == "total" else part).apply_decay(factor)
                    total.clear_where(factor < 0.0)
                for has_rows in emit_cases(~total.is_empty):
                    if has_rows:
                        merge_states(total, part)
                    else:
                        total.copy_from(part)
        with emit_if(arguments.stores_each == 0):
            flags.value |= sink.send(total, first, stop - first)
    return flags.value


MERGE = Kernel[MergeVariant](_emit_merge, MergeArguments)
