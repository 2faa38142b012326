"""Making, closing and freeing ports, and waiting for signals.

Invariants:
- A crowded or busy signal grows branches, which are signals too, and waiters pick one without taking the guard
  above it. So a million tasks park, and are woken, in parallel. Branches last as long as their root.
- A waiter tests the CLOSED of the port that it joins, under that port's guard. Closing either visits the branches
  or seals BRANCHES so that none can grow. So it misses no waiter.
- Closing and reopening hold each guard while they visit its branches. The root closes first and reopens last,
  so whoever sees it open will wait.

Branches are visited by joins. A range would bring the scheduler's code for ranges into every program that cancels.
"""

from vkasync.frontend.intrinsics import acquire, release
from vkasync.lang.functions import atomic_cas, atomic_load, atomic_or, atomic_store, each, join
from vkasync.lang.task import task
from vkasync.lang.types import Const, u32
from vkasync.shaders.heap import allocate_local, class_of, release_block, words_of
from vkasync.shaders.layout import CLOSING, GRANULE, Area
from vkasync.shaders.owners import Use, mark
from vkasync.shaders.state import area, lane, next_random
from vkasync.shaders.sync import wait_list
from vkasync.shaders.sync.guard import lock, unlock
from vkasync.shaders.sync.layout import EMPTY, FREE, SIGNAL_GRANULES, WAS_CLOSED, Kind, Node, Port
from vkasync.shaders.sync.parking import notify

_FAN_OUT = 8
_CROWD = 8
_DEEPEST = 5
_SEALED = 1  # in BRANCHES; no block has this handle
BRANCH_WORDS = _FAN_OUT * SIGNAL_GRANULES * GRANULE


def initialise(port: u32, capacity: u32, count: u32, item_words: u32) -> None:
    words = words_of(port)
    for field in range(u32(Port.CAPACITY)):
        words[field] = count if field == Port.COUNT else 0
    words[Port.GUARD] = u32(EMPTY) if count == 0 else FREE
    words[Port.CAPACITY], words[Port.ITEM_WORDS] = capacity, item_words


async def new_block(words: u32) -> u32:
    block = await allocate_local(words)
    words_of(block)[Port.SIZE_CLASS] = class_of(words)
    return block


def free_block(block: u32) -> None:
    release_block(block, words_of(block)[Port.SIZE_CLASS])


@task
async def create(granules: u32, capacity: u32, count: u32, item_words: u32) -> u32:
    port = await new_block(granules * GRANULE)
    initialise(port, capacity, count, item_words)
    return port


@task
async def _initialise(port: u32, capacity: u32, count: u32, item_words: u32) -> None:
    initialise(port, capacity, count, item_words)


@task
async def create_many(ports: u32, granules: u32, capacity: u32, count: u32, item_words: u32) -> u32:
    first = await new_block(max(ports * granules, SIGNAL_GRANULES) * GRANULE)
    await each(_initialise(first + index * granules, capacity, count, item_words) for index in range(ports))
    return first


def is_closed(port: u32) -> bool:
    return atomic_load(words_of(port), Port.CLOSED) != 0


def has_fired(signal: u32) -> bool:
    fired = is_closed(signal)
    if fired:
        acquire()  # pairs with the release in `close`
    return fired


def is_set(signal: u32) -> bool:
    """As `has_fired`, for a signal that can be reopened: whoever sees it open must see its branches open."""
    fired = is_closed(signal)
    acquire()  # pairs with the releases in `close` and `reopen`
    return fired


def _branches(port: u32) -> u32:
    return atomic_load(words_of(port), Port.BRANCHES)


@task
async def close(port: u32, is_signal: Const[bool], may_give_up: bool = False) -> None:
    """On return, every waiter has been claimed, and every scope within has been closed.

    If it `may_give_up`, it does nothing while another task holds the guard.
    """
    if not await lock(port, may_give_up):
        return
    release()  # pairs with the acquire in `has_fired`
    if atomic_or(words_of(port), Port.CLOSED, 1) == 0:
        while (node := words_of(port)[Port.RECEIVERS] or words_of(port)[Port.SENDERS]) != 0:
            wait_list.remove(port, node)
            if is_signal and words_of(node)[Node.KIND] == Kind.SCOPE:
                if atomic_load(area(Area.CONTROL), CLOSING) == 0:
                    atomic_store(area(Area.CONTROL), CLOSING, 1)  # a hint for `scopes`, which orders nothing
                await close(wait_list.owner_of(node), True)
            elif wait_list.claim(node, WAS_CLOSED):
                notify(wait_list.owner_of(node))
        if is_signal:
            release()  # pairs with the acquire in `watch`; the task may have changed lanes since the last
            if (branches := atomic_cas(words_of(port), Port.BRANCHES, 0, _SEALED)) != 0:
                acquire()  # pairs with the release in `_grow`
                await _close_branches(branches)
    await unlock(port)


@task
async def _close_branches(first: u32) -> None:
    """One join of all _FAN_OUT, so that they can start in the same round."""
    await join(
        close(first, True),
        close(first + SIGNAL_GRANULES, True),
        close(first + 2 * SIGNAL_GRANULES, True),
        close(first + 3 * SIGNAL_GRANULES, True),
        close(first + 4 * SIGNAL_GRANULES, True),
        close(first + 5 * SIGNAL_GRANULES, True),
        close(first + 6 * SIGNAL_GRANULES, True),
        close(first + 7 * SIGNAL_GRANULES, True),
    )


@task
async def _visit(first: u32, count: u32, reopens: Const[bool]) -> None:
    """Reopens or else prunes each of `count` adjacent signals."""
    half = count // 2
    if half != 0:
        second = first + half * SIGNAL_GRANULES
        await join(_visit(first, half, reopens), _visit(second, count - half, reopens))
    elif count != 0:
        await (reopen(first) if reopens else prune(first))


@task
async def reopen(signal: u32) -> None:
    await lock(signal)
    if _branches(signal) == _SEALED:
        atomic_store(words_of(signal), Port.BRANCHES, 0)
    elif is_closed(signal):
        await _visit(_branches(signal), _FAN_OUT, reopens=True)
    release()  # pairs with the acquire in `is_set`
    atomic_store(words_of(signal), Port.CLOSED, 0)
    await unlock(signal)


async def prune(signal: u32) -> None:
    """Frees the branches of a signal that nobody can reach any more."""
    if (branches := _branches(signal)) > _SEALED:
        await _free_signals(branches, _FAN_OUT)


@task
async def _free_signals(first: u32, count: u32) -> None:
    await _visit(first, count, reopens=False)
    free_block(first)


async def free_signals(first: u32, count: u32) -> None:
    if count == 1 and _branches(first) <= _SEALED:
        free_block(first)
    else:
        await _free_signals(first, count)


@task
async def watch(node: u32) -> bool:
    """Puts the node on its signal, or on a branch of it. Says whether that had fired instead."""
    port: u32 = words_of(node)[Node.PORT]
    depth = 0
    while True:
        branches = _branches(port)
        if branches == 0:
            if await lock(port, may_give_up=depth != _DEEPEST):
                fired = is_closed(port)
                stays = (not fired) & ((depth == _DEEPEST) | (words_of(port)[Port.WAITING] < _CROWD))
                if stays:
                    words_of(node)[Node.PORT] = port
                    wait_list.append(port, node)
                await unlock(port)
                if fired or stays:
                    return fired
            branches = _branches(port) or await _grow(port)
        acquire()  # pairs with the release in `_grow` or, if it is sealed, in `close`
        if branches == _SEALED:
            return True
        lane.random = next_random(lane.random)
        port = branches + (lane.random >> 16) % _FAN_OUT * SIGNAL_GRANULES
        depth += 1


@task
async def _grow(port: u32) -> u32:
    """Gives what BRANCHES then holds, which may be another task's doing."""
    branches = await new_block(BRANCH_WORDS)
    mark(branches, Use.REFERRING)  # nobody prunes a signal that has escaped
    for branch in range(u32(_FAN_OUT)):
        initialise(branches + branch * SIGNAL_GRANULES, 0, 0, 0)
    release()  # pairs with the acquires in `watch` and `close`
    earlier: u32 = atomic_cas(words_of(port), Port.BRANCHES, 0, branches)
    if earlier == 0:
        return branches
    free_block(branches)
    return earlier


@task
async def withdraw(node: u32) -> None:
    port: u32 = words_of(node)[Node.PORT]
    await lock(port)
    if words_of(node)[Node.NEXT] != 0:
        wait_list.remove(port, node)
    await unlock(port)
