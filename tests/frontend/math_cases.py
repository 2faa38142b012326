"""Each float function with its reference, its error bound and the arguments that are hard for it."""

import ctypes
import ctypes.util
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

import vkasync as va
from vkasync.frontend.library.fused import fma
from vkasync.frontend.library.representation import as_compared

WIDE = np.longdouble
EXACT = 0


class Case(NamedTuple):
    function: Callable
    reference: Callable  # takes arrays of `WIDE`, or of the type under test if the bound is `EXACT`
    bound: float  # in ulp
    arguments: Callable  # from a `Draw`, a list of arrays for each argument
    arity: int = 1


class Draw:
    """Arrays of `count` random floats."""

    def __init__(self, dtype, count, seed):
        self.limits, self.count, self.random = np.finfo(dtype), count, np.random.default_rng(seed)
        self.dtype, self.log_max = dtype, math.log(self.limits.max)

    def between(self, low, high):
        return self.random.uniform(low, high, self.count).astype(self.dtype)

    def whole(self, low, high):
        return np.floor(self.between(low, high))

    def sized(self, low, high):
        """Of either sign, with exponents from `low` up to `high`."""
        signs = self.random.choice([-1, 1], self.count)
        exponents = self.random.integers(low, high, self.count)
        return np.ldexp(signs * self.random.uniform(1, 1.9999999, self.count), exponents).astype(self.dtype)

    def anywhere(self):
        return self.sized(self.limits.minexp - self.limits.nmant, self.limits.maxexp)

    def least(self):
        return self.sized(self.limits.minexp + 1, self.limits.minexp + 8)

    def near(self, centre):
        return (centre + self.sized(-self.limits.nmant, 0)).astype(self.dtype)

    def nearly_powers_of_two(self):
        """Where the estimate of a quotient or root is most often rounded wrongly."""
        return np.ldexp(1 + self.whole(-8, 8) * self.limits.epsneg, self.whole(-4, 4).astype(int))

    def edges(self):
        most, tiny = self.limits.max, self.limits.tiny
        sizes = [0, 1, 2, 3, 0.5, 2.5, 120, np.inf, most, 4 * tiny, self.limits.smallest_subnormal]
        return np.array([np.nan, *sizes, *(-float(each) for each in sizes)], self.dtype)


def ranges(*limits, near=None):
    def arguments(draw):
        close = [] if near is None else [draw.near(centre) for centre in near]
        spans = [draw.between(*each) for each in limits]
        return [[draw.anywhere(), draw.least(), draw.sized(-32, 32), *spans, *close]]

    return arguments


def exponents(draw):
    return ranges((-2, 2), (-25, 25), (-1.2 * draw.log_max, 1.5 * draw.log_max))(draw)


def angles(draw):
    quarters = [draw.whole(1, most).astype(WIDE) * np.arccos(WIDE(0)) for most in (4200, 1.1e6)]
    # The floats that lie nearest of all to a multiple of pi / 2.
    worst = [16367173 * 2.0**72] if draw.dtype == np.float32 else [6381956970095103 * 2.0**797]
    return [[*ranges((-7, 7), (0, 7000), (0, 2e6))(draw)[0], *quarters, np.array(worst)]]


def pairs(draw):
    makers = [
        draw.anywhere,
        draw.nearly_powers_of_two,
        lambda: draw.sized(-30, 30),
        lambda: draw.between(-4, 4),
    ]
    makers.append(lambda: draw.whole(-100, 100))
    x, y = ([make() for make in makers] for _ in "xy")
    return [*x, draw.sized(-64, -40)], [*y, draw.sized(40, 64)]  # quotients whose last bits are subnormal


def bases_and_exponents(draw):
    """Results of every size, also from bases that are close to 1."""
    bases = [abs(draw.anywhere()), draw.between(0.5, 2), draw.near(1)]
    powers = [draw.between(-draw.log_max, draw.log_max) / np.log(each) for each in bases]
    x, y = pairs(draw)
    return [*bases, draw.between(-9, 9), *x], [*powers, draw.whole(-30, 30), *y]


def numbers_and_digits(draw):
    anywhere = draw.anywhere()
    significant = draw.whole(-1, draw.limits.precision + 3) - np.floor(np.log10(abs(anywhere)))
    numbers = [anywhere, draw.whole(-9999, 9999) / 1000, draw.whole(-999, 999) / 8, 5 * draw.whole(0, 999)]
    return numbers, [significant, draw.whole(1, 4), draw.whole(0, 3), draw.whole(-4, 0)]


class _LongDouble(ctypes.c_longdouble):
    """ctypes leaves a subclass as it is, where it would round the class itself to a Python float."""


@cache
def _c_function(name):
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), name)
    function.argtypes, function.restype = [ctypes.c_longdouble], _LongDouble
    return function


def from_c(name):
    """For what NumPy lacks."""
    return lambda xs: np.frombuffer(b"".join(bytes(_c_function(name)(float(x))) for x in xs), WIDE)


def from_python(function, otherwise):
    def one(*numbers):
        try:
            return function(*map(float, numbers))
        except (ValueError, OverflowError):
            return otherwise(*numbers)

    return lambda *arrays: np.array(list(map(one, *arrays))).astype(arrays[0].dtype)


def _nearest(exact, dtype):
    """A fraction rounded once."""
    guess = dtype(float(exact))
    if np.isinf(guess):
        return guess
    around = [each for each in (guess, *np.nextafter(guess, dtype([-np.inf, np.inf]))) if np.isfinite(each)]
    return min(around, key=lambda each: abs(Fraction(float(each)) - exact))


def _fused(x, y):
    def one(a, b):
        if not (np.isfinite(a * b) and a * b != 0):
            return WIDE(a) * WIDE(b) + WIDE(_addend(a, b))
        exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(_addend(a, b)))
        return _nearest(exact, x.dtype.type) if abs(exact) < 2**1023 else a * b + _addend(a, b)

    return np.array(list(map(one, x, y)), x.dtype)


def _addend(x, y):
    return -(x * y) if x > 0 else y


def _fma(x, y):
    a, b = as_compared(x), as_compared(y)  # so that the addend reads a subnormal as the product does
    return fma(a, b, _addend(a, b))


def _ulp(x):
    below_top = np.minimum(abs(x), np.finfo(x.dtype).max / 1.5)
    return np.where(np.isfinite(x), np.spacing(below_top), abs(x))


def _count(y):
    return int(y) if abs(y) < 5000 else 5000


def _counts(y):
    return np.array(list(map(_count, y)))


def _round(x, y):
    return round(x, _count(y))


def binary(function, reference, bound, arguments=pairs):
    return Case(function, reference, bound, arguments, 2)


def _roots(draw):
    return [[*ranges((0, 4))(draw)[0], abs(draw.anywhere()), draw.nearly_powers_of_two()]]


def _gammas(draw):
    (spans,) = ranges((0, 3), (-10, 10), (-36, 36), (-180, 180), near=(1, 2, -3))(draw)
    return [[*spans, draw.sized(-64, -24)]]


_UNIT, _POSITIVE = ranges((-1, 1), near=(1, -1, 0.5)), ranges((0, 4), (0, 100), near=(1,))
_PLAIN, _ERRORS = ranges((-4, 4), (-25, 25)), ranges((-1, 1), (-6, 6), (0, 10), (0, 28))

# A name's first word is its entry in docs/math.md.
CASES = {
    "/": binary(lambda x, y: x / y, operator.truediv, 0.5),
    "/ by a constant": Case(lambda x: x / 3, lambda x: x / 3, 0.5, _PLAIN),
    "%": binary(lambda x, y: x % y, operator.mod, EXACT),
    "% by a power of two": Case(lambda x: x % 2.0, lambda x: x % 2, EXACT, _PLAIN),
    "//": binary(lambda x, y: x // y, operator.floordiv, EXACT),
    "**": binary(lambda x, y: x**y, np.power, 1.5, bases_and_exponents),
    "** a half": Case(lambda x: x**0.5, lambda x: np.power(x, np.full_like(x, 0.5)), 1.5, _PLAIN),
    "** minus one": Case(lambda x: x**-1, lambda x: 1 / x, 1.5, _PLAIN),
    "round": binary(_round, from_python(_round, lambda x, y: x * np.inf), EXACT, numbers_and_digits),
    "sqrt": Case(math.sqrt, np.sqrt, 0.5, _roots),
    "cbrt": Case(math.cbrt, np.cbrt, 1, _PLAIN),
    "hypot": binary(math.hypot, np.hypot, 1.5),
    "exp": Case(math.exp, np.exp, 1.5, exponents),
    "exp2": Case(math.exp2, np.exp2, 1.5, exponents),
    "expm1": Case(math.expm1, np.expm1, 2.5, exponents),
    "log": Case(math.log, np.log, 1.5, _POSITIVE),
    "log with a base": binary(math.log, lambda x, y: np.log(x) / np.log(y), 1.5),
    "log2": Case(math.log2, np.log2, 2.5, _POSITIVE),
    "log10": Case(math.log10, np.log10, 1, _POSITIVE),
    "log1p": Case(math.log1p, np.log1p, 1.5, _UNIT),
    "sin": Case(math.sin, np.sin, 3, angles),
    "cos": Case(math.cos, np.cos, 3, angles),
    "tan": Case(math.tan, np.tan, 5, angles),
    "asin": Case(math.asin, np.arcsin, 3, _UNIT),
    "acos": Case(math.acos, np.arccos, 1.5, _UNIT),
    "atan": Case(math.atan, np.arctan, 2.5, ranges((-4, 4), near=(0.5, 1, 2))),
    "atan2": binary(math.atan2, np.arctan2, 3),
    "sinh": Case(math.sinh, np.sinh, 3, exponents),
    "cosh": Case(math.cosh, np.cosh, 2, exponents),
    "tanh": Case(math.tanh, np.tanh, 3, exponents),
    "asinh": Case(math.asinh, np.arcsinh, 3, _PLAIN),
    "acosh": Case(math.acosh, np.arccosh, 3, _POSITIVE),
    "atanh": Case(math.atanh, np.arctanh, 3, _UNIT),
    "erf": Case(math.erf, from_c("erfl"), 2, _ERRORS),
    "erfc": Case(math.erfc, from_c("erfcl"), 5, _ERRORS),
    "gamma": Case(math.gamma, from_c("tgammal"), 2.5, _gammas),
    "lgamma": Case(math.lgamma, from_c("lgammal"), 2.5, _gammas),
    "degrees": Case(math.degrees, np.degrees, 1.5, _PLAIN),
    "radians": Case(math.radians, np.radians, 1.5, _PLAIN),
    "fmod": binary(math.fmod, np.fmod, EXACT),
    "remainder": binary(math.remainder, from_python(math.remainder, lambda x, y: np.nan), EXACT),
    "fma": binary(_fma, _fused, EXACT),
    "fabs": Case(math.fabs, np.fabs, EXACT, _PLAIN),
    "copysign": binary(math.copysign, np.copysign, EXACT),
    "nextafter": binary(math.nextafter, np.nextafter, EXACT),
    "ulp": Case(math.ulp, _ulp, EXACT, _PLAIN),
    "modf fraction": Case(lambda x: math.modf(x)[0], lambda x: np.modf(x)[0], EXACT, _PLAIN),
    "modf whole": Case(lambda x: math.modf(x)[1], lambda x: np.modf(x)[1], EXACT, _PLAIN),
    "frexp fraction": Case(lambda x: math.frexp(x)[0], lambda x: np.frexp(x)[0], EXACT, _PLAIN),
    "frexp exponent": Case(lambda x: math.frexp(x)[1], lambda x: np.frexp(x)[1], EXACT, _PLAIN),
    "ldexp": binary(lambda x, y: math.ldexp(x, _count(y)), lambda x, y: np.ldexp(x, _counts(y)), EXACT),
    "isnan": Case(math.isnan, np.isnan, EXACT, _PLAIN),
    "isinf": Case(math.isinf, np.isinf, EXACT, _PLAIN),
    "isfinite": Case(math.isfinite, np.isfinite, EXACT, _PLAIN),
    "va.f16": Case(
        lambda x: va.f16(va.f32(x)),
        lambda x: x.astype(np.float32).astype(np.float16),
        EXACT,
        lambda draw: [
            [draw.anywhere(), draw.sized(-26, 17), draw.whole(0, 9000), draw.between(65500, 65540)]
        ],
    ),
}

#: Arguments and a result, which must come out as the nearest float to it.
IDENTITIES = {
    "/": [(a * b, b, a) for a in range(1, 50, 3) for b in range(1, 50, 2)],
    "%": [(1e10, 3, 1), (-1, 3, 2)],
    "**": [(a, b, a**b) for a in range(-20, 21) for b in range(25) if abs(a) ** b < 2**24]
    + [(a * a, 0.5, a) for a in range(30)]
    + [(2, b, 2.0**b) for b in range(-126, 128)],
    "sqrt": [(a * a, a) for a in range(200)],
    "cbrt": [(a**3, a) for a in range(-200, 200)],
    "hypot": [(3, 4, 5), (5, 12, 13), (20, 21, 29)],
    "exp": [(0, 1)],
    "exp2": [(a, 2.0**a) for a in range(-126, 128)],
    "log": [(1, 0), (2, math.log(2))],
    "log with a base": [(a**b, a, b) for a in range(2, 20) for b in range(25) if a**b < 2**24],
    "log2": [(2.0**a, a) for a in range(-126, 128)],
    "log10": [(10.0**a, a) for a in range(-30, 31)],
    "sin": [(math.pi / 2, 1)],
    "cos": [(0, 1), (math.pi, -1)],
    "asin": [(1, math.pi / 2)],
    "acos": [(1, 0), (0, math.pi / 2), (-1, math.pi)],
    "atan": [(1, math.pi / 4), (math.inf, math.pi / 2)],
    "atan2": [(1, 1, math.pi / 4), (1, 0, math.pi / 2), (0, -1, math.pi)],
    "cosh": [(0, 1)],
    "tanh": [(120, 1), (-math.inf, -1)],
    "erf": [(10, 1)],
    "erfc": [(0, 1), (-10, 2)],
    "gamma": [(a + 1, math.factorial(a)) for a in range(14)],
    "degrees": [(math.pi, 180)],
    "radians": [(180, math.pi)],
}
