"""`LineFit`: one line, or a batch of lines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Generic, NamedTuple, cast

import numpy as np

from ..inputs.column import Container
from ..inputs.placement import reject_device
from ..inputs.time_values import convert_nanoseconds
from ..model import NUMBER
from .base import SHARED_DEPENDENCIES, Floats, Real, Whole, unwrap_scalar
from .distributions import compute_critical_value
from .reports import FitResult
from .tables import Table, format_value

TABLE_FIELDS = (
    "slope",
    "intercept",
    "slope_stderr",
    "intercept_stderr",
    "r",
    "r_squared",
    "p_value",
    "n",
    "dof",
    "rss",
    "residual_std",
)


class Intervals(NamedTuple, Generic[Real]):
    slope: tuple[Real, Real]
    intercept: tuple[Real, Real]


class InversePrediction(NamedTuple):
    """Numbers, or dates or durations if those were fitted."""

    estimate: Container
    low: Container
    high: Container


class LineFit(FitResult[Real, Whole]):
    """A least-squares line, or a batch of them. It unpacks as `slope, intercept`.

    Examples
    --------
    >>> line = flr.fit([0, 1, 2, 3], [1, 3, 4, 8])
    >>> line
    LineFit(slope=2.2, intercept=0.7, slope_stderr=0.424264, r_squared=0.930769, n=4)
    >>> slope, intercept = line
    """

    __slots__ = ()
    _DEPENDENCIES = SHARED_DEPENDENCIES | {
        "slope": ("slopes",),
        "slope_stderr": ("slopes_stderr",),
        "intercept_stderr": ("intercept_stderr",),
        "r": ("r",),
        "r_squared": ("r",),
        "p_value": ("slopes", "slopes_stderr", "n", "dof"),
    }

    if TYPE_CHECKING:

        def get_fit(self, index: int | tuple[int, ...]) -> LineFit[float, int]: ...
        def get_group(self, key: object) -> LineFit[float, int]: ...

    def __iter__(self) -> Iterator[Real]:
        if self._solutions.ndim == 1 and self._layout.fields[1:2] == ("slopes",):
            return iter(self._solutions[1::-1].tolist())
        return iter((self._get("slopes"), self._get("intercept")))

    def _list_table_fields(self) -> list[str]:
        available = self._list_available_fields()
        return [name for name in TABLE_FIELDS if name in available]

    def __repr__(self) -> str:
        available = self._list_table_fields()
        if self._batch_shape:
            return f"LineFit(shape={self._batch_shape}, fields: {', '.join(available)})"
        names = [
            name
            for name in ("slope", "intercept", "slope_stderr", "r_squared", "n")
            if name in available
        ]
        return (
            f"LineFit({', '.join(f'{name}={format_value(getattr(self, name))}' for name in names)})"
        )

    @property
    def slope(self) -> Real:
        """The change in y for one unit of x, or for one `time_unit`."""
        return self._get("slopes")

    @property
    def slope_stderr(self) -> Real:
        """The standard error of the slope."""
        return self._get("slopes_stderr")

    @property
    def intercept_stderr(self) -> Real:
        """The standard error of the intercept."""
        return self._get("intercept_stderr")

    @property
    def r(self) -> Real:
        """Pearson's correlation, which is uncentred if there is no intercept."""
        return self._get("r")

    @property
    def r_squared(self) -> Real:
        """The share of the variation of y that the line explains."""
        return self.r**2

    @property
    def p_value(self) -> Real:
        """The two-sided p-value for a slope of zero."""
        return cast(Real, self._compute_p_values(self.slope, self.slope_stderr))

    @property
    def covariance(self) -> Floats:
        """The covariance of (slope, intercept), on the last two axes."""
        return self._compute_covariance()[..., ::-1, ::-1]

    def confidence_interval(self, level: float = 0.95) -> Intervals[Real]:
        """The intervals `.slope` and `.intercept`, each `(low, high)`.

        Examples
        --------
        >>> low, high = flr.fit([0, 1, 2, 3], [1, 3, 4, 8]).confidence_interval().slope
        >>> round(low, 2), round(high, 2)
        (0.37, 4.03)
        """
        factor = compute_critical_value(level, self._test_dof)
        pairs = (
            (self.slope, factor * self.slope_stderr),
            (self.intercept, factor * self.intercept_stderr),
        )
        return Intervals._make(
            (unwrap_scalar(value - half), unwrap_scalar(value + half)) for value, half in pairs
        )

    def inverse_predict(
        self, y: Container, level: float = 0.95, *, by: Container = None, data: Container = None
    ) -> InversePrediction:
        """`(estimate, low, high)`: the x at which the line reaches `y`, and at which its band does.

        This is Fieller's interval. It is unbounded if the slope is not significant at `level`:
        infinite for numbers, and NaT for dates and durations.

        Examples
        --------
        >>> [round(x, 2) for x in flr.fit([0, 1, 2, 3], [1, 3, 4, 8]).inverse_predict(4)]
        [1.5, -0.16, 3.16]
        """
        (response,), fits, _ = self._align([self._convert_response("y", y, data)], by, data)
        reject_device("inverse_predict", response)
        high, low = response.to_floats()

        def select(values: Container) -> np.ndarray:
            return (
                np.asarray(values)
                if fits is None or not np.ndim(values)
                else np.append(values, np.nan)[fits]
            )

        (level_high, slope), level_low = (
            map(select, self._get_slots("local")),
            select(self._get_slots("local_low")[0]),
        )
        first, mixed, second = map(select, self._get_slots("whitening"))
        s00, s10, s11 = (
            map(select, self._get_slots("score_covariance"))
            if self.cov_type != "nonrobust"
            else (1, 0, 1)
        )
        factor = select(compute_critical_value(level, self._test_dof) * self._noise)
        with np.errstate(all="ignore"):
            offset = ((high - level_high) + ((0 if low is None else low) - level_low)) / slope
            # In steps of x from the estimate, the band's edge is a root of a quadratic.
            constant, linear, rate = (
                factor / slope * term for term in (first, mixed + second * offset, second)
            )
            curvature, tilt = 1 - s11 * rate * rate, rate * (s10 * constant + s11 * linear)
            variance = s00 * constant * constant + linear * (2 * s10 * constant + s11 * linear)
            far = tilt + np.copysign(np.sqrt(tilt * tilt + curvature * variance), tilt)
            roots = far / curvature, np.where(variance == 0, 0, -variance / far)
            is_unbounded = (curvature <= 0) | ((slope == 0) & ~np.isnan(high + factor))
            ends = (
                offset,
                np.where(is_unbounded, -np.inf, offset + np.minimum(*roots)),
                np.where(is_unbounded, np.inf, offset + np.maximum(*roots)),
            )
        origin, predictor = select(self._get_slots("origins")[0]), self._model.predictors[0]
        if predictor.kind == NUMBER:
            return InversePrediction._make(unwrap_scalar(origin + end) for end in ends)
        return InversePrediction._make(convert_nanoseconds(predictor, origin, end) for end in ends)

    def _build_table(self, level: float = 0.95) -> Table:
        return Table(
            self._index,
            self._batch_shape,
            (),
            {name: np.asarray(getattr(self, name)) for name in self._list_table_fields()},
        )
