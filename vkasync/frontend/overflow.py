"""The checks that raise `OverflowError`, and what the passes are told so that they can drop most of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from vkasync.frontend import intrinsics
from vkasync.frontend.context import Context
from vkasync.frontend.mixing import EXACT_BELOW, Node, Sighting
from vkasync.frontend.type_system.terms import Bounds
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Scalar, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Type, Var
from vkasync.ir.overflow import Bounded, Overflowed, OverflowFault, Shortcut, position_of
from vkasync.ir.tasks import Fail
from vkasync.lang.scalars import limits

_REMEDIES = {
    Type.I32: "an int has 32 bits: make an operand a va.i64 for more, or write va.i32(...) around it to wrap",
    Type.I64: "write va.i64(...) around it to wrap, or use va.u64 or va.f64",
}
_DIGITS = {Type.F32: 24, Type.F64: 53}


def int_type(cx: Context, least: Type = Type.I32) -> Type:
    """The type of the integer expression at this place: i64 if it feeds a 64-bit value."""
    return Type.I64 if position_of(cx.span) in cx.unit.widths.wide else least


def fail_if(cx: Context, overflowed: Operand, message: str) -> None:
    arithmetic_check(
        cx, intrinsics.require, Scalar(cx.op(Op.NOT, overflowed)), Static(OverflowError), Static(message)
    )


def arithmetic_check(cx: Context, function: object, *args: Value) -> None:
    """Calls a function whose checks guard no access to memory, and tells the passes so."""
    start = len(cx.out)
    cx.call(function, *args)
    for statement in ir.walk(cx.out[start:]):
        if isinstance(statement, Fail):
            statement.fault = OverflowFault(**vars(statement.fault))


def checked(cx: Context, result: Operand, overflowed: Operand) -> Operand:
    """The result of the expression at this place, which was computed in the type that `int_type` gave."""
    if overflowed == ir.FALSE:
        return result
    result, flag = Var("", (wrapped := result).type), Var("", Type.BOOL)
    cx.assign(result, wrapped)
    cx.add(Overflowed(Op.COPY, flag, (overflowed,), cx.span, result=result))
    fail_if(cx, flag, f"the result does not fit in {result.type}; {_REMEDIES[result.type]}")
    return result


def may_widen(cx: Context, result: Operand) -> None:
    """Makes `int_type` give i64 at this place if the result feeds a 64-bit value, though its checks stand elsewhere."""
    cx.add(Overflowed(Op.COPY, Var("", Type.BOOL), (ir.TRUE,), cx.span, result=result))


def is_outside(cx: Context, value: Operand, bounds: Bounds) -> Operand:
    (least, most), flag = limits(value.type), ir.FALSE
    below = cx.op(Op.LT, value, bounds[0]) if bounds[0] > least else flag
    return cx.op(
        Op.OR, below, cx.op(Op.LT, Const(value.type, bounds[1]), value) if bounds[1] < most else flag
    )


def _require_within(cx: Context, value: Operand, bounds: Bounds, message: str) -> None:
    if (outside := is_outside(cx, value, bounds)) != ir.FALSE:
        flag = Var("", Type.BOOL)
        cx.add(Overflowed(Op.COPY, flag, (outside,), cx.span))
        fail_if(cx, flag, message)


def require_fit(cx: Context, value: Operand, kind: Type, what: str) -> None:
    """`what` names the place that the integer is about to be put in."""
    if value.type.is_integer and kind.is_integer and not cx.span.is_privileged:
        least, most = limits(kind)
        remedy = f"use a wider type, or wrap it with va.{kind}(...)"
        message = f"the value does not fit in {what} ({least} to {most}); {remedy}"
        _require_within(cx, value, (least, most), message)


def require_exact(cx: Context, value: Operand, kind: Type) -> None:
    """For a number that is about to be held as that float, where it stands for an integer; see `WholeType`."""
    if value.type.is_integer:
        limit = 1 << _DIGITS[kind]
        _require_within(cx, value, (-limit, limit), would_round(kind))


def is_rounded(cx: Context, whole: Operand, kind: Type) -> Operand:
    """Whether more than that float's digits lie between the integer's highest and lowest bits."""
    if whole.type.bits <= _DIGITS[kind]:
        return ir.FALSE
    size = cx.op(Op.MAX, whole, cx.op(Op.NEG, whole)) if whole.type.is_signed else whole
    size = cx.convert(size, Type.U64 if whole.type.bits == 64 else Type.U32)
    below_lowest = cx.op(Op.AND, cx.op(Op.SUB, size, 1), cx.op(Op.NOT, size))
    return cx.op(Op.LT, below_lowest, cx.op(Op.SHR, size, _DIGITS[kind]))


def require_exact_result(cx: Context, result: Operand, *operands: Operand) -> None:
    """For floats that stand for integers or infinities. At the limit itself, a value may have been rounded to it."""
    fail_if(
        cx, has_large(cx, result, [result, *operands], EXACT_BELOW[result.type]), would_round(result.type)
    )


def has_large(
    cx: Context, result: Operand, sources: Sequence[Operand], limit: float, below: float = math.inf
) -> Operand:
    """Whether the size of the result is `below` that, and that of one of its sources has reached the limit."""
    is_large: Operand = ir.FALSE
    for each in sources:
        is_large = cx.op(Op.OR, is_large, cx.op(Op.LE, Const(each.type, limit), cx.op(Op.ABS, each)))
    return cx.op(Op.AND, cx.op(Op.LT, cx.op(Op.ABS, result), below), is_large)


def require_exact_sum(cx: Context, held: Operand, added: Operand, total: Operand) -> None:
    """For `dist[u] + weight`, where an integer is `added` to a plain float that may stand for one."""
    limit = Const(total.type, float(1 << _DIGITS[total.type]))
    is_whole = cx.op(Op.EQ, held, cx.op(Op.FLOOR, held))
    was_exact = cx.op(Op.AND, is_whole, cx.op(Op.LE, cx.op(Op.ABS, held), limit))
    is_large = cx.op(Op.OR, *(cx.op(Op.LE, limit, cx.op(Op.ABS, each)) for each in (added, total)))
    fail_if(cx, cx.op(Op.AND, was_exact, is_large), would_round(total.type))


def note_sighting(
    cx: Context,
    x: Operand,
    partner: Node | None = None,
    role: object = None,
    *,
    against: Callable[[], Operand] | None = None,
) -> None:
    """The float is used as an integer, or compared `against` one, if its `partner` can be one too; see `mixing`."""
    if cx.span.is_privileged or not x.type.is_float:
        return
    mixing = cx.unit.mixing
    place, loss = mixing.loss_at(cx.span, role)
    mixing.sightings.append(Sighting(seen := mixing.node(x), partner or seen, place))
    if loss is None:
        return
    is_unsure = has_large(cx, x, [x], loss.limit)
    if against:
        other = cx.convert(against(), x.type)
        is_large = cx.op(Op.LE, Const(x.type, loss.limit / 2), cx.op(Op.ABS, other))
        is_unsure = cx.op(Op.AND, is_unsure, cx.op(Op.EQ, x, other) if loss.is_nearest else is_large)
    fail_if(cx, is_unsure, loss.message)


def would_round(kind: Type) -> str:
    remedy = "use a large integer in the place of infinity, or write float(...) to round it"
    return f"an integer beyond 2**{_DIGITS[kind]} would be rounded to {kind} here; {remedy}"


def bounded(cx: Context, value: Operand, least: int, most: int) -> Operand:
    if isinstance(value, Const) or not cx.in_task or cx.span.is_privileged:
        return value
    kept = Var(value.name, value.type)
    cx.add(Bounded(Op.COPY, kept, (value,), cx.span, least=least, most=most))
    return kept


def shortcut(
    cx: Context,
    needed: Operand,
    exact: Callable[[], Sequence[Operand]],
    quick: Callable[[], Sequence[Operand]],
    *,
    is_costly: bool = False,
) -> Sequence[Operand]:
    """What `exact` builds. `quick` must build the same values wherever `needed` is false."""
    if isinstance(needed, Const):
        return exact() if needed.value else quick()
    statement, results = Shortcut(needed, [], [], is_costly), list[Var]()
    for body, build in zip(statement.bodies(), (exact, quick), strict=True):
        with cx.into(body):
            values = build()
        results = results or [Var("", value.type) for value in values]
        body += (ir.copy(*pair, cx.span) for pair in zip(results, values, strict=True))
    cx.add(statement)
    return results
