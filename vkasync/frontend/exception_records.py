"""Exceptions in memory: the one task that stores them, and what handlers read from them."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.context import ATTRIBUTES, Context, Unit, Unreachable
from vkasync.frontend.exception_facts import Feature, Field
from vkasync.frontend.exceptions.exception_fields import (
    LENGTH,
    Presence,
    Slot,
    lengths_given,
    slots_of,
    type_of_field,
    types_given,
)
from vkasync.frontend.exceptions.faults import StoredException, abort
from vkasync.frontend.exceptions.unwinding import throw_if
from vkasync.frontend.regions import BY_SCOPE, Thrown, Unwinding
from vkasync.frontend.task_bodies import build_task_body, end_task
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, boolean
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type, Var
from vkasync.ir.tasks import CANCELLED, COUNT_SHIFT, HIDDEN, Await, Child, TaskCode


def _storing_task(unit: Unit) -> TaskCode:
    unit.storing_task = unit.storing_task or TaskCode("<raise>", HIDDEN, stores_exceptions=True)
    return unit.storing_task


def store(cx: Context, thrown: Thrown) -> Operand:
    """Gives the status that names the exception's record."""
    status = Var("exception", Type.U32)
    if thrown == BY_SCOPE:
        cx.assign(status, ir.u32(CANCELLED))
        return status
    head = cx.op(Op.OR, thrown.number, len(thrown.words) << COUNT_SHIFT)
    cx.unit.stored_words = max(cx.unit.stored_words, len(thrown.words))
    child = Child(_storing_task(cx.unit), (head, ir.u32(0), thrown.mask, *thrown.words), (status,))
    cx.add(Await([child], cx.span, traced=False))
    return status


def build_storing_task(cx: Context) -> TaskCode | None:
    """Compiles that task, if the program needs it. It comes last, as its size is that of the largest exception."""
    unit, exceptions = cx.unit, cx.unit.runtime.sync.exceptions
    if unit.stored_words < 0:
        return None
    task, size = _storing_task(unit), exceptions.record_words(unit.stored_words)
    head, scope, mask, *words = task.parameters = [
        Var("", Type.U32) for _ in range(3 + max(unit.stored_words, 1))
    ]
    unit.note_block(size)

    def build() -> None:
        status = call_runtime(cx, exceptions.store, head, mask, Tuple(tuple(map(Scalar, words))), size)
        if unit.cancels_on_failure:
            watched = boolean(unit.exceptions.has(Feature.WATCHES_SCOPES))
            call_runtime(cx, unit.runtime.sync.scopes.cancel_for, status, scope, watched)
        end_task(cx, status)

    with cx.located(HIDDEN):
        task.body, _ = build_task_body(cx, build, Unwinding)
    return task


class Use(NamedTuple):
    """What the code around an attribute of an exception does with it."""

    item: int | None = None  # it takes this one of `args`
    length: int | None = None  # it unpacks `args` into so many names
    as_float: bool = False


@dataclass(frozen=True, eq=False)
class Caught(StoredException):
    classes: int = 0  # the bits of its handler
    uses: dict[tuple[int, int], Use] = field(default_factory=dict, repr=False)  # by line and column

    def __reduce__(self) -> tuple[type, tuple[Operand]]:
        return StoredException, (self.status,)  # the host needs no more


def uses_in(handler: ast.ExceptHandler, *, returns_float: bool) -> dict[tuple[int, int], Use]:
    uses: dict[tuple[int, int], Use] = {}

    def note(node: ast.expr, **found: Any) -> None:
        place = node.lineno, node.col_offset
        uses[place] = uses.get(place, Use())._replace(**found)

    for node in ast.walk(handler):
        match node:
            case ast.Subscript(ast.Attribute() as args, ast.Constant(int() as index)):
                note(args, item=index)
            case ast.Subscript(
                ast.Attribute() as args, ast.UnaryOp(ast.USub(), ast.Constant(int() as index))
            ):
                note(args, item=-index)
            case ast.Assign([ast.Tuple(targets) | ast.List(targets)], ast.Attribute() as args):
                if not any(isinstance(each, ast.Starred) for each in targets):
                    note(args, length=len(targets))
            case ast.Call(ast.Name("float"), [ast.Subscript() | ast.Attribute() as number]):
                note(number, as_float=True)
            case ast.Return(ast.Subscript() | ast.Attribute() as number):
                note(number, as_float=returns_float)
    return uses


@dataclass(frozen=True)
class _NoNumber:
    described = "an argument of an exception that is not a number"
    remedy = "a task can read only the numbers among them"


@ATTRIBUTES.on(Caught)
def _attribute(cx: Context, error: Caught, name: str) -> Value:
    facts = cx.unit.exceptions
    if name.startswith("__") or (name != "args" and hasattr(BaseException, name)):
        cx.refuse(f"a task cannot use `{name}` of an exception", error.remedy)
    use = error.uses.get((cx.span.line, cx.span.columns[0]), Use())
    guess = cx.float_type if use.as_float else Type.I32
    if name != "args":
        return _read(cx, error, name, guess)
    if use.item is not None:
        item = _read(cx, error, use.item, guess)
        return Tuple((*[NONE] * use.item, item) if use.item >= 0 else (item, *[NONE] * ~use.item))
    lengths = facts.ask(lengths_given, error.classes) if use.length is None else (use.length,)
    if len(lengths) > 1:
        cx.refuse("exceptions of this class have different numbers of arguments", "take one, as in e.args[0]")
    if not lengths and not facts.has(Feature.ALL_SEEN):
        raise Unreachable
    length, actual = (*lengths, 1)[0], _read(cx, error, LENGTH)
    message = Static(other_length(length))
    throw_if(cx, cx.op(Op.NE, actual.operand, length), lambda: abort(cx, ValueError, [message]))
    numbers = [at for at in range(length) if facts.ask(types_given, Field(error.classes, at))] or range(
        length
    )
    return Tuple(
        tuple(_read(cx, error, at) if at in numbers else Static(_NoNumber()) for at in range(length))
    )


def _name_of(key: int | str) -> str:
    return f"args[{key}]" if isinstance(key, int) else key


def other_length(length: int) -> str:
    return f"this code takes the exception to have {length} arguments"


def absence_errors(slot: Slot) -> dict[Presence, tuple[type[Exception], str]]:
    name, missing = (
        _name_of(slot.field.key),
        IndexError if isinstance(slot.field.key, int) else AttributeError,
    )
    return {
        Presence.MISSING: (missing, f"this exception has no `{name}`"),
        Presence.OTHER: (TypeError, f"`{name}` of this exception is not a number of type {slot.type}"),
    }


def _read(cx: Context, error: Caught, key: int | str, guess: Type = Type.I32) -> Scalar:
    facts, wanted = cx.unit.exceptions, Field(error.classes, key, guess)
    facts.fields[wanted] = None
    if not (kinds := facts.ask(types_given, wanted)) and not facts.has(Feature.ALL_SEEN):
        raise Unreachable  # the code that raises it may come later, and a guess could be refused
    if type_of_field(facts, wanted) is None:
        cx.refuse(
            f"`{_name_of(key)}` of these exceptions is given {' and '.join(map(str, kinds))}, but it has one type",
            "convert it where it is raised, or use a class for each",
        )
    slot = next(each for each in facts.ask(slots_of) if each.field == wanted)
    cx.unit.stored_words = max(cx.unit.stored_words, slot.end)
    exceptions = cx.unit.runtime.sync.exceptions
    record = runtime_word(cx, exceptions.fields_of, error.status)
    words: list[Operand] = [
        runtime_word(cx, exceptions.field, record, at) for at in range(slot.offset, slot.end)
    ]

    for presence, (cls, message) in absence_errors(slot).items():
        throw_if(
            cx, cx.op(Op.EQ, words[0], presence.value), functools.partial(abort, cx, cls, [Static(message)])
        )
    return Scalar(cx.from_words(slot.type, iter(words[1:])))
