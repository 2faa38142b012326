"""Task groups and handles."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from vkasync.frontend.awaits import (
    Awaitable,
    Case,
    awaitable,
    call_runtime,
    open_scope,
    outline,
    run_as_task,
    runtime_word,
)
from vkasync.frontend.coerce import coerce
from vkasync.frontend.concurrency.primitives import own_reference
from vkasync.frontend.concurrency.waits import as_words, blocking, from_words, handed_over, wait_site
from vkasync.frontend.context import FUNCTIONS, Context, pushed
from vkasync.frontend.exception_facts import EVERYTHING, ExceptionFacts, Feature
from vkasync.frontend.exception_records import store
from vkasync.frontend.exceptions import throwing, unwinding
from vkasync.frontend.exceptions.faults import abort, check
from vkasync.frontend.regions import BY_SCOPE, Thrown, Unwinding
from vkasync.frontend.type_system.types import NONE, ReferenceType, Static, ValueType, parts_of, settled
from vkasync.frontend.type_system.values import Reference, Tuple, Value, boolean, type_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Op, Operand, Type, Var
from vkasync.ir.tasks import CANCELLED, Child, Escape, Fault, StartState
from vkasync.ir.urgency import Urgency
from vkasync.lang import sync as _sync


@dataclass(frozen=True)
class NewGroup:
    described = "a task group that has not been entered"
    remedy = "write `async with va.TaskGroup() as group:`"
    single_use = True


@FUNCTIONS.on(_sync.TaskGroup)
def _new_group(cx: Context) -> Value:
    return Static(NewGroup())


class Ending(NamedTuple):
    """How a group's block has ended, once all its tasks have."""

    failure: Operand  # the status of a task that failed, or 0
    thrown: Thrown | None  # what left the block


def run_group(
    cx: Context,
    body: Callable[[Reference], object],
    finish: Callable[[Ending], object],
    *,
    is_race: bool,
    interrupts: bool,
    is_shielded: bool = False,
    least_urgency: Urgency = Urgency.FAILURE,
) -> None:
    """Compiles `body` as a group's block, and `finish` at each way out.

    A race cancels what is left at its end. If a failing task `interrupts`, the block has a cancel scope of its own.
    Cancelling the block cancels the tasks too, unless the group `is_shielded`.
    """
    sync, facts, span = cx.unit.runtime.sync, cx.unit.exceptions, cx.span
    if is_race or interrupts:
        facts.note(Feature.CANCELS, Feature.WATCHES_SCOPES)
    cx.unit.note_block(sync.ports.BRANCH_WORDS)
    kind, cancels, outer = (
        ReferenceType(_sync.TaskGroup),
        facts.has(Feature.CANCELS),
        cx.unwinding.cancel_scope,
    )
    group, block = own_reference(
        cx,
        kind,
        lambda _: runtime_word(cx, sync.groups.new_group),
        lambda block: call_runtime(cx, sync.scopes.free, block.handle, boolean(cancels)),
    )
    scope, close_scope = open_scope(cx) if interrupts else (outer, lambda: None)
    if scope is not None:
        facts.note(Feature.CANCELS, Feature.WATCHES_SCOPES)
        call_runtime(cx, sync.groups.attach, group, scope, boolean(interrupts), boolean(is_shielded))

    def run() -> None:
        with unwinding.delaying(cx, may_stop=False):
            with cx.unwinding.within(cx.unwinding.in_scope(scope) if interrupts else cx.unwinding.here):
                body(Reference(kind, (group,)))

    def end(thrown: Thrown | None = None, masks: object = None) -> None:
        if thrown:
            facts.note(Feature.CANCELS, Feature.WATCHES_SCOPES)
        with cx.located(span):
            site, cancel = wait_site(cx, "the tasks of its group"), boolean(is_race or thrown is not None)
            failure = runtime_word(
                cx,
                sync.groups.end,
                group,
                site,
                cancel,
                boolean(cancels),
                boolean(bool(scope) and not is_shielded),
            )
            close_scope()
            finish(Ending(failure, thrown))

    with pushed(cx.locals.open_groups, block.storage):
        catches = CANCELLED if is_race or interrupts else 0
        unwinding.protect(
            cx,
            run,
            on_exception=end,
            on_success=end,
            on_jump=end,
            catches=catches,
            least_urgency=least_urgency,
        )


def _stored(cx: Context, status: Operand) -> Thrown:
    return Thrown(throwing.numbered(cx, Fault(cx.span, (Type.U32,), None)), ir.u32(0), (status,))


def _caught_around_groups(facts: ExceptionFacts) -> int:
    bits = facts.caught_around_groups
    return EVERYTHING if bits & EVERYTHING else bits & ~CANCELLED


def raise_ending(cx: Context, ending: Ending, *, can_fail: bool) -> None:
    """A task's failure comes first, as what left the block may be only its consequence."""
    if can_fail:
        has_failed = cx.op(Op.NE, ending.failure, 0)
        unwinding.throw_if(cx, has_failed, lambda: unwinding.throw_any(cx, _stored(cx, ending.failure)))
    if ending.thrown:
        throwing.throw(cx, ending.thrown)


def in_group(cx: Context, body: Callable[[Reference], object]) -> None:
    facts = cx.unit.exceptions
    facts.caught_around_groups |= cx.unwinding.catchable
    can_fail = bool(facts.ask(_caught_around_groups))

    def finish(ending: Ending) -> None:
        raise_ending(cx, ending, can_fail=can_fail)
        unwinding.checkpoint(cx)

    run_group(cx, body, finish, is_race=False, interrupts=can_fail)


@FUNCTIONS.on(_sync.TaskGroup.cancel, _sync.Handle.cancel)
def _cancel(cx: Context, scope: Reference) -> Value:
    cx.unit.exceptions.note(Feature.CANCELS, Feature.WATCHES_SCOPES)
    return call_runtime(cx, cx.unit.runtime.sync.ports.close, scope.handle, boolean(True))


@FUNCTIONS.on(_sync.TaskGroup.spawn)
def _spawn(cx: Context, group: Reference, call: Value) -> Value:
    passes_on = cx.unit.exceptions.ask(_caught_around_groups)
    (spawned := awaitable(cx, call)).before_spawn()
    return spawn(cx, group, spawned, passes_on, with_handle=cx.span != cx.unused)


def spawn(
    cx: Context,
    group: Reference,
    call: Awaitable,
    passes_on: int,
    *,
    with_handle: bool,
    is_timer: bool = False,
) -> Value:
    """Exceptions of the classes in `passes_on` fail the group. Others end the submission."""
    sync, facts = cx.unit.runtime.sync, cx.unit.exceptions
    cancels = facts.has(Feature.CANCELS)
    handle, results = Var("handle", Type.U32), list[ValueType]()

    def run() -> None:
        unwinding.checkpoint(cx)
        value = run_as_task(cx, call)
        results.append(settled(type_of(value)))
        if with_handle:
            result = handed_over(cx, coerce(cx, value, results[-1], "the result"))
            call_runtime(cx, sync.groups.set_outcome, handle, 0, result)

    def note(thrown: Thrown, masks: object) -> None:
        status = Var("status", Type.U32)
        cx.assign(status, ir.u32(CANCELLED))
        if passes_on:
            with cx.when(cx.op(Op.NOT, unwinding.matches(cx, thrown, CANCELLED))):
                cx.assign(status, store(cx, thrown))
                call_runtime(cx, sync.groups.fail, group.handle, status)
        if with_handle:
            call_runtime(cx, sync.groups.set_outcome, handle, status, Tuple(()))

    def live() -> Value:
        if with_handle and cancels:
            call_runtime(cx, sync.scopes.enter, handle, group.handle)
        with cx.unwinding.within(cx.unwinding.here._replace(fails_fast=fails_fast)):
            unwinding.protect(cx, run, on_exception=note, catches=passes_on | (CANCELLED if cancels else 0))
        if with_handle and cancels:
            call_runtime(cx, sync.scopes.leave, handle)
        if with_handle:
            call_runtime(cx, sync.groups.finish_handle, handle)
        return call_runtime(cx, sync.groups.leave, group.handle)

    scope = (handle if with_handle else group.handle) if cancels else None
    # A `CancelledError` is the one exception that ends a task without cancelling its group.
    fails_fast = cancels and (with_handle or not facts.has(Feature.RAISES_CANCELLATION))
    task, _ = outline(cx, "<spawn>", live, lambda: Unwinding(0, scope))
    task.is_timer = is_timer
    admitted = runtime_word(cx, sync.groups.add_child, group.handle)
    message = "this task group has ended, so nothing can be spawned into it"
    check(cx, admitted, RuntimeError, message, always=True)
    kind = ReferenceType(_sync.Handle, results[-1] if results else NONE)
    if with_handle:
        words = sync.groups.handle_words(word_count(parts_of(kind.item)))
        cx.unit.note_block(words)
        made, _ = own_reference(
            cx,
            kind,
            lambda _: runtime_word(cx, sync.groups.new_handle, words),
            lambda block: call_runtime(cx, sync.groups.release_handle, block.handle),
        )
        cx.assign(handle, made)

    lent = tuple(each for each in task.parameters if each not in (handle, group.handle))
    cx.add(Escape(lent, group.handle))
    words = sync.groups.task_words(word_count(each.type for each in task.parameters))
    cx.unit.note_block(words)
    block, state = runtime_word(cx, cx.unit.runtime.allocate_local, words), Var("state", Type.U32)
    cx.add(StartState(state, Child(task, tuple(task.parameters), ())))
    call_runtime(cx, sync.groups.launch, block, state, as_words(cx, task.parameters))
    return Reference(kind, (handle,)) if with_handle else NONE


def handle_case(cx: Context, handle: Reference, *, is_branch: bool = False) -> Case:
    """A branch of a select leaves its failure to the select's group, and is cancelled only with the select."""
    sync, facts = cx.unit.runtime.sync, cx.unit.exceptions

    def read(node: Operand) -> Value:
        status = runtime_word(cx, sync.groups.status_of, handle.handle)
        if is_branch and not facts.has(Feature.RAISES_CANCELLATION):
            unwinding.throw_if(cx, cx.op(Op.NE, status, 0), lambda: throwing.throw(cx, BY_SCOPE))
        elif facts.has(Feature.CANCELS):
            message = Static("the awaited task was cancelled")
            unwinding.throw_if(
                cx, cx.op(Op.EQ, status, CANCELLED), lambda: abort(cx, CancelledError, [message])
            )
            if is_branch or facts.ask(_caught_around_groups):
                has_failed = cx.op(Op.NE, status, 0)
                unwinding.throw_if(cx, has_failed, lambda: unwinding.throw_any(cx, _stored(cx, status)))
        return from_words(cx, handle.type.item, sync.groups.result_word, handle.handle)

    return Case(
        "WATCH", cx.op(Op.ADD, handle.handle, sync.layout.AFTER_SCOPE), "a task", handle.type.item, read
    )


@FUNCTIONS.on(_sync.Handle.__await__)
def _await_handle(cx: Context, handle: Reference) -> Value:
    return blocking(cx, handle_case(cx, handle))


@FUNCTIONS.on(_sync.Handle.done)
def _done(cx: Context, handle: Reference) -> Value:
    return call_runtime(cx, cx.unit.runtime.sync.groups.is_done, handle.handle)


@FUNCTIONS.on(_sync.Handle.cancelled)
def _cancelled(cx: Context, handle: Reference) -> Value:
    return call_runtime(cx, cx.unit.runtime.sync.groups.was_cancelled, handle.handle)
