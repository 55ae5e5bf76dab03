"""A case is one piece of work, the implementations that do it, and the target ratios."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

Data = SimpleNamespace
Call = Callable[[], Any]


@dataclass(frozen=True)
class Target:
    """`candidate` is to be `speedup` times as fast as the fastest of `peers`. None only reports."""

    peers: Sequence[str]
    speedup: float | None
    candidate: str = "fastlinreg"
    allowance: float = 0  # Seconds that the candidate may take beyond that.
    max_seconds: float | None = None  # For a target without peers.


@dataclass(frozen=True, eq=False)
class BenchmarkCase:
    """An implementation takes the data, prepares its input, and returns the call to time.

    The call returns slopes, which must match `data.expected` or its `expected_by_name`.
    """

    section: str
    name: str
    create: Callable[[], Data]
    implementations: dict[str, Callable[[Data], Callable[[], Any]]]
    targets: Sequence[Target] = ()
    largest: bool = False


@lru_cache(maxsize=1)
def get_case_data(benchmark_case: BenchmarkCase) -> Data:
    return benchmark_case.create()


def compute_reference_slope(x: np.ndarray, y: np.ndarray, w: Any = None) -> float:
    """Two passes in float64: independent of the package, and enough for well-scaled data."""
    u, v = (values - np.average(values, weights=w) for values in (x, y))
    return np.average(u * v, weights=w) / np.average(u * u, weights=w)


def generate_points(n: int) -> Data:
    rng = np.random.default_rng(n)
    x = rng.uniform(0, 10, n)
    y = rng.normal(3 * x + 1, 3)
    return Data(x=x, y=y, expected=compute_reference_slope(x, y), expected_by_name={})


def format_power(n: int) -> str:
    return f"{n:.0e}".replace("e+0", "e").replace("e+", "e")
