"""A solution evaluated at one row: the fitted value, the residual and the whitened terms."""

from __future__ import annotations

from collections.abc import Callable
from math import nan

from ..codegen.control import iterate
from ..codegen.expansion import Expansion, ExpansionArray
from ..codegen.memory import Array, Variable
from ..codegen.values import Integer, Value, broadcast, fma, maximum, sqrt, where
from ..model import FAST
from .rows import iterate_columns, subtract_origin
from .state import Layout, get_pair_index

_CANCELLATION_TOLERANCE = 2.0**-98  # Below this share of its terms, a sum is rounding error.


class RowEvaluation:
    """`get_field(name, index)` loads one slot of the solution that applies to each lane."""

    def __init__(
        self,
        layout: Layout,
        is_mean: bool,
        get_field: Callable[[str, Integer], Value],
        get_predictor: Callable[[Integer], Expansion],
    ) -> None:
        self.get_field = get_field
        self.size: Integer = 1 if is_mean else layout.size - 1
        self.basis = ExpansionArray(layout.size, FAST)
        self.basis[0] = Expansion([1.0])

        def get_deviation(index: Integer) -> Expansion:
            deviation = subtract_origin(get_predictor(index), get_field("origins", index))
            return deviation.scale(get_field("scale", 0)) if layout.is_polynomial else deviation

        for column, value in () if is_mean else iterate_columns(layout, get_deviation, False):
            self.basis[column] = value

    def compute_value(self, response: Expansion | None) -> Value:
        """The fitted value, or the residual of `response`, rounded once."""
        total = ExpansionArray(1, FAST)
        total[0] = Expansion([self.get_field("local", 0), self.get_field("local_low", 0)])
        size = Variable(broadcast(abs(total[0].high)))
        for column in iterate(1, self.size):
            term = self.basis[column] * Expansion(
                [self.get_field(n, column) for n in ("local", "local_low")]
            )
            total[0] = total[0].add_lazily(term)
            size.value += abs(term.high)
        value = total[0].round() if response is None else (-total[0]).add_lazily(response).round()
        is_resolved = abs(value) > _CANCELLATION_TOLERANCE * size.value
        return where(is_resolved, value, where(value == value, 0.0, nan))

    def whiten(self) -> Array:
        """The terms in a basis in which the weighted design is orthonormal."""
        whitened = Array(self.size)
        for row in iterate(0, self.size):
            whitened[row] = self.get_field("whitening", get_pair_index(row, 0))
            for column in iterate(1, row + 1):
                entry = self.get_field("whitening", get_pair_index(row, column))
                whitened[row] = fma(entry, self.basis[column].high, whitened[row])
        return whitened

    def compute_spread(self, is_robust: bool) -> Value:
        """The standard error of the fitted value, over `residual_std` unless `is_robust`."""
        whitened, largest, total = (
            self.whiten(),
            Variable(broadcast(2.0**-1000)),
            Variable(broadcast(0.0)),
        )
        for row in iterate(0, self.size):
            largest.value = maximum(abs(whitened[row]), largest.value)
        scale = 1.0 / largest.value
        for row in iterate(0, self.size):
            whitened[row] *= scale
            square = whitened[row] * whitened[row]
            total.value += (
                square * self.get_field("score_covariance", get_pair_index(row, row))
                if is_robust
                else square
            )
            for column in iterate(0, row if is_robust else 0):
                entry = self.get_field("score_covariance", get_pair_index(row, column))
                total.value += 2.0 * entry * whitened[row] * whitened[column]
        return sqrt(total.value) * largest.value
