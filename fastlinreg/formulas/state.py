"""The state of any fit, and the rules that change it: shift the origins, rescale, merge."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias, cast

from ..codegen.control import emit_if, iterate
from ..codegen.expansion import Expansion, ExpansionArray, two_sum
from ..codegen.memory import Array
from ..codegen.values import (
    Integer,
    Operand,
    Value,
    broadcast,
    clip,
    compute_power_of_two,
    extract_exponent,
    floor,
    is_finite,
    maximum,
    minimum,
    multiply_by_power_of_two,
    sqrt,
    where,
)
from ..model import (
    DECAY_SQUARE_SUM,
    DECAY_SUM,
    IS_APPROXIMATE,
    ORIGINS,
    PRECISE,
    ROW_COUNT,
    WEIGHT_EXPONENT,
    ModelShape,
    StateLayout,
    count_pairs,
)

# Its counts are ints in a kernel that is specialised for them. Both support the same arithmetic.
Layout: TypeAlias = StateLayout[Value]
# The least magnitude of a column that is not constant, so that an underflow is not taken for zero.
MAGNITUDE_FLOOR = 2.0**-1000


def create_layout(shape: ModelShape, term_count: Value) -> Layout:
    """`term_count` is used only if the kernel is not specialised for one."""
    count = cast(Value, shape.term_count) if shape.term_count else term_count
    return StateLayout(
        count, cast(Value, 2) if shape.is_polynomial else count + 1, shape.is_polynomial
    )


def get_pair_index(row: Integer, column: Integer) -> Integer:
    """The index of an entry in the lower triangle: `column <= row`."""
    return count_pairs(cast(Value, row)) + column


def iterate_pairs(size: Integer) -> Iterator[tuple[Integer, Integer]]:
    for row in iterate(0, size):
        for column in iterate(0, row + 1):
            yield row, column


def get_input_column(layout: Layout, index: Integer) -> Integer:
    """The column that holds the first power of an input."""
    return index * layout.term_count + 1 if layout.is_polynomial else index + 1


def iterate_terms(
    layout: Layout, term_count: Integer
) -> Iterator[tuple[Integer, Integer, Integer]]:
    """The column, the input and the power of each term."""
    for column in iterate(1, term_count + 1):
        yield (column, 0, column) if layout.is_polynomial else (column, column - 1, 1)


def iterate_shift_steps(layout: Layout) -> Iterator[tuple[Integer, Integer, Integer]]:
    """Steps `column[target] += shift[input] * column[source]`, which shift the inputs."""
    if layout.is_polynomial:  # Pascal's triangle, by Horner's scheme.
        for lowest in iterate(1, layout.term_count + 1):
            for power in iterate(layout.term_count, lowest - 1, -1):
                yield power, power - 1, 0
        yield layout.size - 1, 0, 1
    else:
        for column in iterate(1, layout.size):
            yield column, 0, column - 1


class GramState:
    """The weighted cross products of 1, the terms and y: one independent state in each lane."""

    def __init__(self, layout: Layout, precision: int, slots: Array | None = None) -> None:
        self.layout, self.precision = layout, precision
        if slots is None:
            slots = Array(layout.count_slots(precision))
        self.slots = slots
        self.origins = slots.slice_from(ORIGINS)
        self.exponents = slots.slice_from(layout.exponents)
        self.magnitudes = slots.slice_from(layout.magnitudes)
        self.sums = ExpansionArray(layout.pair_count, precision, slots.slice_from(layout.sums))

    def iterate_slots(self) -> Iterator[Integer]:
        return iterate(0, self.layout.count_slots(self.precision))

    def clear(self) -> None:
        for slot in self.iterate_slots():
            self.slots[slot] = 0.0

    def clear_where(self, mask: Value) -> None:
        for slot in self.iterate_slots():
            self.slots[slot] = where(mask, 0.0, self.slots[slot])

    def estimate_magnitudes(self, factor: Operand) -> None:
        """For sums whose errors are relative to the sums of squares."""
        for column in iterate(0, self.layout.size):
            self.magnitudes[column] = abs(self.get_sum(column, column).high) * factor

    def copy_from(self, other: GramState) -> None:
        for slot in self.iterate_slots():
            self.slots[slot] = other.slots[slot]

    @property
    def is_empty(self) -> Value:
        return self.slots[ROW_COUNT] == 0.0

    def _locate(self, row: Integer, column: Integer) -> Integer:
        return get_pair_index(maximum(row, column), minimum(row, column))

    def get_sum(self, row: Integer, column: Integer) -> Expansion:
        return self.sums[self._locate(row, column)]

    def shift_origins(self, get_origin: Callable[[Integer], Value]) -> None:
        """Restate the same rows about other origins."""
        layout, shifts = self.layout, ExpansionArray(self.layout.input_count, self.precision)
        for index in iterate(0, layout.input_count):
            origin = get_origin(index)
            difference = Expansion(two_sum(self.origins[index], -origin), self.precision)
            scale = compute_power_of_two(-self.exponents[index])
            shifts[index] = difference.scale(scale).zero_where(self.is_empty)
            self.origins[index] = origin
        for target, source, index in iterate_shift_steps(layout):
            shift, previous = shifts[index], self.get_sum(target, source)
            for other in iterate(0, layout.size - 1):
                column = maximum(minimum(other - target + 1, 1), 0) + other  # It skips the target.
                addend = shift * self.get_sum(source, column)
                self.sums[self._locate(target, column)] = self.get_sum(target, column) + addend
            addend = shift * (previous + self.get_sum(target, source))
            self.sums[self._locate(target, target)] = self.get_sum(target, target) + addend
            norm = sqrt(self.magnitudes[target]) + abs(shift.high) * sqrt(self.magnitudes[source])
            self.magnitudes[target] = where(
                shift.high == 0.0, self.magnitudes[target], maximum(norm * norm, MAGNITUDE_FLOOR)
            )

    def rescale(self, get_exponent: Callable[[Integer], Value], weight_exponent: Value) -> None:
        """Restate the same rows with other exponents."""
        layout, changes = self.layout, Array(self.layout.size)
        changes[0] = weight_change = self.slots[WEIGHT_EXPONENT] - weight_exponent
        for column, index, power in iterate_terms(layout, layout.term_count):
            change = self.exponents[index] - get_exponent(index)
            changes[column] = weight_change + change * broadcast(power).to_float()
        response = layout.input_count - 1
        changes[layout.size - 1] = weight_change + self.exponents[response] - get_exponent(response)
        for row, column in iterate_pairs(layout.size):
            change, pair = changes[row] + changes[column], get_pair_index(row, column)
            self.sums[pair] = self.sums[pair].map_limbs(
                lambda limb: multiply_by_power_of_two(limb, change)  # noqa: B023
            )
        for column in iterate(0, layout.size):
            magnitude = self.magnitudes[column]
            scaled = multiply_by_power_of_two(magnitude, 2.0 * changes[column])
            self.magnitudes[column] = where(magnitude > 0.0, maximum(scaled, MAGNITUDE_FLOOR), 0.0)
        for index in iterate(0, layout.input_count):
            self.exponents[index] = get_exponent(index)
        self.slots[WEIGHT_EXPONENT] = weight_exponent

    def apply_decay(self, factor: Value) -> None:
        """Multiply every weight by `factor`."""
        for pair in iterate(0, self.layout.pair_count):
            self.sums[pair] = self.sums[pair] * factor
        for column in iterate(0, self.layout.size):
            self.magnitudes[column] *= factor
        self.slots[DECAY_SUM] *= factor
        self.slots[DECAY_SQUARE_SUM] *= factor * factor

    def add_state(self, other: GramState) -> None:
        """Add a state that has the same origins and exponents."""
        for pair in iterate(0, self.layout.pair_count):
            self.sums[pair] = self.sums[pair] + other.sums[pair]
        for column in iterate(0, self.layout.size):
            self.magnitudes[column] += other.magnitudes[column]
        for slot in (ROW_COUNT, DECAY_SUM, DECAY_SQUARE_SUM):
            self.slots[slot] += other.slots[slot]
        self.slots[IS_APPROXIMATE] = maximum(
            self.slots[IS_APPROXIMATE], other.slots[IS_APPROXIMATE]
        )

    def compute_sample_size(self, has_decay: bool) -> Value:
        """With decay it is Kish's effective sample size."""
        total = self.slots[DECAY_SUM]
        return total * total / self.slots[DECAY_SQUARE_SUM] if has_decay else self.slots[ROW_COUNT]

    def compute_mean_offset(self, index: Integer) -> Value:
        """An input's weighted mean less its origin, and 0 if that is undefined."""
        mean = self.get_sum(get_input_column(self.layout, index), 0).high / self.sums[0].high
        return where(is_finite(mean), mean * compute_power_of_two(self.exponents[index]), 0.0)

    def compute_radius(self, index: Integer) -> Value:
        """About the root mean square distance of an input from its origin."""
        ratio = sqrt(self.magnitudes[get_input_column(self.layout, index)] / self.magnitudes[0])
        return where(is_finite(ratio), ratio * compute_power_of_two(self.exponents[index]), 0.0)


def choose_exponent(size: Value) -> Value:
    return where(size > 0.0, clip(extract_exponent(size), -1000.0, 1000.0), 0.0)


def normalize_exponents(state: GramState) -> None:
    """Choose exponents that bring the columns and the total weight near 1."""
    exponents = Array(state.layout.input_count)
    for index in iterate(0, state.layout.input_count):
        radius = state.compute_radius(index)
        size = maximum(radius, abs(state.origins[index]) * 2.0**-300)
        exponents[index] = choose_exponent(where(radius > 0.0, size, abs(state.origins[index])))
    state.rescale(exponents.__getitem__, _get_weight_exponent(state))


def _get_weight_exponent(state: GramState) -> Value:
    return state.slots[WEIGHT_EXPONENT] + floor(0.5 * choose_exponent(state.sums[0].high))


def _unify_exponents(left: GramState, right: GramState) -> None:
    """Choose exponents that bring the columns and the total weight of the union near 1."""
    layout, exponents = left.layout, Array(left.layout.input_count)
    has_both = ~left.is_empty & ~right.is_empty
    for index in iterate(0, layout.input_count):
        distance = where(has_both, abs(left.origins[index] - right.origins[index]), 0.0)
        radius = maximum(left.compute_radius(index), right.compute_radius(index)) + distance
        exponents[index] = choose_exponent(radius)
    first, second = _get_weight_exponent(left), _get_weight_exponent(right)
    has_first, has_second = (state.sums[0].high > 0.0 for state in (left, right))
    larger = where(has_first & has_second, maximum(first, second), where(has_first, first, second))
    for state in (left, right):
        state.rescale(exponents.__getitem__, larger)


def merge_states(total: GramState, part: GramState) -> None:
    """Add the rows of `part` to `total`. Both move to the weighted mean if their origins differ.

    FAST states have no exponents.
    """
    layout = total.layout
    if total.precision == PRECISE:
        _unify_exponents(total, part)
    origins, differences = Array(layout.input_count), Array()
    differences[0] = 0.0
    weights = total.sums[0].high, part.sums[0].high
    uses_part = total.is_empty | (weights[1] > weights[0])
    share = minimum(*weights) / maximum(weights[0] + weights[1], MAGNITUDE_FLOOR)
    for index in iterate(0, layout.input_count):
        first, second = total.origins[index], part.origins[index]
        heavy, light = where(uses_part, second, first), where(uses_part, first, second)
        offsets = total.compute_mean_offset(index), part.compute_mean_offset(index)
        heavy_offset, light_offset = where(uses_part, *offsets[::-1]), where(uses_part, *offsets)
        mean = heavy + (heavy_offset + share * ((light - heavy) + (light_offset - heavy_offset)))
        differs = (first != second) & ~total.is_empty & ~part.is_empty
        origins[index] = where(differs & is_finite(mean), mean, heavy)
        differences[0] = where(differs, 1.0, differences[0])
    with emit_if(differences[0] != 0.0):
        for state in (total, part):
            state.shift_origins(origins.__getitem__)
    for index in iterate(0, layout.input_count):
        total.origins[index] = origins[index]
    total.add_state(part)
