"""The saved form of results and accumulators: a dict of plain data with a format version.

Loading validates everything that gives a kernel a size or an address.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..execution.partial_fit import PartialFit
from ..inputs.column import AxisLabel, Container
from ..inputs.group_index import GroupKeys, KeyLevel
from ..inputs.key_sets import index_keys
from ..inputs.options import COV_TYPES, validate_choice, validate_flag, validate_integer
from ..model import (
    DATE,
    DURATION,
    MAX_DEGREE,
    MAX_PREDICTORS,
    NUMBER,
    PRECISE,
    ROW_COUNT,
    TIME_UNITS,
    ModelSpec,
    Predictor,
    SolutionLayout,
    get_solution_layout,
    list_robust_fields,
)
from . import version1
from .index import ResultIndex
from .label_codec import (
    decode_array,
    decode_index,
    decode_item,
    encode_array,
    encode_index,
    encode_item,
)

VERSION = 2
Saved = dict[str, Container]


def check_version(saved: Saved) -> int:
    version = saved.get("version") if isinstance(saved, dict) else None
    if type(version) is not int or not 1 <= version <= VERSION:
        raise ValueError(
            f"the saved state has format version {version!r}, and this release of fastlinreg reads "
            f"versions 1 to {VERSION}: use the release that saved it, or a later one"
        )
    return version


@contextmanager
def report_damage() -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise ValueError(f"the saved state is damaged: {error!r}") from error


def require(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def encode_model(model: ModelSpec) -> Saved:
    return model._asdict() | {
        "predictors": [predictor._asdict() for predictor in model.predictors],
        "names": list(model.names),
        "levels": [[name, list(map(encode_item, levels))] for name, levels in model.levels],
    }


def decode_model(saved: Saved) -> ModelSpec:
    require(saved.keys() == set(ModelSpec._fields), "the model has other fields")
    levels = tuple((name, tuple(map(decode_item, items))) for name, items in saved["levels"])
    predictors = tuple(Predictor(**predictor) for predictor in saved["predictors"])
    model = ModelSpec(**saved)._replace(
        predictors=predictors, names=tuple(saved["names"]), levels=levels
    )
    choices = {
        "family": ("line", "multiple", "polynomial"),
        "variance": ("equal", "weights", "sigma"),
        "time_unit": TIME_UNITS,
        "cov_type": COV_TYPES,
    }
    for name, allowed in choices.items():
        validate_choice(name, getattr(model, name), allowed)
    for name in ("has_intercept", "drops_collinear", "has_decay"):
        validate_flag(name, getattr(model, name))
    validate_integer(
        "degree",
        model.degree,
        *((1 - model.has_intercept, MAX_DEGREE) if model.family == "polynomial" else (1, 1)),
    )
    validate_integer(
        "the number of predictors",
        len(predictors),
        1,
        MAX_PREDICTORS if model.family == "multiple" else 1,
    )
    require(len(model.names) in (0, len(predictors)), "the names do not match the predictors")
    texts = [*model.names, *(name for name, _ in levels), model.response_units or ""]
    for predictor in predictors:
        validate_choice("kind", predictor.kind, (NUMBER, DATE, DURATION))
        require(0 <= predictor.rounding < 1, "rounding is out of range")
        texts += predictor.calendar, predictor.time_zone or "", predictor.units or ""
    require(all(type(text) is str for text in texts), "a name is not text")
    hash(model)
    return model


def encode_keys(keys: GroupKeys) -> list[Saved]:
    return [
        {
            "name": encode_item(level.name),
            "values": encode_array(level.values),
            "time_zone": level.time_zone,
            "declared_order": None
            if level.declared_order is None
            else encode_array(level.declared_order),
        }
        for level in keys
    ]


def decode_keys(saved: list[Saved], batch_shape: tuple[int, ...]) -> GroupKeys:
    keys = tuple(
        KeyLevel(
            decode_item(level["name"]),
            decode_array(level["values"]),
            level["time_zone"],
            level["declared_order"] and decode_array(level["declared_order"]),
        )
        for level in saved
    )
    require(
        all(level.values.shape == batch_shape for level in keys), "the keys do not match the fits"
    )
    return keys


def encode_result(
    model: ModelSpec, solutions: np.ndarray, fields: tuple[str, ...], index: ResultIndex
) -> Saved:
    return {
        "version": VERSION,
        "model": encode_model(model),
        "fields": list(fields),
        "solutions": solutions,
        "axis": index.axis,
        "keys": encode_keys(index.keys),
        "labels": [
            [None if label.index is None else encode_index(label.index), encode_item(label.dim)]
            for label in index.labels
        ],
    }


def decode_result(saved: Saved) -> tuple[ModelSpec, np.ndarray, SolutionLayout, ResultIndex]:
    version = check_version(saved)
    with report_damage():
        if version == 1:
            return version1.migrate_result(saved)
        model, solutions = (
            decode_model(saved["model"]),
            np.require(saved["solutions"], np.float64, "A"),
        )
        layout = get_solution_layout(model, tuple(saved["fields"]))
        require(
            layout.fields == tuple(f for f in list_robust_fields(model) if f in layout.offsets),
            "the fields are unknown",
        )
        require(len(solutions) == layout.slot_count, "the solutions do not match the model")
        labels = tuple(
            AxisLabel(index and decode_index(index), decode_item(dim))
            for index, dim in saved["labels"]
        )
        return (
            model,
            solutions,
            layout,
            ResultIndex(saved["axis"], decode_keys(saved["keys"], solutions.shape[1:]), labels),
        )


def encode_partial_fit(part: PartialFit | None) -> Saved:
    if part is None:
        return {"model": None}
    arrays = {
        "sums": encode_array(part.get_precise_states().ravel()),
        "clocks": encode_array(part.clocks.ravel()),
    }
    return {
        "model": encode_model(part.model),
        "shape": list(part.clocks.shape),
        "row_count": part.row_count,
        "keys": encode_keys(part.keys),
    } | arrays


def decode_partial_fit(saved: Saved, allows_nan: bool) -> PartialFit | None:
    if saved["model"] is None:
        return None
    model, shape = (
        decode_model(saved["model"]),
        tuple(validate_integer("shape", size, 0) for size in saved["shape"]),
    )
    states, clocks = (decode_array(saved[name]) for name in ("sums", "clocks"))
    require(states.dtype == clocks.dtype == np.float64, "the sums are not float64")
    states, layout = states.reshape(model.layout.count_slots(PRECISE), *shape), model.layout
    counts, exponents = states[ROW_COUNT], states[layout.exponents : layout.magnitudes]
    require(
        ((counts >= 0) & (counts < 2**63) & (counts == np.floor(counts))).all(),
        "a row count is not a whole number",
    )
    require(allows_nan or np.isfinite(states).all(), "a sum is not finite")
    require(
        not ((abs(exponents) > 1024) | (exponents > np.floor(exponents))).any(),
        "an exponent is out of range",
    )
    require(
        not (states[layout.magnitudes : layout.sums + 1] < 0).any(),
        "a weight or a magnitude is negative",
    )
    keys = decode_keys(saved["keys"], shape)
    require(not keys or index_keys(keys).group_count == shape[0], "the keys are not distinct")
    return PartialFit(
        model,
        states,
        clocks.reshape(shape),
        validate_integer("row_count", saved["row_count"], 0),
        keys,
    )
