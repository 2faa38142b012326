"""How far apart an array's elements lie. Strides and offsets count elements, and offsets wrap as u32s.

Parameters and variables take the layouts that they are given. A task's result, a channel's item and the like have
one declared layout instead, with no gaps. If a view with gaps is put in such a place, the program is translated again,
and then all declared arrays of that element type and rank have strides.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from vkasync.frontend.retranslation import Relearn
from vkasync.frontend.type_system.types import ArrayType
from vkasync.frontend.type_system.values import Array
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Const, Op, Operand, Type

_strided: ContextVar[set[ArrayType] | None] = ContextVar("strided", default=None)


@contextmanager
def declaring_strides(kinds: set[ArrayType]) -> Iterator[None]:
    """For one translation, which may add to the set. It has each type as an annotation gives it, with no gaps."""
    token = _strided.set(kinds)
    try:
        yield
    finally:
        _strided.reset(token)


def as_declared(kind: ArrayType) -> ArrayType:
    packed = replace(kind, gaps=0)
    return replace(kind, gaps=kind.rank) if packed in (_strided.get() or ()) else packed


def ask_for_strides(kind: ArrayType) -> None:
    """It comes back only if that has been asked for before, to no avail."""
    if (kinds := _strided.get()) is not None and not as_declared(kind).gaps:
        kinds.add(replace(kind, gaps=0))
        raise Relearn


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
