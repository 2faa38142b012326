"""The arguments `va.Array[str]` and `va.Array[T | None]`, which keep the layout that Arrow gives them.

Their nulls are an array of their own, which is empty if the column can have none. `executor.interop.strings`
describes the fields of a column of strings.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import snapshot, truth
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.iteration import Iteration
from vkasync.frontend.library import sequences, text
from vkasync.frontend.memory import arrays
from vkasync.frontend.memory.elements import Place, view
from vkasync.frontend.opaque import OPERATIONS, fields_of
from vkasync.frontend.optionals import contents_of, is_present, optional
from vkasync.frontend.overflow import bounded
from vkasync.frontend.references import zero_of
from vkasync.frontend.strings import dense_slice, text_of
from vkasync.frontend.type_system.types import ColumnType, TextType
from vkasync.frontend.type_system.values import (
    Array,
    Opaque,
    Scalar,
    Tuple,
    Value,
    boolean,
    literal,
    operands_of,
    type_of,
)
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang.scalars import limits


def _on(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return OPERATIONS.on((ColumnType, name))


def _kind(column: Opaque) -> ColumnType:
    assert isinstance(column.type, ColumnType)
    return column.type


def _length(cx: Context, column: Opaque) -> Operand:
    fields = fields_of(column)
    length = fields[2].operand if isinstance(_kind(column).item, TextType) else fields[0].shape[0]
    return bounded(cx, length, 0, limits(Type.I32)[1])


def _value_at(cx: Context, column: Opaque, position: Operand) -> Value:
    item, fields = _kind(column).item, fields_of(column)
    if not isinstance(item, TextType):
        return arrays.item_at(cx, fields[0], position)
    words, first, _, code_bytes, entry_words = fields[:5]
    row = Scalar(cx.op(Op.ADD, first.operand, position))
    start, size = operands_of(cx.call(text.locate, words, row, code_bytes, entry_words))
    return text_of(item, view(cx, replace(words, element=Type.U8), start, (), [cx.convert(size, Type.I32)]))


def _has_nulls(cx: Context, nulls: Array) -> Operand:
    return cx.op(Op.NE, nulls.shape[0], 0)


def _item_at(cx: Context, column: Opaque, position: Operand) -> Value:
    """For a position that is known to be in range. What stands in the place of a null is never read."""
    kind = _kind(column)
    if not kind.is_optional:
        return _value_at(cx, column, position)
    nulls = fields_of(column)[-1]
    is_null = choose(
        cx, _has_nulls(cx, nulls), lambda: arrays.item_at(cx, nulls, position), lambda: boolean(False)
    )
    present = cx.op(Op.NOT, truth(cx, is_null))
    zero = zero_of(cx, kind.item if isinstance(kind.item, TextType) else kind.item.loaded)
    return optional(present, choose(cx, present, lambda: _value_at(cx, column, position), lambda: zero))


def _position(cx: Context, column: Opaque, key: Value) -> Operand:
    if isinstance(key, Scalar) and key.type is Type.BOOL:
        cx.refuse("to NumPy a bool index is a mask", "convert it with int(...)")
    return arrays.position_in(
        cx, key, _length(cx, column), "index {} is out of bounds for axis 0 with size {}"
    )


@_on("from")
def _from(cx: Context, value: Value, kind: ColumnType) -> Value | None:
    if not kind.is_optional or type_of(value) not in (
        kind.fields[0],
        ColumnType(kind.item, is_optional=False),
    ):
        return None
    if isinstance(value, Array) and (value.sites or isinstance(kind.item, TextType)):
        return None  # nothing would see that the column refers to a local array
    return Opaque(kind, tuple(operands_of(Tuple((value, zero_of(cx, kind.fields[-1]))))))


@_on("item")
def _item(cx: Context, column: Opaque, key: Value) -> Value:
    if (bounds := dense_slice(cx, column, key)) is None:
        return _item_at(cx, column, _position(cx, column, key))
    fields = fields_of(column)
    if isinstance(_kind(column).item, TextType):
        start, count, _ = arrays.slice_steps(cx, bounds, _length(cx, column))
        fields[1:3] = Scalar(cx.op(Op.ADD, fields[1].operand, cx.convert(start, Type.U32))), Scalar(count)
    else:
        fields[0] = arrays.subscript(cx, fields[0], key)
    if _kind(column).is_optional:
        fields[-1] = arrays.subscript(cx, fields[-1], key)
    return Opaque(column.type, tuple(operands_of(Tuple(tuple(fields)))))


@_on("iterate")
def _iterate(cx: Context, given: Opaque) -> Iteration:
    column: Any = snapshot(cx, given)
    count = cx.convert(_length(cx, column), Type.U32)
    return Iteration(count, lambda position: _item_at(cx, column, cx.convert(position, Type.U32)))


@_on("len")
def _len(cx: Context, column: Opaque) -> Value:
    return Scalar(_length(cx, column))


@_on("contains")
def _contains(cx: Context, column: Opaque, item: Value) -> Operand:
    return truth(cx, cx.call(sequences.contains, column, item))


@_on("attribute")
def _attribute(cx: Context, column: Opaque, name: str) -> Value:
    length = Scalar(_length(cx, column))
    known: dict[str, Value] = {"shape": Tuple((length,)), "size": length, "ndim": literal(1)}
    if name not in known:
        cx.refuse(f"{column.type} has no attribute `{name}` in a task", "go over its elements in a loop")
    return known[name]


@OPERATIONS.on((ColumnType, "truth"), (ColumnType, "compare"), (ColumnType, "hash"))
def _as_a_whole(cx: Context, column: Opaque, *others: object) -> None:
    cx.refuse(f"this cannot take a whole {column.type}", "take len(array), or one element at a time")


@dataclass(frozen=True)
class _Row:
    """As a `Place`."""

    column: Opaque
    position: Operand

    def load(self, cx: Context) -> Value:
        return _item_at(cx, self.column, self.position)

    def store(self, cx: Context, value: Value) -> None:
        values, nulls = fields_of(self.column)
        present, value = is_present(value), contents_of(value)
        message = "this array cannot hold None; make it with ex.zeros(n, T | None), or pass a masked array with a mask"
        check(cx, cx.op(Op.OR, present, _has_nulls(cx, nulls)), ValueError, message, always=True)
        choose(cx, present, lambda: Place.of(values, self.position).store(cx, value), lambda: None)
        with cx.when(_has_nulls(cx, nulls)):
            Place.of(nulls, self.position).store(cx, Scalar(cx.op(Op.NOT, present)))


@_on("place")
def _place(cx: Context, column: Opaque, key: Value) -> _Row:
    if isinstance(_kind(column).item, TextType):
        cx.refuse(f"an {column.type} cannot be changed", "collect the strings, or their indices, in a list")
    return _Row(column, _position(cx, column, key))
