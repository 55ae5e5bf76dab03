"""A queue of window states, and the function that solves them and writes their solutions.

A solve is one long chain of dependent operations. Taken apart from the running sums, several can
run side by side, which hides their latency.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_cases, emit_if, emit_range, iterate
from ...codegen.memory import Array, Variable, load, load_integer, load_vector, prefetch, store
from ...codegen.values import (
    INTEGER,
    Integer,
    Value,
    broadcast,
    get_lane_count,
    reduce_lanes,
    transpose,
    use_lane_count,
    where,
)
from ...formulas.solution import locate_solution_fields, solve_into
from ...formulas.state import GramState, Layout, create_layout
from ...formulas.windows import WindowVariant, apply_exponents, complete_state, iterate_sum_slots
from ...model import FAST, ORIGINS
from .jit import Function
from .scheduler import load_arguments
from .sink import OutputArguments, StateSink
from .tiles import get_vector_bytes, load_descriptor

T = TypeVar("T")


class _QueueRequest(NamedTuple, Generic[T]):
    """`states` has a run of `capacity` vectors for each slot, and then one of output addresses."""

    states: T
    capacity: T
    entry_count: T
    descriptors: T


def _write_results(
    results: Value,
    slot_count: Integer,
    targets: Value,
    request: _QueueRequest[Value],
    stride: Value,
) -> None:
    """Where each lane's rows are consecutive, a square of values is transposed and stored whole."""
    lane_count, vector_bytes = get_lane_count(), get_vector_bytes()
    square_bytes, run_bytes = lane_count * vector_bytes, request.capacity * vector_bytes
    for start in emit_range(0, request.entry_count * vector_bytes, square_bytes):
        addresses = [
            load_vector(targets + start + step * vector_bytes, INTEGER)
            for step in range(lane_count)
        ]
        is_scattered = reduce(
            or_, (address != addresses[0] + 8 * step for step, address in enumerate(addresses))
        )
        for is_ragged in emit_cases(is_scattered):
            for offset in emit_range(start, start + square_bytes, 8) if is_ragged else ():
                with emit_if((target := load_integer(targets + offset)) != 0):
                    for slot in iterate(0, slot_count):
                        store(target + slot * stride, load(results + slot * run_bytes + offset))
            for slot in () if is_ragged else emit_range(0, slot_count):
                values = [
                    load_vector(results + slot * run_bytes + start + step * vector_bytes)
                    for step in range(lane_count)
                ]
                for lane, rows in enumerate(transpose(values)):
                    store(target := addresses[0][lane] + slot * stride, rows)
                    prefetch(target + request.capacity * 8)


def _emit_window_solver(
    variant: WindowVariant, output_address: Value, request_address: Value
) -> Value:
    output, request = (
        load_arguments(OutputArguments[Value], output_address),
        load_arguments(_QueueRequest[Value], request_address),
    )
    layout, vector_bytes = (
        create_layout(variant.solver.shape, output.term_count),
        get_vector_bytes(),
    )
    run_bytes, slot_count = (
        request.capacity * vector_bytes,
        locate_solution_fields(variant.solver.fields, layout, variant.solver.is_mean)[1],
    )
    results, targets = (
        Array(slot_count, request.capacity).get_address(),
        request.states + layout.count_slots(FAST) * run_bytes,
    )
    with use_lane_count(get_lane_count() * (1 + variant.solver.is_closed_form)):
        state, flags = GramState(layout, FAST), Variable(broadcast(0))
        for offset in emit_range(0, request.entry_count * vector_bytes, get_vector_bytes()):
            state.clear()
            for slot in _iterate_queued_slots(variant, layout):
                state.slots[slot] = load_vector(request.states + slot * run_bytes + offset)
            complete_state(variant, state)
            if variant.solver.has_exponents:
                apply_exponents(
                    variant, state, lambda i: load_descriptor(request.descriptors, i).exponent
                )

            def store_slot(slot: Integer, value: Value) -> None:
                store(results + slot * run_bytes + offset, broadcast(value))  # noqa: B023

            status = solve_into(variant.solver, state, output.solver_options, store_slot)
            flags.value |= where(load_vector(targets + offset, INTEGER) != 0, status, 0)
        combined = reduce_lanes(or_, flags.value)[0]
    _write_results(results, slot_count, targets, request, output.solution_stride)
    return combined


def _iterate_queued_slots(variant: WindowVariant, layout: Layout) -> Iterator[Integer]:
    yield from iterate_sum_slots(variant, layout)
    yield from iterate(ORIGINS, layout.exponents)


WINDOW_SOLVER = Function(_emit_window_solver, "window_solver")


class WindowQueue:
    def __init__(self, variant: WindowVariant, sink: StateSink, capacity: Value) -> None:
        self.variant, self.sink, self.capacity = variant, sink, capacity
        self.targets = sink.layout.count_slots(FAST) * capacity
        self.states = Array(self.targets + capacity)
        self.count, self.flags = Variable(0), Variable(0)

    def push(self, state: GramState, targets: Value) -> None:
        """`targets` has the address of each lane's first output slot, or 0."""
        for slot in _iterate_queued_slots(self.variant, state.layout):
            self.states[slot * self.capacity + self.count.value] = state.slots[slot]
        self.states[self.targets + self.count.value] = targets.from_bits()
        self.count.value += 1
        with emit_if(self.count.value == self.capacity, is_likely=False):
            self.flush()

    def flush(self) -> None:
        for entry in emit_range(self.count.value, self.capacity):
            self.states[self.targets + entry] = 0.0
        request = _QueueRequest(
            self.states.get_address(), self.capacity, self.count.value, self.sink.descriptors
        )
        self.flags.value |= self.sink.call_solver(request)
        self.count.value = 0
