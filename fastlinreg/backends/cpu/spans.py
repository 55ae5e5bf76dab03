"""Where the window of each row starts, for windows that are a span of a sorted column."""

from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_if, emit_range, emit_while
from ...codegen.memory import Variable, load, load_integer, store
from ...codegen.values import FLOAT, INTEGER, Value, maximum, minimum, where
from .scheduler import Kernel

T = TypeVar("T")
UNSORTED = 1


class SpanArguments(NamedTuple, Generic[T]):
    """`times` and `span` are int64 or float64. A window has the rows that are less than `span`
    before its last. With `has_bounds`, `starts` comes filled with each row's least start."""

    row_count: T
    rows_per_task: T
    times: T
    stride: T
    span: T
    starts: T
    has_bounds: T


def _emit_spans(is_float: bool, arguments: SpanArguments[Value], _: Value, task: Value) -> Value:
    def get_time(row: Value) -> Value:
        return load(arguments.times + row * arguments.stride, FLOAT if is_float else INTEGER)

    def get_bound(row: Value) -> Value:
        return where(arguments.has_bounds != 0, load_integer(arguments.starts, row), 0)

    def is_outside(earlier: Value, row: Value) -> Value:
        if is_float:
            return (get_time(earlier) <= get_time(row) - arguments.span.from_bits()) & (
                earlier < row
            )
        age = get_time(row) - get_time(earlier)  # It is negative if it overflows.
        return (age >= arguments.span) | (age < 0)

    first = task * arguments.rows_per_task
    start, high, flags = Variable(get_bound(first)), Variable(first), Variable(0)
    with emit_while(lambda: start.value < high.value):
        middle = (start.value + high.value) >> 1
        is_later = is_outside(middle, first)
        start.value, high.value = (
            where(is_later, middle + 1, start.value),
            where(is_later, high.value, middle),
        )
    for row in emit_range(first, minimum(first + arguments.rows_per_task, arguments.row_count)):
        bound = get_bound(row)
        with emit_if(
            (row > bound) & ~(get_time(row) >= get_time(maximum(row - 1, 0))), is_likely=False
        ):
            flags.value = UNSORTED
        start.value = maximum(start.value, bound)
        with emit_while(lambda: is_outside(start.value, row)):  # noqa: B023
            start.value += 1
        store(arguments.starts + row * 8, start.value)
    return flags.value


FIND_STARTS = Kernel[bool](_emit_spans, SpanArguments)
