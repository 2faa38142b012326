"""`va.local`.

A small array that only its own task uses is an `ir.Buffer`, which drivers keep in registers where they can.
Frames move, so any other lives in a heap block, taken when the call is first reached and released when the
task ends. Each call site has one storage; `variables.close_loop` refuses the code that could tell.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from vkasync import _language
from vkasync.compiler import ir
from vkasync.compiler.frontend.coerce import misuse, operand
from vkasync.compiler.frontend.context import FUNCTIONS, Context, LocalArrays, NeedsAddress
from vkasync.compiler.frontend.hints import scalar_type
from vkasync.compiler.frontend.types import Static
from vkasync.compiler.frontend.values import Array, Scalar, Site, Value, arrays_in, known_number, operands_of
from vkasync.compiler.ir import Buffer, Const, Op, Stmt, Type, Var
from vkasync.compiler.task_ir import Discard, Return

_Result = TypeVar("_Result")
_MOST_WORDS_IN_REGISTERS = 64
MOST_BYTES = 1 << 20


def _words(site: Site) -> Scalar:
    return Scalar(ir.u32(site.words))


@FUNCTIONS.on(_language.local)
def _local(cx: Context, element: Value, size: Value) -> Value:
    kind = scalar_type(element.obj) if isinstance(element, Static) else None
    length = known_number(size)
    if kind is None:
        cx.refuse(*misuse(element, "a scalar type such as va.u32"))
    if not isinstance(length, int) or length < 0:
        cx.refuse(
            "the size of va.local must be a constant, whole and not negative",
            "use a literal, a global, or a parameter annotated va.Const[int]",
        )
    if length * kind.bits // 8 > MOST_BYTES:
        cx.refuse(f"va.local holds at most {MOST_BYTES} bytes", "pass in an array from ex.zeros(...) instead")
    site = Site(cx.span, cx.unrolled, kind, length)
    cx.locals.created.append(site)
    shape, sites = (Const(Type.I32, length),), frozenset({site})
    if site in cx.locals.handles:
        low, high = operands_of(_heap_block(cx, site))
        return Array(kind, low, high, shape, None, sites)
    if kind.loaded is not kind or length * max(kind.bits, 32) // 32 > _MOST_WORDS_IN_REGISTERS:
        raise NeedsAddress(sites)
    buffer = cx.locals.buffers.setdefault(site, Buffer("local", kind, max(length, 1)))
    cx.add(Discard(buffer))
    for index in range(buffer.length):
        cx.store(buffer, ir.u32(index), ir.zero(kind))
    return Array(kind, ir.u32(0), ir.u32(0), shape, buffer, sites)


def _heap_block(cx: Context, site: Site) -> Value:
    handle, runtime = cx.locals.handles[site], cx.unit.runtime
    cx.unit.largest_local = max(cx.unit.largest_local, site.words)
    with cx.when(cx.op(Op.EQ, handle, 0)):
        allocation = cx.call(runtime.allocate_local, _words(site))
        assert isinstance(allocation, Static)
        cx.assign(handle, operand(cx, allocation.obj.run()))  # type: ignore[attr-defined]
    address = cx.call(runtime.local_address, Scalar(handle))
    cx.call(runtime.clear_local, Scalar(handle), _words(site))
    return address


def require_addresses(values: list[Value]) -> None:
    """Another task is about to see these values."""
    for value in values:
        for array in arrays_in(value):
            if array.buffer is not None:
                raise NeedsAddress(array.sites)


def end_task(cx: Context, result: Value) -> None:
    own = set(cx.locals.created)
    if any(array.sites & own for array in arrays_in(result)):
        cx.refuse(
            "a task cannot return a va.local array, which ends with it",
            "create the array in the caller and pass it in, or return a tuple",
        )
    require_addresses([result])
    for site, handle in cx.locals.handles.items():
        with cx.when(cx.op(Op.NE, handle, 0)):
            cx.call(cx.unit.runtime.release_local, Scalar(handle), _words(site))
    cx.add(Return(tuple(operands_of(result))))


def build_task_body(cx: Context, build: Callable[[], _Result]) -> tuple[list[Stmt], _Result]:
    """Compiles a task's body, again whenever one of its local arrays turns out to need an address."""
    outer, in_heap = cx.locals, list[Site]()
    try:
        while True:
            cx.locals = LocalArrays(handles={site: Var("local", Type.U32) for site in in_heap})
            body: list[Stmt] = [ir.copy(handle, ir.u32(0)) for handle in cx.locals.handles.values()]
            try:
                with cx.into(body):
                    return body, build()
            except NeedsAddress as need:
                own = [site for site in cx.locals.created if site in need.sites and site not in in_heap]
                if not own:
                    raise  # they belong to the task around this one
                in_heap += dict.fromkeys(own)
    finally:
        cx.locals = outer
