"""The methods that evaluate a result at rows: predictions, residuals and their intervals."""

import numpy as np

from ..backends.cuda.device import get_namespace, is_device_array, upload_beside, use_device
from ..execution.evaluation import evaluate_short_rows, evaluate_solutions, flatten_solutions
from ..inputs.alignment import convert_argument, require_numbers
from ..inputs.column import Column, Container, create_counter
from ..inputs.group_index import describe_rows, rank_within_groups
from ..inputs.objects import find_conflict
from ..inputs.placement import place_columns
from ..inputs.predictors import build_fitted_design
from ..model import EVALUATION_FIELDS
from .base import FitFields, Real, Whole, export_values
from .distributions import Numbers, compute_critical_value
from .index import Alignment, align_batch, align_rows


def _compute_hypotenuse(a: np.ndarray, b: Numbers) -> np.ndarray:
    """`np.hypot`, which is several times slower, only where a square is out of range."""
    if is_device_array(a):
        return np.hypot(a, b)
    try:
        with np.errstate(over="raise", under="raise"):
            return np.sqrt(np.square(a) + np.square(b))
    except FloatingPointError:
        return np.hypot(a, b)


class FitPredictions(FitFields[Real, Whole]):
    __slots__ = ()

    def _convert_predictors(self, x: Container, data: Container) -> list[Column]:
        model = self._model
        if x is None:
            raise TypeError("x must hold the values to evaluate at, not None")
        columns = (
            build_fitted_design(x, data, model).columns
            if model.family == "multiple"
            else [convert_argument("x", x, data)]
        )
        for column, fitted in zip(columns, model.predictors):
            if (
                column.predictor is not fitted
                and (conflict := find_conflict(fitted, column.predictor))
                and 0 not in column.shape
            ):
                raise TypeError(
                    f"{column.name} must hold {conflict[0]}, as fitted, not {conflict[1]}"
                )
        return columns

    def _convert_response(self, name: str, value: Container, data: Container) -> Column:
        if value is None:
            raise TypeError(f"{name} must hold the values to evaluate at, not None")
        column, units = (
            require_numbers(convert_argument(name, value, data)),
            self._model.response_units,
        )
        if name != "weights" and units and column.predictor.units not in (None, units):
            raise TypeError(
                f"{name} must be in {units}, as fitted, not in {column.predictor.units}"
            )
        return column

    def _align(
        self, columns: list[Column], by: Container = None, data: Container = None
    ) -> Alignment:
        if by is not None and not self._index.keys:
            raise ValueError("by= needs the result of a grouped fit")
        fits = describe_rows("the fit", 0, None, self._index.device)
        anchor = next((column for column in (fits, *columns) if column.device), fits)
        columns = place_columns(columns, anchor)
        with use_device(anchor.device):
            if self._batch_shape and by is None:
                return align_batch(columns, self._index, self._batch_shape)
            return align_rows(columns, self._index.keys, by, data)

    def _align_observations(
        self, x: Container, y: Container, by: Container, data: Container
    ) -> Alignment:
        response: Column = self._convert_response("y", y, data)
        if x is not None or not response.shape:
            return self._align([*self._convert_predictors(x, data), response], by, data)
        row_axis: int = (self._index.axis or 0) if len(response.shape) > 1 else 0
        alignment = self._align(
            [*self._convert_predictors(create_counter(response.shape[row_axis]), None), response],
            by,
            data,
        )
        if by is not None and alignment.fits is not None and alignment.fits.ndim:
            with use_device(alignment.device):
                ranks = rank_within_groups(alignment.fits, self._batch_shape[0])
            alignment.columns[0] = alignment.columns[0].replace(values=ranks)
        return alignment

    def _evaluate(self, alignment: Alignment, output: str) -> np.ndarray:
        self._require_fields(*EVALUATION_FIELDS)
        solutions, (columns, fits, shape) = self._solutions, alignment
        if fits is not None:  # The fits keep their order in memory, so the solutions need no copy.
            order = np.argsort([-abs(stride) for stride in solutions.strides[1:]], kind="stable")
            solutions = solutions.transpose(0, *(order + 1).tolist())
            if (order[1:] < order[:-1]).any():
                positions = np.arange(solutions[0].size).reshape(solutions.shape[1:])
                fits = upload_beside(positions.transpose(order.argsort()).ravel(), fits)[fits]
            solutions, fits = flatten_solutions(solutions), get_namespace(fits).asarray(fits)
        return evaluate_solutions(
            self._model, self._layout.fields, solutions, columns, fits, shape, output
        )

    def _compute_values(self, alignment: Alignment, output: str) -> Numbers:
        with use_device(alignment.device):
            return export_values(self._evaluate(alignment, output)[0], alignment.device)

    def _evaluate_short(self, by: Container, *arrays: Container) -> np.ndarray | None:
        is_whole = by is None and "local" in self._layout.offsets
        return (
            evaluate_short_rows(self._model, self._layout.fields, self._solutions, *arrays)
            if is_whole
            else None
        )

    def predict(self, x: Container, *, by: Container = None, data: Container = None) -> Numbers:
        """The fitted values at `x`, evaluated in extended precision about the data.

        Parameters
        ----------
        x : number, array or table
            Of the kind that was fitted. After a fit along an axis or in windows, a 1-D x runs along
            the rows, as it does in the fit.
        by : array-like, optional
            After a grouped fit, the key of each row, whose group's fit then applies.
        data : table, optional
            A table whose columns the other arguments may name.

        Examples
        --------
        >>> flr.fit([0, 1, 2], [1, 3, 5]).predict([10, 20])
        array([21., 41.])
        """
        if (values := self._evaluate_short(by, x)) is not None:
            return values
        return self._compute_values(
            self._align(self._convert_predictors(x, data), by, data), "value"
        )

    def residuals(
        self, x: Container, y: Container, *, by: Container = None, data: Container = None
    ) -> Numbers:
        """`y - predict(x)`, rounded once.

        Examples
        --------
        >>> flr.fit([0, 1, 2], [0, 3, 0]).residuals([0, 1, 2], [0, 3, 0])
        array([-1.,  2., -1.])
        """
        if (values := self._evaluate_short(by, x, y)) is not None:
            return values
        return self._compute_values(self._align_observations(x, y, by, data), "residual")

    def _compute_band(
        self, alignment: Alignment, level: float, observation_std: Numbers | None = None
    ) -> tuple[Numbers, Numbers]:
        """`observation_std` is that of a new observation, in units of the noise."""
        with use_device(alignment.device):
            values, spreads = self._evaluate(alignment, "band")
            factor = compute_critical_value(level, self._test_dof) * self._noise
            factor = get_namespace(values).asarray(factor)
            if observation_std is not None:
                spreads = _compute_hypotenuse(spreads, observation_std)
            half_widths = spreads * (
                np.append(factor, np.nan)[alignment.fits] if factor.ndim else factor
            )
            return export_values((values - half_widths, values + half_widths), alignment.device)

    def confidence_band(
        self, x: Container, level: float = 0.95, *, by: Container = None, data: Container = None
    ) -> tuple[Numbers, Numbers]:
        """`(low, high)` for the mean response at `x`.

        Examples
        --------
        >>> low, high = flr.fit([0, 1, 2, 3], [1, 3, 4, 8]).confidence_band(2)
        >>> round(low, 2), round(high, 2)
        (2.86, 7.34)
        """
        return self._compute_band(self._align(self._convert_predictors(x, data), by, data), level)

    def prediction_interval(
        self,
        x: Container,
        level: float = 0.95,
        *,
        weights: Container = None,
        sigma: Container = None,
        by: Container = None,
        data: Container = None,
    ) -> tuple[Numbers, Numbers]:
        """`(low, high)` for a new observation at `x`.

        Parameters
        ----------
        weights, sigma : number or array
            Of the new observation. A weighted fit needs the one that it was given.

        Examples
        --------
        >>> low, high = flr.fit([0, 1, 2, 3], [1, 3, 4, 8]).prediction_interval(2)
        >>> round(low, 2), round(high, 2)
        (0.45, 9.75)
        """
        variance = self._model.variance
        name, value, other = (
            ("sigma", sigma, weights) if variance == "sigma" else ("weights", weights, sigma)
        )
        if value is None and variance != "equal":
            raise ValueError(f"after a fit with {name}=, pass {name}= for the new observation")
        if other is not None:
            raise ValueError(f"this fit takes only {name}= for the new observation")
        columns: list[Column] = self._convert_predictors(x, data)
        if value is None:
            return self._compute_band(self._align(columns, by, data), level, 1.0)
        alignment = self._align([*columns, self._convert_response(name, value, data)], by, data)
        with use_device(alignment.device):
            values = alignment.columns.pop().to_floats()[0]
            if ((values <= 0) | (values == np.inf)).any():
                raise ValueError(f"{name} must be positive and finite")
            return self._compute_band(
                alignment, level, values if name == "sigma" else 1 / np.sqrt(values)
            )
