"""Lets a reader of a container's length wait until the additions that it has counted are complete.

An addition takes its place with one atomic add and fills it afterwards, so the length can run ahead of the items.
Only a program in which one task may read the length while another adds has any of this code.

Invariants:
- A writer counts itself in one of two counters before anything of its addition can be seen, and takes itself out when
  the addition is complete. It runs none of the user's code in between, and never waits for a reader or a writer.
- So once a reader has seen each counter at 0, all additions that it had seen a sign of are complete.
- A reader sends new writers to the other counter, so that a steady stream of them cannot keep it waiting.
- A reader that has to wait is suspended. If that lasts, it ends the dispatch, because Vulkan may not run the writer's
  worker until the others have left.
"""

from vkasync.frontend.intrinsics import acquire, atomic_add_release, release
from vkasync.ir.machine import cpu
from vkasync.lang.functions import atomic_add, atomic_load, atomic_store
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.containers.layout import Access, Header
from vkasync.shaders.heap import words_of
from vkasync.shaders.state import lane

_LOOKS_IN_A_DISPATCH = 256


def begin(c: Access) -> u32:
    """Gives what `end` takes."""
    phase = u32(0)
    if c.watched:
        header = words_of(c.handle)
        phase = atomic_load(header, Header.PHASE)
        atomic_add(header, Header.WRITERS + phase, 1)
        release()  # pairs with the first acquire in `outwait`, through the length or a link of the trie
    return phase


def end(c: Access, phase: u32) -> None:
    if c.watched:  # pairs with the last acquires in `outwait` and `_keep_looking`
        atomic_add_release(words_of(c.handle), Header.WRITERS + phase, ~u32(0))


async def outwait(handle: u32) -> None:
    header = words_of(handle)
    acquire()
    if atomic_load(header, Header.WRITERS) | atomic_load(header, Header.OTHER_WRITERS) != 0:
        await _keep_looking(handle)
    acquire()


@task
async def _keep_looking(handle: u32) -> None:
    unseen, looks = u32(0b11), u32(0)  # a bit for each counter that has not been seen at 0
    while True:
        header = words_of(handle)
        busy = u32(atomic_load(header, Header.WRITERS) != 0)
        busy |= u32(atomic_load(header, Header.OTHER_WRITERS) != 0) << 1
        acquire()  # in the same step as the loads, since the task may go on in another lane
        unseen &= busy
        if unseen == 0:
            return
        if busy != 0b11:
            # This orders nothing, as either counter is right for a writer.
            atomic_store(header, Header.PHASE, busy & 1)
        looks = pause(looks)


def pause(looks: u32) -> u32:
    """Suspends the task at the end of this round of its loop. Takes and gives how often it has done so."""
    cpu.fuel = 0
    lane.stopping |= looks % _LOOKS_IN_A_DISPATCH == _LOOKS_IN_A_DISPATCH - 1
    return looks + 1
