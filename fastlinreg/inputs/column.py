"""A `Column` is the values of one argument, which it converts one batch of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ..backends.cpu.evaluate import CONVERT
from ..backends.cpu.readers import ARRAY_DESCRIPTOR_SIZE, READER, ReaderVariant
from ..backends.cpu.scheduler import get_address, run_tasks
from ..backends.cuda.device import Device, import_cupy, upload, use_device
from ..errors import MASKED_NAN_BITS, create_device_error
from ..formulas.elements import COUNTER, has_low_part
from ..model import Predictor

Container: TypeAlias = Any  # An object of another library.
Conversion: TypeAlias = Callable[[Container], tuple[np.ndarray, np.ndarray | None]]
FLOAT64, INT64 = np.dtype(np.float64), np.dtype(np.int64)
EXACT_NUMBER, FLOAT64_NUMBER = Predictor(), Predictor(rounding=2.0**-53)
MASKED_NAN = np.array(MASKED_NAN_BITS).view(np.float64)
# The values that one task may convert at a time, which bounds the memory for copies.
MAX_CONVERTED_VALUES = 2**17
_NO_MASK = (0,) * ARRAY_DESCRIPTOR_SIZE


class AxisLabel(NamedTuple):
    """The pandas index and the xarray dimension of one axis. Either may be None."""

    index: Container = None  # type: ignore[assignment]
    dim: Hashable = None


@cache
def _get_reader(dtype: np.dtype | str, role: str) -> int:
    return READER[ReaderVariant(str(dtype), role)].address


def _describe_array(
    array: np.ndarray, role: str, exponent: int, is_direct: bool
) -> tuple[int, ...]:
    strides = array.strides
    series_stride = strides[1] if len(strides) > 1 else 0
    return (
        _get_reader(array.dtype, role),
        get_address(array),
        strides[0],
        series_stride,
        exponent,
        is_direct,
    )


def join_parts(high: np.ndarray, low: np.ndarray | None) -> np.ndarray:
    """One readable array. A complex number holds a high and a low part."""
    return high if low is None else np.stack([high, low], axis=-1).view(np.complex128)[..., 0]


class Column:
    """`values` is a readable array, a range, or anything sliceable that `convert` accepts.

    `convert` turns a slice of `values` into a readable array and a mask or None. A masked value is
    "missing", and follows nan_policy, or "masked", and is always excluded.
    """

    mask: np.ndarray | None = None
    mask_role = "missing"
    has_masked_nan = False  # Whether the values themselves may include MASKED_NAN.
    convert: Conversion | None = None
    predictor = FLOAT64_NUMBER
    exponent = 0  # The readers divide the values by 2**exponent.
    chunk_boundaries: np.ndarray | None = None  # Given if rows within a chunk need no copy.
    labels: tuple[AxisLabel, ...] = ()  # One for each axis, or none.
    table_columns: Sequence[Column] = ()
    lazy_source: Container = None  # The dask collection that these values stand in for.
    device: Device | None = None  # If given, `values` is a CuPy array or a range, with no mask.
    matrix_index: int | None = None  # For error messages about a column of a matrix.

    def __init__(self, name: str, values: Container, shape: tuple[int, ...]) -> None:
        self.name, self.values, self.shape = name, values, shape

    def replace(self, **changes: object) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__ = self.__dict__ | changes
        return copy

    def read_rows(self, rows: slice, *series: int | slice) -> Column:
        """These rows in readable form. A 1-D column is the same for every series."""
        key = (rows, *series) if len(self.shape) > 1 else rows
        values, mask = self.values[key], None if self.mask is None else self.mask[key]
        if self.convert is not None:
            values, nulls = self.convert(values)
            mask = nulls if mask is None else mask
        shape = (len(values),) if type(values) is range else values.shape
        return self.replace(
            values=values, mask=mask, shape=shape, convert=None, chunk_boundaries=None
        )

    def read_all_rows(self) -> Column:
        if self.convert is None:
            return self
        if self.shape:
            return self.read_rows(slice(None))
        return self.rearrange(np.atleast_1d).read_all_rows().rearrange(np.squeeze)

    def rearrange(self, function: Callable[[np.ndarray], np.ndarray]) -> Column:
        """The column with its axes moved, indexed or broadcast, and without labels."""
        source = self if isinstance(self.values, np.ndarray) else self.read_all_rows()
        values = source.values
        if type(values) is range:
            with use_device(self.device):
                namespace = import_cupy() if self.device else np
                values = namespace.arange(values.start, values.stop, values.step, dtype=float)
        values = function(values)
        mask = None if source.mask is None else function(source.mask)
        return source.replace(
            values=values, mask=mask, shape=values.shape, labels=(), table_columns=()
        )

    @property
    def has_low(self) -> bool:
        """For a readable column: whether one float64 cannot hold every value."""
        values = self.values
        return (
            type(values) is not range and values.dtype is not FLOAT64 and has_low_part(values.dtype)
        )

    def get_descriptor(self, role: str = "values") -> tuple[int, ...]:
        """For a readable column of one or two dimensions. Keep it alive while kernels read it."""
        values = self.values
        if self.device is not None:
            raise create_device_error("this operation", self.name, self.device)
        if type(values) is range:
            return (
                _get_reader(COUNTER, role),
                values.start,
                values.step,
                0,
                self.exponent,
                0,
                *_NO_MASK,
            )
        if self.mask is not None:
            mask = _describe_array(self.mask, self.mask_role, 0, False)
            return _describe_array(values, role, self.exponent, False) + mask
        is_direct = values.dtype == (FLOAT64 if role == "values" else INT64) and not self.exponent
        return _describe_array(values, role, self.exponent, is_direct) + _NO_MASK

    def to_floats(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The high parts, with NaN for masked values, and any low parts. Do not modify them."""
        source = self.read_all_rows()
        if self.device is not None:  # Only the high parts, which suffice for checks.
            values = self.rearrange(upload).values
            return (values.real if values.dtype.kind == "c" else values).astype(
                float, copy=False
            ), None
        if (
            source.mask is None
            and type(source.values) is not range
            and source.values.dtype == FLOAT64
        ):
            return source.values, None
        flat = source if len(source.shape) == 1 else source.rearrange(np.ravel)
        parts = np.empty((1 + flat.has_low, *flat.shape))
        run_tasks(
            CONVERT[flat.has_low], (*flat.shape, get_address(parts), *flat.get_descriptor()), 1
        )
        return parts[0].reshape(self.shape), parts[1].reshape(self.shape) if flat.has_low else None

    def to_array(self) -> np.ndarray:
        """One readable array that needs no mask."""
        return join_parts(*self.to_floats())

    def mark_rows(self, rows: np.ndarray | slice, marker: float | np.ndarray) -> Column:
        """A copy with NaN or MASKED_NAN in those rows."""
        values = self.to_array().copy()
        values.real[rows] = marker
        return wrap_array(self.name, values, self.predictor)


def wrap_array(name: str, values: np.ndarray, predictor: Predictor = FLOAT64_NUMBER) -> Column:
    """For an array from `Column.to_array`."""
    return Column(name, values, values.shape).replace(predictor=predictor, has_masked_nan=True)


def create_deferred_column(
    name: str, values: Container, convert: Conversion | None, predictor: Predictor = FLOAT64_NUMBER
) -> Column:
    column = Column(
        name, values, tuple(values.shape) if hasattr(values, "ndim") else (len(values),)
    )
    column.convert, column.predictor = convert, predictor
    return column


def create_counter(row_count: int) -> Column:
    return Column("x", range(row_count), (row_count,)).replace(predictor=EXACT_NUMBER)


def keep_values(values: np.ndarray) -> tuple[np.ndarray, None]:
    """The conversion for an object whose slices are readable already."""
    return values, None
