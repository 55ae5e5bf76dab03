"""Errors, devices, streams and array libraries."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlinreg as flr

from . import emulated_cupy

X, Y = np.arange(8.0), np.array([1.0, 3, 4, 8, 9, 11, 15, 14])
KEYS = np.arange(8) % 2


def replace_value(values, index, value):
    values = values.astype(float)
    values[index] = value
    return values


@pytest.mark.parametrize(
    "call",
    [
        lambda to: flr.fit(to(X), to(replace_value(Y, 5, np.nan))),
        lambda to: flr.fit(to(replace_value(X, 0, np.inf)), to(Y), nan_policy="omit"),
        lambda to: flr.fit(to(X), to(replace_value(np.stack([Y, Y]), (1, 3), np.nan)), axis=1),
        lambda to: flr.fit(to(X), to(Y), weights=to(replace_value(X, 6, -1.5))),
        lambda to: flr.fit(to(X), to(Y[1:])),
        lambda to: flr.fit(to(X * 0), to(Y)),
        lambda to: flr.fit(to(X[:0]), to(Y[:0])),
        lambda to: flr.fit(to(X * 1e-300), to(Y * 1e300)),
        lambda to: flr.fit_multiple(to(np.c_[X, Y, X + Y]), to(X**2)),
        lambda to: flr.fit_groups(to(X), to(Y), to(replace_value(KEYS, 2, np.nan))),
        lambda to: flr.fit_groups(to(X), to(replace_value(Y, 7, np.nan)), to(KEYS)),
        lambda to: flr.fit_rolling(to(X), to(replace_value(Y, 1, -np.inf)), 3),
        lambda to: flr.fit_chunks([(to(X), to(Y)), (to(X), to(replace_value(Y, 4, np.nan)))]),
    ],
)
def test_cuda_errors_are_the_cpu_errors(gpu, call):
    with pytest.raises(ValueError) as expected:
        call(np.asarray)
    with pytest.raises(ValueError, match=f"^{re.escape(str(expected.value))}$"):
        call(gpu.upload)


def test_cuda_empty_batches(gpu):
    empty = gpu.upload(X[:0])
    for fits in (flr.fit_groups(empty, empty, empty), flr.fit_rolling(empty, empty, 3)):
        assert gpu.download(fits.slope).shape == (0,)


@pytest.mark.parametrize(
    ("feature", "call"),
    [
        ("cov_type='HC3'", lambda x, y: flr.fit(x, y, cov_type="HC3")),
        ("fit_rolling with by=", lambda x, y: flr.fit_rolling(x, y, 3, by=KEYS)),
        ("a span as window", lambda x, y: flr.fit_rolling(x, y, 3.0, on=x)),
        ("halflife=", lambda x, y: flr.fit_rolling(x, y, halflife=3)),
        ("halflife=", lambda x, y: flr.Accumulator(halflife=3).update(x, y)),
        ("64 predictors", lambda x, y: flr.fit_multiple(dict.fromkeys(range(65), x), y)),
        ("linregress", flr.linregress),
        ("a list or a table as one array", lambda x, y: flr.fit(None, [x, y], axis=1)),
        ("inverse_predict", lambda x, y: flr.fit(X, Y).inverse_predict(y)),
        ("plot", lambda x, y: flr.fit(X, Y).plot(x, y)),
    ],
)
def test_cuda_names_what_has_no_kernel(gpu, feature, call):
    with pytest.raises(
        TypeError, match=f"{feature} has no GPU kernel, but .* is on cuda:{gpu.ordinal}"
    ):
        call(gpu.upload(X), gpu.upload(Y))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: flr.fit(x, Y),
        lambda x: flr.fit(X, Y, weights=x),
        lambda x: flr.fit_groups(X, Y, x),
        lambda x: flr.fit(X, Y, cov_type="cluster", clusters=x),
        lambda x: flr.fit_rolling(X, Y, 2.0, on=x),
        lambda x: flr.fit_multiple(np.c_[X, Y], x),
        lambda x: flr.fit_groups(X, Y, KEYS).predict(X, by=x),
    ],
)
def test_cuda_and_host_arguments_do_not_mix(gpu, call):
    with pytest.raises(ValueError, match="move them to one device"):
        call(gpu.upload(X))


def test_cuda_devices_do_not_mix(gpu):
    if not gpu.ordinal:
        pytest.skip("needs two GPUs")
    with pytest.raises(ValueError, match=f"x is on cuda:0 and y is on cuda:{gpu.ordinal}"):
        flr.fit(gpu.cupy.asarray(X), gpu.upload(Y))


def test_cuda_rejects_complex_numbers(gpu):
    with pytest.raises(TypeError, match="y is on a GPU, so it must hold real numbers"):
        flr.fit(None, gpu.upload(Y + 1j))


def test_cuda_rows_stay_on_the_device(gpu, rng):
    if not gpu.is_emulated:
        pytest.skip("only the emulator counts transfers")
    x, y, keys = map(gpu.upload, (*rng.normal(size=(2, 30_000)), rng.integers(0, 3, 30_000)))
    before = emulated_cupy.state.downloaded_bytes
    flr.fit(x, y).residuals(x, y)
    flr.fit_groups(x, y, keys).predict(x, by=keys)
    flr.fit_rolling(x, y, 5).confidence_interval()
    assert flr.Accumulator().update(x, y, by=keys).result().p_value.shape == (3,)
    assert emulated_cupy.state.downloaded_bytes - before < 3000


class DlpackArray:
    def __init__(self, array):
        self.array, self.dtype, self.streams = array, array.dtype, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream, **options)


class InterfaceArray:
    def __init__(self, array):
        self.array = array

    @property
    def __cuda_array_interface__(self):
        return self.array.__cuda_array_interface__


def test_cuda_reads_both_protocols(gpu):
    x = DlpackArray(gpu.upload(X))
    assert tuple(flr.fit(x, InterfaceArray(gpu.upload(Y)))) == tuple(flr.fit(X, Y))
    assert x.streams and None not in x.streams  # So the producer makes our stream wait.


def test_cuda_rejects_other_accelerators(gpu):
    x = DlpackArray(gpu.upload(X))
    x.__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(TypeError, match=r"x cannot be read in place: .* not on CUDA"):
        flr.fit(x, Y)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_cuda_torch_tensors(gpu, dtype):
    torch = pytest.importorskip("torch")
    values = np.stack([Y, 2 * Y, Y[::-1]])
    y = gpu.upload_tensor(torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=True)).T
    if gpu.is_emulated:  # PyTorch's CPU build cannot import what claims to be on a GPU.
        patch = pytest.MonkeyPatch()
        patch.setattr(emulated_cupy.ndarray, "__dlpack_device__", lambda _: (1, 0))
    try:
        lines, residuals = flr.fit(None, y, axis=0), flr.detrend(None, y, axis=0)
        outputs = lines.slope, lines.n, lines.predict(2.0), residuals
    finally:
        if gpu.is_emulated:
            patch.undo()
    expected = flr.fit(None, values.T, axis=0)
    references = (
        expected.slope,
        expected.n,
        expected.predict(2.0),
        expected.residuals(None, values.T),
    )
    for output, reference in zip(outputs, references):
        assert type(output) is torch.Tensor and output.device == y.device
        assert_allclose(output.cpu().numpy(), reference, 1e-14)


def test_cuda_waits_for_the_callers_stream(gpu):
    torch = pytest.importorskip("torch")
    if gpu.is_emulated:
        pytest.skip("needs a GPU")
    with torch.cuda.device(gpu.ordinal), torch.cuda.stream(torch.cuda.Stream()):
        y = torch.zeros(10**6, device="cuda", dtype=torch.float64)
        torch.cuda._sleep(10**9)
        y += torch.arange(10**6, device="cuda") * 3
        assert flr.fit(None, y).slope == 3
