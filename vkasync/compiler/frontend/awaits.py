"""`await`, `va.join` and `va.yield_now`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from vkasync import _language
from vkasync.compiler import ir
from vkasync.compiler.frontend.branches import Path, choose, first_of, join_values
from vkasync.compiler.frontend.coerce import coerce
from vkasync.compiler.frontend.context import EXPRESSIONS, FUNCTIONS, Context
from vkasync.compiler.frontend.local_arrays import build_task_body, end_task
from vkasync.compiler.frontend.types import NONE, Static, ValueType, settled
from vkasync.compiler.frontend.values import (
    Array,
    Site,
    Tuple,
    Value,
    assemble,
    map_leaves,
    type_of,
    variables_for,
)
from vkasync.compiler.ir import Op, Operand, Stmt, Type, Var
from vkasync.compiler.passes.liveness import inputs_of
from vkasync.compiler.task_ir import Await, Child, TaskCode


@dataclass(frozen=True)
class Awaitable:
    """Something whose arguments have been evaluated, and which `run` awaits at the present point."""

    run: Callable[[], Value]
    # Set where one child does the job: gives that child, and the way from its result to the value.
    start: Callable[[], tuple[Child, Callable[[], Value]]] | None = None
    described = "a call that has not been awaited"
    remedy = "put `await` before it, or pass it directly to va.join"
    single_use = True


def child_call(
    cx: Context,
    task: TaskCode,
    arguments: Sequence[Operand],
    result: ValueType,
    finish: Callable[[Value], Value] = lambda value: value,
    lent: Collection[Site] | None = None,
) -> Awaitable:
    """`lent` are the local arrays that the child can see, and so give back; by default all."""
    span = cx.span

    def from_any_local(leaf: Value) -> Value:
        if not isinstance(leaf, Array):
            return leaf
        sites = cx.heap_sites() if lent is None else lent
        return replace(leaf, sites=frozenset(site for site in sites if site.element is leaf.element))

    def start() -> tuple[Child, Callable[[], Value]]:
        results = variables_for(result, task.name)
        value = map_leaves(assemble(result, iter(results)), from_any_local)
        return Child(task, tuple(arguments), tuple(results)), lambda: finish(value)

    def run() -> Value:
        child, value = start()
        cx.add(Await([child], span))
        return value()

    return Awaitable(run, start)


def awaitable(cx: Context, value: Value) -> Awaitable:
    if not (isinstance(value, Static) and isinstance(value.obj, Awaitable)):
        is_task = isinstance(value, Static) and hasattr(value.obj, "_function")
        cx.refuse(
            f"expected a call of a task, but this is {type_of(value)}",
            "call the task"
            if is_task
            else "await only tasks, once each; make the function a task, or just call it",
        )
    return value.obj


@EXPRESSIONS.on(ast.Await)
def _await(cx: Context, node: ast.Await) -> Value:
    return awaitable(cx, cx.evaluate(node.value)).run()


@FUNCTIONS.on(_language.yield_now)
def _yield_now(cx: Context) -> Value:
    span = cx.span

    def run() -> Value:
        cx.add(Await([], span))
        return NONE

    return Static(Awaitable(run))


def outline(cx: Context, name: str, run: Callable[[], Value]) -> tuple[TaskCode, ValueType]:
    """Compiles `run` as a task of its own. The variables that it reads become its parameters."""

    def build() -> ValueType:
        value = run()
        result = settled(type_of(value))
        end_task(cx, coerce(cx, value, result, "the result"))
        return result

    body, result = build_task_body(cx, build)
    return TaskCode(name, cx.span, inputs_of(body), body), result


def _as_one_child(cx: Context, call: Awaitable) -> tuple[Child, Callable[[], Value]]:
    if call.start is None:
        task, result = outline(cx, "<join>", call.run)
        call = child_call(cx, task, task.parameters, result)
    assert call.start is not None
    return call.start()


@FUNCTIONS.on(_language.join)
def _join(cx: Context, *values: Value) -> Value:
    calls, span = [awaitable(cx, value) for value in values], cx.span

    def run() -> Value:
        started = [_as_one_child(cx, call) for call in calls]
        if started:
            cx.add(Await([child for child, _ in started], span))
        return Tuple(tuple(value() for _, value in started))

    return Static(Awaitable(run))


def join_awaitables(cx: Context, bodies: Sequence[list[Stmt]], values: Sequence[Value]) -> Value:
    """As `join_values`, and lets a conditional expression choose between calls."""
    calls = [value.obj for value in values if isinstance(value, Static) and isinstance(value.obj, Awaitable)]
    if len(calls) < max(len(values), 2):
        return join_values(cx, bodies, values)
    chosen = Var("chosen", Type.U32)
    for index, body in enumerate(bodies):
        body.append(ir.copy(chosen, ir.u32(index)))

    def when_chosen(index: int, path: Path) -> None:
        choose(cx, cx.op(Op.EQ, chosen, index), path, lambda: None)

    clauses = [(functools.partial(when_chosen, index), call.run) for index, call in enumerate(calls[:-1])]
    return Static(Awaitable(lambda: first_of(cx, clauses, calls[-1].run)))
