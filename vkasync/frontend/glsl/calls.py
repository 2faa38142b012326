"""A task's call of a GLSL function: overloads, and values going in and out."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from vkasync.frontend.coerce import coerce
from vkasync.frontend.context import CALLABLES, Context
from vkasync.frontend.glsl.control_flow import inline
from vkasync.frontend.glsl.instructions import Invocation
from vkasync.frontend.glsl.module import Datum, Function, Shape
from vkasync.frontend.glsl.source import GlslFunction
from vkasync.frontend.glsl.storage import Place
from vkasync.frontend.type_system.types import (
    NONE,
    IntEnumType,
    LiteralType,
    TupleType,
    ValueType,
    as_number,
    widest,
)
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, operands_of, type_of
from vkasync.ir import nodes as ir
from vkasync.ir.liveness import Liveness
from vkasync.ir.nodes import Buffer, Operand, Stmt, Type, Var
from vkasync.ir.tasks import Return
from vkasync.lang.matrices import Matrix
from vkasync.lang.vectors import vec2, vec3, vec4

_VECTORS = {cls.__name__: cls for cls in (vec2, vec3, vec4)}
_PREFERENCE = (Type.BOOL, Type.I32, Type.U32, Type.I64, Type.U64, Type.F32, Type.F64)


@dataclass(frozen=True)
class _Parameter:
    name: str
    shape: Shape
    direction: str
    type_id: int
    own: int

    def __str__(self) -> str:
        return f"{self.direction} {self.shape.name} {self.name}".removeprefix("in ").rstrip()


@CALLABLES.on(GlslFunction)
def _call(cx: Context, called: GlslFunction, values: list[Value], keywords: dict[str, Value]) -> Value:
    library = called._library
    invocation = Invocation(cx, library._module, library._source, library._filename, inline)
    function, given = _choose(invocation, called, values, keywords)
    start: list[Stmt] = []
    with cx.into(start):
        _initialise_globals(invocation, function)
    body: list[Stmt] = []
    with cx.into(body):
        results = _invoke(invocation, function, given)
    _refuse_kept_state(invocation, function, body, results)
    cx.out += start + body
    items = tuple(_value(each.shape, iter(each.parts)) for each in results)
    return NONE if not items else items[0] if len(items) == 1 else Tuple(items)


def _parameters(invocation: Invocation, function: Function) -> list[_Parameter]:
    return [
        _Parameter(invocation.module.names.get(own, ""), invocation.shape(type_id), direction, type_id, own)
        for (type_id, own), direction in zip(function.parameters, function.directions, strict=True)
    ]


def _choose(
    invocation: Invocation, called: GlslFunction, values: list[Value], keywords: dict[str, Value]
) -> tuple[Function, list[Value]]:
    """The overload that needs the least conversion, and the values of its `in` and `inout` parameters."""
    shapes, name = invocation.module.shapes, called.__name__
    overloads = [each for each in called._overloads if all(kind in shapes for kind, _ in each.parameters)]
    declared = {each: _parameters(invocation, each) for each in overloads or called._overloads}
    fitting = collections.defaultdict(list)
    for function, parameters in declared.items():
        inputs = [each for each in parameters if each.direction != "out"]
        named = [each.name for each in inputs[len(values) :]]
        if len(values) <= len(inputs) and sorted(named) == sorted(keywords):
            given = [*values, *map(keywords.__getitem__, named)]
            pairs, narrows = zip(given, inputs, strict=True), invocation.cx.unit.widths.double
            cost = sum(_cost(narrows, type_of(value), each.shape) for value, each in pairs)
            fitting[cost].append((function, given))
    least = min(fitting, default=float("inf"))
    if least < float("inf") and len(fitting[least]) == 1:
        return fitting[least][0]
    shown = [*map(str, map(type_of, values)), *(f"{key}={type_of(each)}" for key, each in keywords.items())]
    offers = " or ".join(f"{name}({', '.join(map(str, each))})" for each in declared.values())
    problem = "cannot take" if least == float("inf") else "has several overloads that take"
    remedy = "give one value for each parameter, converting with va.u32(...), va.vec3(...) and so on"
    if any(each.direction == "out" for parameters in declared.values() for each in parameters):
        remedy += "; an `out` parameter is not given, but returned"
    invocation.cx.refuse(f"the GLSL function {offers} {problem} ({', '.join(shown)})", remedy)


def _cost(narrows: bool, given: ValueType, shape: Shape) -> float:
    """With `narrows`, a 64-bit value may be a `float` or an `int`: declared ones were refused before those widened."""
    given = Type.I32 if isinstance(given, IntEnumType) else as_number(given)
    if shape.kind == "scalar":
        kind = shape.scalars[0]
        if narrows and (given, kind) in ((Type.F64, Type.F32), (Type.I64, Type.I32)):
            return len(_PREFERENCE)
        if not isinstance(given, Type | LiteralType) or widest(given, kind) is not kind:
            return float("inf")
        own = given.default if isinstance(given, LiteralType) else given
        return abs(_PREFERENCE.index(kind) - _PREFERENCE.index(own))
    if not isinstance(given, TupleType) or len(given.items) != len(shape.members):
        return float("inf")
    is_namesake = given.cls is not None and given.cls.__name__ == shape.name
    return sum(map(partial(_cost, narrows), given.items, shape.members)) + (0 if is_namesake else 0.5)


def _parts(cx: Context, value: Value, shape: Shape, what: str) -> list[Operand]:
    if isinstance(value, Tuple) and shape.kind == "matrix" and issubclass(value.cls or tuple, Matrix):
        value = cx.call(vars(Matrix)["T"].fget, value)  # ours is a tuple of rows, and GLSL's of columns
    if isinstance(value, Tuple):
        pairs = zip(value.items, shape.members, strict=True)
        return [part for item, member in pairs for part in _parts(cx, item, member, what)]
    return operands_of(coerce(cx, value, shape.scalars[0], what))


def _value(shape: Shape, parts: Iterator[Operand]) -> Value:
    if shape.kind == "scalar":
        return Scalar(next(parts))
    items = tuple(_value(member, parts) for member in shape.members)
    return Tuple(items, _class_of(shape.name, shape.fields) if shape.fields else None)


@functools.cache
def _class_of(name: str, fields: tuple[str, ...]) -> type:
    if name in _VECTORS:
        return _VECTORS[name]
    cls: type = collections.namedtuple("Struct", fields, rename=True)  # type: ignore[misc]
    cls.__name__ = cls.__qualname__ = name
    return cls


def _initialise_globals(invocation: Invocation, function: Function) -> None:
    """glslang puts the initialisers at the start of `main`, which is otherwise empty."""
    module = invocation.module
    main = next(each for each in module.functions.values() if each.name == "main")
    reached = module.ids_reached(main, function)
    for own, instruction in module.globals.items():
        if own in reached and instruction.words[0] in module.shapes:
            invocation.globals[own] = invocation.declare(instruction)
    inline(invocation, main, [])


def _invoke(invocation: Invocation, function: Function, given: list[Value]) -> list[Datum]:
    """Gives the result unless it is void, and then each `out` and `inout` parameter."""
    cx, values = invocation.cx, iter(given)
    arguments: list[Datum | Place] = []
    outputs: list[Place] = []
    for each in _parameters(invocation, function):
        what = f"`{each.name}` of `{function.name}`"
        parts = None if each.direction == "out" else _parts(cx, next(values), each.shape, what)
        if each.type_id in invocation.module.pointers:
            arguments.append(place := invocation.variable(each.own, each.type_id, parts))
            outputs += [] if each.direction == "in" else [place]
        else:
            arguments.append(Datum(each.shape, parts or ()))
    result = inline(invocation, function, arguments)
    return [*([result] if result.parts else []), *(place.load(cx) for place in outputs)]


def _refuse_kept_state(
    invocation: Invocation, function: Function, body: list[Stmt], results: Sequence[Datum]
) -> None:
    """Globals start afresh at each call from a task. Code that could tell is refused."""
    module = invocation.module
    changing = [
        own
        for own in invocation.globals
        if any(writer and writer.name != "main" for writer, _ in module.writes[own])
        and not module.fixed_value(own)
    ]
    if not changing:
        return
    live = Liveness([ir.Block(body), Return(tuple(part for each in results for part in each.parts))]).at_start
    for own in changing:
        storage = invocation.globals[own].storage
        held = (
            [storage] if isinstance(storage, Buffer) else [each for each in storage if isinstance(each, Var)]
        )
        if not live.isdisjoint(held):
            invocation.cx.refuse(
                f"the GLSL function `{function.name}` may read the global `{module.names[own]}` before it "
                "assigns it, and a global does not keep its value from one call to the next",
                "make it an `inout` parameter, or assign it at the start of the function",
            )
