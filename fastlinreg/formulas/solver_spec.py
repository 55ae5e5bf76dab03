"""What a solver is specialised for, what it returns, and the margins of its error bounds."""

from collections.abc import Callable
from typing import NamedTuple

from ..codegen.values import Integer, Value
from ..model import FAST, PRECISE, ModelShape

# Within this range of the diagonal sums, no low limb underflows and no quotient overflows.
MIN_SUM, MAX_SUM = 2.0**-880, 2.0**880
# The factors by which a residual sum and a coefficient must exceed their error bounds.
RSS_MARGIN, COEFFICIENT_MARGIN = 2.0**42, 2.0**56
_ERROR_FIELDS = {"intercept_stderr", "slopes_stderr", "rss", "residual_std", "r", "r_squared"}
_ERROR_FIELDS |= {"f_statistic"}

# The relative error of a sum, and the factor by which a pivot must exceed its error bound.
_EPSILON = {FAST: 2.0**-96, PRECISE: 2.0**-188}
_PIVOT_MARGIN, _WINDOW_PIVOT_MARGIN = {FAST: 2.0**44, PRECISE: 2.0**32}, 2.0**24


class SolverVariant(NamedTuple):
    """Work on fields that are not listed is compiled away. `is_mean` is for degree 0.

    A FAST fit is INEXACT if its digits are not guaranteed, unless the `purpose` is "window". For
    the purpose "partial", so is a state that determines no residual sum, since it will be merged.
    """

    shape: ModelShape
    precision: int
    fields: tuple[str, ...]
    has_intercept: bool
    is_line: bool
    is_multiple: bool
    is_mean: bool
    has_decay: bool
    is_variance_known: bool
    drops_collinear: bool
    purpose: str
    has_exponents: bool

    @property
    def epsilon(self) -> float:
        return _EPSILON[self.precision]

    @property
    def pivot_margin(self) -> float:
        return _WINDOW_PIVOT_MARGIN if self.purpose == "window" else _PIVOT_MARGIN[self.precision]

    @property
    def is_closed_form(self) -> bool:
        return self.is_line and self.has_intercept and not self.has_exponents

    @property
    def needs_rss(self) -> bool:
        return not _ERROR_FIELDS.isdisjoint(self.fields)


class SolverOptions(NamedTuple):
    """What a solver reads at run time. Predictors are given by index."""

    min_row_count: Value
    get_unit: Callable[[Integer], Value]
    get_rounding: Callable[[Integer], Value]


class Solution(NamedTuple):
    """`write(store)` calls `store(field, index, value)` for each slot. `status` has error flags."""

    status: Value
    write: Callable[[Callable[[str, Integer, Value], None]], None]
