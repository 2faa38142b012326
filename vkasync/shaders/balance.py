"""Who runs what: sharing work, feeding idle lanes, and fairness. All lanes call these together.

Sharing is lazy: a lane gives work up only when another lane is idle or the worker's offer has been taken.

Spawned and woken tasks run oldest first, which worklist algorithms need. A search that spawns its children would fill
the memory that way. So while that backlog is large and growing, the newest run first, until it is small again or a
task blocks: what that waits for may be among the old ones. A task that awaits its own group is more often part of the
search, so that counts only now and then: more seldom if the backlog has grown since the last time, and else more often.

The newest could bury a task that sleeps or yields for as long as the search lasts, and with it a timeout. So in a
program that spawns, those and the preempted ones are *pollers*, with a queue of their own. It takes turns with the
spawned and woken tasks.

Nothing starves. Every so many rounds a worker has a fair turn: it parks one lane's task, each lane in rotation,
which exposes all that the task had not started; and the freed lane goes to the longest waiter in the offer,
the forks or the turns, also in rotation. Starting old forks costs memory, so while tasks are finishing anyway,
and many forks wait or memory is short, fair turns come less often.
"""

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
from vkasync.ir.machine import FIRST_STATE, YIELDING, cpu
from vkasync.lang.functions import static_range
from vkasync.lang.types import u32
from vkasync.shaders import offers, regrouping, round_fuel, trace
from vkasync.shaders.deque import Deque, forks, pollers, turns
from vkasync.shaders.heap import has_room_to_share, words_of
from vkasync.shaders.layout import LOW_HALF, WHOLE, Head, Setting
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.promotion import Moved, can_leave_whole, has_unstarted, promote, slide_down
from vkasync.shaders.state import (
    FORKS,
    POLLS,
    STACK_LIMIT,
    TUNING,
    WAITS,
    WIDTH,
    is_idle,
    lane,
    setting,
    worker,
)
from vkasync.shaders.subgroups import SUBGROUPS, waits_for_lanes
from vkasync.shaders.sync.parking import woken

_SLOWER_WITHOUT_ROOM = 256
_MOST_PATIENCE = 1 << 16


class Polls(Registers):
    """These are the same in all lanes."""

    are_due: bool  # lanes have taken turns since one last took a poller
    are_offered: bool  # the worker's last offer may have some


class Descent(Registers):
    """Since the newest last began to run first. These are the same in all lanes."""

    backlog: u32  # at that time
    rounds: u32
    patience: u32  # rounds after which a task that awaits its group counts as a waiter


polls, descent = Polls("polls"), Descent("descent")


def _has_groups() -> bool:
    return len(OPTIONS.group_ends) != 0


def forget() -> None:
    if POLLS:
        pollers.head, pollers.tail, polls.are_due, polls.are_offered = 0, 0, False, True
    if _has_groups():
        descent.backlog, descent.rounds, descent.patience = 0, 0, 0


def is_waiter() -> bool:
    """Whether the lane's task has just stopped for something that may be among the oldest turns."""
    waits = cpu.state == YIELDING
    if POLLS:
        waits &= lane.wait_record != 0
    if _has_groups():
        waits &= (cpu.caller not in OPTIONS.group_ends) | (descent.rounds >= descent.patience)
    return waits


def is_hungry() -> bool:
    """Not every idle lane is: it may be serving subgroup tasks, or keeping in step with others (see `round_fuel`)."""
    is_served = (SUBGROUPS and any_lane(not is_idle()) & worker.is_shared) | round_fuel.spares_idle_lanes()
    return is_idle() & (worker.owed | (not is_served))


def shed_owners() -> None:
    """Parks every second subgroup task that waits for the lanes, so that other workers can take them."""
    if SUBGROUPS and worker.is_shared and _may_offer() and queued() == 0:
        lane.parking |= waits_for_lanes() & (rank_among(waits_for_lanes()) % 2 == 1)


def is_overflowing() -> bool:
    return cpu.top > STACK_LIMIT and cpu.state != cpu.caller


def queued() -> u32:
    return forks.length() + _ready()


def _ready() -> u32:
    return turns.length() + pollers.length() if POLLS else turns.length()


def _may_offer() -> bool:
    return not worker.offering and setting(Setting.WORKERS) > 1


def count_towards_fair_turn() -> None:
    worker.since_fair_turn += 1
    backlog = min(1 + (queued() if WAITS and worker.goes_deep else forks.length()) // 64, 64)
    due = worker.since_fair_turn >= TUNING.quantum * (backlog * backlog if worker.finishing else 1)
    if due and worker.finishing and worker.since_fair_turn < TUNING.quantum * _SLOWER_WITHOUT_ROOM:
        due = any_lane(has_room_to_share())
    if due:
        worker.since_fair_turn, worker.finishing, worker.owed = 0, False, True
        worker.fair_turns += 1
        if cpu.lane == worker.fair_turns % WIDTH and cpu.state >= FIRST_STATE:
            lane.parking = True


def share() -> None:
    """Promotes frames: those that must leave their lanes, and while work is wanted, one with spare children."""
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
        if FORKS:
            _push_chain(forks, moved.first_child, moved.children)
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
    _push_chain(turns, woken.first, woken.length)
    woken.length = 0
    if WAITS:
        has_grown, worker.backlog = turns.length() > worker.backlog, turns.length()
        if _has_groups():
            _time_descent(has_grown & (not worker.goes_deep))
        worker.goes_deep = (has_grown | worker.goes_deep & (not worker.has_waiter)) and _has_large_backlog()
        worker.has_waiter = False


def _time_descent(may_begin: bool) -> None:
    descent.rounds += 1
    if may_begin:
        has_grown = worker.backlog > descent.backlog
        descent.patience = (
            min(2 * descent.patience + 1, _MOST_PATIENCE) if has_grown else descent.patience // 2
        )
        descent.backlog, descent.rounds = worker.backlog, 0


def _has_large_backlog() -> bool:
    if turns.length() <= 4 * WIDTH:
        return False
    return turns.length() > TUNING.most_backlog // setting(Setting.WORKERS) or not any_lane(
        has_room_to_share()
    )


def _push_chain(queue: Deque, child: u32, count: u32) -> None:
    while any_lane(count != 0):
        pushed = child if count != 0 else 0
        if count > 1:
            child = words_of(child)[Head.OLDER]
        count -= min(count, 1)
        queue.push(_unless_polling(pushed))


def _unless_polling(task: u32, is_stolen: bool = False) -> u32:
    """Takes timers into the pollers' queue, and gives the other tasks back. A stolen one that has run may poll too."""
    if not POLLS:
        return task
    is_poller = task != 0 and (
        words_of(task)[Head.STATE] & LOW_HALF in OPTIONS.timers
        or (is_stolen and words_of(task)[Head.SHAPE] & WHOLE != 0)
    )
    pollers.push(task if is_poller else 0)
    return 0 if is_poller else task


def _receive(task: u32) -> None:
    if task != 0:
        lane.incoming = task


def _is_a_forks_turn() -> bool:
    """Tasks that keep yielding must not keep new ones from starting, while there is memory for them."""
    contest = worker.round % 2 == 0 and _ready() != 0 and forks.length() != 0
    return contest and any_lane(has_room_to_share())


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
    elif source == 1 or (source == 3 and _is_a_forks_turn()):
        _receive(forks.pop(first, source == 1))
    goes_deep = WAITS and worker.goes_deep
    is_oldest = (not goes_deep) | (source == 2)
    if POLLS and polls.are_due & (not (goes_deep & is_oldest)):
        _feed_pollers(is_hungry() & (rank_among(is_hungry()) == 0))
    turn = turns.pop(is_hungry() & (first | (not (goes_deep & is_oldest))), is_oldest)
    _receive(turn)
    if POLLS:
        polls.are_due |= any_lane(turn != 0)
        _feed_pollers(is_hungry())
    _receive(forks.pop(is_hungry(), False))
    worker.owed = False


def _feed_pollers(wanted: bool) -> None:
    _receive(poller := pollers.pop(wanted, True))
    polls.are_due &= not any_lane(poller != 0)


def steal() -> None:
    """It comes before `share`, because what other workers offer is older, and so larger, than what is left here."""
    hungry = count_lanes(is_hungry())
    unfed = hungry - min(hungry, queued())
    # While the newest run first, fair turns are too rare to fetch a poller from an offer that nobody takes.
    recalls = POLLS and polls.are_offered & worker.offering & worker.goes_deep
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
    forks.push(_unless_polling(task, is_stolen=True))


def offer() -> bool:
    """Offers the oldest of what the lanes have not taken. Says whether there was any."""
    if not _may_offer() or queued() == 0:
        return False
    task = forks.pop(True, True)
    offers.publish(_or_a_poller(task | turns.pop(task == 0, True)))
    return True


def _or_a_poller(task: u32) -> u32:
    if not POLLS:
        return task
    poller = pollers.pop(task == 0, True)
    polls.are_offered = any_lane(poller != 0)
    return task | poller
