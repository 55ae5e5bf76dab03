"""Cells for every model × mode × container, with and without weights and missing values.

`lstsq` starts from the same container. The polars plugins always get one frame that is ready.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import polars_ds
import polars_ols
import pyarrow as pa

import fastlinreg as flr

from .cases import Call, Data
from .sweep_cells import Cell

PREDICTORS = {"line": "a", "3 predictors": ["a", "b", "c"], "quadratic": "a"}
CONTAINERS = {
    "NumPy": dict,
    "pandas": pd.DataFrame,
    "polars": partial(pl.DataFrame, nan_to_null=True),
    "Arrow": lambda columns: pa.table(
        {k: pa.array(v, from_pandas=True) for k, v in columns.items()}
    ),
}
_WINDOW, _CHUNK_COUNT = 17, 3


class Problem:
    """Every call returns the first slope of the last fit."""

    def __init__(self, d: Data, model: str, has_weights: bool, has_missing: bool) -> None:
        rng, n = np.random.default_rng(5), len(d.x)
        self.columns = {"a": d.x, "b": rng.normal(size=n), "c": rng.normal(size=n), "y": d.y.copy()}
        self.columns["w"] = rng.uniform(0.1, 2, n)
        self.columns["k"] = rng.permutation(np.arange(n) % max(2, round(n**0.45 / 2)))
        self.columns["y"][3:-_WINDOW:19] = np.nan if has_missing else 0.0
        self.model, self.x, self.has_missing = model, PREDICTORS[model], has_missing
        self.weights, self.frame = "w" if has_weights else None, CONTAINERS["polars"](self.columns)
        self.options = {"nan_policy": "omit" if has_missing else "raise"}
        self.options |= {"degree": 2} if model == "quadratic" else {}
        self.terms = list(map(pl.col, self.x))
        self.terms += [(pl.col("a") ** 2).alias("a2")] * (model == "quadratic")
        fits = {"line": flr.fit, "quadratic": flr.fit_polynomial}
        self.fit = fits.get(model, flr.fit_multiple)

    def get_slope(self, fit: flr.LineFit | flr.LinearFit) -> float:
        return np.ravel(fit.slope if self.model == "line" else fit.coefficients[..., 1])[-1]

    def create_tables(self, mode: str, container: str) -> list[Any]:
        count = _CHUNK_COUNT if mode == "chunks" else 1
        parts = zip(*(np.array_split(values, count) for values in self.columns.values()))
        return [CONTAINERS[container](dict(zip(self.columns, part))) for part in parts]

    def prepare_fit(self, mode: str, tables: list[Any]) -> Call:
        options = self.options | {"weights": self.weights}
        if mode == "chunks":
            return lambda: self.get_slope(flr.fit_chunks(tables, x=self.x, y="y", **options))
        call = {
            "whole": self.fit,
            "groups": partial(flr.fit_groups, by="k"),
            "windows": partial(
                flr.fit_rolling,
                window=_WINDOW,
                fields="slope" if self.model == "line" else "coefficients",
            ),
        }[mode]
        return lambda: self.get_slope(call(self.x, "y", data=tables[0], **options))

    def solve_with_lstsq(self, tables: list[Any]) -> float:
        columns = {}
        for name in [*self.x, "y", *(self.weights or ())]:
            parts = [np.asarray(table[name]) for table in tables]
            columns[name] = np.concatenate(parts) if parts[1:] else parts[0]
        y = columns["y"]
        terms = [columns[name] for name in self.x] + [columns["a"] ** 2] * (
            self.model == "quadratic"
        )
        design = np.column_stack([*terms, np.ones(len(y))])
        if self.weights:
            roots = np.sqrt(columns["w"])
            design, y = design * roots[:, None], (y.T * roots).T
        if self.has_missing:
            rows = ~np.isnan(y if y.ndim == 1 else y[:, 0])
            design, y = design[rows], y[rows]
        return np.ravel(np.linalg.lstsq(design, y, None)[0][0])[-1]

    def list_peers(self, mode: str) -> dict[str, Call]:
        def get_frame() -> pl.DataFrame:
            return self.frame.drop_nulls("y") if self.has_missing else self.frame

        settings = {"sample_weights": self.weights, "add_intercept": True, "mode": "coefficients"}
        if mode == "windows":
            rolling = polars_ols.RollingKwargs(window_size=_WINDOW)
            query = polars_ols.compute_rolling_least_squares(
                "y", *self.terms, **settings, rolling_kwargs=rolling
            )
            peers = {"polars-ols": lambda: get_frame().select(query).to_series()[-1]["a"]}
            other = polars_ds.rolling_lin_reg(
                *self.terms, target="y", window_size=_WINDOW, add_bias=True
            )
            if not self.weights:
                peers["polars-ds"] = lambda: get_frame().select(other).to_series()[-1]["coeffs"][0]
            return peers
        name, query = "polars-ds", polars_ds.lin_reg(*self.terms, target="y", add_bias=True)
        if self.weights:  # The weighted fit of polars-ds fails with polars 2.
            name, query = (
                "polars-ols",
                polars_ols.compute_least_squares("y", *self.terms, **settings),
            )

        def fit_in_polars() -> float:
            frame = get_frame()
            frame = (
                frame.group_by("k").agg(s=query).sort("k")
                if mode == "groups"
                else frame.select(s=query)
            )
            last = frame["s"][-1]
            while isinstance(last, pl.Series):
                last = last[0]
            return last["a"] if self.weights else last

        return {name: fit_in_polars}

    def create_axis_cell(self, container: str) -> tuple[Call, dict[str, Call]]:
        """All series lack the same rows, which lets `lstsq` solve them in one call."""
        rows = max(9, round(len(self.frame) ** 0.4))
        columns = {name: values[:rows] for name, values in self.columns.items()}
        y = np.nan_to_num(self.columns["y"][: len(self.frame) // rows * rows]).reshape(rows, -1)
        y[3] = np.nan if self.has_missing else y[3]
        x = columns["a"] if self.x == "a" else np.column_stack([columns[name] for name in self.x])
        response = pd.DataFrame(y) if container == "pandas" else y
        options = self.options | {"axis": 0, "weights": columns.get(self.weights)}
        return lambda: self.get_slope(self.fit(x, response, **options)), {
            "lstsq": partial(self.solve_with_lstsq, [columns | {"y": response}])
        }


def iterate_model_cells(d: Data) -> Iterator[Cell]:
    for model, has_weights, has_missing in product(PREDICTORS, (False, True), (False, True)):
        problem = Problem(d, model, has_weights, has_missing)
        suffix = ", weights" * has_weights + ", missing" * has_missing
        for mode in ("whole", "groups", "windows", "chunks"):
            peers = problem.list_peers(mode)
            for container in CONTAINERS:
                tables = problem.create_tables(mode, container)
                lstsq = {"lstsq": partial(problem.solve_with_lstsq, tables)}
                cell_peers = peers | lstsq if mode in ("whole", "chunks") else peers
                yield (
                    f"{model}, {mode}, {container}{suffix}",
                    problem.prepare_fit(mode, tables),
                    cell_peers,
                )
        for container in ("NumPy", "pandas"):
            yield f"{model}, axis, {container}{suffix}", *problem.create_axis_cell(container)
