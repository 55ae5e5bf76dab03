"""Cells for the functions and methods, by container, dtype, layout and option."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import statsmodels.api as sm
import xarray as xr
from numpy.polynomial import polynomial
from scipy import signal, special, stats

import fastlinreg as flr

from . import batched
from .cases import Call, Data
from .inference import fit_with_statsmodels

_SLOW_PEER_ROWS = 10**6  # Past this, Python objects and statsmodels take minutes or all the memory.

Cell = tuple[str, Call, dict[str, Call]]


def list_line_peers(
    x: Any, y: Any, filter_rows: Callable[..., Any] = lambda *columns: columns
) -> dict[str, Call]:
    """The peers start from the same containers. `filter_rows` drops the missing values."""

    def in_polars() -> float:
        frame = pl.DataFrame({"x": x, "y": y}, nan_to_null=has_missing).cast(pl.Float64)
        return (
            (frame.drop_nulls() if has_missing else frame)
            .select(pl.cov("x", "y") / pl.var("x"))
            .item()
        )

    def arrays() -> Any:
        return filter_rows(np.asarray(x, float), np.asarray(y, float))

    has_missing = filter_rows is drop_missing
    peers = {"SciPy": lambda: stats.linregress(*arrays())[0]}
    if len(y) < _SLOW_PEER_ROWS:
        peers["np.polyfit"] = lambda: np.polyfit(*arrays(), 1)[0]
    if isinstance(y, list | pd.Series | pl.Series | pa.Array | pa.ChunkedArray) or (
        type(y) is np.ndarray and y.dtype.isnative and y.dtype.char != "e"
    ):
        peers["polars"] = in_polars
    return peers


def drop_missing(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x[is_valid := ~np.isnan(y)], y[is_valid]


def prepare_fit(*arguments: Any, **options: Any) -> Call:
    return lambda: flr.fit(*arguments, **options).slope


def iterate_line_cells(d: Data) -> Iterator[Cell]:
    n, w = len(d.x), np.random.default_rng(1).uniform(0.1, 2, len(d.x))
    forms = {"NumPy": np.asarray, "pandas": pd.Series, "polars": pl.Series, "Arrow": pa.array}
    forms |= {
        "Arrow, 7 chunks": lambda v: pa.chunked_array(np.array_split(v, 7)),
        "xarray": xr.DataArray,
    }
    forms |= {"strided": lambda v: np.repeat(v, 3)[::3], "reversed": np.flip}
    forms |= {
        f"dtype {t}": lambda v, t=t: (v * 99).astype(t) for t in ("f4", "f2", "i2", "i8", ">f8")
    }
    for name, create in (
        forms | ({"list": np.ndarray.tolist} if n < _SLOW_PEER_ROWS else {})
    ).items():
        x, y = create(d.x), create(d.y)
        yield f"fit, {name}", prepare_fit(x, y), list_line_peers(x, y)
    with_missing = np.where(w > 1.9, np.nan, d.y)
    for name, create in {
        "NaN": np.asarray,
        "pandas nullable": lambda v: pd.Series(v, dtype="Float64"),
        "polars nulls": partial(pl.Series, nan_to_null=True),
        "Arrow nulls": partial(pa.array, from_pandas=True),
    }.items():
        x, y = create(d.x), create(with_missing)
        yield (
            f"fit, missing as {name}",
            prepare_fit(x, y, nan_policy="omit"),
            list_line_peers(x, y, drop_missing),
        )
    masked = np.ma.masked_invalid(with_missing)
    yield "fit, masked", prepare_fit(d.x, masked), list_line_peers(d.x, with_missing, drop_missing)
    yield "fit, x=None", prepare_fit(None, d.y), list_line_peers(np.arange(n), d.y)
    dates = pd.Series((d.x * 1e6).astype("M8[s]")).dt.tz_localize("UTC")
    yield (
        "fit, pandas dates",
        prepare_fit(dates, d.y),
        {"np.polyfit": lambda: np.polyfit(dates.array.asi8, d.y, 1)[0]},
    )
    table = pd.DataFrame({"x": d.x, "y": d.y})
    yield (
        "fit, data=",
        prepare_fit("x", "y", data=table),
        {"pandas": lambda: table["x"].cov(table["y"]) / table["x"].var()},
    )
    yield (
        "fit, weights",
        prepare_fit(d.x, d.y, weights=w),
        {"np.polyfit": lambda: np.polyfit(d.x, d.y, 1, w=w**0.5)[0]},
    )
    yield (
        "fit, sigma",
        prepare_fit(d.x, d.y, sigma=w),
        {"np.polyfit": lambda: np.polyfit(d.x, d.y, 1, w=1 / w)[0]},
    )
    yield (
        "fit, no intercept",
        prepare_fit(d.x, d.y, intercept=False),
        {"lstsq": lambda: np.linalg.lstsq(d.x[:, None], d.y, None)[0][0]},
    )
    yield (
        "linregress",
        lambda: flr.linregress(d.x, d.y)[0],
        {"SciPy": lambda: stats.linregress(d.x, d.y)[0]},
    )
    chunks = list(zip(np.array_split(d.x, 3), np.array_split(d.y, 3)))
    joined = {"np.polyfit": lambda: np.polyfit(*map(np.concatenate, zip(*chunks)), 1)[0]}
    yield "fit_chunks, 3 chunks", lambda: flr.fit_chunks(chunks).slope, joined


def iterate_batched_cells(d: Data) -> Iterator[Cell]:
    rows = max(5, round(len(d.x) ** 0.4))
    x, y = d.x[:rows], d.y[: len(d.y) // rows * rows].reshape(rows, -1)
    for name, container in {
        "C order": y,
        "F order": np.asfortranarray(y),
        "float32": y.astype("f4"),
        "DataFrame": pd.DataFrame(y),
    }.items():
        yield (
            f"fit on an axis, {name}",
            prepare_fit(x, container, axis=0),
            {"np.polyfit": lambda container=container: np.polyfit(x, container, 1)[0]},
        )
    cube = xr.DataArray(y, {"t": x}, ["t", "s"])
    yield (
        "fit_xarray",
        lambda: flr.fit_xarray(cube, "t").slope.values,
        {"xarray": lambda: cube.polyfit("t", 1).polyfit_coefficients.values[0]},
    )

    count = round(len(d.x) ** 0.45)
    codes = np.random.default_rng(2).permutation(np.arange(len(d.x)) % count)
    text = pa.array([f"k{i:05}" for i in range(count)]).take(codes)
    keys = {
        "integers": codes,
        "sparse integers": codes * 10**10,
        "pandas text": text.to_pandas(),
        "polars text": pl.Series(text),
    }
    keys["pandas category"] = keys["pandas text"].astype("category")
    for name, by in keys.items():
        container = Data(
            x=d.x,
            y=d.y,
            keys=codes if name == "pandas category" else text if "text" in name else by,
        )
        peers = {peer: batched.BY_GROUP[peer](container) for peer in batched.ENGINES}
        yield f"fit_groups, {name}", lambda by=by: flr.fit_groups(d.x, d.y, by).slope[-2:], peers

    for window in (7, max(9, len(d.x) // 50)):
        container = Data(x=d.x, y=d.y, x_argument=d.x, window=window)
        peers = {name: peer(container) for name, peer in batched.ROLLING.items()}
        yield (
            f"fit_rolling, {'short' if window == 7 else 'long'} window",
            batched.prepare_fastlinreg_rolling(container),
            peers,
        )
    steps = np.random.default_rng(3).integers(1, 9, len(d.x)).cumsum()
    times, row = steps.astype("M8[s]"), min(len(steps), 3000) - 1  # Later, pandas drifts.
    x_series, y_series = (pd.Series(v, times, float) for v in (steps, d.y))
    for name, window, over in (
        ("duration", pd.Timedelta(999, "s"), lambda s: s.rolling("999s")),
        ("expanding", None, pd.Series.expanding),
    ):
        peer = {
            "pandas": lambda over=over: (
                over(x_series).cov(y_series) / over(x_series).var()
            ).values[row]
        }
        yield (
            f"fit_rolling, {name}",
            lambda window=window: flr.fit_rolling(times, d.y, window, fields=["slope"]).slope[row],
            peer,
        )


def iterate_multiple_cells(d: Data) -> Iterator[Cell]:
    from polars_ds import lin_reg

    X = np.random.default_rng(4).normal(size=(len(d.x), 4))
    frame = pl.DataFrame(X, [*"abcd"], orient="row").with_columns(y=d.y)
    query = lin_reg(*"abcd", target="y", add_bias=True)
    for name, container in {
        "C order": X,
        "F order": np.asfortranarray(X),
        "pandas": pd.DataFrame(X),
        "polars": frame.drop("y"),
    }.items():
        peers = {"polars-ds": lambda: frame.select(query).item()[0]}
        if len(X) < _SLOW_PEER_ROWS:
            peers["lstsq"] = lambda container=container: np.linalg.lstsq(
                np.c_[container, np.ones(len(X))], d.y, None
            )[0][0]
        yield (
            f"fit_multiple, {name}",
            lambda container=container: flr.fit_multiple(container, d.y).coefficients[1],
            peers,
        )
    for degree in (2, 6):
        peer = {"np.polyfit": lambda degree=degree: np.polyfit(d.x, d.y, degree)[-1]}
        yield (
            f"fit_polynomial, degree {degree}",
            lambda degree=degree: flr.fit_polynomial(d.x, d.y, degree).intercept,
            peer,
        )


def iterate_method_cells(d: Data) -> Iterator[Cell]:
    line, cubic = flr.fit(d.x, d.y), flr.fit_polynomial(d.x, d.y, 3)
    pair, powers = [line.intercept, line.slope], cubic.coefficients
    yield "predict", partial(line.predict, d.x), {"polyval": partial(polynomial.polyval, d.x, pair)}
    yield (
        "predict, cubic",
        partial(cubic.predict, d.x),
        {"polyval": partial(polynomial.polyval, d.x, powers)},
    )
    yield (
        "residuals",
        partial(line.residuals, d.x, d.y),
        {"polyval": lambda: d.y - polynomial.polyval(d.x, pair)},
    )
    if len(d.x) > _SLOW_PEER_ROWS:
        fits = flr.fit(None, d.y[: len(d.y) // 10 * 10].reshape(10, -1), axis=0)
        peer = {"scipy.special": lambda: 2 * special.stdtr(8, -abs(fits.slope / fits.slope_stderr))}
        yield "p_value of series of 10", lambda: fits.p_value, peer
        return
    model = sm.OLS(d.y, design := sm.add_constant(d.x)).fit()
    for name, observed in (("confidence_band", False), ("prediction_interval", True)):
        peer = {"statsmodels": lambda obs=observed: model.get_prediction(design).conf_int(obs).T}
        yield name, partial(getattr(line, name), d.x), peer
    yield (
        "confidence_interval",
        lambda: line.confidence_interval().slope,
        {"statsmodels": lambda: model.conf_int()[1]},
    )
    yield (
        "summary",
        lambda: "slope" in line.summary(),
        {"statsmodels": lambda: "x1" in str(model.summary())},
    )
    keys = np.arange(len(d.x)) % 9
    for cov_type, options, settings in (
        ("HC3", {}, {}),
        ("HAC", {"max_lags": 3}, {"maxlags": 3, "use_correction": True}),
        ("cluster", {"clusters": keys}, {"groups": keys}),
    ):
        robust = partial(flr.fit, d.x, d.y, cov_type=cov_type, **options)
        peer = {"statsmodels": partial(fit_with_statsmodels, d.x, d.y, cov_type, **settings)}
        yield f"fit, {cov_type} errors", lambda robust=robust: robust().slope_stderr, peer
    yield "detrend", partial(flr.detrend, None, d.y), {"SciPy": partial(signal.detrend, d.y)}
    pairs = list(zip(d.x.tolist(), d.y.tolist()))
    yield (
        "one-point update",
        partial(update_pointwise, flr.Accumulator, pairs),
        {"Welford in Python": partial(update_pointwise, Welford, pairs)},
    )
    start = dt.datetime(2027, 1, 1)
    dated = [(start + dt.timedelta(seconds=round(x * 1e3)), y) for x, y in pairs]
    yield (
        "one-point update, datetime",
        partial(update_pointwise, flr.Accumulator, dated),
        {
            "Welford in Python": lambda: update_pointwise(
                Welford, ((t.timestamp(), y) for t, y in dated)
            )
        },
    )


class Welford:
    """The running covariance that online-learning libraries keep, with no checks and no lock."""

    n = x = y = xx = xy = yy = 0.0

    def update(self, x: float, y: float) -> None:
        self.n += 1
        dx, dy = x - self.x, y - self.y
        self.x += dx / self.n
        self.y += dy / self.n
        self.xx += dx * (x - self.x)
        self.xy += dx * (y - self.y)
        self.yy += dy * (y - self.y)

    def result(self) -> Data:
        return Data(slope=self.xy / self.xx)


def update_pointwise(create: Any, pairs: Iterable[tuple[Any, float]]) -> float:
    total = create()
    for x, y in pairs:
        total.update(x, y)
    return total.result().slope


CELL_FAMILIES = (
    iterate_line_cells,
    iterate_batched_cells,
    iterate_multiple_cells,
    iterate_method_cells,
)
