"""`va.add_new`, and the atomics on a list's items and a dict's values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import coerce, integer, misuse, number, operand
from vkasync.frontend.containers import lists, tables
from vkasync.frontend.containers.access import (
    admitted,
    item_type,
    kind_of,
    learn,
    operation,
    require_changeable,
)
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.library.containers import dicts, sequences, sets
from vkasync.frontend.memory.elements import view
from vkasync.frontend.optionals import TAKES_NONE, present
from vkasync.frontend.overflow import require_exact_result
from vkasync.frontend.task_bodies import in_subgroup_task
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.types import WholeType, as_number
from vkasync.frontend.type_system.values import (
    Array,
    Reference,
    Scalar,
    Tuple,
    Value,
    literal,
    operands_of,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Type
from vkasync.ir.sharing import Role
from vkasync.lang.containers import add_new

TAKES_NONE.add(add_new)


@FUNCTIONS.on(add_new)
def _add_new(cx: Context, items: Value, item: Value) -> Value:
    items = present(cx, items)
    if not (is_container(items) and items.type.cls is set):
        cx.refuse(
            misuse(items, "a set")[0], "make one with set(); for a dict, use setdefault or va.atomic_add"
        )
    return cx.call(sets.add_new, items, item)


@operation("atomic")
def _atomic(
    cx: Context,
    container: Reference,
    op: Op,
    key: Value,
    values: Sequence[Value],
    atomic: Callable[..., Value],
) -> Value:
    """`atomic` is the same operation for an array."""
    kind = kind_of(container)
    if kind.cls not in (list, dict):
        cx.refuse(f"there are no atomics on a {kind.name}", "use a list, a dict or an array")
    if in_subgroup_task(cx):
        cx.refuse(f"a subgroup task has no atomics on a {kind.name}", "await a lane task that does it")
    values = [integer(cx, each) if type_of(each) is Type.BOOL else present(cx, each) for each in values]
    for value in values:
        if isinstance(given := number(cx, value), Scalar):
            cx.unit.item_flow.note_stored([given.operand])
        learn(cx, kind.cells[-1], value)
    if op is not Op.ATOMIC_LOAD:
        require_changeable(cx, container)

    def update(cell: Array) -> Value:
        if not isinstance(whole := item_type(cx, kind.cells[-1]), WholeType):
            old = atomic(cell, literal(0), *values)
            cx.unit.item_flow.note_loaded(operands_of(old))
            return old
        given = [coerce(cx, value, whole, "the value") for value in values]
        if not isinstance(old := atomic(cell, literal(0), *given), Scalar):
            return old
        if op is Op.ATOMIC_ADD:
            added = operand(cx, given[0])
            require_exact_result(cx, cx.op(Op.ADD, old.operand, added), old.operand, added)
        return coerce(cx, old, whole, "the value")

    if kind.cls is list:
        return update(_item(cx, container, key))
    if kind.python is Counter and op is Op.ATOMIC_LOAD:
        return cx.call(dicts.Counts.__getitem__, container, key)
    if kind.subclass and (op, kind.subclass.identity) != (Op.ATOMIC_ADD, int):
        return update(tables.number_in(cx, cx.call(dicts.entry_for, container, key), _element(cx, container)))
    if op is not Op.ATOMIC_ADD:
        tables.insist_on_key(cx, entry := tables.find(cx, container, key, Role.ADDS), key)
        return update(tables.number_in(cx, entry, _element(cx, container)))
    element = _element(cx, container)
    cell, is_new = tables.number_to_add_to(cx, container, key, admitted(cx, container, 1, values[0]), element)
    zero = Scalar(ir.zero(element), is_whole=isinstance(item_type(cx, kind.cells[-1]), WholeType))
    return choose(cx, is_new, lambda: zero, lambda: update(cell))


def _element(cx: Context, container: Reference) -> Type:
    element = as_number(item_type(cx, kind_of(container).cells[-1]))
    if not isinstance(element, Type) or element is Type.BOOL:
        cx.refuse(f"there are no atomics on {element}", "keep a number in a container of its own")
    return element


def _item(cx: Context, items: Reference, index: Value) -> Array:
    found = cx.call(sequences.position_of, index, lists.size(cx, items))
    assert isinstance(found, Tuple)
    position, exists = found.items
    check(cx, operand(cx, exists), IndexError, "list index out of range")
    element, (low, high, first) = _element(cx, items), lists.place_of(cx, items, position)
    words = view(cx, Array(Type.U32, low, high, ()), first, (), ())
    return Array(element, words.low, words.high, (Const(Type.I32, 1),))
