"""One round of a worker: steal or share work, feed idle lanes, step through the state switch, deliver results.

Sharing and feeding are the costly part. So the rest repeats, as the *legs* of the round, while the lanes find their own
next tasks: a parent that they returned to, a task that they woke, or the items of a range (see `dealing` and `teams`).
A team that regroups repeats more: it runs several short batches in a round.

Invariants:
- Collectives stand only in flow that is the same for all lanes, and never inside the state switch.
- Between rounds, all of a worker's work is on its lanes' stacks, in its queues, on its shelf or in its offer.
"""

from typing import Any

from vkasync.frontend.intrinsics import any_lane, count_lanes
from vkasync.ir.machine import FAILED, FIRST_STATE, IDLE, NEVER_STALLS, RETURNING, STALLED, YIELDING, cpu
from vkasync.lang.types import u32
from vkasync.passes.lockstep import together
from vkasync.shaders import (
    backlog,
    balance,
    crews,
    dealing,
    gathering,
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
from vkasync.shaders.deque import pollers, queued
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.promotion import can_leave_whole, has_unstarted, leave_whole
from vkasync.shaders.round_fuel import STEP_COST, pace
from vkasync.shaders.state import (
    DEALS,
    FORKS,
    PROMOTES,
    SPAWNS,
    STACK_LIMIT,
    TUNING,
    WAITS,
    WIDTH,
    is_idle,
    lane,
    worker,
)
from vkasync.shaders.sync import direct_handoff
from vkasync.shaders.sync.parking import commit_park, make_ready, woken

# Generated for each program: moving the word registers from and to the stack, and the state switch.
# That has two halves, so that a lane gets through a call and a return in one pass over the cases.
load_registers: Any = OPTIONS.load_registers
store_registers: Any = OPTIONS.store_registers
pack_registers: Any = OPTIONS.pack_registers
unpack_registers: Any = OPTIONS.unpack_registers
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
    balance.forget()
    lane.wait_record, woken.first, woken.last, woken.length = 0, 0, 0, 0
    gathering.spare.block, gathering.spare.size_class, gathering.spare.has_slots = 0, 0, False
    gathering.spare.is_blank, cpu.most_serial, worker.is_new = False, NEVER_STALLS, False
    together.spare = 0
    teams.forget()
    regrouping.take_up(0)


def run_round(cell: u32) -> tuple[u32, bool]:
    """Takes and gives what this lane's offer cell holds. Also says whether the dispatch has been told to stop."""
    if len(teams.REGROUPED) != 0:
        steps = _run_batches(cell != 0)
    else:
        if FORKS:
            _schedule(cell != 0)
        else:
            _schedule_alone()
        steps = _run_legs()[0]
    cell, stop = offers.own_cell(), slices.stop_flag()
    if _charges_by_clock():
        slices.charge(steps)
    if FORKS:
        balance.empty_outboxes()
    if DEALS:
        gathering.free_spare()
    subgroups.free_spare()
    pace.robbed = worker.offering & (not any_lane(cell != 0))
    worker.offering &= not pace.robbed
    return cell, any_lane(stop != 0)


def _run_batches(cell_is_full: bool) -> u32:
    """Gives the steps of the last leg."""
    batch = u32(1)
    while True:
        _schedule(cell_is_full, batch != 1)
        steps, only_regroups = _run_legs()
        if not (only_regroups & (batch < TUNING.most_legs)):
            return steps
        batch += 1


def _run_legs() -> tuple[u32, bool]:
    """Gives the steps of the last leg, and whether the worker is a team that only needs to regroup and go on."""
    leg = u32(1)
    while True:
        if lane.incoming != 0:
            joins.load_incoming()
        if DEALS and not _spread_ranges(leg != 1):
            return 0, False
        trace.before_tasks()
        if len(OPTIONS.leaves) == 0:
            teams.forget()  # there is none by now, and this lets drivers know
        steps = _run_tasks()
        has_stalled = DEALS and any_lane(dealing.end_stall())
        if not _charges_by_clock():
            slices.charge(steps)
        trace.after_tasks()
        if teams.exists():
            teams.finish()
            if not teams.exists():
                cpu.most_serial = 0  # the worker has nothing else, so it spreads the parent's next range
                round_fuel.between_phases()
        if teams.exists():
            goes_on = _team_goes_on()
            if regrouping.is_regrouping():
                return steps, goes_on
        else:
            goes_on = _vacate(has_stalled)
            if DEALS and goes_on & (not (has_stalled | _has_spare_work())):
                cpu.most_serial = min(cpu.most_serial, WIDTH)
        if not (goes_on & (leg < TUNING.most_legs)):
            return steps, False
        leg += 1
        if woken.length != 0:
            lane.incoming, woken.length = woken.first, 0


def _spread_ranges(may_wait: bool) -> bool:
    """Ends the ranges that lanes have just gathered, and starts others. Says whether the lanes should run now."""
    gathering.add_slots()
    if not teams.exists() and dealing.deal(may_wait):
        return False
    if not teams.exists():
        return True
    if teams.starts_regrouping():
        regrouping.look_before_running()
    teams.advance(regrouping.is_regrouping(), regrouping.is_in_the_batch())
    if teams.exists():
        worker.fuel = TUNING.most_fuel if teams.is_ending() else TUNING.bulk_fuel
    elif teams.filled_its_lanes():
        worker.fuel, cpu.most_serial = TUNING.most_fuel, max(cpu.most_serial, WIDTH)
    elif not regrouping.is_regrouping():
        round_fuel.between_phases()
    return not (teams.exists() and teams.must_settle(regrouping.is_regrouping()))


def _team_goes_on() -> bool:
    """Whether a team has had a short leg, and needs nothing of the scheduler but more items."""
    has_stopped = (cpu.state == FAILED) | lane.parking | lane.stopping | (woken.length != 0)
    is_long = worker.fuel - cpu.fuel >= TUNING.most_fuel
    return not any_lane(has_stopped | is_long | balance.is_overflowing())


def _vacate(has_stalled: bool) -> bool:
    """Delivers results and parks tasks. Says whether the lanes can go on with no help from the scheduler.

    That is so when nothing is queued, and each lane that has stopped has at most one task to go on with: the parent
    that it returned to, or one that it woke. Lanes may be running only if one `has_stalled` at a range.
    """
    is_done = cpu.state == RETURNING
    worker.finishing |= any_lane(is_done)
    if is_done:
        joins.deliver_result()
    if not FORKS:
        return False
    if SPAWNS:
        backlog.note_waiters()
    if cpu.state == YIELDING:
        cpu.state, lane.parking = cpu.caller, True
    poller = u32(0)
    if lane.parking and can_leave_whole():
        task = leave_whole()
        if SPAWNS and lane.wait_record == 0:
            poller, task = task, 0
        if WAITS and task != 0 and lane.wait_record != 0:
            task = commit_park(task)
        if task != 0:
            make_ready(task)
    if SPAWNS:
        pollers.push(poller)
    next_tasks = u32(lane.incoming != 0) + woken.length
    may_run_on = has_stalled & (cpu.state >= FIRST_STATE) & (next_tasks == 0) & (not lane.parking)
    is_stuck = any_lane((cpu.state != IDLE) & (not may_run_on) | (next_tasks > 1) | lane.stopping)
    has_more = has_stalled | any_lane(next_tasks != 0)
    return (not is_stuck) & has_more & (queued() == 0) & (not worker.owed)


def has_work() -> bool:
    return any_lane(not is_idle()) | _has_spare_work()


def _has_spare_work() -> bool:
    """Whether any task waits off the lanes. No team may form then, as it would take that task for a piece."""
    return (queued() | regrouping.handle() != 0) | worker.offering


def _schedule_alone() -> None:
    """With no other task to run, a frame leaves the stack only to make room."""
    if cpu.state == YIELDING:
        cpu.state = cpu.caller
    balance.share()
    worker.fuel = TUNING.most_fuel


def _schedule(cell_is_full: bool, only_regroups: bool = False) -> None:
    if worker.is_new:
        worker.is_new, cpu.most_serial = False, 0
        round_fuel.between_phases()
        return
    was_busy = only_regroups or has_work()
    pace.in_bulk &= was_busy
    if was_busy and not only_regroups:
        balance.count_towards_fair_turn()
        if teams.exists():
            hides_work = teams.is_ending() and cpu.state >= FIRST_STATE and has_unstarted(False)
            teams.team.must_break_up |= worker.owed | (queued() != 0)
            teams.team.must_break_up |= any_lane(balance.is_overflowing() | hides_work)
        else:
            round_fuel.look_at_lanes()
    if not teams.exists():
        balance.steal()
        if was_busy:
            balance.shed_owners()
            balance.share()
    if regrouping.KINDS and was_busy and teams.may_regroup():
        regrouping.regroup()
    if not teams.exists():
        _find_work(cell_is_full, was_busy)
        offers.advertise()
    dealing.choose_limit(_has_spare_work() | teams.exists())


def _find_work(cell_is_full: bool, was_busy: bool) -> None:
    balance.feed(cell_is_full)
    spreading = any_lane(lane.incoming != 0) & any_lane(balance.is_hungry())
    held_up = any_lane(lane.parking | balance.is_overflowing())
    in_demand = balance.offer() & pace.robbed
    round_fuel.choose_fuel(spreading | in_demand | held_up | (not was_busy))
    if regrouping.is_regrouping() and any_lane(regrouping.is_in_the_batch()):  # the round ends with it
        worker.fuel = TUNING.bulk_fuel


def _can_run() -> bool:
    return (cpu.state >= FIRST_STATE) & (not PROMOTES or (cpu.top <= STACK_LIMIT) | (cpu.state == cpu.caller))


def _has_stalled() -> bool:
    return DEALS and cpu.state == STALLED


def _is_out_of_fuel() -> bool:
    """Idle lanes pay for collective regions too, but only a crew's member can refill its fuel."""
    return (cpu.fuel <= 0) & (not (OPTIONS.queues and cpu.state == IDLE))


def _run_tasks() -> u32:
    """Steps until the fuel is gone, or the lanes that have stopped are worth a round. Gives the steps."""
    steps, cpu.fuel = u32(0), worker.fuel
    started = count_lanes(_can_run() & (not lane.parking))
    if started == 0:
        worker.is_shared = False
        return steps
    if OPTIONS.queues:
        crews.look_around()
    held = cpu.state
    cpu.state = IDLE if lane.parking else held
    load_registers()
    patience = int(started) * (TUNING.tolerated_waste // 8 if WAITS else TUNING.tolerated_waste)
    shared: int = 0
    has_served = False
    subgroups.begin_leg()
    direct_handoff.begin_leg()
    pack_registers()
    while True:
        # Even for one step this stays a loop. Without it, NVIDIA gave a large program 234 registers and not 168.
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
        running, out_of_fuel = count_lanes(_can_run()), any_lane(_is_out_of_fuel() | _has_stalled())
        patience -= int(started - running) * (STEPS_PER_CHECK * STEP_COST)
        if (running == 0) | out_of_fuel | (patience <= 0) | regrouping.ends_round(_can_run(), steps):
            break
    unpack_registers()
    regrouping.note_cost(steps)
    direct_handoff.end_leg()
    if subgroups.SUBGROUPS:
        pace.has_paused &= not has_served
        worker.is_shared = not any_lane(4 * (worker.fuel - cpu.fuel - shared) >= shared)
    if lane.parking:
        cpu.state = held
    else:
        store_registers()
    return steps
