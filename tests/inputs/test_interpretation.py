"""No label, mask, unit or option is ignored, and ordinary containers are accepted."""

import datetime as dt
import uuid
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlinreg as flr
from tests.datasets import (
    EXAMPLE_KEYS,
    EXAMPLE_TABLE,
    EXAMPLE_X,
    EXAMPLE_Y,
    generate_ill_conditioned_data,
)
from tests.inputs.test_columns import CONTAINERS

SQUARE = np.outer([0, 1, 2], [1, 2, 3])
FUNCTIONS = {
    "fit": lambda x, y, w: flr.fit(x, y, weights=w).slope_stderr,
    "axis": lambda x, y, w: flr.fit(x, y, weights=w, axis=0).slope,
    "fit_multiple": lambda x, y, w: flr.fit_multiple({"x": x, "w": w}, y).coefficients,
    "fit_polynomial": lambda x, y, w: flr.fit_polynomial(x, y, 2, sigma=w).stderr,
    "fit_groups": lambda x, y, w: flr.fit_groups(x, y, w, weights=w).slope,
    "fit_rolling": lambda x, y, w: flr.fit_rolling(x, y, 5, weights=w).slope,
    "span": lambda x, y, w: flr.fit_rolling(w, y, 300, on=x).n,
    "fit_chunks": lambda x, y, w: flr.fit_chunks([(x, y, w)]).slope,
    "Accumulator": lambda x, y, w: flr.Accumulator().update(x, y, freq_weights=w).result().slope,
    "clusters": lambda x, y, w: flr.fit(x, y, cov_type="cluster", clusters=w).slope_stderr,
    "detrend": lambda x, y, w: flr.detrend(x, y, weights=w),
    "methods": lambda x, y, w: (
        *flr.fit(x, y).prediction_interval(x, weights=w),
        flr.fit(x, y).residuals(x, y),
    ),
}


@pytest.mark.parametrize("container", [name for name in CONTAINERS if name != "nested list"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_container_in_every_function(container, function):
    if function == "fit_multiple" and container in ("pandas category", "Arrow dictionary"):
        pytest.skip("these become indicator columns")
    arrays = *generate_ill_conditioned_data("Unix times", 40), np.arange(40.0) % 3 + 1
    actual = FUNCTIONS[function](*map(CONTAINERS[container], arrays))
    assert_array_equal(np.ravel(actual), np.ravel(FUNCTIONS[function](*arrays)))


def test_quantities_keep_masks_and_units():
    units = pint.UnitRegistry()
    line = flr.fit(
        EXAMPLE_X * units.km, units.Quantity(np.ma.array(EXAMPLE_Y, mask=EXAMPLE_X == 4), "K")
    )
    assert line.slope == 153 / 74
    with pytest.raises(TypeError, match="in kilometer, as fitted, not values in meter"):
        line.predict(EXAMPLE_X * units.m)


def test_chunks_of_rows():
    rows = list(zip(EXAMPLE_X.tolist(), EXAMPLE_Y.tolist()))
    assert flr.fit_chunks([rows[:3], rows[3:5], [], rows[5:]]).slope == 72 / 35
    with pytest.raises(ValueError, match="rows or columns"):
        flr.fit_chunks([tuple(rows[:3])])


def test_integer_names():
    matrix = np.c_[EXAMPLE_X, EXAMPLE_Y]
    assert flr.fit(0, 1, data=pd.DataFrame(matrix)).slope == 72 / 35
    for data in (matrix, pl.DataFrame(matrix)):
        with pytest.raises((TypeError, ValueError), match="data"):
            flr.fit(0, 1, data=data)


def encode_chunk(values):
    return pa.array(values).dictionary_encode("encode").cast(pa.dictionary(pa.int8(), pa.string()))


@pytest.mark.parametrize(
    ("by", "counts"),
    [
        (pa.array([2**60 + 1, 2**60 + 2] * 2 + [None]).dictionary_encode("encode"), [2, 2]),
        (pa.DictionaryArray.from_arrays([0, 0, 1, 0], ["a", None], ordered=True), [3]),
        (
            pa.chunked_array(
                [encode_chunk([f"{c}{i}" for i in range(100)] + [None]) for c in "ab"]
            ),
            [1] * 200,
        ),
        (pc.run_end_encode(pa.array(["a", "a", "b"])), [2, 1]),
        (pa.array([uuid.UUID(int=i).bytes for i in (2, 1, 2)], pa.uuid()), [1, 2]),
        (pa.array([Decimal(2), Decimal(1), Decimal(2)]).dictionary_encode(), [1, 2]),
        (pd.arrays.SparseArray([True, False, True]), [1, 2]),
        (
            pl.concat([pl.Series(["x" * 20, None]), pl.Series(["y", "x" * 20])], rechunk=False),
            [2, 1],
        ),
    ],
)
def test_encoded_keys(by, counts):
    assert flr.fit_groups(None, np.ones(len(by)), by, nan_policy="omit").n.tolist() == counts


def test_values_with_too_many_digits_raise():
    with pytest.raises(ValueError, match="subtract a common offset"):
        flr.fit([10**36 + 10**8 * k for k in range(4)], EXAMPLE_Y[:4])


def test_time_unit_needs_times():
    for call in (
        lambda: flr.fit(86400 * EXAMPLE_X, EXAMPLE_Y, time_unit="day"),
        lambda: flr.fit_rolling(None, EXAMPLE_Y, 2, time_unit="day"),
        lambda: flr.fit_xarray(xr.DataArray(EXAMPLE_Y), "dim_0", time_unit="day"),
        lambda: flr.Accumulator(time_unit="day").update(1.0, 2.0),
    ):
        with pytest.raises(ValueError, match="time_unit='day' needs dates"):
            call()


def test_one_dimensional_x_runs_along_the_rows():
    assert_array_equal(flr.fit([0, 1, 2], SQUARE, axis=0).predict([0, 1, 2]), SQUARE)
    assert_array_equal(flr.fit([0, 1, 2], SQUARE.T, axis=1).confidence_band([0, 1, 2])[0], SQUARE.T)
    assert not flr.fit_rolling([0, 1, 2], SQUARE, 2).residuals([0, 1, 2], SQUARE)[1:].any()


def test_methods_match_labels():
    lines = flr.fit_groups(EXAMPLE_X, EXAMPLE_Y, EXAMPLE_KEYS)
    assert lines.predict(pd.Series({"b": 10, "a": 0})).tolist() == [7 / 6, 55 / 3]
    with pytest.raises(ValueError, match="different indexes"):
        lines.predict(pd.Series({"b": 10, "c": 0}))
    frame, array = pd.DataFrame(SQUARE, columns=[*"abc"]), xr.DataArray(SQUARE, dims=["t", "s"])
    assert not flr.fit(None, frame, axis=0).residuals(None, frame[[*"cab"]]).any()
    for call, message in [
        (lambda: flr.fit(frame, frame[[*"cab"]], axis=0), "different indexes"),
        (lambda: flr.fit(array, array.T, axis=0), "transpose"),
        (lambda: flr.fit(None, array, axis=0).residuals(None, array.T), "transpose"),
        (
            lambda: flr.fit_xarray(
                xr.DataArray(EXAMPLE_Y, {"t": EXAMPLE_X}), "t", x=pd.Series(EXAMPLE_X)[::-1]
            ),
            "different indexes",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "all_leap"])
def test_calendars(calendar):
    years = xr.date_range("2000", periods=6, freq="YS", calendar=calendar, use_cftime=True)
    line = flr.fit(years, EXAMPLE_X, time_unit="year")
    assert (line.slope, line.predict(years[2]), line.inverse_predict(2).estimate) == (
        1,
        2,
        years[2],
    )
    with pytest.raises(TypeError, match=f"{calendar} calendar"):
        line.predict(np.datetime64("2001-01-01"))


def test_zoned_and_naive_times_do_not_mix():
    naive = pd.date_range("2026-01-01", periods=6)
    for first, second in ((naive, zoned := naive.tz_localize("Asia/Tokyo")), (zoned, naive)):
        with pytest.raises(TypeError, match="time zone"):
            flr.fit(first, EXAMPLE_Y).predict(second)
        with pytest.raises(ValueError, match="time zone"):
            flr.Accumulator().update(first, EXAMPLE_Y).update(second, EXAMPLE_Y)
    assert flr.fit(naive.tz_localize("UTC"), EXAMPLE_X).predict(naive[2]) == 2


@pytest.mark.parametrize(
    "X", [EXAMPLE_TABLE.assign(constant=1), EXAMPLE_TABLE.assign(constant=0.1)]
)
def test_r_squared_is_centered_if_columns_span_a_constant(X):
    result = flr.fit_multiple(X, EXAMPLE_Y, intercept=False)
    assert_allclose(
        [result.r_squared, result.f_statistic], [0.9488511844714231, 27.826192297883193], 1e-14
    )


def test_rows_count_within_groups():
    assert flr.fit_groups(None, [1, 10, 2, 20, 3, 30], list("ababab")).slope.tolist() == [1, 10]


def test_failed_fits_are_null_in_polars():
    assert flr.fit_rolling(None, EXAMPLE_Y, 2).to_polars().filter(pl.col("slope") > 100).is_empty()


@pytest.mark.parametrize(
    "create",
    [
        lambda: pd.Series(EXAMPLE_X.astype("M8[s]")).unique(),
        lambda: pd.Series(EXAMPLE_X.astype("m8[s]")).unique(),
        lambda: dict.fromkeys(range(6)).keys(),
        lambda: dict(enumerate(range(6))).values(),
        lambda: (value for value in range(6)),
        lambda: sparse.csr_array(EXAMPLE_X[:, None]),
        lambda: EXAMPLE_X.astype(ml_dtypes.bfloat16),
        lambda: pc.run_end_encode(pa.array(EXAMPLE_X)),
        lambda: pa.array([Decimal(value) for value in range(6)]).dictionary_encode(),
    ],
)
def test_uncommon_containers(create):
    assert flr.fit(create(), EXAMPLE_Y).slope == 72 / 35


def test_sparse_predictors():
    expected = flr.fit_multiple(EXAMPLE_TABLE, EXAMPLE_Y).coefficients
    assert_array_equal(
        flr.fit_multiple(sparse.coo_matrix(EXAMPLE_TABLE), EXAMPLE_Y).coefficients, expected
    )
    assert flr.fit(pd.arrays.SparseArray([False, True, True, False]), [1, 4, 6, 3]).slope == 3


def test_coordinates_named_like_fields():
    trends = flr.fit_xarray(xr.DataArray(SQUARE, {"t": [0, 1, 2], "r": [7, 8, 9]}), "t")
    assert trends.slope.sel(r_key=9) == 3 and trends.r.values.tolist() == [1, 1, 1]


def test_degree_zero_is_the_mean():
    mean = flr.fit_polynomial(EXAMPLE_X, EXAMPLE_Y, 0)
    assert_allclose(
        [*mean.coefficients, *mean.stderr, mean.predict(9)],
        [6, EXAMPLE_Y.std(ddof=1) / 6**0.5, 6],
        1e-15,
    )


def test_text_dates_name_the_remedy():
    with pytest.raises(TypeError, match=r"pandas\.to_datetime"):
        flr.fit(["2026-01-01", "2026-01-02"], [1, 2])


def test_named_fixed_offset_in_polars():
    index = pd.date_range("2026-01-01", periods=6, tz=dt.timezone(dt.timedelta(hours=5), "Local"))
    assert flr.fit_rolling(None, pd.Series(EXAMPLE_Y, index), 2).to_polars()[
        "index"
    ].to_list() == list(index)
