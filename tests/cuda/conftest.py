"""These tests run on a GPU if CuPy finds one, and otherwise run the kernels' IR on the CPU."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest

from fastlinreg.backends.cuda.ptx import Kernel
from fastlinreg.results import distributions

from . import emulated_cupy
from .host_runner import get_checked_ptx


class Gpu:
    def __init__(self, cupy, ordinal):
        self.cupy, self.ordinal, self.is_emulated = cupy, ordinal, cupy is emulated_cupy

    def upload(self, values):
        with self.cupy.cuda.Device(self.ordinal):
            return self.cupy.asarray(np.asarray(values))

    def download(self, array):
        assert isinstance(array, self.cupy.ndarray) and array.device.id == self.ordinal
        return self.cupy.asnumpy(array)

    def upload_tensor(self, tensor):
        """A PyTorch tensor on the device."""
        if not self.is_emulated:
            return tensor.cuda(self.ordinal)
        ordinal, tensor_type = self.ordinal, sys.modules["torch"].Tensor

        class EmulatedTensor(tensor_type):
            def __dlpack_device__(self):
                return 2, ordinal

            def __dlpack__(self, stream):
                return self.as_subclass(tensor_type).__dlpack__()

        return tensor.as_subclass(EmulatedTensor)


@pytest.fixture(scope="module")
def gpu():
    if find_spec("cupy") and (cupy := __import__("cupy")).cuda.is_available():
        yield Gpu(cupy, cupy.cuda.runtime.getDeviceCount() - 1)
        return
    if sys.platform == "darwin":
        pytest.skip("NVIDIA has no ptxas for macOS")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", emulated_cupy)
        patch.setitem(sys.modules, "cupyx.scipy.special", emulated_cupy.special)
        patch.setattr(Kernel, "get_ptx", get_checked_ptx)
        yield Gpu(emulated_cupy, emulated_cupy.TEST_ORDINAL)
    distributions._import_special.cache_clear()
