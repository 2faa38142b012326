"""NumPy's result types, and the conversions of single elements that go with them.

Where NumPy would pick its default int64 or float64 for operands of fewer bits, the result is an `int` or a `float`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from vkasync.frontend.coerce import number, operand
from vkasync.frontend.context import Context
from vkasync.frontend.lazy_arrays import Elementwise
from vkasync.frontend.numeric.operators import cast
from vkasync.frontend.overflow import require_fit
from vkasync.frontend.type_system.values import Literal, Scalar, Value
from vkasync.ir.nodes import Const, Type


def numeric(cx: Context, source: Elementwise) -> Type:
    if not isinstance(source.element, Type):
        cx.refuse(
            f"this takes arrays of numbers, not of {source.element}", "go through the elements in a loop"
        )
    return source.element


def as_float(cx: Context, kind: Type) -> Type:
    """The type that true division gives."""
    return kind if kind.is_float else Type.F64 if kind.bits == 64 else cx.float_type


def common(cx: Context, a: Type, b: Type) -> Type:
    if a is b or Type.BOOL in (a, b):
        return b if a is Type.BOOL else a
    if a.is_float and b.is_float:
        return Type.F64 if Type.F64 in (a, b) else Type.F32
    if a.is_float or b.is_float:
        real, whole = (a, b) if a.is_float else (b, a)
        if real.bits > whole.bits or real is Type.F64:
            return real
        return Type.F32 if whole.bits == 16 else as_float(cx, whole)
    if a.is_signed == b.is_signed:
        return max(a, b, key=lambda kind: kind.bits)
    bits = max(each.bits * (1 if each.is_signed else 2) for each in (a, b))
    return Type[f"I{bits}"] if bits <= 64 else Type.F64


def result_type(cx: Context, sources: Sequence[Elementwise]) -> Type:
    """Numbers take the arrays' type as Python's do. Only one of 64 bits widens an array of narrower integers."""
    arrays, numbers = ([each for each in sources if each.is_number is flag] for flag in (False, True))
    kind = functools.reduce(functools.partial(common, cx), (numeric(cx, each) for each in arrays or numbers))
    for source in numbers if arrays else ():
        other = numeric(cx, source)
        if other.is_float and not kind.is_float:
            kind = Type.F64 if other is Type.F64 else as_float(cx, kind)
        elif kind is Type.BOOL:
            kind = other
        elif not kind.is_float and other.bits == 64 > kind.bits:
            if other.is_signed and not kind.is_signed:
                _require_declared_width(cx, source, kind)
            kind = Type.I64 if kind.is_signed else other
    return kind


def _require_declared_width(cx: Context, source: Elementwise, kind: Type) -> None:
    """The array wraps beside an `int` and not beside a `va.i64`, so the compiler's own widening must not decide that.

    Where that widening is optional, this refusal makes the compiler do without it.
    """
    if cx.unit.widths.has_widened and not all(isinstance(each, Const) for each in source.inputs):
        cx.refuse(
            f"in a program with an f64, it is unclear whether this integer widens an array of {kind}",
            f"write va.{kind}(...) around the number to wrap, or .astype(va.i64) after the array to widen",
        )


def as_element(cx: Context, value: Value, kind: Type) -> Scalar:
    """The number as an element of that type. A float is rounded, and an integer must fit."""
    given = number(cx, value)
    if kind.is_integer and isinstance(given, Literal):
        for option in given.options:
            operand(cx, Literal((option,)), kind)
    elif isinstance(given, Scalar) and given.element is not kind:
        require_fit(cx, given.operand, kind, f"an array of {kind}")
    return tagged(cast(cx, kind, given) if kind.is_float else Scalar(operand(cx, given, kind.loaded)), kind)


def tagged(value: Scalar, kind: Type) -> Scalar:
    """As if it had been loaded from an array of that type."""
    return Scalar(value.operand, element=kind if kind in (Type.U8, Type.U16) else None)
