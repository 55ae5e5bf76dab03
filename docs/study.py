"""How the number of points and the noise decide the slope's error. Draws images/study.png."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fastlinreg as flr

SLOPE, X_RANGE, CHUNK_ROWS = 3, 10, 10**6
CASES = (100, 3), (1_000, 3), (10_000, 3), (100, 10)


def draw_points(rng: np.random.Generator, n: int, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    x = rng.uniform(0, X_RANGE, n)
    return x, SLOPE * x + rng.normal(0, sigma, n)


def slope_error(rng: np.random.Generator, n: int, sigma: float) -> float:
    """The root mean square of 100 fits, or of fewer where they are large."""

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, n, CHUNK_ROWS):
            yield draw_points(rng, min(CHUNK_ROWS, n - start), sigma)

    errors = [flr.fit_chunks(chunks()).slope - SLOPE for _ in range(min(100, 10**9 // n))]
    return math.hypot(*errors) / math.sqrt(len(errors))


def theory(n: int, sigma: float) -> float:
    return sigma / (X_RANGE / math.sqrt(12) * math.sqrt(n))


def study(largest_power: int = 8) -> Figure:
    rng, figure = np.random.default_rng(0), Figure((10, 6.5), layout="constrained")
    axes = figure.subplot_mosaic("abcd;eeee")
    for name, (n, sigma) in zip("abcd", CASES):
        x, y = draw_points(rng, n, sigma)
        line = flr.fit(x, y)
        title = f"n = {n:,}, σ = {sigma}\nslope {line.slope:.2f} ± {line.slope_stderr:.2f}"
        line.plot(x, y, axes[name]).set(title=title, xlabel="x", ylim=(-25, 55))
    sizes, ax = [10**power for power in range(2, largest_power + 1)], axes["e"]
    for sigma, colour in ((10, "C1"), (3, "C0")):
        errors = [slope_error(rng, n, sigma) for n in sizes]
        ax.loglog(sizes, errors, "o", color=colour, label=f"measured, σ = {sigma}")
        expected = [theory(n, sigma) for n in sizes]
        ax.loglog(sizes, expected, color=colour, label=f"σ / (sd(x)·√n), σ = {sigma}")
    ax.set(xlabel="points, n", ylabel="slope's error (RMS)")
    ax.legend()
    return figure


if __name__ == "__main__":
    study().savefig(Path(__file__).parent / "images" / "study.png", dpi=90)
