"""A range gets a tally only if nobody can miss the numbers that are in it."""

from collections import Counter

import pytest

import vkasync as va
from vkasync.link import pipeline

ITEMS = 24


@va.task
async def count(counts: dict[int, int], key: int) -> None:
    va.atomic_add(counts, key, 1)


@va.task
async def count_all(counts: dict[int, int], n: int) -> None:
    await va.each(count(counts, i % 3) for i in range(n))


def program(form):
    @va.task
    async def body(n: int) -> dict[int, int]:
        counts, other = {0: 0}, {0: 0, 1: 1, 2: 2}

        async def count_and_read(key: int, read: dict[int, int]) -> None:
            va.atomic_add(counts, key, 1)
            assert form == "reads another" or read[key] > 0
            assert key in read

        if form == "expression":
            await va.each(va.atomic_add(counts, i % 3, 1) for i in range(n))
        elif form == "lent":
            await count_all(counts, n)
        elif form == "nested":
            await va.each(count(counts, key) for _ in range(n // 3) for key in range(3))
        elif form == "reads another":
            await va.each(count_and_read(i % 3, other) for i in range(n))
        elif form == "reads it":
            await va.each(count_and_read(i % 3, counts) for i in range(n))
        elif form == "reads it through memory":
            rows = [counts]
            await va.each(count_and_read(i % 3, rows[0]) for i in range(n))
        elif form == "joined":
            await va.join(count_all(counts, n - 6), count_all(counts, 6))
        elif form == "spawned":
            async with va.TaskGroup() as group:
                group.spawn(count_all(counts, 6))
                await count_all(counts, n - 6)
        else:
            for _ in range(n // 3):
                await va.each(count(counts, key) for key in range(3))
        return counts

    return body


@pytest.mark.parametrize(
    ("form", "is_tallied"),
    [
        ("expression", True),
        ("lent", True),
        ("nested", True),
        ("reads another", True),
        ("reads it", False),
        ("reads it through memory", False),
        ("joined", False),
        ("spawned", False),
        ("short", False),
    ],
)
def test_which_ranges_are_tallied(monkeypatch, form, is_tallied):
    found, tally_ranges = [], pipeline.tally_ranges

    def watch(*given):
        found.append(tally_ranges(*given))
        return found[-1]

    monkeypatch.setattr(pipeline, "tally_ranges", watch)
    counts = va.run(program(form)(ITEMS), device="simulator", subgroup_size=4)
    assert counts == Counter(item % 3 for item in range(ITEMS))
    assert list(map(bool, found)) == [is_tallied]


def count_a_merge(counts: dict[int, int], same: dict[int, int]) -> dict[int, int]:
    va.atomic_add(counts, 0, 1)
    return same


@va.task
async def count_merges(n: int) -> int:
    """With the timer, it is not the only task that runs."""
    counts = {0: 0}
    async with va.timeout(1000.0):
        await va.reduce(count_a_merge, (counts for _ in range(n)), counts)
    return counts[0]


def test_sums_made_where_two_totals_are_combined_are_kept():
    with va.Executor("simulator", 4, 4, seed=0) as executor:
        assert executor.run(count_merges(300)) == 300
