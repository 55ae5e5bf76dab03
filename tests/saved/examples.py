"""One object of every picklable class and kind of index, built with the interface of version 1.

`python tests/saved/examples.py FILE` pickles them, with their outputs, under the installed release.
"""

import datetime as dt
import pickle
import sys
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

import fastlinreg as flr

X, Y = np.arange(6), np.array([1.0, 3, 4, 8, 9, 11])
DAYS = (X + 20_000).astype("M8[D]")
TIMES = pd.DatetimeIndex(DAYS.astype("M8[us]"), name="time")
TABLE = {"a": X + 0.5, "b": X % 4}
# For each stream: the settings, the predictors, y and the weighting.
STREAMS = {
    "dates": ({"time_unit": "day"}, DAYS, Y, {}),
    "sigma": ({}, X + 1e9, Y, {"sigma": (X + 1) * 1e-90}),
    "no intercept": ({"intercept": False}, X + 5.5, Y, {"weights": X + 1}),
    "exact line": ({}, X * 3, X + 0.25, {}),
    "propagated": ({"nan_policy": "propagate"}, X, np.where(X == 2, np.nan, Y), {}),
    "table": ({"predictors": 2}, TABLE, Y, {"weights": (X + 1) * 1e80}),
    "table, no intercept": ({"predictors": 2, "intercept": False}, TABLE, Y, {}),
    "matrix": ({"predictors": 2}, np.c_[X + 1e9, X % 4], Y + 1e6, {"sigma": X + 1}),
    "polynomial": ({"degree": 3, "time_unit": "week"}, DAYS, Y, {}),
    "polynomial, no intercept": ({"degree": 2, "intercept": False}, X + 2, Y, {}),
}
INDEXES = {
    "range": pd.RangeIndex(2, 14, 2, name="row"),
    "integers": pd.Index([9, 4, 7, 1, 0, 3]),
    "nullable": pd.Index([2**60 + 1, 4, None, 1, 0, 3], dtype="Int64"),
    "text": pd.Index([*"fedcba"], name="letter"),
    "objects": pd.Index([1, "a", 2.5, (1, 2), dt.date(2026, 1, 1), Decimal(1)]),
    "naive": pd.date_range("2026-01-01", periods=6, name="day"),
    "named zone": TIMES.tz_localize("Europe/Paris"),
    "fixed offset": TIMES.tz_localize(dt.timezone(dt.timedelta(hours=5, minutes=30))),
    "durations": pd.to_timedelta(X, "h"),
    "periods": pd.period_range("2026-01", periods=6, freq="M"),
    "intervals": pd.interval_range(0, 6),
    "categories": pd.CategoricalIndex([*"bacbac"], [*"cba"], ordered=True),
    "levels": pd.MultiIndex.from_arrays([[*"aabbcc"], TIMES.tz_localize("UTC")], names=["k", "t"]),
}
KEYS = {
    "integers": X % 2,
    "text": ["a", "b"] * 3,
    "zoned": pd.Series(TIMES[X % 2].tz_localize(ZoneInfo("Asia/Tokyo"))),
    "periods": pd.Series(INDEXES["periods"][X % 2]),
    "two columns": pd.DataFrame({"site": ["a", "b"] * 3, "n": [7] * 6}),
}


def build_accumulator(name):
    settings, x, y, weighting = STREAMS[name]
    return flr.Accumulator(**settings).update(x, y, **weighting)


def build_results():
    """Each result, with the points to evaluate it at."""
    results = {f"stream, {k}": (build_accumulator(k).result(), v[1]) for k, v in STREAMS.items()}
    results["axis"] = flr.fit(X, np.outer(Y, [1, 2, 3, 4]).reshape(6, 2, 2), axis=0), 2.5
    results["fields"] = flr.fit_rolling(X, Y, 3, fields=["slope", "intercept_stderr"]), None
    for name, by in KEYS.items():
        results[f"groups, {name}"] = flr.fit_groups(X, Y, by), 2.5
    for name, index in INDEXES.items():
        results[f"rows, {name}"] = flr.fit_rolling(X, pd.Series(Y, index), 3), 2.5
        frame = pd.DataFrame(np.outer(Y, X + 1), columns=index)
        results[f"columns, {name}"] = flr.fit(X, frame, axis=0), 2.5
    frame = pd.DataFrame({"a": Y, "b": Y**2}, INDEXES["named zone"])
    results["rows and columns"] = flr.fit_rolling(X, frame, 3), 2.5
    return results


def collect_outputs(result, x):
    table = result.to_pandas()
    outputs = {name: table[name].to_numpy() for name in table}
    outputs["labels"] = np.array([*map(str, table.index), *map(str, table.index.names)])
    if x is not None:
        outputs["covariance"] = np.array(result.covariance)
        outputs["band"] = np.array(result.confidence_band(x))
    if isinstance(result, flr.LinearFit):
        outputs["totals"] = np.array([result.rss, result.residual_std, result.n, result.r_squared])
        outputs["tests"] = np.array([result.adjusted_r_squared, result.f_statistic])
    return outputs


if __name__ == "__main__":
    line = flr.fit(X, Y)
    results = build_results()
    objects = {name: build_accumulator(name) for name in STREAMS}
    objects |= {"intervals": line.confidence_interval(), "summary": line.summary()}
    objects |= {"linregress": flr.linregress(X, Y)}
    objects |= {name: result for name, (result, _) in results.items()}
    content = {
        "pandas": pd.__version__,
        "objects": {name: pickle.dumps(value) for name, value in objects.items()},
        "outputs": {
            name: {k: v.tolist() for k, v in collect_outputs(*pair).items()}
            for name, pair in results.items()
        },
    }
    with open(sys.argv[1], "wb") as file:
        pickle.dump(content, file)
