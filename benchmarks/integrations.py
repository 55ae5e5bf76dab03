"""`detrend`, tables that are read in batches, the estimator, and fits inside compiled code."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numba
import numpy as np

import fastlinreg as flr

from .batched import generate_cube
from .cases import BenchmarkCase, Call, Data, Target, compute_reference_slope, generate_points
from .multiple import generate_matrix

FILE_ROWS, CALL_COUNT = 10**7, 1000


def generate_trends() -> Data:
    d = generate_cube(150, 100_000, 0)
    d.expected = d.y[0, -1] - np.polyfit(d.x, d.y[:, -1], 1)[1]
    return d


def prepare_scipy_detrend(d: Data) -> Call:
    from scipy.signal import detrend

    return lambda: detrend(d.y, axis=0)[0, -1]


def generate_parquet_files(file_count: int) -> Data:
    import pyarrow as pa
    import pyarrow.parquet as pq

    d, keys = generate_points(FILE_ROWS), np.random.default_rng(1).integers(0, 5000, FILE_ROWS)
    d.directory, d.expected = (
        TemporaryDirectory(),
        compute_reference_slope(d.x[keys == 0], d.y[keys == 0]),
    )
    pq.write_table(
        pa.table({"x": d.x, "y": d.y, "k": keys, "unused": d.y}),
        first := Path(d.directory.name, "0.parquet"),
    )
    for index in range(1, file_count):
        Path(d.directory.name, f"{index}.parquet").hardlink_to(first)
    d.expected_by_name = dict.fromkeys(
        (f"reading with {name}" for name in TABLES), FILE_ROWS * file_count
    )
    del d.x, d.y
    return d


def open_table(library: str, directory: str) -> object:
    import duckdb
    import polars as pl
    import pyarrow.dataset as ds

    openers = {"polars": pl.scan_parquet, "DuckDB": duckdb.read_parquet}
    return (
        openers[library](f"{directory}/*.parquet") if library in openers else ds.dataset(directory)
    )


def prepare_table_fit(library: str, d: Data) -> Call:
    return lambda: flr.fit_groups("x", "y", "k", data=open_table(library, d.directory.name)).slope[
        0
    ]


def prepare_table_read(library: str, d: Data) -> Call:
    readers = {
        "polars": lambda table: table.select("x", "y", "k").collect_batches(),
        "DuckDB": lambda table: table.project("x, y, k").to_arrow_reader(),
        "pyarrow": lambda table: table.to_batches(columns=["x", "y", "k"]),
    }
    return lambda: sum(map(len, readers[library](open_table(library, d.directory.name))))


def prepare_estimator(module: str, d: Data) -> Call:
    estimator = __import__(module, fromlist=["LinearRegression"]).LinearRegression
    return lambda: estimator().fit(d.X, d.y).coef_


@numba.njit
def fit_repeatedly(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for _ in range(CALL_COUNT):
        total += flr.fit(x, y).slope
    return total / CALL_COUNT


TABLES = ("polars", "DuckDB", "pyarrow")
BENCHMARK_CASES = [
    BenchmarkCase(
        "integrations",
        "detrend, 100,000 series of 150",
        generate_trends,
        {
            "fastlinreg": lambda d: lambda: flr.detrend(None, d.y, axis=0)[0, -1],
            "SciPy": prepare_scipy_detrend,
        },
        [Target(["SciPy"], 5)],
    ),
    BenchmarkCase(
        "integrations",
        "1e8 Parquet rows in 5,000 groups",
        partial(generate_parquet_files, 10),
        {name: partial(prepare_table_fit, name) for name in TABLES}
        | {f"reading with {name}": partial(prepare_table_read, name) for name in TABLES},
        [Target([f"reading with {name}"], 1 / 1.2, name) for name in TABLES],
    ),
    BenchmarkCase(
        "integrations",
        "LinearRegression, 1e6 × 10",
        partial(generate_matrix, 10**6, 10),
        {
            "fastlinreg": partial(prepare_estimator, "fastlinreg.sklearn"),
            "scikit-learn": partial(prepare_estimator, "sklearn.linear_model"),
        },
        [Target(["scikit-learn"], 10)],
    ),
    BenchmarkCase(
        "integrations",
        "1,000 fits of 100 points inside @njit",
        partial(generate_points, 100),
        {"fastlinreg": lambda d: partial(fit_repeatedly, d.x, d.y)},
        [Target([], None)],
    ),
]
