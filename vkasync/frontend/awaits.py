"""`await`, `va.join` and `va.yield_now`."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from vkasync.frontend.branches import Path, choose, first_of, join_values
from vkasync.frontend.coerce import coerce, operand
from vkasync.frontend.context import EXPRESSIONS, FUNCTIONS, Context, Unreachable
from vkasync.frontend.exception_facts import Feature
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.exceptions.throwing import may_fail, pass_on
from vkasync.frontend.optionals import present
from vkasync.frontend.references import require_object
from vkasync.frontend.regions import Unwinding
from vkasync.frontend.task_bodies import build_task_body, end_task
from vkasync.frontend.type_system.types import NONE, Static, ValueType, settled
from vkasync.frontend.type_system.values import (
    Array,
    Reference,
    Scalar,
    Site,
    Tuple,
    Value,
    assemble,
    boolean,
    map_leaves,
    type_of,
    variables_for,
)
from vkasync.ir import nodes as ir
from vkasync.ir.liveness import inputs_of
from vkasync.ir.nodes import Op, Operand, Span, Stmt, Type, Var
from vkasync.ir.tasks import HIDDEN, Await, Child, StatusCheck, TaskCode
from vkasync.lang import functions, sync


@dataclass(frozen=True)
class Case:
    """An operation on a port, which may block."""

    kind: str  # a name in the runtime's `Kind`
    port: Operand
    awaited: str  # for a deadlock report
    gives: ValueType = NONE
    read: Callable[[Operand], Value] = lambda node: NONE  # its value, once that node has won
    item: Tuple = Tuple(())  # the words to send  # noqa: RUF009
    may_close: bool = False


@dataclass(frozen=True)
class Awaitable:
    """Something whose arguments have been evaluated, and which `run` awaits at the present point.

    What it calls is compiled only then, because that point decides what can be caught and cancelled.
    """

    run: Callable[[], Value]
    # Set where one child does the job: gives that child, and the way from its result to the value.
    start: Callable[[], tuple[Child, Callable[[], Value]]] | None = None
    case: Case | None = None  # set where `va.select` can do it without a task
    is_inlined: bool = False  # `run` puts the callee's code here, and only `start` makes a task of it
    before_spawn: Callable[[], None] = lambda: None  # refuses a call that must not outlive this statement
    described = "a call that has not been awaited"
    remedy = "put `await` before it, or pass it directly to va.join, va.select or a group's spawn"
    single_use = True


class Callee(NamedTuple):
    task: TaskCode
    arguments: Sequence[Operand]
    result: ValueType


def child_call(
    cx: Context,
    prepare: Callable[[], Callee],
    finish: Callable[[Value], Value] = lambda value: value,
    lent: Collection[Site] | None = None,
    *,
    forks: bool = False,
) -> Awaitable:
    """`lent` are the local arrays that the child can see, and so give back; by default all.

    A child that `forks` is a range task, whose items cancel one another when one fails.
    """
    span = cx.span

    def from_any_local(leaf: Value) -> Value:
        if not isinstance(leaf, Array):
            return leaf
        sites = cx.heap_sites() if lent is None else lent
        return replace(leaf, sites=frozenset(site for site in sites if site.element == leaf.element))

    def start() -> tuple[Child, Callable[[], Value]]:
        with cx.located(span):
            task, arguments, result = prepare()
        status, results = [Var("status", Type.U32)] * task.has_status, variables_for(result, task.name)
        value = map_leaves(assemble(result, iter(results)), from_any_local)
        return Child(task, tuple(arguments), (*status, *results)), lambda: finish(value)

    def run() -> Value:
        with _scope_for_siblings(cx, is_wanted=forks) as scope:
            child, value = start()
        _suspend(cx, [child], span, scope)
        return value()

    # As one child of a join, a range shares the join's scope, unless clean-up code could tell.
    is_apart = forks and cx.unit.exceptions.has(Feature.WAITS_IN_CLEAN_UP)
    return Awaitable(run, None if is_apart else start)


@contextmanager
def _scope_for_siblings(cx: Context, *, is_wanted: bool) -> Iterator[Var | None]:
    """Children that are started inside cancel one another when one fails. Gives the scope, if that takes a new one."""
    can_share = cx.unwinding.here.fails_fast and not cx.unit.exceptions.has(Feature.WAITS_IN_CLEAN_UP)
    if not is_wanted or can_share or not may_fail(cx):
        yield None
        return
    with cx.unwinding.within(cx.unwinding.in_scope(scope := Var("scope", Type.U32))):
        yield scope


def open_scope(cx: Context) -> tuple[Operand, Callable[[], object]]:
    """A cancel scope within the present one. Also gives what must be compiled where it ends."""
    facts, scopes, outer = cx.unit.exceptions, cx.unit.runtime.sync.scopes, cx.unwinding.cancel_scope
    cx.unit.note_block(scopes.WORDS)
    if outer is not None:
        facts.note(Feature.WATCHES_SCOPES)
    if not facts.has(Feature.WATCHES_SCOPES):
        flag = runtime_word(cx, scopes.create)
        return flag, lambda: call_runtime(cx, scopes.free, flag, boolean(False))
    cx.unit.note_block(cx.unit.runtime.sync.ports.BRANCH_WORDS)
    is_nested = boolean(outer is not None)
    scope = runtime_word(cx, scopes.open_watched, outer or 0, is_nested)
    return scope, lambda: call_runtime(cx, scopes.close_watched, scope, is_nested)


def run_as_task(cx: Context, call: Awaitable) -> Value:
    """Awaits the call so that its storage is freed by the time this returns."""
    if not (call.is_inlined and call.start):
        return call.run()
    child, value = call.start()
    _suspend(cx, [child], cx.span, None)
    return value()


def status_check(cx: Context) -> AbstractContextManager[None]:
    cx.add(check := StatusCheck())
    return cx.into(check.body)


def _suspend(cx: Context, children: list[Child], span: Span, scope: Var | None) -> None:
    statement = Await(children, span)
    statuses: list[Operand] = [child.results[0] for child in children if child.task.has_status]
    if not statuses:
        cx.add(statement)
        return
    with status_check(cx):
        unwinding.checkpoint(cx)
    opened, close = open_scope(cx) if scope else (None, lambda: None)
    cx.out += [ir.copy(scope, opened), statement] if scope and opened else [statement]
    close()
    # A failure's status is greater than that of the siblings that it has cancelled.
    worst = functools.reduce(lambda a, b: cx.op(Op.MAX, a, b), statuses)
    # A range's own frame shows this function.
    is_range = len(children) == 1 and children[0].task.combine is not None
    with status_check(cx):
        unwinding.throw_if(
            cx, cx.op(Op.NE, worst, 0), lambda: pass_on(cx, worst, HIDDEN if is_range else span)
        )


def call_runtime(cx: Context, function: object, *arguments: Value | Operand | int) -> Value:
    """Calls a function of the scheduler's, and awaits it if it is async. Nothing cancels or leaves it."""
    operands = (ir.u32(each) if isinstance(each, int) else each for each in arguments)
    value = cx.call(function, *(Scalar(each) if isinstance(each, Operand) else each for each in operands))
    return value.obj.run() if isinstance(value, Static) and isinstance(value.obj, Awaitable) else value


def runtime_word(cx: Context, function: object, *arguments: Value | Operand | int) -> Operand:
    return operand(cx, call_runtime(cx, function, *arguments))


def can_await(value: Value) -> bool:
    if isinstance(value, Reference):
        return value.type.cls is sync.Handle
    return isinstance(value, Static) and isinstance(value.obj, Awaitable)


def awaitable(cx: Context, value: Value) -> Awaitable:
    if isinstance(value := present(cx, value), Reference) and value.type.cls is sync.Handle:
        require_object(cx, value)
        value = cx.call(sync.Handle.__await__, value)
    if not (isinstance(value, Static) and isinstance(value.obj, Awaitable)):
        remedy = (
            "write the call of an `async def` itself, with no `await` inside va.join; "
            "a value or a plain function needs neither"
        )
        if isinstance(value, Static) and hasattr(value.obj, "_function"):
            remedy = "call the task"
        elif isinstance(value, Reference):
            remedy = value.type.usage
        elif value == NONE:
            remedy = "leave out `await`: plain functions, set(), close(), release() and cancel() need none"
        cx.refuse(f"expected a call of a task, but this is {type_of(value)}", remedy)
    return value.obj


@EXPRESSIONS.on(ast.Await)
def _await(cx: Context, node: ast.Await) -> Value:
    return awaitable(cx, cx.evaluate(node.value)).run()


@FUNCTIONS.on(functions.yield_now)
def _yield_now(cx: Context) -> Value:
    span = cx.span

    def run() -> Value:
        cx.add(Await([], span))
        unwinding.checkpoint(cx)
        return NONE

    return Static(Awaitable(run))


def outline(
    cx: Context, name: str, run: Callable[[], Value], within: Callable[[], Unwinding] | None = None
) -> tuple[TaskCode, ValueType]:
    """Compiles `run` as a task of its own. The variables that it reads become its parameters."""

    def build() -> tuple[ValueType, bool]:
        result: ValueType = NONE
        with contextlib.suppress(Unreachable):
            value = run()
            result = settled(type_of(value))
            end_task(cx, coerce(cx, value, result, "the result"))
        return result, bool(cx.unwinding.inherited)

    body, (result, has_status) = build_task_body(cx, build, within)
    return TaskCode(name, cx.span, inputs_of(body), body, has_status=has_status), result


def _as_one_child(cx: Context, call: Awaitable) -> tuple[Child, Callable[[], Value]]:
    if call.start is None:
        task, result = outline(cx, "<join>", call.run)
        call = child_call(cx, lambda: Callee(task, task.parameters, result))
    assert call.start is not None
    return call.start()


@FUNCTIONS.on(functions.join)
def _join(cx: Context, *values: Value) -> Value:
    calls, span = [awaitable(cx, value) for value in values], cx.span

    def run() -> Value:
        with _scope_for_siblings(cx, is_wanted=len(calls) > 1) as scope:
            started = [_as_one_child(cx, call) for call in calls]
        if started:
            _suspend(cx, [child for child, _ in started], span, scope)
        return Tuple(tuple(value() for _, value in started))

    return Static(Awaitable(run, before_spawn=_checks_of(calls)))


def _checks_of(calls: Sequence[Awaitable]) -> Callable[[], None]:
    def check_each() -> None:
        for call in calls:
            call.before_spawn()

    return check_each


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
    return Static(Awaitable(lambda: first_of(cx, clauses, calls[-1].run), before_spawn=_checks_of(calls)))
