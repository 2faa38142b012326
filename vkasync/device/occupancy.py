"""Counts the workers that a GPU runs at once, for drivers that do not say how large it is."""

from __future__ import annotations

import numpy as np

from vkasync.device import probes
from vkasync.device.interface import Device
from vkasync.frontend.intrinsics import lane_index
from vkasync.lang.functions import atomic_add, atomic_load, atomic_store
from vkasync.lang.types import u32

MOST_WORKERS = 4096
_POLLS = (
    4096  # these take a GPU about a millisecond, which is far longer than it needs to start its workgroups
)
_MOST_POLLS, _STARTED, _HAS_ENDED, _WORDS = range(0, 128, 32)  # each on a line of its own


def _stay() -> None:
    """Workgroups count themselves until the first one ends. The atomics order nothing."""
    words, polls = probes.words(), u32(0)
    if lane_index() == 0 and atomic_load(words, _HAS_ENDED) == 0:
        atomic_add(words, _STARTED, 1)
        while polls < words[_MOST_POLLS] and atomic_load(words, _HAS_ENDED) == 0:
            polls += 1
        atomic_store(words, _HAS_ENDED, 1)


def workers_at_once(device: Device, polls: int = _POLLS) -> int:
    words = np.zeros(_WORDS, np.uint32)
    words[_MOST_POLLS] = polls
    return int(probes.run(device, _stay, MOST_WORKERS, words)[_STARTED])
