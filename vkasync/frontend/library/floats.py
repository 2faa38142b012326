"""Float operators and conversions."""

import math
from fractions import Fraction
from typing import Any

from vkasync.frontend.intrinsics import bits_of, convert, raw_floor, raw_round, require
from vkasync.frontend.library.division import divide as divide
from vkasync.frontend.library.division import double_word_quotient
from vkasync.frontend.library.double_word import ordered_sum, rounded, times
from vkasync.frontend.library.remainders import fmod
from vkasync.frontend.library.representation import (
    copysign,
    for_width,
    fraction_bits,
    ldexp,
    power_of_two,
    times_sign,
)
from vkasync.lang.functions import bitcast
from vkasync.lang.types import f32, i32, i64, u32, u64


def _has_other_sign(rest: Any, b: Any) -> bool:
    return (rest != 0) & ((rest < 0) != (b < 0))


def modulo(a: Any, b: Any) -> Any:
    rest = fmod(a, b)
    return copysign(rest + b if _has_other_sign(rest, b) else rest, b)


def floor_divide(a: Any, b: Any) -> Any:
    """Rounds at the same steps as Python, so that it agrees with `%` and with Python for huge quotients."""
    rest = type(a)(0) if b == 0 else fmod(a, b)
    nearly = divide(a - rest, b) - type(a)(_has_other_sign(rest, b))
    whole = raw_floor(nearly)
    return times_sign(copysign(whole + type(a)(nearly - whole > 0.5), a), b)


def _require_finite(x: Any) -> None:
    require(x == x, ValueError, "cannot convert float NaN to integer")
    require(abs(x) != math.inf, OverflowError, "cannot convert float infinity to integer")


def to_signed(to: Any, x: Any) -> Any:
    """Truncates an f32, or an f64 to an i64. Gives the integer, and whether it does not fit."""
    half = power_of_two(x, bits_of(to(0)) - 1)
    fits = (x >= -half) & (x < half)
    if not fits:
        _require_finite(x)
    return convert(to, x if fits else 0.0), not fits


def to_integer(to: Any, x: Any) -> Any:
    """Truncates and wraps. Every step before the conversion is exact."""
    period = power_of_two(x, bits_of(to(0)))
    if abs(x) < 0.5 * period:
        return to(convert(i32 if bits_of(to(0)) == 32 else i64, x))
    _require_finite(x)
    size = abs(x) if abs(x) < math.inf else 0.0
    wrapped = size - raw_floor(size * power_of_two(x, -bits_of(to(0)))) * period
    low = convert(u32 if bits_of(to(0)) == 32 else u64, wrapped)
    return to(-low if x < 0 else low)


def round_to_odd(x: Any) -> f32:
    """An f32 from which rounding to 16 bits gives what rounding the f64 would: an inexact one has its last bit set."""
    near = f32(x)
    toward_zero = bitcast(u32, near) - u32(abs(type(x)(near)) > abs(x))
    return near if (type(x)(near) == x) | (x != x) else bitcast(f32, toward_zero | 1)


def round_to_half(x: f32) -> f32:
    """The nearest f16, with no need for that type. Adding a number 2**13 times as large drops the other bits."""
    exponent = min(max(bitcast(u32, x) & 0x7F800000, 113 << 23), 143 << 23)
    large = bitcast(f32, exponent + (13 << 23))
    size, rounded = abs(x), abs(x) + large - large
    return copysign(math.inf if size >= 65520 else rounded, x)


def round_to_bfloat(x: f32) -> f32:
    """The nearest bf16. A NaN is made quiet, since its other bits may all be dropped."""
    bits = bitcast(u32, x)
    rounded, quiet = bits + 0x7FFF + (bits >> 16 & 1), bits | 0x400000
    return bitcast(f32, (rounded if x == x else quiet) & 0xFFFF0000)


def _powers_of_ten(count: int, nearest: Any) -> tuple[tuple[float, float, int], ...]:
    """Each as `(high, low, e)`, for `(high + low) * 2**e`. This runs on the host."""
    rows = []
    for digits in range(count):
        exponent = (10**digits).bit_length() - 1
        exact = Fraction(10**digits, 2**exponent)
        high = float(nearest(exact))
        rows.append((high, float(exact - Fraction(high)), exponent))
    return tuple(rows)


# The last of each is so large that more digits change nothing.
_POWERS_OF_TEN = _powers_of_ten(47, f32), _powers_of_ten(326, float)


def _nearest_whole(pair: Any) -> Any:
    """The low word matters only where the high one is a tie."""
    high, low = pair
    whole = raw_round(high)
    return (
        whole + 2 * (high - whole) if (high - whole == copysign(type(low)(0.5), low)) & (low != 0) else whole
    )


def round_to_digits(x: Any, digits: i32) -> Any:
    powers = for_width(x, _POWERS_OF_TEN)
    row = min(u32(abs(digits)), len(powers) - 1)
    unit, shift = (type(x)(powers[row][0]), type(x)(powers[row][1])), i32(powers[row][2])
    shifted = ldexp(abs(x), shift if digits >= 0 else -shift)
    scaled = times(unit, shifted) if digits >= 0 else double_word_quotient((shifted, type(x)(0)), unit)
    if not scaled[0] < power_of_two(x, fraction_bits(x) + 1):  # the decimals lie closer than the floats
        return x
    whole = _nearest_whole(scaled if unit[1] == 0 else ordered_sum(scaled[0], scaled[1]))
    back = double_word_quotient((whole, type(x)(0)), unit) if digits >= 0 else times(unit, whole)
    return copysign(ldexp(back[0] if unit[1] == 0 else rounded(back), -shift if digits >= 0 else shift), x)


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    relative, absolute = type(a)(rel_tol), type(a)(abs_tol)
    require(not (relative < 0) | (absolute < 0), ValueError, "tolerances must be non-negative")
    size, gap = max(abs(a), abs(b)), abs(a - b)
    return (a == b) | (size < math.inf) & ((gap <= relative * size) | (gap <= absolute))
