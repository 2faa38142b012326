"""The storage operations of lists and deques. A deque's positions start after the places that it skips."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.coerce import integer, operand
from vkasync.frontend.containers.access import (
    RACED,
    access,
    admitted,
    field,
    from_words,
    item_type,
    kind_of,
    refers,
    require_changeable,
    require_objects,
    row_words,
    runtime,
    to_words,
)
from vkasync.frontend.containers.seals import needs_seal, seal_of
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.library.containers import storage
from vkasync.frontend.overflow import bounded
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.types import NONE, Static, TableType
from vkasync.frontend.type_system.values import Literal, Reference, Scalar, Tuple, Value, operands_of, type_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type, Var
from vkasync.ir.sharing import Role

_LARGEST = (1 << 31) - 1


def _unsigned(cx: Context, number: Value) -> Operand:
    return cx.convert(operand(cx, number), Type.U32)


def _skipped(cx: Context, container: Reference, places: Operand | None = None) -> Operand:
    """The places of its list that hold no item. `places` is that list's length, if the caller has it."""
    if container.type.cls is list:
        return ir.u32(0)
    skipped = Var("skipped", Type.U32)
    cx.assign(skipped, field(cx, container, "SKIPPED"))
    if container.type.cls is deque:
        with cx.when(cx.op(Op.NE, limit := field(cx, container, "MAXLEN"), 0)):
            after = cx.op(Op.ADD, places or places_in(cx, container), 1)
            cx.assign(skipped, cx.op(Op.MAX, skipped, cx.op(Op.SUB, after, cx.op(Op.MIN, limit, after))))
    return skipped


@FUNCTIONS.on(storage.first_place)
def _first_place(cx: Context, items: Reference) -> Value:
    return Scalar(cx.convert(_skipped(cx, items), Type.I32))


def _absolute(cx: Context, items: Reference, position: Value) -> Operand:
    return cx.op(Op.ADD, _unsigned(cx, position), _skipped(cx, items))


def places_in(cx: Context, container: Reference) -> Operand:
    """The length of its list."""
    module = runtime(cx).tables if kind_of(container).is_table else runtime(cx).lists
    return runtime_word(cx, module.length, access(cx, container, Role.COUNTS))


def count_of(cx: Context, container: Reference, places: Operand | None = None) -> Operand:
    """Its items, as a u32."""
    places = places or places_in(cx, container)
    if container.type.cls is list:
        return places
    return cx.op(Op.SUB, places, cx.op(Op.MIN, _skipped(cx, container, places), places))  # MIN, after a race


def _answer(cx: Context, description: Tuple, name: str) -> Value:
    position: int = runtime(cx).layout.Access._fields.index(name)
    return description.items[position]


@FUNCTIONS.on(storage.is_alone)
def is_alone(cx: Context, container: Reference) -> Value:
    return _answer(cx, access(cx, container), "alone")


@FUNCTIONS.on(storage.size)
def size(cx: Context, container: Reference) -> Value:
    return Scalar(bounded(cx, cx.convert(count_of(cx, container), Type.I32), 0, _LARGEST))


def place_of(cx: Context, items: Reference, position: Value) -> list[Operand]:
    """An address, and the item's first word from there."""
    absolute, description = _absolute(cx, items, position), access(cx, items)
    *place, exists = operands_of(call_runtime(cx, runtime(cx).lists.place, description, absolute))
    (is_scattered,) = operands_of(_answer(cx, description, "scattered"))
    with cx.when(ir.TRUE if items.type.cls is deque else is_scattered):
        check(cx, exists, RuntimeError, RACED, always=True)
    return place


@FUNCTIONS.on(storage.load)
def load(cx: Context, items: Reference, position: Value) -> Value:
    kind = item_type(cx, kind_of(items).cells[0])
    low, high, first = place_of(cx, items, position)
    offsets = (cx.op(Op.ADD, first, offset) for offset in range(row_words(kind_of(items), kind)))
    words = [runtime_word(cx, runtime(cx).lists.read, low, high, offset) for offset in offsets]
    if needs_seal(kind):
        check(cx, cx.op(Op.EQ, words[-1], seal_of(cx, words[:-1])), RuntimeError, RACED, always=True)
    require_objects(cx, item := from_words(cx, kind, iter(words)))
    return item


def _as_stored(cx: Context, items: Reference, item: Value, *, is_copy: bool = False) -> Tuple:
    words = to_words(cx, item := admitted(cx, items, 0, item, is_copy=is_copy))
    if needs_seal(type_of(item)):
        return Tuple((*words.items, Scalar(seal_of(cx, operands_of(words)))))
    return words


@FUNCTIONS.on(storage.store)
def _store(cx: Context, items: Reference, position: Value, item: Value) -> Value:
    words = _as_stored(cx, items, item)
    require_changeable(cx, items)
    return call_runtime(cx, runtime(cx).lists.write, *place_of(cx, items, position), words)


@FUNCTIONS.on(storage.store_copy)
def _store_copy(cx: Context, draft: Reference, position: Value, item: Value) -> Value:
    words = _as_stored(cx, draft, item, is_copy=True)
    return call_runtime(cx, runtime(cx).lists.write, *place_of(cx, draft, position), words)


@FUNCTIONS.on(storage.push)
def _push(cx: Context, items: Reference, item: Value) -> Value:
    words = _as_stored(cx, items, item)
    require_changeable(cx, items)
    return call_runtime(cx, runtime(cx).lists.append, access(cx, items, Role.ADDS), words)


@FUNCTIONS.on(storage.allot)
def _allot(cx: Context, draft: Reference, count: Value) -> Value:
    return call_runtime(cx, runtime(cx).lists.allot, access(cx, draft), _unsigned(cx, count))


def fill(cx: Context, draft: Reference, items: Sequence[Value], count: int, later: Iterable[Value]) -> None:
    """Gives an empty list `count` items. There are some at hand, and the `later` ones are stored as they come."""
    words = Tuple(tuple(word for item in items for word in _as_stored(cx, draft, item).items))
    call_runtime(cx, runtime(cx).lists.fill, access(cx, draft), count, words)
    address = [field(cx, draft, name) for name in ("LOW", "HIGH") if count > len(items)]
    for position, item in enumerate(later, len(items)):
        words = _as_stored(cx, draft, item)
        call_runtime(cx, runtime(cx).lists.write, *address, position * len(words.items), words)


@FUNCTIONS.on(storage.forget)
def _forget(cx: Context, items: Reference, start: Value, stop: Value) -> Value:
    if (kind := kind_of(items).cells[0].read()) is not None and refers(kind):
        require_changeable(cx, items)
        ends = (_absolute(cx, items, each) for each in (start, stop))
        call_runtime(cx, runtime(cx).lists.wipe, access(cx, items), *ends)
    return NONE


@FUNCTIONS.on(storage.shorten)
def _shorten(cx: Context, items: Reference, count: Value) -> Value:
    description, skipped = access(cx, items), _skipped(cx, items)
    require_changeable(cx, items)
    if items.type.cls is deque:
        # Otherwise the items that it has dropped would come back.
        set_field(cx, items, Static("SKIPPED"), Scalar(skipped))
        set_field(cx, items, Static("REMOVALS"), Scalar(cx.op(Op.ADD, field(cx, items, "REMOVALS"), 1)))
    return call_runtime(
        cx, runtime(cx).lists.shorten, description, cx.op(Op.ADD, _unsigned(cx, count), skipped)
    )


@FUNCTIONS.on(storage.field)
def _field(cx: Context, container: Reference, name: Any) -> Value:
    return Scalar(cx.convert(field(cx, container, name.obj), Type.I32))


@FUNCTIONS.on(storage.set_field)
def set_field(cx: Context, container: Reference, name: Any, value: Value) -> Value:
    require_changeable(cx, container)
    which = int(runtime(cx).layout.Header[name.obj])
    return call_runtime(cx, runtime(cx).lists.set_field, container.handle, which, _unsigned(cx, value))


@FUNCTIONS.on(storage.class_of)
def _class_of(cx: Context, value: Value) -> Value:
    if isinstance(kind := type_of(value), TableType) and kind.cls is dict:
        return Static(dict)  # it gives its items as any dict does
    return Static(value.type.cls) if is_container(value) else NONE


@FUNCTIONS.on(storage.as_class)
def _as_class(cx: Context, container: Reference, cls: Any) -> Value:
    return Reference(replace(kind_of(container), cls=cls.obj, subclass=None), container.parts)


@FUNCTIONS.on(storage.as_index)
def _as_index(cx: Context, number: Value) -> Value:
    number = integer(cx, number)
    if isinstance(number, Literal):
        return replace(number, options=tuple(max(min(each, _LARGEST), -_LARGEST) for each in number.options))
    index = number.operand
    if index.type is not Type.I32:
        index = cx.op(Op.MIN, cx.op(Op.MAX, index, -_LARGEST) if index.type.is_signed else index, _LARGEST)
    return Scalar(cx.convert(index, Type.I32))
