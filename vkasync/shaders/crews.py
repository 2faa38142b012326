"""Runs a queue of phases with no fork or join between them. `passes.phase_queues` inlines these steps.

A task records the ranges that it is about to await, and cuts each into *tickets*, numbered across the whole queue. It
then awaits one range, the *crew*. Each *member* draws a ticket, waits at the *gate* until all the tickets of earlier
phases are done, runs its items, and counts it. So members prepare for a phase while the one before is still running.

Invariants:
- The gate holds the first ticket of the open phase. Only the member that counts a phase's last ticket moves it.
- A member is seldom suspended between drawing a ticket and passing the gate. One that has waited too long *stops* the
  gate, which then never moves, and all members with tickets of later phases leave. So nobody waits long for a task that
  is not running, the open phase is still completed, and the task starts another crew for the rest.
- A member that fails or is cancelled counts nothing more, so no later phase opens.
- A crew has as many members as any phase has tickets, so an item may still wait for any other of its phase.
"""

from typing import NamedTuple

from vkasync.frontend.intrinsics import (
    Registers,
    acquire,
    atomic_add_release,
    atomic_cas_release,
    count_lanes,
)
from vkasync.ir.machine import NEVER_STALLS, cpu
from vkasync.lang.functions import atomic_add, atomic_load, atomic_or
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.heap import address_of, allocate, class_of, release_local, words_of
from vkasync.shaders.layout import GRANULE, LINE, Area, Setting
from vkasync.shaders.slices import stop_flag
from vkasync.shaders.state import TUNING, area, is_idle, setting, worker
from vkasync.shaders.tenancy.layout import BUSY
from vkasync.shaders.tenancy.tenant_accounts import admitted_workers

# A queue starts with a cache line for each of three counters. Each phase's first ticket follows, and then the records.
_TICKET, _DONE, _GATE, _FIRSTS = range(0, 4 * LINE, LINE)
_STOPPED = 1 << 31  # in the gate
# A ticket's duties are these flags, above its phase. An item that is called in the ordinary way has none.
_LOOKS, _WATCHES, _COUNTS, _WAITS = 1 << 28, 1 << 29, 1 << 30, 1 << 31
_PHASES_PER_LOOK = 8  # for cancellation
_FEW_TASKS = 3
_LEAST_HEAP = 16  # in queues, so that one takes little from what the tasks need
_MOST_REFILLS, _WATCHERS_APART = 32, 128
_POLL_FUEL = 8
_POLLS_PER_LOOK = 64  # at whether the dispatch has been told to end
_STRAGGLERS = 2  # workers that may still count as busy with the phase before


class Outlook(Registers):
    is_calm: bool  # this worker runs few tasks, and has not found the device busy


outlook = Outlook("outlook")


class Tally(NamedTuple):
    """Of the phases recorded so far."""

    phases: u32
    tickets: u32
    widest: u32  # the most tickets of one phase
    gain: int  # how many more of them are quicker in a queue than slower


class Place(NamedTuple):
    """A member's phase."""

    phase: u32
    first: u32  # ticket
    end: u32
    owed: u32  # tickets that it has run but not counted
    refills: u32  # of its fuel, since it last ended a round


def _workers() -> u32:
    return max(min(setting(Setting.WORKERS), admitted_workers()), 1)


def _full_crew() -> u32:
    """Not all the workers that were launched may fit on the device at once."""
    return max(_workers() >> TUNING.fewer_teams, 1)


def look_around() -> None:
    """Before the lanes run. Many lanes with small phases of their own do better side by side, than in crews in turn."""
    is_busy = (cpu.most_serial != 0) & (cpu.most_serial != NEVER_STALLS)  # see `dealing.choose_limit`
    outlook.is_calm = (not is_busy) & (count_lanes(not is_idle()) <= _FEW_TASKS)


@task
async def is_calm() -> bool:
    return outlook.is_calm


@task
async def take() -> u32:
    """An empty queue, or 0 if memory is short."""
    if setting(Setting.HEAP_END) < _LEAST_HEAP * TUNING.queue_words // GRANULE:
        return 0
    queue = allocate(class_of(u32(TUNING.queue_words)), False, in_task=True)
    if queue != 0:
        words_of(queue)[_FIRSTS] = 0
    return queue


@task
async def give_back(queue: u32) -> None:
    release_local(queue, u32(TUNING.queue_words))


@task
async def record_of(queue: u32, phase: u32, words: u32) -> tuple[u32, u32, u32]:
    """An address, and the record's first word from there."""
    low, high = address_of(queue)
    return low, high, _FIRSTS + TUNING.most_queued_phases + 1 + phase * words


@task
async def add_phase(
    queue: u32, words: u32, tally: Tally, tickets: u32, most_each: u32, may_merge: bool, gain: int
) -> tuple[bool, Tally]:
    """Says whether it fits, with at most `most_each` tickets for each member. Those that `may_merge` become one."""
    crew, phases = _full_crew(), tally.phases + 1
    has_room = _FIRSTS + TUNING.most_queued_phases + 1 + phases * words <= TUNING.queue_words
    fits = has_room & (phases <= TUNING.most_queued_phases) & (tickets <= most_each * crew)
    own = min(tickets, crew) if may_merge else tickets
    if fits:
        words_of(queue)[_FIRSTS + phases] = tally.tickets + own
    return fits, Tally(phases, tally.tickets + own, max(tally.widest, own), tally.gain + gain)


@task
async def members_for(tally: Tally) -> u32:
    """0 if the phases had better run one by one. Tickets are too small where only a few workers could draw them."""
    if tally.gain < TUNING.fewest_queued_phases:
        return 0
    busy = atomic_load(area(Area.CONTROL), BUSY)  # an estimate, which orders nothing
    share = _workers() // (max(busy, _STRAGGLERS + 1) - _STRAGGLERS)
    # Invitations miss some workers, and a phase takes twice as long if one member must run two of its tickets.
    return tally.widest + tally.widest // 8 if min(tally.widest, _full_crew()) <= share else 0


@task
async def begin(queue: u32, done: u32) -> None:
    """Before a crew starts. Its fork and its join order these words."""
    words = words_of(queue)
    words[_TICKET], words[_DONE], words[_GATE] = done, done, done


@task
async def progress(queue: u32) -> u32:
    """After a crew has ended: how many tickets are done."""
    return words_of(queue)[_DONE]


def _count(queue: u32, phase: u32, tickets: u32) -> None:
    words = words_of(queue)
    first, end = words[_FIRSTS + phase], words[_FIRSTS + phase + 1]
    if atomic_add_release(words, _DONE, tickets) + tickets == end:
        acquire()  # pairs with that release in the phase's other members
        atomic_cas_release(words, _GATE, first, end)  # pairs with the acquire in `pass_gate`


def _refill(refills: u32) -> u32:
    """A round of the scheduler takes as long as a phase, and the whole crew may have to wait for that member.

    So most go on without one, and leave it to a few to see that the slice is spent.
    """
    goes_on = (refills < _MOST_REFILLS) & (worker.index % _WATCHERS_APART != 0)
    cpu.fuel = worker.fuel if goes_on else 0
    return refills + 1 if goes_on else 0


@task
async def draw(queue: u32, tickets: u32, place: Place) -> tuple[u32, u32, Place]:
    """A ticket, which is `tickets` or more if none is left, and the duties that come with it.

    Counting can wait where the member is likely to get another ticket of this phase. That may change with the dispatch.
    """
    words, (phase, first, end, owed, refills), duties = words_of(queue), place, u32(0)
    if cpu.fuel < worker.fuel // 2:
        refills = _refill(refills)
    next_end = words[_FIRSTS + phase + 1]  # this is in flight with the draw
    ticket: u32 = atomic_add(words, _TICKET, 1)  # orders nothing
    if ticket >= end:
        if owed != 0:
            _count(queue, phase, owed)
        while next_end <= min(ticket, tickets - 1):
            phase += 1
            next_end = words[_FIRSTS + phase + 1]
        looks = (end == 0) | (phase ^ place.phase >= _PHASES_PER_LOOK)
        first, end, owed, duties = words[_FIRSTS + phase], next_end, u32(0), _WAITS | _LOOKS * u32(looks)
        duties |= _WATCHES * u32(ticket == first)  # the stop flag is slow to read for many at once
    if end - first > _full_crew():
        return ticket, duties | phase, Place(phase, first, end, owed + 1, refills)
    return ticket, duties | _COUNTS | phase, Place(phase, first, end, owed, refills)


@task
async def looks_for_cancellation(duties: u32) -> bool:
    return duties & _LOOKS != 0


@task
async def pass_gate(queue: u32, duties: u32) -> tuple[bool, u32]:
    """Says whether the ticket's phase is open; if not, the member must leave. Also gives the duties that remain."""
    if duties & _WAITS == 0:
        return True, duties
    words, polls = words_of(queue), 0
    first = words[_FIRSTS + duties % _LOOKS]
    while True:
        gives_up = (duties & _WATCHES != 0) & (polls % _POLLS_PER_LOOK == 0) and stop_flag() != 0
        gives_up |= polls == TUNING.polls_at_gate
        gate: u32 = atomic_or(words, _GATE, _STOPPED) if gives_up else atomic_load(words, _GATE)
        polls += 1
        if (gate >= first) | gives_up:
            break
    acquire()  # pairs with the last release in `_count`
    cpu.fuel -= polls * _POLL_FUEL
    return gate % _STOPPED >= first, duties ^ _WAITS


@task
async def finish_ticket(queue: u32, duties: u32) -> None:
    if duties & _COUNTS != 0:
        _count(queue, duties % _LOOKS, u32(1))
