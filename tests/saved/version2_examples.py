"""What format version 2 added. `python -m tests.saved.version2_examples FILE` saves it all."""

import pickle
import sys

import numpy as np
import pandas as pd

import fastlinreg as flr

from . import examples
from .examples import DAYS, KEYS, TABLE, X, Y

CATEGORIES = {"x": X, "k": pd.Categorical([*"ab"] * 3)}
# For each stream: the settings, the predictors, y and the further arguments of `update`.
STREAMS = examples.STREAMS | {
    **{f"by {name}": ({}, X, Y, {"by": by}) for name, by in KEYS.items()},
    "by, polynomial": ({"degree": 1}, X, Y, {"by": X % 2, "freq_weights": X + 1}),
    "half-life": ({"halflife": 2}, X, Y, {}),
    "timed half-life": ({"halflife": "2D"}, DAYS, Y, {}),
    "categories": ({}, CATEGORIES, Y, {}),
    "dropped": ({"collinear": "drop"}, TABLE | {"c": 2 * X}, Y, {}),
    "responses": ({"predictors": 2}, TABLE, np.c_[Y, Y**2], {}),
}


def update_accumulator(accumulator, name):
    _, x, y, arguments = STREAMS[name]
    return accumulator.update(x, y, **arguments)


def build_accumulator(name):
    return update_accumulator(flr.Accumulator(**STREAMS[name][0]), name)


def build_results():
    """Each result, with the points to evaluate it at."""
    return examples.build_results() | {
        "HAC": (flr.fit(X, Y, cov_type="HAC", max_lags=2), 2.5),
        "clusters": (flr.fit_multiple(TABLE, Y, cov_type="cluster", clusters=X % 3), TABLE),
        "robust groups": (flr.fit_groups(X, Y, X % 2, cov_type="HC1"), 2.5),
        "categories": (flr.fit_multiple(CATEGORIES, Y), CATEGORIES),
        "mean": (flr.fit_polynomial(X, Y, 0), 2.5),
        "decay": (flr.fit_rolling(X, Y, halflife=2), 2.5),
        "rolling polynomial": (flr.fit_rolling(X, Y, 5, degree=2, center=True), 2.5),
    }


def collect_stream_outputs(accumulator):
    return examples.collect_outputs(accumulator.result(), None)


if __name__ == "__main__":
    content = {"results": {}, "accumulators": {}}
    for name, (result, x) in build_results().items():
        content["results"][name] = pickle.dumps(result), examples.collect_outputs(result, x)
    for name in STREAMS:
        saved = pickle.dumps(total := build_accumulator(name)), total.to_json()
        content["accumulators"][name] = *saved, collect_stream_outputs(total)
    with open(sys.argv[1], "wb") as file:
        pickle.dump(content, file)
