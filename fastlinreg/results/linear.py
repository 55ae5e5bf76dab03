"""`LinearFit`: several predictors or a polynomial, as one fit or a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from .base import SHARED_DEPENDENCIES, Floats, Real, Whole, divide_ignoring_errors, unwrap_scalar
from .distributions import compute_f_tail
from .reports import FitResult
from .tables import Table, format_value

TERM_FIELDS = ("coefficients", "stderr", "p_values")
SCALAR_FIELDS = (
    "intercept",
    "n",
    "dof",
    "rss",
    "residual_std",
    "r_squared",
    "adjusted_r_squared",
    "f_statistic",
    "f_p_value",
)
_ESTIMATES, _ERRORS = ("intercept", "slopes"), ("intercept_stderr", "slopes_stderr")


class LinearFit(FitResult[Real, Whole]):
    """A least-squares fit with several terms, or a batch of them with the terms on the last axis.

    The intercept is the first term, if there is one.

    Examples
    --------
    >>> flr.fit_polynomial([0, 1, 2, 3], [1, 2, 5, 10], 2)
    LinearFit(intercept=1, x=0, x^2=1, r_squared=1, n=4)
    """

    __slots__ = ()
    _OVERALL_FIELDS = (*FitResult._OVERALL_FIELDS, "f_statistic", "f_p_value")
    _DEPENDENCIES = SHARED_DEPENDENCIES | {
        "coefficients": _ESTIMATES,
        "stderr": _ERRORS,
        "p_values": (*_ESTIMATES, *_ERRORS, "n", "dof"),
        "r_squared": ("r_squared",),
        "adjusted_r_squared": ("r_squared", "model_dof", "n", "dof"),
        "f_statistic": ("f_statistic",),
        "f_p_value": ("f_statistic", "model_dof", "n", "dof"),
    }

    if TYPE_CHECKING:

        def get_fit(self, index: int | tuple[int, ...]) -> LinearFit[float, int]: ...
        def get_group(self, key: object) -> LinearFit[float, int]: ...

    def __repr__(self) -> str:
        available = self._list_available_fields()
        if self._batch_shape:
            names = ", ".join(self.names if len(self.names) <= 6 else [*self.names[:5], "..."])
            return f"LinearFit(shape={self._batch_shape}, terms: {names})"
        pairs: list[str] = (
            [f"{name}={format_value(value)}" for name, value in zip(self.names, self.coefficients)]
            if "coefficients" in available
            else []
        )
        totals = [
            f"{name}={format_value(getattr(self, name))}"
            for name in ("r_squared", "n")
            if name in available
        ]
        return (
            f"LinearFit({', '.join((pairs if len(pairs) <= 6 else [*pairs[:5], '...']) + totals)})"
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each term."""
        return self._term_names

    @property
    def coefficients(self) -> Floats:
        """One for each term, in ascending powers for a polynomial. A dropped term is NaN."""
        return self._get_terms()

    @property
    def stderr(self) -> Floats:
        """The standard error of each coefficient."""
        return self._get_terms("_stderr")

    @property
    def p_values(self) -> Floats:
        """The two-sided p-value of each coefficient."""
        return cast(Floats, self._compute_p_values(self.coefficients, self.stderr, True))

    @property
    def covariance(self) -> Floats:
        """The covariance matrix of the coefficients, on the last two axes."""
        first = not self._model.has_intercept
        return self._compute_covariance()[..., first:, first:]

    @property
    def r_squared(self) -> Real:
        """The share of the variation of y that the fit explains.

        It is uncentred only if there is no intercept and the columns span no constant.
        """
        return self._get("r_squared")

    @property
    def adjusted_r_squared(self) -> Real:
        """`r_squared`, corrected for the number of terms."""
        dof = self._get("dof")
        return cast(
            Real,
            1 - divide_ignoring_errors((1 - self.r_squared) * (dof + self._get("model_dof")), dof),
        )

    @property
    def f_statistic(self) -> Real:
        """The statistic for the hypothesis that all terms but the intercept are zero."""
        return self._get("f_statistic")

    @property
    def f_p_value(self) -> Real:
        """The p-value of `f_statistic`."""
        return cast(
            Real,
            unwrap_scalar(compute_f_tail(self.f_statistic, self._get("model_dof"), self._test_dof)),
        )

    def confidence_interval(self, level: float = 0.95) -> Floats:
        """A row `(low, high)` for each coefficient.

        Examples
        --------
        >>> flr.fit_polynomial([0, 1, 2, 3], [1, 3, 4, 8], 1).confidence_interval().round(2)
        array([[-2.72,  4.12],
               [ 0.37,  4.03]])
        """
        return np.stack(self._compute_intervals(self.coefficients, self.stderr, level), axis=-1)

    def to_numpy(self) -> np.polynomial.Polynomial:
        """The polynomial, with a domain about the data so that it evaluates accurately.

        For dates, its argument is the time since 1970-01-01 UTC in `time_unit`.

        Examples
        --------
        >>> polynomial = flr.fit_polynomial([0, 1, 2, 3], [1, 2, 5, 10], 2).to_numpy()
        >>> float(polynomial(4))
        17.0
        """
        if self._model.family != "polynomial" or self._batch_shape:
            raise ValueError(
                "to_numpy needs one polynomial fit: select one of a batch with get_fit"
            )
        local, origin = self._get_slots("local"), self._get_slots("origins")[0]
        # The half-width is a power of two, large enough for the ends of the domain to be exact.
        exponent = max(
            np.frexp(origin)[1] - 20,
            0 if self._model.degree < 2 else -int(np.log2(self._get("scale"))),
        )
        shift = exponent + (0 if self._model.degree < 2 else int(np.log2(self._get("scale"))))
        domain = (origin + np.ldexp([-1.0, 1.0], exponent)) / self._model.get_unit()
        return np.polynomial.Polynomial(
            np.ldexp(local, shift * np.arange(len(local))), domain=domain
        )

    def _build_table(self, level: float = 0.95) -> Table:
        table, available = self._build_term_table(level), self._list_available_fields()
        if not self._batch_shape and table.fields:
            return table
        names = [name for name in SCALAR_FIELDS[bool(table.fields) :] if name in available]
        if not table.fields:
            return table._replace(
                terms=(), fields={name: np.asarray(getattr(self, name)) for name in names}
            )
        extras = {
            name: np.broadcast_to(getattr(self, name)[..., None], table.shape)
            for name in names
            if name in ("n", "r_squared") or "low" not in table.fields
        }
        return table._replace(fields=table.fields | extras)
