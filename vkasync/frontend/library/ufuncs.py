"""NumPy's functions of numbers that neither Python nor `math` has."""

from typing import Any


def sign(x: Any) -> Any:
    return type(x)(1) if x > 0 else type(x)(-1) if x < 0 else x if x != x else type(x)(0)


def fmin(a: Any, b: Any) -> Any:
    return b if b < a or a != a else a


def fmax(a: Any, b: Any) -> Any:
    return b if b > a or a != a else a
