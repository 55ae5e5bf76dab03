"""Kernels for group keys: which integers occur, and codes for byte strings by open addressing.

`np.unique` sorts every row, and the factorisers of pandas, polars and Arrow each take longer than
DuckDB's whole query. A hash entry holds both ends of its key, so most lookups touch nothing else.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from llvmlite import ir

from ...codegen.control import emit_cases, emit_if, emit_range, emit_while
from ...codegen.memory import Array, Variable, load, load_integer, load_vector, prefetch, store
from ...codegen.values import (
    BYTE,
    INT32,
    INTEGER,
    Integer,
    Value,
    broadcast,
    get_lane_count,
    maximum,
    minimum,
    reduce_lanes,
    where,
)
from .scheduler import Kernel
from .tiles import Tile, create_row_range, get_vector_bytes, load_descriptor

T = TypeVar("T")
_TILE_STEPS, _BATCH_ROWS = 128, 32
_MULTIPLIER = 0x2545F4914F6CDD1D
TABLE_FULL = 1


class MarkArguments(NamedTuple, Generic[T]):
    """Sets the byte `marks[key & mask]`. `extremes` gets each task's least and greatest key."""

    row_count: T
    rows_per_task: T
    marks: T
    mask: T
    extremes: T


def _emit_mark(_: None, arguments: MarkArguments[Value], tail: Value, task: Value) -> int:
    tile, tile_rows = Tile(tail, 1, _TILE_STEPS), _TILE_STEPS * get_lane_count()
    low, high = Variable(broadcast(2**63 - 1)), Variable(broadcast(-(2**63)))
    stop = minimum((task + 1) * arguments.rows_per_task, arguments.row_count)
    source = load_descriptor(tail, 0)
    for row in emit_range(task * arguments.rows_per_task, stop, tile_rows):
        rows = create_row_range(row, minimum(stop - row, tile_rows))
        tile.read_column(0, rows, False)
        address = tile.get_addresses(0)[0]
        for step in emit_range(0, rows.step_count):
            position = address + step * get_vector_bytes()
            prefetch(
                source.address + (row + tile_rows + step * get_lane_count()) * source.row_stride
            )
            keys = load_vector(position, INTEGER)
            low.value, high.value = minimum(keys, low.value), maximum(keys, high.value)
            marks = [
                arguments.marks + (load_integer(position, lane) & arguments.mask)
                for lane in range(get_lane_count())
            ]
            are_marked = load(marks[0], BYTE)
            for mark in marks[1:]:
                are_marked &= load(mark, BYTE)
            with emit_if(are_marked == 0):  # Storing only then keeps the cache lines shared.
                for mark in marks:
                    store(mark, Value(BYTE(1)))
    store(arguments.extremes + task * 16, reduce_lanes(minimum, low.value)[0])
    store(arguments.extremes + task * 16 + 8, reduce_lanes(maximum, high.value)[0])
    return 0


MARK_KEYS = Kernel[None](_emit_mark, MarkArguments)


class KeyBuffer(NamedTuple, Generic[T]):
    """Rows of keys. By the kernel's variant, `locator` is the stride of "word" or "fixed" keys, the
    address of Arrow's "offsets32" or "offsets64", or that of the data buffers' addresses for
    Arrow's "views". `width` is that of fixed keys. `validity` is Arrow's bitmap, or 0."""

    row_count: T
    first_row: T
    data: T
    locator: T
    width: T
    validity: T
    validity_offset: T


class HashArguments(NamedTuple, Generic[T]):
    """`table` has `mask + 1` entries. `first_rows` has the key count, then room for `capacity`
    rows. `codes` is int32, and gets -1 for a null."""

    table: T
    mask: T
    first_rows: T
    capacity: T
    codes: T


HASH_ENTRY_SIZE = 4  # The key's first word, its last word, its address, and its length and code.


def _load_word(address: Value, size: int = 8) -> Value:
    word = load(address, ir.IntType(8 * size))
    return word if size == 8 else word.cast("zext", INTEGER)


def _locate_key(key_format: str, buffer: KeyBuffer[Value], row: Value) -> tuple[Value, Value]:
    if key_format in ("word", "fixed"):
        return (
            buffer.data + row * buffer.locator,
            row * 0 + 8 if key_format == "word" else buffer.width,
        )
    if key_format == "views":
        view = buffer.data + row * 16
        length, address = _load_word(view, 4), Variable(view + 4)
        with emit_if(length > 12):
            address.value = load_integer(buffer.locator, _load_word(view + 8, 4)) + _load_word(
                view + 12, 4
            )
        return address.value, length
    size = 4 if key_format == "offsets32" else 8
    start, stop = (_load_word(buffer.locator + (row + end) * size, size) for end in (0, 1))
    return buffer.data + start, stop - start


def _load_ends(key: Value, length: Value) -> tuple[Value, Value]:
    """Two words that hold all of a key of up to 16 bytes, read without passing its end."""
    head, tail = Variable(0), Variable(0)
    for is_long in emit_cases(length >= 8):
        for size in (8,) if is_long else (1, 2, 4):
            with emit_if(is_long or (length >= size) & (length < 2 * size)):
                head.value, tail.value = (
                    _load_word(key, size),
                    _load_word(key + length - size, size),
                )
    return head.value, tail.value


def _mix(state: Value, word: Integer) -> Value:
    product = (state + word + (word >> 32)) * _MULTIPLIER
    return product + (product >> 29)


def _is_valid(buffer: KeyBuffer[Value], row: Value) -> Value:
    is_valid = Variable(True)
    with emit_if(buffer.validity != 0):
        bit = row + buffer.validity_offset
        is_valid.value = (_load_word(buffer.validity + (bit >> 3), 1) >> (bit & 7)) & 1 != 0
    return is_valid.value


def _find_code(
    arguments: HashArguments[Value], words: list[Value], row: Value, flags: Variable
) -> Value:
    head, tail, key, length, first_bucket = words
    bucket, code = Variable(first_bucket), Variable(0)
    with emit_while(lambda: code.value == 0):
        entry = arguments.table + bucket.value * (8 * HASH_ENTRY_SIZE)
        tag = load_integer(entry, 3)
        for is_free in emit_cases(tag == 0):
            if is_free:
                count = code.value = load_integer(arguments.first_rows) + 1
                flags.value |= where(count > arguments.capacity, TABLE_FULL, 0)
                with emit_if(count <= arguments.capacity):
                    store(arguments.first_rows, count)
                    store(arguments.first_rows + count * 8, row)
                    for index, word in enumerate((head, tail, key, length << 32 | count)):
                        store(entry + 8 * index, word)
                continue
            difference = Variable(
                (load_integer(entry) ^ head)
                | (load_integer(entry, 1) ^ tail)
                | ((tag >> 32) ^ length)
            )
            for middle in emit_range(8, where(difference.value == 0, length - 8, 0), 8):
                difference.value |= _load_word(key + middle) ^ _load_word(
                    load_integer(entry, 2) + middle
                )
            with emit_if(difference.value == 0, is_likely=True):
                code.value = tag & 0xFFFF_FFFF
            bucket.value = (bucket.value + 1) & arguments.mask
    return code.value - 1


def _emit_hash(key_format: str, arguments: HashArguments[Value], tail: Value, task: Value) -> Value:
    """Task i reads key buffer i. The tasks share the table, so one thread must run them all."""
    size = len(KeyBuffer._fields)
    buffer = KeyBuffer[Value]._make(
        load_integer(tail, task * size + index) for index in range(size)
    )
    flags, batch, start = Variable(0), Array(_BATCH_ROWS, 5, kind=INTEGER), Variable(0)
    with emit_while(lambda: (start.value < buffer.row_count) & (flags.value == 0)):
        count = minimum(buffer.row_count - start.value, _BATCH_ROWS)
        for offset in emit_range(0, count):
            batch[offset * 5 + 3] = -1
            with emit_if(_is_valid(buffer, start.value + offset)):
                key, length = _locate_key(key_format, buffer, start.value + offset)
                head, last = _load_ends(key, length)
                state = Variable(_mix(length, head))
                for middle in emit_range(8, length - 8, 8):
                    state.value = _mix(state.value, _load_word(key + middle))
                bucket = (_mix(_mix(state.value, last), 0) >> 24) & arguments.mask
                prefetch(arguments.table + bucket * (8 * HASH_ENTRY_SIZE))
                for index, word in enumerate((head, last, key, length, bucket)):
                    batch[offset * 5 + index] = word
        for offset in emit_range(0, count):
            words, code = [batch[offset * 5 + index] for index in range(5)], Variable(-1)
            row = buffer.first_row + start.value + offset
            with emit_if(words[3] >= 0):
                code.value = _find_code(arguments, words, row, flags)
            store(arguments.codes + row * 4, code.value.cast("trunc", INT32))
        start.value += _BATCH_ROWS
    return flags.value


HASH_KEYS = Kernel[str](_emit_hash, HashArguments)


class PrefixArguments(NamedTuple, Generic[T]):
    skip: T
    words: T


def _emit_prefixes(
    key_format: str, arguments: PrefixArguments[Value], tail: Value, _: Value
) -> int:
    """Seven bytes of each key, from `skip` on, as integers that sort as the bytes do."""
    buffer = KeyBuffer[Value]._make(
        load_integer(tail, index) for index in range(len(KeyBuffer._fields))
    )
    for row in emit_range(0, buffer.row_count):
        (key, length), word = _locate_key(key_format, buffer, row), Variable(0)
        for position in emit_range(arguments.skip, arguments.skip + 7):
            word.value <<= 8
            with emit_if(position < length):
                word.value |= _load_word(key + position, 1)
        store(arguments.words + row * 8, word.value)
    return 0


READ_PREFIXES = Kernel[str](_emit_prefixes, PrefixArguments)


class SortArguments(NamedTuple, Generic[T]):
    """All int64. `positions` has each group's first index in `order`, and is advanced. Each of
    `groups` is replaced by its row's index in `order`."""

    start: T
    stop: T
    groups: T
    positions: T
    order: T


def _emit_sort(_: None, arguments: SortArguments[Value], __: Value, ___: Value) -> int:
    """A stable counting sort of the rows by group."""
    for row in emit_range(arguments.start, arguments.stop):
        address = arguments.positions + load_integer(arguments.groups, row) * 8
        position = load_integer(address)
        store(arguments.order + position * 8, row)
        store(address, position + 1)
        store(arguments.groups + row * 8, position)
    return 0


SORT_ROWS = Kernel[None](_emit_sort, SortArguments)
