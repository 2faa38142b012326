"""Exclusive access to a port, with no waiting: a task that keeps finding the guard taken parks until its turn.

Invariants:
- GUARD is FREE, HELD, or the record of the newest task to queue, whose LINK leads to the one before.
- GUARD may instead be DOZING with a record. Then it is free, the port is open and empty, and that task is its one
  waiter, though in no list. Whoever replaces this value either wakes the task or puts it in the list.
- The holder takes all that have queued as one batch, keeps the rest of it in GUARD_QUEUE, and finishes a batch
  before it takes the next. So nobody starves.
- A task swaps itself into GUARD, and only then writes its LINK. A holder that gets there first does not wait:
  both add to LINK, and whoever comes second moves the queue on.
- The holder may suspend. Guards are taken in order of handles, or from a scope down to those within it.
"""

from vkasync._language import atomic_cas, atomic_exchange, atomic_load
from vkasync._task import task
from vkasync._types import u32
from vkasync.compiler.intrinsics import acquire, atomic_add_release, release
from vkasync.shaders.heap import allocate_local, release_local, words_of
from vkasync.shaders.layout import GRANULE
from vkasync.shaders.sync.layout import DOZING, FREE, HELD, Port, Record
from vkasync.shaders.sync.parking import notify, park
from vkasync.shaders.sync.wait_list import append

_TRIES = 4
_YOURS = 1 << 31


def try_lock(port: u32) -> bool:
    taken = atomic_cas(words_of(port), Port.GUARD, FREE, HELD) == FREE
    if taken:
        acquire()  # pairs with the release in `unlock`
    return taken


def take_dozer(port: u32, leaving: u32) -> u32:
    """Gives the record of the task that dozes on the port, or 0. If there is one, GUARD becomes `leaving`."""
    guard: u32 = atomic_load(words_of(port), Port.GUARD)
    if guard & DOZING == 0 or atomic_cas(words_of(port), Port.GUARD, guard, leaving) != guard:
        return 0
    acquire()  # pairs with the release in `lie_down`, which this swap passes on to the next holder
    return guard ^ DOZING


async def lock(port: u32) -> None:
    if not try_lock(port):
        await _queue_for(port)


async def unlock(port: u32) -> None:
    words = words_of(port)
    if words[Port.GUARD_QUEUE] == 0:
        release()  # pairs with the acquire in `try_lock`, or the second in `_queue_for`
        if atomic_cas(words, Port.GUARD, HELD, FREE) == HELD:
            return
    await _hand_over(port)


@task
async def _one_step() -> None:
    pass


async def try_for_a_while(port: u32) -> bool:
    """Parking costs far more than a few tries, and a holder in this subgroup is done by the next step."""
    for _ in range(_TRIES):
        if try_lock(port):
            return True
        await _one_step()
    return False


@task
async def _queue_for(port: u32) -> None:
    if (dozer := take_dozer(port, HELD)) != 0:
        append(port, dozer + 1)
        return
    if await try_for_a_while(port):
        return
    record = await allocate_local(GRANULE)
    words = words_of(record)
    words[Record.BED], words[Record.LINK] = 0, 0
    release()  # pairs with the acquire in `_hand_over`
    before: u32 = atomic_exchange(words_of(port), Port.GUARD, record)
    was_free = before == FREE or before & DOZING != 0
    if atomic_add_release(words, Record.LINK, HELD if was_free else before) == _YOURS:
        acquire()  # pairs with the same add in `_hand_over`
        _keep_queue(port, before)
    else:
        if was_free:  # it holds the guard but stands in the queue too, so it serves the queue
            acquire()  # pairs with the release in `unlock` or `lie_down`
            if before != FREE:
                append(port, (before ^ DOZING) + 1)
            await _hand_over(port)
        await park(record)
    release_local(record, GRANULE)


@task
async def _hand_over(port: u32) -> None:
    record: u32 = words_of(port)[Port.GUARD_QUEUE]
    if record == 0:
        record = atomic_exchange(words_of(port), Port.GUARD, HELD)
        acquire()  # pairs with the release of everyone in the batch
    link: u32 = atomic_add_release(words_of(record), Record.LINK, _YOURS)
    if link != 0:
        _keep_queue(port, link)
        notify(record)


def _keep_queue(port: u32, link: u32) -> None:
    words_of(port)[Port.GUARD_QUEUE] = 0 if link == HELD else link
