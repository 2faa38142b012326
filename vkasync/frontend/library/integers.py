"""Integer operations with Python's meaning, built from the unsigned ones that every driver defines."""

from typing import Any

from vkasync.frontend.intrinsics import (
    as_unsigned,
    bit_count32,
    bit_length32,
    bits_of,
    high_word,
    low_word,
    raw_divide,
    raw_remainder,
    raw_shift_left,
    raw_shift_right,
    require,
)
from vkasync.lang.types import i32, u32


def require_divisor(divisor: Any) -> None:
    require(divisor != 0, ZeroDivisionError, "division by zero")


def unsigned_divide(a: Any, b: Any) -> Any:
    require(b != 0, ZeroDivisionError, "integer division or modulo by zero")
    return raw_divide(a, max(b, 1))


def unsigned_modulo(a: Any, b: Any) -> Any:
    require(b != 0, ZeroDivisionError, "integer modulo by zero")
    return raw_remainder(a, max(b, 1))


def magnitude(x: Any) -> Any:
    return as_unsigned(abs(x))


def signed_divide(a: Any, b: Any) -> Any:
    # For a positive divisor, a // b is ~(~a // b) when a is negative; and a // b is -a // -b.
    below = a > 0 if b < 0 else a < 0
    flip = as_unsigned(type(a)(-1 if below else 0))
    dividend = as_unsigned(-a if b < 0 else a) ^ flip
    return type(a)(unsigned_divide(dividend, magnitude(b)) ^ flip)


def signed_modulo(a: Any, b: Any) -> Any:
    require(b != 0, ZeroDivisionError, "integer modulo by zero")
    return a - signed_divide(a, b) * b


def shift_left(x: Any, count: Any) -> Any:
    require(count >= 0, ValueError, "negative shift count")
    shifted = raw_shift_left(x, u32(count) & bits_of(x) - 1)
    return shifted if as_unsigned(count) < bits_of(x) else 0


def shift_right(x: Any, count: Any) -> Any:
    require(count >= 0, ValueError, "negative shift count")
    shifted = raw_shift_right(x, u32(count) & bits_of(x) - 1)
    return shifted if as_unsigned(count) < bits_of(x) else 0


def signed_shift_right(x: Any, count: Any) -> Any:
    require(count >= 0, ValueError, "negative shift count")
    return raw_shift_right(x, u32(min(as_unsigned(count), bits_of(x) - 1)))


def power(base: Any, exponent: Any) -> Any:
    require(exponent >= 0, ValueError, "an integer to a negative power is a float; convert the base first")
    result = type(base)(1)
    rest = as_unsigned(exponent)
    for _ in range(bits_of(exponent)):
        if rest == 0:
            break
        if rest & 1:
            result *= base
        base *= base
        rest >>= 1
    return result


def _add_modulo(a: Any, b: Any, modulus: Any) -> Any:
    return a - (modulus - b) if a >= modulus - b else a + b


def _multiply_modulo(a: Any, b: Any, modulus: Any) -> Any:
    """By doubling, which needs no wider type."""
    product = type(a)(0)
    while b != 0:
        if b & 1:
            product = _add_modulo(product, a, modulus)
        a = _add_modulo(a, a, modulus)
        b >>= 1
    return product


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
        return x
    if digits < (-9 if bits_of(x) == 32 else -19):
        return 0
    unit = power(as_unsigned(type(x)(10)), -digits)
    whole, rest = divmod(magnitude(x), unit)
    if rest > unit - rest or (rest == unit - rest and whole & 1):
        whole += 1
    return type(x)(-(whole * unit) if x < 0 else whole * unit)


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
