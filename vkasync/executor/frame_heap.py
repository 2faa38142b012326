"""The host's side of the one heap that all submissions share: growing it, and reclaiming what they leave in it.

Invariants:
- Each segment starts with a table of the owners of its blocks; see `shaders.tenancy.tenant_accounts`. The tables
  do not count towards the limit.
- Growing, collecting and resetting take place only while no dispatch runs.
- Collecting forgets every free list, and hands the gaps between live blocks back: the longest as the range of the
  cursor, the others as holes. So gaps merge, and serve any size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Device, Memory, Region
from vkasync.executor.collector import Blocks, Words
from vkasync.lang.errors import OutOfFrames
from vkasync.shaders.layout import (
    GRANULE,
    GRANULE_BYTES,
    LARGEST_SMALL,
    MAX_SEGMENT_GRANULES,
    MAX_SEGMENTS,
    SEGMENT_SHIFT,
    granules,
)
from vkasync.shaders.owners import USE_SHIFT
from vkasync.shaders.tenancy.layout import (
    CURSOR,
    FIRST_HOLE,
    FLAGS,
    MOST_HOLES,
    NUMBER_SHIFT,
    NUMBERS,
    RAISED,
    RELIEF,
)

_MOST_SEGMENT_BYTES = (MAX_SEGMENT_GRANULES - granules(MAX_SEGMENT_GRANULES)) * GRANULE_BYTES
MOST_BYTES = 2 * MAX_SEGMENT_GRANULES * GRANULE_BYTES
_HUGE = 16  # a block is huge if it takes this fraction of the limit
_SMALL = 4  # a heap is small below this multiple of its first size, and this fraction of the limit
_SPARE = 4  # memory is plentiful while less than this fraction of the limit is in use
_STALE = 8  # an idle heap starts afresh once the cursor has passed this fraction of it
Numbers = NDArray[np.int64]


def out_of_frames(limit: int, setting: str = "va.Executor(memory=...)") -> OutOfFrames:
    return OutOfFrames(
        f"the tasks need more than memory={limit} bytes for their frames and local arrays. "
        f"Look for recursion that does not end, or raise it, up to {MOST_BYTES}: {setting}"
    )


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


def _blocks_in(tables: list[Words]) -> Blocks:
    places = [np.flatnonzero(table != 0) for table in tables]
    notes = np.concatenate([table[each] for table, each in zip(tables, places, strict=True)]).astype(np.int64)
    handles = np.concatenate([each + (number << SEGMENT_SHIFT) for number, each in enumerate(places)])
    return Blocks(handles, 1 << (notes & FLAGS), notes >> NUMBER_SHIFT & NUMBERS - 1, notes >> USE_SHIFT)


class FrameHeap:
    def __init__(self, device: Device, first_bytes: int, limit: int) -> None:
        self._device, self._first_bytes, self.limit = device, first_bytes, min(limit, MOST_BYTES)
        self.segments: list[Memory] = []
        self.total_bytes = 0  # that blocks can have
        self.ledger = device.allocate(4 * (FIRST_HOLE + 2 * MOST_HOLES))
        device.clear(self.ledger)
        self.cursor = self.end = 0  # handles; the cursor is as the last dispatch to end saw it
        self.sharing_end = 0  # past this handle, memory goes only to what cannot do without
        self.holes = 0
        self.era = 0  # free lists from an earlier one are void
        self.has_garbage = self.was_exhausted = False
        self._had_exceptions = False  # before the last collection
        self.used_bytes = 0  # those that were live at the last collection, and all that the cursor has passed
        self._huge_bytes = 0  # of those, as far as the host knows
        self._relief = 0  # the part of RELIEF that they include
        self._gaps: Numbers = np.zeros(0, np.int64)  # their lengths, as they were then

    def region(self, handle: int, nbytes: int) -> Region:
        segment, granule = divmod(handle, 1 << SEGMENT_SHIFT)
        return Region(self.segments[segment], granule * GRANULE_BYTES, nbytes)

    def addresses(self) -> list[int]:
        return [segment.address for segment in self.segments] + [0] * (MAX_SEGMENTS - len(self.segments))

    def _spans(self) -> list[tuple[int, int]]:
        """The handles between which each segment has its blocks."""
        counts = [(n << SEGMENT_SHIFT, each.nbytes // GRANULE_BYTES) for n, each in enumerate(self.segments)]
        return [(start + granules(count), start + count) for start, count in counts]

    def used(self) -> list[tuple[int, Region]]:
        """Where each segment has its blocks, and the handle of that place."""
        return [(first, self.region(first, (end - first) * GRANULE_BYTES)) for first, end in self._spans()]

    def advance(self, cursor: int) -> None:
        if (cursor := min(cursor, self.end)) > self.cursor:
            self.used_bytes, self.cursor = self.used_bytes + (cursor - self.cursor) * GRANULE_BYTES, cursor
            if self._bytes_for_sharing <= 0:
                self._count_huge_blocks()

    def _ledger_word(self, index: int) -> int:
        self._device.read(self.ledger, 4 * index, (word := np.zeros(1, "<u4")).data.cast("B"))
        return int(word[0])

    def _count_huge_blocks(self) -> None:
        relief = self._ledger_word(RELIEF)
        self._huge_bytes += 2 * (relief - self._relief) * GRANULE_BYTES
        self._relief = relief

    def _move_cursor(self, cursor: int, end: int) -> None:
        """Half of what huge blocks leave of the limit is kept for what cannot do without."""
        allowed = self._bytes_for_sharing // GRANULE_BYTES
        self.cursor, self.end, self.sharing_end = (
            cursor,
            end,
            min(cursor + allowed, end) if allowed > 0 else 0,
        )
        self._relief = 0
        spare_end = cursor + max(self.limit // _SPARE - self.used_bytes, 0) // GRANULE_BYTES
        words = np.array([cursor, self._huge_granules, self._relief, 0, spare_end], "<u4")  # from CURSOR on
        self._device.write(self.ledger, 4 * CURSOR, words.data.cast("B"))

    @property
    def _huge_granules(self) -> int:
        return max(self.limit // (_HUGE * GRANULE_BYTES), LARGEST_SMALL + 1)

    @property
    def _bytes_for_sharing(self) -> int:
        return (self.limit + self._huge_bytes) // 2 - self.used_bytes

    def _add(self, nbytes: int) -> None:
        count = nbytes // GRANULE_BYTES
        try:
            segment = self._device.allocate((count + -(-count // (GRANULE - 1))) * GRANULE_BYTES)
        except MemoryError as error:
            raise OutOfFrames(f"the device ran out before memory={self.limit} was reached: {error}") from None
        self.segments.append(segment)
        self.total_bytes += count * GRANULE_BYTES
        self._device.clear(segment)

    def try_to_grow(self, block: int) -> bool:
        """Adds a segment with room for a block of that many granules at least."""
        needed, total, left = block * GRANULE_BYTES, self.total_bytes, MAX_SEGMENTS - len(self.segments)
        # Each step grows it by the same factor, such that the last reaches the limit.
        target = self.limit if left <= 1 else int(total * (self.limit / total) ** (1 / left))
        size = min(max(target - total, total, 4 * needed), self.limit - total, _MOST_SEGMENT_BYTES)
        if size < needed or not left:
            return False
        try:
            self._add(size)
        except OutOfFrames:
            return False
        self._count_huge_blocks()
        self._move_cursor(*self._spans()[-1])
        self._gaps = np.append(self._gaps, self.end - self.cursor)
        return True

    def release(self) -> None:
        segments, self.segments, self.total_bytes = self.segments, [], 0
        self.was_exhausted = self.has_garbage = False
        for segment in segments:
            segment.free()

    def has_new_exceptions(self) -> bool:
        return self._ledger_word(RAISED) != 0

    def has_had_exceptions(self) -> bool:
        """Since the last reset. What one left may outlive a collection, and become garbage later."""
        return self._had_exceptions or self.has_new_exceptions()

    @property
    def is_small(self) -> bool:
        return self.total_bytes < min(_SMALL * self._first_bytes, self.limit // _SMALL)

    @property
    def is_stale(self) -> bool:
        """Whether it is worth a `reset` when no block is live."""
        return len(self.segments) != 1 or _STALE * self.used_bytes > self.total_bytes or not self.sharing_end

    def reset(self, largest_block: int) -> None:
        """Forgets every block, and keeps the room that was needed so far as one segment."""
        size = min(
            max(self.total_bytes, self._first_bytes, 4 * largest_block), self.limit, _MOST_SEGMENT_BYTES
        )
        if len(self.segments) != 1 or size - self.total_bytes >= GRANULE_BYTES:
            self.release()
            self._add(size)
        elif self.has_garbage:
            self._device.clear(self.segments[0])
        self._had_exceptions = False
        self._start_era(np.zeros(0, np.int64), np.array(self._spans()))

    def _tables(self) -> list[Words]:
        tables = [np.empty(segment.nbytes // GRANULE_BYTES, "<u4") for segment in self.segments]
        for segment, table in zip(self.segments, tables, strict=True):
            self._device.read(segment, 0, table.data.cast("B"))
        return tables

    def blocks(self) -> Blocks:
        return _blocks_in(self._tables())

    def collect(self, find_garbage: Callable[[Blocks], NDArray[np.bool_]]) -> Census:
        blocks = _blocks_in(tables := self._tables())
        garbage = find_garbage(blocks)
        dead, live, gaps = blocks.handles[garbage], blocks.where(~garbage), []
        for number, (first, end) in enumerate(self._spans()):
            if len(own := dead[dead >> SEGMENT_SHIFT == number]):
                tables[number][own - (number << SEGMENT_SHIFT)] = 0
                self._device.write(self.segments[number], 0, tables[number].data.cast("B"))
            kept = live.where(live.handles >> SEGMENT_SHIFT == number)
            lows, highs = np.append(first, kept.handles + kept.granules), np.append(kept.handles, end)
            gaps.append(np.column_stack([lows[highs > lows], highs[highs > lows]]))
        self._had_exceptions = self.has_had_exceptions()
        self._start_era(live.granules, np.concatenate(gaps))
        return Census(live.owners, live.granules)

    def _start_era(self, live: Numbers, gaps: Numbers) -> None:
        self._huge_bytes = int(live[live >= self._huge_granules].sum()) * GRANULE_BYTES
        gaps = gaps[np.argsort(gaps[:, 0] - gaps[:, 1], kind="stable")[: 1 + MOST_HOLES]]
        self.used_bytes, self._gaps, self.holes = (
            int(live.sum()) * GRANULE_BYTES,
            gaps[:, 1] - gaps[:, 0],
            max(len(gaps) - 1, 0),
        )
        self.era, self.has_garbage = self.era + 1, False
        self._move_cursor(*(gaps[0].tolist() if len(gaps) else [self._spans()[0][0]] * 2))
        self._device.write(self.ledger, 4 * RAISED, memoryview(bytes(4)))
        if self.holes:
            self._device.write(self.ledger, 4 * FIRST_HOLE, memoryview(gaps[1:].astype("<u4").tobytes()))

    def keep_holes_for(self, block: int) -> None:
        """Just after collecting. A lane tries only a few holes at random, so most must fit what it lacks."""
        self.holes = int(np.count_nonzero(self._gaps[1 : 1 + self.holes] >= block))

    def room_for(self, block: int) -> int:
        """Just after collecting or growing: the bytes that blocks of so many granules could take."""
        return int((self._gaps // block).sum()) * block * GRANULE_BYTES

    @property
    def allows_sharing(self) -> bool:
        return self._bytes_for_sharing > 0 and self.sharing_end != 0
