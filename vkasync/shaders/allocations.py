"""The heap blocks behind `va.alloc`.

Invariants:
- A block starts with a header: the array's size in bytes with `_IN_USE`, or 0 after `va.free`; and its own handle.
- The array follows, 8 bytes past a multiple of 16. All device memory starts at a multiple of 16, so the header of
  any array at such an address can be read, whatever it is. That is how `mark_freed` tells an allocation.
"""

from vkasync.frontend.intrinsics import words_at
from vkasync.lang.functions import atomic_cas, each, static_range
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders import heap, owners
from vkasync.shaders.layout import GRANULE, MAX_SEGMENT_GRANULES

__all__ = ["HANDLE", "MOST_BYTES", "array_in", "block_words", "mark_freed", "owners", "take"]

_SIZE, HANDLE, _HEADER_WORDS = range(3)
_HEADER_BYTES = 4 * _HEADER_WORDS
_IN_USE = 1 << 31  # no handle has this bit, and a free block starts with one
MOST_BYTES = 4 * GRANULE * MAX_SEGMENT_GRANULES - _HEADER_BYTES
MOST_BYTES_CLEARED_ALONE = 4096
_COMB_TEETH = 32
_COMBS_SIDE_BY_SIDE = 32


def block_words(size: u32) -> u32:
    return _HEADER_WORDS + (size + 3) // 4


async def take(size: u32, zeroed: bool) -> u32:
    """A block that holds an array of so many bytes."""
    words = block_words(size)
    block = await heap.allocate_local(words)
    if zeroed and size <= MOST_BYTES_CLEARED_ALONE:
        heap.clear_local(block, words)
    elif zeroed:
        await clear_together(block, words)
    header = heap.words_of(block)
    header[u32(_SIZE)], header[u32(HANDLE)] = size | _IN_USE, block
    return block


def array_in(block: u32) -> tuple[u32, u32]:
    low, high = heap.address_of(block)
    return low + _HEADER_BYTES, high


@task
async def clear_together(block: u32, words: u32) -> None:
    low, high = heap.address_of(block)
    combs = ((words - 1) // (_COMB_TEETH * _COMBS_SIDE_BY_SIDE) + 1) * _COMBS_SIDE_BY_SIDE
    await each(_clear_comb(low, high, words, comb) for comb in range(combs))


@task
async def _clear_comb(low: u32, high: u32, words: u32, comb: u32) -> None:
    """Neighbouring items write neighbouring words."""
    across = comb % _COMBS_SIDE_BY_SIDE
    for tooth in static_range(_COMB_TEETH):
        word = (comb - across) * _COMB_TEETH + across + tooth * _COMBS_SIDE_BY_SIDE
        if word < words:
            words_at(low, high)[word] = 0


def mark_freed(low: u32, high: u32, size: u32) -> u32:
    """Gives the array's block, or 0 unless this was the whole of an allocation in use."""
    if low % 16 != _HEADER_BYTES or size > MOST_BYTES:
        return 0
    header = words_at(low - _HEADER_BYTES, high)
    block: u32 = header[u32(HANDLE)]
    # This orders nothing. It lets only one of two tasks free the array.
    if array_in(block) != (low, high) or atomic_cas(header, u32(_SIZE), size | _IN_USE, 0) != size | _IN_USE:
        return 0
    return block
