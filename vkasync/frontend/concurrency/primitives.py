"""Channels, locks, semaphores, events and barriers, and sets of them."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable
from typing import Any

from vkasync.frontend import task_bodies
from vkasync.frontend.awaits import Case, call_runtime, runtime_word
from vkasync.frontend.coerce import coerce, misuse
from vkasync.frontend.concurrency.waits import blocking, from_words, handed_over
from vkasync.frontend.context import CALLABLES, FUNCTIONS, Context, Owned
from vkasync.frontend.exception_facts import Feature
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.exceptions.throwing import may_fail
from vkasync.frontend.exceptions.unwinding import raise_outcome
from vkasync.frontend.memory.arrays import index_operand
from vkasync.frontend.memory.local_arrays import take_block
from vkasync.frontend.optionals import optional
from vkasync.frontend.tuples import annotated_type
from vkasync.frontend.type_system.types import NONE, ReferenceType, Static, ValueType, parts_of
from vkasync.frontend.type_system.values import (
    Array,
    Reference,
    Scalar,
    Tuple,
    Value,
    assemble,
    boolean,
    leaves,
    literal,
    variables_for,
)
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Const, Op, Operand, Type
from vkasync.ir.tasks import CLOSED
from vkasync.lang import sync as _sync
from vkasync.lang.errors import OutOfFrames

_MOST_WORDS = 1 << 28
_UNBOUNDED = (1 << 31) - 1


def _amount(cx: Context, value: Value, what: str, least: int = 0) -> Operand:
    given = index_operand(cx, value)
    ok = cx.op(Op.AND, cx.op(Op.NOT, cx.op(Op.LT, given, least)), cx.op(Op.LE, given, _UNBOUNDED))
    check(cx, ok, ValueError, f"{what} must be from {least} to {_UNBOUNDED}, not {{}}", given, always=True)
    return cx.convert(given, Type.U32)


def _product(cx: Context, a: Operand, b: Operand, most: int) -> Operand:
    product = cx.op(Op.MUL, a, b)
    ok = cx.op(Op.AND, cx.op(Op.EQ, cx.op(Op.MUL_HIGH, a, b), 0), cx.op(Op.LE, product, most))
    message = f"a channel or a set cannot take more than {4 * _MOST_WORDS} bytes, whatever the memory setting"
    check(cx, ok, OutOfFrames, message, always=True)
    return product


def _refers(kind: ReferenceType) -> bool:
    """Whether such an object can be all that refers to another block. Waiting tasks hold their own records."""
    is_signal = kind.cls in (_sync.Event, _sync.Events, _sync.TaskGroup, _sync.Handle)  # with its branches
    items = leaves(assemble(kind.item, iter(variables_for(kind.item, ""))))
    return is_signal or any(isinstance(item, Array | Reference) for item in items)


def own_reference(
    cx: Context, kind: ReferenceType, create: Callable[[Owned], Operand], free: Callable[[Owned], object]
) -> tuple[Operand, Owned]:
    """Makes an object that is freed when the task ends or comes here again; see `passes.lifetimes`."""
    if _refers(kind) and may_fail(cx, cx.unwinding.inherited):
        # As garbage it would refer to freed blocks, and so to the garbage that takes their place, in an endless chain.
        task_bodies.require_meeting(cx)
    block = task_bodies.owned(cx, (cx.span, cx.unrolled, kind), free)
    reference = task_bodies.renew(cx, block, kind.cls.__name__)
    task_bodies.release(cx, block)
    cx.assign(block.handle, create(block))
    task_bodies.let_collect(cx, block.handle, block.storage.kept, refers=_refers(kind))
    cx.assign(reference, block.handle)
    return reference, block


def _create(
    cx: Context, kind: ReferenceType, capacity: Operand, count: Operand, members: Operand | None = None
) -> Value:
    """A port, or a set with that many `members`."""
    sync, item_words = cx.unit.runtime.sync, ir.u32(word_count(parts_of(kind.item)))
    granules = runtime_word(
        cx, sync.layout.port_granules, _product(cx, capacity, item_words, _MOST_WORDS - 64)
    )
    total = (
        granules if members is None else _product(cx, members, granules, _MOST_WORDS // sync.layout.GRANULE)
    )
    cx.unit.note_block(int(total.value) * sync.layout.GRANULE if isinstance(total, Const) else None)
    signals = kind.cls in (_sync.Event, _sync.Events)
    if signals:
        cx.unit.note_block(sync.ports.BRANCH_WORDS)

    def create(block: Owned) -> Operand:
        if members is None:
            return runtime_word(cx, sync.ports.create, granules, capacity, count, item_words)
        if signals:
            cx.assign(block.count, members)
        return runtime_word(cx, sync.ports.create_many, members, granules, capacity, count, item_words)

    def free(block: Owned) -> None:
        if signals:
            call_runtime(cx, sync.ports.free_signals, block.handle, 1 if members is None else block.count)
        else:
            call_runtime(cx, sync.ports.free_block, block.handle)

    first, _ = own_reference(cx, kind, create, free)
    return Reference(kind, (first,) if members is None else (first, cx.snapshot(members), granules))


def _item_type(cx: Context, value: Value) -> ValueType:
    if not isinstance(value, Static):
        cx.refuse(*misuse(value, "a type"))
    return annotated_type(cx, value.obj)


@CALLABLES.on(type(_sync.Channel[int]))
def _call_alias(cx: Context, alias: Any, values: list[Value], keywords: dict[str, Value]) -> Value:
    if typing.get_origin(alias) is not _sync.Channel:
        cx.refuse(f"a task cannot call {alias}", "use it only as an annotation")
    return cx.call(_channel, Static(typing.get_args(alias)[0]), *values, keywords=keywords)


def _channel(cx: Context, item: Value, /, capacity: Value | None = None) -> Value:
    kind = ReferenceType(_sync.Channel, _item_type(cx, item))
    return _create(cx, kind, _amount(cx, capacity or literal(0), "a channel's capacity"), ir.u32(0))


_channel.__name__ = "Channel"  # for errors in its arguments
FUNCTIONS[_channel] = _channel


@FUNCTIONS.on(_sync.Channel)
def _untyped_channel(cx: Context, *values: Value, **keywords: Value) -> Value:
    cx.refuse("a channel needs the type of its items", "write va.Channel[int](capacity)")


@FUNCTIONS.on(_sync.channels)
def _channels(cx: Context, item: Value, n: Value, capacity: Value | None = None) -> Value:
    kind, members = (
        ReferenceType(_sync.Channels, _item_type(cx, item)),
        _amount(cx, n, "the number of channels"),
    )
    return _create(cx, kind, _amount(cx, capacity or literal(0), "a channel's capacity"), ir.u32(0), members)


@FUNCTIONS.on(_sync.Lock)
def _lock(cx: Context) -> Value:
    return _create(cx, ReferenceType(_sync.Lock), ir.u32(1), ir.u32(1))


@FUNCTIONS.on(_sync.locks)
def _locks(cx: Context, n: Value) -> Value:
    return _create(
        cx, ReferenceType(_sync.Locks), ir.u32(1), ir.u32(1), _amount(cx, n, "the number of locks")
    )


@FUNCTIONS.on(_sync.Semaphore)
def _semaphore(cx: Context, value: Value | None = None) -> Value:
    count = _amount(cx, value or literal(1), "a semaphore's value")
    return _create(cx, ReferenceType(_sync.Semaphore), ir.u32(_UNBOUNDED), count)


@FUNCTIONS.on(_sync.Event)
def _event(cx: Context) -> Value:
    return _create(cx, ReferenceType(_sync.Event), ir.u32(0), ir.u32(0))


@FUNCTIONS.on(_sync.events)
def _events(cx: Context, n: Value) -> Value:
    return _create(
        cx, ReferenceType(_sync.Events), ir.u32(0), ir.u32(0), _amount(cx, n, "the number of events")
    )


@FUNCTIONS.on(_sync.Barrier)
def _barrier(cx: Context, parties: Value) -> Value:
    return _create(
        cx, ReferenceType(_sync.Barrier), _amount(cx, parties, "a barrier's parties", 1), ir.u32(0)
    )


def _reader(cx: Context, kind: ValueType) -> Callable[[Operand], Value]:
    return functools.partial(from_words, cx, kind, cx.unit.runtime.sync.waiting.item_word)


def _item_words(cx: Context, channel: Reference, item: Value) -> Tuple:
    return handed_over(cx, coerce(cx, item, channel.type.item, "an item of this channel"))


@FUNCTIONS.on(_sync.Channel.send)
def _send(cx: Context, channel: Reference, item: Value) -> Value:
    words = _item_words(cx, channel, item)
    return blocking(cx, Case("SEND", channel.handle, "room in a channel", item=words, may_close=True))


def _try_transfer(cx: Context, kind: str, channel: Reference, words: Tuple) -> tuple[Operand, Operand]:
    """Gives whether it has taken place, and its node."""
    sync = cx.unit.runtime.sync
    cx.unit.port_uses.append(("POLL", channel.handle))
    _, size = sync.layout.record_size(len(words.items), 1)
    record = take_block(cx, ("record", size), size)
    node = cx.op(Op.ADD, record, 1)
    call_runtime(cx, sync.waiting.set_case, record, node, sync.layout.Kind[kind], channel.handle, words)
    outcome = runtime_word(cx, sync.polling.try_transfer, channel.handle, node, boolean(kind == "SEND"))
    raise_outcome(cx, outcome, CLOSED)
    return cx.op(Op.NE, outcome, 0), node


@FUNCTIONS.on(_sync.Channel.try_send)
def _try_send(cx: Context, channel: Reference, item: Value) -> Value:
    return Scalar(_try_transfer(cx, "SEND", channel, _item_words(cx, channel, item))[0])


@FUNCTIONS.on(_sync.Channel.try_recv)
def _try_receive(cx: Context, channel: Reference) -> Value:
    item = channel.type.item
    zeros = Tuple((Scalar(ir.u32(0)),) * word_count(parts_of(item)))
    has_item, node = _try_transfer(cx, "RECEIVE", channel, zeros)
    return optional(has_item, _reader(cx, item)(node))


@FUNCTIONS.on(_sync.Channel.__len__)
def _length(cx: Context, channel: Reference) -> Value:
    cx.unit.port_uses.append(("POLL", channel.handle))
    return Scalar(cx.convert(runtime_word(cx, cx.unit.runtime.sync.polling.count, channel.handle), Type.I32))


def receive_case(cx: Context, channel: Reference) -> Case:
    item = channel.type.item
    return Case("RECEIVE", channel.handle, "an item from a channel", item, _reader(cx, item), may_close=True)


@FUNCTIONS.on(_sync.Channel.recv)
def _receive(cx: Context, channel: Reference) -> Value:
    return blocking(cx, receive_case(cx, channel))


@FUNCTIONS.on(_sync.Channel.close, _sync.Event.set)
def _close(cx: Context, port: Reference) -> Value:
    # The code that closes a signal can close a channel too, so a program that has it needs no other.
    as_signal = port.type.cls is _sync.Event or cx.unit.exceptions.has(Feature.WATCHES_SCOPES)
    return call_runtime(cx, cx.unit.runtime.sync.ports.close, port.handle, boolean(as_signal))


@FUNCTIONS.on(_sync.Semaphore.acquire)
def _acquire(cx: Context, lock: Reference) -> Value:
    return blocking(cx, Case("RECEIVE", lock.handle, f"a {lock.type.cls.__name__.lower()}"), boolean(True))


@FUNCTIONS.on(_sync.Semaphore.release)
def _release(cx: Context, lock: Reference) -> Value:
    accepted = runtime_word(cx, cx.unit.runtime.sync.waiting.release_semaphore, lock.handle)
    message = (
        "the lock is not acquired" if lock.type.cls is _sync.Lock else "the semaphore's value overflowed"
    )
    check(cx, accepted, RuntimeError, message, always=True)
    return NONE


@FUNCTIONS.on(_sync.Semaphore.locked)
def _locked(cx: Context, lock: Reference) -> Value:
    return Scalar(cx.op(Op.EQ, runtime_word(cx, cx.unit.runtime.sync.polling.count, lock.handle), 0))


@FUNCTIONS.on(_sync.Event.wait)
def _wait_for_event(cx: Context, event: Reference) -> Value:
    return blocking(cx, Case("WATCH", event.handle, "an event"), boolean(True))


@FUNCTIONS.on(_sync.Event.clear)
def _clear(cx: Context, event: Reference) -> Value:
    return call_runtime(cx, cx.unit.runtime.sync.ports.reopen, event.handle)


@FUNCTIONS.on(_sync.Event.is_set)
def _is_set(cx: Context, event: Reference) -> Value:
    return call_runtime(cx, cx.unit.runtime.sync.ports.is_set, event.handle)


@FUNCTIONS.on(_sync.Barrier.wait)
def _wait_at_barrier(cx: Context, barrier: Reference) -> Value:
    case = Case("ARRIVE", barrier.handle, "a barrier's other parties", Type.I32, _reader(cx, Type.I32))
    return blocking(cx, case, selectable=False)
