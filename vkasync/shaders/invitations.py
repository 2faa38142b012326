"""Gives work straight to idle workers, which is quicker than waiting for them to steal it.

Each worker has one cell. While it looks for work it keeps the cell *open*, and polls it. Another worker swaps an
open cell for an invitation: the handle of a ready task, or of a pool's notice (see `teams`).

Invariants:
- Only its owner opens a cell, and only with no work. It closes the cell by an exchange before it does anything else,
  and acts on any invitation that it finds. So an invitation is never lost, and only a worker that has started gets one.
- `Head.OLDER` of what the invitation names is its tenant, whom the invited worker then serves.
- The sender counts the invited worker in BUSY beforehand, so the dispatch does not seem to have run out of work.
"""

from vkasync.frontend.intrinsics import (
    Registers,
    acquire,
    atomic_cas_release,
    count_lanes,
    lane_sum,
    multiply_high,
    rank_among,
    release,
    shuffle,
    sync_lanes,
)
from vkasync.frontend.type_system.host_arrays import local
from vkasync.ir.machine import cpu
from vkasync.lang.functions import (
    atomic_add,
    atomic_cas,
    atomic_exchange,
    atomic_load,
    atomic_store,
    static_range,
)
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import CLAIMED, Area, Head, Setting
from vkasync.shaders.offers import NOBODY
from vkasync.shaders.state import (
    TUNING,
    WIDTH,
    area,
    first_lane_beyond,
    lane,
    next_random,
    setting,
    uniform,
    worker,
)
from vkasync.shaders.tenancy.layout import BUSY, OPEN, YOUNG, Term
from vkasync.shaders.tenancy.tenant_accounts import admitted_workers, served, term

TO_A_POOL = 1 << 31  # in an invitation
_IS_OPEN = 0xFFFFFF00  # above the flag that a tenant needs to invite this worker
_MOST_MISSES = 3  # batches of cells with none open, after which `invite` gives up


class Census(Registers):
    """The same in all lanes."""

    running: u32  # an estimate; not all that were launched may fit on the device at once
    reserved: u32
    later_entries: u32  # those that the dispatch starts with, but for the first


census = Census("census")


def begin() -> None:
    census.running, census.reserved = setting(Setting.WORKERS), uniform(term(Term.RESERVED))
    census.later_entries = max(uniform(term(Term.BATCH)), 1) - 1


def candidates() -> u32:
    """How many workers, counted from the first, may serve this worker's tenant."""
    return max(min(census.running, admitted_workers()), 1)


def idle_workers() -> u32:
    """An estimate."""
    busy = uniform(atomic_load(area(Area.CONTROL), BUSY))
    return min(census.running - min(busy, census.running), candidates() - 1)


def share_of_idle_workers(others_want_some: bool) -> u32:
    idle = idle_workers()
    return idle // (census.running - idle) if others_want_some else idle


def _cell(index: u32) -> u32:
    return setting(Setting.MOST_WORKERS) + index


def _when_open(index: u32, flags: u32) -> u32:
    """What that worker's cell holds while it is open, if `flags` has the one that it asks for."""
    return _IS_OPEN | flags & (u32(YOUNG) if index - 1 < census.reserved else OPEN)


def open_cell() -> None:
    """It orders nothing."""
    if cpu.lane == 0:
        atomic_store(area(Area.HINTS), _cell(worker.index), _when_open(worker.index, u32(OPEN | YOUNG)))
    # A worker draws tickets until one has no entry, so only those tickets count workers.
    tickets = uniform(atomic_load(area(Area.CONTROL), CLAIMED))
    started = tickets - min(tickets, census.later_entries) + census.reserved
    launched = setting(Setting.WORKERS)
    census.running = min(max(started, launched - launched // 2), launched)


def poll() -> u32:
    """What the open cell holds; only the first lane's value counts."""
    return atomic_load(area(Area.HINTS), _cell(worker.index)) if cpu.lane == 0 else _IS_OPEN


def is_invitation(held: u32) -> bool:
    return held < _IS_OPEN


def close_cell(held: u32) -> u32:
    """Takes the last `poll`, and gives the invitation or 0."""
    if cpu.lane == 0 and not is_invitation(held):
        held = atomic_exchange(area(Area.HINTS), _cell(worker.index), 0)
    held = uniform(held)
    if not is_invitation(held):
        return 0
    acquire()  # pairs with the release in `invite` or `hand_over`
    sync_lanes()
    return held


def _random_worker(count: u32) -> u32:
    lane.random = next_random(lane.random)
    return multiply_high(uniform(lane.random), count)


def _wrapped(index: u32, count: u32) -> u32:
    return index - count if index >= count else index


def invite(notice: u32, wanted: u32, most: u32) -> u32:
    """Invites about `wanted` workers to a pool, and says how many. All lanes call it together."""
    count, control = candidates(), area(Area.CONTROL)
    if cpu.lane == 0:
        atomic_store(words_of(notice), Head.OLDER, served.tenant)  # its flags change between dispatches
        atomic_add(control, BUSY, most)
    sync_lanes()
    release()  # pairs with the acquire in `close_cell`
    start, sent, misses = _random_worker(count), u32(0), u32(0)
    while (sent < wanted) & (misses < _MOST_MISSES):
        # Some will be busy, and one too many costs less than another batch.
        tries = min(
            wanted - sent + (wanted - sent) // 4 + 1, most - sent, count, TUNING.invitation_rows * WIDTH
        )
        taken = uniform(lane_sum(_swap_rows(notice | TO_A_POOL, start, tries, count)))
        start, sent, misses = _wrapped(start + tries, count), sent + taken, misses + 1 if taken == 0 else 0
    if cpu.lane == 0:
        atomic_add(control, BUSY, sent - most)
    return sent


def _swap_rows(invitation: u32, start: u32, tries: u32, count: u32) -> u32:
    """How many cells this lane won. No result is looked at before all the swaps are in flight."""
    found, expected = local(u32, TUNING.invitation_rows), local(u32, TUNING.invitation_rows)
    for row in static_range(TUNING.invitation_rows):
        place = row * WIDTH + cpu.lane
        index = _wrapped(start + place, count)
        expected[row] = _when_open(index, served.tenant)
        if place < tries:
            found[row] = atomic_cas(area(Area.HINTS), _cell(index), expected[row], invitation)
    won = u32(0)
    for row in static_range(TUNING.invitation_rows):
        won += u32(found[row] == expected[row])
    return won


def find_idle(is_wanted: bool, eighths: u32) -> u32:
    """Gives each lane that wants one a different worker whose cell was open, or NOBODY.

    It gives none unless so many `eighths` are idle: a few idle workers do better to steal a batch of old tasks.
    """
    count = candidates()
    index = _wrapped(_random_worker(count) + cpu.lane, count)
    is_open = cpu.lane < count and atomic_load(area(Area.HINTS), _cell(index)) == _when_open(
        index, served.tenant
    )
    rank = rank_among(is_wanted)
    chosen = shuffle(index, first_lane_beyond(rank_among(is_open) + u32(is_open), rank))
    found = count_lanes(is_open)
    is_plenty = 8 * found >= eighths * min(count - 1, WIDTH)
    return chosen if is_wanted & is_plenty & (rank < found) else NOBODY


def hand_over(task: u32, index: u32) -> bool:
    """For one lane: gives a ready task to that worker. Says whether its cell was still open."""
    words_of(task)[Head.OLDER], expected = served.tenant, _when_open(index, served.tenant)
    atomic_add(area(Area.CONTROL), BUSY, 1)
    # Pairs with the acquire in `close_cell`.
    if atomic_cas_release(area(Area.HINTS), _cell(index), expected, task) == expected:
        return True
    atomic_add(area(Area.CONTROL), BUSY, 0xFFFFFFFF)
    return False
