"""The reduce kernel: one state for each segment of each series."""

from __future__ import annotations

from ...codegen.control import emit_range
from ...codegen.memory import Variable
from ...codegen.values import (
    Value,
    get_lane_count,
    minimum,
    where,
)
from ...model import FAST
from .fast_pass import FastReducer
from .precise_pass import PreciseReducer
from .scheduler import Kernel
from .sink import StateSink
from .staging import ReduceArguments, ReduceVariant


def _emit_reduce(
    variant: ReduceVariant, arguments: ReduceArguments[Value], tail: Value, task: Value
) -> Value:
    sink, flags = StateSink(variant.format.shape, tail), Variable(0)
    reducer = (FastReducer if variant.precision == FAST else PreciseReducer)(
        variant, arguments, sink
    )
    segment = task % arguments.segment_count
    start = segment * arguments.segment_rows
    stop = minimum(start + arguments.segment_rows, arguments.row_count)
    first_series = task // arguments.segment_count * arguments.series_per_task
    last_series = minimum(first_series + arguments.series_per_task, arguments.series_count)
    series_step = where(reducer.is_by_series, get_lane_count(), 1)
    for series in emit_range(first_series, last_series, series_step):
        fit_count = minimum(last_series - series, series_step)
        state = reducer.reduce_segment(start, stop, series, fit_count, series == first_series)
        flags.value |= sink.send(state, segment * arguments.series_count + series, fit_count)
    return flags.value | reducer.weight_flags.to_error_flags()


REDUCE = Kernel[ReduceVariant](_emit_reduce, ReduceArguments)
