"""A call that reuses a plan gives the bits, and the errors, of the usual path."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastlinreg as flr
from fastlinreg.execution import cached_plan


def mask_rows(rng, values):
    return np.ma.array(values, mask=rng.random(values.shape) < 0.2)


def create_frame(rng, n):
    return pd.DataFrame(rng.random((n, 4)), rng.permutation(n), list("abwy"))


CALLS = {
    "sigma and counts": lambda rng, n: flr.fit(
        *rng.random((2, n)), sigma=rng.random(n), freq_weights=rng.integers(1, 3, n)
    ),
    "one weight": lambda rng, n: flr.fit(None, rng.random(n), weights=rng.random()),
    "masks": lambda rng, n: flr.fit_multiple(
        mask_rows(rng, rng.random((n, 2))), mask_rows(rng, rng.random(n))
    ),
    "nullable": lambda rng, n: flr.fit(
        rng.random(n), pd.Series(rng.random(n), dtype="Float64").shift(3), nan_policy="omit"
    ),
    "names": lambda rng, n: flr.fit_multiple(
        ["b", "a"], "y", weights="w", data=create_frame(rng, n)
    ),
    "matrix frame": lambda rng, n: flr.fit_multiple(
        pd.DataFrame(rng.random((n, 3))), rng.random(n)
    ),
    "levels": lambda rng, n: flr.fit_multiple(
        pl.DataFrame(
            {"a": rng.random(n), "k": rng.choice(list("uvwxyz"), 3, False)[np.arange(n) % 3]}
        ),
        rng.random(n),
    ),
    "axis 0": lambda rng, n: flr.fit(rng.random(n), create_frame(rng, n), axis=0),
    "axis 1": lambda rng, n: flr.fit(rng.random(n), mask_rows(rng, rng.random((9, n))), axis=-1),
    "square": lambda rng, n: [
        flr.fit(rng.random(n), rng.random((n, n)), axis=axis) for axis in (0, 1)
    ],
    "responses": lambda rng, n: flr.fit_multiple(
        rng.random((n, 2)), rng.random((n, 20)), weights=rng.random(n)
    ),
    "windows": lambda rng, n: flr.fit_rolling(
        "a", "y", 25, data=create_frame(rng, n), fields=["slope"]
    ),
    "window series": lambda rng, n: flr.fit_rolling(
        None, mask_rows(rng, rng.random((n, 3))), 9, min_periods=3
    ),
    "expanding": lambda rng, n: flr.fit_rolling(rng.random((n, 2)), rng.random(n)),
    "decay": lambda rng, n: flr.fit_rolling(*rng.random((2, n)), halflife=4.5),
    "chunks": lambda rng, n: flr.fit_chunks(
        [create_frame(rng, n)[list(order)] for order in ("aby", "yba")], x=["b", "a"], y="y"
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_later_calls_match_the_usual_path(name, monkeypatch):
    def run_calls():
        cases = enumerate((40, 40, 41, 40))
        return [
            pickle.loads(pickle.dumps(CALLS[name](np.random.default_rng(i), n))) for i, n in cases
        ]

    def describe(results):
        results = [
            fit for result in results for fit in (result if type(result) is list else [result])
        ]
        return [(fit._model, fit._solutions.tobytes(), fit.summary()) for fit in results]

    cached_plan._plans.clear()
    actual = run_calls()
    assert any(cached_plan._plans.values())
    monkeypatch.setattr(cached_plan, "compute_signature", lambda *_: None)
    assert describe(actual) == describe(run_calls())


@pytest.mark.parametrize(
    "fit",
    [
        lambda x, y, w: flr.fit(x, y["y"], weights=w),
        lambda x, y, w: flr.fit(x, y, axis=0, weights=w),
        lambda x, y, w: flr.fit_rolling(x, y["y"], 5, weights=w),
    ],
)
def test_later_calls_are_checked_too(rng, fit):
    frame = create_frame(rng, 30)
    x, w = frame["a"], frame["w"]
    fit(x, frame, w)
    with pytest.raises(ValueError, match="different indexes"):
        fit(x, frame, w.sort_index())
    with pytest.raises(ValueError, match="x has a missing value"):
        fit(x.where(x > x.min()), frame, w)
    with pytest.raises(ValueError, match="weights must be finite and not negative"):
        fit(x, frame, -w)
    with pytest.raises(ValueError, match="same length"):
        fit(x.to_numpy()[1:], frame, w)


def test_plans_keep_no_rows(rng):
    cached_plan._plans.clear()
    reference = weakref.ref(y := rng.random((50, 3)))
    flr.fit(None, y, axis=0), flr.fit_rolling(None, y, 5), flr.fit(y[:, 0], y[:, 1])
    del y
    gc.collect()
    assert reference() is None


def test_a_later_change_to_the_index_does_not_reach_the_result(rng):
    lines = flr.fit(None, frame := pd.DataFrame(rng.random((5, 3))), axis=0)
    frame.columns.name = "changed"
    assert lines.to_pandas().index.name is None
