"""The sums of a window: a suffix of the rows before a pivot row, plus running sums from it on.

No row is ever subtracted. The origins are those of the pivot row, or of a far heavier row.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..codegen.control import emit_if, iterate, iterate_if
from ..codegen.expansion import Expansion
from ..codegen.memory import Array, Variable
from ..codegen.values import Integer, Value, broadcast, compute_power_of_two, where
from ..model import DECAY_SQUARE_SUM, DECAY_SUM, FAST, ROW_COUNT, WEIGHT_EXPONENT
from .rows import Row, RowFormat, add_row
from .solver_spec import SolverVariant
from .state import GramState, Layout

_ERROR_FACTOR = 16.0  # The error of a window's sums, relative to that of a whole series'.
# A row becomes the origin if it outweighs the origin's row by this ratio, which limits
# cancellation.
_ORIGIN_WEIGHT_RATIO = 256.0
_ORIGIN_WEIGHT = WEIGHT_EXPONENT  # Running sums have no exponents, so this slot is free.


class WindowVariant(NamedTuple):
    """Without `has_weight_sum`, the total weight is the row count."""

    solver: SolverVariant
    variance: str
    has_weight_sum: bool


def create_window_variant(
    solver: SolverVariant, row_format: RowFormat, has_exponents: bool
) -> WindowVariant:
    return WindowVariant(
        solver._replace(has_exponents=has_exponents),
        row_format.variance,
        row_format.is_weighted or solver.has_decay,
    )


def iterate_sum_slots(variant: WindowVariant, layout: Layout) -> Iterator[Integer]:
    """The slots of the counts and the sums that the solver needs."""
    yield ROW_COUNT
    yield from (DECAY_SUM, DECAY_SQUARE_SUM) if variant.solver.has_decay else ()
    for limb in range(FAST):
        start = layout.sums + layout.pair_count * limb
        is_last_unused = limb and not variant.solver.needs_rss
        yield from iterate(
            start + (not variant.has_weight_sum), start + layout.pair_count - is_last_unused
        )


def _restore_total_weight(variant: WindowVariant, state: GramState) -> None:
    if not variant.has_weight_sum:
        state.sums[0] = Expansion([state.slots[ROW_COUNT]])


def complete_state(variant: WindowVariant, state: GramState) -> None:
    """The limbs need no normalisation, since at most a few thousand rows were added lazily."""
    _restore_total_weight(variant, state)
    state.estimate_magnitudes(_ERROR_FACTOR)
    state.slots[WEIGHT_EXPONENT] = 0.0


def complete_cell(variant: WindowVariant, state: GramState) -> None:
    """For running sums that are stored and merged later."""
    for pair in iterate(0, state.layout.pair_count):
        state.sums[pair] = state.sums[pair].normalize()
    complete_state(variant, state)


def apply_exponents(
    variant: WindowVariant, state: GramState, get_exponent: Callable[[Integer], Value]
) -> None:
    """Record the exponent by which each column was scaled as it was read."""
    for index in iterate(0, state.layout.input_count):
        exponent = state.exponents[index] = get_exponent(index).to_float()
        state.origins[index] *= compute_power_of_two(exponent)
    if variant.variance != "equal":
        exponent = get_exponent(state.layout.input_count).to_float()
        state.slots[WEIGHT_EXPONENT] = exponent * (-1.0 if variant.variance == "sigma" else 0.5)


class WindowSums:
    """Without `checks_rows`, every row is valid and has weight 1."""

    def __init__(self, variant: WindowVariant, layout: Layout, checks_rows: bool) -> None:
        self.variant, self.layout, self.checks_rows = variant, layout, checks_rows
        self.entry_size: Integer = (
            len(list(self._iterate_entry_slots()))
            if variant.solver.shape.term_count
            else layout.count_slots(FAST)
        )

    def _iterate_entry_slots(self) -> Iterator[tuple[Integer, Integer]]:
        """The position in a stack entry, and the slot. An unrolled kernel packs the positions."""

        def iterate_slots() -> Iterator[Integer]:
            yield from iterate_sum_slots(self.variant, self.layout)
            yield from iterate(_ORIGIN_WEIGHT, self.layout.exponents) if self.checks_rows else ()

        if self.variant.solver.shape.term_count:
            return enumerate(iterate_slots())
        return ((slot, slot) for slot in iterate_slots())

    def _move_origins(self, state: GramState, moves: Value, row: Row) -> None:
        _restore_total_weight(self.variant, state)
        state.shift_origins(lambda i: where(moves, row.get_input(i).high, state.origins[i]))

    def _offer_origin(self, state: GramState, row: Row, ratio: float) -> None:
        weight = row.effective_weight
        moves = (weight > 0.0) & (weight > ratio * state.slots[_ORIGIN_WEIGHT])
        with emit_if(moves, is_likely=False):
            self._move_origins(state, moves, row)
            state.slots[_ORIGIN_WEIGHT] = where(moves, weight, state.slots[_ORIGIN_WEIGHT])

    def start(self, state: GramState, pivot: Row, has_core: Value | bool) -> None:
        """Prepare a state that is cleared, or holds a core, for the rows around the pivot."""
        for _ in iterate_if(has_core):
            count = state.slots[DECAY_SUM if self.variant.solver.has_decay else ROW_COUNT]
            state.slots[_ORIGIN_WEIGHT] = where(count > 0.0, state.sums[0].high / count, 0.0)
            if self.checks_rows:
                self._offer_origin(state, pivot, 1 / _ORIGIN_WEIGHT_RATIO)
            else:
                self._move_origins(state, pivot.is_valid, pivot)
        for index in iterate(0, self.layout.input_count):
            origin = pivot.get_input(index).high
            if self.checks_rows:
                origin = where(pivot.is_valid, origin, 0.0)
                origin = where(state.is_empty, origin, state.origins[index])
            state.origins[index] = origin
        state.slots[_ORIGIN_WEIGHT] = where(
            state.is_empty, pivot.effective_weight, state.slots[_ORIGIN_WEIGHT]
        )

    def apply_decay(self, state: GramState, factor: Value) -> None:
        state.apply_decay(factor)
        state.slots[_ORIGIN_WEIGHT] *= factor

    def add_row(self, state: GramState, row: Row) -> None:
        if self.checks_rows:
            self._offer_origin(state, row, _ORIGIN_WEIGHT_RATIO)
        add_row(state, row)
        if self.variant.solver.has_decay:
            state.slots[DECAY_SUM] += row.row_count
            state.slots[DECAY_SQUARE_SUM] += row.row_count

    def store_entry(self, entry: Array, state: GramState) -> None:
        for position, slot in self._iterate_entry_slots():
            entry[position] = state.slots[slot]

    def add_entry(self, window: GramState, entry: Array, is_active: Value) -> None:
        """Add a stacked suffix to a copy of the running sums."""
        suffix = GramState(self.layout, FAST)
        suffix.clear()
        for position, slot in self._iterate_entry_slots():
            suffix.slots[slot] = entry[position]
        if self.checks_rows:
            differs = Variable(broadcast(False))
            for index in iterate(0, self.layout.input_count):
                differs.value |= window.origins[index] != suffix.origins[index]
            with emit_if(differs.value & is_active, is_likely=False):
                uses_suffix = suffix.slots[_ORIGIN_WEIGHT] > window.slots[_ORIGIN_WEIGHT]
                for state in (window, suffix):
                    _restore_total_weight(self.variant, state)
                    state.shift_origins(
                        lambda i: where(uses_suffix, suffix.origins[i], window.origins[i])
                    )
        for pair in iterate(0, self.layout.pair_count):
            window.sums[pair] = window.sums[pair].add_lazily(suffix.sums[pair])
        window.slots[ROW_COUNT] += suffix.slots[ROW_COUNT]
