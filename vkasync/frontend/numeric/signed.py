"""The operators on signed integers, which give Python's value or raise `OverflowError`. See `terms`."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TypeGuard

from vkasync.frontend.coerce import operand
from vkasync.frontend.context import EXPRESSIONS, Context
from vkasync.frontend.lazy_arrays import stored
from vkasync.frontend.library import integers
from vkasync.frontend.numeric.exact import Evaluation, is_power
from vkasync.frontend.overflow import arithmetic_check, bounded, checked, int_type, shortcut
from vkasync.frontend.type_system.terms import Part, Term, bounds_of, kind_of, term, within
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Literal, Scalar, Value
from vkasync.ir.nodes import Const, Op, Operand, Type
from vkasync.lang.scalars import fits, limits

_SYMBOLS: dict[type[ast.operator], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}
#: The functions whose arguments may be terms.
TAKES_TERMS: set[int] = set()  # by `id`
_LARGEST_TERM = 40  # in operations; the parts of a larger one are computed, and checked, first
_LONGEST_SHIFT = 256  # a longer one gives the same as this


def term_in(value: Value) -> Term | None:
    return value.obj if isinstance(value, Static) and isinstance(value.obj, Term) else None


def is_integer(value: Value) -> bool:
    if isinstance(value, Literal):
        return value.type.default.is_integer
    return not value.operand.type.is_float if isinstance(value, Scalar) else term_in(value) is not None


def is_signed(cx: Context, *values: Value) -> bool:
    """Whether these make signed arithmetic. That of the library and the scheduler wraps instead."""
    if cx.span.is_privileged or not all(map(is_integer, values)):
        return False
    scalars = [value for value in values if isinstance(value, Scalar)]
    kinds = {value.operand.type for value in scalars if not value.provisional}
    kinds |= {found.kind for found in map(term_in, values) if found}
    if not kinds and scalars:
        return False  # the result must stay provisional, and this code will be thrown away
    return Type.U64 not in kinds and (Type.U32 not in kinds or Type.I64 in kinds)


def part_of(cx: Context, value: Value) -> Part:
    if found := term_in(value):
        return found
    if isinstance(value, Literal):
        if value.selector is None:
            return int(value.options[0])
        return operand(
            cx, value, Type.I32 if all(fits(Type.I32, each) for each in value.options) else Type.I64
        )
    assert isinstance(value, Scalar)
    given = cx.convert(value.operand, Type.I32) if value.operand.type is Type.BOOL else value.operand
    return int(given.value) if isinstance(given, Const) else given


def _kind(*values: Value) -> Type:
    """A constant has lost its type by the time it is a part."""
    kinds = [value.operand.type for value in values if isinstance(value, Scalar)]
    kinds += [found.kind for found in map(term_in, values) if found]
    wide_options = any(
        not fits(Type.I32, option)
        for value in values
        if isinstance(value, Literal) and value.selector is not None
        for option in value.options
    )
    return Type.I64 if wide_options or any(kind.bits == 64 for kind in kinds) else Type.I32


def _computed(cx: Context, part: Part, least: Type = Type.I32) -> Operand:
    if not isinstance(part, Term):
        part = term("int", part)
    # A literal or a shift that is too large for an int asks for 64 bits, unless the result is sure to fit.
    asks_for_more = not within(part.bounds, Type.I32) and any(
        not fits(Type.I32, arg) or (step.op == "<<" and index == 1 and arg >= Type.I32.bits)
        for step in part.walk()
        for index, arg in enumerate(step.args)
        if isinstance(arg, int)
    )
    kind = int_type(cx, Type.I64 if asks_for_more or Type.I64 in (least, part.kind) else Type.I32)
    evaluation = Evaluation(cx, kind)
    result = checked(cx, evaluation.low(part), evaluation.overflowed(part))
    return bounded(cx, result, 0, limits(kind)[1]) if part.bounds is None and _is_natural(part) else result


def _is_natural(part: Part) -> bool:
    """Whether it is a power, or the mask below a power of two, whose sign the passes could not tell."""
    match part:
        case Term("-", (-1, Term("<<", (-1, _)))):
            return True
    return is_power(part)


@EXPRESSIONS.on(Term)
def computed(cx: Context, value: Value, least: Type = Type.I32) -> Value:
    """A number in place of a term, and an array in place of an element-wise expression."""
    found = term_in(value)
    return Scalar(_computed(cx, found, least), element=found.element) if found else stored(cx, value)


def with_bounds(cx: Context, part: Part) -> Part:
    return part if bounds_of(part) is not None else _computed(cx, part)


def _small(cx: Context, part: Part) -> Part:
    return _computed(cx, part) if isinstance(part, Term) and part.size >= _LARGEST_TERM else part


def apply(cx: Context, op: str, *values: Value) -> Value:
    """`abs`, `min` or `max`."""
    parts = [with_bounds(cx, _small(cx, part_of(cx, value))) for value in values]
    return Static(_term(op, *parts, least=_kind(*values)))


def _term(op: str, *args: Part, least: Type) -> Term:
    made = term(op, *args)
    return term(op, *args, kind=least) if least.bits > made.kind.bits else made


def as_int(cx: Context, value: Value) -> Value:
    """`int(value)`, for an integer of any type."""
    if (found := term_in(value)) and found.kind is Type.I32:
        return Static(replace(found, element=None))
    return Static(term("int", part_of(cx, computed(cx, value)), kind=Type.I32))


def unary(cx: Context, kind: type[ast.unaryop], value: Value) -> Value:
    part, least = _small(cx, part_of(cx, value)), _kind(value)
    if kind is ast.UAdd:
        return Static(_term("int", part, least=least))
    return _marked(_term("-", 0 if kind is ast.USub else -1, part, least=least), value)


def _marked(result: Term, *values: Value) -> Value:
    """NumPy keeps the type of small unsigned elements, where they meet only each other and literals."""
    elements = [getattr(term_in(value) or value, "element", None) for value in values]
    if not any(elements):
        return Static(result)
    widest = max(filter(None, elements), key=lambda each: each.bits)
    stays = all(
        element or (isinstance(value, Literal) and all(fits(widest, each) for each in value.options))
        for element, value in zip(elements, values, strict=True)
    )
    return Static(replace(result, element=widest) if stays else result)


def binary(cx: Context, kind: type[ast.operator], left: Value, right: Value) -> Value:
    """For a shift or a power, only `left` need be signed."""
    a, least = _small(cx, part_of(cx, left)), _kind(left, right)
    if kind in (ast.LShift, ast.RShift, ast.Pow):
        count = part_of(cx, computed(cx, right))
        assert not isinstance(count, Term)
        build = {ast.LShift: _shift_left, ast.RShift: _shift_right, ast.Pow: _power}[kind]
        return _marked(build(cx, a, count, least), left, right)
    b = _small(cx, part_of(cx, right))
    if kind is ast.Mod:
        return _remainder(cx, a, b, least)
    if kind is ast.FloorDiv:
        return _marked(_quotient(cx, a, b, least), left, right)
    if kind is ast.Sub and b == 1 and isinstance(a, Term) and a.op == "<<" and a.args[0] == 1:
        # `(1 << n) - 1` is `~(-1 << n)`, which has no step that is larger than the result.
        return Static(_term("-", -1, _term("<<", -1, a.args[1], least=a.kind), least=least))
    symbol = _SYMBOLS[kind]
    match a, b:
        # One constant needs a cheaper check than two, as in a stencil's `left + x - 1` with a constant `x`.
        case Term("+" | "-" as first, (rest, int(offset))), int() if symbol in "+-":
            total = (offset if first == "+" else -offset) + (b if symbol == "+" else -b)
            if all(fits(Type.I32, each) for each in (offset, b, total)):
                symbol, a, b = "+", rest, total
    return _marked(_term(symbol, a, b, least=least), left, right)


def _as_operand(cx: Context, value: Operand | int) -> Scalar:
    if not isinstance(value, int):
        return Scalar(value)
    return Scalar(operand(cx, Literal((value,)), Type.I32 if fits(Type.I32, value) else Type.I64))


def _shift_count(cx: Context, count: Operand | int) -> Operand | int:
    if isinstance(count, int) and count >= 0:
        return min(count, _LONGEST_SHIFT)
    arithmetic_check(cx, integers.require_count, scalar := _as_operand(cx, count))
    return scalar.operand


def _shift_left(cx: Context, value: Part, count: Operand | int, least: Type) -> Term:
    return _term("<<", value, _shift_count(cx, count), least=least)


def _shift_right(cx: Context, value: Part, count: Operand | int, least: Type) -> Term:
    if isinstance(count := _shift_count(cx, count), int):
        return _term(">>", with_bounds(cx, value), count, least=least)
    shifted = cx.call(integers.shifted_right, Scalar(_computed(cx, value, least)), Scalar(count))
    return term("int", operand(cx, shifted))


def _power(cx: Context, base: Part, exponent: Operand | int, least: Type) -> Term:
    if exponent in (2, 3, 4):
        square = _term("*", base, base, least=least)
        return square if exponent == 2 else _term("*", square, base if exponent == 3 else square, least=least)
    arithmetic_check(cx, integers.require_exponent, count := _as_operand(cx, exponent))
    return (
        _term("<<", 1, count.operand, least=least)
        if base == 2
        else _term("**", base, count.operand, least=least)
    )


def _divisor(cx: Context, divisor: Part, least: Type, require: object) -> Operand:
    value = _as_operand(cx, _computed(cx, divisor, least) if isinstance(divisor, Term) else divisor)
    arithmetic_check(cx, require, value)
    return value.operand


def _is_power_of_two(part: Part) -> TypeGuard[int]:
    return isinstance(part, int) and part > 0 and part.bit_count() == 1


def _quotient(cx: Context, a: Part, b: Part, least: Type) -> Term:
    a = with_bounds(cx, a)
    if _is_power_of_two(b):
        return _term(">>", a, b.bit_length() - 1, least=least)
    divisor = _divisor(cx, b, least, integers.require_quotient)
    least = max(least, kind_of(divisor), key=lambda kind: kind.bits)
    return _term("//", a, b if isinstance(b, int) else divisor, least=least)


def _remainder(cx: Context, a: Part, b: Part, least: Type) -> Value:
    if _is_power_of_two(b):
        return Static(_term("&", a, b - 1, least=least))
    divisor = _divisor(cx, b, least, integers.require_remainder)
    kind = max(least, kind_of(a), kind_of(divisor), key=lambda each: each.bits)
    divisor = cx.convert(divisor, kind)
    if isinstance(a, Term) and a.op in ("**", "<<") and a.bounds is None and (a.op == "**" or a.args[0] == 1):
        base, exponent = 2 if a.op == "<<" else a.args[0], a.args[1]
        given = [*(_computed(cx, each) for each in (base, exponent)), divisor]
        widest = max((each.type for each in given), key=lambda each: each.bits)
        power = cx.call(integers.modular_power, *(Scalar(cx.convert(each, widest)) for each in given))
        return Scalar(operand(cx, power, kind))
    low, high = bounds_of(b) if isinstance(b, int) and b else limits(kind)  # type: ignore[misc]
    result = Evaluation(cx, kind).remainder(with_bounds(cx, a), divisor)
    return Scalar(bounded(cx, result, min(low + 1, 0), max(high - 1, 0)))


def compare(cx: Context, op: Op, left: Value, right: Value) -> Operand:
    a, b = part_of(cx, left), part_of(cx, right)
    a = a if is_power(a) and within(bounds_of(b), _word_for(a, b)) else with_bounds(cx, a)
    b = b if is_power(b) and within(bounds_of(a), _word_for(a, b)) else with_bounds(cx, b)
    return Evaluation(cx, _word_for(a, b)).compare(op, _nearer(a, b), _nearer(b, a))


def _word_for(*parts: Part) -> Type:
    kinds = (
        part.kind if isinstance(part, Term) else part.type for part in parts if not isinstance(part, int)
    )
    return Type.I64 if any(kind.bits == 64 for kind in kinds) else Type.I32


def _nearer(part: Part, other: Part) -> Part:
    """A constant beyond the other's bounds compares as one just beyond them does."""
    bounds = bounds_of(other)
    if not isinstance(part, int) or isinstance(other, int) or bounds is None:
        return part
    return min(max(part, bounds[0] - 1), bounds[1] + 1)


def wrapped(cx: Context, value: Term, bits: int) -> Operand:
    """The low bits, of which it gives at least so many."""
    own = Evaluation(cx, value.kind)
    low = own.low(value)
    if bits <= value.kind.bits:
        return low
    exact, quick = (lambda: [Evaluation(cx, Type.I64).low(value)]), (lambda: [cx.convert(low, Type.I64)])
    return shortcut(cx, own.may_not_fit(value), exact, quick)[0]


def to_float(cx: Context, value: Term, kind: Type) -> Operand:
    part = with_bounds(cx, value)
    return Evaluation(cx, kind_of(part)).to_float(part, kind)
