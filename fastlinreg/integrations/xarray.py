"""`fit_xarray`: a fit for each point of the other dimensions, with the labels put back."""

from collections.abc import Hashable, Mapping
from functools import partial

import numpy as np

from ..api.dispatch import solve_in_memory
from ..extras import import_extra
from ..inputs.alignment import look_up
from ..inputs.column import Container
from ..inputs.options import Collinear, CovType, NanPolicy, Options, validate_options
from ..inputs.placement import reject_device
from ..inputs.regression import ModelRequest, choose_model, prepare_input
from ..inputs.sources import Chunk, list_lazy_arguments
from ..model import NUMBER, ModelSpec
from ..results.build import get_result_layout, get_result_type
from ..results.line import TABLE_FIELDS
from ..results.linear import SCALAR_FIELDS, TERM_FIELDS

_LONG_NAMES = {
    "slope": "slope",
    "intercept": "intercept",
    "slope_stderr": "standard error of the slope",
    "intercept_stderr": "standard error of the intercept",
    "r": "correlation",
    "r_squared": "coefficient of determination",
    "adjusted_r_squared": "adjusted coefficient of determination",
    "p_value": "p-value of the slope",
    "n": "number of rows",
    "dof": "residual degrees of freedom",
    "rss": "residual sum of squares",
    "residual_std": "residual standard deviation",
    "coefficients": "coefficients",
    "stderr": "standard errors of the coefficients",
    "p_values": "p-values of the coefficients",
    "f_statistic": "F statistic",
    "f_p_value": "p-value of the F statistic",
}


def align_by_dims(
    x: Container, y: Container, dim: Hashable, options: Options, degree: int | None
) -> tuple[ModelRequest, Chunk, Container]:
    """The arguments with their dimensions in one order, and an array that has all of them."""
    xr = import_extra("xarray", "xarray")
    if not isinstance(y, xr.DataArray):
        raise TypeError(f"y must be an xarray.DataArray or Dataset, not {type(y).__name__}")
    if dim not in y.dims:
        raise ValueError(f"dim={dim!r} is not a dimension of y, which has {y.dims}")
    table = dict(y.coords) if options.data is None else options.data

    def find(name: str, value: Container) -> Container:
        return look_up(name, value, table) if isinstance(value, str) else value

    if isinstance(x, list | tuple) and x and isinstance(x[0], str):
        x = {name: find("x", name) for name in x}
    x = (
        dict(x)
        if isinstance(x, Mapping)
        else y.coords[dim]
        if x is None and dim in y.coords
        else find("x", x)
    )
    values = {name: find(name, value) for name, value in options.weightings.items()}
    arrays = [
        value
        for value in (*(x.values() if isinstance(x, dict) else [x]), *values.values())
        if isinstance(value, xr.DataArray)
    ]
    wider = [array for array in arrays if set(array.dims) - set(y.dims)]
    template = xr.broadcast(y, *wider)[0] if wider else y

    def arrange(value: Container) -> Container:
        if (
            not isinstance(value, xr.DataArray)
            or value.dims in ((), template.dims)
            or (value.dims == (dim,) and value is not y)
        ):
            return value
        missing = [name for name in template.dims if name not in value.dims]
        return (
            value.drop_vars(missing, errors="ignore").expand_dims(missing).transpose(*template.dims)
        )

    is_labelled = isinstance(x, xr.DataArray) or (
        not isinstance(x, dict) and np.ndim(x) > 1 and np.shape(x) == y.shape
    )
    request = choose_model(None if is_labelled else x, degree, None)
    x = {name: arrange(value) for name, value in x.items()} if isinstance(x, dict) else arrange(x)
    clusters = options.clusters
    clusters = (
        [find("clusters", key) for key in clusters]
        if isinstance(clusters, list) and len(clusters) == 2
        else find("clusters", clusters)
    )
    options = options._replace(
        data=None, clusters=clusters, **{name: arrange(value) for name, value in values.items()}
    )
    return request, Chunk(x, arrange(y), None, options), template


def list_responses(
    dataset: Container, dim: Hashable, x: Container, options: Options
) -> dict[Hashable, Container]:
    """The numeric variables that have `dim`, other than those that the arguments name."""
    arguments = x, options.clusters, *options.weightings.values()
    items = (
        item for value in arguments for item in (value if isinstance(value, list) else [value])
    )
    names = {item for item in items if isinstance(item, str)}
    responses = {
        name: array
        for name, array in dataset.data_vars.items()
        if dim in array.dims and array.dtype.kind in "biuf" and name not in names
    }
    if not responses:
        raise ValueError(f"dim={dim!r} is not a dimension of any numeric variable of y")
    return responses


def _compute_field(model: ModelSpec, name: str, solutions: np.ndarray) -> np.ndarray:
    return getattr(
        get_result_type(model)(model, solutions[:, None], get_result_layout(model)), name
    )[0, ...].copy()


def _map_field(model: ModelSpec, name: str, solutions: Container) -> Container:
    import dask.array as da

    dims, terms = (
        tuple(range(solutions.ndim - 1)),
        {solutions.ndim: model.coefficient_count} if name in TERM_FIELDS else {},
    )
    meta = np.empty((0,) * (len(dims) + len(terms)), np.int64 if name in ("n", "dof") else float)
    return da.blockwise(
        partial(_compute_field, model, name),
        (*dims, *terms),
        solutions,
        (-1, *dims),
        new_axes=terms,
        concatenate=True,
        meta=meta,
    )


def _describe_field(model: ModelSpec, name: str, x: Container, y: Container) -> dict[str, str]:
    subject, units = y.attrs.get("long_name", y.name), y.attrs.get("units", model.response_units)
    attributes = {
        "long_name": _LONG_NAMES[name] if subject is None else f"{_LONG_NAMES[name]} of {subject}"
    }
    if name in ("slope", "slope_stderr"):
        predictor = model.predictors[0]
        divisor = (
            getattr(x, "attrs", {}).get("units", predictor.units)
            if predictor.kind == NUMBER
            else model.time_unit
        )
        units = (
            f"{units or 1} / {f'({divisor})' if ' ' in str(divisor) else divisor}"
            if divisor
            else units
        )
    elif name in ("rss", "residual_std") and model.variance != "equal":
        units = "1" if model.variance == "sigma" else None
    elif name == "rss":
        units = units and f"({units})^2"
    elif name in ("coefficients", "stderr"):  # Each term has its own units.
        units = None
    elif name not in ("intercept", "intercept_stderr", "residual_std"):
        units = "1"
    return attributes | ({"units": str(units)} if units else {})


def _fit_variable(
    y: Container, dim: Hashable, x: Container, degree: int | None, options: Options, prefix: str
) -> tuple[dict[str, Container], dict[Hashable, Container], tuple[str, ...]]:
    """The variables as (dims, values, attributes), the coordinates, and any terms."""
    request, chunk, template = align_by_dims(x, y, dim, options, degree)
    axis, dims = template.dims.index(dim), [name for name in template.dims if name != dim]
    if list_lazy_arguments(chunk):
        from ..execution.dask_arrays import ArrayBlocks

        blocks = ArrayBlocks(request, chunk.x, chunk.y, chunk.options, axis)
        model, solutions, get_field = blocks.inputs.model, blocks.solve(), _map_field
    else:
        inputs = prepare_input(request, chunk.x, chunk.y, chunk.options, axis)
        reject_device("fit_xarray", inputs.response)
        model, solutions, get_field = inputs.model, solve_in_memory(inputs), _compute_field
    variables = {
        prefix + name: (
            dims,
            get_field(model, name, solutions),
            _describe_field(model, name, chunk.x, y),
        )
        for name in (TABLE_FIELDS if model.family == "line" else TERM_FIELDS + SCALAR_FIELDS)
    }
    coordinates = {
        name: variable
        for name, variable in template.coords.variables.items()
        if dim not in variable.dims
    }
    return (
        variables,
        coordinates,
        () if model.family == "line" else model.term_names[not model.has_intercept :],
    )


def fit_xarray(
    y: Container,
    dim: Hashable,
    *,
    x: Container = None,
    degree: int | None = None,
    collinear: Collinear = "raise",
    weights: Container = None,
    sigma: Container = None,
    freq_weights: Container = None,
    intercept: bool = True,
    nan_policy: NanPolicy = "raise",
    data: Container = None,
    time_unit: str | None = None,
    threads: int | None = None,
    cov_type: CovType = "nonrobust",
    max_lags: int | None = None,
    clusters: Container = None,
) -> Container:
    """Fit along one dimension of a DataArray or a Dataset. On dask the result stays lazy.

    Parameters
    ----------
    y : xarray.DataArray or xarray.Dataset
        Chunked in any way, along `dim` too, or not at all. Each numeric variable of a Dataset that
        has `dim` is fitted, and gives variables named `{variable}_{field}`.
    dim : str
        The dimension to fit along.
    x : xarray.DataArray, array-like or name of a coordinate, optional
        By default the coordinate of `dim`. A dict, a Dataset or a list of names gives several
        predictors.
    degree : int, optional
        Fit a polynomial.

    The other options are those of `fit_multiple`. Weights take the same forms as `x`.

    Returns
    -------
    xarray.Dataset
        A variable for each field, with the other coordinates. Terms are the dimension `term`. A
        coordinate that is named like one of those gets the suffix `_key`.

    Examples
    --------
    >>> import xarray as xr
    >>> years = {"year": [2020, 2021, 2022]}
    >>> cube = xr.DataArray([[0, 9], [1, 7], [2, 5]], years, ["year", "site"])
    >>> flr.fit_xarray(cube, "year").slope.values
    array([ 1., -2.])
    """
    xr = import_extra("xarray", "xarray")
    options = validate_options(
        Options(
            weights,
            sigma,
            freq_weights,
            data,
            clusters,
            intercept,
            nan_policy,
            time_unit,
            threads,
            cov_type,
            max_lags,
            collinear,
        )
    )
    responses = {"": look_up("y", y, data)}
    if isinstance(y, xr.Dataset):
        options = options._replace(data=y if data is None else data)
        responses = {
            f"{name}_": array for name, array in list_responses(y, dim, x, options).items()
        }
    variables: dict[str, Container] = {}
    coordinates: dict[Hashable, Container] = {}
    terms: tuple[str, ...] = ()
    for prefix, response in responses.items():
        fit_variables, fit_coordinates, terms = _fit_variable(
            response, dim, x, degree, options, prefix
        )
        variables |= fit_variables
        coordinates |= fit_coordinates

    def rename(name: Hashable) -> Hashable:
        return f"{name}_key" if name in variables or (terms and name == "term") else name

    dataset = xr.Dataset(
        {
            name: ([*map(rename, dims), "term"][: values.ndim], values, attributes)
            for name, (dims, values, attributes) in variables.items()
        },
        {
            rename(name): c
            if all(rename(d) == d for d in c.dims)
            else (tuple(map(rename, c.dims)), c.data, c.attrs)
            for name, c in coordinates.items()
        },
        {"cov_type": cov_type},
    )
    return dataset.assign_coords(term=list(terms)) if terms else dataset
