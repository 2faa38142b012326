"""`async with` and `async for`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from vkasync.frontend.awaits import awaitable
from vkasync.frontend.coerce import misuse, snapshot
from vkasync.frontend.concurrency import selects  # noqa: F401, it compiles `va.select`
from vkasync.frontend.concurrency.groups import NewGroup, in_group
from vkasync.frontend.concurrency.primitives import receive_case
from vkasync.frontend.concurrency.timeouts import Timeout, in_timeout
from vkasync.frontend.concurrency.waits import failures_of, wait_for
from vkasync.frontend.context import STATEMENTS, Context
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.references import require_object
from vkasync.frontend.syntax.loops import LoopBuilder
from vkasync.frontend.syntax.targets import assign_to
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Reference, Value
from vkasync.ir.nodes import Op
from vkasync.ir.tasks import CLOSED
from vkasync.ir.urgency import Urgency
from vkasync.lang import sync


@STATEMENTS.on(ast.AsyncWith)
def _async_with(cx: Context, node: ast.AsyncWith) -> None:
    _enter(cx, node.items, node.body)


def _enter(cx: Context, items: Sequence[ast.withitem], block: Sequence[ast.stmt]) -> None:
    if not items:
        cx.execute(block)
        return
    item = items[0]

    def body(value: Value) -> None:
        if item.optional_vars is not None:
            assign_to(cx, item.optional_vars, value)
        _enter(cx, items[1:], block)

    manager, span = snapshot(cx, cx.evaluate(item.context_expr)), cx.span_of(item.context_expr)

    def release(thrown: object) -> None:
        with unwinding.shielded(cx), cx.located(span):
            cx.call(sync.Semaphore.release, manager)

    with cx.located(span):
        if isinstance(manager, Static) and isinstance(manager.obj, NewGroup):
            in_group(cx, body)
        elif isinstance(manager, Static) and isinstance(manager.obj, Timeout):
            if item.optional_vars is not None:
                cx.refuse("a timeout has no value", "leave out `as`, and catch TimeoutError")
            in_timeout(cx, manager.obj, lambda: body(NONE))
        elif isinstance(manager, Reference) and issubclass(manager.type.cls, sync.Semaphore):
            require_object(cx, manager)
            awaitable(cx, cx.call(sync.Semaphore.acquire, manager)).run()
            unwinding.always(cx, lambda: body(NONE), release, least_urgency=Urgency.HOST)
        else:
            cx.refuse(*misuse(manager, "a lock, a semaphore, a new va.TaskGroup() or va.timeout(...)"))


@STATEMENTS.on(ast.AsyncFor)
def _async_for(cx: Context, node: ast.AsyncFor) -> None:
    channel = snapshot(cx, cx.evaluate(node.iter))
    if not (isinstance(channel, Reference) and channel.type.cls is sync.Channel):
        cx.refuse(misuse(channel, "a channel")[0], "use a plain `for` for anything else", node.iter)
    require_object(cx, channel)
    case, loop = receive_case(cx, channel), LoopBuilder(cx, node)

    def receive() -> None:
        status, (place,), _ = wait_for(cx, [case])
        loop.go_on_if(cx.op(Op.NE, status, CLOSED))
        unwinding.raise_outcome(cx, status, failures_of(cx, []))
        assign_to(cx, node.target, case.read(place))

    loop.repeat(None, receive)
    loop.finish()
