"""Time and memory at the usual size and at ten times that: `python -m benchmarks.scale`.

It needs Linux, 8 GB of memory, and 8 GB of space in the temporary directory.
"""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil

import fastlinreg as flr

from .cases import format_power, generate_points
from .doc_tables import create_parser, format_markdown, format_number, publish_table
from .integrations import generate_parquet_files

CHUNK_ROWS, FILE_ROWS = 10**6, 5 * 10**8


def generate_chunks(n: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same noisy points again and again, each time further along the line y = 3x + 1."""
    chunk = generate_points(CHUNK_ROWS)
    for _ in range(n // CHUNK_ROWS):
        chunk.x += 10
        chunk.y += 30
        yield chunk.x, chunk.y


def get_private_memory() -> int:
    """Resident bytes, less the pages of mapped files, which the system takes back at will."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def measure_call(call: Callable[[], object], row_count: int) -> str:
    """The best time of two for a row, and the most memory that was added, the result included."""
    done, samples, seconds = threading.Event(), [get_private_memory()], []

    def sample_memory() -> None:
        while not done.wait(0.005):
            samples.append(get_private_memory())

    threading.Thread(target=sample_memory).start()
    try:
        for _ in range(2):
            start = time.perf_counter()
            slope = call()
            seconds.append(time.perf_counter() - start)
            np.testing.assert_allclose(slope, 3, 0.05)
    finally:
        done.set()
    nanoseconds, megabytes = min(seconds) / row_count * 1e9, (max(samples) - samples[0]) / 1e6
    return f"{format_number(nanoseconds)} ns, {megabytes:.0f} MB"


def measure_growth(work: str, fit: Callable[[int], object], row_count: int) -> list[str]:
    fit(row_count // 10)  # It compiles the kernels.
    results = (measure_call(partial(fit, n), n) for n in (row_count, 10 * row_count))
    return [work, format_power(row_count), *results]


def iterate_memory_cases() -> Iterator[list[str]]:
    d, keys = generate_points(10**8), np.random.default_rng(1).integers(0, 1000, 10**8)

    def roll(x: np.ndarray, y: np.ndarray, **options: object) -> float:
        fits = flr.fit_rolling(x, y, 1000, min_periods=100, fields="slope", **options)
        return fits.slope[-1000]

    fits = {
        "Line": lambda x, y: flr.fit(x, y).slope,
        "Line that is exact, and so refined": lambda x, y: 3 * flr.fit(x, x).slope,
        "Cubic": lambda x, y: np.diff(flr.fit_polynomial(x, y, 3).predict([4, 5])),
        "HAC errors": lambda x, y: flr.fit(x, y, cov_type="HAC").slope,
        "Series of 100": lambda x, y: flr.fit(
            x.reshape(100, -1), y.reshape(100, -1), axis=0
        ).slope.mean(),
        "1,000 groups": lambda x, y: flr.fit_groups(x, y, keys[: len(x)]).slope.mean(),
        "Windows, slopes only": roll,
        "Centred windows": partial(roll, center=True),
        "Windows in 1,000 groups": lambda x, y: roll(x, y, by=keys[: len(x)]),
    }
    for work, fit in fits.items():
        row_count = 2 * 10**6 if "indows" in work else 10**7
        yield measure_growth(work, lambda n, fit=fit: fit(d.x[:n], d.y[:n]), row_count)


def iterate_file_cases(directory: str) -> Iterator[list[str]]:
    yield measure_growth(
        "Generated chunks", lambda n: flr.fit_chunks(generate_chunks(n)).slope, 10**9
    )
    paths = Path(directory, "x.npy"), Path(directory, "y.npy")
    x, y = (np.lib.format.open_memmap(path, "w+", float, (FILE_ROWS,)) for path in paths)
    for start, chunk in zip(range(0, FILE_ROWS, CHUNK_ROWS), generate_chunks(FILE_ROWS)):
        x[start : start + CHUNK_ROWS], y[start : start + CHUNK_ROWS] = chunk
    x.flush()
    y.flush()
    x, y = (np.load(path, "r") for path in paths)
    yield measure_growth("Memmaps", lambda n: flr.fit(x[:n], y[:n]).slope, FILE_ROWS // 10)
    files = generate_parquet_files(10)
    paths = sorted(Path(files.directory.name).iterdir())

    def fit_parquet(n: int) -> float:
        table = pl.scan_parquet(paths[: max(1, n // 10**7)])
        return flr.fit_groups("x", "y", "k", data=table).slope.mean()

    yield measure_growth("Parquet in 5,000 groups, through polars", fit_parquet, 10**7)


if __name__ == "__main__":
    write = create_parser(__doc__).parse_args().write
    with TemporaryDirectory() as directory:
        rows = [*iterate_memory_cases(), *iterate_file_cases(directory)]
    header = ["Work", "Rows", "Time for a row, and memory added", "At ten times the rows"]
    publish_table("speed.md", "scale", format_markdown(header, rows), write)
