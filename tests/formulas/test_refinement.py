"""No threshold turns a real quantity into zero, in any mode or order of rows."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastlinreg as flr
from tests.datasets import EXAMPLE_Y
from tests.oracle import (
    assert_line,
    assert_terms,
    count_correct_digits,
    fit_exact_line,
    fit_exact_polynomial,
    fit_exact_terms,
)


def iterate_line_fits(x, y, weights=None, chunk_size=97):
    yield flr.fit(x, y, weights=weights)
    yield flr.fit(x, np.stack([y] * 9, axis=1), axis=0, weights=weights).get_fit(8)
    yield flr.fit_groups(x, y, np.zeros(len(y), int), weights=weights).get_fit(0)
    yield flr.fit(x, da.from_array(y, max(chunk_size, len(y) // 5)), weights=weights)
    columns = [x, y] if weights is None else [x, y, weights]
    yield flr.fit_chunks(
        tuple(c[i : i + chunk_size] for c in columns) for i in range(0, len(y), chunk_size)
    )


T, DAYS = np.arange(1000.0), np.arange(365)
CLOCK, DECADES = 1_700_000_000 * 10**9 + DAYS * 86_400 * 10**9, np.logspace(15, 0, 1000)
CASES = {
    "rising weights": (T, np.r_[1e20, (T + T % 3)[1:]], 0.9 ** T[::-1]),
    "inverse-square weights": (DECADES, 2 * DECADES * (1 + 0.01 * np.cos(7 * T)) + 1, DECADES**-2),
    "clock jitter": (CLOCK, CLOCK + DAYS * 7919 % 1001 - 500, None),
    "rounding alone": (T / 7, 3 * (T / 7) + 0.1, None),
    "tiny y": (T[:4], np.array([0, 1, -2, 1]) * 1e-170, None),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("step", [1, -1])
def test_small_quantities_are_resolved(name, step):
    x, y, weights = (None if values is None else values[::step] for values in CASES[name])
    exact = fit_exact_line(x, y, weights)
    for result in iterate_line_fits(x, y, weights):
        assert_line(result, exact, 14, 11)
    for result in (
        flr.fit_multiple(x, y, weights=weights),
        flr.fit_polynomial(x, y, 1, weights=weights),
    ):
        assert_terms(result, exact, 14, 11)
    if name not in ("clock jitter", "rounding alone"):
        for window in (len(y), len(y) - 1, None):
            rows = slice(-(window or len(y)), None)
            result = flr.fit_rolling(x, y, window, weights=weights).get_fit(-1)
            assert_line(
                result,
                fit_exact_line(x[rows], y[rows], None if weights is None else weights[rows]),
                11,
                9,
            )


def test_distant_outlier_leaves_the_intercept():
    x, y = np.array([0, 1, 2, 3, 1e30]), np.array([11, 13, 14, 18, 1e30])
    assert [result.intercept for result in iterate_line_fits(x, y, None, 2)] == [12.5] * 5
    assert flr.fit([0, 1, 2, 3, 1e18], [11, 13, 14, 18, 1e18 / 3]).predict(0) == 13.5


def test_exact_lines_have_no_error():
    for result in iterate_line_fits(CLOCK, 3 * CLOCK - 7):
        assert (result.slope, result.intercept, result.rss, result.slope_stderr) == (3, -7, 0, 0)


def test_ill_conditioned_polynomial():
    x = np.logspace(0, 8, 100).astype("f4").astype(float)
    y = 1 + x + x**2
    assert_terms(flr.fit_polynomial(x, y, 10), fit_exact_polynomial(x, y, 10), 13, 11)


def test_light_fit_affects_no_other():
    weights = [1, 1, 1, 1, 1e-61]
    assert_array_equal(
        flr.fit_groups(range(5), EXAMPLE_Y[:5], [0, 0, 0, 0, 1], weights=weights).slope,
        [2.2, np.nan],
    )
    assert_array_equal(
        flr.fit_rolling(range(5), EXAMPLE_Y[:5], 2, weights=weights).slope, [np.nan, 2, 1, 4, 1]
    )


def test_extreme_scales(rng):
    x, total = np.array([1, 2e50, 3e99, 1e100]), flr.Accumulator()
    for point in zip(x, EXAMPLE_Y):
        total.update(*point, sigma=1e-60)
    assert_line(total.result(), fit_exact_line(x, EXAMPLE_Y[:4], sigma=[1e-60] * 4))
    y = rng.normal(size=40)
    assert_terms(
        flr.fit_polynomial(CLOCK[::9][:40], y, 17),
        fit_exact_polynomial(CLOCK[::9][:40], y, 17),
        13,
        11,
    )
    x, y, sigma = T[:4] * 1e20, EXAMPLE_Y[:4] * 1e20, np.array([1, 2, 3, 9]) * 1e160
    for result in (flr.fit(x, y, sigma=sigma), flr.fit_rolling(x, y, 4, sigma=sigma).get_fit(3)):
        assert_line(result, fit_exact_line(x, y, sigma=sigma))


def test_bits_of_groups_do_not_depend_on_threads(rng):
    x, by = rng.normal(size=1_200_000), rng.integers(0, 40_000, 1_200_000)
    y = rng.normal(2 * x, 1e-9)
    assert_array_equal(*(flr.fit_groups(x, y, by, threads=threads).rss for threads in (1, 2)))


@given(
    st.integers(0, 2**32),
    st.integers(4, 300),
    st.sampled_from([0, 3, 20, 45]),
    st.sampled_from([1, 1e9, 1e16]),
    st.integers(1, 99),
    st.sampled_from([1, 1e-8, 1e-14]),
)
def test_any_weights_outlier_order_and_chunking(
    seed, row_count, decades, outlier, chunk_size, noise
):
    rng = np.random.default_rng(seed)
    x, weights = (
        rng.normal(size=row_count),
        10 ** rng.uniform(-decades, decades, row_count) if decades else None,
    )
    y = rng.normal(3 * x + 1, noise)
    (x, y)[seed % 2][rng.integers(row_count)] *= outlier
    exact, order = fit_exact_line(x, y, weights), rng.permutation(row_count)
    is_resolved = exact.rss > Fraction(2) ** -120 * Fraction(np.ptp(y)) ** 2 * (
        1 if weights is None else Fraction(weights.sum())
    )
    for result in iterate_line_fits(
        x[order], y[order], None if weights is None else weights[order], chunk_size
    ):
        assert count_correct_digits(result.slope, exact.slope) >= 13
        if is_resolved:
            assert_line(result, exact, 13, 11)


@given(st.integers(0, 2**32), st.integers(4, 9), st.sampled_from([0, 1]), st.integers(1, 3))
def test_square_shapes(seed, size, axis, threads):
    rng = np.random.default_rng(seed)
    x, weights, y, z = rng.normal(size=size), rng.random(size), *rng.normal(size=(2, size, size))
    options, series = {"axis": axis, "weights": weights, "threads": threads}, y.take(1, 1 - axis)
    lines, exact = flr.fit(x, y, **options), fit_exact_line(x, series, weights)
    assert_line(lines, exact, index=1)
    expected = [float(exact.intercept + exact.slope * Fraction(value)) for value in x]
    assert lines.predict(x).take(1, 1 - axis) == pytest.approx(expected, rel=1e-14)
    assert lines.residuals(x, y).take(1, 1 - axis) == pytest.approx(series - expected)
    planes = flr.fit_multiple({"x": x, "z": z}, y, **options)
    assert_terms(planes.get_fit(1), fit_exact_terms([x, z.take(1, 1 - axis)], series, weights))
    assert_array_equal(
        planes.predict({"z": z, "x": x}).take(1, 1 - axis),
        planes.get_fit(1).predict({"x": x, "z": z.take(1, 1 - axis)}),
    )


@pytest.mark.parametrize("scale", [1e-170, 1e170, 1e300])
def test_squares_out_of_range_in_groups_and_windows(rng, scale):
    x, y = rng.normal(size=(2, 100)) * scale
    assert_line(flr.fit_groups(x, y, np.zeros(100, int)), fit_exact_line(x, y), index=0)
    assert_line(flr.fit_rolling(x, y, 90), fit_exact_line(x[10:], y[10:]), 14, index=99)
