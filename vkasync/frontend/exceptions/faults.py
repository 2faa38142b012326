"""New exceptions, and the checks that the compiler adds."""

from __future__ import annotations

import ast
import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from vkasync.frontend import intrinsics
from vkasync.frontend.coerce import snapshot, truth
from vkasync.frontend.context import EXPRESSIONS, FUNCTIONS, Context
from vkasync.frontend.exception_facts import HAS_FIELDS, ExceptionFacts, Feature
from vkasync.frontend.exceptions import throwing
from vkasync.frontend.exceptions.exception_fields import field_words
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.types import NONE, STR, Static, TextType, member_or_number
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Member,
    Opaque,
    Reference,
    Scalar,
    Tile,
    Tuple,
    Value,
    leaves,
    operands_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.ir.tasks import HEALTHY, Fail, Fault
from vkasync.lang import structs

_CONVERSIONS: dict[int, Callable[[object], object]] = {-1: lambda v: v, 114: repr, 115: str, 97: ascii}


@dataclass(frozen=True)
class Text:
    """An f-string, which the host formats: (value, conversion, format spec) for each piece."""

    pieces: tuple[tuple[Value, int, Value], ...]
    described = "an f-string"
    remedy = "write it directly in `print`, `raise` or `assert`"
    single_use = True


@dataclass(frozen=True, eq=False)
class StoredException:
    """What `except ... as` binds."""

    status: Operand
    described = "an exception"
    remedy = "raise it, or read the numbers in its `args` or attributes"


@EXPRESSIONS.on(ast.JoinedStr)
def _f_string(cx: Context, node: ast.JoinedStr) -> Value:
    pieces = []
    for piece in node.values:
        field = piece if isinstance(piece, ast.FormattedValue) else ast.FormattedValue(piece, -1, None)
        value = snapshot(cx, cx.evaluate(field.value))
        pieces.append(
            (value, field.conversion, cx.evaluate(field.format_spec) if field.format_spec else Static(""))
        )
    return Static(Text(tuple(pieces)))


def to_be_read(value: Value, start: int = 0) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Where the stored exceptions are among the value's details, and where the strings are. The host reads both."""
    statuses, strings = [], []
    for leaf in _shown_leaves(value):
        if isinstance(leaf, Static) and isinstance(leaf.obj, StoredException):
            statuses.append(start)
            start += 1
        elif isinstance(leaf, Opaque):
            strings.append(start)
        start += len(operands_of(leaf))
    return tuple(statuses), tuple(strings)


def _shown_leaves(value: Value) -> Iterator[Value]:
    for leaf in leaves(value):
        if isinstance(leaf, Static) and isinstance(leaf.obj, Text):
            for shown, _, spec in leaf.obj.pieces:
                yield from _shown_leaves(Tuple((shown, spec)))
        else:
            yield leaf


def details_of(cx: Context, value: Value, refusal: str) -> list[Operand]:
    """The numbers from which `on_host` can make the value."""
    match value:
        case Static(StoredException(status)):
            return [status]
        case Static(Text(pieces)):
            return [
                part for shown, _, spec in pieces for part in details_of(cx, Tuple((shown, spec)), refusal)
            ]
        case Tuple():
            return [part for item in value.items for part in details_of(cx, item, refusal)]
        case Reference() if is_container(value):
            cx.refuse(f"{refusal} a {value.type}", "give one of its items, or its length")
        case Reference():
            cx.refuse(f"{refusal} a {value.type}", "give a number that tells which it is")
        case Tile():
            cx.refuse(
                f"{refusal} a tile", "give its .sum() or .max(), or store it in an array and give an element"
            )
        case Array() | Opaque() if not isinstance(value.type, TextType):
            cx.refuse(f"{refusal} an array", "give one of its elements, or its length")
    return operands_of(value)


def on_host(value: Value, numbers: Iterator[Any]) -> Any:
    match value:
        case Static(StoredException()):
            return next(numbers)
        case Static(Text(pieces)):
            return "".join(
                format(_CONVERSIONS[conversion](on_host(shown, numbers)), on_host(spec, numbers))
                for shown, conversion, spec in pieces
            )
        case Tuple():
            items = [on_host(item, numbers) for item in value.items]
            return structs.make(value.cls, items)
        case Scalar() if value.cls:
            return member_or_number(value.cls, next(numbers))
        case Scalar():
            return bool(next(numbers)) if value.type is Type.BOOL else next(numbers)
        case Literal():
            option = value.options[0 if value.selector is None else next(numbers)]
            if value.cls:
                return member_or_number(value.cls, int(option))
            return float(option) if isinstance(option, float) else option  # it may be a `Varying`
        case Opaque():
            # The host has put its bytes in the first part.
            data, _, _ = (
                next(numbers),
                next(numbers),
                next(numbers),
            )
            return data.decode(errors="replace") if value.type == STR else data
        case Member():
            return list(value.cls)[next(numbers)]
    assert isinstance(value, Static)
    return value.obj


def _exception(make: Callable[..., BaseException], arguments: Tuple, skipped: int, numbers: list[Any]) -> Any:
    return make(*on_host(arguments, iter(numbers[skipped:])))


def _formatted(error: type[Exception], message: str, *numbers: object) -> Exception:
    return error(message.format(*numbers))


def fault_for(
    cx: Context, make: Callable[..., BaseException], arguments: Sequence[Value], first: Sequence[Operand] = ()
) -> tuple[Fault, tuple[Operand, ...]]:
    """A fault for which the host raises `make(*arguments)`, and its details, which start with `first`.

    A program is cached only if `pickle` can store `make`, so that should be no lambda.
    """
    everything = Tuple(tuple(arguments))
    details = (*first, *details_of(cx, everything, "an exception cannot hold"))
    kinds, make = tuple(each.type for each in details), partial(_exception, make, everything, len(first))
    return Fault(cx.span, kinds, make, *to_be_read(everything, len(first))), details


def fail(cx: Context, cls: type[BaseException], arguments: Sequence[Value]) -> None:
    """Raises `cls(*arguments)`. The task may run on, harmlessly."""
    fail_with(cx, cls, cls, arguments, partial(field_words, cx, cls, tuple(arguments), ()))


def fail_with(
    cx: Context,
    cls: type[BaseException],
    make: Callable[..., BaseException],
    arguments: Sequence[Value],
    build_fields: Callable[[], Sequence[Operand]] = tuple,
) -> None:
    """Raises `make(*arguments)`, which is of that class."""
    facts = cx.unit.exceptions
    if issubclass(cls, StopIteration):
        facts.note(Feature.STOPS_ITERATION)
        if not facts.ask(ExceptionFacts.mask_of, cls) & cx.unwinding.caught_in_frame():
            return _fail_for_stop(cx, make, arguments)
    if not facts.mask_of(cls) & cx.unwinding.catchable:
        cx.add(Fail(*fault_for(cx, make, arguments)))
        return
    fields = build_fields()
    fault, details = fault_for(cx, make, arguments, fields)
    throwing.start(cx, fault, mask_for(cx, cls, fields), details)


def _fail_for_stop(cx: Context, make: Callable[..., BaseException], arguments: Sequence[Value]) -> None:
    """As in Python, a `StopIteration` that leaves a generator or a coroutine becomes a `RuntimeError`."""
    if (frame := cx.unwinding.frame[0]) in ("map", "filter"):
        cx.refuse(
            f"in Python, a StopIteration from here would silently end `{frame}`",
            "give `next` a default, or write a generator expression",
        )
    if cx.unit.exceptions.ask(ExceptionFacts.mask_of, RuntimeError) & cx.unwinding.caught_in_frame():
        cx.refuse(
            "a handler of RuntimeError around this would take its StopIteration for one",
            "catch StopIteration too, or give `next` a default",
        )
    message = f"{frame} raised StopIteration"
    fields = partial(field_words, cx, RuntimeError, (Static(message),), ())
    fail_with(cx, RuntimeError, partial(_caused_by, message, make), arguments, fields)


def _caused_by(message: str, make: Callable[..., BaseException], *arguments: object) -> BaseException:
    error = RuntimeError(message)
    error.__cause__ = make(*arguments)
    return error


def mask_for(cx: Context, cls: type[BaseException], fields: Sequence[Operand]) -> int:
    facts = cx.unit.exceptions
    if issubclass(cls, asyncio.CancelledError):
        facts.note(Feature.RAISES_CANCELLATION)
    return facts.ask(ExceptionFacts.mask_of, cls) | (HAS_FIELDS if fields else 0)


def check(
    cx: Context, ok: Operand, error: type[Exception], message: str, *shown: Operand, always: bool = False
) -> None:
    """Fails unless `ok`, with `shown` formatted into the message. `checks=False` drops it unless `always`."""
    if (cx.checks or always) and ok != ir.TRUE:
        with cx.when(cx.op(Op.NOT, ok)):
            fail_with(cx, error, partial(_formatted, error, message), [Scalar(each) for each in shown])


def while_healthy(cx: Context) -> AbstractContextManager[None]:
    return cx.when(HEALTHY if cx.in_task else ir.TRUE)


@FUNCTIONS.on(intrinsics.require)
def _require(cx: Context, condition: Value, error: Any, message: Any) -> Value:
    check(cx, truth(cx, condition), error.obj, message.obj)
    return NONE


def abort(cx: Context, cls: type[BaseException], arguments: Sequence[Value]) -> NoReturn:
    fail(cx, cls, arguments)
    throwing.end_path(cx)
