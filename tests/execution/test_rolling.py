import datetime as dt

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.regression.rolling import RollingOLS

import fastlinreg as flr
from tests.datasets import EXAMPLE_X, EXAMPLE_Y
from tests.oracle import assert_line, fit_exact_line


@pytest.mark.parametrize("window", [2, 3, 8, 65, 500, None, dt.timedelta(seconds=40)])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_window_equals_its_own_exact_fit(window, weighted, rng):
    x = 1_700_000_000 + rng.integers(0, 9, 260).cumsum()
    y, w = 20 + rng.normal(size=260), rng.lognormal(0, 4 * weighted, 260)
    x[100:112], y[150:165], y[rng.random(260) < 0.05] = x[100], 0.7, np.nan
    y[40] = 1e30
    options = {"min_periods": 2, "nan_policy": "omit", "weights": w if weighted else None}
    result = flr.fit_rolling(x.astype("M8[s]"), y, window, **options)
    for i in range(260):
        rows = (np.arange(260) <= i) & ~np.isnan(y)
        if isinstance(window, int):
            rows[: max(0, i - window + 1)] = False
        elif window:
            rows &= x > x[i] - 40
        assert result.n[i] == rows.sum()
        assert_line(result, fit_exact_line(x[rows], y[rows], w[rows]), 11, 9, index=i)


@pytest.mark.parametrize(
    ("window", "frame"),
    [
        (20, "rows 19"),
        (9000, "rows 8999"),
        (None, "rows unbounded"),
        (np.timedelta64(90, "s"), "range 89"),
    ],
)
def test_long_series_agree_with_duckdb(window, frame, rng):
    table = pd.DataFrame({"x": rng.integers(1, 9, 100_000).cumsum(), "y": rng.normal(size=100_000)})
    query = f"select regr_slope(y, x) over (order by x {frame} preceding) s from t order by x"
    peer = duckdb.from_df(table).query("t", query).fetchnumpy()["s"]
    x = table.x.to_numpy().astype("M8[s]")
    one, three = (flr.fit_rolling(x, table.y, window, min_periods=2, threads=t) for t in (1, 3))
    assert_allclose(one.slope[1:], peer[1:], 1e-6, 1e-11)
    assert_array_equal(one.rss, three.rss)


def test_agrees_with_statsmodels(rng):
    x, y = rng.normal(size=(2, 200))
    actual = flr.fit_rolling(x, y, 30)
    peer = RollingOLS(y, np.c_[x, np.ones(200)], 30).fit(use_t=True)
    assert_allclose(np.c_[*actual], peer.params, 1e-8)
    assert_allclose(np.c_[actual.slope_stderr, actual.intercept_stderr], peer.bse, 1e-8)
    assert_allclose(actual.p_value, peer.pvalues[:, 0], 1e-8)
    assert_allclose(actual.predict(x), actual.slope * x + actual.intercept, 1e-9)


@pytest.mark.parametrize("shape", [(50, 700), (40_000, 3)])
@pytest.mark.parametrize("window", [7, None])
def test_one_series_in_each_column(shape, window, rng):
    y = rng.normal(size=shape)
    many = flr.fit_rolling(None, y, window)
    assert_array_equal(many.slope[:, -1], flr.fit_rolling(None, y[:, -1], window).slope)


@pytest.mark.parametrize("fields", [("slope", "intercept"), ("p_value",), "intercept_stderr"])
def test_fields(fields, rng):
    y = np.r_[rng.normal(size=30), [0.1] * 9]
    some, everything = flr.fit_rolling(None, y, 5, fields=fields), flr.fit_rolling(None, y, 5)
    for name in np.atleast_1d(fields):
        assert_array_equal(some.to_dict()[name], getattr(everything, name))
    with pytest.raises(AttributeError, match="fields="):
        _ = some.rss


def test_the_index_is_kept():
    table = pd.DataFrame(
        {"a": EXAMPLE_Y, "b": EXAMPLE_X}, pd.date_range("2024-01-01", periods=6, name="day")
    )
    result = flr.fit_rolling(table.index, table.b, pd.Timedelta("3D"), time_unit="day")
    assert result.to_pandas().n.equals(table.b.rolling("3D").count().astype(int))
    assert result.to_polars().columns[0] == "day"
    assert flr.fit_rolling(None, table, 2).to_pandas().slope.unstack().iloc[-1].tolist() == [2, 1]


def test_a_row_without_a_time_has_no_window():
    x = np.array([0, 1, "NaT", 2, 3], "M8[s]")
    result = flr.fit_rolling(x, [0, 1, 99, 2, 3], dt.timedelta(seconds=2), nan_policy="omit")
    assert_array_equal(result.slope, [np.nan, 1, np.nan, 1, 1])


@pytest.mark.parametrize("window", [3, None, dt.timedelta(1)])
def test_no_rows(window):
    assert flr.fit_rolling(np.empty(0, "M8[s]"), [], window).slope.shape == (0,)


@pytest.mark.parametrize(
    ("x", "window", "options", "error", "message"),
    [
        (EXAMPLE_X, 1, {}, ValueError, "window must be at least 2"),
        (EXAMPLE_X, 2.5, {}, TypeError, "window must be a row count"),
        (EXAMPLE_X, 3, {"min_periods": 4}, ValueError, "min_periods is 4"),
        (EXAMPLE_X, 3, {"fields": ["gradient"]}, ValueError, "fields must be one of"),
        (EXAMPLE_X, dt.timedelta(1), {}, TypeError, "dates or durations"),
        (EXAMPLE_X.astype("M8[D]"), dt.timedelta(0), {}, ValueError, "positive duration"),
        (EXAMPLE_X[::-1].astype("M8[D]"), dt.timedelta(1), {}, ValueError, "sorted.*position 1"),
        ([0, 1, 2, None, 4, 5], 3, {}, ValueError, "x has a missing.*position 3"),
    ],
)
def test_errors(x, window, options, error, message):
    with pytest.raises(error, match=message):
        flr.fit_rolling(x, EXAMPLE_Y, window, **options)


@pytest.mark.parametrize("seconds", [40, 100_000])
def test_durations_across_tasks_with_many_missing_times(seconds, rng):
    steps = rng.integers(0, 5, 150_000).cumsum()
    times, y = steps.astype("M8[s]"), rng.normal(size=(150_000, 9))
    times[:3] = times[30_000:70_000] = times[rng.random(150_000) < 0.01] = np.datetime64("NaT", "s")
    lines = flr.fit_rolling(times, y, np.timedelta64(seconds, "s"), nan_policy="omit")
    timed = np.flatnonzero(~np.isnat(times))
    starts = np.searchsorted(steps[timed], steps[timed] - seconds, "right")
    assert (np.arange(len(timed)) + 1 - starts == lines.n[timed].T).all()
    assert np.isnan(lines.slope[np.isnat(times)]).all()
    for i in (*rng.integers(0, len(timed), 5), len(timed) - 1):
        rows = timed[starts[i] : i + 1]
        assert_line(lines, fit_exact_line(steps[rows], y[rows, 8]), 11, 9, index=(timed[i], 8))
    times[100_000] = times[5]
    with pytest.raises(ValueError, match="goes back at position 100000"):
        flr.fit_rolling(times, y, np.timedelta64(seconds, "s"), nan_policy="omit")
