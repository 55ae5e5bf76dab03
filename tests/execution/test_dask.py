"""Dask and xarray, on a real cluster of two processes where that matters."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastlinreg as flr
from tests.datasets import generate_ill_conditioned_data
from tests.execution.conftest import use_cluster


def assert_same(lazy, eager):
    for name, values in eager.to_dict().items():
        if name not in ("term", "p_value"):
            assert_allclose(lazy.to_dict()[name], values, 1e-14)


def test_arrays_chunked_differently(scheduler, rng):
    (x, y), w = generate_ill_conditioned_data("Unix times", 5000), rng.random(5000)
    x[:100], y[100:300] = x[0], np.nan
    lazy_x, lazy_y = da.from_array(x, ((100, 0, 200, 4700),)), da.from_array(y, 130)
    options, X = {"weights": w, "nan_policy": "omit"}, np.c_[x, w]
    assert_same(flr.fit(lazy_x, lazy_y, **options), flr.fit(x, y, **options))
    assert_same(flr.fit(None, lazy_y, nan_policy="omit"), flr.fit(None, y, nan_policy="omit"))
    assert_same(flr.fit_polynomial(lazy_x, y, 3, **options), flr.fit_polynomial(x, y, 3, **options))
    lazy = flr.fit_multiple(da.from_array(X, (999, 1)), lazy_y, **options)
    assert_same(lazy, flr.fit_multiple(X, y, **options))
    assert_same(flr.fit(lazy_x[lazy_y > 25], lazy_y[lazy_y > 25]), flr.fit(x[y > 25], y[y > 25]))


def test_frames(scheduler, rng):
    times = pd.date_range("2024-01-01", periods=900, freq="h", tz="Asia/Tokyo")
    table = pd.DataFrame({"t": times, "a": pd.array(rng.integers(0, 9, 900)), "y": rng.random(900)})
    frame = dd.from_pandas(table, npartitions=5)
    assert_same(flr.fit("t", "y", data=frame, sigma=2), flr.fit(table.t, table.y, sigma=2))
    assert_same(flr.fit(frame.a, frame.y.repartition(npartitions=2)), flr.fit(table.a, table.y))
    late, eager = frame[frame.t > times[400]], table[401:]
    assert_same(flr.fit(None, late.y), flr.fit(None, eager.y))
    for X in (late[["t", "a"]], ["t", "a"]):
        lazy = flr.fit_multiple(X, "y", data=late)
        assert lazy.names == ("intercept", "t", "a")
        assert_same(lazy, flr.fit_multiple(eager[["t", "a"]], eager.y))


def test_a_frame_is_read_once():
    reads = []

    def read(i):
        reads.append(i)
        return pd.DataFrame({"x": [i, i + 0.5], "y": [2.0 * i, 2 * i + 1]})

    frame = dd.from_map(read, range(4), meta={"x": float, "y": float})
    assert flr.fit(frame.x, frame.y).slope == 2
    assert sorted(reads) == [0, 1, 2, 3]


def test_a_worker_killed_midway(cluster, tmp_path):
    marker = tmp_path / "killed"

    def die_once(block, block_id=None):
        if block_id == (11,) and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    x, y = generate_ill_conditioned_data("offset in both", 20_000)
    with use_cluster(cluster):
        lazy = flr.fit(x, da.from_array(y, 1000).map_blocks(die_once, meta=y[:0]))
    assert marker.exists()
    assert_same(lazy, flr.fit(x, y))
    cluster.wait_for_workers(2, 60)  # The next tests get both again.


@pytest.mark.parametrize("axis", [0, 2])
def test_along_an_axis(scheduler, axis, rng):
    y = np.ma.masked_greater(rng.normal(size=(40, 3, 40)), 2)
    x, w = 1.7e9 + np.arange(40), rng.random(y.shape)
    lazy = flr.fit(da.from_array(x, 9), da.from_array(y, (4, 2, 30)), axis=axis, weights=w)
    assert_same(lazy, flr.fit(x, y, axis=axis, weights=w))


def test_errors():
    y = da.from_array(np.array([1, 2, 3, np.nan]), 2)
    with pytest.raises(ValueError, match=r"chunk 1, which starts at row 2: y has.*position 1"):
        flr.fit(None, y)
    with pytest.raises(ValueError, match="same length"):
        flr.fit([1, 2], y)
    for call in (
        lambda: flr.fit_rolling(None, y, 2),
        lambda: flr.fit_rolling(None, np.ones(4), 2, by=y),
    ):
        with pytest.raises(TypeError, match=r"dask.*load whole"):
            call()


@pytest.fixture
def cube(rng):
    coords = {"time": pd.date_range("2000-01-01", periods=30, freq="MS"), "lat": [1.5, 2.5, 3.5]}
    coords |= {"height": (("lat", "lon"), rng.random((3, 4))), "month": ("time", np.arange(30))}
    values = rng.normal(size=(3, 30, 4))
    values[0, :7, 0], values[1, :, 1] = np.nan, np.nan
    return xr.DataArray(values, coords, ["lat", "time", "lon"])


def test_xarray_agrees_with_polyfit(cube):
    trends = flr.fit_xarray(cube, "time", nan_policy="omit", time_unit="nanosecond")
    peer = cube.polyfit("time", 1).polyfit_coefficients
    assert_allclose([trends.slope, trends.intercept], peer, 1e-8)
    assert set(trends.coords) == {"lat", "height"} and trends.n[0, 0] == 23
    weighted = flr.fit_xarray(cube, "time", x="month", weights=cube.T**2, nan_policy="omit")
    assert weighted.slope[2, 3] == flr.fit(None, cube[2, :, 3], weights=cube[2, :, 3] ** 2).slope
    with pytest.raises(ValueError, match="different indexes"):
        flr.fit_xarray(cube, "time", x=cube.month[::-1])
    with pytest.raises(ValueError, match="not a dimension"):
        flr.fit_xarray(cube, "depth")


@pytest.mark.parametrize("chunks", [{"lat": 1}, {"time": 3, "lon": 3}])
@pytest.mark.parametrize("pick", [{}, {"lat": 0, "lon": 0}])
def test_xarray_stays_lazy(scheduler, cube, chunks, pick):
    def fail_on_compute(*_, **__):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=fail_on_compute):
        lazy = flr.fit_xarray(cube.chunk(chunks)[pick], "time", nan_policy="omit")
    assert all(dask.is_dask_collection(field) for field in lazy.data_vars.values())
    eager = flr.fit_xarray(cube[pick], "time", nan_policy="omit")
    xr.testing.assert_allclose(lazy.compute(), eager, rtol=1e-14, atol=0)
