"""`va.vec2` to `va.vec4`. A vector is a struct of f32s whose class and methods the compiler knows by identity."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.operators import binary, cast, unary
from vkasync.frontend.overloads import ARITHMETIC
from vkasync.frontend.values import Tuple, Value, literal, type_of
from vkasync.ir.nodes import Type
from vkasync.lang import vectors
from vkasync.lang.vectors import VECTORS, Vector, vec3


def is_vector(value: Value) -> bool:
    return isinstance(value, Tuple) and value.cls is not None and issubclass(value.cls, Vector)


def _construct(cls: Any, cx: Context, /, *parts: Value, **named: Value) -> Tuple:
    fields: tuple[str, ...] = cls._fields
    given = [each for part in parts for each in (part.items if isinstance(part, Tuple) else (part,))]
    if not named and len(parts) <= 1 and not any(isinstance(part, Tuple) for part in parts):
        given = (given or [literal(0.0)]) * len(fields)
    given += [named.pop(name) for name in fields[len(given) :] if name in named]
    if named or len(given) != len(fields):
        cx.refuse(
            f"a {cls.__name__} has {len(fields)} components, but here are {len(given) + len(named)}",
            f"give each of {', '.join(fields)} once, or one number for all",
        )
    # Once `float` has 64 bits, an f64 here is such a float: the pass before that has refused all the others.
    if not cx.unit.widths.double and any(type_of(each) is Type.F64 for each in given):
        cx.refuse(
            f"a {cls.__name__} holds f32s, so it would round this f64",
            "write va.f32(...) to allow that, or use a tuple or a NamedTuple of f64s",
        )
    return Tuple(tuple(cast(cx, Type.F32, each) for each in given), cls)


def _by_component(cx: Context, like: Value, function: Callable[..., Value], *operands: Value) -> Tuple:
    assert isinstance(like, Tuple)
    if len({len(each.items) for each in operands if isinstance(each, Tuple)}) > 1:
        shown = " and ".join(str(type_of(each)) for each in operands)
        cx.refuse(f"cannot mix {shown}", "give both the same size, as with va.vec3(v, 0) or va.vec2(v[:2])")
    columns = zip(*(_construct(like.cls, cx, each).items for each in operands), strict=True)
    return Tuple(tuple(function(*column) for column in columns), like.cls)


def _arithmetic(kind: type[ast.operator], reflected: bool, cx: Context, vector: Value, other: Value) -> Tuple:
    operands = (other, vector) if reflected else (vector, other)
    return _by_component(cx, vector, functools.partial(binary, cx, kind), *operands)


for _cls in VECTORS.values():
    FUNCTIONS[_cls] = functools.partial(_construct, _cls)
for _kind, _name in ARITHMETIC.items():
    for _prefix in ("", "r") if f"__{_name}__" in vars(Vector) else ():
        FUNCTIONS[vars(Vector)[f"__{_prefix}{_name}__"]] = functools.partial(
            _arithmetic, _kind, bool(_prefix)
        )


@FUNCTIONS.on(Vector.__neg__)
def _negative(cx: Context, vector: Value) -> Value:
    return _by_component(cx, vector, functools.partial(unary, cx, ast.USub), vector)


@FUNCTIONS.on(Vector.__abs__)
def _absolute(cx: Context, vector: Value) -> Value:
    return _by_component(cx, vector, functools.partial(cx.call, abs), vector)


def _vector(cx: Context, value: Value) -> Tuple:
    if not is_vector(value):
        message, remedy = misuse(value, "a vector")
        cx.refuse(message, "make one of a tuple with va.vec3(items)" if isinstance(value, Tuple) else remedy)
    assert isinstance(value, Tuple)
    return value


@FUNCTIONS.on(vectors.dot)
def _dot(cx: Context, a: Value, b: Value) -> Value:
    products = _arithmetic(ast.Mult, False, cx, _vector(cx, a), _vector(cx, b))
    return functools.reduce(functools.partial(binary, cx, ast.Add), products.items)


@FUNCTIONS.on(vectors.cross)
def _cross(cx: Context, a: Value, b: Value) -> Value:
    def turned(value: Value, by: int) -> Tuple:
        items = _vector(cx, value).items
        if len(items) != len(vec3._fields):
            cx.refuse(f"va.cross takes vec3s, but this is {type_of(value)}", "build a va.vec3 from it")
        return Tuple(items[by:] + items[:by], vec3)

    left, right = (binary(cx, ast.Mult, turned(a, by), turned(b, -by)) for by in (1, 2))
    return binary(cx, ast.Sub, left, right)


@FUNCTIONS.on(vectors.length)
def _length(cx: Context, v: Value) -> Value:
    return cx.call(math.sqrt, _dot(cx, v, v))


@FUNCTIONS.on(vectors.normalize)
def _normalize(cx: Context, v: Value) -> Value:
    return binary(cx, ast.Div, v, _length(cx, v))
