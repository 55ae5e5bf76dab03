"""Several predictors and polynomials in batches, windows by group, decay, and grouped streams."""

from functools import partial

import numpy as np

import fastlinreg as flr

from .batched import CHECKED, generate_cube
from .cases import BenchmarkCase, Call, Data, Target, compute_reference_slope, generate_points
from .multiple import generate_matrix

ROW_COUNT, GROUP_COUNT, NAMES = 10**6, 5000, ["a", "b", "c"]


def solve_rows(d: Data, rows: np.ndarray | slice) -> np.ndarray:
    return np.linalg.lstsq(d.design[rows], d.y[rows], None)[0][1:]


def generate_panel(window: int | None) -> Data:
    import polars as pl

    d = generate_matrix(ROW_COUNT, len(NAMES))
    d.keys, d.window = np.random.default_rng(1).integers(0, GROUP_COUNT, ROW_COUNT), window
    d.frame = pl.DataFrame(dict(zip(NAMES, d.X.T.copy())) | {"y": d.y, "k": d.keys})
    d.expected = solve_rows(d, d.keys == 0 if window is None else slice(-window, None))
    return d


def prepare_polars_ds_groups(d: Data) -> Call:
    from polars_ds import lin_reg

    query = lin_reg(*NAMES, target="y", add_bias=True).alias("s")
    return lambda: d.frame.group_by("k").agg(query).sort("k")["s"][0].explode().to_numpy()[:-1]


def prepare_polars_ds_rolling(d: Data) -> Call:
    from polars_ds import rolling_lin_reg

    query = rolling_lin_reg(*NAMES, target="y", window_size=d.window, add_bias=True)
    return lambda: d.frame.select(query).to_series()[-1]["coeffs"][:-1]


def prepare_polars_ols_rolling(d: Data) -> Call:
    from polars_ols import RollingKwargs, compute_rolling_least_squares

    settings = {
        "add_intercept": True,
        "mode": "coefficients",
        "rolling_kwargs": RollingKwargs(window_size=d.window),
    }
    query = compute_rolling_least_squares("y", *NAMES, **settings)
    return lambda: list(d.frame.select(query).to_series()[-1].values())[:-1]


def generate_shared_design(degree: int | None) -> Data:
    d = generate_cube(150, 100_000, 0)
    d.X = np.c_[d.x, np.cos(d.x / 2), np.sin(d.x / 2)] if degree is None else np.c_[d.x, d.x**2]
    d.design = np.c_[np.ones(150), d.X]
    d.expected = np.linalg.solve(d.design.T @ d.design, d.design.T @ d.y[:, CHECKED])[1]
    return d


def generate_grouped_points(window: int | None) -> Data:
    d = generate_points(ROW_COUNT * (1 if window else 10))
    d.keys = np.random.default_rng(1).integers(0, GROUP_COUNT // (10 if window else 1), len(d.x))
    rows = np.flatnonzero(d.keys == d.keys[-1])[-window:] if window else d.keys == 0
    d.expected = compute_reference_slope(d.x[rows], d.y[rows])
    return d


def prepare_polars_over(d: Data) -> Call:
    import polars as pl

    frame = pl.DataFrame({"x": d.x, "y": d.y, "k": d.keys})
    slope = pl.rolling_cov("x", "y", window_size=60) / pl.col("x").rolling_var(60)
    return lambda: frame.select(slope.over("k")).to_series()[-1]


def generate_decaying_points() -> Data:
    d = generate_points(ROW_COUNT)
    d.expected = compute_reference_slope(
        d.x[-5000:], d.y[-5000:], 0.5 ** (np.arange(5000)[::-1] / 50)
    )
    return d


def prepare_numbagg_decay(d: Data) -> Call:
    from numbagg import move_exp_nancov, move_exp_nanvar

    alpha = 1 - 0.5 ** (1 / 50)
    return lambda: (move_exp_nancov(d.x, d.y, alpha=alpha) / move_exp_nanvar(d.x, alpha=alpha))[-1]


def prepare_batches(uses_duckdb: bool, d: Data) -> Call:
    import duckdb
    import pyarrow as pa

    table = pa.table({"x": d.x, "y": d.y, "k": d.keys})
    batches, query = (
        table.to_batches(2**16),
        "select regr_slope(y, x), regr_intercept(y, x) from t group by k order by k",
    )
    if not uses_duckdb:
        return lambda: flr.fit_chunks(iter(batches), x="x", y="y", by="k").slope[0]
    return lambda: (
        duckdb.from_arrow(pa.RecordBatchReader.from_batches(table.schema, iter(batches)))
        .query("t", query)
        .to_arrow_table()[0][0]
        .as_py()
    )


BENCHMARK_CASES = [
    BenchmarkCase(
        "models",
        "1e6 rows, 3 predictors in 5,000 groups",
        partial(generate_panel, None),
        {
            "fastlinreg": lambda d: (
                lambda: flr.fit_groups(NAMES, "y", "k", data=d.frame).coefficients[0, 1:]
            ),
            "polars-ds": prepare_polars_ds_groups,
        },
        [Target(["polars-ds"], 5)],
    ),
    *(
        BenchmarkCase(
            "models",
            f"1e6 rows, 3 predictors, window {window:,}",
            partial(generate_panel, window),
            {
                "fastlinreg": lambda d: (
                    lambda: flr.fit_rolling(
                        NAMES, "y", d.window, data=d.frame, fields="coefficients"
                    ).coefficients[-1, 1:]
                ),
                "polars-ds": prepare_polars_ds_rolling,
                "polars-ols": prepare_polars_ols_rolling,
            },
            [Target(["polars-ds", "polars-ols"], 10)],
        )
        for window in (30, 250, 10_000)
    ),
    BenchmarkCase(
        "models",
        "100,000 series of 150, a quadratic",
        partial(generate_shared_design, 2),
        {
            "fastlinreg": lambda d: (
                lambda: flr.fit_polynomial(d.x, d.y, 2).coefficients[CHECKED, 1]
            ),
            "np.polyfit": lambda d: lambda: np.polyfit(d.x, d.y, 2)[1, CHECKED],
        },
        [Target(["np.polyfit"], 10)],
    ),
    BenchmarkCase(
        "models",
        "100,000 series of 150, 3 predictors",
        partial(generate_shared_design, None),
        {
            "fastlinreg": lambda d: lambda: flr.fit_multiple(d.X, d.y).coefficients[CHECKED, 1],
            "lstsq": lambda d: lambda: np.linalg.lstsq(d.design, d.y, None)[0][1, CHECKED],
        },
        [Target(["lstsq"], 10)],
    ),
    BenchmarkCase(
        "models",
        "1e6 rows, window 60 in 500 groups",
        partial(generate_grouped_points, 60),
        {
            "fastlinreg": lambda d: (
                lambda: flr.fit_rolling(d.x, d.y, 60, by=d.keys, fields="slope").slope[-1]
            ),
            "polars": prepare_polars_over,
        },
        [Target(["polars"], 2)],
    ),
    BenchmarkCase(
        "models",
        "1e6 rows, half-life 50",
        generate_decaying_points,
        {
            "fastlinreg": lambda d: (
                lambda: flr.fit_rolling(d.x, d.y, halflife=50, fields="slope").slope[-1]
            ),
            "numbagg": prepare_numbagg_decay,
        },
        [Target(["numbagg"], 1.5)],
    ),
    BenchmarkCase(
        "models",
        "1e7 rows in Arrow batches, 5,000 groups",
        partial(generate_grouped_points, None),
        {"fastlinreg": partial(prepare_batches, False), "DuckDB": partial(prepare_batches, True)},
        [Target(["DuckDB"], 1.5)],
    ),
]
