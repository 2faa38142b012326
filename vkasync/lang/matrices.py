"""Square matrices of two to four rows, which are vectors.

The formulas take rows of anything that has `+ - * /`. The host gives them NumPy's scalars and `frontend.matrices`
gives them numbers that emit code, so both round at the same steps.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, SupportsIndex, TypeVar, overload

import numpy as np

from vkasync.lang.scalars import Type
from vkasync.lang.types import Array, Array2
from vkasync.lang.vectors import (
    CLASSES,
    Components,
    Vector,
    common_class,
    vec2,
    vec2d,
    vec3,
    vec3d,
    vec4,
    vec4d,
)

Rows = Sequence[Sequence[Any]]
_Row = TypeVar("_Row", bound=Vector, covariant=True)
_V = TypeVar("_V", bound=Vector)
_M = TypeVar("_M", bound="Matrix[Vector]")


def product_of(a: Rows, b: Rows) -> Rows:
    """Each sum is added from the left."""
    columns = list(zip(*b, strict=True))
    return [
        [functools.reduce(operator.add, map(operator.mul, row, column)) for column in columns] for row in a
    ]


def _minors(rows: Rows) -> Callable[[tuple[int, ...], tuple[int, ...]], Any]:
    """Gives the determinant of some rows and columns, by expansion along the first of those rows."""

    @functools.cache
    def minor(kept: tuple[int, ...], columns: tuple[int, ...]) -> Any:
        if len(kept) == 1:
            return rows[kept[0]][columns[0]]
        total, *terms = (rows[kept[0]][each] * minor(kept[1:], _without(columns, each)) for each in columns)
        for index, term in enumerate(terms):
            total = total + term if index % 2 else total - term
        return total

    return minor


def _without(numbers: tuple[int, ...], dropped: int) -> tuple[int, ...]:
    return tuple(each for each in numbers if each != dropped)


def determinant_of(rows: Rows) -> Any:
    every = tuple(range(len(rows)))
    return _minors(rows)(every, every)


def inverse_of(rows: Rows, scale_of: Callable[[Sequence[Any]], Any], one: Any) -> Rows:
    """By cofactors. `scale_of` gives the power of two that brings a row's largest number to between 1 and 2.

    Without that, the determinant of a harmless matrix of very large or very small numbers would overflow or vanish.
    """
    scales, every = [scale_of(row) for row in rows], tuple(range(len(rows)))
    minor = _minors([[each * scale for each in row] for row, scale in zip(rows, scales, strict=True)])
    reciprocal = one / minor(every, every)
    signed = reciprocal, -reciprocal
    return [
        [minor(_without(every, j), _without(every, i)) * signed[(i + j) % 2] * scales[j] for j in every]
        for i in every
    ]


def _numbers(value: Components[Any], kind: Type) -> Any:
    return np.array(tuple(value), kind.value)


class Matrix(Components[_Row]):
    __slots__ = ()

    def __new__(cls, *rows: Sequence[Any] | Array[float] | Array2[float] | float) -> Self:
        size, row = cls._shape[0], CLASSES[cls._shape[1:], cls._scalar]
        given: Any = rows
        if not rows or (len(rows) == 1 and isinstance(rows[0], int | float) and rows[0] == 0):
            given = [row()] * size
        elif len(rows) == size * size:
            given = [rows[start : start + size] for start in range(0, len(rows), size)]
        elif len(rows) == 1 and hasattr(rows[0], "__len__"):
            given = rows[0]
        if len(given) != size or not all(hasattr(each, "__len__") for each in given):
            raise TypeError(f"a {cls.__name__} takes {size} rows, or their {size * size} numbers")
        return tuple.__new__(cls, (row(tuple(each)) for each in given))

    @classmethod
    def identity(cls) -> Self:
        return cls(np.eye(cls._shape[0]).tolist())

    @property
    def T(self) -> Self:
        return type(self)(*zip(*self, strict=True))

    @overload
    def __getitem__(self, index: SupportsIndex) -> _Row: ...
    @overload
    def __getitem__(self, index: tuple[int, int]) -> float: ...
    @overload
    def __getitem__(self, index: slice | tuple[int | slice, int | slice]) -> Any: ...
    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, tuple):
            return tuple.__getitem__(self, index)
        rows, columns = index
        return tuple(row[columns] for row in self[rows]) if isinstance(rows, slice) else self[rows][columns]

    @overload
    def __matmul__(self, other: _V) -> _V: ...
    @overload
    def __matmul__(self, other: Matrix[Vector]) -> Self: ...
    def __matmul__(self, other: Any) -> Any:
        return _product(self, other) if isinstance(other, Components) else NotImplemented

    def __rmatmul__(self, other: _V) -> _V:
        return _product(other, self) if isinstance(other, Components) else NotImplemented


def _product(a: Components[Any], b: Components[Any]) -> Any:
    if len(a) != len(b):
        raise TypeError(f"cannot multiply a {type(a).__name__} and a {type(b).__name__}")
    kind = common_class(type(a), type(b))._scalar
    with np.errstate(all="ignore"):
        rows = product_of(_numbers(a, kind).reshape(-1, len(a)), _numbers(b, kind).reshape(len(b), -1))
    shape = min(a._shape, b._shape, key=len)
    return CLASSES[shape, kind](np.reshape(rows, shape))


class _Rows(Generic[_Row]):
    """`_Rows[vec2]` is a NamedTuple of two. Type checkers must not know, or they would not follow `m[i, j]`."""

    if not TYPE_CHECKING:

        def __class_getitem__(cls, row):
            return NamedTuple("Rows", [(f"row{index}", row) for index in range(len(row._fields))])


class mat2(Matrix[vec2], _Rows[vec2], scalar=Type.F32, rank=2):
    """Two rows of `vec2`. `@` is the matrix product, and other arithmetic works on each component."""

    __slots__ = ()
    __module__ = "vkasync"


class mat3(Matrix[vec3], _Rows[vec3], scalar=Type.F32, rank=2):
    """Three rows of `vec3`, as `mat2`."""

    __slots__ = ()
    __module__ = "vkasync"


class mat4(Matrix[vec4], _Rows[vec4], scalar=Type.F32, rank=2):
    """Four rows of `vec4`, as `mat2`."""

    __slots__ = ()
    __module__ = "vkasync"


class mat2d(Matrix[vec2d], _Rows[vec2d], scalar=Type.F64, rank=2):
    """Two rows of `vec2d`, as `mat2`."""

    __slots__ = ()
    __module__ = "vkasync"


class mat3d(Matrix[vec3d], _Rows[vec3d], scalar=Type.F64, rank=2):
    """Three rows of `vec3d`, as `mat2`."""

    __slots__ = ()
    __module__ = "vkasync"


class mat4d(Matrix[vec4d], _Rows[vec4d], scalar=Type.F64, rank=2):
    """Four rows of `vec4d`, as `mat2`."""

    __slots__ = ()
    __module__ = "vkasync"


def _rows_of(name: str, m: object) -> Any:
    if not isinstance(m, Matrix):
        raise TypeError(f"va.{name} takes a matrix, such as a va.mat3, not {type(m).__name__}")
    return _numbers(m, m._scalar)


def det(m: Matrix[Vector]) -> float:
    """The determinant."""
    with np.errstate(all="ignore"):
        return float(determinant_of(_rows_of("det", m)))


def inverse(m: _M) -> _M:
    """The inverse. That of a singular matrix has infinities or NaNs."""
    rows = _rows_of("inverse", m)
    one, limits = rows.dtype.type(1), np.finfo(rows.dtype)

    def scale_of(row: Any) -> Any:
        largest = np.clip(np.nan_to_num(abs(row).max(), nan=limits.max), limits.tiny, 1 / limits.tiny)
        return np.ldexp(one, 1 - np.frexp(largest)[1])

    with np.errstate(all="ignore"):
        return type(m)(inverse_of(rows, scale_of, one))
