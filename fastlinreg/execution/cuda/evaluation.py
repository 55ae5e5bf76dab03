"""Evaluates solutions at columns on a device."""

import math
from functools import partial

import numpy as np

from ...backends.cuda.columns import ColumnFormat
from ...backends.cuda.device import AnyArray, upload
from ...backends.cuda.evaluate import EVALUATE, EvaluateArguments, EvaluateVariant
from ...backends.cuda.launcher import Argument
from ...formulas.rows import RowFormat
from ...inputs.column import Column
from ...model import ModelSpec
from .descriptors import create_launcher, list_dtypes, upload_descriptors


def evaluate_on_device(
    model: ModelSpec,
    fields: tuple[str, ...],
    solutions: AnyArray,
    columns: list[Column],
    fit_indices: AnyArray | None,
    shape: tuple[int, ...],
    output: str,
) -> AnyArray:
    """As `evaluate_solutions`, with the device of the columns current."""
    launcher, rows = create_launcher(model, columns[0].device), RowFormat(model.get_shape())
    columns = [
        column if column.shape == shape else column.rearrange(partial(np.broadcast_to, shape=shape))
        for column in columns
    ]
    column_format = ColumnFormat(rows, list_dtypes(rows.shape, columns))
    if fit_indices is not None:
        columns.append(Column("fit", np.broadcast_to(upload(fit_indices), shape), shape))
    outputs, solutions = launcher.cupy.empty((1 + (output == "band"), *shape)), upload(solutions)
    launcher.launch(
        EVALUATE,
        EvaluateVariant(column_format, fields, model.degree == 0, fit_indices is not None, output),
        math.prod(shape),
        EvaluateArguments[Argument](
            upload_descriptors(columns, column_format.dtypes, shape, False),
            solutions,
            solutions.strides[0],
            outputs,
            8 * math.prod(shape),
        ),
    )
    return outputs
