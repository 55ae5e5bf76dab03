"""Branches, loops and functions. The body of each runs once, while the IR is emitted."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from .memory import Variable
from .values import (
    BOOLEAN,
    INT32,
    EmitContext,
    Integer,
    Value,
    any_lane,
    convert_to_value,
    get_builder,
    get_context,
    use_context,
)


@contextmanager
def emit_if(condition: Value | bool, is_likely: bool | None = None) -> Iterator[None]:
    """Run the body if the condition holds in any lane."""
    with get_builder().if_then(any_lane(convert_to_value(condition)).node, is_likely):
        yield


def iterate_if(condition: Value | bool) -> Iterator[None]:
    """`emit_if` as a loop, which emits nothing for a condition that is known to be false."""
    if isinstance(condition, Value):
        with emit_if(condition):
            yield
    elif condition:
        yield


def emit_cases(condition: Value) -> Iterator[bool]:
    """Emit the body twice, specialised for a condition that holds in any lane or in none."""
    with get_builder().if_else(any_lane(condition).node) as branches:
        for case, branch in zip((True, False), branches):
            with branch:
                yield case


def _get_loop_metadata(module: ir.Module, unroll_count: int) -> ir.MDValue:
    """LLVM's own unrolling and vectorisation would only lengthen the compilation."""
    nodes = vars(module).setdefault("loop_metadata", {})
    if unroll_count not in nodes:
        unroll = (
            ["llvm.loop.unroll.count", INT32(unroll_count)]
            if unroll_count > 1
            else ["llvm.loop.unroll.disable"]
        )
        hints = [unroll, ["llvm.loop.vectorize.enable", BOOLEAN(False)]]
        node = nodes[unroll_count] = module.add_metadata(list(map(module.add_metadata, hints)))
        node.operands = (node, *node.operands)
    return nodes[unroll_count]


@contextmanager
def emit_while(compute_condition: Callable[[], Value], unroll_count: int = 1) -> Iterator[None]:
    builder = get_builder()
    header, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(header)
    builder.position_at_end(header)
    builder.cbranch(any_lane(compute_condition()).node, body, end)
    builder.position_at_end(body)
    yield
    builder.branch(header).set_metadata(
        "llvm.loop", _get_loop_metadata(builder.module, unroll_count)
    )
    builder.position_at_end(end)


def emit_range(
    start: Integer, stop: Integer, step: Integer = 1, unroll_count: int = 1
) -> Iterator[Value]:
    """A run-time loop. It counts down only if `step` is a negative int."""
    index, is_descending = Variable(start), isinstance(step, int) and step < 0
    with emit_while(
        lambda: index.value > stop if is_descending else index.value < stop, unroll_count
    ):
        current = index.value
        yield current
        index.value = current + step


def iterate(start: Integer, stop: Integer, step: int = 1) -> Iterator[Integer]:
    """Unrolled if the bounds are ints, and otherwise a run-time loop."""
    if isinstance(start, int) and isinstance(stop, int):
        return iter(range(start, stop, step))
    return emit_range(start, stop, step)


@contextmanager
def check_scratch_size(available: Value, emit_failure: Callable[[Value], object]) -> Iterator[None]:
    """End the entry block, where array lengths are computed, and emit the rest of the function.

    If its arrays need more than `available` bytes, `emit_failure(needed)` runs instead.
    """
    builder, context = get_builder(), get_context()
    entry, start = builder.block, context.scratch_end
    body, failure = builder.append_basic_block(), builder.append_basic_block()
    placeholder = builder.branch(body)
    builder.position_at_end(body)
    yield
    builder.position_at_end(entry)
    builder.remove(placeholder)
    assert start is not None and context.scratch_end is not None
    needed = context.scratch_end - start
    builder.cbranch((needed > available).node, failure, body)
    builder.position_at_end(failure)
    emit_failure(needed)


def call_outlined(
    name: str,
    emit_body: Callable[[list[Value]], Sequence[Value]],
    arguments: Sequence[Value],
    result_count: int,
) -> list[Value]:
    """Call a pure function that is emitted once per module. All its values have one type."""
    builder, kind = get_builder(), arguments[0].node.type
    name = f"{name}.{len(arguments)}.{getattr(kind, 'count', 1)}"
    if (function := builder.module.globals.get(name)) is None:
        results = ir.LiteralStructType([kind] * result_count)
        function = ir.Function(
            builder.module, ir.FunctionType(results, [kind] * len(arguments)), name
        )
        function.linkage = "internal"
        function.attributes.add("noinline")
        inner = ir.IRBuilder(function.append_basic_block())
        with use_context(EmitContext(inner, get_context().target)):
            packed = ir.Constant(results, None)
            for index, value in enumerate(emit_body(list(map(Value, function.args)))):
                packed = inner.insert_value(packed, value.node, index)
            inner.ret(packed)
    returned = builder.call(function, [argument.node for argument in arguments])
    return [Value(builder.extract_value(returned, index)) for index in range(result_count)]
