"""The layouts of ports and of what waits on them, in 32-bit words."""

from enum import auto

from vkasync.lang.types import u32
from vkasync.shaders.layout import GRANULE, MAX_SEGMENTS, SEGMENT_SHIFT, FromZero, granules, size_class


class Port(FromZero):
    """A queue of items, with a wait list for each direction.

    A channel is one as it stands. A lock or semaphore is one whose items have no words. An event, a cancel
    scope and the end of a spawned task are signals: ports that carry nothing, and are closed when they fire.
    """

    GUARD = auto()  # this and the next belong to `guard`, and the rest to whoever holds the guard
    GUARD_QUEUE = auto()
    CLOSED = auto()  # atomic, so that signals can be tested without the guard
    BRANCHES = auto()  # atomic: the ports to which a crowded signal sends further waiters
    RECEIVERS = auto()  # the first `Node` of a wait list
    SENDERS = auto()
    WAITING = auto()  # the length of both lists
    COUNT = auto()  # items in the buffer
    OLDEST = auto()  # the index of the first
    CAPACITY = auto()  # for a barrier, its parties
    ITEM_WORDS = auto()
    SIZE_CLASS = auto()  # of the block that starts with this port


# The values of GUARD. `guard` relies on their order, and says what each means.
HELD = MAX_SEGMENTS << SEGMENT_SHIFT  # the bit above every handle
FREE = HELD + 1
EMPTY = 2 * HELD
LONE_RECEIVER = EMPTY  # added to the handle of a lone receiver's record
DIRECT = HELD  # added as well if `direct_handoff` has parked that receiver
BUFFER = len(Port)
SIGNAL_GRANULES = granules(BUFFER)


def port_granules(buffer_words: u32) -> u32:
    return (BUFFER + buffer_words + GRANULE - 1) // GRANULE


class Kind(FromZero):
    """What a node waits to do. The first three need the port's guard to be decided."""

    SEND = auto()
    RECEIVE = auto()
    ARRIVE = auto()  # at a barrier
    WATCH = auto()  # for a signal
    SCOPE = auto()  # for a signal, and then to close its owner, which is a scope


class Node(FromZero):
    """A place in a wait list. The item to send, or room for the one received, follows."""

    PREVIOUS = auto()
    NEXT = auto()  # 0 while it is in no list
    OWNER = auto()  # its `Record`
    PORT = auto()
    KIND = auto()


ITEM = len(Node)


class Record(FromZero):
    """One granule for a waiting task. The nodes of its cases follow, and then one for its scope."""

    TASK = auto()  # the task, once it is parked; see `parking`
    CLAIM = auto()  # 0 until one of its nodes wins; then that node, perhaps with WAS_CLOSED
    # While it waits, its own handle ^ the submission's nonce. The host finds it by that after a deadlock.
    MARK = auto()
    SITE = auto()  # where it waits, for that report
    LINK = auto()  # see `guard`
    LIVE = auto()  # of a group: its children that have not ended, and 1 while its block is open
    FAILURE = auto()  # this and the next are a group's too; see `groups`
    TO_CANCEL = auto()


WAS_CLOSED = 1 << 31


def record_size(item_words: int, nodes: int) -> tuple[int, int]:
    """The granules of each node, and the words of the whole block."""
    node = granules(ITEM + item_words)
    return node, GRANULE << size_class(GRANULE * (1 + nodes * node))


# Groups and handles both start with a scope: a signal, and the node by which it watches the scope around it.
URGENCY = Port.OLDEST  # atomic, in a scope: why it was closed, unless only because an outer one was
OUTER = Port.CAPACITY  # in a scope: the one around it, or 0
TIMER = Port.ITEM_WORDS  # atomic, in a scope: see `timers`
SCOPE_NODE = SIGNAL_GRANULES
AFTER_SCOPE = SCOPE_NODE + 1  # a group's `Record`, or the signal that a handle's task has ended
GROUP_GRANULES = AFTER_SCOPE + 1
# A handle keeps these in the buffer of that signal.
OWNERS, STATUS, RESULT = BUFFER, BUFFER + 1, BUFFER + 2
