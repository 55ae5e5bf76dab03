"""Labels as plain data, so that saved objects do not depend on the version of pandas."""

import base64
import datetime as dt
import uuid
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

import numpy as np

from ..extras import import_extra
from ..inputs.adapters import get_adapter
from ..inputs.column import Container
from ..inputs.objects import is_missing
from ..inputs.time_zones import convert_from_utc, create_zone, get_zone_name

_PLAIN_TYPES = (str, int, bool, type(None))
_TEXT_CODECS: dict[type, tuple[Callable[[Container], str], Callable[[str], object]]] = {
    float: (float.hex, float.fromhex),
    Decimal: (str, Decimal),
    Fraction: (str, Fraction),
    uuid.UUID: (str, uuid.UUID),
    dt.date: (dt.date.isoformat, dt.date.fromisoformat),
    dt.time: (dt.time.isoformat, dt.time.fromisoformat),
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
}


def encode_item(item: Container) -> Container:
    """JSON data. An object of any other class stays as it is, which only a pickle can hold."""
    kind = type(item)
    if kind in _PLAIN_TYPES:
        return item
    if kind in _TEXT_CODECS:
        return [kind.__name__, _TEXT_CODECS[kind][0](item)]
    if isinstance(item, np.datetime64 | np.timedelta64):
        return ["numpy", item.dtype.str, int(item.view(np.int64))]
    if isinstance(item, np.generic):
        return encode_item(item.item())
    if kind is tuple:
        return ["tuple", *map(encode_item, item)]
    if is_missing(item):
        return None
    if kind.__module__.startswith("pandas"):
        if kind.__name__ == "Period":
            return ["period", item.ordinal, item.freqstr]
        if kind.__name__ == "Interval":
            return ["interval", encode_item(item.left), encode_item(item.right), item.closed]
        if hasattr(item, "asm8"):
            return ["pandas", encode_item(item.asm8), get_zone_name(getattr(item, "tz", None))]
    if kind is dt.datetime:
        return ["datetime", item.isoformat(), get_zone_name(item.tzinfo)]
    return ["timedelta", item // dt.timedelta(microseconds=1)] if kind is dt.timedelta else item


def decode_item(saved: Container) -> Container:
    if not isinstance(saved, list):
        return saved
    tag, *parts = saved
    for kind, (_, decode) in _TEXT_CODECS.items():
        if tag == kind.__name__:
            return decode(*parts)
    if tag == "numpy":
        return np.int64(parts[1]).view(np.dtype(parts[0]))
    if tag == "tuple":
        return tuple(map(decode_item, parts))
    if tag == "timedelta":
        return dt.timedelta(microseconds=parts[0])
    if tag == "datetime":
        value = dt.datetime.fromisoformat(parts[0])
        return value.astimezone(create_zone(parts[1])) if parts[1] else value
    if tag not in ("period", "interval", "pandas"):
        raise ValueError(f"unknown label type {tag!r}")
    pd = import_extra("pandas", "pandas")
    if tag == "period":
        return pd.Period(ordinal=parts[0], freq=parts[1])
    if tag == "interval":
        return pd.Interval(decode_item(parts[0]), decode_item(parts[1]), parts[2])
    value = pd.Index([decode_item(parts[0])])[0]
    return convert_from_utc(value, parts[1]) if parts[1] else value


def encode_array(values: np.ndarray) -> dict[str, Container]:
    """For a 1-D array of labels."""
    if values.dtype.kind in "OT":
        return {"dtype": "O", "items": list(map(encode_item, values))}
    if values.dtype.kind in "US":
        return {"dtype": values.dtype.kind, "items": list(map(encode_item, values.tolist()))}
    little = values.astype(values.dtype.newbyteorder("<"), copy=False)
    return {"dtype": little.dtype.str, "base64": base64.b64encode(little.tobytes()).decode()}


def decode_array(saved: dict[str, Container]) -> np.ndarray:
    if saved["dtype"] in ("O", "U", "S"):
        values = np.fromiter(map(decode_item, saved["items"]), object, len(saved["items"]))
        return values.astype(saved["dtype"])
    if (dtype := np.dtype(saved["dtype"])).kind not in "biufMm":
        raise ValueError(f"labels cannot have the dtype {dtype}")
    return np.frombuffer(base64.b64decode(saved["base64"], validate=True), dtype).astype(
        dtype.newbyteorder("=")
    )


def encode_index(index: Container) -> dict[str, Container]:
    from ..inputs.adapters.pandas import get_index_values

    pd, saved = import_extra("pandas", "pandas"), {"name": encode_item(index.name)}
    if isinstance(index, pd.MultiIndex):
        return {
            "levels": list(map(encode_index, index.levels)),
            "codes": list(map(encode_array, index.codes)),
        }
    if isinstance(index, pd.RangeIndex):
        return saved | {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.CategoricalIndex):
        return saved | {
            "categories": encode_index(index.categories),
            "codes": encode_array(index.codes),
            "ordered": index.ordered,
        }
    if isinstance(index, pd.PeriodIndex):
        return saved | {"ordinals": encode_array(index.asi8), "frequency": index.freqstr}
    if isinstance(index, pd.IntervalIndex):
        return saved | {
            "left": encode_index(index.left),
            "right": encode_index(index.right),
            "closed": index.closed,
        }
    is_named_dtype = isinstance(index.dtype, pd.StringDtype) or (
        index.dtype.kind in "biuf" and not isinstance(index.dtype, pd.SparseDtype)
    )
    return saved | {
        "values": encode_array(get_index_values(index)),
        "dtype": str(index.dtype) if is_named_dtype or index.dtype == object else None,
        "time_zone": get_adapter(index).get_time_zone(index)
        if isinstance(index, pd.DatetimeIndex)
        else None,
        "is_regular": getattr(index, "freq", None) is not None,
    }


def decode_index(saved: dict[str, Container]) -> Container:
    pd = import_extra("pandas", "pandas")
    if "levels" in saved:
        levels = list(map(decode_index, saved["levels"]))
        return pd.MultiIndex(
            levels, list(map(decode_array, saved["codes"])), names=[level.name for level in levels]
        )
    if "range" in saved:
        index = pd.RangeIndex(*saved["range"])
    elif "categories" in saved:
        index = pd.CategoricalIndex(
            pd.Categorical.from_codes(
                decode_array(saved["codes"]), decode_index(saved["categories"]), saved["ordered"]
            )
        )
    elif "ordinals" in saved:
        index = pd.PeriodIndex.from_ordinals(
            decode_array(saved["ordinals"]), freq=saved["frequency"]
        )
    elif "left" in saved:
        index = pd.IntervalIndex.from_arrays(
            decode_index(saved["left"]), decode_index(saved["right"]), saved["closed"]
        )
    else:
        index = pd.Index(decode_array(saved["values"]), saved["dtype"], tupleize_cols=False)
        if saved["time_zone"]:
            index = convert_from_utc(index, saved["time_zone"])
        if saved["is_regular"] and isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
            index = type(index)(index, freq="infer")
    return index.rename(decode_item(saved["name"]))
