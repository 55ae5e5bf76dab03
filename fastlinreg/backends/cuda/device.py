"""CUDA devices, and the transfer of arrays. CuPy is imported when the first GPU array is seen."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

from ...extras import import_extra

# On the host, or a CuPy array on a device. NumPy's functions dispatch to CuPy's for the latter.
AnyArray: TypeAlias = np.ndarray
_ON_HOST = nullcontext()


class Device(NamedTuple):
    """`library` is the one in which results are returned: "cupy", "torch" or "jax"."""

    ordinal: int
    library: str = "cupy"

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}"


def import_cupy() -> ModuleType:
    return import_extra("cupy", "cuda")


def is_device_array(value: object) -> bool:
    return type(value) is not np.ndarray and isinstance(
        value, getattr(sys.modules.get("cupy"), "ndarray", ())
    )


def get_namespace(value: object) -> ModuleType:
    """NumPy, or CuPy for an array on a device."""
    return import_cupy() if is_device_array(value) else np


@contextmanager
def _enter_device(device: Device) -> Iterator[None]:
    cuda = import_cupy().cuda
    with cuda.Device(device.ordinal):
        try:
            yield
        finally:
            cuda.get_current_stream().synchronize()


def use_device(device: Device | None) -> AbstractContextManager[None]:
    """Make the device current, and at the end wait for its stream, so that other streams may
    read the results and the caller may free the inputs."""
    return _ON_HOST if device is None else _enter_device(device)


def upload(values: AnyArray) -> AnyArray:
    """To the current device."""
    return import_cupy().asarray(values)


def upload_beside(values: AnyArray, other: AnyArray) -> AnyArray:
    return upload(values) if is_device_array(other) else values


def download(values: AnyArray) -> np.ndarray:
    return import_cupy().asnumpy(values) if is_device_array(values) else values


def export_array(values: AnyArray, library: str) -> object:
    """A writable array of at least one dimension as one of that library, on the same device."""
    if library not in ("torch", "jax"):
        return values
    values, module = get_namespace(values).ascontiguousarray(values), import_module(library)
    if library == "torch":
        return module.from_dlpack(values)
    with module.enable_x64(True):  # By default JAX would round to float32.
        return module.numpy.from_dlpack(values)
