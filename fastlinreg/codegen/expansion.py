"""Floating-point expansions: a number held as the sum of several float64 limbs.

Two limbs are double-double arithmetic (Dekker 1971), with about 104 bits. Four have about 208.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product, zip_longest
from typing import TypeAlias

from .control import call_outlined
from .memory import Array
from .values import (
    Integer,
    Operand,
    Value,
    broadcast,
    convert_to_value,
    fma,
    sqrt,
    where,
)

Number: TypeAlias = "Expansion | Value | float"


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _sum_levels(levels: list[list[Value]], precision: int) -> list[Value]:
    """One limb for each level of terms. The rounding errors of a level are terms of the next."""
    limbs: list[Value] = []
    errors: list[Value] = []
    for level in range(precision):
        terms, errors = [*errors, *(levels[level] if level < len(levels) else ())], []
        if not terms:
            break
        total = terms[0]
        for term in terms[1:]:
            if level == precision - 1:
                total = total + term
            else:
                total, error = two_sum(total, term)
                errors.append(error)
        limbs.append(total)
    return limbs


class Expansion:
    """`precision` is the most limbs that a result keeps. Absent limbs are zero."""

    def __init__(self, limbs: Sequence[Operand], precision: int = 2) -> None:
        self.limbs = [convert_to_value(limb) for limb in limbs[:precision]]
        self.precision = precision

    @property
    def high(self) -> Value:
        return self.limbs[0]

    def get_limb(self, index: int) -> Value:
        return self.limbs[index] if index < len(self.limbs) else convert_to_value(0.0)

    def with_precision(self, precision: int) -> Expansion:
        return Expansion(self.limbs, precision)

    def map_limbs(self, function: Callable[[Value], Value]) -> Expansion:
        return Expansion(list(map(function, self.limbs)), self.precision)

    def scale(self, power_of_two: Operand) -> Expansion:
        return self.map_limbs(lambda limb: limb * power_of_two)

    def zero_where(self, condition: Value) -> Expansion:
        return self.map_limbs(lambda limb: where(condition, 0.0, limb))

    def round(self) -> Value:
        return self.high + self.limbs[1] if self.limbs[1:] else self.high

    def _convert(self, number: Number) -> Expansion:
        return number if isinstance(number, Expansion) else Expansion([number], self.precision)

    def add_lazily(self, other: Number) -> Expansion:
        """The sum, not normalised. That suffices for some hundreds of terms."""
        pairs = zip_longest(self._convert(other).limbs, self.limbs)
        levels = [[limb for limb in pair if limb is not None] for pair in pairs]
        return Expansion(_sum_levels(levels, self.precision), self.precision)

    def multiply_inline(self, other: Number) -> Expansion:
        last = self.precision - 1
        levels: list[list[Value]] = [[] for _ in range(self.precision)]
        for (i, a), (j, b) in product(enumerate(self.limbs), enumerate(self._convert(other).limbs)):
            if i + j < last:
                levels[i + j].append(rounded := a * b)
                levels[i + j + 1].append(fma(a, b, -rounded))
            elif i + j == last:
                levels[last].append(fma(a, b, levels[last].pop()) if levels[last] else a * b)
        return Expansion(_sum_levels(levels, self.precision), self.precision)

    def normalize(self) -> Expansion:
        """The same number, with each limb negligible beside the one before it."""
        limbs = list(self.limbs)
        if self.precision == len(limbs) == 2:
            high = limbs[0] + limbs[1]
            return Expansion([high, limbs[1] - (high - limbs[0])])
        for _ in limbs[1:]:  # Each pass undoes one level of cancellation.
            for index in reversed(range(len(limbs) - 1)):
                limbs[index], limbs[index + 1] = two_sum(limbs[index], limbs[index + 1])
        return Expansion(limbs, self.precision)

    def _apply(
        self, name: str, operation: Callable[[Expansion, Expansion], Expansion], other: Number
    ) -> Expansion:
        """Inline for two limbs. With more, each operation is hundreds of instructions."""
        other, count = self._convert(other), self.precision
        if count <= 2:
            return operation(self, other)

        def emit_body(limbs: list[Value]) -> list[Value]:
            return operation(Expansion(limbs[:count], count), Expansion(limbs[count:], count)).limbs

        limbs = [broadcast(number.get_limb(i)) for number in (self, other) for i in range(count)]
        return Expansion(call_outlined(name, emit_body, limbs, count), count)

    def __neg__(self) -> Expansion:
        return self.map_limbs(Value.__neg__)

    def __add__(self, other: Number) -> Expansion:
        return self._apply("add", lambda a, b: a.add_lazily(b).normalize(), other)

    def __sub__(self, other: Number) -> Expansion:
        return self + -self._convert(other)

    def __mul__(self, other: Number) -> Expansion:
        return self._apply("multiply", Expansion.multiply_inline, other)

    def invert(self) -> Expansion:
        estimate = 1.0 / self.high
        remainder = fma(-estimate, self.high, 1.0)
        if self.limbs[1:]:
            remainder = fma(-estimate, self.limbs[1], remainder)
        inverse = Expansion([estimate, remainder * estimate], self.precision)
        if self.precision > 2:  # One Newton step doubles the correct bits.
            inverse = inverse - inverse * (self * inverse - 1.0)
        return inverse

    def invert_sqrt(self) -> Expansion:
        """To two limbs."""
        estimate = 1.0 / sqrt(self.high)
        product = self.with_precision(2) * estimate
        remainder = fma(-product.limbs[1], estimate, fma(-product.high, estimate, 1.0))
        return Expansion([estimate, 0.5 * estimate * remainder])

    def sqrt(self) -> Expansion:
        """To two limbs."""
        estimate = sqrt(self.high)
        remainder = fma(-estimate, estimate, self.high) + self.get_limb(1)
        return Expansion([estimate, where(estimate > 0.0, remainder / (estimate + estimate), 0.0)])


def select_expansion(condition: Value, if_true: Expansion, if_false: Expansion) -> Expansion:
    count = max(len(if_true.limbs), len(if_false.limbs))
    limbs = [where(condition, if_true.get_limb(i), if_false.get_limb(i)) for i in range(count)]
    return Expansion(limbs, if_true.precision)


def add_biased(total: Expansion, a: Expansion, b: Expansion) -> Expansion:
    """Add `a * b` in four operations (the extraction of Rump, Ogita and Oishi 2008).

    The high limb starts at a bias of four times any partial sum. So each change in it is exact,
    and the low limb receives the remainder.
    """
    high = fma(a.high, b.high, total.high)
    remainder = fma(a.high, b.high, total.high - high)
    for left, right in ((a, b), (b, a)):
        if left.limbs[1:]:
            remainder = fma(left.limbs[1], right.high, remainder)
    return Expansion([high, total.limbs[1] + remainder])


class ExpansionArray:
    """Expansions in an `Array`, one limb after another."""

    def __init__(self, length: Integer, precision: int, storage: Array | None = None) -> None:
        self.length, self.precision = length, precision
        self._storage = Array(length, precision) if storage is None else storage

    def __getitem__(self, index: Integer) -> Expansion:
        limbs = [self._storage[index + limb * self.length] for limb in range(self.precision)]
        return Expansion(limbs, self.precision)

    def __setitem__(self, index: Integer, number: Expansion) -> None:
        for limb in range(self.precision):
            self._storage[index + limb * self.length] = number.get_limb(limb)
