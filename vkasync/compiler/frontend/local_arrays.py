"""`va.local`.

A small array that only its own task uses is an `ir.Buffer`, which drivers keep in registers where they can.
Frames move, so any other lives in a heap block, taken when the call is first reached and released when the
task ends. Each call site has one storage, unless `passes.lifetimes` finds that it escapes;
 `variables.close_loop` refuses the code that could tell.
"""

from __future__ import annotations

from collections.abc import Hashable

from vkasync import _language
from vkasync.compiler import ir
from vkasync.compiler.builder import word_count
from vkasync.compiler.frontend import task_bodies
from vkasync.compiler.frontend.awaits import call_runtime, runtime_word
from vkasync.compiler.frontend.context import FUNCTIONS, Context, NeedsAddress
from vkasync.compiler.frontend.elements import cells_of, element_named
from vkasync.compiler.frontend.types import scalars_of
from vkasync.compiler.frontend.values import Array, Site, Value, known_number, operands_of
from vkasync.compiler.ir import Buffer, Const, Op, Operand, Type
from vkasync.compiler.task_ir import Discard

_MOST_WORDS_IN_REGISTERS = 64
MOST_BYTES = 1 << 20


@FUNCTIONS.on(_language.local)
def _local(cx: Context, element: Value, size: Value) -> Value:
    kind, length = element_named(cx, element), known_number(size)
    if not isinstance(length, int) or length < 0:
        cx.refuse(
            "the size of va.local must be a constant, whole and not negative",
            "use a literal, a global or a parameter annotated va.Const[int], or call va.alloc",
        )
    if length * kind.bits // 8 > MOST_BYTES:
        cx.refuse(f"va.local holds at most {MOST_BYTES} bytes", "use va.alloc instead")
    site = Site(cx.span, cx.unrolled, kind, length)
    cx.locals.created.append(site)
    shape, sites = (Const(Type.I32, length),), frozenset({site})
    if site in cx.locals.in_heap:
        low, high = _heap_address(cx, site)
        return Array(kind, low, high, shape, None, sites)
    cells = cells_of(kind)
    if cells is None or length * word_count(scalars_of(kind)) > _MOST_WORDS_IN_REGISTERS:
        raise NeedsAddress(sites)
    buffer = cx.locals.buffers.setdefault(site, Buffer("local", cells[0], max(length * cells[1], 1)))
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
    cx.unit.largest_local = max(cx.unit.largest_local, words)
    with cx.when(cx.op(Op.NOT, task_bodies.is_held(cx, block))):
        cx.assign(block.handle, runtime_word(cx, runtime.allocate_local, words))
    return block.handle


def _heap_address(cx: Context, site: Site) -> tuple[Operand, Operand]:
    handle, runtime = take_block(cx, site, site.words), cx.unit.runtime
    reference = task_bodies.renew(cx, cx.locals.owned[site], "local")
    low, high = operands_of(call_runtime(cx, runtime.local_address, handle))
    cx.assign(reference, low)
    call_runtime(cx, runtime.clear_local, handle, site.words)
    return reference, high
