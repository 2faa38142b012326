"""Making a container, and freeing it.

The task that makes a container frees it when it ends, unless `passes.lifetimes` leaves it to the collector. A place in
a loop keeps its last two, because the one before is so often still in use, as in `frontier = found`.
"""

from __future__ import annotations

from vkasync.frontend import task_bodies
from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.container_types import CONTAINERS, Cell, ContainerType, is_container
from vkasync.frontend.containers.access import kind_of, runtime
from vkasync.frontend.context import FUNCTIONS, Context, Owned
from vkasync.frontend.library.containers import storage
from vkasync.frontend.types import Static
from vkasync.frontend.values import Reference, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type, Var
from vkasync.ir.sharing import Supersede
from vkasync.ir.tasks import Escape, Renew, Storage


def new_type(cx: Context, cls: type) -> ContainerType:
    """That of the container which this place makes."""
    fresh = tuple(Cell() for _ in range(CONTAINERS[cls]))
    cells = cx.unit.cells.setdefault((cx.instance, cx.span, cx.unrolled, cls), fresh)
    return ContainerType(cls, cells=cells)


def new_draft(cx: Context, kind: ContainerType, before: Operand | int = 0) -> Reference:
    """Its storage is not the task's, so it stays private whatever becomes of the finished container."""
    cx.unit.note_block(runtime(cx).layout.FIRST_BLOCK_WORDS)
    cx.unit.note_block(None)
    handle, reference = runtime_word(cx, runtime(cx).lists.create, before), Var(kind.name, Type.U32)
    cx.add(Renew(Storage(), reference))
    cx.assign(reference, handle)
    return Reference(kind, (reference,))


@FUNCTIONS.on(storage.draft)
def _draft(cx: Context, like: Value) -> Value:
    if is_container(like):
        return new_draft(cx, kind_of(like))
    assert isinstance(like, Static) and isinstance(like.obj, type)
    return new_draft(cx, new_type(cx, like.obj))


def _free(cx: Context, kind: ContainerType, handle: Operand) -> None:
    with cx.when(cx.op(Op.NE, handle, 0)):
        call_runtime(cx, (runtime(cx).tables if kind.is_table else runtime(cx).lists).free, handle)


def _storage(cx: Context, kind: ContainerType) -> Owned:
    """Its `handle` is the last container made here, and its `count` the one before."""

    def release(block: Owned) -> None:
        _free(cx, kind, block.count)
        _free(cx, kind, block.handle)

    return task_bodies.owned(cx, (cx.span, cx.unrolled, kind.is_table), release)


@FUNCTIONS.on(storage.finish)
def finish(cx: Context, draft: Reference) -> Reference:
    kind, is_unused = kind_of(draft), Var("unused", Type.BOOL)
    block, decision = _storage(cx, kind), ir.Block([ir.copy(is_unused, ir.FALSE)])
    cx.out += [Supersede(block.storage, is_unused, block.count, decision), decision]
    with cx.when(cx.op(Op.AND, is_unused, cx.op(Op.NOT, block.storage.kept))):
        _free(cx, kind, block.count)
    reference = task_bodies.renew(cx, block, kind.name)
    cx.assign(block.count, block.handle)
    cx.assign(block.handle, draft.handle)
    cx.assign(reference, draft.handle)
    if task_bodies.in_subgroup_task(
        cx
    ):  # a reference that varies goes through memory, where it cannot be traced
        cx.add(Escape((reference,)))
    return Reference(kind, (reference,))


def new_empty(cx: Context, kind: ContainerType) -> Reference:
    return finish(cx, new_draft(cx, kind, 0 if kind.is_table else _storage(cx, kind).handle))
