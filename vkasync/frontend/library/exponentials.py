"""Exponentials. Each takes out a power of two and uses one polynomial for the rest."""

import math
from typing import Any

from vkasync.frontend.intrinsics import as_unsigned, bits_of, raw_exp2, raw_fma
from vkasync.frontend.library.coefficients import EXP, LN2_PARTS
from vkasync.frontend.library.double_word import exact_sum, ordered_sum, polynomial
from vkasync.frontend.library.representation import for_width, fraction_bits, power_of_two, scale
from vkasync.lang.types import f32, i32

_LN2, _LOG2_E = math.log(2), 1 / math.log(2)


def nearest_count(x: Any, factor: Any) -> Any:
    """A small `x * factor` rounded, as a float and as an i32. Unlike a conversion it is defined for NaN."""
    shift = 1.5 * power_of_two(x, fraction_bits(x))  # floats of this size have no fraction
    shifted = raw_fma(x, factor, shift)
    return shifted - shift, i32(as_unsigned(shifted) - as_unsigned(shift))


def _limited(x: Any) -> Any:
    """Beyond these limits every exponential overflows or underflows. A NaN passes."""
    limit = type(x)(160 if bits_of(x) == 32 else 1100)
    return min(max(x, -limit), limit)


def _near_zero(r: Any) -> Any:
    return raw_fma(r * r, polynomial(r, EXP), r)


def exp_parts(x: Any) -> Any:
    """`(p, n)` such that `exp(x)` is `(1 + p) * 2**n`."""
    limited, ln2 = _limited(x), for_width(x, LN2_PARTS)
    count, exponent = nearest_count(limited, type(x)(_LOG2_E))
    return _near_zero(raw_fma(count, -ln2[1], raw_fma(count, -ln2[0], limited))), exponent


def exp(x: Any) -> Any:
    excess, exponent = exp_parts(x)
    return scale(1 + excess, exponent)


def exp_for_half(x: f32) -> f32:
    """Within f16's range, Vulkan bounds the error by a hundredth of an f16's last place.

    It promises nothing for infinities and NaN. The conformance suite checks those on each device.
    """
    return raw_exp2(x * _LOG2_E)


def exp2(x: Any) -> Any:
    limited = _limited(x)
    count, exponent = nearest_count(limited, type(x)(1))
    return scale(1 + _near_zero((limited - count) * _LN2), exponent)


def expm1(x: Any) -> Any:
    excess, exponent = exp_parts(min(max(x, -40), 89 if bits_of(x) == 32 else 710))
    half = power_of_two(x, exponent - 1)  # the whole might overflow where the result does not
    return x if abs(x) < 2.0**-60 else 2 * raw_fma(half, excess, half - 0.5)


def double_word_exp(x: Any) -> Any:
    """Rounds only once that matters, so a result that a float can hold comes out exact."""
    limited, ln2 = _limited(x[0]), for_width(x[0], LN2_PARTS)
    count, exponent = nearest_count(limited, type(limited)(_LOG2_E))
    low = x[1] if limited == x[0] else 0.0
    r, r_low = exact_sum(raw_fma(count, -ln2[0], limited), raw_fma(count, -ln2[1], low))
    head, head_low = ordered_sum(type(r)(1), r)
    return scale(head + raw_fma(r * r, polynomial(r, EXP), raw_fma(r_low, head, head_low)), exponent)
