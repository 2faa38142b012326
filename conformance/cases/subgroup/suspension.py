"""What the lanes hold survives awaits and preemption, wherever each of them has got to."""

from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array, require
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, MANY

_TILE = 37


class Mode(IntEnum):
    ROWS = auto()
    SPIN = auto()


@va.task
async def pause(value: int) -> int:
    await va.yield_now()
    return value + 1


@va.task(scope="subgroup")
async def digest(row: va.Array[int], out: va.Array[int], passes: int) -> int:
    """A lane loops as often as its items say, so the lanes are preempted at different places."""
    tile, own, total = va.subgroup.scratch(int, _TILE), va.local(int, 3), 0
    for turn in range(passes):
        for i in va.subgroup.range(len(row)):
            if row[i] == 0:
                continue
            left = 100 // row[i]
            while left > 0:
                own[i % 3] += left
                left -= 1
            out[i] += 1
        for i in va.subgroup.range(_TILE):
            tile[i] += i + turn
        if turn % 2 == 0:
            total += await pause(turn)
    va.subgroup.sync()
    for i in va.subgroup.range(_TILE):
        own[0] += tile[_TILE - 1 - i] * i
    out[len(row)] += 1
    return total + va.subgroup.sum(own[0] + own[1] + own[2])


@va.task(scope="subgroup")
async def spin(cells: va.Array[int], index: int) -> None:
    """Never awaits, so the one before it runs only if this is preempted."""
    if va.subgroup.lane == va.subgroup.size - 1:
        while va.atomic_load(cells, index + 1) == 0:
            pass
    va.atomic_store(cells, index, va.subgroup.count(True))


@program
@va.task
async def suspend(mode: int, items: va.Array[int], starts: va.Array[int], out: va.Array2[int]) -> int:
    if mode == Mode.SPIN:
        await va.each(spin(items, index) for index in range(len(items) - 1))
        return 0
    return await va.sum(digest(items[starts[r] : starts[r + 1]], out[r], 1 + r % 3) for r in range(len(out)))


@case(*EVERY_SCHEDULE)
def ragged_rows(bench: Bench) -> None:
    width = bench.width
    lengths = np.resize([0, 1, width - 1, width, width + 1, 2 * width + 3], bench.size(6, 60, 6000))
    starts = np.cumsum([0, *lengths], dtype=np.int32)
    items = bench.random.choice(np.array([0, 2, 9, 30, 99, 99, 200, 200], np.int32), starts[-1])
    out, passes = np.zeros((len(lengths), max(lengths) + 1), np.int32), 1 + np.arange(len(lengths)) % 3
    total = bench.run(suspend(Mode.ROWS, items, starts, out), tasks=1 + len(lengths) + sum((passes + 1) // 2))

    expected, expected_total, index = np.zeros_like(out), 0, np.arange(_TILE)
    for r, turns in enumerate(passes):
        row = items[starts[r] : starts[r + 1]]
        expected[r, : len(row) + 1] = [*(turns * (row != 0)), 1]
        steps, tile = 100 // row[row != 0], turns * index + sum(range(turns))
        expected_total += (
            turns * (steps * (steps + 1) // 2).sum() + tile[::-1] @ index + sum(range(1, turns + 1, 2))
        )
    expect_array(out, expected, "the visits")
    expect(total, va.i32(expected_total), "the total")


@case(*EVERY_SCHEDULE)
def spinners_starve_nobody(bench: Bench) -> None:
    cells = np.array([0, 0, 0, 1], np.int32)
    bench.run(suspend(Mode.SPIN, cells, cells, cells.reshape(1, -1)), tasks=4)
    expect_array(cells, [bench.width] * 3 + [1], "the cells")


@case(MANY)
def one_lanes_fault_ends_the_run(bench: Bench) -> None:
    length = 2 * bench.width + 2
    items, starts = np.full(length, 50, np.int32), np.array([0, length], np.int32)
    error = bench.raises(IndexError, suspend(Mode.ROWS, items, starts, np.zeros((1, length - 1), np.int32)))
    require(f"index {length - 1} " in str(error), f"the error should name the last lane's index: {error}")
