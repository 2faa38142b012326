"""Vectors of f32s and f64s. These bodies serve the host, and round at the same steps as `frontend.vectors`."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeGuard, TypeVar, overload

import numpy as np

from vkasync.lang.scalars import Type, normalise
from vkasync.lang.types import Array, Array2, f32, f64

_Operand = tuple[Any, ...] | float
_Item = TypeVar("_Item", covariant=True)
_Number = TypeVar("_Number", bound=float)
_C = TypeVar("_C", bound="Components[Any]")
_V = TypeVar("_V", bound="Vector")

#: The vectors and matrices, by their shape and the type of their numbers.
CLASSES: dict[tuple[tuple[int, ...], Type], Any] = {}


class Components(tuple[_Item, ...], Generic[_Item]):
    """What vectors and matrices share: arithmetic on each component, which broadcasts as NumPy's does."""

    __slots__ = ()
    __array_priority__ = -1.0  # NumPy's scalars leave `scalar * vector` to the vector, and its arrays do not
    if TYPE_CHECKING:  # at run time, a struct's first annotations are taken for those of its fields
        _shape: ClassVar[tuple[int, ...]]
        _scalar: ClassVar[Type]

    def __init_subclass__(cls, scalar: Type | None = None, rank: int = 1) -> None:
        if scalar is not None:
            fields = cls._fields  # type: ignore[attr-defined]
            cls._shape, cls._scalar = (len(fields),) * rank, scalar
            CLASSES[cls._shape, scalar] = cls

    if not TYPE_CHECKING:

        @classmethod
        def _make(cls, items: Iterable[Any]) -> Self:
            return cls(tuple(items))

    def __add__(self, other: _Operand) -> Self:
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


def common_class(*classes: type[Components[Any]]) -> Any:
    """Of the result. A matrix wins over a vector, and f64 over f32."""
    widest = max((cls._scalar for cls in classes), key=lambda kind: kind.bits)
    first = max(classes, key=lambda cls: len(cls._shape))
    return first if first._scalar is widest else CLASSES[first._shape, widest]


def _apply(function: Callable[..., Any], like: _C, *operands: _Operand) -> _C:
    if not all(isinstance(each, tuple | numbers.Real) for each in operands):
        return NotImplemented  # type: ignore[no-any-return]
    cls = common_class(type(like), *(type(each) for each in operands if isinstance(each, Components)))
    row = CLASSES[cls._shape[-1:], cls._scalar]
    wholes = (
        cls if isinstance(each, tuple) and each and isinstance(each[0], tuple) else row for each in operands
    )
    with np.errstate(all="ignore"):
        arrays = (
            np.array(whole(each), cls._scalar.value) for whole, each in zip(wholes, operands, strict=True)
        )
        result: _C = cls(function(*arrays))
        return result


def _is_line(part: Any) -> TypeGuard[Iterable[Any]]:
    return isinstance(part, tuple) or np.ndim(part) == 1


class Vector(Components[float]):
    __slots__ = ()

    def __new__(cls, *parts: _Operand | Array[float], **named: float) -> Self:
        fields: tuple[str, ...] = cls._fields  # type: ignore[attr-defined]
        given: list[Any] = [each for part in parts for each in (part if _is_line(part) else (part,))]
        if not named and len(parts) <= 1 and not any(map(_is_line, parts)):
            given = (given or [0.0]) * len(fields)
        given += [named.pop(name) for name in fields[len(given) :] if name in named]
        if named or len(given) != len(fields):
            raise TypeError(f"a {cls.__name__} takes {len(fields)} components, or one number for all")
        return tuple.__new__(cls, map(cls._component, given))

    @classmethod
    def _component(cls, value: Any) -> float:
        if not isinstance(value, numbers.Real | np.bool_):
            raise TypeError(f"a vector's component must be a number, not {type(value).__name__}")
        return normalise(cls._scalar, value if isinstance(value, int) else float(value))

    def __matmul__(self, other: Vector) -> float:
        return dot(self, other) if isinstance(other, Vector) else NotImplemented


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


class _TwoDoubles(NamedTuple):
    x: f64
    y: f64


class _ThreeDoubles(NamedTuple):
    x: f64
    y: f64
    z: f64


class _FourDoubles(NamedTuple):
    x: f64
    y: f64
    z: f64
    w: f64


class vec2(Vector, _Two, scalar=Type.F32):
    """Two f32s. Arithmetic works on each component, and a number stands for all of them."""

    __slots__ = ()
    __module__ = "vkasync"


class vec3(Vector, _Three, scalar=Type.F32):
    """Three f32s, as `vec2`."""

    __slots__ = ()
    __module__ = "vkasync"


class vec4(Vector, _Four, scalar=Type.F32):
    """Four f32s, as `vec2`."""

    __slots__ = ()
    __module__ = "vkasync"


class vec2d(Vector, _TwoDoubles, scalar=Type.F64):
    """Two f64s, as `vec2`."""

    __slots__ = ()
    __module__ = "vkasync"


class vec3d(Vector, _ThreeDoubles, scalar=Type.F64):
    """Three f64s, as `vec2`."""

    __slots__ = ()
    __module__ = "vkasync"


class vec4d(Vector, _FourDoubles, scalar=Type.F64):
    """Four f64s, as `vec2`."""

    __slots__ = ()
    __module__ = "vkasync"


def _require(name: str, *vectors: Any, size: int | None = None) -> None:
    if not all(isinstance(each, Vector) and len(each) == (size or len(vectors[0])) for each in vectors):
        given = " and ".join(type(each).__name__ for each in vectors)
        raise TypeError(f"va.{name} takes {'vec3s' if size else 'vectors of one size'}, not {given}")


@overload
def dot(a: Vector, b: Vector) -> float: ...
@overload
def dot(a: Array[_Number], b: Array[_Number]) -> _Number: ...
@overload
def dot(a: Array[_Number] | Array2[_Number], b: Array[_Number] | Array2[_Number]) -> Any: ...
def dot(a: Any, b: Any) -> Any:
    """Of vectors, the sum of the components' products, added from the left. Of arrays, `a @ b`."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.asarray(a) @ np.asarray(b)
    _require("dot", a, b)
    products = a * b
    return functools.reduce(lambda total, product: normalise(products._scalar, total + product), products)


_Spatial = TypeVar("_Spatial", vec3, vec3d)


def cross(a: _Spatial, b: _Spatial) -> _Spatial:
    """The cross product, by the right-hand rule."""
    _require("cross", a, b, size=3)
    cls = common_class(type(a), type(b))
    result: _Spatial = cls(a.y, a.z, a.x) * (b.z, b.x, b.y) - cls(a.z, a.x, a.y) * (b.y, b.z, b.x)
    return result


def length(v: Vector) -> float:
    """The square root of `dot(v, v)`."""
    _require("length", v)
    return float(np.sqrt(np.array(dot(v, v), v._scalar.value)))


def normalize(v: _V) -> _V:
    """`v / length(v)`, which is NaN for the zero vector."""
    _require("normalize", v)
    return v / length(v)
