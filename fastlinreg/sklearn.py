"""A scikit-learn estimator. Importing this module imports scikit-learn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from .api.accumulator import Accumulator
from .extras import import_extra
from .inputs.column import Container

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

# Values that are not finite are found by the fit, without a pass of their own.
_CHECKS = {"accept_sparse": ["csc", "csr"], "ensure_all_finite": False}


class LinearRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Ordinary least squares with scikit-learn's interface.

    A feature that depends on earlier ones gets the coefficient 0, where scikit-learn gives the
    solution of least norm. Their fitted values agree.

    Parameters
    ----------
    fit_intercept : bool, default True
    threads : int, optional
        As for `fastlinreg.fit`.

    Attributes
    ----------
    coef_, intercept_, rank_
        As in scikit-learn.
    result_ : LinearFit
        The full result, with standard errors and intervals.

    Examples
    --------
    >>> model = LinearRegression().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.coef_, model.intercept_
    (array([2.2]), 0.7)
    """

    _accumulator: Accumulator

    def __init__(self, *, fit_intercept: bool = True, threads: int | None = None) -> None:
        self.fit_intercept, self.threads = fit_intercept, threads

    def __sklearn_tags__(self) -> Container:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def fit(self, X: Container, y: Container, sample_weight: Container = None) -> Self:
        """Fit these rows alone."""
        return self._add_rows(X, y, sample_weight, True)

    def partial_fit(self, X: Container, y: Container, sample_weight: Container = None) -> Self:
        """Add rows. The result is that of one `fit` to all the rows so far."""
        return self._add_rows(X, y, sample_weight, not self.__sklearn_is_fitted__())

    @contextmanager
    def _restore_on_error(self) -> Iterator[None]:
        attributes = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = attributes
            raise

    def _add_rows(
        self, X: Container, y: Container, sample_weight: Container, is_first: bool
    ) -> Self:
        with self._restore_on_error():
            X, y = validate_data(
                self, X, y, reset=is_first, multi_output=True, y_numeric=True, **_CHECKS
            )
            sample_weight = None if sample_weight is None else np.asarray(sample_weight)
            if sample_weight is not None and sample_weight.ndim > 1:
                raise ValueError("sample_weight must be one-dimensional or a scalar")
            if hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray):
                X = dict(zip(self.feature_names_in_, X.T))
            rows = Accumulator(
                self.n_features_in_,
                intercept=self.fit_intercept,
                threads=self.threads,
                collinear="drop",
            )
            try:
                rows.update(X, y, sample_weight)
            except ValueError:
                check_array(
                    np.column_stack(list(X.values())) if isinstance(X, dict) else X,
                    True,
                    input_name="X",
                )
                raise
            if is_first and sample_weight is not None and not sample_weight.any():
                raise ValueError("sample_weight must have at least one weight that is not zero")
            self._accumulator = rows if is_first else self._accumulator + rows
            self.result_ = self._accumulator.result()
            slopes = self.result_.coefficients[..., int(self.fit_intercept) :]
            self.coef_, self.intercept_ = np.nan_to_num(slopes), self.result_.intercept
            self.rank_ = int(np.isfinite(np.atleast_2d(slopes)[0]).sum())
            if y.shape[1:] == (1,):
                self.coef_, self.intercept_ = self.coef_[None], np.array([self.intercept_])
        return self

    def predict(self, X: Container) -> np.ndarray:
        """The fitted values at the rows of X."""
        check_is_fitted(self)
        values = self.result_.predict(
            validate_data(self, X, reset=False, accept_sparse=_CHECKS["accept_sparse"])
        )
        return values.reshape(len(values), *self.coef_.shape[:-1])
