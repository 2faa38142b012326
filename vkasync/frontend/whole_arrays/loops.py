"""The one loop over all the elements of a shape, which the lanes of a subgroup task share.

They can share it only where all of them reach it with the same operands. The front end assumes so and leaves marks.
If the analysis of uniformity finds otherwise, the task is compiled again, and there each lane does the whole loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.unwinding import checkpoint_after_round
from vkasync.frontend.lazy_arrays import Elementwise
from vkasync.frontend.task_bodies import in_subgroup_task, width_of
from vkasync.frontend.whole_arrays.overlap import all_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Instr, Op, Operand, Type, Var
from vkasync.ir.tasks import LANE, AssumedUniform
from vkasync.lang.scalars import fits

_MOST_UNROLLED = 4


def lanes_share(cx: Context, *sources: Elementwise) -> bool:
    """Whether they share the operation at this place. They do not if it touches an array that each has for itself."""
    buffers = [array.buffer for each in sources for array, _ in each.reads]
    if not (cx.fuses and in_subgroup_task(cx)) or cx.span in cx.unshared:
        return False
    if any(buffer is not None and not buffer.shared for buffer in buffers):
        return False
    parts: list[Operand] = [part for each in sources for part in each.inputs if isinstance(part, Var)]
    for part in dict.fromkeys([ir.u32(0), *parts]):
        cx.add(AssumedUniform(Op.COPY, Var("", part.type), (part,), cx.span))
    return True


@contextmanager
def between_syncs(cx: Context, *, is_shared: bool) -> Iterator[None]:
    """What lanes do together stands in order with each lane's accesses before and after it."""
    cx.out += [Instr(Op.SYNC_LANES, None, (), cx.span)] * is_shared
    yield
    cx.out += [Instr(Op.SYNC_LANES, None, (), cx.span)] * is_shared


def constant_size(shape: Sequence[Operand]) -> int | None:
    size = math.prod(int(each.value) for each in shape if isinstance(each, Const))
    return size if all(isinstance(each, Const) for each in shape) and fits(Type.I32, size) else None


def _digits(cx: Context, number: Operand, lengths: Sequence[Operand]) -> list[Operand]:
    """The positions of the element with that number in C order."""
    digits: list[Operand] = []
    for length in reversed(lengths[1:]):
        base = cx.op(Op.MAX, length, 1)
        digits.insert(0, cx.op(Op.REM, number, base))
        number = cx.op(Op.DIV, number, base)
    return [number, *digits]


def _advance(cx: Context, positions: list[Var], steps: Sequence[Operand], lengths: Sequence[Operand]) -> None:
    carry: Operand = ir.u32(0)
    for axis in reversed(range(len(positions))):
        moved = cx.op(Op.ADD, cx.op(Op.ADD, positions[axis], steps[axis]), carry)
        if axis:
            wraps = cx.op(Op.LE, lengths[axis], moved)
            moved, carry = (
                cx.select(wraps, cx.op(Op.SUB, moved, lengths[axis]), moved),
                cx.convert(wraps, Type.U32),
            )
        cx.assign(positions[axis], moved)


def variables_with(cx: Context, values: Iterable[Operand]) -> list[Var]:
    variables = []
    for value in values:
        variables.append(Var("", value.type))
        cx.assign(variables[-1], value)
    return variables


def for_each(
    cx: Context, shape: Sequence[Operand], body: Callable[[Sequence[Operand]], object], *, is_shared: bool
) -> None:
    """Each lane takes its elements in C order. The positions are carried along, so that no round divides."""
    lengths, size = [cx.convert(each, Type.U32) for each in shape], constant_size(shape)
    if size is not None and size <= (0 if is_shared else _MOST_UNROLLED):
        for number in range(size):
            body(_digits(cx, ir.u32(number), lengths))
        return
    counted = lengths if size is None else [ir.u32(size)]  # a driver unrolls a loop with a plain counter
    width = width_of(cx) if is_shared else 1
    zeros = [ir.u32(0)] * (len(counted) - 1)
    start: Sequence[Operand] = [*zeros, ir.u32(0)]
    step: Sequence[Operand] = [*zeros, ir.u32(1)]
    if is_shared:
        lane = cx.convert(cx.snapshot(LANE), Type.U32)
        start, step = _digits(cx, lane, counted), _digits(cx, ir.u32(width), counted)
    end = cx.select(all_of(cx, *(cx.op(Op.NE, each, 0) for each in counted[1:])), counted[0], ir.u32(0))
    positions = variables_with(cx, start)
    done, loop = ir.Block(), ir.Loop([], cx.span, size and -(-size // width))
    with cx.into(loop.body):
        cx.add(ir.If(cx.op(Op.LT, positions[0], end), [], [ir.Exit(done)]))
        present = [cx.snapshot(each) for each in positions]
        _advance(cx, positions, step, counted)
        body(present if size is None else _digits(cx, present[0], lengths))
        checkpoint_after_round(cx, None, loop, in_subgroup=in_subgroup_task(cx))
    done.body.append(loop)
    cx.add(done)
