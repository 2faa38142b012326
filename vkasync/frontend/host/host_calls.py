"""Calls of `@va.host` functions, and the messages by which they, `print` and host channels reach the host."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vkasync.frontend import reads
from vkasync.frontend.awaits import Callee, awaitable, call_runtime, child_call, outline, runtime_word
from vkasync.frontend.captures import from_host
from vkasync.frontend.coerce import coerce
from vkasync.frontend.concurrency.waits import as_words
from vkasync.frontend.context import CALLABLES, Context
from vkasync.frontend.exception_facts import EVERYTHING, HAS_FIELDS, ExceptionFacts
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.exceptions.exception_fields import Slot, slots_of
from vkasync.frontend.exceptions.faults import while_healthy
from vkasync.frontend.exceptions.throwing import give_up, may_fail, numbered
from vkasync.frontend.memory.local_arrays import take_block
from vkasync.frontend.regions import Thrown, Unwinding
from vkasync.frontend.task_bodies import require_addresses
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.annotations import namespace_of
from vkasync.frontend.type_system.container_types import ContainerType
from vkasync.frontend.type_system.types import (
    NONE,
    ArrayType,
    OpaqueType,
    ReferenceType,
    Static,
    TupleType,
    ValueType,
    parts_of,
)
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, arrays_in, assemble, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.ir.tasks import HIDDEN, Escape, Fault
from vkasync.lang import functions, sync
from vkasync.lang.host import HostFunction


def raised_on_host(numbers: list[Any]) -> BaseException:
    """Marks the fault of a host function. The host knows the exception by the key in its last detail."""
    raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Site:
    """A place that sends messages. Its topic follows from its position in `Unit.host_sites`."""

    awaits_reply = False


@dataclass(frozen=True, eq=False)
class CallSite(Site):
    function: HostFunction[..., Any]
    parameters: TupleType  # in the order of its signature
    result: ValueType
    caught: tuple[type[BaseException], ...] = ()  # the program's; see `exception_facts`
    slots: tuple[Slot, ...] = ()
    awaits_reply = True

    def failure_reply(self, key: int, error: BaseException) -> list[int]:
        """The words that tell the task what the function has raised: the key, the mask and the fields."""
        mask = sum(1 << bit for bit, cls in enumerate(self.caught) if isinstance(error, cls))
        fields = [word for slot in self.slots for word in slot.words_for(error)]
        return [key, mask | (HAS_FIELDS if fields else 0), *fields] if self.caught else [key]


def _topic(cx: Context, site: Site) -> int:
    cx.unit.host_sites.append(site)
    return int(cx.unit.runtime.host_layout.Topic.FIRST_SITE) + len(cx.unit.host_sites) - 1


def tell(cx: Context, site: Site, values: Sequence[Operand]) -> None:
    """For a lane task. It sends nothing after a failed check."""
    topic, words = _topic(cx, site), as_words(cx, values)
    with while_healthy(cx):
        call_runtime(cx, cx.unit.runtime.host_calls.tell, topic, 0, words)


def isolated(cx: Context, run: Callable[[], Value], scope: Operand | None = None) -> Value:
    """A child that gives nothing and raises nothing, whatever its parent catches. Only `scope` cancels it."""
    task, _ = outline(cx, "<host>", run, lambda: Unwinding(0, scope))
    return Static(child_call(cx, lambda: Callee(task, task.parameters, NONE)))


def ask(cx: Context, site: Site, values: Sequence[Operand], reply_words: int) -> Operand:
    """Waits for the host's reply, and gives the record that holds it. If it is cancelled, so is the host's part."""
    record = take_block(cx, ("reply", reply_words), cx.unit.runtime.granule + reply_words)
    scope, span = cx.unwinding.cancel_scope, cx.span
    call_runtime(cx, cx.unit.runtime.host_calls.ask, _topic(cx, site), record, as_words(cx, values))
    if scope is None:
        call_runtime(cx, cx.unit.runtime.host_calls.await_reply, record)
        return record
    with unwinding.shielded(cx), cx.located(span):
        replied = cx.call(sync.Event)
        calls = cx.unit.runtime.host_calls
        waiting = isolated(cx, lambda: call_runtime(cx, calls.announce_reply, record, replied))
        watching = isolated(cx, lambda: call_runtime(cx, calls.pass_on_cancellation, record, replied), scope)
        awaitable(cx, cx.call(functions.join, waiting, watching)).run()
    return record


def from_reply(cx: Context, kind: ValueType, record: Operand, offset: Operand) -> Value:
    parts, start = parts_of(kind), Tuple((Scalar(record), Scalar(offset)))
    words = iter(
        [
            runtime_word(cx, cx.unit.runtime.host_calls.reply_word, start, index)
            for index in range(word_count(parts))
        ]
    )
    return assemble(kind, (cx.from_words(part, words) for part in parts))


def holds(kind: ValueType, *classes: type) -> bool:
    items = kind.items if isinstance(kind, TupleType) else kind.fields if isinstance(kind, OpaqueType) else ()
    return isinstance(kind, classes) or any(holds(item, *classes) for item in items)


def _declared(cx: Context, function: HostFunction[..., Any], what: str, annotation: object) -> ValueType:
    name, inner = function._function.__name__, inspect.unwrap(function._function)
    if annotation is inspect.Parameter.empty:
        cx.refuse(
            f"{what} of the host function `{name}` has no type", "annotate it, as in `x: int` or `-> None`"
        )
    try:
        kind = hints.resolve(annotation, inner, namespace_of(inner, names=function._namespace), cx.float_type)
    except hints.BadAnnotation as error:
        cx.refuse(f"{what} of the host function `{name}`: {error}", error.remedy)
    if holds(kind, ContainerType):
        cx.refuse(f"{what} of the host function `{name}` is a {kind}", "pass an array from va.alloc")
    if holds(kind, ReferenceType):
        cx.refuse(
            f"{what} of the host function `{name}` is a {kind}", "for a stream of values, use ex.channel(...)"
        )
    return kind


def _site_of(cx: Context, function: HostFunction[..., Any]) -> CallSite:
    reads.note_function(inspect.unwrap(function._function))
    name, signature = function._function.__name__, function._signature
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in signature.parameters.values()):
        cx.refuse(
            f"the host function `{name}` must take a fixed number of arguments", "name each, or pass a tuple"
        )
    kinds = [
        _declared(cx, function, f"`{each.name}`", each.annotation) for each in signature.parameters.values()
    ]
    result = _declared(cx, function, "the result", signature.return_annotation)
    most = cx.unit.runtime.host_layout.MOST_REPLY_WORDS
    if holds(result, ArrayType) or word_count(parts_of(result)) >= most:
        cx.refuse(
            f"the host function `{name}` can return no array or string, and at most {4 * (most - 1)} bytes",
            "pass it an array to fill",
        )
    return CallSite(function, TupleType(tuple(kinds)), result)


def _caught(facts: ExceptionFacts) -> tuple[type[BaseException], ...]:
    return tuple(facts.caught)


@CALLABLES.on(HostFunction)
def _call_host(
    cx: Context, function: HostFunction[..., Any], values: list[Value], keywords: dict[str, Value]
) -> Value:
    site, name = _site_of(cx, function), function._function.__name__
    try:
        given = function._signature.bind(*values, **keywords).arguments
    except TypeError as error:
        cx.refuse(f"`{name}`: {error}", "check the call")
    arguments = [
        coerce(cx, given[key] if key in given else from_host(cx, each.default), kind, f"`{key}` of `{name}`")
        for (key, each), kind in zip(
            function._signature.parameters.items(), site.parameters.items, strict=True
        )
    ]
    require_addresses(arguments)
    # This marks the arrays as written. It does not keep them alive, as they are lent only until the reply.
    cx.add(Escape(tuple(array.high for value in arguments for array in arrays_in(value))))
    parts = [part for value in arguments for part in operands_of(value)]

    def call() -> Value:
        facts = cx.unit.exceptions
        here = replace(site, caught=facts.ask(_caught), slots=facts.ask(slots_of)) if may_fail(cx) else site
        failure_words = len(here.failure_reply(0, Exception()))
        record = ask(cx, here, parts, max(1 + word_count(parts_of(site.result)), failure_words))

        def reply(start: int, stop: int) -> list[Operand]:
            return operands_of(from_reply(cx, TupleType((Type.U32,) * (stop - start)), record, ir.u32(start)))

        def fail() -> None:
            mask, *fields = reply(1, failure_words) or [ir.u32(EVERYTHING)]
            fault = Fault(HIDDEN, (Type.U32,) * (len(fields) + 1), raised_on_host)
            thrown = Thrown(numbered(cx, fault), mask, (*fields, key))
            (unwinding.throw_any if here.caught else give_up)(cx, thrown)

        (key,) = reply(0, 1)
        unwinding.throw_if(cx, cx.op(Op.NE, key, 0), fail)
        unwinding.checkpoint(cx)
        return from_reply(cx, site.result, record, ir.u32(1))

    def prepare() -> Callee:
        task, _ = outline(cx, "<host>", call)
        return Callee(task, task.parameters, site.result)

    return Static(child_call(cx, prepare))
