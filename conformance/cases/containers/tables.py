"""Adding to dicts and sets from many tasks."""

from collections import Counter
from typing import NamedTuple

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE


def random_keys(bench: Bench, count: int, distinct: int) -> va.Array[int]:
    """Neighbours are often equal, so that lanes add the same key at once."""
    pool = bench.random.integers(-(2**31), 2**31, distinct)
    keys = np.concatenate([pool, bench.random.choice(pool, count - distinct)])
    return keys[np.argsort(keys // 2**29, kind="stable")].astype(np.int32)


@program
@va.task
async def count_keys(keys: va.Array[int]) -> tuple[dict[int, int], int]:
    counts: dict[int, int] = {}
    firsts = await va.sum(va.atomic_add(counts, key, 1) == 0 for key in keys)
    return counts, firsts


@case(*EVERY_SCHEDULE, CROWDED)
def every_key_is_counted_in_one_entry(bench: Bench) -> None:
    keys = random_keys(bench, *bench.size((110, 76), (40_000, 6_000), (3_000_000, 300_000)))
    expected = Counter(np.asarray(keys).tolist())
    expect(
        bench.run(count_keys(keys)), (expected, len(expected)), "the counts, and how many adds found no key"
    )


class Clashing(NamedTuple):
    number: int

    def __eq__(self, other: "Clashing") -> bool:  # type: ignore[override]
        return self.number == other.number

    def __hash__(self) -> int:
        return self.number // 4


@program
@va.task
async def add_and_look(tasks: int) -> tuple[int, int, int]:
    """Gives how many items were new, how many looks were wrong, and the length at the end."""
    seen: set[Clashing] = set()
    new = va.local(int, 1)

    async def add(item: Clashing) -> bool:
        va.atomic_add(new, 0, va.add_new(seen, item))
        return len(seen) == 0 or item not in seen

    wrong = await va.sum(add(Clashing(task // 2)) for task in range(tasks))
    return new[0], wrong, len(seen)


@case(*EVERY_SCHEDULE, CROWDED)
def an_item_is_new_once_though_hashes_clash(bench: Bench) -> None:
    distinct = bench.size(9, 3_000, 100_000)
    expect(bench.run(add_and_look(2 * distinct)), (distinct, 0, distinct), "what the tasks found")


@program
@va.task
async def replace_and_group(tasks: int, keys: int) -> tuple[int, dict[int, list[int]]]:
    """Gives how many reads found parts of two values, and the tasks by key."""
    latest: dict[int, tuple[int, int]] = {}
    groups: dict[int, list[int]] = {}

    async def visit(task: int) -> bool:
        latest[task % keys] = task, -task
        groups.setdefault(task % keys, []).append(task)
        number, negated = latest[task % keys]
        return number != -negated or number % keys != task % keys

    return await va.sum(visit(task) for task in range(tasks)), groups


@case(*EVERY_SCHEDULE, CROWDED)
def values_are_never_torn_and_one_default_wins(bench: Bench) -> None:
    tasks, keys = bench.size((16, 2), (3_000, 7), (200_000, 100))
    torn, groups = bench.run(replace_and_group(tasks, keys))
    expect(torn, 0, "the number of torn reads")
    expected = {key: list(range(key, tasks, keys)) for key in range(keys)}
    expect({key: sorted(group) for key, group in groups.items()}, expected, "the groups")


@program
@va.task
async def count_and_remove(keys: int, rounds: int) -> tuple[dict[int, int], dict[Clashing, int]]:
    """Each round counts more keys, and then removes some. Later entries take the memory of those."""
    plain: dict[int, int] = {}
    clashing: dict[Clashing, int] = {}

    def count(key: int) -> None:
        va.atomic_add(plain, key, 1)
        va.atomic_add(clashing, Clashing(key), 1)

    for turn in range(1, rounds + 1):
        await va.each(count(item % (turn * keys)) for item in range(3 * turn * keys))  # type: ignore[func-returns-value]
        for key in range(turn, min(turn * keys, 500), 3):
            del plain[key], clashing[Clashing(key)]
    return plain, clashing


@case(*EVERY_SCHEDULE)
def a_removed_key_is_counted_afresh(bench: Bench) -> None:
    """Keys come up several times, so that a GPU's dict gets an index and outgrows it."""
    keys, rounds = bench.size((12, 3), (700, 3), (20_000, 4))
    expected: Counter[int] = Counter()
    for turn in range(1, rounds + 1):
        expected.update(3 * list(range(turn * keys)))
        for key in range(turn, min(turn * keys, 500), 3):
            del expected[key]
    plain, clashing = bench.run(count_and_remove(keys, rounds))
    expect(plain, expected, "the counts")
    expect({key.number: count for key, count in clashing.items()}, expected, "those of keys that clash")
