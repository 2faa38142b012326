"""Float operators and conversions."""

import math
from typing import Any

from vkasync._types import u32, u64
from vkasync.compiler.intrinsics import bits_of, convert, raw_divide, raw_floor, raw_trunc, require


def divide(a: Any, b: Any) -> Any:
    return raw_divide(a, b)


def to_integer(to: Any, x: Any) -> Any:
    """Truncates and wraps. Every step before the conversion is exact."""
    require(x == x, ValueError, "cannot convert float NaN to integer")
    require(abs(x) != math.inf, OverflowError, "cannot convert float infinity to integer")
    whole = raw_trunc(abs(x)) if abs(x) < math.inf else 0.0
    period = 2.0 ** bits_of(to(0))
    low = convert(u32 if bits_of(to(0)) == 32 else u64, whole - raw_floor(whole * (1 / period)) * period)
    return to(-low if x < 0 else low)
