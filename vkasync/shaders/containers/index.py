"""A cache in front of a dict's trie, for tasks that update it together. Each level of the trie costs them a fence.

The index is an open-addressed table of 64-bit slots, each with a hash and the link to the first entry that has it.
Only lookups that find their key in the trie make, clear and fill an index, so keys that are met once cost none.

Invariants:
- The trie alone says which keys there are. An index may lack any of them, and is dropped when the dict outgrows it.
- `INDEX` starts as 0. It holds a size alone while one task allocates, or if there is to be no index of that size.
  It holds a handle alone while the index is being cleared, and then both. Only then are the slots used.
- While tasks add concurrently, a slot changes only from 0. A task that is alone empties the slots of what it removes.
  Any other removal ends the use of indices, since a race could put its entry back in a slot.
- So an index leads only to entries that the trie keeps alive. The collector leaves it out, as it would take the hashes
  for handles.
- An index is not given back when memory runs short, so one is made only while most of the memory is free.
"""

from enum import auto
from typing import Any, NamedTuple

from vkasync.frontend.intrinsics import (
    TARGET,
    acquire,
    atomic_add_release,
    atomic_cas_release,
    high_word,
    low_word,
    multiply_high,
    raw_shift_left,
    words_at,
)
from vkasync.lang.functions import atomic_add, atomic_cas, atomic_load, atomic_store
from vkasync.lang.task import task
from vkasync.lang.types import u32, u64
from vkasync.shaders.containers.blocks import give_back, take_spare
from vkasync.shaders.containers.layout import DEPTH_SHIFT, INDEX, Access, Header, handle_in
from vkasync.shaders.heap import address_of, class_of, words_of
from vkasync.shaders.layout import GRANULE, FromZero
from vkasync.shaders.state import TUNING

_NEVER = 7  # in place of a size; those grow fourfold from 1
_PROBES = 8
_HEAD_SLOTS = GRANULE // 2
_PIECE = 32  # slots that one lookup clears


class Head(FromZero):
    """Words that stand in place of the first slots."""

    SIZE = auto()
    TICKETS = auto()  # for the pieces
    CLEARED = auto()


class Look(NamedTuple):
    seen: u32  # in `INDEX`
    link: u32  # or 0
    free_slot: u32  # where the search ended, or 0


def exists() -> bool:
    return TARGET.wide_atomics and TUNING.first_index_bits != 0


def _slots_in(index: u32) -> Any:
    low, high = address_of(handle_in(index))
    return words_at(low, high, u64)


def _length(size: u32) -> u32:
    """In slots, with the head."""
    return raw_shift_left(u32(1), TUNING.first_index_bits - 2 + 2 * size)


def _size_for(keys: u32) -> u32:
    """From an eighth to a half of the slots will be in use. It is 0 for a dict that needs no index."""
    return min(u32((keys >> TUNING.first_index_bits - 3).bit_length() + 1) // 2, _NEVER)


def _is_ready(index: u32) -> bool:
    return (index >> DEPTH_SHIFT != 0) & (handle_in(index) != 0)


def _slot_for(index: u32, scrambled: u32) -> u32:
    return _HEAD_SLOTS + multiply_high(scrambled, _length(index >> DEPTH_SHIFT) - _HEAD_SLOTS)


def _scrambled(hashed: u32) -> u32:
    """For the next probe."""
    return (hashed + 1) * 0x9E3779B1


def look_up(c: Access, hashed: u32) -> Look:
    index, link, free_slot = u32(0), u32(0), u32(0)
    if exists() and c.contended:
        index = atomic_load(words_of(c.handle), INDEX)
        if _is_ready(index):
            acquire()  # pairs with the last release in `_prepare`
            scrambled = hashed
            for _ in range(u32(_PROBES)):
                content = atomic_load(_slots_in(index), slot := _slot_for(index, scrambled))
                if (low_word(content) == 0) | (high_word(content) == hashed):
                    link, free_slot = low_word(content), slot
                    break
                scrambled = _scrambled(scrambled)
            acquire()  # pairs with the release in `note`
    return Look(index, link, free_slot)


async def note(c: Access, look: Look, hashed: u32, link: u32) -> None:
    """For a lookup that has found in the trie what the index lacks."""
    if exists() and c.contended:
        if look.free_slot != 0:
            atomic_cas_release(_slots_in(look.seen), look.free_slot, 0, u64(hashed) << 32 | u64(link))
        size = _size_for(atomic_load(words_of(c.handle), Header.LENGTH))  # any value will do
        if size > look.seen >> DEPTH_SHIFT:
            await _prepare(c.handle, size)


@task
async def _prepare(handle: u32, size: u32) -> None:
    """Takes one step towards an index of that size. Whoever completes the last piece makes it ready."""
    index = atomic_load(words_of(handle), INDEX)
    if index >> DEPTH_SHIFT >= size:
        return
    if (index >> DEPTH_SHIFT == 0) & (index != 0):
        acquire()  # pairs with the release of the handle, below
        head = words_of(index)
        size, piece = head[Head.SIZE], atomic_add(head, Head.TICKETS, 1)
        if piece < (pieces := _length(size) // _PIECE):
            for slot in range(max(piece * _PIECE, _HEAD_SLOTS), (piece + 1) * _PIECE):
                _slots_in(index)[slot] = 0
            if atomic_add_release(words_of(index), Head.CLEARED, 1) == pieces - 1:
                acquire()  # pairs with that release of the other pieces
                atomic_cas_release(words_of(handle), INDEX, index, index | size << DEPTH_SHIFT)
    elif atomic_cas(words_of(handle), INDEX, index, size << DEPTH_SHIFT) == index:  # it orders nothing
        if size == _NEVER or (block := take_spare(class_of(2 * _length(size)))) == 0:
            return
        head = words_of(block)
        head[Head.SIZE], head[Head.TICKETS], head[Head.CLEARED] = size, 0, 0
        atomic_cas_release(words_of(handle), INDEX, size << DEPTH_SHIFT, block)


def forget(handle: u32, hashed: u32, link: u32, alone: bool) -> None:
    """For a removal."""
    if exists():
        if not alone:
            drop(handle, False)
        elif _is_ready(index := words_of(handle)[INDEX]):
            for _ in range(u32(_PROBES)):
                if low_word(_slots_in(index)[slot := _slot_for(index, hashed)]) == link:
                    _slots_in(index)[slot] = 0
                hashed = _scrambled(hashed)


def drop(handle: u32, alone: bool) -> None:
    if exists():
        header = words_of(handle)
        if not alone:  # this orders nothing, but keeps a task that is making an index from publishing it
            atomic_store(header, INDEX, u32(_NEVER) << DEPTH_SHIFT)
        else:
            block, header[INDEX] = handle_in(header[INDEX]), 0
            if block != 0:
                give_back(block)
