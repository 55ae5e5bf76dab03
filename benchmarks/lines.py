"""One line: the peers at each size, and the cost of each dtype, container and option."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numba
import numpy as np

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

SIZES = [10**k for k in range(2, 9)]
CHUNK_ROWS = 10**6


def fit_naively(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    x_mean, y_mean = x.mean(), y.mean()
    k = np.sum(y_mean * x - y * x) / np.sum(x_mean * x - x * x)
    return k, y_mean - k * x_mean


@numba.njit
def fit_with_plain_loop(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    sx = sy = sxy = sxx = 0.0
    for i in range(len(x)):
        sx, sy, sxy, sxx = sx + x[i], sy + y[i], sxy + x[i] * y[i], sxx + x[i] * x[i]
    k = (len(x) * sxy - sx * sy) / (len(x) * sxx - sx * sx)
    return k, (sy - k * sx) / len(x)


def prepare_chunks(d: Data) -> Call:
    boundaries = range(CHUNK_ROWS, len(d.x), CHUNK_ROWS)
    chunks = list(zip(np.split(d.x, boundaries), np.split(d.y, boundaries)))
    return lambda: tuple(flr.fit_chunks(chunks))


def prepare_scipy(d: Data) -> Call:
    from scipy.stats import linregress

    return lambda: linregress(d.x, d.y)[:2]


def prepare_sklearn(d: Data) -> Call:
    from sklearn.linear_model import LinearRegression

    return lambda: ((m := LinearRegression().fit(d.x[:, None], d.y)).coef_[0], m.intercept_)


def prepare_statsmodels(d: Data) -> Call:
    import statsmodels.api as sm

    return lambda: sm.OLS(d.y, sm.add_constant(d.x)).fit().params[::-1]


def prepare_polars(d: Data) -> Call:
    import polars as pl

    frame, x, y = pl.DataFrame({"x": d.x, "y": d.y}), pl.col("x"), pl.col("y")
    query = (pl.cov(x, y) / x.var()).alias("k"), x.mean(), y.mean()
    return lambda: ((row := frame.select(query).row(0))[0], row[2] - row[0] * row[1])


# Each call returns the slope and the intercept.
LINE_FITTERS: dict[str, Callable[[Data], Call]] = {
    "fastlinreg": lambda d: lambda: tuple(flr.fit(d.x, d.y)),
    "fit_chunks": prepare_chunks,
    "naive NumPy": lambda d: partial(fit_naively, d.x, d.y),
    "np.polyfit": lambda d: partial(np.polyfit, d.x, d.y, 1),
    "SciPy": prepare_scipy,
    "scikit-learn": prepare_sklearn,
    "statsmodels": prepare_statsmodels,
    "polars": prepare_polars,
    "plain Numba loop": lambda d: partial(fit_with_plain_loop, d.x, d.y),
}


def select_slope(implementation: Callable[[Data], Call]) -> Callable[[Data], Call]:
    def prepare(d: Data) -> Call:
        call = implementation(d)
        return lambda: call()[0]

    return prepare


def prepare_dot_product(d: Data) -> Call:
    d.expected_by_name["x @ y"] = np.sum(d.x * d.y)
    return lambda: d.x @ d.y


def list_line_targets(n: int) -> list[Target]:
    if n < 10**6:
        return [Target(["naive NumPy"], {100: 3, 10**4: 4}.get(n, 2))]
    targets = [Target(["polars"], 3), Target(["naive NumPy"], 20), Target(["np.polyfit"], 150)]
    if n == 10**6:
        return targets
    return [*targets, Target(["x @ y"], 1 / 1.25), Target(["fastlinreg"], 1 / 1.2, "fit_chunks")]


def prepare_variant(
    name: str, change: Callable[[Data], tuple[Any, Any, dict[str, Any], float]]
) -> Any:
    def implementation(d: Data) -> Call:
        x, y, options, d.expected_by_name[name] = change(d)
        return lambda: flr.fit(x, y, **options).slope

    return implementation


def cast_columns(dtype: str, d: Data) -> Any:
    x, y = ((values * 1000).astype(dtype) for values in (d.x, d.y))
    return x, y, {}, compute_reference_slope(x.astype(float), y.astype(float))


def add_missing(d: Data) -> Any:
    is_missing = np.random.default_rng(0).random(len(d.x)) < 0.05
    options = {"nan_policy": "omit"}
    return (
        d.x,
        np.where(is_missing, np.nan, d.y),
        options,
        compute_reference_slope(d.x[~is_missing], d.y[~is_missing]),
    )


def add_weights(d: Data) -> Any:
    w = np.random.default_rng(0).uniform(0.1, 2, len(d.x))
    return d.x, d.y, {"weights": w}, compute_reference_slope(d.x, d.y, w)


def convert_to_dates(unit: str, d: Data) -> Any:
    seconds = (d.x * 1e6).astype(int)
    x = (seconds + 1_700_000_000).astype("M8[s]").astype(f"M8[{unit}]")
    return x, d.y, {}, compute_reference_slope(seconds, d.y)


def convert_container(module: str, container: str, d: Data) -> Any:
    create = getattr(import_module(module), container)
    return create(d.x), create(d.y), {}, d.expected


# How each form of the data is made, and how many times the clean fit's time it may take.
VARIANTS = {
    "float32": (partial(cast_columns, "f4"), 2),
    "int32": (partial(cast_columns, "i4"), 2),
    "int64": (partial(cast_columns, "i8"), 2),
    "strided columns": (lambda d: (*np.c_[d.x, d.y].T, {}, d.expected), 2),
    "5% missing": (add_missing, 1.5),
    "weights": (add_weights, 2),
    "dates in ns": (partial(convert_to_dates, "ns"), 1.5),
    "dates in us": (partial(convert_to_dates, "us"), 1.5),
    "pandas": (partial(convert_container, "pandas", "Series"), 1.1),
    "polars": (partial(convert_container, "polars", "Series"), 1.1),
    "Arrow": (partial(convert_container, "pyarrow", "array"), 1.1),
}


def prepare_plot(d: Data) -> Call:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    def draw_speed_plot() -> float:
        line, figure = flr.fit(d.x, d.y), Figure()
        line.plot(d.x, d.y, figure.subplots())
        FigureCanvasAgg(figure).draw()
        return line.slope

    return draw_speed_plot


IMPLEMENTATIONS = {name: select_slope(fitter) for name, fitter in LINE_FITTERS.items()}
IMPLEMENTATIONS |= {"x @ y": prepare_dot_product}
BENCHMARK_CASES = [
    *(
        BenchmarkCase(
            "line",
            f"{format_power(n)} points",
            partial(generate_points, n),
            IMPLEMENTATIONS,
            list_line_targets(n),
            n == SIZES[-1],
        )
        for n in SIZES
    ),
    BenchmarkCase(
        "data",
        "1e7 points in other forms",
        partial(generate_points, 10**7),
        {"float64": IMPLEMENTATIONS["fastlinreg"]}
        | {k: prepare_variant(k, v[0]) for k, v in VARIANTS.items()},
        [Target(["float64"], 1 / limit, name) for name, (_, limit) in VARIANTS.items()],
    ),
    *(
        BenchmarkCase(
            "data",
            f"linregress, {format_power(n)} points",
            partial(generate_points, n),
            {
                "fastlinreg": lambda d: lambda: flr.linregress(d.x, d.y)[0],
                "SciPy": IMPLEMENTATIONS["SciPy"],
            },
            [Target(["SciPy"], 10)],
        )
        for n in (100, 10**7)
    ),
    BenchmarkCase(
        "data",
        "plot, 1e7 points",
        partial(generate_points, 10**7),
        {"fastlinreg": prepare_plot},
        [Target([], None)],
    ),
]
