"""Ranges that answer the base case of their recursive calls themselves."""

import traceback

import numpy as np
import pytest

import vkasync as va
from vkasync.passes import base_cases


@va.task
async def weigh(weights: va.Array[int], seen: va.Array[int], low: int, high: int, scale: int) -> int:
    if high - low == 1:
        seen[low] += 1
        if weights[low] < 0:
            return -1
        return weights[low] * scale
    ends = min(high - low, 7)
    return await va.sum(
        weigh(weights, seen, low + (high - low) * i // ends, low + (high - low) * (i + 1) // ends, scale)
        for i in range(ends)
    )


def calls(size):
    ends = min(size, 7)
    return 1 if size == 1 else 1 + sum(calls(size * (i + 1) // ends - size * i // ends) for i in range(ends))


@pytest.fixture(params=["simulator", None])
def executor(request):
    with va.Executor(request.param) as ex:
        yield ex


@pytest.mark.parametrize("size", [1, 2, 7, 8, 400])
def test_each_item_runs_and_is_counted_once(executor, size):
    weights, seen = np.random.default_rng(size).integers(-5, 50, size, np.int32), np.zeros(size, np.int32)
    assert executor.run(weigh(weights, seen, 0, size, 3)) == np.where(weights < 0, -1, 3 * weights).sum()
    assert seen.tolist() == [1] * size
    assert executor.stats.tasks == calls(size)


def test_a_fault_in_the_base_case_shows_its_line_and_its_callers(executor):
    weights = np.array([0] * 30 + [4] + [0] * 18, np.int32)
    with pytest.raises(OverflowError) as caught:
        executor.run(weigh(weights, np.zeros(49, np.int32), 0, 49, 1 << 30))
    lines = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.name == "weigh"]
    assert lines[-1] == "return weights[low] * scale"
    assert len(lines) == 3


def with_a_table(i):
    table = va.local(int, 3)
    table[i] = i + 2
    return table


@va.task
async def floats(depth: int, x: int) -> float:
    if depth == 0:
        return x + 0.5
    return await va.sum(floats(depth - 1, 3 * x + i) for i in range(3))


@va.task
async def unsigned(depth: int, x: int) -> va.u32:
    if depth == 0:
        return va.u32(x)
    return await va.sum(unsigned(depth - 1, 3 * x + i) for i in range(3) if i != 1)


@va.task
async def greatest(depth: int, x: int) -> tuple[int, int]:
    if depth == 0:
        return x % 7, x
    return await va.reduce(max, (greatest(depth - 1, 3 * x + i) for i in range(3)), (-1, -1))


@va.task
async def nodes(depth: int, x: int) -> int:
    if depth == 0:
        return 1
    return 1 + await va.sum(nodes(depth - 1, x) for _ in range(3))


def weighed(table, i, value):
    return table[i] * value


@va.task
async def weights(depth: int, x: int) -> int:
    if depth == 0:
        return 1
    return await va.sum(weighed(with_a_table(i), i, await weights(depth - 1, x)) for i in range(3))


@pytest.mark.parametrize(
    ("task", "expected"), [(floats, 40.5), (unsigned, 16), (greatest, (6, 6)), (nodes, 13), (weights, 81)]
)
def test_every_kind_of_total_gets_the_results(task, expected):
    with va.Executor("simulator") as ex:
        assert ex.run(task(2, 0)) == expected


def test_only_a_start_that_is_safe_to_repeat_is_copied(monkeypatch):
    copied, inlined = [], base_cases.inlined
    monkeypatch.setattr(
        base_cases, "inlined", lambda call, *rest: copied.append(call) or inlined(call, *rest)
    )

    @va.task
    async def leaves(depth: int, visits: va.Array[int], counts: va.Const[bool]) -> int:
        if counts:
            va.atomic_add(visits, 0, 1)
        if depth == 0:
            return 1
        return await va.sum(leaves(depth - 1, visits, counts) for _ in range(3))

    with va.Executor("simulator") as ex:
        visits = np.zeros(1, np.int32)
        assert (ex.run(leaves(3, visits, True)), visits[0], len(copied)) == (27, 40, 0)
        assert (ex.run(leaves(3, visits, False)), len(copied)) == (27, 1)
