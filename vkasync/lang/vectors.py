"""Vectors of f32s. These bodies serve the host, and round at the same steps as `frontend.vectors`."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from vkasync.lang.scalars import Type, normalise
from vkasync.lang.types import f32

_Operand = tuple[float, ...] | float
_V = TypeVar("_V", bound="Vector")


def _component(value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(f"a vector's component must be a number, not {type(value).__name__}")
    return normalise(Type.F32, value if isinstance(value, int) else float(value))


class Vector(tuple[float, ...]):
    __slots__ = ()
    __array_priority__ = -1.0  # NumPy's scalars leave `scalar * vector` to the vector, and its arrays do not

    def __new__(cls, *parts: _Operand, **named: float) -> Self:
        fields: tuple[str, ...] = cls._fields  # type: ignore[attr-defined]
        given = [each for part in parts for each in (part if isinstance(part, tuple) else (part,))]
        if not named and len(parts) <= 1 and not any(isinstance(part, tuple) for part in parts):
            given = (given or [0.0]) * len(fields)
        given += [named.pop(name) for name in fields[len(given) :] if name in named]
        if named or len(given) != len(fields):
            raise TypeError(f"a {cls.__name__} takes {len(fields)} components, or one number for all")
        return tuple.__new__(cls, map(_component, given))

    if not TYPE_CHECKING:

        @classmethod
        def _make(cls, components: Iterable[float]) -> Self:
            return cls(tuple(components))

    def __add__(self, other: _Operand) -> Self:  # type: ignore[override]
        return _apply(operator.add, self, self, other)

    def __radd__(self, other: _Operand) -> Self:
        return _apply(operator.add, self, other, self)

    def __sub__(self, other: _Operand) -> Self:
        return _apply(operator.sub, self, self, other)

    def __rsub__(self, other: _Operand) -> Self:
        return _apply(operator.sub, self, other, self)

    def __mul__(self, other: _Operand) -> Self:  # type: ignore[override]
        return _apply(operator.mul, self, self, other)

    def __rmul__(self, other: _Operand) -> Self:  # type: ignore[override]
        return _apply(operator.mul, self, other, self)

    def __truediv__(self, other: _Operand) -> Self:
        return _apply(operator.truediv, self, self, other)

    def __rtruediv__(self, other: _Operand) -> Self:
        return _apply(operator.truediv, self, other, self)

    def __floordiv__(self, other: _Operand) -> Self:
        return _apply(operator.floordiv, self, self, other)

    def __rfloordiv__(self, other: _Operand) -> Self:
        return _apply(operator.floordiv, self, other, self)

    def __mod__(self, other: _Operand) -> Self:
        return _apply(operator.mod, self, self, other)

    def __rmod__(self, other: _Operand) -> Self:
        return _apply(operator.mod, self, other, self)

    def __pow__(self, other: _Operand) -> Self:
        return _apply(operator.pow, self, self, other)

    def __rpow__(self, other: _Operand) -> Self:
        return _apply(operator.pow, self, other, self)

    def __neg__(self) -> Self:
        return _apply(operator.neg, self, self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return _apply(operator.abs, self, self)


def _apply(function: Callable[..., Any], like: _V, *operands: _Operand) -> _V:
    if not all(isinstance(each, tuple | numbers.Real) for each in operands):
        return NotImplemented  # type: ignore[no-any-return]
    cls = type(like)
    with np.errstate(all="ignore"):
        return cls(*function(*(np.array(cls(each), np.float32) for each in operands)))


class _Two(NamedTuple):
    x: f32
    y: f32


class _Three(NamedTuple):
    x: f32
    y: f32
    z: f32


class _Four(NamedTuple):
    x: f32
    y: f32
    z: f32
    w: f32


class vec2(Vector, _Two):
    """Two f32s. Arithmetic works on each component, and a number stands for all of them."""

    __slots__ = ()
    __module__ = "vkasync"


class vec3(Vector, _Three):
    """Three f32s, as `vec2`."""

    __slots__ = ()
    __module__ = "vkasync"


class vec4(Vector, _Four):
    """Four f32s, as `vec2`."""

    __slots__ = ()
    __module__ = "vkasync"


VECTORS: dict[int, type[Vector]] = {2: vec2, 3: vec3, 4: vec4}


def _require(cls: type, name: str, *vectors: object) -> None:
    if not all(isinstance(each, cls) and type(each) is type(vectors[0]) for each in vectors):
        wanted = "vectors of one size" if cls is Vector else f"{cls.__name__}s"
        given = " and ".join(type(each).__name__ for each in vectors)
        raise TypeError(f"va.{name} takes {wanted}, not {given}")


def dot(a: _V, b: _V) -> float:
    """The sum of the components' products, added from the left."""
    _require(Vector, "dot", a, b)
    return functools.reduce(lambda total, product: normalise(Type.F32, total + product), a * b)


def cross(a: vec3, b: vec3) -> vec3:
    """The cross product, by the right-hand rule."""
    _require(vec3, "cross", a, b)
    return vec3(a.y, a.z, a.x) * (b.z, b.x, b.y) - vec3(a.z, a.x, a.y) * (b.y, b.z, b.x)


def length(v: Vector) -> float:
    """The square root of `dot(v, v)`."""
    _require(Vector, "length", v)
    return float(np.sqrt(np.float32(dot(v, v))))


def normalize(v: _V) -> _V:
    """`v / length(v)`, which is NaN for the zero vector."""
    _require(Vector, "normalize", v)
    return v / length(v)
