"""Each integration against the real library."""

import duckdb
import numba
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from sklearn import linear_model
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastlinreg as flr
from fastlinreg.sklearn import LinearRegression
from tests.datasets import EXAMPLE_KEYS, EXAMPLE_X, EXAMPLE_Y, generate_ill_conditioned_data


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("degree", [0, 1])
def test_detrend_agrees_with_scipy(axis, degree, rng):
    y = rng.normal(size=(20, 20, 3))
    assert_allclose(
        flr.detrend(None, y, axis=axis, degree=degree),
        signal.detrend(y, axis, "linear" if degree else "constant"),
        0,
        1e-13,
    )


def test_detrend_keeps_labels_and_missing_values():
    values = [0, 4, None, 2]
    expected = np.array([0, 4, np.nan, 2]) - np.polyval(
        np.polyfit([0, 1, 3], [0, 4, 2], 1), range(4)
    )
    series = pd.Series(values, pd.date_range("2026-01-01", periods=4, name="t"), name="level")
    pd.testing.assert_series_equal(
        flr.detrend(series.index, series, nan_policy="omit"), series * 0 + expected
    )
    xr.testing.assert_allclose(
        flr.detrend(None, series.to_xarray(), dim="t", nan_policy="omit"),
        series.to_xarray() * 0 + expected,
    )
    for column in (pl.Series("level", values), pa.array(values)):
        detrended = flr.detrend(None, column, nan_policy="omit")
        assert (
            type(detrended).__module__ == type(column).__module__
            and pa.array(detrended).null_count == 1
        )
        assert_allclose(np.array(detrended, float), expected)
    assert_allclose(flr.detrend(EXAMPLE_X, EXAMPLE_Y, by=EXAMPLE_KEYS) * 6, [-1, 2, -1, 1, -2, 1])


@pytest.mark.parametrize("library", ["polars", "DuckDB", "dataset", "reader"])
def test_streamed_tables(library, tmp_path, rng):
    table = pd.DataFrame(
        {
            "x y": rng.random(900),
            "v": rng.random(900),
            "k": rng.choice([*"abc"], 900),
            "unused": [[1]] * 900,
        }
    )
    table.to_parquet(path := tmp_path / "table.parquet", row_group_size=100)
    openers = {
        "polars": lambda: pl.scan_parquet(path).with_columns(unused=pl.col("k").cast(int)),
        "DuckDB": lambda: duckdb.read_parquet(str(path)),
        "dataset": lambda: ds.dataset(path),
        "reader": lambda: pa.table(table).to_reader(100),
    }
    calls = [
        lambda data: flr.fit("x y", "v", data=data, weights="v"),
        lambda data: flr.fit_groups("x y", "v", "k", data=data, degree=2),
        lambda data: flr.fit_rolling("x y", "v", 5, by="k", data=data),
        lambda data: flr.fit("x y", "v", data=data, cov_type="cluster", clusters="k"),
    ]
    if library == "reader":
        with pytest.raises(ValueError, match="only once"):
            calls.pop()(openers[library]())
    for call in calls:
        pd.testing.assert_frame_equal(
            call(openers[library]()).to_pandas(), call(table).to_pandas(), rtol=1e-11
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("degree", [None, 2])
def test_dataset_survives_zarr(degree, tmp_path, rng):
    times = pd.date_range("2000-01-01", periods=40, freq="YS")
    dataset = xr.Dataset(
        {
            "tas": (("time", "site"), rng.normal(size=(40, 3)), {"units": "K"}),
            "height": ("site", [1, 2, 3]),
        },
        {"time": times},
    )
    trends = flr.fit_xarray(dataset, "time", time_unit="decade", degree=degree)
    trends.to_zarr(tmp_path / "trends")
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "trends").load(), trends)
    if degree is None:
        assert trends.tas_slope.attrs == {"long_name": "slope of tas", "units": "K / decade"}
        assert_allclose(
            trends.tas_slope, 120 * flr.fit(times, dataset.tas, axis=0, time_unit="month").slope
        )


@pytest.mark.filterwarnings("ignore")
def test_estimator_checks():
    assert {check["status"] for check in check_estimator(LinearRegression())} <= {
        "passed",
        "skipped",
    }


@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_estimator_agrees_with_scikit_learn(shape, rng):
    X, y, weights = (
        pd.DataFrame(rng.normal(size=(60, 3)), columns=[*"abc"]),
        rng.normal(size=(60, *shape)),
        rng.random(60),
    )
    expected, streamed = linear_model.LinearRegression().fit(X, y, weights), LinearRegression()
    for rows in (slice(2), slice(2, None)):
        streamed.partial_fit(X[rows], y[rows], weights[rows])
    for model in (LinearRegression().fit(X, y, weights), streamed):
        for actual, reference in (
            (model.coef_, expected.coef_),
            (model.intercept_, expected.intercept_),
            (model.predict(X), expected.predict(X)),
        ):
            assert np.shape(actual) == np.shape(reference)
            assert_allclose(actual, reference, 1e-9)
        assert model.result_.names == ("intercept", *"abc")
    assert_allclose(
        *(
            cross_val_score(make_pipeline(StandardScaler(), model), X, y)
            for model in (streamed, expected)
        )
    )


def test_fit_inside_compiled_code():
    @numba.njit(fastmath=True, parallel=True)
    def fit_rows(x, y, weights):
        fields = np.empty((len(y), 3))
        for row in numba.prange(len(y)):
            line = flr.fit(x, y[row], weights=weights)
            fields[row, 0], fields[row, 1], fields[row, 2] = (
                line.slope,
                line.intercept,
                line.slope_stderr,
            )
        return fields

    x, y = generate_ill_conditioned_data("offset in both", 101)
    rows, weights = np.stack([y, y[::-1], 3 * x + 0.1]), np.arange(101) % 3
    lines = flr.fit(x, rows, axis=1, weights=weights)
    assert_allclose(
        fit_rows(x, rows, weights), np.c_[lines.slope, lines.intercept, lines.slope_stderr], 4e-16
    )


def test_compiled_fit_raises_on_invalid_input():
    fit_line = numba.njit(fastmath=True)(lambda x, y, intercept: flr.fit(x, y, intercept=intercept))
    x = EXAMPLE_X * 1.0
    assert fit_line(x, EXAMPLE_Y, False).slope == flr.fit(x, EXAMPLE_Y, intercept=False).slope
    for own_x, y, message in [
        (x, x[:3], "same length"),
        (x * 0, x, "constant"),
        (x, x * np.nan, "NaN"),
        (x[:0], x[:0], "too few"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_line(own_x, y, True)


def test_html_escapes_labels_and_truncates():
    text = flr.fit_groups(
        None, np.arange(300.0), [f"<b>{i % 50}" for i in range(300)]
    )._repr_html_()
    assert "<b>" not in text and "&lt;b&gt;" in text and text.count("<tr>") == 12
    assert "&lt;i&gt;" in flr.fit_multiple({"<i>": EXAMPLE_X}, EXAMPLE_Y)._repr_html_()


def test_plots_of_groups_and_windows():
    table = pd.DataFrame(
        {
            "day": pd.date_range("2026-01-01", periods=6, tz="Asia/Tokyo"),
            "level": EXAMPLE_Y,
            "site": EXAMPLE_KEYS,
        }
    )
    ax = flr.fit_groups("day", "level", "site", data=table).plot(
        "day", "level", Figure().subplots(), by="site", data=table, lw=4
    )
    ax.figure.draw_without_rendering()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("day", "level")
    assert [(line.get_label(), line.get_linewidth()) for line in ax.lines] == [("a", 4), ("b", 4)]
    assert ax.format_xdata(ax.convert_xunits(table.day[0])).startswith("2026-01-01 00")
    windows = flr.fit_rolling(table.day, table.level, 3)
    assert_array_equal(
        windows.plot(table.day, table.level, Figure().subplots()).lines[0].get_ydata(),
        windows.predict(table.day),
    )
