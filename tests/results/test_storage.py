"""What an earlier release saved opens whole. A new format version adds a file and changes none."""

import copy
import io
import json
import pickle
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastlinreg as flr
from fastlinreg.results.storage import VERSION
from tests.datasets import EXAMPLE_X, EXAMPLE_Y
from tests.saved import examples, version2_examples

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "saved"
DAYS, TABLE = (EXAMPLE_X + 20_000).astype("M8[D]"), {"a": EXAMPLE_X + 0.5, "b": EXAMPLE_X % 4}
# The settings and the predictors of each accumulator.
STREAMS = {
    "line": ({"time_unit": "day"}, DAYS),
    "several": ({"predictors": 2}, TABLE),
    "curve": ({"degree": 2}, EXAMPLE_X + 1e9),
}


def build_examples():
    """Each file is the pickle of this."""
    saved = {"empty": flr.Accumulator()}
    for name, (settings, x) in STREAMS.items():
        saved[name] = flr.Accumulator(**settings).update(x, EXAMPLE_Y, EXAMPLE_X + 1)
        saved[f"{name} fit"] = saved[name].result()
    saved["groups fit"] = flr.fit_groups(EXAMPLE_X, EXAMPLE_Y, ["a", "b"] * 3)
    saved["windows fit"] = flr.fit_rolling(EXAMPLE_X, EXAMPLE_Y, 3, fields=["slope"])
    return saved


def assert_same(old, new):
    for (name, field), expected in zip(old.to_dict().items(), new.to_dict().values(), strict=True):
        if np.asarray(field).dtype.kind == "f":
            assert_allclose(field, expected, 1e-13, err_msg=name)
        else:
            assert_array_equal(field, expected, name)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_saved_objects_open_and_continue(version):
    old, new = (
        pickle.loads((FIXTURE_DIRECTORY / f"version{version}.pickle").read_bytes()),
        build_examples(),
    )
    for name in (name for name in new if name.endswith("fit")):
        assert_same(old[name], new[name])
    for name, (_, x) in STREAMS.items():
        bands = (saved[f"{name} fit"].confidence_band(x) for saved in (old, new))
        assert_allclose(*bands, 1e-13)
        assert_same(*(saved[name].update(x, EXAMPLE_Y[::-1]).result() for saved in (old, new)))
    assert old["empty"].update([0, 1], [1, 3]).result().slope == 2


@pytest.fixture(scope="module")
def version1():
    content = pickle.loads((FIXTURE_DIRECTORY / "version1_all.pickle").read_bytes())
    if content["pandas"].split(".")[0] != pd.__version__.split(".")[0]:
        pytest.skip("version 1 embedded objects of pandas " + content["pandas"])
    return {name: pickle.loads(saved) for name, saved in content["objects"].items()}, content[
        "outputs"
    ]


def assert_same_outputs(actual, expected):
    for name, values in expected.items():
        if name == "labels":
            assert_array_equal(actual[name], values)
        else:
            assert_allclose(actual[name], values, 1e-9, 1e-300, err_msg=name)


def test_every_version_1_result_opens_whole(version1):
    objects, outputs = version1
    for name, (_, x) in examples.build_results().items():
        assert_same_outputs(examples.collect_outputs(objects[name], x), outputs[name])
    line = flr.fit(examples.X, examples.Y)
    assert_allclose(objects["intervals"], line.confidence_interval())
    assert objects["summary"] == line.summary()
    assert objects["linregress"]._asdict() == pytest.approx(
        flr.linregress(examples.X, examples.Y)._asdict()
    )


@pytest.mark.parametrize("name", examples.STREAMS)
def test_every_version_1_accumulator_continues(name, version1):
    old, (_, x, y, weighting) = copy.copy(version1[0][name]), examples.STREAMS[name]
    assert_same_outputs(examples.collect_outputs(old.result(), x), version1[1][f"stream, {name}"])
    results = (
        item.update(x, y[::-1], **weighting).result()
        for item in (old, examples.build_accumulator(name))
    )
    assert_same_outputs(*(examples.collect_outputs(result, x) for result in results))


@pytest.fixture(scope="module")
def version2():
    return pickle.loads((FIXTURE_DIRECTORY / "version2_all.pickle").read_bytes())


def test_every_version_2_result_opens_whole(version2):
    for name, (_, x) in version2_examples.build_results().items():
        saved, outputs = version2["results"][name]
        actual = examples.collect_outputs(pickle.loads(saved), x)
        if "band" in outputs:  # Older versions of SciPy have fewer digits in the t quantile.
            expected = outputs.pop("band")
            assert_allclose(actual["band"], expected, 0, 1e-9 * np.nanmax(abs(expected), initial=0))
        assert_same_outputs(actual, outputs)


@pytest.mark.parametrize("name", version2_examples.STREAMS)
def test_every_version_2_accumulator_continues(name, version2):
    saved, text, outputs = version2["accumulators"][name]
    collect, update = version2_examples.collect_stream_outputs, version2_examples.update_accumulator
    expected = collect(update(version2_examples.build_accumulator(name), name))
    for restored in (pickle.loads(saved), flr.Accumulator.from_json(text)):
        assert_same_outputs(collect(restored), outputs)
        assert_same_outputs(collect(update(restored, name)), expected)


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.partition(".")[0] in ("fastlinreg", "numpy", "builtins", "copyreg")
        return super().find_class(module, name)


def test_saved_results_are_plain_data():
    for result, x in examples.build_results().values():
        restored = PlainUnpickler(io.BytesIO(pickle.dumps(result))).load()
        pd.testing.assert_frame_equal(restored.to_pandas(), result.to_pandas(), check_exact=True)
        assert_same_outputs(*(examples.collect_outputs(item, x) for item in (restored, result)))


def test_json_round_trip_is_exact():
    for accumulator in map(version2_examples.build_accumulator, version2_examples.STREAMS):
        text = accumulator.to_json()
        json.loads(text, parse_constant=pytest.fail)
        restored = flr.Accumulator.from_json(text)
        assert restored.to_json() == text
        pd.testing.assert_frame_equal(
            restored.result().to_pandas(), accumulator.result().to_pandas(), check_exact=True
        )


def list_json_paths(node, path=()):
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    return [
        item
        for key, child in children
        for item in [(*path, key), *list_json_paths(child, (*path, key))]
    ]


@given(st.data())
def test_damaged_json_raises_or_still_solves(data):
    saved = json.loads(flr.Accumulator(predictors=2).update(TABLE, EXAMPLE_Y, by=[1] * 6).to_json())
    *parents, key = data.draw(st.sampled_from(list_json_paths(saved)))
    reduce(getitem, parents, saved)[key] = data.draw(
        st.sampled_from([None, -1, 10**9, 2.5, "x", [], {}, [[7]], True])
    )
    try:
        restored = flr.Accumulator.from_json(json.dumps(saved))
    except ValueError as error:
        assert "saved state" in str(error)
    else:
        assert saved["model"] is None or restored.result().n.tolist() == [6]


def test_truncated_json_raises():
    with pytest.raises(ValueError, match="damaged"):
        flr.Accumulator.from_json(flr.Accumulator().to_json()[:-5])
