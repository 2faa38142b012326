"""Task groups and handles. Each starts with a cancel scope (see `scopes`).

Invariants:
- A group's LIVE counts its block and its children. Whoever brings it to 0 swaps it for _ENDED, and is then the last
  member to touch the group. A late spawn that finds 0 adds one more for that member, whose swap fails and who leaves
  again. So the group is still there when the swap comes.
- The first task that fails leaves its status in FAILURE. Each closes the scope in TO_CANCEL before it leaves, so
  that scope is still there.
- A handle has two owners, its task and the variable that holds it. The second to release it frees it.
"""

from typing import Any

from vkasync.frontend.intrinsics import acquire, atomic_add_release, atomic_cas_release
from vkasync.ir.tasks import CANCELLED
from vkasync.lang.functions import atomic_add, atomic_cas, atomic_load
from vkasync.lang.task import task
from vkasync.lang.types import Const, u32
from vkasync.shaders.heap import class_of, words_of
from vkasync.shaders.layout import DETACHED, GRANULE, HALF, HEAD, Head
from vkasync.shaders.sync import ports, scopes
from vkasync.shaders.sync.layout import (
    AFTER_SCOPE,
    GROUP_GRANULES,
    OWNERS,
    RESULT,
    STATUS,
    Record,
)
from vkasync.shaders.sync.parking import make_ready, notify, park_visibly

_MINUS_ONE = 0xFFFFFFFF
_ENDED = 1 << 31


@task
async def new_group() -> u32:
    group = await ports.new_block(GROUP_GRANULES * GRANULE)
    ports.initialise(group, 0, 0, 0)
    words = words_of(group + AFTER_SCOPE)
    words[Record.TASK], words[Record.LIVE] = 0, 1
    words[Record.FAILURE], words[Record.TO_CANCEL] = 0, group
    return group


async def attach(group: u32, scope: u32, is_its_blocks: bool, is_shielded: bool) -> None:
    """Puts the group within a scope. If that is its own block's, a task that fails cancels the block too."""
    if is_its_blocks:
        words_of(group + AFTER_SCOPE)[Record.TO_CANCEL] = scope
    if not is_shielded:
        await scopes.enter(group, scope)


async def fail(group: u32, status: u32) -> None:
    words = words_of(group + AFTER_SCOPE)
    atomic_cas(words, Record.FAILURE, 0, status)  # the release in `_is_last` orders it
    scopes.note_failure(words[Record.TO_CANCEL])
    await ports.close(words[Record.TO_CANCEL], True)


def add_child(group: u32) -> bool:
    """Counts a new child, unless the group has ended. It orders nothing: the child's start does."""
    while (before := atomic_add(words_of(group + AFTER_SCOPE), Record.LIVE, 1)) == 0:
        pass
    return before < _ENDED


def _is_last(group: u32) -> bool:
    words = words_of(group + AFTER_SCOPE)
    while atomic_add_release(words, Record.LIVE, _MINUS_ONE) == 1:
        if atomic_cas_release(words, Record.LIVE, 0, _ENDED) == 0:
            acquire()  # pairs with the add in every other member
            return True
    return False


def leave(group: u32) -> None:
    if _is_last(group):
        notify(group + AFTER_SCOPE)


@task
async def end(group: u32, site: u32, cancel: bool, may_cancel: Const[bool], is_attached: Const[bool]) -> u32:
    """Waits for the group's tasks, and gives FAILURE."""
    if may_cancel and cancel:
        await ports.close(group, True)
    if not _is_last(group):
        words_of(group + AFTER_SCOPE)[Record.SITE] = site
        await park_visibly(group + AFTER_SCOPE)
    if is_attached:
        await scopes.leave(group)
    return atomic_load(words_of(group + AFTER_SCOPE), Record.FAILURE) if may_cancel else 0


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
    return is_done(handle) and status_of(handle) == CANCELLED


async def finish_handle(handle: u32) -> None:
    await ports.close(handle + AFTER_SCOPE, True)
    await release_handle(handle)


@task
async def release_handle(handle: u32) -> None:
    if atomic_add_release(words_of(handle + AFTER_SCOPE), OWNERS, _MINUS_ONE) == 1:
        acquire()  # pairs with the other owner's add
        await ports.prune(handle)
        await ports.prune(handle + AFTER_SCOPE)
        ports.free_block(handle)
