"""Making a container, and freeing it.

The task that makes a container frees it when it ends, unless `passes.lifetimes` leaves it to the collector. A place in
a loop keeps its last two, because the one before is so often still in use, as in `frontier = found`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from vkasync.frontend import task_bodies
from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.containers.access import as_user, kind_of, runtime
from vkasync.frontend.context import FUNCTIONS, Context, Owned
from vkasync.frontend.library.containers import storage
from vkasync.frontend.type_system.container_types import CONTAINERS, Cell, ContainerType, is_container
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Reference, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type, Var
from vkasync.ir.sharing import Supersede
from vkasync.ir.tasks import Escape, Renew, Storage


def new_type(cx: Context, cls: type) -> ContainerType:
    """That of the container which this place makes."""
    fresh = tuple(Cell() for _ in range(CONTAINERS[cls]))
    cells = cx.unit.cells.setdefault((cx.instance, cx.span, cx.unrolled, cls), fresh)
    return ContainerType(cls, cells=cells)


def _create(cx: Context, task: object, *arguments: Operand) -> Operand:
    cx.unit.note_block(runtime(cx).layout.FIRST_BLOCK_WORDS)
    cx.unit.note_block(None)
    return runtime_word(cx, task, *arguments)


def new_draft(cx: Context, kind: ContainerType) -> Reference:
    """Its storage is not the task's, so it stays private whatever becomes of the finished container."""
    handle, reference = _create(cx, runtime(cx).lists.create), Var(kind.name, Type.U32)
    cx.add(Renew(Storage(), reference))
    cx.assign(reference, handle)
    return Reference(kind, (reference,))


@FUNCTIONS.on(storage.draft)
def _draft(cx: Context, like: Any) -> Value:
    cls, subclass = (like.obj, None) if isinstance(like, Static) else (like.type.cls, like.type.subclass)
    assert isinstance(cls, type)
    _make_room(cx, draft := new_draft(cx, replace(new_type(cx, cls), subclass=subclass)), like)
    return draft


@FUNCTIONS.on(storage.make_room)
def _make_room(cx: Context, container: Reference, source: Value) -> Value:
    if is_container(source) and source.type.cls is container.type.cls:
        for cell, other in zip(kind_of(container).cells, kind_of(source).cells, strict=True):
            if other.read() is not None and other.known is not None:
                with as_user(cx):
                    cell.learn(other.known, cx.float_type)
    return NONE


def _free(cx: Context, kind: ContainerType, handle: Operand) -> None:
    with cx.when(cx.op(Op.NE, handle, 0)):
        call_runtime(cx, (runtime(cx).tables if kind.is_table else runtime(cx).lists).free, handle)


def _storage(cx: Context, kind: ContainerType) -> Owned:
    """Its `handle` is the last container made here, and its `count` the one before."""

    def release(block: Owned) -> None:
        _free(cx, kind, block.count)
        _free(cx, kind, block.handle)

    return task_bodies.owned(cx, (cx.span, cx.unrolled, kind.is_table), release)


def _spare(cx: Context, block: Owned) -> Operand:
    """The container before the last, if nothing refers to it any more, or else 0."""
    is_unused = Var("unused", Type.BOOL)
    decision = ir.Block([ir.copy(is_unused, ir.FALSE)])
    cx.out += [Supersede(block.storage, is_unused, block.count, decision), decision]
    return cx.select(cx.op(Op.AND, is_unused, cx.op(Op.NOT, block.storage.kept)), block.count, ir.u32(0))


def _own(cx: Context, kind: ContainerType, block: Owned, handle: Operand) -> Reference:
    reference = task_bodies.renew(cx, block, kind.name)
    cx.assign(block.count, block.handle)
    cx.assign(block.handle, handle)
    cx.assign(reference, handle)
    if task_bodies.in_subgroup_task(cx):
        # References that vary go through memory, where they cannot be traced.
        cx.add(Escape((reference,)))
    return Reference(kind, (reference,))


@FUNCTIONS.on(storage.finish)
def finish(cx: Context, draft: Reference) -> Reference:
    block = _storage(cx, kind := kind_of(draft))
    _free(cx, kind, _spare(cx, block))
    return _own(cx, kind, block, draft.handle)


def new_empty(cx: Context, kind: ContainerType) -> Reference:
    if kind.is_table:
        return finish(cx, new_draft(cx, kind))
    block = _storage(cx, kind)
    return _own(cx, kind, block, _create(cx, runtime(cx).lists.create_again, _spare(cx, block), block.handle))
