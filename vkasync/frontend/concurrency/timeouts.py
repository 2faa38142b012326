"""`va.sleep`, `va.timeout`, and the clean-up code that a timeout may interrupt."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkasync.frontend.awaits import Awaitable, call_runtime, runtime_word
from vkasync.frontend.coerce import number, operand
from vkasync.frontend.concurrency.groups import Ending, raise_ending, run_group, spawn
from vkasync.frontend.concurrency.waits import failures_of
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exception_facts import ExceptionFacts, Feature
from vkasync.frontend.exceptions import throwing, unwinding
from vkasync.frontend.exceptions.faults import abort
from vkasync.frontend.regions import Thrown
from vkasync.frontend.scope import own_nodes
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Reference, Value, boolean
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.ir.tasks import CANCELLED
from vkasync.ir.urgency import Urgency
from vkasync.lang import sync
from vkasync.lang.types import f32

_EXPIRED = 1  # as the failure of a timeout's group
#: Seconds for which clean-up code goes on after a timeout. asyncio would not interrupt awaits that need not wait.
GRACE = 0.01
_YIELD = re.compile(r"await [\w.]*yield_now\(\)")


def _duration(cx: Context, seconds: Value) -> Operand:
    cx.unit.sleeps = True
    return cx.snapshot(operand(cx, cx.call(f32, number(cx, seconds)), Type.F32))


def _sleep_for(cx: Context, duration: Operand) -> Value:
    scope, sync = cx.unwinding.cancel_scope, cx.unit.runtime.sync
    may_doze = scope is not None and cx.unit.exceptions.has(Feature.WATCHES_SCOPES)
    if may_doze:
        cx.unit.note_block(max(sync.sleeping.BELL_WORDS, sync.ports.BRANCH_WORDS))
    outcome = runtime_word(
        cx, sync.sleeping.sleep, duration, scope or ir.u32(0), boolean(scope is not None), boolean(may_doze)
    )
    unwinding.raise_outcome(cx, outcome, failures_of(cx, []))
    return NONE


@FUNCTIONS.on(sync.sleep)
def _sleep(cx: Context, seconds: Value) -> Value:
    duration = _duration(cx, seconds)
    return Static(Awaitable(lambda: _sleep_for(cx, duration)))


@dataclass(frozen=True)
class Timeout:
    duration: Operand | None
    described = "a timeout that has not been entered"
    remedy = "write `async with va.timeout(seconds):`"
    single_use = True


@FUNCTIONS.on(sync.timeout)
def _timeout(cx: Context, seconds: Value) -> Value:
    return Static(Timeout(None if seconds == NONE else _duration(cx, seconds)))


def in_timeout(cx: Context, timeout: Timeout, body: Callable[[], object]) -> None:
    """The block is that of a group with one task, which fails when the time is up."""
    if (duration := timeout.duration) is None:
        body()
        return
    facts, timers = cx.unit.exceptions, cx.unit.runtime.sync.timers
    facts.note(Feature.TIMES_OUT)
    is_watched = facts.has(Feature.AWAITS_IN_CLEAN_UP)

    def race(group: Reference) -> None:
        scope = cx.unwinding.cancel_scope

        def advance(stage: int) -> None:
            if is_watched and scope:
                call_runtime(cx, timers.advance, scope, stage)

        def expire() -> Value:
            advance(timers.EXPIRED)
            return call_runtime(cx, cx.unit.runtime.sync.groups.fail, group.handle, _EXPIRED)

        def timer() -> Value:
            _sleep_for(cx, duration)
            return expire()

        advance(timers.RUNNING)
        with cx.when(cx.op(Op.LE, duration, 0)):  # the block's first await is cancelled for certain
            expire()
        spawn(cx, group, Awaitable(timer), 0, with_handle=False, is_timer=True)
        body()

    def raise_timeout() -> None:
        unwinding.checkpoint(cx)  # a cancellation from further out goes on as it is
        abort(cx, TimeoutError, [])

    def finish(ending: Ending) -> None:
        if ending.thrown:
            was_cancelled = unwinding.matches(cx, ending.thrown, CANCELLED)
            unwinding.throw_if(
                cx, cx.op(Op.AND, was_cancelled, cx.op(Op.NE, ending.failure, 0)), raise_timeout
            )
            throwing.throw(cx, ending.thrown)

    run_group(
        cx, race, finish, is_race=True, interrupts=True, is_shielded=is_watched, least_urgency=Urgency.REQUEST
    )


def _can_wait(body: Sequence[ast.stmt]) -> bool:
    """A yield that stands in no loop waits for nothing."""
    nodes = own_nodes(
        each for each in body if not (isinstance(each, ast.Expr) and _YIELD.fullmatch(ast.unparse(each)))
    )
    return any(isinstance(node, ast.Await | ast.AsyncWith | ast.AsyncFor) for node in nodes)


def clean_up(cx: Context, body: Sequence[ast.stmt], thrown: Thrown | None) -> None:
    """Only a timeout interrupts clean-up code, and as in asyncio each does so once: not if it has led here."""
    facts, sync, outer = cx.unit.exceptions, cx.unit.runtime.sync, cx.unwinding.cancel_scope
    if cx.span.is_privileged:
        outer = None
    elif _can_wait(body):
        facts.note(Feature.AWAITS_IN_CLEAN_UP)
    if outer is None or not facts.ask(_may_interrupt_clean_up):
        with unwinding.shielded(cx):
            return cx.execute(body)
    cx.note_clean_up(body[0])
    with cx.when(unwinding.matches(cx, thrown, CANCELLED) if thrown else ir.FALSE):
        call_runtime(cx, sync.timers.notice, outer)

    def race(group: Reference) -> None:
        def watch() -> Value:
            with cx.when(runtime_word(cx, sync.timers.another_expires, outer, noticed, group.handle)):
                _sleep_for(cx, constant(Type.F32, GRACE))
                return call_runtime(cx, sync.groups.fail, group.handle, _EXPIRED)

        facts.note(Feature.WAITS_IN_CLEAN_UP)
        call_runtime(cx, sync.timers.place_within, cx.unwinding.cancel_scope or 0, outer)
        # Where no exception has led here, it was a sibling that noticed, unless this is within other clean-up code.
        noticed = runtime_word(
            cx, sync.timers.count_around, outer, sync.timers.NOTICED, boolean(thrown is not None)
        )
        spawn(cx, group, Awaitable(watch), 0, with_handle=False, is_timer=True)
        cx.execute(body)

    with unwinding.shielded(cx):
        if not _can_wait(body):
            return cx.execute(body)
        finish = functools.partial(raise_ending, cx, can_fail=False)
        run_group(cx, race, finish, is_race=True, interrupts=True)


def _may_interrupt_clean_up(facts: ExceptionFacts) -> bool:
    return {Feature.TIMES_OUT, Feature.AWAITS_IN_CLEAN_UP} <= facts.features
