"""A `PartialFit` is the state of the rows seen so far. Streams and dask chunks merge them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from ..backends.cpu.merge import MergeVariant
from ..backends.cuda.device import Device, use_device
from ..errors import NOT_FINITE, OUT_OF_RANGE, create_range_error
from ..formulas.rows import DECAY
from ..inputs.column import Column, Container
from ..inputs.group_index import GroupIndex, GroupKeys, rank_within_groups, select_keys
from ..inputs.key_sets import unite_keys
from ..inputs.objects import find_conflict
from ..inputs.options import Options
from ..inputs.placement import reject_device
from ..inputs.regression import ModelRequest, RegressionInput
from ..model import FAST, IS_APPROXIMATE, NUMBER, ORIGINS, PRECISE, WEIGHT_EXPONENT, ModelSpec
from .cached_plan import run_cached_plan
from .launch import allocate_outputs, get_solver, launch_merge, merge_precise_states
from .modes import create_mode
from .plan import accumulate_states, promote_states

# A stream cannot take back a row, so it rejects one that could put later results out of range.
_MAX_EXPONENT = 500
_MAX_PENDING_PARTS, _MAX_PENDING_VALUES = 64, 2**10


class Decay(NamedTuple):
    """The half-life in rows or, if `is_timed`, in nanoseconds of x."""

    halflife: float
    is_timed: bool


class PartialFit(NamedTuple):
    """`states` has the slots on its first axis. `clocks` has, for each fit, the number of rows
    given, or with a timed decay the latest x. `keys` is empty without groups. The state of a single
    chunk may be FAST, and come with its `solution`. `device` is that of the rows, and gets the
    solutions of a batch. The states are always on the host."""

    model: ModelSpec
    states: np.ndarray
    clocks: np.ndarray
    row_count: int
    keys: GroupKeys = ()
    solution: np.ndarray | None = None
    device: Device | None = None

    def get_precise_states(self) -> np.ndarray:
        is_precise = len(self.states) == self.model.layout.count_slots(PRECISE)
        return self.states if is_precise else promote_states(self.model, self.states)


def _add_decay_column(
    inputs: RegressionInput, groups: GroupIndex | None, decay: Decay, clocks: np.ndarray
) -> RegressionInput:
    """For a timed decay, also set the clocks."""
    fits = np.zeros(inputs.row_count, np.int64) if groups is None else groups.get_row_groups()
    if decay.is_timed:
        if inputs.model.predictors[0].kind == NUMBER or len(inputs.model.predictors) > 1:
            raise TypeError("a duration as halflife needs x to be one column of dates or durations")
        high, low = inputs.columns[0].to_floats()
        clocks[...] = -np.inf
        np.fmax.at(clocks.reshape(-1), fits[fits >= 0], high[fits >= 0])
        ages = (np.append(clocks, 0)[fits] - high) - (0 if low is None else low)
    else:
        ages = np.append(clocks, 0)[fits] - 1 - rank_within_groups(fits, clocks.size)
    factors = np.exp2(np.where((fits >= 0) & np.isfinite(ages), ages, 0) / -decay.halflife)
    return inputs.replace(
        columns=[*inputs.columns, Column("halflife", factors, factors.shape)], factor=DECAY
    )


def accumulate_plain_rows(
    request: ModelRequest, x: Container, y: Container, options: Options
) -> PartialFit | None:
    """None unless a cached plan serves."""
    if (planned := run_cached_plan(request, x, y, options, "partial")) is None:
        return None
    (model, values, layout), row_count = planned, y.shape[0]
    count = layout.slot_count
    solution = values[:count] if model.has_intercept else None
    return PartialFit(model, values[count:], np.array(float(row_count)), row_count, (), solution)


def accumulate_rows(
    inputs: RegressionInput,
    groups: GroupIndex | None = None,
    decay: Decay | None = None,
    counts_rows: bool = False,
) -> PartialFit:
    """The clocks of groups are computed only for a decay or with `counts_rows`."""
    clocks = np.full(inputs.shape[1:], float(inputs.row_count))
    if groups is not None:
        clocks = np.zeros(groups.group_count)
        if counts_rows or decay:
            with use_device(inputs.device):
                clocks += groups.count_rows()
    if decay is not None:
        reject_device("halflife=", inputs.response)
        inputs = _add_decay_column(
            inputs.replace(model=inputs.model._replace(has_decay=True)), groups, decay, clocks
        )
    # The scatter kernel keeps no sums of decays.
    states = accumulate_states(inputs, create_mode(inputs, groups), bool(groups and decay))
    layout = inputs.model.layout
    is_extreme = (abs(states[ORIGINS : layout.exponents]) > 2.0**_MAX_EXPONENT) | (
        states[layout.exponents : layout.magnitudes] > _MAX_EXPONENT
    )
    if is_extreme.any() and (is_extreme & np.isfinite(states[layout.sums :]).all(axis=0)).any():
        raise create_range_error()
    return PartialFit(
        inputs.model,
        states,
        clocks,
        inputs.row_count,
        () if groups is None else groups.keys,
        None,
        inputs.device,
    )


def unify_models(old: ModelSpec, new: ModelSpec) -> ModelSpec:
    """Rows without weights have weight 1, and columns without names take the others' names."""
    if old == new:
        return old
    if len(old.predictors) != len(new.predictors) or old.family != new.family:
        raise ValueError(
            f"x had {len(old.predictors)} columns for a {old.family} fit and now has "
            f"{len(new.predictors)} for a {new.family} fit"
        )
    for first, second in zip(old.predictors, new.predictors):
        if conflict := find_conflict(first, second):
            raise ValueError(
                f"x held {conflict[0]} and now holds {conflict[1]}, which cannot share a fit"
            )
    if old.names and new.names and (old.names, old.levels) != (new.names, new.levels):
        raise ValueError(f"X had the columns {old.names} and now has {new.names}")
    if old.response_units and new.response_units and old.response_units != new.response_units:
        raise ValueError(f"y was in {old.response_units} and is now in {new.response_units}")
    if (old.variance == "sigma") != (new.variance == "sigma"):
        raise ValueError("sigma must be given for all the rows or for none")
    predictors = tuple(
        a._replace(
            rounding=max(a.rounding, b.rounding),
            units=a.units or b.units,
            time_zone=b.time_zone if a.time_zone == "unknown" else a.time_zone,
        )
        for a, b in zip(old.predictors, new.predictors)
    )
    variance = new.variance if old.variance == "equal" else old.variance
    named = old if old.names else new
    return old._replace(
        predictors=predictors,
        variance=variance,
        names=named.names,
        levels=named.levels,
        response_units=old.response_units or new.response_units,
    )


def _check_batches(old: PartialFit, new: PartialFit) -> None:
    if bool(old.keys) != bool(new.keys):
        raise ValueError("by must be given for all the rows or for none")
    if not old.keys and old.clocks.shape != new.clocks.shape:
        raise ValueError(
            f"y had the shape {old.clocks.shape} in each row and now has {new.clocks.shape}"
        )


def merge_partial_fits(
    parts: Sequence[PartialFit],
    threads: int | None = 1,
    decay: Decay | None = None,
    continues_x: bool = False,
) -> PartialFit:
    """The parts are in the order of their rows. With `continues_x`, each counted its x from 0."""
    if len(parts) == 1:
        return parts[0]
    model, keys, shape = parts[0].model, parts[0].keys, parts[0].clocks.shape
    for part in parts[1:]:
        model = unify_models(model, part.model)
        _check_batches(parts[0], part)
    positions: Sequence[np.ndarray | EllipsisType] = [...] * len(parts)
    if keys:
        keys, groups = unite_keys([part.keys for part in parts])
        shape = keys[0].values.shape
        every_group = np.arange(shape[0])  # A slice copies several times as fast as these indices.
        positions = [... if np.array_equal(indices, every_group) else indices for indices in groups]
    is_timed = decay is not None and decay.is_timed
    states = np.zeros((model.layout.count_slots(PRECISE), len(parts), *shape))
    clocks = np.full((len(parts), *shape), -np.inf if is_timed else 0.0)
    for index, (part, fits) in enumerate(zip(parts, positions)):
        states[: len(part.states), index, fits], clocks[index, fits] = part.states, part.clocks
    states[IS_APPROXIMATE, [len(part.states) < len(states) for part in parts]] = 1
    ends = clocks if is_timed else clocks.cumsum(axis=0)
    if continues_x:
        states[ORIGINS] += ends - clocks
    clock, factors = np.asarray(ends.max(axis=0)), None
    if decay is not None:
        with np.errstate(invalid="ignore"):
            factors = np.nan_to_num(np.exp2((ends - clock) / decay.halflife), nan=1).reshape(
                len(parts), -1
            )
    merged = merge_precise_states(model, states, None, threads, factors)[0]
    device = next((part.device for part in parts if part.device), None)
    return PartialFit(
        model, merged, clock, sum(part.row_count for part in parts), keys, None, device
    )


def push_partial_fit(
    stack: tuple[PartialFit, ...],
    part: PartialFit,
    threads: int | None,
    decay: Decay | None = None,
    continues_x: bool = False,
) -> tuple[PartialFit, ...]:
    """Single fits wait until a merge is worth its overhead. Groups merge with parts of similar
    size, so that a small chunk does not cost all the groups."""
    if not stack:
        return (part,)
    last = stack[-1]
    _check_batches(last, part)  # A conflict must be an error now, and not at a later merge.
    if part.model is not last.model:
        part = part._replace(model=unify_models(last.model, part.model), solution=None)
    if decay is not None or (continues_x and part.keys):
        return (
            merge_partial_fits(
                [merge_partial_fits(stack, threads), part], threads, decay, continues_x
            ),
        )
    if continues_x:
        part.states[ORIGINS] += sum(earlier.row_count for earlier in stack)
    if not part.keys:
        is_pending = len(stack) < _MAX_PENDING_PARTS and part.states.size < _MAX_PENDING_VALUES
        return (*stack, part) if is_pending else (merge_partial_fits((*stack, part), threads),)
    if 4 * part.clocks.size < last.clocks.size:
        unite_keys([select_keys(last.keys, np.arange(1)), part.keys])
    while stack and 4 * part.clocks.size >= stack[-1].clocks.size:
        stack, part = stack[:-1], merge_partial_fits([stack[-1], part], threads)
    return (*stack, part)


def solve_parts(
    model: ModelSpec, parts: np.ndarray, nan_policy: str, threads: int | None
) -> np.ndarray:
    """Merge PRECISE states over the second axis, and solve them.

    The first limbs of states without exponents are FAST states, which are tried first.
    """
    layout, shape, solver = model.layout, parts.shape[2:], get_solver(model)
    flat = parts.reshape(*parts.shape[:2], math.prod(shape))
    is_precise = flat[WEIGHT_EXPONENT].any(axis=0) | flat[layout.exponents : layout.magnitudes].any(
        axis=(0, 1)
    )
    outputs = allocate_outputs(model, flat.shape[2:], solver)
    if not is_precise.all() and launch_merge(
        MergeVariant(model.get_shape(), FAST), flat, outputs, threads
    ):
        is_precise |= np.isnan(outputs.solutions[0])
    if is_precise.any():
        selected = flat if is_precise.all() else flat[:, :, is_precise]
        outputs.solutions[:, is_precise], flags = merge_precise_states(
            model, selected, solver.refine(), threads
        )
        if flags & (OUT_OF_RANGE | (0 if nan_policy == "propagate" else NOT_FINITE)):
            raise create_range_error()
    return outputs.solutions.reshape(len(outputs.solutions), *shape)


def solve_states(
    model: ModelSpec, states: np.ndarray, nan_policy: str, threads: int | None
) -> np.ndarray:
    return solve_parts(model, states[:, None], nan_policy, threads)
