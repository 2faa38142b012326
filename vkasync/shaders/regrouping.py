"""Runs like with like. A *kind* is a costly case of the state switch; lanes in different ones take turns.

While that costs more than rounds would, each *batch* runs one kind, and then only cheap states. Lanes that have
come to other kinds put their whole stacks on the worker's shelf, and take from it stacks of this kind. Lanes
left over get new work in the usual ways, or as recruits of a team, so the shelf fills until batches do.

Invariants:
- The shelf is a heap block that only this worker uses, and is freed as soon as it is empty: the run may end.
- It has a ring for each kind (see `stack_spill`). Lane k keeps the ends of ring k.
- A ring is first in, first out, and fair turns go round the rings, so nothing starves on the shelf. Each also
  parks one task, so neither does what a shelved task has yet to start. A fair turn breaks a team up, so a
  team goes round the rings earlier, of its own accord. That forestalls one only if a lane is free or can be shelved.
"""

from vkasync.frontend.intrinsics import (
    Registers,
    any_lane,
    count_lanes,
    first_lane,
    lane_max,
    lane_sum,
    multiply_high,
    rank_among,
    shuffle,
    sync_lanes,
)
from vkasync.ir.machine import FIRST_STATE, IDLE, cpu
from vkasync.lang.functions import static_range
from vkasync.lang.types import u32
from vkasync.shaders import gathering, stack_spill, teams
from vkasync.shaders.deque import forks, queued, turns
from vkasync.shaders.heap import allocate, class_of, free, has_room_to_share, words_of
from vkasync.shaders.layout import HALF, NO_KIND, Row
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.promotion import has_unstarted
from vkasync.shaders.state import (
    STACK_LIMIT,
    TUNING,
    WIDTH,
    is_idle,
    lane,
    row,
    uniform,
    worker,
)

KINDS = OPTIONS.kinds  # 0 in a program that does not regroup
_MOST_CHEAP_STEPS = 8
_MOST_WAITS = 4
_CALM_ROUNDS = 3
_FULL = 6  # eighths of the lanes
_STOCK = 4  # likewise: tasks that there should be of each kind


class Gate(Registers):
    """The state switch uses these."""

    open: bool  # this lane may enter a costly case
    closing: bool  # only in the round's first step; the same in all lanes
    kind: u32  # the last that this lane entered


class Shelf(Registers):
    block: u32
    head: u32
    length: u32
    step_fuel: u32  # what a step of the last batch used
    waits: u32  # rounds since that batch
    calm: u32  # rounds for which the lanes have been in one kind
    hungry: bool  # there are too few tasks for full batches
    recent: u32  # the kind that this lane last entered
    is_possible: bool  # nothing so far speaks against regrouping after this round
    turn: u32  # the ring from which a fair turn looks


gate, shelf = Gate("gate"), Shelf("shelf")


def _pays(fuel: u32, kinds: u32, steps: u32) -> bool:
    """Whether running that many kinds in turn wastes more than the rounds of regrouping cost."""
    return fuel * (max(kinds, 1) - 1) > steps * (TUNING.most_fuel // 4)


def handle() -> u32:
    """The shelf's, or 0. With what is in the block, it is all that a context needs."""
    return shelf.block if KINDS else 0


def take_up(block: u32) -> None:
    if KINDS:
        ends = u32(0)
        if block != 0:
            ends = words_of(block)[cpu.lane]
            stack_spill.load_pattern(block, KINDS)
        shelf.block, shelf.head, shelf.length, shelf.turn = block, ends & 0xFF, ends >> 8 & 0xFF, ends >> HALF
        shelf.step_fuel, shelf.waits, shelf.hungry, shelf.turn = 0, 0, False, uniform(shelf.turn)
        gate.open, gate.closing, gate.kind = True, False, NO_KIND
        shelf.recent, shelf.is_possible, shelf.calm = NO_KIND, True, 0


def look_before_running() -> None:
    """Makes this round stop at the kinds, and the next regroup if they differ. That batch shows whether it pays."""
    if KINDS:
        gate.open, gate.closing, shelf.step_fuel = False, True, TUNING.most_fuel


def demand(idle: u32) -> u32:
    """How many ready tasks the worker should have at hand. While batches are full, the shelf feeds idle lanes."""
    return u32(shelf.hungry) * WIDTH if KINDS and gate.closing else idle


def is_regrouping() -> bool:
    return KINDS != 0 and gate.closing


def is_in_the_batch() -> bool:
    return is_regrouping() and gate.open & (_kind_of(cpu.state) != NO_KIND)


def ends_round(can_run: bool, steps: u32) -> bool:
    """Whether a batch is over, or the lanes have just shown that they should be regrouped."""
    if not KINDS:
        return False
    if gate.closing:
        return steps >= _MOST_CHEAP_STEPS or not any_lane(can_run & (_kind_of(cpu.state) == NO_KIND))
    if not (shelf.is_possible and any_lane(_pays(u32(worker.fuel - cpu.fuel), KINDS, steps))):
        return False
    strays = count_lanes((gate.kind != NO_KIND) & (gate.kind != ~lane_max(~gate.kind)))
    return 2 * strays > WIDTH


def note_cost(steps: u32) -> None:
    if KINDS and any_lane(gate.kind != NO_KIND):
        shelf.step_fuel = lane_max(u32(worker.fuel - cpu.fuel)) // steps
        shelf.recent, gate.kind = gate.kind, NO_KIND


def _kind_of(state: u32) -> u32:
    return row(state, Row.KIND)


def _has_more_tasks() -> bool:
    return (queued() != 0) | teams.exists()


def _is_a_teams_turn() -> bool:
    return teams.exists() & (worker.since_fair_turn >= TUNING.quantum // 2)


def _hides_work(*, besides_next: bool) -> bool:
    """An idle lane's stack means nothing."""
    return cpu.state >= FIRST_STATE and has_unstarted(besides_next)


def regroup() -> None:
    """Chooses this round's kind, if that is worth while, and brings tasks of it to the lanes."""
    if not KINDS:
        return
    recent, was_closing = shelf.recent, gate.closing
    gate.open, gate.closing, shelf.recent, shelf.hungry = True, False, NO_KIND, False
    shelf.step_fuel -= shelf.step_fuel // 8  # so that it runs down while no kind is entered
    shelf.is_possible = True
    if shelf.block == 0 and not _pays(shelf.step_fuel, KINDS, 1):
        return
    goes_on = (cpu.state == cpu.caller) & (recent != NO_KIND) & (_kind_of(cpu.state) == recent)
    if was_closing & (2 * count_lanes(goes_on) > WIDTH) & (not (worker.owed | _is_a_teams_turn())):
        gate.open, gate.closing = goes_on, True  # a newcomer would hold up a batch that was preempted
        return
    words = stack_spill.words_to_move()
    is_movable = (words <= stack_spill.MOST_WORDS) & (cpu.top <= STACK_LIMIT) & (not lane.parking)
    kind = _kind_of(cpu.state) if is_movable else NO_KIND
    seen = recent if kind == NO_KIND and is_movable and cpu.state != IDLE else kind
    rank, waiting, is_present = u32(0), u32(0), False  # the last two are of the kind with this lane's number
    for number in static_range(KINDS):
        before, count = rank_among(kind == number), count_lanes(kind == number)
        found = any_lane(seen == number)
        rank = before if kind == number else rank
        waiting, is_present = (count, found) if cpu.lane == number else (waiting, is_present)

    shelf.calm = shelf.calm + 1 if count_lanes(is_present) == 1 else 0
    present = count_lanes(is_present | (shelf.length != 0) & (shelf.calm < _CALM_ROUNDS))
    gate.closing = _pays(shelf.step_fuel, present, 1)
    shelf.is_possible = (present == 1) & (2 * count_lanes(seen != NO_KIND) > WIDTH)
    if gate.closing and shelf.block == 0:
        if not was_closing:  # the lanes keep their tasks for a round, in which they all share their work
            has_more = _has_more_tasks() or any_lane(_hides_work(besides_next=True))
            gate.closing = shelf.hungry = has_more and any_lane(has_room_to_share())
            gate.open = not gate.closing
            return
        _open_shelf(words if kind != NO_KIND else 0)
        gate.closing = shelf.block != 0
    if shelf.block != 0:
        _exchange(kind if gate.closing else NO_KIND, rank, waiting if gate.closing else 0, words)
        if not any_lane(shelf.length != 0):
            if cpu.lane == 0:
                free(shelf.block, _size_class())
            shelf.block = 0


def _open_shelf(words: u32) -> None:
    """If there is memory. The lane that has the most `words` to shelve sets the pattern."""
    shelf.block = uniform(allocate(_size_class(), False) if cpu.lane == 0 else 0)
    sync_lanes()
    if (cpu.lane == lane_max(words << 8 | cpu.lane) & 0xFF) & (shelf.block != 0):
        stack_spill.set_pattern(shelf.block, KINDS, words)
    sync_lanes()


def _size_class() -> u32:
    return class_of(u32(stack_spill.shelf_words(KINDS, WIDTH)))


def _exchange(kind: u32, rank: u32, waiting: u32, words: u32) -> None:
    total, is_stocked = waiting + shelf.length, shelf.length != 0
    chosen = lane_max(total << 8 | cpu.lane) & 0xFF
    is_fair_turn = (worker.owed | _is_a_teams_turn()) & any_lane(is_stocked)
    if is_fair_turn:
        later = is_stocked & (cpu.lane >= shelf.turn)
        chosen = first_lane(later if any_lane(later) else is_stocked)
    is_small = uniform(shuffle(total, chosen)) < _FULL * WIDTH // 8
    has_others = _has_more_tasks() | worker.offering
    is_scarce = 8 * (lane_sum(total) + forks.length()) < _STOCK * WIDTH * count_lanes(total != 0)
    shelf.hungry = gate.closing & is_scarce
    if gate.closing & is_small & has_others & (shelf.waits < _MOST_WAITS) & (not is_fair_turn):
        chosen, shelf.waits = NO_KIND, shelf.waits + 1  # this round is for the queued tasks
    elif gate.closing:
        shelf.waits = 0
        turns.push(0 if is_small else lane.incoming)  # they would hold lanes through the batch
        lane.incoming = lane.incoming if is_small else 0
        gathering.spare.is_blank &= is_small  # it describes the incoming task

    place = shuffle(shelf.length | shelf.head << 8, kind % WIDTH) + rank
    gate.open = kind == chosen or kind == NO_KIND
    is_shelved = not gate.open and place & 0xFF < WIDTH
    slot = stack_spill.slot_of(kind, (place & 0xFF) + (place >> 8))
    if is_shelved:
        stack_spill.put(shelf.block, slot, words)
        gate.open = True
    shelf.length = shelf.length if cpu.lane == chosen else min(total, WIDTH)
    sync_lanes()
    if chosen != NO_KIND:
        # Fair turns go three to the queues and the offer (see `balance.feed`), and then three to the shelf.
        kept = worker.owed & (worker.fair_turns // 3 % 2 == 0)
        if (_fill_lanes(chosen, u32(kept)) != 0) & is_fair_turn:
            shelf.turn, worker.owed = chosen + 1, kept
            if teams.exists():
                worker.since_fair_turn = 0
            else:
                _expose_one()
    if teams.exists() and is_shelved and cpu.state == IDLE:
        stack_spill.redirect(shelf.block, slot, *teams.recruit())
    words_of(shelf.block)[cpu.lane] = shelf.head | shelf.length << 8 | shelf.turn << HALF
    sync_lanes()


def _expose_one() -> None:
    """Parks one of the tasks that have not started all their children, in an order that keeps no rhythm."""
    hides = _hides_work(besides_next=False)
    lane.parking |= hides & (
        rank_among(hides) == multiply_high(worker.fair_turns * 0x9E3779B9, count_lanes(hides))
    )


def _fill_lanes(kind: u32, kept: u32) -> u32:
    """Gives tasks of that kind to the idle lanes but `kept`, and says how many."""
    idle, order = count_lanes(is_idle()), rank_among(is_idle())
    taken, head = min(idle - min(kept, idle), uniform(shuffle(shelf.length, kind))), shuffle(shelf.head, kind)
    if is_idle() and order < taken:
        stack_spill.take(shelf.block, stack_spill.slot_of(kind, head + order))
    if cpu.lane == kind:
        shelf.head, shelf.length = (shelf.head + taken) % WIDTH, shelf.length - taken
    return taken
