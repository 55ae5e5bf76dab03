"""Arrays that may be on a GPU: CuPy, PyTorch, JAX, and others with DLPack or the CUDA interface."""

import numpy as np

from ...backends.cuda.device import (
    AnyArray,
    Device,
    export_array,
    import_cupy,
    is_device_array,
    use_device,
)
from ..column import Column, Container, create_deferred_column
from ..factorize import Factor
from ..placement import reject_device
from . import convert_column
from .numpy import describe_dtype
from .protocol import Adapter, factorize_numbers

_HOST_TYPES, _CUDA_TYPES = (1, 3), (2, 13)  # DLPack's CPU and pinned, and its CUDA and managed.


def _get_library(value: Container) -> str:
    modules = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    return next((name for name in ("torch", "jax") if name in modules), "cupy")


def _import_device_array(name: str, value: Container) -> AnyArray:
    """Without a copy. CuPy makes its current stream wait for the producer's, by either protocol."""
    if is_device_array(value):
        return value
    try:
        if not hasattr(value, "__dlpack_device__"):
            cupy, address = import_cupy(), value.__cuda_array_interface__["data"][0]
            ordinal = cupy.cuda.runtime.pointerGetAttributes(address).device if address else None
            with cupy.cuda.Device(ordinal):
                return cupy.asarray(value)
        if (device_type := value.__dlpack_device__()[0]) not in _CUDA_TYPES:
            raise TypeError(f"it is on a device of the DLPack type {device_type!r}, not on CUDA")
        return import_cupy().from_dlpack(value)
    except (TypeError, ValueError, BufferError) as error:
        raise TypeError(f"{name} cannot be read in place: {error}; copy it to the host") from error


def _convert_device_array(name: str, value: Container) -> Column:
    array: Container = _import_device_array(name, value)
    dtype = array.dtype
    if dtype.kind not in "biuf" and dtype.name != "bfloat16":
        raise TypeError(f"{name} is on a GPU, so it must hold real numbers, not {dtype}")
    if not dtype.isnative or any(n % dtype.itemsize for n in (array.data.ptr, *array.strides)):
        raise ValueError(f"{name} is unaligned or byte-swapped, which a GPU cannot read: copy it")
    column = create_deferred_column(name, array, None, describe_dtype(dtype))
    column.device = Device(array.device.id, _get_library(value))
    return column


class TensorAdapter(Adapter):
    def is_on_device(self, value: Container) -> bool:
        library = _get_library(value)
        if library == "jax":  # A sharded array has no DLPack device.
            return any(device.platform != "cpu" for device in value.devices())
        if library == "torch" and value.device.type != "cpu":
            return True
        return (
            not hasattr(value, "__dlpack_device__")
            or value.__dlpack_device__()[0] not in _HOST_TYPES
        )

    def convert_column(self, name: str, value: Container) -> Column:
        is_torch = _get_library(value) == "torch"
        value = value.detach().to_dense().resolve_neg() if is_torch else value
        if self.is_on_device(value):
            return _convert_device_array(name, value)
        if not is_torch:
            return convert_column(name, np.asarray(value))
        is_narrow = value.is_floating_point() and value.element_size() < 4  # NumPy lacks bfloat16.
        return convert_column(name, (value.float() if is_narrow else value).numpy(force=True))

    def restore_container(self, template: Container, values: AnyArray) -> Container:
        with use_device(Device(values.device.id) if is_device_array(values) else None):  # type: ignore[attr-defined]
            return export_array(values, _get_library(template))

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        reject_device("a categorical predictor", column := self.convert_column(name, value))
        return factorize_numbers(column, thread_count)


ADAPTER = TensorAdapter()
