"""The first call of each feature with an empty cache: `python -m benchmarks.cold_start`."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from .doc_tables import create_parser, format_duration, format_markdown, publish_table

SETUP = (
    "import numpy as np, fastlinreg as flr; x = np.arange(1e5); y = 3 * x; t = x.astype('M8[s]')"
)
CALLS = {
    "`fit`": "round(flr.fit(x, y + np.sin(x)).slope, 6)",
    "`fit` of an exact line, which also compiles the refinement": "flr.fit(x, y).slope",
    "`fit` with dates, weights, omit": "flr.fit(t, y, weights=x, nan_policy='omit').slope",
    "`fit` along an axis": "flr.fit(x[:100], y.reshape(-1, 100), axis=1).slope[-1]",
    "`fit_groups` with dates and weights": "flr.fit_groups(t, y, x % 7, weights=x).slope[-1]",
    "`fit_rolling` with dates and weights": "flr.fit_rolling(t, y, 20, weights=x).slope[-1]",
    "`fit_multiple`": "flr.fit_multiple(np.c_[x, x % 7], y).coefficients[1]",
    "`fit_polynomial` with weights": "flr.fit_polynomial(x, y, 3, weights=x).coefficients[1]",
}


def time_first_call(call: str) -> float:
    with TemporaryDirectory() as cache:
        start, command = time.perf_counter(), [sys.executable, "-c", f"{SETUP}; print({call})"]
        expected = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
        assert float(expected) == 3
        return time.perf_counter() - start


if __name__ == "__main__":
    write = create_parser(__doc__).parse_args().write
    rows = [[name, format_duration(time_first_call(call))] for name, call in CALLS.items()]
    publish_table("speed.md", "cold", format_markdown(["First call", "Whole process"], rows), write)
