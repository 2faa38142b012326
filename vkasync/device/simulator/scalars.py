"""Machine arithmetic on Python's numbers. Generated code calls these functions by name.

A bool is `True` or `False`, an integer is an `int` in the range of its type, and a float is a `float` that
its type can hold. A NaN keeps its sign and payload, so that bitcasts are exact.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from struct import Struct
from typing import Any, NoReturn

from vkasync.device.simulator.faults import Fault
from vkasync.device.simulator.poison import Poison
from vkasync.ir.nodes import Type

WORD = 0xFFFFFFFF
_F16, _F32, _F64 = Struct("<e"), Struct("<f"), Struct("<d")
_U16, _U32, _U64 = Struct("<H"), Struct("<I"), Struct("<Q")


def limits(kind: Type) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    least = -(1 << kind.bits - 1) if kind.is_signed else 0
    return least, least + (1 << kind.bits) - 1


def _f64_from_bits(bits: int) -> float:
    value: float = _F64.unpack(_U64.pack(bits))[0]
    return value


def _f64_to_bits(value: float) -> int:
    bits: int = _U64.unpack(_F64.pack(value))[0]
    return bits


def _f32_from_bits(bits: int) -> float:
    value: float = _F32.unpack(_U32.pack(bits))[0]
    if value != value:  # The processor's own widening would quieten a signalling NaN.
        return _f64_from_bits(bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29)
    return value


def _f32_to_bits(value: float) -> int:
    if value != value:
        wide = _f64_to_bits(value)
        return wide >> 63 << 31 | 0x7F800000 | wide >> 29 & 0x7FFFFF
    bits: int = _U32.unpack(_F32.pack(value))[0]
    return bits


def _f16_from_bits(bits: int) -> float:
    value: float = _F16.unpack(_U16.pack(bits))[0]
    return value


def _f16_to_bits(value: float) -> int:
    try:
        bits: int = _U16.unpack(_F16.pack(value))[0]
    except OverflowError:
        return 0x7C00 if value > 0 else 0xFC00
    return bits


def exact_half(value: float) -> int:
    bits = _f16_to_bits(value)
    if _f16_from_bits(bits) != value and value == value:
        raise Fault(f"PACK_HALVES of {value}, which is no f16")
    return bits


def _bf16_to_bits(value: float) -> int:
    bits = _f32_to_bits(value)
    return (bits + 0x7FFF + (bits >> 16 & 1) if value == value else bits | 0x400000) >> 16


def _integer_from_bits(kind: Type) -> Callable[[int], int]:
    sign = -limits(kind)[0]
    return (lambda bits: (bits ^ sign) - sign) if sign else int


_INTEGERS = [kind for kind in Type if kind.is_integer]
FROM_BITS: dict[Type, Callable[[int], Any]] = {
    Type.BOOL: bool,
    Type.F16: _f16_from_bits,
    Type.BF16: lambda bits: _f32_from_bits(bits << 16),
    Type.F32: _f32_from_bits,
    Type.F64: _f64_from_bits,
    **{kind: _integer_from_bits(kind) for kind in _INTEGERS},
}
#: These narrow an integer by wrapping, and an f32 to 16 bits by rounding.
TO_BITS: dict[Type, Callable[[Any], int]] = {
    Type.BOOL: int,
    Type.F16: _f16_to_bits,
    Type.BF16: _bf16_to_bits,
    Type.F32: _f32_to_bits,
    Type.F64: _f64_to_bits,
    **{kind: ((1 << kind.bits) - 1).__and__ for kind in _INTEGERS},
}


def pack(low: int | Poison, high: int | Poison, from_bits: Callable[[int], Any]) -> Any:
    origin, bits, known = None, 0, 0
    for word in (high, low):
        if isinstance(word, Poison):
            origin, bits, known = word.origin, bits << 32 | word.bits, known << 32 | word.known
        else:
            bits, known = bits << 32 | word, known << 32 | WORD
    return from_bits(bits) if origin is None else Poison(origin, bits, known)


def round_f32(value: float) -> float:
    try:
        rounded: float = _F32.unpack(_F32.pack(value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)
    return rounded


def integer_to_f32(value: int) -> float:
    magnitude = abs(value)
    if magnitude >> 53 and magnitude & 0x7FF:
        # Keep a sticky bit, or rounding to a double first could make a tie out of what is none.
        magnitude = magnitude & ~0x7FF | 0x800
    return math.copysign(round_f32(float(magnitude)), value)


def float_to_integer(value: float, least: int, greatest: int) -> int:
    if not least - 1 < value < greatest + 1:
        raise Fault(f"conversion of {value} to an integer type that holds {least} to {greatest}")
    return int(value)


def bad_shift(count: int, bits: int) -> NoReturn:
    raise Fault(f"shift of a {bits}-bit integer by {count}")


def divide_by_zero(dividend: float, zero: float) -> float:
    return dividend * math.copysign(math.inf, zero)


def _to_whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda value: math.copysign(rounding(value), value) if math.isfinite(value) else value


floor = _to_whole(math.floor)
trunc = _to_whole(math.trunc)
round_even = _to_whole(round)


def sqrt(value: float) -> float:
    return math.sqrt(value) if value >= 0 else math.nan


def exp2(value: float) -> float:
    return math.inf if value > 1000 else math.exp2(value)


def log2(value: float) -> float:
    if value > 0:
        return math.log2(value)
    return -math.inf if value == 0 else math.nan


def sin(value: float) -> float:
    return math.sin(value) if math.isfinite(value) else math.nan


def cos(value: float) -> float:
    return math.cos(value) if math.isfinite(value) else math.nan


def fma_f32(a: float, b: float, c: float) -> float:
    product = a * b  # exact in a double
    total = product + c
    if math.isfinite(total):
        # Round the sum to odd, after which rounding again to 24 bits is as good as rounding once.
        error = math.fsum((product, c, -total))
        if error and not _f64_to_bits(total) & 1:
            total = math.nextafter(total, math.copysign(math.inf, error))
    return round_f32(total)


def fma_f64(a: float, b: float, c: float) -> float:
    unfused = a * b + c
    if not (math.isfinite(a) and math.isfinite(b)):
        return unfused
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else unfused  # which has the right sign of zero
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def sum_of(values: list[Any], kind: str) -> Any:
    """Of 32-bit values whose type has that name."""
    if kind == "f32":
        return reduce(lambda total, value: round_f32(total + value), values)
    return FROM_BITS[Type[kind.upper()]](sum(values) & WORD)
