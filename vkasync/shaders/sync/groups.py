"""Task groups, handles and cancel scopes.

Invariants:
- A scope is a signal that watches the scope around it, so closing one closes all within it before it returns.
  Every wait in a scope watches that scope too.
- A group's LIVE counts its block and its children. Whoever brings it to 0 is the last to touch the group.
- A handle has two owners, its task and the variable that holds it. The second to let go frees it.
"""

from typing import Any

from vkasync.frontend.intrinsics import acquire, atomic_add_release
from vkasync.lang.functions import atomic_add
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.heap import class_of, words_of
from vkasync.shaders.layout import DETACHED, GRANULE, HALF, HEAD, Head
from vkasync.shaders.sync import ports
from vkasync.shaders.sync.layout import (
    AFTER_SCOPE,
    GROUP_GRANULES,
    OWNERS,
    RESULT,
    SCOPE_NODE,
    STATUS,
    Kind,
    Record,
)
from vkasync.shaders.sync.parking import make_ready, notify, park_visibly
from vkasync.shaders.sync.waiting import set_case

_MINUS_ONE = 0xFFFFFFFF


async def enter_scope(scope: u32, outer: u32) -> None:
    set_case(scope, scope + SCOPE_NODE, Kind.SCOPE, outer, ())
    if await ports.watch(scope + SCOPE_NODE):
        await ports.close(scope, True)


async def leave_scope(scope: u32) -> None:
    await ports.withdraw(scope + SCOPE_NODE)


@task
async def new_group() -> u32:
    group = await ports.new_block(GROUP_GRANULES * GRANULE)
    ports.initialise(group, 0, 0, 0)
    words = words_of(group + AFTER_SCOPE)
    words[Record.TASK], words[Record.LIVE] = 0, 1
    return group


async def free_group(group: u32, cancels: bool) -> None:
    if cancels:
        await ports.prune(group)
    ports.free_block(group)


def admit(group: u32) -> bool:
    """Counts a new child, unless the group has ended. It orders nothing: the child's start does."""
    return atomic_add(words_of(group + AFTER_SCOPE), Record.LIVE, 1) != 0


def _is_last(group: u32) -> bool:
    last = atomic_add_release(words_of(group + AFTER_SCOPE), Record.LIVE, _MINUS_ONE) == 1
    if last:
        acquire()  # pairs with the same add in every other member
    return last


def depart(group: u32) -> None:
    if _is_last(group):
        notify(group + AFTER_SCOPE)


@task
async def await_children(group: u32, site: u32) -> None:
    if not _is_last(group):
        words_of(group + AFTER_SCOPE)[Record.SITE] = site
        await park_visibly(group + AFTER_SCOPE)


def task_words(argument_words: u32) -> u32:
    return HEAD + argument_words


def launch(block: u32, state: u32, arguments: Any) -> None:
    """Makes a ready task in a block of `task_words`."""
    words = words_of(block)
    words[Head.PARENT], words[Head.PLACE] = DETACHED, 0
    words[Head.STATE] = state | class_of(task_words(len(arguments))) + 1 << HALF
    words[Head.SHAPE] = len(arguments) << HALF
    for index, word in enumerate(arguments):
        words[HEAD + index] = word
    make_ready(block)


def handle_words(result_words: int) -> int:
    return AFTER_SCOPE * GRANULE + RESULT + result_words


@task
async def new_handle(words: u32) -> u32:
    handle = await ports.new_block(words)
    ports.initialise(handle, 0, 0, 0)
    ports.initialise(handle + AFTER_SCOPE, 0, 0, 0)
    words_of(handle + AFTER_SCOPE)[OWNERS] = 2
    return handle


def set_outcome(handle: u32, status: u32, result: Any) -> None:
    words = words_of(handle + AFTER_SCOPE)
    words[STATUS] = status
    for index, word in enumerate(result):
        words[RESULT + index] = word


def status_of(handle: u32) -> u32:
    return words_of(handle + AFTER_SCOPE)[STATUS]


def result_word(handle: u32, index: u32) -> u32:
    return words_of(handle + AFTER_SCOPE)[RESULT + index]


def is_done(handle: u32) -> bool:
    return ports.has_fired(handle + AFTER_SCOPE)


def was_cancelled(handle: u32) -> bool:
    return is_done(handle) and status_of(handle) != 0


async def announce(handle: u32) -> None:
    await ports.close(handle + AFTER_SCOPE, True)
    await let_go(handle)


@task
async def let_go(handle: u32) -> None:
    if atomic_add_release(words_of(handle + AFTER_SCOPE), OWNERS, _MINUS_ONE) == 1:
        acquire()  # pairs with the other owner's add
        await ports.prune(handle)
        await ports.prune(handle + AFTER_SCOPE)
        ports.free_block(handle)
