"""Combinations of features, against statsmodels and the rational oracle."""

import datetime as dt
import pickle
from functools import partial
from zoneinfo import ZoneInfo

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose

import fastlinreg as flr
from fastlinreg.sklearn import LinearRegression
from tests.oracle import (
    assert_line,
    assert_terms,
    fit_exact_line,
    fit_exact_polynomial,
    fit_exact_terms,
)

TABLES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.concat_tables(pa.table(part) for part in split_rows(frame)),
    "duckdb": lambda frame: duckdb.from_arrow(pa.table(frame)),
    "dask": partial(dd.from_pandas, npartitions=3),
}
MODELS = {"line": ("a", {}), "multiple": (["a", "b"], {}), "quadratic": ("a", {"degree": 2})}


def split_rows(frame):
    return [
        frame[rows].reset_index(drop=True) for rows in (slice(7), slice(7, 90), slice(90, None))
    ]


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.normal(size=(240, 3)), columns=list("aby"))
    frame.loc[::11, "y"] = frame.loc[5::23, "a"] = np.nan
    kinds = pd.Categorical.from_codes(rng.integers(-1, 3, 240), list("uvw"))
    keys = rng.choice(["north", "south", "east"], 240)
    return frame.assign(
        w=rng.uniform(0.5, 2, 240), key=keys, site=rng.integers(0, 9, 240), kind=kinds
    )


def list_terms(model, rows):
    return {"line": [rows.a], "multiple": [rows.a, rows.b], "quadratic": [rows.a, rows.a**2]}[model]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("cov_type", ["HC3", "HAC", "cluster"])
def test_robust_errors_in_groups(frame, table, model, cov_type):
    if cov_type == "HAC":  # statsmodels would close up the missing rows, and so shorten the lags.
        frame = frame.fillna({"a": 0.5, "y": 0.25})
    x, options = MODELS[model]
    options = options | {"HAC": {"max_lags": 3}, "cluster": {"clusters": "site"}}.get(cov_type, {})
    fits = flr.fit_groups(
        x,
        "y",
        "key",
        data=TABLES[table](frame),
        weights="w",
        nan_policy="omit",
        cov_type=cov_type,
        **options,
    )
    for key, rows in frame.dropna(subset=["a", "y"]).groupby("key"):
        settings = {"HAC": {"maxlags": 3, "use_correction": True}, "cluster": {"groups": rows.site}}
        peer = sm.WLS(rows.y, sm.add_constant(np.column_stack(list_terms(model, rows))), rows.w)
        expected, fit = (
            peer.fit(cov_type=cov_type, cov_kwds=settings.get(cov_type)).bse,
            fits.get_group(key),
        )
        assert_allclose(
            [fit.intercept_stderr, fit.slope_stderr] if model == "line" else fit.stderr,
            expected,
            1e-9,
        )


def fit_exact_levels(rows):
    return fit_exact_terms([rows.a, rows.kind == "v", rows.kind == "w"], rows.y, rows.w)


@pytest.mark.parametrize("table", TABLES)
def test_categorical_predictor_with_missing_values(frame, table):
    data, rows = TABLES[table](frame), frame.dropna()
    options = {"data": data, "weights": "w", "nan_policy": "omit"}
    if table in ("lazy", "duckdb"):  # Their batches do not declare the levels.
        with pytest.raises(TypeError, match="levels may differ between chunks"):
            flr.fit_multiple(["a", "kind"], "y", **options)
        return
    assert_terms(flr.fit_multiple(["a", "kind"], "y", **options), fit_exact_levels(rows), 15)
    groups = flr.fit_groups(["a", "kind"], "y", "key", **options)
    assert_terms(groups.get_group("east"), fit_exact_levels(rows[rows.key == "east"]), 15)
    with pytest.raises(ValueError, match=r"X \(column 'kind'\) has a missing value"):
        flr.fit_multiple(["b", "kind"], "w", data=data)
    if table != "dask":
        windows = flr.fit_rolling(["a", "kind"], "y", 60, min_periods=9, **options)
        assert_terms(windows.get_fit(239), fit_exact_levels(frame[180:].dropna()))
        residuals = groups.residuals(["a", "kind"], "y", by="key", data=data)
        assert np.isnan(residuals).tolist() == frame.isna().any(axis=1).tolist()


@pytest.mark.parametrize("table", ["pandas", "nullable", "polars", "arrow"])
@pytest.mark.parametrize("model", [*MODELS, "categorical"])
def test_saved_grouped_accumulators_continue(frame, table, model):
    x, options = MODELS.get(model, (["a", "kind"], {}))
    frame = frame.assign(
        day=pd.Timestamp("2027-01-01", tz="Asia/Tokyo") + pd.to_timedelta(frame.site % 2, "D")
    )
    create = pa.table if table == "arrow" else TABLES[table]
    if table == "polars":
        create = lambda part: pl.from_pandas(part).cast({"kind": pl.Enum(list("uvw"))})  # noqa: E731
    total = flr.Accumulator(nan_policy="omit", **options)
    for part in split_rows(frame):
        total.update(x, "y", "w", by=["key", "day"], data=create(part))
        total = pickle.loads(pickle.dumps(flr.Accumulator.from_json(total.to_json())))
    fits = pickle.loads(pickle.dumps(total.result()))
    for key, rows in frame.dropna(subset=["y", *x]).groupby(["key", "day"]):
        if model == "line":
            assert_line(fits.get_group(key), fit_exact_line(rows.a, rows.y, rows.w))
        elif model == "quadratic":
            assert_terms(
                fits.get_group(key), fit_exact_polynomial(rows.a, rows.y, 2, weights=rows.w)
            )
        else:
            exact = (
                fit_exact_levels(rows)
                if model == "categorical"
                else fit_exact_terms([rows.a, rows.b], rows.y, rows.w)
            )
            assert_terms(fits.get_group(key), exact)


@pytest.mark.parametrize(
    "create", [np.asarray, pd.DataFrame, xr.DataArray, partial(da.from_array, chunks=4)]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_square_shapes(rng, create, axis):
    x, w, y = rng.random(6), rng.random(6), rng.random((6, 6))
    series = y.take(4, axis=1 - axis)
    lines = flr.fit(x, create(y), axis=axis, weights=w, cov_type="HC1")
    peer = sm.WLS(series, sm.add_constant(x), w).fit(cov_type="HC1")
    assert_allclose([lines.slope[4], lines.slope_stderr[4]], [peer.params[1], peer.bse[1]])
    for residuals in (lines.residuals(x, y), flr.detrend(x, create(y), axis=axis, weights=w)):
        assert_allclose(np.asarray(residuals).take(4, axis=1 - axis), peer.resid)
    fits = flr.fit_polynomial(x, create(y), 2, axis=axis)
    assert_terms(fits.get_fit(4), fit_exact_polynomial(x, series, 2))
    fits = flr.fit_multiple({"x": x, "w": w}, create(y), axis=axis)
    assert_terms(fits.get_fit(4), fit_exact_terms([x, w], series))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HAC", "cluster"])
def test_empty_tables(frame, table, model, cov_type):
    (x, options), data = MODELS[model], (pa.table if table == "arrow" else TABLES[table])(frame[:0])
    fit = {"line": flr.fit, "multiple": flr.fit_multiple, "quadratic": flr.fit_polynomial}[model]
    robust = options | {
        "data": data,
        "cov_type": cov_type,
        "clusters": "site" if cov_type == "cluster" else None,
    }
    with pytest.raises(ValueError, match="too few"):
        fit(x, "y", **robust)
    if table in ("lazy", "duckdb", "dask"):  # No chunk shows the types of the columns.
        with pytest.raises(ValueError, match="there are no rows to fit"):
            flr.fit_groups(x, "y", "key", **robust)
        return
    groups = flr.fit_groups(x, "y", "key", **robust)
    assert groups.n.shape == groups.groups.shape == (0,) and len(groups.to_pandas()) == 0
    if cov_type == "nonrobust":
        for window in ({"window": 5}, {"halflife": 2}, {"window": 5, "by": "key", "center": True}):
            assert flr.fit_rolling(x, "y", data=data, **options, **window).n.shape == (0,)
        assert len(flr.detrend(x, "y", by="key", data=data, **options)) == 0


@pytest.mark.parametrize("shape", [(0, 3), (5, 0)])
@pytest.mark.parametrize("create", [np.asarray, da.from_array])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "HAC"])
def test_empty_axes(shape, create, cov_type):
    y = create(np.zeros(shape))
    slopes = flr.fit_xarray(xr.DataArray(y), "dim_0", cov_type=cov_type).slope.values
    assert slopes.shape == shape[1:] and np.isnan(slopes).all()
    assert flr.fit(None, y, axis=0, cov_type=cov_type).n.tolist() == [0] * shape[1]
    assert np.asarray(flr.detrend(None, y, axis=0)).shape == shape


def test_empty_input_to_the_estimator():
    with pytest.raises(ValueError, match="0 sample"):
        LinearRegression().fit(np.empty((0, 2)), [])


@pytest.mark.parametrize(
    "create",
    [
        lambda time: time,
        lambda time: time.replace(tzinfo=dt.UTC).astimezone(ZoneInfo("Europe/Paris")),
        lambda time: pd.Timestamp(time, tz="UTC").tz_convert("America/Lima"),
        np.datetime64,
    ],
)
@pytest.mark.parametrize("halflife", [None, 50, "30D"])
def test_single_dates_and_lists_of_dates(rng, create, halflife):
    ticks, y = np.sort(rng.integers(0, 10**14, 5000)), rng.normal(size=5000)
    dates = [create(time) for time in ticks.view("M8[us]").tolist()]
    settings = {"halflife": halflife, "time_unit": "microsecond"}
    total = flr.Accumulator(**settings)
    for point in zip(dates, y.tolist()):
        total.update(*point)
    for invalid, error in ((1.5, ValueError), (pd.NaT, ValueError), ("2027", TypeError)):
        with pytest.raises(error):
            total.update(invalid, 1.0)
    expected = flr.Accumulator(**settings).update(ticks.view("M8[us]"), y).result()
    assert_allclose(tuple(total.result()), tuple(expected), 1e-12)
    if halflife is None:
        assert_line(flr.fit(dates, y, time_unit="microsecond"), fit_exact_line(ticks, y))


@pytest.mark.parametrize(
    "other", [2**60 + 1, True, np.float32(0.1), None, "1.5", type("Float", (float,), {})(2)]
)
def test_long_lists_with_one_item_of_another_type(rng, other):
    y = rng.normal(size=2000).tolist()
    y[1500] = other
    if isinstance(other, str):
        with pytest.raises(TypeError, match="y must hold real numbers"):
            flr.fit(None, y)
        return
    x, values = zip(*((i, v) for i, v in enumerate(y) if v is not None))
    assert_line(flr.fit(None, y, nan_policy="omit"), fit_exact_line(x, values))
