"""`va.subgroup.scratch`.

A small array that only its own task uses is a shared `ir.Buffer`. Any other lives in a heap block, as for
`va.local`: shared memory is scarce, and what a program takes of it limits how many workers run at once.
"""

from __future__ import annotations

from vkasync.frontend.context import FUNCTIONS, Context, NeedsAddress
from vkasync.frontend.memory.elements import cells_of
from vkasync.frontend.memory.local_arrays import heap_address, new_site
from vkasync.frontend.task_bodies import require_subgroup, width_of
from vkasync.frontend.type_system.values import Array, Site, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Buffer, Const, Instr, Op, Type
from vkasync.ir.tasks import LANE, Discard
from vkasync.lang.subgroup import subgroup

_MOST_SHARED_WORDS = 1024  # of a task


@FUNCTIONS.on(subgroup.scratch)
def _scratch(cx: Context, element: Value, size: Value) -> Value:
    require_subgroup(cx)
    return scratch_array(cx, new_site(cx, Site, "va.subgroup.scratch", element, size))


def scratch_array(cx: Context, site: Site) -> Array:
    width = width_of(cx)
    shape, sites, rows = (Const(Type.I32, site.size),), frozenset({site}), max(-(-site.words // width), 1)
    cells, buffer = cells_of(site.element), None
    if site in cx.locals.in_heap:
        low, high, _ = heap_address(cx, site, rows * width)
    else:
        taken = sum(each.length for other, each in cx.locals.buffers.items() if each.shared and other != site)
        if cells is None or cells[0].bits != 32 or taken + rows * width > _MOST_SHARED_WORDS:
            raise NeedsAddress(sites)
        buffer = cx.locals.buffers.setdefault(site, Buffer("scratch", cells[0], 0, shared=True))
        rows = max(-(-site.size * cells[1] // width), 1)
        low, high, buffer.length = ir.u32(0), ir.u32(0), rows * width
        cx.add(Discard(buffer))
    cx.add(Instr(Op.SYNC_LANES, None, (), cx.span))
    lane = cx.convert(cx.snapshot(LANE), Type.U32)
    for row in cx.counting(rows):
        index = cx.op(Op.ADD, cx.op(Op.MUL, row, width), lane)
        if buffer is None:
            cx.add(Instr(Op.STORE, None, (low, high, index, ir.u32(0)), cx.span, element=Type.U32))
        else:
            cx.store(buffer, index, ir.zero(buffer.element))
    cx.add(Instr(Op.SYNC_LANES, None, (), cx.span))
    return Array(site.element, low, high, shape, buffer, sites)
