"""Python's built-in functions, casts and the private intrinsics."""

from __future__ import annotations

import ast
import enum
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vkasync.frontend import advice, columns, intrinsics, matrices, opaque, references, tuples, vectors  # noqa: F401
from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import (
    common_type,
    integer,
    machine_type,
    misuse,
    note_classified,
    number,
    operand,
    require_members_kept,
    unify,
)
from vkasync.frontend.context import CALLABLES, FUNCTIONS, Context
from vkasync.frontend.iteration import as_count, iterate
from vkasync.frontend.library import integers, sequences
from vkasync.frontend.memory import allocations, arrays, atomics  # noqa: F401
from vkasync.frontend.numeric import enums, overloads, signed
from vkasync.frontend.numeric.comparisons import compare, is_better
from vkasync.frontend.numeric.operators import (
    binary,
    call_library,
    cast,
    fold_literals,
    number_type,
    promote,
    to_float,
)
from vkasync.frontend.optionals import contents_of, present
from vkasync.frontend.overflow import bounded, note_sighting
from vkasync.frontend.standard import random_numbers, reductions  # noqa: F401
from vkasync.frontend.standard.math_functions import truncated
from vkasync.frontend.type_system.hints import is_struct, scalar_type
from vkasync.frontend.type_system.types import NONE, Static, WholeType, is_whole, settled
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Reference,
    Scalar,
    Tuple,
    Value,
    assemble,
    boolean,
    known_number,
    literal,
    operands_of,
    type_of,
)
from vkasync.frontend.whole_arrays import creation, device_wide, products  # noqa: F401
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Instr, Op, Type
from vkasync.lang import functions, sync
from vkasync.lang.scalars import fits, limits
from vkasync.lang.types import SCALAR_CLASSES, SCALAR_TYPES

FUNCTIONS[arrays.reshape] = arrays.reshape
signed.TAKES_TERMS.update(map(id, [*SCALAR_TYPES, abs, min, max, divmod]))


@CALLABLES.on(type)
def _call_class(cx: Context, cls: type, values: list[Value], keywords: dict[str, Value]) -> Value:
    if is_struct(cls):
        return tuples.construct(cx, cls, values, keywords)
    if issubclass(cls, enum.Enum) and len(values) == 1 and not keywords:
        return enums.construct(cx, cls, values[0])
    if cls in (str, bytes) and not (values or keywords):
        return Static(cls())
    kind = scalar_type(cls)
    if kind is None:
        remedy = advice.for_call(cls) or (
            "raise it" if issubclass(cls, BaseException) else "use a typing.NamedTuple or a frozen dataclass"
        )
        if cls in sync.CLASSES:
            remedy = "a handle comes from a group's spawn, and a set from va.events, va.locks or va.channels"
        cx.refuse(f"a task cannot create a {cls.__name__}", remedy)
    if keywords or len(values) > 1:
        cx.refuse(f"{cls.__name__}() takes one argument in a task", "give just the value")
    value = values[0] if values else literal(0)
    if isinstance(value, Static) and isinstance(value.obj, str) and kind.is_float:
        try:
            value = Literal((float(value.obj),), float_type=cx.float_type)
        except ValueError as error:
            cx.refuse(str(error), "write a number, 'inf' or 'nan'")
        cx.unit.names_infinity |= abs(value.options[0]) == math.inf and not cx.span.is_privileged
    if cls in (int, float) and (folded := fold_literals(cx, cls, value)):
        return folded
    if cx.span.is_privileged or cls not in (int, float):
        return cast(cx, kind, value)
    if cls is float:
        (real,) = to_float(cx, value)
        return Scalar(cx.convert(real.operand, Type.F64 if real.operand.type is Type.F64 else cx.float_type))
    if signed.is_integer(value):
        return signed.as_int(cx, value)
    # The first translation of a program with an f64 is thrown away, and must accept what an `int` can do.
    note_sighting(cx, x := operand(cx, value))
    return truncated(cx, x, is_wide=cx.unit.widths.double)


@FUNCTIONS.on(len)
def _len(cx: Context, value: Value, /) -> Value:
    if isinstance(value, Tuple):
        tuples.require_sequence(cx, value)
        return literal(len(value.items))
    if opaque.opaque_type(value):
        length: Value = opaque.apply(cx, "len", value)
        return length
    if isinstance(value, Reference) and value.type.cls is sync.Channel:
        references.require_object(cx, value)
        return cx.call(sync.Channel.__len__, value)
    if isinstance(value, Reference) and not value.type.is_set:
        cx.refuse(f"{value.type} has no length", "keep a count with va.atomic_add")
    if isinstance(value, Scalar | Literal):
        cx.refuse(*misuse(value, "an array or a tuple"))
    items = iterate(cx, value)
    if items.single_use:
        cx.refuse("an iterator has no length", "take the length of what it goes over")
    if isinstance(value, Array):
        return Scalar(bounded(cx, value.shape[0], 0, limits(Type.I32)[1]))
    return as_count(cx, items.count)


@FUNCTIONS.on(breakpoint)
def _breakpoint(cx: Context, *values: Value, **keywords: Value) -> Value:
    cx.refuse("a debugger cannot stop a task on this device", 'run it with device="python", or take this out')


@FUNCTIONS.on(type)
def _type(cx: Context, value: Value, /) -> Value:
    note_classified(cx, value)
    if isinstance(held := contents_of(value), Literal) and machine_type(held).is_integer:
        require_members_kept(cx, held, enum.IntEnum, "type")
    plain = SCALAR_CLASSES[machine_type(number(cx, value))]
    return Static(getattr(contents_of(value), "cls", None) or plain)


@FUNCTIONS.on(abs)
def _abs(cx: Context, value: Value, /) -> Value:
    if method := overloads.method_for(cx, abs, value):
        return cx.call(method, value)
    if folded := fold_literals(cx, abs, value):
        return folded
    if signed.is_signed(cx, value):
        return signed.apply(cx, "abs", value)
    (scalar,) = promote(cx, value)
    x = scalar.operand
    if x.type.is_float:
        return replace(scalar, operand=cx.op(Op.ABS, x), is_whole=is_whole(type_of(value)))
    return replace(scalar, operand=cx.op(Op.MAX, x, cx.op(Op.NEG, x))) if x.type.is_signed else scalar


def _extreme(
    function: Callable[..., Any],
    cx: Context,
    first: Value,
    /,
    *rest: Value,
    key: Value = NONE,
    default: Value | None = None,
) -> Value:
    if rest and default:
        cx.refuse(f"{function.__name__}() of several values takes no default", "leave it out")
    items = Tuple((first, *rest)) if rest else first
    if isinstance(items, Array) and len(items.shape) == 1 and key == NONE and not default:
        return cx.call(sequences.extreme, Static(function), items)
    if not (isinstance(items, Tuple) and items.items and key == NONE):
        if isinstance(items, Tuple):
            items = Tuple(tuple(signed.computed(cx, each) for each in items.items), items.cls)
        return reductions.extreme(cx, function, items, key, default)
    values = [present(cx, each) for each in items.items]

    def better(best: Value, other: Value) -> Value:
        is_member = any(getattr(each, "cls", None) for each in (best, other))
        order = ast.Lt if function is min else ast.Gt
        if is_member and any(overloads.method_for(cx, each, other) for each in (ast.Lt, ast.Gt)):
            return choose(cx, compare(cx, order, other, best), lambda: other, lambda: best)
        if not is_member and (folded := fold_literals(cx, function, best, other)):
            return folded
        has_bool = Type.BOOL in (type_of(best), type_of(other))
        if (
            not (has_bool or is_member)  # `unify` must note that such a one may win
            and signed.is_signed(cx, best, other)
            and any(
                signed.term_in(each) or not fits(Type.I32, known_number(each) or 0) for each in (best, other)
            )
        ):
            return signed.apply(cx, function.__name__, best, other)
        best, other = signed.computed(cx, best), signed.computed(cx, other)
        kind = common_type(cx, [best, other], cx.float_type)
        if isinstance(kind, WholeType) and kind.held is number_type(cx, [best, other]):
            # Only the winner need be exact, so `min(best, 2**31 - 1)` works.
            return choose(cx, compare(cx, order, other, best), lambda: other, lambda: best)
        if isinstance(kind, WholeType):
            kind = WholeType(Type.F64)
        elif kind is Type.F32:
            kind = number_type(cx, [best, other])
        a, b = (unify(cx, each, settled(kind), "the other argument") for each in (best, other))
        if isinstance(a, Scalar) and a.operand.type.is_integer:
            parts = [cx.op(Op.MIN if function is min else Op.MAX, a.operand, operand(cx, b))]
        else:  # as in Python the first wins a tie, which decides what NaN and -0.0 give
            wins = is_better(cx, order, b, a)
            parts = [cx.select(wins, y, x) for x, y in zip(operands_of(a), operands_of(b), strict=True)]
        provisional = any(isinstance(each, Scalar) and each.provisional for each in (best, other))
        return assemble(kind if provisional else settled(kind), iter(parts))

    return functools.reduce(better, values)


FUNCTIONS[min], FUNCTIONS[max] = functools.partial(_extreme, min), functools.partial(_extreme, max)


@FUNCTIONS.on(divmod)
def _divmod(cx: Context, a: Value, b: Value, /) -> Value:
    return Tuple((binary(cx, ast.FloorDiv, a, b), binary(cx, ast.Mod, a, b)))


@FUNCTIONS.on(pow)
def _pow(cx: Context, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if mod == NONE:
        return binary(cx, ast.Pow, base, exp)
    values = [integer(cx, each) for each in (base, exp, mod)]
    return fold_literals(cx, pow, *values) or call_library(cx, integers.modular_power, *promote(cx, *values))


def _operator(kind: type[ast.operator], cx: Context, a: Value, b: Value, /) -> Value:
    return binary(cx, kind, a, b)


for _name, _kind in {
    "add": ast.Add,
    "mul": ast.Mult,
    "and_": ast.BitAnd,
    "or_": ast.BitOr,
    "xor": ast.BitXor,
}.items():
    FUNCTIONS[getattr(operator, _name)] = functools.partial(_operator, _kind)


def _of_integer(
    function: Callable[..., Any], library: Callable[..., Any], cx: Context, value: Value, /
) -> Value:
    return fold_literals(cx, function, value) or cx.call(library, Scalar(operand(cx, integer(cx, value))))


FUNCTIONS[int.bit_count] = functools.partial(_of_integer, int.bit_count, integers.bit_count)
FUNCTIONS[int.bit_length] = functools.partial(_of_integer, int.bit_length, integers.bit_length)


def _named_type(cx: Context, value: Value) -> Type:
    kind = scalar_type(value.obj) if isinstance(value, Static) else None
    if kind is None:
        cx.refuse(*misuse(value, "a scalar type such as va.u32"))
    return kind


@FUNCTIONS.on(functions.bitcast)
def _bitcast(cx: Context, to: Value, value: Value) -> Value:
    kind, source = _named_type(cx, to), number(cx, value)
    if isinstance(source, Literal) and kind.bits >= 32:
        family = "F" if machine_type(source).is_float else "I" if min(source.options) < 0 else "U"
        source = Scalar(operand(cx, source, Type[f"{family}{kind.bits}"]))
    if cx.unit.widths.double and kind.bits == 32 and machine_type(source) is Type.F64:
        source = cast(cx, Type.F32, source)  # a `float`: a declared f64 was refused before that had 64 bits
    if kind.bits < 32 or kind.bits != machine_type(source).bits:
        cx.refuse(f"cannot reinterpret {type_of(source)} as {kind}", "both must have 32 bits, or both 64")
    return Scalar(cx.emit(Op.BITCAST, kind, operand(cx, source)))


@FUNCTIONS.on(intrinsics.bits_of)
def _bits_of(cx: Context, value: Value) -> Value:
    return literal(machine_type(number(cx, value)).bits)


@FUNCTIONS.on(intrinsics.is_known)
def _is_known(cx: Context, value: Value) -> Value:
    return boolean(isinstance(operand(cx, value), Const))


@FUNCTIONS.on(intrinsics.as_unsigned)
def _as_unsigned(cx: Context, value: Value) -> Value:
    bits = operand(cx, value)
    return Scalar(cx.emit(Op.BITCAST, Type.U64 if bits.type.bits == 64 else Type.U32, bits))


@FUNCTIONS.on(intrinsics.convert)
def _convert(cx: Context, to: Value, value: Value) -> Value:
    return Scalar(operand(cx, value, _named_type(cx, to)))


@FUNCTIONS.on(intrinsics.words_at)
def _words_at(cx: Context, low: Value, high: Value, element: Static | None = None) -> Value:
    endless, kind = Const(Type.I32, -1), scalar_type(element.obj) if element else Type.U32
    assert kind is not None
    return Array(kind, operand(cx, low, Type.U32), operand(cx, high, Type.U32), (endless,))


@CALLABLES.on(intrinsics.Primitive)
def _primitive(cx: Context, primitive: intrinsics.Primitive, values: list[Value], keywords: object) -> Value:
    kind = next((value.operand.type for value in values if isinstance(value, Scalar)), Type.U32)
    args = [operand(cx, value, kind if isinstance(value, Literal) else None) for value in values]
    if primitive.op in (Op.SHL, Op.SHR):
        args[1] = cx.convert(args[1], Type.U32)
    if primitive.op in ir.EFFECTS:
        cx.add(Instr(primitive.op, None, (), cx.span))
        return NONE
    provisional = any(isinstance(value, Scalar) and value.provisional for value in values[:1])
    return Scalar(
        cx.emit(primitive.op, primitive.gives or args[0].type, *args), provisional and not primitive.gives
    )
