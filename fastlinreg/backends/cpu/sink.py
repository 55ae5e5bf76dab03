"""What a kernel does with a finished state: it stores it, or calls the solver by address."""

from __future__ import annotations

from operator import or_
from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_cases, emit_if, emit_range
from ...codegen.memory import Array, Variable, call_address, store, store_masked
from ...codegen.values import (
    FLOAT,
    INTEGER,
    Integer,
    Value,
    get_lane_count,
    get_lane_indices,
    reduce_lanes,
    where,
)
from ...formulas.solution import locate_solution_fields, solve_into
from ...formulas.solver_spec import SolverVariant
from ...formulas.state import GramState, create_layout
from ...model import ModelShape
from .jit import Function
from .scheduler import load_arguments

T = TypeVar("T")


class OutputArguments(NamedTuple, Generic[T]):
    """Where a kernel sends its states: to `states`, to the solver, or to both. 0 means neither.

    Both arrays have one row for each slot and one column for each fit. Strides are in bytes.
    """

    term_count: T
    states: T
    state_stride: T
    solver: T
    solver_scratch_bytes: T
    solver_options: T
    solutions: T
    solution_stride: T


class _SolveRequest(NamedTuple, Generic[T]):
    state: T
    fit_index: T
    fit_count: T


def store_slots(
    slots: Array, slot_count: Integer, address: Value, stride: Value, lane_count: Value
) -> None:
    """Store the first `lane_count` lanes of each slot."""
    for is_full in emit_cases(lane_count >= get_lane_count()):
        for slot in emit_range(0, slot_count):
            if is_full:
                store(address + slot * stride, slots[slot])
            else:
                store_masked(address + slot * stride, slots[slot], get_lane_indices() < lane_count)


def _emit_solver(variant: SolverVariant, output_address: Value, request_address: Value) -> Value:
    output = load_arguments(OutputArguments[Value], output_address)
    request = load_arguments(_SolveRequest[Value], request_address)
    layout = create_layout(variant.shape, output.term_count)
    state = GramState(layout, variant.precision, Array.view(request.state))
    if variant.shape.term_count:  # A local copy stays in registers.
        state, stored = GramState(layout, variant.precision), state
        state.copy_from(stored)
    slot_count = locate_solution_fields(variant.fields, layout, variant.is_mean)[1]
    slots = Array(slot_count)
    status = solve_into(variant, state, output.solver_options, slots.__setitem__)
    address = output.solutions + request.fit_index * 8
    store_slots(slots, slot_count, address, output.solution_stride, request.fit_count)
    status = where(get_lane_indices() < request.fit_count, status, 0)
    return reduce_lanes(or_, status)[0]


SOLVER = Function(_emit_solver, "solver")


class StateSink:
    """Emits what the `OutputArguments` at `address` ask for. The descriptors follow them."""

    def __init__(self, shape: ModelShape, address: Value) -> None:
        self.output, self.address = load_arguments(OutputArguments[Value], address), address
        self.layout = create_layout(shape, self.output.term_count)
        self.descriptors = address + 8 * len(OutputArguments._fields)
        self._scratch = Array(self.output.solver_scratch_bytes >> 3, kind=FLOAT)

    def call_solver(self, request: tuple[Value, ...]) -> Value:
        block = Array(len(request), kind=INTEGER)
        for index, value in enumerate(request):
            block[index] = value
        scratch = self._scratch.get_address(), self.output.solver_scratch_bytes
        return call_address(self.output.solver, self.address, block.get_address(), *scratch)

    def store_state(self, state: GramState, fit_index: Value, fit_count: Value) -> None:
        slot_count, address = self.layout.count_slots(state.precision), self.output.states
        store_slots(
            state.slots, slot_count, address + fit_index * 8, self.output.state_stride, fit_count
        )

    def send(self, state: GramState, fit_index: Value, fit_count: Value) -> Value:
        """Return the error flags."""
        output, flags = self.output, Variable(0)
        if isinstance(self.layout.size, int):  # A copy, so that the original stays in registers.
            state, original = GramState(self.layout, state.precision), state
            state.copy_from(original)
        with emit_if(output.states != 0):
            self.store_state(state, fit_index, fit_count)
        with emit_if(output.solver != 0):
            flags.value = self.call_solver(
                _SolveRequest(state.slots.get_address(), fit_index, fit_count)
            )
        return flags.value
