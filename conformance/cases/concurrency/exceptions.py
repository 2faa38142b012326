"""A failure cancels its siblings and races with other failures, timeouts and cancellation. Clean-up always runs.

Each race counts the tasks that have started and those that have cleaned up. Whoever catches an exception finds
the two equal, so all its children have ended.
"""

from enum import IntEnum, auto

import vkasync as va
from vkasync.conformance.bench import Bench, expect, require
from vkasync.conformance.cases.concurrency.common import Cells, dawdle, findings
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE

_STARTED, _ENDED, _OUTCOME, _CELLS = range(4)  # of each race
_CANCELLED, _TIMED_OUT = 100, 200  # outcomes; a failure's is its argument
_FOR_EVER = -1


class Fork(IntEnum):
    JOIN = auto()
    EACH = auto()
    GROUP = auto()
    SELECT = auto()


class Rival(IntEnum):
    NONE = auto()
    CANCEL = auto()
    TIMEOUT = auto()


class Broken(Exception):
    pass


@va.task
async def member(cells: Cells, idle: va.Event, yields: int) -> None:
    """Fails after so many yields, unless it is cancelled first."""
    try:
        va.atomic_add(cells, _STARTED, 1)
        if yields == _FOR_EVER:
            await idle.wait()
        await dawdle(yields)
        raise Broken(1 + yields)
    finally:
        await va.yield_now()
        va.atomic_add(cells, _ENDED, 1)


@va.task
async def fork(how: int, cells: Cells, yields: int) -> None:
    """Two of its children fail at about the same time, and the others would wait for ever."""
    idle = va.Event()
    if how == Fork.JOIN:
        await va.join(member(cells, idle, _FOR_EVER), member(cells, idle, yields), member(cells, idle, 1))
    elif how == Fork.EACH:
        await va.each(member(cells, idle, yields if i == 1 else 1 if i == 3 else _FOR_EVER) for i in range(5))
    elif how == Fork.GROUP:
        async with va.TaskGroup() as group:
            for wait in (yields, _FOR_EVER, 1):
                group.spawn(member(cells, idle, wait))
            await member(cells, idle, _FOR_EVER)
    else:
        await va.select(member(cells, idle, yields), idle.wait(), member(cells, idle, _FOR_EVER))


@va.task
async def catch(how: int, cells: Cells, yields: int, seconds: float) -> None:
    try:
        async with va.timeout(seconds):
            await fork(how, cells, yields)
    except Broken as error:
        cells[_OUTCOME] = error.args[0]
    except TimeoutError:
        cells[_OUTCOME] = _TIMED_OUT
    finally:
        assert va.atomic_load(cells, _STARTED) == va.atomic_load(cells, _ENDED), "a child is still running"


@va.task
async def race(rival: int, how: int, cells: Cells, yields: int, delay: int) -> None:
    async with va.TaskGroup() as group:
        catcher = group.spawn(catch(how, cells, yields, delay * 2e-5 if rival == Rival.TIMEOUT else 1e6))
        if rival == Rival.CANCEL:
            await dawdle(delay)
            catcher.cancel()
    if catcher.cancelled():
        cells[_OUTCOME] += _CANCELLED


@program
@va.task
async def fail_together(rival: int, cells: Cells, n: int, m: int) -> None:
    await va.each(
        race(
            rival,
            1 + (i + m) % 4,
            cells[i * _CELLS : (i + 1) * _CELLS],
            (i // 4 + m // 4) % 3,
            (i + m // 12) % 8,
        )
        for i in range(n)
    )


def _races(bench: Bench, rival: Rival, *others: int) -> None:
    races, m = bench.size(2, 96, 5_000), int(bench.random.integers(96))
    cells = findings(bench, fail_together, rival, races * _CELLS, races, m).reshape(races, _CELLS)
    for i, (started, ended, outcome) in enumerate(cells.tolist()):
        expect(ended, started, f"the number of tasks that cleaned up in race {i}")
        possible = (1 + (i // 4 + m // 4) % 3, *([] if 1 + (i + m) % 4 == Fork.SELECT else [2]), *others)
        require(outcome in possible, f"race {i} ended with {outcome}, which is none of {possible}")


@case(*EVERY_SCHEDULE)
def failed_child_cancels_its_siblings(bench: Bench) -> None:
    _races(bench, Rival.NONE)


@case(*EVERY_SCHEDULE)
def failure_races_with_cancellation(bench: Bench) -> None:
    _races(bench, Rival.CANCEL, _CANCELLED)


@case(*EVERY_SCHEDULE)
def failure_races_with_a_timeout(bench: Bench) -> None:
    _races(bench, Rival.TIMEOUT, _TIMED_OUT)
