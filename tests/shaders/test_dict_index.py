"""The index of a dict. CPU drivers have none by default, so nothing else runs its SPIR-V without a GPU."""

from dataclasses import replace

import numpy as np
import pytest

import vkasync as va
from vkasync.conformance.cases.containers.tables import Clashing
from vkasync.device import tuning
from vkasync.device.simulator import races
from vkasync.executor.dispatching import backend
from vkasync.shaders.containers import index

SMALLEST_BITS = 5
MOST_KEYS = 1 << SMALLEST_BITS - 3 + 2 * (index._NEVER - 1)


@va.task
async def count_twice(keys: va.Array[int], clears: bool) -> dict[int, int]:
    counts: dict[int, int] = {}
    for _ in range(2):
        if clears:
            counts.clear()
        await va.each(va.atomic_add(counts, key, 1) for key in keys)
    return counts


@pytest.fixture
def small_indices(monkeypatch, needs_vulkan):
    def tuning_for(*given):
        return replace(tuning.tuning_for(*given), first_index_bits=SMALLEST_BITS)

    monkeypatch.setattr(backend, "tuning_for", tuning_for)


def shuffled(distinct, times):
    random = np.random.default_rng(0)
    return random.permutation(np.arange(distinct, dtype=np.int32).repeat(times) * 7919 - 7919)


@pytest.mark.parametrize("clears", [False, True])
@pytest.mark.parametrize("distinct", [300, MOST_KEYS + 5000])
def test_counts_are_right_while_indices_grow_and_once_they_are_outgrown(small_indices, distinct, clears):
    keys = shuffled(distinct, 4)
    with va.Executor(0) as executor:
        assert executor.run(count_twice(keys, clears)) == dict.fromkeys(keys.tolist(), 4 if clears else 8)


@va.task
async def count_in_many(dicts: int, keys: int) -> int:
    kept: list[dict[int, int]] = []
    for _ in range(dicts):
        counts: dict[int, int] = {}
        await va.each(va.atomic_add(counts, item % keys, 1) for item in range(2 * keys))
        kept.append(counts)
    return len(kept)


def test_indices_leave_most_of_the_memory_to_what_is_needed(small_indices):
    """Each dict takes about 16 KB, and its index as much again."""
    with va.Executor(0, memory=4 << 20) as executor:
        assert executor.run(count_in_many(190, 300)) == 190
    with va.Executor(0) as executor:
        assert executor.submit(count_in_many(220, 300), memory=4 << 20).result() == 220


@va.task
async def zeros(length: int) -> list[int]:
    return [0] * length


@va.task
async def litter_beside_a_dict(keys: int, length: int, lists: int) -> int:
    counts: dict[int, int] = {}
    await va.each(va.atomic_add(counts, item % keys, 1) for item in range(4 * keys))
    total = 0
    for _ in range(lists):
        total += len(await zeros(length))
    return total + len(counts)


def test_the_hashes_in_an_index_keep_no_garbage_alive(small_indices):
    with va.Executor(0, memory=32 << 20) as executor:
        assert executor.run(litter_beside_a_dict(16_000, 250_000, 60)) == 60 * 250_000 + 16_000


@va.task
async def remove_in_a_race(chains: int) -> int:
    """Gives the total of another dict, whose entries take the memory of the first one's."""
    raced, other = {Clashing(4 * chain + link): 0 for chain in range(chains) for link in range(2)}, {}
    await va.each(va.atomic_add(raced, Clashing(0), 1) for _ in range(40))

    async def remove_or_count(number: int) -> None:
        if number % 4:
            va.atomic_add(raced, Clashing(number // 4 * 4 + 1), 1)
        else:
            raced.pop(Clashing(number), 0)

    for chain in range(1, chains):
        await va.each(remove_or_count(number) for number in range(4 * chain, 4 * chain + 4))
    for chain in range(1, chains):
        raced.pop(Clashing(4 * chain + 1), 0)
    for chain in reversed(range(1, chains)):
        other[Clashing(4 * chain + 1)] = 0
    await va.each(va.atomic_add(raced, Clashing(4 * chain + 1), 1) for chain in range(1, chains))
    return sum(other.values())


@pytest.mark.parametrize("seed", range(2, 8))
def test_a_race_with_a_removal_stays_inside_its_dict(monkeypatch, seed):
    for check in ("_check", "_check_reads"):
        monkeypatch.setattr(races.Shadow, check, lambda *given: None)
    with va.Executor("simulator", 4, 2, seed=seed) as executor:
        assert executor.run(remove_in_a_race(12)) == 0
