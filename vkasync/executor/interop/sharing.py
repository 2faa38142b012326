"""Device memory that another library uses in place: the host's own memory, or a GPU's that CUDA has mapped.

CUDA's addresses and the host's lie in one space, so an address alone says whose memory an array is in.

Invariant: an array from `lend`, and whatever is made from it, keeps its bytes alive and in no other use, also after
the executor has closed.
"""

from __future__ import annotations

import weakref
from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from vkasync.device.cuda.context import Cuda, address_of
from vkasync.device.interface import Memory

_Owner = TypeVar("_Owner")
_START = itemgetter(0)


@dataclass(eq=False)
class Segment:
    """Memory that PyTorch cuts into tensors."""

    memory: Memory
    data: NDArray[np.uint8]


class _Loan:
    """The base of a NumPy array. It holds the owner, which holds the device's bytes and would free them."""

    def __init__(self, data: NDArray[np.uint8], owner: object) -> None:
        self.__array_interface__, self._owner = data.__array_interface__, owner


def lend(data: NDArray[np.uint8], owner: object) -> NDArray[np.uint8]:
    return np.asarray(_Loan(data, owner)).view(type(data))


class SharedMemory(Generic[_Owner]):
    """Remembers where other libraries see each owner's bytes."""

    _cuda: Cuda | None = None

    def __init__(self) -> None:
        self._spans: list[tuple[int, int, weakref.ref[_Owner]]] = []  # in order, and apart
        self._added: deque[tuple[int, int, weakref.ref[_Owner]]] = deque()

    def __bool__(self) -> bool:
        return bool(self._spans or self._added)

    def add(self, data: NDArray[np.uint8], owner: _Owner, cuda: Cuda | None) -> None:
        """It takes no lock, and leaves the rest to `settle`."""
        self._cuda = cuda
        if data.size:
            self._added.append((start := address_of(data), start + data.size, weakref.ref(owner)))

    def wait_for_cuda(self) -> None:
        """Before a task that is under way hears from the host, so that it sees what the host's kernels write."""
        if self._cuda is not None:
            self._cuda.wait()

    def settle(self) -> None:
        """The caller holds the connection's lock."""
        while self._added:
            start, end, _ = span = self._added.popleft()
            first, last = (bisect_left(self._spans, each, key=_START) for each in (start, end))
            self._spans[first:last] = [span]  # any other span that starts among these bytes has been freed

    def find(self, array: NDArray[Any]) -> tuple[_Owner, int] | None:
        """The owner of the array's first element, and how many bytes into its memory that lies. It settles first."""
        self.settle()
        if place := bisect_right(self._spans, address := address_of(array), key=_START):
            start, end, reference = self._spans[place - 1]
            if address < end and (owner := reference()) is not None:
                return owner, address - start
        return None

    def find_whole(self, array: NDArray[Any]) -> tuple[_Owner, int] | None:
        """As `find`, if a task can use the array where it lies."""
        flags, dtype = array.flags, array.dtype
        is_plain = flags.c_contiguous and flags.aligned and flags.writeable and dtype.isnative
        return self.find(array) if array.ndim and is_plain and not dtype.names else None
