"""`@` and `va.dot` on arrays of one or two dimensions. Lanes share the elements of the result, or else the one sum."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.lazy_arrays import ON_ARRAYS, Elementwise, is_array, stored
from vkasync.frontend.numeric.operators import cast
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Scalar, Value, operands_of
from vkasync.frontend.whole_arrays.arithmetic import of_elements
from vkasync.frontend.whole_arrays.loops import lanes_share
from vkasync.frontend.whole_arrays.overlap import equal
from vkasync.frontend.whole_arrays.promotion import as_float, numeric, result_type, tagged
from vkasync.frontend.whole_arrays.reductions import Reduction, reduced, total_of
from vkasync.frontend.whole_arrays.sources import derived, mapped, shown, source_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Operand, Type
from vkasync.lang import vectors


def _factors(cx: Context, values: Sequence[Value], most_axes: int) -> list[Elementwise]:
    sources = [source_of(cx, each) for each in values]
    for value, source in zip(values, sources, strict=True):
        if not source.shape:
            cx.refuse(misuse(value, "an array")[0], "multiply by a number with *")
        if len(source.shape) > most_axes:
            cx.refuse(
                f"this product does not take arrays of {len(source.shape)} dimensions",
                "loop over the first axis",
            )
    return sources


def _rounding(cx: Context, kind: Type) -> Reduction:
    """A plain sum in that type. One of halves is kept in an f32."""
    wide = kind.loaded if kind.is_float else kind

    def add(a: Sequence[Operand], b: Sequence[Operand]) -> Sequence[Operand]:
        return operands_of(
            of_elements(cx, ast.Add, wide, *(tagged(Scalar(each[0]), kind) for each in (a, b)))
        )

    def finish(total: Sequence[Operand]) -> Value:
        return cast(cx, kind, Scalar(total[0])) if kind.is_float else tagged(Scalar(total[0]), kind)

    return Reduction([ir.zero(kind.loaded)], lambda item, number: operands_of(item), add, finish, kind)


@ON_ARRAYS.on(ast.MatMult, np.matmul, np.dot, vectors.dot, "dot")
def _product(cx: Context, a: Value, b: Value) -> Value:
    left, right = _factors(cx, [a, b], 2)
    # A factor that is read once for each row or column of the other is worth storing.
    left, right = (
        source_of(cx, stored(cx, Static(own))) if own.place and len(other.shape) == 2 else own
        for own, other in ((left, right), (right, left))
    )
    kind, inner = result_type(cx, [left, right]), left.shape[-1:]
    message = f"shapes {shown(left.shape)} and {shown(right.shape)} are not aligned for a product"
    check(cx, equal(cx, inner[0], right.shape[0]), ValueError, message, *left.shape, *right.shape)
    rows, columns, wide = left.shape[:-1], right.shape[1:], kind.loaded if kind.is_float else kind

    def term(at: Sequence[Operand], own: Sequence[Operand]) -> Value:
        x, y = left.item([*at[: len(rows)], *own]), right.item([*own, *at[len(rows) :]])
        return of_elements(cx, ast.Mult, wide, x, y)

    total = _rounding(cx, kind)
    if rows or columns:

        def item(at: Sequence[Operand]) -> Value:
            return reduced(cx, total, inner, lambda own: term(at, own), is_shared=False)

        return derived(
            cx,
            kind,
            (*rows, *columns),
            item,
            [replace(each, models=()) for each in (left, right)],
            has_loop=True,
        )
    if kind.is_float or kind.is_signed:
        total = total_of(cx, replace(left, element=kind), inner, is_whole=True)
    return reduced(cx, total, inner, lambda own: term((), own), is_shared=lanes_share(cx, left, right))


@ON_ARRAYS.on(np.outer)
def _outer(cx: Context, a: Value, b: Value) -> Value:
    left, right = _factors(cx, [stored(cx, a), stored(cx, b)], 1)
    kind = result_type(cx, [left, right])

    def item(at: Sequence[Operand]) -> Value:
        return of_elements(cx, ast.Mult, kind, left.item(at[:1]), right.item(at[1:]))

    out_of_step = [
        replace(each, reads=tuple(read._replace(in_step=False) for read in each.reads))
        for each in (left, right)
    ]
    return derived(cx, kind, (*left.shape, *right.shape), item, out_of_step)


@ON_ARRAYS.on(np.linalg.norm)
def _norm(cx: Context, x: Value, *, axis: Value = NONE, keepdims: Value | None = None) -> Value:
    source = source_of(cx, x)
    kind = as_float(cx, numeric(cx, source)).loaded
    squares = mapped(cx, kind, lambda item: of_elements(cx, ast.Mult, kind, item, item), source)
    total, root = (
        ON_ARRAYS["sum"](cx, squares, axis, keepdims=keepdims),
        functools.partial(cx.call, math.sqrt),
    )
    return mapped(cx, kind, root, source_of(cx, total)) if is_array(total) else root(total)
