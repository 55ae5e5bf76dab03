"""A key column as integer codes, and the sorted keys that the codes stand for."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from ..backends.cpu.keys import HASH_ENTRY_SIZE, HASH_KEYS, HashArguments, KeyBuffer
from ..backends.cpu.scheduler import get_address, run_tasks
from ..backends.cpu.threads import map_tasks, split_range
from ..backends.cuda.device import upload_beside
from .column import Container
from .objects import is_missing

MISSING_CODE, MASKED_CODE = -1, -2
MIN_THREADED_ROWS = 2**16
_BUFFER_ROWS = 2**20  # A buffer takes milliseconds, so that Ctrl-C is prompt.


class Factor(NamedTuple):
    """Code c stands for `keys[ranks[c]]`. The keys are distinct, and some may be unused.

    They are sorted, or in their declared order if `is_declared`.
    """

    codes: np.ndarray
    ranks: np.ndarray
    keys: np.ndarray
    is_declared: bool = False

    def get_row_ranks(self) -> np.ndarray:
        ranks = np.append(self.ranks, [MASKED_CODE, MISSING_CODE])
        return upload_beside(ranks, self.codes)[self.codes]


class KeySource(NamedTuple):
    """`describe(rows)` lists the buffers of those rows."""

    key_format: str
    row_count: int
    describe: Callable[[slice], list[KeyBuffer[int]]]


def describe_fixed_keys(keys: np.ndarray) -> KeySource:
    def describe(rows: slice) -> list[KeyBuffer[int]]:
        address = get_address(keys) + rows.start * keys.strides[0]
        return [
            KeyBuffer(
                rows.stop - rows.start, rows.start, address, keys.strides[0], keys.itemsize, 0, 0
            )
        ]

    return KeySource("word" if keys.itemsize == 8 else "fixed", len(keys), describe)


def _assign_codes(
    source: KeySource, buffers: Sequence[KeyBuffer[int]], codes: np.ndarray, key_count: int = 0
) -> np.ndarray:
    """Fill the buffers' rows of `codes`, and return the first row of each code."""
    row_count = sum(buffer.row_count for buffer in buffers)
    arguments = [number for buffer in buffers for number in buffer]
    for entry_count in (2**bits for bits in count(max(9, (2 * key_count).bit_length()), 3)):
        entry_count = min(entry_count, max(512, 2 << row_count.bit_length()))
        capacity = entry_count // (8 if entry_count < min(2**16, row_count) else 2)
        table, first_rows = (
            np.zeros(HASH_ENTRY_SIZE * entry_count, np.int64),
            np.zeros(capacity + 1, np.int64),
        )
        named = HashArguments(
            get_address(table),
            entry_count - 1,
            get_address(first_rows),
            capacity,
            get_address(codes),
        )
        if not run_tasks(
            HASH_KEYS[source.key_format], (*named, *arguments), len(buffers), 10 * row_count
        ):
            break
    return first_rows[1 : first_rows[0] + 1]


def hash_keys(
    source: KeySource, select_keys: Callable[[np.ndarray], KeySource], thread_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The code of each row, and the first row of each code."""
    codes = np.empty(source.row_count, np.int32)
    is_threaded = thread_count > 1 and source.row_count >= MIN_THREADED_ROWS
    partitions = split_range(
        source.row_count, -(-source.row_count // (thread_count if is_threaded else 1)) or 1
    )

    def hash_partition(rows: slice) -> np.ndarray:
        starts = range(rows.start, rows.stop, _BUFFER_ROWS)
        buffers = [
            b
            for start in starts
            for b in source.describe(slice(start, min(start + _BUFFER_ROWS, rows.stop)))
        ]
        return _assign_codes(source, buffers, codes)

    first_rows = map_tasks(hash_partition, partitions, thread_count)
    if len(first_rows) < 2:
        return codes, first_rows[0] if first_rows else np.empty(0, np.int64)
    candidates = np.concatenate(first_rows)
    distinct, common_codes = select_keys(candidates), np.empty(len(candidates), np.int32)
    buffers = distinct.describe(slice(0, len(candidates)))
    common_rows = _assign_codes(distinct, buffers, common_codes, max(map(len, first_rows)))
    mappings = np.split(common_codes, np.cumsum([len(rows) for rows in first_rows]))
    tasks = [
        (mapping, codes[rows][block])
        for rows, partition_codes in zip(
            partitions[1:], mappings[1:]
        )  # The first partition keeps its codes.
        for mapping in [np.append(partition_codes, np.int32(MISSING_CODE))]
        for block in split_range(rows.stop - rows.start, 4 * MIN_THREADED_ROWS)
    ]
    map_tasks(
        lambda task: np.copyto(task[1], task[0].take(task[1], mode="wrap")), tasks, thread_count
    )
    return codes, candidates[common_rows]


def rank_keys(
    name: str, codes: np.ndarray, values: np.ndarray, is_declared: bool = False
) -> Factor:
    """Code c stands for `values[c]`, which may be missing or, unless `is_declared`, repeat."""
    is_known = (
        ~np.fromiter(map(is_missing, values), bool)
        if values.dtype.kind == "O"
        else values == values
    )
    keys, ranks = values[is_known], np.full(len(values), MISSING_CODE)
    try:
        keys, ranks[is_known] = (
            (keys, np.arange(len(keys))) if is_declared else np.unique(keys, return_inverse=True)
        )
    except TypeError as error:
        raise TypeError(f"{name} holds keys that cannot be sorted together: {error}") from None
    return Factor(codes, ranks, keys, is_declared)


def create_ordered_factor(codes: np.ndarray, order: np.ndarray, keys: np.ndarray) -> Factor:
    """Key i has the code `order[i]`. Any further codes in `order` are missing."""
    ranks = np.full(len(order), MISSING_CODE)
    ranks[order[: len(keys)]] = np.arange(len(keys))
    return Factor(codes, ranks, keys)


def factorize_objects(name: str, items: Container) -> Factor:
    try:
        numbers = dict(zip(dict.fromkeys(items), count()))
    except TypeError as error:
        raise TypeError(f"{name} must hold one key for each row: {error}") from None
    codes = np.fromiter(map(numbers.__getitem__, items), np.int32, len(items))
    factor = rank_keys(name, codes, np.fromiter(numbers, object, len(numbers)))
    types = set(map(type, factor.keys))
    if len(types) == 1 and issubclass(types.pop(), int | float | np.number | np.datetime64):
        typed = np.array(factor.keys.tolist())
        if (typed.astype(object) == factor.keys).all() or typed.dtype.kind == "M":
            return factor._replace(keys=typed)
    return factor


def factorize_array(name: str, array: np.ndarray, thread_count: int) -> Factor:
    if array.dtype.kind in "OT":
        return factorize_objects(name, array.tolist())
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind in "cV":
        raise TypeError(f"{name} must hold integers, text, categories or dates, not {array.dtype}")
    codes, first_rows = hash_keys(
        describe_fixed_keys(array), lambda rows: describe_fixed_keys(array[rows]), thread_count
    )
    return rank_keys(
        name, codes, array[first_rows].astype(array.dtype.newbyteorder("="), copy=False)
    )
