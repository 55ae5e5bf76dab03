"""Text keys read in place through Arrow's C stream interface, which needs no pyarrow."""

from __future__ import annotations

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int64, c_void_p

from ...backends.cpu.keys import KeyBuffer
from ..column import Container
from ..factorize import KeySource

_FORMATS = {
    b"u": "offsets32",
    b"z": "offsets32",
    b"U": "offsets64",
    b"Z": "offsets64",
    b"vu": "views",
    b"vz": "views",
}
_Getter, _Release = CFUNCTYPE(c_int, c_void_p, c_void_p), CFUNCTYPE(None, c_void_p)
_get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_TRAILER: list[tuple[str, Container]] = [
    ("children", c_void_p),
    ("dictionary", c_void_p),
    ("release", _Release),
    ("private", c_void_p),
]


class _Released(Structure):
    def __del__(self) -> None:
        if self.release:
            self.release(ctypes.addressof(self))


class _Schema(_Released):
    _fields_ = (
        *((name, c_char_p) for name in ("format", "name", "metadata")),
        ("flags", c_int64),
        ("child_count", c_int64),
        *_TRAILER,
    )


class _Array(_Released):
    _fields_ = (
        *(
            (name, c_int64)
            for name in ("length", "null_count", "offset", "buffer_count", "child_count")
        ),
        ("buffers", POINTER(c_int64)),
        *_TRAILER,
    )


class _Stream(Structure):
    _fields_ = (("get_schema", _Getter), ("get_next", _Getter))


def _describe_rows(
    key_format: str, array: _Array, start: int, row_count: int, first_row: int
) -> KeyBuffer[int]:
    offset, buffers = array.offset + start, array.buffers
    if key_format == "views":
        data, index = buffers[1] + 16 * offset, ctypes.addressof(buffers.contents) + 16
    else:
        data, index = buffers[2], buffers[1] + offset * (4 if key_format == "offsets32" else 8)
    return KeyBuffer(
        row_count, first_row, data, index, 0, buffers[0] if array.null_count else 0, offset
    )


def describe_text_keys(column: Container) -> KeySource:
    """For a polars Series or a pyarrow ChunkedArray of text or bytes."""
    capsule, schema = column.__arrow_c_stream__(), _Schema()
    address = _get_pointer(capsule, b"arrow_array_stream")
    stream, chunks, row_count = _Stream.from_address(address), [], 0
    status = stream.get_schema(address, ctypes.addressof(schema))
    while (
        not status
        and not (status := stream.get_next(address, ctypes.addressof(array := _Array())))
        and array.release
    ):
        chunks.append((row_count, array))
        row_count += array.length
    if status or row_count != len(column):
        raise ValueError(f"by could not be read as an Arrow stream: error code {status}")
    key_format = _FORMATS[schema.format]

    def describe(rows: slice) -> list[KeyBuffer[int]]:
        ranges = (
            (first, a, max(rows.start, first), min(rows.stop, first + a.length))
            for first, a in chunks
        )
        return [
            _describe_rows(key_format, a, start - first, stop - start, start)
            for first, a, start, stop in ranges
            if start < stop
        ]

    return KeySource(key_format, row_count, describe)
