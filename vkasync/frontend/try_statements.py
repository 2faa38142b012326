"""`try` and `raise`."""

from __future__ import annotations

import ast
import asyncio
import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from vkasync.frontend import throwing, unwinding, variables
from vkasync.frontend.branches import Path, choose, first_of
from vkasync.frontend.coerce import misuse, snapshot
from vkasync.frontend.context import STATEMENTS, Context
from vkasync.frontend.exception_facts import CANCELLATION, EVERYTHING, MOST_CLASSES, Feature
from vkasync.frontend.exception_fields import field_words
from vkasync.frontend.exception_records import Caught, store, uses_of_args
from vkasync.frontend.expressions import evaluate_all
from vkasync.frontend.faults import StoredException, fail_with, fault_for
from vkasync.frontend.regions import BY_SCOPE, Handled, Thrown
from vkasync.frontend.scope import own_nodes
from vkasync.frontend.task_bodies import in_subgroup_task
from vkasync.frontend.types import NONE, Static
from vkasync.frontend.values import Value, leaves
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Type
from vkasync.ir.tasks import Fault


@STATEMENTS.on(ast.Try)
def _try(cx: Context, node: ast.Try) -> None:
    def body() -> None:
        if node.handlers:
            _catch(cx, node)
        else:
            cx.execute(node.body)

    if node.finalbody:
        _refuse_jumps(cx, node.finalbody)
        _note_clean_up(cx)
        unwinding.always(cx, body, lambda: cx.execute(node.finalbody))
    else:
        body()


def _note_clean_up(cx: Context) -> None:
    if not cx.span.is_privileged:
        cx.unit.exceptions.note(Feature.CLEANS_UP, Feature.CANCELS)


def _class_in(value: Value) -> type[BaseException] | None:
    cls = value.obj if isinstance(value, Static) else None
    return cls if isinstance(cls, type) and issubclass(cls, BaseException) else None


def _classes_caught(cx: Context, handler: ast.ExceptHandler) -> int:
    bits = 0 if handler.type else EVERYTHING
    for value in leaves(cx.evaluate(handler.type)) if handler.type else ():
        cls = _class_in(value) or cx.refuse(*misuse(value, "an exception class"), handler.type)
        bits |= cx.unit.exceptions.bit_of(cls)
    if bits >> MOST_CLASSES:
        message = f"the `except` clauses of one program can name {MOST_CLASSES - 2} classes at most"
        cx.refuse(message, "catch a base class, and tell its cases apart by an argument", handler)
    if bits & CANCELLATION:
        _note_clean_up(cx)
    return bits


def _catch(cx: Context, node: ast.Try) -> None:
    handlers = [(_classes_caught(cx, handler), handler) for handler in node.handlers]
    caught = functools.reduce(int.__or__, (classes for classes, _ in handlers))

    def body() -> None:
        with unwinding.delaying(cx, may_stop=True):
            cx.execute(node.body)

    def if_it_is(thrown: Thrown, classes: int, path: Path) -> None:
        choose(cx, unwinding.matches(cx, thrown, classes), path, lambda: None)

    def dispatch(thrown: Thrown, masks: list[int | None]) -> None:
        clauses: list[tuple[Callable[[Path], object], Path]] = []
        for classes, handler in handlers:
            if any(mask is None or mask & classes for mask in masks):
                path = functools.partial(_handle, cx, thrown, classes, handler)
                clauses.append((functools.partial(if_it_is, thrown, classes), path))
            masks = [mask for mask in masks if not (mask or EVERYTHING) & classes]
        if masks and cx.unwinding.catchable:
            first_of(cx, clauses, lambda: throwing.throw(cx, thrown))
        else:
            first_of(cx, clauses[:-1], clauses[-1][1])

    unwinding.protect(
        cx, body, on_exception=dispatch, on_success=lambda: cx.execute(node.orelse), catches=caught
    )


def _handle(cx: Context, thrown: Thrown, classes: int, handler: ast.ExceptHandler) -> None:
    handled, name = Handled(thrown), handler.name
    names = (
        each.id for statement in handler.body for each in ast.walk(statement) if isinstance(each, ast.Name)
    )
    if name and name in names:
        with cx.at(handler):
            handled.status = status = store(cx, thrown)
        variables.alias(cx, name, Static(Caught(status, classes, uses_of_args(handler.body))))
    with unwinding.handling(cx, handled), unwinding.shielded(cx) if classes & CANCELLATION else nullcontext():
        cx.execute(handler.body)
    if name and cx.scope.flow is not None:
        cx.scope.flow.pop(name, None)


def _refuse_jumps(cx: Context, cleanup: Sequence[ast.stmt]) -> None:
    nodes = list(own_nodes(cleanup))
    loops = (node for node in nodes if isinstance(node, ast.For | ast.AsyncFor | ast.While))
    in_loops = {inner for loop in loops for inner in own_nodes(loop.body)}
    for node in nodes:
        if isinstance(node, ast.Return) or (
            isinstance(node, ast.Break | ast.Continue) and node not in in_loops
        ):
            cx.refuse("a jump out of `finally` would swallow exceptions", "move it after the `try`", node)


def _construct(cls: type[BaseException], keywords: tuple[str, ...], *given: Any) -> BaseException:
    split = len(given) - len(keywords)
    return cls(*given[:split], **dict(zip(keywords, given[split:], strict=True)))


def _same(error: BaseException) -> BaseException:
    return error


def _chained(make: Callable[..., BaseException], attributes: tuple[str, ...], *given: Any) -> BaseException:
    """The last of what it is given are the values of those attributes."""
    split = len(given) - len(attributes)
    error = make(*given[:split])
    for name, value in zip(attributes, given[split:], strict=True):
        setattr(error, name, value)
    return error


class _New:
    """An exception that an expression in a `raise` makes."""

    def __init__(self, cx: Context, cls: type[BaseException], call: ast.Call | None) -> None:
        named = call.keywords if call else []
        self.keywords = tuple(
            each.arg or cx.refuse("`**` is not supported", "name each argument") for each in named
        )
        values = evaluate_all(cx, [*(call.args if call else ()), *(each.value for each in named)])
        self.cls, self.arguments = cls, tuple(snapshot(cx, each) for each in values)
        self.make = functools.partial(_construct, cls, self.keywords)


def _exception_at(cx: Context, node: ast.expr) -> _New | StoredException:
    call = node if isinstance(node, ast.Call) else None
    value = cx.evaluate(call.func if call else node)
    if cls := _class_in(value):
        return _New(cx, cls, call)
    if not (isinstance(value, Static) and isinstance(value.obj, StoredException) and call is None):
        cx.refuse(*misuse(value, "an exception class, or an exception that was caught"), node)
    return value.obj


def _cause_at(cx: Context, node: ast.expr) -> Value:
    if isinstance(node, ast.Constant) and node.value is None:
        return NONE
    if isinstance(cause := _exception_at(cx, node), StoredException):
        return Static(cause)
    fault, details = fault_for(cx, cause.make, cause.arguments)
    number = throwing.numbered(cx, Fault(throwing.HIDDEN, fault.details, fault.make, fault.statuses))
    return Static(StoredException(store(cx, Thrown(number, ir.u32(EVERYTHING), tuple(cx.to_words(details))))))


def _context(cx: Context) -> Value | None:
    """The exception that is being handled. Storing it takes an await, which lanes that have parted cannot do."""
    handled = cx.unwinding.here.handled
    if handled is None or handled.thrown == BY_SCOPE or (handled.status is None and in_subgroup_task(cx)):
        return None
    return Static(StoredException(handled.status or store(cx, handled.thrown)))


@STATEMENTS.on(ast.Raise)
def _raise(cx: Context, node: ast.Raise) -> None:
    if node.exc is None:
        handled = cx.unwinding.here.handled or cx.refuse(
            "there is no exception being handled here", "write `raise SomeError(...)`"
        )
        return unwinding.throw_any(cx, handled.thrown)
    raised = _exception_at(cx, node.exc)
    related = {"__cause__": _cause_at(cx, node.cause)} if node.cause else {}
    if isinstance(raised, StoredException):
        make = functools.partial(_chained, _same, tuple(related))
        fault, details = fault_for(cx, make, [Static(raised), *related.values()])
        number = throwing.numbered(cx, fault if related else Fault(cx.span, (Type.U32,), None))
        return unwinding.throw_any(cx, Thrown(number, ir.u32(0), details))
    if (context := _context(cx)) is not None:
        related = {"__context__": context, **related}
    if issubclass(raised.cls, asyncio.CancelledError):
        cx.unit.exceptions.note(Feature.CANCELS, Feature.WATCHES_SCOPES)
    fields = functools.partial(field_words, cx, raised.cls, raised.arguments, raised.keywords)
    make = functools.partial(_chained, raised.make, tuple(related))
    fail_with(cx, raised.cls, make, [*raised.arguments, *related.values()], fields)
    throwing.end_path(cx)
