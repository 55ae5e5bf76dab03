"""GPU arrays, against CuPy. Each call ends by copying a few slopes, which waits for the device."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np
import pytest

import fastlinreg as flr

from .cases import BenchmarkCase, Call, Data, Target, compute_reference_slope, format_power

_MAX_POLYFIT_ROWS, _WINDOW, _GROUP_COUNT = 10**6, 1000, 10**4


def import_cupy() -> ModuleType:
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("needs a GPU")
    return cupy


def generate_points(n: int) -> Data:
    cupy = import_cupy()
    cupy.random.seed(0)
    x = cupy.random.uniform(0, 10, n)
    y = 3 * x + cupy.random.normal(1, 3, n)
    return Data(cupy=cupy, x=x, y=y, expected_by_name={})


def generate_line(n: int) -> Data:
    d = generate_points(n)
    d.expected = float(compute_reference_slope(d.x, d.y))
    d.expected_by_name["x @ y"] = float((d.x * d.y).sum())
    return d


def generate_series(row_count: int, series_count: int) -> Data:
    d = generate_points(row_count * series_count)
    d.x, d.y = d.x[:row_count], d.y.reshape(row_count, -1)
    d.expected = float(compute_reference_slope(d.x, d.y[:, -1]))
    return d


def generate_groups(n: int) -> Data:
    d = generate_points(n)
    d.keys = d.cupy.random.randint(0, _GROUP_COUNT, n)
    d.expected = float(compute_reference_slope(d.x[d.keys == 0], d.y[d.keys == 0]))
    return d


def generate_windows(n: int) -> Data:
    d = generate_points(n)
    d.expected = float(compute_reference_slope(d.x[-_WINDOW:], d.y[-_WINDOW:]))
    return d


def generate_matrix(n: int, predictor_count: int) -> Data:
    d = generate_points(n)
    d.X = d.cupy.random.normal(size=(n, predictor_count))
    d.y, d.design = d.y + d.X.sum(axis=1), d.cupy.column_stack([d.cupy.ones(n), d.X])
    d.expected = float(d.cupy.linalg.solve(d.design.T @ d.design, d.design.T @ d.y)[1])
    return d


def compute_plain_slopes(d: Data, count: object, add_up: Callable[..., np.ndarray]) -> np.ndarray:
    x, y, xx, xy = map(add_up, (d.x, d.y, d.x * d.x, d.x * d.y))
    return (count * xy - x * y) / (count * xx - x * x)


def prepare_naive(d: Data) -> Call:
    x, y = d.x, d.y
    return lambda: float((y.mean() * x - y * x).sum() / (x.mean() * x - x * x).sum())


def prepare_bincount(d: Data) -> Call:
    add_up = partial(d.cupy.bincount, d.keys)
    return lambda: float(compute_plain_slopes(d, add_up(), add_up)[0])


def sum_windows(values: np.ndarray) -> np.ndarray:
    totals = values.cumsum()
    return totals[_WINDOW:] - totals[:-_WINDOW]


LINE = {
    "fastlinreg": lambda d: lambda: flr.fit(d.x, d.y).slope,
    "x @ y": lambda d: lambda: float(d.x @ d.y),
    "naive CuPy": prepare_naive,
}
BENCHMARK_CASES = [
    BenchmarkCase(
        "cuda",
        f"GPU, {format_power(_MAX_POLYFIT_ROWS)} points",
        partial(generate_line, _MAX_POLYFIT_ROWS),
        LINE | {"cupy.polyfit": lambda d: lambda: float(d.cupy.polyfit(d.x, d.y, 1)[0])},
        [Target(["cupy.polyfit"], 10)],
    ),
    *(
        BenchmarkCase(
            "cuda",
            f"GPU, {format_power(n)} points",
            partial(generate_line, n),
            LINE,
            [Target(["x @ y"], 1.3), Target(["naive CuPy"], 5)]
            + [Target([], None, max_seconds=16 * n / 2.4e12)] * (n > 10**8),
            largest=n > 10**8,
        )
        for n in (10**8, 10**9)
    ),
    BenchmarkCase(
        "cuda",
        "GPU, 120 × 2e6 along an axis",
        partial(generate_series, 120, 2 * 10**6),
        {
            "fastlinreg": lambda d: lambda: float(flr.fit(d.x, d.y, axis=0).slope[-1]),
            "cupy.polyfit": lambda d: lambda: float(d.cupy.polyfit(d.x, d.y, 1)[0, -1]),
        },
        [Target(["cupy.polyfit"], 5)],
    ),
    BenchmarkCase(
        "cuda",
        "GPU, 1e8 rows in 1e4 groups",
        partial(generate_groups, 10**8),
        {
            "fastlinreg": lambda d: lambda: float(flr.fit_groups(d.x, d.y, d.keys).slope[0]),
            "cupy.bincount": prepare_bincount,
        },
        [Target(["cupy.bincount"], 2)],
    ),
    BenchmarkCase(
        "cuda",
        "GPU, 1e8 windows of 1000 rows",
        partial(generate_windows, 10**8),
        {
            "fastlinreg": lambda d: (
                lambda: float(flr.fit_rolling(d.x, d.y, _WINDOW, fields=["slope"]).slope[-1])
            ),
            "cupy.cumsum": lambda d: (
                lambda: float(compute_plain_slopes(d, _WINDOW, sum_windows)[-1])
            ),
        },
        [Target(["cupy.cumsum"], 2)],
    ),
    BenchmarkCase(
        "cuda",
        "GPU, 1e7 × 10",
        partial(generate_matrix, 10**7, 10),
        {
            "fastlinreg": lambda d: lambda: flr.fit_multiple(d.X, d.y).coefficients[1],
            "cupy.linalg.lstsq": lambda d: (
                lambda: float(d.cupy.linalg.lstsq(d.design, d.y, None)[0][1])
            ),
        },
        [Target(["cupy.linalg.lstsq"], 5)],
    ),
]
