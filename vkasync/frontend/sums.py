"""The totals of `va.sum`.

Its items are added in any order, so a signed sum may pass its type's limits on the way and still end within them.
The running total therefore has an i32 above it for the carries, and only the final value is checked.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from vkasync.frontend.coerce import number
from vkasync.frontend.context import Context
from vkasync.frontend.numeric.multiword import Multiword
from vkasync.frontend.numeric.operators import binary, promote
from vkasync.frontend.overflow import checked, fail_if, int_type
from vkasync.frontend.type_system.types import is_whole
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, operands_of, type_of
from vkasync.frontend.vectors import is_vector
from vkasync.ir.nodes import Op, Operand, Type


class Sum:
    """Of the `va.sum` at the present place. Only nested `for` clauses have enough items to fill the carries."""

    def __init__(self, cx: Context, *, is_nested: bool) -> None:
        self._cx, self._span, self._is_nested = cx, cx.span, is_nested

    def lift(self, item: Value) -> Value:
        """The total of one item."""
        cx = self._cx
        if is_vector(item):
            return item
        (scalar,) = promote(cx, number(cx, item))
        if scalar.operand.type.is_float:
            return replace(scalar, is_whole=is_whole(type_of(item)))
        if not scalar.operand.type.is_signed:
            return scalar
        return Tuple((Scalar(scalar.operand), Scalar(self._sign(scalar.operand))))

    def _sign(self, value: Operand) -> Operand:
        return self._cx.convert(self._cx.op(Op.SHR, value, value.type.bits - 1), Type.I32)

    def add(self, a: Value, b: Value) -> Value:
        cx = self._cx
        if not _has_carries(a):
            return binary(cx, ast.Add, a, b)
        (low, high), (other_low, other_high) = operands_of(a), operands_of(b)
        total, unsigned = cx.op(Op.ADD, low, other_low), Multiword(cx, low.type).word
        carry = cx.op(Op.LT, cx.convert(total, unsigned), cx.convert(low, unsigned))
        gained = cx.op(Op.ADD, other_high, cx.convert(carry, Type.I32))
        if self._is_nested:
            fail_if(cx, cx.op(Op.ADD_OVERFLOWS, high, gained), f"this sum is far too large for {low.type}")
        return Tuple((Scalar(total), Scalar(cx.op(Op.ADD, high, gained))))

    def finish(self, total: Value) -> Value:
        cx = self._cx
        if not _has_carries(total):
            return total
        low, high = operands_of(total)
        with cx.located(self._span):
            if int_type(cx, low.type) is not low.type:
                return Scalar(cx.from_words(Type.I64, iter(cx.to_words([low, high]))))
            return Scalar(checked(cx, low, cx.op(Op.NE, high, self._sign(low))))


def _has_carries(total: Value) -> bool:
    return isinstance(total, Tuple) and not is_vector(total)
