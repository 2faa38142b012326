"""Arithmetic, comparisons and casts."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vkasync.frontend import overloads
from vkasync.frontend.coerce import common_type, integer, machine_type, number, operand, pick, truth
from vkasync.frontend.context import Context
from vkasync.frontend.library import floats, integers, powers
from vkasync.frontend.types import NONE, LiteralType, Static
from vkasync.frontend.values import (
    Literal,
    Member,
    Reference,
    Scalar,
    Tuple,
    Value,
    known_number,
    literal,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang.scalars import fits, normalise
from vkasync.lang.types import SCALAR_CLASSES

_PYTHON: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_PLAIN = {ast.Add: Op.ADD, ast.Sub: Op.SUB, ast.Mult: Op.MUL}
_BITWISE = {ast.BitAnd: Op.AND, ast.BitOr: Op.OR, ast.BitXor: Op.XOR}
_IDENTITY_TESTS = (ast.Is, ast.IsNot, ast.Eq, ast.NotEq)
_ORDERINGS = {ast.Eq: Op.EQ, ast.NotEq: Op.NE, ast.Lt: Op.LT, ast.LtE: Op.LE}
_LONGEST_REPEAT = 4096
_LARGEST_EXPONENT = 4096  # beyond it, exact arithmetic on literals could take the compiler for ever


def fold_literals(function: Callable[..., Any], *values: Value) -> Literal | None:
    """Applies `function` while compiling, if all values are single literals and Python has an answer."""
    literals = [value for value in values if isinstance(value, Literal) and value.selector is None]
    if len(literals) < len(values):
        return None
    numbers = [value.options[0] for value in literals]
    named = any(value.named for value in literals)
    narrow = named and all(isinstance(each, float) or fits(Type.I32, each) for each in numbers)
    if narrow and any(isinstance(each, float) for each in numbers):
        numbers = [normalise(Type.F32, each) if isinstance(each, float) else each for each in numbers]
    try:
        result = function(*numbers)
    except (ArithmeticError, ValueError, TypeError):
        return None
    if not isinstance(result, int | float):
        return None
    if narrow:
        result = normalise(Type.F32 if isinstance(result, float) else Type.I32, result)
    return Literal((result,), named=named)


def promote(cx: Context, *values: Value, at_least: Type = Type.I32) -> list[Scalar]:
    """The numbers in their common type; `at_least` replaces bool."""
    kind = common_type(cx, [number(cx, value) for value in values])
    provisional = isinstance(kind, LiteralType) and any(isinstance(value, Scalar) for value in values)
    target = kind.default if isinstance(kind, LiteralType) else at_least if kind is Type.BOOL else kind
    assert isinstance(target, Type)
    return [
        Scalar(
            pick(cx, v, target) if provisional and isinstance(v, Literal) else operand(cx, v, target),
            provisional,
        )
        for v in values
    ]


def to_float(cx: Context, *values: Value) -> list[Scalar]:
    """The numbers in the float type that `/` gives them."""
    kind = common_type(cx, [number(cx, value) for value in values])
    target = Type.F64 if isinstance(kind, Type) and kind.bits == 64 else Type.F32
    provisional = isinstance(kind, LiteralType) and any(isinstance(value, Scalar) for value in values)
    return [Scalar(operand(cx, value, target), provisional) for value in values]


def call_library(cx: Context, function: Callable[..., Any], *args: Scalar) -> Value:
    result = cx.call(function, *(Scalar(arg.operand) for arg in args))
    return replace(result, provisional=args[0].provisional) if isinstance(result, Scalar) else result


def binary(cx: Context, kind: type[ast.operator], left: Value, right: Value) -> Value:
    if isinstance(left, Tuple) or isinstance(right, Tuple):
        if result := overloads.binary(cx, kind, left, right):
            return result
        if kind is ast.Add and isinstance(left, Tuple) and isinstance(right, Tuple):
            return Tuple(left.items + right.items)
        if kind is ast.Mult:
            return _repeat(cx, left, right) if isinstance(left, Tuple) else _repeat(cx, right, left)
    if kind not in _PYTHON:
        cx.refuse("`@` is not supported", "use va.dot for vectors, and loops for arrays")
    huge = kind in (ast.Pow, ast.LShift) and abs(known_number(right) or 0) > _LARGEST_EXPONENT
    if not huge and (folded := fold_literals(_PYTHON[kind], left, right)):
        return folded
    if kind in (ast.LShift, ast.RShift):
        return _shift(cx, kind is ast.LShift, integer(cx, left), integer(cx, right))
    if kind is ast.Pow:
        return _power(cx, number(cx, left), number(cx, right))
    if kind is ast.Div:
        return _divide(cx, number(cx, left), number(cx, right))
    a, b = promote(cx, left, right, at_least=Type.BOOL if kind in _BITWISE else Type.I32)
    if kind in _BITWISE and a.operand.type.is_float:
        integer(cx, a)
    if op := {**_PLAIN, **_BITWISE}.get(kind):
        return Scalar(cx.op(op, a.operand, b.operand), a.provisional)
    return _floor_divide(cx, kind is ast.Mod, a, b)


def _repeat(cx: Context, value: Value, times: Value) -> Tuple:
    assert isinstance(value, Tuple)
    count = known_number(times)
    if not isinstance(count, int) or count * len(value.items) > _LONGEST_REPEAT:
        cx.refuse(
            f"`*` repeats a tuple a constant number of times, up to {_LONGEST_REPEAT} items",
            "use va.local(type, size) for an array, or multiply each item",
        )
    return Tuple(value.items * max(count, 0) if value.items else ())


def _divide(cx: Context, left: Scalar | Literal, right: Scalar | Literal) -> Value:
    a, b = to_float(cx, left, right)
    if not (machine_type(left).is_float or machine_type(right).is_float):
        cx.call(integers.require_divisor, Scalar(b.operand))
    divisor = known_number(b)
    if divisor and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100:
        return Scalar(cx.op(Op.MUL, a.operand, 1 / divisor), a.provisional)
    return call_library(cx, floats.divide, a, b)


def _floor_divide(cx: Context, remainder: bool, a: Scalar, b: Scalar) -> Value:
    kind, divisor = a.operand.type, known_number(b)
    if kind.is_float:
        return call_library(cx, floats.modulo if remainder else floats.floor_divide, a, b)
    if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
        op, by = (Op.AND, divisor - 1) if remainder else (Op.SHR, divisor.bit_length() - 1)
        return Scalar(cx.op(op, a.operand, by), a.provisional)
    if kind.is_signed:
        return call_library(cx, integers.signed_modulo if remainder else integers.signed_divide, a, b)
    return call_library(cx, integers.unsigned_modulo if remainder else integers.unsigned_divide, a, b)


def _by_count(cx: Context, left: Scalar | Literal, right: Scalar | Literal) -> tuple[Scalar, Scalar]:
    """The operands of a shift or an integer power. The count's sign does not mix with the value's."""
    if isinstance(left.type, Type) and isinstance(right.type, Type) and left.type.bits == right.type.bits:
        return Scalar(operand(cx, left)), Scalar(operand(cx, right))
    if isinstance(right, Literal):
        return promote(cx, left)[0], Scalar(operand(cx, right))
    return promote(cx, left, right)[0], Scalar(operand(cx, right))


def _shift(cx: Context, is_left: bool, left: Scalar | Literal, right: Scalar | Literal) -> Value:
    value, count = _by_count(cx, left, right)
    known = known_number(count)
    if known is not None and 0 <= known < value.operand.type.bits:
        return Scalar(cx.op(Op.SHL if is_left else Op.SHR, value.operand, known), value.provisional)
    if is_left:
        return call_library(cx, integers.shift_left, value, count)
    signed = value.operand.type.is_signed
    return call_library(cx, integers.signed_shift_right if signed else integers.shift_right, value, count)


def _power(cx: Context, left: Scalar | Literal, right: Scalar | Literal) -> Value:
    exponent = known_number(right)
    whole = not (machine_type(left).is_float or machine_type(right).is_float)
    if whole and (exponent is None or exponent >= 0):
        base, count = _by_count(cx, integer(cx, left), integer(cx, right))
    elif whole:
        base, count = to_float(cx, left, right)
        cx.call(integers.require_divisor, Scalar(base.operand))
    else:
        base, count = promote(cx, left, right)
    if exponent in (2, 3, 4):
        square = cx.op(Op.MUL, base.operand, base.operand)
        product = (
            square if exponent == 2 else cx.op(Op.MUL, square, base.operand if exponent == 3 else square)
        )
        return Scalar(product, base.provisional)
    return call_library(cx, powers.power if base.operand.type.is_float else integers.power, base, count)


def unary(cx: Context, kind: type[ast.unaryop], value: Value) -> Value:
    if method := overloads.method_for(cx, kind, value):
        return cx.call(method, value)
    if folded := fold_literals(_PYTHON[kind], value):
        return folded
    (scalar,) = promote(cx, integer(cx, value) if kind is ast.Invert else value)
    if kind is ast.UAdd:
        return scalar
    return Scalar(cx.op(Op.NOT if kind is ast.Invert else Op.NEG, scalar.operand), scalar.provisional)


def compare(cx: Context, kind: type[ast.cmpop], left: Value, right: Value) -> Operand:
    if answer := overloads.binary(cx, kind, left, right):
        if type_of(answer) is not Type.BOOL:
            cx.refuse(f"this comparison's method gives {type_of(answer)}", "make it return a bool")
        return truth(cx, answer)
    if isinstance(left, Tuple) and isinstance(right, Tuple) and kind not in (ast.Is, ast.IsNot):
        return _compare_tuples(cx, kind, left, right)
    if kind in (ast.Gt, ast.GtE):
        kind, left, right = ast.Lt if kind is ast.Gt else ast.LtE, right, left
    if isinstance(left, Reference) and isinstance(right, Reference) and kind in _IDENTITY_TESTS:
        # A set shares its handle with its first member.
        same = cx.op(Op.EQ, left.handle, right.handle) if left.type == right.type else ir.FALSE
        return same if kind in (ast.Is, ast.Eq) else cx.op(Op.NOT, same)
    if kind in (ast.Is, ast.IsNot):
        _require_identity(cx, left, right)
        if type_of(left) != type_of(right):
            return ir.FALSE if kind is ast.Is else ir.TRUE
        kind = ast.Eq if kind is ast.Is else ast.NotEq
    if kind in (ast.Eq, ast.NotEq):
        if isinstance(left, Member) and isinstance(right, Member) and left.cls is right.cls:
            return cx.op(_ORDERINGS[kind], left.position, right.position)
        if NONE in (left, right) or all(_is_plain_object(side) for side in (left, right)):
            return ir.TRUE if (left == right) == (kind is ast.Eq) else ir.FALSE
    if folded := fold_literals(_PYTHON[kind], left, right):
        return truth(cx, folded)
    a, b = promote(cx, left, right)
    result = cx.op(_ORDERINGS[kind], a.operand, b.operand)
    if a.operand.type is Type.U64:  # a negative i32 has wrapped
        for side, outcome in ((left, _PYTHON[kind](-1, 0)), (right, _PYTHON[kind](0, -1))):
            if type_of(side) is Type.I32:
                negative = cx.op(Op.LT, operand(cx, side), 0)
                result = cx.select(negative, ir.TRUE if outcome else ir.FALSE, result)
    return result


def _is_plain_object(value: Value) -> bool:
    return isinstance(value, Static) and (isinstance(value.obj, str) or callable(value.obj))


def _require_identity(cx: Context, left: Value, right: Value) -> None:
    if not any(
        side == NONE or isinstance(side, Member) or type_of(side) is Type.BOOL or _is_plain_object(side)
        for side in (left, right)
    ):
        cx.refuse("`is` works only on None, bools, functions and members of a plain Enum", "compare with ==")


def _compare_tuples(cx: Context, kind: type[ast.cmpop], left: Tuple, right: Tuple) -> Operand:
    result: Operand = ir.TRUE if _PYTHON[kind](len(left.items), len(right.items)) else ir.FALSE
    for a, b in reversed(list(zip(left.items, right.items, strict=False))):
        equal = compare(cx, ast.Eq, a, b)
        if kind in (ast.Eq, ast.NotEq):
            result = cx.select(equal, result, ir.FALSE if kind is ast.Eq else ir.TRUE)
        else:
            result = cx.select(equal, result, compare(cx, kind, a, b))
    return result


def cast(cx: Context, kind: Type, value: Value) -> Scalar:
    """`va.u32(x)` and its kin. A small type narrows, and gives the type that it loads as."""
    if kind is Type.BOOL:
        return Scalar(truth(cx, value))
    value = number(cx, value)
    if isinstance(value, Literal) and (kind.is_float or all(abs(o) < math.inf for o in value.options)):
        narrowed = replace(value, options=tuple(normalise(kind, option) for option in value.options))
        return Scalar(pick(cx, narrowed, kind.loaded))
    source = Scalar(operand(cx, value))
    if kind.is_integer and source.operand.type.is_float:
        wide = cx.call(floats.to_integer, Static(SCALAR_CLASSES[kind.loaded]), source)
        result = operand(cx, wide)
    else:
        result = cx.convert(source.operand, kind.loaded)
    if kind is Type.F16:
        return Scalar(operand(cx, cx.call(floats.round_to_half, Scalar(result))))
    if kind.loaded is kind:
        return Scalar(result)
    if not kind.is_signed:
        return Scalar(cx.op(Op.AND, result, (1 << kind.bits) - 1))
    return Scalar(cx.op(Op.SHR, cx.op(Op.SHL, result, 32 - kind.bits), 32 - kind.bits))


def is_negative(cx: Context, value: Value) -> Operand:
    unsigned = not machine_type(number(cx, value)).is_signed
    return ir.FALSE if unsigned else compare(cx, ast.Lt, value, literal(0))
