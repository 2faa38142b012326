"""The fast path of a receive: the lane parks a lone receiver between two cases of the state switch.

Parking directly stands in for the whole call of `waiting.wait`. The caller's stack goes to the heap, and one swap
leaves its record in the port's guard (see `guard`). If the lane has just woken another such receiver, it goes
straight on with that one.

Invariants:
- It is optional. Until the swap succeeds the lane's stack and registers are unchanged, so `wait` can still run.
- The receiver is an ordinary parked task in a block of _WORDS. It returns from `wait` with undefined results, even
  to a caller in the heap, which finds the outcome in the record.
- `handoff.spare` is such a block or 0, and is freed at the end of the leg.
"""

from typing import Any

from vkasync.frontend.intrinsics import Registers, atomic_cas_release
from vkasync.ir.machine import IDLE, RETURNING, STATE_MASK, cpu
from vkasync.lang.functions import atomic_load
from vkasync.lang.types import u32
from vkasync.shaders import trace
from vkasync.shaders.deque import queued
from vkasync.shaders.heap import allocate, free, words_of
from vkasync.shaders.layout import GRANULE, HALF, HEAD, LOW_HALF, MOST_WHOLE_WORDS, WHOLE, Head, size_class
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.promotion import has_unstarted
from vkasync.shaders.state import lane, set_stack_word, stack_word, worker
from vkasync.shaders.sync.layout import DIRECT, EMPTY, LONE_RECEIVER, Kind, Port, Record
from vkasync.shaders.sync.parking import woken

LONE_WAITS: Any = OPTIONS.lone_waits  # the states in which a wait for one item starts
ARGUMENTS: Any = OPTIONS.wait_arguments  # the registers with its record, port, kind and site
_WORDS = MOST_WHOLE_WORDS
_CLASS = size_class(_WORDS)


class Handoff(Registers):
    spare: u32


handoff = Handoff("handoff")


def begin_leg() -> None:
    if LONE_WAITS:
        handoff.spare, woken.direct_fuel = 0, -1


def end_leg() -> None:
    if LONE_WAITS and handoff.spare != 0:
        free(handoff.spare, _CLASS)


def try_park() -> None:
    if not LONE_WAITS:
        return
    record, port, kind, site = ARGUMENTS
    if cpu.state in LONE_WAITS and kind == Kind.RECEIVE and HEAD + cpu.top - lane.bottom <= _WORDS:
        guard = atomic_load(words_of(port), Port.GUARD)
        if (not has_unstarted(False)) & (guard == EMPTY):
            if handoff.spare == 0:
                handoff.spare = allocate(u32(_CLASS), False, may_stop=False)  # `wait` can do that
            if handoff.spare != 0:
                _park(record, port, site)


def _park(record: u32, port: u32, site: u32) -> None:
    _copy_out(words_of(handoff.spare))
    own = words_of(record)
    own[Record.TASK], own[Record.CLAIM] = handoff.spare, 0
    own[Record.MARK], own[Record.SITE] = record ^ worker.nonce, site
    # Pairs with the acquire of whoever takes the guard next, after which the port may be freed.
    if atomic_cas_release(words_of(port), Port.GUARD, EMPTY, record | LONE_RECEIVER | DIRECT) == EMPTY:
        cpu.state, handoff.spare = IDLE, 0
        trace.parked_directly()
        _run_woken_receiver()


def _run_woken_receiver() -> None:
    """Unless the worker has tasks queued. Fuel and fair turns limit how long it keeps any others waiting."""
    if (woken.length == 1) & (woken.direct_fuel >= 0) & (queued() == 0):
        handoff.spare, woken.length = woken.first, 0
        cpu.fuel += woken.direct_fuel
        _copy_in(words_of(handoff.spare))


def _copy_out(words: Any) -> None:
    """The loops here and in `_copy_in` have constant lengths, so that a GPU's driver unrolls them."""
    depth = cpu.top - lane.bottom
    words[Head.PARENT], words[Head.PLACE] = lane.parent, lane.place
    words[Head.STATE], words[Head.SHAPE] = cpu.caller | _CLASS + 1 << HALF, depth | WHOLE
    words[HEAD] = stack_word(lane.bottom) & ~u32(STATE_MASK) | cpu.caller
    _store_words(words, HEAD + 1, 2 * GRANULE)
    if HEAD + depth > 2 * GRANULE:
        _store_words(words, 2 * GRANULE, 3 * GRANULE)
    if HEAD + depth > 3 * GRANULE:
        _store_words(words, 3 * GRANULE, _WORDS)


def _store_words(words: Any, first: int, end: int) -> None:
    for word in range(u32(first), u32(end)):
        words[word] = stack_word(lane.bottom + (word - HEAD))


def _load_words(words: Any, first: int, end: int) -> None:
    for word in range(u32(first), u32(end)):
        set_stack_word(word - HEAD, words[word])


def _copy_in(words: Any) -> None:
    """All the loads come before any use, so that they are in flight together."""
    lane.parent, lane.place = words[Head.PARENT], words[Head.PLACE]
    first, shape = words[HEAD], words[Head.SHAPE]
    _load_words(words, HEAD + 1, _WORDS - GRANULE)
    cpu.state = cpu.caller = first & LOW_HALF
    set_stack_word(u32(0), first & ~u32(STATE_MASK) | RETURNING)
    lane.bottom, cpu.top = 0, shape & WHOLE - 1
    if HEAD + cpu.top > _WORDS - GRANULE:
        _load_words(words, _WORDS - GRANULE, _WORDS)
