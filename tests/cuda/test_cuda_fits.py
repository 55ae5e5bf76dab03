"""Every model and mode on a device, against the rational oracle and the CPU."""

import pickle
from functools import partial

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg.backends.cuda import launcher
from tests.datasets import ILL_CONDITIONED_CASES, generate_ill_conditioned_data
from tests.oracle import (
    assert_line,
    assert_terms,
    fit_exact_line,
    fit_exact_polynomial,
    fit_exact_terms,
)

LINE_FIELDS = ("slope", "intercept", "slope_stderr", "r", "n", "dof", "p_value", "covariance")
TERM_FIELDS = ("coefficients", "stderr", "p_values", "n", "adjusted_r_squared", "f_p_value")


def copy_to_host(result):
    return pickle.loads(pickle.dumps(result))


def assert_same_batch(gpu, actual, expected, fields=None):
    assert isinstance(actual, type(expected))
    for name in fields or (LINE_FIELDS if isinstance(expected, flr.LineFit) else TERM_FIELDS):
        values = gpu.download(getattr(actual, name))
        assert values.dtype == getattr(expected, name).dtype
        assert_allclose(
            values,
            getattr(expected, name),
            1e-9 if "p_value" in name else 1e-12,
            1e-300,
            err_msg=name,
        )


def generate_rows(rng, shape):
    x = 1.7e9 + rng.uniform(0, 100, shape)
    return x, 0.03 * (x - 1.7e9) + rng.normal(size=shape)


def insert_missing(rng, values):
    return np.where(rng.random(values.shape) < 0.15, np.nan, values)


@pytest.mark.parametrize("name", ILL_CONDITIONED_CASES)
@pytest.mark.parametrize("row_count", [3, 33, 9001])
def test_cuda_line_is_exact(gpu, name, row_count):
    x, y = generate_ill_conditioned_data(name, row_count)
    line = flr.fit(gpu.upload(x), gpu.upload(y))
    assert type(line.slope) is float and type(line.n) is int
    assert_line(line, fit_exact_line(x, y))


@pytest.mark.parametrize("name", ["plain", "offset in both", "outlier first", "tiny x, huge y"])
@pytest.mark.parametrize("option", ["weights", "sigma"])
def test_cuda_weights_and_missing_values(gpu, rng, name, option):
    x, y = generate_ill_conditioned_data(name, 700)
    y, w = insert_missing(rng, y), 10 ** rng.uniform(-20, 20, 700)
    used = ~np.isnan(y)
    line = flr.fit(gpu.upload(x), gpu.upload(y), nan_policy="omit", **{option: gpu.upload(w)})
    assert_line(line, fit_exact_line(x[used], y[used], **{option: w[used]}))


def test_cuda_frequency_weights_without_an_intercept(gpu, rng):
    (x, y), counts = generate_rows(rng, 300), rng.integers(0, 4, 300)
    line = flr.fit(gpu.upload(x), gpu.upload(y), freq_weights=gpu.upload(counts), intercept=False)
    assert_line(line, fit_exact_line(x.repeat(counts), y.repeat(counts), intercept=False))


@settings(max_examples=60)
@given(
    st.lists(st.tuples(*[st.floats(1e-30, 1e30) | st.floats(-9, -1)] * 2), min_size=3, max_size=70)
)
def test_cuda_line_is_exact_for_any_points(gpu, points):
    x, y = np.array(points).T
    batch = flr.fit(gpu.upload(x[:, None]), gpu.upload(y[:, None]), axis=0)
    expected = flr.fit(x[:, None], y[:, None], axis=0)
    assert_same_batch(gpu, batch, expected, ["slope", "intercept", "n"])


@pytest.mark.parametrize(
    ("x_dtype", "y_dtype"),
    [("f2", ml_dtypes.bfloat16), ("i8", "u8"), ("i1", "u2"), ("i4", "?")],
    ids=str,
)
def test_cuda_reads_each_dtype_with_any_stride(gpu, rng, x_dtype, y_dtype):
    def generate(dtype):
        if np.dtype(dtype).kind in "iu":
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 600, dtype)
        values = rng.normal(size=600) * 10.0 ** rng.integers(-7, 3, 600)
        return values > 0 if dtype == "?" else values.astype(dtype)

    x, y = generate(x_dtype), generate(y_dtype)
    line = flr.fit(gpu.upload(x)[::3], gpu.upload(y)[::-1][:200])
    exact = (v if v.dtype.kind in "iu" else v.astype(float) for v in (x[::3], y[::-1][:200]))
    assert_line(line, fit_exact_line(*exact))


@pytest.mark.parametrize("count", [3, 10])
def test_cuda_several_predictors(gpu, rng, count):
    X = rng.normal(size=(400, count)) + 10.0 ** np.arange(count)
    y = X @ rng.normal(size=count) + rng.normal(size=400)
    assert_terms(flr.fit_multiple(gpu.upload(X), gpu.upload(y)), fit_exact_terms(X.T, y), 15)


def test_cuda_named_predictors_of_mixed_dtypes_and_a_host_category(gpu, rng):
    columns = {"a": rng.integers(0, 2**60, 90), "b": rng.random(90, "f4"), "c": rng.random(90)}
    y, kind = rng.normal(size=90), np.array(list("uvw"))[rng.integers(0, 3, 90)]
    data = {name: gpu.upload(values) for name, values in (columns | {"y": y}).items()}
    fit = flr.fit_multiple([*columns, "kind"], "y", data=data | {"kind": kind})
    assert fit.names[-2:] == ("kind[v]", "kind[w]")
    assert_terms(fit, fit_exact_terms([*columns.values(), kind == "v", kind == "w"], y), 15)


@pytest.mark.parametrize("degree", [0, 3, 9, 20])
def test_cuda_polynomial(gpu, rng, degree):
    x = np.round(rng.uniform(1000, 1010, 150), 2)
    y = np.sin(x) + 0.01 * rng.normal(size=150)
    fit = flr.fit_polynomial(gpu.upload(x), gpu.upload(y), degree)
    assert_terms(fit, fit_exact_polynomial(x, y, degree))


@pytest.mark.parametrize("name", ["Filip", "Wampler1", "Wampler5", "Longley"])
def test_cuda_matches_the_cpu_on_nist_data(gpu, nist, name):
    case = nist[name]
    x, y = np.array(case["x"], float).squeeze(), np.array(case["y"], float)
    fit = (
        flr.fit_multiple
        if name == "Longley"
        else partial(flr.fit_polynomial, degree=case["degree"])
    )
    actual = fit(gpu.upload(x), gpu.upload(y)).coefficients
    assert_allclose(actual, np.array(case["coef"], float), 1e-13)
    assert_allclose(actual, fit(x, y).coefficients, 3e-16)


@pytest.mark.parametrize("shape", [(70, 5, 3), (4, 1100, 2), (3, 3, 3), (0, 5, 2), (5, 0, 4)])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_cuda_axis(gpu, rng, shape, axis):
    x, y = generate_rows(rng, shape)
    y[:, :1] = x[:, :1] - 5  # These need refinement.
    assert_same_batch(
        gpu, flr.fit(gpu.upload(x), gpu.upload(y), axis=axis), flr.fit(x, y, axis=axis)
    )
    y = insert_missing(rng, y)
    for policy in ("omit", "propagate"):
        actual = flr.fit(gpu.upload(x).T, gpu.upload(y).T, axis=axis, nan_policy=policy)
        assert_same_batch(gpu, actual, flr.fit(x.T, y.T, axis=axis, nan_policy=policy))


def test_cuda_uploads_dates_and_masks(gpu, rng):
    times = pd.date_range("2020-01-01", periods=50, freq="37h", tz="Europe/Paris")
    y, weights = rng.normal(size=(50, 4)), np.ma.array(rng.random(50), mask=np.arange(50) < 3)
    options = {"axis": 0, "weights": weights, "time_unit": "day"}
    actual, expected = flr.fit(times, gpu.upload(y), **options), flr.fit(times, y, **options)
    assert_same_batch(gpu, actual, expected)
    assert_allclose(gpu.download(actual.predict(times)), expected.predict(times), 1e-14)


@pytest.mark.parametrize("group_count", [1, 7, 900])
def test_cuda_groups(gpu, rng, group_count):
    (x, y), keys = generate_rows(rng, 3000), rng.zipf(1.3, 3000) % group_count * 10**12 - 5
    y[keys == keys[0]] = x[keys == keys[0]] + 1
    lines = flr.fit_groups(*map(gpu.upload, (x, y, keys)))
    assert_array_equal(gpu.download(lines.groups), np.unique(keys))
    assert_same_batch(gpu, lines, flr.fit_groups(x, y, keys))
    key = int(keys.max())
    assert_line(lines.get_group(key), fit_exact_line(x[keys == key], y[keys == key]))


@pytest.mark.parametrize("policy", ["omit", "propagate"])
def test_cuda_group_keys_of_every_kind(gpu, rng, policy):
    y, numbers = rng.normal(size=400), insert_missing(rng, rng.integers(-2, 3, 400) * 1.0)
    text = np.array(["a", "b", None], object)[rng.integers(0, 3, 400)]
    for by, device_by in (
        (numbers, gpu.upload(numbers)),
        (text, text),
        ([text, numbers], [text, gpu.upload(numbers)]),
    ):
        actual = flr.fit_groups(None, gpu.upload(y), device_by, nan_policy=policy)
        expected = flr.fit_groups(None, y, by, nan_policy=policy)
        assert_same_batch(gpu, actual, expected)
        pd.testing.assert_frame_equal(actual.to_pandas(), expected.to_pandas())


def test_cuda_groups_of_other_models(gpu, rng):
    X, y, keys = rng.normal(size=(500, 3)), rng.normal(size=500), rng.integers(0, 40, 500)
    for x, degree in ((X, None), (X[:, 0], 3)):
        actual = flr.fit_groups(*map(gpu.upload, (x, y, keys)), degree=degree)
        expected = flr.fit_groups(x, y, keys, degree=degree)
        assert_same_batch(gpu, actual, expected, (*TERM_FIELDS, "covariance"))
        assert_allclose(gpu.download(actual.confidence_interval()), expected.confidence_interval())


@pytest.mark.parametrize("window", [2, 15, 16, 17, 79, 80, 97, 500, 1200, 5000, None])
def test_cuda_windows(gpu, rng, window):
    x, y = generate_rows(rng, 1201)
    lines = flr.fit_rolling(gpu.upload(x), gpu.upload(y), window, min_periods=2)
    assert_same_batch(gpu, lines, flr.fit_rolling(x, y, window, min_periods=2))
    rows = slice(max(0, 1111 - (window or 1111)), 1111)
    assert_line(copy_to_host(lines), fit_exact_line(x[rows], y[rows]), 14, index=1110)


@pytest.mark.parametrize(
    ("window", "center"), [(9, False), (10, True), (151, True), (300, False), (999, True)]
)
@pytest.mark.parametrize("policy", ["omit", "propagate"])
def test_cuda_windows_with_weights_and_missing_values(gpu, rng, window, center, policy):
    x, y = generate_rows(rng, (450, 3))
    x[40, 0], y[100:130, 1], y[::50, 2], w = 1e15, np.nan, np.nan, 10 ** rng.uniform(-3, 3, 450)
    options = {"center": center, "nan_policy": policy, "min_periods": 4}
    actual = flr.fit_rolling(gpu.upload(x), gpu.upload(y), window, weights=w, **options)
    assert_same_batch(gpu, actual, flr.fit_rolling(x, y, window, weights=w, **options))


@pytest.mark.parametrize(("count", "degree", "scale"), [(5, None, 1), (1, 2, 1), (1, 2, 1e90)])
def test_cuda_windows_of_other_models(gpu, rng, count, degree, scale):
    x, y = rng.normal(size=(260, count)).squeeze() * scale, rng.normal(size=260)
    for window in (12, 130):
        actual = flr.fit_rolling(
            gpu.upload(x), gpu.upload(y), window, degree=degree, fields=["coefficients"]
        )
        assert_same_batch(
            gpu, actual, flr.fit_rolling(x, y, window, degree=degree), ["coefficients"]
        )
    with pytest.raises(AttributeError, match="holds only"):
        _ = actual.stderr


def test_cuda_windows_refine_mixed_magnitudes(gpu, rng):
    x, y = rng.normal(size=(2, 60)) * np.repeat([1e-150, 1e150], 30)
    actual = flr.fit_rolling(gpu.upload(x), gpu.upload(y), 5)
    assert_same_batch(gpu, actual, flr.fit_rolling(x, y, 5), ["slope", "intercept"])


def test_cuda_and_cpu_accumulators_merge_and_share_a_format(gpu, rng):
    x, y = generate_rows(rng, 900)
    on_device = flr.Accumulator().update(gpu.upload(x[:1]), gpu.upload(y[:1]))
    on_device.update(gpu.upload(x)[1], gpu.upload(y)[1]).update(x[2:500], gpu.upload(y[2:500]))
    total = flr.Accumulator.from_json(on_device.to_json()) + flr.Accumulator().update(
        x[500:], y[500:]
    )
    assert_line(total.result(), fit_exact_line(x, y))
    chunks = [(None, gpu.upload(part)) for part in np.split(y, 3)]
    assert_line(flr.fit_chunks(chunks), fit_exact_line(np.arange(900), y))


def test_cuda_grouped_chunks(gpu, rng):
    y, keys = rng.normal(size=600), np.sort(rng.integers(0, 9, 600))
    chunks = [
        {"y": gpu.upload(y[i : i + 200]), "k": gpu.upload(keys[i : i + 200])} for i in (0, 200, 400)
    ]
    assert_same_batch(gpu, flr.fit_chunks(chunks, y="y", by="k"), flr.fit_groups(None, y, keys))


def test_cuda_predictions_of_a_single_fit(gpu, rng):
    x, y = generate_rows(rng, (30, 4))
    line, device_x = flr.fit(x.ravel(), y.ravel()), gpu.upload(x)
    assert_array_equal(gpu.download(line.predict(device_x.T)), line.predict(x.T))
    assert_array_equal(gpu.download(line.residuals(device_x, gpu.upload(y))), line.residuals(x, y))
    assert line.predict(device_x[0, 0]) == line.predict(x[0, 0])
    intervals = line.prediction_interval(device_x, weights=2.0)
    assert_allclose(list(map(gpu.download, intervals)), line.prediction_interval(x, weights=2.0))
    X = rng.normal(size=(30, 6))
    fit = flr.fit_multiple(X, y[:, 0])
    assert_array_equal(gpu.download(fit.predict(gpu.upload(X))), fit.predict(X))


def test_cuda_predictions_of_batches(gpu, rng):
    (x, y), keys = generate_rows(rng, (40, 3, 2)), rng.integers(0, 4, 40)
    device_x, device_y, device_keys = map(gpu.upload, (x, y, keys))
    actual, expected = flr.fit(device_x, device_y, axis=0), flr.fit(x, y, axis=0)
    for fit in (actual, expected):
        assert_allclose(
            gpu.download(fit.residuals(device_x, device_y)), expected.residuals(x, y), 1e-12
        )
        bands = fit.confidence_band(device_x)
        assert_allclose(list(map(gpu.download, bands)), expected.confidence_band(x), 1e-12)
    assert_allclose(gpu.download(actual.predict(1.7e9)), expected.predict(1.7e9), 1e-12)
    assert_allclose(
        list(map(gpu.download, actual.confidence_interval().slope)),
        expected.confidence_interval().slope,
    )
    assert_allclose(list(map(gpu.download, actual)), list(expected), 1e-15)
    assert actual.summary() == expected.summary() and repr(actual) == repr(expected)
    assert type(actual.get_fit((2, 1))) is flr.LineFit
    groups = flr.fit_groups(None, device_y[:, 0, 0], device_keys)
    expected = flr.fit_groups(None, y[:, 0, 0], keys).residuals(None, y[:, 0, 0], by=keys + 1)
    actual = groups.residuals(None, device_y[:, 0, 0], by=gpu.upload(keys + 1))
    assert_allclose(gpu.download(actual), expected, 1e-12)


@pytest.mark.parametrize("mode", ["whole", "axis", "groups"])
def test_cuda_detrend(gpu, rng, mode):
    y = insert_missing(rng, rng.normal(size=(3, 50) if mode == "axis" else 50))
    options = {"whole": {"degree": 3}, "axis": {"axis": 1}, "groups": {"by": np.arange(50) % 3}}[
        mode
    ]
    actual = flr.detrend(None, gpu.upload(y), nan_policy="omit", **options)
    assert_allclose(gpu.download(actual), flr.detrend(None, y, nan_policy="omit", **options), 1e-12)


def test_cuda_bits_do_not_depend_on_the_thread_count(gpu, rng, monkeypatch):
    X, y = gpu.upload(rng.normal(size=(20_000, 10))), gpu.upload(rng.normal(size=20_000))
    expected = pickle.dumps(flr.fit_multiple(X, y))
    monkeypatch.setattr(launcher, "_MAX_THREADS", 77)
    assert pickle.dumps(flr.fit_multiple(X, y)) == expected


def test_cuda_long_series_has_the_cpu_bits(gpu, rng):
    x, y = generate_rows(rng, 5_000_011)
    assert tuple(flr.fit(gpu.upload(x), gpu.upload(y))) == tuple(flr.fit(x, y))


@pytest.mark.parametrize("scale", [1e-170, 1e170, 1e300])
def test_cuda_squares_out_of_range(gpu, rng, scale):
    x, y = rng.normal(size=(2, 100)) * scale
    assert_line(flr.fit(gpu.upload(x), gpu.upload(y)), fit_exact_line(x, y))
