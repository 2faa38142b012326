"""Putting a task to sleep, waking it, and starting a new one.

Invariants:
- A record's BED starts at 0, and exactly two add to it: the scheduler adds the task's handle once the task is
  in the heap, and one waker adds NOTIFIED. Whoever comes second makes the task ready. So a wake-up that comes
  early is not lost, and the task never runs twice.
- A task that dozes holds a port's guard, and has no other waker. The scheduler writes BED and then leaves the
  record in that guard (see `guard`); if others have queued for it meanwhile, the task is ready again, unclaimed.
  A nap (see `napping`) dozes too, without ever holding the guard.
- Tasks become ready through their lane's outbox, which the scheduler empties into `turns` after every round.
"""

from vkasync.frontend.intrinsics import Registers, acquire, atomic_add_release, atomic_cas_release
from vkasync.lang.functions import yield_now
from vkasync.lang.types import u32
from vkasync.passes.machine import cpu
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import Head
from vkasync.shaders.state import TUNING, lane, worker
from vkasync.shaders.sync.layout import DOZING, HELD, Node, Port, Record

_NOTIFIED = 1 << 31


class Outbox(Registers):
    """Linked through `Head.OLDER`."""

    first: u32
    last: u32
    length: u32
    napper_fuel: int  # if the last is a napper, what waking it took from the lane's fuel; else -1


outbox = Outbox("outbox")


def make_ready(task: u32, is_napper: bool = False) -> None:
    if outbox.length == 0:
        outbox.first = task
    else:
        words_of(outbox.last)[Head.OLDER] = task
    outbox.last = task
    outbox.length += 1
    taken = max(cpu.fuel - TUNING.fuel_after_waking, 0)
    cpu.fuel -= taken
    outbox.napper_fuel = taken if is_napper else -1


async def park(record: u32) -> None:
    lane.bed = record
    await yield_now()


async def park_visibly(record: u32, dozes: bool = False) -> None:
    """As `park`, for a wait that a deadlock report should list."""
    words_of(record)[Record.MARK] = record ^ worker.nonce
    await park(record | DOZING if dozes else record)
    words_of(record)[Record.MARK] = 0


def lie_down(task: u32) -> u32:
    """For the scheduler, when a task has parked. Gives it back if it has been notified already, or else 0."""
    bed, lane.bed = lane.bed, 0
    record = bed & ~u32(DOZING)
    if bed != record:
        port = words_of(record + 1)[Node.PORT]
        words_of(record)[Record.BED] = task
        # Pairs with the acquire of whoever takes the guard next, after which the port may be freed.
        return 0 if atomic_cas_release(words_of(port), Port.GUARD, HELD, bed) == HELD else task
    if atomic_add_release(words_of(record), Record.BED, task) == 0:
        return 0
    acquire()  # pairs with the release in `notify`
    return task


def notify(record: u32) -> None:
    task: u32 = atomic_add_release(words_of(record), Record.BED, _NOTIFIED)
    if task != 0:
        acquire()  # pairs with the release in `lie_down`
        make_ready(task)
