"""Finds the library's method for each operation on a container."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict, deque
from collections.abc import ItemsView, KeysView, Sequence, ValuesView
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from vkasync.frontend import advice
from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import truth
from vkasync.frontend.containers import atomics, lengths, lists, tables  # noqa: F401
from vkasync.frontend.containers.access import kind_of, operation
from vkasync.frontend.context import FUNCTIONS, SYNTAX, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.lazy_arrays import lazy_in, stored
from vkasync.frontend.library.containers import deques, dicts, sequences, sets, storage
from vkasync.frontend.memory.arrays import Slice
from vkasync.frontend.numeric import overloads
from vkasync.frontend.numeric.operators import PYTHON
from vkasync.frontend.syntax.expressions import Method, evaluate_all
from vkasync.frontend.type_system.container_types import CONTAINERS, VIEWS, is_container
from vkasync.frontend.type_system.types import NONE, Static, TableType
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Reference,
    Scalar,
    Tuple,
    Value,
    known_number,
    operands_of,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand

_LIBRARY: dict[type, type] = {
    list: sequences.List,
    deque: deques.Deque,
    dict: dicts.Dict,
    defaultdict: dicts.DefaultDict,
    Counter: dicts.Counts,
    set: sets.Set,
    KeysView: dicts.Keys,
    ValuesView: dicts.Values,
    ItemsView: dicts.Items,
}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "or": "|", "and": "&", "xor": "^"}
_SERVE_AS_KEYS = ("__getitem__", "__contains__")
_CONVERT = "convert one of them, with list(...) or set(...)"
_BY_COUNT = "go over the counts, with `for key, n in counts.items()`"


def _method(container: Reference, name: str) -> FunctionType | None:
    if name in lengths.RESIZING:
        lengths.note_resize(container)
    found = getattr(_LIBRARY[kind_of(container).python], name, None)
    return found if isinstance(found, FunctionType) else None


@dataclass(frozen=True)
class SetDefault:
    """It makes an empty default only if the key is missing, or each call would leave one to the collector."""

    table: Reference
    described, remedy, single_use = Method.described, Method.remedy, True


@SYNTAX.on(SetDefault)
def _set_default(
    cx: Context, method: SetDefault, nodes: Sequence[ast.expr], named: dict[str, ast.expr]
) -> Value:
    table = method.table
    if named or len(nodes) != 2 or not _is_empty_container(cx, nodes[1]):
        keywords = {name: cx.evaluate(node) for name, node in named.items()}
        return cx.call(dicts.Dict.setdefault, table, *evaluate_all(cx, nodes), keywords=keywords)
    key = cx.evaluate(nodes[0])
    found = tables.find(cx, table, key)

    def add() -> Value:
        return Scalar(operands_of(tables.find_or_add(cx, table, key, cx.evaluate(nodes[1])))[0])

    return tables.value_of(cx, table, choose(cx, truth(cx, found), lambda: found, add))


def _is_empty_container(cx: Context, node: ast.expr) -> bool:
    match node:
        case ast.List(elts=[]) | ast.Dict(keys=[]):
            return True
        case ast.Call(ast.Name() | ast.Attribute(ast.Name()) as function, [], []):
            with cx.into([]):
                return cx.evaluate(function) in [Static(each) for each in CONTAINERS]
    return False


@operation("attribute")
def _attribute(cx: Context, container: Reference, name: str) -> Value:
    is_private = name.startswith("_") and name not in _SERVE_AS_KEYS
    if is_private or (method := _method(container, name)) is None:
        known = [each for each in dir(_LIBRARY[kind_of(container).python]) if not each.startswith("_")]
        otherwise = f"its methods are {', '.join(known)}" if known else "make a list or a set of it"
        if hasattr(Counter, name) and kind_of(container).python is Counter:
            otherwise = _BY_COUNT
        cx.refuse(
            f"{container.type} has no attribute `{name}` in a task", advice.for_name(name, known, otherwise)
        )
    if method is dicts.Dict.setdefault:
        return Static(SetDefault(container))

    def invoke(values: list[Value], keywords: dict[str, Value]) -> Value:
        result = cx.call(method, container, *values, keywords=keywords)
        return lengths.with_length(result, lengths.length_of(container)) if name == "copy" else result

    return Static(Method(invoke))


def item(cx: Context, verb: str, container: Reference, key: Value, *value: Value) -> Value:
    """`verb` is "get", "set" or "del"."""
    name, remedy = f"__{verb}item__", "go over it with `for`, or make a list of it"
    if isinstance(key, Static) and isinstance(key.obj, Slice):
        name, key = f"__{verb}slice__", Tuple((key.obj.lower, key.obj.upper, key.obj.step))
    if (method := _method(container, name)) is None:
        cx.refuse(f"{container.type} cannot be {'sliced' if 'slice' in name else 'indexed'}", remedy)
    result = cx.call(method, container, key, *value)
    is_copy = name == "__getslice__" and key == Tuple((NONE, NONE, NONE))
    return lengths.with_length(result, lengths.length_of(container)) if is_copy else result


@operation("item")
def _get(cx: Context, container: Reference, key: Value) -> Value:
    return item(cx, "get", container, key)


@dataclass(frozen=True)
class _Place:
    """The target of an assignment, as `elements.Place` is in an array."""

    container: Reference
    key: Value

    def load(self, cx: Context) -> Value:
        return item(cx, "get", self.container, self.key)

    def store(self, cx: Context, value: Value) -> None:
        item(cx, "set", self.container, self.key, stored(cx, value))


@operation("place")
def _place(cx: Context, container: Reference, key: Value) -> _Place:
    return _Place(container, key)


operation("len")(lists.size)


@operation("truth")
def _truth(cx: Context, container: Reference) -> Operand:
    return cx.op(Op.NE, lists.count_of(cx, container), 0)


@operation("contains")
def _contains(cx: Context, container: Reference, wanted: Value) -> Operand:
    return truth(cx, cx.call(_method(container, "__contains__"), container, wanted))


@operation("binary")
def _binary(cx: Context, _: Reference, op: type[ast.operator], left: Value, right: Value) -> Value:
    """One of the two is a container."""
    name = overloads.ARITHMETIC[op]
    if op is ast.Mult and not is_container(left):
        left, right = right, left
    if is_container(left) and (method := _method(left, f"__{name}__")):
        is_alike = is_container(right) and right.type.cls is left.type.cls
        if isinstance(right, Scalar | Literal) if op is ast.Mult else is_alike:
            own, other = (
                lengths.length_of(left),
                known_number(right) if op is ast.Mult else lengths.length_of(right),
            )
            length = None if own is None or other is None else max(int(PYTHON[op](own, other)), 0)
            return lengths.with_length(cx.call(method, left, right), length)
    if any(is_container(each) and kind_of(each).python is Counter for each in (left, right)):
        remedy = "add counts with counts.update(other)" if op is ast.Add else _BY_COUNT
    elif all(is_container(each) or isinstance(type_of(each), TableType) for each in (left, right)):
        remedy = f"make both {'lists, with list' if op is ast.Add else 'sets, with set'}(...)"
    else:
        remedy = "apply it to each item, in a comprehension"
    cx.refuse(f"`{_SYMBOLS.get(name, name)}` does not work on {type_of(left)} and {type_of(right)}", remedy)


@operation("update")
def _update(cx: Context, container: Reference, op: type[ast.operator], value: Value) -> Value:
    """An augmented assignment changes the container itself."""
    method = _method(container, f"__i{overloads.ARITHMETIC[op]}__")
    if op is ast.Add and container.type.cls is list and (isinstance(value, Array) or lazy_in(value)):
        cx.refuse(
            "`+=` with an array does not extend a list: NumPy makes an array of the sums",
            "write items.extend(a) to append the elements, or start from an array to add them",
        )
    if method is None or (container.type.cls is set and not (is_container(value) and value.type.cls is set)):
        return _binary(cx, container, op, container, value)
    return cx.call(method, container, value)


@operation("compare")
def _compare(cx: Context, container: Reference, op: type[ast.cmpop], left: Value, right: Value) -> Operand:
    """One of the two is a container."""
    is_alike = is_container(left) and is_container(right) and left.type.cls is right.type.cls
    if any(is_container(each) and each.type.cls in VIEWS for each in (left, right)):
        cx.refuse("a view of a dict cannot be compared in a task", _CONVERT)
    if any(isinstance(type_of(each), TableType) for each in (left, right)):
        cx.refuse("a captured table cannot be compared in a task", "compare a copy, as from list(table)")
    if op in (ast.IsNot, ast.NotEq):
        return cx.op(Op.NOT, _compare(cx, container, ast.Is if op is ast.IsNot else ast.Eq, left, right))
    if op in (ast.Is, ast.Eq) and not is_alike:
        if op is ast.Eq and not (
            NONE in (left, right) or isinstance(left, Tuple) or isinstance(right, Tuple)
        ):
            if not (is_container(left) and is_container(right)):
                cx.refuse(f"{type_of(left)} never equals {type_of(right)}", "compare its items")
        return ir.FALSE
    if op in (ast.Gt, ast.GtE):
        return _compare(cx, container, ast.Lt if op is ast.Gt else ast.LtE, right, left)
    if is_alike and is_container(left) and is_container(right):
        if op is ast.Is:
            return cx.op(Op.EQ, left.handle, right.handle)
        if method := _method(left, {ast.Eq: "__eq__", ast.Lt: "__lt__", ast.LtE: "__le__"}[op]):
            return truth(cx, cx.call(method, left, right))
        if kind_of(left).python is Counter:
            cx.refuse("a task cannot order Counters", "write all(n <= b[key] for key, n in a.items())")
    cx.refuse(f"{type_of(left)} and {type_of(right)} have no order", "compare their lengths or their items")


@operation("unpack")
def _unpack(cx: Context, container: Reference, count: int, star: int | None) -> list[Value]:
    """The items for so many targets, of which the one at `star` takes a list of the rest."""
    items = container if container.type.cls is list else cx.call(list, container)
    assert isinstance(items, Reference)
    length, fixed = lists.count_of(cx, items), count - (star is not None)
    least = "" if star is None else "at least "
    message = f"not enough values to unpack (expected {least}{fixed}, got {{}})"
    check(cx, cx.op(Op.LE, ir.u32(fixed), length), ValueError, message, length, always=True)
    if star is None:
        message = f"too many values to unpack (expected {fixed})"
        check(cx, cx.op(Op.LE, length, fixed), ValueError, message, always=True)

    def part(position: int) -> Value:
        from_end = Scalar(cx.op(Op.SUB, length, count - position))
        if position == star:
            return _get(
                cx, items, Static(Slice(Literal((star,)), Scalar(cx.op(Op.ADD, from_end.operand, 1)), NONE))
            )
        return lists.load(cx, items, Literal((position,)) if star is None or position < star else from_end)

    return [part(position) for position in range(count)]


@FUNCTIONS.on(storage.insist)
def _insist(cx: Context, condition: Value, error: Any, message: Any, container: Value = NONE) -> Value:
    text = message.obj.format(kind_of(container).name) if is_container(container) else message.obj
    check(cx, truth(cx, condition), error.obj, text, always=True)
    return NONE
