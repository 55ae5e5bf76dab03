"""The mode for windows of a fixed number of rows, on a device."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...backends.cuda.device import AnyArray, import_cupy, upload
from ...backends.cuda.launcher import Argument, Launcher
from ...backends.cuda.segments import Partition
from ...backends.cuda.states import MERGE, MergeArguments, MergeVariant
from ...backends.cuda.windows import (
    BLOCK_ROWS,
    CELL_ROWS,
    REDUCE_BLOCKS,
    SCAN,
    ScanArguments,
    ScanVariant,
)
from ...formulas.windows import create_window_variant
from ...inputs.regression import RegressionInput
from ...inputs.windows import WindowSpec
from ...model import FAST, PRECISE, ModelSpec
from ..launch import Outputs, Solver
from ..selection import Refinement
from ..windows import check_refinement_cost, scan_within_range
from .descriptors import create_launcher, describe_inputs
from .reduction import RowRanges, reduce_ranges

_MIN_TREE_BLOCKS = 4  # Adding fewer rows costs less than merging their blocks.


class CudaWindowMode:
    is_row_used = None

    def __init__(self, inputs: RegressionInput, spec: WindowSpec) -> None:
        self.length, self.center_offset = spec.clip_length(inputs.row_count)

    def build_tree(
        self, launcher: Launcher, model: ModelSpec, variant: ScanVariant, arguments: ScanArguments
    ) -> ScanArguments:
        """Return the arguments with the tree, which has only the levels that a window can use."""
        shared_blocks = min(self.length - CELL_ROWS, arguments.row_count) // BLOCK_ROWS
        if shared_blocks < _MIN_TREE_BLOCKS:
            return arguments
        top_level = shared_blocks.bit_length() - 1
        block_count = -(-(arguments.row_count // BLOCK_ROWS) >> top_level) << top_level
        count = block_count * arguments.series_count
        level = launcher.cupy.empty((model.layout.count_slots(FAST), 2 * count))
        stride = level.strides[0]
        arguments = arguments._replace(nodes=level, node_stride=stride, block_count=block_count)
        launcher.launch(REDUCE_BLOCKS, variant, count, arguments)
        for _ in range(top_level):
            parts, level, count = level, level[:, count:], count // 2
            launcher.launch(
                MERGE,
                MergeVariant(model.get_shape(), FAST),
                count,
                Partition[Argument](count, 1, 2, False, None, None, None),
                MergeArguments[Argument](parts, stride, 2, 1, level, stride),
            )
        return arguments

    def scan(self, solver: Solver, solutions: AnyArray, inputs: RegressionInput) -> int:
        launcher, series_count = (
            create_launcher(inputs.model, inputs.device),
            math.prod(inputs.shape[1:]),
        )
        column_format, descriptors = describe_inputs(inputs, FAST, self.center_offset > 0)
        window = create_window_variant(
            solver.variant, column_format.rows, column_format.has_exponents
        )
        arguments = ScanArguments[Argument](
            descriptors,
            inputs.options.nan_policy == "omit",
            inputs.row_count,
            series_count,
            self.length,
            self.center_offset,
            nodes=None,
            node_stride=0,
            block_count=0,
            options=upload(solver.options),
            solutions=solutions,
        )
        variant, cell_count = (
            ScanVariant(column_format, window),
            -(-inputs.row_count // min(self.length, CELL_ROWS)),
        )
        arguments = self.build_tree(launcher, inputs.model, variant, arguments)
        launcher.launch(SCAN, variant, cell_count * series_count, arguments)
        return launcher.read_flags()

    def run(
        self, inputs: RegressionInput, solver: Solver, keeps_states: bool
    ) -> tuple[Outputs, int]:
        solutions = import_cupy().empty((solver.layout.slot_count, *inputs.shape))
        flags = scan_within_range(inputs, partial(self.scan, solver, solutions))
        return Outputs(inputs.model, solver, solutions[:0], solutions), flags

    def refine_fits(
        self, inputs: RegressionInput, is_selected: AnyArray, solver: Solver | None
    ) -> Iterator[Refinement]:
        rows, *series = fits = np.nonzero(is_selected)
        starts = np.maximum(rows + (self.center_offset + 1 - self.length), 0)
        counts = np.minimum(rows + (self.center_offset + 1), inputs.row_count) - starts
        check_refinement_cost(int(counts.sum()))
        ranges = RowRanges(rows.shape, starts, counts, None, series[0].copy() if series else None)
        yield fits, *reduce_ranges(inputs, ranges, PRECISE, solver)
