"""Hashing and comparing what containers hold."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import FunctionType

from vkasync.frontend import opaque
from vkasync.frontend.branches import choose
from vkasync.frontend.captures import capture_attribute
from vkasync.frontend.coerce import coerce, integer, operand, truth
from vkasync.frontend.containers.access import as_user, runtime, words_in
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import abort
from vkasync.frontend.library.containers import storage
from vkasync.frontend.numeric import overloads
from vkasync.frontend.numeric.comparisons import compare
from vkasync.frontend.numeric.operators import binary, cast
from vkasync.frontend.optionals import absent, contents_of, is_present
from vkasync.frontend.type_system.container_types import ContainerType, is_container
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import (
    NONE,
    ArrayType,
    ColumnType,
    Static,
    TupleType,
    ValueType,
    as_number,
    may_be_none,
    text_type,
)
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Member,
    Reference,
    Scalar,
    Tuple,
    Value,
    boolean,
    leaves,
    operands_of,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type


def hash_of(cx: Context, key: Value) -> Operand:
    words = Tuple(tuple(map(Scalar, _hashed_words(cx, key))))
    return operand(cx, cx.call(runtime(cx).tables.mixed, words))


def is_told_by_words(key: Value) -> bool:
    """Whether it equals just the keys that have its words. A float may be NaN, and a class may have an `__eq__`."""
    if isinstance(key, Tuple):
        return key.cls is None and all(map(is_told_by_words, key.items))
    return isinstance(key, Scalar) and key.cls is None and key.operand.type.is_integer


def is_told_by_hash(key: Value) -> bool:
    """Whether no other key of its type has its hash."""
    return is_told_by_words(key) and words_in(type_of(key)) == 1


def _hashed_words(cx: Context, key: Value) -> Iterator[Operand]:
    """They are the same for keys that are equal."""
    if isinstance(type_of(key), ArrayType | ColumnType | ContainerType):
        cx.refuse(f"{type_of(key)} cannot be a key, or an item of a set", "use a number or a tuple")
    if isinstance(key, Tuple | Member | Scalar) and key.cls and overloads.method_for(cx, ast.Eq, key):
        method = capture_attribute(cx, key.cls, "__hash__")
        if not isinstance(method, FunctionType):
            cx.refuse(f"{key.cls.__name__} defines `__eq__` but no `__hash__`", "define that too")
        yield from cx.to_words([operand(cx, integer(cx, cx.call(method, key)))])
    elif text_type(type_of(key)):
        yield opaque.apply(cx, "hash", key)
    elif isinstance(key, Tuple):
        for item in key.items:
            yield from _hashed_words(cx, item)
    else:
        for part in operands_of(key):
            zero = ir.zero(part.type)  # which -0.0 equals
            yield from cx.to_words(
                [cx.select(cx.op(Op.EQ, part, zero), zero, part) if part.type.is_float else part]
            )


def as_key(cx: Context, wanted: Value, kind: ValueType) -> tuple[Value, Operand]:
    """The key of that type which may equal `wanted`, and whether it does."""
    if may_be_none(type_of(wanted)) and not may_be_none(kind):
        if contents_of(wanted) == NONE:
            return contents_of(absent(kind)), ir.FALSE
        key, fits = as_key(cx, contents_of(wanted), kind)
        return key, cx.op(Op.AND, fits, is_present(wanted))
    held = as_number(kind)
    differs = wanted.operand.type is not held if isinstance(wanted, Scalar) else held is not kind
    if isinstance(wanted, Scalar | Literal) and isinstance(held, Type) and differs:
        return (key := cast(cx, held, wanted)), compare(cx, ast.Eq, key, wanted)
    is_tuple = isinstance(wanted, Tuple) and wanted.cls is None
    if is_tuple and isinstance(kind, TupleType) and kind.cls is not Maybe:
        assert isinstance(wanted, Tuple)
        if len(wanted.items) == len(kind.items):
            pairs = [as_key(cx, item, each) for item, each in zip(wanted.items, kind.items, strict=True)]
            fits = ir.TRUE
            for _, each in pairs:
                fits = cx.op(Op.AND, fits, each)
            return Tuple(tuple(key for key, _ in pairs), kind.cls), fits
    return coerce(cx, wanted, kind, "a key of this container"), ir.TRUE


@FUNCTIONS.on(storage.equal)
def equal(cx: Context, a: Value, b: Value) -> Value:
    with as_user(cx):
        return Scalar(compare(cx, ast.Eq, a, b))


@FUNCTIONS.on(storage.add)
def _add(cx: Context, a: Value, b: Value) -> Value:
    with as_user(cx):
        return binary(cx, ast.Add, a, b)


@FUNCTIONS.on(storage.less)
def _less(cx: Context, a: Value, b: Value) -> Value:
    with as_user(cx):
        if not _has_order(cx, a):
            cx.refuse(
                f"values of {type_of(a)} have no order", "order them by a key, or put a number before each"
            )
        return _precedes(cx, a, b)


def _has_order(cx: Context, value: Value) -> bool:
    if isinstance(value, Member):
        return overloads.method_for(cx, ast.Lt, value) is not None
    return value.type.cls is not dict if is_container(value) else not isinstance(value, Array | Reference)


def _precedes(cx: Context, a: Value, b: Value) -> Value:
    if not _has_order(cx, a):
        abort(cx, TypeError, [Static(f"'<' not supported between instances of {type_of(a)}")])
    is_plain = all(isinstance(leaf, Scalar) for leaf in leaves(a))
    if is_plain or not (isinstance(a, Tuple) and isinstance(b, Tuple)) or a.cls is Maybe:
        return Scalar(compare(cx, ast.Lt, a, b))
    if overloads.method_for(cx, ast.Lt, a) or len(a.items) != len(b.items):
        return Scalar(compare(cx, ast.Lt, a, b))
    (first, *rest), (other, *others) = a.items, b.items
    is_tie = ir.FALSE if isinstance(first, Array) else truth(cx, equal(cx, first, other))
    return choose(
        cx,
        is_tie,
        lambda: _precedes(cx, Tuple(tuple(rest)), Tuple(tuple(others))) if rest else boolean(False),
        lambda: _precedes(cx, first, other),
    )
