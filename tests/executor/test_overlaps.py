"""Finding the arrays that share memory."""

import itertools
import random

import numpy as np

from vkasync.executor.overlaps import Footprint, clusters_of, find_overlap


def test_overlaps_agree_with_numpy_for_few_arrays_and_for_many():
    chance, matrix, outcomes = random.Random(0), np.zeros((24, 24), np.int32), set()
    for _ in range(300):
        lines = chance.sample(range(24), chance.choice([3, 12]))
        views = [matrix[:: chance.choice([1, -1, 2]), line] for line in lines]
        views.append(matrix[chance.randrange(24), chance.randrange(24) :][: chance.randrange(3)])
        footprints = [Footprint("", view, chance.random() < 0.6) for view in views]
        pairs = itertools.permutations(footprints, 2)
        expected = any(a.is_written and np.shares_memory(a.array, b.array) for a, b in pairs)
        found = [pair for each in clusters_of(footprints) if (pair := find_overlap(each.members))]
        assert bool(found) == expected
        assert all(a.is_written and np.shares_memory(a.array, b.array) for a, b in found)
        outcomes.add((len(lines), expected))
    assert len(outcomes) == 4
