"""Task groups, handles, `va.select` and `va.sleep`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from vkasync.frontend import unwinding
from vkasync.frontend.awaits import Awaitable, Case, awaitable, call_runtime, outline, runtime_word
from vkasync.frontend.branches import Path, choose, first_of
from vkasync.frontend.coerce import coerce, mixing_remedy, number, operand
from vkasync.frontend.context import FUNCTIONS, Context, Unwinding, pushed
from vkasync.frontend.faults import check
from vkasync.frontend.primitives import own_reference
from vkasync.frontend.references import zero_of
from vkasync.frontend.task_bodies import require_addresses
from vkasync.frontend.types import NONE, ReferenceType, Static, ValueType, parts_of, settled, widest
from vkasync.frontend.values import Reference, Scalar, Tuple, Value, boolean, operands_of, type_of
from vkasync.frontend.waits import as_words, blocking, failures_of, from_words, wait_for, wait_site
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Const, Op, Operand, Type, Var
from vkasync.ir.tasks import CANCELLED, CLOSED, Child, Escape, StartState
from vkasync.lang import sync as _sync


@dataclass(frozen=True)
class NewGroup:
    described = "a task group that has not been entered"
    remedy = "write `async with va.TaskGroup() as group:`"
    single_use = True


@FUNCTIONS.on(_sync.TaskGroup)
def _new_group(cx: Context) -> Value:
    return Static(NewGroup())


def in_group(cx: Context, body: Callable[[Reference], object], *, is_race: bool = False) -> None:
    """Compiles `body` as a group's block. A race cancels what is left at its end, and is no checkpoint itself."""
    sync, kind, span = cx.unit.runtime.sync, ReferenceType(_sync.TaskGroup), cx.span
    cx.unit.note_block(sync.ports.BRANCH_WORDS)
    group, block = own_reference(
        cx,
        kind,
        lambda _: runtime_word(cx, sync.groups.new_group),
        lambda block: call_runtime(cx, sync.groups.free_group, block.handle, boolean(cx.unit.cancels)),
    )
    outer = cx.unwinding.cancel_scope
    if outer is not None:
        call_runtime(cx, sync.groups.enter_scope, group, outer)
    reference = Reference(kind, (group,))

    def close(*, cancel: bool) -> None:
        with cx.located(span):
            if cancel:
                _cancel(cx, reference)
            call_runtime(cx, sync.groups.await_children, group, wait_site(cx, "the tasks of its group"))
            if outer is not None:
                call_runtime(cx, sync.groups.leave_scope, group)

    def leave() -> None:
        close(cancel=is_race)
        if not is_race:
            unwinding.checkpoint(cx)

    def unwind(status: Operand) -> None:
        close(cancel=True)
        unwinding.throw(cx, status)

    with pushed(cx.locals.open_groups, block.storage):
        unwinding.protect(cx, lambda: body(reference), on_exception=unwind, on_success=leave, on_jump=leave)


@FUNCTIONS.on(_sync.TaskGroup.cancel, _sync.Handle.cancel)
def _cancel(cx: Context, scope: Reference) -> Value:
    unwinding.require_cancellation(cx)
    return call_runtime(cx, cx.unit.runtime.sync.ports.close, scope.handle, boolean(True))


@FUNCTIONS.on(_sync.TaskGroup.spawn)
def _spawn(cx: Context, group: Reference, call: Value) -> Value:
    return spawn(cx, group, awaitable(cx, call), with_handle=cx.span != cx.unused)


def spawn(cx: Context, group: Reference, call: Awaitable, *, with_handle: bool, passes_on: int = 0) -> Value:
    """The new task's handle takes the exceptions in `passes_on`, beside cancellation; others are faults."""
    sync, cancels = cx.unit.runtime.sync, cx.unit.cancels
    handle, results = Var("handle", Type.U32), list[ValueType]()

    def run() -> None:
        unwinding.checkpoint(cx)
        value = call.run()
        results.append(settled(type_of(value)))
        if with_handle:
            value = coerce(cx, value, results[-1], "the result")
            require_addresses([value])
            cx.add(Escape(tuple(operands_of(value))))
            call_runtime(cx, sync.groups.set_outcome, handle, 0, as_words(cx, operands_of(value)))

    def note(status: Operand) -> None:
        if with_handle:
            call_runtime(cx, sync.groups.set_outcome, handle, status, Tuple(()))

    def live() -> Value:
        if with_handle and cancels:
            call_runtime(cx, sync.groups.enter_scope, handle, group.handle)
        unwinding.protect(cx, run, on_exception=note, catches=passes_on | (CANCELLED if cancels else 0))
        if with_handle and cancels:
            call_runtime(cx, sync.groups.leave_scope, handle)
        if with_handle:
            call_runtime(cx, sync.groups.announce, handle)
        return call_runtime(cx, sync.groups.depart, group.handle)

    scope = (handle if with_handle else group.handle) if cancels else None
    task, _ = outline(cx, "<spawn>", live, lambda: Unwinding(0, scope))
    kind = ReferenceType(_sync.Handle, results[-1] if results else NONE)
    if with_handle:
        words = sync.groups.handle_words(word_count(parts_of(kind.item)))
        cx.unit.note_block(words)
        made, _ = own_reference(
            cx,
            kind,
            lambda _: runtime_word(cx, sync.groups.new_handle, words),
            lambda block: call_runtime(cx, sync.groups.let_go, block.handle),
        )
        cx.assign(handle, made)

    admitted = runtime_word(cx, sync.groups.admit, group.handle)
    check(
        cx,
        admitted,
        RuntimeError,
        "this task group has ended, so nothing can be spawned into it",
        always=True,
    )
    lent = tuple(each for each in task.parameters if each not in (handle, group.handle))
    cx.add(Escape(lent, group.handle))
    words = sync.groups.task_words(word_count(each.type for each in task.parameters))
    cx.unit.note_block(words)
    block, state = runtime_word(cx, cx.unit.runtime.allocate_local, words), Var("state", Type.U32)
    cx.add(StartState(state, Child(task, tuple(task.parameters), ())))
    call_runtime(cx, sync.groups.launch, block, state, as_words(cx, task.parameters))
    return Reference(kind, (handle,)) if with_handle else NONE


def _handle_case(cx: Context, handle: Reference, passed_on: int = 0) -> Case:
    sync = cx.unit.runtime.sync

    def read(node: Operand) -> Value:
        status = runtime_word(cx, sync.groups.status_of, handle.handle)
        unwinding.raise_status(cx, status, passed_on | (CANCELLED if cx.unit.cancels else 0))
        return from_words(cx, handle.type.item, sync.groups.result_word, handle.handle)

    return Case(
        "WATCH", cx.op(Op.ADD, handle.handle, sync.layout.AFTER_SCOPE), "a task", handle.type.item, read
    )


@FUNCTIONS.on(_sync.Handle.__await__)
def _await_handle(cx: Context, handle: Reference) -> Value:
    return blocking(cx, _handle_case(cx, handle))


@FUNCTIONS.on(_sync.Handle.done)
def _done(cx: Context, handle: Reference) -> Value:
    return call_runtime(cx, cx.unit.runtime.sync.groups.is_done, handle.handle)


@FUNCTIONS.on(_sync.Handle.cancelled)
def _cancelled(cx: Context, handle: Reference) -> Value:
    return call_runtime(cx, cx.unit.runtime.sync.groups.was_cancelled, handle.handle)


@FUNCTIONS.on(_sync.sleep)
def _sleep(cx: Context, seconds: Value) -> Value:
    duration = operand(cx, number(cx, seconds), Type.F32)
    cx.unit.sleeps = True

    def run() -> Value:
        scope = cx.unwinding.cancel_scope
        sleep = cx.unit.runtime.sync.timers.sleep
        status = runtime_word(cx, sleep, duration, scope or ir.u32(0), boolean(scope is not None))
        unwinding.raise_status(cx, status, failures_of(cx, []))
        return NONE

    return Static(Awaitable(run))


@FUNCTIONS.on(_sync.select)
def _select(cx: Context, *values: Value) -> Value:
    if not values:
        cx.refuse("va.select needs a branch", "give it what to wait for")
    branches, span, outcomes = [awaitable(cx, value) for value in values], cx.span, list[Value]()

    def race(group: Reference) -> None:
        cases, outer, passed_on = [], cx.unrolled, cx.unwinding.catchable & CLOSED
        for index, branch in enumerate(branches):
            if branch.case is not None:
                cases.append(branch.case)
                continue
            cx.unrolled = (*outer, index)  # gives each handle its own storage
            handle = spawn(cx, group, branch, with_handle=True, passes_on=passed_on)
            cx.unrolled = outer
            assert isinstance(handle, Reference)
            cases.append(_handle_case(cx, handle, passed_on))
        outcomes.append(_first_of(cx, cases))

    def run() -> Value:
        with cx.located(span):
            cases = [branch.case for branch in branches if branch.case is not None]
            if len(cases) == len(branches):
                return _first_of(cx, cases)
            unwinding.require_cancellation(cx)
            in_group(cx, race, is_race=True)
            return outcomes[-1]

    return Static(Awaitable(run))


def _first_of(cx: Context, cases: list[Case]) -> Value:
    kinds = [case.gives for case in cases if case.gives != NONE] or [NONE]
    kind = kinds[0]
    for other in kinds:
        kind = widest(kind, other) or cx.refuse(
            f"the branches of va.select give both {kind} and {other}", mixing_remedy(kind, other)
        )
    status, nodes, winner = wait_for(cx, cases)
    unwinding.raise_status(cx, status, failures_of(cx, cases))

    def outcome(index: int) -> Value:
        value = cases[index].read(nodes[index])
        value = zero_of(cx, kind) if value == NONE else coerce(cx, value, kind, "the value")
        return Tuple((Scalar(Const(Type.I32, index)), value))

    def if_won(index: int, path: Path) -> None:
        choose(cx, cx.op(Op.EQ, winner, nodes[index]), path, lambda: None)

    clauses = [
        (functools.partial(if_won, index), functools.partial(outcome, index)) for index in range(len(cases))
    ]
    return first_of(cx, clauses[:-1], clauses[-1][1])
