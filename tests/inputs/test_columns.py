"""Data as users hold it gives the answer of clean data, or an error that names the cause."""

import array
import datetime as dt
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg.inputs.adapters import convert_column
from tests.datasets import EXAMPLE_X, EXAMPLE_Y, generate_ill_conditioned_data
from tests.oracle import assert_line, fit_exact_line

DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "g", ">f8", ">i4", "O"]


def copy_unaligned(values):
    moved = np.zeros(values.nbytes + 1, "u1")[1:].view(values.dtype)
    moved[:] = values
    return moved


def create_chunked_array(values, **options):
    parts = values[:3], values[:0], values[3:]
    return pa.chunked_array([pa.array(part, **options) for part in parts])


CONTAINERS = {
    "list": np.ndarray.tolist,
    "tuple of scalars": tuple,
    "array.array": lambda v: array.array("d", v),
    "Decimal": lambda v: [Decimal(item) for item in v.tolist()],
    "Fraction": lambda v: [Fraction(item) for item in v.tolist()],
    "strided": lambda v: np.stack([v, v, v], 1)[:, 1],
    "reversed": lambda v: v[::-1].copy()[::-1],
    "unaligned": copy_unaligned,
    "read-only": lambda v: np.frombuffer(v.tobytes()),
    "column": lambda v: v[:, None],
    "nested list": lambda v: v[:, None].tolist(),
    "unmasked": np.ma.array,
    "pandas": pd.Series,
    "pandas index": pd.Index,
    "pandas frame": pd.DataFrame,
    "pandas nullable": lambda v: pd.Series(v, dtype="Float64"),
    "pandas Arrow": lambda v: pd.Series(v, dtype="float64[pyarrow]"),
    "pandas category": lambda v: pd.Series(v, dtype="category"),
    "pandas sparse": lambda v: pd.Series(v, dtype="Sparse[float]"),
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"a": v}),
    "polars chunks": lambda v: pl.concat([pl.Series(v[:3]), pl.Series(v[3:])], rechunk=False),
    "Arrow": pa.array,
    "Arrow slice": lambda v: pa.array(np.r_[9, 9, 9, v, 9])[3:-1],
    "Arrow chunks": create_chunked_array,
    "Arrow dictionary": lambda v: pa.array(v).dictionary_encode(),
    "xarray": xr.DataArray,
}
WITH_NULLS = {
    "list": list,
    "objects": lambda v: np.array(v, object),
    "NaN": lambda v: np.array(v, float),
    "pd.NA": lambda v: [pd.NA if item is None else item for item in v],
    "pandas nullable": lambda v: pd.Series(v, dtype="Int64"),
    "pandas Arrow": lambda v: pd.Series(v, dtype="int16[pyarrow]"),
    "polars": pl.Series,
    "polars float": lambda v: pl.Series(v, dtype=pl.Float32),
    "polars decimal": lambda v: pl.Series(v).cast(pl.Decimal(20, 2)),
    "Arrow": lambda v: pa.array([0, None, 0, *v])[3:],
    "Arrow chunks": lambda v: create_chunked_array(v, type=pa.int32()),
    "Arrow decimal": lambda v: pa.array(v, pa.decimal128(12, 2)),
}
DAYS = np.datetime64("2024-03-28") + EXAMPLE_X
TIMES = DAYS.astype("M8[us]").tolist()
DATES = {unit: DAYS.astype(f"M8[{unit}]") for unit in ("D", "h", "15m", "s", "ms", "us", "ns")} | {
    "swapped": DAYS.astype(">M8[s]"),
    "date": DAYS.tolist(),
    "datetime": TIMES,
    "aware": [t.replace(hour=2, tzinfo=dt.timezone(dt.timedelta(hours=2))) for t in TIMES],
    "Timestamp": list(pd.to_datetime(DAYS)),
    "index": pd.DatetimeIndex(DAYS),
    "across a clock change": pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"),
    "periods": pd.period_range("2024-03-28", periods=6, freq="D"),
    "polars date": pl.Series(DAYS),
    "polars zone": pl.Series(TIMES).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
    "Arrow date": pa.array(DAYS),
    "Arrow zone": pa.array(TIMES, pa.timestamp("ms", "Europe/Oslo")),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("step", [1, 3])
def test_dtypes(dtype, step, rng):
    x, y = rng.integers(0, 100, (2, 1100))
    typed = [np.repeat(v, step).astype(dtype)[::step] for v in (x, y)]
    assert_line(flr.fit(*typed), fit_exact_line(x, y))
    assert_line(flr.fit(x, y, weights=typed[0]), fit_exact_line(x, y, x))


@pytest.mark.parametrize("create", [np.array, list, pl.Series, pa.array, pd.array])
def test_booleans(create):
    assert flr.fit(create([False, True, True, False]), [1, 4, 6, 3]).slope == 3


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers(name):
    x, y = generate_ill_conditioned_data("Unix times", 100)
    assert flr.fit(*map(CONTAINERS[name], (x, y))).to_dict() == flr.fit(x, y).to_dict()


@pytest.mark.parametrize("name", ["list", "polars chunks", "Arrow chunks", "pandas nullable"])
def test_large_containers(name):
    x, y = generate_ill_conditioned_data("Unix times", 300_001)
    assert flr.fit(*map(CONTAINERS[name], (x, y))).to_dict() == flr.fit(x, y).to_dict()


@pytest.mark.parametrize("name", WITH_NULLS)
def test_nulls_follow_the_policy(name):
    y = WITH_NULLS[name]([1, 3, 4, 8, None, None])
    with pytest.raises(ValueError, match=r'^y has a missing.*position 4.*nan_policy="omit"'):
        flr.fit(EXAMPLE_X, y)
    assert flr.fit(EXAMPLE_X, y, nan_policy="omit").slope == 2.2
    assert np.isnan(flr.fit(EXAMPLE_X, y, nan_policy="propagate").slope)


@pytest.mark.parametrize("nan_policy", ["raise", "omit", "propagate"])
def test_masked_rows_are_excluded(nan_policy):
    x, y = (
        np.ma.array(EXAMPLE_X, mask=EXAMPLE_X == 4),
        np.ma.array([1, 3, 4, 8, np.nan, np.inf], mask=EXAMPLE_X == 5),
    )
    assert flr.fit(x, y, nan_policy=nan_policy).slope == 2.2
    sigma = np.ma.array([1, 1, 1, 1, -999, 0], mask=EXAMPLE_X > 3)
    assert flr.fit(EXAMPLE_X, EXAMPLE_Y, sigma=sigma, nan_policy=nan_policy).slope == 2.2


@pytest.mark.parametrize("name", DATES)
def test_dates(name):
    x, clean = DATES[name], flr.fit(DAYS.astype(int), EXAMPLE_Y)
    result = flr.fit(x, EXAMPLE_Y, time_unit="day")
    assert (result.slope, result.intercept) == (72 / 35, clean.intercept)
    assert result.intercept_stderr == pytest.approx(clean.intercept_stderr, rel=1e-15)
    assert flr.fit(x, EXAMPLE_Y).slope == 72 / (35 * 86400)
    assert result.predict(x) == pytest.approx(6 / 7 + 72 / 35 * EXAMPLE_X, rel=1e-14)
    assert result.predict(x[1]) == pytest.approx(102 / 35, rel=1e-14)


def test_months_nat_and_durations():
    months = np.datetime64("2024-01") + EXAMPLE_X
    assert flr.fit(months, EXAMPLE_Y).slope == flr.fit(months.astype("M8[D]"), EXAMPLE_Y).slope
    with pytest.raises(ValueError, match=r"^x has a missing.*position 2"):
        flr.fit(np.where(EXAMPLE_X == 2, np.datetime64("NaT", "D"), DAYS), EXAMPLE_Y)
    for x in (
        EXAMPLE_X.astype("m8[h]"),
        EXAMPLE_X.astype("m8[h]").tolist(),
        pd.to_timedelta(EXAMPLE_X, "h"),
    ):
        assert flr.fit(x, EXAMPLE_Y, time_unit="hour").slope == 72 / 35
    assert flr.fit(DAYS, EXAMPLE_Y, time_unit="year").slope == 72 * 365.25 / 35


@pytest.mark.parametrize("start", [2**53, -(2**63), 2**64 - 6, 10**25])
def test_large_integers(start):
    x = range(start, start + 6)
    for container in (x, list(x), np.array(list(x))):
        assert_line(flr.fit(container, EXAMPLE_Y), fit_exact_line(x, EXAMPLE_Y))
    assert flr.fit([*x, np.nan], [*EXAMPLE_Y, 0], nan_policy="omit").slope == 72 / 35


def test_no_x_memmap_and_one_sigma(tmp_path):
    np.save(tmp_path / "y.npy", EXAMPLE_Y)
    assert flr.fit(None, np.load(tmp_path / "y.npy", mmap_mode="r")).intercept == 6 / 7
    assert flr.fit(range(10, 0, -2), EXAMPLE_Y[:5]).slope == -1.05
    assert (
        flr.fit(EXAMPLE_X, EXAMPLE_Y, sigma=2).to_dict()
        == flr.fit(EXAMPLE_X, EXAMPLE_Y, sigma=[2] * 6).to_dict()
    )


def create_records(columns):
    return pd.DataFrame(columns).to_records()


@pytest.mark.parametrize(
    "create", [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, create_records]
)
def test_named_columns(create):
    data = create({"t": EXAMPLE_X, "v": EXAMPLE_Y, "w": [1, 1, 1, 1, 0, 0]})
    assert flr.fit("t", "v", weights="w", data=data).slope == 2.2
    with pytest.raises(ValueError, match=r"y='z' is not a column of data.*'t', 'v'"):
        flr.fit("t", "z", data=data)


@pytest.mark.parametrize(
    ("x", "y", "options", "error", "message"),
    [
        (
            EXAMPLE_X,
            EXAMPLE_Y[:5],
            {},
            ValueError,
            "x and y must have the same length, not 6 and 5",
        ),
        (
            EXAMPLE_X,
            EXAMPLE_Y,
            {"weights": [1, 2]},
            ValueError,
            "x and weights must have the same length",
        ),
        (np.ones((6, 2)), EXAMPLE_Y, {}, ValueError, "x must be one-dim.*axis=.*fit_multiple"),
        (1.0, 2.0, {}, ValueError, "y must be one-dimensional"),
        ([[1, 2], [3]], [1, 2], {}, ValueError, "x has rows of unequal lengths"),
        ([], [], {}, ValueError, "too few points"),
        ([1], [1], {}, ValueError, "too few points"),
        ([1, 2], [1, None], {"nan_policy": "omit"}, ValueError, "too few points"),
        ([0, 0], [1, 2], {"intercept": False}, ValueError, "x is zero"),
        ([1, np.inf], [1, 2], {"nan_policy": "omit"}, ValueError, "x is infinite at position 1"),
        (
            EXAMPLE_X,
            EXAMPLE_Y,
            {"weights": EXAMPLE_X - 1},
            ValueError,
            "weights must be finite and not negative.*0",
        ),
        (
            EXAMPLE_X,
            EXAMPLE_Y,
            {"weights": np.inf, "nan_policy": "propagate"},
            ValueError,
            "weights must be fin",
        ),
        (EXAMPLE_X, EXAMPLE_Y, {"weights": np.nan}, ValueError, "weights has a missing value"),
        (
            EXAMPLE_X,
            EXAMPLE_Y,
            {"sigma": EXAMPLE_X},
            ValueError,
            "sigma must be finite and positive",
        ),
        (EXAMPLE_X, EXAMPLE_Y, {"sigma": 1, "weights": 1}, ValueError, "not both"),
        (EXAMPLE_X, EXAMPLE_Y, {"nan_policy": "drop"}, ValueError, "nan_policy must be one of"),
        (EXAMPLE_X, EXAMPLE_Y, {"time_unit": "fortnight"}, ValueError, "time_unit must be one of"),
        (EXAMPLE_X, EXAMPLE_Y, {"threads": 0}, ValueError, "threads must be at least 1"),
        (EXAMPLE_X, EXAMPLE_Y, {"intercept": 2.5}, TypeError, "intercept must be True or False"),
        (EXAMPLE_X, EXAMPLE_Y, {"weight": 1}, TypeError, "keyword argument 'weight'"),
        (EXAMPLE_X * 1j, EXAMPLE_Y, {}, TypeError, "x must hold.*complex"),
        ([1, 2, 3j], [1, 2, 3], {}, TypeError, "x must hold.*complex"),
        ([1, 2, 3], [1.0, "2", 3], {}, TypeError, "y must hold.*str"),
        (EXAMPLE_X.astype(str), EXAMPLE_Y, {}, TypeError, "x must hold.*text"),
        (pd.Series(["1", "2"]), [1, 2], {}, TypeError, "x must hold.*str"),
        (pl.Series(["1", "2"]), [1, 2], {}, TypeError, "x must hold.*String"),
        (pa.array(["1", "2"]), [1, 2], {}, TypeError, "x must hold.*string"),
        ({1, 2}, [1, 2], {}, TypeError, "x must hold.*set"),
        ("a", "b", {}, TypeError, "pass data="),
        (EXAMPLE_X, None, {}, TypeError, "y must hold"),
        (EXAMPLE_X, DAYS, {}, TypeError, "y must hold real numbers, not dates"),
        ([1, TIMES[0]], [1, 2], {}, TypeError, "x mixes numbers with date"),
        (EXAMPLE_X.astype("m8[M]"), EXAMPLE_Y, {}, TypeError, "no fixed length"),
    ],
)
def test_errors(x, y, options, error, message):
    with pytest.raises(error, match=message):
        flr.fit(x, y, **options)


def test_error_names_first_invalid_position():
    x, y = generate_ill_conditioned_data("plain", 400_000)
    y[[333_333, 399_999]] = np.nan
    with pytest.raises(ValueError, match=r"^y has a missing.*position 333333"):
        flr.fit(x, y)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ml_dtypes.bfloat16])
def test_every_16_bit_float_is_decoded(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        assert_array_equal(convert_column("y", values).to_floats()[0], values.astype(float))


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_host_tensors(library, dtype):
    module = pytest.importorskip(library)
    x, y = (module.asarray(v, dtype=getattr(module, dtype)) for v in ([0, 1, 2, 3], [1, 3, 4, 8]))
    assert tuple(flr.fit(x, y)) == (2.2, 0.7)
    assert flr.fit_groups(x, y, x * 0).slope == [2.2]
    assert flr.Accumulator().update(x[0], y[0]).update(x[1:], y[1:]).result().slope == 2.2
    residuals = flr.detrend(x, y)
    assert type(residuals) is type(y)
    assert_allclose(np.asarray(residuals), [0.3, 0.1, -1.1, 0.7], 1e-15)


def test_a_tensor_on_another_accelerator_raises():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"y cannot be read in place: .*copy it to the host"):
        flr.fit(None, torch.ones(3, device="meta"))
