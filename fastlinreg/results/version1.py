"""Reads format version 1. The spellings of its keys and the orders of its slots are frozen."""

from __future__ import annotations

import numpy as np

from ..execution.partial_fit import PartialFit
from ..inputs.column import AxisLabel, Container
from ..inputs.group_index import KeyLevel
from ..inputs.time_zones import get_zone_name
from ..model import (
    DATE,
    NUMBER,
    ORIGINS,
    PRECISE,
    ROW_COUNT,
    WEIGHT_EXPONENT,
    ModelSpec,
    Predictor,
    SolutionLayout,
    get_solution_layout,
    list_solution_fields,
)
from .index import SINGLE, ResultIndex

Saved = dict[str, Container]
Fields = dict[str, list[Container]]
_LINE_STATE_SIZE, _LANE_COUNT = 16, 8
# Its sums have two limbs, so their error bounds are those of four limbs times this.
_MAGNITUDE_FACTOR = 2.0**94


def _migrate_model(saved: Saved) -> ModelSpec:
    family = (
        "line"
        if saved["names"] is None
        else "multiple"
        if saved["degree"] is None
        else "polynomial"
    )
    roundings = saved["rounding"] or (0.0,) * len(saved["kinds"])
    predictors = tuple(
        Predictor(kind, rounding, time_zone="unknown" if kind == DATE else None)
        for kind, rounding in zip(saved["kinds"], roundings)
    )
    time_unit = "second" if set(saved["kinds"]) == {NUMBER} else saved["time_unit"]
    return ModelSpec(
        family,
        predictors,
        saved["degree"] or 1,
        saved["intercept"],
        saved["variance"],
        time_unit,
        tuple(saved["names"] or ()),
    )


def _divide_by_noise(model: ModelSpec, values: Container, residual_std: Container) -> Container:
    return (
        values
        if model.variance == "sigma"
        else values / np.where(residual_std > 0, residual_std, 1)
    )


def _migrate_line(model: ModelSpec, stored: Saved) -> Fields:
    fields = {
        new: [stored[old]]
        for new, old in (
            ("slopes", "slope"),
            ("slopes_stderr", "slope_stderr"),
            *zip(*[("intercept", "n", "rss", "r")] * 2),
        )
        if old in stored
    }
    unit, residual_std = model.get_unit(), 1.0
    if "rss" in stored and "n" in stored:
        residual_std = np.sqrt(stored["rss"] / np.maximum(stored["n"] - model.coefficient_count, 0))
        fields["residual_std"] = [residual_std]
    if "centre_stderr" in stored:
        center, center_low, slope_error = (
            stored["x_centre"],
            stored.get("x_centre_low", 0.0),
            stored["slope_stderr"] / unit,
        )
        fields["intercept_stderr"], fields["origins"] = (
            [np.hypot(stored["centre_stderr"], center / unit * stored["slope_stderr"])],
            [center],
        )
        fields["whitening"] = [
            _divide_by_noise(model, value, residual_std)
            for value in (stored["centre_stderr"], -center_low * slope_error, slope_error)
        ]
    if "y_centre" in stored:
        slope = stored["slope"] / unit
        fields["local"], fields["local_low"] = (
            [stored["y_centre"], slope],
            [stored["y_centre_low"] - slope * stored["x_centre_low"], slope * 0],
        )
    return fields


def _migrate_terms(model: ModelSpec, solution: np.ndarray) -> Fields:
    size = model.term_count + 1
    (count, rss, explained), (coefficients, errors, local, origins, scales) = (
        solution[0, :3],
        solution[1:6, : size + 1],
    )
    dof, is_known = count - model.coefficient_count, model.variance == "sigma"
    residual_std = np.sqrt(rss / dof)
    factors = np.ones(size) if model.degree > 1 else scales[:size]
    whitening = _divide_by_noise(model, solution[7 + size :][:size, :size] * factors, residual_std)
    return {
        "intercept": [coefficients[0]],
        "slopes": list(coefficients[1:size]),
        "intercept_stderr": [errors[0] if model.has_intercept else 0.0],
        "slopes_stderr": list(errors[1:size]),
        "n": [count],
        "rss": [rss],
        "residual_std": [residual_std],
        "local": [origins[size], *(local[:size] * factors)[1:]],
        "local_low": [local[0], *np.zeros(size - 1)],
        "origins": list(origins[1 : len(model.predictors) + 1]),
        "whitening": list(whitening[np.tril_indices(size)]),
        "r_squared": [explained / (explained + rss)],
        "f_statistic": [explained / (1 if is_known else rss / dof) / model.term_count],
        "model_dof": [model.term_count],
        "dof": [dof],
        "scale": [scales[1]],
    }


def _migrate_index(layout: Saved) -> ResultIndex:
    zones, index = layout["zones"] or {}, layout["index"]
    keys = tuple(
        KeyLevel(name, values, get_zone_name(zones.get(name)))
        for name, values in (layout["keys"] or {}).items()
    )
    indexes = () if index is None else index if isinstance(index, tuple) else (index,)
    return ResultIndex(
        layout["axis"],
        keys,
        tuple(AxisLabel(None if isinstance(item, range) else item) for item in indexes),
    )


def migrate_result(saved: Saved) -> tuple[ModelSpec, np.ndarray, SolutionLayout, ResultIndex]:
    model, index = _migrate_model(saved["model"]), SINGLE
    with np.errstate(all="ignore"):
        if model.family == "line":
            fields = _migrate_line(
                model,
                dict(zip(saved["layout"]["stored"], np.asarray(saved["values"]), strict=True)),
            )
            index = _migrate_index(saved["layout"])
        else:
            fields = _migrate_terms(model, saved["solution"])
    layout = get_solution_layout(
        model, tuple(name for name in list_solution_fields(model) if name in fields)
    )
    return (
        model,
        np.array([slot for name in layout.fields for slot in fields[name]], float),
        layout,
        index,
    )


def _choose_basis(
    model: ModelSpec, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The origins and exponents that version 1 derived from the ranges of the inputs."""
    origins = np.where(high <= low + low, low, np.where(low >= high + high, high, 0.0))
    if model.family == "polynomial":
        origins[0] = 0.5 * low[0] + 0.5 * high[0]
    origins *= model.has_intercept
    max_deviation = np.maximum(high - origins, origins - low) + abs(origins) * 2.0**-52
    return origins, np.clip((abs(max_deviation).view(np.int64) >> 52) - 1022, -1000, 1000)


def migrate_accumulator(saved: Saved) -> tuple[Saved, PartialFit | None]:
    """Version 1 stored a time unit even if the predictors were numbers."""
    part = None if saved["model"] is None else _migrate_partial_fit(saved)
    time_unit = saved["settings"]["time_unit"] if part is None else part.model.time_unit
    return saved["settings"] | {"time_unit": None if time_unit == "second" else time_unit}, part


def _migrate_partial_fit(saved: Saved) -> PartialFit:
    model, old = _migrate_model(saved["model"]), np.array(saved["sums"], np.float64)
    layout = model.layout
    states, size = np.zeros(layout.count_slots(PRECISE)), layout.size
    if model.family == "line":
        high, low = old = old.reshape(2, _LINE_STATE_SIZE // 2)
        states[[ROW_COUNT, WEIGHT_EXPONENT, ORIGINS, ORIGINS + 1]] = (
            high[6],
            -low[6],
            high[7],
            low[7],
        )
        sums = old[:, [0, 1, 3, 2, 4, 5]]  # From the order w, x, y, xx, xy, yy.
    else:
        inputs = [1, size - 1] if model.family == "polynomial" else list(range(1, size))
        states[[ROW_COUNT, WEIGHT_EXPONENT]] = old[0], -old[1]
        states[ORIGINS : layout.magnitudes] = np.concatenate(
            _choose_basis(model, *old[2 : 2 + 2 * size].reshape(2, size)[:, inputs])
        )
        square = old[2 + 2 * size :].reshape(2, size, -(-size // _LANE_COUNT) * _LANE_COUNT)
        sums = square[:, *np.tril_indices(size)]
    if model.family == "line":  # Scale it, so that its error bounds are finite.
        exponents = np.frexp(sums[0, [0, 2, 5]])[1] // 2
        states[WEIGHT_EXPONENT] += exponents[0]
        states[layout.exponents : layout.magnitudes] = exponents[1:] - exponents[0]
        sums = np.ldexp(sums, -exponents[np.array(np.tril_indices(size))].sum(axis=0))
    states[layout.sums :][: sums.size] = sums.ravel()
    states[layout.magnitudes : layout.sums] = (
        abs(sums[0, np.arange(1, size + 1).cumsum() - 1]) * _MAGNITUDE_FACTOR
    )
    return PartialFit(model, states, np.array(float(saved["rows"])), saved["rows"])
