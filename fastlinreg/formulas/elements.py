"""An element of any dtype as float64 limbs. Dates become nanoseconds."""

from fractions import Fraction
from math import inf, nan

import numpy as np
from llvmlite import ir

from ..codegen.expansion import Expansion, two_sum
from ..codegen.values import FLOAT, INT32, INTEGER, Value, swap_bytes, where

COUNTER = "counter"  # Reads no memory: the value is the address.
PAIR = "complex128"  # A high and a low part, side by side.
_ATTOSECONDS = {"as": 1, "fs": 10**3, "ps": 10**6, "ns": 10**9, "us": 10**12, "ms": 10**15}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "D": 86_400, "W": 604_800, "generic": 1}
_FLOAT_TYPES = {4: ir.FloatType(), 8: FLOAT, 16: FLOAT}


def get_tick_nanoseconds(dtype: np.dtype) -> Fraction:
    unit, count = np.datetime_data(dtype)
    return Fraction(count * (_ATTOSECONDS.get(unit) or _SECONDS[unit] * 10**18), 10**9)


def has_low_part(dtype: np.dtype) -> bool:
    return dtype.kind != "f" and dtype.itemsize >= 8


def get_element_type(dtype: np.dtype) -> ir.Type:
    """The type to load. Floats that need decoding are loaded as integers."""
    is_plain_float = dtype.kind in "fc" and dtype.isnative and dtype.itemsize >= 4
    return _FLOAT_TYPES[dtype.itemsize] if is_plain_float else ir.IntType(8 * dtype.itemsize)


def convert_counter(count: Value) -> Expansion:
    """For integers below 2**51, without a conversion instruction, which AVX2 lacks."""
    return Expansion([(count + (0x4338 << 48)).from_bits() - 1.5 * 2.0**52])


def _split_integer(raw: Value, is_signed: bool) -> Expansion:
    """Each half becomes the mantissa of a float, since AVX2 cannot convert 64-bit integers."""
    upper = ((raw >> 32) ^ (0x4530_0000_0000_0000 | is_signed << 31)).from_bits()
    lower = ((raw & 0xFFFF_FFFF) | 0x4330_0000_0000_0000).from_bits()
    return Expansion([upper - (2.0**84 + is_signed * 2.0**63), lower - 2.0**52]).normalize()


def _decode_float16(raw: Value) -> Value:
    """With integer operations, since LLVM would call a library on some processors."""
    bits = raw.cast("zext", INTEGER)
    normal = (((bits & 0x7FFF) << 42) + ((1023 - 15) << 52)).from_bits()
    finite = where(normal < 2.0**-14, (normal + normal) - 2.0**-14, normal)
    magnitude = where(normal < 2.0**16, finite, where(normal == 2.0**16, inf, nan))
    return (magnitude.to_bits() | ((bits >> 15) << 63)).from_bits()


def _decode_float(dtype: np.dtype, raw: Value) -> Value:
    if not dtype.isnative:
        raw = swap_bytes(raw)
    if dtype.name == "float16":
        return _decode_float16(raw)
    if dtype.name == "bfloat16":  # The upper half of a float32.
        raw = raw.cast("zext", INT32) << 16
    value = raw.cast("bitcast", _FLOAT_TYPES[max(dtype.itemsize, 4)])
    return value if dtype.itemsize == 8 else value.cast("fpext", FLOAT)


def convert_elements(dtype: np.dtype, raw: Value) -> Expansion:
    """`raw` has the type that `get_element_type` gives."""
    if dtype.kind == "f" or dtype.name == "bfloat16":
        return Expansion([_decode_float(dtype, raw)])
    if dtype.kind == "b":
        return Expansion([where(raw != 0, 1.0, 0.0)])
    if dtype.itemsize < 8:
        return Expansion([raw.cast("uitofp" if dtype.kind == "u" else "sitofp", FLOAT)])
    number = _split_integer(raw, dtype.kind != "u")
    if dtype.kind in "iu":
        return number
    if (tick := get_tick_nanoseconds(dtype)) != 1:
        remainder = float(tick - Fraction(float(tick)))
        product = number * Expansion([float(tick), remainder] if remainder else [float(tick)])
        number = Expansion(two_sum(*product.limbs))
    return Expansion([where(raw == -(2**63), nan, number.high), number.limbs[1]])
