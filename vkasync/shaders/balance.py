"""Who runs what: sharing work, feeding idle lanes, and fairness. All lanes call these together.

Sharing is lazy: a lane gives work up only when another lane is idle or the worker's offer has been taken.

A program that spawns has two more queues. A search could bury whatever shared one with its `spawns` (see `backlog`),
and a woken task would wait for a whole sweep of the `pollers`: those that sleep, yield or were preempted. Its `turns`
are then the woken tasks and the new timers of timeouts. Lanes take from the three alternately. A program with no
join or range has no `forks`, and puts the tasks that it steals in those other queues.

Nothing starves. Every so many rounds a worker has a fair turn: it parks one lane's task, each lane in rotation,
which exposes all that the task had not started; and the freed lane goes to the longest waiter in the offer,
the forks or the other queues, also in rotation. Starting old forks costs memory, so while tasks are finishing anyway,
and many forks wait or memory is short, fair turns come less often.
"""

from typing import Any

from vkasync.frontend.intrinsics import (
    Registers,
    any_lane,
    count_lanes,
    first_lane,
    lane_sum,
    rank_among,
    shuffle,
    sync_lanes,
)
from vkasync.ir.machine import FIRST_STATE, cpu
from vkasync.lang.functions import static_range
from vkasync.lang.types import u32
from vkasync.shaders import backlog, offers, regrouping, round_fuel, trace
from vkasync.shaders.deque import Deque, forks, pollers, queued, spawns, turns
from vkasync.shaders.heap import has_room_to_share, words_of
from vkasync.shaders.layout import LOW_HALF, WHOLE, Head, Setting
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.promotion import Moved, can_leave_whole, has_unstarted, promote, slide_down
from vkasync.shaders.state import (
    FORKS,
    PROMOTES,
    SPAWNS,
    STACK_LIMIT,
    TUNING,
    WAITS,
    WIDTH,
    has_children,
    is_idle,
    lane,
    setting,
    worker,
)
from vkasync.shaders.subgroups import SUBGROUPS, waits_for_lanes
from vkasync.shaders.sync.parking import woken
from vkasync.shaders.sync.sleeping import leader

_SLOWER_WITHOUT_ROOM = 256


class Alternation(Registers):
    """These are the same in all lanes."""

    turns_due: u32  # how many lanes the turns get before the next spawned task starts
    polls_due: u32  # and the pollers, before those
    must_recall: bool  # the worker's last offer may have some of either


alternation = Alternation("alternation")


def forget() -> None:
    forks.head, forks.tail, turns.head, turns.tail = 0, 0, 0, 0
    if WAITS:  # sleepers look at these
        pollers.head, pollers.tail, leader.bell, leader.place = 0, 0, 0, 0
    if SPAWNS:
        spawns.head, spawns.tail = 0, 0
        alternation.turns_due, alternation.polls_due, alternation.must_recall = 0, 0, False
        backlog.forget()


def _descends() -> bool:
    return SPAWNS and backlog.descent.is_on


def is_hungry() -> bool:
    """Not every idle lane is: it may be serving subgroup tasks, or keeping in step with others (see `round_fuel`)."""
    is_served = (SUBGROUPS and any_lane(not is_idle()) & worker.is_shared) | round_fuel.spares_idle_lanes()
    return is_idle() & (worker.owed | (not is_served))


def shed_owners() -> None:
    """Parks every second subgroup task that waits for the lanes, so that other workers can take them."""
    if SUBGROUPS and worker.is_shared and _may_offer() and queued() == 0:
        lane.parking |= waits_for_lanes() & (rank_among(waits_for_lanes()) % 2 == 1)


def is_overflowing() -> bool:
    return PROMOTES and cpu.top > STACK_LIMIT and cpu.state != cpu.caller


def _may_offer() -> bool:
    return not worker.offering and setting(Setting.WORKERS) > 1


def count_towards_fair_turn() -> None:
    worker.since_fair_turn += 1
    waiting = min(1 + (queued() if _descends() else forks.length()) // 64, 64)
    due = worker.since_fair_turn >= TUNING.quantum * (waiting * waiting if worker.finishing else 1)
    if due and worker.finishing and worker.since_fair_turn < TUNING.quantum * _SLOWER_WITHOUT_ROOM:
        due = any_lane(has_room_to_share())
    if SPAWNS and due:
        leader.bell = 0  # long before the pollers' numbers come round to its place again
    if due and (not SPAWNS or backlog.grant_fair_turn()):
        worker.since_fair_turn, worker.finishing, worker.owed = 0, False, True
        worker.fair_turns += 1
        if cpu.lane == worker.fair_turns % WIDTH and cpu.state >= FIRST_STATE:
            lane.parking = True


def share() -> None:
    """Promotes frames: those that must leave their lanes, and while work is wanted, one with spare children."""
    if not PROMOTES:
        return
    # Offers of woken tasks alone would leave the search for more of them to one lane.
    wanted = queued() < regrouping.demand(count_lanes(is_hungry())) + u32(_may_offer()) or (
        _may_offer() and forks.length() == 0
    )
    giving = (
        FORKS
        and wanted
        and not round_fuel.keeps_its_work()
        and cpu.state >= FIRST_STATE
        and has_unstarted(True)
    )
    if FORKS and TUNING.narrowings and wanted:
        giving = _is_among_the_deepest(giving)
    blocked = False
    for _ in range(TUNING.promotions):
        running = cpu.state >= FIRST_STATE and not blocked
        is_deep = is_overflowing() and cpu.top - lane.bottom > STACK_LIMIT // 2
        needed = running and (is_deep or (FORKS and lane.parking and not can_leave_whole()))
        giving = giving and running and lane.bottom < cpu.top
        if not any_lane(needed or giving):
            break
        moved = promote(needed) if needed or giving else Moved(0, 0, False)
        blocked |= moved.failed
        giving = giving and moved.children == 0
        if has_children():
            _push_chain(forks.push, moved.first_child, moved.children)
    if cpu.state >= FIRST_STATE and is_overflowing() and cpu.top - lane.bottom <= STACK_LIMIT // 2:
        slide_down()


def _is_among_the_deepest(giving: bool) -> bool:
    """Unless many lanes are idle, only those give whose oldest frames are likely to stand for the most work."""
    if 4 * count_lanes(is_idle()) < WIDTH and not round_fuel.pace.robbed:
        depth = cpu.top - lane.bottom
        for _ in static_range(TUNING.narrowings):
            givers, depths = count_lanes(giving), lane_sum(depth if giving else 0)
            giving &= depth * givers >= depths
    return giving


def empty_outboxes() -> None:
    _push_chain(_push_ready, woken.first, woken.length)
    woken.length = 0
    if SPAWNS:
        backlog.end_round()


def _push_chain(push: Any, child: u32, count: u32) -> None:
    while any_lane(count != 0):
        pushed = child if count != 0 else 0
        if count > 1:
            child = words_of(child)[Head.OLDER]
        count -= min(count, 1)
        push(pushed)


def _push_ready(task: u32) -> None:
    if SPAWNS:
        spawns.push(_unless_a_turn(task))
    else:
        turns.push(task)


def _unless_a_turn(task: u32) -> u32:
    """Queues the tasks that have run, and timers, as turns. Gives the others back."""
    is_turn = task != 0 and (
        words_of(task)[Head.SHAPE] & WHOLE != 0 or words_of(task)[Head.STATE] & LOW_HALF in OPTIONS.timers
    )
    turns.push(task if is_turn else 0)
    return 0 if is_turn else task


def _receive(task: u32) -> None:
    if task != 0:
        lane.incoming = task


def _is_a_forks_turn() -> bool:
    """Tasks that keep yielding must not keep new ones from starting, while there is memory for them.

    A search that descends leaves none for as long as it lasts, and a cancellation of it may fork.
    """
    contest = worker.round % 2 == 0 and queued() != forks.length() and forks.length() != 0
    return contest and (_descends() or any_lane(has_room_to_share()))


def feed(cell_is_full: bool) -> None:
    """Finds tasks for the idle lanes."""
    if not any_lane(is_hungry()):
        return
    first = rank_among(is_idle()) == 0 and is_idle()
    source = worker.fair_turns % 3 if worker.owed else 3
    if source == 0 and worker.offering:
        cell = first_lane(cell_is_full) if any_lane(cell_is_full) else 0
        task = shuffle(offers.take(worker.index, cpu.lane == cell), cell)
        sync_lanes()  # passes on the acquire in `take`
        _receive(task if first else 0)
    elif has_children() and (source == 1 or (source == 3 and _is_a_forks_turn())):
        _receive(forks.pop(first, source == 1))
    if SPAWNS:
        _feed_alternately(first, source == 2)
    _receive((pollers if SPAWNS else turns).pop(is_hungry(), True))
    if has_children():
        _receive(forks.pop(is_hungry(), False))
    worker.owed = False


def _feed_alternately(first: bool, is_fair_turn: bool) -> None:
    digs, woken_before = _descends() & is_fair_turn, turns.length()
    most_starts = backlog.most_starts()
    if not digs:
        alternation.polls_due = _feed_due(pollers, alternation.polls_due)
        alternation.turns_due = _feed_due(turns, alternation.turns_due)
    may_start = first if digs else rank_among(is_hungry()) < most_starts
    _receive(task := spawns.pop(is_hungry() & may_start, digs | (not _descends())))
    _receive(turns.pop(is_hungry(), True))
    alternation.turns_due += (started := count_lanes(task != 0))
    alternation.polls_due += max(started, u32(turns.length() != woken_before))


def _feed_due(queue: Deque, due: u32) -> u32:
    """A short queue gets one lane. A long one gets all that are due, or it would pile up. Gives how many still are."""
    due = due if queue.length() > 4 * WIDTH else min(due, 1)
    _receive(task := queue.pop(is_hungry() & (rank_among(is_hungry()) < due), True))
    return due - count_lanes(task != 0)


def steal() -> None:
    """It comes before `share`, because what other workers offer is older, and so larger, than what is left here."""
    hungry = count_lanes(is_hungry())
    unfed = hungry - min(hungry, queued())
    # While the newest run first, fair turns are too rare to fetch a turn from an offer that nobody takes.
    recalls = SPAWNS and alternation.must_recall & worker.offering & _descends()
    if not recalls:
        if unfed == 0 or (8 * unfed < TUNING.hungry_eighths * WIDTH and not worker.offering):
            return
    victim = worker.index if worker.offering else offers.find_victim()
    if victim == offers.NOBODY:
        return
    task = offers.take(victim, True)
    trace.stole(victim, task)
    worker.steals += u32(any_lane(task != 0) and victim != worker.index)
    worker.offering = False
    if has_children():
        forks.push(_unless_a_turn(task) if SPAWNS else task)
    else:
        _push_ready(task)


def offer() -> bool:
    """Offers the oldest of what the lanes have not taken. Says whether there was any."""
    if not _may_offer() or queued() == 0:
        return False
    task = forks.pop(True, True) if has_children() else u32(0)
    if SPAWNS:
        task |= spawns.pop(task == 0, True)
    turn = turns.pop(task == 0, True)
    if SPAWNS:
        turn |= pollers.pop(task | turn == 0, True)
        alternation.must_recall = any_lane(turn != 0)
    offers.publish(task | turn)
    return True
