"""Matches and unites the group keys of different chunks, accumulators or calls."""

import datetime as dt
from collections.abc import Sequence

import numpy as np

from .factorize import MISSING_CODE, factorize_objects, rank_keys
from .group_index import (
    GroupIndex,
    GroupKeys,
    KeyLevel,
    combine_indexes,
    index_column,
    index_factor,
)
from .objects import is_missing, to_nanoseconds
from .time_zones import get_zone_name

_MIXED_ZONES_MESSAGE = "by mixes dates with and without a time zone"


def _index_key_values(levels: Sequence[KeyLevel]) -> GroupIndex:
    arrays = [level.values for level in levels if len(level.values)] or [levels[0].values]
    kinds, order = {array.dtype.kind for array in arrays}, levels[0].declared_order
    if len(kinds) > 1:
        is_date = [array.dtype.kind == "M" for array in arrays]
        arrays = [a.astype("M8[us]") if any(is_date) and a.dtype.kind == "O" else a for a in arrays]
        arrays = arrays if any(is_date) else [array.astype(object) for array in arrays]
    values = np.concatenate(arrays)
    if order is not None and all(np.array_equal(order, level.declared_order) for level in levels):  # type: ignore[arg-type]
        positions = {key: index for index, key in enumerate(order.tolist())}
        codes = np.array([positions.get(key, MISSING_CODE) for key in values.tolist()], np.int32)
        index = index_factor("by", rank_keys("by", codes, order, True), "propagate", 1)
    elif values.dtype.kind == "O":
        index = index_factor("by", factorize_objects("by", values.tolist()), "propagate", 1)
    else:
        index = index_column("by", values, "propagate", 1)
    return index._replace(
        keys=(index.keys[0]._replace(name=levels[0].name, time_zone=levels[0].time_zone),)
    )


def index_keys(*key_sets: GroupKeys) -> GroupIndex:
    """Take the keys of all the sets, end to end, as rows."""
    index, *others = map(_index_key_values, zip(*key_sets))
    for other in others:
        index = combine_indexes(index, other, 1)
    return index


def _convert_date_objects(level: KeyLevel) -> KeyLevel:
    """Objects that are dates as datetime64 with their time zone, as columns of dates are held."""
    items = (
        [item for item in level.values if not is_missing(item)]
        if level.values.dtype == object
        else []
    )
    if not items or not all(isinstance(item, dt.datetime) for item in items):
        return level
    zones = [get_zone_name(item.tzinfo) for item in items]
    if any(zones) and None in zones:
        raise ValueError(_MIXED_ZONES_MESSAGE)
    ticks = [None if is_missing(item) else int(to_nanoseconds("by", item)) for item in level.values]
    unit, size = ("ns", 1) if any(tick and tick % 1000 for tick in ticks) else ("us", 1000)
    values = np.array([tick and tick // size for tick in ticks], f"M8[{unit}]")
    return level._replace(values=values, time_zone=zones[0])


def _align_levels(levels: Sequence[KeyLevel]) -> Sequence[KeyLevel]:
    """One key column of each set, with its dates in one form."""
    if any(level.values.dtype.kind == "M" for level in levels):
        levels = list(map(_convert_date_objects, levels))
    zones = {level.time_zone for level in levels if len(level.values)}
    if None in zones and zones - {None, "UTC"}:
        raise ValueError(_MIXED_ZONES_MESSAGE)
    return levels


def unite_keys(key_sets: Sequence[GroupKeys]) -> tuple[GroupKeys, list[np.ndarray]]:
    """The sorted union, and for each set the group in the union of each of its keys."""
    first = key_sets[0]
    for keys in key_sets:
        if len(keys) != len(first):
            raise ValueError(f"by must have {len(first)} key columns, as before, not {len(keys)}")
    names = [level.name for level in first]
    key_sets = [
        tuple(sorted(keys, key=lambda level: names.index(level.name)))
        if {level.name for level in keys} == set(names)
        else keys
        for keys in key_sets
    ]
    key_sets = list(zip(*map(_align_levels, zip(*key_sets))))
    first = key_sets[0]
    if all(
        a.values.dtype == b.values.dtype and np.array_equal(a.values, b.values)
        for keys in key_sets[1:]
        for a, b in zip(first, keys)
    ):
        return first, [np.arange(len(first[0].values))] * len(key_sets)
    index = index_keys(*key_sets)
    return index.keys, np.split(
        index.get_row_groups(), np.cumsum([len(keys[0].values) for keys in key_sets[:-1]])
    )


def match_keys(known: GroupKeys, keys: GroupKeys) -> np.ndarray:
    """The position of each of `keys` among `known`, or -1."""
    union, (old, new) = unite_keys([known, keys])
    positions = np.full(len(union[0].values), -1)
    positions[old] = np.arange(len(old))
    return positions[new]
