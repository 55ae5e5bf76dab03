"""What is fitted, and where each number of a state or a solution is stored.

Neither layout depends on the vector width. Saved accumulators and results use both.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

NUMBER, DATE, DURATION = "number", "date", "duration"
MAX_PREDICTORS, MAX_DEGREE = 500, 25
# The float64 limbs in each sum: of the first pass, and of refinement and streams.
FAST, PRECISE = 2, 4

_MAX_UNROLLED_TERMS = 4  # Unrolled code grows with the cube of the term count.
_DAY = 86_400e9
_FIXED_UNITS = {"nanosecond": 1.0, "microsecond": 1e3, "millisecond": 1e6, "second": 1e9}
_FIXED_UNITS |= {"minute": 60e9, "hour": 3600e9, "day": _DAY, "week": 7 * _DAY}
_MONTHS = {"month": 1, "year": 12, "decade": 120, "century": 1200}
_DAYS_PER_YEAR = {"360_day": 360.0, "noleap": 365.0, "all_leap": 366.0}
TIME_UNITS = (*_FIXED_UNITS, *_MONTHS)


class Predictor(NamedTuple):
    """One input column of the design.

    `rounding` is the relative error that its dtype may have put in its values. For dates,
    `time_zone` is None if they are naive and "unknown" if a saved fit did not record it.
    `units` are those of a quantity, such as pint's.
    """

    kind: str = NUMBER
    rounding: float = 0.0
    calendar: str = "standard"
    time_zone: str | None = None
    units: str | None = None


class ModelShape(NamedTuple):
    """What a kernel is specialised for. `term_count` is 0 if it serves every number of terms."""

    term_count: int
    is_polynomial: bool


class ModelSpec(NamedTuple):
    """What is fitted, as plain data. `family` is "line", "multiple" or "polynomial".

    `variance` names the argument that gives the variances of the rows, or is "equal". `names` has
    one name for each predictor, or none. `levels` pairs each categorical column with its levels.
    """

    family: str = "line"
    predictors: tuple[Predictor, ...] = (Predictor(),)
    degree: int = 1
    has_intercept: bool = True
    variance: str = "equal"
    time_unit: str = "second"
    names: tuple[str, ...] = ()
    levels: tuple[tuple[str, tuple[object, ...]], ...] = ()
    drops_collinear: bool = False
    has_decay: bool = False
    response_units: str | None = None
    cov_type: str = "nonrobust"

    @property
    def term_count(self) -> int:
        """The number of terms other than the intercept."""
        return len(self.predictors) * self.degree

    @property
    def coefficient_count(self) -> int:
        return self.term_count + self.has_intercept

    @property
    def layout(self) -> StateLayout[int]:
        return _get_state_layout(len(self.predictors), self.degree)

    def get_shape(self, precision: int = FAST) -> ModelShape:
        layout = self.layout
        is_unrolled = layout.term_count <= (_MAX_UNROLLED_TERMS if precision == FAST else 0)
        return ModelShape(layout.term_count if is_unrolled else 0, layout.is_polynomial)

    @property
    def term_names(self) -> tuple[str, ...]:
        """The name of the intercept, fitted or not, and of each other term."""
        if self.family == "line":
            return "intercept", "slope"
        if self.family == "polynomial":
            powers = (f"x^{power}" for power in range(2, self.degree + 1))
            return ("intercept", "x", *powers)[: self.degree + 1]
        return "intercept", *(self.names or (f"x{i + 1}" for i in range(self.term_count)))

    def get_unit(self, index: int = 0) -> float:
        """How many of a predictor's own units, nanoseconds for times, one unit of slope spans."""
        predictor = self.predictors[index]
        if predictor.kind == NUMBER:
            return 1.0
        if self.time_unit in _FIXED_UNITS:
            return _FIXED_UNITS[self.time_unit]
        return _DAYS_PER_YEAR.get(predictor.calendar, 365.25) * _DAY / 12 * _MONTHS[self.time_unit]


class _Arithmetic(Protocol):
    def __add__(self, other: Self | int, /) -> Self: ...
    def __mul__(self, other: Self | int, /) -> Self: ...
    def __rshift__(self, other: int, /) -> Self: ...


# An int, or the value that stands for one in a kernel that serves every number of terms.
Count = TypeVar("Count", bound=_Arithmetic)

ROW_COUNT, DECAY_SUM, DECAY_SQUARE_SUM, IS_APPROXIMATE, WEIGHT_EXPONENT, ORIGINS = range(6)


def count_pairs(size: Count) -> Count:
    """The entries in a lower triangle of `size` rows, which is also where row `size` starts."""
    return size * (size + 1) >> 1


class StateLayout(Generic[Count]):
    """The float64 slots of a state, all zero when it is empty.

    The inputs are the predictors and y. The columns are 1, the terms and y, each input taken as
    `(value - origin) / 2**exponent`. After the five scalar slots come the origins and exponents of
    the inputs, then for each column the magnitude that bounds the rounding errors of its sums,
    then the lower triangle of the weighted cross products, one limb after another. So a FAST state
    is a prefix of the equal PRECISE state. Weights are divided by `4**weight_exponent`.
    """

    def __init__(self, term_count: Count, input_count: Count, is_polynomial: bool) -> None:
        self.term_count, self.input_count = term_count, input_count
        self.is_polynomial = is_polynomial
        self.size = term_count + 2
        self.pair_count = count_pairs(self.size)
        self.exponents = input_count + ORIGINS
        self.magnitudes = self.exponents + input_count
        self.sums = self.magnitudes + self.size

    def count_slots(self, precision: int) -> Count:
        return self.sums + self.pair_count * precision


@lru_cache(maxsize=1024)
def _get_state_layout(predictor_count: int, degree: int) -> StateLayout[int]:
    """Degree 0 accumulates x too, so that its missing values follow nan_policy."""
    return StateLayout(predictor_count * max(degree, 1), predictor_count + 1, degree > 1)


# Fields that evaluate a fit. The local basis is 1 and the terms of `(x - origins) * scale`.
# `local` has the coefficients in that basis as high and low parts. `whitening` is the lower
# triangular W for which `W.T @ W` is the inverse of the cross products in that basis.
_COEFFICIENT_FIELDS = ("intercept", "slopes", "intercept_stderr", "slopes_stderr")
EVALUATION_FIELDS = ("local", "local_low", "origins", "whitening")
_SHARED_FIELDS = (*_COEFFICIENT_FIELDS, "n", "rss", "residual_std", *EVALUATION_FIELDS)
_OVERALL_FIELDS = ("r_squared", "f_statistic", "model_dof", "dof")


@lru_cache(maxsize=1024)
def list_solution_fields(model: ModelSpec) -> tuple[str, ...]:
    if model.family == "line":
        return (*_SHARED_FIELDS, "r", *(("dof",) if model.has_decay else ()))
    return (*_SHARED_FIELDS, *_OVERALL_FIELDS, *(("scale",) if model.degree > 1 else ()))


def list_robust_fields(model: ModelSpec) -> tuple[str, ...]:
    return *list_solution_fields(model), "score_covariance", "test_dof"


def locate_fields(
    fields: tuple[str, ...], term_count: Count, predictor_count: Count
) -> tuple[dict[str, Count], Count]:
    """The first slot of each field of a solution, and the number of slots."""
    widths = dict.fromkeys(("slopes", "slopes_stderr"), term_count)
    widths |= dict.fromkeys(("local", "local_low"), term_count + 1)
    widths |= dict.fromkeys(("whitening", "score_covariance"), count_pairs(term_count + 1))
    widths["origins"] = predictor_count
    offsets, slot_count = {}, term_count * 0
    for name in fields:
        offsets[name], slot_count = slot_count, slot_count + widths.get(name, 1)
    return offsets, slot_count


class SolutionLayout(NamedTuple):
    fields: tuple[str, ...]
    offsets: dict[str, int]
    slot_count: int

    def get_slots(self, name: str) -> slice:
        following = self.fields[self.fields.index(name) + 1 :]
        stop = self.offsets[following[0]] if following else self.slot_count
        return slice(self.offsets[name], stop)


@lru_cache(maxsize=1024)
def get_solution_layout(model: ModelSpec, fields: tuple[str, ...] | None = None) -> SolutionLayout:
    fields = fields or list_solution_fields(model)
    return SolutionLayout(fields, *locate_fields(fields, model.term_count, len(model.predictors)))
