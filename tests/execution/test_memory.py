"""Memory beyond the inputs. Kernels never allocate, so `tracemalloc` sees all of it."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastlinreg as flr
from tests.datasets import generate_ill_conditioned_data


def measure_peak_memory(call):
    call()
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


@pytest.mark.parametrize(
    "create",
    [np.asarray, np.flip, np.ndarray.tolist, lambda v: pa.array(v, mask=v < 0.1)]
    + [lambda v, dtype=dtype: v.astype(dtype) for dtype in ("f2", "i8", ">f8", "g")],
)
def test_one_line(create):
    x, y = map(create, generate_ill_conditioned_data("plain", 2_200_000))
    assert measure_peak_memory(lambda: flr.fit(x, y, nan_policy="omit", threads=8)) < 16e6


def test_several_predictors(rng):
    X = rng.normal(size=(2_000_000, 3)).astype(">f4")
    assert measure_peak_memory(lambda: flr.fit_multiple(X[:, :2], X[:, 2], threads=2)) < 8e6


@pytest.mark.parametrize("order", "CF")
def test_an_axis_makes_no_transposed_copy(order):
    cube = np.ones((50, 1000, 40), order=order)
    assert measure_peak_memory(lambda: flr.fit(None, cube, axis=1, threads=2)) < 2e6


def test_groups_ignore_the_size_of_keys():
    assert (
        measure_peak_memory(lambda: flr.fit_groups(None, [1, 2, 3], np.array([0, 10**15, 10**7])))
        < 1e6
    )


def test_rolling_keeps_states_for_a_window_only(rng):
    y = rng.normal(size=2_000_000)
    assert (
        measure_peak_memory(lambda: flr.fit_rolling(None, y, 1000, fields=["slope"], threads=2))
        < y.nbytes + 8e6
    )


def test_a_duration_window_keeps_nothing_for_every_row(rng):
    times, y, hour = (
        np.arange(2_000_000).astype("M8[s]"),
        rng.normal(size=2_000_000),
        np.timedelta64(1, "h"),
    )
    peak_bytes = measure_peak_memory(
        lambda: flr.fit_rolling(times, y, hour, fields=["slope"], threads=2)
    )
    assert peak_bytes < y.nbytes + 8e6


@pytest.mark.parametrize("window", [10**12, 1_999_000, "1999000s"])
def test_long_windows_need_little_beyond_the_output(window, rng):
    times, y = np.arange(2_000_000).astype("M8[s]"), rng.normal(size=2_000_000)
    call = partial(flr.fit_rolling, times, y, window, min_periods=2, fields="slope", threads=2)
    assert measure_peak_memory(call) < y.nbytes + 8e6


@pytest.mark.parametrize(
    "create", [pa.table, pl.DataFrame, lambda c: pd.DataFrame(c, dtype="Float64"), pd.DataFrame]
)
def test_one_column_table_is_not_copied(create):
    x, y = generate_ill_conditioned_data("plain", 3_000_000)
    table = create({"x": x})
    assert measure_peak_memory(lambda: flr.fit(table, y)) < 1e6


@pytest.mark.parametrize("options", [{"cov_type": "HC3"}, {"cov_type": "HAC", "max_lags": 500}])
def test_robust_errors_store_no_residuals(options):
    x, y = generate_ill_conditioned_data("plain", 3_000_000)
    assert measure_peak_memory(lambda: flr.fit(x, y, **options)) < 2e6


def test_output_beyond_memory_raises_at_once():
    y = np.broadcast_to(1.0, 10**12)
    with pytest.raises(ValueError, match="fields="):
        flr.fit_rolling(None, y, 5)
