"""Lists that keep the length that they were made with, and so can become tuples, as in `tuple(sorted((u, v)))`."""

from __future__ import annotations

from dataclasses import replace

from vkasync.frontend.containers import lists
from vkasync.frontend.containers.access import OTHER_LENGTH, kind_of, operation
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.retranslation import Relearn
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.values import Array, Reference, Tuple, Value, literal
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op

RESIZING = frozenset(
    "append extend insert pop remove clear __delitem__ __delslice__ __iadd__ __imul__".split()
)
_LONGEST = 64


def length_of(items: Value) -> int | None:
    if isinstance(items, Array):
        return int(items.shape[0].value) if isinstance(items.shape[0], Const) else None
    if is_container(items):
        return None if kind_of(items).cells[0].is_resized else kind_of(items).length
    return len(items.items) if isinstance(items, Tuple) else None


def with_length(items: Value, length: int | None) -> Value:
    if is_container(items) and items.type.cls is list:
        return Reference(replace(kind_of(items), length=length), items.parts)
    return items


def note_resize(items: Reference) -> None:
    cell = kind_of(items).cells[0]
    was_resized, cell.is_resized = cell.is_resized, True
    if cell.became_tuple and not was_resized:
        raise Relearn


@operation("tuple")
def _tuple(cx: Context, items: Reference) -> Tuple | None:
    if (length := length_of(items)) is None or length > _LONGEST:
        return None
    kind_of(items).cells[0].became_tuple, count = True, lists.count_of(cx, items)
    check(cx, cx.op(Op.EQ, count, length), ValueError, OTHER_LENGTH, count, ir.u32(length), always=True)
    return Tuple(tuple(lists.load(cx, items, literal(position)) for position in range(length)))
