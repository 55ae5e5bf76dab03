"""Compiles emitters to PTX, and keeps it on disk.

A kernel's parameters are all int64: `LaunchArguments`, then its own. Each thread processes every
`thread_count`-th item. If the scratch buffer is too small, it only reports the bytes it needs.
"""

from collections.abc import Callable, Hashable
from functools import cache
from itertools import islice
from typing import Generic, NamedTuple, TypeVar, cast

from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from ...codegen.control import check_scratch_size, emit_if, emit_range
from ...codegen.memory import Variable, store, update_atomically
from ...codegen.values import (
    INT32,
    INTEGER,
    EmitContext,
    Integer,
    Target,
    Value,
    call_intrinsic,
    get_context,
    use_context,
    where,
)
from ..cache import create_symbol, list_cache_paths, load_payload, save_payload

T = TypeVar("T")
Variant = TypeVar("Variant", bound=Hashable)
ENTRY_NAME, BLOCK_THREADS = "kernel", 128
FLAGS, NEEDED_SCRATCH, STATUS_SIZE = range(3)
# The driver compiles PTX for any later architecture.
_TRIPLE, _ARCHITECTURE = "nvptx64-nvidia-cuda", "sm_70"
_TARGET = Target(lane_count=1, register_count=255, is_gpu=True)


class LaunchArguments(NamedTuple, Generic[T]):
    item_count: T
    thread_count: T
    scratch: T
    scratch_bytes: T
    status: T
    term_count: T


@cache
def _get_target_machine() -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(_TRIPLE).create_target_machine(_ARCHITECTURE, opt=2)


def _read_register(name: str) -> Value:
    return call_intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32, []).cast("zext", INTEGER)


def optimize_module(module: ir.Module) -> binding.ModuleRef:
    machine = _get_target_machine()
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    parsed, options = binding.parse_assembly(str(module)), binding.PipelineTuningOptions(2)
    options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def emit_ptx(module: binding.ModuleRef) -> str:
    """Its arithmetic has explicit rounding modes, which forbid the driver to contract it."""
    return _get_target_machine().emit_assembly(module)


class Kernel(Generic[Variant]):
    """`emit_item(variant, term_count, item, *arguments)` returns the item's error flags."""

    def __init__(
        self, emit_item: Callable[..., Integer], *argument_types: type[NamedTuple]
    ) -> None:
        self.emit_item = emit_item
        self.argument_types: tuple[type[NamedTuple], ...] = (LaunchArguments, *argument_types)
        self.name = emit_item.__name__.removeprefix("_emit_")

    def _emit_thread(self, variant: Variant, function: ir.Function) -> None:
        parameters, context = map(Value, function.args), get_context()
        common, *arguments = (
            kind._make(islice(parameters, len(kind._fields))) for kind in self.argument_types
        )
        launch = cast("LaunchArguments[Value]", common)
        thread = _read_register("ctaid") * BLOCK_THREADS + _read_register("tid")
        context.scratch_end = launch.scratch + thread * 8
        context.scratch_thread_count = launch.thread_count

        def report_scratch(needed: Value) -> None:
            store(launch.status + 8 * NEEDED_SCRATCH, needed)
            context.builder.ret_void()

        with check_scratch_size(launch.scratch_bytes, report_scratch):
            flags, stop = Variable(0), where(thread < launch.thread_count, launch.item_count, 0)
            for item in emit_range(thread, stop, launch.thread_count):
                flags.value |= self.emit_item(variant, launch.term_count, item, *arguments)
            with emit_if(flags.value != 0):
                update_atomically("or", launch.status + 8 * FLAGS, flags.value)
            context.builder.ret_void()

    def define(self, variant: Variant) -> ir.Module:
        module, count = ir.Module(), sum(len(kind._fields) for kind in self.argument_types)
        signature = ir.FunctionType(ir.VoidType(), [INTEGER] * count)
        function = ir.Function(module, signature, ENTRY_NAME)
        function.calling_convention = "ptx_kernel"
        with use_context(EmitContext(ir.IRBuilder(function.append_basic_block()), _TARGET)):
            self._emit_thread(variant, function)
        return module

    def get_ptx(self, variant: Variant) -> bytes:
        paths = list_cache_paths(create_symbol(f"cuda_{self.name}", variant))
        if (ptx := load_payload(paths)) is None:
            with global_compiler_lock:
                ptx = emit_ptx(optimize_module(self.define(variant))).encode()
            save_payload(paths, ptx)
        return ptx
