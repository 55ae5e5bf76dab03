"""The stored solutions of one fit or a batch, and the fields that every model has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ..backends.cuda.device import (
    Device,
    download,
    export_array,
    get_namespace,
    is_device_array,
    use_device,
)
from ..execution.covariance import compute_loadings, unpack_triangle
from ..inputs.column import Container
from ..inputs.group_index import describe_rows
from ..inputs.options import validate_choice
from ..model import (
    ModelSpec,
    SolutionLayout,
    list_solution_fields,
)
from .distributions import Numbers, compute_critical_value, compute_two_sided
from .index import SINGLE, ResultIndex, find_groups
from .storage import decode_result, encode_result

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Real = TypeVar("Real", float, Floats)
Whole = TypeVar("Whole", int, Integers)
_ERRORS = ("intercept_stderr", "slopes_stderr")
# The fields of the solution that each public field needs. A model without "dof" uses "n".
SHARED_DEPENDENCIES = {
    "intercept": ("intercept",),
    "n": ("n",),
    "dof": ("n", "dof"),
    "rss": ("rss",),
    "residual_std": ("residual_std",),
    "covariance": (*_ERRORS, "origins", "whitening", "scale"),
}


def unwrap_scalar(value: Numbers) -> Numbers:
    return value if getattr(value, "ndim", 0) else float(value)


def export_values(values: Container, device: Device | None) -> Container:
    """An array, or a tuple of them, in the library of the input. A scalar becomes a float."""
    if isinstance(values, tuple):
        exported = [export_values(part, device) for part in values]
        return getattr(values, "_make", tuple)(exported)
    values = unwrap_scalar(values)
    return export_array(values, device.library) if device and is_device_array(values) else values


def _mark_read_only(view: np.ndarray) -> np.ndarray:
    if not is_device_array(view):
        view.flags.writeable = False
    return view


def divide_ignoring_errors(numerator: Numbers, denominator: Numbers) -> Numbers:
    if type(numerator) is float is type(denominator) and denominator:
        return numerator / denominator
    with np.errstate(divide="ignore", invalid="ignore"):
        return unwrap_scalar(np.divide(numerator, denominator))


class FitFields(Generic[Real, Whole]):
    """Statistics are Python numbers for one fit, and arrays for a batch."""

    __slots__ = ("_index", "_layout", "_model", "_solutions")
    _DEPENDENCIES: ClassVar[Mapping[str, tuple[str, ...]]]

    def __init__(
        self,
        model: ModelSpec,
        solutions: np.ndarray,
        layout: SolutionLayout,
        index: ResultIndex = SINGLE,
    ) -> None:
        self._model, self._solutions, self._layout, self._index = model, solutions, layout, index

    def __getstate__(self) -> dict[str, object]:
        return encode_result(self._model, self._solutions, self._layout.fields, self._index)

    def __setstate__(self, saved: dict[str, Container]) -> None:
        FitFields.__init__(self, *decode_result(saved))

    @classmethod
    def _select_fields(
        cls, model: ModelSpec, names: Sequence[str] | None
    ) -> tuple[str, ...] | None:
        if names is None:
            return None
        if not (names := [names] if isinstance(names, str) else list(names)):
            raise ValueError("fields must name at least one field")
        for name in names:
            validate_choice("each of fields", name, cls._DEPENDENCIES)
        needed = {"intercept"} if model.degree == 0 else set()
        needed.update(*(cls._DEPENDENCIES[name] for name in names))
        return tuple(field for field in list_solution_fields(model) if field in needed)

    def _list_available_fields(self) -> list[str]:
        absent = set(list_solution_fields(self._model)) - set(self._layout.fields)
        return [name for name, needed in self._DEPENDENCIES.items() if absent.isdisjoint(needed)]

    def _require_fields(self, *names: str) -> None:
        if not all(name in self._layout.offsets for name in names):
            raise AttributeError(
                f"this result holds only {', '.join(self._list_available_fields())}: "
                "add the field to fields=, or leave out fields="
            )

    def _get_slots(self, name: str) -> np.ndarray:
        self._require_fields(name)
        return _mark_read_only(self._solutions[self._layout.get_slots(name)])

    def _get(self, name: str) -> Real:
        solutions, offsets = self._solutions, self._layout.offsets
        if solutions.ndim == 1 and name in offsets:
            return solutions.item(offsets[name])
        return cast(Real, self._get_slots(name)[0])

    def _get_terms(self, suffix: str = "") -> np.ndarray:
        """The coefficients, or their errors, with the terms on the last axis."""
        self._require_fields("intercept" + suffix, "slopes" + suffix)
        start = self._layout.offsets["intercept" + suffix]
        terms = self._solutions[
            start + (not self._model.has_intercept) : start + self._model.term_count + 1
        ]
        return _mark_read_only(terms if terms.ndim == 1 else np.moveaxis(terms, 0, -1))

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self._solutions.shape[1:]

    @property
    def _term_names(self) -> tuple[str, ...]:
        return self._model.term_names[not self._model.has_intercept :]

    def _to_integers(self, values: Real) -> Whole:
        return cast(Whole, int(values) if isinstance(values, float) else values.astype(np.int64))

    @property
    def intercept(self) -> Real:
        """The value where every predictor is 0, or 1970-01-01 UTC. It is 0 if none was fitted."""
        return self._get("intercept")

    @property
    def n(self) -> Whole:
        """The number of rows used."""
        return self._to_integers(self._get("n"))

    @property
    def dof(self) -> Whole:
        """The residual degrees of freedom. With `halflife=` they are fractional."""
        if "dof" in self._layout.offsets:
            return (
                cast(Whole, self._get("dof"))
                if self._model.has_decay
                else self._to_integers(self._get("dof"))
            )
        if self._model.has_decay:
            self._require_fields("dof")
        return self._to_integers(
            cast(Real, unwrap_scalar(np.maximum(self._get("n") - self._model.coefficient_count, 0)))
        )

    @property
    def rss(self) -> Real:
        """The weighted sum of squared residuals: chi-squared after `sigma=`."""
        return self._get("rss")

    @property
    def residual_std(self) -> Real:
        """The square root of `rss / dof`."""
        return self._get("residual_std")

    @property
    def cov_type(self) -> str:
        """The covariance that the errors, tests, intervals and bands follow."""
        return self._model.cov_type

    @property
    def groups(self) -> np.ndarray:
        """After a grouped fit, the sorted distinct keys; records for several key columns."""
        if not (keys := self._index.keys):
            raise AttributeError("only the result of a grouped fit has groups")
        dtype = [(str(level.name), level.values.dtype) for level in keys]
        groups = (
            np.rec.fromarrays([level.values for level in keys], dtype).view(np.ndarray)
            if keys[1:]
            else keys[0].values.view()
        )
        return _mark_read_only(groups)

    @property
    def _test_dof(self) -> Numbers | None:
        if self._model.variance == "sigma":
            return None
        return self._get("test_dof") if "test_dof" in self._layout.offsets else self.dof

    @property
    def _noise(self) -> Numbers:
        return 1.0 if self._model.variance == "sigma" else self.residual_std

    def _compute_covariance(self) -> np.ndarray:
        """Of the intercept, fitted or not, and the other terms, on the last two axes."""
        model, size = self._model, self._model.term_count + 1
        scale = self._get_slots("scale")[0] if model.degree > 1 else 1.0
        loadings = compute_loadings(
            model, self._get_slots("whitening"), self._get_slots("origins"), scale
        )
        mixed = loadings
        if model.cov_type != "nonrobust":
            mixed = np.einsum(
                "ij...,jk...->ik...",
                unpack_triangle(self._get_slots("score_covariance"), size, True),
                loadings,
            )
        products = np.moveaxis(loadings, (0, 1), (-1, -2)) @ np.moveaxis(mixed, (0, 1), (-2, -1))
        errors = np.moveaxis(np.concatenate([self._get_slots(name) for name in _ERRORS]), 0, -1)
        with np.errstate(all="ignore"):
            norms = np.sqrt(np.diagonal(products, 0, -2, -1))
            factors = errors / np.where(norms > 0, norms, 1)
            covariance = (
                (products + products.swapaxes(-1, -2))
                / 2
                * (factors[..., None] * factors[..., None, :])
            )
            covariance[..., np.arange(size), np.arange(size)] = errors * errors
        return covariance

    def _compute_p_values(
        self, estimates: Numbers, errors: Numbers, has_terms: bool = False
    ) -> Numbers:
        dof = self._test_dof
        dof = dof[..., None] if has_terms and self._batch_shape and dof is not None else dof  # type: ignore[index]
        return unwrap_scalar(compute_two_sided(divide_ignoring_errors(estimates, errors), dof))

    def _compute_intervals(
        self, estimates: np.ndarray, errors: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """For arrays with the terms on the last axis."""
        factors = get_namespace(errors).asarray(compute_critical_value(level, self._test_dof))
        half_widths = factors[..., None] * errors
        return estimates - half_widths, estimates + half_widths

    def get_fit(self, index: int | tuple[int, ...]) -> FitFields[float, int]:
        """One fit of a batch, by its position.

        Examples
        --------
        >>> flr.fit(None, [[0, 1, 2], [9, 7, 5]], axis=1).get_fit(1).slope
        -2.0
        """
        positions: tuple[int, ...] = index if isinstance(index, tuple) else (index,)
        if not all(
            isinstance(position, int | np.integer) and not isinstance(position, bool)
            for position in positions
        ):
            raise TypeError(f"index must be an integer or a tuple of integers, not {index!r}")
        if len(positions) != len(shape := self._batch_shape) or not all(
            -size <= i < size for i, size in zip(positions, shape)
        ):
            raise IndexError(
                f"index={index!r} does not select one of the fits, whose shape is {shape}"
            )
        with use_device(self._index.device):
            solution = download(np.moveaxis(self._solutions, 0, -1)[positions].copy())
        return cast("FitFields[float, int]", type(self)(self._model, solution, self._layout))

    def get_group(self, key: object) -> FitFields[float, int]:
        """The fit of one group. With several key columns, `key` is a tuple.

        Examples
        --------
        >>> flr.fit_groups([0, 0, 1, 1], [1, 5, 3, 4], ["b", "a"] * 2).get_group("b").slope
        2.0
        """
        if not (keys := self._index.keys):
            raise ValueError("get_group needs a grouped fit: use get_fit for other batches")
        values = key.item() if isinstance(key, np.void) else key
        parts = values if keys[1:] and isinstance(values, tuple) else (values,)
        by = dict(enumerate([part] for part in parts))
        if (position := int(find_groups(keys, by, None, describe_rows("key", 1, None))[0])) < 0:
            raise KeyError(key)
        return self.get_fit(position)
