"""Between Python's values and the front end's, which serve as their templates.

Variables hold plain numbers, tuples and enum members. They are converted when they are read, not when they are
assigned, so after `total = 0` a debugger shows 0 although `total` is a float.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from vkasync.debug.python_device import memory, strings, tables
from vkasync.executor.marshal import numbers_in
from vkasync.frontend.optionals import contents_of, is_optional, optional
from vkasync.frontend.overflow import would_round
from vkasync.frontend.type_system.maybe import IS_NONE, Maybe
from vkasync.frontend.type_system.terms import Term
from vkasync.frontend.type_system.types import (
    NONE,
    ColumnType,
    ReferenceType,
    Static,
    TableType,
    TextType,
    ValueType,
    member_or_number,
    parts_of,
    settled,
)
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Member,
    Opaque,
    Reference,
    Scalar,
    Tile,
    Tuple,
    Value,
    assemble,
    literal,
    map_leaves,
    map_operands,
    operands_of,
    variables_for,
)
from vkasync.ir.nodes import Const, Type, Var, zero
from vkasync.lang import structs
from vkasync.lang.scalars import fits, normalise, to_bytes


class NotThatConstant(Exception):
    """A value is not the constant that its template has."""


class IsNone(NotThatConstant, TypeError):
    """A value is None, and its template is not of a type that may be."""


@dataclass(frozen=True)
class Deferred:
    """A part of an expression that the operation around it will compute: a term, and its operands' values."""

    term: Term
    parts: list[int]


@functools.cache
class _Nothing:
    def __init__(self, kind: ReferenceType) -> None:
        self._kind = kind

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ValueError(
            f"this {self._kind} is the zero that va.select gives when a branch with no value wins"
        )


def conform(template: Value | None, value: Any) -> Any:
    """The value in the template's type, which must hold it. None stays so, until something needs a value."""
    if value is None or template is None:
        return value
    template = contents_of(template)
    if isinstance(template, Scalar):
        scalar = template.operand.type
        if scalar is Type.BOOL:
            return bool(value)
        if not scalar.is_float:
            if not fits(scalar, number := int(value)):
                raise OverflowError(
                    f"{number} does not fit in {scalar}; use a wider type, or va.{scalar}(...) to wrap"
                )
            return _in_class(template, number)
        if value != value:
            return float(value)  # keeps its payload
        if template.is_whole and normalise(scalar, value) != value:
            raise OverflowError(would_round(scalar))
        return int(value) if template.is_whole and math.isfinite(value) else normalise(scalar, value)
    match template:
        case Tuple(items, cls):
            return structs.make(cls, map(conform, items, structs.items_of(value)))
        case Literal():
            return _in_class(template, int(value)) if hasattr(value, "__index__") else float(value)
        case Tile():
            return value.held_as(template.type.element)
    return value


def zero_of(template: Value | None) -> Any:
    match template:
        case Tuple(items, cls) if cls is not Maybe:
            return structs.make(cls, map(zero_of, items))
        case Reference(kind):
            return [] if kind.is_set else _Nothing(kind)
        case Scalar() | Array() | Member() | Opaque():
            return conform(template, from_parts(template, iter([0] * len(operands_of(template)))))
    return None


def _in_class(template: Scalar | Literal, number: Any) -> Any:
    return member_or_number(template.cls, number) if template.cls else number


def template_of(kind: ValueType) -> Value:
    return assemble(kind, iter(variables_for(kind, "")))


def _is_empty_table(template: Value) -> bool:
    is_table = isinstance(template, Opaque) and isinstance(template.type, TableType)
    return is_table and operands_of(template)[2] == zero(Type.I32)


def as_input(template: Value) -> Value:
    """The template with variables of its own. Numbers that are known stay so, unless they may be None."""
    if isinstance(template, Tuple):
        if template.cls is Maybe:
            return template_of(settled(template.type))
        return Tuple(tuple(map(as_input, template.items)), template.cls)

    def fresh(leaf: Value) -> Value:
        if isinstance(leaf, Literal):
            return replace(leaf, selector=leaf.selector and Var("", Type.U32))
        if isinstance(leaf, Scalar) and isinstance(leaf.operand, Const):
            return leaf
        if isinstance(leaf, Scalar | Static):
            return map_operands(leaf, lambda old: Var("", old.type))
        if _is_empty_table(leaf):  # it is searched for items of any type
            return map_operands(leaf, lambda old: old if isinstance(old, Const) else Var("", old.type))
        return template_of(leaf.type)

    return map_leaves(template, fresh)


def fitted(template: Value, value: Any) -> Value:
    """The template without the constants that `value` contradicts."""
    if is_optional(template):
        return template
    if value is None and template != NONE:
        return optional(Var("", Type.BOOL), template)
    if isinstance(template, Tuple):
        return Tuple(tuple(map(fitted, template.items, structs.items_of(value))), template.cls)
    try:
        add_parts(template, value, [])
    except NotThatConstant:
        if isinstance(template, Scalar):
            return replace(template, operand=Var("", template.operand.type))
        if isinstance(template, Opaque):
            return template_of(template.type)
        if isinstance(value, Deferred):
            return Static(value.term)
        return (
            replace(template, options=(value,), selector=None)
            if isinstance(template, Literal)
            else literal(value)
        )
    return template


def _is_same(a: Any, b: Any) -> bool:
    """Tells 1 from 1.0, and 0.0 from -0.0."""
    return bool(repr(a) == repr(b) if isinstance(a, float) or isinstance(b, float) else a == b)


def add_parts(template: Value, value: Any, parts: list[Any]) -> None:
    """Appends what `operands_of(template)` stand for. A reference's handle, or a tile's part, is the object itself."""
    if is_optional(template):
        parts.append(value is not None)
        if value is None:
            parts += [zero(each.type).value for each in operands_of(template)[1:]]
            return
        template = template.items[1]
    if value is None and template != NONE:
        raise IsNone(IS_NONE)
    if isinstance(template, Scalar):
        value = float(value) if template.is_whole else value
        if isinstance(template.operand, Const) and not _is_same(template.operand.value, value):
            raise NotThatConstant
        parts.append(int(value) if template.cls else value)
        return
    match template:
        case Static(Term() as term):
            if not (isinstance(value, Deferred) and value.term.shape == term.shape):
                raise NotThatConstant
            parts += value.parts
        case Literal(options, selector):
            position = next((index for index, option in enumerate(options) if _is_same(option, value)), None)
            if position is None:
                raise NotThatConstant
            parts += [] if selector is None else [position]
        case Array():
            parts += value.parts(len(template.strides))
        case Tuple(items):
            for item, each in zip(items, structs.items_of(value), strict=True):
                add_parts(item, each, parts)
        case Opaque(TableType()):
            if value and _is_empty_table(template):
                raise NotThatConstant
            parts += value.parts if value else [0, 0, 0]  # an empty list may stand for one
        case Opaque():
            parts += strings.to_parts(value)
        case Tile():
            parts += [value] * len(template.parts)
        case Member(cls):
            parts.append(list(cls).index(value))
        case Reference(kind):
            parts += [value, len(value), 0] if kind.is_set else [value]


def from_parts(template: Value, parts: Iterator[Any], objects: dict[int, Any] | None = None) -> Any:
    """`objects` has what stands at run time for those that only the front end knows, by their id."""
    match template:
        case Scalar(is_whole=True):
            return conform(template, next(parts))
        case Scalar():
            return (
                bool(next(parts)) if template.operand.type is Type.BOOL else _in_class(template, next(parts))
            )
        case Literal(options, selector):
            return _in_class(template, options[0 if selector is None else next(parts)])
        case Static(Term() as term):
            return Deferred(term, [next(parts) for _ in range(term.operand_count)])
        case Tuple((_, contents), cls) if cls is Maybe:
            is_present, *inner = (next(parts) for _ in operands_of(template))
            return from_parts(contents, iter(inner), objects) if is_present else None
        case Tuple(items, cls):
            return structs.make(cls, (from_parts(item, parts, objects) for item in items))
        case Array():
            low, high, *shape = (next(parts) for _ in range(2 + len(template.shape)))
            start, *strides = [next(parts) for _ in parts_of(template.type)[2 + len(shape) :]] or [0]
            return memory.Array(template.type, low, high, tuple(shape), start, tuple(strides))
        case Opaque(TableType() as kind):
            return tables.from_parts(kind, [next(parts) for _ in template.parts], _of_constants)
        case Opaque(TextType() | ColumnType() as own):
            return strings.from_parts(own, [next(parts) for _ in template.parts])
        case Member(cls):
            return list(cls)[next(parts)]
        case Reference() | Tile():
            handle, *_ = (next(parts) for _ in template.parts)
            return handle
    assert isinstance(template, Static)
    return (objects or {}).get(id(template.obj), template.obj)


def _of_constants(template: Value) -> Any:
    constants: Any = operands_of(template)
    return from_parts(template, (each.value for each in constants))


def to_words(kind: ValueType, value: Any) -> bytes:
    """As a device holds it. A channel or the like becomes 0."""
    template, parts = template_of(kind), list[Any]()
    add_parts(template, conform(template, value), parts)
    return b"".join(
        map(to_bytes, parts_of(kind), (each if isinstance(each, int | float) else 0 for each in parts))
    )


def from_words(kind: ValueType, words: bytes) -> Any:
    return from_parts(template_of(kind), numbers_in(words, parts_of(kind)))


def objects_in(template: Value, value: Any) -> dict[int, Any]:
    if value is None:
        return {}
    if isinstance(template := contents_of(template), Tuple):
        return {
            key: obj
            for pair in zip(template.items, structs.items_of(value), strict=True)
            for key, obj in objects_in(*pair).items()
        }
    return {id(template.obj): value} if isinstance(template, Static) else {}
