"""The origins and exponents of a PRECISE state, chosen from its rows before they are summed."""

from collections.abc import Callable, Iterator
from math import inf

from ..codegen.control import emit_range
from ..codegen.memory import Variable
from ..codegen.values import (
    Integer,
    Value,
    broadcast,
    clip,
    compute_power_of_two,
    floor,
    is_finite,
    maximum,
    minimum,
    where,
)
from ..model import WEIGHT_EXPONENT
from .rows import Weighting
from .state import GramState, choose_exponent

# Below this, the last limb of a sum has underflowed.
_MIN_PRECISE_MAGNITUDE = 2.0**-800


def choose_weight_scale(state: GramState, variance: str, values: Iterator[Value]) -> Value:
    """Set the weight exponent from the weights or sigmas, which are NaN in excluded rows."""
    is_sigma = variance == "sigma"
    extreme = Variable(broadcast(inf if is_sigma else 0.0))
    for value in values:
        extreme.value = (minimum if is_sigma else maximum)(value, extreme.value)
    exponent = choose_exponent(extreme.value)
    exponent = state.slots[WEIGHT_EXPONENT] = -exponent if is_sigma else floor(0.5 * exponent)
    return compute_power_of_two(exponent if is_sigma else -exponent)


def scale_weighting(variance: str, weighting: Weighting, scale: Value | None) -> Weighting:
    if scale is None or weighting.value is None:
        return weighting
    value = weighting.value.scale(scale)
    if variance == "weights":
        return weighting._replace(value=value.scale(scale))
    # The weight of a larger sigma underflows.
    return weighting._replace(value=value.map_limbs(lambda limb: minimum(2.0**600, limb)))


def find_weighted_mean(iterate_rows: Callable[[], Iterator[tuple[Value, Value]]]) -> Value:
    """Of (value, weight) pairs, about the heaviest row, which is the mean if it dominates."""
    pivot, heaviest, total, moment = (Variable(broadcast(0.0)) for _ in range(4))
    for value, weight in iterate_rows():
        pivot.value = where(weight > heaviest.value, value, pivot.value)
        heaviest.value = maximum(weight, heaviest.value)
    for value, weight in iterate_rows():
        total.value += weight
        moment.value += where(weight > 0.0, weight * (value - pivot.value), 0.0)
    mean = pivot.value + moment.value / total.value
    return where(is_finite(mean), mean, 0.0)


def compute_max_deviation(origin: Value, low: Value, high: Value) -> Value:
    """0 for an empty range, in which `low` exceeds `high`."""
    return maximum(maximum(high - origin, origin - low), 0.0)


def bound_precise_magnitudes(state: GramState, is_varying: Callable[[Integer], Value]) -> None:
    state.estimate_magnitudes(1.0)
    for column in emit_range(1, state.layout.size):
        least = where(is_varying(column), _MIN_PRECISE_MAGNITUDE, 0.0)
        state.magnitudes[column] = clip(state.magnitudes[column], least, inf)
