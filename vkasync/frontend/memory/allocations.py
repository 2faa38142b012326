"""`va.alloc` and `va.free`. Their checks guard the heap, so `checks=False` keeps them.

An array's memory is reused only once nothing refers to it, so a use after `va.free` is harmless. Its task frees it if
`passes.lifetimes` can show that, and otherwise the collector does.
"""

from __future__ import annotations

from typing import NamedTuple

from vkasync.frontend import task_bodies
from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import FUNCTIONS, Context, Owned
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.memory.arrays import index_operand
from vkasync.frontend.memory.elements import element_named, refuse_shape, size_of, view
from vkasync.frontend.type_system import host_arrays
from vkasync.frontend.type_system.types import NONE, Element
from vkasync.frontend.type_system.values import Array, Value, boolean, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Span, Type, Var
from vkasync.ir.tasks import Escape, Release
from vkasync.lang import functions
from vkasync.lang.errors import OutOfFrames


class _Allocation(NamedTuple):
    """One `va.alloc` call in a task, after inlining and unrolling."""

    span: Span
    unrolled: tuple[int, ...]
    element: Element


@FUNCTIONS.on(host_arrays.alloc)
def _alloc(cx: Context, element: Value, size: Value) -> Value:
    refuse_shape(cx, size)
    kind, given = element_named(cx, element), index_operand(cx, size)
    message = "va.alloc cannot make an array of negative size {}"
    check(cx, cx.op(Op.LE, ir.zero(given.type), given), ValueError, message, given, always=True)
    return allocate(cx, kind, given, zeroed=True)


def allocate(cx: Context, kind: Element, given: Operand, *, zeroed: bool, may_vary: bool = True) -> Array:
    """An array of a size that is not negative. Unless it `may_vary`, all lanes use the same views of it."""
    most = cx.unit.runtime.allocations.MOST_BYTES // (kind.bits // 8)
    message = f"one va.alloc can hold {most} elements of {kind} at most, whatever memory= allows, not {{}}"
    check(cx, cx.op(Op.LE, given, most), OutOfFrames, message, given, always=True)
    length = cx.snapshot(cx.convert(given, Type.I32))
    nbytes = cx.op(Op.MUL, cx.convert(length, Type.U32), kind.bits // 8)
    allocations = cx.unit.runtime.allocations
    words = runtime_word(cx, allocations.block_words, nbytes)
    cx.unit.note_block(int(words.value) if isinstance(words, Const) else None)
    block = task_bodies.owned(
        cx,
        _Allocation(cx.span, cx.unrolled, kind),
        lambda block: call_runtime(cx, cx.unit.runtime.release_local, block.handle, block.count),
    )
    reference = task_bodies.renew(cx, block, "alloc")
    task_bodies.release(cx, block)
    cx.assign(block.count, words)
    cx.assign(block.handle, runtime_word(cx, allocations.take, nbytes, boolean(zeroed)))
    task_bodies.let_collect(cx, block.handle, block.storage.kept, refers=False)
    low, high = operands_of(call_runtime(cx, allocations.array_in, block.handle))
    cx.assign(reference, low)
    # Views that vary go through memory, where they cannot be traced.
    if may_vary and task_bodies.in_subgroup_task(cx):
        cx.add(Escape((reference,)))
    return Array(kind, reference, high, (length,))


@FUNCTIONS.on(functions.free)
def _free(cx: Context, array: Value) -> Value:
    if not isinstance(array, Array):
        cx.refuse(misuse(array, "an array from va.alloc")[0], "leave it out: nothing else needs freeing")
    if array.buffer is not None:
        cx.refuse("only an array from va.alloc can be freed", "leave it out: this one ends with its task")
    array = view(cx, array, array.start, (), array.shape) if array.strides else array
    nbytes = cx.op(Op.MUL, cx.convert(size_of(cx, array.shape), Type.U32), array.element.bits // 8)
    freed = runtime_word(cx, cx.unit.runtime.allocations.mark_freed, array.low, array.high, nbytes)
    message = "va.free needs the whole of an array from va.alloc that has not been freed yet"
    check(cx, cx.op(Op.NE, freed, 0), ValueError, message, always=True)
    for key, block in cx.locals.owned.items():
        if isinstance(key, _Allocation) and key.element == array.element:
            _release_early(cx, block, freed)
    return NONE


def _release_early(cx: Context, block: Owned, freed: Operand) -> None:
    """Gives the memory back at once if the array is this one of the task's own, and is not used again."""
    request = Release(block.storage, is_unused := Var("unused", Type.BOOL), ir.copy(is_unused, ir.FALSE))
    cx.out += [request, request.decision]
    with cx.when(cx.op(Op.AND, is_unused, cx.op(Op.EQ, block.handle, freed))):
        task_bodies.release(cx, block)
        cx.assign(block.handle, ir.u32(0))
