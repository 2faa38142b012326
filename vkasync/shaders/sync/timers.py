"""`va.sleep`. A sleeping task holds no lane. It yields, and looks at the time whenever its turn comes.

Where timeouts may have to interrupt clean-up code, the TIMER of a timeout's scope goes from RUNNING to EXPIRED, and to
NOTICED once a cancellation has led to clean-up code. That code's scope is IN_CLEAN_UP. It has an OUTER, but does not
watch it.
"""

from vkasync.frontend.intrinsics import clock
from vkasync.ir.tasks import CANCELLED
from vkasync.lang.functions import atomic_cas, atomic_load, atomic_max, yield_now
from vkasync.lang.task import task
from vkasync.lang.types import Const, u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import DISPATCH, HOST_MICROSECONDS, Area
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import area
from vkasync.shaders.sync.layout import OUTER, TIMER
from vkasync.shaders.sync.ports import has_fired

TICKS_PER_SECOND = OPTIONS.ticks_per_second  # of the device's clock, if that is known exactly
_COARSEST_TICK = 2e-6  # seconds
_LONGEST_INTERVAL = 1 << 30  # in ticks, well inside what a difference of two readings can tell
RUNNING, EXPIRED, NOTICED, IN_CLEAN_UP = 1, 2, 3, 4


def _now() -> u32:
    return area(Area.CONTROL)[HOST_MICROSECONDS] if TICKS_PER_SECOND is None else clock()


@task
async def sleep(seconds: float, scope: u32, in_scope: Const[bool]) -> u32:
    """Gives 0 or CANCELLED."""
    ticks = (seconds * 1.001 + _COARSEST_TICK) * (1e6 if TICKS_PER_SECOND is None else TICKS_PER_SECOND)
    dispatch, start, running = area(Area.CONTROL)[DISPATCH], _now(), TICKS_PER_SECOND is not None
    while True:
        await yield_now()
        if in_scope and has_fired(scope):
            return CANCELLED
        if not seconds > 0:
            return 0
        now = _now()
        if not running:  # the host's time is from before this dispatch, so the sleep counts from the next
            start, running = now, area(Area.CONTROL)[DISPATCH] != dispatch
        elapsed = float(int(now - start))  # negative if another workgroup's clock is a little behind
        if elapsed > ticks:
            return 0
        if abs(elapsed) >= _LONGEST_INTERVAL:
            ticks, start = ticks - max(elapsed, 0.0), now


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
