"""Operators and NumPy's element-wise functions on arrays. Each element is computed as a number would be.

So unsigned arithmetic wraps, as in NumPy, but a signed result that does not fit raises, and so does an integer
division by zero.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from vkasync.frontend.coerce import operand, truth
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.lazy_arrays import ON_ARRAYS, stored
from vkasync.frontend.numeric import signed
from vkasync.frontend.numeric.comparisons import compare, is_negative
from vkasync.frontend.numeric.operators import PYTHON, binary, cast, unary
from vkasync.frontend.type_system.types import NONE, Record
from vkasync.frontend.type_system.values import Scalar, Value, boolean, known_number, type_of
from vkasync.frontend.whole_arrays.promotion import as_element, as_float, common, numeric, result_type, tagged
from vkasync.frontend.whole_arrays.sources import mapped, source_of, sources_of
from vkasync.ir.nodes import Op, Type
from vkasync.lang import stand_ins

_OF_BOOLS: dict[object, type[ast.operator]] = {
    ast.Add: ast.BitOr,
    ast.Mult: ast.BitAnd,
    **{kind: kind for kind in (ast.BitAnd, ast.BitOr, ast.BitXor)},
}


def in_type(cx: Context, kind: Type, function: Callable[..., Value], *values: Value) -> Scalar:
    """`function` of the values as elements of that type, as another such element."""
    given = [as_element(cx, each, kind) for each in values]
    if kind in (Type.U8, Type.U16):
        wrapping = function(*(Scalar(operand(cx, each, Type.U32)) for each in given))
        return tagged(cast(cx, kind, wrapping), kind)
    return as_element(cx, signed.computed(cx, function(*given)), kind)


def of_elements(cx: Context, op: type[ast.operator], kind: Type, left: Value, right: Value) -> Scalar:
    return in_type(
        cx, kind, functools.partial(binary, cx, _OF_BOOLS[op] if kind is Type.BOOL else op), left, right
    )


def _binary(op: type[ast.operator], cx: Context, left: Value, right: Value, /) -> Value:
    sources = sources_of(cx, [left, right])
    if record := next((each.element for each in sources if isinstance(each.element, Record)), None):
        return mapped(cx, record, functools.partial(binary, cx, op), *sources)
    kind = result_type(cx, sources)
    if op is ast.Div:
        kind = as_float(cx, kind)
    elif kind is Type.BOOL and op is ast.Sub:
        cx.refuse("NumPy does not subtract arrays of bools", "use ^, or convert one with .astype(int)")
    elif kind is Type.BOOL and op not in _OF_BOOLS:
        kind = Type.I8
    if op is ast.Pow and kind.is_integer and _is_minus(right):
        cx.refuse("NumPy does not raise integers to negative powers", "write the power as a float")
    return mapped(cx, kind, functools.partial(of_elements, cx, op, kind), *sources)


def _unary(op: Any, cx: Context, value: Value, /) -> Value:
    source = source_of(cx, value)
    function = functools.partial(cx.call, abs) if op is abs else functools.partial(unary, cx, op)
    if isinstance(kind := source.element, Record):
        return mapped(cx, kind, function, source)
    if kind is not Type.BOOL:
        return mapped(cx, kind, functools.partial(in_type, cx, kind, function), source)
    if op not in (ast.Invert, abs):
        cx.refuse("NumPy gives arrays of bools no sign", "use ~, or convert it with .astype(int)")
    return mapped(
        cx, kind, lambda flag: flag if op is abs else Scalar(cx.op(Op.NOT, truth(cx, flag))), source
    )


def _is_minus(value: Value) -> bool:
    return (known_number(value) or 0) < 0


def _comparison(op: type[ast.cmpop], cx: Context, left: Value, right: Value, /) -> Value:
    sources = sources_of(cx, [left, right])
    rounded = next((each.element for each in sources if not each.is_number), None)

    def compared(*values: Value) -> Value:
        if isinstance(rounded, Type) and rounded.is_float:
            pairs = zip(values, sources, strict=True)
            values = tuple(cast(cx, rounded, value) if each.is_number else value for value, each in pairs)
        if rounded in (Type.U32, Type.U64):  # a literal would take the unsigned type
            values = tuple(Scalar(operand(cx, each)) if _is_minus(each) else each for each in values)
        if {type_of(each) for each in values} == {Type.I32, Type.U32}:  # as numbers they would not mix
            signed_first = type_of(values[0]) is Type.I32
            if_negative = boolean(PYTHON[op](*((-1, 0) if signed_first else (0, -1)))).operand
            as_unsigned = compare(cx, op, *(Scalar(operand(cx, each, Type.U32)) for each in values))
            return Scalar(cx.select(is_negative(cx, values[not signed_first]), if_negative, as_unsigned))
        return Scalar(compare(cx, op, *values))

    return mapped(cx, Type.BOOL, compared, *sources)


_OPERATORS: dict[Callable[..., Value], dict[Any, Any]] = {
    _binary: {
        **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
        **{ast.FloorDiv: np.floor_divide, ast.Mod: np.remainder, ast.Pow: np.power},
        **{ast.LShift: np.left_shift, ast.RShift: np.right_shift},
        **{ast.BitAnd: np.bitwise_and, ast.BitOr: np.bitwise_or, ast.BitXor: np.bitwise_xor},
    },
    _unary: {ast.USub: np.negative, ast.UAdd: np.positive, ast.Invert: np.invert, abs: np.absolute},
    _comparison: {
        **{ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal},
        **{ast.Gt: np.greater, ast.GtE: np.greater_equal},
    },
}
for _handler, _ufuncs in _OPERATORS.items():
    for _op, _ufunc in _ufuncs.items():
        ON_ARRAYS[_op] = ON_ARRAYS[_ufunc] = functools.partial(_handler, _op)


@ON_ARRAYS.on(np.ufunc)
def _handler_of(ufunc: np.ufunc) -> Callable[..., Value] | None:
    """Any other ufunc takes arrays if it takes numbers."""

    def apply(cx: Context, *values: Value) -> Value:
        sources = sources_of(cx, values)
        kind, function = result_type(cx, sources), functools.partial(cx.call, ufunc)
        if all(each[-1] in "?O" for each in ufunc.types):
            return mapped(cx, Type.BOOL, function, *sources)
        takes = {each[0] for each in ufunc.types}
        if "e" not in takes and "i" not in takes:  # NumPy computes it only in float64
            kind = common(cx, kind, cx.float_type)
        elif "i" not in takes and not kind.is_float:
            least = (common(cx, numeric(cx, each), Type.F16) for each in sources if not each.is_number)
            kind = functools.reduce(functools.partial(common, cx), least)
        elif kind is Type.BOOL and "?" not in takes:
            kind = Type.I8
        return mapped(cx, kind, functools.partial(in_type, cx, kind, function), *sources)

    return apply if FUNCTIONS.has(ufunc) and ufunc.nout == 1 else None


@ON_ARRAYS.on(np.round, "round")
def _round(cx: Context, a: Value, /) -> Value:
    kind = numeric(cx, source := source_of(cx, a))
    if kind.is_integer:
        return mapped(cx, kind, lambda value: value, source)
    rounded: Value = ON_ARRAYS[np.ufunc](np.rint)(cx, a)
    return rounded


@ON_ARRAYS.on(np.ldexp)
def _ldexp(cx: Context, a: Value, exponents: Value, /) -> Value:
    """The exponents stay integers, and have no say in the type."""
    sources = sources_of(cx, [a, exponents])
    kind = common(cx, numeric(cx, sources[0]), Type.F16)

    def scaled(x: Value, exponent: Value) -> Value:
        return in_type(cx, kind, lambda real: cx.call(np.ldexp, real, exponent), x)

    return mapped(cx, kind, scaled, *sources)


def extreme(cx: Context, is_greatest: bool, a: Value, b: Value) -> Value:
    """Of two numbers of one type. A NaN beats any other."""
    x, y = operand(cx, a), operand(cx, b)
    if x.type is Type.BOOL:
        return Scalar(cx.op(Op.OR if is_greatest else Op.AND, x, y))
    if x.type.is_integer:
        return Scalar(cx.op(Op.MAX if is_greatest else Op.MIN, x, y))
    is_better = cx.op(Op.LT, x, y) if is_greatest else cx.op(Op.LT, y, x)
    return Scalar(cx.select(cx.op(Op.OR, is_better, cx.op(Op.NE, y, y)), y, x))


def _extremes(is_greatest: bool, cx: Context, a: Value, b: Value, /) -> Value:
    kind = result_type(cx, sources := sources_of(cx, [a, b]))
    function = functools.partial(extreme, cx, is_greatest)
    return mapped(cx, kind, functools.partial(in_type, cx, kind, function), *sources)


ON_ARRAYS[np.maximum], ON_ARRAYS[np.minimum] = (functools.partial(_extremes, each) for each in (True, False))


@ON_ARRAYS.on(np.clip, "clip")
def _clip(cx: Context, a: Value, /, min: Value = NONE, max: Value = NONE) -> Value:
    bounds = {is_least: bound for is_least, bound in ((True, min), (False, max)) if bound != NONE}
    kind = result_type(cx, sources := sources_of(cx, [a, *bounds.values()]))

    def clipped(x: Value, *ends: Value) -> Value:
        for is_least, end in zip(bounds, ends, strict=True):
            x = extreme(cx, is_least, x, end)
        return x

    return mapped(cx, kind, functools.partial(in_type, cx, kind, clipped), *sources)


@ON_ARRAYS.on(np.where)
def _where(cx: Context, condition: Value, x: Value = NONE, y: Value = NONE, /) -> Value:
    if x == y == NONE:
        return cx.call(stand_ins.nonzero, stored(cx, condition))
    sources = sources_of(cx, [condition, x, y])
    kind = result_type(cx, sources[1:])

    def chosen(flag: Value, *values: Value) -> Value:
        options = (as_element(cx, each, kind).operand for each in values)
        return tagged(Scalar(cx.select(truth(cx, flag), *options)), kind)

    return mapped(cx, kind, chosen, *sources)
