"""Cancel scopes. A task that runs in one is cancelled when the scope is closed.

Invariants:
- A scope is a signal that watches the scope around it, so closing one closes all within it before it returns.
  Every wait in a scope watches that scope too. A scope outlives those within it.
- Recursion on many lanes opens scopes faster than a few can close them. So while `CLOSING` is set, a task that opens
  one looks for a closed scope around it, and helps to close the next within that. Closing still goes from outside in.
- In a program where nothing watches a scope (`watched` is false), it is only a flag that tasks poll.
- The first task's scope is followed by a `Record`. Between dispatches the host finds it through the heap's table
  of owners, and sets BY_HOST in its CLAIM if that is still 0. Then it wakes the task that parks on the record or,
  if the scope is only a flag, closes it. See `executor.cancellation`.
"""

from vkasync.frontend.intrinsics import release
from vkasync.ir.tasks import CANCELLED
from vkasync.ir.urgency import Urgency
from vkasync.lang.functions import atomic_cas, atomic_load, atomic_max, atomic_or, atomic_store
from vkasync.lang.task import task
from vkasync.lang.types import Const, u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import CLOSING, GRANULE, Area
from vkasync.shaders.owners import Use, mark
from vkasync.shaders.state import area
from vkasync.shaders.sync import ports
from vkasync.shaders.sync.layout import AFTER_SCOPE, OUTER, SCOPE_NODE, TIMER, URGENCY, Kind, Port, Record
from vkasync.shaders.sync.parking import notify, park
from vkasync.shaders.sync.timers import IN_CLEAN_UP
from vkasync.shaders.sync.waiting import set_case

WORDS = (AFTER_SCOPE + 1) * GRANULE
_FARTHEST_LOOK = 256  # scopes
BY_HOST, ENDED = 1, 2  # in the first scope's CLAIM


async def enter(scope: u32, outer: u32) -> None:
    words_of(scope)[OUTER] = outer
    set_case(scope, scope + SCOPE_NODE, Kind.SCOPE, outer, ())
    if await ports.watch(scope + SCOPE_NODE):
        await ports.close(scope, True)
    while (overdue := _overdue_around(scope)) != 0:
        await ports.close(overdue, True, may_give_up=True)  # or all lanes would queue for the outermost


def _overdue_around(scope: u32) -> u32:
    """That scope or one around it, if it is still open within a closed one. Otherwise 0."""
    if atomic_load(area(Area.CONTROL), CLOSING) == 0 or ports.is_closed(scope):
        return 0
    for _ in range(_FARTHEST_LOOK):
        outer: u32 = words_of(scope)[OUTER]
        if outer == 0 or atomic_load(words_of(scope), TIMER) == IN_CLEAN_UP:
            break
        if ports.has_fired(outer):
            return scope
        scope = outer
    atomic_store(area(Area.CONTROL), CLOSING, 0)  # whoever is still closing sets it again
    return 0


async def leave(scope: u32) -> None:
    await ports.withdraw(scope + SCOPE_NODE)


async def create() -> u32:
    scope = await ports.new_block(WORDS)
    ports.initialise(scope, 0, 0, 0)
    return scope


async def free(scope: u32, watched: bool) -> None:
    if watched:
        await ports.prune(scope)
    ports.free_block(scope)


@task
async def open_watched(outer: u32, is_nested: Const[bool]) -> u32:
    scope = await create()
    if is_nested:
        await enter(scope, outer)
    return scope


@task
async def close_watched(scope: u32, is_nested: Const[bool]) -> None:
    if is_nested:
        await leave(scope)
    await free(scope, True)


def note_failure(scope: u32) -> None:
    """Before the scope is closed, whose release orders it."""
    atomic_max(words_of(scope), URGENCY, Urgency.FAILURE)


async def cancel_for(status: u32, scope: u32, watched: bool) -> None:
    """Cancels the scope, if there is one, because a task in it is ending with that status."""
    if (scope == 0) | (status == CANCELLED):
        return
    note_failure(scope)
    if watched:
        await ports.close(scope, True)
    else:
        release()  # pairs with the acquire in `ports.has_fired`
        atomic_or(words_of(scope), Port.CLOSED, 1)


async def open_first(watched: bool) -> u32:
    scope = await create()
    record = words_of(scope + AFTER_SCOPE)
    record[Record.TASK], record[Record.LINK] = 0, u32(watched)
    atomic_store(record, Record.CLAIM, 0)
    mark(scope, Use.FIRST_SCOPE)
    return scope


async def watch_host(scope: u32) -> None:
    await park(scope + AFTER_SCOPE)
    if atomic_load(words_of(scope + AFTER_SCOPE), Record.CLAIM) == BY_HOST:
        await ports.close(scope, True)


def stop_watching_host(scope: u32) -> None:
    if atomic_cas(words_of(scope + AFTER_SCOPE), Record.CLAIM, 0, ENDED) == 0:
        notify(scope + AFTER_SCOPE)


def is_cancelled(scope: u32, least: u32) -> bool:
    """Whether it has been, with at least that urgency."""
    return ports.has_fired(scope) and (least == 0 or _is_urgent(scope, least))


def _is_urgent(scope: u32, least: u32) -> bool:
    """A scope is closed only once, so a later and more urgent reason shows only in the outer scope that has it."""
    while scope != 0 and atomic_load(words_of(scope), URGENCY) < least:
        scope = words_of(scope)[OUTER]
    return scope != 0
