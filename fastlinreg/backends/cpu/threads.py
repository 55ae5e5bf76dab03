"""A pool of worker threads, and the number of them to use."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
MAX_THREADS = 256


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.worker_count = 0

    def run_worker(self) -> None:
        while True:
            self.jobs.get()()


_get_pool = cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # A child has none of the threads.


def start_workers(job: Callable[[], None], count: int) -> None:
    """Offer a job to `count` threads. The caller must be able to finish it without them."""
    pool = _get_pool()
    with suppress(RuntimeError):  # The interpreter is shutting down, or is out of threads.
        while pool.worker_count < count:
            Thread(target=pool.run_worker, name="fastlinreg", daemon=True).start()
            pool.worker_count += 1
    for _ in range(min(count, pool.worker_count)):
        pool.jobs.put(job)


def read_cpu_quota(directory: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPUs that a cgroup of version 2 or 1 grants, rounded up."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((directory / n).read_text() for n in names).split())
            if quota > 0:
                return -(-quota // period)
    return MAX_THREADS


@cache
def _count_cpus() -> int:
    overrides = sys._xoptions.get("cpu_count"), os.environ.get("PYTHON_CPU_COUNT")
    requested = next((int(text) for text in map(str, overrides) if text.isdecimal()), 0)
    return requested or min(read_cpu_quota(), os.cpu_count() or 1)


def get_thread_count(requested: int | None) -> int:
    """At most the CPUs that the process may use, since more threads only compete for them."""
    count = _count_cpus()
    if hasattr(os, "sched_getaffinity"):
        count = min(count, len(os.sched_getaffinity(0)))
    if requested is not None:
        return min(count, requested)
    for variable in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        limit = os.environ.get(variable, "").partition(",")[0].strip()
        if limit.isdecimal() and int(limit):
            count = min(count, int(limit))
    return count


def split_range(count: int, step: int) -> list[slice]:
    return [slice(start, min(count, start + step)) for start in range(0, count, step)]


def map_tasks(function: Callable[[T], R], tasks: Sequence[T], thread_count: int) -> list[R]:
    """For work that needs Python. Tasks are short, so an exception stops all threads soon."""
    if thread_count == 1 or len(tasks) < 2:
        return [function(task) for task in tasks]
    results: dict[int, R] = {}
    pending = list(reversed(range(len(tasks))))  # list.pop is atomic with or without the GIL.
    busy_locks: list[Lock] = []
    errors: dict[int, BaseException] = {}

    def run_tasks() -> None:
        with (lock := Lock()):
            busy_locks.append(lock)  # Before any task, so that the caller waits for no idle thread.
            while True:
                try:
                    index = pending.pop()
                except IndexError:
                    return
                try:
                    results[index] = function(tasks[index])
                except BaseException as error:
                    errors[index] = error
                    pending.clear()

    try:
        start_workers(run_tasks, min(thread_count, len(tasks)) - 1)
        run_tasks()
    finally:
        pending.clear()
        for lock in busy_locks:
            with lock:
                pass
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(tasks))]
