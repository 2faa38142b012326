"""The layout of a pool (see `teams`), in 32-bit words.

    gather block and its slots | a gap | `Counter`s | a gap | `Notice` | the remainder, a range task

All teams add to the block's `PENDING` and to the counters, and read the notice. The gaps give each a cache line.
"""

from enum import auto

from vkasync.lang.types import u32
from vkasync.shaders.layout import GRANULE, HEAD, LINE, TOTAL, FromZero

MOST_ITEMS = 1 << 30  # leaves room for draws past the end. A longer range is shared by stealing.
MOST_SLOT_WORDS = 1 << 15  # a place has 16 bits for its offset


class Slot(FromZero):
    """Those of invited teams follow these."""

    REMAINDER = auto()
    FOUNDER = auto()


class Counter(FromZero):
    TICKET = auto()  # the next item
    SLOT = auto()  # the next slot


class Notice(FromZero):
    STATE = auto()  # in which the range starts
    FIRST = auto()  # item; in a team's notes, the first that was left after its last draw
    END = auto()
    POOL = auto()  # its handle
    TENANT = auto()  # in the place of `Head.OLDER`; see `invitations`
    SLOTS = auto()  # where they start in the pool
    CHUNK = auto()  # for these two, see `chunks.Plan`
    HAS_MORE = auto()


OWN_SLOTS = len(Slot)
NOTICE = len(Notice)
COUNTERS = LINE  # how far before the notice they start


def words_after_slots(note_words: u32) -> u32:
    return 2 * LINE + GRANULE + HEAD - 1 + TOTAL + note_words
