"""The two exceptions that tasks can catch, `ChannelClosed` and `CancelledError`, and where cancellation arrives.

Invariants:
- A task is compiled once for each set of exceptions that its callers can catch, and with or without a cancel
  scope. An exception that nobody can catch is a fault, so a program that catches nothing has none of this.
- A task whose callers can catch something returns a status before its result, which means nothing unless the
  status is 0.
"""

from __future__ import annotations

import ast
import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from vkasync.frontend import variables
from vkasync.frontend.branches import Junction, choose
from vkasync.frontend.coerce import truth
from vkasync.frontend.context import Context, NeedsCancellation, Region, Unreachable, pushed
from vkasync.frontend.faults import abort
from vkasync.frontend.types import Static
from vkasync.frontend.values import Scalar
from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand
from vkasync.ir.tasks import CANCELLED, CLOSED, RESUMED, Await, Return
from vkasync.lang.errors import ChannelClosed

EXCEPTIONS: dict[int, type[BaseException]] = {CLOSED: ChannelClosed, CANCELLED: asyncio.CancelledError}
_MESSAGES = {CLOSED: "the channel is closed", CANCELLED: "the awaited task was cancelled"}


def require_cancellation(cx: Context) -> None:
    if not cx.unit.cancels:
        raise NeedsCancellation


def throw(cx: Context, status: Operand) -> NoReturn:
    """`status` is an exception that something can catch."""
    if cx.unwinding.regions:
        region = cx.unwinding.regions[-1]
        cx.assign(region.status, status)
        cx.add(ir.Exit(region.block))
        region.flows.append(dict(region.scope.reached))
    else:
        cx.add(Return((status,)))
    raise Unreachable


def raise_one(cx: Context, kind: int) -> NoReturn:
    if kind & cx.unwinding.catchable:
        throw(cx, ir.u32(kind))
    abort(cx, EXCEPTIONS[kind], [Static(_MESSAGES[kind])])
    raise Unreachable


def throw_if(cx: Context, condition: Operand, path: Callable[[], None]) -> None:
    """`path` does not come back."""
    choose(cx, condition, path, lambda: None)


def raise_status(cx: Context, status: Operand, possible: int) -> None:
    """Raises whichever of the `possible` exceptions `status` is, if it is not 0."""
    catchable = possible & cx.unwinding.catchable
    for kind in EXCEPTIONS:
        if kind & possible & ~catchable:
            throw_if(cx, cx.op(Op.EQ, status, kind), lambda kind=kind: raise_one(cx, kind))  # type: ignore[misc]
    if catchable:
        throw_if(cx, cx.op(Op.NE, status, 0), lambda: throw(cx, status))


def checkpoint(cx: Context) -> None:
    """Where cancellation arrives."""
    if (scope := cx.unwinding.cancel_scope) is not None:
        cancelled = truth(cx, cx.call(cx.unit.runtime.sync.ports.has_fired, Scalar(scope)))
        throw_if(cx, cancelled, lambda: throw(cx, ir.u32(CANCELLED)))


def _always_awaits(body: Sequence[ast.stmt]) -> bool:
    for statement in body:
        if isinstance(statement, ast.AsyncWith | ast.AsyncFor) or (
            isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign)
            and isinstance(statement.value, ast.Await)
        ):
            return True
        if any(isinstance(node, ast.Continue) for node in ast.walk(statement)):
            break
    return False


def checkpoint_after_round(cx: Context, node: ast.For | ast.AsyncFor | ast.While, loop: ir.Loop) -> None:
    """Lets cancellation reach a loop that need not await."""
    if cx.unwinding.cancel_scope is None or cx.unwinding.regions or cx.span.is_privileged:
        return
    if any(isinstance(statement, Await) for statement in ir.walk(loop.body)):
        # Calls of the runtime, such as `event.set()`, are no checkpoints, and they hide preemptions.
        if not (isinstance(node, ast.AsyncFor) or _always_awaits(node.body)):
            checkpoint(cx)
        return
    if not fuel.is_preemptible(loop):
        return

    def look() -> None:
        cx.assign(RESUMED, ir.FALSE)
        checkpoint(cx)

    choose(cx, cx.snapshot(RESUMED), look, lambda: None)


@contextmanager
def shielded(cx: Context) -> Iterator[None]:
    """Clean-up code cannot be cancelled, so it can await."""
    cx.unwinding.shields += 1
    try:
        yield
    finally:
        cx.unwinding.shields -= 1


def protect(
    cx: Context,
    body: Callable[[], object],
    *,
    on_exception: Callable[[Operand], object],
    on_success: Callable[[], object] = lambda: None,
    on_jump: Callable[[], object] | None = None,
    catches: int = 0,
) -> None:
    """Compiles `body`, and outside it what follows each way of leaving it."""
    done, regions = Junction(cx), cx.unwinding.regions
    region = Region(cx.scope, catches, on_jump, cx.unwinding.shields)

    def succeed() -> None:
        on_success()
        done.arrive()

    def both_ways() -> None:
        cx.add(region.block)
        with cx.into(region.block.body):
            with pushed(regions, region):
                cx.attempt(body)
            cx.attempt(succeed)
        cx.scope.flow = variables.merge(cx.scope, region.flows)
        cx.attempt(lambda: on_exception(region.status))

    done.around(both_ways)


def always(cx: Context, body: Callable[[], object], cleanup: Callable[[], object]) -> None:
    """`try: body finally: cleanup`."""

    def clean() -> None:
        with shielded(cx):
            cleanup()

    def clean_and_throw(status: Operand) -> None:
        clean()
        cx.attempt(lambda: throw(cx, status))

    protect(cx, body, on_exception=clean_and_throw, on_success=clean, on_jump=clean)


def run_cleanups(cx: Context, down_to: int) -> None:
    """Leaves regions for a `return`, `break` or `continue`, innermost first."""
    unwinding = cx.unwinding
    pending, shields = unwinding.regions, unwinding.shields
    try:
        for index in reversed(range(down_to, len(pending))):
            unwinding.regions, unwinding.shields = pending[:index], pending[index].shields
            if (cleanup := pending[index].on_jump) is not None:
                cx.attempt(cleanup)
    finally:
        unwinding.regions, unwinding.shields = pending, shields
