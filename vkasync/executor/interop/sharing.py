"""Device memory that another library uses in place, which is possible where it is the host's own memory.

Invariant: an array from `host_view`, and whatever is made from it, keeps its bytes alive and in no other use, also
after the executor has closed.
"""

from __future__ import annotations

import weakref
from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

_Owner = TypeVar("_Owner")
_START = itemgetter(0)


class _Loan:
    """The base of a NumPy array. It holds the device's bytes, and the owner that would free them."""

    def __init__(self, data: NDArray[np.uint8], owner: object) -> None:
        self.__array_interface__, self._held = data.__array_interface__, (data, owner)


class SharedMemory(Generic[_Owner]):
    """Remembers where the host sees each owner's bytes. The caller holds the connection's lock."""

    def __init__(self) -> None:
        self._spans: list[tuple[int, int, weakref.ref[_Owner]]] = []  # in order, and apart

    def __bool__(self) -> bool:
        return bool(self._spans)

    def host_view(self, data: NDArray[np.uint8], owner: _Owner) -> NDArray[np.uint8]:
        start, spans = _address(data), self._spans
        end = start + data.nbytes
        if end > start:  # any other span that starts among these bytes has been freed
            first, last = bisect_left(spans, start, key=_START), bisect_left(spans, end, key=_START)
            spans[first:last] = [(start, end, weakref.ref(owner))]
        return np.asarray(_Loan(data, owner))

    def find(self, array: NDArray[Any]) -> tuple[_Owner, int] | None:
        """The owner of the array's first element, and how many bytes into its memory that lies."""
        if place := bisect_right(self._spans, address := _address(array), key=_START):
            start, end, reference = self._spans[place - 1]
            if address < end and (owner := reference()) is not None:
                return owner, address - start
        return None


def _address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])
