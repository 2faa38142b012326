"""Correctly rounded division and square root, from a driver's that may have only 21 good bits.

Both refine an estimate, aiming a little low, so that the answer is the result or the float after it. Exact
residuals then tell which.
"""

import math
from typing import Any

from vkasync.frontend.intrinsics import TARGET, bits_of, raw_divide, raw_fma, raw_sqrt
from vkasync.frontend.library.double_word import residual
from vkasync.frontend.library.representation import (
    as_compared,
    decompose,
    for_width,
    fraction_bits,
    is_ordinary,
    next_outwards,
    power_of_two,
    recompose,
    times_sign,
)

EXACT_DIVISION: Any = TARGET.exact_division


def is_moderate(x: Any) -> bool:
    """Whether quotients and residuals of such numbers are normal floats down to their last bits."""
    return (abs(x) >= 2.0**-48) & (abs(x) <= 2.0**48)


def reciprocal(x: Any) -> Any:
    """To 2.5 ulp."""
    estimate = raw_divide(1.0, x)
    if bits_of(x) == 64 and not for_width(x, EXACT_DIVISION):
        for _ in (1, 2):
            estimate = raw_fma(raw_fma(-x, estimate, 1.0), estimate, estimate)
    return estimate


def _aimed_low(error: Any, target: Any) -> Any:
    return raw_fma(target, -power_of_two(target, -4 - fraction_bits(target)), error)


def quotient(a: Any, b: Any) -> Any:
    """`a / b`, where no size is beyond 2**64 or its inverse, or both are moderate. Zero loses its sign."""
    if for_width(a, EXACT_DIVISION):
        return raw_divide(a, b)
    inverse = reciprocal(b)
    estimate = a * inverse
    inner = raw_fma(_aimed_low(residual(a, estimate, b), a), inverse, estimate)
    outer = next_outwards(inner)
    return outer if abs(residual(a, outer, b)) < abs(residual(a, inner, b)) else inner


def divide(a: Any, b: Any) -> Any:
    if for_width(a, EXACT_DIVISION) or is_moderate(a) & is_moderate(b):
        return quotient(a, b)
    if is_ordinary(a) & is_ordinary(b):
        (top, top_exponent), (bottom, bottom_exponent) = decompose(a, 1.0), decompose(b, 1.0)
        return times_sign(times_sign(recompose(quotient(top, bottom), top_exponent - bottom_exponent), a), b)
    # An ordinary `b` leaves the size of a zero, an infinity or a NaN as it is.
    inverse = type(b)(math.inf) if b == 0 else type(b)(0) if abs(b) == math.inf else b
    return as_compared(a) * (inverse if is_ordinary(b) else times_sign(inverse, b))


def double_word_quotient(a: Any, b: Any) -> Any:
    """For pairs with moderate high words. The result's high word is the quotient of theirs."""
    high = quotient(a[0], b[0])
    return high, raw_fma(-high, b[1], residual(a[0], high, b[0]) + a[1]) * reciprocal(b[0])


def root(x: Any) -> Any:
    """The square root of a moderate positive number."""
    estimate = raw_sqrt(x)
    if for_width(x, EXACT_DIVISION):
        return estimate
    slope = raw_divide(0.5, estimate)
    if bits_of(x) == 64:
        estimate = raw_fma(raw_fma(-estimate, estimate, x), slope, estimate)
    below = raw_fma(_aimed_low(residual(x, estimate, estimate), x), slope, estimate)
    above = next_outwards(below)
    # No float lies between `below * above` and the square of their midpoint.
    return above if residual(x, below, above) > 0 else below


def sqrt(x: Any) -> Any:
    if for_width(x, EXACT_DIVISION) or (x > 0) & is_moderate(x):
        return root(x)
    if (x > 0) & (x < math.inf):
        m, exponent = decompose(x, 1.0)
        return root(m + m if exponent & 1 else m) * power_of_two(x, exponent >> 1)
    return type(x)(math.nan) if x < 0 else as_compared(x)
