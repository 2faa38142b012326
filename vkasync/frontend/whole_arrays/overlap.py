"""Tests at run time whether two views may share memory. They can say yes for views that only interleave."""

from __future__ import annotations

import functools
from typing import NamedTuple

from vkasync.frontend.context import Context
from vkasync.frontend.type_system.strides import strides_of
from vkasync.frontend.type_system.values import Array, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.fold import same
from vkasync.ir.nodes import Const, Op, Operand, Type


class _Bounds(NamedTuple):
    """In bytes from the array's address, or for an array in a buffer in elements from its `low`."""

    first: Operand  # of the element whose indices are all 0
    low: Operand
    high: Operand  # past the last


def any_of(cx: Context, *flags: Operand) -> Operand:
    none: Operand = ir.FALSE
    return functools.reduce(functools.partial(cx.op, Op.OR), flags, none)


def all_of(cx: Context, *flags: Operand) -> Operand:
    every: Operand = ir.TRUE
    return functools.reduce(functools.partial(cx.op, Op.AND), flags, every)


def equal(cx: Context, a: Operand, b: Operand) -> Operand:
    return ir.TRUE if same(a, b) else cx.op(Op.EQ, a, b)


def _wide(cx: Context, array: Array, elements: Operand) -> Operand:
    if array.buffer is not None:
        return cx.convert(elements, Type.I32)
    return cx.op(
        Op.MUL, cx.convert(elements, Type.I64 if cx.unit.huge_arrays else Type.I32), array.element.bits // 8
    )


def _bounds(cx: Context, array: Array, strides: list[Operand]) -> _Bounds:
    low = high = first = cx.convert(array.start, Type.I32)
    for axis, (length, stride) in enumerate(zip(array.shape, strides, strict=True)):
        reach = cx.op(Op.MUL, cx.op(Op.SUB, length, 1), stride)
        if axis < len(array.strides):
            low, reach = cx.op(Op.ADD, low, cx.op(Op.MIN, reach, 0)), cx.op(Op.MAX, reach, 0)
        high = cx.op(Op.ADD, high, reach)
    return _Bounds(*(_wide(cx, array, each) for each in (first, low, cx.op(Op.ADD, high, 1))))


def _distance(cx: Context, a: Array, b: Array) -> tuple[Operand, Operand]:
    """How far the address of `b` is past that of `a`, and whether it is near enough for that number to be right."""
    if a.buffer is None and cx.unit.huge_arrays:
        first, second = (cx.emit(Op.PACK, Type.I64, each.low, each.high) for each in (a, b))
        return cx.op(Op.SUB, second, first), ir.TRUE
    distance = cx.convert(cx.op(Op.SUB, b.low, a.low), Type.I32)
    if a.buffer is not None:
        return distance, ir.TRUE
    high = cx.op(Op.SUB, cx.op(Op.SUB, b.high, a.high), cx.convert(cx.op(Op.LT, b.low, a.low), Type.U32))
    return distance, cx.op(Op.EQ, cx.convert(high, Type.I32), cx.op(Op.SHR, distance, 31))


def _are_side_by_side(cx: Context, a: Array, b: Array, distance: Operand) -> Operand:
    """Whether they take different columns of one matrix. Its pitch is taken to be the largest stride of `a`."""

    def size(stride: Operand) -> Operand:
        return cx.op(Op.MAX, stride, cx.op(Op.NEG, stride))

    def within_a_row(array: Array) -> _Bounds:
        strides = strides_of(cx, array)
        kept = [cx.select(cx.op(Op.EQ, size(each), pitch), ir.zero(Type.I32), each) for each in strides]
        return _bounds(cx, array, kept)

    pitch = functools.reduce(lambda x, y: cx.op(Op.MAX, x, y), map(size, a.strides))
    here, there, unsigned = within_a_row(a), within_a_row(b), Type[f"U{distance.type.bits}"]
    gap = cx.op(Op.ADD, distance, cx.op(Op.SUB, there.low, here.low))
    period = cx.op(Op.MAX, _wide(cx, a, pitch), 1)
    rest = cx.convert(cx.op(Op.REM, cx.convert(size(gap), unsigned), cx.convert(period, unsigned)), gap.type)
    column = cx.select(cx.op(Op.LT, gap, 0), cx.op(Op.SUB, period, rest), rest)
    return all_of(
        cx,
        cx.op(Op.LE, cx.op(Op.SUB, here.high, here.low), column),
        cx.op(Op.LE, cx.op(Op.SUB, there.high, there.low), cx.op(Op.SUB, period, column)),
    )


def _steps_alike(cx: Context, target: Array, source: Array) -> Operand:
    """Whether a step along any axis of `target` is the same step in `source`, once that has been broadcast."""
    theirs = list(zip(source.shape, strides_of(cx, source), strict=True))
    flags = []
    for length, stride in zip(target.shape[::-1], strides_of(cx, target)[::-1], strict=True):
        other_length, other_stride = theirs.pop() if theirs else (Const(Type.I32, 1), ir.zero(Type.I32))
        is_alike = all_of(cx, equal(cx, length, other_length), equal(cx, stride, other_stride))
        flags.append(any_of(cx, is_alike, cx.op(Op.LE, length, 1)))
    return all_of(cx, *flags)


def clashes(cx: Context, target: Array, source: Array, *, in_step: bool) -> Operand:
    """Whether writing `target` may change an element of `source` before it is read.

    With `in_step`, each element of `source` is read only for the elements of `target` to which it is broadcast.
    """
    # The host refuses arguments that overlap with different types, and a task cannot make such views.
    if target.buffer is not source.buffer or target.element != source.element:
        return ir.FALSE
    if in_step and target.type == source.type and all(map(same, operands_of(target), operands_of(source))):
        return ir.FALSE
    distance, is_near = _distance(cx, target, source)
    here, there = (_bounds(cx, each, strides_of(cx, each)) for each in (target, source))
    harmless = [
        cx.op(Op.LE, cx.op(Op.SUB, here.high, there.low), distance),
        cx.op(Op.LE, distance, cx.op(Op.SUB, here.low, there.high)),
    ]
    if target.strides:
        harmless.append(_are_side_by_side(cx, target, source, distance))
    if in_step:
        starts_alike = cx.op(Op.EQ, distance, cx.op(Op.SUB, here.first, there.first))
        harmless.append(all_of(cx, starts_alike, _steps_alike(cx, target, source)))
    return all_of(cx, is_near, cx.op(Op.NOT, any_of(cx, *harmless)))
