"""Ranges that only add to a dict. CPU drivers have no tallies by default, so these tests turn them on."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest

import vkasync as va
from vkasync.device import tuning
from vkasync.executor.dispatching import backend
from vkasync.shaders import tallies

SLOTS = 1024


@pytest.fixture
def tallying(monkeypatch, needs_vulkan):
    def tuning_for(*given):
        return replace(tuning.tuning_for(*given), fewest_tallied_items=32, most_tally_slots=SLOTS)

    monkeypatch.setattr(backend, "tuning_for", tuning_for)


@pytest.fixture
def executor(tallying):
    with va.Executor(0) as executor:
        yield executor


@pytest.mark.parametrize(
    ("key_type", "number_type", "key_dtype", "number_dtype"),
    [
        (int, float, np.int32, np.float32),
        (va.u32, va.i64, np.uint32, np.int64),
        (va.i64, int, np.int64, np.int32),
    ],
)
def test_sums_equal_pythons_in_tallies_of_any_load(executor, key_type, number_type, key_dtype, number_dtype):
    @va.task
    async def sum_in_batches(
        keys: va.Array[key_type], numbers: va.Array[number_type], batch: int
    ) -> dict[key_type, number_type]:
        sums: dict[key_type, number_type] = {}
        for first in range(0, len(keys), batch):
            await va.each(va.atomic_add(sums, keys[i], numbers[i]) for i in range(first, first + batch))
        return sums

    random, limits = np.random.default_rng(0), np.iinfo(key_dtype)
    # Of these, one looks like a vacant slot, and in 64 bits two others share a word with that.
    rare = np.array([0, tallies._VACANT, tallies._VACANT + 2**32, 2**32]).astype(key_dtype)
    for distinct, batch in [(5, 30), (5, 6000), (300, 1000), (4 * SLOTS, 6000), (SLOTS, 200)]:
        pool = np.concatenate([rare, random.integers(limits.min, limits.max, distinct, key_dtype)])
        keys, numbers = random.choice(pool, 6000), random.integers(-99, 100, 6000).astype(number_dtype)
        expected = defaultdict(int)
        for key, number in zip(keys.tolist(), numbers.tolist(), strict=True):
            expected[key] += number
        assert executor.run(sum_in_batches(keys, numbers, batch)) == expected


@va.task
async def draw_tickets(keys: va.Array[int], tickets: va.Array[int]) -> None:
    drawn = Counter({0: 1000})

    async def draw(i: int) -> None:
        tickets[i] = va.atomic_add(drawn, keys[i], 1)

    await va.each(draw(i) for i in range(len(keys)))


def test_each_sum_gives_the_number_before_it(executor):
    keys, tickets = np.arange(900, dtype=np.int32) % 3, np.zeros(900, np.int32)
    executor.run(draw_tickets(keys, tickets))
    assert np.sort(tickets.reshape(-1, 3).T).tolist() == [[*range(1000, 1300)], [*range(300)], [*range(300)]]


@va.task
async def add_to_a_large_number(items: int) -> dict[int, int]:
    sums = {7: 2**31 - 101}
    await va.each(va.atomic_add(sums, 7, 1) for _ in range(items))
    return sums


def test_a_sum_overflows_just_where_it_would_in_the_dict(executor):
    assert executor.run(add_to_a_large_number(100)) == {7: 2**31 - 1}
    with pytest.raises(OverflowError):
        executor.run(add_to_a_large_number(101))


@va.task
async def add_to_both(a: dict[int, int], b: dict[int, int] | None) -> None:
    async def add(item: int) -> None:
        va.atomic_add(a, item % 50, 1)
        if b is not None:
            va.atomic_add(b, item % 50, 10)

    await va.each(add(item) for item in range(200))


@va.task
async def give_two(way: int) -> tuple[dict[int, int], dict[int, int]]:
    a: dict[int, int] = {}
    b: dict[int, int] = {}
    await add_to_both(a, (a, b)[way] if way < 2 else None)
    return a, b


def test_a_range_may_be_given_two_dicts_one_twice_or_none(executor):
    def of(number):
        return dict.fromkeys(range(50), number)

    assert [executor.run(give_two(way)) for way in range(3)] == [(of(44), {}), (of(4), of(40)), (of(4), {})]


def test_the_hosts_dict_is_not_changed(executor):
    with pytest.raises(TypeError, match="the host's argument"):
        executor.run(add_to_both({1: 2}, None))


@va.task
async def count_until_cancelled(counted: va.Array[int]) -> int:
    counts: dict[int, int] = {}

    async def count(item: int) -> None:
        va.atomic_add(counts, item % 100, 1)
        va.atomic_add(counted, 0, 1)

    try:
        async with va.timeout(0.02):
            await va.each(count(item) for item in range(2**31 - 1))
    except TimeoutError:
        pass
    return sum(counts.values())


def test_a_timeout_loses_no_sums(executor):
    counted = np.zeros(1, np.int32)
    assert 0 < executor.run(count_until_cancelled(counted)) == counted[0] < 2**31 - 1


@va.task
async def count_in_many(dicts: int) -> int:
    kept: list[dict[int, int]] = []
    for _ in range(dicts):
        counts: dict[int, int] = {}
        await va.each(va.atomic_add(counts, item % 3, 1) for item in range(SLOTS))
        kept.append(counts)
    return sum(each[0] for each in kept)


def test_a_tally_is_freed_with_its_range(tallying):
    """Together they would take eight times the memory."""
    with va.Executor(0, memory=1 << 20) as executor:
        assert executor.run(count_in_many(512)) == 512 * (SLOTS // 3 + 1)
