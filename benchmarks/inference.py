"""Robust standard errors."""

from functools import partial

import numpy as np

import fastlinreg as flr

from .batched import generate_cube
from .cases import BenchmarkCase, Call, Data, Target, generate_points

ROW_COUNT, MAX_LAGS = 3 * 10**6, 39


def fit_with_statsmodels(x: np.ndarray, y: np.ndarray, cov_type: str, **settings: object) -> float:
    import statsmodels.api as sm

    return sm.OLS(y, sm.add_constant(x)).fit(cov_type=cov_type, cov_kwds=settings).bse[1]


def generate_robust_points(cov_type: str) -> Data:
    d, clusters = generate_points(ROW_COUNT), np.random.default_rng(1).integers(0, 1000, ROW_COUNT)
    d.options = {"cov_type": cov_type} | {
        "HAC": {"max_lags": MAX_LAGS},
        "cluster": {"clusters": clusters},
    }.get(cov_type, {})
    settings = {
        "HAC": {"maxlags": MAX_LAGS, "use_correction": True},
        "cluster": {"groups": clusters},
    }.get(cov_type, {})
    d.fit_peer = partial(fit_with_statsmodels, d.x, d.y, cov_type, **settings)
    d.expected = d.fit_peer()
    return d


def prepare_polars_ds(d: Data) -> Call:
    import polars as pl
    from polars_ds import lin_reg_report

    frame, query = (
        pl.DataFrame({"x": d.x, "y": d.y}),
        lin_reg_report("x", target="y", add_bias=True, std_err="hc3"),
    )
    return lambda: frame.select(query).to_series()[0]["hc3_se"]


def generate_pixels() -> Data:
    d = generate_cube(150, 100_000, 0)
    d.expected = fit_with_statsmodels(d.x, d.y[:, -1], "HAC", maxlags=4, use_correction=True)
    d.expected_by_name["classical errors"] = fit_with_statsmodels(d.x, d.y[:, -1], "nonrobust")
    return d


ROBUST = {
    "fastlinreg": lambda d: lambda: flr.fit(d.x, d.y, **d.options).slope_stderr,
    "statsmodels": lambda d: d.fit_peer,
}
BENCHMARK_CASES = [
    BenchmarkCase(
        "inference",
        "3e6 points, HC3",
        partial(generate_robust_points, "HC3"),
        ROBUST | {"polars-ds": prepare_polars_ds},
        [Target(["statsmodels"], 30), Target(["polars-ds"], 10)],
    ),
    *(
        BenchmarkCase(
            "inference",
            f"3e6 points, {name}",
            partial(generate_robust_points, name),
            ROBUST,
            [Target(["statsmodels"], 30)],
        )
        for name in ("HAC", "cluster")
    ),
    BenchmarkCase(
        "inference",
        "100,000 series of 150, HAC",
        generate_pixels,
        {
            "fastlinreg": lambda d: (
                lambda: flr.fit(d.x, d.y, axis=0, cov_type="HAC").slope_stderr[-1]
            ),
            "classical errors": lambda d: lambda: flr.fit(d.x, d.y, axis=0).slope_stderr[-1],
        },
        [Target(["classical errors"], 1 / 4)],
    ),
]
