"""What the host does when the heap runs short: collect, grow, let some wait, and last of all fail one."""

from __future__ import annotations

import math
import time
from functools import partial

import numpy as np

from vkasync.device.interface import Device
from vkasync.executor.dispatching import garbage
from vkasync.executor.dispatching.tenants import NO_ROWS, Tenant, Tenants
from vkasync.executor.frame_heap import Census, FrameHeap
from vkasync.shaders.layout import GRANULE_BYTES
from vkasync.shaders.tenancy.layout import NUMBER_SHIFT, Entry

_PATIENCE = 1.0  # seconds for which a submission waits for others to give memory back
_GREEDY = 4  # one that holds this fraction of the limit does not wait
_SCRAPS = 64  # less than this fraction of the heap is not worth going on with
_CRUMBS = 512  # a longest gap below this fraction of the heap is not worth a collection by itself
_REST_PER_COLLECTION = 10  # one that nobody depends on comes only after so many times its cost


class Shortages:
    _census: Census  # of the last collection

    def __init__(self, device: Device, heap: FrameHeap, tenants: Tenants) -> None:
        self._device, self._heap, self._tenants = device, heap, tenants
        self.is_pressing = False  # something here may need attention before the next launch
        self.stalled: set[Tenant] = set()
        #: These are past their caps, unless a collection frees some of what they hold.
        self._overdrawn: set[Tenant] = set()
        self._is_collection_due = False
        self._block = 0  # the most granules that a dispatch has lacked since the last `relieve`
        self._may_have_eased = False  # a submission has ended since the last collection
        self._hoarder = 0  # one that then held half of the limit, so that collecting again would gain little
        self._waiting_since: dict[int, float] = {}  # for each submission that there is no room for
        self._next_collection = 0.0

    def note_end(self) -> None:
        self._may_have_eased = True

    def note_lack(self, block: int) -> None:
        self._block, self.is_pressing = max(self._block, block), True

    def ask_for_collection(self, overdrawn: Tenant | None = None) -> None:
        self._overdrawn |= {overdrawn} if overdrawn else set()
        self._is_collection_due = self.is_pressing = True

    def collect_if_due(self) -> set[Tenant]:
        """Gives the tenants that are past their caps even so."""
        if self._is_collection_due and self._heap.segments:
            self.collect()
        overdrawn, self._overdrawn, self._is_collection_due = self._overdrawn, set(), False
        return overdrawn

    def collect(self) -> None:
        started, parts = time.perf_counter(), (self._device, self._heap, self._tenants)
        self._census = census = self._heap.collect(partial(garbage.garbage_among, *parts))
        self._overdrawn -= garbage.credit_accounts(*parts, census)
        middle = int(census.owners[len(census.owners) // 2]) if len(census.owners) else 0
        is_hoarded = (
            2 * int(census.granules[census.owners == middle].sum()) * GRANULE_BYTES >= self._heap.limit
        )
        ended, self._hoarder = time.perf_counter(), middle * is_hoarded
        self._next_collection, self._may_have_eased = ended + _REST_PER_COLLECTION * (ended - started), False

    @property
    def limits_sharing(self) -> bool:
        return bool(self._heap.segments) and not self._heap.allows_sharing

    @property
    def needs_care(self) -> bool:
        """What has ended may be all that keeps the others from sharing work."""
        may_help = self._may_have_eased and self.limits_sharing and self._hoarder not in self._tenants.open
        return (
            bool(self._block)
            or self._is_collection_due
            or (may_help and time.perf_counter() > self._next_collection)
        )

    def relieve(self) -> int | None:
        """Makes room for what was lacking, or stalls those in need, or gives the number of one that must fail."""
        was_needed, block, self._block = self.needs_care, self._block, 0
        if not (was_needed and self._heap.segments):
            return None
        if not block:
            self.collect()
        if self._make_room(block) if block else self._heap.allows_sharing:
            self._waiting_since = {}
            return None
        if not block:
            return None
        self._heap.sharing_end = 0
        tenants = self._tenants.open.values()
        needs = {tenant: needy for tenant in tenants if (needy := _needs_of(tenant))}
        wishes, now = (
            {number: size for needy in needs.values() for number, size in needy.items()},
            time.perf_counter(),
        )
        self._waiting_since = {number: self._waiting_since.get(number, now) for number in wishes}
        if not wishes:
            return None
        held = self._census.bytes_with(wishes)
        greediest = max(held, key=held.__getitem__)
        can_go_on = any(_can_free_memory(tenant, is_short=tenant in needs) for tenant in tenants)
        if held[greediest] >= self._heap.limit // _GREEDY or not can_go_on or self._has_waited_long:
            self._waiting_since = {}
            return greediest
        for tenant in needs:
            waits = tenant.contexts[:, Entry.AMOUNT] != 0
            tenant.stalled, tenant.contexts = (
                np.concatenate([tenant.stalled, tenant.contexts[waits]]),
                tenant.contexts[~waits],
            )
            self.stalled.add(tenant)
        return None

    def _make_room(self, block: int) -> bool:
        heap = self._heap
        if self._should_grow_first() and heap.try_to_grow(block):
            return True
        self.collect()
        if heap.room_for(block) < heap.total_bytes // 4:
            heap.try_to_grow(block)
        # Small blocks will then split the long gaps, so this waits until each collection would gain next to nothing.
        if (heap.end - heap.cursor) * GRANULE_BYTES < heap.total_bytes // _CRUMBS:
            heap.keep_holes_for(block)
        return heap.room_for(block) >= max(heap.total_bytes // _SCRAPS, 1)

    def _should_grow_first(self) -> bool:
        """While the heap is small, or tracing would find nothing, its memory is cheaper than the pause."""
        heap, programs = self._heap, [each.queue.loaded.program for each in garbage.collecting(self._tenants)]
        if not programs:
            return not heap.has_garbage
        if heap.is_small:
            return True
        may_find_garbage = heap.has_garbage or any(each.lets_escape for each in programs)
        return not (may_find_garbage or heap.has_new_exceptions())

    @property
    def _has_waited_long(self) -> bool:
        """It is also so when nobody is meant to wait any more."""
        return time.perf_counter() - min(self._waiting_since.values(), default=-math.inf) > _PATIENCE

    def resume(self, *, others_can_run: bool) -> set[Tenant]:
        """Gives the tenants that should try again now."""
        may_find_room = self._may_have_eased and time.perf_counter() > self._next_collection
        if others_can_run and not (may_find_room or self._has_waited_long):
            return set()
        tenants, self.stalled = self.stalled, set()
        for tenant in tenants:
            tenant.contexts, tenant.stalled = np.concatenate([tenant.stalled, tenant.contexts]), NO_ROWS
        return tenants


def _needs_of(tenant: Tenant) -> dict[int, int]:
    """The granules that each of its submissions could not do without, when it last ran."""
    if not (len(tenant.contexts) or len(tenant.stalled)):
        return {}
    rows = np.concatenate([tenant.contexts, tenant.stalled])
    short = rows[rows[:, Entry.AMOUNT] != 0]
    short = short[np.argsort(short[:, Entry.AMOUNT])]
    numbers, sizes = short[:, Entry.TENANT] >> NUMBER_SHIFT, short[:, Entry.AMOUNT]
    return dict(zip(numbers.tolist(), sizes.tolist(), strict=True))


def _can_free_memory(tenant: Tenant, *, is_short: bool) -> bool:
    if is_short:
        return tenant.count > 1 and not tenant.contexts[:, Entry.AMOUNT].all()
    return bool(tenant.started and (tenant.entries or (tenant.waits_for_host)))
