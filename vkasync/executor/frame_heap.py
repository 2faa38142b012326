"""The host's side of the heap: it adds segments during a run, and makes them one before the next."""

from __future__ import annotations

from vkasync.device.interface import Device, Memory, Region
from vkasync.lang.errors import OutOfFrames
from vkasync.shaders.layout import GRANULE, MAX_SEGMENT_GRANULES, MAX_SEGMENTS, SEGMENT_SHIFT

GRANULE_BYTES = 4 * GRANULE
_MOST_SEGMENT_BYTES = MAX_SEGMENT_GRANULES * GRANULE_BYTES
MOST_BYTES = 2 * _MOST_SEGMENT_BYTES


def out_of_frames(limit: int, setting: str = "va.Executor(memory=...)") -> OutOfFrames:
    return OutOfFrames(
        f"the tasks need more than memory={limit} bytes for their frames and local arrays. "
        f"Look for recursion that does not end, or raise it, up to {MOST_BYTES}: {setting}"
    )


class FrameHeap:
    def __init__(self, device: Device, first_bytes: int, limit: int) -> None:
        self._device = device
        self.limit = min(limit, MOST_BYTES)
        self.first_bytes = first_bytes
        self._segments: list[Memory] = []
        self._sizes: list[int] = []
        self.cursor = 0  # the handle of the next unused granule

    def reset(self, largest_block: int) -> None:
        """Forgets every frame, and keeps the room that the last run needed."""
        size = min(
            max(sum(self._sizes), self.first_bytes, 4 * largest_block), self.limit, _MOST_SEGMENT_BYTES
        )
        size -= size % GRANULE_BYTES
        if self._sizes != [size]:
            self.release()
            self._add(size)
        self.cursor = 1

    def release(self) -> None:
        for segment in self._segments:
            segment.free()
        self._segments, self._sizes = [], []

    def take(self, granules: int) -> int:
        """A handle for the host to write to."""
        if self.cursor + granules > self.end:
            self.grow(granules)
        self.cursor += granules
        return self.cursor - granules

    def grow(self, granules: int) -> None:
        """Adds a segment with room for a block of that size at least."""
        needed, total, left = granules * GRANULE_BYTES, sum(self._sizes), MAX_SEGMENTS - len(self._segments)
        # Each step grows it by the same factor, such that the last reaches the limit.
        target = self.limit if left <= 1 else int(total * (self.limit / total) ** (1 / left))
        size = min(max(target - total, total, 4 * needed), self.limit - total, _MOST_SEGMENT_BYTES)
        size -= size % GRANULE_BYTES
        if size < needed or not left:
            raise out_of_frames(self.limit)
        self._add(size)

    def _add(self, size: int) -> None:
        try:
            self._segments.append(self._device.allocate(size))
        except MemoryError as error:
            raise OutOfFrames(f"the device ran out before memory={self.limit} was reached: {error}") from None
        self._sizes.append(size)
        self.cursor = self._start

    @property
    def _start(self) -> int:
        return len(self._segments) - 1 << SEGMENT_SHIFT

    @property
    def end(self) -> int:
        return self._start + self._sizes[-1] // GRANULE_BYTES

    @property
    def sharing_end(self) -> int:
        """Half of the limit is kept for what cannot do without."""
        allowed = max(self.limit // 2 - sum(self._sizes[:-1]), 0) // GRANULE_BYTES
        return min(self._start + allowed, self.end if len(self._segments) < MAX_SEGMENTS else self.end - 1)

    @property
    def used_bytes(self) -> int:
        return sum(self._sizes[:-1]) + (min(self.cursor, self.end) - self._start) * GRANULE_BYTES

    def used(self) -> list[tuple[int, Region]]:
        """Each segment's first handle, and as much of it as may hold blocks."""
        sizes = [*self._sizes[:-1], self.used_bytes - sum(self._sizes[:-1])]
        return [(n << SEGMENT_SHIFT, self.region(n << SEGMENT_SHIFT, size)) for n, size in enumerate(sizes)]

    @property
    def segments(self) -> list[Memory]:
        return self._segments

    def addresses(self) -> list[int]:
        return [segment.address for segment in self._segments] + [0] * (MAX_SEGMENTS - len(self._segments))

    def region(self, handle: int, nbytes: int) -> Region:
        segment, granule = divmod(handle, 1 << SEGMENT_SHIFT)
        return Region(self._segments[segment], granule * GRANULE_BYTES, nbytes)
