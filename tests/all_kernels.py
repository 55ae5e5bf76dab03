"""Calls that between them reach every kernel, with known answers. For use in subprocesses."""

import numpy as np

import fastlinreg as flr


def run_all_kernels(n, allocate=np.asarray, dtype="f8"):
    """`allocate` copies each input array to the memory that the test chooses."""
    rows = np.arange(n)
    x, y = allocate((rows % 11).astype(dtype)), allocate((rows % 11 * 2 + 1).astype(dtype))
    masked, w = np.ma.array(y, mask=allocate(rows == 1), copy=False), allocate(rows % 3 + 1.0)
    table = allocate(np.stack([y] * 11, axis=1))
    lines = [
        flr.fit(x, y),
        flr.fit(x[::-1], masked[::-1], weights=w),
        flr.fit(x, table, axis=0),
        flr.fit(x, allocate(table.T.copy()), axis=1),
        flr.fit_groups(x, y, allocate(rows // 4 * 2)),
        flr.fit_groups(x, y, allocate(np.array(["odd", "even"], "S")[rows % 2])),
    ]
    assert all(np.nanmin(line.slope) == np.nanmax(line.slope) == 2 for line in lines)
    assert set(flr.fit_rolling(x, y, 3).slope[2:]) == {2}
    times = allocate(rows.astype("M8[s]"))
    assert set(flr.fit_rolling(times, allocate(2.0 * rows), np.timedelta64(3, "s")).slope[1:]) == {
        2
    }
    assert not lines[0].residuals(x, y).round(9).any()
    assert flr.fit_polynomial(x, masked, 2).coefficients.tolist() == [1, 2, 0]
    X = allocate(np.stack([x, x * x], axis=1))
    assert flr.fit_multiple(X, y).coefficients.tolist() == [1, 2, 0]
    assert flr.fit_multiple(X, table[:, :5], cov_type="HAC").stderr.max() == 0
    assert flr.fit(x, y, cov_type="cluster", clusters=allocate(rows % 3)).slope_stderr == 0
    assert flr.fit_rolling(x, y, halflife=4, by=allocate(rows % 2)).slope[-1] == 2
    assert flr.fit_rolling(x, y, max(2, n // 2), min_periods=2).slope[-1] == 2
    assert flr.Accumulator().update(x, y).update(x, y).result().slope == 2
