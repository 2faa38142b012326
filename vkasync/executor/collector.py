"""Finds the escaped objects, arrays and exceptions that nothing refers to any more. It runs between dispatches.

It is conservative: any word that could be a block's handle, or the low half of an address within a block, counts as
a reference. So the compiler need not say where references are, and copying one costs nothing.

Invariants:
- Only blocks that were marked for it are collected; see `shaders.owners`. All others are roots, as are the words
  outside the heap that the caller gives.
- A reference is never stored in any other form. Flags may stand above a handle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Device, Memory
from vkasync.shaders.allocations import HANDLE
from vkasync.shaders.layout import GRANULE, GRANULE_BYTES, MAX_SEGMENTS, SEGMENT_SHIFT
from vkasync.shaders.owners import Use

_IN_SEGMENT = (1 << SEGMENT_SHIFT) - 1
_HANDLE_MASK = (MAX_SEGMENTS << SEGMENT_SHIFT) - 1
_PAGE = 1 << 14  # granules that are read from the device at a time
_BATCH = 1 << 13  # blocks that are scanned together, so that their words stay in the cache
_LARGE = 1 << 13  # granules
Numbers = NDArray[np.int64]
Words = NDArray[np.uint32]


class Blocks(NamedTuple):
    """Those in use, in the order of their handles."""

    handles: Numbers
    granules: Numbers
    owners: Numbers
    uses: Numbers

    def where(self, chosen: NDArray[np.bool_] | Numbers) -> Blocks:
        return Blocks(*(column[chosen] for column in self))


class _Contents:
    """A copy of as much of the heap as has been needed."""

    def __init__(self, device: Device, segments: Sequence[Memory]) -> None:
        self._device, self._segments = device, segments
        self._copies = [np.empty((each.nbytes // GRANULE_BYTES, GRANULE), "<u4") for each in segments]
        self._pages: set[int] = set()

    def of(self, handles: Numbers, granules: Numbers) -> Words:
        """All the words of these blocks."""
        ends = np.cumsum(granules)
        rows = np.repeat(handles - (ends - granules), granules) + np.arange(granules.sum())
        for page in set(np.flatnonzero(np.bincount(rows // _PAGE)).tolist()) - self._pages:
            segment, first = divmod(page * _PAGE, 1 << SEGMENT_SHIFT)
            into = self._copies[segment][first : first + _PAGE]
            self._device.read(self._segments[segment], first * GRANULE_BYTES, into.data.cast("B"))
            self._pages.add(page)
        parts = (
            copy.take(rows[rows >> SEGMENT_SHIFT == number] & _IN_SEGMENT, 0)
            for number, copy in enumerate(self._copies)
        )
        return np.concatenate([part.ravel() for part in parts])


def is_collected(uses: Numbers) -> NDArray[np.bool_]:
    return np.isin(uses, (Use.LEAF, Use.REFERRING))


def _numbers_by_granule(segment: Memory, number: int, starts: Numbers, ends: Numbers) -> NDArray[np.int32]:
    """For each granule of the segment, the index of the block that it lies in, or -1."""
    own, first = np.flatnonzero(starts >> SEGMENT_SHIFT == number), number << SEGMENT_SHIFT
    steps = np.zeros(segment.nbytes // GRANULE_BYTES + 1, np.int32)
    steps[starts[own] - first] += own + 1
    steps[ends[own] - first] -= own + 1
    return np.cumsum(steps[:-1], dtype=np.int32) - 1


def _batches(blocks: Blocks) -> list[tuple[Numbers, Numbers]]:
    firsts = range(0, len(blocks.handles), _BATCH)
    return [(blocks.handles[each : each + _BATCH], blocks.granules[each : each + _BATCH]) for each in firsts]


def trace(
    device: Device, segments: Sequence[Memory], blocks: Blocks, roots: Words
) -> tuple[NDArray[np.bool_], Words]:
    """Says for each block whether it is garbage. Also gives the words of all that is not."""
    contents, collected = _Contents(device, segments), is_collected(blocks.uses)
    candidates = blocks.where(collected)
    starts, ends = candidates.handles, candidates.handles + candidates.granules
    # Only its owner names an array by a handle. Almost any counter would seem to lie within a large one.
    handle_ends = ends.copy()
    for index in np.flatnonzero((candidates.granules >= _LARGE) & (candidates.uses == Use.LEAF)):
        if contents.of(starts[index : index + 1], np.ones(1, np.int64))[HANDLE] == starts[index]:
            handle_ends[index] = starts[index] + 1

    tables = [_numbers_by_granule(each, number, starts, ends) for number, each in enumerate(segments)]

    def named_by(words: Words) -> Iterator[NDArray[np.int32]]:
        for number, (segment, table) in enumerate(zip(segments, tables, strict=True)):
            granules = (words & np.uint32(_HANDLE_MASK)) - np.uint32(number << SEGMENT_SHIFT)
            found = table[granules := granules[granules < len(table)]]
            found, granules = found[found >= 0], granules[found >= 0]
            yield found[granules + np.uint32(number << SEGMENT_SHIFT) < handle_ends[found]]
            offsets = words - np.uint32(segment.address & 0xFFFFFFFF)
            found = table[offsets[offsets < segment.nbytes] // GRANULE_BYTES]
            yield found[found >= 0]

    is_live, last_named = np.zeros(len(starts), np.bool_), np.zeros(len(starts), np.int64)
    words, seen, pending = roots, list[Words](), _batches(blocks.where(~collected))
    while True:
        # Most are zero. One of those stays, as it may be the low half of an address.
        seen.append(words := np.append(words[words != 0], np.uint32(0)))
        found = np.concatenate(list(named_by(words)))
        found = found[~is_live[found]]
        is_live[found], last_named[found] = True, (places := np.arange(len(found)))
        new = found[last_named[found] == places]  # each once, without a sort
        pending += _batches(candidates.where(new[candidates.uses[new] == Use.REFERRING]))
        if not pending:
            break
        words = contents.of(*pending.pop())
    collected[collected] = ~is_live
    return collected, np.concatenate(seen)
