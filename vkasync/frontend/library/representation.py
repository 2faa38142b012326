"""A float's sign, exponent and fraction. Everything here is exact."""

import math
from collections.abc import Sequence
from typing import Any

from vkasync.frontend.intrinsics import as_unsigned, bits_of, convert, raw_trunc
from vkasync.lang.functions import bitcast
from vkasync.lang.types import f32, f64, i32


def typed_rows(single: Sequence[float], double: Sequence[float]) -> Any:
    """Constants for `for_width`. This runs on the host."""
    return tuple(map(f32, single)), tuple(map(f64, double))


def for_width(x: Any, choices: Any) -> Any:
    """The first choice for an f32, the second for an f64."""
    return choices[bits_of(x) // 64]


def fraction_bits(x: Any) -> Any:
    return 23 if bits_of(x) == 32 else 52


def exponent_bias(x: Any) -> Any:
    return 127 if bits_of(x) == 32 else 1023


def word(x: Any, value: Any) -> Any:
    """`value` as the unsigned type that is as wide as `x`."""
    return type(as_unsigned(x))(value)


def sign_bit(x: Any) -> Any:
    return as_unsigned(x) & word(x, 1) << bits_of(x) - 1


def magnitude_bits(x: Any) -> Any:
    return as_unsigned(x) & word(x, -1) >> 1


def times_sign(x: Any, signed: Any) -> Any:
    return bitcast(type(x), as_unsigned(x) ^ sign_bit(signed))


def copysign(x: Any, signed: Any) -> Any:
    return bitcast(type(x), magnitude_bits(x) | sign_bit(signed))


def next_outwards(x: Any) -> Any:
    return bitcast(type(x), as_unsigned(x) + 1)


def isnan(x: Any) -> bool:
    return magnitude_bits(x) > as_unsigned(type(x)(math.inf))


def signbit(x: Any) -> bool:
    return sign_bit(x) != 0


def issubnormal(x: Any) -> bool:
    return magnitude_bits(x) != 0 and magnitude_bits(x) >> fraction_bits(x) == 0


def isnormal(x: Any) -> bool:
    return isfinite(x) and magnitude_bits(x) >> fraction_bits(x) != 0


def fmax(x: Any, y: Any) -> Any:
    return y if isnan(x) or x < y else x


def fmin(x: Any, y: Any) -> Any:
    return y if isnan(x) or y < x else x


def isinf(x: Any) -> bool:
    return magnitude_bits(x) == as_unsigned(type(x)(math.inf))


def isfinite(x: Any) -> bool:
    return magnitude_bits(x) < as_unsigned(type(x)(math.inf))


def is_ordinary(x: Any) -> bool:
    """Neither zero, infinite nor NaN."""
    return (x != 0) & (abs(x) < math.inf)


def as_compared(x: Any) -> Any:
    """A true zero for a subnormal that compares equal to zero, since NVIDIA's arithmetic would still see it."""
    return bitcast(type(x), sign_bit(x)) if x == 0 else x


def power_of_two(like: Any, exponent: i32) -> Any:
    """For the exponent of a normal float."""
    return bitcast(type(like), word(like, exponent + exponent_bias(like)) << fraction_bits(like))


def scale(x: Any, exponent: i32) -> Any:
    """`x * 2**exponent`, for up to twice the exponents of normal floats. Near 1, `x` is rounded only once."""
    half = exponent >> 1
    return x * power_of_two(x, half) * power_of_two(x, exponent - half)


def decompose(x: Any, least: Any) -> Any:
    """An ordinary `abs(x)` as `(m, e)`: it equals `m * 2**e`, and `least <= m < 2 * least`."""
    bits, offset = magnitude_bits(x), i32(0)
    if bits < word(x, 1) << fraction_bits(x):
        bits = as_unsigned(convert(type(x), bits))
        offset = exponent_bias(x) + fraction_bits(x) - 1
    above = bits + (as_unsigned(type(x)(1)) - as_unsigned(type(x)(least)))
    exponent = i32(above >> fraction_bits(x)) - exponent_bias(x)
    return bitcast(type(x), bits - (word(x, exponent) << fraction_bits(x))), exponent - offset


def recompose(m: Any, exponent: i32) -> Any:
    """`m * 2**exponent`, for any exponent and `2**-8 < abs(m) < 2**8`."""
    limit = exponent_bias(m) + fraction_bits(m) + 10
    return scale(m, min(max(exponent, -limit), limit))


def frexp(x: Any) -> Any:
    if not is_ordinary(x):
        return as_compared(x), i32(0)
    m, exponent = decompose(x, 0.5)
    return times_sign(m, x), exponent


def ldexp(x: Any, exponent: Any) -> Any:
    m, own = frexp(x)
    steps = i32(min(exponent, 4096)) if exponent >= 0 else -i32(min(as_unsigned(-exponent), 4096))
    return recompose(m, own + steps)


def modf(x: Any) -> Any:
    whole = raw_trunc(x)
    return copysign(type(x)(0) if isinf(x) else x - whole, x), whole


def nextafter(x: Any, towards: Any) -> Any:
    if isnan(x) | isnan(towards):
        return x + towards
    size, other = magnitude_bits(x), magnitude_bits(towards)
    if (as_unsigned(x) == as_unsigned(towards)) | (size | other == 0):
        return towards
    if size == 0:
        return bitcast(type(x), sign_bit(towards) | 1)
    outwards = (sign_bit(x) == sign_bit(towards)) & (size < other)
    return bitcast(type(x), as_unsigned(x) + 1 if outwards else as_unsigned(x) - 1)


def ulp(x: Any) -> Any:
    if not isfinite(x):
        return abs(x)
    field = max(magnitude_bits(x) >> fraction_bits(x), 1)
    if field > fraction_bits(x):
        return bitcast(type(x), field - fraction_bits(x) << fraction_bits(x))
    return bitcast(type(x), word(x, 1) << field - 1)
