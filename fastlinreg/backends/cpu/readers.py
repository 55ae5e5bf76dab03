"""Readers convert a tile of any array to float64 vectors, so that no kernel depends on a dtype.

Kernels call them by address. Each writes a buffer of high parts and, if the request has one, a
buffer of low parts. Dates become nanoseconds.
"""

from __future__ import annotations

from collections.abc import Callable
from math import nan
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ...codegen.control import emit_cases, emit_if, emit_range
from ...codegen.expansion import Expansion
from ...codegen.memory import Variable, gather, load_vector, prefetch, store
from ...codegen.values import (
    INTEGER,
    Value,
    broadcast,
    compute_power_of_two,
    convert_to_value,
    get_lane_count,
    get_lane_indices,
    minimum,
    transpose,
    where,
)
from ...errors import MASKED_NAN_BITS
from ...formulas.elements import (
    COUNTER,
    PAIR,
    convert_counter,
    convert_elements,
    get_element_type,
    has_low_part,
)
from .jit import Function
from .scheduler import load_arguments

T = TypeVar("T")


class ReaderVariant(NamedTuple):
    """`role` is "values" or "codes", or for a mask "missing" or "masked"."""

    dtype: str
    role: str


class ArrayDescriptor(NamedTuple, Generic[T]):
    """Strides are in bytes. A column descriptor is this for the values, then this for the mask.

    `reader` is 0 for an absent mask. Values are divided by `2**exponent`. `is_direct` says that
    they are float64 and need no reader.
    """

    reader: T
    address: T
    row_stride: T
    series_stride: T
    exponent: T
    is_direct: T


class ReadRequest(NamedTuple, Generic[T]):
    """Read `step_count` vectors, of which the last has `last_lane_count` lanes and others
    `lane_count`. The remaining lanes repeat the last element, so that nothing outside is read."""

    address: T
    step_stride: T
    lane_stride: T
    step_count: T
    lane_count: T
    last_lane_count: T
    exponent: T
    high: T
    low: T


ARRAY_DESCRIPTOR_SIZE = len(ArrayDescriptor._fields)
DESCRIPTOR_SIZE = 2 * ARRAY_DESCRIPTOR_SIZE


def get_masked_nan() -> Value:
    return convert_to_value(MASKED_NAN_BITS).from_bits()


def _convert_elements(variant: ReaderVariant, dtype: np.dtype, raw: Value) -> Expansion:
    if variant.role == "codes":
        return Expansion([raw.cast("zext" if dtype.kind == "u" else "sext", INTEGER).from_bits()])
    return convert_elements(dtype, raw)


class _Reader:
    def __init__(self, variant: ReaderVariant, request: ReadRequest[Value]) -> None:
        self.variant, self.request = variant, request
        self.dtype = np.dtype("int64" if variant.dtype == COUNTER else variant.dtype)
        self.element = get_element_type(self.dtype)
        self.vector_bytes = 8 * get_lane_count()

    def load_adjacent(self, address: Value) -> Expansion:
        return _convert_elements(self.variant, self.dtype, load_vector(address, self.element))

    def load_strided(self, address: Value, offsets: Value) -> Expansion:
        if self.variant.dtype == COUNTER:
            return convert_counter(address + offsets)
        if self.variant.dtype == PAIR:
            return Expansion([gather(address + skip, offsets) for skip in (0, 8)])
        return _convert_elements(self.variant, self.dtype, gather(address, offsets, self.element))

    def write(self, step: Value, number: Expansion) -> None:
        high, role = self.request.high + step * self.vector_bytes, self.variant.role
        if role in ("missing", "masked"):
            marker = get_masked_nan() if role == "masked" else nan
            return store(high, where(number.high != 0.0, marker, load_vector(high)))
        if number.limbs[1:]:  # Without a buffer for it, the high part overwrites it.
            low = where(self.request.low == 0, self.request.high, self.request.low)
            store(low + step * self.vector_bytes, number.limbs[1])
        store(high, number.high)

    def read_steps(
        self, start: Value, stop: Value, load_step: Callable[[Value], Expansion]
    ) -> None:
        for step in emit_range(start, stop):
            self.write(step, load_step(self.request.address + step * self.request.step_stride))

    def read_transposed(self, stop: Value) -> None:
        """Each lane is contiguous. The prefetch is of the same rows in the next lanes."""
        request, count, size = self.request, get_lane_count(), self.dtype.itemsize
        for step in emit_range(0, stop, count):
            addresses = [
                request.address + step * size + request.lane_stride * i for i in range(count)
            ]
            for address in addresses:
                prefetch(address + request.lane_stride * count)
            lanes = [self.load_adjacent(address).limbs for address in addresses]
            for offset, limbs in enumerate(zip(*map(transpose, zip(*lanes)))):
                self.write(step + offset, Expansion(limbs))

    def read(self) -> None:
        request, count, size = self.request, get_lane_count(), self.dtype.itemsize
        full_count = request.step_count - where(request.last_lane_count < request.lane_count, 1, 0)
        done, is_full = Variable(0), request.lane_count == count
        if self.variant.dtype not in (COUNTER, PAIR):
            with emit_if(is_full & (request.lane_stride == size)):
                self.read_steps(done.value, full_count, self.load_adjacent)
                done.value = full_count
            with emit_if(is_full & (request.step_stride == size) & (done.value == 0)):
                done.value = full_count & -count
                self.read_transposed(done.value)
        for part in emit_range(0, 2):
            lane_count = where(part == 0, request.lane_count, request.last_lane_count)
            offsets = minimum(get_lane_indices(), lane_count - 1) * request.lane_stride
            stop = where(part == 0, full_count, request.step_count)
            self.read_steps(done.value, stop, lambda at: self.load_strided(at, offsets))  # noqa: B023
            done.value = stop

    def finish(self) -> None:
        """Write the low parts that the dtype lacks, and apply the exponent."""
        request = self.request
        byte_count = request.step_count * self.vector_bytes
        if not has_low_part(self.dtype) or self.variant.dtype == COUNTER:
            with emit_if(request.low != 0):
                for offset in emit_range(0, byte_count, self.vector_bytes):
                    store(request.low + offset, broadcast(0.0))
        with emit_if(request.exponent != 0):
            scale = compute_power_of_two((-request.exponent).to_float())
            for has_low in emit_cases(request.low != 0):
                for offset in emit_range(0, byte_count, self.vector_bytes):
                    for buffer in (request.high, request.low)[: 1 + has_low]:
                        store(buffer + offset, load_vector(buffer + offset) * scale)


def _emit_reader(variant: ReaderVariant, request_address: Value, _: Value) -> int:
    reader = _Reader(variant, load_arguments(ReadRequest[Value], request_address))
    reader.read()
    if variant.role == "values":
        reader.finish()
    return 0


READER = Function(_emit_reader, "reader")
