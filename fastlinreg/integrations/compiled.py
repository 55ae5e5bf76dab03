"""`fit` inside a user's `@njit` function.

The user's code only fills an argument block and calls our kernels by address, so its `fastmath`
cannot reach their arithmetic.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import errors, types
from numba.extending import intrinsic, overload, register_jitable
from numba.np.numpy_support import as_dtype

from ..api.line import fit
from ..backends.cpu.jit import FUNCTION_TYPE
from ..backends.cpu.readers import DESCRIPTOR_SIZE
from ..backends.cpu.scheduler import FLAGS, HEADER_SIZE
from ..backends.cpu.staging import ReduceArguments
from ..errors import INVALID_WEIGHT, NOT_FINITE, SINGULAR_NAN_BITS, create_range_error
from ..execution.cached_plan import FIRST_ADDRESS_SLOT, SOLUTIONS_SLOT
from ..execution.launch import Solver, allocate_outputs, get_solver
from ..execution.series import plan_reduce
from ..inputs.column import Container
from ..inputs.options import Options
from ..inputs.regression import LINE, prepare_input
from ..model import FAST, PRECISE, ModelSpec, get_solution_layout

_SEGMENT_ROWS = HEADER_SIZE + ReduceArguments._fields.index("segment_rows")
_LAYOUT = get_solution_layout(ModelSpec())
_SLOT_COUNT, _RANGE_MESSAGE = _LAYOUT.slot_count, str(create_range_error())
_SLOPE, _SLOPE_ERROR, _INTERCEPT, _INTERCEPT_ERROR, _R, _COUNT, _RSS, _NOISE = (
    _LAYOUT.offsets[name]
    for name in (
        "slopes",
        "slopes_stderr",
        "intercept",
        "intercept_stderr",
        "r",
        "n",
        "rss",
        "residual_std",
    )
)
_solvers: set[Solver] = set()  # Compiled code holds the addresses of their options.


class CompiledLineFit(NamedTuple):
    """The fields of `LineFit` that need no distribution function."""

    slope: float
    intercept: float
    slope_stderr: float
    intercept_stderr: float
    r: float
    r_squared: float
    n: int
    dof: int
    rss: float
    residual_std: float


@intrinsic
def _call_kernel(
    _: object, *argument_types: Container
) -> tuple[Container, Callable[..., ir.Value]]:
    def emit(
        context: Container, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]
    ) -> ir.Value:
        context.add_dynamic_addr(builder, 1, "fastlinreg")  # Numba must not cache our addresses.
        address, *values = (builder.extract_value(arguments[0], index) for index in range(5))
        return builder.call(builder.inttoptr(address, FUNCTION_TYPE.as_pointer()), values)

    return types.int64(types.StarArgTuple.from_types(argument_types)), emit


@register_jitable
def _describe_column(
    block: np.ndarray, index: int, values: np.ndarray | None, row_count: int
) -> None:
    if values is not None:
        if len(values) != row_count:
            raise ValueError("x, y and weights must have the same length")
        slot = FIRST_ADDRESS_SLOT + index * DESCRIPTOR_SIZE
        block[slot], block[slot + 1] = values.ctypes.data, values.strides[0]


@register_jitable
def _run_launch(
    launch: np.ndarray,
    x: np.ndarray | None,
    y: np.ndarray,
    weights: np.ndarray | None,
    solution: np.ndarray,
) -> int:
    """`launch` is an argument block, then the kernel's address and its scratch bytes."""
    storage = np.empty(len(launch) + launch[-1] // 8 + 8, np.int64)
    for slot in range(len(launch)):
        storage[slot] = launch[slot]
    storage[HEADER_SIZE] = storage[_SEGMENT_ROWS] = len(y)
    storage[SOLUTIONS_SLOT] = solution.ctypes.data
    _describe_column(storage, 0, x, len(y))
    _describe_column(storage, 1, y, len(y))
    _describe_column(storage, 2, weights, len(y))
    address = np.int64(storage.ctypes.data)
    _call_kernel(launch[-2], address, np.int64(1), address + 8 * len(launch) + 63 & -64, launch[-1])
    return storage[FLAGS]


def _plan_launch(
    samples: list[np.ndarray | None], has_intercept: bool, precision: int
) -> np.ndarray:
    inputs = prepare_input(
        LINE, samples[0], samples[1], Options(samples[2], intercept=has_intercept)
    )
    _solvers.add(solver := get_solver(inputs.model, precision))
    launch = plan_reduce(inputs, precision, allocate_outputs(inputs.model, (1,), solver))
    kernel, block = launch.kernel, launch.create_block()
    return np.array([*block, kernel.address, -kernel.call(block.buffer_info()[0], 0, 0, -1)])


def _create_sample(name: str, kind: Container) -> np.ndarray | None:
    if name != "y" and (kind is None or isinstance(kind, types.NoneType | types.Omitted)):
        return None
    dtype = as_dtype(kind.dtype) if isinstance(kind, types.Array) and kind.ndim == 1 else None
    if dtype is None or dtype.kind not in "biuf" or dtype.char == "e":
        raise errors.TypingError(
            f"inside compiled code, {name} must be a 1-D array of real numbers, not {kind}"
        )
    return np.ones(2, dtype)


@overload(fit, prefer_literal=True, strict=False)
def _compile_fit(
    x: Container, y: Container, weights: Container = None, intercept: Container = True
) -> Callable[..., CompiledLineFit]:
    samples = list(map(_create_sample, ("x", "y", "weights"), (x, y, weights)))
    constant = getattr(intercept, "literal_value", getattr(intercept, "value", intercept))
    if not isinstance(constant, bool | types.Boolean):
        raise errors.TypingError(f"intercept must be True or False, not {intercept}")
    choices = (constant, constant) if isinstance(constant, bool) else (False, True)
    fast, precise = (
        np.array([_plan_launch(samples, choice, precision) for choice in choices])
        for precision in (FAST, PRECISE)
    )

    def fit_line(
        x: Container, y: Container, weights: Container = None, intercept: Container = True
    ) -> CompiledLineFit:
        solution, choice = np.empty(_SLOT_COUNT), 1 if intercept else 0
        flags = _run_launch(fast[choice], x, y, weights, solution)
        if flags & INVALID_WEIGHT:
            raise ValueError("weights must be finite and not negative")
        if flags:
            flags = _run_launch(precise[choice], x, y, weights, solution)
        if flags & NOT_FINITE:
            raise ValueError("x, y or weights has a value that is NaN or infinite")
        if flags:
            raise ValueError(_RANGE_MESSAGE)
        count, r = int(solution[_COUNT]), solution[_R]
        if count <= choice:
            raise ValueError("too few points: a line needs at least 2, or 1 without an intercept")
        if solution.view(np.int64)[0] == SINGULAR_NAN_BITS:  # fastmath would ignore a NaN.
            raise ValueError("x is constant, so the slope is undefined")
        return CompiledLineFit(
            solution[_SLOPE],
            solution[_INTERCEPT],
            solution[_SLOPE_ERROR],
            solution[_INTERCEPT_ERROR],
            r,
            r * r,
            count,
            count - 1 - choice,
            solution[_RSS],
            solution[_NOISE],
        )

    return fit_line
