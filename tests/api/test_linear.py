"""Several predictors and polynomials."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from tests.datasets import (
    EXAMPLE_X,
    EXAMPLE_Y,
    ILL_CONDITIONED_CASES,
    generate_ill_conditioned_data,
)
from tests.oracle import (
    assert_terms,
    count_correct_digits,
    fit_exact_line,
    fit_exact_polynomial,
    fit_exact_terms,
)

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


@pytest.mark.parametrize("name", NIST)
def test_nist(nist, name):
    case = nist[name]
    x, y = np.array(case["x"], float), np.array(case["y"], float)
    if case["model"] == "poly":
        result = flr.fit_polynomial(x, y, case["degree"])
    else:
        result = flr.fit_multiple(x, y, intercept=case["model"] != "origin")
    assert min(map(count_correct_digits, result.coefficients, map(Fraction, case["coef"]))) >= 13
    for value, certified in zip(result.stderr, map(Fraction, case["stderr"]), strict=True):
        assert count_correct_digits(value, certified) >= 12 if certified else value < 1e-14


@pytest.mark.parametrize("name", ILL_CONDITIONED_CASES)
def test_one_predictor_and_degree_one_are_the_line(name):
    x, y = generate_ill_conditioned_data(name, 3000)
    line = flr.fit(x, y)
    for result in (flr.fit_multiple(x, y), flr.fit_polynomial(x, y, 1)):
        assert_terms(result, fit_exact_line(x, y), 15, 12)
        assert_allclose(result.prediction_interval(x[1:9]), line.prediction_interval(x[1:9]), 1e-7)


@pytest.mark.parametrize(("n", "p"), [(3, 2), (9, 3), (1023, 1), (1025, 6), (8193, 7), (300, 15)])
@pytest.mark.parametrize("weighting", [None, "weights", "sigma"])
def test_several_predictors_are_exact(n, p, weighting, rng):
    X = (rng.normal(size=(n, p)) + 10.0 ** rng.integers(0, 12, p)) * 10.0 ** rng.integers(-9, 9, p)
    y, weighting_options = (
        rng.normal(size=n) + 1e6,
        {weighting: rng.lognormal(size=n)} if weighting else {},
    )
    assert_terms(
        flr.fit_multiple(X, y, **weighting_options), fit_exact_terms(X.T, y, **weighting_options)
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("degree", [None, 4])
def test_missing_values_weights_and_streaming(degree, intercept, rng):
    X, y = np.sort(rng.normal(3, 1, (3000, 3)), axis=0), rng.normal(size=3000)
    X[:1100, 0], y[rng.random(3000) < 0.05], w = np.nan, np.nan, rng.integers(0, 4, 3000)
    is_valid, x = ~np.isnan(X[:, 0] + y), X[:, 0] if degree else X
    options = {"intercept": intercept, "nan_policy": "omit"}
    if degree:
        exact = fit_exact_polynomial(
            x[is_valid], y[is_valid], degree, weights=w[is_valid], intercept=intercept
        )
        whole = flr.fit_polynomial(x, y, degree, weights=w, **options)
    else:
        exact = fit_exact_terms(x[is_valid].T, y[is_valid], w[is_valid], intercept=intercept)
        whole = flr.fit_multiple(x, y, weights=w, **options)
    assert_terms(whole, exact)
    chunks = np.split(np.arange(3000), [500, 1500, 1501, 1501, 2000])
    parts = [
        flr.Accumulator(None if degree else 3, degree, **options).update(x[i], y[i], w[i])
        for i in chunks
    ]
    assert_terms(sum(pickle.loads(pickle.dumps(parts[::-1]))).result(), exact)


def test_a_cubic_in_dates(rng):
    seconds, t = 1_700_000_000 + np.arange(3000) * 60, np.linspace(-1, 1, 3000)
    y, dates = t**3 - t + rng.normal(0, 0.01, 3000), seconds.astype("M8[s]")
    result, exact = flr.fit_polynomial(dates, y, 3), fit_exact_polynomial(seconds, y, 3)
    assert_terms(result, exact)
    powers = list(enumerate(exact.coefficients))
    exact_value = [float(sum(c * s**k for k, c in powers)) for s in seconds.tolist()]
    assert_allclose(result.predict(dates), exact_value, 0, 1e-14)
    assert_allclose(result.to_numpy()(seconds), exact_value, 0, 1e-10)
    assert_allclose(
        result.confidence_band(dates), flr.fit_polynomial(t, y, 3).confidence_band(t), 0, 1e-12
    )


def test_high_degree(rng):
    x, y = rng.integers(-999, 999, (2, 80))
    assert_terms(flr.fit_polynomial(x, y, 20), fit_exact_polynomial(x, y, 20), 12, 12)


def test_many_rows_and_columns(rng):
    X, y = rng.normal(size=(30_000, 61)), rng.normal(size=30_000)
    one, three = (flr.fit_multiple(X, y, threads=threads) for threads in (1, 3))
    assert_allclose(one.coefficients, np.linalg.lstsq(np.c_[np.ones(30_000), X], y, None)[0], 1e-8)
    assert_array_equal(one.covariance, three.covariance)
    assert_array_equal(one.covariance, flr.fit_multiple(np.asfortranarray(X), y).covariance)


@pytest.mark.parametrize("create", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_carry_names(create):
    columns = {"day": EXAMPLE_X.astype("M8[D]"), "on": [True, False, False, True, True, False]}
    result = flr.fit_multiple(create(columns), EXAMPLE_Y, time_unit="day")
    assert result.coefficients.tolist() == [6 / 13, 27 / 13, 9 / 13]
    assert list(result.to_pandas().index) == ["intercept", "day", "on"]
    assert result.to_polars()["term"][1] == "day" and " day " in result.summary()
    shuffled = create({"other": ["a"] * 6, "on": columns["on"], "day": columns["day"]})
    assert_allclose(
        result.predict(shuffled), (6 + 27 * EXAMPLE_X + 9 * np.array(columns["on"])) / 13
    )
    with pytest.raises(ValueError, match="lacks the fitted column 'day'"):
        result.predict(create({"on": [True]}))


def test_one_row_at_a_time():
    total = flr.Accumulator(predictors=2)
    for i, on in enumerate([1, 0, 0, 1, 1, 0]):
        total.update({"i": i, "on": on} if i % 2 == 0 else {"on": on, "i": i}, EXAMPLE_Y[i])
    assert total.result().predict([1, 1]) == pytest.approx(42 / 13)
    assert total.result().predict(pd.Series({"on": 0, "i": 1})) == pytest.approx(33 / 13)
    with pytest.raises(ValueError, match="X must have 2 columns, not 3"):
        total.update([1, 2, 3], 4)


def test_degenerate_fits():
    flat, full = (
        flr.fit_polynomial(EXAMPLE_X / 7, [0.1] * 6, 2),
        flr.fit_polynomial(EXAMPLE_X, EXAMPLE_Y, 5),
    )
    assert (flat.coefficients.tolist(), flat.stderr.tolist()) == ([0.1, 0, 0], [0, 0, 0])
    assert np.isnan([flat.r_squared, flat.f_statistic, *full.stderr, full.f_p_value]).all()
    assert_allclose(full.predict(EXAMPLE_X), EXAMPLE_Y)
    propagated = flr.fit_multiple(
        np.c_[EXAMPLE_X, [1, 0, np.inf, 1, 1, 0]], EXAMPLE_Y, nan_policy="propagate"
    )
    assert np.isnan(propagated.coefficients).all() and propagated.n == 6


def test_dependence_is_named(rng):
    a, b, y = rng.normal(size=(3, 500))
    dummies = pd.get_dummies(rng.choice([*"pqr"], 500)).assign(a=a)
    assert flr.fit_multiple(dummies, y, intercept=False).dof == 496
    for X, message in [
        (dummies, "columns 'p', 'q', 'r' of X are collinear with the intercept"),
        ({"a": a, "b": b, "c": 0.1 * a + 1e9}, "columns 'a', 'c' of"),
        ({"a": a * 1e-80, "b": b, "c": (0.1 * a + 0.3 * b) * 1e80}, "columns 'a', 'b', 'c' of"),
        ({"a": a, "k": np.full(500, 0.1)}, "column 'k' of X is constant"),
    ]:
        with pytest.raises(ValueError, match=message):
            flr.fit_multiple(X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flr.fit_polynomial(EXAMPLE_X, EXAMPLE_Y, 6), "too few rows"),
        (lambda: flr.fit_polynomial(EXAMPLE_X % 3 / 10, EXAMPLE_Y, 3), "cannot support degree 3"),
        (lambda: flr.fit_polynomial(EXAMPLE_X, EXAMPLE_Y, 26), "degree must be at most 25"),
        (lambda: flr.fit_polynomial(EXAMPLE_X * 1e100, EXAMPLE_Y, 4), "magnitudes"),
        (lambda: flr.fit_multiple(np.ones((6, 501)), EXAMPLE_Y), "from 1 to 500 columns"),
        (lambda: flr.fit_multiple(np.ones((2, 6)), EXAMPLE_Y), "same length"),
        (lambda: flr.fit_multiple(np.empty((0, 2)), []), "too few rows"),
        (lambda: flr.fit_multiple([[1, 2], [3, None]], [1, 2]), r"X has a missing.*\(1, 1\)"),
        (
            lambda: flr.fit_multiple(pd.DataFrame({"a": EXAMPLE_X}), pd.Series(EXAMPLE_Y)[::-1]),
            "indexes",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("create", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_float32_shares_that_sum_to_one_are_collinear(create, rng):
    shares, y = rng.dirichlet([1, 1, 1], 500).astype("f4"), rng.normal(size=500)
    with pytest.raises(ValueError, match="collinear with the intercept"):
        flr.fit_multiple(create(shares), y)
    with pytest.raises(ValueError, match="collinear with the intercept"):
        flr.Accumulator(predictors=3).update(create(shares), y).result()
    assert_terms(flr.fit_multiple(create(shares[:, :2]), y), fit_exact_terms(shares.T[:2], y))
