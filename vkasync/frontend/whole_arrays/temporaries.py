"""The arrays that hold an expression's result.

A small one of constant size is kept as `va.local` is, or as `va.subgroup.scratch` is if the lanes fill it together.
Any other, and one that turns out to need an address, is allocated as by `va.alloc`, so that it can go anywhere.
"""

from __future__ import annotations

from dataclasses import replace

from vkasync.frontend.context import Context
from vkasync.frontend.library import blocks
from vkasync.frontend.memory.allocations import allocate
from vkasync.frontend.memory.elements import cells_of
from vkasync.frontend.memory.local_arrays import MOST_BYTES, MOST_WORDS_IN_REGISTERS, LaneSite, local_array
from vkasync.frontend.memory.scratch import scratch_array
from vkasync.frontend.task_bodies import in_subgroup_task
from vkasync.frontend.type_system.types import Element
from vkasync.frontend.type_system.values import Array, Scalar, Site
from vkasync.frontend.whole_arrays.loops import constant_size
from vkasync.frontend.whole_arrays.sources import Shape
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang.scalars import limits

_MOST_SHARED_WORDS = 256  # more would let fewer workers run at once


def _size(cx: Context, shape: Shape) -> Operand:
    """Broadcasting can give more elements than an i32 counts. Then it gives so many that allocating them fails."""
    most: Operand = ir.u32(limits(Type.I32)[1])
    size = cx.convert(shape[0], Type.U32)
    for length in (cx.convert(each, Type.U32) for each in shape[1:]):
        is_small = cx.op(Op.EQ, cx.op(Op.MUL_HIGH, size, length), 0)
        size = cx.select(is_small, cx.op(Op.MIN, cx.op(Op.MUL, size, length), most), most)
    return cx.convert(size, Type.I32)


def temporary(
    cx: Context, element: Element, shape: Shape, *, is_shared: bool, like: Array | None = None
) -> Array:
    """With `like`, it stands in for that array while one statement runs."""
    if not cx.fuses:
        sample = Array(element, ir.u32(0), ir.u32(0), ())
        array = cx.call(blocks.spare, sample, Scalar(_size(cx, shape)))
        assert isinstance(array, Array)
        return replace(array, shape=shape)
    size, cells, created = constant_size(shape), cells_of(element), cx.locals.created
    if size is None and like and like.buffer and cells:
        size = like.buffer.length // cells[1]
    # The operators of an expression of several lines all have the same span.
    unrolled = (*cx.unrolled, sum(each.span == cx.span for each in created))
    if in_subgroup_task(cx) and not is_shared:
        if size is None or size * element.bits // 8 > MOST_BYTES:
            cx.refuse(
                "each lane has its own result here, and cannot allocate an array for it",
                "assign it to a view, as in out[i] = ..., or to a part of a va.local",
            )
        created.append(site := LaneSite(cx.span, unrolled, element, size))
        return replace(local_array(cx, site), shape=shape)
    own = Site(cx.span, unrolled, element, size or 0)
    most = _MOST_SHARED_WORDS if is_shared else MOST_WORDS_IN_REGISTERS
    if size is None or cells is None or own.words > most or size > most or own in cx.locals.in_heap:
        allocated = allocate(cx, element, _size(cx, shape), zeroed=False, may_vary=like is None)
        return replace(allocated, shape=shape)
    created.append(own)
    return replace((scratch_array if is_shared else local_array)(cx, own), shape=shape)
