"""What a worker knows of its tenant, and the tenant's account of memory.

Invariants:
- A segment of the heap starts with a word for each of its granules. That of a block's first granule names the
  block's tenant while it is in use, and is 0 while it is free. So the host can reclaim what a submission leaves.
- An account is behind by at most a round of each worker.
"""

from typing import Any

from vkasync.frontend.intrinsics import Registers, acquire, lane_sum, release, sync_lanes, words_at
from vkasync.lang.functions import atomic_add, atomic_load, atomic_store
from vkasync.lang.types import u32
from vkasync.passes.machine import cpu
from vkasync.shaders.layout import Area
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import WIDTH, area, uniform, worker
from vkasync.shaders.tenancy.layout import ACCOUNTS, CAPPED, GRANULES_PER_LANE, NUMBER_SHIFT, TERMS, Term

TENANTS = OPTIONS.tenants  # if not, the program has a dispatch to itself, and uses none of this
_UNCAPPED = 1 << 30


class Guest(Registers):
    """The same in all lanes."""

    tenant: u32
    room: int  # granules that it may still take
    kept: int  # those of them that are not for sharing work
    lead: u32  # 1 + the worker whose offer this one has come for


class Visit(Registers):
    """For each lane."""

    granules: int  # taken less freed in this round
    short: u32  # the granules that it needed and the heap lacked
    overdrawn: bool
    stray: u32  # a task of another tenant's; see `offers`


guest, visit = Guest("guest"), Visit("visit")


def term(which: u32) -> u32:
    return area(Area.CONTROL)[TERMS + which]


def ledger() -> Any:
    return words_at(term(Term.LEDGER_LOW), term(Term.LEDGER_HIGH))


def is_ours(tenant: u32) -> bool:
    return (tenant ^ guest.tenant) >> NUMBER_SHIFT == 0


def _account(tenant: u32) -> u32:
    return (tenant >> NUMBER_SHIFT) % ACCOUNTS * 2


def open_account(cap: u32) -> None:
    if guest.tenant & CAPPED:
        if cpu.lane < 2:
            atomic_store(ledger(), _account(guest.tenant) + cpu.lane, cap >> cpu.lane)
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


def settle_account() -> None:
    guest.room, guest.kept = _UNCAPPED, 0
    if guest.tenant & CAPPED:
        taken = uniform(lane_sum(u32(visit.granules)))
        guest.room = int(
            uniform(atomic_add(ledger(), _account(guest.tenant), 0 - taken) if cpu.lane == 0 else 0) - taken
        )
        guest.kept = int(uniform(atomic_load(ledger(), _account(guest.tenant) + 1)))
        visit.overdrawn |= (int(taken) > 0) & (guest.room < 0)
    visit.granules = 0


def may_take(granules: u32, needed: bool) -> bool:
    """For sharing, which all lanes may do at once, each has a part of the room."""
    allowed = visit.granules + int(granules) <= (guest.room if needed else (guest.room - guest.kept) // WIDTH)
    visit.overdrawn |= needed & (not allowed)
    return allowed
