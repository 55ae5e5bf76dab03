"""The solution for a line with an intercept, in closed form.

It has the error bounds of `solve.py`, in a third of the instructions. Sums within the safe range
give results within the float64 range, so those need no check.
"""

from __future__ import annotations

from collections.abc import Callable
from math import nan

from ..codegen.expansion import Expansion
from ..codegen.values import (
    Integer,
    Value,
    estimate_sqrt,
    fma,
    is_finite,
    maximum,
    sqrt,
    where,
)
from ..errors import INEXACT, NOT_FINITE
from ..model import ROW_COUNT
from .solver_spec import (
    COEFFICIENT_MARGIN,
    MAX_SUM,
    MIN_SUM,
    RSS_MARGIN,
    Solution,
    SolverOptions,
    SolverVariant,
)
from .state import GramState


def solve_line(variant: SolverVariant, state: GramState, options: SolverOptions) -> Solution:
    weight, x, xx, y, xy, yy = (state.sums[pair] for pair in range(6))
    magnitudes, count = [state.magnitudes[column] for column in range(3)], state.slots[ROW_COUNT]
    inverse_weight, unit = weight.invert(), options.get_unit(0)
    x_offset, y_offset = x * inverse_weight, y * inverse_weight
    x_variation, covariation = xx - x_offset * x, xy - x_offset * y
    x_mean, y_mean = x_offset.add_lazily(state.origins[0]), y_offset.add_lazily(state.origins[1])
    inverse = x_variation.invert()
    slope = covariation * inverse
    intercept = y_mean.add_lazily(-(slope * x_mean)).round()

    weight_norm, x_norm, y_norm = map(estimate_sqrt, magnitudes)
    x_bound = fma(abs(x_offset.high), weight_norm, x_norm)
    y_bound = fma(abs(slope.high), x_bound, fma(abs(y_offset.high), weight_norm, y_norm))
    y_error = variant.epsilon * y_bound
    slope_error = x_bound * inverse.high * y_error
    intercept_error = fma(
        abs(x_mean.high), slope_error, weight_norm * inverse_weight.high * y_error
    )
    rss, rss_error = yy - y_offset * y, y_error * y_bound
    y_variation, rss = rss, rss - slope * covariation

    is_varying, has_residuals = magnitudes[2] != 0.0, count > 2.0
    is_regular = x_variation.high > (variant.pivot_margin * variant.epsilon) * x_bound * x_bound
    is_tiny = (weight.high < MIN_SUM) | (magnitudes[1] > 0.0) & (xx.high < MIN_SUM)
    if not variant.has_decay:  # Old variation of y may decay to nothing.
        is_tiny |= is_varying & (yy.high < MIN_SUM)
    is_beyond = is_tiny | ~(magnitudes[0] + magnitudes[1] + magnitudes[2] < MAX_SUM)
    has_rows, has_finite_data = (
        count >= maximum(options.min_row_count, 2.0),
        is_finite(weight.high + x.high + y.high),
    )
    is_inexact = is_beyond
    if variant.purpose != "window":
        is_certain = (abs(slope.high) > COEFFICIENT_MARGIN * slope_error) & (
            abs(intercept) > COEFFICIENT_MARGIN * intercept_error
        )
        is_certain &= ~has_residuals | (rss.high > RSS_MARGIN * rss_error)
        is_inexact |= (magnitudes[1] > 0.0) & (~is_regular | is_varying & ~is_certain)
    is_inexact &= has_rows
    if variant.purpose == "partial":
        is_inexact |= (count > 0.0) & ~(has_residuals & is_regular)
    is_valid = has_rows & is_regular & has_finite_data & ~is_beyond

    def write(store_slot: Callable[[str, Integer, Value], None]) -> None:
        is_flat = abs(slope.high) <= slope_error
        dof = maximum(state.compute_sample_size(variant.has_decay) - 2.0, 0.0)
        residual = rss.zero_where(~has_residuals | (rss.high <= rss_error))
        residual_std = (residual * (residual * dof).invert_sqrt()).zero_where(
            (residual.high == 0.0) & has_residuals
        )
        noise = Expansion([1.0]) if variant.is_variance_known else residual_std
        x_root, weight_root = x_variation.invert_sqrt(), sqrt(inverse_weight.high)
        distance = x_mean.round() * x_root.high * (weight.high * weight_root)
        level = y_mean.add_lazily(-(slope * x_offset)).normalize()
        fields = {
            "intercept": [where(is_varying & (abs(intercept) <= intercept_error), 0.0, intercept)],
            "slopes": [where(is_flat, 0.0, (slope * unit).round())],
            "intercept_stderr": [noise.high * weight_root * sqrt(fma(distance, distance, 1.0))],
            "slopes_stderr": [(noise * x_root * unit).round()],
            "rss": [residual.round()],
            "residual_std": [residual_std.round()],
            "local": [level.high, slope.high],
            "local_low": [level.limbs[1], slope.limbs[1]],
            "origins": [state.origins[0]],
            "whitening": [weight_root, -x_offset.high * x_root.high, x_root.high],
            "r": [(covariation.zero_where(is_flat) * x_root * y_variation.invert_sqrt()).round()],
            "dof": [dof],
        }
        for name in variant.fields:
            for index, value in enumerate(fields.get(name, [count])):
                store_slot(
                    name,
                    index,
                    value if name == "n" else where(is_valid, value, 0.0 if name == "dof" else nan),
                )

    return Solution(where(has_finite_data, where(is_inexact, INEXACT, 0), NOT_FINITE), write)
