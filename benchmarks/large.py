"""Dask, xarray and Parquet, and the start of a new process."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fastlinreg as flr

from .batched import CHECKED, generate_cube
from .cases import BenchmarkCase, Call, Data, Target, generate_points


def generate_dask_points() -> Data:
    import dask.array as da

    d = generate_points(5 * 10**7)
    d.expected_by_name["da.dot"] = d.x @ d.y
    d.x, d.y = (da.from_array(values, 2 * 10**6, name=False) for values in (d.x, d.y))
    return d


def generate_dask_cube(chunks: dict[str, int]) -> Data:
    import xarray as xr

    d = generate_cube(120, 200_000, 0)
    d.array = xr.DataArray(d.y.reshape(120, 400, 500), {"time": d.x}, ["time", "lat", "lon"])
    d.array = d.array.chunk(chunks).persist()
    return d


def fit_cube(d: Data) -> Any:
    return (
        flr.fit_xarray(d.array, "time")[["slope", "intercept"]].compute().slope.values[-1, CHECKED]
    )


def fit_cube_with_xarray(d: Data) -> Any:
    return d.array.polyfit("time", 1).polyfit_coefficients.values[0, -1, CHECKED]


def generate_parquet() -> Data:
    import pyarrow as pa
    import pyarrow.parquet as pq

    d = generate_points(2 * 10**7)
    d.directory = TemporaryDirectory()
    pq.write_table(pa.table({"x": d.x, "y": d.y}), path := Path(d.directory.name, "points.parquet"))
    d.batches, d.expected_by_name["reading the batches"] = (
        lambda: pq.ParquetFile(path).iter_batches(),
        len(d.x),
    )
    return d


def prepare_new_process(statement: str, _: Data) -> Call:
    code = f"import numpy as np; x = np.arange(9.0); {statement}(x, 3 * x).slope)"
    return lambda: float(subprocess.check_output([sys.executable, "-c", code]))


ON_CUBE = {
    "fastlinreg": lambda d: partial(fit_cube, d),
    "xarray.polyfit": lambda d: partial(fit_cube_with_xarray, d),
}
BENCHMARK_CASES = [
    BenchmarkCase(
        "large",
        "dask array, 5e7 points",
        generate_dask_points,
        {
            "fastlinreg": lambda d: lambda: flr.fit(d.x, d.y).slope,
            "da.dot": lambda d: lambda: d.x.dot(d.y).compute(),
        },
        [Target(["da.dot"], 1 / 1.5)],
    ),
    *(
        BenchmarkCase(
            "large",
            f"120 × 400 × 500 cube, chunked in {name}",
            partial(generate_dask_cube, chunks),
            ON_CUBE,
            [Target(["xarray.polyfit"], speedup_target)],
        )
        for name, chunks, speedup_target in (
            ("space", {"lat": 200, "lon": 125}, 10),
            ("time", {"time": 15}, None),
        )
    ),
    BenchmarkCase(
        "large",
        "Parquet, 2e7 rows",
        generate_parquet,
        {
            "fastlinreg": lambda d: lambda: flr.fit_chunks(d.batches(), x="x", y="y").slope,
            "reading the batches": lambda d: lambda: sum(map(len, d.batches())),
        },
        [Target(["reading the batches"], 1 / 1.2)],
    ),
    BenchmarkCase(
        "large",
        "import and first fit",
        lambda: Data(expected=3, expected_by_name={}),
        {
            "fastlinreg": partial(prepare_new_process, "from fastlinreg import fit; print(fit"),
            "SciPy": partial(
                prepare_new_process, "from scipy.stats import linregress; print(linregress"
            ),
        },
        [Target(["SciPy"], 1)],
    ),
]
