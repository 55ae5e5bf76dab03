import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from tests.datasets import EXAMPLE_X, EXAMPLE_Y
from tests.oracle import assert_line, fit_exact_line

SHAPES = [(3, 1), (5, 4), (7, 5), (127, 8), (129, 17), (511, 9), (513, 9), (33_000, 5)]
LAYOUTS = [
    np.asarray,
    np.asfortranarray,
    lambda a: a[::-1, ::2, 1:].swapaxes(0, 2),
    lambda a: a.astype(">f4"),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("has_missing_and_weights", [False, True])
def test_each_series_equals_its_own_exact_fit(shape, order, has_missing_and_weights, rng):
    x = 1.7e9 + np.sort(rng.uniform(0, 1e4, shape), axis=0)
    y = np.asarray(rng.normal(size=shape) + 10.0 ** rng.integers(0, 12, shape[1]), order=order)
    w = np.ones(shape)
    if has_missing_and_weights:
        y[rng.random(shape) < 0.05], w = np.nan, rng.lognormal(size=shape)
        result = flr.fit(np.asarray(x, order=order), y, axis=0, weights=w, nan_policy="omit")
    else:
        result, x = flr.fit(x[:, 0], y, axis=0), np.broadcast_to(x[:, :1], shape)
    for i, is_valid in enumerate(~np.isnan(y.T)):
        assert_line(result, fit_exact_line(x[is_valid, i], y[is_valid, i], w[is_valid, i]), index=i)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("arrange", LAYOUTS)
def test_any_layout_agrees_with_xarray(axis, arrange, rng):
    y = arrange(rng.normal(size=(6, 9, 7, 11)))
    peer = xr.DataArray(y.astype(float), dims=[*"abcd"]).polyfit("abcd"[axis], 1)
    assert_allclose([*flr.fit(None, y, axis=axis)], peer.polyfit_coefficients, 1e-7, 1e-12)


def test_many_series_over_threads(rng):
    y = rng.normal(size=(30, 20_003))
    results = [flr.fit(None, y, axis=0, threads=threads) for threads in (1, 2, 5)]
    assert_allclose([*results[0]], np.polyfit(np.arange(30), y, 1), 1e-7, 1e-13)
    for result in results[1:]:
        assert_array_equal(result.p_value, results[0].p_value)


def test_arguments_broadcast(rng):
    x, y = rng.normal(size=(4, 1, 9)), rng.normal(size=(5, 9))
    assert flr.fit(x, y, axis=-1).slope[3, 2] == flr.fit(x[3, 0], y[2]).slope
    assert flr.fit(y, x[0, 0], axis=1).slope[2] == flr.fit(y[2], x[0, 0]).slope
    assert flr.fit(EXAMPLE_X, EXAMPLE_Y, axis=0).slope == 72 / 35


def test_degenerate_series_affects_no_other():
    x, y = np.stack([EXAMPLE_X * 1.0] * 6), np.ma.array([EXAMPLE_Y] * 6)
    x[1], y[3, 0], y[4, 2] = 0.1, np.nan, np.inf
    y[2, 1:] = np.ma.masked
    result = flr.fit(x, y, axis=1, nan_policy="propagate")
    assert_array_equal(result.slope, [72 / 35, *[np.nan] * 4, 72 / 35])
    assert result.n.tolist() == [6, 6, 1, 6, 6, 6]
    with pytest.raises(ValueError, match=r"^y has a missing.*position \(3, 0\)"):
        flr.fit(x, y, axis=1)


@pytest.mark.parametrize("axis", [0, 1])
def test_methods_broadcast(axis, rng):
    x, y = rng.normal(size=6), rng.normal(size=(6, 6))
    many, one = flr.fit(x, y, axis=axis), flr.fit(x, y.take(2, 1 - axis))
    assert_allclose(many.predict(x[:, None])[:, 2], one.predict(x))
    assert_allclose(many.residuals(x, y).take(2, 1 - axis), one.residuals(x, y.take(2, 1 - axis)))
    assert_allclose(many.covariance[2], one.covariance)
    assert_allclose(np.array(many.prediction_interval(1.5))[:, 2], one.prediction_interval(1.5))
    assert many.to_pandas().iloc[2].to_dict() == pytest.approx(one.to_dict())
    assert "6 fits" in many.summary()


def test_tables_as_series():
    columns = {"a": EXAMPLE_Y, "b": 2**60 + EXAMPLE_X}
    for table in (pd.DataFrame(columns), pl.DataFrame(columns)):
        assert flr.fit(EXAMPLE_X, table, axis=0).slope.tolist() == [72 / 35, 1]
    wide = pd.DataFrame([EXAMPLE_Y, EXAMPLE_X], ["a", "b"])
    assert flr.fit(EXAMPLE_X, wide, axis=1).to_pandas().slope.to_dict() == {"a": 72 / 35, "b": 1}


def test_empty_and_wrong_shapes():
    assert flr.fit(None, np.empty((5, 0)), axis=0).slope.shape == (0,)
    assert flr.fit(None, np.empty((0, 9)), axis=0).n.tolist() == [0] * 9
    with pytest.raises(ValueError, match="same length"):
        flr.fit(EXAMPLE_X, np.ones((6, 5)), axis=1)
    with pytest.raises(ValueError, match="do not broadcast"):
        flr.fit(np.ones((6, 2)), np.ones((6, 3)), axis=0)
    with pytest.raises(np.exceptions.AxisError):
        flr.fit(EXAMPLE_X, np.ones((6, 5)), axis=2)
