"""The `math` module, and `round`."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vkasync.frontend.coerce import coerce, integer, misuse, number, operand
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.library import floats, integers
from vkasync.frontend.library.catalogue import MATH_FUNCTIONS
from vkasync.frontend.numeric import signed
from vkasync.frontend.numeric.operators import binary, call_library, cast, fold_literals, promote, to_float
from vkasync.frontend.overflow import checked, int_type, note_sighting
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, boolean, operands_of
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang.types import SCALAR_CLASSES


def truncated(cx: Context, x: Operand, *, is_wide: bool = True) -> Value:
    kind = int_type(cx, Type.I64 if x.type is Type.F64 and is_wide else Type.I32)
    if cx.span.is_privileged:
        return cast(cx, kind, Scalar(x))
    return _checked_call(cx, floats.to_signed, Static(SCALAR_CLASSES[kind]), Scalar(x))


def _checked_call(cx: Context, function: Callable[..., Any], *args: Value, **keywords: Value) -> Scalar:
    """For a function of the library that gives an integer, and whether that has wrapped."""
    result, overflowed = operands_of(cx.call(function, *args, keywords=keywords))
    return Scalar(
        checked(cx, result, overflowed) if result.type.is_signed and not cx.span.is_privileged else result
    )


def _widened(cx: Context, value: Scalar) -> Scalar:
    """An argument of such a function, in the type that its result needs here."""
    given = value.operand
    return Scalar(cx.convert(given, int_type(cx)) if given.type is Type.I32 else given)


@FUNCTIONS.on(round)
def _round(cx: Context, number: Value, ndigits: Value = NONE) -> Value:
    if folded := fold_literals(cx, round, number, *([] if ndigits == NONE else [ndigits])):
        return folded
    (value,) = promote(cx, number)
    is_float = value.operand.type.is_float
    if ndigits == NONE:
        return _to_integer(round, Op.ROUND_EVEN, cx, value)
    digits = Scalar(operand(cx, coerce(cx, ndigits, Type.I32, "ndigits")))
    if is_float:
        note_sighting(cx, value.operand)
        return call_library(cx, floats.round_to_digits, value, digits)
    rounded = _checked_call(cx, integers.round_to_digits, _widened(cx, value), digits)
    return replace(rounded, provisional=value.provisional)


def _to_integer(function: Callable[..., Any], op: Op, cx: Context, value: Value, /) -> Value:
    """`round`, `floor`, `ceil` and `trunc`, which give an i64 for an f64."""
    if folded := fold_literals(cx, function, value):
        return folded
    (scalar,) = promote(cx, value)
    x = scalar.operand
    if not x.type.is_float:
        return scalar
    note_sighting(cx, x)
    whole = cx.op(Op.NEG, cx.op(op, cx.op(Op.NEG, x))) if function is math.ceil else cx.op(op, x)
    return truncated(cx, whole)


for _function, _op in ((math.floor, Op.FLOOR), (math.ceil, Op.FLOOR), (math.trunc, Op.TRUNC)):
    FUNCTIONS[_function] = functools.partial(_to_integer, _function, _op)


def _math(function: Callable[..., Any], cx: Context, *values: Value, **keywords: Value) -> Value:
    if not keywords and (folded := fold_literals(cx, function, *values)):
        is_test = function in (math.isnan, math.isinf, math.isfinite, math.isclose)
        return boolean(bool(folded.options[0])) if is_test else folded
    library, takes = MATH_FUNCTIONS[function]
    split = 1 if takes == "float, integer" else len(values)
    head, rest = values[:split], values[split:]
    if head:
        head = tuple(
            promote(cx, *(integer(cx, v) for v in head)) if takes == "integers" else to_float(cx, *head)
        )
    typed = [Scalar(operand(cx, value)) for value in (*head, *(integer(cx, value) for value in rest))]
    if takes == "integers":
        return _checked_call(cx, library, *(_widened(cx, value) for value in typed), **keywords)
    return cx.call(library, *typed, keywords=keywords)


for _function in MATH_FUNCTIONS:
    FUNCTIONS[_function] = functools.partial(_math, _function)
_OF_FLOATS = [function for function, (_, takes) in MATH_FUNCTIONS.items() if takes == "floats"]
signed.TAKES_TERMS.update(map(id, _OF_FLOATS))


def _numbers_in(cx: Context, value: Value) -> tuple[Value, ...]:
    if not isinstance(value, Tuple):
        cx.refuse(*misuse(value, "a tuple of numbers"))
    return tuple(number(cx, item) for item in value.items)


@FUNCTIONS.on(math.dist)
def _dist(cx: Context, p: Value, q: Value, /) -> Value:
    here, there = _numbers_in(cx, p), _numbers_in(cx, q)
    if len(here) != len(there):
        cx.refuse("both points must have the same number of dimensions", "give tuples of one length")
    gaps = [binary(cx, ast.Sub, *to_float(cx, a, b)) for a, b in zip(here, there, strict=True)]
    return _math(math.hypot, cx, *gaps)
