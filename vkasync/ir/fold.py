"""Constant folding, with the device's arithmetic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from vkasync.ir.nodes import OVERFLOWS, Const, Instr, Op, Operand, Type
from vkasync.ir.tasks import Register
from vkasync.lang.scalars import fits, from_bytes, normalise, to_bytes

_ARITHMETIC: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
    Op.MIN: min,
    Op.MAX: max,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.BIT_COUNT: int.bit_count,
    Op.BIT_LENGTH: int.bit_length,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.ABS: abs,
}
_COMMUTATIVE = (Op.ADD, Op.MUL, Op.MUL_HIGH, Op.AND, Op.OR, Op.XOR, Op.ADD_OVERFLOWS, Op.MUL_OVERFLOWS)
_ROUNDINGS: dict[Op, Callable[[float], int]] = {
    Op.FLOOR: math.floor,
    Op.TRUNC: math.trunc,
    Op.ROUND_EVEN: round,
}
CASTS = (Op.CONVERT, Op.BITCAST)
_ZERO_IS_NEUTRAL = (Op.ADD, Op.SUB, Op.OR, Op.XOR, Op.SHL, Op.SHR)
TOTAL = frozenset(OVERFLOWS) | frozenset(
    Op[name]
    for name in "COPY SELECT ADD SUB MUL NEG MUL_HIGH MIN MAX AND OR XOR NOT EQ NE LT LE BITCAST ABS FMA".split()
)


def is_total(instr: Instr) -> bool:
    """Whether it is cheap, has no effect and is defined for any operands. So it can run where it would not have."""
    if isinstance(instr.target, Register):
        return False
    if instr.op in (Op.SHL, Op.SHR):
        return isinstance(instr.args[1], Const) and instr.args[1].value < instr.args[0].type.bits
    return instr.op in TOTAL or (instr.op is Op.CONVERT and not instr.args[0].type.is_float)


def constant(kind: Type, value: float) -> Const:
    return Const(kind, normalise(kind, value))


def same(a: Operand, b: Operand) -> bool:
    """Like `==`, but tells 0.0 from -0.0."""
    if isinstance(a, Const) and isinstance(b, Const):
        return a.type is b.type and to_bytes(a.type, a.value) == to_bytes(b.type, b.value)
    return a is b


def fold(op: Op, kind: Type, args: tuple[Operand, ...]) -> Operand | None:
    """An operand that equals the result, if one is at hand."""
    if op in CASTS and args[0].type is kind:
        return args[0]
    if len(args) == 3 and op is Op.SELECT:
        if isinstance(args[0], Const):
            return args[1] if args[0].value else args[2]
        return args[1] if same(args[1], args[2]) else None
    constants = 0
    for arg in args:
        constants += type(arg) is Const
    if not constants:
        return None
    if constants == len(args):
        value = _evaluate(op, kind, args)
        return None if value is None else constant(kind, value)
    return None if kind.is_float or len(args) != 2 else _identity(op, kind, *args)


def _evaluate(op: Op, kind: Type, args: tuple[Any, ...]) -> Any:
    values = [arg.value for arg in args]
    first, last = values[0], values[-1]
    match op:
        case _ if op in _ARITHMETIC:
            return _ARITHMETIC[op](*values)
        case _ if op in _ROUNDINGS:
            return math.copysign(_ROUNDINGS[op](first), first) if math.isfinite(first) else first
        case _ if op in OVERFLOWS:
            return not fits(args[0].type, _ARITHMETIC[OVERFLOWS[op]](*values))
        case Op.CONVERT if kind.is_float or math.isfinite(first):
            return first
        case Op.MUL_HIGH:
            return first * last >> kind.bits
        case Op.NOT:
            return not first if kind is Type.BOOL else ~first
        case Op.DIV if last:
            return first / last if kind.is_float else first // last
        case Op.REM if last:
            return first % last
        case Op.SHL | Op.SHR if last < kind.bits:
            return first << last if op is Op.SHL else first >> last
        case Op.BITCAST | Op.PACK | Op.LOW_WORD | Op.HIGH_WORD:
            data = b"".join(to_bytes(arg.type, arg.value) for arg in args)
            value = from_bytes(kind, data[4:] if op is Op.HIGH_WORD else data[: kind.bits // 8])
            return None if value != value else value  # Python would not keep a NaN's payload
    return None


def _identity(op: Op, kind: Type, left: Operand, right: Operand) -> Operand | None:
    if op in _COMMUTATIVE and isinstance(left, Const):
        left, right = right, left
    if not isinstance(right, Const):
        return None
    if op in OVERFLOWS and (right.value == 0 or (right.value == 1 and op is Op.MUL_OVERFLOWS)):
        return Const(kind, 0)
    if right.value == 0:
        if op in _ZERO_IS_NEUTRAL:
            return left
        if op in (Op.MUL, Op.MUL_HIGH, Op.AND):
            return right
    if right.value == 1:
        if op in (Op.MUL, Op.DIV) or (op is Op.AND and kind is Type.BOOL):
            return left
        if op is Op.OR and kind is Type.BOOL:
            return right
    return None
