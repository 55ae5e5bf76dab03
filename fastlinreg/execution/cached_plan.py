"""Launches that are kept for later calls with the same signature.

Validation and planning cost more than a short fit. A plan is made by the usual path, and then needs
only the addresses of the arrays. A call whose kernel reports any flag takes the usual path again.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Hashable
from itertools import product
from types import NoneType
from typing import TypeVar

import numpy as np

from ..backends.cpu.merge import MERGE, MergeArguments, MergeVariant
from ..backends.cpu.readers import ARRAY_DESCRIPTOR_SIZE, DESCRIPTOR_SIZE, ArrayDescriptor
from ..backends.cpu.scheduler import (
    HEADER_SIZE,
    TASK_COUNT,
    create_block,
    get_address,
    run_block,
    run_shared_block,
)
from ..backends.cpu.sink import OutputArguments
from ..backends.cpu.staging import ReduceArguments
from ..inputs.alignment import merge_labels
from ..inputs.column import AxisLabel, Column, Container
from ..inputs.options import Options, validate_options
from ..inputs.regression import ModelRequest, RegressionInput, prepare_input
from ..inputs.windows import WindowSpec
from ..model import FAST, ModelSpec, SolutionLayout
from .launch import Launch, Purpose, Solver, allocate_outputs, get_solver
from .scan import get_max_cell_rows, plan_scan
from .series import (
    MAX_PART_VALUES,
    estimate_row_cost,
    get_segment_rows,
    has_series_lanes,
    plan_reduce,
)
from .signatures import compute_signature
from .windows import WindowMode

_MAX_PLANS, _MAX_BATCH_VALUES = 256, 2**17
_PLAIN_TYPES = (np.ndarray, Column)
_OUTPUT = HEADER_SIZE + len(ReduceArguments._fields)
_SEGMENT_COUNT = HEADER_SIZE + ReduceArguments._fields.index("segment_count")
_STATES, _STATE_STRIDE, _SOLVER, SOLUTIONS_SLOT = (
    _OUTPUT + OutputArguments._fields.index(name)
    for name in ("states", "state_stride", "solver", "solutions")
)
_ADDRESS = ArrayDescriptor._fields.index("address")
FIRST_ADDRESS_SLOT = _OUTPUT + len(OutputArguments._fields) + _ADDRESS

# The model, the solution with any FAST state after it, and the solution's layout.
PlannedFit = tuple[ModelSpec, np.ndarray, SolutionLayout]


def _locate_addresses(
    launch: Launch, inputs: RegressionInput, bases: list[int]
) -> list[tuple[int, int, int]]:
    """For each array: the slot of its address, its index in `bases`, and its offset from that."""
    first_slot = HEADER_SIZE + len(launch.arguments) + len(launch.output)
    argument_count, addresses = len(bases) // 2, []
    shared_count = len(inputs.columns) - argument_count  # The columns of a matrix have one base.
    for column, part in product(range(len(inputs.columns)), range(2)):
        position = column * DESCRIPTOR_SIZE + part * ARRAY_DESCRIPTOR_SIZE + _ADDRESS
        if bases[index := max(column - shared_count, 0) + part * argument_count]:
            offset = launch.descriptors[position] - bases[index]
            addresses.append((first_slot + position, index, offset))
    return addresses


class _SinglePlan:
    """For one fit of any length."""

    def __init__(self, inputs: RegressionInput, purpose: Purpose, bases: list[int]) -> None:
        self.model = model = inputs.model
        self.solver, self.threads = get_solver(model, FAST, purpose), inputs.options.threads
        launch = plan_reduce(inputs, FAST, allocate_outputs(model, (1,), self.solver))
        self.state_size, self.row_cost = model.layout.count_slots(FAST), estimate_row_cost(model)
        self.kernel, self.segment_rows = launch.kernel, get_segment_rows(model)
        self.max_row_count = self.segment_rows * (MAX_PART_VALUES // self.state_size)
        self.state_offset = 8 * self.solver.layout.slot_count * (purpose == "partial")
        self.value_count = self.solver.layout.slot_count + self.state_size * (purpose == "partial")
        self.block, self.addresses = launch.create_block(), _locate_addresses(launch, inputs, bases)
        self.block[TASK_COUNT], self.block[_SEGMENT_COUNT], self.block[_STATE_STRIDE] = 1, 1, 8

    def run_segments(self, block: array[int], row_count: int) -> int:
        count = -(-row_count // self.segment_rows)
        output = block[_OUTPUT : _OUTPUT + len(OutputArguments._fields)]
        parts = get_address(states := np.empty((self.state_size, count)))
        block[TASK_COUNT] = block[_SEGMENT_COUNT] = count
        block[_STATES], block[_STATE_STRIDE], block[_SOLVER] = parts, states.strides[0], 0
        flags = run_shared_block(self.kernel, block, row_count * self.row_cost, self.threads)
        merge = create_block(
            (*MergeArguments(1, 1, count, parts, states.strides[0], 8, 0, 0, 0, 0), *output), 1
        )
        return flags | run_block(MERGE[MergeVariant(self.solver.variant.shape, FAST)], merge)

    def run(self, row_count: int, bases: list[int]) -> PlannedFit | None:
        block, values = self.block[:], np.empty(self.value_count)
        block[HEADER_SIZE], block[SOLUTIONS_SLOT] = row_count, get_address(values)
        if self.state_offset:
            block[_STATES] = block[SOLUTIONS_SLOT] + self.state_offset
        for slot, index, offset in self.addresses:
            block[slot] = bases[index] + offset
        if row_count <= self.segment_rows:
            flags = run_block(self.kernel, block)
        else:
            flags = row_count > self.max_row_count or self.run_segments(block, row_count)
        return None if flags else (self.model, values, self.solver.layout)


class BatchPlan:
    """For series or windows of one shape, whose first pass is a single launch."""

    def __init__(
        self,
        inputs: RegressionInput,
        solver: Solver,
        launch: Launch,
        shape: tuple[int, ...],
        bases: list[int],
    ) -> None:
        """`shape` is that of the solutions, as the kernel writes them."""
        self.solver, self.launch, self.shape = solver, launch, shape
        self.axis, self.threads = inputs.axis, inputs.options.threads
        self.input_shape = inputs.shape[::-1] if inputs.axis else inputs.shape
        self.block, self.addresses = launch.create_block(), _locate_addresses(launch, inputs, bases)
        self.slot = HEADER_SIZE + len(launch.arguments) + OutputArguments._fields.index("solutions")

    def run(self, bases: list[int]) -> np.ndarray | None:
        block, solutions = self.block[:], np.empty(self.shape)
        block[self.slot] = get_address(solutions)
        for slot, index, offset in self.addresses:
            block[slot] = bases[index] + offset
        flags = run_shared_block(self.launch.kernel, block, self.launch.cost, self.threads)
        return None if flags else solutions


Plan = TypeVar("Plan", _SinglePlan, BatchPlan)
_plans: dict[Hashable, Container] = {}


def _store_plan(key: Hashable, plan: Plan | None) -> Plan | None:
    if len(_plans) >= _MAX_PLANS:
        _plans.clear()
    _plans[key] = plan
    return plan


def _is_plain(inputs: RegressionInput) -> bool:
    return not inputs.is_deferred and inputs.model.cov_type == "nonrobust"


def run_cached_plan(
    request: ModelRequest, x: Container, y: Container, options: Options, purpose: Purpose = "fit"
) -> PlannedFit | None:
    """One fit. None if an argument is not a plain array or column, or if the fit has a flag."""
    shape: tuple[int, ...] = y.shape if type(y) in _PLAIN_TYPES else ()
    if (
        len(shape) != 1
        or not shape[0]
        or not (signature := compute_signature(x, y, options, shape))
    ):
        return None
    key, bases, labelled = signature
    try:
        plan = _plans[request, purpose, key]
    except (KeyError, TypeError):  # Validation reports an option that is not hashable.
        inputs = prepare_input(request, x, y, validate_options(options))
        plan = _SinglePlan(inputs, purpose, bases) if _is_plain(inputs) else None
        _store_plan((request, purpose, key), plan)
    if len(labelled) > 1:
        merge_labels(labelled, shape)
    return plan and plan.run(shape[0], bases)


def plan_series(inputs: RegressionInput, bases: list[int]) -> BatchPlan | None:
    if len(inputs.shape) != 2 or inputs.row_count > get_segment_rows(inputs.model):
        return None
    outputs = allocate_outputs(inputs.model, inputs.shape[1:], solver := get_solver(inputs.model))
    launch = plan_reduce(inputs, FAST, outputs, has_series_lanes(inputs))
    return BatchPlan(inputs, solver, launch, outputs.solutions.shape, bases)


def plan_windows(
    inputs: RegressionInput, spec: WindowSpec, solver: Solver, bases: list[int]
) -> BatchPlan | None:
    length = inputs.row_count if spec.has_decay or spec.length is None else spec.length
    if (
        spec.timeline
        or spec.is_centered
        or min(length, inputs.row_count) > get_max_cell_rows(inputs.model)
    ):
        return None
    shape = solver.layout.slot_count, math.prod(inputs.shape[1:]), inputs.row_count
    extent = WindowMode(inputs, spec, None).describe_extent(solutions := np.empty(shape))
    launch = plan_scan(inputs, extent, solver, solutions)
    return BatchPlan(inputs, solver, launch, shape, bases)


def run_batch_plan(
    request: ModelRequest,
    x: Container,
    y: Container,
    options: Options,
    axis: int | None,
    mode_key: Hashable = None,
    create_plan: Callable[[RegressionInput, list[int]], BatchPlan | None] = plan_series,
) -> tuple[BatchPlan, np.ndarray, tuple[AxisLabel, ...]] | None:
    """The plan, the solutions and the labels of the input. `mode_key` identifies `create_plan`."""
    shape = y.shape if type(y) in _PLAIN_TYPES else ()
    if not 0 < math.prod(shape) <= _MAX_BATCH_VALUES or type(axis) not in (int, NoneType):
        return None
    if not (signature := compute_signature(x, y, options, shape)):
        return None
    key, bases, labelled = signature
    key = request, shape, axis, mode_key, key
    try:
        plan = _plans[key]
    except (KeyError, TypeError):
        inputs = prepare_input(request, x, y, validate_options(options), axis)
        is_plain = _is_plain(inputs) and math.prod(inputs.shape) == math.prod(shape)
        plan = _store_plan(key, create_plan(inputs, bases) if is_plain else None)
    if plan is None:
        return None
    labels = merge_labels(labelled, plan.input_shape, plan.axis) if labelled else ()
    return None if (solutions := plan.run(bases)) is None else (plan, solutions, labels)
