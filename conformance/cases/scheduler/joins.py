"""Joins whose children differ in their arguments, their results and how long they take."""

from typing import NamedTuple

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE

CHILDREN = 13


class Record(NamedTuple):
    number: int
    half: float
    is_odd: bool


@va.task
async def constant() -> int:
    return 77


@va.task
async def echo_after(value: int, yields: int) -> int:
    for _ in range(yields):
        await va.yield_now()
    return value


@va.task
async def record(value: int) -> Record:
    return Record(value, value * 0.5, value & 1 == 1)


@va.task
async def rotate(
    a: int, b: int, c: int, d: int, e: int, f: int, g: int
) -> tuple[int, int, int, int, int, int, int]:
    return b, c, d, e, f, g, a


@va.task
async def store(row: va.Array[int], value: int) -> None:
    row[0] = value


@va.task
async def pair(value: int, yields: int) -> tuple[int, int]:
    return await va.join(echo_after(value, yields), echo_after(-value, 0))


@va.task
async def wide(row: va.Array[int], x: int, delays: int) -> None:
    a, b, c, _, d, e, f, g, h, i, j = await va.join(
        echo_after(x + 1, delays & 1),
        constant(),
        record(x + 2),
        store(row, x),
        rotate(x + 9, x + 3, x + 4, x + 5, x + 6, x + 7, x + 8),
        echo_after(x + 10, delays >> 1 & 3),
        pair(x + 11, delays >> 3 & 1),
        constant(),
        echo_after(x + 12, 0),
        record(x + 13),
        echo_after(x + 14, delays >> 4 & 1),
    )
    for column, value in enumerate((a, c.number, *d, e, f[0], h, i.number, j)):
        row[1 + column] = value
    row[15], row[16], row[17] = b + g - f[1], int(2 * c.half + 2 * i.half), c.is_odd + 2 * i.is_odd


@va.task
async def repeated(x: int, times: int, delays: int) -> int:
    for turn in range(times):
        a, b, c = await va.join(echo_after(x, delays >> turn & 1), echo_after(turn, 0), constant())
        x = (3 * a + 5 * b + c) % 10_007
    return x


@program
@va.task
async def join_all(rows: va.Array2[int], delays: va.Array[int], times: int) -> int:
    await va.each(wide(rows[i], 20 * i, delays[i]) for i in range(len(rows)))
    return await va.sum(repeated(i, times, delay) for i, delay in enumerate(delays) if times)


@case(*EVERY_SCHEDULE)
def wide_ragged_joins(bench: Bench) -> None:
    count = bench.size(bench.width // 2 + 1, 3_000, 100_000)
    rows, delays = np.full((count, 18), -1, np.int32), bench.random.integers(32, size=count, dtype=np.int32)
    bench.run(join_all(rows, delays, 0), tasks=1 + count * (1 + CHILDREN))
    x = 20 * np.arange(count)
    expected = [*(x + offset for offset in range(15)), 154 + x + 11, 2 * x + 15, np.full(count, 2)]
    expect_array(rows, np.column_stack(expected), "the results")


@case(*EVERY_SCHEDULE)
def joins_in_a_loop(bench: Bench) -> None:
    count, times = bench.size((3, 4), (500, 30), (20_000, 30))
    delays = bench.random.integers(1 << 30, size=count, dtype=np.int32)
    x = np.arange(count)
    for turn in range(times):
        x = (3 * x + 5 * turn + 77) % 10_007
    found = bench.run(join_all(np.zeros((0, 18), np.int32), delays, times), tasks=1 + count * (1 + 3 * times))
    expect(found, x.sum(), "the total")
