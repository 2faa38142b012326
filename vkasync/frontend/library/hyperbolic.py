"""Hyperbolic functions and their inverses, through `expm1` and `log1p` so that nothing cancels near zero."""

import math
from typing import Any

from vkasync.frontend.intrinsics import raw_fma
from vkasync.frontend.library.division import quotient, root
from vkasync.frontend.library.exponentials import exp_parts
from vkasync.frontend.library.logarithms import log1p_plus
from vkasync.frontend.library.representation import copysign, power_of_two, scale
from vkasync.lang.types import i32

_TINY = 2.0**-30  # below this, each odd function here rounds to its argument
_ONE_SIDED = 20  # above this, exp(-x) is lost beside exp(x)


def _less_one(excess: Any, exponent: i32) -> Any:
    whole = power_of_two(excess, exponent)
    return raw_fma(whole, excess, whole - 1)


def sinh(x: Any) -> Any:
    excess, exponent = exp_parts(abs(x))
    if abs(x) > _ONE_SIDED:
        return copysign(scale(1 + excess, exponent - 1), x)
    grown = _less_one(excess, exponent)
    return x if abs(x) < _TINY else copysign(0.5 * (grown + quotient(grown, grown + 1)), x)


def cosh(x: Any) -> Any:
    excess, exponent = exp_parts(abs(x))
    half = scale(1 + excess, exponent - 1)
    return half if abs(x) > _ONE_SIDED else half + quotient(type(x)(0.25), half)


def tanh(x: Any) -> Any:
    excess, exponent = exp_parts(2 * min(abs(x), _ONE_SIDED))
    grown = _less_one(excess, exponent)
    is_large = abs(x) > 1  # where the distance from 1 is what is known precisely
    ratio = quotient(type(x)(2) if is_large else grown, grown + 2)
    return x if abs(x) < _TINY else copysign(1 - ratio if is_large else ratio, x)


def asinh(x: Any) -> Any:
    size, is_huge = abs(x), abs(x) > 1 / _TINY
    if size < _TINY:
        return x
    square = size * size
    excess = size if is_huge else size + quotient(square, 1 + root(1 + square))
    return copysign(log1p_plus(excess - type(x)(is_huge), i32(is_huge)), x)


def acosh(x: Any) -> Any:
    if not x > 1:
        return type(x)(0) if x == 1 else type(x)(math.nan)
    above, is_huge = x - 1, x > 1 / _TINY
    return log1p_plus(above if is_huge else above + root(raw_fma(above, above, 2 * above)), i32(is_huge))


def atanh(x: Any) -> Any:
    size = abs(x)
    if not size < 1:
        return x * math.inf if size == 1 else type(x)(math.nan)
    return x if size < _TINY else copysign(0.5 * log1p_plus(quotient(2 * size, 1 - size), 0), x)
