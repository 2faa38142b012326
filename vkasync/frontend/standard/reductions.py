"""The built-ins that go through all the items of an iterable, in one task."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import CALLABLES, FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import abort
from vkasync.frontend.iteration import Iteration, Stream, all_items, iterate
from vkasync.frontend.library import sequences
from vkasync.frontend.numeric.comparisons import compare, is_better
from vkasync.frontend.numeric.operators import binary
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, boolean, literal, operands_of
from vkasync.ir.nodes import Op


class _Step:
    """What the library calls back. It is compiled as the user's code is, at the place of the built-in's call."""

    def __init__(self, cx: Context, build: Callable[..., Value]) -> None:
        self.span, self.build = cx.span, build


@CALLABLES.on(_Step)
def _take_step(cx: Context, step: _Step, values: list[Value], keywords: object) -> Value:
    with cx.located(step.span):
        return step.build(*values)


def _step(cx: Context, build: Callable[..., Value]) -> Value:
    return Static(_Step(cx, build))


def _items(cx: Context, value: Value) -> Value:
    """Refuses what is no iterable here, and not in the library."""
    return (
        value if isinstance(value, Static) and isinstance(value.obj, Stream) else Static(iterate(cx, value))
    )


def _fold(cx: Context, op: type[ast.operator], items: Value, start: Value) -> Value:
    combine = functools.partial(binary, cx, op)
    if isinstance(items, Tuple):  # literals stay exact
        return functools.reduce(combine, all_items(cx, items).items, start)
    return cx.call(sequences.folded, _step(cx, combine), _items(cx, items), start)


@FUNCTIONS.on(sum)
def _sum(cx: Context, items: Value, /, start: Value | None = None) -> Value:
    return _fold(cx, ast.Add, items, start or literal(0))


@FUNCTIONS.on(math.prod)
def _prod(cx: Context, items: Value, /, *, start: Value | None = None) -> Value:
    return _fold(cx, ast.Mult, items, start or literal(1))


@FUNCTIONS.on(any)
def _any(cx: Context, items: Value, /) -> Value:
    return cx.call(sequences.any_is, boolean(True), _items(cx, items))


@FUNCTIONS.on(all)
def _all(cx: Context, items: Value, /) -> Value:
    (has_false,) = operands_of(cx.call(sequences.any_is, boolean(False), _items(cx, items)))
    return Scalar(cx.op(Op.NOT, has_false))


@FUNCTIONS.on(next)
def _next(cx: Context, items: Value, default: Value | None = None, /) -> Value:
    if not (isinstance(items, Static) and getattr(items.obj, "single_use", False)):
        cx.refuse(misuse(items, "a generator expression")[0], "write next(x for x in items)")
    if isinstance(items.obj, Iteration):
        items.obj.only_first()
    otherwise = _step(cx, lambda: default or abort(cx, StopIteration, []))
    return cx.call(sequences.first_of, _items(cx, items), otherwise)


@FUNCTIONS.on(tuple)
def _tuple(cx: Context, items: Value | None = None, /) -> Value:
    return all_items(cx, items or Tuple(()))


def _callable(cx: Context, function: Value) -> Callable[..., Value]:
    if not isinstance(function, Static):
        cx.refuse(*misuse(function, "a function"))
    return functools.partial(cx.call, function.obj)


def extreme(
    cx: Context, function: Callable[..., Any], items: Value, key: Value, default: Value | None
) -> Value:
    """`min` or `max`."""
    order, message = ast.Lt if function is min else ast.Gt, f"{function.__name__}() of an empty sequence"
    return cx.call(
        sequences.best_of,
        _items(cx, items),
        _step(cx, (lambda item: item) if key == NONE else _callable(cx, key)),
        _step(cx, lambda a, b: Scalar((is_better if key == NONE else compare)(cx, order, a, b))),
        _step(cx, lambda: default or abort(cx, ValueError, [Static(message)])),
    )
