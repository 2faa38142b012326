"""The main loop of a worker, which is a workgroup of one subgroup.

Invariants:
- No worker waits for another, and no lane for another lane. Any one worker can finish the whole run.
- Collectives stand only in flow that is the same for all lanes, and never inside the state switch.
- Between rounds, all of a worker's work is on its lanes' stacks, in its two queues or in its offer.
"""

from typing import Any

from vkasync._types import u32
from vkasync.compiler.intrinsics import any_lane, count_lanes, lane_index, linked, sync_lanes, worker_index
from vkasync.compiler.passes.machine import FAILED, FIRST_STATE, IDLE, RETURNING, YIELDING, cpu
from vkasync.shaders import balance, contexts, heap, joins, offers, slices
from vkasync.shaders.deque import forks, turns
from vkasync.shaders.layout import NONCE, Area, Setting
from vkasync.shaders.state import (
    FORKS,
    STACK_LIMIT,
    TUNING,
    WAITS,
    WIDTH,
    area,
    copy_state_table,
    lane,
    next_random,
    setting,
    worker,
)
from vkasync.shaders.sync.parking import outbox

# Generated for each program: moving the word registers from and to the stack, and the state switch.
load_registers: Any = linked("load_registers")
store_registers: Any = linked("store_registers")
step: Any = linked("step")
STEP_COST: int = linked("step_cost")  # of all the cases
STEPS_PER_CHECK: int = linked("steps_per_check")
_ROUNDS_PER_REPORT = 4096


def main() -> None:
    _begin()
    stopping, cell = any_lane(slices.stop_flag() != 0), u32(0)
    while not stopping:
        if worker.may_adopt and not _has_work():
            cell = contexts.adopt()
        if FORKS:
            _schedule(cell != 0)
        else:
            _schedule_alone()
        slices.charge(_run_tasks())
        cell, stop = offers.own_cell(), slices.stop_flag()  # both loads are in flight during the delivery
        if WAITS:
            balance.empty_outboxes()
        worker.finishing |= any_lane(cpu.state == RETURNING)
        if cpu.state == RETURNING:
            joins.deliver_result()
        worker.offering = any_lane(cell != 0)
        stopping = _end_round() | any_lane(stop != 0)
    _leave()


def _end_round() -> bool:
    """Whether this worker has a reason of its own to leave."""
    worker.round += 1
    if worker.round % _ROUNDS_PER_REPORT == 0:
        slices.report_tasks()
    busy = _has_work()
    worker.idle_rounds = 0 if busy | worker.may_adopt else worker.idle_rounds + 1
    leaving = (
        slices.is_over() | any_lane(cpu.state == FAILED) | (worker.idle_rounds > setting(Setting.PATIENCE))
    )
    stopping = (leaving & busy) | any_lane(lane.stopping)
    if stopping:
        slices.stop_everyone()
    return leaving | stopping


def _begin() -> None:
    cpu.lane, worker.index = lane_index(), worker_index()
    cpu.state, cpu.caller, cpu.top, cpu.fuel, cpu.tasks = IDLE, RETURNING, 0, 0, 0
    lane.bottom, lane.parent, lane.place, lane.incoming, lane.blocks = 0, 0, 0, 0, 0
    lane.parking, lane.stopping = False, False
    lane.random = next_random((worker.index * WIDTH + cpu.lane) * 0x9E3779B9)
    worker.round, worker.idle_rounds, worker.steals, worker.fuel = 0, 0, 0, TUNING.least_fuel
    worker.since_fair_turn, worker.fair_turns, worker.finishing = 0, 0, False
    worker.offering, worker.owed, worker.may_adopt = False, False, True
    forks.head, forks.tail, turns.head, turns.tail = 0, 0, 0, 0
    lane.bed, outbox.first, outbox.last, outbox.length = 0, 0, 0, 0
    if WAITS:
        worker.nonce = area(Area.CONTROL)[NONCE]
    heap.open_heap()
    copy_state_table()
    sync_lanes()
    slices.start()


def _has_work() -> bool:
    return any_lane(not balance.is_idle()) | (balance.queued() != 0) | worker.offering


def _schedule_alone() -> None:
    """With no other task to run, a frame leaves the stack only to make room."""
    if cpu.state == YIELDING:
        cpu.state = cpu.caller
    balance.share()
    if lane.incoming != 0:
        joins.load_incoming()
    worker.fuel = TUNING.most_fuel


def _schedule(cell_is_full: bool) -> None:
    if _has_work():
        if cpu.state == YIELDING:
            cpu.state, lane.parking = cpu.caller, True
        balance.count_towards_fair_turn()
        balance.share()
    balance.feed(cell_is_full)
    spreading = any_lane(lane.incoming != 0) & any_lane(balance.is_idle())
    held_up = any_lane(lane.parking | balance.is_overflowing())
    if lane.incoming != 0:
        joins.load_incoming()
    offered = balance.offer()
    offers.advertise()
    # Long rounds cost less, but short ones are quicker while the scheduler has more to do.
    worker.fuel = (
        TUNING.least_fuel if spreading | offered | held_up else min(2 * worker.fuel, TUNING.most_fuel)
    )


def _can_run() -> bool:
    return (cpu.state >= FIRST_STATE) & ((cpu.top <= STACK_LIMIT) | (cpu.state == cpu.caller))


def _run_tasks() -> u32:
    """Steps until the fuel is gone, or the lanes that have stopped are worth a round. Gives the steps."""
    steps, cpu.fuel = u32(0), worker.fuel
    started = count_lanes(_can_run() & (not lane.parking))
    if started == 0:
        return steps
    held = cpu.state
    cpu.state = IDLE if lane.parking else held
    load_registers()
    patience = int(started) * TUNING.tolerated_waste
    while True:
        for _ in range(STEPS_PER_CHECK):
            step()
        steps += STEPS_PER_CHECK
        running, out_of_fuel = count_lanes(_can_run()), any_lane(cpu.fuel <= 0)
        patience -= int(started - running) * (STEPS_PER_CHECK * STEP_COST)
        if (running == 0) | out_of_fuel | (patience <= 0):
            break
    if lane.parking:
        cpu.state = held
    else:
        store_registers()
    return steps


def _leave() -> None:
    offer = offers.take(worker.index, worker.offering)
    worker.offering = any_lane(offer != 0)
    if _has_work():
        contexts.save(offer)
    heap.close_heap()
    slices.finish()
