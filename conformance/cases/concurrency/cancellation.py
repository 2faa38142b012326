"""Cancelling reaches every descendant, runs their clean-up, and loses no item, lock or wake-up."""

from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.cases.concurrency.common import Cells, dawdle, dawdling, findings, until
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE

_STARTED, _ENDED, _NOTES = range(3)  # cells


class Mode(IntEnum):
    DESCENDANTS = auto()
    CLEAN_UP = auto()
    RECEIVE = auto()
    LOCK = auto()
    BARRIER = auto()


@va.task
async def spin(cells: Cells) -> None:
    va.atomic_add(cells, _STARTED, 1)
    while va.atomic_load(cells, _STARTED):
        pass


@va.task
async def linger(cells: Cells, idle: va.Event, kind: int) -> None:
    """Ends only by being cancelled."""
    try:
        if kind == 0:
            await spin(cells)
        else:
            va.atomic_add(cells, _STARTED, 1)
            await (idle.wait() if kind == 1 else forever())
        raise AssertionError("a cancelled task ran on")
    finally:
        va.atomic_add(cells, _ENDED, 1)


@va.task
async def forever() -> bool:
    await va.sleep(1e6)
    return True


@va.task
async def family(cells: Cells, idle: va.Event, width: int, kind: int) -> None:
    async with va.TaskGroup() as group:
        group.spawn(linger(cells, idle, kind % 3))
        await va.join(
            linger(cells, idle, (kind + 1) % 3), va.each(linger(cells, idle, 1) for _ in range(width))
        )
    raise AssertionError("a cancelled task ran on")


def note(cells: Cells, digit: int) -> None:
    cells[_NOTES] = cells[_NOTES] * 10 + digit


@va.task
async def hold(lock: va.Lock, holding: va.Event, cells: Cells) -> None:
    try:
        async with lock:
            try:
                holding.set()
                await va.Event().wait()
            except va.ChannelClosed:
                note(cells, 9)
            except va.CancelledError:
                note(cells, 1)
                raise
            finally:
                await dawdle(1)
                note(cells, 2)
    finally:
        assert not lock.locked(), "a cancelled task kept its lock"
        note(cells, 3)


@va.task
async def clean_up(cells: Cells, yields: int) -> None:
    lock, holding = va.Lock(), va.Event()
    async with va.TaskGroup() as group:
        holder = group.spawn(hold(lock, holding, cells))
        await holding.wait()
        await dawdle(yields)
        holder.cancel()
        try:
            await holder
        except va.CancelledError:
            note(cells, 4 if holder.cancelled() else 9)


@va.task
async def receive(channel: va.Channel[int], cells: Cells) -> None:
    async for item in channel:
        va.atomic_add(cells, 0, item)


@va.task
async def cancel_a_receiver(cells: Cells, yields: int) -> None:
    channel = va.Channel[int](yields % 2)
    async with va.TaskGroup() as group:
        victim = group.spawn(receive(channel, cells))
        await dawdle(yields // 2)
        group.spawn(receive(channel, cells))
        group.spawn(cancel(victim))
        await channel.send(1)
        await channel.send(10)
        channel.close()


@va.task
async def cancel(victim: va.Handle[None]) -> None:
    victim.cancel()


@va.task
async def pass_through(lock: va.Lock, cells: Cells, amount: int) -> None:
    async with lock:
        cells[0] += amount


@va.task
async def cancel_the_next_in_line(cells: Cells, yields: int) -> None:
    lock = va.Lock()
    await lock.acquire()
    async with va.TaskGroup() as group:
        victim = group.spawn(pass_through(lock, cells, 0))
        await dawdle(yields // 2)
        group.spawn(pass_through(lock, cells, 11))
        if yields % 2:
            group.spawn(cancel(victim))
        lock.release()
        victim.cancel()
    assert not lock.locked(), "a cancelled task kept its lock"


@va.task
async def meet(barrier: va.Barrier, cells: Cells) -> None:
    va.atomic_add(cells, 0, 1 + 9 * await barrier.wait())


@va.task
async def cancel_a_party(cells: Cells, yields: int) -> None:
    barrier = va.Barrier(2)
    async with va.TaskGroup() as group:
        victim = group.spawn(meet(barrier, cells))
        await dawdle(yields)
        victim.cancel()
    await va.join(meet(barrier, cells), meet(barrier, cells))


@va.task
async def race(mode: int, cells: Cells, yields: int) -> None:
    if mode == Mode.RECEIVE:
        await cancel_a_receiver(cells, yields)
    elif mode == Mode.LOCK:
        await cancel_the_next_in_line(cells, yields)
    else:
        await cancel_a_party(cells, yields)


@program
@va.task
async def interrupt(mode: int, cells: Cells, n: int, m: int) -> None:
    if mode == Mode.DESCENDANTS:
        idle = va.Event()
        async with va.TaskGroup() as group:
            group.spawn(family(cells, idle, n, m))
            await until(cells, _STARTED, n + 2)
            group.cancel()
            group.spawn(linger(cells, idle, 1))
            note(cells, 1)
    else:
        await clean_up(cells, m)


@program
@va.task
async def contend(mode: int, cells: Cells, n: int, m: int) -> None:
    await va.each(race(mode, cells[i : i + 1], (i + m) % 16) for i in range(n))


@case(*EVERY_SCHEDULE)
def cancelling_a_group_ends_all_descendants(bench: Bench) -> None:
    """They are in a nested group, a join and a range, and they wait, sleep or never await."""
    width = bench.size(int(bench.random.choice([1, 3, 10])), 300, 20_000)
    for kind in bench.size([int(bench.random.integers(3))], range(3), range(3)):
        cells = findings(bench, interrupt, Mode.DESCENDANTS, 3, width, kind)
        expect_array(cells, [width + 2, width + 2, 1], "the number started and ended, and the block's mark")


@case(*EVERY_SCHEDULE)
def cancelled_task_cleans_up_and_unlocks(bench: Bench) -> None:
    cells = findings(bench, interrupt, Mode.CLEAN_UP, 3, 0, dawdling(bench))
    expect(cells[_NOTES], 1234, "the order of the handlers")


def _races(bench: Bench, mode: Mode, what: str) -> None:
    races = bench.size(4, 200, 10_000)
    cells = findings(bench, contend, mode, races, races, int(bench.random.integers(8)))
    expect_array(cells, np.full(races, 11), what)


@case(*EVERY_SCHEDULE)
def cancelled_receive_swallows_nothing(bench: Bench) -> None:
    _races(bench, Mode.RECEIVE, "the sum of the items received")


@case(*EVERY_SCHEDULE)
def woken_then_cancelled_passes_the_lock_on(bench: Bench) -> None:
    _races(bench, Mode.LOCK, "the survivor's mark")


@case(*EVERY_SCHEDULE)
def cancelled_party_leaves_the_barrier(bench: Bench) -> None:
    _races(bench, Mode.BARRIER, "the marks of the two that met")
