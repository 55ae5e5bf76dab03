"""Every model in every mode, against the rational oracle and against peers."""

import pickle
from fractions import Fraction
from operator import itemgetter

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.regression.rolling import RollingOLS

import fastlinreg as flr
from tests.datasets import EXAMPLE_KEYS, EXAMPLE_TABLE, EXAMPLE_X, EXAMPLE_Y
from tests.oracle import count_correct_digits, fit_exact_terms

ROW_COUNT, DAYS = 40, pd.to_datetime([f"2026-01-0{day}" for day in (1, 2, 3, 5, 6, 8)])


def fit_whole(x, y, degree, **options):
    if degree:
        return flr.fit_polynomial(x, y, degree, **options)
    return (flr.fit_multiple if isinstance(x, dict) else flr.fit)(x, y, **options)


def map_columns(function, x):
    return (
        {name: function(values) for name, values in x.items()}
        if isinstance(x, dict)
        else function(x)
    )


def fit_along_axis(x, y, degree, **options):
    return fit_whole(x, np.stack([y[::-1]] * 10 + [y]), degree, axis=1, **options).get_fit(10)


def fit_on_dask(x, y, degree, **options):
    return fit_whole(
        x, da.from_array(np.stack([y[::-1], y], axis=1), 15), degree, axis=0, **options
    ).get_fit(1)


def fit_as_group(x, y, degree, weights, **options):
    """Another group's rows lie between these."""
    x, y, weights = (
        None if item is None else map_columns(lambda v: v.repeat(2), item)
        for item in (x, y, weights)
    )
    return flr.fit_groups(
        x,
        y * np.tile([1e9, 1], ROW_COUNT),
        ["b", "a"] * ROW_COUNT,
        degree=degree,
        weights=weights,
        **options,
    ).get_group("a")


def fit_as_window(x, y, degree, weights, **options):
    """A spike has just left the window."""
    x, y, weights = (
        None if item is None else map_columns(lambda v: np.r_[v[:3], v], item)
        for item in (x, y, weights)
    )
    y[2] = 1e30
    return flr.fit_rolling(
        x, y, ROW_COUNT, min_periods=0, degree=degree, weights=weights, **options
    ).get_fit(-1)


def fit_as_grouped_stream(x, y, degree, weights, **options):
    total = flr.Accumulator(degree=degree, **options)
    for rows in np.split(np.arange(ROW_COUNT), [1, 17]):
        total.update(
            map_columns(itemgetter(rows), x),
            y[rows],
            None if weights is None else weights[rows],
            by=[7] * len(rows),
        )
    return pickle.loads(pickle.dumps(total)).result().get_group(7)


def fit_in_chunks(x, y, degree, weights, **options):
    table = pd.DataFrame((x if isinstance(x, dict) else {"x": x}) | {"y": y, "w": weights})
    names = {
        "x": list(x) if isinstance(x, dict) else "x",
        "y": "y",
        "weights": None if weights is None else "w",
    }
    return flr.fit_chunks([table[:9], table[9:]], degree=degree, **names, **options)


def fit_in_xarray(x, y, degree, **options):
    return flr.fit_xarray(xr.DataArray(y), "dim_0", x=x, degree=degree, **options)


MODES = [
    fit_whole,
    fit_along_axis,
    fit_on_dask,
    fit_as_group,
    fit_as_window,
    fit_as_grouped_stream,
    fit_in_chunks,
    fit_in_xarray,
]


@pytest.mark.parametrize("model", ["line", "multiple", "polynomial"])
@pytest.mark.parametrize("fit", MODES)
@pytest.mark.parametrize("feature", ["weights", "missing", "no intercept", "dates"])
def test_model_in_mode(model, fit, feature, rng):
    seconds, other = (
        1_700_000_000 + rng.integers(1, 10**5, ROW_COUNT).cumsum(),
        rng.normal(size=ROW_COUNT),
    )
    y, weights = (
        rng.normal(20 + other),
        rng.lognormal(size=ROW_COUNT) if feature == "weights" else None,
    )
    y[5::9] = np.nan if feature == "missing" else y[5::9]
    x, degree = (
        seconds.astype("M8[s]" if feature == "dates" else float),
        2 if model == "polynomial" else None,
    )
    options = {
        "intercept": feature != "no intercept",
        "nan_policy": "omit" if feature == "missing" else "raise",
    }
    result = fit(
        {"t": x, "z": other} if model == "multiple" else x, y, degree, weights=weights, **options
    )
    columns, is_valid = (
        {"line": [seconds], "multiple": [seconds, other], "polynomial": [seconds, seconds**2]}[
            model
        ],
        ~np.isnan(y),
    )
    exact = fit_exact_terms(
        [column[is_valid] for column in columns],
        y[is_valid],
        weights,
        intercept=options["intercept"],
    )
    actual = (
        ([result.intercept, result.slope], [result.intercept_stderr, result.slope_stderr])
        if model == "line"
        else (result.coefficients, result.stderr)
    )
    for values, expected, digits in zip(actual, (exact.coefficients, exact.stderr), (13, 11)):
        assert (
            min(map(count_correct_digits, np.array(values)[-len(expected) :], expected)) >= digits
        )


def test_reference_values():
    x, y, nan = EXAMPLE_X, EXAMPLE_Y, np.nan
    for actual, expected in [
        (
            flr.fit_groups(x, y, EXAMPLE_KEYS).residuals(x, y, by=EXAMPLE_KEYS),
            np.array([-1, 2, -1, 1, -2, 1]) / 6,
        ),
        (flr.fit_groups(x, y, EXAMPLE_KEYS).predict([0, 0], by=["z", "a"]), [nan, 7 / 6]),
        (flr.fit_rolling(x, y, 2, by=EXAMPLE_KEYS).slope, [nan, 2, 1, nan, 1, 2]),
        (flr.fit_rolling(DAYS, y, "3D", time_unit="day").slope, [nan, 2, 1.5, 2, 1, 1]),
        (
            flr.fit_rolling(EXAMPLE_TABLE.c, y, "3D", on=DAYS).slope,
            [nan, -2, 11 / 26, -2, 0.2, -0.5],
        ),
        (flr.fit_rolling(EXAMPLE_TABLE, y, 4).coefficients[3], [-15 / 14, 5 / 2, -3 / 7]),
        (flr.fit_rolling(x, y, halflife=1).slope[-1], 1874 / 939),
        (
            flr.fit_multiple(
                {"a": EXAMPLE_TABLE.a, "k": pd.Categorical([1, 2, 3] * 2)}, y
            ).coefficients,
            [-29 / 68, 67 / 34, -8 / 17, -131 / 68],
        ),
    ]:
        assert_array_equal(actual, expected)


def test_rolling_predictors_agree_with_statsmodels(rng):
    X, y = rng.normal(size=(3000, 5)), rng.normal(size=3000)
    for window in (9, 1500):
        actual, expected = (
            flr.fit_rolling(X, y, window),
            RollingOLS(y, np.c_[np.ones(3000), X], window).fit(use_t=True),
        )
        for values, item in (
            (actual.coefficients, expected.params),
            (actual.p_values, expected.pvalues),
            (actual.f_statistic, expected.fvalue),
        ):
            assert_allclose(values, item, 1e-6, 1e-9)


@pytest.mark.parametrize("window", [4, 7, 2500, "10s", "9001s", None])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("group_count", [0, 3])
def test_window_boundaries_agree_with_pandas(window, center, group_count, rng):
    steps = rng.integers(1, 5, 12_000) + 8000 * (rng.random(12_000) < 0.0005)
    y, keys = (
        pd.Series(rng.normal(size=12_000), pd.to_datetime(steps.cumsum(), unit="s")),
        rng.integers(0, group_count or 1, 12_000),
    )
    center = center and window is not None
    expected = y.groupby(keys).transform(
        lambda item: item.rolling(window or 12_000, 1, center).mean()
    )
    result = flr.fit_rolling(
        None, y, window, by=keys if group_count else None, center=center, degree=0, min_periods=1
    )
    assert_allclose(result.intercept, expected, 1e-9, 1e-12)


def test_numeric_spans():
    on = np.array([0, 0.5, 1, 2.25, 2.5, 9])
    assert flr.fit_rolling(None, EXAMPLE_Y, 1.5, on=on).n.tolist() == [1, 2, 3, 2, 2, 1]
    assert flr.fit_rolling(None, EXAMPLE_Y, 2, on=on, center=True).n.tolist() == [3, 3, 2, 2, 2, 1]


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("group_count", [1, 3])
def test_exponential_weights(is_timed, group_count, rng):
    seconds, y, keys = (
        rng.integers(1, 9, 4000).cumsum(),
        rng.normal(size=4000),
        rng.integers(0, group_count, 4000),
    )
    x, halflife, rows = seconds.astype("M8[s]"), "200s" if is_timed else 50, keys == keys[-1]
    decays = 0.5 ** (
        (seconds[-1] - seconds[rows]) / 200 if is_timed else np.arange(rows.sum())[::-1] / 50
    )
    exact, size = (
        fit_exact_terms([seconds[rows]], y[rows], decays),
        decays.sum() ** 2 / (decays**2).sum(),
    )
    total, by = flr.Accumulator(halflife=halflife), keys if group_count > 1 else None
    for chunk in np.split(np.arange(4000), [5, 3900]):
        total.update(x[chunk], y[chunk], by=None if by is None else by[chunk])
    streamed = total.result() if by is None else total.result().get_group(keys[-1])
    for result in (flr.fit_rolling(x, y, halflife=halflife, by=by).get_fit(-1), streamed):
        assert count_correct_digits(result.slope, exact.coefficients[1]) >= 11
        assert result.slope_stderr == pytest.approx(
            float(exact.stderr[1]) * ((exact.n - 2) / (size - 2)) ** 0.5, rel=1e-11
        )


def test_exponential_intervals_cover_the_truth(rng):
    x = rng.normal(size=(400, 4000))
    low, high = (
        flr.fit_rolling(
            x,
            rng.normal(2 * x),
            halflife=20,
            fields=["slope", "intercept", "p_value", "intercept_stderr"],
        )
        .confidence_interval()
        .slope
    )
    assert 0.935 < np.mean((low[-1] < 2) & (high[-1] > 2)) < 0.965


def test_endless_decay_stays_in_range():
    x = np.arange(50_000.0)
    assert flr.fit_rolling(x, np.minimum(x, 10), halflife=1).intercept[-1] == 10
    total = flr.Accumulator(halflife=1)
    for chunk in np.split(x, 10):
        total.update(chunk, 3 * chunk)
    assert total.result().slope == 3


@pytest.mark.parametrize("create", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_categorical_predictors(create):
    result = flr.fit_multiple({"a": EXAMPLE_TABLE.a, "k": create([*"pqr"] * 2)}, EXAMPLE_Y)
    assert result.names == ("intercept", "a", "k[q]", "k[r]")
    assert pickle.loads(pickle.dumps(result)).predict({"k": "r", "a": 0}) == float(
        Fraction(-160, 68)
    )
    with pytest.raises(ValueError, match="has the level 'z'"):
        result.predict({"k": create(["z"]), "a": [0]})


def test_streams_need_declared_levels():
    table = pd.DataFrame({"a": EXAMPLE_TABLE.a, "k": [*"pqr"] * 2, "y": EXAMPLE_Y})
    with pytest.raises(TypeError, match="declare"):
        flr.fit_chunks([table], x=["a", "k"], y="y")
    table = table.astype({"k": "category"})
    assert flr.fit_chunks([table[:1], table[1:]], x=["a", "k"], y="y").coefficients[3] == -131 / 68


def test_collinear_terms_are_dropped():
    X, expected = (
        EXAMPLE_TABLE.assign(b=EXAMPLE_TABLE.a * 2 + 1)[[*"abc"]],
        flr.fit_multiple(EXAMPLE_TABLE, EXAMPLE_Y),
    )
    for result in (
        flr.fit_multiple(X, EXAMPLE_Y, collinear="drop"),
        flr.fit_rolling(X, EXAMPLE_Y, 6, collinear="drop").get_fit(5),
    ):
        assert_allclose(result.stderr, np.insert(expected.stderr, 2, np.nan), 1e-14)
        assert_allclose(result.prediction_interval(X), expected.prediction_interval(X), 1e-13)
        assert (result.dof, result.f_statistic) == (3, pytest.approx(expected.f_statistic))


def test_batched_shapes_and_tables(rng):
    X, y = rng.normal(size=(12, 2)), pd.DataFrame(rng.normal(size=(12, 4)), columns=[*"pqrs"])
    result = flr.fit_multiple(X, y)
    assert (result.coefficients.shape, result.covariance.shape, result.r_squared.shape) == (
        (4, 3),
        (4, 3, 3),
        (4,),
    )
    assert result.to_pandas().coefficient["r", "x2"] == flr.fit_multiple(X, y.r).coefficients[2]
    assert_array_equal(result.residuals(X, y)[:, 2], result.get_fit(2).residuals(X, y.r))
    assert len(result.to_polars()) == 12 and "4 fits" in result.summary()
    assert np.isnan(flr.fit_groups(X, y.p, [0] * 10 + [1] * 2).coefficients).tolist() == [
        [False] * 3,
        [True] * 3,
    ]


def test_grouped_streams_count_rows_within_groups(rng):
    keys, y = rng.integers(0, 300, 5000).astype(str), rng.normal(size=5000)
    table, expected = pa.table({"k": keys, "y": y}), flr.fit_groups(None, y, keys)
    for chunks in (table.to_batches(99), pl.from_arrow(table).iter_slices(400)):
        result = flr.fit_chunks(chunks, y="y", by="k")
        assert_array_equal(result.groups, expected.groups)
        assert_allclose(result.intercept, expected.intercept, 1e-14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 2, "on": [1, 2, 3, 5, 4, 6]}, "on must be sorted.*position 4"),
        (
            {"halflife": 2, "on": [1, 2, 3, 0, 2, 1], "by": EXAMPLE_KEYS},
            "within each group.*position 5",
        ),
        ({"window": 3, "halflife": 2}, "not both"),
        ({"center": True}, "center=True needs a window"),
        ({"window": "1ME", "on": DAYS}, "fixed length"),
        ({"window": 3, "on": DAYS}, "must be a timedelta"),
        ({"on": DAYS}, "on= needs a span"),
        ({"window": 3, "cov_type": "HC1"}, "second pass"),
    ],
)
def test_conflicting_window_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        flr.fit_rolling(EXAMPLE_X, EXAMPLE_Y, **options)
