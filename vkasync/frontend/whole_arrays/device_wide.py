"""`va.sort`, `va.argsort` and `va.cumsum`: their arguments, and the intrinsics that their tasks in `library` use.

Nothing can cancel those tasks, so an array is never left half sorted. They raise nothing either: what is wrong is
raised here, in the caller, where it can be caught.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from vkasync.frontend.awaits import Awaitable, call_runtime
from vkasync.frontend.coerce import misuse, operand, snapshot, truth
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.iteration import iterate
from vkasync.frontend.library import blocks, scans, sorting
from vkasync.frontend.memory.allocations import allocate
from vkasync.frontend.memory.arrays import item_at
from vkasync.frontend.memory.elements import Place, element_named
from vkasync.frontend.overflow import fail_if, is_outside
from vkasync.frontend.task_bodies import require_addresses, width_of
from vkasync.frontend.tiles.layouts import sync, transient
from vkasync.frontend.type_system.strides import offset_at
from vkasync.frontend.type_system.types import NONE, Static, scalars_of
from vkasync.frontend.type_system.values import (
    Array,
    Scalar,
    Tuple,
    Value,
    assemble,
    known_number,
    literal,
    operands_of,
)
from vkasync.frontend.whole_arrays.overlap import any_of, clashes
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.ir.tasks import LANE, Escape
from vkasync.lang import algorithms
from vkasync.lang.scalars import limits

_SIGN = 1 << 31
_NAN_WORD = 0xFFF80000  # above the first word of either infinity


def _line(cx: Context, name: str, value: Value) -> Array:
    if not isinstance(value, Array):
        cx.refuse(
            misuse(value, "an array")[0], f"va.{name} takes arrays; np.array(items) makes one of a list"
        )
    if len(value.shape) > 1:
        cx.refuse(
            f"va.{name} takes arrays of one dimension, but this is {value.type}",
            "give it a.reshape(-1), or call it for each row in va.each",
        )
    kept = snapshot(cx, value)
    assert isinstance(kept, Array)
    return kept


def _when_awaited(cx: Context, name: str, arrays: list[Array], run: Callable[[], object]) -> Value:
    span = cx.span

    def checked() -> Value:
        with cx.located(span):
            lengths = arrays[0].shape[0], arrays[-1].shape[0]
            if len(arrays) > 1:
                message = f"va.{name} needs arrays of one length, not {{}} and {{}}"
                check(cx, cx.op(Op.EQ, *lengths), ValueError, message, *lengths, always=True)
            unwinding.checkpoint(cx)
            if cx.fuses:
                run()
            else:  # `device="python"` calls NumPy, and needs to know only which array is written
                require_addresses([*arrays])
                cx.add(Escape((arrays[-1].high,)))
        return NONE

    return Static(Awaitable(checked))


@FUNCTIONS.on(algorithms.sort)
def _sort(cx: Context, a: Value) -> Value:
    array = _line(cx, "sort", a)
    return _when_awaited(cx, "sort", [array], lambda: call_runtime(cx, sorting.sort, array))


@FUNCTIONS.on(algorithms.argsort)
def _argsort(cx: Context, keys: Value, order: Value) -> Value:
    arrays = [_line(cx, "argsort", each) for each in (keys, order)]
    if arrays[1].element not in (Type.I32, Type.U32, Type.I64, Type.U64):
        cx.refuse(
            f"va.argsort cannot put indices in an array of {arrays[1].element}",
            "give `order` an integer type of 32 or 64 bits",
        )
    return _when_awaited(cx, "argsort", arrays, lambda: call_runtime(cx, sorting.argsort, *arrays))


@FUNCTIONS.on(algorithms.cumsum)
def _cumsum(cx: Context, a: Value, out: Value) -> Value:
    arrays = [_line(cx, "cumsum", each) for each in (a, out)]
    given, wanted = (each.element for each in arrays)
    if not (isinstance(given, Type) and isinstance(wanted, Type)):
        cx.refuse("va.cumsum adds numbers, not tuples", "keep each field in an array of its own")
    if wanted is Type.BOOL or (given.is_float and not wanted.is_float):
        cx.refuse(
            f"an array of {wanted} cannot hold the sums of {given}",
            f"give `out` {'a float' if given.is_float else 'an integer'} type",
        )
    if wanted.is_float:
        kind = Type.F64 if Type.F64 in (given, wanted) else Type.F32
    elif wanted.is_signed:
        kind = Type.I64 if 64 in (given.bits, wanted.bits) else Type.I32
    else:
        kind = Type.U64 if wanted.bits == 64 else Type.U32
    zeros = [constant(each, -0.0) for each in (kind, given.loaded)]  # adding -0.0 changes no float

    def run() -> None:
        overflowed = truth(cx, call_runtime(cx, scans.cumsum, *arrays, *zeros))
        if wanted.is_signed:
            remedy = "give `out` a wider type, or an unsigned one to wrap"
            fail_if(cx, overflowed, f"a sum does not fit in an array of {wanted}; {remedy}")

    return _when_awaited(cx, "cumsum", arrays, run)


@FUNCTIONS.on(scans.has_overflowed)
def _has_overflowed(cx: Context, total: Scalar, item: Scalar, out: Array) -> Value:
    kind, given = out.element, item.operand
    if not (isinstance(kind, Type) and kind.is_signed):
        return Scalar(ir.FALSE)
    added = cx.convert(given, total.operand.type)
    is_too_large = not given.type.is_signed and given.type.bits == added.type.bits
    return Scalar(
        any_of(
            cx,
            cx.op(Op.SUB_OVERFLOWS, total.operand, added),
            is_outside(cx, total.operand, limits(kind)),
            cx.op(Op.LT, added, 0) if is_too_large else ir.FALSE,
        )
    )


def _sorting_words(cx: Context, value: Operand) -> list[Operand]:
    top, *rest = cx.to_words([value])[::-1]
    if not value.type.is_float:
        return [cx.op(Op.XOR, top, _SIGN if value.type.is_signed else 0), *rest]
    # Adding or subtracting the magnitude makes both zeros alike, and keeps the low bits that are 0.
    is_negative, is_nan = cx.op(Op.LE, ir.u32(_SIGN), top), cx.op(Op.NE, value, value)
    below = cx.op(Op.NEG, top)
    for low in rest:
        below = cx.op(Op.SUB, below, cx.convert(cx.op(Op.NE, low, 0), Type.U32))
    words = [
        cx.select(is_negative, below, cx.op(Op.OR, top, _SIGN)),
        *(cx.select(is_negative, cx.op(Op.NEG, low), low) for low in rest),
    ]
    return [cx.select(is_nan, ir.u32(nan), word) for nan, word in zip((_NAN_WORD, 0), words, strict=False)]


@FUNCTIONS.on(sorting.words_of)
def _words_of(cx: Context, element: Value) -> Value:
    return Tuple(tuple(Scalar(word) for part in operands_of(element) for word in _sorting_words(cx, part)))


@FUNCTIONS.on(sorting.word_count)
def _word_count(cx: Context, array: Array) -> Value:
    return literal(word_count(scalars_of(array.element)))


@FUNCTIONS.on(blocks.load_at)
def _load_at(cx: Context, items: Value, position: Value) -> Value:
    at = operand(cx, position, Type.U32)
    return item_at(cx, items, at) if isinstance(items, Array) else iterate(cx, items).item(at)


@FUNCTIONS.on(blocks.store_at)
def _store_at(cx: Context, array: Array, position: Value, value: Value) -> Value:
    Place.of(array, offset_at(cx, array, [operand(cx, position, Type.U32)])).store(cx, value)
    return NONE


@FUNCTIONS.on(blocks.spare)
def _spare(cx: Context, like: Value, length: Value) -> Value:
    element = like.element if isinstance(like, Array) else element_named(cx, like)
    return allocate(cx, element, operand(cx, length, Type.I32), zeroed=False)


@FUNCTIONS.on(blocks.tabulated)
def _tabulated(cx: Context, function: Any, count: Value) -> Value:
    return Tuple(
        tuple(cx.call(function.obj, literal(index)) for index in range(int(known_number(count) or 0)))
    )


@FUNCTIONS.on(blocks.permuted)
def _permuted(cx: Context, rows: Tuple, ranks: Tuple) -> Value:
    """One word of each element at a time goes through shared memory, so that large elements take no more of it.

    It needs no barrier before its first store: tiles use the buffer too, but never in the same collective region.
    """
    width, lane = width_of(cx), cx.convert(cx.snapshot(LANE), Type.U32)
    buffer, moved = transient(cx, width * len(rows.items), shared=True), list[list[Operand]]()
    for words in zip(*(cx.to_words(operands_of(row)) for row in rows.items), strict=True):
        for rank, word in zip(ranks.items, words, strict=True):
            cx.store(buffer, operand(cx, rank), word)
        sync(cx)
        moved.append([cx.load(buffer, cx.op(Op.ADD, lane, width * row)) for row in range(len(words))])
        sync(cx)
    in_order = (word for row in zip(*moved, strict=True) for word in row)
    return assemble(rows.type, iter([cx.from_words(each.type, in_order) for each in operands_of(rows)]))


def _clashes(in_step: bool, cx: Context, target: Array, source: Array) -> Value:
    return Scalar(clashes(cx, target, source, in_step=in_step))


FUNCTIONS[blocks.clashes] = functools.partial(_clashes, True)
FUNCTIONS[blocks.may_overlap] = functools.partial(_clashes, False)
