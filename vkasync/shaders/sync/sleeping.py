"""`va.sleep`. A sleeping task holds no lane. It yields, and looks at the time whenever its turn comes.

Each yield and each cancelled sleep would then wait for a sweep of all the sleepers. So in a crowd, those with long to
go *doze*: one waits for the *bell* of another that is due no later, until a few are left to poll for a forest of them.

Invariants:
- A bell is a handle (see `groups`). Its dozer finishes it once it is due or cancelled. Each follower owns it too.
- A dozer follows only one that is among the worker's `pollers`. That one is not running and follows nobody, so its bell
  is still there, and no circle can form.
- Each poll wins at most one follower, so few wake when one dozer leaves.
"""

from vkasync.frontend.intrinsics import Registers, clock
from vkasync.ir.tasks import CANCELLED
from vkasync.lang.functions import atomic_add, yield_now
from vkasync.lang.task import task
from vkasync.lang.types import Const, u32
from vkasync.shaders.deque import pollers
from vkasync.shaders.heap import has_room_to_share, words_of
from vkasync.shaders.layout import DISPATCH, GRANULE, HOST_MICROSECONDS, Area, granules
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import WIDTH, area
from vkasync.shaders.sync import groups, waiting
from vkasync.shaders.sync.layout import AFTER_SCOPE, OWNERS, STATUS, Kind
from vkasync.shaders.sync.ports import has_fired

TICKS_PER_SECOND = OPTIONS.ticks_per_second  # of the device's clock, if that is known exactly
_COARSEST_TICK = 2e-6  # seconds
_LONGEST_INTERVAL = 1 << 30  # in ticks, well inside what a difference of two readings can tell
_CROWD = 4  # pollers for each lane
_WAKEFUL = 0.01  # seconds; a sleeper with less to go polls for itself, so that it is not late
_DUE = STATUS  # in a bell
_RECORD = granules(groups.handle_words(0))  # its dozer's wait follows a bell: a record and two nodes
BELL_WORDS = (_RECORD + 3) * GRANULE
_FOR_A_BELL = waiting.Uses(several=False, transfers=False, barrier=False, signals=True, scope=True)


class Leader(Registers):
    """The dozer that last polled on this lane."""

    bell: u32  # 0 once it has a follower
    place: u32  # it is among the pollers at least until they have gone past this number


leader = Leader("leader")


def _now() -> u32:
    return area(Area.CONTROL)[HOST_MICROSECONDS] if TICKS_PER_SECOND is None else clock()


@task
async def sleep(seconds: float, scope: u32, in_scope: Const[bool], may_doze: Const[bool]) -> u32:
    """Gives 0 or CANCELLED. It `may_doze` if tasks can wait for its scope."""
    rate = 1e6 if TICKS_PER_SECOND is None else TICKS_PER_SECOND
    ticks = (seconds * 1.001 + _COARSEST_TICK) * rate
    dispatch, start, running = area(Area.CONTROL)[DISPATCH], _now(), TICKS_PER_SECOND is not None
    now, left = start, 0.0
    while True:
        if may_doze and left > _WAKEFUL * rate and pollers.length() > _CROWD * WIDTH and has_room_to_share():
            # A round number within half of what is left, so that many are due together.
            grain = u32(1) << u32(min(left, _LONGEST_INTERVAL / 2)).bit_length() - 2
            await _doze((now | grain - 1) + 1, scope)
        else:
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
        left = ticks - elapsed if running else 0.0
        if abs(elapsed) >= _LONGEST_INTERVAL:
            ticks, start = ticks - max(elapsed, 0.0), now


@task
async def _doze(due: u32, scope: u32) -> None:
    bell = await groups.new_handle(BELL_WORDS)
    words_of(bell + AFTER_SCOPE)[OWNERS], words_of(bell + AFTER_SCOPE)[_DUE] = 1, due
    while int(due - _now()) > 0 and not has_fired(scope):
        other = leader.bell if int(leader.place - pollers.head) >= 0 else 0
        if other != 0 and int(due - words_of(other + AFTER_SCOPE)[_DUE]) >= 0:
            leader.bell = 0
            # It orders nothing. The queue hands this to the other dozer before that can release its bell.
            atomic_add(words_of(other + AFTER_SCOPE), OWNERS, 1)
            record, case = bell + _RECORD, waiting.Operation(other + AFTER_SCOPE, u32(Kind.WATCH))
            waiting.set_case(record, record + 1, case.kind, case.port, ())
            await waiting.wait(record, case, 0, 1, 1, scope, _FOR_A_BELL)
            await groups.release_handle(other)
        else:
            leader.bell, leader.place = bell, pollers.tail
            await yield_now()
    await groups.finish_handle(bell)
