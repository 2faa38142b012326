"""`str` and `bytes`. At run time one is a reference to bytes that last as long as the submission and never change.

They lie in an argument or among the program's constants, since nothing makes new ones. A literal stays a `Static`
until it meets a value of run time.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import operand, snapshot, truth
from vkasync.frontend.context import ATTRIBUTES, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.iteration import Iteration, iterate
from vkasync.frontend.library import sequences, text
from vkasync.frontend.memory import arrays
from vkasync.frontend.memory.elements import view
from vkasync.frontend.numeric.comparisons import compare
from vkasync.frontend.numeric.operators import PYTHON
from vkasync.frontend.opaque import OPERATIONS, fields_of, opaque_type
from vkasync.frontend.remembering import remembered
from vkasync.frontend.syntax.expressions import Method
from vkasync.frontend.type_system.types import BYTES, STR, Static, TextType
from vkasync.frontend.type_system.values import (
    Array,
    Opaque,
    Scalar,
    Tuple,
    Value,
    boolean,
    literal,
    operands_of,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Type, Var

_TESTS = {"startswith": text.starts_with, "endswith": text.ends_with}


def _on(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return OPERATIONS.on((TextType, name))


def _known(value: Value) -> Any:
    return value.obj if isinstance(value, Static) else None


def text_of(kind: TextType, data: Value) -> Opaque:
    return Opaque(kind, tuple(operands_of(data)))


def bytes_of(cx: Context, value: Value) -> Array:
    if isinstance(value, Opaque):
        data: Array = fields_of(value)[0]
        return data
    try:
        known = _known(value).encode() if opaque_type(value) == STR else _known(value)
    except UnicodeEncodeError:
        cx.refuse("this string has a lone surrogate, which UTF-8 cannot hold", "write the character itself")
    start = cx.unit.add_constant(known)
    low, high, *_ = operands_of(cx.call(cx.unit.runtime.constants_address))
    return view(cx, Array(Type.U8, low, high, ()), ir.u32(start), (), [Const(Type.I32, len(known))])


@_on("from")
def _from(cx: Context, value: Value, kind: TextType) -> Value | None:
    return text_of(kind, bytes_of(cx, value)) if opaque_type(value) == kind else None


def _call(cx: Context, function: Callable[..., Any], first: Value, second: Value) -> Operand:
    if opaque_type(first) != opaque_type(second):
        kinds = (opaque_type(each) or type_of(each) for each in (first, second))
        cx.refuse(
            "cannot compare {} with {}".format(*kinds),
            "give two strings; s.encode() gives the bytes of one, and member.value the string of an enum's member",
        )
    return truth(cx, cx.call(function, bytes_of(cx, first), bytes_of(cx, second)))


@_on("compare")
def _compare(cx: Context, _: Value, kind: type[ast.cmpop], left: Value, right: Value) -> Operand:
    if isinstance(left, Static) and isinstance(right, Static) and opaque_type(left) == opaque_type(right):
        return boolean(PYTHON[kind](left.obj, right.obj)).operand
    if kind in (ast.Eq, ast.NotEq):  # a literal comes second, where its length bounds the loop
        holds = _call(cx, text.equal, *sorted((left, right), key=lambda each: isinstance(each, Static)))
    else:
        holds = _call(cx, text.is_less, *((left, right) if kind in (ast.Lt, ast.GtE) else (right, left)))
    return holds if kind in (ast.Eq, ast.Lt, ast.Gt) else cx.op(Op.NOT, holds)


@_on("contains")
def _contains(cx: Context, whole: Value, part: Value) -> Operand:
    if opaque_type(whole) == BYTES and opaque_type(part) is None:
        is_byte = cx.op(
            Op.AND, compare(cx, ast.LtE, literal(0), part), compare(cx, ast.Lt, part, literal(256))
        )
        check(cx, is_byte, ValueError, "byte must be in range(0, 256)")
        return truth(cx, cx.call(sequences.contains, bytes_of(cx, whole), part))
    return _call(cx, text.contains, whole, part)


@_on("truth")
def _truth(cx: Context, value: Value) -> Operand:
    return cx.op(Op.NE, bytes_of(cx, value).shape[0], 0)


@_on("hash")
def _hash(cx: Context, value: Value) -> Operand:
    return operand(cx, cx.call(text.hashed, bytes_of(cx, value)))


@_on("len")
def _len(cx: Context, value: Value) -> Value:
    if isinstance(value, Static):
        return literal(len(_known(value)))
    data = bytes_of(cx, value)
    return _length(cx, data) if opaque_type(value) == STR else cx.call(len, data)


def _length(cx: Context, data: Array, *about_it: Var) -> Scalar:
    """Counts only if this place last had another string, and then clears the variables `about_it`."""
    parts = operands_of(data)
    last, length = [remembered(cx, ir.zero(each.type)) for each in parts], remembered(cx, ir.zero(Type.I32))
    differences = (cx.op(Op.NE, *pair) for pair in zip(parts, last, strict=True))
    with cx.when(functools.reduce(functools.partial(cx.op, Op.OR), differences)):
        low, high, size = last
        is_after = cx.op(Op.AND, cx.op(Op.EQ, data.high, high), cx.op(Op.LE, low, data.low))
        shift = cx.select(is_after, cx.op(Op.SUB, data.low, low), ir.u32(0xFFFFFFFF))
        before = Array(Type.U8, low, high, (size,))
        cx.assign(length, operand(cx, cx.call(text.recount, data, before, Scalar(length), Scalar(shift))))
        cx.out += [*map(ir.copy, last, parts), *(ir.copy(each, ir.zero(each.type)) for each in about_it)]
    return Scalar(cx.snapshot(length))


@_on("iterate")
def _iterate(cx: Context, value: Value) -> Iteration:
    if opaque_type(value) == STR:
        return _characters(cx, snapshot(cx, value))
    data = iterate(cx, bytes_of(cx, value))
    return Iteration(data.count, lambda position: _as_int(cx, data.item(position)))


def _characters(cx: Context, value: Value) -> Iteration:
    data, count = bytes_of(cx, value), snapshot(cx, _len(cx, value))
    starts = snapshot(cx, cx.call(text.character_starts, data, count))

    def item(position: Operand) -> Value:
        return text_of(STR, cx.call(text.character_at, data, starts, Scalar(cx.convert(position, Type.I32))))

    return Iteration(operand(cx, count, Type.U32), item)


def _as_int(cx: Context, byte: Value) -> Value:
    """Unlike an array's element it is a plain `int`, which never wraps."""
    return Scalar(operand(cx, byte, Type.I32))


def dense_slice(cx: Context, value: Value, key: Value) -> arrays.Slice | None:
    """None if the key is an index."""
    if not (isinstance(key, Static) and isinstance(key.obj, arrays.Slice)):
        return None
    if not key.obj.is_dense:
        cx.refuse(f"a slice of {opaque_type(value)} cannot have a step", "loop over range(start, stop, step)")
    return key.obj


@_on("item")
def _item(cx: Context, value: Value, key: Value) -> Value:
    data, bounds, is_str = bytes_of(cx, value), dense_slice(cx, value, key), opaque_type(value) == STR
    if bounds is not None and not is_str:
        return text_of(BYTES, arrays.subscript(cx, data, key))
    # It goes on from the character that it took last, so a loop over the indices goes through the string once.
    cursor = [remembered(cx, ir.zero(Type.I32)) for _ in range(2 * is_str)]
    length = operand(cx, _length(cx, data, *cursor) if is_str else _len(cx, value), Type.I32)
    if bounds is None:
        message = f"{'string ' * is_str}index {{}} is out of range for length {{}}"
        start = arrays.position_in(cx, key, length, message)
        if not is_str:
            return _as_int(cx, arrays.item_at(cx, data, start))
        start, count = cx.convert(start, Type.I32), operand(cx, literal(1))
    else:
        start, count, _ = arrays.slice_steps(cx, bounds, length)
    position, offset = cursor
    first = cx.call(text.offset_of, data, *map(Scalar, (length, start, position, offset)))
    cx.out += [ir.copy(offset, operand(cx, first)), ir.copy(position, start)]
    stop = cx.call(
        text.offset_of, data, *map(Scalar, (length, cx.op(Op.ADD, start, count), position, offset))
    )
    return text_of(STR, cx.call(text.between, data, first, stop))


@_on("place")
def _place(cx: Context, value: Value, key: Value) -> None:
    cx.refuse(
        f"a {opaque_type(value)} cannot be changed", "copy its bytes to an array from va.alloc(va.u8, n)"
    )


def _has_affix(
    cx: Context, name: str, whole: Value, values: list[Value], keywords: dict[str, Value]
) -> Value:
    if keywords or len(values) != 1:
        cx.refuse(f"{name}() takes one string, or a tuple of them", "slice the string first")
    found: Value = boolean(False)
    for part in values[0].items if isinstance(values[0], Tuple) else values:
        test = functools.partial(_test, cx, _TESTS[name], whole, part)
        found = choose(cx, truth(cx, found), lambda: boolean(True), test)
    return found


def _test(cx: Context, function: Callable[..., Any], whole: Value, part: Value) -> Value:
    return Scalar(_call(cx, function, whole, part))


def _encode(cx: Context, value: Value, values: list[Value], keywords: dict[str, Value]) -> Value:
    given = [*values, keywords.pop("encoding", Static("utf-8"))]
    if keywords or len(values) > 1 or str(_known(given[0])).lower() not in ("utf-8", "utf8", "utf_8"):
        cx.refuse("a task can encode only as UTF-8", "write s.encode()")
    return text_of(BYTES, bytes_of(cx, value))


@_on("attribute")
def _attribute(cx: Context, value: Value, name: str) -> Value:
    value, kind = snapshot(cx, value), opaque_type(value)
    if name in _TESTS:
        return Static(Method(functools.partial(_has_affix, cx, name, value)))
    if (kind, name) == (STR, "encode"):
        return Static(Method(functools.partial(_encode, cx, value)))
    cx.refuse(
        f"{kind} has no attribute `{name}` in a task",
        f"it has {'encode, ' * (kind == STR)}startswith and endswith; compute other strings on the host",
    )


@ATTRIBUTES.on(str, bytes)
def _attribute_of_literal(cx: Context, obj: object, name: str) -> Value:
    value: Value = _attribute(cx, Static(obj), name)
    return value
