"""The arguments that define rolling windows."""

import datetime as dt
import math
import re
from fractions import Fraction
from numbers import Real
from typing import NamedTuple

import numpy as np

from ..formulas.elements import get_tick_nanoseconds
from ..model import NUMBER
from .adapters import convert_column
from .alignment import check_lengths, convert_argument, merge_labels, require_1d
from .column import Column, Container
from .group_index import describe_rows
from .objects import is_missing, to_nanoseconds
from .options import validate_flag, validate_integer
from .placement import check_same_device, reject_device
from .regression import RegressionInput

_SPAN_PART = re.compile(r"\s*(\d+\.?\d*|\.\d+)?\s*([a-zA-Z]+)\s*")
_SPAN_UNITS = {
    alias: nanoseconds
    for aliases, nanoseconds in {
        "ns nanosecond nanoseconds": 1,
        "us microsecond microseconds": 10**3,
        "ms millisecond milliseconds": 10**6,
        "s sec second seconds": 10**9,
        "min minute minutes": 60 * 10**9,
        "h hr hour hours": 3600 * 10**9,
        "D d day days": 86_400 * 10**9,
        "W w week weeks": 604_800 * 10**9,
    }.items()
    for alias in aliases.split()
}


class Timeline(NamedTuple):
    """The column `on` as int64 ticks or as float64, and the window or half-life in those units."""

    name: str
    times: np.ndarray
    span: Fraction
    is_missing: np.ndarray | None
    is_masked: bool = False


class WindowSpec(NamedTuple):
    """An expanding window has neither a `length` in rows nor a `timeline`. With `has_decay`, the
    one that is given is a half-life."""

    length: float | None
    timeline: Timeline | None
    min_periods: int
    is_centered: bool = False
    has_decay: bool = False

    def clip_length(self, row_count: int) -> tuple[int, int]:
        """An equivalent length that is not huge, and how far a window extends past its own row."""
        limit = row_count * (1 + self.is_centered) + 1
        length = min(int(self.length or limit), limit)
        return length, (length - 1) // 2 * self.is_centered


def parse_duration(name: str, value: Container) -> Fraction | None:
    """In nanoseconds, or None if the value is not a duration."""
    if isinstance(value, str):
        parts = _SPAN_PART.findall(value)
        if (
            _SPAN_PART.sub("", value)
            or not parts
            or any(unit not in _SPAN_UNITS for _, unit in parts)
        ):
            raise ValueError(
                f'{name}={value!r} is not a span of fixed length, such as "90D" or "5min": '
                "the units are ns, us, ms, s, min, h, D and W"
            )
        span = sum((Fraction(count or 1) * _SPAN_UNITS[unit] for count, unit in parts), Fraction())
    elif isinstance(value, dt.timedelta | np.timedelta64):
        span = Fraction(0 if is_missing(value) else to_nanoseconds(name, value))
    else:
        return None
    if span <= 0:
        raise ValueError(f"{name} must be a positive duration, not {value!r}")
    return span


def validate_positive(name: str, value: Container) -> Fraction:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(
            f"{name} must be a number, a timedelta or a span such as '90D', not {value!r}"
        )
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return Fraction(int(value)) if isinstance(value, int | np.integer) else Fraction(float(value))


def _create_timeline(column: Column, span: Fraction) -> Timeline:
    column = column.read_all_rows()
    times, missing = np.asarray(column.values), column.mask
    if times.dtype.kind in "Mm":
        span, times = span / get_tick_nanoseconds(times.dtype), times.view(np.int64)
        if len(times) and times.min() == -(2**63):
            missing = (times == -(2**63)) | (False if missing is None else missing)
    elif times.dtype.kind in "biu" and (
        times.dtype != np.uint64 or not len(times) or times.max() < 2**63
    ):
        times = times.astype(np.int64, copy=False)
    else:
        times, low = column.to_floats()
        missing = np.isnan(times)
        if np.isinf(times).any():
            raise ValueError(f"{column.name} is infinite at position {np.isinf(times).argmax()}")
        if low is not None and not missing.all():  # Differences from the first are exact.
            high, low = times - times[missing.argmin()], low - low[missing.argmin()]
            high[missing] = low[missing] = 0
            is_integral = column.predictor.kind != NUMBER and abs(high).max() < 2**62
            times = high.astype(np.int64) + low.astype(np.int64) if is_integral else high + low
    has_missing = missing is not None and missing.any()
    return Timeline(
        column.name, times, span, missing if has_missing else None, column.mask_role == "masked"
    )


def _find_time_column(name: str, inputs: RegressionInput, on: Container) -> Column:
    label = inputs.labels[0] if inputs.labels else None
    reject_device(f"a span as {name}", inputs.response)
    if on is not None:
        column = require_1d(convert_argument("on", on, inputs.options.data))
        check_same_device(column.name, column.device, inputs.response)
        rows = describe_rows("y", inputs.row_count, label)
        check_lengths([("y", inputs.row_count), (column.name, column.shape[0])])
        merge_labels([rows, column], rows.shape)
        return column
    x = inputs.columns[0]
    if len(inputs.model.predictors) == 1 and x.predictor.kind != NUMBER and len(x.shape) == 1:
        return x
    index = None if label is None else label.index
    if index is not None and (
        index.dtype.kind in "Mm" or type(index).__name__ in ("PeriodIndex", "CFTimeIndex")
    ):
        return convert_column("the index of y", index)
    raise TypeError(
        f"a duration as {name} needs on=, x or the index of y to be one column of "
        "dates or durations"
    )


def parse_window(
    inputs: RegressionInput,
    window: Container,
    halflife: Container,
    on: Container,
    center: object,
    min_periods: object,
) -> WindowSpec:
    is_centered, has_decay = validate_flag("center", center), halflife is not None
    least = max(2, inputs.model.coefficient_count) if inputs.model.degree else 1
    if min_periods is not None:
        least = validate_integer("min_periods", min_periods, 0, 2**62)
    if has_decay and window is not None:
        raise ValueError("pass window or halflife, not both")
    if has_decay:
        reject_device("halflife=", inputs.response)
    if is_centered and window is None:
        raise ValueError(
            "center=True needs a window: expanding and exponential weights have no center"
        )
    name, value = ("halflife", halflife) if has_decay else ("window", window)
    if value is None:
        if on is not None:
            raise ValueError("on= needs a span as window or halflife")
        return WindowSpec(None, None, least)
    if (duration := parse_duration(name, value)) is not None or on is not None:
        column = _find_time_column(name, inputs, on)
        if duration is not None and column.predictor.kind == NUMBER:
            raise TypeError(f"a duration as {name} needs {column.name} to hold dates or durations")
        if duration is None and column.predictor.kind != NUMBER:
            raise TypeError(
                f"{column.name} holds {column.predictor.kind}s, so {name} must be a "
                "timedelta or a span "
                f"such as '90D', not {value!r}: leave out on= to count rows"
            )
        timeline = _create_timeline(column, duration or validate_positive(name, value))
        return WindowSpec(None, timeline, least, is_centered, has_decay)
    if has_decay:
        return WindowSpec(float(validate_positive(name, value)), None, least, False, True)
    if not isinstance(value, int | np.integer):
        raise TypeError(
            f"window must be a row count, a span or None, not {value!r}: a number "
            "as a span needs on="
        )
    length = validate_integer(
        "window", value, max(min(2, inputs.model.degree + 1), inputs.model.coefficient_count), 2**62
    )
    if min_periods is not None and least > length:
        raise ValueError(f"min_periods is {least}, more than the window of {length} rows")
    return WindowSpec(length, None, length if min_periods is None else least, is_centered)
