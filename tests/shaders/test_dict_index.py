"""CPU drivers give dicts no index by default, so nothing else runs its SPIR-V without a GPU."""

from dataclasses import replace

import numpy as np
import pytest

import vkasync as va
from vkasync.device import tuning
from vkasync.executor.dispatching import backend
from vkasync.shaders.containers import index

SMALLEST_BITS = 5
MOST_KEYS = 1 << SMALLEST_BITS - 3 + 2 * index._LARGEST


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


def test_a_dict_does_without_an_index_for_which_there_is_no_room(small_indices):
    keys = shuffled(4200, 4)  # the trie takes a quarter of a MiB, and the index would take as much again
    with va.Executor(0, memory=400 << 10) as executor:
        assert executor.run(count_twice(keys, False)) == dict.fromkeys(keys.tolist(), 8)
