"""Solves a state into the slots of a solution, and marks the fits that failed."""

from collections.abc import Callable
from typing import cast

from ..codegen.memory import load
from ..codegen.values import Integer, Value, convert_to_value, where
from ..errors import INEXACT, INEXACT_NAN_BITS, SINGULAR_NAN_BITS
from ..model import locate_fields
from .solve import solve_state
from .solver_spec import SolverOptions, SolverVariant
from .state import GramState, Layout


def locate_solution_fields(
    fields: tuple[str, ...], layout: Layout, is_mean: bool
) -> tuple[dict[str, Value], Value]:
    term_count = cast(Value, 0) if is_mean else layout.term_count
    return locate_fields(fields, term_count, layout.input_count - 1)


def solve_into(
    variant: SolverVariant,
    state: GramState,
    options_address: Value,
    store_slot: Callable[[Integer, Value], None],
) -> Value:
    """Solve, call `store_slot` for each slot of the solution, and return each lane's status.

    The options are floats: the least row count, then the unit and the rounding of each predictor.
    """
    options = SolverOptions(
        load(options_address),
        lambda index: load(options_address + index * 16 + 8),
        lambda index: load(options_address + index * 16 + 16),
    )
    layout, solution = state.layout, solve_state(variant, state, options)
    offsets = locate_solution_fields(variant.fields, layout, variant.is_mean)[0]

    def store_field(name: str, index: Integer, value: Value) -> None:
        if name == variant.fields[0]:
            for is_marked, bits in (
                (solution.status == INEXACT, INEXACT_NAN_BITS),
                ((value != value) & (solution.status == 0), SINGULAR_NAN_BITS),
            )[: 1 + (variant.purpose != "window")]:
                value = where(is_marked, convert_to_value(bits).from_bits(), value)
        store_slot(offsets[name] + index, value)

    solution.write(store_field)
    return solution.status
