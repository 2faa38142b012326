"""The records of exceptions that have left a task, or that a handler uses.

Invariants:
- A status with the FAILURE bit is the handle of a record. A record never changes, so any number of tasks can
  share it, and the collector frees it.
- Each task that passes an exception on adds a record, whose first word is the status before. That chain is the
  traceback. Every record in it has the exception's mask, and knows the first one, which holds its words.
- A status reaches another task only as a result, through a handle or through a group, which order its record too.
"""

from enum import auto
from typing import Any

from vkasync.frontend.exception_facts import CANCELLATION, HAS_FIELDS
from vkasync.ir.tasks import CANCELLED, COUNT_SHIFT, UNWINDS
from vkasync.lang.types import u32
from vkasync.shaders.heap import allocate_local, words_of
from vkasync.shaders.layout import GRANULE, FromZero, size_class
from vkasync.shaders.owners import Use, mark, note_exception

FAILURE = 1 << 31
MOST_FRAMES = 1000  # of a traceback; the innermost are kept


class Stored(FromZero):
    MASK = auto()
    NUMBER = auto()  # of the `Fault`
    FIRST = auto()  # the status of the chain's first record
    LENGTH = auto()  # of the chain so far


WORDS = len(Stored)


def record_words(most: int) -> int:
    return GRANULE << size_class(WORDS + most)


def _record(status: u32) -> Any:
    return words_of(status & ~u32(FAILURE))


def mask_of(mask: u32, first_word: u32) -> u32:
    """For a `Thrown` exception."""
    if mask != 0:
        return mask
    return CANCELLATION if first_word == CANCELLED else _record(first_word)[Stored.MASK]


async def store(head: u32, mask: u32, given: Any, size: u32) -> u32:
    """Gives the status. `head` is the first word of a failed task's registers."""
    before, first, length = given[0], u32(0), u32(0)
    if mask == 0:
        if before == CANCELLED:
            return before
        earlier = _record(before)
        mask, first, length = earlier[Stored.MASK], earlier[Stored.FIRST], earlier[Stored.LENGTH]
        if length > MOST_FRAMES:
            return before
    block = await allocate_local(size)
    mark(block, Use.REFERRING)
    note_exception()
    words, count = words_of(block), (head & ~u32(UNWINDS)) >> COUNT_SHIFT
    words[Stored.MASK], words[Stored.NUMBER] = mask, head % (1 << COUNT_SHIFT)
    words[Stored.FIRST], words[Stored.LENGTH] = first or block | FAILURE, length + 1
    # The rest is cleared, because an old status in it would keep older records from being collected.
    for index, word in enumerate(given):
        words[u32(WORDS + index)] = word if index < count else 0
    for index in range(u32(WORDS + len(given)), size):
        words[index] = 0
    return block | FAILURE


def fields_of(status: u32) -> u32:
    """The status of the record that holds the exception's fields, or 0 if it has none."""
    has_fields = status != CANCELLED and _record(status)[Stored.MASK] & HAS_FIELDS != 0
    return _record(status)[Stored.FIRST] if has_fields else 0


def field(status: u32, offset: u32) -> u32:
    return _record(status)[WORDS + offset] if status != 0 else 0
