"""The kernels that merge and solve stored states. Arrays of states have a row for each slot."""

from typing import Generic, NamedTuple, TypeVar

from ...codegen.memory import load, store
from ...codegen.values import Value
from ...formulas.solution import solve_into
from ...formulas.solver_spec import SolverVariant
from ...formulas.state import GramState, create_layout, merge_states
from ...model import ModelShape
from .ptx import Kernel
from .segments import Partition, locate_segment

T = TypeVar("T")


def load_state(state: GramState, address: Value, stride: Value) -> None:
    for slot in state.iterate_slots():
        state.slots[slot] = load(address + slot * stride)


def store_state(state: GramState, address: Value, stride: Value) -> None:
    for slot in state.iterate_slots():
        store(address + slot * stride, state.slots[slot])


class MergeVariant(NamedTuple):
    shape: ModelShape
    precision: int


class MergeArguments(NamedTuple, Generic[T]):
    """Element k of fit i is state `i * fit_step + k * element_step` of `parts`."""

    parts: T
    part_stride: T
    fit_step: T
    element_step: T
    states: T
    state_stride: T


def _emit_merge(
    variant: MergeVariant,
    term_count: Value,
    item: Value,
    partition: Partition[Value],
    arguments: MergeArguments[Value],
) -> int:
    layout, segment = create_layout(variant.shape, term_count), locate_segment(partition, item)
    total, part = (GramState(layout, variant.precision) for _ in range(2))
    total.clear()
    for element in segment.iterate_elements():
        index = segment.fit * arguments.fit_step + element * arguments.element_step
        load_state(part, arguments.parts + index * 8, arguments.part_stride)
        merge_states(total, part)
    store_state(total, arguments.states + item * 8, arguments.state_stride)
    return 0


MERGE = Kernel[MergeVariant](_emit_merge, Partition, MergeArguments)


class SolveArguments(NamedTuple, Generic[T]):
    states: T
    options: T
    solutions: T
    stride: T


def _emit_solve(
    variant: SolverVariant, term_count: Value, item: Value, arguments: SolveArguments[Value]
) -> Value:
    state = GramState(create_layout(variant.shape, term_count), variant.precision)
    load_state(state, arguments.states + item * 8, arguments.stride)
    address = arguments.solutions + item * 8
    return solve_into(
        variant,
        state,
        arguments.options,
        lambda slot, value: store(address + slot * arguments.stride, value),
    )


SOLVE = Kernel[SolverVariant](_emit_solve, SolveArguments)
