"""A multiply-add that rounds once on every device."""

import math
from typing import Any

from vkasync.frontend.intrinsics import as_unsigned, raw_fma
from vkasync.frontend.library.double_word import FUSED_FMA, exact_product, exact_sum
from vkasync.frontend.library.representation import (
    as_compared,
    for_width,
    fraction_bits,
    frexp,
    is_ordinary,
    ldexp,
)
from vkasync.lang.functions import bitcast


def _sum_rounded_to_odd(a: Any, b: Any) -> Any:
    """An odd last bit records that the sum was inexact, so that rounding it again does no harm."""
    total, error = exact_sum(a, b)
    if error == 0:
        return total
    inner = as_unsigned(total) - 1 if (error < 0) != (total < 0) else as_unsigned(total)
    return bitcast(type(a), inner | 1)


def fma(x: Any, y: Any, z: Any) -> Any:
    if for_width(x, FUSED_FMA):
        return raw_fma(x, y, z)
    if not is_ordinary(x) & is_ordinary(y):
        return as_compared(x) * as_compared(y) + z
    if not is_ordinary(z):
        return x * y if abs(z) < math.inf else z
    (a, a_exponent), (b, b_exponent), (c, c_exponent) = frexp(x), frexp(y), frexp(z)
    gap, reach = c_exponent - a_exponent - b_exponent, 2 * fraction_bits(x) + 8
    if gap > reach:
        return z
    product, error = exact_product(a, b)
    high, low = exact_sum(product, ldexp(c, max(gap, -reach)))  # any smaller addend only breaks a tie
    return ldexp(high + _sum_rounded_to_odd(low, error), a_exponent + b_exponent)
