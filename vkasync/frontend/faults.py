"""`raise`, and the checks that the compiler adds."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from vkasync.frontend import intrinsics
from vkasync.frontend.coerce import snapshot, truth
from vkasync.frontend.context import EXPRESSIONS, FUNCTIONS, Context, Unreachable
from vkasync.frontend.types import NONE, Static
from vkasync.frontend.values import Array, Literal, Member, Reference, Scalar, Tuple, Value, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.ir.tasks import HEALTHY, Fail, Fault, Return

_CONVERSIONS: dict[int, Callable[[object], object]] = {-1: lambda v: v, 114: repr, 115: str, 97: ascii}


@dataclass(frozen=True)
class Text:
    """An f-string, which the host formats: (value, conversion, format spec) for each piece."""

    pieces: tuple[tuple[Value, int, Value], ...]
    described = "an f-string"
    remedy = "write it directly in `print`, `raise` or `assert`"
    single_use = True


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


def details_of(cx: Context, value: Value, refusal: str = "an exception cannot hold") -> list[Operand]:
    """The numbers from which `on_host` can make the value."""
    match value:
        case Static(Text(pieces)):
            return [
                part for shown, _, spec in pieces for part in details_of(cx, Tuple((shown, spec)), refusal)
            ]
        case Tuple():
            return [part for item in value.items for part in details_of(cx, item, refusal)]
        case Reference():
            cx.refuse(f"{refusal} a {value.type}", "give a number that tells which it is")
        case Array():
            cx.refuse(f"{refusal} an array", "give one of its elements, or its length")
    return operands_of(value)


def on_host(value: Value, numbers: Iterator[Any]) -> Any:
    match value:
        case Static(Text(pieces)):
            return "".join(
                format(_CONVERSIONS[conversion](on_host(shown, numbers)), on_host(spec, numbers))
                for shown, conversion, spec in pieces
            )
        case Tuple():
            items = [on_host(item, numbers) for item in value.items]
            return value.cls(*items) if value.cls else tuple(items)
        case Scalar():
            return bool(next(numbers)) if value.type is Type.BOOL else next(numbers)
        case Literal():
            return value.options[0 if value.selector is None else next(numbers)]
        case Member():
            return list(value.cls)[next(numbers)]
    assert isinstance(value, Static)
    return value.obj


def _exception(make: Callable[..., BaseException], arguments: Tuple, numbers: list[Any]) -> BaseException:
    return make(*on_host(arguments, iter(numbers)))


def _formatted(error: type[Exception], message: str, *numbers: object) -> Exception:
    return error(message.format(*numbers))


def fail(cx: Context, make: Callable[..., BaseException], arguments: Sequence[Value]) -> None:
    """Records a fault, for which the host raises `make(*arguments)`.

    A program is cached only if `pickle` can store `make`, so that should be no lambda.
    """
    everything = Tuple(tuple(arguments))
    details = tuple(details_of(cx, everything))
    kinds = tuple(detail.type for detail in details)
    cx.add(Fail(Fault(cx.span, kinds, partial(_exception, make, everything)), details))


def check(
    cx: Context, ok: Operand, error: type[Exception], message: str, *shown: Operand, always: bool = False
) -> None:
    """Fails unless `ok`, with `shown` formatted into the message. `checks=False` drops it unless `always`."""
    if cx.checks or always:
        with cx.when(cx.op(Op.NOT, ok)):
            fail(cx, partial(_formatted, error, message), [Scalar(each) for each in shown])


def while_healthy(cx: Context) -> AbstractContextManager[None]:
    return cx.when(HEALTHY if cx.in_task else ir.TRUE)


@FUNCTIONS.on(intrinsics.require)
def _require(cx: Context, condition: Value, error: Any, message: Any) -> Value:
    check(cx, truth(cx, condition), error.obj, message.obj)
    return NONE


def abort(cx: Context, make: Callable[..., BaseException], arguments: Sequence[Value]) -> None:
    fail(cx, make, arguments)
    cx.add(Return(()))
    raise Unreachable
