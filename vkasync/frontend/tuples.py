"""Indexing tuples, and building structs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from vkasync.frontend import reads
from vkasync.frontend.captures import MISSING, capture_attribute, from_host
from vkasync.frontend.coerce import coerce, columns_of, common_type, misuse, select_by, unify
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.memory.arrays import Slice, position_in
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.tile_types import TileType
from vkasync.frontend.type_system.types import NONE, Static, TupleType, ValueType, laid_out_as, settled
from vkasync.frontend.type_system.values import (
    Literal,
    Tuple,
    Value,
    assemble,
    known_number,
    one_of,
    operands_of,
)
from vkasync.frontend.variables import with_storage_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Type
from vkasync.ir.tiles import RequireUniform
from vkasync.lang import structs, tile


def annotated_type(cx: Context, annotation: object) -> ValueType:
    """The type for an annotation in the present scope."""
    try:
        return hints.resolve(annotation, cx.scope.function, cx.scope.namespace, cx.float_type)
    except hints.BadAnnotation as error:
        cx.refuse(str(error), error.remedy)


def names_tile(cx: Context, annotation: str) -> bool:
    """`va.Tile` gives neither a shape nor an element, so it declares nothing."""
    try:
        return hints.evaluate(annotation, cx.scope.function, cx.scope.namespace) is tile.Tile
    except hints.BadAnnotation:
        return False


def subscript(cx: Context, value: Tuple, key: Value) -> Value:
    require_sequence(cx, value)
    if isinstance(key, Static) and isinstance(key.obj, Slice):
        bounds = [key.obj.lower, key.obj.upper, key.obj.step]
        numbers: list[Any] = [known_number(bound) for bound in bounds]
        if numbers[2] == 0 or any(
            not isinstance(n, int) and b != NONE for n, b in zip(numbers, bounds, strict=True)
        ):
            cx.refuse("a tuple's slice needs constant bounds", "index it one item at a time")
        return Tuple(value.items[slice(*numbers)])
    known, length = known_number(key), len(value.items)
    if not length or (isinstance(known, int) and not -length <= known < length):
        cx.refuse(f"this tuple has {length} items", "use an index within them")
    position = position_in(cx, key, Const(Type.I32, length), "index {} is out of range for a tuple of {}")
    return item_chosen(cx, value.items, cx.op(Op.MIN, position, length - 1))


def item_chosen(cx: Context, items: Sequence[Value], position: Operand) -> Value:
    """`items[position]`, for a u32 position in range."""
    if isinstance(position, Const):
        return items[int(position.value)]
    if not items:
        cx.refuse("this tuple is empty", "leave the loop out")
    kind = common_type(cx, items, cx.float_type)
    if isinstance(kind, TupleType):
        return Tuple(tuple(item_chosen(cx, each, position) for each in columns_of(cx, items, kind)), kind.cls)
    literals = [item for item in items if isinstance(item, Literal)]
    if len(literals) == len(items):
        if all(item.selector is None for item in literals):
            return one_of(literals, position)
        starts = [sum(len(item.options) for item in literals[:index]) for index in range(len(literals))]
        inner = (
            cx.op(Op.ADD, item.selector or ir.u32(0), at) for item, at in zip(literals, starts, strict=True)
        )
        return one_of(literals, select_by(cx, position, list(inner)))
    if isinstance(kind, TileType):
        cx.add(RequireUniform((), (position,), cx.span))
    rows = [operands_of(unify(cx, item, settled(kind), "an item")) for item in items]
    parts = (select_by(cx, position, column) for column in zip(*rows, strict=True))
    return with_storage_of(items, assemble(kind, parts))


def construct(cx: Context, cls: Any, values: Sequence[Value], keywords: dict[str, Value]) -> Tuple:
    fields = positional = structs.fields_of(cls)
    if is_dataclass := structs.is_dataclass(cls):
        positional = tuple(each.name for each in dataclasses.fields(cls) if not each.kw_only)
    given = dict(zip(positional, values, strict=False))
    if len(values) > len(positional) or any(name in given or name not in fields for name in keywords):
        cx.refuse(f"these are not the fields of {cls.__name__}", f"give each of {', '.join(fields)} once")
    given |= keywords
    for name in fields:
        if name not in given:
            given[name] = _default_of(cx, cls, name)
    made = typed_struct(cx, Tuple(tuple(given[name] for name in fields), cls))
    if is_dataclass and (check := capture_attribute(cx, cls, "__post_init__")) is not MISSING:
        cx.call(check, made)
    return made


def _default_of(cx: Context, cls: Any, name: str) -> Value:
    """Python takes it from the constructor, whatever the class's tables of fields have come to say."""
    constructor: Any = capture_attribute(cx, cls, "__new__" if issubclass(cls, tuple) else "__init__")
    by_position, by_keyword = reads.defaults_of(constructor)
    positional = constructor.__code__.co_varnames[: constructor.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(by_position), strict=False)) | by_keyword
    if name not in defaults:
        cx.refuse(f"{cls.__name__} needs a value for `{name}`", "give every field that has no default")
    if type(defaults[name]).__module__ == dataclasses.__name__:  # it stands for the factory
        return cx.call(cls.__dataclass_fields__[name].default_factory)
    return from_host(cx, defaults[name])


@FUNCTIONS.on(dataclasses.replace)
def _replace(cx: Context, record: Value, /, **changes: Value) -> Value:
    if not (isinstance(record, Tuple) and structs.is_dataclass(record.cls)):
        cx.refuse(misuse(record, "a frozen dataclass")[0], "for a NamedTuple, write x._replace(...)")
    fields = dict(zip(structs.fields_of(record.cls), record.items, strict=True))
    return construct(cx, record.cls, [], fields | changes)


def require_sequence(cx: Context, value: Value) -> None:
    """A dataclass is held as a tuple is, but is none."""
    if isinstance(value, Tuple) and structs.is_dataclass(value.cls):
        cx.refuse(
            f"{value.type} is a dataclass, and so no sequence", "name its fields, or make it a NamedTuple"
        )


def field(cx: Context, value: Tuple, position: int) -> Value:
    """A constant struct may have fields that no device type can hold; then they all stay as they are."""
    if structs.is_dataclass(value.cls):  # a captured one's numbers stay exact, as any object's attributes do
        return value.items[position]
    try:
        hints.resolve(value.cls, cx.scope.function, cx.scope.namespace)
    except hints.BadAnnotation:
        return value.items[position]
    return typed_struct(cx, value).items[position]


def typed_struct(cx: Context, value: Tuple) -> Tuple:
    kind: Any = laid_out_as(annotated_type(cx, value.cls), value.type)
    fields = zip(value.items, kind.items, structs.fields_of(kind.cls), strict=True)
    return Tuple(
        tuple(coerce(cx, item, declared, f"the field `{name}`") for item, declared, name in fields), kind.cls
    )
