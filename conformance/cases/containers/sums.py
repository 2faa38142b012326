"""Long ranges that only add to a dict's numbers, which a GPU keeps in a tally meanwhile."""

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array, require
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE


@program
@va.task
async def sum_by_pairs(keys: va.Array[int]) -> dict[tuple[int, int], int]:
    """The second range finds keys in the dict, and a hole among them."""
    sums = {(-1, 0): 0, (-1, 1): 0}

    async def add(key: int) -> None:
        va.atomic_add(sums, (key, 0), 1)
        va.atomic_add(sums, (key, 1), -2)

    for part in (len(keys) // 4, len(keys)):
        await va.each(add(key) for key in keys[:part])
        sums.pop((-1, 0), 0)
    return sums


@case(*EVERY_SCHEDULE, CROWDED)
def sums_keep_the_order_of_each_items_keys(bench: Bench) -> None:
    count, distinct = bench.size((72, 30), (8_000, 3_000), (400_000, 150_000))
    keys = bench.random.integers(distinct, size=count, dtype=np.int32)
    times = np.bincount(np.concatenate([keys[: count // 4], keys])).tolist()
    expected = {(key, side): n * (1 - 3 * side) for key, n in enumerate(times) if n for side in (0, 1)}
    sums = bench.run(sum_by_pairs(keys))
    expect(sums, {(-1, 1): 0} | expected, "the sums")
    places = {key: place for place, key in enumerate(sums)}
    expect(places[-1, 1], 0, "the place of the oldest key")
    # Where two items add one key at once, the second may list its next key first.
    lone = [key for key, n in enumerate(times) if n == 1]
    require(all(places[key, 0] < places[key, 1] for key in lone), "an item's keys have changed places")


@program
@va.task
async def count_until(keys: va.Array[int], last: int, counted: va.Array[int]) -> dict[int, int]:
    counts: dict[int, int] = {}

    async def count(item: int) -> None:
        va.atomic_add(counts, keys[item], 1)
        va.atomic_add(counted, keys[item], 1)
        if item == last:
            raise ValueError

    try:
        await va.each(count(item) for item in range(len(keys)))
    except ValueError:
        counts[-1] = len(counts)
    return counts


@case(*EVERY_SCHEDULE)
def sums_outlast_an_exception_in_their_range(bench: Bench) -> None:
    count, distinct = bench.size((40, 12), (20_000, 900), (2_000_000, 50_000))
    keys, counted = bench.random.integers(distinct, size=count, dtype=np.int32), np.zeros(distinct, np.int32)
    counts = bench.run(count_until(keys, count // 2, counted))
    expect(counts.pop(-1), np.count_nonzero(counted), "the number of keys that the handler saw")
    expect_array(np.array([counts.get(key, 0) for key in range(distinct)], np.int32), counted, "the counts")
