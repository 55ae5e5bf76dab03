"""Student's t, or the normal distribution where `dof` is None because the variances are known."""

from functools import cache
from importlib import import_module
from numbers import Real
from types import ModuleType
from typing import TypeAlias, cast

import numpy as np

from ..backends.cpu.threads import get_thread_count, map_tasks, split_range
from ..backends.cuda.device import download, is_device_array, upload_beside

Numbers: TypeAlias = np.ndarray | float
_TASK_VALUES = 2**13


@cache
def _import_special(is_on_device: bool = False) -> ModuleType:
    """Not at the top, where it would slow every start."""
    return import_module("cupyx.scipy.special" if is_on_device else "scipy.special")


def compute_t_tail(statistic: Numbers, dof: Numbers | None) -> Numbers:
    """The probability above the statistic."""
    special = _import_special()
    if dof is None:
        return special.ndtr(-statistic)
    if not isinstance(statistic, np.ndarray) or statistic.size <= _TASK_VALUES:
        return special.stdtr(dof, -statistic)
    dofs, points, tails = (
        np.broadcast_to(dof, statistic.shape).ravel(),
        -statistic.ravel(),
        np.empty(statistic.size),
    )
    tasks = split_range(statistic.size, _TASK_VALUES)
    map_tasks(
        lambda part: special.stdtr(dofs[part], points[part], out=tails[part]),
        tasks,
        get_thread_count(None),
    )
    return tails.reshape(statistic.shape)


def _compute_two_sided_on_device(statistic: np.ndarray, dof: Numbers | None) -> np.ndarray:
    """CuPy lacks Student's t. Each form of its beta function is used where it is accurate."""
    special, square = _import_special(True), statistic * statistic
    if dof is None:
        return 2 * special.ndtr(-abs(statistic))
    center = 1 - special.betainc(0.5, dof / 2, square / (dof + square))
    return np.where(square < 4, center, special.betainc(dof / 2, 0.5, dof / (dof + square)))


def compute_two_sided(statistic: Numbers, dof: Numbers | None) -> Numbers:
    if is_device_array(statistic):
        return _compute_two_sided_on_device(cast(np.ndarray, statistic), dof)
    return 2 * compute_t_tail(
        abs(statistic) if isinstance(statistic, float) else np.abs(statistic), dof
    )


def compute_f_tail(statistic: Numbers, model_dof: Numbers, dof: Numbers | None) -> Numbers:
    special = _import_special(is_device_array(statistic))
    dof = None if dof is None else dof * 1.0  # CuPy has no loop for integers.
    return (
        special.chdtrc(model_dof, statistic * model_dof)
        if dof is None
        else special.fdtrc(model_dof, dof, statistic)
    )


def compute_critical_value(level: float, dof: Numbers | None) -> Numbers:
    """The half-width, in standard errors, of an interval with the confidence `level`."""
    special = _import_special()
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    tail = (1 - float(level)) / 2
    if dof is None:
        return -special.ndtri(tail)
    if isinstance(dof, int | float):
        return -special.stdtrit(dof, tail)
    # The inverse is slow, and the degrees of freedom repeat.
    distinct, positions = np.unique(dof, return_inverse=True)
    values = upload_beside(-special.stdtrit(download(distinct), tail), positions)
    return values[positions].reshape(dof.shape)
