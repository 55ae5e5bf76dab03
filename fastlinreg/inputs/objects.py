"""Python objects as numbers: the elements of lists and of object arrays."""

import datetime as dt
import math
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from numbers import Real

import numpy as np

from ..backends.cpu.unbox import unbox_floats
from ..formulas.elements import get_tick_nanoseconds
from ..model import DATE, DURATION, NUMBER, Predictor
from .column import FLOAT64_NUMBER, Container
from .time_zones import get_zone_name

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_MIN_UNBOXED_ITEMS = 512  # For fewer, the call costs more than it saves.
_STANDARD_CALENDARS = ("gregorian", "proleptic_gregorian")


def create_dtype_error(name: str, found: object, is_text: bool = False) -> TypeError:
    remedy = (
        ": parse dates with pandas.to_datetime or numpy.datetime64, and numbers with astype(float)"
    )
    return TypeError(
        f"{name} must hold real numbers, dates or durations, not {found}{remedy * is_text}"
    )


def is_missing(item: object) -> bool:
    if item is None or item is np.ma.masked or type(item).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(item, float | Decimal | np.generic) and bool(item != item)


def _is_period(item: object) -> bool:
    return type(item).__name__ == "Period"


def _is_cftime(item: object) -> bool:
    return type(item).__module__.startswith("cftime")


def describe_item(name: str, item: Container) -> Predictor:
    if isinstance(item, dt.timedelta | np.timedelta64):
        return Predictor(DURATION)
    if _is_cftime(item):
        return Predictor(
            DATE, calendar="standard" if item.calendar in _STANDARD_CALENDARS else item.calendar
        )
    if isinstance(item, dt.date | np.datetime64) or _is_period(item):
        return Predictor(DATE, time_zone=get_zone_name(getattr(item, "tzinfo", None)))
    if isinstance(item, Real | Decimal | np.bool_):
        return FLOAT64_NUMBER
    raise create_dtype_error(name, type(item).__name__, isinstance(item, str | bytes))


def describe_first_item(name: str, items: Iterable[object]) -> Predictor:
    return next(
        (describe_item(name, item) for item in items if not is_missing(item)), FLOAT64_NUMBER
    )


def find_conflict(first: Predictor, second: Predictor) -> tuple[str, str] | None:
    """Descriptions of two columns whose values do not share a scale."""
    if first.kind != second.kind:
        return f"{first.kind}s", f"{second.kind}s"
    if first.calendar != second.calendar:
        return f"dates of the {first.calendar} calendar", f"dates of the {second.calendar} calendar"
    if first.units and second.units and first.units != second.units:
        return f"values in {first.units}", f"values in {second.units}"
    zones = first.time_zone, second.time_zone
    if None in zones and not set(zones) <= {None, "UTC", "unknown"}:
        left, right = (
            f"dates in {zone}" if zone else "dates without a time zone" for zone in zones
        )
        return left, right
    return None


def get_fixed_tick_dtype(name: str, dtype: np.dtype) -> np.dtype:
    """A native dtype with ticks of fixed length that holds these dates or durations."""
    if np.datetime_data(dtype)[0] not in "YM":
        return dtype.newbyteorder("=")
    if dtype.kind == "m":
        raise TypeError(f"{name} is {dtype}: months and years have no fixed length; use days")
    return np.dtype("datetime64[D]")


def to_nanoseconds(name: str, item: Container) -> Fraction | int:
    """A duration, or the time since 1970-01-01 UTC, exactly."""
    item = item.to_timestamp() if _is_period(item) else item
    item = getattr(item, "asm8", item)  # pandas scalars hold nanoseconds that `datetime` lacks.
    if isinstance(item, np.generic):
        ticks = item.astype(get_fixed_tick_dtype(name, item.dtype))
        return int(ticks.astype(np.int64)) * get_tick_nanoseconds(ticks.dtype)
    if isinstance(item, dt.datetime):
        item = item.replace(tzinfo=None) - _EPOCH - (item.utcoffset() or dt.timedelta())
    elif isinstance(item, dt.date):
        item = item - _EPOCH.date()
    elif _is_cftime(item):
        item -= item.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    return item // _MICROSECOND * 1000


def _split_item(
    name: str, predictor: Predictor, item: Container, rounded: list[Fraction | int]
) -> complex:
    """The high and the low part. `rounded` collects the values that those do not hold exactly."""
    if is_missing(item):
        return math.nan
    item_predictor = describe_item(name, item)
    if item_predictor != predictor and (conflict := find_conflict(predictor, item_predictor)):
        raise TypeError(f"{name} mixes {conflict[0]} with {conflict[1]}: convert them to one kind")
    if predictor.kind != NUMBER:
        item = to_nanoseconds(name, item)
    elif isinstance(item, np.generic):
        item = item.item()
    try:
        high = float(item)
    except OverflowError:
        raise ValueError(f"{name} holds a number too large for float64") from None
    if high == item or not math.isfinite(high):
        return high
    exact = item if type(item) is int else Fraction(*item.as_integer_ratio())
    remainder = exact - (int(high) if type(item) is int else Fraction(high))
    if float(remainder) != remainder:
        rounded.append(exact)
    return complex(high, remainder)


def _pack_items(items: Sequence[object], code: str) -> np.ndarray:
    return np.frombuffer(struct.Struct(f"{len(items)}{code}").pack(*items), code)


def get_date_signature(item: Container) -> tuple[object, ...] | None:
    """The type, the time zone's identity and the unit of a date. None for any other item."""
    kind = type(item)
    if kind is dt.datetime:
        return kind, id(item.tzinfo)
    if kind is np.datetime64:
        return None if item != item else (kind, item.dtype)
    return (
        (kind, id(item.tzinfo), item.unit)
        if hasattr(kind, "asm8") and kind.__name__ == "Timestamp"
        else None
    )


def _convert_plain_dates(predictor: Predictor, items: Sequence[Container]) -> np.ndarray | None:
    """None unless the items are dates of one type and one time zone, that of the `predictor`."""
    if len({get_date_signature(item) for item in items}) != 1:
        return None
    if get_date_signature(first := items[0]) is None or describe_item("", first) != predictor:
        return None
    if type(first) is dt.datetime:
        epoch = _EPOCH if first.tzinfo is None else _EPOCH.replace(tzinfo=dt.UTC)
        return _pack_items([(item - epoch) // _MICROSECOND for item in items], "q").view("M8[us]")
    dates = items if type(first) is np.datetime64 else [item.asm8 for item in items]
    return np.array(dates, get_fixed_tick_dtype("", dates[0].dtype))


def _convert_plain_numbers(items: Container) -> np.ndarray | None:
    """The items, if int64 or float64 holds all of them exactly."""
    is_long = len(items) >= _MIN_UNBOXED_ITEMS and type(items[0]) is float
    if is_long and (floats := unbox_floats(tuple(items))) is not None:
        return floats
    if items and type(items[0]) in (int, float):  # A sum checks the types in a quarter of the time.
        with suppress(TypeError, OverflowError, struct.error):
            if (total_type := type(sum(items))) is int:
                return _pack_items(items, "q")
            if total_type is float:
                floats = _pack_items(items, "d")
                if not np.count_nonzero(abs(floats) >= 2.0**53):
                    return floats
    types = set(map(type, items))
    if types <= {float, np.float64, np.float32}:
        return _pack_items(items, "d")
    with suppress(OverflowError, struct.error):
        if types <= {int, bool, np.int64}:
            return _pack_items(items, "q")
        if types <= {int, bool, np.int64, float, np.float64, type(None)}:
            floats = np.array(items, np.float64)
            return None if (np.abs(floats) >= 2.0**53).any() else floats
    return None


def convert_objects(name: str, predictor: Predictor, items: Container) -> tuple[np.ndarray, None]:
    """Floats or integers where they are exact, else complex numbers of a high and a low part."""
    if isinstance(items, np.ndarray):
        return convert_objects(name, predictor, items.ravel().tolist())[0].reshape(
            items.shape
        ), None
    plain = (
        _convert_plain_numbers(items)
        if predictor.kind == NUMBER
        else _convert_plain_dates(predictor, items)
    )
    if plain is not None:
        return plain, None
    rounded: list[Fraction | int] = []
    pairs = np.array([_split_item(name, predictor, item, rounded) for item in items], np.complex128)
    if rounded and predictor.kind == NUMBER:
        is_distinct = len(set(rounded)) > 1 or type(rounded[0]) is int
        differences = pairs - pairs[np.isfinite(pairs).argmax()]
        if is_distinct and np.nanmax(abs(differences.real + differences.imag)) < 2.0**-60 * abs(
            float(rounded[0])
        ):
            raise ValueError(
                f"{name} holds values that differ only after 18 digits and have more than the 32 "
                "that are read: subtract a common offset first"
            )
    return pairs, None
