"""In which order a worker starts its spawned tasks. All lanes call these together.

They start oldest first, which worklist algorithms need. A search that spawns its children would fill the memory that
way. So while the backlog is large and growing the worker *descends*: the newest start first, until the backlog is small
again or a task blocks, since what that waits for may be among the old ones. A task that awaits its own group is more
often part of the search, so that counts only now and then: more seldom if the backlog has grown since the last time,
and else more often.

Recursion through groups holds every level of every lane's path, which on a large device can be more than there is. So
once memory is short and the backlog still grows, the worker *narrows*: it starts one task at a time. If the backlog
runs far ahead even so, something else is feeding it, and narrowing would only make that worse. A narrow worker does not
wait for a task that keeps its lane for long, since that may be waiting for the others.
"""

from collections.abc import Callable

from vkasync.frontend.intrinsics import Registers, any_lane
from vkasync.ir.machine import YIELDING, cpu
from vkasync.lang.types import u32
from vkasync.shaders.deque import spawns
from vkasync.shaders.heap import has_room_to_share
from vkasync.shaders.layout import Setting
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import TUNING, WIDTH, is_idle, lane, setting, uniform
from vkasync.shaders.sync.layout import AFTER_SCOPE
from vkasync.shaders.sync.ports import is_closed

_MOST_PATIENCE = 1 << 16
_SMALL = 4  # spawned tasks for each lane
_NARROW_GROWTH = 1024  # spawned tasks
_NARROW_ROUNDS = 256  # after a task last awaited its group, so that a long task holds up no others
_NARROW_PATIENCE = 256  # quanta, at least


class Descent(Registers):
    """All but the last are the same in all lanes."""

    is_on: bool
    has_waiter: bool  # a task has blocked in this round
    last_backlog: u32  # after the round before
    first_backlog: u32  # when the worker last began to descend
    rounds: u32  # since then
    patience: u32  # rounds after which a task that awaits its group counts as a waiter
    roomy_backlog: u32  # when a task last awaited its group while memory was not short
    narrow_rounds: u32  # that are left
    busy_rounds: u32  # since this lane was last idle


descent = Descent("descent")


def forget() -> None:
    descent.is_on, descent.has_waiter = False, False
    descent.last_backlog, descent.first_backlog, descent.rounds, descent.patience = 0, 0, 0, 0
    descent.roomy_backlog, descent.narrow_rounds, descent.busy_rounds = 0, 0, 0


def saved_words() -> tuple[u32, u32, u32, u32, u32, u32, u32]:
    """Each dispatch that began afresh would open more of the search."""
    return (
        u32(descent.is_on) | descent.patience << 1,
        descent.last_backlog,
        descent.first_backlog,
        descent.rounds,
        descent.roomy_backlog,
        descent.narrow_rounds,
        descent.busy_rounds,
    )


def restore(own_word: Callable[[int], u32]) -> None:
    def word(index: int) -> u32:
        return uniform(own_word(index))

    descent.is_on, descent.patience = word(0) & 1 != 0, word(0) >> 1
    descent.last_backlog, descent.first_backlog, descent.rounds = word(1), word(2), word(3)
    descent.roomy_backlog, descent.narrow_rounds, descent.busy_rounds = word(4), word(5), own_word(6)


def note_waiters() -> None:
    is_blocked = (cpu.state == YIELDING) & (lane.wait_record != 0)
    awaits_group = cpu.caller in OPTIONS.group_ends
    if spawns.length() > _SMALL * WIDTH and any_lane(is_blocked & awaits_group and not _is_cancelled()):
        _consider_narrowing()
    descent.has_waiter |= any_lane(is_blocked & ((not awaits_group) | (descent.rounds >= descent.patience)))


def _is_cancelled() -> bool:
    """Of the group that this lane awaits. Each timeout ends by awaiting such a one, and that is no recursion."""
    return is_closed(lane.wait_record - AFTER_SCOPE)


def _consider_narrowing() -> None:
    if any_lane(has_room_to_share()):
        descent.roomy_backlog = spawns.length()
    elif _is_past_room():
        descent.narrow_rounds = _NARROW_ROUNDS
        descent.patience = max(descent.patience, TUNING.quantum * _NARROW_PATIENCE)


def _is_past_room() -> bool:
    least = max(descent.roomy_backlog, _SMALL * WIDTH)
    return least < spawns.length() <= least + _NARROW_GROWTH


def most_starts() -> u32:
    """How many spawned tasks may start in this round."""
    is_on_the_path = (not is_idle()) & (descent.busy_rounds < _NARROW_ROUNDS)
    return u32(not any_lane(is_on_the_path)) if descent.narrow_rounds != 0 and _is_past_room() else WIDTH


def grant_fair_turn() -> bool:
    """Each opens another path, so a narrow worker has them ever more seldom."""
    if descent.narrow_rounds == 0:
        return True
    is_due = descent.rounds >= descent.patience
    if is_due:
        descent.patience, descent.rounds = _more_patience(), 0
    return is_due


def _more_patience() -> u32:
    return min(2 * descent.patience + 1, u32(_MOST_PATIENCE) if descent.narrow_rounds == 0 else 1 << 30)


def end_round() -> None:
    backlog = spawns.length()
    has_grown, descent.last_backlog = backlog > descent.last_backlog, backlog
    descent.rounds += 1
    descent.busy_rounds = 0 if is_idle() else min(descent.busy_rounds + 1, _NARROW_ROUNDS)
    descent.narrow_rounds -= min(descent.narrow_rounds, 1)
    if has_grown & (not descent.is_on):
        descent.patience = _more_patience() if backlog > descent.first_backlog else descent.patience // 2
        descent.first_backlog, descent.rounds = backlog, 0
    descent.is_on = (has_grown | descent.is_on & (not descent.has_waiter)) and _is_large(backlog)
    descent.has_waiter = False


def _is_large(backlog: u32) -> bool:
    if backlog <= _SMALL * WIDTH:
        return False
    return backlog > TUNING.most_backlog // setting(Setting.WORKERS) or not any_lane(has_room_to_share())
