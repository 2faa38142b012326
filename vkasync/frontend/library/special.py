"""The error and gamma functions."""

import math
from typing import Any

from vkasync.frontend.intrinsics import bits_of, raw_floor, raw_fma, raw_round
from vkasync.frontend.library.coefficients import (
    ERF,
    ERFC,
    LGAMMA_NEAR_1,
    LGAMMA_NEAR_2,
    LOG_SQRT_TAU,
    SIN_PI,
    STIRLING,
)
from vkasync.frontend.library.division import divide, double_word_quotient, quotient
from vkasync.frontend.library.double_word import (
    add,
    exact_product,
    exact_sum,
    multiply,
    negate,
    ordered_sum,
    polynomial,
    times,
)
from vkasync.frontend.library.exponentials import double_word_exp
from vkasync.frontend.library.logarithms import double_word_log, natural_log
from vkasync.frontend.library.representation import copysign, for_width, times_sign

_STIRLING_FROM = 8


def _is_tiny(x: Any) -> bool:
    """Then the first term of a series is enough."""
    return abs(x) < (2.0**-28 if bits_of(x) == 32 else 2.0**-56)


def _small_erf(x: Any) -> Any:
    excess = polynomial(x * x, ERF)
    return x * (1 + excess) if _is_tiny(x) else raw_fma(x, excess, x)  # whose product might be flushed


def _tail(size: Any) -> Any:
    """`erfc` from a half on."""
    x = min(size, 28)  # it has underflowed by then
    scaled = quotient(polynomial(quotient(x - 2, x + 2), ERFC), x + 0.5)
    return double_word_exp(exact_product(x, -x)) * scaled


def erf(x: Any) -> Any:
    return copysign(_small_erf(x) if abs(x) < 1 else 1 - _tail(abs(x)), x)


def erfc(x: Any) -> Any:
    if abs(x) < 0.5:
        return 1 - _small_erf(x)
    tail = _tail(abs(x))
    return 2 - tail if x < 0 else tail


def _log_of_pair(x: Any) -> Any:
    high, low = double_word_log(x[0])
    return high, low + quotient(x[1], x[0])


def _stirling(z: Any) -> Any:
    """`lgamma` of a pair that is large enough, as a pair."""
    zero, inverse = type(z[0])(0), quotient(type(z[0])(1), z[0])
    main = add(multiply(add(z, (zero - 0.5, zero)), _log_of_pair(z)), negate(z))
    constant = for_width(zero, LOG_SQRT_TAU)
    rest, rest_low = ordered_sum(constant[0], inverse * polynomial(inverse * inverse, STIRLING))
    return add(main, (rest, rest_low + constant[1]))


def _sine_over_pi(size: Any) -> Any:
    """`abs(sin(pi * size)) / pi`, as a pair."""
    r = abs(size - raw_round(size))
    return ordered_sum(r, r * (r * r) * polynomial(r * r, SIN_PI))


def _log_gamma(x: Any) -> Any:
    """As a pair, for `x` that is neither tiny, huge nor a pole.

    A small argument is raised by gamma(x + 1) = x gamma(x), and a negative one reflected by
    gamma(-x) gamma(x) = -pi / (x sin(pi x)).
    """
    size, steps, product = abs(x), type(x)(0), (type(x)(1), type(x)(0))
    for _ in range(_STIRLING_FROM):
        if size + steps < _STIRLING_FROM:
            product = multiply(product, exact_sum(size, steps))
            steps += 1
    raised = _stirling(exact_sum(size, steps))
    if x < 0:
        product = double_word_quotient(product, times(_sine_over_pi(size), size))
    difference = add(raised, negate(_log_of_pair(product)))
    return negate(difference) if x < 0 else difference


def gamma(x: Any) -> Any:
    if _is_tiny(x):
        return divide(type(x)(1), x)
    if (x < 0) & (raw_floor(x) == x):
        return type(x)(math.nan)
    size = double_word_exp(_log_gamma(min(x, 200)))  # it has overflowed by then
    half = 0.5 * raw_floor(x)
    return times_sign(size, x) if raw_floor(half) != half else size


def lgamma(x: Any) -> Any:
    if (x <= 0) & (raw_floor(x) == x):
        return type(x)(math.inf)
    if _is_tiny(x) | (x > 2.0**56):
        logarithm = natural_log(abs(x))
        return -logarithm if x < 1 else x * (logarithm - 1)
    # The general way is precise only next to 1, which is too little where the result passes through zero.
    if abs(x - 1) < 0.125:
        return type(x)(0) if x == 1 else (x - 1) * polynomial(x - 1, LGAMMA_NEAR_1)
    if abs(x - 2) < 0.125:
        return (x - 2) * polynomial(x - 2, LGAMMA_NEAR_2)
    return _log_gamma(x)[0]
