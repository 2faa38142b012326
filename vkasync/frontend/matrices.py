"""`va.mat2` to `va.mat4d`. Their formulas are those of `lang.matrices`, and their other arithmetic is in `vectors`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vkasync.frontend import vectors
from vkasync.frontend.coerce import misuse, operand
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.numeric.operators import binary, cast, unary
from vkasync.frontend.tuples import subscript
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Array, Scalar, Tuple, Value, known_number, literal, type_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type
from vkasync.lang import matrices
from vkasync.lang.matrices import Matrix, Rows
from vkasync.lang.vectors import CLASSES, Vector, dot


@dataclass(frozen=True)
class _Number:
    """Its operators emit code."""

    cx: Context
    value: Value

    def _with(self, op: type[ast.operator], other: _Number) -> _Number:
        return _Number(self.cx, binary(self.cx, op, self.value, other.value))

    __add__ = functools.partialmethod(_with, ast.Add)
    __sub__ = functools.partialmethod(_with, ast.Sub)
    __mul__ = functools.partialmethod(_with, ast.Mult)
    __truediv__ = functools.partialmethod(_with, ast.Div)

    def __neg__(self) -> _Number:
        return _Number(self.cx, unary(self.cx, ast.USub, self.value))


def _construct(cls: Any, cx: Context, /, *rows: Value) -> Tuple:
    size, row, given = cls._shape[0], CLASSES[cls._shape[1:], cls._scalar], list(rows)
    if not rows or (len(rows) == 1 and known_number(rows[0]) == 0):
        given = [vectors.construct(row, cx)] * size
    elif len(rows) == size * size:
        given = [Tuple(rows[start : start + size]) for start in range(0, len(rows), size)]
    elif len(rows) == 1:
        given = list(vectors.items_of(cx, cls, rows[0], size))
    if len(given) != size or not all(isinstance(each, Tuple | Array) for each in given):
        cx.refuse(
            f"a {cls.__name__} takes {size} rows, or their {size * size} numbers",
            f"give each row as a vector or a tuple; for a diagonal, write x * va.{cls.__name__}.identity()",
        )
    return Tuple(tuple(vectors.construct(row, cx, each) for each in given), cls)


for _cls in CLASSES.values():
    if issubclass(_cls, Matrix):
        FUNCTIONS[_cls] = functools.partial(_construct, _cls)


@FUNCTIONS.on(vars(Matrix)["identity"].__func__)
def _identity(cx: Context, cls: Any) -> Value:
    every = range(cls.obj._shape[0])
    return _construct(cls.obj, cx, *(literal(int(i == j)) for i in every for j in every))


def _matrix(cx: Context, value: Value) -> Tuple:
    if not (isinstance(value, Tuple) and value.cls and issubclass(value.cls, Matrix)):
        cx.refuse(misuse(value, "a matrix")[0], "make one of rows or of an array, as in va.mat3(a)")
    return value


def _rows(cx: Context, value: Any, kind: Type) -> Rows:
    """A vector is one row."""
    rows = value.items if issubclass(value.cls, Matrix) else [value]
    return [[_Number(cx, cast(cx, kind, each)) for each in row.items] for row in rows]


def _from_rows(cx: Context, cls: Any, rows: Rows) -> Value:
    return cx.call(cls, *(each.value for row in rows for each in row))


@FUNCTIONS.on(vars(Matrix)["T"].fget)
def _transposed(cx: Context, m: Any) -> Value:
    return _construct(m.cls, cx, *map(Tuple, zip(*(row.items for row in m.items), strict=True)))


@FUNCTIONS.on(Matrix.__getitem__)
def _element(cx: Context, m: Tuple, key: Tuple) -> Value:
    if len(key.items) != 2:
        cx.refuse(f"{len(key.items)} indices for a {m.type}", "give a row and a column")
    rows: Any = subscript(cx, m, key.items[0])
    if isinstance(key.items[0], Static):
        return Tuple(tuple(subscript(cx, row, key.items[1]) for row in rows.items))
    return subscript(cx, rows, key.items[1])


@FUNCTIONS.on(Matrix.__matmul__, Vector.__matmul__)
def _product(cx: Context, a: Any, b: Any) -> Value:
    if not (vectors.is_vector(a) and vectors.is_vector(b) and len(a.items) == len(b.items)):
        cx.refuse(
            f"`@` cannot multiply {type_of(a)} and {type_of(b)}",
            "give it matrices or vectors of one size; multiply by a number with *",
        )
    kind, shape = vectors.class_of(a, b)._scalar, min(a.cls._shape, b.cls._shape, key=len)
    if issubclass(a.cls, Vector) and issubclass(b.cls, Vector):
        return cx.call(dot, a, b)
    right = _rows(cx, b, kind)
    right = [[each] for each in right[0]] if issubclass(b.cls, Vector) else right
    return _from_rows(cx, CLASSES[shape, kind], matrices.product_of(_rows(cx, a, kind), right))


FUNCTIONS[Matrix.__rmatmul__] = lambda cx, m, other: _product(cx, other, m)


@FUNCTIONS.on(matrices.det)
def _det(cx: Context, m: Value) -> Value:
    result: _Number = matrices.determinant_of(_rows(cx, _matrix(cx, m), vectors.class_of(m)._scalar))
    return result.value


@FUNCTIONS.on(matrices.inverse)
def _inverse(cx: Context, m: Value) -> Value:
    cls = vectors.class_of(_matrix(cx, m))
    kind = cls._scalar
    shift, bias = (23, 127) if kind is Type.F32 else (20, 1023)  # of the exponent, in the highest word

    def scale_of(row: Sequence[_Number]) -> _Number:
        exponent: ir.Operand = ir.u32(1 << shift)
        for each in row:
            highest = cx.to_words([operand(cx, each.value)])[-1]
            exponent = cx.op(Op.MAX, exponent, cx.op(Op.AND, highest, 2 * bias + 1 << shift))
        word = cx.op(Op.SUB, ir.u32(2 * bias << shift), cx.op(Op.MIN, exponent, 2 * bias - 1 << shift))
        return _Number(cx, Scalar(cx.from_words(kind, iter([ir.u32(0), word][-kind.bits // 32 :]))))

    one = _Number(cx, cast(cx, kind, literal(1)))
    return _from_rows(cx, cls, matrices.inverse_of(_rows(cx, m, kind), scale_of, one))
