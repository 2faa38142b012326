"""`while`, `for`, `break` and `continue`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from vkasync.frontend import variables
from vkasync.frontend.branches import choose
from vkasync.frontend.context import STATEMENTS, Context, Unreachable
from vkasync.frontend.exceptions.unwinding import checkpoint_after_round, run_cleanups
from vkasync.frontend.iteration import Iteration, Stream, iterate
from vkasync.frontend.scope import Flow, LoopLabels, bound_names
from vkasync.frontend.syntax.conditions import go_on_if, only_items
from vkasync.frontend.syntax.targets import Binder, assign_to
from vkasync.frontend.task_bodies import in_subgroup_task
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Block, Const, Op, Operand, Var

_MOST_NESTED_ROUNDS = 1 << 16
_unrolled_around = ContextVar("unrolled_around", default=1)  # the product of the enclosing loops' rounds


class LoopBuilder:
    """Builds `Block(whole, Block(rounds, ...), else body)`: running out leaves `rounds`, `break` leaves `whole`."""

    def __init__(
        self, cx: Context, node: ast.For | ast.AsyncFor | ast.While, body: Callable[[], None] | None = None
    ) -> None:
        """The loop of a generator's clause has a `body` of its own, which leads to the statement's, and no `else`."""
        self.cx, self.node, self.body = cx, node, body
        self.whole, self.rounds = Block(), Block()
        self.breaks: list[Flow] = []
        self.run_outs: list[Flow] = []
        self.whole.body.append(self.rounds)
        cx.add(self.whole)

    def go_on_if(self, test: Operand) -> None:
        choose(self.cx, test, lambda: None, self.run_out)

    def run_out(self) -> None:
        self.cx.add(ir.Exit(self.rounds))
        self.run_outs.append(self.cx.scope.reached)
        raise Unreachable

    def one_round(self, *steps: Callable[[], object]) -> None:
        cx, scope = self.cx, self.cx.scope
        for step in steps:
            cx.attempt(step)
        labels = LoopLabels(self.whole, Block(), len(cx.unwinding.regions), self.breaks)
        scope.loops.append(labels)
        with cx.into(labels.next.body):
            cx.attempt(self.body or functools.partial(cx.execute, self.node.body))
        scope.loops.pop()
        cx.out += [labels.next] if labels.continues else labels.next.body
        scope.flow = variables.merge(scope, [scope.flow, *labels.continues])

    def repeat(self, trips: int | None, *steps: Callable[[], object], most: int | None = None) -> None:
        cx, node = self.cx, self.node
        header = node.test if isinstance(node, ast.While) else node.target
        loop = ir.Loop([], cx.span, most if trips is None else trips)
        self.rounds.body.append(loop)
        head, created = variables.enter_loop(cx, bound_names([header, *node.body])), len(cx.locals.created)
        with cx.into(loop.body):
            self.one_round(*steps)
            cx.attempt(lambda: checkpoint_after_round(cx, node, loop, in_subgroup=in_subgroup_task(cx)))
        if cx.scope.flow is not None:
            variables.close_loop(cx, head, created)
            if trips:  # it runs out only after a round, so what a round assigns is assigned
                self.run_outs = [cx.scope.flow | flow for flow in self.run_outs]
        cx.scope.flow = None

    def finish(self) -> None:
        cx, scope = self.cx, self.cx.scope
        scope.flow = variables.merge(scope, [scope.flow, *self.run_outs])
        with cx.into(self.whole.body):
            cx.execute(() if self.body else self.node.orelse)
        scope.flow = variables.merge(scope, [scope.flow, *self.breaks])


@STATEMENTS.on(ast.While)
def _while(cx: Context, node: ast.While) -> None:
    loop = LoopBuilder(cx, node)
    loop.repeat(None, lambda: go_on_if(cx, node.test, loop.run_out))
    loop.finish()


def source_at(cx: Context, node: ast.expr) -> Iteration | Stream:
    """What a `for` goes over."""
    with cx.at(node):
        value = only_items(cx, node) if isinstance(node, ast.List) else cx.evaluate(node)
        return (
            value.obj if isinstance(value, Static) and isinstance(value.obj, Stream) else iterate(cx, value)
        )


def iterable_at(cx: Context, node: ast.expr) -> Iteration:
    source = source_at(cx, node)
    with cx.at(node):
        return iterate(cx, Static(source))


@STATEMENTS.on(ast.For)
def _for(cx: Context, node: ast.For) -> None:
    source = source_at(cx, node.iter)
    if isinstance(source, Iteration):
        go_over(LoopBuilder(cx, node), source, functools.partial(assign_to, cx, node.target))
        return
    loop = LoopBuilder(cx, node)
    with cx.into(loop.rounds.body):
        cx.attempt(
            lambda: source.produce(
                node, lambda item: loop.one_round(lambda: assign_to(cx, node.target, item))
            )
        )
    loop.finish()


def go_over(loop: LoopBuilder, items: Iteration, take: Callable[[Value, Binder], None]) -> None:
    """`take` is given each item, and the way to bind names to it."""
    cx = loop.cx
    if items.unroll is not None:
        _unroll(loop, items, take)
        return
    position = Var("position", items.count.type)
    cx.out.insert(-1, ir.copy(position, ir.zero(position.type), cx.span))  # before the loop's blocks

    def advance() -> None:
        take(items.item(cx.snapshot(position)), variables.assign)
        cx.assign(position, cx.op(Op.ADD, position, 1))

    trips = int(items.count.value) if isinstance(items.count, Const) else None
    loop.repeat(trips, lambda: loop.go_on_if(items.has(cx, position)), advance, most=items.most)
    loop.finish()


def _unroll(loop: LoopBuilder, items: Iteration, take: Callable[[Value, Binder], None]) -> None:
    cx = loop.cx

    def go_on(position: Const) -> None:
        loop.go_on_if(items.has(cx, position))

    def advance(position: Const) -> None:
        take(items.item(position), variables.bind_steady)

    with unrolling(cx, items.unroll or 0, is_users=loop.body is not None) as outer, cx.into(loop.rounds.body):
        for index in range(items.unroll or 0):
            # A generator's rounds count down from -1, since they are no rounds of the function's own.
            cx.unrolled, position = (*outer, ~index if loop.body else index), Const(items.count.type, index)
            loop.one_round(functools.partial(go_on, position), functools.partial(advance, position))
    loop.finish()


@contextmanager
def unrolling(cx: Context, rounds: int, *, is_users: bool) -> Iterator[tuple[int, ...]]:
    """Gives `cx.unrolled`, and restores it. The library's own loops do not count towards the limit."""
    rounds = _unrolled_around.get() * (1 if cx.span.is_privileged and not is_users else rounds)
    if rounds > _MOST_NESTED_ROUNDS:
        cx.refuse(
            f"nested loops unroll at most {_MOST_NESTED_ROUNDS} rounds in all",
            "use range(...) for one of them, and a list in the place of a tuple",
        )
    outer, token = cx.unrolled, _unrolled_around.set(rounds)
    try:
        yield outer
    finally:
        cx.unrolled = outer
        _unrolled_around.reset(token)


@STATEMENTS.on(ast.Break, ast.Continue)
def _jump(cx: Context, node: ast.Break | ast.Continue) -> None:
    labels = cx.scope.loops[-1]
    run_cleanups(cx, labels.regions)
    if cx.scope.flow is not None:
        block, flows = (
            (labels.exit, labels.breaks) if isinstance(node, ast.Break) else (labels.next, labels.continues)
        )
        cx.add(ir.Exit(block))
        flows.append(cx.scope.flow)
        cx.scope.flow = None
