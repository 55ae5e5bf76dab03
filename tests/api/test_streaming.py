"""`fit_chunks` and `Accumulator`."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastlinreg as flr
from tests.datasets import EXAMPLE_X, EXAMPLE_Y, generate_ill_conditioned_data
from tests.oracle import assert_line, fit_exact_line


def test_files_read_in_batches(tmp_path, capsys):
    x, y = (
        np.round(values * 8) / 8 for values in generate_ill_conditioned_data("Unix times", 1000)
    )
    table = pd.DataFrame({"t": x, "v": y, "w": np.arange(1000) % 3})
    table.to_csv(tmp_path / "a.csv")
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    parquet = pq.ParquetFile(tmp_path / "a.parquet").iter_batches(99)
    with pd.read_csv(tmp_path / "a.csv", chunksize=99) as csv:
        for chunks in (csv, parquet, pl.from_pandas(table).iter_slices(99)):
            result = flr.fit_chunks(chunks, x="t", y="v", weights="w", progress=True)
            assert_line(result, fit_exact_line(x, y, table.w))
    assert "1.00k rows" in capsys.readouterr().err


def test_no_x_counts_across_chunks():
    assert (
        flr.fit_chunks([(None, EXAMPLE_Y[:2]), (None, EXAMPLE_Y[2:], np.ones(4))]).slope == 72 / 35
    )
    assert flr.fit_chunks([{"v": EXAMPLE_Y[:2]}, {"v": EXAMPLE_Y[2:]}], y="v").slope == 72 / 35


@pytest.mark.parametrize(
    ("chunks", "options", "error", "message"),
    [
        (
            [(EXAMPLE_X, EXAMPLE_Y), ([1, 2], [1, None])],
            {},
            ValueError,
            "chunk 1.*row 6: y.*position 1",
        ),
        (
            [(EXAMPLE_X, EXAMPLE_Y), (EXAMPLE_X.astype("M8[s]"), EXAMPLE_Y)],
            {},
            ValueError,
            "chunk 1.*numbers.*dates",
        ),
        ([], {}, ValueError, "too few points"),
        ([EXAMPLE_Y], {}, TypeError, "a chunk must be"),
        ([{"v": EXAMPLE_Y}], {}, TypeError, "name its columns"),
        (
            [(EXAMPLE_X, EXAMPLE_Y)],
            {"weights": EXAMPLE_Y},
            TypeError,
            "weights must be a column's name",
        ),
        (pd.DataFrame({"v": EXAMPLE_Y}), {"y": "v"}, TypeError, "iterable of chunks"),
    ],
)
def test_chunk_errors(chunks, options, error, message):
    with pytest.raises(error, match=message):
        flr.fit_chunks(chunks, **options)


def test_single_points():
    (x, y), total = generate_ill_conditioned_data("offset in both", 2500), flr.Accumulator()
    for i, point in enumerate(zip(x.tolist(), y.tolist())):
        assert total.update(*point) is total
        if i == 77:
            assert total.result().n == 78
    assert_line(total.result(), fit_exact_line(x, y))


def test_a_failed_call_changes_nothing():
    total = flr.Accumulator().update(EXAMPLE_X[:5], EXAMPLE_Y[:5]).update(5, 11.0)
    for call, message in [
        (lambda: total.update(1.0, np.nan), "missing"),
        (lambda: total.update(1e200, 1.0), "magnitudes"),
        (lambda: total.update([1, 2], [1]), "same length"),
        (lambda: total.update(1, 2, -1), "negative"),
        (lambda: total.update(1, 2, sigma=1), "sigma must be given for all"),
        (lambda: total.merge(flr.Accumulator(intercept=False)), "intercept=True and False"),
        (lambda: total.merge(flr.Accumulator(degree=2)), "degree=None and 2"),
        (
            lambda: total + flr.Accumulator().update(EXAMPLE_X.astype("M8[D]"), EXAMPLE_Y),
            "numbers.*dates",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert total.result().to_dict() == flr.fit(EXAMPLE_X, EXAMPLE_Y).to_dict()


def test_copies_and_sums_are_independent():
    total = flr.Accumulator().update(EXAMPLE_X, EXAMPLE_Y)
    for other in (total + flr.Accumulator(), copy.copy(total)):
        assert other.update(9, 9).result().n == 7
    assert total.merge(total).result().n == 12


def test_a_nan_propagates_through_merges():
    total = flr.Accumulator(nan_policy="propagate").update(1.0, np.nan).update(EXAMPLE_X, EXAMPLE_Y)
    assert np.isnan(total.result().slope)


@pytest.mark.parametrize("settings", [{}, {"degree": 2}, {"predictors": 1}])
def test_resuming_in_another_process(settings, run_python_script, tmp_path):
    run_python_script(f"""
        import pickle
        total = flr.Accumulator(**{settings}).update([0, 1], [1, 3]).update(2, 4)
        open("saved", "wb").write(pickle.dumps(total))
    """)
    resumed = (
        pickle.loads((tmp_path / "saved").read_bytes())
        .update(EXAMPLE_X[3:], EXAMPLE_Y[3:])
        .result()
    )
    whole = flr.Accumulator(**settings).update(EXAMPLE_X, EXAMPLE_Y).result()
    assert resumed.to_pandas().equals(whole.to_pandas())


def test_unknown_or_damaged_states_raise():
    saved = flr.Accumulator().update(EXAMPLE_X, EXAMPLE_Y).__getstate__()
    for change, message in [({"version": 3}, "format version 3"), ({"sums": [1.0]}, "damaged")]:
        with pytest.raises(ValueError, match=message):
            flr.Accumulator().__setstate__(saved | change)
