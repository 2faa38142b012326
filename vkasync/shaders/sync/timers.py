"""How timeouts interrupt clean-up code.

The TIMER of a timeout's scope goes from RUNNING to EXPIRED, and to NOTICED once a cancellation has led to clean-up
code. That code's scope is IN_CLEAN_UP. It has an OUTER, but does not watch it.
"""

from vkasync.lang.functions import atomic_cas, atomic_load, atomic_max, yield_now
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.sync.layout import OUTER, TIMER
from vkasync.shaders.sync.ports import has_fired

RUNNING, EXPIRED, NOTICED, IN_CLEAN_UP = 1, 2, 3, 4


def advance(scope: u32, stage: u32) -> None:
    atomic_max(words_of(scope), TIMER, stage)  # closing the scope orders it


def notice(scope: u32) -> None:
    while scope != 0:
        atomic_cas(words_of(scope), TIMER, EXPIRED, NOTICED)
        scope = words_of(scope)[OUTER]


def count_around(scope: u32, stage: u32, counts: bool = True) -> u32:
    """Of the timeouts that have reached that stage. Unless it `counts` at once, only those around clean-up code."""
    count = u32(0)
    while scope != 0:
        timer = atomic_load(words_of(scope), TIMER)
        counts |= timer == IN_CLEAN_UP
        count += u32(counts & (timer % IN_CLEAN_UP >= stage))
        scope = words_of(scope)[OUTER]
    return count


def place_within(scope: u32, outer: u32) -> None:
    words_of(scope)[OUTER] = outer
    advance(scope, u32(IN_CLEAN_UP))


@task
async def another_expires(scope: u32, noticed: u32, group: u32) -> bool:
    """Gives False once the group is cancelled, or no timeout is left, so that a deadlock can be reported."""
    while (expired := count_around(scope, EXPIRED)) <= noticed:
        if has_fired(group) or expired == count_around(scope, RUNNING):
            return False
        await yield_now()
    return True
