"""Refuses a second submission that may write a NumPy array: the later copy back would undo the earlier one."""

from __future__ import annotations

import itertools
import threading
from bisect import bisect, insort
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from vkasync.executor.transfers import bounds_of, may_overlap

_Claim = tuple[
    int, int, int, NDArray[Any]
]  # its first byte, the one past its last, a serial number, the array


class Claims:
    def __init__(self) -> None:
        self._claims: list[_Claim] = []  # in order
        self._longest = 0
        self._serials, self._lock = itertools.count(), threading.RLock()

    def take(self, arrays: list[tuple[str, NDArray[Any]]], into: list[_Claim]) -> None:
        """Adds them to `into` first, so that the caller can always give them back."""
        with self._lock:
            for name, array in arrays:
                start, end = bounds_of(array)
                near = self._claims[
                    bisect(self._claims, (start - self._longest,)) : bisect(self._claims, (end,))
                ]
                if any(start < stop and may_overlap(array, other) for _, stop, _, other in near):
                    raise ValueError(
                        f"{name} may be written both by this submission and by one that has not ended; "
                        "wait for that one, or let them share an ex.array(...)"
                    )
                into.append((start, end, next(self._serials), array))
            for claim in into:
                self._longest = max(self._longest, claim[1] - claim[0])
                insort(self._claims, claim)

    def give_back(self, claims: list[_Claim]) -> None:
        with self._lock:
            for claim in claims:
                place = bisect(self._claims, claim[:3])
                if place < len(self._claims) and self._claims[place] is claim:
                    del self._claims[place]
            claims.clear()
            self._longest *= bool(self._claims)

    def hold(self, arrays: list[tuple[str, NDArray[Any]]]) -> Callable[[], None]:
        """Gives the function that ends the claim."""
        held: list[_Claim] = []
        self.take(arrays, held)
        return lambda: self.give_back(held)
