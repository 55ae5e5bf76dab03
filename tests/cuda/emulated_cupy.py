"""The part of CuPy that the package uses, on host memory, for machines without a GPU.

It is stricter than NumPy where CuPy is: its arrays never convert implicitly, never mix with
NumPy's, and are computed on only while their device is current. Allocations have guard bytes.
"""

import sys
import weakref
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import scipy.special

from .host_runner import HostKernel

# Each of these is in CuPy 14, with the parameters that the package passes.
FUNCTIONS = """append arange argsort ascontiguousarray atleast_1d atleast_2d bincount broadcast_to
concatenate diagonal expand_dims flatnonzero full moveaxis ndim nonzero ones ravel searchsorted
shape squeeze stack unique where zeros zeros_like"""
METHODS = "all any argmax astype copy cumsum max min ravel reshape sum swapaxes take transpose view"
SPECIAL_FUNCTIONS = "betainc chdtrc fdtrc ndtr"
_GUARD_BYTES, _GUARD = 256, 0xA5

state = SimpleNamespace(ordinal=0, stream=1, downloaded_bytes=0)
_allocations = weakref.WeakValueDictionary()


def _map_nested(function, value):
    if isinstance(value, tuple | list):
        return type(value)(_map_nested(function, item) for item in value)
    return function(value)


def _call(function, *arguments, **options):
    sources = []

    def unwrap(value):
        if isinstance(value, np.ndarray):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if isinstance(value, ndarray):
            sources.append(value)
        return value.host if isinstance(value, ndarray) else value

    def wrap(value):
        if not isinstance(value, np.ndarray | np.generic):
            return value
        for source in sources:
            is_view = value.base is not None and not value.size
            if value is not source.host and (is_view or np.may_share_memory(value, source.host)):
                return ndarray(value, source.device.id)
        assert {source.device.id for source in sources} <= {state.ordinal}, "not the current device"
        return ndarray(np.asarray(value), state.ordinal)

    options = {name: _map_nested(unwrap, value) for name, value in options.items()}
    with np.errstate(all="ignore"):
        return _map_nested(wrap, function(*_map_nested(unwrap, arguments), **options))


def _upload_indices(key):
    key = key if isinstance(key, tuple) else (key,)
    key = tuple(asarray(part) if isinstance(part, np.ndarray) else part for part in key)
    return key if any(part is ... for part in key) else (*key, ...)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"

    def __init__(self, host, ordinal):
        self.host, self.device = host, SimpleNamespace(id=ordinal)
        self.data = SimpleNamespace(ptr=host.ctypes.data)
        self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype
        self.ndim, self.size = host.ndim, host.size

    def __getattr__(self, name):
        if name in ("T", "real"):
            return _call(lambda host: getattr(host, name), self)
        if name not in METHODS.split():
            raise AttributeError(name)
        return partial(_call, getattr(np.ndarray, name), self)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return _call(ufunc, *arguments, **options) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, arguments, options):
        is_known = function.__name__ in FUNCTIONS.split()
        return _call(function, *arguments, **options) if is_known else NotImplemented

    def __getitem__(self, key):
        return _call(np.ndarray.__getitem__, self, _upload_indices(key))

    def __setitem__(self, key, value):
        assert self.device.id == state.ordinal, "not the current device"
        _call(np.ndarray.__setitem__, self, _upload_indices(key), value)

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __float__(self):
        return float(self.host)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, stream=None, **options):
        return self.host.__dlpack__(**options)

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__ | {"version": 3, "stream": state.stream}


def empty(shape, dtype=float):
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    storage = np.full(byte_count + 2 * _GUARD_BYTES, _GUARD, np.uint8)
    _allocations[id(storage)] = storage
    values = storage[_GUARD_BYTES:-_GUARD_BYTES]
    values.fill(0x7F)
    return ndarray(values.view(dtype).reshape(shape), state.ordinal)


def asarray(value):
    if isinstance(value, ndarray):
        assert value.device.id == state.ordinal, "a copy between devices"
        return value
    if hasattr(value, "__cuda_array_interface__"):
        view = SimpleNamespace(__array_interface__=value.__cuda_array_interface__, owner=value)
        return ndarray(np.asarray(view), state.ordinal)
    value = np.asarray(value)
    array = empty(value.shape, value.dtype.newbyteorder("="))
    array.host[...] = value
    return array


def asnumpy(array):
    state.downloaded_bytes += array.host.nbytes
    return array.host.copy()


def from_dlpack(value):
    """For the tensors of `conftest.py`, whose memory is on the host."""
    ordinal, is_bfloat16 = value.__dlpack_device__()[1], str(value.dtype) == "torch.bfloat16"
    if is_bfloat16:  # NumPy cannot import it.
        value = value.view(sys.modules["torch"].int16)
    capsule = value.__dlpack__(stream=state.stream)
    host = np.from_dlpack(type("Capsule", (), {"__dlpack__": lambda *_, **__: capsule})())
    return ndarray(host.view(ml_dtypes.bfloat16) if is_bfloat16 else host, ordinal)


class Device:
    def __init__(self, ordinal=None):
        self.id = state.ordinal if ordinal is None else ordinal

    def __enter__(self):
        self.previous, state.ordinal = state.ordinal, self.id

    def __exit__(self, *_):
        state.ordinal = self.previous


class RawModule:
    def __init__(self, *, path):
        self.text, self.ordinal = Path(path).read_bytes(), state.ordinal

    def get_function(self, name):
        kernel = HostKernel(self.text, name)

        def launch(grid, block, arguments):
            assert state.ordinal == self.ordinal and {*map(type, arguments)} == {np.int64}
            kernel.launch(*grid, *block, arguments)
            for storage in _allocations.values():
                assert (storage[:_GUARD_BYTES] == _GUARD).all()
                assert (storage[-_GUARD_BYTES:] == _GUARD).all()

        return launch


TEST_ORDINAL = 1  # Never the current device, so that a missing switch fails.
cuda = SimpleNamespace(
    Device=Device,
    get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
    runtime=SimpleNamespace(pointerGetAttributes=lambda _: SimpleNamespace(device=TEST_ORDINAL)),
)
special = SimpleNamespace(
    **{name: partial(_call, getattr(scipy.special, name)) for name in SPECIAL_FUNCTIONS.split()}
)
globals().update({name: partial(_call, getattr(np, name)) for name in FUNCTIONS.split()})
