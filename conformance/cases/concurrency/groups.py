"""Task groups and handles, in a program that cancels nothing, and `va.sleep`."""

import time
import traceback
from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect, expect_array, require
from vkasync.conformance.cases.concurrency.common import Cells, dawdle, dawdling, findings, until
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, MANY, ONE


class Mode(IntEnum):
    HANDLES = auto()
    WORKLIST = auto()
    ORDER = auto()
    FAILURE = auto()
    BUSY = auto()
    SLEEP = auto()


@va.task
async def square(cells: Cells, yields: int) -> tuple[int, float]:
    await dawdle(yields)
    cells[1] = cells[0] + 1
    return cells[0] ** 2, 0.5


@va.task
async def read_sibling(sibling: va.Handle[tuple[int, float]], cells: Cells, index: int) -> None:
    value, _ = await sibling
    cells[index] = value + cells[1]


@va.task
async def visit(group: va.TaskGroup, cells: Cells, node: int) -> None:
    cells[node] += 1
    for child in range(2 * node + 1, min(2 * node + 3, len(cells))):
        cells[child] = cells[node]
        group.spawn(visit(group, cells, child))


@va.task
async def take_ticket(cells: Cells, index: int) -> None:
    cells[1 + index] = va.atomic_add(cells, 0, 1)


@va.task
async def fail(yields: int) -> None:
    await dawdle(yields)
    raise KeyError(yields)


@va.task
async def hog(cells: Cells, kind: int) -> None:
    """Its awaits, if it has any, are always ready."""
    own, event = va.Channel[int](1), va.Event()
    event.set()
    va.atomic_add(cells, 0, 1)
    while not va.atomic_load(cells, 1):
        if kind == 0:
            await own.send(1)
            await own.recv()
        elif kind == 1:
            await event.wait()


@va.task
async def stop_hogs(cells: Cells, hogs: int) -> None:
    await until(cells, 0, hogs)
    va.atomic_store(cells, 1, 1)


@va.task
async def nap(cells: Cells, microseconds: int) -> None:
    await va.sleep(microseconds * 1e-6)
    va.atomic_add(cells, 0, 1)


@program
@va.task
async def supervise(mode: int, cells: Cells, n: int, m: int) -> None:
    if mode == Mode.HANDLES:
        cells[0] = 5
        async with va.TaskGroup() as group:
            handle = group.spawn(square(cells, m))
            for index in range(n):
                group.spawn(read_sibling(handle, cells, 3 + index))
            first, _ = await handle
            assert handle.done() and not handle.cancelled()
        again, half = await handle
        cells[2] = first + int(again / half)
        return
    async with va.TaskGroup() as group:
        if mode == Mode.WORKLIST:
            group.spawn(visit(group, cells, 0))
        elif mode == Mode.ORDER:
            for index in range(n):
                group.spawn(take_ticket(cells, index))
        elif mode == Mode.FAILURE:
            group.spawn(fail(m))
            await until(cells, 0, n)
        elif mode == Mode.BUSY:
            for index in range(n):
                group.spawn(hog(cells, (index + m) % 3))
            group.spawn(stop_hogs(cells, n))
        else:
            for index in range(n):
                group.spawn(nap(cells, m if index else 0))


@case(*EVERY_SCHEDULE)
def handles_give_their_result_to_all(bench: Bench) -> None:
    siblings = bench.size(6, 200, 10_000)
    cells = findings(bench, supervise, Mode.HANDLES, 3 + siblings, siblings, dawdling(bench))
    expect_array(cells, [5, 6, 75, *[31] * siblings], "what the parent and the siblings got")


@case(*EVERY_SCHEDULE)
def children_spawn_into_their_group(bench: Bench) -> None:
    nodes = bench.size(3 * bench.width + 3, 5_000, 100_000)
    depths = [(node + 1).bit_length() for node in range(nodes)]
    expect_array(findings(bench, supervise, Mode.WORKLIST, nodes), depths, "the depths")


@case(ONE)
def spawned_tasks_start_oldest_first(bench: Bench) -> None:
    tasks = bench.size(3 * bench.width, 2_000, 2_000)
    tickets = findings(bench, supervise, Mode.ORDER, 1 + tasks, tasks)[1:]
    expect_array(np.sort(tickets), np.arange(tasks), "the tickets")
    drift = abs(tickets - np.arange(tasks)).mean()
    require(drift < tasks / 4, f"of {tasks} tasks, the average one started {drift:.0f} places from its turn")


@case(*EVERY_SCHEDULE)
def error_in_an_unawaited_child_ends_the_run(bench: Bench) -> None:
    """The parent has left the block already, or never would."""
    for stays in bench.size([dawdling(bench) % 2], [0, 1], [0, 1]):
        yields = dawdling(bench)
        error = bench.raises(KeyError, supervise(Mode.FAILURE, np.zeros(1, np.int32), stays, yields))
        expect(error.args, (yields,), "the error's arguments")
        expect(traceback.extract_tb(error.__traceback__)[-1].name, "fail", "the end of the traceback")


@case(*EVERY_SCHEDULE)
def ready_awaits_starve_nobody(bench: Bench) -> None:
    hogs = bench.size(bench.width + 1, 3 * bench.width + 1, 30 * bench.width + 1)
    expect_array(findings(bench, supervise, Mode.BUSY, 2, hogs, dawdling(bench)), [hogs, 1], "the counts")


@case(*EVERY_SCHEDULE)
def sleepers_wake(bench: Bench) -> None:
    sleepers, microseconds = bench.size((2, 20), (100, 2_000), (10_000, 2_000))
    expect(findings(bench, supervise, Mode.SLEEP, 1, sleepers, microseconds)[0], sleepers, "the number woken")


@case(MANY)
def sleep_lasts_long_enough(bench: Bench) -> None:
    if bench.kind == "simulator":
        raise Skip("the simulator's time is not the host's")
    findings(bench, supervise, Mode.SLEEP, 1)  # so that compiling is not timed
    started = time.perf_counter()
    findings(bench, supervise, Mode.SLEEP, 1, 2, 100_000)
    elapsed = time.perf_counter() - started
    require(elapsed >= 0.1, f"a sleep of 0.1 s took {elapsed:.4f} s")
