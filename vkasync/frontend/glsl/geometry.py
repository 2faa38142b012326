"""The instructions on whole vectors and matrices."""

from __future__ import annotations

from collections.abc import Sequence

from vkasync.frontend.context import Context
from vkasync.frontend.glsl.module import Datum, Shape
from vkasync.frontend.glsl.operations import OPERATIONS, Parts
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Op, Operand


def _dot(cx: Context, a: Parts, b: Parts) -> Operand:
    total = cx.op(Op.MUL, a[0], b[0])
    for x, y in zip(a[1:], b[1:], strict=True):
        total = cx.op(Op.FMA, x, y, total)
    return total


def _length(cx: Context, parts: Parts) -> Operand:
    return cx.op(Op.ABS, parts[0]) if len(parts) == 1 else cx.op(Op.SQRT, _dot(cx, parts, parts))


def _inverse(cx: Context, value: Operand) -> Operand:
    return cx.op(Op.DIV, constant(value.type, 1), value)


def _columns(matrix: Datum) -> list[Parts]:
    return [matrix.member(index).parts for index in range(len(matrix.shape.members))]


def _rows(matrix: Datum) -> list[Parts]:
    return list(zip(*_columns(matrix), strict=True))


def _cofactor(cx: Context, columns: Sequence[Parts], column: int, row: int) -> Operand:
    minor = [[*each[:row], *each[row + 1 :]] for index, each in enumerate(columns) if index != column]
    size = minor[0][0] if len(minor) == 1 else _determinant(cx, minor)
    return cx.op(Op.NEG, size) if (column + row) % 2 else size


def _determinant(cx: Context, columns: Sequence[Parts]) -> Operand:
    return _dot(cx, columns[0], [_cofactor(cx, columns, 0, row) for row in range(len(columns))])


OPERATIONS.update(
    Dot=lambda cx, _, a, b: [_dot(cx, a.parts, b.parts)],
    Length=lambda cx, _, v: [_length(cx, v.parts)],
    Distance=lambda cx, _, a, b: [_length(cx, OPERATIONS["FSub"](cx, a.shape, a, b))],
    Transpose=lambda cx, _, m: [part for row in _rows(m) for part in row],
    VectorTimesMatrix=lambda cx, _, v, m: [_dot(cx, v.parts, column) for column in _columns(m)],
    MatrixTimesVector=lambda cx, _, m, v: [_dot(cx, row, v.parts) for row in _rows(m)],
    MatrixTimesMatrix=lambda cx, _, a, b: [_dot(cx, row, col) for col in _columns(b) for row in _rows(a)],
    OuterProduct=lambda cx, _, a, b: [cx.op(Op.MUL, x, y) for y in b.parts for x in a.parts],
    Determinant=lambda cx, _, m: [_determinant(cx, _columns(m))],
)


@OPERATIONS.on("MatrixInverse")
def _matrix_inverse(cx: Context, shape: Shape, matrix: Datum) -> Parts:
    columns, indices = _columns(matrix), range(len(shape.members))
    scale = _inverse(cx, _determinant(cx, columns))
    return [
        cx.op(Op.MUL, _cofactor(cx, columns, row, column), scale) for column in indices for row in indices
    ]


@OPERATIONS.on("Cross")
def _cross(cx: Context, shape: Shape, a: Datum, b: Datum) -> Parts:
    def product(i: int, j: int) -> Operand:
        return cx.op(Op.MUL, a.parts[i], b.parts[j])

    return [cx.op(Op.SUB, product(i, j), product(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))]


@OPERATIONS.on("Normalize")
def _normalize(cx: Context, shape: Shape, vector: Datum) -> Parts:
    scale = _inverse(cx, _length(cx, vector.parts))
    return [cx.op(Op.MUL, part, scale) for part in vector.parts]


@OPERATIONS.on("FaceForward")
def _face_forward(cx: Context, shape: Shape, normal: Datum, incident: Datum, reference: Datum) -> Parts:
    faces = cx.op(Op.LT, _dot(cx, reference.parts, incident.parts), 0)
    return [cx.select(faces, part, cx.op(Op.NEG, part)) for part in normal.parts]


@OPERATIONS.on("Reflect")
def _reflect(cx: Context, shape: Shape, incident: Datum, normal: Datum) -> Parts:
    along = cx.op(Op.MUL, _dot(cx, normal.parts, incident.parts), -2)
    return [cx.op(Op.FMA, along, n, i) for i, n in zip(incident.parts, normal.parts, strict=True)]


@OPERATIONS.on("Refract")
def _refract(cx: Context, shape: Shape, incident: Datum, normal: Datum, ratio: Datum) -> Parts:
    kind = shape.scalars[0]
    eta, cosine = cx.convert(ratio.parts[0], kind), _dot(cx, normal.parts, incident.parts)
    k = cx.op(Op.FMA, cx.op(Op.MUL, eta, eta), cx.op(Op.FMA, cosine, cosine, -1), 1)
    along = cx.op(Op.NEG, cx.op(Op.FMA, eta, cosine, cx.op(Op.SQRT, k)))
    bent = [_dot(cx, (eta, along), pair) for pair in zip(incident.parts, normal.parts, strict=True)]
    return [cx.select(cx.op(Op.LT, k, 0), ir.zero(kind), part) for part in bent]
