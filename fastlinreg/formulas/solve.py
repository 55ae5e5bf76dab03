"""From a state to a solution, with a bound on the rounding error of every result.

The sums `G` are factorised as `M G M.T = D`, with M unit lower triangular. Row r of M holds the
combination of the columns up to r that is orthogonal to the earlier ones. So the last row is
`(-coefficients, 1)`, the last pivot is the residual sum, and `M.T D^-1 M` is the inverse.

The error of a sum is at most `epsilon * norm[i] * norm[j]`, with `norm` the square root of the
state's magnitudes. So that of pivot r is at most `epsilon * (sum |M[r, c]| * norm[c]) ** 2`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf, nan

from ..codegen.control import emit_if, iterate, iterate_if
from ..codegen.expansion import Expansion, ExpansionArray, select_expansion
from ..codegen.memory import Array, Variable
from ..codegen.values import (
    Integer,
    Operand,
    Value,
    broadcast,
    compute_power_of_two,
    convert_to_value,
    estimate_sqrt,
    is_finite,
    maximum,
    multiply_by_power_of_two,
    sqrt,
    where,
)
from ..errors import INEXACT, NOT_FINITE, OUT_OF_RANGE
from ..model import (
    FAST,
    IS_APPROXIMATE,
    ROW_COUNT,
    WEIGHT_EXPONENT,
)
from .line import solve_line
from .solver_spec import (
    COEFFICIENT_MARGIN,
    MAX_SUM,
    MIN_SUM,
    RSS_MARGIN,
    Solution,
    SolverOptions,
    SolverVariant,
)
from .state import (
    GramState,
    get_pair_index,
    iterate_shift_steps,
    iterate_terms,
    normalize_exponents,
)

# The error of a coefficient from first-pass states that met those margins, over its standard
# error times the square root of the row count.
_APPROXIMATE_RESOLUTION = 2.0**-68
# A predictor is collinear if less than this share of its variation is its own. Below the second
# share, what is its own must also exceed the rounding of the predictors' dtypes.
_MIN_SHARE, _SUSPECT_SHARE = 2.0**-66, 1e-8


def _create_variable(initial: Operand) -> Variable:
    return Variable(broadcast(initial))


class _Solver:
    def __init__(
        self,
        variant: SolverVariant,
        state: GramState,
        options: SolverOptions,
    ) -> None:
        self.variant, self.state, self.options = variant, state, options
        self.layout, self.epsilon = state.layout, variant.epsilon
        self.size, self.response = self.layout.size, self.layout.size - 1
        self.first = 0 if variant.has_intercept else 1
        self.term_count: Integer = 0 if variant.is_mean else self.layout.term_count
        self.row_count = state.slots[ROW_COUNT]
        self.norms, self.bounds, self.variations = (Array(self.size) for _ in range(3))
        self.inverses = self.create_vector()
        self.is_inexact, self.is_singular = _create_variable(False), _create_variable(False)
        self.is_out_of_range = _create_variable(False)
        self.rank, self.condition = _create_variable(0.0), _create_variable(0.0)
        self.explained = ExpansionArray(1, variant.precision)
        self.explained[0] = self.create_number(0.0)

    def create_vector(self) -> ExpansionArray:
        return ExpansionArray(self.size, self.variant.precision)

    def create_number(self, value: Operand) -> Expansion:
        return Expansion([value], self.variant.precision)

    def get_entry(self, row: Integer, column: Integer) -> Expansion:
        return self.state.sums[get_pair_index(row, column)]

    def iterate_fitted_columns(self) -> Iterator[Integer]:
        return iterate(self.first, self.term_count + 1)

    def get_exponent(self, index: Integer) -> Operand:
        return self.state.exponents[index] if self.variant.has_exponents else 0.0

    def unscale(self, value: Value, exponent: Operand) -> Value:
        if not self.variant.has_exponents:
            return value
        return multiply_by_power_of_two(value, broadcast(exponent))

    def get_scaled_origin(self, index: Integer) -> Value:
        return self.unscale(self.state.origins[index], -self.get_exponent(index))

    def check_range(self) -> None:
        """A linear sum is finite unless the data is not. A quadratic one may have overflowed."""
        probe = _create_variable(self.get_entry(self.response, 0).high + self.get_entry(0, 0).high)
        for index in iterate(1, self.layout.input_count):
            probe.value += self.get_entry(index, 0).high
        self.is_finite = is_finite(probe.value)
        for column in iterate(0, self.size):
            magnitude = self.state.magnitudes[column]
            is_small = (magnitude > 0.0) & (self.get_entry(column, column).high < MIN_SUM)
            if self.variant.has_decay:  # Old variation of y may decay to nothing.
                is_small = is_small & (convert_to_value(column) != self.response)
            self.is_out_of_range.value |= is_small | ~(magnitude < MAX_SUM)
        self.is_out_of_range.value |= (self.row_count > 0.0) & (self.state.sums[0].high < MIN_SUM)
        self.is_constant = self.state.magnitudes[self.response] == 0.0

    def move_origins_to_zero(self) -> None:
        """Where that costs few bits, since a distant origin would cost predictions theirs."""

        def choose_origin(index: Integer) -> Value:
            origin = self.state.origins[index]
            return where(abs(origin) < 256.0 * self.state.compute_radius(index), 0.0, origin)

        self.state.shift_origins(choose_origin)

    def measure_columns(self) -> None:
        weight = self.get_entry(0, 0)
        for column in iterate(0, self.size):
            self.norms[column] = estimate_sqrt(self.state.magnitudes[column])
            variation, total = self.get_entry(column, column), self.get_entry(column, 0)
            if self.variant.has_intercept and self.variant.is_multiple:
                variation = variation - total * (total * weight.invert())
            self.variations[column] = variation.high

    def compute_bound(self, row: Integer) -> Value:
        bound = Variable(self.norms[row])
        for column in iterate(self.first, row):
            bound.value += abs(self.get_entry(row, column).high) * self.norms[column]
        return bound.value

    def is_within_rounding(self, row: Integer, pivot: Value) -> Value:
        weight_root, rounding = estimate_sqrt(self.total_weight), _create_variable(0.0)
        for column in iterate(1, row + 1):
            factor = where(column == row, 1.0, abs(self.get_entry(row, column).high))
            norm = self.norms[column] + weight_root * abs(self.get_scaled_origin(column - 1))
            rounding.value += factor * norm * self.options.get_rounding(column - 1)
        variation, limit = self.variations[row], rounding.value * rounding.value
        is_rounding = (pivot <= _SUSPECT_SHARE * variation) & (pivot <= limit)
        return is_rounding | (pivot <= _MIN_SHARE * variation)

    def eliminate(self) -> None:
        """Overwrite the sums with M and D. A singular pivot gets the inverse 0."""
        sums, margin = self.state.sums, self.variant.pivot_margin
        self.total_weight = sums[0].high
        for pivot_index in self.iterate_fitted_columns():
            pivot = self.get_entry(pivot_index, pivot_index)
            bound = self.bounds[pivot_index] = self.compute_bound(pivot_index)
            is_singular = ~(pivot.high > margin * self.epsilon * bound * bound)
            is_singular |= pivot.high < MIN_SUM * 2.0**-100
            if self.variant.is_multiple:
                is_singular |= self.is_within_rounding(pivot_index, pivot.high)
            self.is_singular.value |= is_singular
            self.is_inexact.value |= is_singular & (self.state.magnitudes[pivot_index] > 0.0)
            self.rank.value += where(is_singular, 0.0, 1.0)
            inverse = self.inverses[pivot_index] = pivot.invert().zero_where(is_singular)
            self.condition.value += bound * estimate_sqrt(inverse.high)
            self.eliminate_column(pivot_index, inverse)
        if self.variant.is_mean:
            sums[get_pair_index(self.response, 1)] = self.create_number(0.0)
        self.response_bound = self.compute_bound(self.response)

    def eliminate_column(self, pivot_index: Integer, inverse: Expansion) -> None:
        sums = self.state.sums
        if not self.variant.has_intercept:  # What is left of the column of ones.
            overlap = self.get_entry(pivot_index, 0)
            sums[0] = sums[0] - overlap * (overlap * inverse)
        for row in iterate(self.response, pivot_index, -1):
            entry = self.get_entry(row, pivot_index)
            factor = -(entry * inverse)
            for _ in iterate_if(row == self.response):
                for _ in iterate_if(pivot_index > 0):
                    self.explained[0] = self.explained[0] - factor * entry
            for column in iterate(0, pivot_index):
                addend = factor * self.get_entry(pivot_index, column)
                sums[get_pair_index(row, column)] = self.get_entry(row, column) + addend
            for column in iterate(pivot_index + 1, row + 1):
                addend = factor * self.get_entry(column, pivot_index)
                sums[get_pair_index(row, column)] = self.get_entry(row, column) + addend
            sums[get_pair_index(row, pivot_index)] = factor

    def copy_row(self, row: Integer, vector: ExpansionArray) -> None:
        for column in iterate(0, row):
            vector[column] = self.get_entry(row, column)
        vector[row] = self.create_number(1.0)
        if not self.variant.has_intercept:
            vector[0] = self.create_number(0.0)

    def translate_row(self, row: Integer, vector: ExpansionArray, shifts: Array) -> None:
        """Restate a combination of the columns up to `row` for inputs moved by `shifts`."""
        for target, source, index in iterate_shift_steps(self.layout):
            for _ in iterate_if(target <= row):
                vector[source] = vector[source] + vector[target] * shifts[index]

    def compute_centered_rss(self, centered: GramState, shifts: Array) -> tuple[Expansion, Value]:
        """Without an intercept, from the sums about the origins, which no offset dominates."""
        vector, total = self.create_vector(), ExpansionArray(2, self.variant.precision)
        self.copy_row(self.response, vector)
        self.translate_row(self.response, vector, shifts)
        total[0], bound = self.create_number(0.0), _create_variable(0.0)
        for row in iterate(0, self.size):
            total[1] = self.create_number(0.0)
            for column in iterate(0, self.size):
                total[1] = total[1] + vector[column] * centered.get_sum(row, column)
            total[0] = total[0] + vector[row] * total[1]
            bound.value += abs(vector[row].high) * estimate_sqrt(centered.magnitudes[row])
        epsilon = self.epsilon
        misfit = epsilon * self.response_bound * self.condition.value
        error = epsilon * bound.value * bound.value + misfit * misfit
        return total[0], error + epsilon * self.response_bound * estimate_sqrt(total[0].high)

    def factorize(self) -> None:
        state, variant = self.state, self.variant
        self.shifts = Array(self.layout.input_count)
        if variant.precision > FAST:
            normalize_exponents(state)
        self.check_range()
        if variant.precision > FAST and variant.has_intercept and not self.layout.is_polynomial:
            self.move_origins_to_zero()
        for index in iterate(0, self.layout.input_count):
            origin = self.get_scaled_origin(index)
            self.shifts[index] = -origin if variant.has_intercept else origin
        if not variant.has_intercept:
            self.centered = GramState(self.layout, variant.precision)
            self.centered.copy_from(state)
            state.shift_origins(lambda _: broadcast(0.0))
            self.check_range()
        self.measure_columns()
        self.eliminate()

    def compute_coefficients(self) -> None:
        """The coefficients about zero, their variances over that of y, and their error bounds."""
        variances, errors, vector = (
            ExpansionArray(self.size, FAST),
            Array(self.size),
            self.create_vector(),
        )
        # Without standard errors, the rows of M serve only the error bounds.
        precision = FAST if self.variant.needs_rss else 1
        vector = vector if self.variant.needs_rss else ExpansionArray(self.size, precision)
        for row in self.iterate_fitted_columns():
            variances[row], errors[row] = Expansion([0.0]), 0.0
        for row in self.iterate_fitted_columns():
            self.copy_row(row, vector)
            if self.variant.has_intercept:
                self.translate_row(row, vector, self.shifts)
            inverse = self.inverses[row].with_precision(precision)
            for column in iterate(self.first, row + 1):
                entry = vector[column].with_precision(precision)
                ratio = entry * inverse
                variances[column] = variances[column] + ratio * entry
                errors[column] += abs(ratio.high) * self.bounds[row]
        vector = self.create_vector()
        self.copy_row(self.response, vector)
        if self.variant.has_intercept:
            self.translate_row(self.response, vector, self.shifts)
        is_approximate = self.state.slots[IS_APPROXIMATE]
        for column in self.iterate_fitted_columns():
            error = errors[column] * (self.epsilon * self.response_bound)
            size = abs(vector[column].high)
            is_checked = ~self.is_constant & (self.inverses[column].high > 0.0)
            self.is_inexact.value |= is_checked & ~(size > COEFFICIENT_MARGIN * error)
            if self.variant.precision > FAST:
                spread = sqrt(variances[column].high) * sqrt(self.rss.high)
                error += is_approximate * _APPROXIMATE_RESOLUTION * spread
            vector[column] = -vector[column].zero_where(is_checked & (size <= error))
        self.coefficients, self.variances = vector, variances

    def compute_sums_of_squares(self) -> None:
        variant = self.variant
        rss = self.get_entry(self.response, self.response)
        error = self.epsilon * self.response_bound * self.response_bound
        if not variant.has_intercept and variant.needs_rss:
            rss, error = self.compute_centered_rss(self.centered, self.shifts)
        self.dof = maximum(self.state.compute_sample_size(variant.has_decay) - self.rank.value, 0.0)
        has_residuals = self.row_count > self.rank.value
        is_uncertain = ~self.is_constant & ~(rss.high > RSS_MARGIN * error)
        self.is_inexact.value |= has_residuals & is_uncertain
        self.rss = rss.zero_where(~has_residuals | (rss.high <= error)).with_precision(FAST)
        misfit = self.epsilon * self.response_bound * self.condition.value
        resolution = misfit * misfit
        if variant.precision > FAST:
            resolution += (
                self.state.slots[IS_APPROXIMATE] * _APPROXIMATE_RESOLUTION**2 * self.rss.high
            )
        explained = self.explained[0].zero_where(self.explained[0].high <= resolution)
        self.model_dof = self.rank.value - float(variant.has_intercept)
        if variant.is_multiple and not variant.has_intercept:
            tolerance = maximum(
                self.epsilon * self.condition.value * self.condition.value, 2.0**-100
            )
            spans_constant = self.state.sums[0].high <= tolerance * self.total_weight
            self.is_inexact.value |= spans_constant
            get_sum = self.centered.get_sum
            total = get_sum(self.response, 0)
            variation = get_sum(self.response, self.response) - total * (
                total * get_sum(0, 0).invert()
            )
            remainder = variation - rss
            remainder = remainder.zero_where(remainder.high <= error)
            explained = select_expansion(spans_constant, remainder, explained)
            self.model_dof -= where(spans_constant, 1.0, 0.0)
        self.explained_sum = explained.with_precision(FAST)

    def compute_outputs(self) -> None:
        """Round the coefficients and their errors in the caller's units."""
        variant = self.variant
        self.response_exponent = self.get_exponent(self.layout.input_count - 1)
        self.weight_exponent = self.state.slots[WEIGHT_EXPONENT] if variant.has_exponents else 0.0
        self.residual_std = (self.rss * Expansion([self.dof]).invert()).sqrt()
        noise, noise_exponent = self.residual_std, self.response_exponent
        if variant.is_variance_known:
            noise, noise_exponent = Expansion([1.0]), -self.weight_exponent
        self.estimates, self.errors = Array(self.size), Array(self.size)
        self.estimates[0], self.errors[0] = 0.0, noise.high * 0.0

        def round_term(column: Integer, unit: Expansion | None, exponent: Operand) -> None:
            coefficient = self.coefficients[column].with_precision(FAST)
            error = self.variances[column].sqrt() * noise
            results = []
            for number, scale in ((coefficient, self.response_exponent), (error, noise_exponent)):
                rounded = (number if unit is None else number * unit).round()
                results.append(result := self.unscale(rounded, scale - exponent))
                if number is coefficient or variant.needs_rss:
                    is_normal = (abs(result) < inf) & (abs(result) > 2.0**-1022)
                    self.is_unrepresentable.value |= (abs(number.high) > 0.0) & ~is_normal
            variance = self.variances[column].high if variant.needs_rss else 0.0
            self.is_unrepresentable.value |= ~is_finite(coefficient.high + variance)
            is_dropped = (self.inverses[column].high == 0.0) & variant.drops_collinear
            self.estimates[column] = where(is_dropped, nan, results[0] + 0.0)
            self.errors[column] = where(is_dropped, nan, results[1])

        self.is_unrepresentable, units = _create_variable(False), ExpansionArray(1, FAST)
        if variant.has_intercept:
            round_term(0, None, 0.0)
        units[0] = Expansion([1.0])
        for column, index, power in iterate_terms(self.layout, self.term_count):
            # The unit is split into a factor near 1 and an exponent, so that no power overflows.
            unit, exponent = self.options.get_unit(index), self.get_exponent(index)
            if not self.layout.is_polynomial:
                round_term(column, Expansion([unit]), exponent)
            elif not variant.has_exponents:
                units[0] = units[0] * unit
                round_term(column, units[0], 0.0)
            else:
                shift = where(unit > 1e6, 40.0, 0.0)
                units[0] = units[0] * (unit * compute_power_of_two(-shift))
                round_term(column, units[0], (exponent - shift) * broadcast(power).to_float())

    def compute_status(self) -> Value:
        variant, count = self.variant, convert_to_value(self.term_count + 1 - self.first).to_float()
        has_rows = self.row_count >= maximum(
            self.options.min_row_count, 1.0 if variant.drops_collinear else count
        )
        is_solved = has_rows & self.is_finite
        if not variant.drops_collinear:
            is_solved &= ~self.is_singular.value
        is_beyond = (
            self.is_out_of_range.value & has_rows | is_solved & self.is_unrepresentable.value
        )
        self.is_valid = is_solved & ~is_beyond
        is_inexact = is_beyond
        if variant.purpose != "window":
            is_inexact |= has_rows & self.is_inexact.value
            if variant.is_multiple:  # The PRECISE solver names the dependent columns.
                is_inexact |= has_rows & ~is_solved
        if variant.purpose == "partial":
            is_inexact |= (self.row_count > 0.0) & (~is_solved | (self.row_count <= count))
        status = (
            where(is_inexact, INEXACT, 0)
            if variant.precision == FAST
            else where(is_beyond, OUT_OF_RANGE, 0)
        )
        return where(self.is_finite, status, NOT_FINITE)

    def get_basis_exponent(self, column: Integer) -> Operand:
        """The local basis of a polynomial is scaled, and that of any other model is not."""
        if self.layout.is_polynomial or not self.variant.has_exponents:
            return 0.0
        return where(column == 0, 0.0, self.state.exponents[maximum(column - 1, 0)])

    def write_evaluation_fields(self, store: Callable[[str, Integer, Value], None]) -> None:
        for index in iterate(0, self.layout.input_count - 1):
            store("origins", index, self.state.origins[index])
        store("scale", 0, compute_power_of_two(broadcast(-self.get_exponent(0))))
        for row in iterate(0, self.term_count + 1):
            local = -self.get_entry(self.response, row)
            if self.variant.has_intercept:
                origin = self.get_scaled_origin(self.layout.input_count - 1)
                local = local + where(row == 0, origin, 0.0)
            local = local.zero_where(convert_to_value(row) < self.first)
            exponent = self.response_exponent - self.get_basis_exponent(row)
            for limb, name in enumerate(("local", "local_low")):
                store(name, row, self.unscale(local.get_limb(limb), exponent))
            root = sqrt(self.inverses[row].high)
            for column in iterate(0, row + 1):
                entry = where(column == row, root, self.get_entry(row, column).high * root)
                exponent = -self.weight_exponent - self.get_basis_exponent(column)
                entry = where(column < self.first, 0.0, self.unscale(entry, exponent))
                store("whitening", get_pair_index(row, column), entry)

    def write_dependence(self, store: Callable[[str, Integer, Value], None]) -> None:
        """In `local`, for a singular fit: each column's share in the first dependent one."""
        shares, vector = Array(self.size), self.create_vector()
        for column in iterate(0, self.size):
            shares[column] = nan
        for row in iterate(self.term_count, 0, -1):
            is_dependent = self.inverses[row].high == 0.0
            with emit_if(is_dependent):
                self.copy_row(row, vector)
                if self.variant.has_intercept:
                    self.translate_row(row, vector, self.shifts)
                for column in iterate(0, self.size):
                    variation = where(column == 0, self.total_weight, self.variations[column])
                    share = abs(vector[column].high) * sqrt(variation / self.variations[row])
                    share = where(column == row, 1.0, where(column < row, share, 0.0))
                    shares[column] = where(is_dependent, share, shares[column])
        for column in iterate(0, self.term_count + 1):
            local = self.local_values[column]
            store("local", column, where(self.is_valid, local, shares[column]))

    def write(self, store_slot: Callable[[str, Integer, Value], None]) -> None:
        variant, self.local_values = self.variant, Array(self.size)

        def store(name: str, index: Integer, value: Value) -> None:
            if name == "local":
                self.local_values[index] = value
            if name in variant.fields:
                store_slot(name, index, where(self.is_valid, value, nan))

        store("intercept", 0, self.estimates[0])
        store("intercept_stderr", 0, self.errors[0])
        for index in iterate(0, self.term_count):
            store("slopes", index, self.estimates[index + 1])
            store("slopes_stderr", index, self.errors[index + 1])
        exponent = self.response_exponent + self.weight_exponent
        store("rss", 0, self.unscale(self.rss.round(), 2.0 * exponent))
        store("residual_std", 0, self.unscale(self.residual_std.round(), exponent))
        r_squared = self.explained_sum * (self.explained_sum + self.rss).invert()
        store("r_squared", 0, r_squared.round())
        r = r_squared.sqrt().round()
        store("r", 0, where(self.estimates[1] < 0.0, -r, r))
        explained = self.explained_sum.round()
        chi_squared = self.unscale(explained, 2.0 * exponent)
        statistic = (
            chi_squared if variant.is_variance_known else explained / self.rss.round() * self.dof
        )
        store("f_statistic", 0, statistic / self.model_dof)
        store("model_dof", 0, self.model_dof)
        if "local" in variant.fields or "whitening" in variant.fields:
            self.write_evaluation_fields(store)
        if variant.precision > FAST and variant.is_multiple and "local" in variant.fields:
            self.write_dependence(store_slot)
        count = convert_to_value(self.term_count + 1 - self.first).to_float()
        dof = where(self.is_valid, self.dof, maximum(self.row_count - count, 0.0))
        for name, value in (("n", self.row_count), ("dof", dof)):
            if name in variant.fields:
                store_slot(name, 0, value)


def solve_state(
    variant: SolverVariant,
    state: GramState,
    options: SolverOptions,
) -> Solution:
    """Solve each lane's state, overwriting it. A fit that cannot be made is NaN."""
    if variant.is_closed_form:
        return solve_line(variant, state, options)
    solver = _Solver(variant, state, options)
    if not variant.has_intercept:
        solver.inverses[0] = solver.create_number(0.0)
    solver.factorize()
    solver.compute_sums_of_squares()
    solver.compute_coefficients()
    solver.compute_outputs()
    return Solution(solver.compute_status(), solver.write)
