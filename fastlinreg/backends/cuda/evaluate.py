"""The evaluate kernel: a fitted value or a residual for each element of broadcast columns."""

from functools import partial
from math import nan
from typing import Generic, NamedTuple, TypeVar

from ...codegen.memory import load, load_integer, store
from ...codegen.values import Integer, Value, convert_to_value, maximum, where
from ...formulas.prediction import RowEvaluation
from ...formulas.solution import locate_solution_fields
from ...formulas.state import create_layout
from .columns import ColumnFormat, ColumnReader
from .ptx import Kernel

T = TypeVar("T")


class EvaluateVariant(NamedTuple):
    """`output` is "value", "residual", or "band" for the value and its spread. With `is_batched`,
    a last int64 column has each element's fit index, or -1."""

    format: ColumnFormat
    fields: tuple[str, ...]
    is_mean: bool
    is_batched: bool
    output: str


class EvaluateArguments(NamedTuple, Generic[T]):
    descriptors: T
    solutions: T
    solution_stride: T
    outputs: T
    output_stride: T


def _emit_evaluate(
    variant: EvaluateVariant, term_count: Value, item: Value, arguments: EvaluateArguments[Value]
) -> int:
    layout, has_response = (
        create_layout(variant.format.rows.shape, term_count),
        variant.output == "residual",
    )
    response = layout.input_count - 1
    value_count = response + int(has_response)
    reader = ColumnReader(
        variant.format, value_count + int(variant.is_batched), arguments.descriptors, item
    )
    fit = load_integer(reader.locate(value_count, 0)) if variant.is_batched else convert_to_value(0)
    offsets = locate_solution_fields(variant.fields, layout, variant.is_mean)[0]

    def get_field(name: str, index: Integer) -> Value:
        row = arguments.solutions + arguments.solution_stride * (offsets[name] + index)
        return load(row + maximum(fit, 0) * 8)

    evaluation = RowEvaluation(layout, variant.is_mean, get_field, partial(reader.load, row=0))
    value = evaluation.compute_value(reader.load(response, 0) if has_response else None)
    store(arguments.outputs + item * 8, where(fit < 0, nan, value))
    if variant.output == "band":
        spread = evaluation.compute_spread("score_covariance" in variant.fields)
        store(arguments.outputs + arguments.output_stride + item * 8, spread)
    return 0


EVALUATE = Kernel[EvaluateVariant](_emit_evaluate, EvaluateArguments)
