"""Vectors, and the arithmetic that matrices share with them.

Each is a struct of floats, or of rows, whose class and methods the compiler knows by identity.
"""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.memory.arrays import item_at
from vkasync.frontend.numeric.operators import binary, cast, unary
from vkasync.frontend.numeric.overloads import ARITHMETIC
from vkasync.frontend.type_system.values import Array, Tuple, Value, literal, type_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type
from vkasync.lang import vectors
from vkasync.lang.vectors import CLASSES, Components, Vector, common_class


def is_vector(value: Value) -> bool:
    """Or a matrix, which adds up in the same way."""
    return isinstance(value, Tuple) and value.cls is not None and issubclass(value.cls, Components)


def items_of(cx: Context, cls: Any, value: Value, count: int) -> Sequence[Value]:
    """Those of a tuple, or of an array that must have so many."""
    if not isinstance(value, Array):
        return value.items if isinstance(value, Tuple) else (value,)
    message = f"a {cls.__name__} needs an array of length {count} here, not {{}}"
    check(cx, cx.op(Op.EQ, value.shape[0], count), ValueError, message, value.shape[0])
    return [item_at(cx, value, ir.u32(index)) for index in range(count)]


def construct(cls: Any, cx: Context, /, *parts: Value, **named: Value) -> Tuple:
    fields: tuple[str, ...] = cls._fields
    room = len(fields) - len(named) - sum(len(part.items) if isinstance(part, Tuple) else 1 for part in parts)
    given = [each for part in parts for each in items_of(cx, cls, part, room + 1)]
    if not named and len(parts) <= 1 and not any(isinstance(part, Tuple | Array) for part in parts):
        given = (given or [literal(0.0)]) * len(fields)
    given += [named.pop(name) for name in fields[len(given) :] if name in named]
    if named or len(given) != len(fields):
        cx.refuse(
            f"a {cls.__name__} has {len(fields)} components, but here are {len(given) + len(named)}",
            f"give each of {', '.join(fields)} once, or one number for all",
        )
    # Once `float` has 64 bits, an f64 here is such a float: the pass before that has refused all the others.
    may_round = cx.unit.widths.double or cls._scalar is Type.F64 or (len(parts) == 1 and is_vector(parts[0]))
    if not may_round and any(type_of(each) is Type.F64 for each in given):
        cx.refuse(
            f"a {cls.__name__} holds f32s, so it would round this f64",
            f"write va.f32(...) to allow that, or use a va.{cls.__name__}d",
        )
    return Tuple(tuple(cast(cx, cls._scalar, each) for each in given), cls)


def class_of(*values: Value) -> Any:
    return common_class(*(each.cls for each in values if is_vector(each)))  # type: ignore[union-attr, arg-type]


def _by_component(cx: Context, cls: Any, function: Callable[..., Value], *operands: Value) -> Tuple:
    if len({len(each.items) for each in operands if isinstance(each, Tuple)}) > 1:
        shown = " and ".join(str(type_of(each)) for each in operands)
        cx.refuse(f"cannot mix {shown}", "give both the same size, as with va.vec3(v, 0) or va.vec2(v[:2])")
    if len(cls._shape) == 1:
        columns = zip(*(construct(cls, cx, each).items for each in operands), strict=True)
        return Tuple(tuple(function(*column) for column in columns), cls)
    size, row = cls._shape[0], CLASSES[cls._shape[1:], cls._scalar]
    rows = (
        each.items if isinstance(each, Tuple) and isinstance(each.items[0], Tuple) else [each] * size
        for each in operands
    )
    return Tuple(tuple(_by_component(cx, row, function, *each) for each in zip(*rows, strict=True)), cls)


def _arithmetic(kind: type[ast.operator], reflected: bool, cx: Context, vector: Value, other: Value) -> Tuple:
    operands = (other, vector) if reflected else (vector, other)
    return _by_component(cx, class_of(vector, other), functools.partial(binary, cx, kind), *operands)


for _cls in CLASSES.values():
    if issubclass(_cls, Vector):
        FUNCTIONS[_cls] = functools.partial(construct, _cls)
for _kind, _name in ARITHMETIC.items():
    for _prefix in ("", "r") if f"__{_name}__" in vars(Components) else ():
        FUNCTIONS[vars(Components)[f"__{_prefix}{_name}__"]] = functools.partial(
            _arithmetic, _kind, bool(_prefix)
        )


@FUNCTIONS.on(Components.__neg__)
def _negative(cx: Context, vector: Value) -> Value:
    return _by_component(cx, class_of(vector), functools.partial(unary, cx, ast.USub), vector)


@FUNCTIONS.on(Components.__abs__)
def _absolute(cx: Context, vector: Value) -> Value:
    return _by_component(cx, class_of(vector), functools.partial(cx.call, abs), vector)


def _vector(cx: Context, value: Value) -> Tuple:
    if not (isinstance(value, Tuple) and value.cls and issubclass(value.cls, Vector)):
        message, remedy = misuse(value, "a vector")
        cx.refuse(message, "make one with va.vec3(items)" if isinstance(value, Tuple | Array) else remedy)
    return value


@FUNCTIONS.on(vectors.dot)
def _dot(cx: Context, a: Value, b: Value) -> Value:
    products = _arithmetic(ast.Mult, False, cx, _vector(cx, a), _vector(cx, b))
    return functools.reduce(functools.partial(binary, cx, ast.Add), products.items)


@FUNCTIONS.on(vectors.cross)
def _cross(cx: Context, a: Value, b: Value) -> Value:
    def turned(value: Value, by: int) -> Tuple:
        items = _vector(cx, value).items
        if len(items) != 3:
            cx.refuse(f"va.cross takes vec3s, but this is {type_of(value)}", "build a va.vec3 from it")
        return Tuple(items[by:] + items[:by], class_of(value))

    left, right = (binary(cx, ast.Mult, turned(a, by), turned(b, -by)) for by in (1, 2))
    return binary(cx, ast.Sub, left, right)


@FUNCTIONS.on(vectors.length)
def _length(cx: Context, v: Value) -> Value:
    return cx.call(math.sqrt, _dot(cx, v, v))


@FUNCTIONS.on(vectors.normalize)
def _normalize(cx: Context, v: Value) -> Value:
    return binary(cx, ast.Div, v, _length(cx, v))
