"""When a worker leaves the dispatch, and what it reports."""

from typing import Any

from vkasync.frontend.intrinsics import Registers, clock, lane_max, lane_sum
from vkasync.ir.fuel import LEAST_PER_TURN
from vkasync.ir.machine import cpu
from vkasync.lang.functions import atomic_add, atomic_load, atomic_max, atomic_store
from vkasync.lang.types import u32
from vkasync.shaders.layout import LINE, REPORT, STOP, STOP_COPIES, UNLIMITED, Area, Report, Setting
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import WIDTH, area, lane, setting, uniform, worker

HAS_CLOCK = OPTIONS.has_clock
LOOP_BUDGET: Any = OPTIONS.loop_budget  # None unless the driver caps loops
ROUNDS_PER_REPORT = 4096
_WORK_PER_ROUND = 16
_FUEL_PER_WORK = 16


class Meter(Registers):
    spent: u32  # clock ticks or, without a clock, work
    clock: u32
    turns: u32  # an upper bound of the loop iterations so far


meter = Meter("meter")


def start() -> None:
    # Where workers run one after another, each goes on from the time that the earlier ones took.
    meter.spent, meter.turns = uniform(atomic_load(area(Area.CONTROL), REPORT + Report.SPENT)), 0
    meter.clock = uniform(clock()) if HAS_CLOCK else 0


def stop_flag() -> u32:
    """This lane's view; lanes may differ."""
    return atomic_load(area(Area.CONTROL), STOP + worker.index % STOP_COPIES * LINE)


def stop_everyone() -> None:
    """It orders nothing: what the workers leave is read after the dispatch."""
    for copy in range(cpu.lane, u32(STOP_COPIES), WIDTH):
        atomic_store(area(Area.CONTROL), STOP + copy * LINE, 1)


def charge(steps: u32) -> None:
    """Accounts for a round of that many steps."""
    if HAS_CLOCK:
        now = uniform(clock())
        cost, meter.clock = now - meter.clock, now
    else:
        # The lanes run in step, so a round lasts as long as its busiest lane.
        most_fuel = uniform(lane_max(u32(worker.fuel - cpu.fuel) if steps != 0 else 0))
        cost = _WORK_PER_ROUND + most_fuel // _FUEL_PER_WORK + steps
    meter.spent += min(cost, UNLIMITED - 1 - meter.spent)
    if LOOP_BUDGET is not None:
        fuel = uniform(lane_sum(u32(worker.fuel - cpu.fuel))) if steps != 0 else 0
        meter.turns += LOOP_BUDGET.per_round + steps * LOOP_BUDGET.per_step + fuel // LEAST_PER_TURN


def is_over() -> bool:
    if LOOP_BUDGET is not None and meter.turns >= LOOP_BUDGET.total:
        return True
    return meter.spent >= setting(Setting.BUDGET)


def report_tasks() -> None:
    """Called often enough that the lanes' sum cannot wrap."""
    tasks = lane_sum(cpu.tasks)
    cpu.tasks = 0
    if (
        cpu.lane == 0
        and tasks != 0
        and atomic_add(area(Area.CONTROL), REPORT + Report.TASKS_LOW, tasks) > ~tasks
    ):
        atomic_add(area(Area.CONTROL), REPORT + Report.TASKS_HIGH, 1)


def finish() -> None:
    """These atomics order nothing: the host reads them after the dispatch."""
    control, blocks = area(Area.CONTROL), lane_sum(lane.blocks)
    report_tasks()
    if cpu.lane == 0:
        atomic_max(control, REPORT + Report.SPENT, meter.spent)
        if blocks != 0:
            atomic_add(control, REPORT + Report.BLOCKS, blocks)
        if worker.steals != 0:
            atomic_add(control, REPORT + Report.STEALS, worker.steals)
    if LOOP_BUDGET is not None:
        # Past its cap the driver runs every loop once. It cannot fold a loop that holds an atomic.
        rounds = u32(0)
        while rounds < min(setting(Setting.WORKERS), 1) + 2:
            rounds += 1 + atomic_load(control, REPORT + Report.LOOPS_CUT)
        if rounds < 3:
            atomic_store(control, REPORT + Report.LOOPS_CUT, 1)
