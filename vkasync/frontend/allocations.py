"""`va.alloc` and `va.free`. Their checks guard the heap, so `checks=False` keeps them."""

from __future__ import annotations

from vkasync.frontend import host_arrays
from vkasync.frontend.arrays import index_operand
from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.elements import element_named, refuse_shape, size_of
from vkasync.frontend.faults import check
from vkasync.frontend.types import NONE
from vkasync.frontend.values import Array, Value, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Type, Var
from vkasync.ir.tasks import Escape, Renew, Storage
from vkasync.lang import functions
from vkasync.lang.errors import OutOfFrames


@FUNCTIONS.on(host_arrays.alloc)
def _alloc(cx: Context, element: Value, size: Value) -> Value:
    refuse_shape(cx, size)
    kind, given = element_named(cx, element), index_operand(cx, size)
    message = "va.alloc cannot make an array of negative size {}"
    check(cx, cx.op(Op.LE, ir.zero(given.type), given), ValueError, message, given, always=True)
    most = cx.unit.runtime.allocations.MOST_BYTES // (kind.bits // 8)
    message = f"one va.alloc can hold {most} elements of {kind} at most, whatever memory= allows, not {{}}"
    check(cx, cx.op(Op.LE, given, most), OutOfFrames, message, given, always=True)
    length = cx.snapshot(cx.convert(given, Type.I32))
    nbytes = cx.op(Op.MUL, cx.convert(length, Type.U32), kind.bits // 8)
    cx.unit.note_block(
        cx.unit.runtime.allocations.block_words(int(nbytes.value)) if isinstance(nbytes, Const) else None
    )
    low, high = operands_of(call_runtime(cx, cx.unit.runtime.allocations.take, nbytes))
    reference = Var("", Type.U32)
    cx.out += [
        Renew(Storage(), reference),
        ir.copy(reference, low),
        Escape((reference,)),
    ]  # it outlives the task
    return Array(kind, reference, high, (length,))


@FUNCTIONS.on(functions.free)
def _free(cx: Context, array: Value) -> Value:
    if not isinstance(array, Array):
        cx.refuse(misuse(array, "an array from va.alloc")[0], "leave it out: nothing else needs freeing")
    if array.buffer is not None:
        cx.refuse("only an array from va.alloc can be freed", "leave it out: this one ends with its task")
    nbytes = cx.op(Op.MUL, cx.convert(size_of(cx, array.shape), Type.U32), array.element.bits // 8)
    freed = runtime_word(cx, cx.unit.runtime.allocations.give_back, array.low, array.high, nbytes)
    message = "va.free needs the whole of an array from va.alloc that has not been freed yet"
    check(cx, freed, ValueError, message, always=True)
    return NONE
