"""The guard, a lock on a port that never spins: a task that keeps finding it taken parks until its turn.

Invariants:
- A taken GUARD is HELD, or the record of the newest task to queue, whose LINK leads to the one before.
- One that is not taken is greater than those, so one atomic minimum takes it whatever it says:
  - FREE says nothing about the port's contents.
  - EMPTY says that the port is open, and has no item and no waiter.
  - LONE_RECEIVER with a record says the same, but for one receiver that is in no list. Whoever replaces this value
    either wakes the task or puts it in the list.
- Every change of GUARD is a read-modify-write, so an acquire pairs with all earlier releases.
- The holder takes all that have queued as one batch, keeps the rest of it in GUARD_QUEUE, and finishes a batch
  before it takes the next. So nobody starves.
- A task swaps itself into GUARD, and only then writes its LINK. A holder that gets there first does not wait:
  both add to LINK, and whoever comes second moves the queue on.
- The holder may suspend. Guards are taken in order of handles, or from a scope down to those within it.
"""

from vkasync.frontend.intrinsics import acquire, atomic_add_release, release
from vkasync.lang.functions import atomic_cas, atomic_exchange, atomic_min
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.heap import allocate_local, release_local, words_of
from vkasync.shaders.layout import GRANULE
from vkasync.shaders.sync.layout import EMPTY, FREE, HELD, Port, Record
from vkasync.shaders.sync.parking import notify, park
from vkasync.shaders.sync.wait_list import add_only_receiver

_TRIES = 4
_HANDED_OVER = 1 << 31


def _lower(port: u32, to: u32) -> u32:
    """Takes GUARD down to that value, and gives what it was."""
    before: u32 = atomic_min(words_of(port), Port.GUARD, to)
    if before > to:
        acquire()  # pairs with the release in `unlock`, `commit_park` or `direct_handoff`
    return before


def take_lone_receiver(port: u32) -> u32:
    """Gives what GUARD was. If that is above EMPTY, the caller must wake its `lone_receiver`."""
    return _lower(port, u32(EMPTY))


def lone_receiver(guard: u32) -> u32:
    return guard % HELD


async def lock(port: u32, may_give_up: bool = False) -> bool:
    """Says whether it has the guard. If it `may_give_up`, it does so in place of parking."""
    before = _lower(port, u32(HELD))
    if (before <= HELD) | (before > EMPTY):
        return await _finish_locking(port, before, may_give_up)
    return True


async def unlock(port: u32, is_empty: bool = False) -> None:
    words = words_of(port)
    if words[Port.GUARD_QUEUE] == 0:
        release()  # pairs with the acquire in `_lower`, or the second in `_finish_locking`
        if atomic_cas(words, Port.GUARD, HELD, u32(EMPTY) if is_empty else FREE) == HELD:
            return
    await _hand_over(port)


@task
async def _one_step() -> None:
    pass


def _enlist_lone_receiver(port: u32, guard: u32) -> None:
    if guard > EMPTY:
        add_only_receiver(port, lone_receiver(guard) + 1)


@task
async def _finish_locking(port: u32, before: u32, may_give_up: bool) -> bool:
    # Parking costs far more than a few tries, and a holder in this subgroup is done by the next step.
    tries = _TRIES if before <= HELD else 0
    while tries != 0 and (before := _lower(port, u32(HELD))) <= HELD:
        await _one_step()
        tries -= 1
    if (before > HELD) | may_give_up:
        _enlist_lone_receiver(port, before)
        return before > HELD
    record = await allocate_local(GRANULE)
    words = words_of(record)
    words[Record.TASK], words[Record.LINK] = 0, 0
    release()  # pairs with the acquire in `_hand_over`
    before = atomic_exchange(words_of(port), Port.GUARD, record)
    was_free = before > HELD
    if atomic_add_release(words, Record.LINK, HELD if was_free else before) == _HANDED_OVER:
        acquire()  # pairs with the same add in `_hand_over`
        _keep_queue(port, before)
    else:
        if was_free:  # it holds the guard but stands in the queue too, so it serves the queue
            acquire()  # as in `_lower`
            _enlist_lone_receiver(port, before)
            await _hand_over(port)
        await park(record)
    release_local(record, GRANULE)
    return True


@task
async def _hand_over(port: u32) -> None:
    record: u32 = words_of(port)[Port.GUARD_QUEUE]
    if record == 0:
        record = atomic_exchange(words_of(port), Port.GUARD, HELD)
        acquire()  # pairs with the release of everyone in the batch
    link: u32 = atomic_add_release(words_of(record), Record.LINK, _HANDED_OVER)
    if link != 0:
        _keep_queue(port, link)
        notify(record)


def _keep_queue(port: u32, link: u32) -> None:
    words_of(port)[Port.GUARD_QUEUE] = 0 if link == HELD else link
