"""Rows of dask collections stay paired, and none is lost."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from tests.datasets import EXAMPLE_X, EXAMPLE_Y


@pytest.fixture
def table(rng):
    x = rng.integers(0, 10**6, 20_000) / 8
    extras = {name: rng.normal(size=20_000) for name in "uvw"}
    return pd.DataFrame({"x": x, "y": 2 * x + 1, "k": rng.integers(0, 50, 20_000)} | extras)


@pytest.fixture
def frame(table):
    return dd.from_pandas(table, npartitions=10)


def assert_exact(result):
    assert (np.ravel(result.slope)[0], np.ravel(result.rss)[0], np.ravel(result.n)[0]) == (
        2,
        0,
        20_000,
    )


def test_parquet_partitions_are_all_read(frame, table, tmp_path):
    frame.to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path)
    assert_exact(flr.fit(stored[["x"]], stored[["y"]]))
    assert_exact(flr.fit("x", "y", data=stored, axis=0))
    assert_exact(flr.fit(table.x.to_numpy(), stored[["y"]], axis=0))
    assert_exact(flr.fit(stored.x, stored.y, weights=np.ones(20_000)))


@pytest.mark.parametrize("operation", ["merge", "set_index", "sort_values"])
def test_shuffled_rows_stay_paired(frame, operation, scheduler):
    other = dd.from_pandas(pd.DataFrame({"k": range(50), "z": 1.0}), npartitions=7)
    shuffled = (
        frame.merge(other, on="k") if operation == "merge" else getattr(frame, operation)("k")
    )
    assert_exact(flr.fit("x", "y", data=shuffled, axis=0))
    assert_exact(flr.fit(shuffled[["x"]], shuffled.y + 0))
    for call in (
        lambda: flr.fit(shuffled.x, shuffled.y, weights=np.ones(20_000)),
        lambda: flr.fit(shuffled.x.values, shuffled.y.values),
    ):
        with pytest.raises(ValueError, match="cannot be paired"):
            call()


def test_indexes_are_compared(frame, table):
    with pytest.raises(ValueError, match="different indexes"):
        flr.fit(table.x[::-1], frame[["y"]], axis=0)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_broadcast_masks_are_kept(is_lazy):
    x, y = np.ma.array([EXAMPLE_X], mask=[EXAMPLE_X == 4]), np.stack([EXAMPLE_Y] * 3)
    result = flr.fit(da.from_array(x, 4) if is_lazy else x, da.from_array(y, 2), axis=1)
    assert result.slope.tolist() == [153 / 74] * 3


@pytest.mark.parametrize("is_lazy", [False, True])
def test_nullable_integers_are_exact(is_lazy):
    x = pd.Series([None if i == 4 else 2**60 + 100 * i for i in range(6)], dtype="Int64")
    y = da.from_array(np.stack([EXAMPLE_Y] * 2, axis=1), 2)
    result = flr.fit(
        dd.from_pandas(x, npartitions=2) if is_lazy else x, y, axis=0, nan_policy="omit"
    )
    assert result.slope.tolist() == [153 / 7400] * 2


def test_variables_with_different_chunks():
    y = xr.DataArray(np.outer(EXAMPLE_Y, [1, 2, 3]), dims=["t", "s"])
    dataset = xr.Dataset({"y": y.chunk(t=2), "w": (y * 0 + 1).chunk(t=4, s=1)})
    assert_allclose(
        flr.fit_xarray("y", "t", weights="w", data=dataset).slope, np.array([1, 2, 3]) * 72 / 35
    )


@pytest.mark.parametrize(("x", "degree"), [("x", None), (None, None), (["x", "v"], None), ("v", 2)])
@pytest.mark.parametrize(
    "options",
    [{}, {"cov_type": "HAC", "max_lags": 70}, {"cov_type": "cluster", "clusters": ["c", "d"]}],
)
def test_groups(frame, table, x, degree, options, scheduler):
    frame, table = (data.assign(c=data.x // 9999, d=data.w.round()) for data in (frame, table))
    lazy, eager = (
        flr.fit_groups(x, "u", "k", data=data, degree=degree, **options) for data in (frame, table)
    )
    pd.testing.assert_frame_equal(lazy.to_pandas(), eager.to_pandas(), rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "HC3"},
        {"cov_type": "HAC"},
        {"cov_type": "HAC", "max_lags": 9},
        {"cov_type": "cluster", "clusters": np.arange(60) % 7},
    ],
)
@pytest.mark.parametrize("chunks", [(4, 3), (60, 2)])
def test_robust_errors_across_short_chunks(options, chunks, rng):
    X, y = rng.normal(size=(60, 2)), np.ma.masked_greater(rng.normal(size=(60, 5)), 1.5)
    lazy = da.from_array(y, chunks)
    assert_allclose(
        flr.fit_multiple(X, lazy, **options).stderr, flr.fit_multiple(X, y, **options).stderr, 1e-11
    )
    assert_allclose(
        flr.fit(None, lazy[:, 0], **options).covariance,
        flr.fit(None, y[:, 0], **options).covariance,
        1e-11,
    )
    trends = flr.fit_xarray(
        xr.DataArray(da.ma.filled(lazy, np.nan)), "dim_0", degree=2, nan_policy="omit", **options
    )
    assert_allclose(trends.p_values, flr.fit_polynomial(None, y, 2, **options).p_values, 1e-9)


def test_detrend_is_lazy(frame, table, rng):
    y = rng.normal(size=(8, 30))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed")):
        array, series = (
            flr.detrend(None, da.from_array(y, 7), axis=1),
            flr.detrend(None, frame.u, by=frame.k),
        )
        labelled = flr.detrend(None, xr.DataArray(y).chunk(7), dim="dim_1")
    assert_allclose(array.compute(), flr.detrend(None, y, axis=1), 1e-12)
    assert_array_equal(labelled, array)
    pd.testing.assert_series_equal(
        series.compute(), flr.detrend(None, table.u, by=table.k), rtol=1e-10
    )
