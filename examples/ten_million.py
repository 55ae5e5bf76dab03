"""Fit a line to ten million noisy readings, with Unix times as x."""

import time

import numpy as np

import fastlinreg as flr

rng = np.random.default_rng(0)
x = 1.7e9 + np.arange(10_000_000) / 1000
y = 20 + 0.003 * (x - x[0]) + rng.normal(size=x.size)

flr.fit(x, y)  # The first call compiles the kernels, or loads them from the cache.
start = time.perf_counter()
line = flr.fit(x, y)
seconds = time.perf_counter() - start

print(line.summary())
print(f"{line.n:,} points in {seconds * 1000:.1f} ms; the true slope is 0.003")
