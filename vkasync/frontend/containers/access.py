"""What every operation on a container needs: its type, the scheduler's description of it, and its items as words."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from vkasync.frontend.coerce import mixing_remedy, pick, unify, wide_enough
from vkasync.frontend.concurrency.waits import as_words
from vkasync.frontend.containers.seals import needs_seal
from vkasync.frontend.context import CALLABLES, Context
from vkasync.frontend.exceptions.faults import abort, check
from vkasync.frontend.opaque import OPERATIONS
from vkasync.frontend.optionals import contents_of
from vkasync.frontend.overflow import fail_if, is_rounded, note_sighting
from vkasync.frontend.references import require_object
from vkasync.frontend.retranslation import Relearn
from vkasync.frontend.task_bodies import require_addresses
from vkasync.frontend.type_system.container_types import VIEWS, Cell, ContainerType, containers_in
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import Static, TupleType, ValueType, parts_of, text_type, widest
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Reference,
    Scalar,
    Tile,
    Tuple,
    Value,
    assemble,
    boolean,
    leaves,
    map_leaves,
    operands_of,
    type_of,
    variables_for,
)
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Op, Operand, Type, Var
from vkasync.ir.sharing import Question, Role, Sharing
from vkasync.ir.tasks import Escape
from vkasync.lang.scalars import normalise

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
FROZEN = "a task cannot change a container that is the host's argument; change a copy, and return that"
ROUNDED = "this container also holds floats, which would round this integer; write float(...) to allow that"
OTHER_LENGTH = "a tuple's length is a constant, but this list has {} items where it was made with {}"
RACED = "this container was changed by several tasks at once, in a way that is not atomic"


@dataclass(frozen=True, eq=False)
class Callback:
    """A function of the front end's that device code can be given, and call."""

    build: Callable[..., Value]


@CALLABLES.on(Callback)
def _call_back(cx: Context, callback: Callback, values: list[Value], keywords: object) -> Value:
    return callback.build(*values)


def operation(name: str) -> Callable[[_Handler], _Handler]:
    """Registers what the rest of the front end calls through `opaque.apply`."""
    return OPERATIONS.on((ContainerType, name))


def runtime(cx: Context) -> Any:
    return cx.unit.runtime.containers


def kind_of(container: Reference) -> ContainerType:
    assert isinstance(container.type, ContainerType)
    return container.type


def as_user(cx: Context) -> AbstractContextManager[None]:
    """For conversions and comparisons that the library makes for the user, which follow the user's rules."""
    return cx.located(cx.span.in_user_code)


def words_in(kind: ValueType) -> int:
    return word_count(parts_of(kind))


def row_words(kind: ContainerType, row: ValueType) -> int:
    """Those of an item, or of a key and its value, with the seal that a list or a deque may add."""
    return words_in(row) + (not kind.is_table and needs_seal(row))


def refers(kind: ValueType) -> bool:
    parts = leaves(assemble(kind, iter(variables_for(kind, ""))))
    return any(isinstance(leaf, Array | Reference) for leaf in parts)


def storage_kind(kind: ContainerType) -> tuple[bool, tuple[Cell, ...]]:
    """The same for all ways of seeing one container."""
    return kind.is_table, kind.cells


def access(cx: Context, container: Reference, role: Role | None = None) -> Tuple:
    """The scheduler's `Access`."""
    require_object(cx, container)
    kind, handle, answers = kind_of(container), container.handle, []
    # Counting needs no type, so `while stack:` does not make the program be translated again.
    item = None if kind.is_table or role is Role.COUNTS else kind.cells[0].read()
    for question in Question:
        answers.append(Scalar(answer := Var(question.name.lower(), Type.BOOL)))
        cx.add(
            Sharing(
                Op.NE, answer, (handle, ir.u32(0)), cx.span, None, None, question, storage_kind(kind), role
            )
        )
    words, has_references = (1, True) if item is None else (max(row_words(kind, item), 1), refers(item))
    return Tuple(
        (
            Scalar(handle),
            Scalar(ir.u32(words)),
            boolean(has_references),
            boolean(kind.cls is deque),
            *answers,
        ),
        runtime(cx).layout.Access,
    )


def field(cx: Context, container: Reference, name: str) -> Operand:
    which = Scalar(ir.u32(int(runtime(cx).layout.Header[name])))
    return operands_of(cx.call(runtime(cx).lists.field, Scalar(container.handle), which))[0]


def require_changeable(cx: Context, container: Reference) -> None:
    kind = kind_of(container)
    frozen = (each for parameter in cx.unit.root_parameters for each in containers_in(parameter))
    if any(storage_kind(each) == storage_kind(kind) for each in frozen):
        check(cx, cx.op(Op.EQ, field(cx, container, "FROZEN"), 0), TypeError, FROZEN, always=True)


def learn(cx: Context, cell: Cell, item: Value) -> ValueType:
    """Lets the cell hold the item too, and gives its type."""
    for leaf in leaves(item):
        if isinstance(leaf, Static) and not (leaf.obj is None or isinstance(leaf.obj, str | bytes)):
            remedy = getattr(leaf.obj, "remedy", "keep a number or a member of an Enum that stands for it")
            cx.refuse(f"a container cannot hold {leaf}", remedy)
        if isinstance(leaf, Tile):
            cx.refuse(
                "a container cannot hold a tile", "write it to an array with va.tile.store, and keep that"
            )
        if isinstance(leaf, Reference) and leaf.type.cls in VIEWS:
            cx.refuse(f"a container cannot hold {leaf.type}", "make a list of it, with list(...)")
    if cell.is_within(type_of(item)):
        cx.refuse(
            "a container cannot hold containers of its own type", "link them by their indices in one list"
        )
    with as_user(cx):
        if cell.known is None or Type.U32 not in parts_of(cell.known):
            item = map_leaves(item, wide_enough)
        was_empty = cell.known is None
        try:
            cell.learn(_with_strings(type_of(item)), cx.float_type, unsigned=cx.unit.has_unsigned_range)
        except Relearn:
            if not was_empty:
                raise
            # Earlier code has only taken it to be empty, so one more translation can serve all such containers.
            cx.unit.is_outdated = True
    kind = cell.read()
    assert kind is not None
    return kind


def _with_strings(kind: ValueType) -> ValueType:
    """A literal string has a type of its own."""
    if isinstance(kind, TupleType):
        return TupleType(tuple(map(_with_strings, kind.items)), kind.cls)
    return text_type(kind) or kind


def require_holds(cx: Context, kind: ContainerType, position: int, own: ValueType, item: Value) -> str:
    """`own` is the type of the cell at that position. Gives what messages call such an item."""
    part = f"{('a key', 'a value')[position] if len(kind.cells) == 2 else 'an item'} of this {kind.name}"
    if widest(own, type_of(item), unsigned=cx.unit.has_unsigned_range) is None:
        remedy = f"a {kind.name} holds values of one type, so {mixing_remedy(own, type_of(item))}"
        cx.refuse(f"{part} is {own}, but this is {type_of(item)}", remedy)
    return part


def admitted(
    cx: Context, container: Reference, position: int, item: Value, *, is_copy: bool = False
) -> Value:
    """The item as the container holds it. `position` is that of its cell. See `storage.store_copy` for `is_copy`."""
    kind = kind_of(container)
    cell = kind.cells[position]
    item = map_leaves(item, _as_literal) if is_copy else item
    own = item_type(cx, cell) if is_copy else learn(cx, cell, item)
    part = require_holds(cx, kind, position, own, item)
    with as_user(cx):
        given, item = item, unify(cx, item, own, part)
        if not cell.may_round:
            _require_unrounded(cx, given, item)
            cx.unit.mixing.note_stored(own, operands_of(item))
        if kind.is_table and position == 0:  # two keys could become one
            for index, each in enumerate(operands_of(item)):
                note_sighting(cx, each, role=("key", index))
    cx.unit.item_flow.note_stored(operands_of(item))
    require_addresses([item])
    if held := [
        part for leaf in leaves(item) if isinstance(leaf, Array | Reference) for part in operands_of(leaf)
    ]:
        cx.add(Escape(tuple(held)))
    return item


def _as_literal(leaf: Value) -> Value:
    is_plain = isinstance(leaf, Scalar) and leaf.operand.type.is_integer and leaf.cls is None
    return replace(leaf, provisional=True) if isinstance(leaf, Scalar) and is_plain else leaf


def _require_unrounded(cx: Context, given: Value, held: Value) -> None:
    """The floats that decided the container's type may have come from anywhere in the program."""
    given, held = contents_of(given), contents_of(held)
    if isinstance(given, Tuple) and isinstance(held, Tuple):
        for pair in zip(given.items, held.items, strict=True):
            _require_unrounded(cx, *pair)
    elif isinstance(held, Scalar) and (kind := held.operand.type).is_float and not held.is_whole:
        if isinstance(given, Literal):
            rounded = (isinstance(each, int) and normalise(kind, each) != each for each in given.options)
            fail_if(cx, pick(cx, replace(given, options=tuple(rounded)), Type.BOOL), ROUNDED)
        elif isinstance(given, Scalar) and given.operand.type.is_integer:
            fail_if(cx, is_rounded(cx, given.operand, kind), ROUNDED)


def to_words(cx: Context, item: Value) -> Tuple:
    return as_words(cx, operands_of(item))


def item_type(cx: Context, cell: Cell) -> ValueType:
    """For code that takes an item, which the caller has shown to exist."""
    if (kind := cell.read()) is None:
        abort(cx, RuntimeError, [Static(RACED)])
    return kind


def from_words(cx: Context, kind: ValueType, words: Iterator[Operand]) -> Value:
    cx.unit.mixing.note_loaded(kind, parts := [cx.from_words(part, words) for part in parts_of(kind)])
    cx.unit.item_flow.note_loaded(parts)
    return assemble(kind, iter(parts))


def require_objects(cx: Context, item: Value) -> None:
    """After a race, a list can give the zeros of a place that nobody has filled."""
    if isinstance(item, Reference) and not (item.type.is_set or cx.unit.zero_references):
        check(cx, cx.op(Op.NE, item.handle, 0), RuntimeError, RACED, always=True)
    elif isinstance(item, Tuple) and item.cls is not Maybe:
        for each in item.items:
            require_objects(cx, each)
