"""Inverse sine, cosine and tangent. Each is some eighths of a turn and a polynomial in a number up to a half."""

import math
from typing import Any

from vkasync.frontend.intrinsics import raw_fma
from vkasync.frontend.library.coefficients import ASIN, ATAN, QUARTER_PI_PARTS
from vkasync.frontend.library.division import divide, quotient, root
from vkasync.frontend.library.double_word import polynomial
from vkasync.frontend.library.representation import copysign, for_width, sign_bit


def _odd_series(x: Any, rows: Any) -> Any:
    square = x * x
    return raw_fma(x * square, polynomial(square, rows), x)


def _plus_eighths(angle: Any, eighths: Any) -> Any:
    high, low = for_width(angle, QUARTER_PI_PARTS)
    return raw_fma(type(angle)(eighths), high, raw_fma(type(angle)(eighths), low, angle))


def _half_angle_sine(size: Any) -> Any:
    """Of the angle whose cosine is `size`."""
    if size < 1:
        return root(0.5 - 0.5 * size)
    return type(size)(0) if size == 1 else type(size)(math.nan)


def asin(x: Any) -> Any:
    size = abs(x)
    angle = _odd_series(size if size <= 0.5 else _half_angle_sine(size), ASIN)
    return copysign(angle if size <= 0.5 else _plus_eighths(-2 * angle, 2), x)


def acos(x: Any) -> Any:
    size = abs(x)
    angle = _odd_series(x if size <= 0.5 else _half_angle_sine(size), ASIN)
    if size <= 0.5:
        return _plus_eighths(-angle, 2)
    return _plus_eighths(-2 * angle, 4) if x < 0 else 2 * angle


def _first_octant(rise: Any, run: Any) -> Any:
    """`atan(rise / run)` for `rise <= run`, as an angle and the eighths of a turn to add to it."""
    is_steep = rise > 0.5 * run
    top, bottom = (rise - run, rise + run) if is_steep else (rise, run)
    return _odd_series(rise if rise < 2.0**-60 else quotient(top, bottom), ATAN), type(rise)(is_steep)


def atan(x: Any) -> Any:
    size = min(abs(x), 2.0**60)
    angle, eighths = _first_octant(min(size, 1), max(size, 1))
    return copysign(_plus_eighths(-angle, 2 - eighths) if size > 1 else _plus_eighths(angle, eighths), x)


def atan2(y: Any, x: Any) -> Any:
    is_steep = abs(y) > abs(x)
    rise, run = (abs(x), abs(y)) if is_steep else (abs(y), abs(x))
    slope = type(x)(rise != 0) if rise == run else divide(rise, run)  # two zeros or infinities have a slope
    angle, eighths = _first_octant(slope, type(x)(1))
    if is_steep:
        angle, eighths = -angle, 2 - eighths
    if sign_bit(x):
        angle, eighths = -angle, 4 - eighths
    return copysign(_plus_eighths(angle, eighths), y)
