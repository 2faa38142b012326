"""`va.sleep` and `va.timeout`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from vkasync.frontend.awaits import Awaitable, call_runtime, runtime_word
from vkasync.frontend.coerce import number, operand
from vkasync.frontend.concurrency.groups import Ending, run_group, spawn
from vkasync.frontend.concurrency.waits import failures_of
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions import throwing, unwinding
from vkasync.frontend.exceptions.faults import abort
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Reference, Value, boolean
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.ir.tasks import CANCELLED
from vkasync.ir.urgency import Urgency
from vkasync.lang import sync
from vkasync.lang.types import f32

_EXPIRED = 1  # as the failure of a timeout's group


def _duration(cx: Context, seconds: Value) -> Operand:
    cx.unit.sleeps = True
    return cx.snapshot(operand(cx, cx.call(f32, number(cx, seconds)), Type.F32))


def _sleep_for(cx: Context, duration: Operand) -> Value:
    scope = cx.unwinding.cancel_scope
    sleep = cx.unit.runtime.sync.timers.sleep
    outcome = runtime_word(cx, sleep, duration, scope or ir.u32(0), boolean(scope is not None))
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

    def race(group: Reference) -> None:
        def expire() -> Value:
            return call_runtime(cx, cx.unit.runtime.sync.groups.fail, group.handle, _EXPIRED)

        def timer() -> Value:
            _sleep_for(cx, duration)
            return expire()

        with cx.when(cx.op(Op.LE, duration, 0)):  # the block's first await is cancelled for certain
            expire()
        spawn(cx, group, Awaitable(timer), 0, with_handle=False)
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

    run_group(cx, race, finish, is_race=True, interrupts=True, least_urgency=Urgency.REQUEST)
