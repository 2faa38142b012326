"""Subgroup tasks use every primitive. Each operation happens once, and orders the writes of all lanes."""

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE


@va.task(scope="subgroup")
async def fill(
    rows: va.Array2[int], filled: va.Channel[int], lock: va.Lock, sums: va.Array[int], r: int
) -> None:
    for i in va.subgroup.range(rows.shape[1]):
        rows[r, i] = r + i
    await filled.send(r)
    async with lock:
        for i in va.subgroup.range(r % va.subgroup.size, len(sums)):
            sums[i] += 1


@va.task(scope="subgroup")
async def drain(rows: va.Array2[int], filled: va.Channel[int]) -> int:
    own = 0
    for _ in range(len(rows)):
        r = await filled.recv()
        for i in va.subgroup.range(rows.shape[1]):
            own += rows[r, -1 - i]
    return va.subgroup.sum(own)


@program
@va.task(scope="subgroup")
async def conduct(rows: va.Array2[int], sums: va.Array[int]) -> int:
    filled, lock = va.Channel[int](1), va.Lock()
    total, _ = await va.join(
        drain(rows, filled), va.each(fill(rows, filled, lock, sums, r) for r in range(len(rows)))
    )
    return total


@case(*EVERY_SCHEDULE)
def channels_and_locks(bench: Bench) -> None:
    count, length = bench.size(3, 40, 300), bench.width + 3
    rows, sums = np.zeros((count, length), np.int32), np.zeros(length, np.int32)
    total = bench.run(conduct(rows, sums), tasks=2 + count)
    expect_array(rows, np.arange(count)[:, None] + np.arange(length), "the rows")
    expect(total, rows.sum(), "the total")
    expect_array(sums, (np.arange(count)[:, None] % bench.width <= np.arange(length)).sum(0), "the sums")


@va.task(scope="subgroup")
async def endless(started: va.Array[int]) -> None:
    while va.subgroup.lane % 2:
        va.atomic_store(started, 0, 7)


@program
@va.task(scope="subgroup")
async def interrupt() -> int:
    started, own = va.subgroup.scratch(int, 1), va.subgroup.lane
    async with va.TaskGroup() as group:
        group.spawn(endless(started))
        while va.atomic_load(started, 0) == 0:
            await va.yield_now()
        group.cancel()
    return va.subgroup.max(own) + int(started[0])


@case(*EVERY_SCHEDULE)
def cancelling_reaches_lanes_that_have_parted(bench: Bench) -> None:
    expect(bench.run(interrupt(), tasks=2), bench.width + 6, "the result")
