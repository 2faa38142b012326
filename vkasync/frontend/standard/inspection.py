"""`isinstance`, `hash` and `ord`."""

from __future__ import annotations

import enum
import typing
from collections.abc import Iterator
from types import FunctionType, NoneType, UnionType

import numpy as np

from vkasync.frontend import opaque
from vkasync.frontend.captures import capture_attribute
from vkasync.frontend.coerce import (
    integer,
    machine_type,
    misuse,
    note_classified,
    operand,
    require_members_kept,
)
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import StoredException
from vkasync.frontend.library import hashing, text
from vkasync.frontend.numeric.operators import fold_literals
from vkasync.frontend.optionals import contents_of, is_optional, is_present
from vkasync.frontend.overflow import note_sighting
from vkasync.frontend.record_classes import CLASS
from vkasync.frontend.strings import bytes_of
from vkasync.frontend.syntax.try_statements import is_of_exception_class
from vkasync.frontend.type_system.types import NONE, STR, Static, TableType, as_number, settled, text_type
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Member,
    Opaque,
    Reference,
    Scalar,
    Tuple,
    Value,
    boolean,
    literal,
    type_of,
)
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Type
from vkasync.lang import structs
from vkasync.lang.types import ARRAY_RANKS, SCALAR_CLASSES

_HASH_OF_NONE = 0xFCA86420  # as from Python 3.12 on


@FUNCTIONS.on(isinstance)
def _is_instance(cx: Context, value: Value, classes: Value, /) -> Value:
    if isinstance(value, Static) and isinstance(value.obj, StoredException):
        return is_of_exception_class(cx, value.obj, classes)
    wanted = tuple(_classes_named(cx, classes))
    is_float = as_number(settled(type_of(contents_of(value)))) in (Type.F32, Type.F64)
    for cls in wanted:
        if issubclass(cls, int) and issubclass(cls, enum.Enum) and not (is_float or int in wanted):
            require_members_kept(cx, contents_of(value), cls, "isinstance")
        elif issubclass(cls, tuple) and cls is not tuple and isinstance(held := contents_of(value), Tuple):
            cx.unit.records.note_use(held.cls, len(held.items), CLASS, cx.span)
    if_present, if_absent = (
        constant(Type.BOOL, any(issubclass(cls, wanted) for cls in _classes_of(cx, each)))
        for each in (contents_of(value), NONE)
    )
    otherwise = (
        issubclass(SCALAR_CLASSES[Type.I32], wanted) if is_float else bool in wanted or if_present.value
    )
    if otherwise != if_present.value:
        note_classified(cx, value)
    return Scalar(cx.select(is_present(value), if_present, if_absent))


def _classes_named(cx: Context, classes: Value) -> Iterator[type]:
    if isinstance(classes, Tuple):
        yield from (cls for item in classes.items for cls in _classes_named(cx, item))
    elif isinstance(classes, Static) and typing.get_origin(classes.obj) in (typing.Union, UnionType):
        yield from _classes_named(cx, Tuple(tuple(map(Static, typing.get_args(classes.obj)))))
    elif isinstance(classes, Static) and isinstance(classes.obj, type) and classes.obj not in ARRAY_RANKS:
        yield classes.obj
    else:
        cx.refuse(misuse(classes, "a class")[0], "name a class without [...], or np.ndarray for any array")


def _classes_of(cx: Context, value: Value) -> list[type]:
    """A number is of Python's class, of vkasync's and of NumPy's."""
    if kind := text_type(type_of(value)):
        return [kind.python]
    match value:
        case Scalar() | Literal():
            scalar = machine_type(value)
            return [
                value.cls or SCALAR_CLASSES[scalar],
                *([scalar.dtype.type] * isinstance(value, Scalar)),
            ]
        case Tuple():
            return [value.cls or tuple]
        case Member():
            return [value.cls]
        case Reference():
            return [getattr(value.type, "python", value.type.cls)]
        case Static(obj) if not hasattr(obj, "described"):
            return [capture_attribute(cx, obj, "__class__") if obj is not None else NoneType]  # type: ignore[list-item]
        case Opaque(TableType(cls)):
            return [cls]
        case Array():
            return [np.ndarray]
    cx.refuse(f"`isinstance` cannot tell the class of {type_of(value)}", "pass a constant flag instead")


@FUNCTIONS.on(hash)
def _hash(cx: Context, value: Value, /) -> Value:
    if value == NONE:
        return Scalar(constant(Type.I64, _HASH_OF_NONE))
    if is_optional(value):
        own, other = (operand(cx, _hash(cx, each), Type.I64) for each in (contents_of(value), NONE))
        return Scalar(cx.select(is_present(value), own, other))
    if cls := getattr(value, "cls", None):
        method = capture_attribute(cx, cls, "__hash__")
        if method is None:
            cx.refuse(f"{cls.__name__} defines `__eq__` but no `__hash__`", "define that too")
        if (
            isinstance(method, FunctionType)
            and method.__module__ != "enum"
            and not structs.is_generated(method)
        ):
            return _hash(cx, integer(cx, cx.call(method, value)))
    if text_type(type_of(value)):
        return Scalar(cx.convert(opaque.apply(cx, "hash", value), Type.I64))
    match value:
        case Tuple():
            hashes = (Scalar(operand(cx, _hash(cx, item), Type.I64)) for item in value.items)
            return cx.call(hashing.of_tuple, Tuple(tuple(hashes)))
        case Member():
            return Scalar(value.position)
        case Scalar() | Literal():
            return _hash_of_number(cx, value)
    cx.refuse(f"{type_of(value)} cannot be hashed in a task", "hash a number, a string or a tuple of those")


def _hash_of_number(cx: Context, value: Scalar | Literal) -> Value:
    if folded := fold_literals(cx, hash, value):
        return Scalar(operand(cx, folded, Type.I64))
    if (kind := machine_type(value)).is_float:
        note_sighting(cx, x := operand(cx, value))
        return cx.call(hashing.of_float, Scalar(x), literal(53 if kind is Type.F64 else 24))
    if kind.bits == 64:
        return cx.call(hashing.of_large_integer, value)
    whole = Scalar(operand(cx, integer(cx, value)))
    return cx.call(hashing.of_small_integer, whole) if kind.is_signed else whole


@FUNCTIONS.on(ord)
def _ord(cx: Context, character: Value, /) -> Value:
    if isinstance(character, Static) and isinstance(known := character.obj, str | bytes):
        if len(known) != 1:
            cx.refuse(
                f"ord() takes one character, not {len(known)}", "index the string, or loop over its bytes"
            )
        return literal(ord(known))
    if not (kind := text_type(type_of(character))):
        cx.refuse(*misuse(character, "a character"))
    return cx.call(text.code_point, bytes_of(cx, character), boolean(kind == STR))
