"""The machine's scalar types, their ranges, and how a Python number is wrapped or rounded into one."""

from __future__ import annotations

import math
import struct
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np


class Type(Enum):
    """A machine type. The values are NumPy's names. A `BOOL` in device memory is one byte."""

    BOOL = "bool"
    I32 = "int32"
    U32 = "uint32"
    I64 = "int64"
    U64 = "uint64"
    F32 = "float32"
    F64 = "float64"
    # Only ever the element of a LOAD or STORE.
    I8 = "int8"
    U8 = "uint8"
    I16 = "int16"
    U16 = "uint16"
    F16 = "float16"
    BF16 = "bfloat16"

    __hash__ = object.__hash__  # Enum's own is Python code, and every pass looks types up

    def __init__(self, dtype: str) -> None:
        self.is_float = "float" in dtype
        self.is_signed = dtype.startswith("int")
        self.is_integer = "int" in dtype
        self.bits = 8 if dtype == "bool" else int(dtype.lstrip("buintfloa"))
        least = -(1 << self.bits - 1) if self.is_signed else 0
        self._limits = least, least + (1 << self.bits) - 1

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self is Type.BF16:
            import ml_dtypes  # noqa: F401, it teaches NumPy the name, and is too slow for every program to import
        dtype: np.dtype[Any] = np.dtype(self.value)
        return dtype

    @property
    def loaded(self) -> Type:
        """The type of a variable that holds such an element."""
        if self.bits >= 32 or self is Type.BOOL:
            return self
        return Type.F32 if self.is_float else Type.I32

    def __str__(self) -> str:
        return self.name.lower()


#: By the names of their dtypes.
NAMED_TYPES = {kind.value: kind for kind in Type}
#: The floats of 16 bits.
HALVES = (Type.F16, Type.BF16)
_FORMATS = {
    Type.I32: "<i",
    Type.U32: "<I",
    Type.I64: "<q",
    Type.U64: "<Q",
    Type.F16: "<e",
    Type.F32: "<f",
    Type.F64: "<d",
}


def limits(kind: Type) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    return kind._limits


def fits(kind: Type, value: float) -> bool:
    low, high = kind._limits
    return low <= value <= high


def normalise(kind: Type, value: float) -> int | float:
    """Wraps or rounds `value` into `kind`."""
    if kind.is_integer:
        low = kind._limits[0]
        return (int(value) - low) % (1 << kind.bits) + low
    if kind is Type.BOOL:
        return int(bool(value))
    if isinstance(value, int) and kind.bits <= 32 and (excess := value.bit_length() - 40) > 0:
        # Keep a sticky bit, or going through a double would round twice.
        value = (value >> excess | (value % (1 << excess) != 0)) << excess
    try:
        if kind is Type.BF16:
            return normalise(Type.F32, _with_eight_bits(float(value)))
        return from_bytes(kind, to_bytes(kind, float(value)))
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _with_eight_bits(value: float) -> float:
    """Rounds to the precision of a bf16, whose smallest step is 2**-133."""
    if not math.isfinite(value):
        return value
    last_place = max(math.frexp(value)[1] - 8, -133)
    return math.copysign(math.ldexp(round(math.ldexp(value, -last_place)), last_place), value)


def to_bytes(kind: Type, value: float) -> bytes:
    """A value as frames hold it: in whole words, the low one first."""
    return struct.pack(_FORMATS.get(kind, "<I"), value)


def from_bytes(kind: Type, data: bytes) -> int | float:
    value: int | float = struct.unpack(_FORMATS.get(kind, "<I"), data)[0]
    return value
