"""Runs the tasks of a kernel. Threads claim them with an atomic counter, and hold no GIL.

A kernel's argument block is int64: a header, the kernel's named arguments, then a tail that has
any output arguments and the column descriptors.
"""

from __future__ import annotations

import math
import sys
from array import array
from collections.abc import Callable, Hashable, Sequence
from ctypes import c_char
from threading import Lock, local
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ...codegen.control import emit_if, emit_while
from ...codegen.memory import CACHE_LINE_BYTES, Variable, load_integer, update_atomically
from ...codegen.values import Integer, Value, get_builder
from .jit import CompiledFunction, Function
from .threads import get_thread_count, start_workers

NEXT_TASK, FINISHED_COUNT, FLAGS, TASK_COUNT, HEADER_SIZE = range(5)
_UNLIMITED = 2**62
# Costs are in nanoseconds on one core, roughly.
_MIN_THREAD_COST = 60_000  # Waking a thread takes about half of this.
_INTERRUPT_INTERVAL = 40_000_000  # The calling thread returns to Python this often, for Ctrl-C.
_SPIN_COUNT = 20_000  # About 0.1 ms of waiting for the last tasks, which saves a wake-up.
_MAX_RETAINED_SCRATCH = 2**22
# NumPy's struct has the data pointer right after the object header, which this view skips.
_DATA_POINTERS = (
    memoryview((c_char * (sys.maxsize & -8)).from_address(object.__basicsize__)).cast("B").cast("Q")
)

Variant = TypeVar("Variant", bound=Hashable)
Arguments = TypeVar("Arguments", bound=NamedTuple)


def get_address(values: np.ndarray) -> int:
    """`values.ctypes.data` at a tenth of the cost."""
    return _DATA_POINTERS[id(values) >> 3]


def allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that start at a pair of cache lines, which processors fetch together."""
    storage = np.zeros(math.prod(shape) + CACHE_LINE_BYTES // 4)
    return storage[-get_address(storage) % (2 * CACHE_LINE_BYTES) // 8 :][
        : math.prod(shape)
    ].reshape(shape)


def load_arguments(arguments_type: type[Arguments], address: Value) -> Arguments:
    """Load them in the entry block, so that they can give the lengths of arrays."""
    with get_builder().goto_entry_block():
        count = len(arguments_type._fields)
        return arguments_type._make([load_integer(address, index) for index in range(count)])


class Kernel(Function[Variant], Generic[Variant]):
    """`emit_task(variant, arguments, tail, task_index)` returns the task's error flags."""

    def __init__(self, emit_task: Callable[..., Integer], arguments_type: type[NamedTuple]) -> None:
        def emit_loop(variant: Variant, block: Value, task_budget: Value) -> Value:
            start = block + 8 * HEADER_SIZE
            arguments = load_arguments(arguments_type, start)
            tail = start + 8 * len(arguments_type._fields)
            task_count, budget = load_integer(block, TASK_COUNT), Variable(task_budget)
            with emit_while(lambda: budget.value > 0):
                task_index = update_atomically("add", block + 8 * NEXT_TASK, 1)
                budget.value = (budget.value - 1) * (task_index < task_count).to_integer()
                with emit_if(task_index < task_count):
                    flags = emit_task(variant, arguments, tail, task_index)
                    update_atomically("or", block + 8 * FLAGS, flags)
                    update_atomically("add", block + 8 * FINISHED_COUNT, 1)
            is_exhausted = update_atomically("add", block + 8 * NEXT_TASK, 0) >= task_count
            spins = Variable(
                _SPIN_COUNT * (is_exhausted & (task_budget != _UNLIMITED)).to_integer()
            )

            def is_waiting() -> Value:
                finished_count = update_atomically("add", block + 8 * FINISHED_COUNT, 0)
                return (spins.value > 0) & (finished_count < task_count)

            with emit_while(is_waiting):
                spins.value -= 1
            return task_count * 0

        super().__init__(emit_loop, emit_task.__name__.removeprefix("_emit_"))


class _Scratch(local):
    def __init__(self) -> None:
        self.buffer: tuple[int, int, object] = (0, 0, None)


_scratch = _Scratch()


def call_function(function: CompiledFunction, first: int, second: int) -> int:
    """Call with this thread's scratch buffer, which grows as needed."""
    address, byte_count, storage = _scratch.buffer
    if (result := function.call(first, second, address, byte_count)) >= 0:
        return result
    storage = np.empty(CACHE_LINE_BYTES - result, np.uint8)
    address = get_address(storage) + CACHE_LINE_BYTES - 1 & -CACHE_LINE_BYTES
    if -result <= _MAX_RETAINED_SCRATCH:
        _scratch.buffer = address, -result, storage
    return function.call(first, second, address, -result)


def create_block(arguments: Sequence[int], task_count: int) -> array[int]:
    return array("q", (0, 0, 0, task_count, *arguments))


def run_block(function: CompiledFunction, block: array[int]) -> int:
    """Run every task on the calling thread, and return the error flags."""
    address, byte_count, _ = _scratch.buffer
    if function.call(block.buffer_info()[0], _UNLIMITED, address, byte_count) < 0:
        call_function(function, block.buffer_info()[0], _UNLIMITED)
    return block[FLAGS]


def choose_thread_count(requested: int | None, cost: float) -> int:
    """Each further thread must have more work than the one before, since each delays the rest."""
    if cost < 2 * _MIN_THREAD_COST or requested == 1:
        return 1
    return min(get_thread_count(requested), int((2 * cost / _MIN_THREAD_COST) ** 0.5))


def run_tasks(
    function: CompiledFunction,
    arguments: Sequence[int],
    task_count: int,
    cost: float = 0,
    requested_threads: int | None = 1,
) -> int:
    return run_shared_block(function, create_block(arguments, task_count), cost, requested_threads)


def run_shared_block(
    function: CompiledFunction, block: array[int], cost: float, requested_threads: int | None
) -> int:
    """Run every task and return the error flags. No thread runs the kernel after the return."""
    task_count = block[TASK_COUNT]
    thread_count = min(choose_thread_count(requested_threads, cost), task_count)
    if thread_count <= 1 and cost <= _INTERRUPT_INTERVAL:
        return run_block(function, block)
    address, busy_locks = block.buffer_info()[0], []
    budget = max(1, int(task_count * _INTERRUPT_INTERVAL / cost))

    def run_worker() -> None:
        with (lock := Lock()):
            busy_locks.append(lock)
            if block[NEXT_TASK] < task_count:
                try:
                    call_function(function, address, _UNLIMITED)
                except MemoryError:  # No task was claimed, so the other threads run them.
                    return

    try:
        start_workers(run_worker, thread_count - 1)
        while block[NEXT_TASK] < task_count:
            call_function(function, address, budget)
    finally:
        block[NEXT_TASK] = _UNLIMITED
        if block[FINISHED_COUNT] < task_count:
            for lock in busy_locks:
                with lock:
                    pass
    return block[FLAGS]
