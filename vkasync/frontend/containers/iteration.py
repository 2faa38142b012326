"""Going over a container. As in CPython, a loop sees what is appended to a list, and others may not change."""

from __future__ import annotations

from collections import deque
from collections.abc import ItemsView, ValuesView
from dataclasses import replace

from vkasync.frontend.awaits import runtime_word
from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import operand
from vkasync.frontend.containers import lists, tables
from vkasync.frontend.containers.access import RACED, field, kind_of, operation, runtime
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.iteration import Iteration, iterate
from vkasync.frontend.library.containers import storage
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Reference, Scalar, Tuple, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type, Var


@operation("iterate")
def _iterate(cx: Context, container: Reference) -> Iteration:
    container = Reference(container.type, (cx.snapshot(container.handle),))
    return _over_table(cx, container) if kind_of(container).is_table else _over_sequence(cx, container)


def _over_sequence(cx: Context, items: Reference) -> Iteration:
    count = lists.count_of(cx, items, places := lists.places_in(cx, items))
    removals = field(cx, items, "REMOVALS") if items.type.cls is deque else None

    def reaches(position: Operand) -> Operand:
        now = lists.places_in(cx, items)
        if removals is not None:
            is_same = cx.op(
                Op.AND, cx.op(Op.EQ, now, places), cx.op(Op.EQ, field(cx, items, "REMOVALS"), removals)
            )
            check(cx, is_same, RuntimeError, "deque mutated during iteration", always=True)
        return cx.op(Op.LT, position, now if removals is None else count)

    return Iteration(count, lambda position: lists.load(cx, items, Scalar(position)), reaches=reaches)


def _over_table(cx: Context, table: Reference) -> Iteration:
    """It goes over a list of the entries that has no holes, so that the items of a range can be found at once."""
    cls, module = table.type.cls, runtime(cx).tables
    name = "Set" if cls is set else "dictionary"
    places = lists.places_in(cx, table)
    holes, removals = field(cx, table, "SKIPPED"), field(cx, table, "REMOVALS")
    count, alone = lists.count_of(cx, table, places), lists.is_alone(cx, table)

    def without_holes() -> Value:
        return Scalar(runtime_word(cx, module.without_holes, table.handle, places, alone, alone))

    entries, first = Reference(table.type, (listed := Var("", Type.U32),)), Var("", Type.U32)
    cx.add(start := ir.Block())
    with cx.into(start.body):
        dense = choose(cx, cx.op(Op.NE, holes, 0), without_holes, lambda: Scalar(table.handle))
        cx.out += [ir.copy(listed, operand(cx, dense)), ir.copy(first, ir.u32(0))]

    def only_first() -> None:
        """Closing the holes each time would make `del d[next(iter(d))]` cost as much as the dict is long."""
        start.body.clear()
        with cx.into(start.body):
            place = operand(cx, cx.call(module.first_place, Scalar(table.handle)))
            cx.out += [ir.copy(listed, table.handle), ir.copy(first, place)]

    def reaches(position: Operand) -> Operand:
        is_same = cx.op(Op.EQ, lists.count_of(cx, table), count)
        check(cx, is_same, RuntimeError, f"{name} changed size during iteration", always=True)
        return cx.op(Op.LT, position, count)

    def item(position: Operand) -> Value:
        is_same = cx.op(Op.EQ, field(cx, table, "REMOVALS"), removals)  # or the entry may have been freed
        check(cx, is_same, RuntimeError, f"{name} keys changed during iteration", always=True)
        entry = Scalar(tables.entry_at(cx, entries, cx.op(Op.ADD, first, position)))
        check(cx, cx.op(Op.NE, entry.operand, 0), RuntimeError, RACED, always=True)
        if cls is ValuesView:
            return tables.value_of(cx, table, entry)
        key = tables.key_of(cx, table, entry)
        return Tuple((key, tables.value_of(cx, table, entry))) if cls is ItemsView else key

    return Iteration(count, item, reaches=reaches, only_first=only_first)


@FUNCTIONS.on(iter)
def _iter(cx: Context, items: Value, /) -> Value:
    """For `next(iter(items))`. An iterator cannot be given a name."""
    if isinstance(items, Static) and getattr(items.obj, "single_use", False):
        return items
    return Static(replace(iterate(cx, items), single_use=True))


@FUNCTIONS.on(storage.steady)
def _steady(cx: Context, items: Value) -> Value:
    if is_container(items) and items.type.cls is list:
        return Static(replace(_iterate(cx, items), reaches=None))
    return cx.call(list, items) if is_container(items) and items.type.cls is deque else items
