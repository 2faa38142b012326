"""`try` and `raise`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from contextlib import nullcontext

from vkasync.frontend import unwinding
from vkasync.frontend.branches import Path, choose, first_of
from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import STATEMENTS, Context, Unreachable, pushed
from vkasync.frontend.faults import abort
from vkasync.frontend.scope import own_nodes
from vkasync.frontend.types import NONE, Static
from vkasync.frontend.values import leaves
from vkasync.ir.nodes import Op, Operand, u32
from vkasync.ir.tasks import CANCELLED, Return

_KINDS: dict[object, int] = {cls: kind for kind, cls in unwinding.EXCEPTIONS.items()}


@STATEMENTS.on(ast.Try)
def _try(cx: Context, node: ast.Try) -> None:
    def body() -> None:
        if node.handlers:
            _catch(cx, node)
        else:
            cx.execute(node.body)

    if node.finalbody:
        _refuse_jumps(cx, node.finalbody)
        unwinding.always(cx, body, lambda: cx.execute(node.finalbody))
    else:
        body()


def _kinds_caught(cx: Context, handler: ast.ExceptHandler) -> int:
    named = list(leaves(cx.evaluate(handler.type))) if handler.type else [NONE]
    kinds = [
        _KINDS.get(each.obj, 0) if isinstance(each, Static) and isinstance(each.obj, type) else 0
        for each in named
    ]
    if not all(kinds):
        cx.refuse(
            "a task can catch only va.ChannelClosed and CancelledError: any other exception ends the whole run",
            "test for the condition beforehand, or catch the exception around va.run",
            handler,
        )
    if any(isinstance(each, ast.Name) and each.id == handler.name for each in own_nodes(handler.body)):
        cx.refuse("a task cannot use the exception object", "write a bare `raise` to pass it on", handler)
    return sum(set(kinds)) & ~(0 if cx.unit.cancels else CANCELLED)


def _catch(cx: Context, node: ast.Try) -> None:
    handlers = [(_kinds_caught(cx, handler), handler) for handler in node.handlers]
    caught = functools.reduce(int.__or__, (kinds for kinds, _ in handlers))

    def handle(status: Operand, kinds: int, handler: ast.ExceptHandler) -> None:
        shield = unwinding.shielded(cx) if kinds & CANCELLED else nullcontext()
        with pushed(cx.unwinding.handling, (status, kinds)), shield:
            cx.execute(handler.body)

    def if_it_is(status: Operand, kinds: int, path: Path) -> None:
        choose(cx, cx.op(Op.NE, cx.op(Op.AND, status, kinds), 0), path, lambda: None)

    def dispatch(status: Operand) -> None:
        unwinding.raise_status(cx, cx.op(Op.AND, status, ~caught), cx.unwinding.catchable & ~caught)
        clauses = [
            (functools.partial(if_it_is, status, kinds), functools.partial(handle, status, kinds, handler))
            for kinds, handler in handlers
            if kinds
        ]
        if not clauses:
            raise Unreachable
        first_of(cx, clauses[:-1], clauses[-1][1])

    unwinding.protect(
        cx,
        lambda: cx.execute(node.body),
        on_exception=dispatch,
        on_success=lambda: cx.execute(node.orelse),
        catches=caught,
    )


def _refuse_jumps(cx: Context, cleanup: Sequence[ast.stmt]) -> None:
    nodes = list(own_nodes(cleanup))
    loops = (node for node in nodes if isinstance(node, ast.For | ast.AsyncFor | ast.While))
    in_loops = {inner for loop in loops for inner in own_nodes(loop.body)}
    for node in nodes:
        if isinstance(node, ast.Return) or (
            isinstance(node, ast.Break | ast.Continue) and node not in in_loops
        ):
            cx.refuse("a jump out of `finally` would swallow exceptions", "move it after the `try`", node)


@STATEMENTS.on(ast.Raise)
def _raise(cx: Context, node: ast.Raise) -> None:
    if node.exc is None and cx.unwinding.handling:
        unwinding.raise_status(cx, *cx.unwinding.handling[-1])
        cx.add(Return(()))  # not reached
        raise Unreachable
    if node.exc is None or (node.cause and cx.evaluate(node.cause) != NONE):
        cx.refuse("there is no exception being handled here", "write `raise SomeError(...)`")
    call = node.exc if isinstance(node.exc, ast.Call) else ast.Call(node.exc, [], [])
    raised = cx.evaluate(call.func)
    error = raised.obj if isinstance(raised, Static) else None
    if not (isinstance(error, type) and issubclass(error, BaseException)):
        cx.refuse(*misuse(raised, "an exception class"), call.func)
    names = [each.arg or cx.refuse("`**` is not supported", "name each argument") for each in call.keywords]
    values = [cx.evaluate(each) for each in [*call.args, *(keyword.value for keyword in call.keywords)]]
    if issubclass(error, unwinding.EXCEPTIONS[CANCELLED]):
        unwinding.require_cancellation(cx)
    for cls, kind in _KINDS.items():
        if isinstance(cls, type) and issubclass(error, cls) and kind & cx.unwinding.catchable:
            unwinding.throw(cx, u32(kind))
    split = len(call.args)
    abort(cx, lambda *given: error(*given[:split], **dict(zip(names, given[split:], strict=True))), values)
