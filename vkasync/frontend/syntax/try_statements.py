"""`try` and `raise`."""

from __future__ import annotations

import ast
import asyncio
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from vkasync.frontend import variables
from vkasync.frontend.branches import Path, choose, first_of
from vkasync.frontend.coerce import misuse, snapshot
from vkasync.frontend.concurrency.timeouts import clean_up
from vkasync.frontend.context import CALLABLES, STATEMENTS, Context
from vkasync.frontend.exception_facts import CANCELLATION, EVERYTHING, MOST_CLASSES, ExceptionFacts, Feature
from vkasync.frontend.exception_records import Caught, store, uses_in
from vkasync.frontend.exceptions import throwing, unwinding
from vkasync.frontend.exceptions.exception_fields import field_words
from vkasync.frontend.exceptions.faults import StoredException, abort, fail_with, fault_for, mask_for
from vkasync.frontend.regions import BY_SCOPE, Handled, Thrown
from vkasync.frontend.scope import own_nodes
from vkasync.frontend.syntax.expressions import evaluate_all
from vkasync.frontend.task_bodies import in_subgroup_task, require_meeting
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Scalar, Value, leaves
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Type
from vkasync.ir.tasks import HIDDEN, Fault


@STATEMENTS.on(ast.Try)
def _try(cx: Context, node: ast.Try) -> None:
    def body() -> None:
        if node.handlers:
            _catch(cx, node)
        else:
            cx.execute(node.body)

    if node.finalbody:
        if in_subgroup_task(cx):
            require_meeting(cx)
        _note_clean_up(cx)
        unwinding.always(
            cx, body, functools.partial(clean_up, cx, node.finalbody), may_jump=_may_jump(node.finalbody)
        )
    else:
        body()


def _note_clean_up(cx: Context) -> None:
    if not cx.span.is_privileged:
        cx.unit.exceptions.note(Feature.CLEANS_UP, Feature.CANCELS)


def _class_in(value: Value) -> type[BaseException] | None:
    cls = value.obj if isinstance(value, Static) else None
    return cls if isinstance(cls, type) and issubclass(cls, BaseException) else None


def _bits_of(cx: Context, classes: Value, node: ast.AST | None = None) -> int:
    bits = 0
    for value in leaves(classes):
        bits |= cx.unit.exceptions.bit_of(
            _class_in(value) or cx.refuse(*misuse(value, "an exception class"), node)
        )
    if bits >> MOST_CLASSES:
        message = f"one program can catch, test for or keep {MOST_CLASSES - 2} classes of exceptions at most"
        cx.refuse(message, "catch a base class, and tell its cases apart by an argument", node)
    return bits


def is_of_exception_class(cx: Context, error: StoredException, classes: Value) -> Value:
    thrown = Thrown(ir.u32(0), ir.u32(0), (error.status,))
    return Scalar(unwinding.matches(cx, thrown, _bits_of(cx, classes)))


def _classes_caught(cx: Context, handler: ast.ExceptHandler) -> int:
    bits = _bits_of(cx, cx.evaluate(handler.type), handler.type) if handler.type else EVERYTHING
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
        uses = uses_in(handler, returns_float=cx.scope.result in (Type.F32, Type.F64))
        variables.alias(cx, name, Static(Caught(status, classes, uses)))
    with unwinding.handling(cx, handled):
        if classes & CANCELLATION:
            clean_up(cx, handler.body, thrown)
        else:
            cx.execute(handler.body)
    if name and cx.scope.flow is not None:
        cx.scope.flow.pop(name, None)


def _may_jump(cleanup: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return | ast.Break | ast.Continue) for node in own_nodes(cleanup))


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


class _New(NamedTuple):
    """An exception that has not been stored."""

    cls: type[BaseException]
    arguments: tuple[Value, ...]
    keywords: tuple[str, ...]  # the names of the last arguments

    @property
    def make(self) -> Callable[..., BaseException]:
        return functools.partial(_construct, self.cls, self.keywords)


def _stored(cx: Context, new: _New) -> Value:
    if issubclass(new.cls, StopIteration):
        cx.unit.exceptions.note(Feature.STOPS_ITERATION)
    classes, fields = _bits_of(cx, Static(new.cls)), field_words(cx, *new)
    fault, details = fault_for(cx, new.make, new.arguments, fields)
    number = throwing.numbered(cx, replace(fault, span=HIDDEN))
    thrown = Thrown(number, ir.u32(mask_for(cx, new.cls, fields)), tuple(cx.to_words(details)))
    return Static(Caught(store(cx, thrown), classes))


@CALLABLES.on(BaseException)
def _call_class(
    cx: Context, cls: type[BaseException], values: list[Value], keywords: dict[str, Value]
) -> Value:
    return _stored(cx, _New(cls, (*values, *keywords.values()), tuple(keywords)))


def _exception_at(cx: Context, node: ast.expr) -> _New | StoredException:
    """A class that is called in place is not stored, since most exceptions never need to be."""
    if isinstance(node, ast.Call) and (cls := _class_in(cx.evaluate(node.func))):
        names = tuple(
            each.arg or cx.refuse("`**` is not supported", "name each argument") for each in node.keywords
        )
        values = evaluate_all(cx, [*node.args, *(each.value for each in node.keywords)])
        return _New(cls, tuple(snapshot(cx, each) for each in values), names)
    if cls := _class_in(value := cx.evaluate(node)):
        return _New(cls, (), ())
    if not (isinstance(value, Static) and isinstance(value.obj, StoredException)):
        cx.refuse(*misuse(value, "an exception class, or an exception that a task has made or caught"), node)
    return value.obj


def _cause_at(cx: Context, node: ast.expr) -> Value:
    if isinstance(node, ast.Constant) and node.value is None:
        return NONE
    cause = _exception_at(cx, node)
    return Static(cause) if isinstance(cause, StoredException) else _stored(cx, cause)


def _context(cx: Context) -> Value | None:
    """The exception that is being handled. Storing it takes an await, which lanes that have parted cannot do."""
    handled = cx.unwinding.here.handled
    if handled is None or handled.thrown == BY_SCOPE or (handled.status is None and in_subgroup_task(cx)):
        return None
    return Static(StoredException(handled.status or store(cx, handled.thrown)))


def _raise_again(cx: Context, thrown: Thrown) -> None:
    facts = cx.unit.exceptions
    if facts.has(Feature.STOPS_ITERATION):
        bit = _bits_of(cx, Static(StopIteration))
        if not facts.ask(ExceptionFacts.mask_of, StopIteration) & cx.unwinding.caught_in_frame():
            unwinding.throw_if(cx, unwinding.matches(cx, thrown, bit), lambda: abort(cx, StopIteration, []))
    unwinding.throw_any(cx, thrown)


@STATEMENTS.on(ast.Raise)
def _raise(cx: Context, node: ast.Raise) -> None:
    if node.exc is None:
        handled = cx.unwinding.here.handled or cx.refuse(
            "there is no exception being handled here", "write `raise SomeError(...)`"
        )
        return _raise_again(cx, handled.thrown)
    raised = _exception_at(cx, node.exc)
    related = {"__cause__": _cause_at(cx, node.cause)} if node.cause else {}
    if isinstance(raised, StoredException):
        make = functools.partial(_chained, _same, tuple(related))
        fault, details = fault_for(cx, make, [Static(raised), *related.values()])
        number = throwing.numbered(cx, fault if related else Fault(cx.span, (Type.U32,), None))
        return _raise_again(cx, Thrown(number, ir.u32(0), details))
    if (context := _context(cx)) is not None:
        related = {"__context__": context, **related}
    if issubclass(raised.cls, asyncio.CancelledError):
        cx.unit.exceptions.note(Feature.CANCELS, Feature.WATCHES_SCOPES)
    fields = functools.partial(field_words, cx, *raised)
    make = functools.partial(_chained, raised.make, tuple(related))
    fail_with(cx, raised.cls, make, [*raised.arguments, *related.values()], fields)
    throwing.end_path(cx)
