"""How an idle worker gets an entry from the host, and takes up its work.

Invariants:
- Entries are drawn in order, so two counts tell the host which were. A worker plays a round after each.
- The batch is drawn by ticket. A late entry is drawn by compare-and-swap, because a ticket for one that has not
  come yet would tie it to a worker that may have found other work by then.
"""

from typing import Any

from vkasync.frontend.intrinsics import Registers, acquire, sync_lanes
from vkasync.ir.machine import FIRST_STATE, cpu
from vkasync.lang.functions import atomic_add, atomic_cas, atomic_load
from vkasync.lang.types import u32
from vkasync.shaders import contexts
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import CLAIMED, GRANULE, HALF, Area, Row
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import FORKS, area, lane, row, set_stack_word, uniform, worker
from vkasync.shaders.sync.parking import notify
from vkasync.shaders.tenancy.layout import (
    ACTION_MASK,
    BUSY,
    COUNT_SHIFT,
    ENTRIES,
    ENTRY,
    LATE_GIVEN,
    LATE_TAKEN,
    PAYLOAD,
    Action,
    Term,
)
from vkasync.shaders.tenancy.tenant_accounts import open_account, term

RESULT_WORDS = OPTIONS.result_words
GETS_REPLIES = OPTIONS.gets_replies
NONE = 0xFFFFFFFF


class Inbox(Registers):
    is_reserved: bool  # this worker keeps itself free for late entries
    batch: u32


inbox = Inbox("inbox")


def begin() -> None:
    """Reserved workers have the lowest indices, as those run even where not all workers fit. Worker 0 is never one."""
    inbox.batch = uniform(term(Term.BATCH))
    inbox.is_reserved = not FORKS or worker.index - 1 < uniform(term(Term.RESERVED))
    worker.may_adopt = not (FORKS and inbox.is_reserved)


def draw() -> u32:
    """The number of an entry that is now this worker's, or NONE."""
    if worker.may_adopt:
        ticket = contexts.ticket(CLAIMED)
        if ticket < inbox.batch:
            return ticket
        worker.may_adopt = False
    return _draw_late()


def is_one_waiting() -> bool:
    """Whether a late entry has come that nobody has drawn. Lanes may differ."""
    return atomic_load(area(Area.CONTROL), LATE_TAKEN) < atomic_load(area(Area.CONTROL), LATE_GIVEN)


def _draw_late() -> u32:
    control, won = area(Area.CONTROL), False
    taken, given = atomic_load(control, LATE_TAKEN), atomic_load(control, LATE_GIVEN)
    if cpu.lane == 0 and taken < given:
        won = atomic_cas(control, LATE_TAKEN, taken, taken + 1) == taken
    if uniform(u32(won)) == 0:
        return NONE
    if cpu.lane == 0:
        atomic_add(control, BUSY, 1)
    acquire()  # drops what this worker has cached; the host wrote the entry before LATE_GIVEN
    sync_lanes()
    return inbox.batch + uniform(taken)


def read(entry: u32) -> tuple[u32, u32, u32, u32]:
    """Its fields, in the order of `Entry`. The loads are in flight together."""
    control, at = area(Area.CONTROL), ENTRIES + entry * ENTRY
    tenant, action, place, amount = control[at], control[at + 1], control[at + 2], control[at + 3]
    return uniform(tenant), uniform(action), uniform(place), uniform(amount)


def take_up(action: u32, place: u32, amount: u32) -> u32:
    """Gives what this lane's offer cell now holds."""
    control = area(Area.CONTROL)
    kind, has_one = action & ACTION_MASK, cpu.lane < action >> COUNT_SHIFT
    if kind == Action.RESUME:
        return contexts.restore(place, amount)
    if kind == Action.START:
        open_account(amount)
        worker.is_new = True
        if cpu.lane == 0:
            _start(control, PAYLOAD + place)
    elif has_one and kind == Action.RUN:
        lane.incoming = control[PAYLOAD + place + cpu.lane]
    elif GETS_REPLIES and has_one:
        _wake(control, PAYLOAD + place + control[PAYLOAD + place + cpu.lane])
    return 0


def _start(control: Any, arguments: u32) -> None:
    """It takes no block, so it cannot fail."""
    for word in range(row(FIRST_STATE, Row.INPUTS)):
        set_stack_word(word, control[arguments + word])
    cpu.state, lane.parent, lane.place = FIRST_STATE, 0, RESULT_WORDS << HALF


def _wake(control: Any, reply: u32) -> None:
    record: u32 = control[reply]
    for word in range(control[reply + 1]):
        words_of(record)[GRANULE + word] = control[reply + 2 + word]
    notify(record)
