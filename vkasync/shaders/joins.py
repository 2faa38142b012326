"""Results that reach a task in the heap, and tasks that come from the heap to a lane.

Invariants:
- Each child writes its own words of its parent, and then counts `PENDING` down. Whoever reaches zero owns the
  parent and continues it; nobody waits.
- An only child needs no atomic: whatever handed it to this lane also handed over its parent.
"""

from vkasync.frontend.intrinsics import acquire, atomic_add_release, may_differ
from vkasync.ir.machine import IDLE, RETURNING, SIZE_SHIFT, STATE_MASK, cpu
from vkasync.lang.types import u32
from vkasync.shaders import gathering
from vkasync.shaders.heap import free, words_of
from vkasync.shaders.layout import (
    CONTENDED,
    DETACHED,
    GATHERS,
    HALF,
    HAS_TOTAL,
    HEAD,
    LOW_HALF,
    PENDING,
    WHOLE,
    Head,
)
from vkasync.shaders.state import DEALS, WAITS, copy_words, lane, set_stack_word, stack_word
from vkasync.shaders.tenancy.outbox import post_result


def deliver_result() -> None:
    """For a lane that is `RETURNING`. Leaves it idle, perhaps with the parent incoming."""
    parent, place = lane.parent, lane.place
    if parent == 0:
        post_result(place >> HALF)
        cpu.state, lane.parking = IDLE, False
        return
    words, has_total = words_of(parent), False
    for word in range((place & ~u32(CONTENDED)) >> HALF):
        words[(place & LOW_HALF) + word] = value = stack_word(cpu.top + word)
        has_total |= may_differ(value, u32(0))  # a child that has failed, for one, leaves words undefined
    cpu.state, lane.parking = IDLE, False
    if WAITS and parent == DETACHED:
        return
    if place & CONTENDED:
        change = u32(HAS_TOTAL - 1) if gathering.MOST_WORDS != 0 and has_total else u32(0xFFFFFFFF)
        pending = atomic_add_release(words, PENDING, change) + change
        if pending & LOW_HALF == 0:
            acquire()  # pairs with that release in every other child
            lane.incoming, gathering.spare.is_blank = parent, gathering.MOST_WORDS != 0 and pending == 0
    else:
        lane.incoming = parent


def load_incoming() -> None:
    task = lane.incoming
    words = words_of(task)
    state, shape = words[Head.STATE], words[Head.SHAPE]
    lane.parent, lane.place = words[Head.PARENT], words[Head.PLACE]
    size, whole = shape & GATHERS - 1, shape & WHOLE != 0
    skipped = 0 if whole else min(size, 1)
    copy_words(
        size - skipped + (shape >> HALF),
        lambda word: words[HEAD + word],
        lambda word, value: set_stack_word(skipped + word, value),
    )
    cpu.state, cpu.caller = state & LOW_HALF, RETURNING
    if size != 0:
        first = stack_word(0) if whole else size << SIZE_SHIFT | cpu.state
        cpu.caller = first & STATE_MASK
        set_stack_word(0, first ^ cpu.caller | RETURNING)
    lane.bottom, cpu.top, lane.incoming = 0, size, 0
    block, size_class = task if state >> HALF != 0 else 0, (state >> HALF) - 1
    if DEALS and shape & GATHERS != 0:
        block, size_class = gathering.keep_block(block, size_class)
    gathering.spare.is_blank = False
    if block != 0:
        free(block, size_class)
