"""Expressions other than calls, awaits and conditions."""

from __future__ import annotations

import ast
import enum
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from vkasync.frontend import advice, opaque, references, tuples, variables
from vkasync.frontend.captures import MISSING, capture_attribute, capture_name, from_host
from vkasync.frontend.coerce import misuse, number, snapshot
from vkasync.frontend.context import ATTRIBUTES, CALLABLES, EXPRESSIONS, Context
from vkasync.frontend.iteration import all_items, member_of
from vkasync.frontend.lazy_arrays import ON_ARRAYS, OnArrays, fusing, is_array
from vkasync.frontend.memory import arrays
from vkasync.frontend.memory.elements import size_of
from vkasync.frontend.numeric import signed
from vkasync.frontend.numeric.operators import deferred_binary, unary
from vkasync.frontend.optionals import present
from vkasync.frontend.type_system.strides import transposed
from vkasync.frontend.type_system.types import NONE, Static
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
    leaves,
    literal,
    type_of,
)
from vkasync.frontend.whole_arrays.selections import selection, selects
from vkasync.ir.nodes import Type
from vkasync.ir.overflow import position_of
from vkasync.lang import stand_ins, structs, sync
from vkasync.lang.matrices import Matrix
from vkasync.lang.subgroup import Mask, Subgroup
from vkasync.lang.types import SCALAR_CLASSES

_REFUSALS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Yield: ("a task cannot use `yield`", "return a generator expression or a list"),
}


@EXPRESSIONS.on(ast.AST)
def _unsupported(cx: Context, node: ast.expr) -> Value:
    cx.refuse(
        *_REFUSALS.get(type(node), ("this expression is not supported", "write it with loops and arrays"))
    )


@EXPRESSIONS.on(ast.Constant)
def _constant(cx: Context, node: ast.Constant) -> Value:
    return from_host(cx, node.value)


@EXPRESSIONS.on(ast.Name)
def _name(cx: Context, node: ast.Name) -> Value:
    owner = cx.scope.owner_of(node.id)
    if owner is None:
        return from_host(cx, _host_object(cx, node))
    if _is_global_being_changed(cx, node) and node.id not in (owner.flow or {}):
        cx.refuse(f"globals such as `{node.id}` are constants in a task", "pass in an array and write to it")
    return variables.read(cx, owner, node.id)


def _is_global_being_changed(cx: Context, node: ast.Name) -> bool:
    """Only the target of an augmented assignment is read as a name to store to."""
    return isinstance(node.ctx, ast.Store) and node.id in cx.scope.function.__globals__


def _host_object(cx: Context, node: ast.expr) -> object:
    """The object that a global name, or a chain of attributes from one, refers to; else MISSING."""
    if isinstance(node, ast.Name) and cx.scope.owner_of(node.id) is None:
        found = capture_name(cx, cx.scope.function, node.id)
        if found is MISSING:
            known = [*cx.scope.names.bindings, *cx.scope.function.__globals__]
            remedy = advice.for_name(node.id, known, "define or import it before the task runs")
            cx.refuse(f"the name `{node.id}` is not defined", remedy, node)
        return found
    if isinstance(node, ast.Attribute) and (owner := _host_object(cx, node.value)) is not MISSING:
        if type(owner) in (str, bytes):
            return MISSING
        if isinstance(owner, enum.Enum) or isinstance(from_host(cx, owner), Static):
            return capture_attribute(cx, owner, node.attr)
    return MISSING


@dataclass(frozen=True)
class Method:
    described = "a method"
    remedy = "call it"
    single_use = True
    invoke: Callable[[list[Value], dict[str, Value]], Value]


@CALLABLES.on(Method)
def _call_method(cx: Context, method: Method, values: list[Value], keywords: dict[str, Value]) -> Value:
    return method.invoke(values, keywords)


def _bound(cx: Context, function: object, owner: Value) -> Value:
    return Static(Method(lambda values, keywords: cx.call(function, owner, *values, keywords=keywords)))


@EXPRESSIONS.on(ast.Attribute)
def _attribute(cx: Context, node: ast.Attribute) -> Value:
    if (found := _host_object(cx, node)) is not MISSING:
        if isinstance(found, FunctionType) and any(found in vars(cls).values() for cls in sync.CLASSES):
            cx.refuse(f"`{node.attr}` is called on an object, not on its class", f"write x.{node.attr}(...)")
        return from_host(cx, found)
    with fusing(cx, [node.value] if node.attr in ON_ARRAYS else ()):
        owner, name = present(cx, cx.evaluate(node.value), AttributeError), node.attr
    if is_array(owner) and name in ON_ARRAYS:
        return _bound(cx, OnArrays(name, ON_ARRAYS[name]), owner)
    match owner, name:
        case Static(obj), _ if type(obj) in ATTRIBUTES:
            value: Value = ATTRIBUTES[type(obj)](cx, obj, name)
            return value
        case Static(obj), _ if not hasattr(obj, "described"):
            if (found := capture_attribute(cx, obj, name)) is not MISSING:
                return from_host(cx, found)
        case Tuple(), _ if structs.is_dataclass(owner.cls) and name in (
            fields := structs.fields_of(owner.cls)
        ):
            return tuples.field(cx, owner, fields.index(name))
        case Tuple(), _ if owner.cls and hasattr(owner.cls, name):
            return _struct_attribute(cx, owner, name)
        case Opaque() | Reference(), _ if opaque.opaque_type(owner):
            attribute: Value = opaque.apply(cx, "attribute", owner, name)
            return attribute
        case Reference(), _ if not name.startswith("_") and hasattr(owner.type.cls, name):
            references.require_object(cx, owner)
            return _bound(cx, getattr(owner.type.cls, name), owner)
        case Reference(), _:
            cx.refuse(f"{owner.type} has no attribute `{name}`", references.attribute_remedy(owner.type))
        case Tile(), _ if not name.startswith("_") and hasattr(owner.cls, name):
            return _class_attribute(cx, owner, owner.cls, name)
        case Array(), "shape":
            return Tuple(tuple(map(Scalar, owner.shape)))
        case Array(), "size":
            return Scalar(size_of(cx, owner.shape))
        case Array(), "ndim":
            return literal(len(owner.shape))
        case Array(Type() as element), "dtype":
            return Static(SCALAR_CLASSES[element])
        case Array(), "T":
            cx.unit.ordering.transposes = True
            return transposed(cx, owner)
        case Array(), _ if name in stand_ins.METHODS:
            return _bound(cx, stand_ins.METHODS[name], owner)
        case Array(), "reshape":
            if (
                (results := cx.unit.ordering.results)
                and results[-1].array is owner
                and results[-1].span == cx.span_of(node.value)
            ):
                results[-1] = results[-1]._replace(
                    models=()
                )  # it has no name, so a view is as good as a copy
            return _bound(cx, arrays.reshape, owner)
        case Member() | Scalar() | Literal(), _ if owner.cls and isinstance(
            inspect.getattr_static(owner.cls, name, None), FunctionType | property
        ):
            return _class_attribute(cx, owner, owner.cls, name)
        case Scalar() | Literal(), "bit_count" | "bit_length":
            return _bound(cx, getattr(int, name), owner)
        case Scalar() | Literal(), "value" if owner.cls:
            return number(cx, owner)
        case Member(), "value" | "name":
            values = [from_host(cx, getattr(member, name)) for member in owner.cls]
            return tuples.item_chosen(cx, values, cx.convert(owner.position, Type.U32))
    message, remedy = misuse(owner, "something with that attribute")
    if not (isinstance(owner, Static) and hasattr(owner.obj, "remedy")):
        message = f"{type_of(owner)} has no attribute `{name}` in a task"
        remedy = _attribute_remedy(owner, name)
    cx.refuse(message, remedy)


def _attribute_remedy(owner: Value, name: str) -> str:
    if isinstance(owner, Array):
        is_field = name in structs.fields_of(getattr(owner.element, "cls", None))
        return advice.for_field(name) if is_field else advice.for_array_attribute(name)
    if isinstance(owner, Tile):
        return "it has T, shape, astype, sum, max and min; for other functions use va.tile.map"
    if isinstance(owner, Static) and isinstance(owner.obj, Subgroup):
        return f"it has {', '.join(each for each in dir(Subgroup) if not each.startswith('_'))}"
    if getattr(getattr(owner, "obj", None), "__name__", "") == "vkasync" and name in (
        "min",
        "max",
        "any",
        "all",
    ):
        return "write `await va.reduce(op, items, initial)`, with `min`, `max` or another function as `op`"
    if isinstance(owner, Static):
        return (
            f"write math.{name}"
            if hasattr(math, name)
            else advice.for_name(name, dir(owner.obj), "check the spelling")
        )
    if fields := structs.fields_of(getattr(owner, "cls", None)):
        is_function = name in ("dot", "cross", "length", "normalize") and fields[0] == "x"
        return f"for a vector, write va.{name}(...)" if is_function else f"its fields are {', '.join(fields)}"
    if isinstance(owner, Tuple) and name in ("index", "count"):
        return f"write list(items).{name}(x)"
    if isinstance(owner, Scalar | Literal):
        return "a number has only bit_count() and bit_length(); use operators and the math module"
    return "check the spelling"


def _struct_attribute(cx: Context, owner: Tuple, name: str) -> Value:
    cls: Any = owner.cls
    # A subclass may put something of its own in place of what the NamedTuple defines.
    is_plain = "_fields" in vars(next(base for base in cls.__mro__ if name in vars(base)))
    if is_plain and name in cls._fields:
        position: int = cls._fields.index(name)
        return tuples.field(cx, owner, position)
    if name == "_replace" and is_plain:
        fields = dict(zip(cls._fields, owner.items, strict=True))
        return Static(Method(lambda values, keywords: tuples.construct(cx, cls, values, fields | keywords)))
    return _class_attribute(cx, owner, cls, name)


def _class_attribute(cx: Context, owner: Value, cls: type, name: str) -> Value:
    found = capture_attribute(cx, cls, name)
    if isinstance(found, property):
        return cx.call(found.fget, owner)
    is_method = isinstance(inspect.getattr_static(cls, name, None), FunctionType)
    return _bound(cx, found, owner) if is_method else from_host(cx, found)


@EXPRESSIONS.on(ast.Subscript)
def _subscript(cx: Context, node: ast.Subscript) -> Value:
    return subscript(cx, cx.evaluate(node.value), cx.evaluate(node.slice))


def subscript(cx: Context, container: Value, key: Value) -> Value:
    if isinstance(container := present(cx, container), Array | Tuple):
        key = present(cx, key)
    if isinstance(container, Array | Tuple) and isinstance(key, Static) and isinstance(key.obj, str):
        cx.refuse("a string cannot be an index", advice.for_field(key.obj))
    if opaque.opaque_type(container):
        item: Value = opaque.apply(cx, "item", container, key)
        return item
    if isinstance(container, Array):
        return (
            selection(cx, container, key).gather(cx) if selects(key) else arrays.subscript(cx, container, key)
        )
    if isinstance(container, Tuple) and container.cls is Mask:
        return cx.call(Mask.__getitem__, container, key)
    if isinstance(container, Tuple) and isinstance(key, Tuple) and issubclass(container.cls or tuple, Matrix):
        return cx.call(Matrix.__getitem__, container, key)
    if isinstance(container, Tuple):
        return tuples.subscript(cx, container, key)
    if isinstance(container, Reference) and container.type.is_set:
        message = f"index {{}} is out of range for {container.type} of length {{}}"
        return member_of(cx, container, arrays.position_in(cx, key, container.parts[1], message))
    if isinstance(container, Static) and hasattr(container.obj, "__class_getitem__"):
        written = list(leaves(key))
        if all(isinstance(each, Static) for each in written):  # a type, as in va.Channel[tuple[int, float]]
            try:
                return Static(container.obj[tuple(each.obj for each in written)])  # type: ignore[index, union-attr]
            except TypeError:
                cx.refuse(f"{container} takes one type", "for several values, write tuple[int, float]")
        cx.refuse(f"{container} takes a type, not a value", "write it as in va.Channel[int](capacity)")
    cx.refuse(*misuse(container, "an array or a tuple"))


@EXPRESSIONS.on(ast.Slice)
def _slice(cx: Context, node: ast.Slice) -> Value:
    bounds = arrays.Slice(
        *(cx.evaluate(each) if each else NONE for each in (node.lower, node.upper, node.step))
    )
    return Static(arrays.WHOLE if bounds == arrays.WHOLE else bounds)


def evaluate_all(cx: Context, nodes: Sequence[ast.expr], *, deferring: bool = False) -> list[Value]:
    """Evaluates in order, spreading starred tuples."""
    values: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(cx.evaluate(node, deferring=deferring))
        else:
            spread = cx.evaluate(node)
            assert isinstance(spread, Tuple)
            values += spread.items
    return values


@EXPRESSIONS.on(ast.Starred)
def _starred(cx: Context, node: ast.Starred) -> Value:
    return all_items(cx, cx.evaluate(node.value))


@EXPRESSIONS.on(ast.Tuple)
def _tuple(cx: Context, node: ast.Tuple) -> Value:
    return Tuple(tuple(evaluate_all(cx, node.elts)))


@EXPRESSIONS.on(ast.BinOp)
def _binary(cx: Context, node: ast.BinOp) -> Value:
    chain = [node]  # a long sum is a deep tree, too deep for recursion
    while isinstance(first := chain[-1].left, ast.BinOp):
        chain.append(first)
    for factor in (
        each for link in chain if isinstance(link.op, ast.MatMult) for each in (link.left, link.right)
    ):
        is_transposed = isinstance(factor, ast.Attribute) and factor.attr == "T"
        cx.factors.add(cx.span_of(factor.value if is_transposed else factor))  # type: ignore[attr-defined]
    value = cx.evaluate(first, deferring=True)
    for link in reversed(chain):
        cx.span = cx.span_of(link)
        right = cx.evaluate(link.right, deferring=True)
        match link:
            case ast.BinOp(ast.List([ast.Constant(int() as item)]), ast.Mult()) if signed.is_integer(right):
                cx.unit.mixing.repeated[position_of(cx.span)] = item
        value = deferred_binary(cx, type(link.op), value, right)
    return value


@EXPRESSIONS.on(ast.UnaryOp)
def _unary(cx: Context, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        negated: Value = EXPRESSIONS[ast.Not](cx, node)
        return negated
    return unary(cx, type(node.op), cx.evaluate(node.operand, deferring=True))


@EXPRESSIONS.on(ast.NamedExpr)
def _walrus(cx: Context, node: ast.NamedExpr) -> Value:
    value = snapshot(cx, cx.evaluate(node.value))
    variables.assign(cx, node.target.id, value)
    return value
