"""The evaluate kernel: fitted values, residuals and their standard errors, for rows of inputs."""

from __future__ import annotations

from math import nan
from typing import Generic, NamedTuple, TypeVar

from ...codegen.control import emit_range, iterate
from ...codegen.expansion import Expansion
from ...codegen.memory import Array, gather, load, load_vector
from ...codegen.values import (
    INTEGER,
    Integer,
    Value,
    broadcast,
    get_lane_count,
    maximum,
    minimum,
    where,
)
from ...formulas.prediction import RowEvaluation
from ...formulas.rows import RowFormat
from ...formulas.solution import locate_solution_fields
from ...formulas.state import Layout, create_layout
from .scheduler import Kernel
from .sink import store_slots
from .tiles import Tile, create_row_range, get_vector_bytes, load_limbs

T = TypeVar("T")
_TILE_STEPS = 128


class EvaluateVariant(NamedTuple):
    """`output` is "value", "residual", or "band" for the value and its spread. `fields` are those
    of the solutions. With `is_batched`, a last column has each row's fit index, or -1."""

    format: RowFormat
    fields: tuple[str, ...]
    is_mean: bool
    is_batched: bool
    output: str


class EvaluateArguments(NamedTuple, Generic[T]):
    """The outputs have shape (output, series_count, row_count)."""

    term_count: T
    row_count: T
    series_count: T
    segment_rows: T
    segment_count: T
    series_per_task: T
    solutions: T
    solution_stride: T
    outputs: T


class SolutionReader:
    """Loads slots of one solution for all lanes, or of one for each lane."""

    def __init__(
        self, fields: tuple[str, ...], layout: Layout, is_mean: bool, address: Value, stride: Value
    ) -> None:
        self.offsets, self.slot_count = locate_solution_fields(fields, layout, is_mean)
        self.address, self.stride = address, stride
        self.slots = Array(self.slot_count)
        self.indices: Value | None = None

    def select_fit(self, index: Integer) -> None:
        for slot in iterate(0, self.slot_count):
            address = self.address + slot * self.stride
            is_vector = isinstance(index, Value) and index.is_vector
            self.slots[slot] = (
                gather(address, broadcast(index * 8)) if is_vector else load(address + index * 8)
            )

    def get_field(self, name: str, index: Integer) -> Value:
        slot = self.offsets[name] + index
        if self.indices is None:
            return self.slots[slot]
        return gather(self.address + slot * self.stride, maximum(self.indices, 0) * 8)


def _emit_evaluate(
    variant: EvaluateVariant, arguments: EvaluateArguments[Value], tail: Value, task: Value
) -> int:
    row_format, has_response = variant.format, variant.output == "residual"
    layout = create_layout(row_format.shape, arguments.term_count)
    response = layout.input_count - 1
    tile = Tile(tail, layout.input_count + 1, _TILE_STEPS)
    reader = SolutionReader(
        variant.fields, layout, variant.is_mean, arguments.solutions, arguments.solution_stride
    )
    if not variant.is_batched:
        reader.select_fit(0)
    start = task % arguments.segment_count * arguments.segment_rows
    stop = minimum(start + arguments.segment_rows, arguments.row_count)
    first_series = task // arguments.segment_count * arguments.series_per_task
    output_count, tile_rows = 1 + (variant.output == "band"), _TILE_STEPS * get_lane_count()
    for series in emit_range(
        first_series, minimum(first_series + arguments.series_per_task, arguments.series_count)
    ):
        for row in emit_range(start, stop, tile_rows):
            rows = create_row_range(row, minimum(stop - row, tile_rows), series)
            for index in iterate(0, response + has_response):
                tile.read_column(index, rows, row_format.has_low(index))
            if variant.is_batched:
                tile.read_column(response + has_response, rows, False)
            for step in emit_range(0, rows.step_count):
                offset, outputs = step * get_vector_bytes(), Array(output_count)
                if variant.is_batched:
                    reader.indices = load_vector(
                        tile.get_addresses(response + has_response)[0] + offset, INTEGER
                    )

                def get_input(index: Integer) -> Expansion:
                    return load_limbs(tile.get_addresses(index, row_format.has_low(index)), offset)  # noqa: B023

                evaluation = RowEvaluation(layout, variant.is_mean, reader.get_field, get_input)
                value = evaluation.compute_value(get_input(response) if has_response else None)
                outputs[0] = (
                    value if reader.indices is None else where(reader.indices < 0, nan, value)
                )
                if variant.output == "band":
                    outputs[1] = evaluation.compute_spread("score_covariance" in variant.fields)
                position = row + step * get_lane_count()
                address = arguments.outputs + (series * arguments.row_count + position) * 8
                stride = arguments.series_count * arguments.row_count * 8
                store_slots(outputs, output_count, address, stride, stop - position)
    return 0


EVALUATE = Kernel[EvaluateVariant](_emit_evaluate, EvaluateArguments)


class ConvertArguments(NamedTuple, Generic[T]):
    row_count: T
    outputs: T


def _emit_convert(has_low: bool, arguments: ConvertArguments[Value], tail: Value, _: Value) -> int:
    """Write one column as a row of high parts and, with `has_low`, a row of low parts."""
    tile, tile_rows = Tile(tail, 1, _TILE_STEPS), _TILE_STEPS * get_lane_count()
    for row in emit_range(0, arguments.row_count, tile_rows):
        rows = create_row_range(row, minimum(arguments.row_count - row, tile_rows))
        tile.read_column(0, rows, has_low)
        for step in emit_range(0, rows.step_count):
            limbs, position = Array(1 + has_low), row + step * get_lane_count()
            for index, limb in enumerate(
                load_limbs(tile.get_addresses(0, has_low), step * get_vector_bytes()).limbs
            ):
                limbs[index] = limb
            address = arguments.outputs + position * 8
            store_slots(
                limbs, 1 + has_low, address, arguments.row_count * 8, arguments.row_count - position
            )
    return 0


CONVERT = Kernel[bool](_emit_convert, ConvertArguments)
