"""The heap blocks of containers.

Invariant: every block is marked for the collector before another task can see it. So a block that cannot be freed
safely, or not quickly, is simply dropped.
"""

from vkasync.frontend.intrinsics import atomic_cas_release
from vkasync.ir.machine import cpu
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.heap import (
    allocate,
    allocate_in_task,
    can_spare,
    clear_local,
    owner_table,
    release_block,
    words_of,
)
from vkasync.shaders.owners import USE_SHIFT, Use, mark
from vkasync.shaders.tenancy.layout import FLAGS

_TRIES = 4  # to allocate a spare block, between which the heap can grow


@task
async def take(words: u32, refers: bool) -> u32:
    """A block that may hold references starts out as zeros."""
    return take_inline(words, refers)


def take_inline(words: u32, refers: bool) -> u32:
    """For a place that only some of the lanes which add together come to.

    A call would put those lanes a step behind, and each step lasts until all the others have to add again.
    """
    block = allocate_in_task(words)
    mark(block, u32(Use.REFERRING) if refers else u32(Use.LEAF))
    clear_local(block, words if refers else 0)
    return block


def take_spare(size_class: u32) -> u32:
    """A block without references that only saves time, or 0 unless there is plenty of room."""
    block, tries = u32(0), u32(_TRIES) if can_spare(size_class) else u32(0)
    while tries != 0 and (block := allocate(size_class, False, in_task=True)) == 0:
        tries, cpu.fuel = tries - 1, 0  # suspends until the next round
    if block != 0:
        mark(block, u32(Use.LEAF))
    return block


def let_refer(block: u32) -> None:
    """For the one task that has just put the first reference in the block."""
    table, index = owner_table(block)
    table[index] = table[index] % (1 << USE_SHIFT) | u32(Use.REFERRING) << USE_SHIFT


def give_back(block: u32) -> None:
    table, index = owner_table(block)
    release_block(block, table[index] & FLAGS)


def publish(block: u32, slot: u32, expected: u32, new: u32, alone: bool) -> u32:
    """A compare-and-swap of a link. Gives what the slot held."""
    words = words_of(block)
    if not alone:
        # This pairs with the acquire of whoever follows the link.
        return atomic_cas_release(words, slot, expected, new)
    old = words[slot]
    words[slot] = new if old == expected else old
    return old
