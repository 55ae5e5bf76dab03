"""NumPy arrays: any real dtype, byte order and stride; masked, structured or of objects."""

from collections.abc import Hashable
from functools import cache, partial

import numpy as np

from ...model import DATE, DURATION, Predictor
from ..column import EXACT_NUMBER, FLOAT64_NUMBER, Column, Container, create_deferred_column
from ..factorize import MASKED_CODE, Factor, factorize_array
from ..objects import (
    convert_objects,
    create_dtype_error,
    describe_first_item,
    get_fixed_tick_dtype,
    is_missing,
)
from .protocol import Adapter


def _split_long_floats(values: np.ndarray) -> tuple[np.ndarray, None]:
    pairs = values.astype(np.complex128)
    with np.errstate(invalid="ignore"):
        pairs.imag = values - pairs.real
    return pairs, None


@cache
def describe_dtype(dtype: np.dtype) -> Predictor:
    if dtype.kind in "Mm":
        return Predictor(DATE if dtype.kind == "M" else DURATION)
    if dtype.kind in "biu":
        return EXACT_NUMBER
    return FLOAT64_NUMBER if dtype.itemsize >= 8 else Predictor(rounding=2.0**-24)


def convert_array(name: str, array: np.ndarray) -> Column:
    dtype = array.dtype
    if dtype.kind == "O":
        predictor = describe_first_item(name, array.flat)
        return create_deferred_column(
            name, array, partial(convert_objects, name, predictor), predictor
        )
    if dtype.kind == "f" and dtype.itemsize > 8:
        return create_deferred_column(name, array, _split_long_floats)
    if dtype.kind in "Mm":
        readable = get_fixed_tick_dtype(name, dtype)
    elif dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16"):
        readable = dtype
    elif dtype.kind in "biu":
        readable = dtype if dtype.isnative else dtype.newbyteorder("=")
    else:
        raise create_dtype_error(
            name, f"text ({dtype})" if dtype.kind in "UST" else dtype, dtype.kind in "UST"
        )
    convert = None if readable == dtype else lambda values: (values.astype(readable), None)
    return create_deferred_column(name, array, convert, describe_dtype(readable))


def starts_with_text(items: Container) -> bool:
    return isinstance(next((item for item in items if not is_missing(item)), None), str | bytes)


class NumpyAdapter(Adapter):
    def convert_column(self, name: str, value: Container) -> Column:
        column = convert_array(name, np.asarray(value))
        if type(value) is not np.ndarray:
            if np.ma.getmask(value) is not np.ma.nomask:
                column.mask, column.mask_role = value.mask, "masked"
            if (unit := getattr(value, "unit", None)) is not None:
                column.predictor = column.predictor._replace(units=str(unit))
        return column

    def get_column_names(self, value: Container) -> list[Hashable] | None:
        return None if value.dtype.names is None else list(value.dtype.names)

    def restore_container(self, template: Container, values: np.ndarray) -> Container:
        return (
            np.ma.array(values, mask=template.mask | np.isnan(values))
            if np.ma.isMaskedArray(template)
            else values
        )

    def is_categorical(self, value: Container) -> bool:
        return value.dtype.kind in "UST" or (
            value.dtype.kind == "O" and starts_with_text(value.flat)
        )

    def factorize(self, name: str, value: Container, thread_count: int) -> Factor:
        factor = factorize_array(name, np.asarray(value), thread_count)
        if np.ma.is_masked(value):
            np.copyto(factor.codes, MASKED_CODE, where=value.mask)
        return factor


ADAPTER = NumpyAdapter()
