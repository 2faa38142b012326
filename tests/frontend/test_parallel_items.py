"""Items that are plain expressions, and `async def`s that are no tasks."""

import operator
import traceback
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()


@va.task
async def double(x: int) -> int:
    return 2 * x


def collatz(n):
    steps = 0
    while n > 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


def put(a, i, value):
    a[i] = value


async def halved(x):
    return await double(x) / 4


async def fib(n: int) -> int:
    return n if n < 2 else operator.add(*await va.join(fib(n - 1), fib(n - 2)))


async def is_even(n) -> bool:
    return n == 0 or await is_odd(n - 1)


async def is_odd(n) -> bool:
    return n != 0 and await is_even(n - 1)


async def visit_all(visit, low, high):
    if high - low == 1:
        visit(low)
    else:
        await va.join(visit_all(visit, low, (low + high) // 2), visit_all(visit, (low + high) // 2, high))


class Scale(NamedTuple):
    by: int

    async def of(self, x):
        return self.by * await double(x)


@cases.add
async def expressions(one: int, a: va.Array[int]) -> None:
    assert await va.sum(x > 20 * one for x in a) == 3
    assert await va.sum(i * j for i in range(4 * one) for j in a[:i] if j != 1) == 6
    assert await va.reduce(max, ((collatz(x), x) for x in a), (0, 0)) == (20, 19)
    assert await va.sum((await double(x)) ** 2 if x % 2 else 1 for x in a[:4]) == 42
    await va.each(put(a, i, -i) for i in range(len(a)))
    assert a[23] == -23


@cases.add
async def nested_functions(one: int, a: va.Array[int]) -> None:
    counts, step = va.local(int, 3), one

    async def count(x, weight=step):
        va.atomic_add(counts, x % 3, weight * step)

    @va.task
    async def row(i: int) -> int:
        return await va.sum(i * x for x in a[: i + step])

    for _ in range(2):
        await va.each(count(x) for x in a)
        step += 1
    assert (counts[0], counts[2]) == (24, 24)
    assert await va.join(row(1), row(2), count(0, 10)) == (6, 20, None)
    assert (await row(1), counts[0]) == (6, 54)


@cases.add
async def undecorated_functions(one: int, a: va.Array[int]) -> None:
    assert (await halved(3 * one), await Scale(5).of(one)) == (1.5, 10)
    assert await va.join(fib(10 * one), is_even(7 * one)) == (55, False)
    await visit_all(lambda i: put(a, i, one), 2, 9)
    assert (a[1], a[2], a[8], a[9]) == (1, 1, 1, 9)


@cases.add
async def a_nested_function_recurses(one: int, a: va.Array[int]) -> None:
    scale = 3 * one

    async def total(low, high) -> int:
        async def part(i):
            return await total(low + i * width, low + (i + 1) * width)

        if (width := (high - low) // 2) == 0:
            return scale * a[low]
        return await va.sum(part(i) for i in range(2))

    assert await total(0, 16) == 360


@cases.add
async def spawned_functions(one: int, a: va.Array[int]) -> None:
    base = 0
    base += 5 * one

    async def work(i):
        scratch = va.local(int, 100)
        scratch[i] = base + i
        return scratch[i]

    async with va.TaskGroup() as group:
        handle = group.spawn(work(2))
    base = await handle
    assert base == 7


@cases.add
async def joins_of_generators(one: int, a: va.Array[int]) -> None:
    first, second = await va.join(*(double(x) for x in (one, 5)))
    assert (first, second, await va.join(*(x + one for x in range(2)))) == (2, 10, (1, 2))
    doubles = await va.join(*(double(x) for x in a))
    assert (len(doubles), doubles[5], sum(doubles)) == (24, 10, 552)
    assert len(await va.join(*[put(a, i, 0) for i in range(one - 1)])) == 0
    pairs = await va.join(*((i, await double(j)) for i in range(3 * one) for j in a[:3] if j != i))
    assert (len(pairs), pairs[0], pairs[2], pairs[-1]) == (6, (0, 2), (1, 0), (2, 2))


@cases.raises(IndexError, "index 24")
async def an_item_fails(one: int, a: va.Array[int]) -> None:
    await va.sum(a[i + one] for i in range(len(a)))


@pytest.mark.parametrize("device", ["python", "simulator"])
@cases.each()
def test_case(which, device, monkeypatch):
    monkeypatch.setattr(cases, "options", {"device": device, "subgroup_size": 4})
    cases.check(which)


@va.task
async def catching(a: va.Array[int], limit: int) -> int:
    async def descend(depth: int) -> None:
        if depth == limit:
            raise KeyError(depth)
        await va.join(descend(depth + 1), descend(depth + 1))

    def spin(i):
        while i:
            i = i % 7 + 1
        return a[limit + 100]

    caught = 0
    try:
        await descend(0)
    except KeyError as error:
        caught += error.args[0]
    try:
        await va.each(spin(i) for i in range(4))
    except IndexError:
        caught += 100
    return caught


@pytest.mark.parametrize("device", ["python", "simulator"])
def test_a_failure_cancels_the_other_items(device):
    assert va.run(catching(np.zeros(1, np.int32), 3), device=device, subgroup_size=4) == 103


@pytest.mark.parametrize("device", ["python", "simulator"])
def test_a_traceback_shows_each_function_once(device):
    @va.task
    async def main(a: va.Array[int]) -> None:
        async def leaf(i):
            a[i] = 1

        async def down(n):
            await (down(n - 1) if n else va.each(leaf(i) for i in range(2)))

        async def start():
            await down(1)

        await va.join(start(), double(1))

    with pytest.raises(IndexError) as caught:
        va.run(main(np.zeros(1, np.int32)), device=device, subgroup_size=4)
    names = [each.name for each in traceback.extract_tb(caught.tb) if each.filename == __file__]
    assert names[1:] == ["main", "start", "down", "down", "leaf"]


def test_an_inline_item_compiles_to_as_much_code_as_a_task():
    @va.task
    async def item(x: va.Array[float], y: va.Array[float], i: int) -> float:
        return x[i] * y[i]

    @va.task
    async def apart(x: va.Array[float], y: va.Array[float]) -> float:
        return await va.sum(item(x, y, i) for i in range(len(x)))

    @va.task
    async def inline(x: va.Array[float], y: va.Array[float]) -> float:
        return await va.sum(x[i] * y[i] for i in range(len(x)))

    assert 0.95 < len(va.compile(inline).spirv) / len(va.compile(apart).spirv) < 1.01


@va.task
async def none_passes(outer: int, inner: int) -> int:
    try:
        async with va.timeout(1e-3):
            return await va.sum(1 for i in range(outer) for j in range(inner) if i + j < 0)
    except TimeoutError:
        return -1


@pytest.mark.parametrize("counts", [(1, 2**30), (2**30, 1)])
def test_a_timeout_ends_a_range_whose_filter_passes_nothing(counts):
    assert va.run(none_passes(*counts), device="simulator", subgroup_size=4, timeout=60) == -1


@va.task
async def pool_of_workers(count: int) -> int:
    jobs, done = va.Channel[int](), va.Channel[int](count)

    async def worker() -> None:
        while True:
            await done.send(2 * await jobs.recv())

    async def pool() -> None:
        await va.each(worker() for _ in range(3))

    async with va.TaskGroup() as group:
        group.spawn(pool())
        for job in range(count):
            await jobs.send(job)
        total = sum([await done.recv() for _ in range(count)])
        group.cancel()
    return total


@va.task
async def always_raising(count: int) -> int:
    def refuse(item):
        raise KeyError(item)

    try:
        return await va.sum(refuse(item) for item in range(7, 7 + count))
    except KeyError as error:
        return error.args[0]


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_items_that_never_return(device):
    assert va.run(pool_of_workers(5), device=device, timeout=60) == 20
    assert [va.run(always_raising(count), device=device) for count in (0, 1)] == [0, 7]
