"""Several predictors and polynomials."""

from functools import partial

import numpy as np

import fastlinreg as flr

from .cases import BenchmarkCase, Call, Data, Target, format_power, generate_points


def generate_matrix(rows: int, predictors: int) -> Data:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, predictors))
    y, design = rng.normal(X.sum(axis=1)), np.c_[np.ones(rows), X]
    expected = np.linalg.solve(design.T @ design, design.T @ y)[1:]
    return Data(X=X, y=y, design=design, expected=expected, expected_by_name={})


def generate_polynomial(rows: int) -> Data:
    d = generate_points(rows)
    d.expected = np.polynomial.Polynomial.fit(d.x, d.y, 3).convert().coef
    return d


def prepare_polars_ds(d: Data) -> Call:
    import polars as pl
    from polars_ds import lin_reg

    frame = pl.DataFrame(np.asfortranarray(d.X), orient="row").with_columns(y=d.y)
    query = lin_reg(*frame.columns[:-1], target="y", add_bias=True)
    return lambda: frame.select(query).item().to_numpy()[:-1]


MULTIPLE = {
    "fastlinreg": lambda d: lambda: flr.fit_multiple(d.X, d.y).coefficients[1:],
    "lstsq": lambda d: lambda: np.linalg.lstsq(d.design, d.y, None)[0][1:],
    "polars-ds": prepare_polars_ds,
}
CUBIC = {
    "fastlinreg": lambda d: lambda: flr.fit_polynomial(d.x, d.y, 3).coefficients,
    "np.polyfit": lambda d: lambda: np.polyfit(d.x, d.y, 3)[::-1],
}
BENCHMARK_CASES = [
    *(
        BenchmarkCase(
            "multiple",
            f"{format_power(rows)} rows, {p} predictors",
            partial(generate_matrix, rows, p),
            MULTIPLE,
            [Target(["lstsq"], speedup_target), Target(["polars-ds"], 1.5 if rows > 100 else 1)],
        )
        for rows, p, speedup_target in (
            (2 * 10**6, 3, 10),
            (2 * 10**6, 10, 10),
            (4 * 10**5, 50, 5),
            (100, 3, 1),
        )
    ),
    *(
        BenchmarkCase(
            "multiple",
            f"cubic, {format_power(n)} points",
            partial(generate_polynomial, n),
            CUBIC,
            [Target(["np.polyfit"], speedup_target)],
        )
        for n, speedup_target in ((3 * 10**6, 30), (100, 1))
    ),
]
