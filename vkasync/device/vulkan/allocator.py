"""Makes allocation cheap, since the driver's own is slow and may allow only 4,096 at a time.

A small request gets a slot in a slab, a buffer cut into equal powers of two. A large one gets a buffer to
itself. A buffer that falls empty waits for reuse in a cache of bounded size.

Invariant: a place leaves one list before it joins another, so an interrupt can lose it until the device
closes, but can never hand it out twice.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from vkasync.device.vulkan.buffers import Buffers, RawBuffer

SMALLEST_SLOT = 256  # no two allocations share a cache line
LARGEST_SLOT = 1 << 20
SLAB_BYTES = 4 << 20
MAX_CACHED_BYTES = 512 << 20
MAX_CACHED_BUFFERS = 32


@dataclass(eq=False, slots=True)
class _Slab:
    buffer: RawBuffer
    slot_bytes: int
    carved: int = 0  # slots from here on were never handed out
    returned: list[int] = field(default_factory=list)

    @property
    def used_bytes(self) -> int:
        return self.carved - len(self.returned) * self.slot_bytes


class Place(NamedTuple):
    buffer: RawBuffer
    offset: int
    slab: _Slab | None


class Allocator:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._cache_limit = min(MAX_CACHED_BYTES, buffers.heap_bytes // 16)
        self._cached: list[RawBuffer] = []  # oldest first
        self._slabs_with_room: defaultdict[tuple[int, bool], dict[_Slab, None]] = defaultdict(dict)

    def take(self, nbytes: int, exports: bool) -> Place:
        if nbytes > self._buffers.max_bytes:
            raise MemoryError(
                f"cannot allocate {nbytes:,} bytes: the device's limit is {self._buffers.max_bytes:,}"
            )
        if nbytes > LARGEST_SLOT:
            # Eight sizes for each doubling let similar requests share cached buffers.
            step = 1 << nbytes.bit_length() - 4 if nbytes <= self._cache_limit else 4
            return Place(self._buffer(nbytes + -nbytes % step, exports), 0, None)

        slot_bytes = 1 << (max(nbytes, SMALLEST_SLOT) - 1).bit_length()
        slabs = self._slabs_with_room[slot_bytes, exports]
        slab = slabs.popitem()[0] if slabs else _Slab(self._buffer(SLAB_BYTES, exports), slot_bytes)
        if slab.returned:
            offset = slab.returned.pop()
        else:
            offset = slab.carved
            slab.carved += slot_bytes
        if slab.used_bytes < SLAB_BYTES:
            slabs[slab] = None
        return Place(slab.buffer, offset, slab)

    def give_back(self, place: Place) -> None:
        if (slab := place.slab) is not None:
            slabs = self._slabs_with_room[slab.slot_bytes, slab.buffer.exports]
            slabs.pop(slab, None)
            slab.returned.append(place.offset)
            if slab.used_bytes:
                slabs[slab] = None
                return
        if place.buffer.nbytes > self._cache_limit:
            self._buffers.destroy(place.buffer)
            return
        cached = self._cached
        cached.append(place.buffer)
        while len(cached) > MAX_CACHED_BUFFERS or sum(buffer.nbytes for buffer in cached) > self._cache_limit:
            self._buffers.destroy(cached.pop(0))

    def _buffer(self, nbytes: int, exports: bool) -> RawBuffer:
        for index in reversed(range(len(self._cached))):
            if (self._cached[index].nbytes, self._cached[index].exports) == (nbytes, exports):
                return self._cached.pop(index)
        try:
            return self._buffers.on_device(nbytes, exports)
        except MemoryError:
            if not self._cached:
                raise
        while self._cached:
            self._buffers.destroy(self._cached.pop())
        return self._buffers.on_device(nbytes, exports)
