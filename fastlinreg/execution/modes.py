"""Chooses the mode of a fit for the processor that holds its rows."""

from ..inputs.group_index import GroupIndex
from ..inputs.regression import RegressionInput
from ..inputs.windows import WindowSpec
from .groups import GroupMode
from .plan import FitMode
from .series import SERIES
from .windows import WindowMode


def create_mode(inputs: RegressionInput, groups: GroupIndex | None) -> FitMode:
    if inputs.device is None:
        return SERIES if groups is None else GroupMode(groups)
    from .cuda.reduction import CudaGroupMode, CudaSeriesMode

    return CudaSeriesMode() if groups is None else CudaGroupMode(groups)


def create_window_mode(
    inputs: RegressionInput, spec: WindowSpec, groups: GroupIndex | None
) -> FitMode:
    if inputs.device is None:
        return WindowMode(inputs, spec, groups)
    from .cuda.windows import CudaWindowMode

    return CudaWindowMode(inputs, spec)
