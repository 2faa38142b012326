"""Integer operations with Python's meaning, built from the unsigned ones that every driver defines.

A function whose result may not fit gives a pair: the wrapped result, and whether it has wrapped. The second
means nothing for an unsigned type.
"""

from typing import Any

from vkasync.frontend.intrinsics import (
    Primitive,
    as_unsigned,
    bit_count32,
    bit_length32,
    bits_of,
    high_word,
    low_word,
    multiply_high,
    raw_divide,
    raw_remainder,
    raw_shift_left,
    raw_shift_right,
    require,
)
from vkasync.ir.nodes import Op, Type
from vkasync.lang.functions import static_range
from vkasync.lang.types import i32, u32

_signed_product_overflows = Primitive(Op.MUL_OVERFLOWS, Type.BOOL)


def is_signed(x: Any) -> bool:
    return bool(type(x)(-1) < 0)


def product_overflows(a: Any, b: Any) -> Any:
    return is_signed(a) and _signed_product_overflows(a, b)


def require_divisor(divisor: Any) -> None:
    require(divisor != 0, ZeroDivisionError, "division by zero")


def require_quotient(divisor: Any) -> None:
    require(divisor != 0, ZeroDivisionError, "integer division or modulo by zero")


def require_remainder(divisor: Any) -> None:
    require(divisor != 0, ZeroDivisionError, "integer modulo by zero")


def require_count(count: Any) -> None:
    require(count >= 0, ValueError, "negative shift count")


def require_exponent(exponent: Any) -> None:
    require(exponent >= 0, ValueError, "an integer to a negative power is a float; convert the base first")


def unsigned_divide(a: Any, b: Any) -> Any:
    require_quotient(b)
    return raw_divide(a, max(b, 1))


def unsigned_modulo(a: Any, b: Any) -> Any:
    require_remainder(b)
    return raw_remainder(a, max(b, 1))


def magnitude(x: Any) -> Any:
    return as_unsigned(abs(x))


def floor_quotient(a: Any, b: Any) -> Any:
    # For a positive divisor, a // b is ~(~a // b) when a is negative; and a // b is -a // -b.
    below = a > 0 if b < 0 else a < 0
    flip = as_unsigned(type(a)(-1 if below else 0))
    dividend = as_unsigned(-a if b < 0 else a) ^ flip
    return type(a)(raw_divide(dividend, max(magnitude(b), 1)) ^ flip)


def floor_remainder(a: Any, b: Any) -> Any:
    return a - floor_quotient(a, b) * b


def signed_divide(a: Any, b: Any) -> Any:
    require_quotient(b)
    return floor_quotient(a, b)


def signed_modulo(a: Any, b: Any) -> Any:
    require_remainder(b)
    return floor_remainder(a, b)


def _divide_half_word(rest: Any, half: Any, divisor: Any) -> Any:
    """One digit of long division by a divisor whose top bit is set. A first guess is then at most 2 too large."""
    bits = bits_of(rest) // 2
    digit = min(raw_divide(rest, divisor >> bits), (1 << bits) - 1)
    whole, taken = rest << bits | half, digit * divisor
    low, high = whole - taken, (rest >> bits) - multiply_high(digit, divisor) - type(rest)(whole < taken)
    for _ in static_range(2):
        too_large = high != 0
        restored = low + (divisor if too_large else 0)
        digit, low, high = digit - type(rest)(too_large), restored, high + type(rest)(restored < low)
    return digit, low


def divide_two_words(high: Any, low: Any, divisor: Any) -> Any:
    """As `divmod`, for unsigned words of which `high` is below the divisor."""
    bits, shift = bits_of(low), u32(bits_of(low) - bit_length(divisor))
    top = raw_shift_left(high, shift) | raw_shift_right(low >> 1, bits - 1 - shift)
    bottom, scaled = raw_shift_left(low, shift), raw_shift_left(divisor, shift)
    upper, middle = _divide_half_word(top, bottom >> bits // 2, scaled)
    lower, rest = _divide_half_word(middle, bottom & (1 << bits // 2) - 1, scaled)
    return upper << bits // 2 | lower, raw_shift_right(rest, shift)


def _wrapping_shift(x: Any, count: Any) -> Any:
    shifted = raw_shift_left(x, u32(count) & bits_of(x) - 1)
    return shifted if as_unsigned(count) < bits_of(x) else type(x)(0)


def shifted_left(x: Any, count: Any) -> Any:
    shifted = _wrapping_shift(x, count)
    return shifted, shifted_right(shifted, count) != x


def shifted_right(x: Any, count: Any) -> Any:
    return raw_shift_right(x, u32(min(as_unsigned(count), bits_of(x) - 1)))


def shift_left(x: Any, count: Any) -> Any:
    require_count(count)
    return _wrapping_shift(x, count)


def shift_right(x: Any, count: Any) -> Any:
    require_count(count)
    if is_signed(x):
        return shifted_right(x, count)
    shifted = raw_shift_right(x, u32(count) & bits_of(x) - 1)
    return shifted if as_unsigned(count) < bits_of(x) else 0


def power(base: Any, exponent: Any) -> Any:
    result, overflowed = type(base)(1), False
    rest = as_unsigned(exponent)
    for _ in range(bits_of(exponent)):
        if rest == 0:
            break
        if rest & 1:
            overflowed |= product_overflows(result, base)
            result *= base
        rest >>= 1
        overflowed |= product_overflows(base, base) & (rest != 0)
        base *= base
    return result, overflowed


def wrapping_power(base: Any, exponent: Any) -> Any:
    require_exponent(exponent)
    return power(base, exponent)[0]


def _multiply_modulo(a: Any, b: Any, modulus: Any) -> Any:
    return divide_two_words(multiply_high(a, b), a * b, modulus)[1]


def modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    require(modulus != 0, ValueError, "pow() 3rd argument cannot be 0")
    require(exponent >= 0, ValueError, "pow() with a modulus takes no negative exponent in a task")
    size = max(magnitude(modulus), 1)
    square = raw_remainder(magnitude(base), size)
    if base < 0 and square != 0:
        square = size - square
    result = raw_remainder(type(size)(1), size)
    rest = as_unsigned(exponent)
    while rest != 0:
        if rest & 1:
            result = _multiply_modulo(result, square, size)
        square = _multiply_modulo(square, square, size)
        rest >>= 1
    return type(base)(result - size if modulus < 0 and result != 0 else result)


def round_to_digits(x: Any, digits: i32) -> Any:
    if digits >= 0:
        return x, False
    if digits < (-9 if bits_of(x) == 32 else -19):
        return type(x)(0), False
    unit = power(as_unsigned(type(x)(10)), -digits)[0]
    whole, rest = divmod(magnitude(x), unit)
    if rest > unit - rest or (rest == unit - rest and whole & 1):
        whole += 1
    # No multiple of ten is the least signed number, so its magnitude needs no case of its own.
    return type(x)(-(whole * unit) if x < 0 else whole * unit), type(x)(whole * unit) < 0


def bit_count(x: Any) -> i32:
    bits = magnitude(x)
    if bits_of(x) == 32:
        return i32(bit_count32(bits))
    return i32(bit_count32(low_word(bits)) + bit_count32(high_word(bits)))


def bit_length(x: Any) -> i32:
    bits = magnitude(x)
    if bits_of(x) == 32:
        return i32(bit_length32(bits))
    high = high_word(bits)
    return i32(bit_length32(high) + 32 if high else bit_length32(low_word(bits)))
