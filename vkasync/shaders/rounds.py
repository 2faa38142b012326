"""One round of a worker: share work, feed idle lanes, step through the state switch, deliver results.

The last two repeat, as the legs of a relay, while each lane finds its own next task. A team that regroups
repeats more: it runs several short batches in a round.

Invariants:
- Collectives stand only in flow that is the same for all lanes, and never inside the state switch.
- Between rounds, all of a worker's work is on its lanes' stacks, in its two queues, on its shelf or in its offer.
"""

from typing import Any

from vkasync.frontend.intrinsics import any_lane, count_lanes
from vkasync.lang.types import u32
from vkasync.passes.machine import FAILED, FIRST_STATE, IDLE, RETURNING, YIELDING, cpu
from vkasync.shaders import (
    balance,
    heap,
    joins,
    offers,
    regrouping,
    round_fuel,
    slices,
    subgroups,
    teams,
    trace,
)
from vkasync.shaders.deque import forks, turns
from vkasync.shaders.fanning import fan
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.promotion import can_leave_whole, leave_whole
from vkasync.shaders.round_fuel import STEP_COST, pace
from vkasync.shaders.state import FORKS, STACK_LIMIT, TUNING, WAITS, is_idle, lane, worker
from vkasync.shaders.sync import direct_handoff
from vkasync.shaders.sync.parking import commit_park, make_ready, woken

# Generated for each program: moving the word registers from and to the stack, and the state switch.
# That has two halves, so that a lane gets through a call and a return in one pass over the cases.
load_registers: Any = OPTIONS.load_registers
store_registers: Any = OPTIONS.store_registers
start_tasks: Any = OPTIONS.start_tasks
resume_tasks: Any = OPTIONS.resume_tasks
STEPS_PER_CHECK = OPTIONS.steps_per_check


def _charges_by_clock() -> bool:
    return slices.HAS_CLOCK and slices.LOOP_BUDGET is None


def forget_work() -> None:
    """Leaves the worker with no task at all."""
    cpu.state, cpu.caller, cpu.top, cpu.fuel = IDLE, RETURNING, 0, 0
    lane.bottom, lane.parent, lane.place, lane.incoming, lane.parking = 0, 0, 0, 0, False
    worker.since_fair_turn, worker.fair_turns, worker.finishing, worker.owed = 0, 0, False, False
    worker.offering, worker.is_shared = False, False
    round_fuel.forget()
    forks.head, forks.tail, turns.head, turns.tail = 0, 0, 0, 0
    lane.wait_record, woken.first, woken.last, woken.length, fan.task = 0, 0, 0, 0, 0
    fan.unanswered = 0
    regrouping.take_up(0)


def play(cell: u32) -> tuple[u32, bool]:
    """Takes and gives what this lane's offer cell holds. Also says whether the dispatch has been told to stop."""
    if regrouping.KINDS and teams.POOLED:
        steps = _play_batches(cell != 0)
    else:
        if FORKS:
            _schedule(cell != 0)
        else:
            _schedule_alone()
        steps = _relay()[0]
    cell, stop = offers.own_cell(), slices.stop_flag()
    if _charges_by_clock():
        slices.charge(steps)
    if FORKS:
        balance.empty_outboxes()
    pace.robbed = worker.offering & (not any_lane(cell != 0))
    worker.offering &= not pace.robbed
    return cell, any_lane(stop != 0)


def _play_batches(cell_is_full: bool) -> u32:
    """Gives the steps of the last leg."""
    batch = u32(1)
    while True:
        _schedule(cell_is_full, batch != 1)
        steps, only_regroups = _relay()
        if not (only_regroups & (batch < TUNING.relay_legs)):
            return steps
        batch += 1


def _relay() -> tuple[u32, bool]:
    """Gives the steps of the last leg, and whether `_team_only_regroups`."""
    leg = u32(1)
    while True:
        if lane.incoming != 0:
            joins.load_incoming()
        trace.before_tasks()
        steps = _run_tasks()
        if not _charges_by_clock():
            slices.charge(steps)
        trace.after_tasks()
        only_regroups = _team_only_regroups()
        if only_regroups or not (_vacate() and leg < TUNING.relay_legs):
            break
        leg += 1
        if woken.length != 0:
            lane.incoming, woken.length = woken.first, 0
    return steps, only_regroups


def _team_only_regroups() -> bool:
    """Whether a team has run a short batch, and needs nothing of the scheduler but another."""
    if not (regrouping.KINDS and teams.POOLED):
        return False
    has_stopped = (cpu.state == YIELDING) | (cpu.state == FAILED) | lane.parking | lane.stopping
    is_long = worker.fuel - cpu.fuel >= TUNING.most_fuel
    needs_more = worker.offering | any_lane(has_stopped | is_long | balance.is_overflowing())
    return teams.exists() & regrouping.is_regrouping() & (not needs_more)


def _vacate() -> bool:
    """Delivers results and parks tasks. Says whether the lanes can go on with no help from the scheduler.

    That is so when all have stopped, nothing is queued, and each has at most one task to go on with: the parent
    that it returned to, or one that it woke.
    """
    is_done = (cpu.state == RETURNING) & (not teams.exists())
    worker.finishing |= any_lane(is_done)
    if is_done:
        joins.deliver_result()
    if not FORKS:
        return False
    if cpu.state == YIELDING:
        cpu.state, lane.parking = cpu.caller, True
    if lane.parking and can_leave_whole():
        task = leave_whole()
        if WAITS and task != 0 and lane.wait_record != 0:
            task = commit_park(task)
        if task != 0:
            make_ready(task)
    next_tasks = u32(lane.incoming != 0) + woken.length
    is_stuck = any_lane((cpu.state != IDLE) | (next_tasks > 1) | lane.stopping)
    return (not is_stuck) & any_lane(next_tasks != 0) & (balance.queued() == 0) & (not worker.owed)


def has_work() -> bool:
    return any_lane(not is_idle()) | (balance.queued() | regrouping.handle() != 0) | worker.offering


def _schedule_alone() -> None:
    """With no other task to run, a frame leaves the stack only to make room."""
    if cpu.state == YIELDING:
        cpu.state = cpu.caller
    balance.share()
    worker.fuel = TUNING.most_fuel


def _schedule(cell_is_full: bool, only_regroups: bool = False) -> None:
    was_busy = only_regroups or has_work()
    pace.in_bulk &= was_busy
    if was_busy and not only_regroups:
        balance.count_towards_fair_turn()
        if teams.exists() and (worker.owed | any_lane(balance.is_overflowing())):
            teams.break_up()
        if not teams.exists():
            round_fuel.look_at_lanes()
            balance.shed_owners()
            balance.share()
    if regrouping.KINDS and was_busy:
        regrouping.regroup()
    if teams.exists():
        teams.draw(regrouping.is_regrouping(), regrouping.is_in_the_batch())
        worker.fuel = TUNING.bulk_fuel
    else:
        _find_work(cell_is_full, was_busy)
    offers.advertise()


def _find_work(cell_is_full: bool, was_busy: bool) -> None:
    balance.feed(cell_is_full)
    balance.fan_out()
    spreading = any_lane(lane.incoming != 0) & any_lane(balance.is_hungry())
    held_up = any_lane(lane.parking | balance.is_overflowing())
    in_demand = balance.offer() & pace.robbed
    round_fuel.choose_fuel(spreading | in_demand | held_up | (not was_busy))
    if regrouping.is_regrouping() and any_lane(regrouping.is_in_the_batch()):  # the round ends with it
        worker.fuel = TUNING.bulk_fuel


def _can_run() -> bool:
    return (cpu.state >= FIRST_STATE) & ((cpu.top <= STACK_LIMIT) | (cpu.state == cpu.caller))


def _run_tasks() -> u32:
    """Steps until the fuel is gone, or the lanes that have stopped are worth a round. Gives the steps."""
    steps, cpu.fuel = u32(0), worker.fuel
    started = count_lanes(_can_run() & (not lane.parking))
    if started == 0:
        worker.is_shared = False
        return steps
    held = cpu.state
    cpu.state = IDLE if lane.parking else held
    load_registers()
    patience, shared = int(started) * (TUNING.tolerated_waste // 4 if WAITS else TUNING.tolerated_waste), 0
    has_served = False
    subgroups.begin_round()
    direct_handoff.begin_leg()
    while True:
        for _ in range(STEPS_PER_CHECK):
            start_tasks()
            direct_handoff.try_park()
            resume_tasks()
            heap.free_released()
        if subgroups.SUBGROUPS and round_fuel.pauses_to_share(subgroups.waits_for_lanes()):
            steps, shared = steps + STEPS_PER_CHECK, TUNING.bulk_fuel
            break
        before = cpu.fuel
        subgroups.serve()
        shared += before - cpu.fuel
        has_served |= before != cpu.fuel
        steps += STEPS_PER_CHECK
        running, out_of_fuel = count_lanes(_can_run()), any_lane(cpu.fuel <= 0)
        patience -= int(started - running) * (STEPS_PER_CHECK * STEP_COST)
        if (running == 0) | out_of_fuel | (patience <= 0) | regrouping.ends_round(_can_run(), steps):
            break
    regrouping.note_cost(steps)
    subgroups.end_round()
    direct_handoff.end_leg()
    if subgroups.SUBGROUPS:
        pace.has_paused &= not has_served
        worker.is_shared = not any_lane(4 * (worker.fuel - cpu.fuel - shared) >= shared)
    if lane.parking:
        cpu.state = held
    else:
        store_registers()
    return steps
