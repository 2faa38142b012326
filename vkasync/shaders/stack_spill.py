"""How stacks lie on a worker's shelf. `regrouping` decides which go there.

The shelves of a large GPU would overflow its cache, and like tasks have much in common. So the first task to be
shelved becomes the *pattern*, and of each stack only the words that differ from it are stored.

Invariants:
- The block holds a word for each lane, a ring of WIDTH slots for each kind, and the pattern. Word n of a slot is
  in row n of its ring.
- The pattern does not change while the block lives. The worker that holds the block has a copy in `PATTERN`.
- The caller runs `sync_lanes` before one lane uses what another has written.
"""

from typing import Any

from vkasync.frontend.intrinsics import may_differ, words_at
from vkasync.ir.machine import IDLE, cpu
from vkasync.lang.functions import static_range
from vkasync.lang.types import u32
from vkasync.shaders.heap import address_of, words_of
from vkasync.shaders.layout import GRANULE, HALF, LOW_HALF, Row
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import WIDTH, lane, row, set_stack_word, stack_word

PATTERN: Any = OPTIONS.shelf_pattern
MOST_WORDS = 56  # of a stack with its inputs; the header has a bit for each
_HEADER = 5
_MASK_BITS, _DEPTH_BITS = 32, 8


def shelf_words(kinds: int, width: int) -> int:
    return MOST_WORDS + (1 + kinds * (_HEADER + MOST_WORDS)) * width


def slot_of(kind: u32, position: u32) -> u32:
    return (1 + kind * (_HEADER + MOST_WORDS)) * WIDTH + position % WIDTH


def words_to_move() -> u32:
    return cpu.top - lane.bottom + row(cpu.state, Row.INPUTS)


def set_pattern(block: u32, kinds: int, count: u32) -> None:
    """For one lane, from that many words of its stack."""
    for word in range(u32(MOST_WORDS)):
        value = stack_word(lane.bottom + word) if word < count else 0
        PATTERN[word] = words_of(block)[slot_of(u32(kinds), 0) + word] = value


def load_pattern(block: u32, kinds: int) -> None:
    for word in range(cpu.lane, u32(MOST_WORDS), WIDTH):
        PATTERN[word] = words_of(block)[slot_of(u32(kinds), 0) + word]


def _words_from(block: u32, first: u32) -> Any:
    """With constant indices, accesses need no arithmetic of their own."""
    start, high = address_of(block)
    low = start + 4 * first
    return words_at(low, high + u32(low < start))


def put(block: u32, slot: u32, count: u32) -> None:
    """Leaves the lane idle."""
    low_mask, high_mask = u32(0), u32(0)
    for first in range(u32(0), count, GRANULE):
        words, stored = _words_from(block, slot + (_HEADER + first) * WIDTH), u32(0)
        for offset in static_range(GRANULE):
            value = stack_word(lane.bottom + first + offset)
            differs = (first + offset < count) & may_differ(value, PATTERN[first + offset])
            stored |= u32(differs) << offset
            if differs:
                words[offset * WIDTH] = value
        stored <<= first % _MASK_BITS
        low_mask |= stored if first < _MASK_BITS else 0
        high_mask |= 0 if first < _MASK_BITS else stored
    states, depth = cpu.state | cpu.caller << HALF, cpu.top - lane.bottom
    words = _words_from(block, slot)
    for index, word in enumerate(
        (lane.parent, lane.place, states, low_mask, depth | high_mask << _DEPTH_BITS)
    ):
        words[index * WIDTH] = word
    cpu.state = IDLE


def redirect(block: u32, slot: u32, parent: u32, place: u32) -> None:
    """Changes where the result of a task that this lane has just put goes."""
    words = _words_from(block, slot)
    words[0], words[WIDTH] = parent, place


def take(block: u32, slot: u32) -> None:
    words = _words_from(block, slot)
    lane.parent, lane.place, states = words[0], words[WIDTH], words[2 * WIDTH]
    low_mask, last = words[3 * WIDTH], words[4 * WIDTH]
    cpu.state, cpu.caller = states & LOW_HALF, states >> HALF
    cpu.top, lane.bottom = last % (1 << _DEPTH_BITS), 0
    for first in range(u32(0), words_to_move(), GRANULE):
        words = _words_from(block, slot + (_HEADER + first) * WIDTH)
        stored = (low_mask if first < _MASK_BITS else last >> _DEPTH_BITS) >> first % _MASK_BITS
        for offset in static_range(GRANULE):
            value = words[offset * WIDTH] if stored & 1 << offset else PATTERN[first + offset]
            set_stack_word(first + offset, value)
