"""The main loop of a worker, which is a workgroup of one subgroup.

Invariants:
- No worker waits for another, and no lane for another lane. Any one worker can finish the whole run.
- Collectives stand only in flow that is the same for all lanes, and never inside the state switch.
- Between rounds, all of a worker's work is on its lanes' stacks, in its two queues or in its offer.
"""

from typing import Any

from vkasync._types import u32
from vkasync.compiler.intrinsics import any_lane, count_lanes, lane_index, linked, worker_index
from vkasync.compiler.passes.machine import FAILED, FIRST_STATE, IDLE, RETURNING, YIELDING, cpu
from vkasync.shaders import balance, contexts, heap, joins, offers, slices
from vkasync.shaders.deque import forks, turns
from vkasync.shaders.layout import Setting
from vkasync.shaders.state import TUNING, WIDTH, lane, next_random, setting, stop_everyone, worker

# Generated for each program: moving the word registers from and to the stack, and the state switch.
load_registers: Any = linked("load_registers")
store_registers: Any = linked("store_registers")
step: Any = linked("step")
_ROUNDS_PER_REPORT = 4096


def main() -> None:
    _begin()
    while True:
        cell_is_full = offers.own_cell_is_full()
        if any_lane(slices.stop_is_asked()):
            break
        worker.offering = any_lane(cell_is_full)
        if worker.may_adopt and not _has_work():
            contexts.adopt()
        _schedule(cell_is_full)
        slices.charge(_run_tasks())

        worker.round += 1
        if worker.round % _ROUNDS_PER_REPORT == 0:
            slices.report_tasks()
        busy = _has_work()
        worker.idle_rounds = 0 if busy or worker.may_adopt else worker.idle_rounds + 1
        if (
            slices.is_over()
            or any_lane(cpu.state == FAILED)
            or worker.idle_rounds > setting(Setting.PATIENCE)
        ):
            if busy and cpu.lane == 0:
                stop_everyone()
            break
    _leave()


def _begin() -> None:
    cpu.lane, worker.index = lane_index(), worker_index()
    cpu.state, cpu.caller, cpu.top, cpu.fuel, cpu.tasks = IDLE, RETURNING, 0, 0, 0
    lane.bottom, lane.parent, lane.place, lane.incoming, lane.blocks = 0, 0, 0, 0, 0
    lane.parking, lane.random = False, next_random((worker.index * WIDTH + cpu.lane) * 0x9E3779B9)
    worker.round, worker.idle_rounds, worker.steals, worker.fuel = 0, 0, 0, TUNING.least_fuel
    worker.until_fair_turn, worker.fair_turns = TUNING.quantum, 0
    worker.offering, worker.owed, worker.may_adopt = False, False, True
    forks.head, forks.tail, turns.head, turns.tail = 0, 0, 0, 0
    heap.open_heap()
    slices.start()


def _has_work() -> bool:
    return any_lane(not balance.is_idle()) or balance.queued() != 0 or worker.offering


def _schedule(cell_is_full: bool) -> None:
    if _has_work():
        if cpu.state == RETURNING:
            joins.deliver_result()
        elif cpu.state == YIELDING:
            cpu.state, lane.parking = cpu.caller, True
        balance.count_down_to_fair_turn()
        balance.share()
    balance.feed(cell_is_full)
    spreading = any_lane(lane.incoming != 0) and any_lane(balance.is_idle())
    if lane.incoming != 0:
        joins.load_incoming()
    offered = balance.offer()
    offers.advertise()
    # While work is spreading, short rounds spread it faster; otherwise long ones cost less.
    worker.fuel = TUNING.least_fuel if spreading or offered else min(2 * worker.fuel, TUNING.most_fuel)


def _can_run() -> bool:
    return cpu.state >= FIRST_STATE and not balance.is_overflowing()


def _run_tasks() -> u32:
    """Steps until the fuel is gone, or the lanes that have stopped are worth a round. Gives the steps."""
    steps = u32(0)
    cpu.fuel = worker.fuel
    taking_part = _can_run() and not lane.parking
    started = count_lanes(taking_part)
    if started == 0:
        return steps
    if taking_part:
        load_registers()
    while True:
        if taking_part:
            step()
        steps += 1
        stopped = started - count_lanes(taking_part and _can_run())
        wasted = u32(worker.fuel - cpu.fuel) * stopped
        if stopped == started or any_lane(cpu.fuel <= 0 or wasted >= TUNING.tolerated_waste * started):
            break
    if taking_part:
        store_registers()
    return steps


def _leave() -> None:
    offer = offers.take(worker.index, worker.offering)
    worker.offering = any_lane(offer != 0)
    if _has_work():
        contexts.save(offer)
    heap.close_heap()
    slices.finish()
