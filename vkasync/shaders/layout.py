"""Every layout in device memory, for the host and the device alike. All offsets are in 32-bit words."""

from enum import IntEnum, auto

from vkasync.ir import nodes
from vkasync.lang.types import u32

LINE = 32  # words in a cache line; words that many workers touch get one each


class FromZero(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Area(FromZero):
    """The first parameters of a dispatch are the addresses of these, two words each."""

    CONTROL = auto()
    STATES = auto()  # a `Row` for each state
    CONSTANTS = auto()  # tuples that are indexed at run time
    HINTS = auto()  # three rows of a word for each worker: its hint, its invitation and its wealth
    OFFERS = auto()  # a cell for each lane
    DEPOT = auto()  # DEPOT_CELLS for each size class
    FREE_LISTS = auto()  # LIST_WORDS for each lane and size class
    CONTEXTS = auto()
    LEDGER = auto()  # what all dispatches share of the heap; see `tenancy.layout`
    SEGMENTS = auto()  # the first of the heap's MAX_SEGMENTS


MAX_SEGMENTS = 4  # `Op.SEGMENT_LOW` relies on this number, and on the size of a granule
ADDRESS_WORDS = 2 * (Area.SEGMENTS + MAX_SEGMENTS)


class Setting(FromZero):
    """The parameters after the addresses."""

    WORKERS = auto()  # in this dispatch
    BUDGET = auto()  # of clock ticks or work after which the dispatch ends; UNLIMITED for none
    HEAP_END = auto()  # a handle
    SHARING_END = auto()  # a handle; past it, memory goes only to what cannot do without
    MOST_WORKERS = auto()  # that the program's memory is laid out for


UNLIMITED = 0xFFFFFFFF

# The control area. The host writes all of it before each dispatch, and what it has no value for is zero.
STOP_COPIES = 16  # so that idle workers do not all poll one line
STOP = 0
TRACE = STOP + STOP_COPIES * LINE  # an address and a number of rows; see `trace_layout`
NONCE = TRACE + LINE  # differs from run to run
DISPATCH = NONCE + 1  # a serial number
HOST_MICROSECONDS = NONCE + 2  # the host's time just before it
CLOSING = NONCE + 3  # nested scopes may be closing; see `sync.scopes`
CLAIMED = NONCE + LINE  # tickets drawn for entries
REPORT = CLAIMED + LINE
TENANCY = REPORT + LINE  # `tenancy.layout` has the rest


class Report(FromZero):
    LOOPS_CUT = auto()  # first, so that it reaches the host even if the loop that copies these is cut too
    SHORT = auto()  # the most granules that an allocation lacked
    SPENT = auto()  # of the budget
    SAVED = auto()  # contexts
    TASKS_LOW = auto()
    TASKS_HIGH = auto()
    STEALS = auto()
    BLOCKS = auto()  # allocated less freed, wrapping
    # The last worker copies these from where they are counted.
    TICKETS = auto()
    LATE_TAKEN = auto()
    CURSOR = auto()


# The heap is segments that never move. A handle is a segment's number above a granule's; 0 is none.
GRANULE = 8
GRANULE_BYTES = 4 * GRANULE
SEGMENT_SHIFT = nodes.SEGMENT_SHIFT
MAX_SEGMENT_GRANULES = 1 << 26  # leaves room for failed allocations to push the cursor on
SIZE_CLASSES = MAX_SEGMENT_GRANULES.bit_length()
LARGEST_SMALL = 4096  # granules; a larger block books its room before it moves the cursor
DEPOT_CELLS = 16
LIST_WORDS = 3  # that a lane keeps for a size class


def granules(words: u32) -> u32:
    return (words + GRANULE - 1) // GRANULE


def size_class(words: int) -> int:
    """A block of class c has 2**c granules."""
    return (max(granules(words), 1) - 1).bit_length()


class Head(FromZero):
    """The start of a task in the heap. Its frame follows, without the first word, and then its inputs."""

    PARENT = auto()  # the handle of the task that gets its result; 0 for the host, or DETACHED
    PLACE = auto()  # of the result in that task's block: the offset, the word count << HALF, and CONTENDED
    STATE = auto()  # and above HALF, 1 + its size class; 0 if it lies inside its parent's block
    SHAPE = auto()  # words in its frame, and above HALF in its inputs
    OLDER = auto()  # while it is ready: its neighbours in a `Deque`
    NEWER = auto()


HEAD = len(Head)
PENDING = Head.OLDER  # while it waits: children that have not returned, below HALF
# In SHAPE: all that was on a lane's stack follows, and the first frame's first word holds the lane's `caller`.
WHOLE = 1 << 15
GATHERS = 1 << 14  # also in SHAPE: it is a gather block; see `gathering`
GATHER_INPUTS = 2
MOST_WHOLE_WORDS = 32  # unless it is one frame
DETACHED = 0xFFFFFFFF
HALF = 16
LOW_HALF = (1 << HALF) - 1
HAS_TOTAL = 1 << HALF  # what a child may add to PENDING, to say that its result is not all zero
CONTENDED = 1 << 31  # other children return to the same parent


def offset_in_task(frame_word: int) -> int:
    return HEAD + max(frame_word, 1) - 1


class Row(FromZero):
    """What the scheduler knows of a state; see `machine.State`."""

    INPUTS = auto()
    SLOT = auto()
    SIBLINGS = auto()
    CHILD = auto()  # the start of the next sibling, or of this range task
    CHILD_INPUTS = auto()
    COMBINE = auto()  # 0 unless this is a range task
    TOTAL_WORDS = auto()
    GRAIN = auto()
    BLOCK_WORDS = auto()  # for a join, the task with all its unstarted children; for a range, one split
    KIND = auto()  # see `regrouping`


ROW = len(Row)
NO_KIND = 0xFF
# In a range task's frame.
NEXT, END, STRIDE, TOTAL = 1, 2, 3, 4


class Saved(FromZero):
    """A context has these for each lane and then the lane's stack, interleaved: word * width + lane."""

    STATE = auto()
    CALLER = auto()
    TOP = auto()
    BOTTOM = auto()
    PARENT = auto()
    PLACE = auto()
    PARKING = auto()  # bit 0 is set while it parks, and the other bits hold its wait record
    OFFER = auto()
    SINCE_FAIR_TURN = auto()
    FAIR_TURNS = auto()
    FAIRNESS_FLAGS = auto()
    INCOMING = auto()
    POOL = auto()  # see `teams.saved_word`
    FORKS = auto()


DEQUE_WORDS = 4
SAVED_TURNS = Saved.FORKS + DEQUE_WORDS
SAVED_SPAWNS = SAVED_TURNS + DEQUE_WORDS
SAVED_POLLERS = SAVED_SPAWNS + DEQUE_WORDS
SAVED_DESCENT = SAVED_POLLERS + DEQUE_WORDS  # see `backlog.saved_words`
SAVED_DUE = SAVED_DESCENT + 7  # see `balance.Alternation`
SAVED_STACK = SAVED_DUE + 3
