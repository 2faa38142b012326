"""The layouts that the host and the scheduler have in common, in 32-bit words."""

from enum import auto

from vkasync.shaders.layout import LINE, TENANCY, FromZero

# A tenant is a submission's number above these flags. The heap notes it above a block's size class instead.
NUMBER_SHIFT = 5
FLAGS = (1 << NUMBER_SHIFT) - 1
NUMBERS = 1 << 30 - NUMBER_SHIFT  # the heap keeps the top two bits for the kind of block
NONCE_STEP = 0x9E3779B1  # gives each submission a nonce of its own
CAPPED = 1  # it has an account
OPEN = 2  # any idle worker may come to steal
YOUNG = 4  # it began in this dispatch, so reserved workers may come too
GRANULES_PER_LANE = 64  # of half a cap: what sharing work is expected to take at most

# The rest of the control area.
TERMS = TENANCY
BUSY = TERMS + LINE  # entries that nobody has drawn, and workers that have a tenant
DEPARTED = BUSY + 1  # workers that have left the dispatch
ADMITTED = BUSY + LINE  # words that tasks have asked to post
POSTED = ADMITTED + 1  # words that are reserved in the outbox
LATE_TAKEN = ADMITTED + LINE  # entries that came during the dispatch
LATE_GIVEN = LATE_TAKEN + LINE  # the host raises it as it adds them
ENTRIES = LATE_GIVEN + LINE


class Term(FromZero):
    BATCH = auto()  # the entries that the dispatch starts with
    LINGER = auto()  # in the units of the budget: how long it stays with no work; 0 unless it is resident
    RESERVED = auto()  # workers that keep themselves free for late entries
    OUTBOX_ROOM = auto()  # the words that tasks may post; the rest is kept for what cannot wait
    SAVED_AT = auto()  # where in the outbox the entries of saved contexts go
    HOLES = auto()
    OUTBOX_LOW = auto()  # its address
    OUTBOX_HIGH = auto()


class Entry(FromZero):
    """Work for an idle worker."""

    TENANT = auto()
    ACTION = auto()  # and above COUNT_SHIFT, the number of tasks
    PLACE = auto()  # of its payload, or the context's index
    # To START, its cap; to RESUME, how many contexts the job has. From a worker: what it needed and did not get.
    AMOUNT = auto()


ENTRY = len(Entry)
COUNT_SHIFT = 8
# From a worker that has saved a context: 1 + a lane that failed is above COUNT_SHIFT, and these are below.
HUNGRY = 1 << 6  # it had work for others
OVERDRAWN = 1 << 7


class Action(FromZero):
    START = auto()  # the payload is the root task's arguments
    RESUME = auto()
    RUN = auto()  # the payload is ready tasks
    WAKE = auto()  # the payload is the offset of each reply, and then those: a record, a length and words


ACTION_MASK = 3
MOST_ENTRIES = 1 << 14
SPARE = ENTRIES + MOST_ENTRIES * ENTRY  # the indices of unused contexts
PAYLOAD = SPARE + (1 << 16)
PAYLOAD_WORDS = 1 << 18
MOST_REPLY_WORDS = 256


class Message(FromZero):
    """In the outbox, and followed by its words."""

    CHECK = auto()  # 1 + the bits that are set in the rest, so the host can tell when it has all arrived
    TOPIC = auto()  # and above HALF, the number of words
    TENANT = auto()
    RECORD = auto()  # on which a task waits for the reply, if one does


MESSAGE = len(Message)


class Topic(FromZero):
    RESULT = auto()
    STRAY = auto()  # RECORD is a ready task
    CANCEL = auto()
    END = auto()  # the last message of a dispatch: its `Report`
    FIRST_SITE = auto()  # see `frontend.host.host_calls`


# The ledger starts with the heap's cursor, which is the handle of the next unused granule. Then come two words for
# each account: the granules left, and half of the cap. Last are the holes in the heap, each a cursor and an end.
CURSOR = 0
HUGE = 1  # a block of so many granules is no result of sharing work, so it moves the end of sharing on
RELIEF = 2  # by how far such blocks have moved it
BOOKED = 3  # the cursor will reach this, once the large blocks that have booked their room are taken
SPARE_END = 4  # up to this handle, memory is plentiful
RAISED = 5  # not 0 if a task has stored an exception since the last collection
FIRST_ACCOUNT = LINE
ACCOUNTS = 1 << 14
FIRST_HOLE = FIRST_ACCOUNT + 2 * ACCOUNTS
MOST_HOLES = 1 << 15
