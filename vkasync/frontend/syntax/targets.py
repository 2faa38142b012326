"""The left side of an assignment or a `for`."""

from __future__ import annotations

import ast
from collections.abc import Callable

from vkasync.frontend import opaque, variables
from vkasync.frontend.coerce import coerce, misuse, operand
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.intrinsics import Registers
from vkasync.frontend.iteration import Iteration, Stream, all_items, iterate
from vkasync.frontend.memory import arrays
from vkasync.frontend.memory.elements import Place
from vkasync.frontend.optionals import present
from vkasync.frontend.tuples import require_sequence
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import Static, TableType
from vkasync.frontend.type_system.values import Array, Opaque, Tuple, Value
from vkasync.frontend.whole_arrays.selections import SelectionPlace, selects
from vkasync.frontend.whole_arrays.stores import ViewPlace
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op
from vkasync.lang import structs

Binder = Callable[[Context, str, Value], None]


def assign_to(cx: Context, target: ast.expr, value: Value, bind: Binder = variables.assign) -> None:
    """For a tuple of targets, `value` must be a snapshot."""
    if isinstance(target, ast.Name):
        bind(cx, target.id, value)
        return
    with cx.at(target):
        if isinstance(target, ast.Tuple | ast.List):
            for inner, item in zip(target.elts, _unpack(cx, target.elts, present(cx, value)), strict=True):
                assign_to(cx, inner.value if isinstance(inner, ast.Starred) else inner, item, bind)
        elif place := element_place(cx, target):
            cx.note_store(value)
            place.store(cx, value)
        elif isinstance(target, ast.Attribute):
            _store_attribute(cx, cx.evaluate(target.value), target.attr, value)


def element_place(cx: Context, target: ast.expr) -> Place | ViewPlace | SelectionPlace | None:
    """The place of `array[key]`, or of a field in it, at any depth. Other targets are left unevaluated."""
    names = []
    while isinstance(target, ast.Attribute):
        names.append(target.attr)
        target = target.value
    if not isinstance(target, ast.Subscript):
        return None
    array, key = present(cx, cx.evaluate(target.value)), cx.evaluate(target.slice)
    key = present(cx, key) if isinstance(array, Array) else key
    if opaque.opaque_type(array) and not names:
        row: Place = opaque.apply(cx, "place", array, key)
        return row
    if isinstance(array, Tuple):
        remedy = "build a new one, or use va.local(type, size)"
        if array.cls:
            remedy = "build a new one with ._replace(field=...); in an array, write `a[i].field = ...`"
        cx.refuse("a tuple cannot be changed", remedy)
    if is_container(array):
        cx.refuse(
            "a field of a container's item cannot be assigned", f"write x[i] = x[i]._replace({names[-1]}=...)"
        )
    if not isinstance(array, Array):
        cx.refuse(*misuse(array, "an array"))
    if selects(key) and not names:
        return SelectionPlace(array, key)
    if not (names or arrays.names_element(cx, array, key)):
        view = arrays.subscript(cx, array, key)
        assert isinstance(view, Array)
        return ViewPlace(view)
    place = Place.of(array, arrays.offset_of_element(cx, array, key))
    for name in reversed(names):
        cls = getattr(place.holds, "cls", None)
        fields = () if cls is Maybe else structs.fields_of(cls)
        if name not in fields:
            remedy = f"its fields are {', '.join(fields)}" if fields else "assign the whole element"
            cx.refuse(f"{place.holds} has no field `{name}`", remedy)
        place = place.fields()[fields.index(name)]
    return place


def _store_attribute(cx: Context, owner: Value, name: str, value: Value) -> None:
    if not (isinstance(owner, Static) and isinstance(owner.obj, Registers)):
        cx.refuse(
            "attributes cannot be assigned",
            f"for a NamedTuple or a vector, write `x = x._replace({name}=...)`; in an array, `a[i].{name} = ...`",
        )
    register = getattr(owner.obj, name)
    cx.assign(register, operand(cx, coerce(cx, value, register.type, f"`{name}`")))


def _unpack(cx: Context, targets: list[ast.expr], value: Value) -> list[Value]:
    stars = [index for index, target in enumerate(targets) if isinstance(target, ast.Starred)]
    if is_container(value):
        unpacked: list[Value] = opaque.apply(cx, "unpack", value, len(targets), stars[0] if stars else None)
        return unpacked
    if isinstance(value, Array):
        if stars:
            cx.refuse("an array cannot be unpacked with `*`", "slice it, as in first, rest = a[0], a[1:]")
        message = f"cannot unpack {{}} values into {len(targets)} names"
        check(cx, cx.op(Op.EQ, value.shape[0], len(targets)), ValueError, message, value.shape[0])
        return [arrays.item_at(cx, value, ir.u32(index)) for index in range(len(targets))]
    if isinstance(value, Opaque) and isinstance(value.type, TableType) and not stars:
        items_of, count = iterate(cx, value), value.parts[2]
        check(
            cx,
            cx.op(Op.EQ, count, len(targets)),
            ValueError,
            f"cannot unpack {{}} values into {len(targets)} names",
            count,
        )
        return [items_of.item(ir.u32(index)) for index in range(len(targets))]
    if isinstance(value, Static) and isinstance(value.obj, Iteration | Stream):
        value = all_items(cx, value)
    if not isinstance(value, Tuple):
        cx.refuse(*misuse(value, "a tuple"))
    require_sequence(cx, value)
    items, spare = list(value.items), len(value.items) - len(targets)
    if spare < -len(stars) or (spare > 0 and not stars):
        cx.refuse(f"cannot unpack {len(items)} values into {len(targets)} names", "give one name for each")
    for star in stars:
        items[star : star + spare + 1] = [Tuple(value.items[star : star + spare + 1])]
    return items
