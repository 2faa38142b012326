"""The main loop of a worker, which is a workgroup of one subgroup.

No worker waits for another, and no lane for another lane. Any one worker can finish the whole run.
"""

from vkasync.frontend.intrinsics import any_lane, lane_index, sync_lanes, worker_index
from vkasync.lang.types import u32
from vkasync.passes.machine import FAILED, cpu
from vkasync.shaders import contexts, heap, offers, rounds, slices, trace
from vkasync.shaders.layout import NONCE, Area, Setting
from vkasync.shaders.state import (
    WAITS,
    WIDTH,
    area,
    copy_state_table,
    lane,
    next_random,
    setting,
    worker,
)
from vkasync.shaders.tenancy import serving
from vkasync.shaders.tenancy.tenant_accounts import TENANTS


def main() -> None:
    _begin()
    if TENANTS:
        serving.serve()
    else:
        _work_for_one_run()
    _leave()


def _work_for_one_run() -> None:
    stopping, cell = any_lane(slices.stop_flag() != 0), u32(0)
    while not stopping:
        if worker.may_adopt and not rounds.has_work():
            cell = contexts.adopt()
        cell, stopping = rounds.play(cell)
        stopping |= _end_round()


def _end_round() -> bool:
    """Whether this worker has a reason of its own to leave."""
    worker.round += 1
    if worker.round % slices.ROUNDS_PER_REPORT == 0:
        slices.report_tasks()
    busy = rounds.has_work()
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
    cpu.tasks, lane.blocks, lane.stopping = 0, 0, False
    lane.random = next_random((worker.index * WIDTH + cpu.lane) * 0x9E3779B9)
    worker.round, worker.idle_rounds, worker.steals, worker.may_adopt = 0, 0, 0, True
    rounds.forget_work()
    if WAITS:
        worker.nonce = area(Area.CONTROL)[NONCE]
    heap.open_heap()
    copy_state_table()
    sync_lanes()
    slices.start()
    trace.start()


def _leave() -> None:
    offer = offers.take(worker.index, worker.offering)
    worker.offering = any_lane(offer != 0)
    if TENANTS:
        serving.leave(offer)
    elif rounds.has_work():
        contexts.save(offer)
    heap.close_heap()
    trace.finish()
    slices.finish()
