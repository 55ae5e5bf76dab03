"""More threads than cores, and a busy Python thread in the same process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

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

BUSY = "beside a busy thread"


@contextmanager
def keep_interpreter_busy(implementation: str) -> Iterator[None]:
    stop = threading.Event()

    def spin() -> None:
        while implementation == BUSY and not stop.is_set():
            sum(range(100))

    (thread := threading.Thread(target=spin)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def generate_work(select_rows: Callable[[Data], np.ndarray | slice]) -> Data:
    d = generate_points(10**7)
    d.keys, d.context = np.random.default_rng(0).integers(0, 10**4, len(d.x)), keep_interpreter_busy
    d.expected = compute_reference_slope(d.x[select_rows(d)], d.y[select_rows(d)])
    return d


def prepare_threads(threads: int, d: Data) -> Call:
    return lambda: flr.fit(d.x, d.y, threads=threads).slope


# The call, and the rows of the slope that it returns.
WORK = {
    "one line": (lambda d: flr.fit(d.x, d.y).slope, lambda d: slice(None)),
    "axis": (
        lambda d: flr.fit(d.x[:100], d.y.reshape(-1, 100), axis=1).slope[0],
        lambda d: slice(100),
    ),
    "groups": (lambda d: flr.fit_groups(d.x, d.y, d.keys).slope[0], lambda d: d.keys == 0),
    "windows": (
        lambda d: flr.fit_rolling(d.x, d.y, 100, fields="slope").slope[-1],
        lambda d: slice(-100, None),
    ),
}
BENCHMARK_CASES = [
    *(
        BenchmarkCase(
            "threads",
            f"{format_power(n)} points, by thread count",
            partial(generate_points, n),
            {f"threads={count}": partial(prepare_threads, count) for count in (2, 16)},
            [Target(["threads=2"], 1 / 1.2, "threads=16")],
        )
        for n in (3 * 10**5, 10**7)
    ),
    *(
        BenchmarkCase(
            "threads",
            f"1e7 rows, {name}",
            partial(generate_work, select_rows),
            dict.fromkeys(("idle", BUSY), partial(partial, call)),
            [Target(["idle"], 1 / 2.5, BUSY, 0.05)],
        )
        for name, (call, select_rows) in WORK.items()
    ),
]
