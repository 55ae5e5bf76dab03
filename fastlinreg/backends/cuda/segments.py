"""Divides the elements of each fit, which are rows or states, among the items of a launch.

Segment s of a fit with S segments has its elements s, s + S, ..., so that adjacent threads read
adjacent memory.
"""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_cases, emit_range, emit_while
from ...codegen.memory import Variable, load_integer
from ...codegen.values import Value, where

T = TypeVar("T")


class Partition(NamedTuple, Generic[T]):
    """Each fit has `length` elements in `segment_count` segments, unless `ends` is given. Then
    fit i has `counts[i]` elements from `starts[i]` on, and its last item is `ends[i] - 1`.
    With `is_fit_minor`, consecutive items are the same segment of consecutive fits."""

    fit_count: T
    segment_count: T
    length: T
    is_fit_minor: T
    starts: T
    counts: T
    ends: T


class Segment(NamedTuple):
    fit: Value
    start: Value
    stop: Value
    step: Value

    def iterate_elements(self) -> Iterator[Value]:
        return emit_range(self.start, self.stop, self.step)


def locate_segment(partition: Partition[Value], item: Value) -> Segment:
    fit, start, stop, step = (Variable(0) for _ in Segment._fields)
    for is_ragged in emit_cases(partition.ends != 0):
        if not is_ragged:
            is_fit_minor = partition.is_fit_minor != 0
            divisor = where(is_fit_minor, partition.fit_count, partition.segment_count)
            pair = item % divisor, item // divisor
            fit.value, start.value = where(is_fit_minor, *pair), where(is_fit_minor, *pair[::-1])
            stop.value, step.value = partition.length, partition.segment_count
            continue
        last, first_item = Variable(partition.fit_count - 1), Variable(0)
        with emit_while(lambda: fit.value < last.value):  # noqa: B023
            middle = (fit.value + last.value) >> 1
            is_later = (end := load_integer(partition.ends, middle)) <= item
            fit.value = where(is_later, middle + 1, fit.value)
            last.value = where(is_later, last.value, middle)
            first_item.value = where(is_later, end, first_item.value)
        first_element = load_integer(partition.starts, fit.value)
        start.value = first_element + item - first_item.value
        stop.value = first_element + load_integer(partition.counts, fit.value)
        step.value = load_integer(partition.ends, fit.value) - first_item.value
    return Segment(fit.value, start.value, stop.value, step.value)
