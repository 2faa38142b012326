"""The `math` module's functions of integers. Each gives a pair, as in `integers`."""

from typing import Any

from vkasync.frontend.intrinsics import (
    as_unsigned,
    bits_of,
    multiply_high,
    raw_divide,
    raw_remainder,
    require,
)
from vkasync.frontend.library.integers import bit_length, is_signed, magnitude, product_overflows
from vkasync.lang.functions import static_range
from vkasync.lang.types import f32

_ZERO_PRODUCT_LENGTH = 66  # 2**64 divides the product of any so many consecutive integers
_LONGEST_COMB = 128  # steps; each at least doubles the result, so it has long overflowed by then


def _euclid(a: Any, b: Any) -> Any:
    for _ in range(3 * bits_of(a) // 2):  # Fibonacci numbers take longest, at 1.44 rounds a bit
        if b == 0:
            break
        a, b = b, raw_remainder(a, b)
    return a


def gcd(*integers: Any) -> Any:
    common = magnitude(integers[0])
    for each in integers[1:]:
        common = _euclid(common, magnitude(each))
    return type(integers[0])(common), type(integers[0])(common) < 0


def _pair_lcm(a: Any, b: Any) -> Any:
    return a * raw_divide(b, max(_euclid(a, b), 1))


def lcm(*integers: Any) -> Any:
    multiple, wrapped, has_zero = magnitude(integers[0]), False, integers[0] == 0
    for last in static_range(1, len(integers)):
        # `multiple` may have wrapped, so what it shares with the next is gathered from its arguments.
        size = magnitude(integers[last])
        shared = type(size)(1)
        for earlier in integers[:last]:
            shared = (
                _pair_lcm(shared, _euclid(size, magnitude(earlier))) if last > 1 else _euclid(size, multiple)
            )
        factor = raw_divide(size, max(shared, 1))
        wrapped, has_zero = wrapped | (multiply_high(multiple, factor) != 0), has_zero | (size == 0)
        multiple *= factor
    return type(integers[0])(multiple), (wrapped & (not has_zero)) | (type(integers[0])(multiple) < 0)


def isqrt(n: Any) -> Any:
    require(n >= 0, ValueError, "isqrt() argument must be nonnegative")
    target = as_unsigned(n)
    root, bit = type(target)(0), type(target)(1) << bits_of(n) // 2 - 1
    for _ in range(bits_of(n) // 2):
        if (root | bit) * (root | bit) <= target:
            root |= bit
        bit >>= 1
    return type(n)(root), False


def _falling_product(n: Any, length: Any) -> Any:
    product, factor, overflowed = type(n)(1), n, False
    for _ in range(_ZERO_PRODUCT_LENGTH):
        if n - factor == length:
            break
        overflowed |= product_overflows(product, factor)
        product *= factor
        factor -= 1
    return product, overflowed


def factorial(n: Any) -> Any:
    require(n >= 0, ValueError, "factorial() not defined for negative values")
    return _falling_product(n, n)


def _require_counts(n: Any, k: Any) -> None:
    require(n >= 0, ValueError, "n must be a non-negative integer")
    require(k >= 0, ValueError, "k must be a non-negative integer")


def perm(n: Any, k: Any = None) -> Any:
    if k is None:
        return factorial(n)
    _require_counts(n, k)
    return (type(n)(0), False) if k > n else _falling_product(n, k)


def _odd_part(x: Any) -> Any:
    """Of a positive number; with the count of the twos that it leaves out."""
    twos = bit_length(x & -x) - 1
    return x >> max(twos, 0), twos


def comb(n: Any, k: Any) -> Any:
    """Odd numbers have inverses in wrapping arithmetic, so no product needs to fit.

    A float follows the size of the result, closely enough to tell whether it is the wrapped one.
    """
    _require_counts(n, k)
    if (k < 0) | (k > n):
        return type(n)(0), False
    size, limit = f32(1), 1.5 * 2.0 ** (bits_of(n) - 1)
    top, bottom, twos = as_unsigned(type(n)(1)), as_unsigned(type(n)(1)), 0
    for step in range(as_unsigned(min(k, n - k))):
        (up, gained), (down, lost) = _odd_part(as_unsigned(n) - step), _odd_part(step + 1)
        top, bottom, twos = top * up, bottom * down, twos + gained - lost
        size *= raw_divide(f32(as_unsigned(n) - step), f32(step + 1))
        if is_signed(n) and step == _LONGEST_COMB:
            break
    inverse = bottom  # right in three bits, and each of Newton's steps doubles that
    for _ in (6, 12, 24, 48, 96):
        inverse *= 2 - bottom * inverse
    result = type(n)(top * inverse << twos)
    return result, (size > limit) | (result < 0)
