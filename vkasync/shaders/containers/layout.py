"""How a container lies in the heap, for the host and the device alike. All offsets are in words.

A container is the handle of its header. Every container has a list: a dict's or a set's lists its entries in order.
"""

from enum import auto
from typing import NamedTuple

from vkasync.lang.types import u32
from vkasync.shaders.layout import FromZero


class Header(FromZero):
    # The array that holds the first items. It starts out as the rest of the header's own block.
    LOW = auto()
    HIGH = auto()
    ROOM = auto()  # its words
    BLOCK = auto()  # its handle, if it is a block of its own
    FROZEN = auto()  # it is the host's argument, which no task may change
    SKIPPED = auto()  # places that hold no item: those before a deque's first, or the holes in a dict's list
    MAXLEN = auto()  # of a deque, plus 1; 0 if it has none
    REMOVALS = auto()  # from a dict, wrapping
    # Tasks change the next eight concurrently, so they have a memory sector of their own.
    LENGTH = auto()
    TREE = auto()  # holds the items for which the array has no room
    WRITERS = auto()  # two counts of the additions that are under way
    OTHER_WRITERS = auto()
    PHASE = auto()  # the one of those in which a new addition counts itself
    SHARED_WORDS = auto()  # of an item, once tasks have outgrown the array together
    ROOT = auto()  # of a dict's trie
    SHORTCUTS = auto()  # a table of the trie's nodes at one depth, with that depth above DEPTH_SHIFT
    # These stand apart from what changes, so that caches keep them. See `shaders.tallies`.
    TALLY = auto()
    TALLY_SLOTS = auto()


class Entry(FromZero):
    """One key of a dict or a set. The key follows the value."""

    NEXT = auto()  # another entry with the same hash
    HASH = auto()
    POSITION = auto()  # in the list, inverted so that the collector does not take it for a handle
    VERSION = auto()  # odd while a value of several words is being replaced
    VALUE = auto()


#: A dict has no other use for this word. It is twice the first place that is no hole, plus 1 while a task removes.
FRONT = Header.MAXLEN
#: Nor for this. It is the handle of its `index`, with that one's size above DEPTH_SHIFT.
INDEX = Header.SHARED_WORDS
HEADER_WORDS = len(Header)
FIRST_BLOCK_WORDS = 32
MOST_WORDS = 1 << 29  # more than any block can have
TREE_BITS = 5  # of an item's position that a node of the tree decides
TRIE_BITS = 3  # of a hash that a node of the trie decides
DEPTH_SHIFT = 29
IS_ENTRY = 1 << 31  # above a handle in the trie


class Access(NamedTuple):
    """A container at one place in the code. All but the handle are constants once `passes.sharing` has run."""

    handle: u32
    words: u32  # of an item of its list
    refers: bool  # those items hold references
    shifted: bool  # it is a deque, in which a race can lead a position past the length
    alone: bool  # no other task can be using it
    contended: bool  # another task may be adding to it
    watched: bool  # another may be reading its length
    scattered: bool  # it may have a tree
    tallied: bool  # its numbers may be in a tally


def handle_in(link: u32) -> u32:
    return link % (1 << DEPTH_SHIFT)


def leaf_bits(words: u32) -> u32:
    """A leaf of the tree holds 2**leaf_bits items."""
    return u32(TREE_BITS) - min(u32((words - 1).bit_length()), TREE_BITS)
