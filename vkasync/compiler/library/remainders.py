"""Exact remainders of floats."""

import math
from typing import Any

from vkasync.compiler.intrinsics import bits_of, is_known, raw_divide, raw_round, raw_trunc
from vkasync.compiler.library.division import is_moderate, reciprocal
from vkasync.compiler.library.double_word import residual
from vkasync.compiler.library.representation import (
    copysign,
    decompose,
    fraction_bits,
    is_ordinary,
    ldexp,
    power_of_two,
    times_sign,
)


def _step_bits(x: Any) -> Any:
    """A quotient of this many bits, from an inexact reciprocal, is still right to within a half."""
    return fraction_bits(x) - 3


def _reduce(a: Any, b: Any, inverse: Any) -> Any:
    """`a` less a multiple of `b`. The result is smaller than `b`, so it is exact."""
    return residual(a, raw_round(a * inverse), b)


def _long_division(a: Any, b: Any) -> Any:
    (rest, exponent), (divisor, divisor_exponent) = decompose(a, 1.0), decompose(b, 1.0)
    inverse, gap = reciprocal(divisor), exponent - divisor_exponent
    for _ in range(15 if bits_of(a) == 32 else 44):  # enough for the widest gap
        step = min(gap, _step_bits(a) - 1)
        rest = _reduce(rest * power_of_two(a, step), divisor, inverse)
        gap -= step
        if gap == 0:
            break
    return ldexp(rest + divisor if rest < 0 else rest, divisor_exponent)


def fmod(x: Any, y: Any) -> Any:
    a, b = abs(x), abs(y)
    if is_known(b) and 1 <= b <= 2.0**62 and decompose(b, 1.0)[0] == 1:
        return copysign(a - raw_trunc(a * raw_divide(1.0, b)) * b, x)
    if a < b:
        return x
    if is_moderate(b) & (a < b * power_of_two(b, _step_bits(b))):
        rest = _reduce(a, b, reciprocal(b))
        return copysign(rest + b if rest < 0 else rest, x)
    if (a < math.inf) & is_ordinary(b):
        return copysign(_long_division(a, b), x)
    return type(x)(math.nan)


def remainder(x: Any, y: Any) -> Any:
    b = abs(y)
    rest = fmod(abs(x), b + b)  # what is taken away is an even multiple
    if rest + rest > b:
        rest -= b
        if rest + rest >= b:
            rest -= b
    return times_sign(rest, x)
