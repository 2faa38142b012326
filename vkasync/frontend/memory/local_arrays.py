"""`va.local`.

A small array that only its own task uses is an `ir.Buffer`, which drivers keep in registers where they can.
Frames move, so any other lives in a heap block, taken when the call is first reached and released when the
task ends. Each call site has one storage, unless `passes.lifetimes` finds that it escapes;
 `variables.close_loop` refuses the code that could tell.
"""

from __future__ import annotations

from collections.abc import Hashable

from vkasync.frontend import task_bodies
from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.context import FUNCTIONS, Context, NeedsAddress
from vkasync.frontend.memory.elements import cells_of, element_named, refuse_shape, view
from vkasync.frontend.type_system import host_arrays
from vkasync.frontend.type_system.types import scalars_of
from vkasync.frontend.type_system.values import Array, Site, Value, known_number, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Buffer, Const, Op, Operand, Type
from vkasync.ir.tasks import LANE, Discard

MOST_WORDS_IN_REGISTERS = 64
MOST_BYTES = 1 << 20


class LaneSite(Site):
    """In a subgroup task, where each lane has an array of its own."""

    @property
    def spacing(self) -> int:
        """In words, from lane to lane in the heap."""
        return self.words + self.words % 2


def new_site(cx: Context, cls: type[Site], name: str, element: Value, size: Value) -> Site:
    refuse_shape(cx, size)
    kind, length = element_named(cx, element), known_number(size)
    if not isinstance(length, int) or length < 0:
        cx.refuse(
            f"the size of {name} must be a constant, whole and not negative",
            "use a literal, a global or a parameter annotated va.Const[int], or call va.alloc",
        )
    if length * kind.bits // 8 > MOST_BYTES:
        cx.refuse(f"{name} holds at most {MOST_BYTES} bytes", "use va.alloc instead")
    cx.locals.created.append(site := cls(cx.span, cx.unrolled, kind, length))
    return site


@FUNCTIONS.on(host_arrays.local)
def _local(cx: Context, element: Value, size: Value) -> Value:
    per_lane = task_bodies.in_subgroup_task(cx)
    return local_array(cx, new_site(cx, LaneSite if per_lane else Site, "va.local", element, size))


def local_array(cx: Context, site: Site) -> Array:
    per_lane = isinstance(site, LaneSite)
    kind, shape, sites = site.element, (Const(Type.I32, site.size),), frozenset({site})
    if site in cx.locals.in_heap:
        if isinstance(site, LaneSite):
            return Array(kind, *_lane_address(cx, site), shape, None, sites)
        low, high, handle = heap_address(cx, site, site.words)
        call_runtime(cx, cx.unit.runtime.clear_local, handle, site.words)
        return Array(kind, low, high, shape, None, sites)
    cells = cells_of(kind)
    # A subgroup task's arrays are in no frame, so they can be longer.
    if cells is None or site.size * word_count(scalars_of(kind)) > MOST_WORDS_IN_REGISTERS << per_lane:
        raise NeedsAddress(sites)
    buffer = cx.locals.buffers.setdefault(site, Buffer("local", cells[0], max(site.size * cells[1], 1)))
    cx.add(Discard(buffer))
    for index in range(buffer.length):
        cx.store(buffer, ir.u32(index), ir.zero(buffer.element))
    return Array(kind, ir.u32(0), ir.u32(0), shape, buffer, sites)


def take_block(cx: Context, key: Hashable, words: int) -> Operand:
    """The handle of a heap block that the task takes when it first needs it."""
    runtime = cx.unit.runtime
    block = task_bodies.owned(
        cx, key, lambda block: call_runtime(cx, runtime.release_local, block.handle, words)
    )
    if task_bodies.in_subgroup_task(cx):  # not every lane of a worker will ask for one
        cx.unit.note_block(words)
    else:
        cx.unit.largest_local = max(cx.unit.largest_local, words)
    with cx.when(cx.op(Op.NOT, task_bodies.is_held(cx, block))):
        cx.assign(block.handle, runtime_word(cx, runtime.allocate_local, words))
        task_bodies.let_collect(cx, block.handle, block.storage.kept, refers=not isinstance(key, Site))
    return block.handle


def heap_address(cx: Context, site: Site, words: int) -> tuple[Operand, Operand, Operand]:
    """The low and high words, and the block's handle."""
    handle = take_block(cx, site, words)
    reference = task_bodies.renew(cx, cx.locals.owned[site], "local")
    low, high = operands_of(call_runtime(cx, cx.unit.runtime.local_address, handle))
    cx.assign(reference, low)
    return reference, high, handle


def take_lane_blocks(cx: Context) -> None:
    """At a task's start, since the lanes may have parted by the time they need them."""
    for site in sorted((each for each in cx.locals.in_heap if isinstance(each, LaneSite)), key=repr):
        take_block(cx, site, site.spacing * task_bodies.width_of(cx))


def _lane_address(cx: Context, site: LaneSite) -> tuple[Operand, Operand]:
    low, high = operands_of(call_runtime(cx, cx.unit.runtime.local_address, cx.locals.owned[site].handle))
    lane = cx.convert(cx.snapshot(LANE), Type.U32)
    own = view(cx, Array(Type.U32, low, high, ()), lane, (Const(Type.I32, site.spacing),), ())
    for word in cx.counting(site.words):
        cx.add(ir.Instr(Op.STORE, None, (own.low, own.high, word, ir.u32(0)), cx.span, element=Type.U32))
    return own.low, own.high
