"""Locks, semaphores, events and barriers, which also order plain writes, and the report of a deadlock."""

import re
from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array, require
from vkasync.conformance.cases.concurrency.common import Cells, dawdle, dawdling, findings, until
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, MANY

_SEATS = 2
_ROUNDS = 2


class Mode(IntEnum):
    LOCKS = auto()
    SEMAPHORE = auto()
    CROWD = auto()
    CHAIN = auto()
    BARRIER = auto()
    STRAY_RELEASE = auto()
    DEADLOCK = auto()


@va.task
async def increment(lock: va.Lock, cells: Cells, index: int) -> None:
    async with lock:
        before = cells[index]
        await va.yield_now()
        cells[index] = before + 1


@va.task
async def sit(seats: va.Semaphore, cells: Cells) -> None:
    async with seats:
        va.atomic_max(cells, 1, va.atomic_add(cells, 0, 1) + 1)
        await until(cells, 1, _SEATS)
        va.atomic_add(cells, 0, -1)


@va.task
async def listen(event: va.Event, cells: Cells) -> int:
    va.atomic_add(cells, 0, 1)
    await event.wait()
    return int(cells[1])


@va.task
async def announce(event: va.Event, cells: Cells, listeners: int, yields: int) -> None:
    await until(cells, 0, listeners)
    await dawdle(yields)
    cells[1] += 1
    event.set()


@va.task
async def follow(done: va.Events, cells: Cells, index: int) -> None:
    if index:
        await done[index - 1].wait()
        cells[index] = cells[index - 1] + index
    done[index].set()


@va.task
async def rotate(barrier: va.Barrier, cells: Cells, party: int, parties: int) -> None:
    for _ in range(_ROUNDS):
        taken = cells[(party + 1) % parties]
        va.atomic_add(cells, parties + await barrier.wait(), 1)
        cells[party] = taken + party
        await barrier.wait()


@program
@va.task
async def coordinate(mode: int, cells: Cells, n: int, m: int) -> None:
    if mode == Mode.LOCKS:
        locks = va.locks(m)
        await va.each(increment(locks[i % m], cells, i % m) for i in range(n))
        for lock in locks:
            assert not lock.locked()
    elif mode == Mode.SEMAPHORE:
        seats = va.Semaphore(_SEATS)
        await va.each(sit(seats, cells) for _ in range(n))
    elif mode == Mode.CROWD:
        event = va.Event()
        for turn in range(1, _ROUNDS + 1):
            assert not event.is_set()
            cells[1 + turn], _ = await va.join(
                va.sum(listen(event, cells) for _ in range(n)), announce(event, cells, turn * n, m)
            )
            assert event.is_set()
            event.clear()
    elif mode == Mode.CHAIN:
        done = va.events(n)
        await va.each(follow(done, cells, n - 1 - i) for i in range(n))
    elif mode == Mode.BARRIER:
        barrier = va.Barrier(n)
        await va.each(rotate(barrier, cells, party, n) for party in range(n))
    else:
        lock = va.Lock()
        if mode == Mode.STRAY_RELEASE:
            lock.release()
        await lock.acquire()
        assert lock.locked()
        await va.join(va.each(increment(lock, cells, 0) for _ in range(n)), listen(va.Event(), cells))


@case(*EVERY_SCHEDULE)
def locks_exclude(bench: Bench) -> None:
    for locks, each in bench.size(
        [(1 + dawdling(bench) // 2, 6)], [(1, 200), (31, 9)], [(1, 5000), (999, 30)]
    ):
        cells = findings(bench, coordinate, Mode.LOCKS, locks, locks * each, locks)
        expect_array(cells, np.full(locks, each), "the counts")


@case(*EVERY_SCHEDULE)
def semaphore_admits_its_value(bench: Bench) -> None:
    cells = findings(bench, coordinate, Mode.SEMAPHORE, 2, bench.size(_SEATS + 6, 200, 5_000))
    expect_array(cells, [0, _SEATS], "the number inside at the end, and at most")


@case(*EVERY_SCHEDULE)
def event_wakes_every_waiter_each_time(bench: Bench) -> None:
    listeners = bench.size(int(bench.random.choice([2, 5, 12, 24])), 2_000, 200_000)
    cells = findings(bench, coordinate, Mode.CROWD, 2 + _ROUNDS, listeners, dawdling(bench))
    expect_array(cells[2:], listeners * np.arange(1, _ROUNDS + 1), "the sum of what they read")


@case(*EVERY_SCHEDULE)
def events_order_a_chain(bench: Bench) -> None:
    links = bench.size(6, 300, 3_000)
    expect_array(findings(bench, coordinate, Mode.CHAIN, links, links), np.arange(links).cumsum(), "the sums")


@case(*EVERY_SCHEDULE)
def barrier_separates_phases(bench: Bench) -> None:
    parties = bench.size(int(bench.random.integers(1, 7)), 100, 3_000)
    cells = findings(bench, coordinate, Mode.BARRIER, 2 * parties, parties)
    expected = np.zeros(parties, int)
    for _ in range(_ROUNDS):
        expected = np.roll(expected, -1) + np.arange(parties)
    expect_array(cells[:parties], expected, "the rotated values")
    expect_array(cells[parties:], np.full(parties, _ROUNDS), "how often each index was given")


@case(MANY)
def releasing_an_unlocked_lock_raises(bench: Bench) -> None:
    error = bench.raises(RuntimeError, coordinate(Mode.STRAY_RELEASE, np.zeros(2, np.int32), 0, 0))
    expect(str(error), "the lock is not acquired", "the message")


@case(*EVERY_SCHEDULE)
def deadlock_lists_the_waiters(bench: Bench) -> None:
    waiters = bench.size(2, 100, 3_000)
    report = str(bench.raises(va.Deadlock, coordinate(Mode.DEADLOCK, np.zeros(2, np.int32), waiters, 0)))
    for entry in (
        f"{waiters:,} tasks in increment wait for a lock\n    async with lock:",
        "listen waits for an event\n    await event.wait()",
    ):
        require(re.search(rf'locks.py", line \d+: {re.escape(entry)}', report), f"no {entry!r} in:\n{report}")
