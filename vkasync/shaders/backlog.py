"""In which order a worker starts its spawned tasks. All lanes call these together.

They start oldest first, which worklist algorithms need. A search that spawns its children would fill the memory that
way. So while the backlog is large and growing the worker *descends*: the newest start first, until the backlog is small
again or a task blocks, since what that waits for may be among the old ones. A task that awaits its own group is more
often part of the search, so that counts only now and then: more seldom if the backlog has grown since the last time,
and else more often.
"""

from vkasync.frontend.intrinsics import Registers, any_lane
from vkasync.ir.machine import YIELDING, cpu
from vkasync.lang.types import u32
from vkasync.shaders.deque import spawns
from vkasync.shaders.heap import has_room_to_share
from vkasync.shaders.layout import Setting
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import TUNING, WIDTH, lane, setting, uniform

_MOST_PATIENCE = 1 << 16


class Descent(Registers):
    """These are the same in all lanes."""

    is_on: bool
    has_waiter: bool  # a task has blocked in this round
    last_backlog: u32  # after the round before
    first_backlog: u32  # when the worker last began to descend
    rounds: u32  # since then
    patience: u32  # rounds after which a task that awaits its group counts as a waiter


descent = Descent("descent")


def forget() -> None:
    descent.is_on, descent.has_waiter = False, False
    descent.last_backlog, descent.first_backlog, descent.rounds, descent.patience = 0, 0, 0, 0


def saved_words() -> tuple[u32, u32, u32, u32]:
    """Each dispatch that began afresh would open more of the search."""
    return (
        u32(descent.is_on) | descent.patience << 1,
        descent.last_backlog,
        descent.first_backlog,
        descent.rounds,
    )


def restore(flagged_patience: u32, last_backlog: u32, first_backlog: u32, rounds: u32) -> None:
    descent.is_on, descent.patience = uniform(flagged_patience) & 1 != 0, uniform(flagged_patience) >> 1
    descent.last_backlog, descent.first_backlog = uniform(last_backlog), uniform(first_backlog)
    descent.rounds = uniform(rounds)


def note_waiters() -> None:
    is_blocked = (cpu.state == YIELDING) & (lane.wait_record != 0)
    counts = (cpu.caller not in OPTIONS.group_ends) | (descent.rounds >= descent.patience)
    descent.has_waiter |= any_lane(is_blocked & counts)


def end_round() -> None:
    backlog = spawns.length()
    has_grown, descent.last_backlog = backlog > descent.last_backlog, backlog
    descent.rounds += 1
    if has_grown & (not descent.is_on):
        longer = min(2 * descent.patience + 1, _MOST_PATIENCE)
        descent.patience = longer if backlog > descent.first_backlog else descent.patience // 2
        descent.first_backlog, descent.rounds = backlog, 0
    descent.is_on = (has_grown | descent.is_on & (not descent.has_waiter)) and _is_large(backlog)
    descent.has_waiter = False


def _is_large(backlog: u32) -> bool:
    if backlog <= 4 * WIDTH:
        return False
    return backlog > TUNING.most_backlog // setting(Setting.WORKERS) or not any_lane(has_room_to_share())
