"""Data on which float64 formulas lose their digits."""

import numpy as np
import pandas as pd

EXAMPLE_X, EXAMPLE_Y = np.arange(6), np.array([1.0, 3, 4, 8, 9, 11])


def _insert_outlier(x, y, index):
    x[index], y[index] = 1e9, -1e9
    return x, y


ILL_CONDITIONED_CASES = {
    "plain": lambda x, e: (x, 3 * x + 1 + e),
    "offset in x": lambda x, e: (x + 1e12, 3 * x + e),
    "offset in y": lambda x, e: (x, 3 * x + e + 1e12),
    "offset in both": lambda x, e: (x - 1e12, 3 * x + e + 1e12),
    "Unix times": lambda x, e: (1.7e9 + np.sort(x) * 100, 20 + np.sort(x) + e),
    "float32": lambda x, e: ((x + 1000).astype("f4"), (3 * x + e).astype("f4")),
    "outlier first": lambda x, e: _insert_outlier(x, 3 * x + e, 0),
    "outlier last": lambda x, e: _insert_outlier(x, 3 * x + e, -1),
    "heavy tails": lambda x, e: (np.tan(x), 2 * np.tan(x) + 1 / e),
    "huge": lambda x, e: (x * 1e99, (3 * x + e) * 1e99),
    "tiny": lambda x, e: (x * 1e-100, (3 * x + e) * 1e-100),
    "tiny x, huge y": lambda x, e: (x * 1e-100, (3 * x + e) * 1e99),
    "noise 1e-9": lambda x, e: (x, 3 * x + 1 + 1e-8 * e),
}


def generate_ill_conditioned_data(name, n, seed=0):
    rng = np.random.default_rng(seed)
    return ILL_CONDITIONED_CASES[name](rng.uniform(0, 10, n), rng.normal(size=n))


EXAMPLE_KEYS = list("aaabbb")
EXAMPLE_TABLE = pd.DataFrame({"a": [1, 2, 3, 4, 5, 7], "c": [2, 1, 5, 3, 8, 4]})
