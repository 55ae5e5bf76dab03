"""One line against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

import fastlinreg as flr
from tests.datasets import ILL_CONDITIONED_CASES, generate_ill_conditioned_data
from tests.oracle import assert_line, count_correct_digits, fit_exact_line

THRESHOLDS = (8, 16, 1024, 2048, 2**15, 2**17)


@pytest.mark.parametrize("name", ILL_CONDITIONED_CASES)
@pytest.mark.parametrize("n", [5, 3001, 40_003])
def test_whole_in_chunks_and_merged_in_any_order(name, n, rng):
    x, y = generate_ill_conditioned_data(name, n)
    exact, boundaries = fit_exact_line(x, y), np.sort(rng.integers(0, n, 9))
    chunks = list(zip(np.split(x, boundaries), np.split(y, boundaries)))
    parts = [flr.Accumulator().update(*chunks[i]) for i in rng.permutation(10)]
    merged = sum(parts[:4]) + sum(parts[4:])
    for result in (flr.fit(x, y), flr.fit_chunks(iter(chunks)), merged.result()):
        assert_line(result, exact)
        assert count_correct_digits(result.r_squared, exact.r_squared) >= 14


@pytest.mark.parametrize("n", [2, 3] + [size + step for size in THRESHOLDS for step in (-1, 0, 1)])
def test_both_sides_of_each_threshold(n):
    x, y = generate_ill_conditioned_data("offset in both", n)
    assert_line(flr.fit(x, y), fit_exact_line(x, y))


@pytest.mark.parametrize("name", ILL_CONDITIONED_CASES)
@pytest.mark.parametrize("option", ["weights", "sigma", "none"])
@pytest.mark.parametrize("intercept", [True, False])
def test_missing_values_and_weights(name, option, intercept, rng):
    x, y = generate_ill_conditioned_data(name, 2500)
    x[rng.random(2500) < 0.05] = y[rng.random(2500) < 0.05] = np.nan
    is_valid, w = ~np.isnan(x + y), rng.lognormal(0, 2, 2500)
    weighting_options, valid_options = (
        ({}, {}) if option == "none" else ({option: w}, {option: w[is_valid]})
    )
    result = flr.fit(x, y, nan_policy="omit", intercept=intercept, **weighting_options)
    exact = fit_exact_line(x[is_valid], y[is_valid], intercept=intercept, **valid_options)
    assert_line(result, exact)


@pytest.mark.parametrize("name", ["offset in both", "huge", "tiny"])
@pytest.mark.parametrize("option", ["weights", "sigma"])
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_extreme_weights(name, option, scale, rng):
    x, y = generate_ill_conditioned_data(name, 50)
    w = rng.uniform(0.5, 1, 50) * scale
    exact = fit_exact_line(x, y, **{option: w})
    assert_line(flr.fit(x, y, **{option: w}), exact)
    halves = [flr.Accumulator().update(x[s], y[s], **{option: w[s]}) for s in np.s_[:9, 9:]]
    assert_line(sum(halves).result(), exact)


@pytest.mark.parametrize("index", [0, 700, -1])
def test_outlier_with_negligible_weight(index):
    (x, y), w = generate_ill_conditioned_data("offset in both", 1500), np.ones(1500)
    x[index], y[index], w[index] = 0, 1e15, 1e-40
    assert_line(flr.fit(x, y, weights=w), fit_exact_line(x, y, w))


@pytest.mark.parametrize("x_scale", [1e-300, 1e-170, 1e-140, 1, 1e140, 1e170, 1e300])
@pytest.mark.parametrize("y_scale", [1e-300, 1e-170, 1e-140, 1, 1e140, 1e170, 1e300])
@pytest.mark.parametrize("nan_policy", ["raise", "propagate"])
def test_extreme_magnitudes_are_accurate_or_raise(x_scale, y_scale, nan_policy):
    x, y = generate_ill_conditioned_data("plain", 30)
    x, y = x * x_scale, y * y_scale
    try:
        result = flr.fit(x, y, nan_policy=nan_policy)
    except ValueError as error:
        assert "magnitudes" in str(error)
    else:
        assert_line(result, fit_exact_line(x, y))


@pytest.mark.parametrize("dtype", ["f8", ">f8"])
def test_same_bits_for_any_thread_count(dtype):
    x, y = generate_ill_conditioned_data("heavy tails", 700_001)
    results = [flr.fit(x.astype(dtype), y, threads=threads).to_dict() for threads in (1, 2, 3, 7)]
    assert all(result == flr.fit(x, y).to_dict() for result in results)


@pytest.mark.parametrize("name", ["Norris", "NoInt1", "NoInt2"])
def test_nist(nist, name):
    case = nist[name]
    result = flr.fit(*(np.array(case[v], float) for v in "xy"), intercept=name == "Norris")
    assert count_correct_digits(result.slope, Fraction(case["coef"][-1])) >= 14
    assert count_correct_digits(result.slope_stderr, Fraction(case["stderr"][-1])) >= 13
    assert count_correct_digits(result.r_squared, Fraction(case["r_squared"])) >= 14
    if name == "Norris":
        assert count_correct_digits(result.intercept, Fraction(case["coef"][0])) >= 14
