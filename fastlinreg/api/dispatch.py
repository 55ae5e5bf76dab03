"""Sends a call down the pipeline that suits the source of its rows, and builds the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..backends.cuda.device import upload, use_device
from ..execution.cached_plan import run_batch_plan, run_cached_plan
from ..execution.covariance import add_robust_errors, build_clusters
from ..execution.modes import create_mode
from ..execution.partial_fit import PartialFit, solve_states
from ..execution.plan import solve_fits
from ..execution.signatures import convert_plain_arguments
from ..execution.streams import ChunkSource
from ..inputs.adapters import get_adapter, open_stream
from ..inputs.alignment import look_up
from ..inputs.column import AxisLabel, Container
from ..inputs.group_index import GroupIndex
from ..inputs.options import Options, reject_inference, validate_options
from ..inputs.regression import ModelRequest, RegressionInput, prepare_groups, prepare_input
from ..inputs.sources import Chunk, TableBatches, list_lazy_arguments, list_named_columns
from ..results.build import AnyFit, build_result
from ..results.index import SINGLE, ResultIndex, create_axis_index, create_series_index


class RowSource(Protocol):
    """Rows that are read in chunks, once for the fit and once more for robust errors."""

    def accumulate(self) -> PartialFit | None: ...

    def add_robust_errors(self, total: PartialFit, solutions: np.ndarray) -> np.ndarray: ...


def build_stream_result(
    total: PartialFit | None,
    options: Options,
    add_errors: Callable[[PartialFit, np.ndarray], np.ndarray] | None = None,
    labels: tuple[AxisLabel, ...] = (),
) -> AnyFit:
    if total is None:
        raise ValueError("too few points: there are no rows to fit")
    if (solutions := total.solution) is None:
        solutions = solve_states(
            total.model, total.get_precise_states(), options.nan_policy, options.threads
        )
    if add_errors is not None and options.cov_type != "nonrobust":
        solutions = add_errors(total, solutions)
    index = (
        ResultIndex(keys=total.keys)
        if total.keys
        else ResultIndex(0, (), labels)
        if solutions.ndim > 1
        else SINGLE
    )
    if total.device is not None and solutions.ndim > 1:
        with use_device(total.device):
            solutions, index = upload(solutions), index._replace(device=total.device)
    return build_result(total.model, solutions, None, index)


def fit_source(source: RowSource, options: Options, labels: tuple[AxisLabel, ...] = ()) -> AnyFit:
    return build_stream_result(source.accumulate(), options, source.add_robust_errors, labels)


def collect_table(chunk: Chunk, *other_names: Container) -> Options:
    """The options with only the named columns of a streamed table, in memory."""
    options = chunk.options._replace(data=open_stream(chunk.options.data))
    if not (adapter := get_adapter(options.data)).is_streamed(options.data):
        return options
    names = list_named_columns(chunk._replace(options=options), *other_names)[0]
    return options._replace(data=adapter.collect(options.data, names) if names else None)


def solve_in_memory(inputs: RegressionInput, groups: GroupIndex | None = None) -> np.ndarray:
    clusters = build_clusters(inputs, groups)
    solutions = solve_fits(inputs, create_mode(inputs, groups))
    return (
        solutions
        if inputs.model.cov_type == "nonrobust"
        else add_robust_errors(inputs, solutions, groups, clusters)
    )


def _fit_lazy(
    request: ModelRequest, chunk: Chunk, axis: int | None, lazy: list[Container]
) -> AnyFit:
    from ..execution.dask_arrays import ArrayBlocks
    from ..execution.dask_rows import RowChunks, is_frame

    x, y, by, options = chunk
    ndim = max(
        1, np.ndim(look_up("y", y, options.data)), 0 if request.family == "multiple" else np.ndim(x)
    )
    has_blocks = any(
        value.ndim > 1 and not is_frame(value) and value is not x for value in lazy
    ) or (axis is not None and np.ndim(x) > 1 and request.family != "multiple" and not is_frame(x))
    if (
        by is not None
        or (axis is None and (request.family == "line" or ndim == 1))
        or (axis in (None, 0, -ndim) and not has_blocks)
    ):
        source = RowChunks(request, x, y, by, options, axis if axis is None else 0)
        return fit_source(source, options, source.labels)
    blocks = ArrayBlocks(request, x, y, options, axis)
    return build_result(
        blocks.inputs.model, blocks.solve().compute(), None, create_axis_index(blocks.inputs)
    )


def fit_model(
    request: ModelRequest,
    x: Container,
    y: Container,
    options: Options,
    axis: int | None = None,
    by: Container = None,
) -> AnyFit:
    if by is None:
        if not (
            type(x) is np.ndarray is type(y)
            and options.weights is options.sigma is options.freq_weights is None
        ):
            x, y, options = convert_plain_arguments(request, x, y, options)
        if axis is None and (planned := run_cached_plan(request, x, y, options)):
            return build_result(*planned)
        if len(getattr(y, "shape", ())) == 2 and (
            batch := run_batch_plan(request, x, y, options, axis)
        ):
            plan, solutions, labels = batch
            return build_result(
                plan.solver.model, solutions, None, create_series_index(plan.axis, labels)
            )
    options = validate_options(options)
    chunk = Chunk(x, y, by, options)
    if options.data is not None:
        chunk = chunk._replace(options=options._replace(data=(data := open_stream(options.data))))
        if (adapter := get_adapter(data)).is_streamed(data):
            names, is_complete = list_named_columns(chunk)
            if is_complete and axis is None:
                if not adapter.is_replayable(data):
                    reject_inference(
                        options,
                        "but data is a stream that can be read only once: read it into a table",
                    )
                return fit_source(ChunkSource(TableBatches(data, names), chunk, request), options)
            chunk = chunk._replace(options=(options := collect_table(chunk)))
    if lazy := list_lazy_arguments(chunk):
        return _fit_lazy(request, chunk, axis, lazy)
    if by is not None:
        inputs = prepare_input(request, x, y, options, hint="groups take one column")
        groups = prepare_groups(inputs, by, x is None)
        return build_result(
            inputs.model,
            solve_in_memory(inputs, groups),
            None,
            ResultIndex(keys=groups.keys, device=inputs.device),
        )
    inputs = prepare_input(request, x, y, options, axis)
    return build_result(inputs.model, solve_in_memory(inputs), None, create_axis_index(inputs))
