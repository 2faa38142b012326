"""Subgroup tasks use every primitive. Each operation happens once, and orders the writes of all lanes."""

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE


@va.task
async def stamp(tile: va.Array[int], index: int) -> None:
    tile[index] = index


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
async def endless(started: va.Array[int]) -> None:
    while va.subgroup.lane % 2:
        va.atomic_store(started, 0, 1)


@program
@va.task(scope="subgroup")
async def conduct(rows: va.Array2[int], sums: va.Array[int]) -> int:
    filled, lock, tile = va.Channel[int](1), va.Lock(), va.subgroup.scratch(int, 5)
    own = 0
    async with va.TaskGroup() as group:
        group.spawn(endless(tile[:1]))
        for r in range(len(rows)):
            group.spawn(fill(rows, filled, lock, sums, r))
        for _ in range(len(rows)):
            r = await filled.recv()
            for i in va.subgroup.range(rows.shape[1]):
                own += rows[r, -1 - i]
        while va.atomic_load(tile, 0) == 0 or lock.locked() or va.atomic_load(sums, -1) < len(rows):
            await va.yield_now()
        group.cancel()
    await va.each(stamp(tile, index) for index in range(len(tile)))
    return va.subgroup.sum(own) + tile[4]


@case(*EVERY_SCHEDULE)
def channels_locks_groups_and_cancellation(bench: Bench) -> None:
    count, length = bench.size(3, 40, 300), bench.width + 3
    rows, sums = np.zeros((count, length), np.int32), np.zeros(length, np.int32)
    total = bench.run(conduct(rows, sums), tasks=2 + count + 5)
    expect_array(rows, np.arange(count)[:, None] + np.arange(length), "the rows")
    expect(total, rows.sum() + 4, "the total")
    expect_array(sums, (np.arange(count)[:, None] % bench.width <= np.arange(length)).sum(0), "the sums")
