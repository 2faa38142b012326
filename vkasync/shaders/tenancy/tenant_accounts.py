"""What a worker knows of its tenant, and the tenant's account of memory.

Invariants:
- A segment of the heap starts with a word for each of its granules. That of a block's first granule names the
  block's tenant while it is in use, and is 0 while it is free. So the host can reclaim what a submission leaves.
- An account is behind by at most a round of each worker.
"""

from typing import Any

from vkasync.frontend.intrinsics import Registers, acquire, lane_sum, release, sync_lanes
from vkasync.ir.machine import cpu
from vkasync.lang.functions import atomic_add, atomic_load, atomic_store
from vkasync.lang.types import u32
from vkasync.shaders.layout import Area
from vkasync.shaders.state import WIDTH, area, uniform, worker
from vkasync.shaders.tenancy.layout import (
    ACCOUNTS,
    CAPPED,
    FIRST_ACCOUNT,
    GRANULES_PER_LANE,
    NUMBER_SHIFT,
    TERMS,
)

_UNCAPPED = 1 << 30


class Served(Registers):
    """The same in all lanes."""

    tenant: u32
    room: int  # granules that it may still take
    kept: int  # those of them that are not for sharing work
    lead: u32  # 1 + the worker whose offer this one has come for


class Usage(Registers):
    """For each lane."""

    granules: int  # taken less freed in this round
    short: u32  # the granules that it needed and the heap lacked
    overdrawn: bool
    stray: u32  # a task of another tenant's; see `offers`


served, usage = Served("served"), Usage("usage")


def term(which: u32) -> u32:
    return area(Area.CONTROL)[TERMS + which]


def ledger() -> Any:
    return area(Area.LEDGER)


def is_ours(tenant: u32) -> bool:
    return (tenant ^ served.tenant) >> NUMBER_SHIFT == 0


def _account(tenant: u32) -> u32:
    return FIRST_ACCOUNT + (tenant >> NUMBER_SHIFT) % ACCOUNTS * 2


def open_account(cap: u32) -> None:
    if served.tenant & CAPPED:
        if cpu.lane < 2:
            atomic_store(ledger(), _account(served.tenant) + cpu.lane, cap >> cpu.lane)
        sync_lanes()
        release()  # pairs with the acquire in `may_join`, through this worker's hint


def may_join(tenant: u32) -> bool:
    """All who work for a capped tenant may share at once, going by the same account. So a small cap admits few.

    That is in one dispatch. The host closes a tenant that has gathered more over several.
    """
    if tenant & CAPPED == 0:
        return True
    acquire()
    sync_lanes()
    kept = uniform(atomic_load(ledger(), _account(tenant) + 1))
    return worker.index < kept // (WIDTH * GRANULES_PER_LANE)


def admitted_workers() -> u32:
    """How many workers, counted from the first, `may_join` admits for this worker's tenant."""
    return u32(served.kept) // (WIDTH * GRANULES_PER_LANE) if served.tenant & CAPPED else u32(_UNCAPPED)


def settle_account() -> None:
    served.room, served.kept = _UNCAPPED, 0
    if served.tenant & CAPPED:
        taken = uniform(lane_sum(u32(usage.granules)))
        served.room = int(
            uniform(atomic_add(ledger(), _account(served.tenant), 0 - taken) if cpu.lane == 0 else 0) - taken
        )
        served.kept = int(uniform(atomic_load(ledger(), _account(served.tenant) + 1)))
        usage.overdrawn |= (int(taken) > 0) & (served.room < 0)
    usage.granules = 0


def may_take(granules: u32, needed: bool) -> bool:
    """For sharing, which all lanes may do at once, each has a part of the room."""
    allowed = usage.granules + int(granules) <= (
        served.room if needed else (served.room - served.kept) // WIDTH
    )
    usage.overdrawn |= needed & (not allowed)
    return allowed
