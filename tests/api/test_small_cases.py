"""Small inputs that break other libraries, through every way of fitting a line."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import fastlinreg as flr
from tests.datasets import EXAMPLE_X, EXAMPLE_Y

NAN = np.nan


def select_fit(result, index):
    return SimpleNamespace(**{name: values[index] for name, values in result.to_dict().items()})


def fit_pointwise(x, y, weights=None, sigma=None, **options):
    total = flr.Accumulator(**options)
    for i in range(len(y)):
        total.update(x[i], y[i], weights and weights[i], sigma=sigma and sigma[i])
    return total.result()


def fit_in_chunks(x, y, **options):
    weighting = {name: options[name] for name in ("weights", "sigma") if name in options}
    table = pd.DataFrame({"x": x, "y": y} | weighting)
    options |= {name: name for name in table.columns}
    return flr.fit_chunks([table[:1], table[1:1], table[1:]], **options)


def fit_along_axis(x, y, **options):
    return select_fit(flr.fit(x, np.stack([y] * 9), axis=1, **options), 8)


def fit_as_group(x, y, **options):
    return select_fit(flr.fit_groups(x, y, [7] * len(y), **options), 0)


def fit_as_window(x, y, **options):
    return select_fit(flr.fit_rolling(x, y, len(y), min_periods=2, **options), -1)


SINGLE, MANY = (
    [flr.fit, fit_pointwise, fit_in_chunks],
    [fit_along_axis, fit_as_group, fit_as_window],
)
for_each_mode = pytest.mark.parametrize("fit", SINGLE + MANY)


def approx_rounded(value):
    return approx(value, rel=4e-16, abs=0)


@for_each_mode
def test_large_offset(fit):
    result = fit(1.7e9 + EXAMPLE_X, EXAMPLE_Y)
    assert (result.slope, result.slope_stderr) == (72 / 35, approx_rounded(0.16659862556700858))


@for_each_mode
def test_integers_and_dates_beyond_float64(fit):
    x = 1_700_000_000_000_000_000 + 100 * EXAMPLE_X
    assert fit(x, EXAMPLE_Y).slope == 18 / 875
    assert fit(x.view("datetime64[ns]"), EXAMPLE_Y).slope == 18_000_000_000 / 875
    assert fit(EXAMPLE_X, x).slope == 100


@for_each_mode
def test_no_integer_overflow(fit):
    x, y = (50_000 * (EXAMPLE_X + 1)).astype("i4"), (50_000 * EXAMPLE_Y).astype("i4")
    assert fit(x, y, intercept=False).slope == 162 / 91


@pytest.mark.parametrize("x", [[0.1] * 6, np.full(6, 2**62 + 77)])
@pytest.mark.parametrize("options", [{}, {"weights": [0.1, 3, 70, 0.7, 5, 9000]}])
def test_constant_x(x, options):
    for fit in SINGLE:
        with pytest.raises(ValueError, match="x is constant"):
            fit(x, EXAMPLE_Y, **options)
    for fit in MANY:
        result = fit(x, EXAMPLE_Y, **options)
        assert np.isnan([result.slope, result.intercept]).all() and result.n == 6


@for_each_mode
def test_constant_y(fit):
    result = fit(EXAMPLE_X / 7, [0.1] * 6)
    assert (result.slope, result.intercept, result.slope_stderr) == (0, 0.1, 0)
    assert np.isnan([result.r, result.r_squared, result.p_value]).all()


@for_each_mode
def test_two_points(fit):
    result = fit([1, 3], [2, 8])
    assert (result.slope, result.intercept) == (3, -1)
    assert np.isnan([result.slope_stderr, result.p_value]).all()


@for_each_mode
def test_exact_line(fit):
    result = fit(np.arange(1, 10), 99999990.0 + np.arange(1, 10))
    assert (result.slope, result.intercept, result.slope_stderr, result.r) == (1, 99999990, 0, 1)


@for_each_mode
def test_near_perfect_fit(fit):
    y = 1 + 2 * EXAMPLE_X + 2.0**-30 * np.array([1, -1, 0, 0, -1, 1])
    assert fit(EXAMPLE_X, y).slope_stderr == approx(2.2262867713987708e-10, rel=1e-11, abs=0)


@for_each_mode
def test_missing_values_in_different_rows(fit):
    result = fit([0, 1, 2, 3, NAN, 50], [1, 3, 4, 8, 100, NAN], nan_policy="omit")
    assert (result.slope, result.n) == (11 / 5, 4)


@pytest.mark.parametrize("fit", [flr.fit, flr.Accumulator().update, fit_as_group, fit_as_window])
def test_misaligned_series(fit):
    with pytest.raises(ValueError, match="x and y have different indexes"):
        fit(pd.Series(EXAMPLE_X), pd.Series(EXAMPLE_Y)[::-1])


@for_each_mode
def test_weight_convention(fit):
    known = fit(EXAMPLE_X, EXAMPLE_Y, sigma=[1, 1, 1, 2, 2, 4])
    relative = fit(EXAMPLE_X, EXAMPLE_Y, weights=[1, 1, 1, 1 / 4, 1 / 4, 1 / 16])
    assert known.slope == relative.slope == 120 / 61
    assert known.slope_stderr == approx(0.42188380921499, rel=1e-14, abs=0)
    assert relative.slope_stderr == approx_rounded(0.21983198769547543)


@for_each_mode
def test_zero_weights_do_not_count(fit):
    result = fit(EXAMPLE_X, [1, 3, 4, 8, NAN, np.inf], weights=[1, 1, 1, 1, 0, 0])
    assert (result.slope, result.slope_stderr, result.n) == (
        2.2,
        approx_rounded(0.4242640687119285),
        4,
    )


@for_each_mode
def test_through_the_origin(fit):
    result = fit(EXAMPLE_X, EXAMPLE_Y + 100, intercept=False)
    assert (result.slope, result.intercept) == (1626 / 55, 0)
    assert result.r_squared == approx_rounded(0.7122395650932366)


def test_missing_value_in_one_series():
    y = np.stack([EXAMPLE_Y] * 9, axis=1)
    y[1, 4] = NAN
    result = flr.fit(EXAMPLE_X, y, axis=0, nan_policy="omit")
    assert result.slope.tolist() == [72 / 35] * 4 + [153 / 74] + [72 / 35] * 4
    assert result.slope_stderr[4] == approx_rounded(0.20862227345782722)


def test_no_drift_after_a_spike():
    y = 0.1 * np.arange(12)
    y[1] = 1e15
    assert flr.fit_rolling(None, y, 4).slope[5:] == approx(0.1, rel=1e-15, abs=0)


def test_nan_affects_only_windows_containing_it():
    y = np.arange(12.0) ** 2
    y[3] = NAN
    slope = flr.fit_rolling(None, y, 4, nan_policy="propagate").slope
    assert np.isnan(slope[:7]).all() and slope[7:].tolist() == [11, 13, 15, 17, 19]


def test_constant_x_window_is_nan():
    x = np.array([0.1, 0.2, 0.4, 0.7, 0.7, 0.7, 0.7, 0.9, 1.3, 2])
    np.testing.assert_array_equal(flr.fit_rolling(x, 2 * x, 4).slope[3:], [2, 2, 2, NAN, 2, 2, 2])


def test_rank_is_independent_of_units():
    result = flr.fit_multiple(np.c_[EXAMPLE_X * 2.0**-30, [1, 0, 0, 1, 1, 0]], EXAMPLE_Y)
    assert result.coefficients.tolist() == [6 / 13, 2**30 * 27 / 13, 9 / 13]


def test_collinear_predictors():
    with pytest.raises(ValueError, match=r"'x1', 'x2'.*collinear"):
        flr.fit_multiple(np.c_[EXAMPLE_X, EXAMPLE_X + 2], EXAMPLE_Y)
