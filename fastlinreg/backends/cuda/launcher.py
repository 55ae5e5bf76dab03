"""Launches kernels through CuPy, on the current stream of the current device."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias, cast

import numpy as np

from .device import AnyArray, Device, download, import_cupy
from .ptx import (
    BLOCK_THREADS,
    ENTRY_NAME,
    FLAGS,
    NEEDED_SCRATCH,
    STATUS_SIZE,
    Kernel,
    LaunchArguments,
)

Argument: TypeAlias = AnyArray | int | None
_MAX_THREADS, _MAX_SCRATCH_BYTES = 2**22, 2**28


@cache
def _load_function(kernel: Kernel, variant: Hashable, ordinal: int) -> Callable[..., None]:
    with TemporaryDirectory() as directory:
        (path := Path(directory, "kernel.ptx")).write_bytes(kernel.get_ptx(variant))
        return import_cupy().RawModule(path=str(path)).get_function(ENTRY_NAME)


def _call_function(
    function: Callable[..., None], launch: LaunchArguments[Argument], arguments: list[Argument]
) -> None:
    words = (
        value or 0 if value is None or isinstance(value, int) else value.data.ptr  # type: ignore[attr-defined]
        for value in (*launch, *arguments)
    )
    block_count = -(-cast(int, launch.thread_count) // BLOCK_THREADS)
    function((block_count,), (BLOCK_THREADS,), tuple(map(np.int64, words)))


@cache
def _measure_scratch(function: Callable[..., None], term_count: int, argument_count: int) -> int:
    """The bytes that one thread needs."""
    status = import_cupy().zeros(STATUS_SIZE, np.int64)
    _call_function(function, LaunchArguments(0, 1, 0, -1, status, term_count), [0] * argument_count)
    return int(download(status)[NEEDED_SCRATCH])


class Launcher:
    """Kernels check no bounds. Temporary arrays may be freed once their kernel is queued, since
    CuPy reuses memory in the order of the stream."""

    def __init__(self, device: Device, term_count: int) -> None:
        self.cupy, self.device, self.term_count = import_cupy(), device, term_count
        self._status = self.cupy.zeros(STATUS_SIZE, np.int64)

    def launch(
        self, kernel: Kernel, variant: Hashable, item_count: int, *groups: Sequence[Argument]
    ) -> None:
        if not item_count:
            return
        function = _load_function(kernel, variant, self.device.ordinal)
        arguments = [value for group in groups for value in group]
        needed = _measure_scratch(function, self.term_count, len(arguments))
        thread_count = min(item_count, _MAX_THREADS, _MAX_SCRATCH_BYTES // max(needed, 1))
        scratch = self.cupy.empty(needed * thread_count, np.uint8) if needed else None
        launch = LaunchArguments[Argument](
            item_count, thread_count, scratch, needed * thread_count, self._status, self.term_count
        )
        _call_function(function, launch, arguments)

    def read_flags(self) -> int:
        """Wait for the kernels, and return their error flags."""
        return int(download(self._status)[FLAGS])
