"""One step of Barnes-Hut, from unsorted bodies to moved ones, so with the tree's build."""

from __future__ import annotations

import numpy as np

import vkasync as va
from benchmarks.workloads import Prepared, Workload
from examples.barnes_hut import Body, as_bodies, error_of, step, tree_for

_ANGLE, _SECONDS = 0.5, 0.01
_MOST_ERROR = 0.01


def _plummer(count: int) -> np.ndarray:
    """The usual test: a cluster with a dense core, cut off where 99% of its mass is inside."""
    random = np.random.default_rng(0)
    radius = (random.uniform(0, 0.99, (count, 1)) ** (-2 / 3) - 1) ** -0.5
    direction = random.normal(size=(count, 3))
    places = radius * direction / np.linalg.norm(direction, axis=1, keepdims=True)
    return as_bodies(np.hstack([places, np.full((count, 1), 1 / count), np.zeros((count, 3))]))


def _barnes_hut(size: str, count: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        bodies = _plummer(count)
        moved, nothing = executor.zeros(count, Body), np.zeros_like(bodies)
        return Prepared(
            step(tree_for(executor, count), executor.array(bodies), moved, _ANGLE, _SECONDS),
            lambda _: error_of(bodies, moved.numpy(), _SECONDS) < _MOST_ERROR,
            reset=lambda: moved.__setitem__(..., nothing),
        )

    return Workload(f"Barnes-Hut {size}", prepare)


def workloads(*, quick: bool) -> list[Workload]:
    return [_barnes_hut("40", 40) if quick else _barnes_hut("10^6", 10**6)]
