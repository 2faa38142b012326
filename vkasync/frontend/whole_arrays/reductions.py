"""`.sum()`, `.mean()`, `.min()`, `.max()`, `.argmin()`, `.argmax()`, `.any()` and `.all()`, also along one axis."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vkasync.frontend.coerce import operand, truth
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.lazy_arrays import ON_ARRAYS, Elementwise
from vkasync.frontend.numeric.operators import binary, cast
from vkasync.frontend.sums import Sum
from vkasync.frontend.task_bodies import width_of
from vkasync.frontend.type_system.types import NONE, Element, Record, parts_of
from vkasync.frontend.type_system.values import (
    Scalar,
    Tuple,
    Value,
    assemble,
    boolean,
    known_number,
    operands_of,
)
from vkasync.frontend.vectors import is_vector
from vkasync.frontend.whole_arrays.arithmetic import extreme
from vkasync.frontend.whole_arrays.loops import (
    between_syncs,
    constant_size,
    for_each,
    lanes_share,
    variables_with,
)
from vkasync.frontend.whole_arrays.overlap import all_of, any_of
from vkasync.frontend.whole_arrays.promotion import as_float, numeric
from vkasync.frontend.whole_arrays.sources import ONE, Shape, derived, source_of
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Const, Op, Operand, Type
from vkasync.lang.scalars import limits
from vkasync.lang.subgroup import subgroup

Total = Sequence[Operand]
_LONGEST_PLAIN_SUM = 128


class Reduction(NamedTuple):
    start: Total
    lift: Callable[[Value, Operand], Total]  # from an element and its number in C order
    add: Callable[[Total, Total], Total]
    finish: Callable[[Total], Value]
    element: Element  # of the result along an axis
    if_empty: str = ""  # the error, if there is one


def _as_value(total: Total) -> Tuple:
    return Tuple(tuple(map(Scalar, total)))


def _float_sum(cx: Context, element: Element, shape: Shape) -> Reduction:
    """Kahan's sum. A plain one of 32 bits would stop growing after 2**24 equal elements, and NumPy's does not."""
    zeros = [ir.zero(each) for each in parts_of(element.loaded)]
    size, count = constant_size(shape), len(zeros)

    def add(total: Total, other: Total) -> Total:
        sums, errors = [], []
        for old, error, term, its_error in zip(total, total[count:], other, other[count:], strict=False):
            if size is not None and size <= _LONGEST_PLAIN_SUM:
                sums.append(cx.op(Op.ADD, old, term))
                errors.append(error)
                continue
            term = cx.op(
                Op.SUB, term, error if isinstance(its_error, Const) else cx.op(Op.ADD, error, its_error)
            )
            sums.append(new := cx.op(Op.ADD, old, term))
            lost = cx.op(Op.SUB, cx.op(Op.SUB, new, old), term)
            errors.append(cx.select(cx.op(Op.LT, cx.op(Op.ABS, lost), math.inf), lost, ir.zero(lost.type)))
        return [*sums, *errors]

    def lift(item: Value, number: Operand) -> Total:
        return [
            *(operands_of(item) if isinstance(item, Tuple) else [operand(cx, item, zeros[0].type)]),
            *zeros,
        ]

    def finish(total: Total) -> Value:
        value = assemble(element.loaded, iter(total))
        return cast(cx, element, value) if isinstance(element, Type) else value

    return Reduction(zeros * 2, lift, add, finish, element)


def total_of(cx: Context, source: Elementwise, shape: Shape, *, is_whole: bool) -> Reduction:
    element = source.element
    if isinstance(element, Record) and is_vector(Tuple((), element.cls)):
        return _float_sum(cx, element, shape)
    if (kind := numeric(cx, source)).is_float:
        return _float_sum(cx, kind, shape)
    if kind in (Type.U32, Type.U64) or (kind is not Type.I64 and not is_whole):
        wide = Type.I64 if kind.is_signed or kind is Type.BOOL else Type.U64
        return Reduction(
            [ir.zero(wide)],
            lambda item, number: [operand(cx, item, wide)],
            lambda a, b: [cx.op(Op.ADD, *a, *b)],
            lambda total: Scalar(total[0]),
            wide,
        )
    exact = Sum(cx, is_nested=False)
    return Reduction(
        [ir.zero(Type.I64 if kind is Type.I64 else Type.I32), ir.zero(Type.I32)],
        lambda item, number: operands_of(exact.lift(item)),
        lambda a, b: operands_of(exact.add(_as_value(a), _as_value(b))),
        lambda total: exact.finish(_as_value(total)),
        kind,
    )


def _mean(cx: Context, source: Elementwise, shape: Shape, *, is_whole: bool) -> Reduction:
    element = source.element
    if not (isinstance(element, Record) and is_vector(Tuple((), element.cls))):
        element = as_float(cx, numeric(cx, source))
    total = _float_sum(cx, element, shape)

    def finish(sums: Total) -> Value:
        count = functools.reduce(
            lambda a, b: cx.op(Op.MUL, a, b), (cx.convert(n, sums[0].type) for n in shape)
        )
        return total.finish(
            [operand(cx, binary(cx, ast.Div, Scalar(each), Scalar(count))) for each in sums[: len(sums) // 2]]
        )

    return total._replace(finish=finish)


def _worst(kind: Type, is_greatest: bool) -> Const:
    ends = (-math.inf, math.inf) if kind.is_float else (0, 1) if kind is Type.BOOL else limits(kind)
    return constant(kind.loaded, ends[not is_greatest])


def _extreme(
    is_greatest: bool, cx: Context, source: Elementwise, shape: Shape, *, is_whole: bool
) -> Reduction:
    kind, name = numeric(cx, source), "maximum" if is_greatest else "minimum"
    return Reduction(
        [_worst(kind, is_greatest)],
        lambda item, number: operands_of(item),
        lambda a, b: operands_of(extreme(cx, is_greatest, Scalar(a[0]), Scalar(b[0]))),
        lambda total: Scalar(total[0]),
        kind,
        f"zero-size array to reduction operation {name} which has no identity",
    )


def _best(is_greatest: bool, cx: Context, source: Elementwise, shape: Shape, *, is_whole: bool) -> Reduction:
    """It starts at index 0, which is right if no element beats the start."""
    kind = numeric(cx, source)
    kind = Type.I32 if kind is Type.BOOL else kind

    def beats(x: Operand, y: Operand) -> Operand:
        is_better = cx.op(Op.LT, y, x) if is_greatest else cx.op(Op.LT, x, y)
        if not kind.is_float:
            return is_better
        return any_of(cx, is_better, all_of(cx, cx.op(Op.NE, x, x), cx.op(Op.EQ, y, y)))

    def add(a: Total, b: Total) -> Total:
        is_earlier_tie = all_of(cx, cx.op(Op.NOT, beats(a[0], b[0])), cx.op(Op.LT, b[1], a[1]))
        wins = any_of(cx, beats(b[0], a[0]), is_earlier_tie)
        return [cx.select(wins, y, x) for x, y in zip(a, b, strict=True)]

    return Reduction(
        [_worst(kind, is_greatest), ir.u32(0)],
        lambda item, number: [operand(cx, item, kind.loaded), number],
        add,
        lambda total: Scalar(cx.convert(total[1], Type.I32)),
        Type.I32,
        f"attempt to get {'argmax' if is_greatest else 'argmin'} of an empty sequence",
    )


def _test(op: Op, cx: Context, source: Elementwise, shape: Shape, *, is_whole: bool) -> Reduction:
    numeric(cx, source)
    return Reduction(
        [ir.TRUE if op is Op.AND else ir.FALSE],
        lambda item, number: [truth(cx, item)],
        lambda a, b: [cx.op(op, *a, *b)],
        lambda total: Scalar(total[0]),
        Type.BOOL,
    )


def reduced(
    cx: Context, reduction: Reduction, shape: Shape, item: Callable[[Total], Value], *, is_shared: bool
) -> Value:
    variables = variables_with(cx, reduction.start)

    def add(positions: Sequence[Operand]) -> None:
        number: Operand = ir.u32(0)
        for position, length in zip(positions, shape, strict=True):
            number = cx.op(Op.ADD, cx.op(Op.MUL, number, cx.convert(length, Type.U32)), position)
        added = [
            cx.snapshot(each) for each in reduction.add(variables, reduction.lift(item(positions), number))
        ]
        for variable, part in zip(variables, added, strict=True):
            cx.assign(variable, part)

    with between_syncs(cx, is_shared=is_shared):
        for_each(cx, shape, add, is_shared=is_shared)
    total: Total = variables
    if is_shared:
        for power in range(width_of(cx).bit_length() - 1):
            other = cx.call(subgroup.shuffle_xor, _as_value(total), Scalar(ir.u32(1 << power)))
            total = reduction.add(total, operands_of(other))
        total = operands_of(cx.call(subgroup.broadcast, _as_value(total), Scalar(ir.u32(0))))
    return reduction.finish(total)


def _reduce(
    make: Callable[..., Reduction],
    cx: Context,
    a: Value,
    axis: Value = NONE,
    *,
    keepdims: Value | None = None,
) -> Value:
    source = source_of(cx, a)
    rank, chosen, keeps = len(source.shape), known_number(axis), known_number(keepdims or boolean(False))
    if keeps is None or not (axis == NONE or (isinstance(chosen, int) and -rank <= chosen < rank)):
        cx.refuse(
            f"`axis` must be None or a constant from {-rank} to {rank - 1}, and `keepdims` a constant",
            "for several axes, reduce one after another",
        )
    first, end = (0, rank) if chosen is None else (int(chosen) % rank, int(chosen) % rank + 1)
    inner, kept = source.shape[first:end], (ONE,) * (end - first if keeps else 0)
    outer = (*source.shape[:first], *kept, *source.shape[end:])
    reduction = make(cx, source, inner, is_whole=not outer)
    if reduction.if_empty:
        check(cx, all_of(cx, *(cx.op(Op.NE, each, 0) for each in inner)), ValueError, reduction.if_empty)
    if not outer:
        return reduced(cx, reduction, inner, source.item, is_shared=lanes_share(cx, source))

    def item(at: Sequence[Operand]) -> Value:
        before, after = at[:first], at[first + len(kept) :]
        return reduced(
            cx, reduction, inner, lambda own: source.item([*before, *own, *after]), is_shared=False
        )

    return derived(cx, reduction.element, outer, item, [source], has_loop=True)


_REDUCTIONS: dict[str, Callable[..., Reduction]] = {
    "sum": total_of,
    "mean": _mean,
    "min": functools.partial(_extreme, False),
    "max": functools.partial(_extreme, True),
    "argmin": functools.partial(_best, False),
    "argmax": functools.partial(_best, True),
    "any": functools.partial(_test, Op.OR),
    "all": functools.partial(_test, Op.AND),
}
for _name, _make in _REDUCTIONS.items():
    ON_ARRAYS[_name] = ON_ARRAYS[getattr(np, _name)] = functools.partial(_reduce, _make)
ON_ARRAYS[np.amin], ON_ARRAYS[np.amax] = ON_ARRAYS["min"], ON_ARRAYS["max"]
