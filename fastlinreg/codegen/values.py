"""Explicit SIMD values. LLVM does not vectorise a compensated sum, so the vectors are spelled out.

A `Value` stands for a scalar or a vector in the function being compiled, and each operation on it
emits one LLVM instruction. Scalars and Python numbers are broadcast to vectors as needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, overload

from llvmlite import ir

FLOAT, INTEGER, BOOLEAN = ir.DoubleType(), ir.IntType(64), ir.IntType(1)
INT32, BYTE = ir.IntType(32), ir.IntType(8)
_INTEGER_SHIFT = 2.0**52  # Adding it moves a small whole number into the low mantissa bits.

Operand: TypeAlias = "Value | float"
Integer: TypeAlias = "Value | int"


class Target(NamedTuple):
    lane_count: int
    register_count: int
    has_mask_registers: bool = False
    is_gpu: bool = False


@dataclass
class EmitContext:
    """`scratch_end` is the first unallocated address of the scratch buffer. The elements of
    `scratch_thread_count` threads are interleaved in it, so that a GPU coalesces their accesses."""

    builder: ir.IRBuilder
    target: Target
    scratch_end: Value | None = None
    scratch_thread_count: Value | None = None
    opaque_one: Value | None = None


_context: ContextVar[EmitContext] = ContextVar("emit_context")
get_context = _context.get


@contextmanager
def use_context(context: EmitContext) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


@contextmanager
def use_lane_count(lane_count: int) -> Iterator[None]:
    """Emit vectors of another width. LLVM splits one that is wider than a register."""
    context = get_context()
    previous, context.target = context.target, context.target._replace(lane_count=lane_count)
    try:
        yield
    finally:
        context.target = previous


def get_builder() -> ir.IRBuilder:
    return get_context().builder


def get_lane_count() -> int:
    return get_context().target.lane_count


def get_vector_type(element: ir.Type = FLOAT) -> ir.Type:
    return element if get_lane_count() == 1 else ir.VectorType(element, get_lane_count())


def _are_invariant(nodes: list[ir.Value]) -> bool:
    entry = get_builder().function.entry_basic_block
    is_known = (isinstance(n, ir.Constant | ir.Argument) or n.parent is entry for n in nodes)
    return get_builder().block is not entry and all(is_known)


def _define_operator(
    for_floats: str, for_integers: str, is_reflected: bool = False
) -> Callable[[Value, Operand], Value]:
    def operate(self: Value, other: Operand) -> Value:
        if not isinstance(other, Value | int | float):
            return NotImplemented
        nodes = _align(other, self) if is_reflected else _align(self, other)
        builder = get_builder()
        emit = getattr(builder, for_floats if self.is_float else for_integers)
        if Value(nodes[0]).has_wide_form:
            return narrow_mask(Value(emit(widen_mask(self).node, widen_mask(other).node)))
        if self.is_float or for_integers in ("sdiv", "srem") or not _are_invariant(nodes):
            return Value(emit(*nodes))
        with builder.goto_entry_block():  # So that the result can be the length of an array.
            return Value(emit(*nodes))

    return operate


def _define_comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def compare(self: Value, other: Operand) -> Value:
        builder = get_builder()
        for_floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        emit = for_floats if self.is_float else builder.icmp_signed
        return Value(emit(symbol, *_align(self, other)))

    return compare


class Value:
    def __init__(self, node: ir.Value) -> None:
        self.node = node
        self.is_vector = isinstance(node.type, ir.VectorType)
        self.element = node.type.element if self.is_vector else node.type
        self.wide: Value | None = None
        self.is_float = not isinstance(self.element, ir.IntType)

    @property
    def has_wide_form(self) -> bool:
        """Without mask registers, LLVM would pack each combined condition into narrow lanes."""
        return (
            self.is_vector
            and self.element == BOOLEAN
            and not get_context().target.has_mask_registers
        )

    __add__ = _define_operator("fadd", "add")
    __radd__ = _define_operator("fadd", "add")
    __mul__ = _define_operator("fmul", "mul")
    __rmul__ = _define_operator("fmul", "mul")
    __sub__ = _define_operator("fsub", "sub")
    __rsub__ = _define_operator("fsub", "sub", True)
    __truediv__ = _define_operator("fdiv", "")
    __rtruediv__ = _define_operator("fdiv", "", True)
    __floordiv__ = _define_operator("", "sdiv")
    __rfloordiv__ = _define_operator("", "sdiv", True)
    __mod__ = _define_operator("", "srem")
    __and__ = _define_operator("", "and_")
    __rand__ = _define_operator("", "and_")
    __or__ = _define_operator("", "or_")
    __ror__ = _define_operator("", "or_")
    __xor__ = _define_operator("", "xor")
    __lshift__ = _define_operator("", "shl")
    __rshift__ = _define_operator("", "lshr")
    __lt__ = _define_comparison("<")
    __le__ = _define_comparison("<=")
    __gt__ = _define_comparison(">")
    __ge__ = _define_comparison(">=")
    __eq__ = _define_comparison("==")  # type: ignore[assignment]
    __ne__ = _define_comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return Value(get_builder().fneg(self.node)) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return _call_math("fabs", self) if self.is_float else maximum(self, -self)

    def __invert__(self) -> Value:
        return self ^ (True if self.element == BOOLEAN else -1)

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only at run time: use where() or emit_if()")

    def __getitem__(self, lane: int) -> Value:
        if not self.is_vector:
            return self
        return Value(get_builder().extract_element(self.node, INT32(lane)))

    def cast(self, instruction: str, element: ir.Type) -> Value:
        kind = get_vector_type(element) if self.is_vector else element
        return Value(getattr(get_builder(), instruction)(self.node, kind))

    def to_bits(self) -> Value:
        return self.cast("bitcast", INTEGER)

    def from_bits(self) -> Value:
        return self.cast("bitcast", FLOAT)

    def to_integer(self) -> Value:
        """1 where a condition holds, and otherwise 0."""
        return self.cast("zext", INTEGER)

    def to_float(self) -> Value:
        return self.cast("sitofp", FLOAT)


def convert_to_value(number: Operand) -> Value:
    if isinstance(number, Value):
        return number
    return Value({bool: BOOLEAN, int: INTEGER, float: FLOAT}[type(number)](number))


def _align(*operands: Operand) -> list[ir.Value]:
    """The operands' nodes, all of one type."""
    values = [item for item in operands if isinstance(item, Value)]
    element = (values[0] if values else convert_to_value(operands[0])).element
    typed = [item if isinstance(item, Value) else Value(element(item + 0)) for item in operands]
    has_vector = any(value.is_vector for value in values)
    return [(broadcast(value) if has_vector else value).node for value in typed]


def widen_mask(condition: Operand) -> Value:
    """All ones in the 64-bit lanes where the condition holds. A fence hides that from LLVM."""
    value = convert_to_value(condition)
    if value.wide is not None:
        return value.wide
    wide = broadcast(value.cast("sext", INTEGER))
    return (
        _call_math("arithmetic.fence", wide.from_bits()).to_bits()
        if broadcast(value).has_wide_form
        else wide
    )


def narrow_mask(wide: Value) -> Value:
    condition = wide < 0
    condition.wide = wide
    return condition


def call_intrinsic(name: str, return_type: ir.Type, nodes: Sequence[ir.Value]) -> Value:
    module, signature = get_builder().module, ir.FunctionType(return_type, [n.type for n in nodes])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return Value(get_builder().call(function, nodes))


def _call_math(name: str, *operands: Operand) -> Value:
    nodes = _align(*operands)
    suffix = f"v{get_lane_count()}f64" if Value(nodes[0]).is_vector else "f64"
    return call_intrinsic(f"llvm.{name}.{suffix}", nodes[0].type, nodes)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c with one rounding."""
    return _call_math("fma", a, b, c)


def get_opaque_one() -> Value:
    """1.0, which LLVM cannot fold. `fma(a, one, b)` moves an addition to a multiplier, which on
    many processors is idle beside the adders."""
    context, builder = get_context(), get_builder()
    if context.opaque_one is None:
        if (constant := builder.module.globals.get("fastlinreg_one")) is None:
            constant = ir.GlobalVariable(builder.module, FLOAT, "fastlinreg_one")
            constant.initializer, constant.linkage = FLOAT(1.0), "weak"
        entry = ir.IRBuilder()
        entry.position_at_start(builder.function.entry_basic_block)
        context.opaque_one = Value(entry.load(constant))
        if builder.block is entry.block:
            builder.position_at_end(entry.block)
    return context.opaque_one


def swap_bytes(value: Value) -> Value:
    prefix = f"v{get_lane_count()}" if value.is_vector else ""
    return call_intrinsic(f"llvm.bswap.{prefix}{value.element}", value.node.type, [value.node])


def sqrt(value: Value) -> Value:
    return _call_math("sqrt", value)


def estimate_sqrt(value: Value) -> Value:
    """Up to 7% above the square root, in two integer operations. It gives 2**-511 for zero."""
    return ((abs(value).to_bits() >> 1) + (1023 << 51)).from_bits()


def floor(value: Value) -> Value:
    return _call_math("floor", value)


def is_finite(value: Value) -> Value:
    return abs(value) < float("inf")


def where(condition: Value | bool, if_true: Operand, if_false: Operand) -> Value:
    condition, nodes = convert_to_value(condition), _align(if_true, if_false)
    if condition.has_wide_form and isinstance(if_true, float) and if_true == 0:
        return (~widen_mask(condition) & Value(nodes[1]).to_bits()).from_bits()
    if condition.is_vector:
        nodes = [broadcast(Value(node)).node for node in nodes]
    return Value(get_builder().select(condition.node, *nodes))


@overload
def minimum(a: Value, b: Operand) -> Value: ...
@overload
def minimum(a: Operand, b: Value) -> Value: ...
@overload
def minimum(a: Integer, b: Integer) -> Integer: ...
def minimum(a: Operand, b: Operand) -> Operand:
    """The smaller operand, or `b` if either is NaN."""
    is_less = a < b
    return where(is_less, a, b) if isinstance(is_less, Value) else a if is_less else b


@overload
def maximum(a: Value, b: Operand) -> Value: ...
@overload
def maximum(a: Operand, b: Value) -> Value: ...
@overload
def maximum(a: Integer, b: Integer) -> Integer: ...
def maximum(a: Operand, b: Operand) -> Operand:
    is_greater = a > b
    return where(is_greater, a, b) if isinstance(is_greater, Value) else a if is_greater else b


def clip(value: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(value, low), high)


def divide_rounding_up(count: Integer, divisor: Integer) -> Value:
    return (convert_to_value(count) + divisor - 1) // divisor


def compute_power_of_two(exponent: Value) -> Value:
    """`exponent` is a whole float, and is clipped to the normal range."""
    biased = clip(exponent, -1022.0, 1023.0) + (_INTEGER_SHIFT + 1023)
    return (biased.to_bits() << 52).from_bits()


def extract_exponent(value: Value) -> Value:
    """floor(log2(abs(value))) as a float, and -1023 for zero and subnormal numbers."""
    biased = (abs(value).to_bits() >> 52) | convert_to_value(_INTEGER_SHIFT).to_bits()
    return biased.from_bits() - (_INTEGER_SHIFT + 1023)


def multiply_by_power_of_two(value: Value, exponent: Value) -> Value:
    """In two steps, so that 2**exponent itself may lie outside the float64 range."""
    half = floor(exponent * 0.5)
    return value * compute_power_of_two(half) * compute_power_of_two(exponent - half)


def build_vector(lanes: Sequence[Operand]) -> Value:
    nodes = _align(*lanes)
    if len(nodes) == 1:
        return Value(nodes[0])
    kind = ir.VectorType(nodes[0].type, len(nodes))
    if all(isinstance(node, ir.Constant) for node in nodes):
        return Value(ir.Constant(kind, nodes))
    vector = ir.Constant(kind, None)
    for lane, node in enumerate(nodes):
        vector = get_builder().insert_element(vector, node, INT32(lane))
    return Value(vector)


def get_lane_indices() -> Value:
    return build_vector(range(get_lane_count()))


def shuffle(first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
    """Select lanes by index. Those of `second` follow those of `first`."""
    order = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
    other = first if second is None else second
    return Value(get_builder().shuffle_vector(first.node, other.node, order))


def broadcast(number: Operand) -> Value:
    value, lane_count = convert_to_value(number), get_lane_count()
    if value.is_vector or lane_count == 1:
        return value
    if isinstance(value.node, ir.Constant):
        return build_vector([value] * lane_count)
    empty = ir.Constant(get_vector_type(value.element), None)
    return shuffle(
        Value(get_builder().insert_element(empty, value.node, INT32(0))), [0] * lane_count
    )


def list_lane_distances() -> list[int]:
    """1, 2, 4, ... below the lane count: the stages of a transposition or a reduction."""
    return [1 << stage for stage in range(get_lane_count().bit_length() - 1)]


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Swap the lanes of as many vectors as there are lanes with their positions in the list."""
    result, count = list(rows), get_lane_count()
    for bit in list_lane_distances():
        lower = [count + lane - bit if lane & bit else lane for lane in range(count)]
        for index in (index for index in range(count) if not index & bit):
            a, b = result[index], result[index + bit]
            result[index] = shuffle(a, lower, b)
            result[index + bit] = shuffle(a, [lane + bit for lane in lower], b)
    return result


def swap_lanes(value: Value, distance: int) -> Value:
    return shuffle(value, [lane ^ distance for lane in range(get_lane_count())])


def reduce_lanes(combine: Callable[[Value, Value], Value], value: Value) -> Value:
    """The combination of all lanes, in every lane."""
    for distance in list_lane_distances():
        value = combine(value, swap_lanes(value, distance))
    return value


def any_lane(mask: Value) -> Value:
    if not mask.is_vector:
        return mask
    return Value(get_builder().bitcast(mask.node, ir.IntType(get_lane_count()))) != 0
