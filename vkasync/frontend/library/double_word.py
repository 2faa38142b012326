"""Rounding errors, found exactly, and arithmetic on pairs `(high, low)` that have twice a float's precision.

All of it assumes that nothing overflows, and that no error that matters underflows.
"""

from typing import Any

from vkasync.frontend.intrinsics import TARGET, as_unsigned, raw_fma
from vkasync.frontend.library.representation import for_width, fraction_bits, word
from vkasync.lang.functions import bitcast

FUSED_FMA: Any = TARGET.fused_fma


def polynomial(x: Any, rows: Any) -> Any:
    coefficients = for_width(x, rows)
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = raw_fma(total, x, coefficient)
    return total


def _halves(x: Any) -> Any:
    """Two parts so short that the product of any two such is exact."""
    unit = word(x, 1) << fraction_bits(x) // 2 + 1
    high = bitcast(type(x), as_unsigned(x) + (unit >> 1) & -unit)
    return high, x - high


def exact_product(a: Any, b: Any) -> Any:
    product = a * b
    if for_width(a, FUSED_FMA):
        return product, raw_fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def residual(target: Any, a: Any, b: Any) -> Any:
    """`target - a * b`, rounded once, for a product that is zero or within a factor of two of `target`."""
    if for_width(a, FUSED_FMA):
        return raw_fma(-a, b, target)
    product, error = exact_product(a, b)
    return target - product - error


def exact_sum(a: Any, b: Any) -> Any:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def ordered_sum(larger: Any, smaller: Any) -> Any:
    """`exact_sum`, when the first is zero or has no lower exponent than the second."""
    total = larger + smaller
    return total, smaller - (total - larger)


def add(a: Any, b: Any) -> Any:
    high, low = exact_sum(a[0], b[0])
    return ordered_sum(high, low + (a[1] + b[1]))


def negate(a: Any) -> Any:
    return -a[0], -a[1]


def times(a: Any, factor: Any) -> Any:
    high, low = exact_product(a[0], factor)
    return high, raw_fma(a[1], factor, low)


def multiply(a: Any, b: Any) -> Any:
    high, low = times(a, b[0])
    return high, raw_fma(a[0], b[1], low)


def rounded(a: Any) -> Any:
    return a[0] + a[1]
