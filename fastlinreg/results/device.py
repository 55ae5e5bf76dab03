"""Batches whose solutions are on a GPU. Their fields are returned in the library of the input."""

from collections.abc import Callable
from functools import wraps

from ..backends.cuda.device import download, upload, use_device
from ..inputs.column import Container
from .base import export_values
from .line import TABLE_FIELDS, LineFit
from .linear import SCALAR_FIELDS, TERM_FIELDS, LinearFit
from .reports import FitResult

_DEVICE_METHODS = (
    "predict",
    "residuals",
    "confidence_band",
    "prediction_interval",
    "confidence_interval",
)
# What these return is on the host by its nature, so they use a copy of the solutions there.
_HOST_METHODS = ("summary", "_repr_html_", "to_dict", "to_pandas", "to_polars", "plot")


def _get_cupy_fit(fit: FitResult) -> FitResult:
    """The same fit as an instance of the public class, whose arrays are then CuPy's."""
    return type(fit).__mro__[1](fit._model, fit._solutions, fit._layout, fit._index)


def _define_field(name: str) -> property:
    def get_field(fit: FitResult) -> Container:
        with use_device(device := fit._index.device):
            # A copy, since CuPy cannot make a view of the solutions read-only.
            return export_values(getattr(_get_cupy_fit(fit), name).copy(), device)

    return property(get_field)


def _define_device_method(method: Callable[..., Container]) -> Callable[..., Container]:
    @wraps(method)
    def call(fit: FitResult, *arguments: Container, **options: Container) -> Container:
        with use_device(device := fit._index.device):
            return export_values(method(_get_cupy_fit(fit), *arguments, **options), device)

    return call


def _define_host_method(method: Callable[..., Container]) -> Callable[..., Container]:
    @wraps(method)
    def call(fit: FitResult, *arguments: Container, **options: Container) -> Container:
        copy = _get_cupy_fit(fit)
        with use_device(fit._index.device):
            copy._solutions, copy._index = (
                download(fit._solutions),
                fit._index._replace(device=None),
            )
        return method(copy, *arguments, **options)

    return call


def _get_groups(fit: FitResult) -> Container:
    """Numeric keys are on the device, like the other fields."""
    if (groups := _get_cupy_fit(fit).groups).dtype.kind not in "biuf":
        return groups
    with use_device(device := fit._index.device):
        return export_values(upload(groups), device)


def _create_device_type(base: type[FitResult]) -> type[FitResult]:
    members: dict[str, object] = {"__slots__": (), "__doc__": base.__doc__}
    model_fields = TABLE_FIELDS if base is LineFit else (*TERM_FIELDS, *SCALAR_FIELDS)
    members |= {name: _define_field(name) for name in (*model_fields, "covariance")}
    members |= {name: _define_device_method(getattr(base, name)) for name in _DEVICE_METHODS}
    members |= {name: _define_host_method(getattr(base, name)) for name in _HOST_METHODS}
    # Later protocols would require the saved class to be this one.
    members["__reduce__"] = _define_host_method(lambda fit: fit.__reduce_ex__(1))
    members["get_fit"] = lambda fit, index: _get_cupy_fit(fit).get_fit(index)
    members["groups"] = property(_get_groups)
    if base is LineFit:
        members["__iter__"] = lambda fit: iter((fit.slope, fit.intercept))
    return type(base.__name__, (base,), members)


DEVICE_TYPES: dict[type, type[FitResult]] = {
    base: _create_device_type(base) for base in (LineFit, LinearFit)
}
