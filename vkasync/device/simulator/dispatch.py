"""Runs the workgroups of one dispatch to their end, as a schedule says."""

from collections import deque
from collections.abc import Iterator, Sequence

from vkasync.device.simulator import diagnosis
from vkasync.device.simulator.accesses import Accesses
from vkasync.device.simulator.memory import Heap
from vkasync.device.simulator.poison import Poison
from vkasync.device.simulator.program import Program
from vkasync.device.simulator.schedule import Schedule
from vkasync.device.simulator.watchdog import Watchdog
from vkasync.device.simulator.workgroup import Workgroup
from vkasync.ir.nodes import MAX_PARAMETERS


def run(program: Program, width: int, heap: Heap, parameters: Sequence[int], schedule: Schedule) -> None:
    # The record of accesses starts empty, because the end of a dispatch orders all of them.
    memory = Accesses(heap, schedule.staleness)
    watchdog = Watchdog(memory)
    words = [*parameters, *[Poison("a parameter that the dispatch did not give")] * MAX_PARAMETERS]
    waiting = deque(schedule.order)
    resident: list[int] = []
    started: dict[int, tuple[Workgroup, Iterator[bool]]] = {}
    while resident or waiting:
        while waiting and len(resident) < schedule.residents:
            resident.append(waiting.popleft())
        number = schedule.choose(resident)
        if number not in started:
            group = Workgroup(number, width, program, memory, words, schedule)
            started[number] = group, group.steps()
        group, steps = started[number]
        if not schedule.take_turn(number, steps):
            resident.remove(number)
            del started[number]
        elif watchdog.finds_stuck(group, resident):
            raise diagnosis.endless_wait(group.timeline.last_poll, program, number, len(waiting))
