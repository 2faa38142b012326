"""How far apart an array's elements lie. Strides and offsets count elements, and offsets wrap as u32s."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vkasync.frontend.values import Array
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Const, Op, Operand, Type


def strides_of(cx: Builder, array: Array) -> list[Operand]:
    """An i32 for each axis. That of the last axis is the constant 1 unless the axis has gaps."""
    dense: list[Operand] = []
    for axis in reversed(range(len(array.strides), len(array.shape))):
        dense.insert(0, cx.op(Op.MUL, dense[0], array.shape[axis + 1]) if dense else Const(Type.I32, 1))
    return [*array.strides, *dense]


def offset_from(
    cx: Builder, start: Operand, strides: Sequence[Operand], positions: Sequence[Operand]
) -> Operand:
    for stride, position in zip(strides, positions, strict=False):
        step = cx.op(Op.MUL, cx.convert(position, Type.U32), cx.convert(stride, Type.U32))
        start = cx.op(Op.ADD, start, step)
    return start


def offset_at(cx: Builder, array: Array, positions: Sequence[Operand]) -> Operand:
    """The offset that `Place.of` and `access` take, for the element at these positions. It checks nothing."""
    return offset_from(cx, array.start, strides_of(cx, array), positions)


def with_gaps(cx: Builder, array: Array, gaps: int) -> Array:
    """The same elements, in a type that has strides for at least as many axes as before."""
    return replace(array, strides=tuple(strides_of(cx, array)[:gaps]))


def transposed(cx: Builder, array: Array) -> Array:
    if len(array.shape) == 1:
        return array
    return replace(array, shape=array.shape[::-1], strides=tuple(strides_of(cx, array)[::-1]))
