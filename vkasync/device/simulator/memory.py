"""Device memory: its addresses, its bytes, and which of them have been written.

Invariants:
- No address is used twice, and the high word of an address says which allocation it belongs to. So a stray or
  dangling address never lands in another allocation.
- Pages that nobody touches cost nothing, also after `clear`.
"""

from __future__ import annotations

import mmap
from random import Random

import numpy as np

from vkasync.device.simulator.faults import Fault
from vkasync.device.simulator.poison import Poison
from vkasync.lang.errors import DeviceError

_GARBAGE = 0xA5
_HIGH_WORDS_EACH = 16


def _zeros(nbytes: int) -> memoryview:
    padded = nbytes + -nbytes % 8 or 8
    return memoryview(
        bytearray(padded) if padded < 1 << 16 else mmap.mmap(-1, padded, access=mmap.ACCESS_COPY)
    )


def _by_size(view: memoryview) -> dict[int, memoryview]:
    return {1: view, 2: view.cast("H"), 4: view.cast("I"), 8: view.cast("Q")}


class Allocation:
    def __init__(self, heap: Heap, address: int, nbytes: int) -> None:
        self.heap = heap
        self.address = address
        self.nbytes = nbytes
        self._name = f"the {nbytes}-byte allocation at {address:#x}"
        self._unwritten = Poison(f"never-written device memory in {self._name}")
        self._renew(written=False)

    def __str__(self) -> str:
        return self._name

    def _renew(self, *, written: bool) -> None:
        self._values = _by_size(_zeros(self.nbytes))
        # One for each byte, 0 or 0xFF. Which means written depends on how they began, so all begin as zero.
        self._marks = _by_size(_zeros(self.nbytes))
        self._written = {size: 0 if written else (1 << 8 * size) - 1 for size in self._marks}

    def free(self) -> None:
        self.heap.release(self)
        self._values = self._marks = {}

    def clear(self) -> None:
        self._renew(written=True)

    def get(self, offset: int, size: int) -> int | Poison:
        index = offset // size
        missing = self._marks[size][index] ^ self._written[size]
        if not missing:
            return self._values[size][index]
        known = missing ^ (1 << 8 * size) - 1
        if not known:
            return self._unwritten
        return Poison(self._unwritten.origin, self._values[size][index] & known, known)

    def put(self, offset: int, size: int, bits: int | Poison) -> None:
        index = offset // size
        if isinstance(bits, Poison):
            mask = (1 << 8 * size) - 1
            self._values[size][index] = bits.bits & mask
            self._marks[size][index] = self._written[size] ^ ~bits.known & mask
        else:
            self._values[size][index] = bits
            self._marks[size][index] = self._written[size]

    def write(self, offset: int, data: bytes) -> None:
        span = self._span(offset, len(data))
        self._values[1][span] = data
        np.asarray(self._marks[1][span]).fill(self._written[1])

    def read(self, offset: int, nbytes: int) -> bytes:
        span = self._span(offset, nbytes)
        written = np.asarray(self._marks[1][span]) == self._written[1]
        return np.where(written, np.asarray(self._values[1][span]), np.uint8(_GARBAGE)).tobytes()

    def _span(self, offset: int, nbytes: int) -> slice:
        if not 0 <= offset <= offset + nbytes <= self.nbytes:
            raise DeviceError(f"bytes {offset} to {offset + nbytes} are out of range of {self}")
        return slice(offset, offset + nbytes)


class Heap:
    def __init__(self, capacity: int, random: Random | None) -> None:
        self._room = capacity
        self._random = random
        self._allocated = 0
        self._live: dict[int, Allocation] = {}

    def allocate(self, nbytes: int) -> Allocation:
        if nbytes < 0:
            raise ValueError(f"cannot allocate {nbytes} bytes")
        if nbytes > self._room:
            raise MemoryError(f"the simulator has {self._room} bytes of memory left, and {nbytes} are needed")
        self._allocated += 1
        address = (self._allocated * _HIGH_WORDS_EACH + 2 << 32) + 0x1000
        if self._random is not None and self._random.random() < 0.5:
            # A driver may lay an allocation across a multiple of 4 GiB, where a lost carry shows.
            address -= 0x1000 + (self._random.randrange(min(nbytes, 1 << 16) + 1) & ~15)
        allocation = self._live[self._allocated] = Allocation(self, address, nbytes)
        self._room -= nbytes
        return allocation

    def holds(self, allocation: Allocation) -> bool:
        return self._live.get(_number(allocation.address)) is allocation

    def release(self, allocation: Allocation) -> None:
        if self._live.pop(_number(allocation.address), None) is not None:
            self._room += allocation.nbytes

    def release_all(self) -> None:
        for allocation in list(self._live.values()):
            allocation.free()

    def find(self, address: int) -> Allocation:
        number = _number(address)
        if number in self._live:
            return self._live[number]
        if 0 < number <= self._allocated:
            raise Fault(f"access at {address:#x}, in device memory that was freed")
        raise Fault(f"access at {address:#x}, which is in no allocation")


def _number(address: int) -> int:
    return (address >> 32) // _HIGH_WORDS_EACH
