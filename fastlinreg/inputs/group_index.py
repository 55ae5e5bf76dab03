"""The group of each row, and the keys of the groups."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..backends.cpu.keys import MARK_KEYS, SORT_ROWS, MarkArguments
from ..backends.cpu.scheduler import get_address, run_tasks
from ..backends.cpu.threads import get_thread_count, split_range
from ..backends.cuda.device import (
    AnyArray,
    Device,
    download,
    get_namespace,
    import_cupy,
    is_device_array,
    upload,
    upload_beside,
)
from ..errors import create_missing_value_error
from .adapters import convert_column, get_adapter, get_column_names, is_lazy
from .alignment import check_lengths, look_up, merge_labels
from .column import AxisLabel, Column, Container
from .factorize import (
    MASKED_CODE,
    MIN_THREADED_ROWS,
    MISSING_CODE,
    Factor,
    rank_keys,
)
from .placement import check_same_device

_TASK_ROWS, _SORT_ROWS = 2**17, 2**22


class KeyLevel(NamedTuple):
    """One key column, with a value for each group. Zoned dates are in UTC. `declared_order` has
    the categories of an ordered column."""

    name: Hashable
    values: np.ndarray
    time_zone: str | None = None
    declared_order: np.ndarray | None = None


GroupKeys = tuple[KeyLevel, ...]


class GroupIndex(NamedTuple):
    """Row i is in group `lookup[codes[i] - first_code]`, or in none if that is negative.

    `codes` may be on a device. `sorted_rows` is the result of `sort_rows`, if that is known.
    """

    codes: np.ndarray
    first_code: int
    lookup: np.ndarray
    keys: GroupKeys
    sorted_rows: tuple[AnyArray, AnyArray] | None = None

    @property
    def group_count(self) -> int:
        return len(self.keys[0].values)

    def get_row_groups(self, rows: slice = slice(None)) -> np.ndarray:
        positions = self.codes[rows].astype(np.int64, copy=False)
        positions = positions - self.first_code if self.first_code else positions
        if len(self.lookup) > len(positions):
            return upload_beside(self.lookup, positions).take(positions).astype(np.int64)
        return upload_beside(self.lookup.astype(np.int64), positions).take(positions)

    def count_rows(self) -> np.ndarray:
        return download(np.bincount(self.get_row_groups() + 1, minlength=self.group_count + 1))[1:]

    def has_group(self, rows: slice) -> np.ndarray:
        return self.get_row_groups(rows) >= 0


def sort_rows(
    groups: np.ndarray, group_count: int, positions: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of their groups, and where each group starts and the last ends.

    Rows of group -1 come first. `positions` gets the inverse of that order.
    """
    if is_device_array(groups):
        cupy, order = import_cupy(), np.argsort(groups, kind="stable")
        if positions is not None:
            positions[order] = cupy.arange(len(groups))
        return order, np.searchsorted(groups[order], cupy.arange(group_count + 1))
    groups = np.add(groups, 1, out=positions, dtype=np.int64)
    ends = np.bincount(groups, minlength=group_count + 1).cumsum()
    cursors, order = np.append(0, ends[:-1]), np.empty(len(groups), np.int64)
    for rows in split_range(len(groups), _SORT_ROWS):
        addresses = map(get_address, (groups, cursors, order))
        run_tasks(SORT_ROWS[None], (rows.start, rows.stop, *addresses), 1)
    return order, ends


def rank_within_groups(groups: np.ndarray, group_count: int) -> np.ndarray:
    """0, 1, 2, ... over the rows of each group."""
    positions = get_namespace(groups).empty(len(groups), np.int64)
    ends = sort_rows(groups, group_count, positions)[1]
    positions -= np.concatenate([np.zeros_like(ends[:1]), ends[:-1]])[groups + 1]
    return positions.astype(np.float64)


def _find_present_codes(
    codes: np.ndarray, limit: int, threads: int | None
) -> tuple[int, np.ndarray] | None:
    """The least code and which of those from it on occur, unless they spread far beyond `limit`."""
    size, task_count = 1 << max(limit, 1024).bit_length(), -(-len(codes) // _TASK_ROWS)
    if not task_count:
        return 0, np.zeros(1, bool)
    if int(codes[:1024].max()) - int(codes[:1024].min()) >= size:
        return None
    marks, extremes = np.zeros(size, bool), np.empty((task_count, 2), np.int64)
    arguments = MarkArguments(
        len(codes), _TASK_ROWS, get_address(marks), size - 1, get_address(extremes)
    )
    descriptor = Column("by", codes, codes.shape).get_descriptor("codes")
    run_tasks(MARK_KEYS[None], (*arguments, *descriptor), task_count, len(codes), threads)
    low = int(extremes[:, 0].min())
    if (width := int(extremes[:, 1].max()) - low + 1) > size or (
        low < 0 and codes.dtype.kind == "u"
    ):
        return None
    start = low % size
    return low, np.concatenate([marks[start:][:width], marks[: max(0, start + width - size)]])


def _append_missing_key(keys: np.ndarray) -> np.ndarray:
    if keys.dtype.kind in "fMm":
        return np.append(keys, np.array(None).astype(keys.dtype))
    return np.append(keys.astype(object), np.array([None]))


def index_factor(name: str, factor: Factor, nan_policy: str, threads: int | None) -> GroupIndex:
    present = (
        (0, np.ones(len(factor.ranks), bool))  # Sorting made a code only for each key that occurs.
        if is_device_array(factor.codes)
        else _find_present_codes(factor.codes, len(factor.ranks) - MASKED_CODE, threads)
    )
    assert present is not None
    first_code, occurs = present
    ranks = np.concatenate([[MASKED_CODE, MISSING_CODE], factor.ranks, [MASKED_CODE]])
    ranks = np.where(occurs, ranks[first_code - MASKED_CODE :][: len(occurs)], MASKED_CODE)
    is_used = np.zeros(len(factor.keys) - MASKED_CODE, bool)  # The negative ranks index its end.
    is_used[ranks] = True
    keys, groups = (
        factor.keys[is_used[:MASKED_CODE]],
        np.cumsum(is_used, dtype=np.int32) - np.int32(1),
    )
    groups[MASKED_CODE:] = -1
    if nan_policy == "required" and (is_used[MISSING_CODE] or (factor.codes == MASKED_CODE).any()):
        position = (factor.get_row_ranks() < 0).argmax()
        raise ValueError(
            f"{name} has a missing key at position {position}: give each row a key, or drop the row"
        )
    if is_used[MISSING_CODE] and nan_policy == "raise":
        raise create_missing_value_error(
            name, int((factor.get_row_ranks() == MISSING_CODE).argmax())
        )
    if is_used[MISSING_CODE] and nan_policy == "propagate":
        keys, groups[MISSING_CODE] = _append_missing_key(keys), len(keys)
    level = KeyLevel(None, keys, None, factor.keys if factor.is_declared else None)
    return GroupIndex(factor.codes, first_code, groups[ranks], (level,))


def _index_device_keys(name: str, values: AnyArray, nan_policy: str) -> GroupIndex:
    """One sort gives both the keys and the order of the rows. NaN sorts last, as one key."""
    cupy = import_cupy()
    if values.dtype.kind not in "biu":
        values = values.astype(f"f{max(4, values.dtype.itemsize)}", copy=False)
        values = np.where(values == values, values + 0, np.nan)  # One zero and one NaN.
    ordered, is_first = (
        values[order := np.argsort(values, kind="stable")],
        cupy.ones(len(values), bool),
    )
    is_first[1:] = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])
    starts, codes = np.flatnonzero(is_first), cupy.empty(len(values), np.int64)
    codes[order] = is_first.cumsum() - 1
    index = index_factor(name, rank_keys(name, codes, download(ordered[starts])), nan_policy, 1)
    ends = np.concatenate([starts, cupy.full(1, len(values), np.int64)])
    return index._replace(sorted_rows=(order, ends[: index.group_count + 1]))


def index_column(name: str, value: Container, nan_policy: str, threads: int | None) -> GroupIndex:
    adapter = get_adapter(value)
    if adapter.is_on_device(value):
        return _index_device_keys(name, convert_column(name, value).values, nan_policy)
    if (
        adapter.has_integer_keys(value)
        and (column := convert_column(name, value).read_all_rows()).mask is None
    ):
        codes = np.asarray(column.values)
        if codes.dtype.kind in "iu" and (
            present := _find_present_codes(codes, len(codes) // 4, threads)
        ):
            keys = (np.flatnonzero(present[1]) + present[0]).astype(codes.dtype)
            lookup = np.cumsum(present[1], dtype=np.int32) - np.int32(1)
            return GroupIndex(codes, present[0], lookup, (KeyLevel(None, keys),))
    thread_count = get_thread_count(threads) if len(value) >= MIN_THREADED_ROWS else 1
    return index_factor(name, adapter.factorize(name, value, thread_count), nan_policy, threads)


def select_keys(keys: GroupKeys, groups: np.ndarray) -> GroupKeys:
    return tuple(level._replace(values=level.values[groups]) for level in keys)


def combine_indexes(first: GroupIndex, second: GroupIndex, threads: int | None) -> GroupIndex:
    """A group for each pair of groups that occurs."""
    left, right = first.get_row_groups(), second.get_row_groups()
    pairs = np.where((left < 0) | (right < 0), -1, left * second.group_count + right)
    index = index_column("by", pairs, "omit", threads)
    if len(pairs := index.keys[0].values) and pairs[0] < 0:  # The excluded rows.
        pairs, index = pairs[1:], index._replace(lookup=index.lookup - 1, sorted_rows=None)
    left, right = np.divmod(pairs, max(second.group_count, 1))
    return index._replace(keys=select_keys(first.keys, left) + select_keys(second.keys, right))


def list_key_columns(
    argument: str, by: Container, data: Container
) -> list[tuple[Hashable, Container]]:
    """Each key column with its name, or None."""
    if get_column_names(by) is not None:
        return get_adapter(by).list_table_columns(by)
    if getattr(by, "nlevels", 1) > 1:
        return [(name, by.get_level_values(index)) for index, name in enumerate(by.names)]
    if isinstance(by, np.ndarray) and by.shape[1:] == (1,):
        return [(None, by[:, 0])]
    if isinstance(by, list | tuple) and by:
        names = () if data is None else get_column_names(data) or ()
        has_names = len(by) <= len(names) and any(
            isinstance(key, str | int) and key in names for key in by
        )
        if has_names or any(
            is_lazy(k) or (hasattr(k, "__len__") and not isinstance(k, str | bytes | tuple))
            for k in by[:2]
        ):
            return [pair for item in by for pair in list_key_columns(argument, item, data)]
    value = look_up(argument, by, data)
    if hasattr(value, "__next__"):
        return [(None, list(value))]
    return [(by if value is not by else get_adapter(value).get_name(value), value)]


def build_group_index(
    argument: str,
    columns: Sequence[tuple[Hashable, Container]],
    rows: Column,
    nan_policy: str,
    threads: int | None,
) -> GroupIndex:
    """`rows` has the length, the labels and the device that the key columns must have.

    With the policy "required", a missing key is an error that no option avoids.
    """
    total: GroupIndex | None = None
    for position, (label, value) in enumerate(columns):
        name, adapter = (
            argument if label is None else f"{argument} (column {label!r})",
            get_adapter(value),
        )
        if isinstance(value, str):
            raise TypeError(
                f"{argument} is the text {value!r}: to name a column, pass data= as well"
            )
        if is_lazy(value):
            convert_column(name, value)  # It raises.
        if not hasattr(value, "__len__") or getattr(value, "ndim", 1) != 1:
            raise ValueError(f"{name} must be a one-dimensional column of keys, or a list of them")
        check_lengths([(rows.name, rows.shape[0]), (name, len(value))])
        keys = Column(name, None, rows.shape).replace(labels=adapter.get_labels(value))
        rows = rows.replace(labels=merge_labels([rows, keys], rows.shape))
        if label is None or (total and label in [level.name for level in total.keys]):
            label = f"group_{position}" if columns[1:] else "group"
        if adapter.is_on_device(value):
            column = convert_column(name, value)
            check_same_device(name, column.device, rows)
            value = column.values  # So that it is imported once.
        index = index_column(name, value, nan_policy, threads)
        if rows.device is not None:
            index = index._replace(codes=upload(index.codes))
        zone = adapter.get_time_zone(value) if index.keys[0].values.dtype.kind == "M" else None
        index = index._replace(keys=(index.keys[0]._replace(name=label, time_zone=zone),))
        total = index if total is None else combine_indexes(total, index, threads)
    if total is None:
        raise ValueError(f"{argument} has no columns")
    return total


def describe_rows(
    name: str, row_count: int, label: AxisLabel | None, device: Device | None = None
) -> Column:
    labels = () if label is None else (label,)
    return Column(name, None, (row_count,)).replace(labels=labels, device=device)
