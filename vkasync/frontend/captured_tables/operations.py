"""Finding a captured table, and reading a list, a dict or a set that is one. See `packing` for their layout."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, ItemsView, KeysView, Sequence, ValuesView
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from vkasync.frontend import reads, table_contents
from vkasync.frontend.advice import COPY_TABLE
from vkasync.frontend.branches import choose
from vkasync.frontend.captured_tables.packing import (
    BadTable,
    TableSlot,
    integers_among_floats,
    shape_of,
    type_of_table,
)
from vkasync.frontend.captures import capture_table
from vkasync.frontend.coerce import from_pool, operand, truth
from vkasync.frontend.containers.access import Callback
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import abort
from vkasync.frontend.iteration import Iteration
from vkasync.frontend.library import sequences
from vkasync.frontend.memory import arrays
from vkasync.frontend.memory.elements import access, view
from vkasync.frontend.numeric.comparisons import compare
from vkasync.frontend.opaque import OPERATIONS
from vkasync.frontend.optionals import contents_of, is_optional, is_present
from vkasync.frontend.overflow import bounded
from vkasync.frontend.syntax.expressions import Method
from vkasync.frontend.type_system.types import NONE, Static, TableType, parts_of
from vkasync.frontend.type_system.values import (
    Array,
    Member,
    Opaque,
    Scalar,
    Tuple,
    Value,
    assemble,
    literal,
    map_leaves,
    operands_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Const, Op, Operand, Type
from vkasync.lang.scalars import limits

_VIEWS = {"keys": KeysView, "values": ValuesView, "items": ItemsView}


@FUNCTIONS.on(capture_table)
def _capture(cx: Context, owner: Static) -> Value:
    unit, table = cx.unit, reads.read(table_contents.contents_of, owner.obj, table_contents.KEY)
    if (slot := unit.tables.get(id(owner.obj))) is None:
        try:
            kind = type_of_table(table, cx.float_type)
        except BadTable as error:
            remedy = error.remedy or (
                "pass it as an argument"
                if isinstance(owner.obj, np.ndarray)
                else "give its items one type; a tuple or the attributes of an object can hold anything"
            )
            cx.refuse(f"a task cannot read this {type(owner.obj).__name__} as a table: {error}", remedy)
        slot = unit.tables[id(owner.obj)] = TableSlot(owner.obj, kind, unit.reserve_constant(4))
        for (row, index), bits in integers_among_floats(table, kind).items():
            unit.mixing.note(((TableType, row), index), 2**bits - 1)
    if (key := slot.offset) not in (loads := cx.locals.floats).tables:
        with cx.into(loads.code):
            address = operands_of(cx.call(unit.runtime.constants_address))
            start = _moved(cx, address, from_pool(cx, Type.U32, ir.u32(slot.offset // 4)))
            loads.tables[key] = cx.snapshot(start[0]), cx.snapshot(start[1])
    low, high = loads.tables[key]
    unit.table_uses.setdefault(high, (slot, cx.span))
    return assemble(slot.kind, iter([low, high, *(Const(Type.I32, each) for each in shape_of(table))]))


def _moved(cx: Context, address: Sequence[Operand], nbytes: Operand) -> tuple[Operand, Operand]:
    moved = view(cx, Array(Type.U8, address[0], address[1], ()), nbytes, (), ())
    return moved.low, moved.high


def _on(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return OPERATIONS.on(*((TableType, name) for name in names))


def _kind(table: Opaque) -> TableType:
    assert isinstance(table.type, TableType)
    return table.type


def _count(cx: Context, table: Opaque) -> Operand:
    return cx.convert(table.parts[2], Type.U32)


def _word(cx: Context, table: Opaque, index: Operand) -> Operand:
    return operand(cx, access(cx, Op.LOAD, Array(Type.U32, table.parts[0], table.parts[1], ()), index))


def _row(cx: Context, table: Opaque, place: Operand) -> Value:
    """What is not used of it is never loaded."""
    kind = _kind(table)
    first = cx.op(Op.MUL, place, size := word_count(parts_of(kind.row)))
    first = first if kind.cls is list else cx.op(Op.ADD, first, _count(cx, table))
    words = (_word(cx, table, cx.op(Op.ADD, first, offset)) for offset in range(size))

    def located(leaf: Value) -> Value:
        if not isinstance(leaf, Array | Opaque):
            return leaf
        distance, _, *rest = operands_of(leaf)
        address = _moved(cx, table.parts, cx.op(Op.ADD, cx.op(Op.MUL, first, 4), distance))
        return assemble(leaf.type, iter([*address, *rest]))

    parts = [cx.from_words(part, words) for part in parts_of(kind.row)]
    cx.unit.mixing.note_loaded((TableType, kind.row), parts)
    return map_leaves(assemble(kind.row, iter(parts)), located)


def _part(row: Value, index: int) -> Value:
    assert isinstance(row, Tuple)
    return row.items[index]


@_on("len")
def _len(cx: Context, table: Opaque) -> Value:
    count = table.parts[2]
    return (
        literal(count.value)
        if isinstance(count, Const)
        else Scalar(bounded(cx, count, 0, limits(Type.I32)[1]))
    )


@_on("truth")
def _truth(cx: Context, table: Opaque) -> Operand:
    return cx.op(Op.NE, table.parts[2], 0)


@_on("iterate")
def _iterate(cx: Context, value: Opaque) -> Iteration:
    table = Opaque(value.type, tuple(map(cx.snapshot, value.parts)))
    cls = _kind(table).cls

    def item(position: Operand) -> Value:
        position = cx.convert(position, Type.U32)
        row = _row(cx, table, position if cls is list else _word(cx, table, position))
        return row if cls in (list, set, ItemsView) else _part(row, cls is ValuesView)

    return Iteration(_count(cx, table), item)


def _comparable(key: Value) -> Value:
    if isinstance(key, Tuple):
        return Tuple(tuple(map(_comparable, key.items)), key.cls if is_optional(key) else None)
    return Scalar(key.position) if isinstance(key, Member) else key


def _look_up(
    cx: Context, table: Opaque, wanted: Value, found: Callable[[Value], Value], missing: Callable[[], Value]
) -> Value:
    """`found` is given the row of that key."""
    kind, span, sought = _kind(table), cx.span, _comparable(contents_of(wanted))

    def test(op: type[ast.cmpop], place: Value) -> Value:
        row = _row(cx, table, operand(cx, place, Type.U32))
        with cx.located(span):
            return Scalar(compare(cx, op, _comparable(row if kind.cls is set else _part(row, 0)), sought))

    def search() -> Value:
        is_before = Static(Callback(functools.partial(test, ast.Lt)))
        place = operand(cx, cx.call(sequences.partition_point, Scalar(_count(cx, table)), is_before))
        is_inside = cx.op(Op.LT, place, _count(cx, table))
        is_there = choose(cx, is_inside, lambda: test(ast.Eq, Scalar(place)), lambda: Scalar(ir.FALSE))
        return Tuple((is_there, Scalar(place)))

    nowhere = Tuple((Scalar(ir.FALSE), Scalar(ir.u32(0))))
    has_rows = cx.op(Op.AND, is_present(wanted), _truth(cx, table))
    is_there, place = operands_of(choose(cx, has_rows, search, lambda: nowhere))
    return choose(cx, is_there, lambda: found(_row(cx, table, place)), missing)


@_on("contains")
def _contains(cx: Context, table: Opaque, item: Value) -> Operand:
    if _kind(table).cls in (dict, set, KeysView):
        return truth(cx, _look_up(cx, table, item, lambda row: Scalar(ir.TRUE), lambda: Scalar(ir.FALSE)))
    return is_present(_position_of(cx, table, item))


def _position_of(cx: Context, table: Opaque, item: Value) -> Value:
    span = cx.span

    def matches(other: Value) -> Value:
        if _truth(cx, table) == ir.FALSE:  # the type of an empty table's items is only a guess
            return Scalar(ir.FALSE)
        with cx.located(span):
            return Scalar(compare(cx, ast.Eq, other, item))

    return cx.call(sequences.first_position, table, Static(Callback(matches)))


@_on("item")
def _item(cx: Context, table: Opaque, key: Value) -> Value:
    kind = _kind(table)
    if kind.cls is dict:
        return _look_up(cx, table, key, lambda row: _part(row, 1), lambda: abort(cx, KeyError, [key]))
    if kind.cls is not list:
        cx.refuse(f"{kind} has no positions", "go over it with `for`, or test with `in`")
    if not (isinstance(key, Static) and isinstance(key.obj, arrays.Slice)):
        message = "list index {} is out of range for length {}"
        return _row(cx, table, arrays.position_in(cx, key, table.parts[2], message))
    if not key.obj.is_dense:
        cx.refuse("a slice of a captured list cannot have a step", "slice a copy, as in list(table)[::2]")
    start, count, _ = arrays.slice_steps(cx, key.obj, table.parts[2])
    skipped = cx.op(Op.MUL, cx.convert(start, Type.U32), 4 * word_count(parts_of(kind.row)))
    return Opaque(kind, (*_moved(cx, table.parts, skipped), count))


@_on("attribute")
def _attribute(cx: Context, table: Opaque, name: str) -> Value:
    kind = _kind(table)

    def get(key: Value, default: Value = NONE) -> Value:
        return _look_up(cx, table, key, lambda row: _part(row, 1), lambda: default)

    def index(item: Value) -> Value:
        position, message = _position_of(cx, table, item), Static("the item is not in the list")
        return choose(
            cx, is_present(position), lambda: contents_of(position), lambda: abort(cx, ValueError, [message])
        )

    def view_as(cls: type) -> Value:
        return Opaque(replace(kind, cls=cls), table.parts)

    methods: dict[str, Callable[..., Value]] = {"index": index} if kind.cls is list else {}
    if kind.cls is dict:
        methods = {"get": get, **{each: functools.partial(view_as, cls) for each, cls in _VIEWS.items()}}
    if name not in methods:
        cx.refuse(
            f"a captured {kind.cls.__name__} has no `{name}` in a task, where it is only read", COPY_TABLE
        )

    def invoke(values: list[Value], keywords: dict[str, Value]) -> Value:
        try:
            inspect.signature(methods[name]).bind(*values)
        except TypeError as error:
            cx.refuse(f"`{name}`: {error}", "check the arguments")
        if keywords:
            cx.refuse(f"`{name}` takes no keywords", "give its arguments by position")
        return methods[name](*values)

    return Static(Method(invoke))


@_on("place", "compare", "hash")
def _unsupported(cx: Context, table: Opaque, *arguments: object) -> NoReturn:
    cx.refuse(f"a task can only index, search and go over a captured {_kind(table).cls.__name__}", COPY_TABLE)
