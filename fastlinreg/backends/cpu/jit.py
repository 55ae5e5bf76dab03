"""Compiles emitters with Numba, and keeps the compiled functions.

Every function has the C signature `int64 (int64, int64, scratch address, scratch bytes)`, so that
functions call each other by address and each is compiled once. If the scratch buffer is too
small, a function does nothing and returns minus the bytes that it needs.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

import numba
from llvmlite import ir
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.extending import intrinsic

from ...codegen.control import check_scratch_size
from ...codegen.values import INTEGER, EmitContext, Integer, Value, convert_to_value, use_context
from ..cache import create_symbol, list_cache_paths, load_payload, save_payload
from .target import get_cpu_identity, get_target

Variant = TypeVar("Variant", bound=Hashable)
FUNCTION_TYPE = ir.FunctionType(INTEGER, [INTEGER] * 4)
_SIGNATURE = numba.int64(*[numba.int64] * 4)

# A child forked during another thread's compilation would inherit the lock, held for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class CompiledFunction(NamedTuple):
    """`call` releases the GIL and checks nothing: the caller guarantees the bounds."""

    call: Callable[[int, int, int, int], int]
    address: int
    result: CompileResult


class Function(dict[Variant, CompiledFunction], Generic[Variant]):
    """`function[variant]` compiles, or loads, `emit(variant, first, second)` on first use."""

    def __init__(self, emit: Callable[[Variant, Value, Value], Integer], name: str = "") -> None:
        self.emit, self.name = emit, name or emit.__name__

    def __missing__(self, variant: Variant) -> CompiledFunction:
        with global_compiler_lock:
            if variant not in self:
                symbol = create_symbol(self.name, (get_cpu_identity(), get_target(), variant))
                paths = list_cache_paths(symbol)
                if (payload := load_payload(paths)) is None:
                    result = self._compile(variant, symbol)
                    save_payload(paths, dumps(result._reduce()))
                else:
                    result = CompileResult._rebuild(
                        cpu_target.target_context, *pickle.loads(payload)
                    )
                address = result.library.get_pointer_to_function(symbol)
                self[variant] = CompiledFunction(result.entry_point, address, result)
            return self[variant]

    def define(self, module: ir.Module, variant: Variant, symbol: str) -> ir.Function:
        function = ir.Function(module, FUNCTION_TYPE, symbol)
        function.attributes.add("noinline")
        first, second, scratch, scratch_bytes = map(Value, function.args)
        builder = ir.IRBuilder(function.append_basic_block())
        with (
            use_context(EmitContext(builder, get_target(), scratch)),
            check_scratch_size(scratch_bytes, lambda needed: builder.ret((-needed).node)),
        ):
            builder.ret(convert_to_value(self.emit(variant, first, second)).node)
        return function

    def _compile(self, variant: Variant, symbol: str) -> CompileResult:
        if numba.config.DISABLE_JIT:
            raise RuntimeError(
                "NUMBA_DISABLE_JIT is set, but fastlinreg's kernels exist only as compiled code: "
                "unset NUMBA_DISABLE_JIT"
            )

        def emit_call(
            _: object, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]
        ) -> ir.Value:
            return builder.call(self.define(builder.module, variant, symbol), arguments)

        call_function = intrinsic(lambda _, a, b, c, d: (_SIGNATURE, emit_call))

        def enter(first: int, second: int, scratch: int, scratch_bytes: int) -> int:
            return call_function(first, second, scratch, scratch_bytes)

        enter.__qualname__ = symbol  # Numba's own symbols are unique only within one process.
        # No fastmath, which would turn the error of a two-sum into 0. No runtime: nothing
        # allocates.
        dispatcher = numba.njit(_SIGNATURE, nogil=True, no_cfunc_wrapper=True, _nrt=False)(enter)
        return dispatcher.overloads[_SIGNATURE.args]
