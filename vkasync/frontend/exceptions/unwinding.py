"""Regions that catch exceptions or clean up, and the places where cancellation arrives."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from vkasync.frontend import variables
from vkasync.frontend.branches import Junction, choose
from vkasync.frontend.coerce import operand, truth
from vkasync.frontend.context import Context, pushed
from vkasync.frontend.exception_facts import EVERYTHING, Feature
from vkasync.frontend.exceptions.faults import abort
from vkasync.frontend.exceptions.throwing import give_up, throw
from vkasync.frontend.regions import BY_SCOPE, Handled, Region, Thrown, known_mask
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Scalar
from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Type, Var
from vkasync.ir.tasks import CANCELLED, CLOSED, RESUMED, Await
from vkasync.ir.urgency import Urgency
from vkasync.lang.errors import ChannelClosed


def throw_if(cx: Context, condition: Operand, path: Callable[[], None]) -> None:
    """`path` does not come back."""
    choose(cx, condition, path, lambda: None)


def raise_outcome(cx: Context, outcome: Operand, possible: int) -> None:
    """For the outcome of a wait, which is 0 or one of the `possible` bits, CLOSED and CANCELLED."""
    if possible & CLOSED:
        message = Static("the channel is closed")
        throw_if(cx, cx.op(Op.EQ, outcome, CLOSED), lambda: abort(cx, ChannelClosed, [message]))
    if possible & CANCELLED:
        throw_if(cx, cx.op(Op.EQ, outcome, CANCELLED), lambda: throw(cx, BY_SCOPE))


def matches(cx: Context, thrown: Thrown, classes: int) -> Operand:
    """Whether the exception is of one of the classes with these bits."""
    if classes & EVERYTHING or not classes:
        return ir.TRUE if classes else ir.FALSE
    if (known := known_mask(thrown)) is not None:
        return ir.TRUE if known & classes else ir.FALSE
    mask = cx.call(cx.unit.runtime.sync.exceptions.mask_of, Scalar(thrown.mask), Scalar(thrown.words[0]))
    return cx.op(Op.NE, cx.op(Op.AND, operand(cx, mask), classes), 0)


def throw_any(cx: Context, thrown: Thrown) -> None:
    """Raises an exception that perhaps nothing here can catch. It does not come back."""
    catchable = matches(cx, thrown, cx.unwinding.catchable)
    choose(cx, catchable, lambda: throw(cx, thrown), lambda: give_up(cx, thrown))


def checkpoint(cx: Context, least: Urgency = Urgency.REQUEST) -> None:
    """Where cancellation arrives."""
    if (scope := cx.unwinding.cancel_scope) is not None:
        cancelled = cx.call(
            cx.unit.runtime.sync.scopes.is_cancelled, Scalar(scope), Scalar(ir.u32(int(least)))
        )
        throw_if(cx, truth(cx, cancelled), lambda: throw(cx, BY_SCOPE))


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


def checkpoint_after_round(
    cx: Context, node: ast.For | ast.AsyncFor | ast.While | None, loop: ir.Loop, *, in_subgroup: bool = False
) -> None:
    """Lets cancellation reach a loop that need not await. One of the compiler's own has no `node`."""
    least = cx.unwinding.least_urgency
    if cx.unwinding.cancel_scope is None or cx.span.is_privileged:
        return
    if least is Urgency.HOST and not cx.unit.exceptions.has(Feature.CLEANS_UP):
        return

    def look() -> None:
        checkpoint(cx, least)

    def after_preemption() -> None:
        cx.assign(RESUMED, ir.FALSE)
        look()

    if any(isinstance(statement, Await) for statement in ir.walk(loop.body)):
        # Calls of the runtime, such as `event.set()`, are no checkpoints, and they hide preemptions.
        if not (isinstance(node, ast.AsyncFor) or (node and _always_awaits(node.body))):
            look()
    elif fuel.is_preemptible(loop) and in_subgroup:
        choose(cx, RESUMED, look, lambda: None)  # see `uniformity.is_interruption`
    elif fuel.is_preemptible(loop):
        choose(cx, cx.snapshot(RESUMED), after_preemption, lambda: None)


def shielded(cx: Context) -> AbstractContextManager[None]:
    """Clean-up code cannot be cancelled, so it can await."""
    return cx.unwinding.within(cx.unwinding.in_scope(None))


def handling(cx: Context, handled: Handled) -> AbstractContextManager[None]:
    return cx.unwinding.within(cx.unwinding.here._replace(handled=handled))


@contextmanager
def delaying(cx: Context, *, may_stop: bool) -> Iterator[None]:
    """For the body of a region that may stop an exception, or whose clean-up may need the tasks outside it."""
    delays = may_stop or cx.unit.exceptions.has(Feature.WAITS_IN_CLEAN_UP)
    here = cx.unwinding.here
    with cx.unwinding.within(here._replace(fails_fast=False) if delays else here):
        yield


def _gather(region: Region) -> Thrown:
    """The exception that has left the region, whichever it is. Fills in the assignments at each throw."""
    rows = [(thrown.number, thrown.mask, *thrown.words) for _, thrown, _ in region.arrivals]
    gathered: list[Operand] = []
    for column in itertools.zip_longest(*rows, fillvalue=ir.u32(0)):
        if isinstance(column[0], Const) and len(set(column)) == 1:
            gathered.append(column[0])
            continue
        gathered.append(variable := Var("exception", Type.U32))
        for (copies, _, _), word in zip(region.arrivals, column, strict=True):
            copies.body.append(ir.copy(variable, word))
    number, mask, *words = gathered
    return Thrown(number, mask, tuple(words) or (ir.u32(0),))


def protect(
    cx: Context,
    body: Callable[[], object],
    *,
    on_exception: Callable[[Thrown, list[int | None]], object],
    on_success: Callable[[], object] = lambda: None,
    on_jump: Callable[[], object] | None = None,
    catches: int = 0,
    least_urgency: Urgency = Urgency.FAILURE,
) -> None:
    """Compiles `body`, and outside it what follows each way of leaving it.

    `on_exception` is also given the masks of the exceptions that can arrive, with None for one that is not known.
    """
    done, regions = Junction(cx), cx.unwinding.regions
    region = Region(cx.scope, catches, on_jump, cx.unwinding.here, least_urgency, len(cx.scope.loops))

    def succeed() -> None:
        on_success()
        done.arrive()

    def both_ways() -> None:
        cx.add(region.block)
        with cx.into(region.block.body):
            with pushed(regions, region):
                cx.attempt(body)
            cx.attempt(succeed)
        cx.scope.flow = variables.merge(cx.scope, (flow for _, _, flow in region.arrivals))
        masks = [known_mask(thrown) for _, thrown, _ in region.arrivals]
        cx.attempt(lambda: on_exception(_gather(region), masks))

    done.around(both_ways)


def always(
    cx: Context,
    body: Callable[[], object],
    cleanup: Callable[[Thrown | None], object],
    *,
    may_jump: bool = False,
    least_urgency: Urgency = Urgency.FAILURE,
) -> None:
    """`try: body finally: cleanup`. That is given the exception, which it drops if it jumps out."""

    def run() -> None:
        with delaying(cx, may_stop=may_jump):
            body()

    def clean() -> None:
        cleanup(None)

    def clean_and_throw(thrown: Thrown, masks: object) -> None:
        with handling(cx, Handled(thrown)):
            cleanup(thrown)
        cx.attempt(lambda: throw(cx, thrown))

    protect(
        cx, run, on_exception=clean_and_throw, on_success=clean, on_jump=clean, least_urgency=least_urgency
    )


def with_meeting(cx: Context, body: Callable[[], None]) -> None:
    """Compiles a task's body; see `task_bodies.require_meeting`."""
    if (meeting := cx.locals.meeting) is None:
        return body()

    def inside() -> None:
        meeting.body = []  # an earlier pass over the function may have filled it
        cx.add(meeting)
        with cx.into(meeting.body):
            body()

    def throw_again(thrown: Thrown, masks: object) -> None:
        throw(cx, thrown)

    cx.attempt(
        lambda: protect(
            cx, inside, on_exception=throw_again, on_jump=lambda: None, least_urgency=Urgency.REQUEST
        )
    )


def run_cleanups(cx: Context, down_to: int) -> None:
    """Leaves regions for a `return`, `break` or `continue`, innermost first."""
    unwinding, scope = cx.unwinding, cx.scope
    pending, loops = unwinding.regions, scope.loops
    try:
        for index, region in reversed(list(enumerate(pending))[down_to:]):
            unwinding.regions, scope.loops = pending[:index], loops[: region.loops]
            if region.on_jump is not None:
                with unwinding.within(region.around):
                    cx.attempt(region.on_jump)
    finally:
        unwinding.regions, scope.loops = pending, loops
