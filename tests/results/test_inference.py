"""Robust covariances, frequency weights and inverse prediction."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import fastlinreg as flr
from tests.datasets import EXAMPLE_X, EXAMPLE_Y
from tests.oracle import compute_root, count_correct_digits, fit_exact_line

ROW_COUNT = 150
FIRST, SECOND = np.arange(ROW_COUNT) // 6, np.arange(ROW_COUNT) % 17
COVARIANCES = {f"HC{i}": ({"cov_type": f"HC{i}"}, {}) for i in range(4)} | {
    "HAC": ({"cov_type": "HAC"}, {"maxlags": 4, "use_correction": True}),
    "long HAC": ({"cov_type": "HAC", "max_lags": 60}, {"maxlags": 60, "use_correction": True}),
    "one-way": ({"cov_type": "cluster", "clusters": FIRST}, {"groups": FIRST}),
    "two-way": (
        {"cov_type": "cluster", "clusters": [FIRST, SECOND]},
        {"groups": np.c_[FIRST, SECOND]},
    ),
}


@pytest.mark.parametrize("name", COVARIANCES)
@pytest.mark.parametrize(
    ("is_weighted", "intercept"), [(False, True), (True, True), (False, False)]
)
def test_agrees_with_statsmodels(name, is_weighted, intercept, rng):
    X, weights = (
        rng.normal(1, size=(ROW_COUNT, 2)),
        rng.lognormal(size=ROW_COUNT) if is_weighted else None,
    )
    y, (options, settings) = rng.normal(X.sum(axis=1), abs(X[:, 0])), COVARIANCES[name]
    design = sm.add_constant(X) if intercept else X
    expected = sm.WLS(y, design, 1 if weights is None else weights).fit(
        cov_type=options["cov_type"], cov_kwds=settings, use_t=True
    )
    options = options | {"weights": weights, "intercept": intercept}
    for result in (
        flr.fit_multiple(X, y, **options),
        flr.fit_multiple(X, np.c_[design, y], **options).get_fit(-1),
        pickle.loads(pickle.dumps(flr.fit_groups(X, y, [0] * ROW_COUNT, **options))).get_group(0),
    ):
        assert_allclose(result.covariance, expected.cov_params(), 1e-9)
        assert_allclose(result.p_values, expected.pvalues, 1e-7)
        assert_allclose(
            [result.f_statistic, result.f_p_value], [expected.fvalue, expected.f_pvalue], 1e-7
        )
        errors = expected.get_prediction(design[:3], weights=1).se_mean
        factor = np.ptp(expected.conf_int()[0]) / expected.bse[0]
        assert_allclose(np.ptp(result.confidence_band(X[:3]), axis=0), factor * errors, 1e-8)
        assert result.cov_type in result.summary()


def test_reference_values():
    expected = [
        0.0498159879261792,
        0.0610118757258932,
        0.0615103831777753,
        0.0786605489102989,
        0.0686733935773,
        0.0930934423285627,
    ]
    options = [{"cov_type": f"HC{i}"} for i in range(4)] + [
        {"cov_type": "HAC", "max_lags": 1},
        {"cov_type": "cluster", "clusters": [0, 0, 1, 1, 2, 2]},
    ]
    for offset in (0, 1e12):
        assert_allclose(
            [
                flr.fit(EXAMPLE_X + offset, EXAMPLE_Y, **settings).slope_stderr
                for settings in options
            ],
            expected,
            1e-13,
        )


@pytest.mark.parametrize("max_lags", [0, 3, 50])
def test_hac_equals_the_rational_sandwich(max_lags, rng):
    x, y = 1e12 + rng.normal(size=30), rng.normal(size=30)
    y[[4, 11]] = np.nan
    rows = np.flatnonzero(~np.isnan(y))
    line, points = (
        fit_exact_line(x[rows], y[rows]),
        {row: (Fraction(x[row]), Fraction(y[row])) for row in rows.tolist()},
    )
    mean = sum(u for u, _ in points.values()) / 28
    scores = {
        row: (u - mean) * (v - line.intercept - line.slope * u) for row, (u, v) in points.items()
    }
    meat = sum(
        scores[i] * scores[j] * max(0, 1 - Fraction(abs(i - j), max_lags + 1))
        for i in scores
        for j in scores
    )
    expected = compute_root(meat * Fraction(28, 26)) / sum(
        (u - mean) ** 2 for u, _ in points.values()
    )
    options = {"cov_type": "HAC", "max_lags": max_lags, "nan_policy": "omit"}
    grouped = flr.fit_groups(x.repeat(2), y.repeat(2), [0, 1] * 30, **options).get_fit(1)
    chunked = flr.fit_chunks(list(zip(np.split(x, 15), np.split(y, 15))), **options)
    for result in (
        flr.fit(x, y, **options),
        flr.fit(x, np.c_[y, y], axis=0, **options).get_fit(1),
        grouped,
        chunked,
    ):
        assert count_correct_digits(result.slope_stderr, expected) >= 12


def test_hac_across_threads(rng):
    x, y = rng.normal(size=(2, 300_000))
    errors = [
        flr.fit(x, y, cov_type="HAC", max_lags=20, threads=threads).slope_stderr
        for threads in (1, 2)
    ]
    expected = sm.OLS(y, sm.add_constant(x)).fit(
        cov_type="HAC", cov_kwds={"maxlags": 20, "use_correction": True}
    )
    assert errors[0] == errors[1] == pytest.approx(expected.bse[1], rel=1e-10)


def test_default_lags_follow_each_fit(rng):
    y = rng.normal(size=(600, 5))
    y[20:, 2] = np.nan
    options = {"cov_type": "HAC", "nan_policy": "omit"}
    assert_allclose(
        flr.fit(None, y, axis=0, **options).slope_stderr,
        [flr.fit(None, series, **options).slope_stderr for series in y.T],
        1e-12,
    )


@pytest.mark.parametrize("cov_type", ["HC3", "HAC", "cluster"])
def test_coverage(cov_type, rng):
    x, noise = rng.normal(size=(2, 1000, 3000))
    options = {"cov_type": cov_type}
    if cov_type == "HC3":
        noise *= abs(x)
    elif cov_type == "HAC":
        x, noise = lfilter([1], [1, -0.6], [x, noise], axis=1)
    else:
        x, noise, options["clusters"] = (
            x + x[::10].repeat(10, 0),
            noise + noise[::10].repeat(10, 0),
            np.arange(1000) // 10,
        )
    classical, robust = (
        np.mean(flr.fit(x, noise, axis=0, **settings).p_value > 0.05) for settings in ({}, options)
    )
    assert classical < 0.88 and 0.915 < robust < 0.965


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "cluster"])
def test_frequency_weights_repeat_rows(cov_type):
    counts, clusters = np.array([1, 2, 0, 3, 1, 1]), np.array([0, 0, 1, 1, 2, 2])
    settings = [
        {"clusters": keys} if cov_type == "cluster" else {}
        for keys in (clusters, clusters.repeat(counts))
    ]
    expected = flr.fit(
        EXAMPLE_X.repeat(counts), EXAMPLE_Y.repeat(counts), cov_type=cov_type, **settings[1]
    )
    options = {"freq_weights": counts, "cov_type": cov_type} | settings[0]
    results = [
        flr.fit(EXAMPLE_X, EXAMPLE_Y, **options),
        flr.fit_groups(EXAMPLE_X, EXAMPLE_Y, [0] * 6, **options).get_fit(0),
    ]
    if cov_type == "nonrobust":
        results.append(flr.fit_rolling(EXAMPLE_X, EXAMPLE_Y, **options).get_fit(5))
        assert (expected.slope, expected.slope_stderr, expected.n) == (
            2.075,
            0.12119199643540822,
            8,
        )
    for result in results:
        assert result.to_dict() == pytest.approx(expected.to_dict(), rel=1e-12)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("sign", [1, -1])
def test_inverse_prediction_meets_the_band(cov_type, sign):
    line, levels = (
        flr.fit(EXAMPLE_X + 100, sign * EXAMPLE_Y, cov_type=cov_type),
        np.array([-30, 2, 9.5]),
    )
    estimate, low, high = line.inverse_predict(levels, 0.9)
    assert_allclose(line.predict(estimate), levels, 1e-12)
    assert_allclose(
        [line.confidence_band(low, 0.9)[sign > 0], line.confidence_band(high, 0.9)[sign < 0]],
        [levels] * 2,
        1e-11,
    )


def test_inverse_prediction_of_dates_and_flat_lines():
    days = pd.date_range("2026-01-01", periods=6)
    assert flr.fit(days, EXAMPLE_X).inverse_predict(2) == (days[2].asm8,) * 3
    assert flr.fit(days.tz_localize("Asia/Tokyo"), EXAMPLE_X).inverse_predict(2).low == days[
        2
    ].tz_localize("Asia/Tokyo")
    assert flr.fit(EXAMPLE_X, [1, 5, 2, 6, 1, 3]).inverse_predict(3)[1:] == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "cluster", "clusters": [1] * 6}, "at least two"),
        (
            {"cov_type": "cluster", "clusters": [1, 2, None] * 2, "nan_policy": "omit"},
            "missing key at position 2",
        ),
        ({"cov_type": "cluster"}, "needs clusters"),
        ({"cov_type": "HC2"}, "leverage of 1"),
        ({"cov_type": "HAC", "max_lags": -1}, "max_lags must be at least 0"),
        ({"cov_type": "HC1", "sigma": 1}, "sigma gives known variances"),
        ({"cov_type": "HC1", "max_lags": 2}, "max_lags is used only"),
        ({"clusters": [1, 2] * 3}, "clusters is used only"),
        ({"freq_weights": [1, 1, 0.5] * 2}, "whole numbers.*position 2"),
    ],
)
def test_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        flr.fit([0, 0, 0, 0, 0, 1], EXAMPLE_Y, **options)


def test_undefined_errors_affect_one_fit():
    x, by = [0, 0, 1, 0, 1, 2], [0, 0, 0, 1, 1, 1]
    for options in ({"cov_type": "HC3"}, {"cov_type": "cluster", "clusters": [0, 0, 0, 1, 2, 2]}):
        assert_array_equal(
            np.isnan(flr.fit_groups(x, EXAMPLE_Y, by, **options).slope_stderr), [True, False]
        )


def test_single_pass_sources_raise():
    for call in (
        lambda: flr.Accumulator(cov_type="HC1"),
        lambda: flr.fit_chunks(iter([]), cov_type="HC1"),
    ):
        with pytest.raises(ValueError, match="second pass"):
            call()
