"""Every statistic and interval against statsmodels, and what results can do."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import fastlinreg as flr
from tests.datasets import EXAMPLE_X, EXAMPLE_Y, generate_ill_conditioned_data

MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]


@pytest.fixture(params=["penguins", "temperatures"])
def real_line(request, reference_data):
    """x as users hold it, x as numbers, and y."""
    if request.param == "penguins":
        table = pd.read_csv(reference_data / "real" / "penguins.csv")
        return table.flipper_length_mm, table.flipper_length_mm, table.body_mass_g
    table = pd.read_csv(reference_data / "real" / "global-temp-monthly.csv", parse_dates=["Year"])
    return table.Year, (table.Year - pd.Timestamp(0)).dt.days / 365.25, table.Mean


def fit_with_statsmodels(X, y, weights, intercept):
    design = sm.add_constant(X) if intercept else X
    peer = (
        sm.OLS(y, design, "drop") if weights is None else sm.WLS(y, design, weights, "drop")
    ).fit()
    return peer, peer.get_prediction(np.asarray(design)[:3], weights=2.0).summary_frame(alpha=0.1)


def assert_shared(actual, peer, bands, x):
    assert (actual.n, actual.dof) == (peer.nobs, peer.df_resid)
    actual_value = [actual.rss, actual.r_squared, actual.residual_std**2]
    assert_allclose(actual_value, [peer.ssr, peer.rsquared, peer.scale], 1e-9)
    assert_allclose(actual.predict(x), bands["mean"], 1e-9)
    assert_allclose(
        actual.confidence_band(x, 0.9), bands[["mean_ci_lower", "mean_ci_upper"]].T, 1e-9
    )
    interval = actual.prediction_interval(x, 0.9, weights=2)
    assert_allclose(interval, bands[["obs_ci_lower", "obs_ci_upper"]].T, 1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_line_agrees_with_statsmodels(real_line, weighted, intercept, rng):
    x, numbers, y = real_line
    w = rng.uniform(0.1, 3, len(y)) if weighted else None
    actual = flr.fit(
        x,
        y,
        weights=w,
        intercept=intercept,
        nan_policy="omit",
        time_unit="year" if x.dtype.kind == "M" else None,
    )
    peer, bands = fit_with_statsmodels(numbers.to_frame(), y, w, intercept)
    assert_shared(actual, peer, bands, x[:3])
    terms = 1 + intercept
    assert_allclose([*actual][:terms], peer.params[::-1], 1e-10)
    assert_allclose([actual.slope_stderr, actual.intercept_stderr][:terms], peer.bse[::-1], 1e-10)
    assert_allclose(actual.covariance[:terms, :terms], peer.cov_params().values[::-1, ::-1], 1e-9)
    assert_allclose(actual.confidence_interval(0.9)[:terms], peer.conf_int(0.1)[::-1], 1e-9)
    assert_allclose(actual.p_value, peer.pvalues.iloc[-1], 1e-8)
    assert_allclose(actual.residuals(x, y)[y.notna()], peer.resid, 1e-7, 1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_several_predictors_agree_with_statsmodels(reference_data, weighted, intercept, rng):
    table = pd.read_csv(reference_data / "real" / "penguins.csv")
    w = rng.uniform(0.1, 3, len(table)) if weighted else None
    options = {"weights": w, "intercept": intercept, "nan_policy": "omit"}
    actual = flr.fit_multiple(MEASURES, "body_mass_g", data=table, **options)
    peer, bands = fit_with_statsmodels(table[MEASURES], table.body_mass_g, w, intercept)
    assert_shared(actual, peer, bands, table.iloc[:3, ::-1])
    assert list(actual.names) == ["intercept"] * intercept + MEASURES
    for actual_value, expected in [
        (actual.coefficients, peer.params),
        (actual.stderr, peer.bse),
        (actual.p_values, peer.pvalues),
        (actual.covariance, peer.cov_params()),
        (actual.confidence_interval(0.9), peer.conf_int(0.1)),
        (actual.adjusted_r_squared, peer.rsquared_adj),
        ([actual.f_statistic, actual.f_p_value], [peer.fvalue, peer.f_pvalue]),
        (actual.residuals(table, table.body_mass_g)[table.body_mass_g.notna()], peer.resid),
    ]:
        assert_allclose(actual_value, expected, 1e-8)


def test_known_sigma_uses_the_normal_distribution():
    sigma = np.array([1, 1, 1, 2, 2, 4.0])
    actual, cov = (
        flr.fit(EXAMPLE_X, EXAMPLE_Y, sigma=sigma),
        np.polyfit(EXAMPLE_X, EXAMPLE_Y, 1, w=1 / sigma, cov="unscaled")[1],
    )
    assert_allclose(actual.covariance, cov)
    assert_allclose(actual.p_value, 2 * stats.norm.sf(actual.slope / cov[0, 0] ** 0.5))
    expected = stats.norm.interval(0.95, actual.intercept, (cov[1, 1] + 9) ** 0.5)
    assert_allclose(actual.prediction_interval(0, sigma=3), expected)
    with pytest.raises(ValueError, match="pass sigma="):
        actual.prediction_interval(0)


def test_intervals_cover_the_truth(rng):
    x = rng.uniform(0, 10, (20_000, 8))
    lines = flr.fit(x, 3 * x + 1 + rng.normal(0, 3, x.shape), axis=1)
    for (low, high), exact_value in [
        *zip(lines.confidence_interval(), (3, 1)),
        (lines.confidence_band(4), 13),
        (lines.prediction_interval(4), 13 + rng.normal(0, 3, 20_000)),
    ]:
        assert 0.944 < np.mean((low < exact_value) & (exact_value < high)) < 0.956


def test_predictions_are_accurate_with_an_offset():
    x = 1_700_000_000_000_000_000 + 100 * EXAMPLE_X
    assert_allclose(flr.fit(x, EXAMPLE_Y).predict(x), 6 / 7 + 72 / 35 * EXAMPLE_X, 1e-14)
    assert_allclose(
        flr.fit(x, EXAMPLE_Y + 1e15).residuals(x, EXAMPLE_Y + 1e15),
        EXAMPLE_Y - 6 / 7 - 72 / 35 * EXAMPLE_X,
        1e-13,
    )


def test_many_predictions_match_few():
    x, y = generate_ill_conditioned_data("Unix times", 150_001)
    for fit in (flr.fit(x, y), flr.fit_polynomial(x, y, 2), flr.fit_multiple(x, y)):
        assert_allclose(fit.residuals(x.tolist(), y)[-9:], y[-9:] - fit.predict(x[-9:]), 1e-9)
        assert_allclose(fit.prediction_interval(x)[1][-9:], fit.prediction_interval(x[-9:])[1])


def test_a_result_is_plain_and_immutable():
    x, y = EXAMPLE_X.copy(), EXAMPLE_Y.copy()
    line = flr.fit(x, y)
    x[:] = y[:] = 0
    assert tuple(line) == (72 / 35, 6 / 7)
    assert {type(value) for value in (*line.to_dict().values(), line.predict(1))} == {int, float}
    assert pickle.loads(pickle.dumps(line)).to_dict() == line.to_dict()
    assert line.to_pandas().iloc[0].to_dict() == line.to_dict()
    assert line.to_polars().row(0, named=True) == line.to_dict()
    with pytest.raises(AttributeError):
        line.slope = 1
    for array in (
        flr.fit_rolling(EXAMPLE_X, EXAMPLE_Y, 2).slope,
        flr.fit_polynomial(EXAMPLE_X, EXAMPLE_Y, 2).coefficients,
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_methods_raise_on_invalid_arguments():
    with pytest.raises(TypeError, match="x must hold the values"):
        flr.fit(EXAMPLE_X, EXAMPLE_Y).predict(None)
    line = flr.fit(EXAMPLE_X, EXAMPLE_Y)
    with pytest.raises(ValueError, match="level must lie between 0 and 1"):
        line.confidence_interval(95)
    with pytest.raises(TypeError, match="x must hold numbers, as fitted, not dates"):
        line.predict(np.datetime64("2024-01-01"))
    with pytest.raises(ValueError, match="same length"):
        line.residuals(EXAMPLE_X, EXAMPLE_Y[:1])
    with pytest.raises(ValueError, match="different indexes"):
        line.residuals(pd.Series(EXAMPLE_X), pd.Series(EXAMPLE_Y)[::-1])


@pytest.mark.parametrize("n", [50, 30_000])
@pytest.mark.parametrize("dates", [False, True])
@pytest.mark.parametrize("degree", [None, 3])
def test_plot(n, dates, degree):
    from matplotlib.figure import Figure

    x, y = generate_ill_conditioned_data("Unix times", n)
    x, y[3] = x.astype("M8[s]") if dates else x, np.nan
    options = {"nan_policy": "omit"}
    fit = flr.fit_polynomial(x, y, degree, **options) if degree else flr.fit(x, y, **options)
    ax = fit.plot(x, y, Figure().subplots())
    ax.figure.draw_without_rendering()
    assert_allclose(ax.lines[0].get_ydata()[[0, -1]], fit.predict(x[[0, -1]]))
    drawn = ax.images[0].get_array().sum() if n > 50 else len(ax.collections[1].get_offsets())
    assert drawn == n - 1


@pytest.mark.parametrize(("module", "extra"), [("matplotlib", "plot"), ("polars", "polars")])
def test_a_missing_package_names_its_extra(module, extra, monkeypatch):
    line = flr.fit(EXAMPLE_X, EXAMPLE_Y)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"fastlinreg\[{extra}\]"):
        line.plot(EXAMPLE_X, EXAMPLE_Y) if extra == "plot" else line.to_polars()
