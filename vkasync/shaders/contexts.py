"""Carrying work over from one dispatch to the next.

A worker that leaves with work saves all of it as a context, which needs no allocation and so cannot fail. The
host gives the context to a later dispatch as an entry, and any idle worker restores it. The end of the first
dispatch orders the two.
"""

from typing import Any

from vkasync.frontend.intrinsics import multiply_high, parameter, sync_lanes, words_at
from vkasync.ir.machine import IDLE, cpu
from vkasync.lang.functions import atomic_add
from vkasync.lang.types import u32
from vkasync.shaders import backlog, offers, regrouping, teams
from vkasync.shaders.balance import alternation
from vkasync.shaders.deque import forks, pollers, spawns, turns
from vkasync.shaders.layout import (
    SAVED_DESCENT,
    SAVED_DUE,
    SAVED_POLLERS,
    SAVED_SPAWNS,
    SAVED_STACK,
    SAVED_TURNS,
    Area,
    Saved,
)
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import (
    SPAWNS,
    STACK_WORDS,
    WIDTH,
    area,
    has_children,
    lane,
    set_stack_word,
    stack_word,
    uniform,
    worker,
)

REGISTER_WORDS = OPTIONS.register_words


def ticket(counter: u32) -> u32:
    return uniform(atomic_add(area(Area.CONTROL), counter, 1) if cpu.lane == 0 else 0)


def _column(context: u32) -> Any:
    """This lane's part of a context: word n is at index n * WIDTH."""
    size = u32(4 * WIDTH * (SAVED_STACK + STACK_WORDS))
    offset = context * size + 4 * cpu.lane
    low = parameter(2 * Area.CONTEXTS) + offset
    return words_at(low, parameter(2 * Area.CONTEXTS + 1) + multiply_high(context, size) + u32(low < offset))


def _used_stack() -> range:
    return range(lane.bottom, lane.bottom if cpu.state == IDLE else cpu.top + REGISTER_WORDS)


def store(context: u32, offer: u32) -> None:
    words = _column(context)
    own = (
        cpu.state,
        cpu.caller,
        cpu.top,
        lane.bottom,
        lane.parent,
        lane.place,
        u32(lane.parking) | lane.wait_record << 1,
        offer,
    )
    fairness = (
        worker.since_fair_turn,
        worker.fair_turns,
        u32(worker.owed) | u32(worker.finishing) << 1 | regrouping.handle() << 2,
        lane.incoming,
    )
    in_saved_order = own + fairness + (teams.saved_word(),)
    _put(words, 0, in_saved_order)
    if has_children():
        _put(words, Saved.FORKS, forks.ends())
    _put(words, SAVED_TURNS, turns.ends())
    if SPAWNS:
        due = alternation.turns_due, alternation.polls_due, u32(alternation.must_recall)
        _put(words, SAVED_SPAWNS, spawns.ends() + pollers.ends() + backlog.saved_words() + due)
    for depth in _used_stack():
        words[(SAVED_STACK + depth) * WIDTH] = stack_word(depth)


def restore(context: u32, busy: u32) -> u32:
    """`busy` is the number of contexts that its run, or its whole `map`, has."""
    words = _column(context)
    cpu.state, cpu.caller, cpu.top, lane.bottom = _four(words, Saved.STATE)
    lane.parent, lane.place, parking, offer = _four(words, Saved.PARENT)
    since_fair_turn, fair_turns, flags, lane.incoming = _four(words, Saved.SINCE_FAIR_TURN)
    worker.since_fair_turn, worker.fair_turns = uniform(since_fair_turn), uniform(fair_turns)
    lane.parking, worker.owed, worker.finishing = (
        parking & 1 != 0,
        uniform(flags) & 1 != 0,
        uniform(flags) & 2 != 0,
    )
    lane.wait_record = parking >> 1
    regrouping.take_up(uniform(flags) >> 2)
    teams.restore(words[Saved.POOL * WIDTH])
    if has_children():
        forks.restore(*_four(words, Saved.FORKS))
    turns.restore(*_four(words, SAVED_TURNS))
    if SPAWNS:
        spawns.restore(*_four(words, SAVED_SPAWNS))
        pollers.restore(*_four(words, SAVED_POLLERS))
        backlog.restore(lambda word: words[(SAVED_DESCENT + word) * WIDTH])
        alternation.turns_due = uniform(words[SAVED_DUE * WIDTH])
        alternation.polls_due = uniform(words[(SAVED_DUE + 1) * WIDTH])
        alternation.must_recall = uniform(words[(SAVED_DUE + 2) * WIDTH]) != 0
    for depth in _used_stack():
        set_stack_word(depth, words[(SAVED_STACK + depth) * WIDTH])
    sync_lanes()
    offers.publish(offer)
    return offer


def _put(words: Any, first: u32, values: Any) -> None:
    for offset, value in enumerate(values):
        words[(first + u32(offset)) * WIDTH] = value


def _four(words: Any, first: u32) -> tuple[u32, u32, u32, u32]:
    return (
        words[first * WIDTH],
        words[(first + 1) * WIDTH],
        words[(first + 2) * WIDTH],
        words[(first + 3) * WIDTH],
    )
