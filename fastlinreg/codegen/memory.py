"""Loads, stores, local variables and local arrays. An address is a 64-bit integer `Value`."""

from __future__ import annotations

from copy import copy
from typing import Self

from llvmlite import ir

from .values import (
    BYTE,
    FLOAT,
    INT32,
    INTEGER,
    Integer,
    Operand,
    Value,
    broadcast,
    build_vector,
    call_intrinsic,
    convert_to_value,
    get_builder,
    get_context,
    get_lane_count,
    get_vector_type,
    narrow_mask,
    widen_mask,
)

CACHE_LINE_BYTES = 64
_MAX_STACK_ELEMENTS = 128
_GPU_GLOBAL_ADDRESS_SPACE = 1


def get_pointer(address: Value, kind: ir.Type) -> ir.Value:
    address_space = _GPU_GLOBAL_ADDRESS_SPACE if get_context().target.is_gpu else 0
    return get_builder().inttoptr(address.node, kind.as_pointer(address_space))


def _get_alignment() -> int | None:
    """A CPU reads unaligned arrays. A GPU would read them byte by byte, so it gets none."""
    return None if get_context().target.is_gpu else 1


def load(address: Value, kind: ir.Type = FLOAT) -> Value:
    return Value(get_builder().load(get_pointer(address, kind), align=_get_alignment()))


def load_integer(address: Value, index: Integer = 0) -> Value:
    return load(address + index * 8, INTEGER)


def load_vector(address: Value, element: ir.Type = FLOAT) -> Value:
    return load(address, get_vector_type(element))


def gather(address: Value, offsets: Value, element: ir.Type = FLOAT) -> Value:
    """Scalar loads: gather instructions are slower on most processors."""
    return build_vector([load(address + offsets[i], element) for i in range(get_lane_count())])


def store(address: Value, number: Operand) -> None:
    node = convert_to_value(number).node
    get_builder().store(node, get_pointer(address, node.type), align=_get_alignment())


def store_masked(address: Value, value: Value, mask: Value) -> None:
    """Store the float64 lanes of `mask`, and access no other memory."""
    if not value.is_vector:
        return store(address, value)
    arguments = [value.node, get_pointer(address, value.node.type), INT32(1), mask.node]
    call_intrinsic(f"llvm.masked.store.v{get_lane_count()}f64.p0", ir.VoidType(), arguments)


def prefetch(address: Value) -> None:
    """A hint that never faults, so the address may lie outside any array."""
    arguments = [get_pointer(address, BYTE), INT32(0), INT32(3), INT32(1)]
    call_intrinsic("llvm.prefetch.p0", ir.VoidType(), arguments)


def update_atomically(operation: str, address: Value, operand: Integer) -> Value:
    """Apply "add" or "or" to an int64, and return its previous value."""
    node = convert_to_value(operand).node
    return Value(
        get_builder().atomic_rmw(operation, get_pointer(address, INTEGER), node, "seq_cst")
    )


def call_address(function: Value, *arguments: Integer) -> Value:
    """Call a function that takes and returns 64-bit integers."""
    signature = ir.FunctionType(INTEGER, [INTEGER] * len(arguments))
    nodes = [convert_to_value(argument).node for argument in arguments]
    return Value(get_builder().call(get_pointer(function, signature), nodes))


class Array:
    """An uninitialised local array, of float64 vectors unless `kind` says otherwise.

    Its length is the product of `factors`, which are ints or values of the function's entry block.
    A short array of fixed length is on the stack, where LLVM keeps it in registers if all its
    indices are constants. Any other is in the scratch buffer.
    """

    _stride: Value | None = None

    def __init__(self, *factors: Integer, kind: ir.Type | None = None) -> None:
        self.kind = get_vector_type() if kind is None else kind
        builder, context = get_builder(), get_context()
        with builder.goto_entry_block():
            length: Integer = 1
            for factor in factors:
                length = length * factor
            if isinstance(length, int) and length <= _MAX_STACK_ELEMENTS:
                storage = builder.alloca(ir.ArrayType(self.kind, max(length, 1)))
                self._pointer = builder.gep(storage, [INT32(0), INT32(0)])
            else:
                assert context.scratch_end is not None
                self._pointer = get_pointer(context.scratch_end, self.kind)
                if context.scratch_thread_count is not None:
                    self._stride = context.scratch_thread_count
                    context.scratch_end = context.scratch_end + self._stride * length * 8
                    return
                byte_count = length * 8 * getattr(self.kind, "count", 1) + (CACHE_LINE_BYTES - 1)
                context.scratch_end = context.scratch_end + (byte_count & -CACHE_LINE_BYTES)

    @classmethod
    def view(cls, address: Value, kind: ir.Type | None = None) -> Self:
        """An array in memory that the caller owns, aligned to the size of an element."""
        array = cls.__new__(cls)
        array.kind = get_vector_type() if kind is None else kind
        array._pointer = get_pointer(address, array.kind)
        return array

    def _locate(self, index: Integer) -> ir.Value:
        offset = index if self._stride is None else self._stride * index
        return get_builder().gep(self._pointer, [convert_to_value(offset).node])

    def __getitem__(self, index: Integer) -> Value:
        return Value(get_builder().load(self._locate(index)))

    def __setitem__(self, index: Integer, number: Operand) -> None:
        value = broadcast(number) if isinstance(self.kind, ir.VectorType) else number
        get_builder().store(convert_to_value(value).node, self._locate(index))

    def slice_from(self, index: Integer) -> Self:
        view = copy(self)
        view._pointer = self._locate(index)
        return view

    def get_address(self, index: Integer = 0) -> Value:
        return Value(get_builder().ptrtoint(self._locate(index), INTEGER))


class Variable:
    """A local that keeps its value across branches and loop iterations."""

    def __init__(self, initial: Operand) -> None:
        value = convert_to_value(initial)
        self._is_mask = value.has_wide_form
        self._storage = Array(kind=get_vector_type(INTEGER) if self._is_mask else value.node.type)
        self.value = value

    @property
    def value(self) -> Value:
        return narrow_mask(self._storage[0]) if self._is_mask else self._storage[0]

    @value.setter
    def value(self, number: Operand) -> None:
        self._storage[0] = widen_mask(number) if self._is_mask else number
