"""What one container is given does not change the type of another. The oracle is CPython, which runs the same code."""

import asyncio
import heapq
from collections import deque

import numpy as np
import pytest

import vkasync as va
from vkasync.link import translation

ODD = 100_000_001  # no f32 is
ROADS = {1: [2, 3], 2: [1]}


@pytest.fixture(scope="module", params=["simulator", "python"])
def executor(request):
    with va.Executor(request.param, subgroup_size=4) as executor:
        yield executor


async def copies(n: int) -> list[int]:
    items, members, table = [n % 9973], {n % 9973}, {0: n % 9973}
    same, part, longer, twice = items.copy(), items[:], items + [0.5], items * 2  # noqa: RUF005
    same[0] = part[0] = twice[0] = longer[1]
    halves = table.copy()
    halves[0] /= 2
    return [
        items[0] * 9973,
        max(members) * 9973,
        table[0] * 9973,
        len(members | {0.5}),
    ]


async def copied_literals(n: int) -> tuple[list[va.u32], list[float], list[va.i64]]:
    zeros = [0] * 2
    words, reals, longs = zeros[:], zeros.copy(), [10**18] * 2
    words[0], reals[0] = va.u32(n), 0.5
    return words, reals, longs


async def given_floats_later(n: int) -> list[float]:
    present = list(range(n % 7 + 2))
    for _ in range(2):
        following = present.copy()
        following[1] = present[1] / 2
        present = following
    return present


def new_list():
    made = []
    return made


async def made_alike(n: int) -> tuple[list[int], list[float], list[int], list[str]]:
    first, second, numbers, names = list(range(n, n + 2)), list(range(2)), new_list(), new_list()
    second[0] = 0.5
    numbers.append(n)
    names.append("a")
    return first, second, numbers, names


def mean(values: list[float]) -> float:
    return sum(values) / len(values)


async def given_for_floats(n: int) -> tuple[int, bool]:
    items = [n, n + 1]
    return len(set(items)), mean(items) > 0


async def bound_again(n: int) -> bool:
    items = [n]
    is_odd = items[0] % 2 == 1
    items = []
    items.append(0.5)
    return is_odd


async def beside_none(n: int) -> tuple[list[int] | None, list[int] | None, int, list[list[int] | None]]:
    groups = {1: [n]}
    return groups.get(1), groups[1] if n < 0 else None, len(groups.get(2) or []), [[n], None]


async def with_an_empty_default(n: int) -> list[int]:
    return [other for town in range(4) for other in ROADS.get(town, [])]


async def ties_of_none(n: int) -> tuple[list[tuple[int, int | None]], bool]:
    heap = [(0, None), (n, 5)]
    heapq.heappush(heap, (0, None))
    return sorted(heap), heap[0] < heap[1]


async def states(n: int) -> tuple[int, tuple[int, int], int]:
    start = (1, 2, 3, n)
    seen, pending = {start}, deque([start])
    while pending:
        state = pending.popleft()
        for at in range(3):
            board = list(state)
            board[at], board[at + 1] = board[at + 1], board[at]
            if (following := tuple(board)) not in seen:
                seen.add(following)
                pending.append(following)
    return len(seen), tuple(sorted((n, 2))), max(*([0] * 2 + [n])[:])


@pytest.mark.parametrize(
    "program",
    [
        copies,
        copied_literals,
        given_floats_later,
        made_alike,
        given_for_floats,
        bound_again,
        beside_none,
        with_an_empty_default,
        ties_of_none,
        states,
    ],
)
def test_it_gives_pythons_result(executor, program):
    assert executor.run(va.task(program)(ODD)) == asyncio.run(program(ODD))


@va.task
async def beside_a_float(n: int, m: int) -> tuple[list[tuple[int, float]], list[float]]:
    annotated: list[float] = [m] * 2
    annotated[1:] = [m]
    return [(0, n), (1, 0.5)], annotated


def test_an_integer_is_rounded_only_where_floats_were_asked_for(executor):
    assert executor.run(beside_a_float(10**9, ODD)) == ([(0, 10**9), (1, 0.5)], [10**8] * 2)
    with pytest.raises(OverflowError, match="also holds floats"):
        executor.run(beside_a_float(ODD, 0))


@va.task
async def total(values: list[float]) -> float:
    return sum(values)


@va.task
async def lent(n: va.i64) -> tuple[float, float]:
    items = [n]
    return await total(items), 1 / 3


@pytest.mark.parametrize(
    "n", [0, 2**24, 2**24 + 1, -(2**24) - 2, -(2**25) - 2, 2**62 + 2**39, 2**63 - 1, -(2**63)]
)
def test_a_tasks_annotation_does_not_round_its_callers_integers(executor, n):
    if int(np.float32(n)) == n:
        assert executor.run(lent(n)) == (n, float(np.float32(1 / 3)))
    else:
        with pytest.raises(OverflowError, match="also holds floats"):
            executor.run(lent(n))


def test_lists_that_are_read_before_they_are_filled_cost_one_more_translation(monkeypatch):
    def distinct(n):
        found = []
        if n not in found:
            found.append(n)
        return len(found)

    @va.task
    async def main(n: int) -> int:
        return distinct(n) + distinct(n + 1) + distinct(n + 2) + distinct(n + 3)

    units, real = [], translation.compile_tasks
    monkeypatch.setattr(translation, "compile_tasks", lambda *given: units.append(given[0]) or real(*given))
    assert va.run(main(1), device="simulator") == 4
    assert len(units) == 2


@va.task
async def lengthen(items: list[int]) -> None:
    items.append(1)


@va.task
async def lengthened(n: int) -> int:
    items = [n, n]
    await lengthen(items)
    return len(tuple(items))


def test_a_tuple_is_never_cut_short(executor):
    with pytest.raises(ValueError, match="has 3 items where it was made with 2"):
        executor.run(lengthened(1))
