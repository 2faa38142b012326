"""How a worker, which is a workgroup of one subgroup, starts and ends. Its main loop is `tenancy.serving.serve`.

No worker waits for another, and no lane for another lane. Any one worker can finish the whole run.
"""

from vkasync.frontend.intrinsics import any_lane, lane_index, sync_lanes, worker_index
from vkasync.ir.machine import cpu
from vkasync.shaders import heap, offers, rounds, slices, trace
from vkasync.shaders.state import (
    WIDTH,
    copy_state_table,
    lane,
    next_random,
    worker,
)
from vkasync.shaders.tenancy import serving


def main() -> None:
    _begin()
    serving.serve()
    _leave()


def _begin() -> None:
    cpu.lane, worker.index = lane_index(), worker_index()
    cpu.tasks, lane.blocks, lane.stopping = 0, 0, False
    lane.random = next_random((worker.index * WIDTH + cpu.lane) * 0x9E3779B9)
    worker.round, worker.idle_rounds, worker.steals, worker.may_adopt = 0, 0, 0, True
    rounds.forget_work()
    worker.nonce = 0
    heap.open_heap()
    copy_state_table()
    sync_lanes()
    slices.start()
    trace.start()


def _leave() -> None:
    offer = offers.take(worker.index, worker.offering)
    worker.offering = any_lane(offer != 0)
    serving.leave(offer)
    heap.close_heap()
    trace.finish()
    slices.finish()
    serving.sign_off()
