"""The passes over hot loops and flat ranges keep results, faults and fairness."""

import numpy as np
import pytest

import vkasync as va
from vkasync.link import pipeline


def collatz_steps(n, limit):
    steps = 0
    while steps < limit and n != 1:
        n = 3 * n + 1 if n & 1 else n >> 1
        steps += 1
    return steps * 10_000 + n


def swapped_until(a, b, limit):
    last = -1
    for i in range(limit):
        if a > 300:
            break
        last = a
        a, b = b, a + b + i
    else:
        return -a
    return last


def sum_of_odd(values, count):
    total = 0
    for i in range(count):
        if values[i] & 1 == 0:
            continue
        total = 3 * total % 1009 + values[i]
    return total


def answers(values, limit):
    return collatz_steps(27 + limit, limit), swapped_until(0, limit & 1, limit), sum_of_odd(values, limit)


@va.task
async def on_device(values: va.Array[int], limit: int) -> tuple[int, int, int]:
    return answers(values, limit)


@pytest.mark.parametrize("device", [None, "simulator"])
def test_a_loop_can_end_in_any_round(device):
    values = np.random.default_rng(0).integers(0, 100, 40, np.int32)
    with va.Executor(device) as executor:
        for limit in range(len(values)):
            assert executor.run(on_device(values, limit)) == answers(values.tolist(), limit)


@va.task
async def mark(places: va.Array[int], i: int) -> None:
    marks = va.local(int, 4)
    marks[places[i]] = 1
    places[i] = marks[1]


@va.task
async def mark_all(places: va.Array[int]) -> None:
    await va.each(mark(places, i) for i in range(len(places)))


def test_an_interleaved_item_checks_the_index_of_a_local_array():
    places = np.ones(64, np.int32)
    places[5] = 1000
    with va.Executor("simulator", 4, workgroups=1) as executor, pytest.raises(IndexError, match="1000"):
        executor.run(mark_all(places))


@va.task
async def from_the_end_of_views(values: va.Array[int], lengths: va.Array[int]) -> int:
    total = 0
    for i in range(len(lengths)):
        total += values[: lengths[i]][i - 20] + lengths[i]
    return total


def test_a_negative_index_into_a_changing_view_needs_no_checks():
    values, lengths = np.arange(40, dtype=np.int32), np.full(32, 40, np.int32)
    with va.Executor("simulator", 4, checks=False) as executor:
        assert executor.run(from_the_end_of_views(values, lengths)) == sum(
            values[i - 20] + 40 for i in range(32)
        )


@va.task
async def leaf(n: int) -> int:
    while n > 0:
        n -= 1
    return n


@va.task
async def calls_twice(cells: va.Array[int], n: int) -> int:
    return await leaf(n) + await leaf(n + 1)


@va.task
async def recurses(cells: va.Array[int], n: int) -> int:
    return await recurses(cells, n)


@va.task
async def forks(cells: va.Array[int], n: int) -> int:
    return (await va.join(leaf(n), leaf(n)))[0]


@va.task
async def polls_between_calls(cells: va.Array[int], n: int) -> int:
    for _ in range(n):
        await leaf(0)
        if va.atomic_load(cells, 0):
            break
    return 0


@va.task
async def yields(cells: va.Array[int], n: int) -> int:
    await va.yield_now()
    return 0


@pytest.mark.parametrize("item", [calls_twice, recurses, forks, polls_between_calls, yields], ids=repr)
def test_items_that_await_are_drawn_by_ticket_only_for_plain_calls(item, monkeypatch):
    @va.task
    async def items(cells: va.Array[int], n: int) -> int:
        return await va.sum(item(cells, i) for i in range(n))

    flatten, found = pipeline.flatten_ranges, []
    monkeypatch.setattr(pipeline, "flatten_ranges", lambda tasks: found.extend(tasks) or flatten(tasks))
    with va.Executor("simulator", 4) as executor:
        executor.prepare(items(np.zeros(1, np.int32), 3))
    outermost = next(task for task in found if task.combine)
    assert outermost.is_leaf is (item in (calls_twice, polls_between_calls))
