"""The heap that all submissions share, and the reclaiming of what they leave in it.

Invariants:
- Each segment starts with the owner of each of its blocks; see `shaders.tenancy.guests`.
- Collecting takes place between dispatches. It forgets every free list, and hands the gaps between live blocks
  back: the longest as the range of the cursor, the others as holes. So gaps merge, and serve any size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Device, Region
from vkasync.executor.frame_heap import GRANULE_BYTES, FrameHeap
from vkasync.lang.errors import OutOfFrames
from vkasync.shaders.layout import GRANULE, SEGMENT_SHIFT, granules
from vkasync.shaders.tenancy.layout import FIRST_HOLE, FLAGS, MOST_HOLES, NUMBER_SHIFT

Numbers = NDArray[np.int64]


class Census(NamedTuple):
    """The live blocks."""

    owners: Numbers
    granules: Numbers

    def bytes_with(self, wishes: dict[int, int]) -> dict[int, int]:
        """What each of these submissions would hold if it got the granules that it wishes for."""
        numbers = np.array(sorted(wishes))
        places = np.minimum(np.searchsorted(numbers, self.owners), len(numbers) - 1)
        held = np.bincount(places, self.granules * (numbers[places] == self.owners), len(numbers))
        pairs = zip(numbers.tolist(), held.tolist(), strict=True)
        return {number: (int(own) + wishes[number]) * GRANULE_BYTES for number, own in pairs}


class SharedHeap(FrameHeap):
    def __init__(self, device: Device, first_bytes: int, limit: int) -> None:
        super().__init__(device, first_bytes, limit)
        self.ledger = device.allocate(4 * (FIRST_HOLE + 2 * MOST_HOLES))
        device.clear(self.ledger)
        self.holes = 0
        self.era = 0  # free lists from an earlier one are void
        self.has_garbage = self.was_exhausted = False
        self.shares = True  # memory may go to sharing work
        self._end = 0
        self._taken = (
            0  # granules: those that were live at the last collection, and all that the cursor has passed
        )
        self._gaps: Numbers = np.zeros(0, np.int64)  # their lengths, as they were then

    @property
    def is_open(self) -> bool:
        return bool(self._segments)

    @property
    def end(self) -> int:
        return self._end

    @property
    def used_bytes(self) -> int:
        return self._taken * GRANULE_BYTES

    @property
    def total_bytes(self) -> int:
        return sum(self._sizes)

    @property
    def sharing_end(self) -> int:
        """Half of the limit is kept for what cannot do without."""
        allowed = self.limit // 2 // GRANULE_BYTES - self._taken
        return min(self.cursor + allowed, self._end) if allowed > 0 and self.shares else 0

    def used(self) -> list[tuple[int, Region]]:
        return [(first, self.region(first, (end - first) * GRANULE_BYTES)) for first, end in self._spans()]

    def advance(self, cursor: int) -> None:
        cursor = min(cursor, self._end)
        self._taken, self.cursor = self._taken + cursor - self.cursor, cursor

    def _spans(self) -> list[tuple[int, int]]:
        """The handles between which each segment has its blocks."""
        counts = [(number << SEGMENT_SHIFT, size // GRANULE_BYTES) for number, size in enumerate(self._sizes)]
        return [(start + granules(count), start + count) for start, count in counts]

    def _add(self, size: int) -> None:
        super()._add(size)
        self._device.clear(self._segments[-1])
        self.cursor, self._end = self._spans()[-1]
        self._gaps = np.append(self._gaps, self._end - self.cursor)
        self._write_cursor()

    def _write_cursor(self) -> None:
        self._device.write(self.ledger, 0, memoryview(self.cursor.to_bytes(4, "little")))

    def release(self) -> None:
        super().release()
        self.was_exhausted = False

    def reset(self, largest_block: int) -> None:
        kept = self._segments
        super().reset(largest_block)
        if kept is self._segments:
            self._device.clear(kept[0])
        self.cursor, self._end = self._spans()[0]
        self._start_era(0, np.array([self._end - self.cursor]))

    def rest(self) -> None:
        """For when no block is live, which is when starting afresh costs least."""
        if self.was_exhausted:
            self.release()
        elif self._segments and (
            not self.sharing_end or (self.has_garbage and 2 * self.used_bytes > self.total_bytes)
        ):
            self.reset(0)

    def _start_era(self, live: int, gaps: Numbers) -> None:
        self._taken, self._gaps, self.holes = live, gaps, max(len(gaps) - 1, 0)
        self.era, self.has_garbage, self.shares = self.era + 1, False, True
        self._write_cursor()

    def collect(self, is_live: Callable[[Numbers], NDArray[np.bool_]]) -> Census:
        starts, ends, owners, sizes = (list[Any]() for _ in range(4))
        for segment, (first, end) in zip(self._segments, self._spans(), strict=True):
            table = np.empty(segment.nbytes // GRANULE_BYTES, "<u4")
            self._device.read(segment, 0, table.data.cast("B"))
            blocks = np.flatnonzero(table != 0)
            notes = table[blocks].astype(np.int64)
            live = is_live(notes >> NUMBER_SHIFT)
            if not live.all():
                table[blocks[~live]] = 0
                self._device.write(segment, 0, table.data.cast("B"))
            handles = blocks[live] + (first >> SEGMENT_SHIFT << SEGMENT_SHIFT)
            owners.append(notes[live] >> NUMBER_SHIFT)
            sizes.append(1 << (notes[live] & FLAGS))
            starts += [[first], handles + sizes[-1]]
            ends += [handles, [end]]
        census = Census(np.concatenate(owners), np.concatenate(sizes))
        self._hand_out(np.column_stack([np.concatenate(starts), np.concatenate(ends)]), census)
        return census

    def _hand_out(self, gaps: Numbers, census: Census) -> None:
        self.cursor = self._end = int(gaps[0, 0])
        gaps = gaps[gaps[:, 1] > gaps[:, 0]]
        gaps = gaps[np.argsort(gaps[:, 0] - gaps[:, 1], kind="stable")[: 1 + MOST_HOLES]]
        if len(gaps):
            self.cursor, self._end = gaps[0].tolist()
            self._device.write(self.ledger, 4 * FIRST_HOLE, memoryview(gaps[1:].astype("<u4").tobytes()))
        self._start_era(int(census.granules.sum()), gaps[:, 1] - gaps[:, 0])

    def room_for(self, block: int) -> int:
        """Just after collecting or growing: the bytes that blocks of so many granules could take."""
        return int((self._gaps // block).sum()) * block * GRANULE_BYTES

    def try_to_grow(self, block: int) -> bool:
        try:
            self.grow(block + block // (GRANULE - 1) + 2)
        except OutOfFrames:
            return False
        return True
