"""NumPy's functions, on single numbers. `whole_arrays` applies the ufuncs among them to arrays too."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vkasync.frontend.coerce import truth
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.library import ufuncs
from vkasync.frontend.numeric import signed
from vkasync.frontend.numeric.operators import binary, promote, unary
from vkasync.frontend.type_system.values import Scalar, Value
from vkasync.frontend.whole_arrays.arithmetic import extreme
from vkasync.ir.nodes import Op

_AS_IN_MATH = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fabs copysign nextafter "
    "degrees radians isnan isinf isfinite gcd lcm ldexp frexp modf"
)
_SAME: dict[Any, Any] = {
    **{getattr(np, name): getattr(math, name) for name in _AS_IN_MATH.split()},
    **{
        getattr(np, f"arc{name}"): getattr(math, f"a{name}")
        for name in "sin cos tan tan2 sinh cosh tanh".split()
    },
    np.deg2rad: math.radians,
    np.rad2deg: math.degrees,
    np.float_power: math.pow,
    np.absolute: abs,
}
_OPERATORS: dict[Any, type[ast.operator]] = {
    **{np.add: ast.Add, np.subtract: ast.Sub, np.multiply: ast.Mult, np.divide: ast.Div, np.power: ast.Pow},
    **{np.floor_divide: ast.FloorDiv, np.remainder: ast.Mod},
    **{np.bitwise_and: ast.BitAnd, np.bitwise_or: ast.BitOr, np.bitwise_xor: ast.BitXor},
    **{np.left_shift: ast.LShift, np.right_shift: ast.RShift},
}
_LOGICAL = {np.logical_and: Op.AND, np.logical_or: Op.OR, np.logical_xor: Op.NE}
_ROUNDINGS = {np.floor: Op.FLOOR, np.trunc: Op.TRUNC, np.rint: Op.ROUND_EVEN}


def _same(function: Callable[..., Any], cx: Context, /, *values: Value) -> Value:
    return cx.call(function, *values)


def _operator(op: type[ast.operator], cx: Context, a: Value, b: Value, /) -> Value:
    return binary(cx, op, a, b)


def _logical(op: Op, cx: Context, a: Value, b: Value, /) -> Value:
    return Scalar(cx.op(op, truth(cx, a), truth(cx, b)))


def _rounded(op: Op, cx: Context, value: Value, /) -> Value:
    """Unlike those of `math`, they keep a float a float."""
    (x,) = promote(cx, value)
    return Scalar(cx.op(op, x.operand)) if x.operand.type.is_float else x


def _extreme(is_greatest: bool, cx: Context, a: Value, b: Value, /) -> Value:
    return extreme(cx, is_greatest, *promote(cx, a, b))


def _in_library(function: Callable[..., Any], cx: Context, /, *values: Value) -> Value:
    return cx.call(function, *promote(cx, *values))


FUNCTIONS.update({ufunc: functools.partial(_same, function) for ufunc, function in _SAME.items()})
FUNCTIONS.update({ufunc: functools.partial(_operator, op) for ufunc, op in _OPERATORS.items()})
FUNCTIONS.update({ufunc: functools.partial(_logical, op) for ufunc, op in _LOGICAL.items()})
FUNCTIONS.update({ufunc: functools.partial(_rounded, op) for ufunc, op in _ROUNDINGS.items()})
FUNCTIONS[np.maximum], FUNCTIONS[np.minimum] = (
    functools.partial(_extreme, True),
    functools.partial(_extreme, False),
)
for _name in ("sign", "fmin", "fmax"):
    FUNCTIONS[getattr(np, _name)] = functools.partial(_in_library, getattr(ufuncs, _name))


@FUNCTIONS.on(np.ceil)
def _ceil(cx: Context, value: Value, /) -> Value:
    (x,) = promote(cx, value)
    return Scalar(cx.op(Op.NEG, cx.op(Op.FLOOR, cx.op(Op.NEG, x.operand)))) if x.operand.type.is_float else x


@FUNCTIONS.on(np.round)
def _round(cx: Context, value: Value, /) -> Value:
    return _rounded(Op.ROUND_EVEN, cx, value)


@FUNCTIONS.on(np.negative)
def _negative(cx: Context, value: Value, /) -> Value:
    return signed.computed(cx, unary(cx, ast.USub, value))


@FUNCTIONS.on(np.square)
def _square(cx: Context, value: Value, /) -> Value:
    return binary(cx, ast.Mult, value, value)


@FUNCTIONS.on(np.logical_not)
def _logical_not(cx: Context, value: Value, /) -> Value:
    return Scalar(cx.op(Op.NOT, truth(cx, value)))


@FUNCTIONS.on(np.clip)
def _clip(cx: Context, value: Value, low: Value, high: Value, /) -> Value:
    return _extreme(False, cx, _extreme(True, cx, value, low), high)


@FUNCTIONS.on(np.where)
def _where(cx: Context, condition: Value, a: Value, b: Value, /) -> Value:
    x, y = promote(cx, a, b)
    return Scalar(cx.select(truth(cx, condition), x.operand, y.operand))
