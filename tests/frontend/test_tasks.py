"""Awaits, and what tasks capture."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()


@va.task
async def is_even(n: int) -> bool:
    return n == 0 or await is_odd(n - 1)


@va.task
async def is_odd(n: int) -> bool:
    return n != 0 and await is_even(n - 1)


@va.task
async def times(x: int, by: int = 2, *, plus: int = 0) -> int:
    return x * by + plus


@va.task
async def triangle(n: va.Const[int], x: int) -> int:
    if n == 0:
        return x
    return len(va.local(int, n)) + await triangle(n - 1, x)


@cases.add
async def calls(one: int, a: va.Array[int]) -> None:
    assert await va.join(is_even(41 * one), is_odd(41 * one)) == (False, True)
    assert (await times(one), await times(by=5, plus=one, x=3), await triangle(3, one)) == (2, 16, 7)
    assert await (times(1) if one < 0 else times(2) if one == 0 else times(3)) == 6
    assert await va.join(va.join(times(1), va.yield_now()), va.join()) == ((2, None), ())


@va.task
async def by_branch(way: int, kept: int) -> int:
    """Branches that return are cut at their awaits, and those that save the same share a push."""
    for turn in range(3):
        if way == 0:
            return kept + await times(1)
        if way == 1:
            return kept - await times(2)
        if way == 2:
            await va.yield_now()
            return kept
        if way == 3:
            total = await times(turn)
            while True:
                total += await times(kept)
                if total > 1000:
                    break
            return total
        if way == 4:
            if await times(turn) < 4:
                continue
            return kept + turn
        if way == 5:
            if await times(turn) == 0:
                break
            return 0
    return -kept


@cases.add
async def awaits_in_branches_that_return(one: int, a: va.Array[int]) -> None:
    for way, expected in enumerate((102, 96, 100, 1200, 102, -100, -100)):
        assert await by_branch(way * one, 100 * one) == expected


class Best(NamedTuple):
    score: int
    where: int


@va.task
async def scored(a: va.Array[int], where: int) -> Best:
    return Best(a[where] * 7 % 24, where)


@cases.add
async def generators(one: int, a: va.Array[int]) -> None:
    assert await va.sum(times(i, j) for i in range(4) if i != one for j in a[:i]) == 11
    assert await va.sum(is_odd(i) for i in (1, 2, 3)) == 2
    assert await va.sum(times(y) for x in a[:4] if (y := x * x) > one) == 26
    assert await va.sum(times(i) for i in range(one - 1)) == 0
    assert await va.reduce(operator.mul, (times(i) for i in range(1, 4)), one + 1) == 96
    assert await va.reduce(max, (scored(a, i) for i in range(24)), Best(-1, -1)) == (23, 17)
    assert await va.sum(times(await times(i)) for i in range(3)) == 12


@va.task
async def fill(cells: va.Array[int], value: int) -> va.Array[int]:
    for i in range(len(cells)):
        cells[i] = value
    return cells[1:]


@va.task
async def tail_of(a: va.Array[int]) -> va.Array[int]:
    scratch = va.local(int, 2)
    await fill(scratch, 3)
    return await fill(a, scratch[0])


@cases.add
async def local_arrays_outlive_awaits_and_reach_children(one: int, a: va.Array[int]) -> None:
    kept, grid = va.local(int, 3), va.local(int, 6).reshape(3, 2)
    kept[one] = 5
    await va.each(fill(row, i + kept[1]) for i, row in enumerate(grid))
    last = await fill(grid[0], 9)
    assert (kept[1], grid[2, 1], last[0], len(await tail_of(a)), a[0]) == (5, 7, 9, 23, 3)


@cases.each()
def test_case(which):
    cases.check(which)


FACTOR = 2


def test_changed_globals_closures_and_constants_are_seen(monkeypatch):
    class Span(NamedTuple):
        low: int
        high: int

    def step(x):
        return x + offset

    @va.task
    async def scaled(span: Span, n: va.Const[int]) -> int:
        return step(span.high * FACTOR) + n

    offset = 1
    with va.Executor("simulator", 4) as executor:
        assert executor.run(scaled(Span(0, 10), 0)) == 21
        monkeypatch.setitem(globals(), "FACTOR", np.int32(3))
        assert executor.run(scaled(Span(0, 10), 0)) == 31
        offset = 5
        assert executor.run(scaled(Span(0, 10), 0)) == 35
        assert executor.run(scaled(Span(0, 10), 100)) == 135
