from datetime import time
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from tests.oracle import assert_line, fit_exact_line

X, Y = [0, 0, 0, 1, 1, 1], [0, 0, 0, 3, 1, 2]  # Slopes 1, 2 and 3 in the order of the keys.
TEXT, DAYS = ["c", "a", "b"] * 2, np.array([9, 2, 5] * 2, "M8[D]")
KEYS = {
    "small": np.array([2, 0, 1] * 2, "u1"),
    "negative": np.array([127, -128, -5] * 2, "i1"),
    "sparse": np.array([2**63 - 1, -(2**63), 5] * 2),
    "large and close": np.array([3, 1, 2] * 2, "u8") + np.uint64(2**63),
    "swapped": np.array([300, 1, 2] * 2, ">i4"),
    "floats": [1.5, -1, 0.0, 1.5, -1, -0.0],
    "float array": np.array([1.5, -1, 0.0, 1.5, -1, -0.0]),
    "list": TEXT,
    "tuples": [(2, "a"), (1, "a"), (1, "b")] * 2,
    "unicode": np.array(TEXT),
    "bytes": np.array(TEXT, "S"),
    "long text": np.array([f"{'x' * 20}{key}{'x' * 20}" for key in TEXT]),
    "objects": np.array(TEXT, object),
    "dates": DAYS,
    "python dates": DAYS.tolist(),
    "pandas text": pd.Series(TEXT),
    "pandas objects": pd.Series(TEXT, dtype=object),
    "pandas category": pd.Series(pd.Categorical(TEXT, ["unused", "c", "a", "b"])),
    "pandas ordered": pd.Categorical(["hi", "lo", "mid"] * 2, ["lo", "mid", "hi"], ordered=True),
    "pandas nullable": pd.Series([9, 2, 5] * 2, dtype="Int64"),
    "pandas zone": pd.Series(DAYS).dt.tz_localize("Asia/Tokyo"),
    "pandas periods": pd.Series(DAYS).dt.to_period("D"),
    "polars text": pl.Series(TEXT),
    "polars category": pl.Series(TEXT, dtype=pl.Categorical),
    "polars enum": pl.Series(["hi", "lo", "mid"] * 2, dtype=pl.Enum(["lo", "mid", "hi"])),
    "polars dates": pl.Series(DAYS),
    "Arrow text": pa.chunked_array([["z", *TEXT[:2]], TEXT[2:]])[1:],
    "Arrow views": pa.array(TEXT, pa.string_view()),
    "Arrow dictionaries": pa.chunked_array(
        [pa.array(t).dictionary_encode() for t in (TEXT[:2], TEXT[2:])]
    ),
    "Arrow dates": pa.array(DAYS),
}


@pytest.mark.parametrize("name", KEYS)
def test_keys(name):
    result = flr.fit_groups(X, Y, KEYS[name])
    assert result.slope.tolist() == [1, 2, 3]
    assert len(result.groups) == len(result.to_pandas()) == len(result.to_polars()) == 3
    if isinstance(KEYS[name], np.ndarray):
        assert_array_equal(result.groups, np.unique(KEYS[name]))


@pytest.mark.parametrize("create", [list, pd.Series, pd.Categorical, pd.array, pl.Series, pa.array])
@pytest.mark.parametrize("known", [("", "b"), (-1, 7), (0.5, 1.5)])
def test_missing_keys_follow_the_policy(create, known):
    by = create([None, *known] * 2)
    with pytest.raises(ValueError, match=r"^by has a missing.*position 0"):
        flr.fit_groups(X, Y, by)
    omitted = flr.fit_groups([np.inf, *X[1:]], Y, by, nan_policy="omit")
    assert (omitted.slope.tolist(), tuple(omitted.groups)) == ([1, 2], known)
    is_valid = flr.fit_groups(X, Y, by, nan_policy="propagate")
    assert is_valid.slope.tolist() == [1, 2, 3] and pd.isna(is_valid.groups[2])


def test_masked_keys_are_excluded():
    assert flr.fit_groups(X, Y, np.ma.masked_equal([2, 0, 1] * 2, 0)).slope.tolist() == [2, 3]


@pytest.mark.parametrize("create", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_several_key_columns(create):
    data = create({"x": X, "y": Y, "site": ["b", "a", "a"] * 2, "n": [0, 10**12, 10**13] * 2})
    for by in (["site", "n"], [data["site"], data["n"]]):
        result = flr.fit_groups("x", "y", by, data=data)
        assert result.groups.tolist() == [("a", 10**12), ("a", 10**13), ("b", 0)]
        assert result.slope.tolist() == [1, 2, 3]
    named = flr.fit_groups("x", "y", ["site", "n"], data=data)
    assert named.to_pandas().loc[("b", 0), "slope"] == 3
    assert named.to_polars().columns[:3] == ["site", "n_key", "slope"]


@pytest.mark.parametrize("options", [{}, {"intercept": False}])
@pytest.mark.parametrize("weighting", [None, "weights", "sigma"])
def test_each_group_equals_its_own_exact_fit(options, weighting, rng):
    by = rng.geometric(0.1, 6000)
    x = 1.7e9 * by + rng.uniform(0, 100, 6000)
    y = rng.normal(size=6000) + (-10.0) ** (by % 13)
    y[rng.random(6000) < 0.05], w = np.nan, rng.lognormal(0, 5, 6000)
    weighting_options = {weighting: w} if weighting else {}
    result = flr.fit_groups(x, y, by, nan_policy="omit", **weighting_options, **options)
    for i, key in enumerate(result.groups):
        rows = (by == key) & ~np.isnan(y)
        exact = fit_exact_line(
            x[rows], y[rows], **dict.fromkeys(weighting_options, w[rows]), **options
        )
        assert_line(result, exact, 12, 10, index=i)


@pytest.mark.parametrize("groups", [3, 2**15, 2**15 + 1])
@pytest.mark.parametrize("kind", ["dense", "sparse", "Arrow", "polars"])
def test_many_rows_agree_with_duckdb(groups, kind, rng):
    by = rng.permutation(np.arange(400_000) % groups) * (10**9 if kind == "sparse" else 1)
    keys = pa.array(by) if kind in ("dense", "sparse") else pa.array(by).cast(pa.string())
    table = pa.table({"x": rng.normal(size=400_000), "y": rng.normal(size=400_000), "k": keys})
    query = "select k, regr_slope(y, x) s from t group by k order by k"
    peer = duckdb.from_arrow(table).query("t", query).fetchnumpy()
    data = pl.from_arrow(table) if kind == "polars" else table
    one, three = (flr.fit_groups("x", "y", "k", data=data, threads=t) for t in (1, 3))
    assert_array_equal(one.groups, peer["k"])
    assert_allclose(one.slope, peer["s"], 1e-7)
    assert_array_equal(one.rss, three.rss)


def test_errors_and_no_rows():
    assert flr.fit_groups([], [], []).slope.shape == (0,)
    with pytest.raises(ValueError, match="x and by must have the same length"):
        flr.fit_groups(X, Y, [1, 2])
    with pytest.raises(ValueError, match="different indexes"):
        flr.fit_groups(X, pd.Series(Y), pd.Series(TEXT)[::-1])
    with pytest.raises(TypeError, match="cannot be sorted together"):
        flr.fit_groups(X, Y, [1, "a"] * 3)
    with pytest.raises(ValueError, match="one-dimensional"):
        flr.fit_groups(X, Y, np.ones((6, 2)))
    with pytest.raises(ValueError, match="not a column"):
        flr.fit_groups("x", "y", ["z", "x"], data={"x": X, "y": Y})


@pytest.mark.parametrize("create", [pd.Series, pl.Series, pa.array])
def test_keys_keep_their_time_zone(create):
    days = pd.DatetimeIndex(DAYS.astype("M8[us]")).tz_localize("Asia/Tokyo")
    lines = flr.fit_groups(X, Y, create(pd.Series(days)))
    assert lines.to_pandas().slope[days[:3]].tolist() == [3, 1, 2]
    assert str(lines.to_pandas().index.tz) == lines.to_polars().dtypes[0].time_zone == "Asia/Tokyo"
    assert lines.to_polars()[:, 0].to_list() == sorted(days[:3])


@pytest.mark.parametrize("create", [list, pl.Series, pa.array])
@pytest.mark.parametrize(
    "keys", [[True, False], [Decimal("2.5"), Decimal("1.5")], [time(9), time(8)], DAYS[:2].tolist()]
)
def test_key_types_are_preserved(create, keys):
    lines = flr.fit_groups([0, 0, 1, 1], [0, 0, 2, 1], create(keys * 2))
    assert list(map(repr, lines.groups.tolist())) == list(map(repr, keys[::-1]))
    assert lines.slope.tolist() == [1, 2]


def test_an_index_or_a_single_column_as_keys():
    index = pd.MultiIndex.from_arrays([TEXT, [7] * 6], names=["site", "run"])
    assert flr.fit_groups(X, Y, index).to_pandas().slope["b", 7] == 2
    assert flr.fit_groups(X, Y, np.array(TEXT)[:, None]).slope.tolist() == [1, 2, 3]


@pytest.mark.parametrize("weighted", [False, True])
def test_runs_of_one_key(weighted, rng):
    by = np.repeat([2, 0, 1, 0], [1500, 7, 100, 29])
    x, y = 1.7e9 + rng.random(len(by)), rng.normal(by * 1e6)
    w = rng.random(len(by)) if weighted else None
    lines = flr.fit_groups(x, y, by, weights=w)
    for key in range(3):
        rows = by == key
        assert_line(
            lines, fit_exact_line(x[rows], y[rows], w[rows] if weighted else None), index=key
        )
