"""The functions of `va.subgroup`. `passes.uniformity` checks that all lanes reach them together."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from vkasync.frontend.coerce import coerce, misuse, number, operand, truth
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.iteration import Iteration, iterate
from vkasync.frontend.library import collectives
from vkasync.frontend.memory.arrays import index_operand
from vkasync.frontend.numeric.operators import promote
from vkasync.frontend.overflow import checked, int_type, require_exact_result
from vkasync.frontend.task_bodies import require_subgroup, width_of
from vkasync.frontend.type_system.types import NONE, Static, is_whole, settled
from vkasync.frontend.type_system.values import (
    Literal,
    Member,
    Scalar,
    Tuple,
    Value,
    boolean,
    leaves,
    map_leaves,
    map_operands,
    type_of,
)
from vkasync.frontend.vectors import is_vector
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Instr, Op, Operand, Type, Var
from vkasync.ir.tasks import LANE
from vkasync.lang.subgroup import Mask, subgroup


def _collective(cx: Context, op: Op, kind: Type, *args: Operand) -> Var:
    require_subgroup(cx)
    target = Var("", kind)
    cx.add(Instr(op, target, args, cx.span))
    return target


@FUNCTIONS.on(subgroup.range)
def _range(cx: Context, *bounds: Value) -> Value:
    require_subgroup(cx)
    whole, width = iterate(cx, cx.call(range, *bounds)), width_of(cx)
    lane = cx.convert(cx.snapshot(LANE), whole.count.type)
    rounds = cx.op(Op.SHR, whole.count, width.bit_length() - 1)
    one_more = cx.op(Op.LT, lane, cx.op(Op.AND, whole.count, width - 1))
    count = cx.op(Op.ADD, rounds, cx.convert(one_more, rounds.type))

    def item(position: Operand) -> Value:
        return whole.item(cx.op(Op.ADD, cx.op(Op.MUL, position, width), lane))

    most = -(-int(whole.count.value) // width) if isinstance(whole.count, Const) else None
    return Static(Iteration(count, item, most=most))


def _on_numbers(build: Callable[[Context, Scalar], Value], adds: bool, cx: Context, value: Value) -> Value:
    """Vectors go item by item, and so do the tuples that are added."""

    def one(leaf: Value) -> Value:
        (scalar,) = promote(cx, number(cx, leaf))
        given = scalar.operand
        may_overflow = (
            adds and given.type.is_signed and not cx.span.is_privileged and type_of(leaf) is not Type.BOOL
        )
        given = cx.convert(given, int_type(cx, given.type)) if may_overflow else given
        result = operand(cx, build(cx, Scalar(given)))
        if may_overflow:
            # The sum of the top 16 bits cannot overflow. Each lane carries at most 1 into it from the rest.
            tops, top = (
                cx.convert(cx.op(Op.SHR, each, each.type.bits - 16), Type.I32) for each in (given, result)
            )
            carries = cx.convert(cx.op(Op.SUB, top, operand(cx, build(cx, Scalar(tops)))), Type.U32)
            result = checked(cx, result, cx.op(Op.LE, ir.u32(width_of(cx)), carries))
        stays_whole = given.type.is_float and is_whole(type_of(leaf))
        if stays_whole and adds:  # no partial sum is larger than that of the sizes
            require_exact_result(cx, operand(cx, build(cx, Scalar(cx.op(Op.ABS, given)))))
        return Scalar(result, scalar.provisional, is_whole=stays_whole)

    if not adds and isinstance(value, Tuple) and not is_vector(value):
        cx.refuse(
            "lanes do not compare tuples",
            "for the lane with the best value use va.subgroup.argmax or argmin; or take each item by itself",
        )
    return map_leaves(value, one)


def _best_lane(function: object, cx: Context, value: Value) -> Value:
    return cx.call(collectives.best_lane, promote(cx, number(cx, value))[0], Static(function))


FUNCTIONS[subgroup.argmin] = functools.partial(_best_lane, subgroup.min)
FUNCTIONS[subgroup.argmax] = functools.partial(_best_lane, subgroup.max)


def _reduced(op: Op, combine: object, cx: Context, value: Scalar) -> Value:
    kind = value.operand.type
    if kind.is_float and op is not Op.LANE_SUM:
        return cx.call(collectives.float_extreme, value, boolean(op is Op.LANE_MAX))
    if kind.bits == 64:
        return cx.call(collectives.combined, value, Static(combine))
    return Scalar(_collective(cx, op, kind, value.operand))


def _inclusive_sum(cx: Context, value: Scalar) -> Value:
    if value.operand.type.bits == 64:
        return cx.call(collectives.inclusive_sum, value)
    return Scalar(_collective(cx, Op.PREFIX_SUM, value.operand.type, value.operand))


def _exclusive_sum(cx: Context, value: Scalar) -> Value:
    if value.operand.type.is_float:
        return cx.call(collectives.exclusive_sum, value)
    inclusive = _inclusive_sum(cx, value)
    assert isinstance(inclusive, Scalar)
    return Scalar(cx.op(Op.SUB, inclusive.operand, value.operand))


_ON_NUMBERS: dict[object, Callable[[Context, Scalar], Value]] = {
    subgroup.sum: functools.partial(_reduced, Op.LANE_SUM, operator.add),
    subgroup.min: functools.partial(_reduced, Op.LANE_MIN, min),
    subgroup.max: functools.partial(_reduced, Op.LANE_MAX, max),
    subgroup.inclusive_sum: _inclusive_sum,
    subgroup.exclusive_sum: _exclusive_sum,
}
for _function, _build in _ON_NUMBERS.items():
    FUNCTIONS[_function] = functools.partial(
        _on_numbers, _build, _function not in (subgroup.min, subgroup.max)
    )


@FUNCTIONS.on(subgroup.any)
def _any(cx: Context, flag: Value) -> Value:
    return Scalar(_collective(cx, Op.ANY, Type.BOOL, truth(cx, flag)))


@FUNCTIONS.on(subgroup.all)
def _all(cx: Context, flag: Value) -> Value:
    return Scalar(cx.op(Op.NOT, _collective(cx, Op.ANY, Type.BOOL, cx.op(Op.NOT, truth(cx, flag)))))


@FUNCTIONS.on(subgroup.count)
def _count(cx: Context, flag: Value) -> Value:
    return Scalar(cx.convert(_collective(cx, Op.COUNT, Type.U32, truth(cx, flag)), Type.I32))


@FUNCTIONS.on(subgroup.ballot)
def _ballot(cx: Context, flag: Value) -> Value:
    vote, width = truth(cx, flag), width_of(cx)
    words: list[Operand] = [ir.u32(0)] * len(Mask._fields)
    for index in range(-(-width // 32)):
        word = _collective(cx, Op.BALLOT, Type.U32, vote, ir.u32(index))
        words[index] = cx.op(Op.AND, word, (1 << width) - 1) if width < 32 else word
    return Tuple(tuple(map(Scalar, words)), Mask)


def _lane_operand(cx: Context, lane: Value, what: str = "lane") -> Operand:
    """A u32 below the width."""
    given, width = index_operand(cx, lane), width_of(cx)
    known = lane.options if isinstance(lane, Literal) else [given.value] if isinstance(given, Const) else []
    if len(known) == 1 and not 0 <= known[0] < width:
        cx.refuse(
            f"{what} {known[0]} is out of range for a subgroup of {width} lanes",
            "compute it from va.subgroup.size, so that the task is right at every width",
        )
    position = cx.convert(given, Type.U64 if given.type.bits == 64 else Type.U32)
    message = f"{what} {{}} is out of range for a subgroup of {width} lanes"
    check(cx, cx.op(Op.LT, position, width), IndexError, message, given)
    return cx.op(Op.AND, cx.convert(position, Type.U32), width - 1)


@FUNCTIONS.on(Mask.__getitem__)
def _flag(cx: Context, mask: Value, lane: Value) -> Value:
    position = _lane_operand(cx, lane)
    assert isinstance(mask, Tuple)
    word, *others = (item.operand for item in mask.items if isinstance(item, Scalar))
    for start, other in zip(range(32, width_of(cx), 32), others, strict=False):
        word = cx.select(cx.op(Op.LT, position, start), word, other)
    return Scalar(cx.convert(cx.op(Op.AND, cx.op(Op.SHR, word, cx.op(Op.AND, position, 31)), 1), Type.BOOL))


def _exchanged(cx: Context, op: Op, value: Value, lane: Operand) -> Value:
    def exchange(part: Operand) -> Operand:
        words = [_collective(cx, op, Type.U32, word, lane) for word in cx.to_words([part])]
        return cx.from_words(part.type, iter(words))

    def typed(leaf: Value) -> Value:
        return coerce(cx, leaf, settled(type_of(leaf)), "the value") if isinstance(leaf, Literal) else leaf

    for leaf in leaves(value):
        if not isinstance(leaf, Scalar | Literal | Member):
            cx.refuse(misuse(leaf, "a number")[0], "lanes exchange numbers: pass an index instead")
    return map_operands(map_leaves(value, typed), exchange)


@FUNCTIONS.on(subgroup.broadcast)
def _broadcast(cx: Context, value: Value, lane: Value) -> Value:
    return _exchanged(cx, Op.BROADCAST, value, _lane_operand(cx, lane))


@FUNCTIONS.on(subgroup.shuffle)
def _shuffle(cx: Context, value: Value, lane: Value) -> Value:
    return _exchanged(cx, Op.SHUFFLE, value, _lane_operand(cx, lane))


@FUNCTIONS.on(subgroup.shuffle_xor)
def _shuffle_xor(cx: Context, value: Value, mask: Value) -> Value:
    own = cx.convert(cx.snapshot(LANE), Type.U32)
    return _exchanged(cx, Op.SHUFFLE, value, cx.op(Op.XOR, own, _lane_operand(cx, mask, "the lane mask")))


@FUNCTIONS.on(subgroup.sync)
def _sync(cx: Context) -> Value:
    require_subgroup(cx)
    cx.add(Instr(Op.SYNC_LANES, None, (), cx.span))
    return NONE
