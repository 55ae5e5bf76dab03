"""Many lines: along an axis, by group and in rolling windows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fastlinreg as flr

from .cases import (
    BenchmarkCase,
    Call,
    Data,
    Target,
    compute_reference_slope,
    format_power,
    generate_points,
)

COEFFICIENT_FIELDS = ("slope", "intercept")
CHECKED = slice(-50, None)


def generate_cube(rows: int, series: int, axis: int, missing_share: float = 0) -> Data:
    rng, x = np.random.default_rng(0), np.arange(float(rows))
    y = rng.normal(size=(rows, series)) + x[:, None]
    y[rng.random(y.shape) < missing_share] = np.nan
    expected = [
        compute_reference_slope(x[is_valid], v[is_valid])
        for v in y.T[CHECKED]
        for is_valid in [~np.isnan(v)]
    ]
    options = {"axis": axis, "nan_policy": "omit" if missing_share else "raise"}
    return Data(
        x=x, y=y.T.copy() if axis else y, options=options, expected=expected, expected_by_name={}
    )


def prepare_xarray_axis(d: Data) -> Call:
    import xarray as xr

    array = xr.DataArray(d.y, {"t": d.x}, ["s", "t"] if d.options["axis"] else ["t", "s"])
    return lambda: array.polyfit("t", 1).polyfit_coefficients.values[0, CHECKED]


ALONG_AXIS = {
    "fastlinreg": lambda d: lambda: flr.fit(d.x, d.y, **d.options).slope[CHECKED],
    "xarray.polyfit": prepare_xarray_axis,
    "np.polyfit": lambda d: (
        lambda: np.polyfit(d.x, d.y.swapaxes(0, d.options["axis"]), 1)[0, CHECKED]
    ),
}


def generate_groups(count: int, text: bool) -> Data:
    d = generate_points(10**7)
    d.codes = d.keys = np.random.default_rng(0).permutation(np.arange(10**7) % count)
    if text:
        import pyarrow as pa

        d.keys = pa.array([f"sensor-{i:06}" for i in range(count)]).take(d.codes)
    d.expected = [
        compute_reference_slope(d.x[rows], d.y[rows])
        for i in (2, 1)
        for rows in [d.codes == count - i]
    ]
    return d


def prepare_duckdb_groups(d: Data) -> Call:
    import duckdb
    import pyarrow as pa

    connection = duckdb.connect()
    connection.from_arrow(pa.table({"k": d.keys, "x": d.x, "y": d.y})).create("t")
    query = "select k, regr_slope(y, x) s, regr_intercept(y, x) from t group by k order by k"
    return lambda: connection.sql(query).to_arrow_table()["s"][-2:].to_numpy()


def prepare_polars_groups(d: Data) -> Call:
    import polars as pl

    frame, x, y = pl.DataFrame({"k": d.keys, "x": d.x, "y": d.y}), pl.col("x"), pl.col("y")
    query = (pl.cov(x, y) / x.var()).alias("s"), x.mean(), y.mean()
    return lambda: frame.group_by("k").agg(query).sort("k")["s"][-2:].to_numpy()


def fit_with_bincount(d: Data) -> Any:
    n, x, y, xx, xy = (np.bincount(d.codes, w) for w in (None, d.x, d.y, d.x * d.x, d.x * d.y))
    return ((n * xy - x * y) / (n * xx - x * x))[-2:]


def prepare_polars_keys(d: Data) -> Call:
    import polars as pl

    keys = pl.Series(d.keys)
    return lambda: flr.fit_groups(d.x, d.y, keys).slope[-2:]


BY_GROUP = {
    "fastlinreg": lambda d: lambda: flr.fit_groups(d.x, d.y, d.keys).slope[-2:],
    "DuckDB": prepare_duckdb_groups,
    "polars": prepare_polars_groups,
}


def generate_windows(window: int, counts_x: bool) -> Data:
    d = generate_points(2 * 10**6)
    d.window, d.x_argument = window, None if counts_x else d.x
    x = np.arange(len(d.x)) if counts_x else d.x
    d.expected = list(
        map(compute_reference_slope, *(sliding_window_view(v, window)[CHECKED] for v in (x, d.y)))
    )
    return d


def compute_intercepts(slope: Any, x_mean: Any, y_mean: Any) -> Any:
    return np.asarray((slope, y_mean - slope * x_mean)[0][CHECKED])


def prepare_numbagg_rolling(d: Data) -> Call:
    from numbagg import move_cov, move_mean, move_var

    size = {"window": d.window}
    return lambda: compute_intercepts(
        move_cov(d.x, d.y, **size) / move_var(d.x, **size),
        move_mean(d.x, **size),
        move_mean(d.y, **size),
    )


def prepare_pandas_rolling(d: Data) -> Call:
    import pandas as pd

    y = pd.Series(d.y)
    of_x, of_y = pd.Series(d.x).rolling(d.window), y.rolling(d.window)
    return lambda: compute_intercepts(of_x.cov(y) / of_x.var(), of_x.mean(), of_y.mean())


def prepare_polars_rolling(d: Data) -> Call:
    import polars as pl

    frame, x, y = pl.DataFrame({"x": d.x, "y": d.y}), pl.col("x"), pl.col("y")
    slope = (pl.rolling_cov(x, y, window_size=d.window) / x.rolling_var(d.window)).alias("s")
    query = slope, x.rolling_mean(d.window), y.rolling_mean(d.window)
    return lambda: compute_intercepts(*frame.select(query))


def prepare_talib_rolling(d: Data) -> Call:
    from talib import LINEARREG_INTERCEPT, LINEARREG_SLOPE

    return lambda: (LINEARREG_SLOPE(d.y, d.window), LINEARREG_INTERCEPT(d.y, d.window))[0][CHECKED]


def prepare_fastlinreg_rolling(d: Data) -> Call:
    return lambda: flr.fit_rolling(d.x_argument, d.y, d.window, fields=COEFFICIENT_FIELDS).slope[
        CHECKED
    ]


def prepare_pandas_keys(d: Data) -> Call:
    keys = d.keys.to_pandas()
    return lambda: flr.fit_groups(d.x, d.y, keys).slope[-2:]


def generate_timed_rows() -> Data:
    """Irregular times, with about 1,000 rows in the span."""
    d = generate_windows(1000, False)
    d.times = (
        np.random.default_rng(1).integers(1, 9, len(d.x)).cumsum().astype("M8[s]").astype("M8[ms]")
    )
    first = np.searchsorted(d.times, d.times[-1] - np.timedelta64(4500, "s"), "right")
    for names, rows in (
        (("duration", "polars duration"), slice(first, None)),
        (("expanding", "polars expanding"), slice(None)),
    ):
        d.expected_by_name |= dict.fromkeys(names, compute_reference_slope(d.x[rows], d.y[rows]))
    return d


def prepare_polars_means(is_timed: bool, d: Data) -> Call:
    """polars has no covariance over these windows, so this takes it from four means."""
    import polars as pl

    frame, x, y = pl.DataFrame({"t": d.times, "x": d.x, "y": d.y}), pl.col("x"), pl.col("y")
    count = pl.int_range(1, pl.len() + 1)
    columns = {"x": x, "y": y, "xx": x * x, "xy": x * y}
    means = {
        name: c.rolling_mean_by("t", "4500s") if is_timed else c.cum_sum() / count
        for name, c in columns.items()
    }
    slope = (pl.col("xy") - x * y) / (pl.col("xx") - x * x)
    return lambda: frame.select(**means).select(s=slope, i=y - slope * x)["s"][-1]


ROLLING = {
    "numbagg": prepare_numbagg_rolling,
    "polars": prepare_polars_rolling,
    "pandas": prepare_pandas_rolling,
}
ENGINES = ["DuckDB", "polars"]
KEY_CONTAINERS = {"pandas keys": prepare_pandas_keys, "polars keys": prepare_polars_keys}
BENCHMARK_CASES = [
    *(
        BenchmarkCase(
            "batched",
            f"{series:,} series of {rows:,}, axis {axis}",
            partial(generate_cube, rows, series, axis),
            ALONG_AXIS,
            [Target(["xarray.polyfit"], speedup)],
        )
        for rows, series, speedup in ((150, 100_000, 20), (8, 10**6, None), (5 * 10**6, 3, None))
        for axis in (0, 1)
    ),
    BenchmarkCase(
        "batched",
        "20,000 series of 120, 5% missing",
        partial(generate_cube, 120, 20_000, 0, 0.05),
        {name: ALONG_AXIS[name] for name in ("fastlinreg", "xarray.polyfit")},
        [Target(["xarray.polyfit"], 50)],
    ),
    *(
        BenchmarkCase(
            "batched",
            f"1e7 rows, {format_power(count)} integer groups",
            partial(generate_groups, count, False),
            BY_GROUP | {"np.bincount": lambda d: partial(fit_with_bincount, d)},
            [Target(ENGINES, 4), Target(["np.bincount"], 1.5)],
        )
        for count in (100, 10**4, 10**6)
    ),
    *(
        BenchmarkCase(
            "batched",
            f"1e7 rows, {format_power(count)} text groups",
            partial(generate_groups, count, True),
            {name: BY_GROUP[name] for name in ("fastlinreg", "DuckDB")} | KEY_CONTAINERS,
            [Target(["DuckDB"], 2, name) for name in ("fastlinreg", *KEY_CONTAINERS)],
        )
        for count in (100, 10**4, 10**6)
    ),
    *(
        BenchmarkCase(
            "batched",
            f"2e6 rows, window {window:,}{label}",
            partial(generate_windows, window, bool(label)),
            {"fastlinreg": prepare_fastlinreg_rolling, peer: prepare},
            [Target([peer], speedup)],
        )
        for label, peer, prepare, speedup in (
            ("", "numbagg", prepare_numbagg_rolling, 3),
            (", x=None", "TA-Lib", prepare_talib_rolling, 1),
        )
        for window in (10, 1000, 100_000)
    ),
    BenchmarkCase(
        "batched",
        "2e6 rows, other windows",
        generate_timed_rows,
        {
            "a window of 1,000 rows": prepare_fastlinreg_rolling,
            "expanding": lambda d: (
                lambda: flr.fit_rolling(d.x, d.y, fields=COEFFICIENT_FIELDS).slope[-1]
            ),
            "duration": lambda d: (
                lambda: flr.fit_rolling(
                    d.x, d.y, "4500s", on=d.times, fields=COEFFICIENT_FIELDS
                ).slope[-1]
            ),
            "polars expanding": partial(prepare_polars_means, False),
            "polars duration": partial(prepare_polars_means, True),
        },
        [
            Target([peer], speedup, name)
            for name in ("expanding", "duration")
            for peer, speedup in ((f"polars {name}", 2), ("a window of 1,000 rows", 1 / 2))
        ],
    ),
]
