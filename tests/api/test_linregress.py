"""`linregress` beside SciPy's."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy import stats

import fastlinreg as flr
from tests.datasets import EXAMPLE_X, EXAMPLE_Y

needs_recent_scipy = pytest.mark.skipif(
    tuple(map(int, scipy.__version__.split(".")[:2])) < (1, 17),
    reason="older SciPy has other arguments and degenerate cases",
)
WITH_NAN, INFINITE = (
    np.where(EXAMPLE_X == 2, np.nan, EXAMPLE_Y),
    np.where(EXAMPLE_X == 2, np.inf, EXAMPLE_Y),
)


def capture_result(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **options)
        except ValueError as error:
            return str(error), None
    messages = [str(w.message) for w in caught if w.category.__name__ == "SmallSampleWarning"]
    return messages, np.array([*result, result.intercept_stderr])


def assert_same(*arguments, **options):
    actual, expected = (
        capture_result(f, *arguments, **options) for f in (flr.linregress, stats.linregress)
    )
    assert actual[0] == expected[0]
    if expected[1] is not None:
        assert actual[1].shape == expected[1].shape
        assert_allclose(actual[1], expected[1], 1e-9)


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_alternatives(alternative):
    assert_same(EXAMPLE_X, EXAMPLE_Y, alternative=alternative)


@needs_recent_scipy
@pytest.mark.parametrize("nan_policy", ["propagate", "omit", "raise"])
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (EXAMPLE_X, -EXAMPLE_Y),
        (list(EXAMPLE_X), tuple(EXAMPLE_Y)),
        (pd.Series(EXAMPLE_X), pd.Series(EXAMPLE_Y)[::-1]),
        (EXAMPLE_X, WITH_NAN),
        (EXAMPLE_X, INFINITE),
        (EXAMPLE_X, np.ma.masked_invalid(WITH_NAN)),
        (EXAMPLE_X, np.ones(6)),
        (np.ones(6), EXAMPLE_Y),
        (np.ones(6), WITH_NAN),
        (EXAMPLE_X, EXAMPLE_Y[:5]),
        (EXAMPLE_X, [1.0]),
        ([], []),
        ([1], [2]),
        (1, 2),
        ([1, 2, 3], [np.nan, np.nan, 1]),
    ],
)
def test_one_dimension(x, y, nan_policy):
    assert_same(x, y, nan_policy=nan_policy)


@needs_recent_scipy
@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), None, 3])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_axes(axis, keepdims, nan_policy, rng):
    x, y = rng.normal(size=(2, 5, 6, 7))
    y[1, 2, 3] = np.nan
    assert_same(x, y, axis=axis, keepdims=keepdims, nan_policy=nan_policy)
    if axis == -1:
        assert_same(x[0, 0], y, axis=axis, keepdims=keepdims, nan_policy=nan_policy)


def test_the_result_has_scipys_form():
    actual, expected = flr.linregress(EXAMPLE_X, EXAMPLE_Y), stats.linregress(EXAMPLE_X, EXAMPLE_Y)
    assert actual._asdict() == pytest.approx(expected._asdict())
    assert (len(actual), actual._fields, type(actual.slope)) == (5, expected._fields, np.float64)
    assert pickle.loads(pickle.dumps(actual))._asdict() == actual._asdict()


@needs_recent_scipy
def test_invalid_options():
    assert_same(EXAMPLE_X, EXAMPLE_Y, alternative="both")
    with pytest.raises(ValueError, match="nan_policy must be one of"):
        flr.linregress(EXAMPLE_X, EXAMPLE_Y, nan_policy="drop")


def test_two_points_have_no_errors():
    result = flr.linregress([1, 3], [2, 8])
    assert result[:3] == (3, -1, 1)
    assert np.isnan([result.pvalue, result.stderr, result.intercept_stderr]).all()
