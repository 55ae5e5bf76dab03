"""`detrend`: y minus its fit, in the container of y."""

import math
from collections.abc import Hashable

import numpy as np

from ..api.dispatch import collect_table, solve_in_memory
from ..backends.cuda.device import use_device
from ..execution.evaluation import compute_residuals
from ..inputs.adapters import get_adapter, is_lazy
from ..inputs.alignment import look_up
from ..inputs.column import Container
from ..inputs.options import Collinear, NanPolicy, Options, validate_options
from ..inputs.regression import ModelRequest, choose_model, prepare_groups, prepare_input
from ..inputs.sources import Chunk, list_lazy_arguments
from ..results.build import check_single_fit
from .xarray import align_by_dims, list_responses


def _detrend_in_memory(request: ModelRequest, chunk: Chunk, axis: int | None) -> np.ndarray:
    x, y, by, options = chunk
    inputs = prepare_input(
        request, x, y, options, axis, hint=None if by is None else "groups take one column"
    )
    groups = None if by is None else prepare_groups(inputs, by, x is None)
    solutions = solve_in_memory(inputs, groups)
    if solutions.ndim == 1 and np.isnan(solutions[0]):
        check_single_fit(inputs.model, solutions)
    with use_device(inputs.device):
        return compute_residuals(inputs, solutions, groups)


def _detrend_variable(
    x: Container, y: Container, dim: Hashable, degree: int | None, options: Options
) -> Container:
    if hasattr(y, "data_vars"):
        options = options._replace(data=y if options.data is None else options.data)
        arrays = list_responses(y, dim, x, options).items()
        return y.assign(
            {name: _detrend_variable(x, array, dim, degree, options) for name, array in arrays}
        )
    request, chunk, template = align_by_dims(x, y, dim, options, degree)
    return get_adapter(template).restore_container(
        template, _compute_detrended(request, chunk, template.dims.index(dim))
    )


def _compute_detrended(request: ModelRequest, chunk: Chunk, axis: int | None) -> Container:
    if not list_lazy_arguments(chunk):
        return _detrend_in_memory(request, chunk, axis)
    from ..execution.dask_arrays import ArrayBlocks
    from ..execution.dask_rows import RowChunks, is_frame

    x, y, by, options = chunk
    if by is None and not is_frame(look_up("y", y, options.data)):
        return ArrayBlocks(request, x, y, options, axis).detrend()
    return RowChunks(request, x, y, by, options, axis).detrend()


def detrend(
    x: Container,
    y: Container,
    *,
    degree: int = 1,
    axis: int | None = None,
    dim: Hashable = None,
    by: Container = None,
    collinear: Collinear = "raise",
    weights: Container = None,
    sigma: Container = None,
    freq_weights: Container = None,
    intercept: bool = True,
    nan_policy: NanPolicy = "raise",
    data: Container = None,
    time_unit: str | None = None,
    threads: int | None = None,
) -> Container:
    """y minus its least-squares fit, in the container of y and with its labels. It is lazy on dask.

    Parameters
    ----------
    x : array-like, table or None
        As for `fit_groups`. With `dim`, None is the coordinate of that dimension.
    y : array-like
        Missing values stay missing under `nan_policy="omit"`.
    degree : int, default 1
        That of the polynomial to remove. 0 removes the mean.
    axis : int, optional
        Detrend every series along this axis.
    dim : str, optional
        The same for a dimension of an xarray object.
    by : array-like, optional
        Detrend each group of rows.

    The other options are those of `fit_multiple`.

    Examples
    --------
    >>> flr.detrend(None, [0, 4, 2])
    array([-1.,  2., -1.])
    """
    options = validate_options(
        Options(
            weights,
            sigma,
            freq_weights,
            data,
            None,
            intercept,
            nan_policy,
            time_unit,
            threads,
            collinear=collinear,
        )
    )
    if sum(mode is not None for mode in (axis, dim, by)) > 1:
        raise ValueError("pass at most one of axis, dim and by")
    options = options if data is None else collect_table(Chunk(x, y, by, options))
    requested_degree, template = (
        None if type(degree) is int and degree == 1 else degree,
        look_up("y", y, options.data),
    )
    if dim is not None:
        return _detrend_variable(x, template, dim, requested_degree, options)
    has_series = (
        axis is not None
        and not isinstance(x, dict)
        and np.ndim(x) > 1
        and (np.ndim(x) > 2 or np.shape(x) == np.shape(template))
    )
    request = choose_model(None if has_series else x, requested_degree, options.data)
    values = _compute_detrended(request, Chunk(x, y, by, options), axis)
    if is_lazy(values) and not hasattr(template, "dims"):
        return values
    shape = getattr(template, "shape", values.shape)
    return get_adapter(template).restore_container(
        template, values.reshape(shape) if math.prod(shape) == values.size else values
    )
