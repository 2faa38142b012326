"""Parking a task until another wakes it, and making tasks ready.

Invariants:
- A record's TASK word starts at 0, and exactly two add to it: the scheduler adds the task's handle once the task is
  in the heap, and one waker adds NOTIFIED. Whoever comes second makes the task ready. So a wake-up that comes
  early is not lost, and the task never runs twice.
- A lone receiver parks while it holds its port's guard, so nobody can wake it early. The scheduler writes TASK and
  then leaves the record in the guard's word (see `guard`). If other tasks have queued for the guard meanwhile, the
  receiver is made ready again with its wait undecided. `direct_handoff` parks one without ever taking the guard.
- A task becomes ready by joining its lane's `woken` list, which the scheduler empties into its queues after each round.
"""

from vkasync.frontend.intrinsics import Registers, acquire, atomic_add_release, atomic_cas_release
from vkasync.ir.machine import cpu
from vkasync.lang.functions import yield_now
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import Head
from vkasync.shaders.state import TUNING, lane, worker
from vkasync.shaders.sync.layout import HELD, LONE_RECEIVER, Node, Port, Record

NOTIFIED = 1 << 31


class WokenTasks(Registers):
    """Linked through `Head.OLDER`."""

    first: u32
    last: u32
    length: u32
    direct_fuel: int  # the fuel that waking the last one took, if `direct_handoff` parked it; otherwise -1


woken = WokenTasks("woken")


def make_ready(task: u32, is_direct: bool = False) -> None:
    if woken.length == 0:
        woken.first = task
    else:
        words_of(woken.last)[Head.OLDER] = task
    woken.last = task
    woken.length += 1
    # The round ends soon, so that the task does not wait long for a lane.
    taken = max(cpu.fuel - TUNING.fuel_after_waking, 0)
    cpu.fuel -= taken
    woken.direct_fuel = taken if is_direct else -1


async def park(record: u32) -> None:
    lane.wait_record = record
    await yield_now()


async def park_visibly(record: u32, is_lone: bool = False) -> None:
    """As `park`, for a wait that a deadlock report should list."""
    words_of(record)[Record.MARK] = record ^ worker.nonce
    await park(record | LONE_RECEIVER if is_lone else record)
    words_of(record)[Record.MARK] = 0


def commit_park(task: u32) -> u32:
    """For the scheduler, when a task has parked. Gives it back if it has been notified already, or else 0."""
    tagged, lane.wait_record = lane.wait_record, 0
    record = tagged & ~u32(LONE_RECEIVER)
    if tagged != record:
        port = words_of(record + 1)[Node.PORT]
        words_of(record)[Record.TASK] = task
        # Pairs with the acquire of whoever takes the guard next, after which the port may be freed.
        return 0 if atomic_cas_release(words_of(port), Port.GUARD, HELD, tagged) == HELD else task
    if atomic_add_release(words_of(record), Record.TASK, task) == 0:
        return 0
    acquire()  # pairs with the release in `notify`
    return task


def notify(record: u32) -> None:
    task: u32 = atomic_add_release(words_of(record), Record.TASK, NOTIFIED)
    if task != 0:
        acquire()  # pairs with the release in `commit_park`
        make_ready(task)
