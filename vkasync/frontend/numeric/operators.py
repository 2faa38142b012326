"""Arithmetic and casts. That of signed integers is in `signed`."""

from __future__ import annotations

import ast
import contextlib
import math
import operator
import typing
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from vkasync.frontend import opaque, traced_floats
from vkasync.frontend.coerce import (
    before_half,
    common_type,
    integer,
    largest_integer,
    number,
    operand,
    pick,
    truth,
)
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.lazy_arrays import is_array, on_arrays
from vkasync.frontend.library import floats, integers, powers
from vkasync.frontend.mixing import EXACT_BELOW, Node, Sighting, Step
from vkasync.frontend.numeric import enums, overloads, signed
from vkasync.frontend.optionals import present
from vkasync.frontend.overflow import (
    fail_if,
    has_large,
    note_sighting,
    require_exact_result,
    require_exact_sum,
    require_fit,
)
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.types import LiteralType, Static, ValueType, as_number, is_whole, settled
from vkasync.frontend.type_system.values import Literal, Scalar, Tuple, Value, known_number, literal, type_of
from vkasync.ir.nodes import Const, Op, Operand, Type, Var
from vkasync.lang import structs
from vkasync.lang.scalars import HALVES, fits, normalise
from vkasync.lang.types import SCALAR_CLASSES

PYTHON: dict[type[ast.AST], Callable[..., Any]] = {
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
_DIRECT = _PLAIN | _BITWISE
_LONGEST_REPEAT = 4096
_MOST_FOLDED_BITS = 1 << 14  # beyond it, exact arithmetic on literals could take the compiler for ever


def fold_literals(cx: Context, function: Callable[..., Any], *values: Value) -> Literal | None:
    """Applies `function` while compiling, if all values are single literals and Python has an answer."""
    literals = [value for value in values if isinstance(value, Literal) and value.selector is None]
    if len(literals) < len(values):
        return None
    try:
        result = traced_floats.apply(function, *(value.options[0] for value in literals))
    except (ArithmeticError, ValueError, TypeError):
        return None
    if not isinstance(result, int | float):
        return None
    is_double = any(value.float_type is Type.F64 for value in literals)
    return Literal((result,), float_type=Type.F64 if is_double else cx.float_type)


def _stand_in(cx: Context, value: Value) -> Scalar | Literal:
    """The number, or for a term something of its type."""
    found = signed.term_in(value)
    return Scalar(Var("", found.kind)) if found else number(cx, value)


def number_type(cx: Context, values: Sequence[Value]) -> ValueType:
    """The type in which these numbers meet. A float that meets a 64-bit integer has 64 bits too."""
    numbers = [_stand_in(cx, value) for value in values]
    kind = as_number(common_type(cx, numbers))
    has_wide = any(each.type in (Type.I64, Type.U64) for each in numbers)
    return Type.F64 if kind is Type.F32 and has_wide and not cx.span.is_privileged else kind


def _converted(cx: Context, value: Value, kind: Type, *, wraps: bool = False) -> Operand:
    if found := signed.term_in(value):
        if kind.is_float:
            return signed.to_float(cx, found, kind)
        if wraps:
            return cx.convert(signed.wrapped(cx, found, kind.bits), kind)
        value = signed.computed(cx, value, Type.I64 if kind.bits == 64 else Type.I32)
    if kind in (Type.U32, Type.U64) and isinstance(value, Scalar) and not (wraps or value.provisional):
        require_fit(cx, value.operand, kind, f"the {kind} that it meets")
    return operand(cx, value, kind)


def plain_operands(cx: Context, left: Value, right: Value) -> tuple[Operand, Operand] | None:
    """The operands, if they are integers whose arithmetic wraps and which need no conversion.

    Nearly all of the scheduler's are such, and every first run waits for its translation.
    """
    scalar, other = (left, right) if isinstance(left, Scalar) else (right, left)
    if not isinstance(scalar, Scalar):
        return None
    kind = type_of(scalar)
    if not (isinstance(kind, Type) and kind.is_integer and (cx.span.is_privileged or not kind.is_signed)):
        return None
    if isinstance(other, Scalar) and type_of(other) is kind:
        return scalar.operand, other.operand
    if isinstance(other, Literal) and other.selector is None and other.cls is None:
        if type(known := other.options[0]) is int and fits(kind, known):
            return (
                (scalar.operand, Const(kind, known))
                if scalar is left
                else (Const(kind, known), scalar.operand)
            )
    return None


def promote(cx: Context, *values: Value, at_least: Type = Type.I32, wraps: bool = False) -> list[Scalar]:
    """The numbers in their common type; `at_least` replaces bool. `wraps`: only their low bits matter."""
    kind = number_type(cx, values)
    provisional = isinstance(kind, LiteralType) and any(isinstance(value, Scalar) for value in values)
    target = kind.default if isinstance(kind, LiteralType) else at_least if kind is Type.BOOL else kind
    assert isinstance(target, Type)
    return [
        Scalar(
            pick(cx, v, target)
            if provisional and isinstance(v, Literal)
            else _converted(cx, v, target, wraps=wraps),
            provisional,
        )
        for v in values
    ]


def to_float(cx: Context, *values: Value) -> list[Scalar]:
    """The numbers in the float type that `/` gives them."""
    kind = number_type(cx, values)
    plain = settled(kind)
    assert isinstance(plain, Type)
    target = Type.F64 if plain.bits == 64 else Type.F32 if kind is Type.F32 else cx.float_type
    provisional = isinstance(kind, LiteralType) and any(isinstance(value, Scalar) for value in values)
    return [Scalar(_converted(cx, value, target), provisional) for value in values]


def call_library(cx: Context, function: Callable[..., Any], *args: Scalar) -> Value:
    result = cx.call(function, *(Scalar(arg.operand) for arg in args))
    return replace(result, provisional=args[0].provisional) if isinstance(result, Scalar) else result


def binary(cx: Context, kind: type[ast.operator], left: Value, right: Value) -> Value:
    return signed.computed(cx, deferred_binary(cx, kind, left, right))


def deferred_binary(cx: Context, kind: type[ast.operator], left: Value, right: Value) -> Value:
    """The operands and the result may be terms, or element-wise expressions."""
    if kind in _DIRECT and (operands := plain_operands(cx, left, right)):
        return Scalar(cx.op(_DIRECT[kind], *operands))
    left, right = present(cx, left), present(cx, right)
    if is_array(left) or is_array(right):
        return on_arrays(cx, kind, left, right)
    for side in filter(is_container, (left, right)):
        combined: Value = opaque.apply(
            cx, "binary", side, kind, *(signed.computed(cx, v) for v in (left, right))
        )
        return combined
    if kind is ast.BitOr and isinstance(left, Static) and isinstance(right, Static):
        if isinstance(left.obj, type) or typing.get_origin(left.obj):  # a type, as in va.local(int | None, 4)
            with contextlib.suppress(TypeError):
                return Static(PYTHON[kind](left.obj, right.obj))
    if any(isinstance(side, Tuple) or getattr(side, "cls", None) for side in (left, right)):
        left, right = signed.computed(cx, left), signed.computed(cx, right)
        if result := overloads.binary(cx, kind, left, right):
            return result
        for record in (each for each in (left, right) if structs.is_dataclass(getattr(each, "cls", None))):
            cx.refuse(
                f"{type_of(record)} has no method for this operator", "define one, or apply it to the fields"
            )
        if kind is ast.Add and isinstance(left, Tuple) and isinstance(right, Tuple):
            return Tuple(left.items + right.items)
        if kind is ast.Mult and (isinstance(left, Tuple) or isinstance(right, Tuple)):
            return _repeat(cx, left, right) if isinstance(left, Tuple) else _repeat(cx, right, left)
        if kind in _BITWISE and (cls := enums.flag_class(left, right)):
            return enums.as_flags(binary(cx, kind, number(cx, left), number(cx, right)), cls)
    if kind not in PYTHON:
        cx.refuse("`@` takes arrays, vectors and matrices", "multiply numbers with *")
    if kind in _BITWISE:
        left, right = (integer(cx, v) if isinstance(v, Scalar) and v.is_whole else v for v in (left, right))
    if not _is_huge(kind, left, right) and (folded := fold_literals(cx, PYTHON[kind], left, right)):
        return folded
    if _is_signed(cx, kind, left, right):
        return signed.binary(cx, kind, left, right)
    if kind in (ast.LShift, ast.RShift):
        value, count = (integer(cx, signed.computed(cx, side)) for side in (left, right))
        return _shift(cx, kind is ast.LShift, value, count)
    if kind is ast.Div:
        return _divide(cx, left, right)
    result = _power(cx, left, right) if kind is ast.Pow else _arithmetic(cx, kind, left, right)
    if isinstance(result, Scalar) and result.operand.type.is_float and not cx.span.is_privileged:
        return _kept_exact(cx, kind, left, right, result)
    return result


def _kept_exact(cx: Context, kind: type[ast.operator], left: Value, right: Value, result: Scalar) -> Scalar:
    """Checks a float where Python would have an integer; see `WholeType`."""
    others = [side for side in (left, right) if not signed.is_integer(side)]
    may_be_fraction = kind is ast.Pow and not 0 <= (known_number(right) or -1) < math.inf
    if others and all(is_whole(type_of(side)) for side in others) and not may_be_fraction:
        a, b = promote(cx, left, right)
        if kind in (ast.FloorDiv, ast.Mod):
            check(cx, cx.op(Op.NE, b.operand, 0), ZeroDivisionError, "integer division or modulo by zero")
        require_exact_result(cx, result.operand, a.operand, b.operand)
        cx.unit.mixing.note(result.operand, EXACT_BELOW[result.operand.type])
        return replace(result, is_whole=True)
    _note_step(cx, kind, left, right, result.operand)
    if kind in (ast.Add, ast.Sub) and cx.unit.has_integers_as_floats:
        for held, added in (left, right), (right, left):
            if signed.is_integer(added) and not isinstance(added, Literal):
                a, b = promote(cx, held, added)
                require_exact_sum(cx, a.operand, b.operand, result.operand)
    return result


def node_of(cx: Context, value: Value, kind: Type) -> Node | None:
    """That of a number which is about to be computed with as that float; see `mixing`."""
    if isinstance(value := _stand_in(cx, value), Scalar) and value.operand.type.is_float:
        return cx.unit.mixing.node(value.operand)
    return None if (bound := largest_integer(value)) is None else cx.unit.mixing.integer(kind, bound)


def _note_step(cx: Context, kind: type[ast.operator], left: Value, right: Value, result: Operand) -> None:
    mixing, a, b = cx.unit.mixing, node_of(cx, left, result.type), node_of(cx, right, result.type)
    if a is None or b is None or (kind is ast.Pow and (known_number(right) or 0) < 0):
        return
    place, loss = mixing.loss_at(cx.span, kind)
    mixing.steps[node := mixing.node(result)] = Step(kind, (a, b), place)
    mixing.floats.discard(node)
    if kind in (ast.FloorDiv, ast.Mod):
        mixing.sightings += [Sighting(a, b, place), Sighting(b, a, place)]
    if loss:
        sources = [each.operand for each in promote(cx, left, right)]
        below = loss.limit if kind in _PLAIN else math.inf  # a large sum is caught by what takes it
        fail_if(cx, has_large(cx, result, sources, loss.limit, below), loss.message)


def _arithmetic(cx: Context, kind: type[ast.operator], left: Value, right: Value) -> Value:
    op = _DIRECT.get(kind)
    a, b = promote(cx, left, right, at_least=Type.BOOL if kind in _BITWISE else Type.I32, wraps=bool(op))
    if kind in _BITWISE and a.operand.type.is_float:
        integer(cx, a)
    if op:
        return Scalar(cx.op(op, a.operand, b.operand), a.provisional)
    return _floor_divide(cx, kind is ast.Mod, a, b)


def _is_huge(kind: type[ast.operator], left: Value, right: Value) -> bool:
    base, count = known_number(left), abs(known_number(right) or 0)
    length = base.bit_length() if isinstance(base, int) and kind is ast.Pow else 1
    return kind in (ast.Pow, ast.LShift) and length * count > _MOST_FOLDED_BITS and isinstance(base, int)


def _is_signed(cx: Context, kind: type[ast.operator], left: Value, right: Value) -> bool:
    if kind is ast.Div or (kind is ast.Pow and (known_number(right) or 0) < 0):
        return False
    if kind in _BITWISE and type_of(left) is type_of(right) is Type.BOOL:
        return False
    takes_count = kind in (ast.LShift, ast.RShift, ast.Pow) and signed.is_integer(right)
    if takes_count and not isinstance(left, Literal) and signed.is_signed(cx, left):
        return True
    return signed.is_signed(cx, left, right)


def _repeat(cx: Context, value: Value, times: Value) -> Tuple:
    assert isinstance(value, Tuple)
    count = known_number(times)
    if not isinstance(count, int) or count * len(value.items) > _LONGEST_REPEAT:
        cx.refuse(
            f"`*` repeats a tuple a constant number of times, up to {_LONGEST_REPEAT} items",
            "use va.local(type, size) for an array, or multiply each item",
        )
    return Tuple(value.items * max(count, 0) if value.items else ())


def _divide(cx: Context, left: Value, right: Value) -> Value:
    a, b = to_float(cx, left, right)
    if signed.is_integer(left) and signed.is_integer(right):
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
    return call_library(cx, integers.shift_left if is_left else integers.shift_right, value, count)


def _power(cx: Context, left: Value, right: Value) -> Value:
    exponent = known_number(right)
    whole = signed.is_integer(left) and signed.is_integer(right)
    if whole and (exponent is None or exponent >= 0):
        base, count = _by_count(cx, *(integer(cx, signed.computed(cx, side)) for side in (left, right)))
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
    return call_library(
        cx, powers.power if base.operand.type.is_float else integers.wrapping_power, base, count
    )


def unary(cx: Context, kind: type[ast.unaryop], value: Value) -> Value:
    """The operand and the result may be terms, or element-wise expressions."""
    value = present(cx, value)
    if is_array(value):
        return on_arrays(cx, kind, value)
    if method := overloads.method_for(cx, kind, value):
        return cx.call(method, value)
    if kind is ast.Invert and (cls := enums.flag_class(value)):
        others = binary(cx, ast.BitXor, number(cx, value), literal(-1))
        return enums.as_flags(binary(cx, ast.BitAnd, others, literal(enums.all_flags(cls))), cls)
    if kind is ast.Invert and type_of(value) is Type.BOOL and not cx.span.is_privileged:
        cx.refuse("`~` of a bool is `not` in NumPy, but -1 or -2 in Python", "write `not x`, or ~int(x)")
    if folded := fold_literals(cx, PYTHON[kind], value):
        return folded
    if signed.is_signed(cx, value):
        return signed.unary(cx, kind, value)
    (scalar,) = promote(cx, integer(cx, value) if kind is ast.Invert else value)
    scalar = replace(scalar, is_whole=scalar.operand.type.is_float and is_whole(type_of(value)))
    if kind is ast.UAdd:
        return scalar
    return replace(scalar, operand=cx.op(Op.NOT if kind is ast.Invert else Op.NEG, scalar.operand))


def cast(cx: Context, kind: Type, value: Value) -> Scalar:
    """`va.u32(x)` and its kin. A small type narrows, and gives the type that it loads as."""
    if kind is Type.BOOL:
        return Scalar(truth(cx, signed.computed(cx, value)))
    if signed.term_in(value):
        value = Scalar(_converted(cx, value, kind.loaded, wraps=True))
    value = number(cx, value)
    if isinstance(value, Literal) and (kind.is_float or all(abs(o) < math.inf for o in value.options)):
        narrowed = replace(
            value, options=tuple(traced_floats.apply(normalise, kind, each) for each in value.options)
        )
        return Scalar(pick(cx, narrowed, kind.loaded))
    source = Scalar(operand(cx, value))
    if kind.is_integer and source.operand.type.is_float:
        note_sighting(cx, source.operand)
        wide = cx.call(floats.to_integer, Static(SCALAR_CLASSES[kind.loaded]), source)
        result = operand(cx, wide)
    else:
        result = before_half(cx, source, kind) if kind in HALVES else cx.convert(source.operand, kind.loaded)
    if kind in HALVES:
        rounding = floats.round_to_half if kind is Type.F16 else floats.round_to_bfloat
        return Scalar(operand(cx, cx.call(rounding, Scalar(result))))
    if kind.loaded is kind:
        return Scalar(result)
    if not kind.is_signed:
        return Scalar(cx.op(Op.AND, result, (1 << kind.bits) - 1))
    return Scalar(cx.op(Op.SHR, cx.op(Op.SHL, result, 32 - kind.bits), 32 - kind.bits))
