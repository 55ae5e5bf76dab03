"""The options that mean the same in every function."""

from collections.abc import Collection
from numbers import Integral
from typing import Literal, NamedTuple, TypeAlias, TypedDict, get_args

import numpy as np

from ..model import TIME_UNITS
from .column import Container

NanPolicy: TypeAlias = Literal["raise", "omit", "propagate"]
CovType: TypeAlias = Literal["nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"]
Collinear: TypeAlias = Literal["raise", "drop"]
_NAN_POLICIES, COV_TYPES = get_args(NanPolicy), get_args(CovType)
MAX_LAGS = 10**7


class FitOptions(TypedDict, total=False):
    """The keyword parameters that the overloads of the fitting functions share."""

    weights: Container
    sigma: Container
    freq_weights: Container
    intercept: bool
    nan_policy: NanPolicy
    data: Container
    time_unit: str | None
    threads: int | None
    cov_type: CovType
    max_lags: int | None
    clusters: Container


class Options(NamedTuple):
    weights: Container = None
    sigma: Container = None
    freq_weights: Container = None
    data: Container = None
    clusters: Container = None
    intercept: bool = True
    nan_policy: str = "raise"
    time_unit: str | None = None
    threads: int | None = None
    cov_type: str = "nonrobust"
    max_lags: int | None = None
    collinear: str = "raise"

    @property
    def variance(self) -> str:
        """The argument that gives the variances of the rows, or "equal"."""
        if self.sigma is not None:
            return "sigma"
        return "equal" if self.weights is None else "weights"

    def prepare_for_tasks(self) -> "Options":
        """Without the arguments that have rows. By default a dask task uses one thread."""
        return self._replace(
            weights=None,
            sigma=None,
            freq_weights=None,
            data=None,
            clusters=None,
            threads=self.threads or 1,
        )

    @property
    def weightings(self) -> dict[str, Container]:
        if self.weights is self.sigma is self.freq_weights is None:
            return {}
        return {name: value for name, value in zip(self._fields[:3], self) if value is not None}


SCALAR_OPTIONS = slice(Options._fields.index("intercept"), None)


def validate_integer(name: str, value: object, least: int, greatest: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if (number := int(value)) < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if greatest is not None and number > greatest:
        raise ValueError(f"{name} must be at most {greatest}, not {number}")
    return number


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def validate_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _validate_inference(options: Options) -> None:
    cov_type = options.cov_type
    validate_choice("cov_type", cov_type, COV_TYPES)
    if options.max_lags is not None:
        validate_integer("max_lags", options.max_lags, 0, MAX_LAGS)
    for name, user in (("max_lags", "HAC"), ("clusters", "cluster")):
        if getattr(options, name) is not None and cov_type != user:
            raise ValueError(
                f"{name} is used only by cov_type={user!r}, not by cov_type={cov_type!r}"
            )
    if cov_type == "cluster" and options.clusters is None:
        raise ValueError("cov_type='cluster' needs clusters=: one key column, or a list of two")
    if cov_type != "nonrobust" and options.sigma is not None:
        raise ValueError(
            f"sigma gives known variances, but cov_type={cov_type!r} estimates them: "
            "pass weights=sigma**-2.0 instead"
        )
    if cov_type == "HAC" and options.freq_weights is not None:
        raise ValueError(
            "cov_type='HAC' counts lags in rows, so it takes no freq_weights: "
            "repeat the rows instead"
        )


def validate_options(options: Options) -> Options:
    validate_choice("nan_policy", options.nan_policy, _NAN_POLICIES)
    validate_choice("collinear", options.collinear, ("raise", "drop"))
    _validate_inference(options)
    if options.time_unit is not None:
        validate_choice("time_unit", options.time_unit, TIME_UNITS)
    if options.weights is not None and options.sigma is not None:
        raise ValueError("pass weights or sigma, not both")
    if options.threads is not None:
        options = options._replace(threads=validate_integer("threads", options.threads, 1))
    if type(options.intercept) is not bool:
        options = options._replace(intercept=validate_flag("intercept", options.intercept))
    return options


def reject_inference(options: Options, cause: str) -> None:
    if options.cov_type != "nonrobust":
        raise ValueError(
            f"cov_type={options.cov_type!r} needs a second pass over each fit's rows, {cause}"
        )
