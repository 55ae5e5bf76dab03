"""Nanoseconds back as the dates or durations that a predictor held."""

import datetime as dt

import numpy as np

from ..extras import import_extra
from ..model import DATE, Predictor
from .column import Container
from .time_zones import create_zone

_UNITS = {"ns": 1.0, "us": 1e3, "s": 1e9}


def convert_nanoseconds(predictor: Predictor, origin: np.ndarray, offset: np.ndarray) -> Container:
    """NumPy times in the finest unit that holds them all, with NaT for what is not finite.

    Dates with a time zone or another calendar are objects of `datetime` or of cftime, or None.
    """
    origin, offset = np.broadcast_arrays(origin, offset)
    is_valid = abs(origin + offset) < 2**62 * _UNITS["s"]
    origin, offset = np.where(is_valid, origin, 0), np.where(is_valid, offset, 0)
    size = (abs(origin) + abs(offset)).max(initial=0)
    unit = next((name for name, tick in _UNITS.items() if size < 2**63 * tick * 0.999), "s")
    ticks = np.rint(origin / _UNITS[unit]).astype(np.int64) + np.rint(offset / _UNITS[unit]).astype(
        np.int64
    )
    times = np.where(is_valid, ticks, -(2**63)).view(
        f"{'M' if predictor.kind == DATE else 'm'}8[{unit}]"
    )
    if predictor.calendar != "standard":
        epoch = import_extra("cftime", "xarray").datetime(1970, 1, 1, calendar=predictor.calendar)
    elif predictor.time_zone not in (None, "unknown"):
        epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    else:
        return times[()]

    def convert(elapsed: dt.timedelta | None) -> Container:
        if elapsed is None or (predictor.time_zone and not -719_000 < elapsed.days < 2_932_000):
            return None
        return (
            (epoch + elapsed).astimezone(create_zone(predictor.time_zone))
            if predictor.time_zone
            else epoch + elapsed
        )

    return np.frompyfunc(convert, 1, 1)(
        (times.view(f"m8[{unit}]") + np.array(500 * (unit == "ns"), f"m8[{unit}]"))
        .astype("m8[us]")
        .astype(object)
    )
