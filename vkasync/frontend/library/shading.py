"""GLSL's built-in functions of scalars, with GLSL's precision, and defined where GLSL leaves them undefined."""

import math
from typing import Any

from vkasync.frontend.intrinsics import (
    as_unsigned,
    bit_count32,
    bit_length32,
    bits_of,
    convert,
    is_known,
    multiply_high,
    raw_cos,
    raw_divide,
    raw_exp2,
    raw_floor,
    raw_fma,
    raw_log2,
    raw_round,
    raw_shift_left,
    raw_shift_right,
    raw_sin,
    raw_sqrt,
)
from vkasync.frontend.library.floats import round_to_half
from vkasync.frontend.library.integers import magnitude, unsigned_divide
from vkasync.frontend.library.representation import magnitude_bits, power_of_two, sign_bit
from vkasync.lang.functions import bitcast
from vkasync.lang.types import f32, i32, i64, u32, u64

_LOG2_E, _LN_2 = math.log2(math.e), math.log(2)


def absolute(x: Any) -> Any:
    """It wraps, which `abs` does only here in the library."""
    return abs(x)


def truncating_divide(a: Any, b: Any) -> Any:
    size = type(a)(unsigned_divide(magnitude(a), magnitude(b)))
    return -size if (a < 0) != (b < 0) else size


def shift_left(x: Any, count: Any) -> Any:
    return raw_shift_left(x, u32(count) & bits_of(x) - 1)


def shift_right(x: Any, count: Any) -> Any:
    return raw_shift_right(x, u32(count) & bits_of(x) - 1)


def saturate(to: Any, x: Any) -> Any:
    """A float as an integer, as GPUs convert it. NaN gives 0."""
    is_signed = to is i32 or to is i64
    top = power_of_two(x, bits_of(to(0)) - is_signed)
    bottom = -top if is_signed else type(x)(0)
    least = to(1) << bits_of(to(0)) - 1 if is_signed else to(0)
    inside = convert(to, x if (x > bottom) & (x < top) else type(x)(0))
    return ~least if x >= top else least if x <= bottom else inside


def modulo(x: Any, y: Any) -> Any:
    rest = x - y * raw_floor(raw_divide(x, y))
    return type(x)(0) if rest == y else rest  # a driver's quotient may fall just short of a whole number


def sign(x: Any) -> Any:
    return type(x)(x > 0) - type(x)(x < 0)


def ceil(x: Any) -> Any:
    return -raw_floor(-x)


def fract(x: Any) -> Any:
    return x - raw_floor(x)


def tan(x: f32) -> f32:
    return raw_divide(raw_sin(x), raw_cos(x))


def power(x: f32, y: f32) -> f32:
    """Drivers multiply these out too, and shaders rely on that for a negative `x`."""
    if is_known(y) and (y == 1 or y == 2 or y == 3 or y == 4):
        return x if y == 1 else x * x if y == 2 else x * x * x if y == 3 else (x * x) * (x * x)
    return raw_exp2(y * raw_log2(x))


def exp(x: f32) -> f32:
    return raw_exp2(x * _LOG2_E)


def log(x: f32) -> f32:
    return raw_log2(x) * _LN_2


def inverse_sqrt(x: Any) -> Any:
    return raw_divide(1.0, raw_sqrt(x))


def least(x: Any, y: Any) -> Any:
    """Like `greatest`, it prefers a number to NaN, as GPUs do."""
    return y if (y < x) | (x != x) else x


def greatest(x: Any, y: Any) -> Any:
    return y if (y > x) | (x != x) else x


def clamp(x: Any, low: Any, high: Any) -> Any:
    return least(greatest(x, low), high)


def clamp_integer(x: Any, low: Any, high: Any) -> Any:
    return min(max(x, low), high)


def mix(x: Any, y: Any, share: Any) -> Any:
    return raw_fma(y, share, x * (1 - share))


def step(edge: Any, x: Any) -> Any:
    return type(x)(not x < edge)


def smoothstep(low: Any, high: Any, x: Any) -> Any:
    t = clamp(raw_divide(x - low, high - low), type(x)(0), type(x)(1))
    return t * t * (3 - 2 * t)


def add_with_carry(a: u32, b: u32) -> Any:
    return a + b, u32(a + b < a)


def subtract_with_borrow(a: u32, b: u32) -> Any:
    return a - b, u32(a < b)


def wide_product(a: u32, b: u32) -> Any:
    return a * b, multiply_high(a, b)


def signed_wide_product(a: i32, b: i32) -> Any:
    return a * b, i32(multiply_high(u32(a), u32(b))) - (a >> 31 & b) - (b >> 31 & a)


def _low_bits(like: Any, count: Any) -> Any:
    ones = ~type(as_unsigned(like))(0)
    return ~shift_left(ones, count) if u32(count) < bits_of(like) else ones


def insert_bits(base: Any, bits: Any, offset: Any, count: Any) -> Any:
    mask = shift_left(type(base)(_low_bits(base, count)), offset)
    return base & ~mask | shift_left(bits, offset) & mask


def extract_bits(base: Any, offset: Any, count: Any) -> Any:
    """The shift to the right extends the sign if `base` has one."""
    unused = bits_of(base) - u32(count)
    return type(base)(0) if count == 0 else shift_right(shift_left(base, unused - u32(offset)), unused)


def reverse_bits(x: Any) -> Any:
    bits = as_unsigned(x)
    for distance in (1, 2, 4, 8, 16, 32)[: 4 + bits_of(x) // 32]:
        mask = ~type(bits)(0) // ((type(bits)(1) << distance) + 1)
        bits = bits >> distance & mask | (bits & mask) << distance
    return bits


def count_bits(x: Any) -> Any:
    return bit_count32(u32(x)) if bits_of(x) == 32 else u64(x).bit_count()


def highest_bit(x: Any) -> i32:
    bits = as_unsigned(~x if x < 0 else x)
    return i32(bit_length32(bits) if bits_of(x) == 32 else bits.bit_length()) - 1


def lowest_bit(x: Any) -> i32:
    return highest_bit(as_unsigned(x & -x))


def to_unorm(x: f32, bits: Any) -> u32:
    return convert(u32, raw_round(clamp(x, f32(0), f32(1)) * (2**bits - 1)))


def to_snorm(x: f32, bits: Any) -> u32:
    return u32(convert(i32, raw_round(clamp(x, f32(-1), f32(1)) * (2 ** (bits - 1) - 1)))) & 2**bits - 1


def from_unorm(field: u32, bits: Any) -> f32:
    return f32(field) / (2**bits - 1)


def from_snorm(field: u32, bits: Any) -> f32:
    return max(f32(extract_bits(i32(field), 0, bits)) / (2 ** (bits - 1) - 1), -1.0)


def to_half(x: f32, bits: Any) -> u32:
    size = abs(round_to_half(x))
    normal = min((magnitude_bits(size) >> 13) - (112 << 10), 0x7C00 if x == x else 0x7E00)
    return sign_bit(x) >> 16 | (saturate(u32, size * 2.0**24) if size < 2.0**-14 else normal)


def from_half(field: u32, bits: Any) -> f32:
    size = field & 0x7FFF
    normal = (size << 13) + u32(112 << 23 if size < 0x7C00 else 224 << 23)
    return bitcast(
        f32, (field & 0x8000) << 16 | (as_unsigned(f32(size) * 2.0**-24) if size < 0x400 else normal)
    )
