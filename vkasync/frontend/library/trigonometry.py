"""Sine, cosine and tangent. Each takes out a whole number of quarter turns, however large the angle."""

import math
from typing import Any

from vkasync.frontend.intrinsics import (
    as_unsigned,
    bits_of,
    convert,
    high_word,
    low_word,
    multiply_high,
    raw_fma,
    raw_shift_left,
    raw_shift_right,
)
from vkasync.frontend.library.coefficients import COS, HALF_PI, HALF_PI_PARTS, SIN, TWO_OVER_PI
from vkasync.frontend.library.division import quotient
from vkasync.frontend.library.double_word import multiply, ordered_sum, polynomial, rounded
from vkasync.frontend.library.exponentials import nearest_count
from vkasync.frontend.library.representation import (
    exponent_bias,
    for_width,
    fraction_bits,
    power_of_two,
    times_sign,
    word,
)
from vkasync.lang.types import i32, i64, u32, u64

_QUARTERS_PER_RADIAN = 2 / math.pi


def _words_of_two_over_pi(bits: int, count: int) -> tuple[int, ...]:
    """The first word is the whole part. This runs on the host."""
    digits = bits // 4
    return (0, *(int(TWO_OVER_PI[digits * at : digits * (at + 1)], 16) for at in range(count - 1)))


_TWO_OVER_PI_WORDS = _words_of_two_over_pi(32, 9), _words_of_two_over_pi(64, 20)


def _upper_product(a: Any, b: Any) -> Any:
    if bits_of(a) == 32:
        return multiply_high(a, b)
    inner = u64(high_word(a)) * u64(low_word(b)) + u64(multiply_high(low_word(a), low_word(b)))
    outer = u64(low_word(a)) * u64(high_word(b)) + u64(low_word(inner))
    return u64(high_word(a)) * u64(high_word(b)) + u64(high_word(inner)) + u64(high_word(outer))


def _window(size: Any, start: u32) -> Any:
    """Three words of 2 / pi, from bit `start` on."""
    table, bits = for_width(size, _TWO_OVER_PI_WORDS), bits_of(size)
    at, shift = start // bits, start % bits

    def stored(offset: u32) -> Any:
        return type(as_unsigned(size))(table[at + offset])

    def joined(upper: Any, lower: Any) -> Any:
        return raw_shift_left(upper, shift) | raw_shift_right(lower >> 1, bits - 1 - shift)

    first, second, third, fourth = stored(0), stored(1), stored(2), stored(3)
    return joined(first, second), joined(second, third), joined(third, fourth)


def _reduce_large(size: Any) -> Any:
    """Payne and Hanek's method: earlier bits of 2 / pi only add whole turns, and later ones are too small."""
    bits, real, signed = bits_of(size), type(size), i32 if bits_of(size) == 32 else i64
    leading = word(size, 1) << fraction_bits(size)
    significand = as_unsigned(size) & leading - 1 | leading
    last_place = i32(as_unsigned(size) >> fraction_bits(size)) - exponent_bias(size) - fraction_bits(size)
    first, second, third = _window(size, u32(last_place + bits - 2))
    carried = _upper_product(significand, third)
    low = significand * second + carried
    high = significand * first + _upper_product(significand, second) + word(size, low < carried)
    # Two bits of `high` count quarter turns. Taken as signed, both words measure from the nearest one.
    high += low >> bits - 1
    quarters = high + (word(size, 1) << bits - 3) >> bits - 2
    rest = signed(high - (quarters << bits - 2))
    head = real(rest)
    tail = raw_fma(real(signed(low)), power_of_two(size, -bits), real(rest - convert(signed, head)))
    angle = rounded(multiply(ordered_sum(head, tail), for_width(size, HALF_PI)))
    return angle * power_of_two(size, 2 - bits), i32(quarters)


def _reduce(size: Any) -> Any:
    """`(r, n)` such that `size` is `r + n * pi / 2` and `abs(r)` is at most about `pi / 4`."""
    if (size > (6400 if bits_of(size) == 32 else 1600000)) & (size < math.inf):
        return _reduce_large(size)
    count, quarters = nearest_count(size, type(size)(_QUARTERS_PER_RADIAN))
    rest = size  # an infinity turns into NaN
    for part in for_width(size, HALF_PI_PARTS):
        rest = raw_fma(count, -part, rest)
    return rest, quarters


def _sin_and_cos(r: Any) -> Any:
    square = r * r
    return raw_fma(r * square, polynomial(square, SIN), r), raw_fma(square, polynomial(square, COS), 1.0)


def _turned_sine(r: Any, quarters: i32) -> Any:
    sine, cosine = _sin_and_cos(r)
    chosen = cosine if quarters & 1 else sine
    return times_sign(chosen, word(r, quarters) << bits_of(r) - 2)


def sin(x: Any) -> Any:
    r, quarters = _reduce(abs(x))
    return times_sign(_turned_sine(r, quarters), x)


def cos(x: Any) -> Any:
    r, quarters = _reduce(abs(x))
    return _turned_sine(r, quarters + 1)


def tan(x: Any) -> Any:
    r, quarters = _reduce(abs(x))
    sine, cosine = _sin_and_cos(r)
    top, bottom = (-cosine, sine) if quarters & 1 else (sine, cosine)
    return x if abs(x) < 2.0**-60 else times_sign(quotient(top, bottom), x)


def degrees(x: Any) -> Any:
    return x * (180 / math.pi)


def radians(x: Any) -> Any:
    return x * (math.pi / 180)
