"""Powers of floats."""

import math
from typing import Any

from vkasync.frontend.intrinsics import is_known, raw_floor, raw_fma
from vkasync.frontend.library.coefficients import TWO_THIRDS
from vkasync.frontend.library.division import divide, sqrt
from vkasync.frontend.library.double_word import multiply, times
from vkasync.frontend.library.exponentials import double_word_exp
from vkasync.frontend.library.logarithms import double_word_log
from vkasync.frontend.library.representation import (
    as_compared,
    for_width,
    frexp,
    is_ordinary,
    scale,
    times_sign,
)


def _power_of_size(size: Any, y: Any) -> Any:
    if is_ordinary(size) & (abs(y) < 2.0**80):
        return double_word_exp(times(double_word_log(size), y))
    if (size == 1) | (y == 0):
        return type(y)(1)
    if (size != size) | (y != y):
        return size + y
    return type(y)(math.inf) if (size > 1) == (y > 0) else type(y)(0)


def power(x: Any, y: Any) -> Any:
    """As C's `pow`: a negative base with a fractional exponent gives NaN."""
    if is_known(y):
        if y == 1:
            return x
        if y == 2:
            return x * x
        if y == -1:
            return divide(type(x)(1), x)
        if y == 0.5:
            return abs(x if x == -math.inf else sqrt(x))
    result = _power_of_size(abs(x), y)
    if raw_floor(y) != y:
        return type(x)(math.nan) if (x < 0) & (x > -math.inf) else result
    return times_sign(result, x) if raw_floor(0.5 * y) != 0.5 * y else result


def cbrt(x: Any) -> Any:
    if not is_ordinary(x):
        return as_compared(x)
    high, low = multiply(double_word_log(x), for_width(x, TWO_THIRDS))
    return times_sign(double_word_exp((0.5 * high, 0.5 * low)), x)


def hypot(*coordinates: Any) -> Any:
    """Scales by a power of two, so that no square overflows or underflows."""
    largest = total = type(coordinates[0])(0)
    for each in coordinates:
        largest = max(largest, abs(each))  # this passes over a NaN, which an infinity outranks
    if largest == math.inf:
        return largest
    exponent = frexp(largest)[1]
    for each in coordinates:
        scaled = scale(each, -exponent)
        total = raw_fma(scaled, scaled, total)
    return scale(sqrt(total), exponent)
