"""Finds the escaped objects, arrays and exceptions that nothing refers to any more. It runs between dispatches.

It is conservative: any word that could be a block's handle, or the low half of an address within a block, counts as
a reference. So the compiler need not say where references are, and copying one costs nothing.

Invariants:
- Only blocks that were marked for it are collected; see `shaders.owners`. All others are roots, as are the words
  outside the heap that the caller gives.
- A reference is never stored in any other form. Flags may stand above a handle.
"""

from __future__ import annotations

from collections.abc import Sequence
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
_LARGE = 1 << 13  # granules
Numbers = NDArray[np.int64]
Words = NDArray[np.uint32]


class Blocks(NamedTuple):
    """Those in use, in the order of their handles."""

    handles: Numbers
    granules: Numbers
    owners: Numbers
    uses: Numbers

    def where(self, chosen: NDArray[np.bool_]) -> Blocks:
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
        for page in set(np.unique(rows // _PAGE).tolist()) - self._pages:
            segment, first = divmod(page * _PAGE, 1 << SEGMENT_SHIFT)
            into = self._copies[segment][first : first + _PAGE]
            self._device.read(self._segments[segment], first * GRANULE_BYTES, into.data.cast("B"))
            self._pages.add(page)
        parts = (copy[rows[rows >> SEGMENT_SHIFT == n] & _IN_SEGMENT] for n, copy in enumerate(self._copies))
        return np.concatenate([part.ravel() for part in parts])


def is_collected(uses: Numbers) -> NDArray[np.bool_]:
    return np.isin(uses, (Use.LEAF, Use.REFERRING))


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

    def blocks_at(places: Numbers, limits: Numbers) -> Numbers:
        found = np.searchsorted(starts, places, "right") - 1
        return found[(found >= 0) & (places < limits[found])]

    owned = blocks.where(~collected)
    words = np.concatenate([roots, contents.of(owned.handles, owned.granules)])
    is_live, seen = np.zeros(len(starts), np.bool_), [roots]
    while len(words):
        # Most are zero. One of those stays, as it may be the low half of an address.
        words = np.append(words[words != 0], np.uint32(0))
        seen.append(words)
        hits = [blocks_at(words.astype(np.int64) & _HANDLE_MASK, handle_ends)]
        for number, segment in enumerate(segments):
            offsets = (words.astype(np.int64) - (segment.address & 0xFFFFFFFF)) & 0xFFFFFFFF
            inside = offsets[offsets < segment.nbytes] // GRANULE_BYTES
            hits.append(blocks_at(inside + (number << SEGMENT_SHIFT), ends))
        found = np.concatenate(hits)
        new = np.unique(found[~is_live[found]])
        is_live[new] = True
        new = new[candidates.uses[new] == Use.REFERRING]
        words = contents.of(starts[new], candidates.granules[new])
    collected[collected] = ~is_live
    return collected, np.concatenate(seen)
