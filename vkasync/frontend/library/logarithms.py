"""Logarithms. Each takes out the power of two that leaves a factor between sqrt(1/2) and sqrt(2)."""

import math
from typing import Any

from vkasync.frontend.intrinsics import raw_divide, raw_fma
from vkasync.frontend.library.coefficients import ATANH, LN2_PARTS, LOG, LOG10_E, TWO_THIRDS
from vkasync.frontend.library.division import double_word_quotient, reciprocal
from vkasync.frontend.library.double_word import (
    exact_product,
    multiply,
    ordered_sum,
    polynomial,
    residual,
    rounded,
)
from vkasync.frontend.library.representation import decompose, for_width
from vkasync.lang.types import i32

_SQRT_HALF, _LOG2_E = math.sqrt(0.5), 1 / math.log(2)


def _reduced(x: Any) -> Any:
    """`(f, e)` such that `x` is `(1 + f) * 2**e`."""
    m, exponent = decompose(x, type(x)(_SQRT_HALF))
    return m - 1, exponent


def _has_finite_log(x: Any) -> bool:
    return (x > 0) & (x < math.inf)


def _edge(x: Any) -> Any:
    """The logarithm where it is not finite."""
    beyond = type(x)(math.nan) if x < 0 else x
    return type(x)(-math.inf) if x == 0 else beyond


def _assembled(f: Any, exponent: i32, correction: Any) -> Any:
    count, ln2 = type(f)(exponent), for_width(f, LN2_PARTS)
    tail = raw_fma(f * f, polynomial(f, LOG), raw_fma(count, ln2[1], correction))
    return raw_fma(count, ln2[0], f + tail)


def natural_log(x: Any) -> Any:
    if not _has_finite_log(x):
        return _edge(x)
    f, exponent = _reduced(x)
    return _assembled(f, exponent, type(x)(0))


def log2(x: Any) -> Any:
    if not _has_finite_log(x):
        return _edge(x)
    f, exponent = _reduced(x)
    return raw_fma(raw_fma(f * f, polynomial(f, LOG), f), _LOG2_E, type(x)(exponent))


def log1p_plus(x: Any, doublings: i32) -> Any:
    """`log((1 + x) * 2**doublings)`."""
    total = 1 + x
    if not _has_finite_log(total):
        return _edge(total)
    f, exponent = _reduced(total)
    lost = raw_divide(x - (total - 1), total) if (exponent != 0) & (exponent < 60) else 0.0
    return _assembled(x if exponent == 0 else f, exponent + doublings, lost)


def log1p(x: Any) -> Any:
    return x if abs(x) < 2.0**-60 else log1p_plus(x, 0)


def double_word_log(x: Any) -> Any:
    """Of an ordinary `abs(x)`, to about 11 bits more than a float holds. It is 2 atanh(f / (2 + f))."""
    f, exponent = _reduced(x)
    divisor, divisor_low = ordered_sum(type(x)(2), f)
    inverse = reciprocal(divisor)
    s = f * inverse
    s_low = raw_fma(-s, divisor_low, residual(f, s, divisor)) * inverse
    square, square_low = exact_product(s, s)
    square_low = raw_fma(s + s, s_low, square_low)
    two_thirds = for_width(x, TWO_THIRDS)
    series, series_low = ordered_sum(two_thirds[0], square * polynomial(square, ATANH))
    tail = multiply(multiply((square, square_low), (s, s_low)), (series, series_low + two_thirds[1]))
    count, ln2 = type(x)(exponent), for_width(x, LN2_PARTS)
    near_one, near_one_low = ordered_sum(s + s, tail[0])
    high, low = ordered_sum(count * ln2[0], near_one)
    return ordered_sum(high, raw_fma(count, ln2[1], low + (near_one_low + raw_fma(s_low, 2.0, tail[1]))))


def log10(x: Any) -> Any:
    """In double words, so that powers of ten give whole numbers."""
    return rounded(multiply(double_word_log(x), for_width(x, LOG10_E))) if _has_finite_log(x) else _edge(x)


def _size_of_log(x: Any) -> Any:
    """The logarithm if it is zero or not finite, and otherwise a number of its sign."""
    return x - 1 if _has_finite_log(x) else _edge(x)


def log(x: Any, base: Any = None) -> Any:
    if base is None:
        return natural_log(x)
    if _has_finite_log(x) & _has_finite_log(base) & (x != 1) & (base != 1):
        return rounded(double_word_quotient(double_word_log(x), double_word_log(base)))
    return _size_of_log(x) / _size_of_log(base)
