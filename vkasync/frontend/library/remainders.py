"""Exact remainders of floats."""

import math
from typing import Any

from vkasync.frontend.intrinsics import bits_of, is_known, raw_divide, raw_round, raw_trunc
from vkasync.frontend.library.division import is_moderate, reciprocal
from vkasync.frontend.library.double_word import residual
from vkasync.frontend.library.representation import (
    as_compared,
    copysign,
    decompose,
    fraction_bits,
    is_ordinary,
    power_of_two,
    scale,
    times_sign,
)
from vkasync.lang.types import i32, u32


def _step_bits(x: Any) -> Any:
    """A quotient of this many bits, from an inexact reciprocal, is still right to within a half."""
    return fraction_bits(x) - 3


def _reduce(a: Any, b: Any, inverse: Any) -> Any:
    """`a` less a multiple of `b`. The result is smaller than `b`, so it is exact."""
    return residual(a, raw_round(a * inverse), b)


def _long_division(a: Any, b: Any) -> Any:
    (rest, exponent), (divisor, divisor_exponent) = decompose(a, 1.0), decompose(b, 1.0)
    inverse, step = reciprocal(divisor), _step_bits(a) - 1
    steps, odd_bits = divmod(u32(exponent - divisor_exponent), u32(step))
    rest *= power_of_two(a, i32(odd_bits))
    factor = power_of_two(a, step)
    # Enough rounds for the widest gap, with a body so short that the loop needs no preemption.
    for done in range(15 if bits_of(a) == 32 else 44):
        rest = _reduce(rest, divisor, inverse)
        if done == i32(steps):
            break
        rest *= factor
    return scale(rest + divisor if rest < 0 else rest, divisor_exponent)


def fmod(x: Any, y: Any) -> Any:
    a, b = abs(as_compared(x)), abs(y)
    if is_known(b) and 1 <= b <= 2.0**62 and decompose(b, 1.0)[0] == 1:
        return copysign(a - raw_trunc(a * raw_divide(1.0, b)) * b, x)
    if a < b:
        return copysign(a, x)
    if is_moderate(b) & (a < b * power_of_two(b, _step_bits(b))):
        rest = _reduce(a, b, reciprocal(b))
        return copysign(rest + b if rest < 0 else rest, x)
    if (a < math.inf) & is_ordinary(b):
        return copysign(_long_division(a, b), x)
    return type(x)(math.nan)


def remainder(x: Any, y: Any) -> Any:
    b = abs(as_compared(y))
    rest = fmod(abs(x), b + b)  # what is taken away is an even multiple
    if rest + rest > b:
        rest -= b
        if rest + rest >= b:
            rest -= b
    return times_sign(rest, x)
