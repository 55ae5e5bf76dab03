"""Rejects an output that cannot fit in memory, which the system would otherwise allot lazily."""

import os

from ..errors import OutputSizeError

_UNCHECKED_BYTES = 2**28


def check_output_size(fit_count: int, slot_count: int, remedy: str) -> None:
    byte_count = 8 * fit_count * slot_count
    if byte_count <= _UNCHECKED_BYTES or not hasattr(os, "sysconf"):
        return
    if byte_count > (available := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise OutputSizeError(
            f"{fit_count:,} fits of {slot_count:,} numbers need {byte_count / 1e9:,.0f} GB, "
            f"but the machine has {available / 1e9:,.0f} GB: {remedy}"
        )
