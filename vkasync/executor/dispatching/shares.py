"""Who gets the workers of the next dispatch: start-time fair queueing, with a worker for a slice as the unit.

A tenant's share is in proportion to its weight. One that wants less leaves the rest to the others. One that could
spread is granted idle workers too, and the others are closed to thieves so that it gets them.
"""

from __future__ import annotations

import heapq
import itertools

import numpy as np

from vkasync.executor.dispatching.batch import Batch
from vkasync.executor.dispatching.tenants import Tenant
from vkasync.shaders.tenancy.layout import MOST_ENTRIES, OPEN

_GROWTH = 8  # a hungry tenant asks for this many times the workers that it has,
_LEAST_WISH = 32  # and for at least this many
_SLICES_PER_TURN = 8  # every so often a tenant's kinds of work go in the opposite order, so that none starves
_MOST_LISTED = MOST_ENTRIES * 3 // 4  # the rest is for late entries


class Shares:
    def __init__(self, workers: int, forks: bool) -> None:
        self._workers, self._forks = workers, forks
        self.capacity = workers  # fewer where not all workers run at once
        self._appetite = self._least_appetite = min(max(2 * workers, 32), _MOST_LISTED)
        self._now = 1.0  # virtual time; a tenant's progress is 0 until it is first queued
        self._queue: list[tuple[float, int, Tenant]] = []
        self._serials = itertools.count()
        self._slices = 0
        self._grants: dict[Tenant, tuple[int, int]] = {}  # workers, and those of them that are to stay idle
        self._listed = 0  # entries within the grants

    def __len__(self) -> int:
        return len(self._queue)

    def clear(self) -> None:
        """For when all its tenants have been closed."""
        self._queue.clear()

    def enqueue(self, tenant: Tenant) -> None:
        if not tenant.is_queued:
            tenant.is_queued, tenant.progress = True, tenant.progress or self._now
            heapq.heappush(self._queue, (tenant.progress, next(self._serials), tenant))

    def fill(self, batch: Batch, may_start: bool) -> None:
        """Each tenant that it takes from the queue is in `batch.tenants` afterwards."""
        tenants, entries, total = list[Tenant](), list[int](), 0
        while self._queue and (total < self._appetite or len(tenants) < self._least_appetite):
            tenant = heapq.heappop(self._queue)[2]
            tenant.is_queued = False
            if not tenant.is_closed and (count := tenant.entries):
                tenants.append(tenant)
                entries.append(count)
                total += count
        self._slices, self._grants, self._listed = self._slices + 1, {}, 0
        if len(tenants) == 1:
            self._list(batch, tenants[0], self._appetite, OPEN, may_start)
        elif tenants:
            self._divide(batch, tenants, entries, may_start)

    def _divide(self, batch: Batch, tenants: list[Tenant], entries: list[int], may_start: bool) -> None:
        grants, batch.is_divided = self._grant(tenants, entries), True
        keeps_idle = any(grant > count for grant, count in zip(grants, entries, strict=True))
        for tenant, count, grant in zip(tenants, entries, grants, strict=True):
            self._grants[tenant] = grant, max(grant - count, 0)
            if grant:
                is_open = grant > count or (grant == count and not keeps_idle) or tenant.count > 1
                self._list(batch, tenant, grant, OPEN if is_open else 0, may_start)
        self._listed = batch.count
        # For workers that finish early. They would otherwise be the idle ones that a tenant was granted.
        for tenant, count, grant in zip(tenants, entries, grants, strict=True):
            batch.tenants[tenant] = 0
            if count > grant and (count == 1 or tenant.count > 1 or not keeps_idle):
                most = max(self._appetite - batch.count, 1)
                self._list(batch, tenant, most, OPEN if count == 1 or tenant.count > 1 else 0, may_start)

    def _grant(self, tenants: list[Tenant], entries: list[int]) -> list[int]:
        capacity, wishes = self.capacity, entries
        if self._forks and len(tenants) < capacity:
            wishes = [
                max(_GROWTH * count, _LEAST_WISH) if tenant.is_hungry else count
                for tenant, count in zip(tenants, entries, strict=True)
            ]
        if sum(wishes) <= capacity:
            self._now = max(self._now, tenants[-1].progress)
            return wishes
        counts = np.minimum(wishes[:capacity], capacity)
        starts = np.maximum([tenant.progress for tenant in tenants[:capacity]], self._now)
        costs = 1 / np.array([tenant.submission.weight for tenant in tenants[:capacity]])
        owners = np.repeat(np.arange(len(counts)), counts)
        turns = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
        times = starts[owners] + turns * costs[owners]
        chosen = np.argsort(times, kind="stable")[:capacity]
        for index in set(owners[chosen].tolist()):  # the others keep their places at the head of the queue
            tenants[index].progress = max(tenants[index].progress, self._now)
        # Time moves on even if newcomers take every worker, so that the turn of the others comes.
        self._now = max(float(times[chosen[-1]]), self._now + float(costs.min()) / len(tenants))
        grants: list[int] = np.bincount(owners[chosen], minlength=len(tenants)).tolist()
        return grants

    def _list(self, batch: Batch, tenant: Tenant, most: int, flags: int, may_start: bool) -> None:
        batch.tenants[tenant] = 0
        if not tenant.started:
            batch.add_starts(tenant, most if may_start else 0, flags)
            return
        adders = [batch.add_notes, batch.add_contexts, *([batch.add_starts] if may_start else [])]
        for add in adders if self._slices % _SLICES_PER_TURN else reversed(adders):
            most -= add(tenant, most, flags)

    def charge(self, batch: Batch, drawn: int) -> None:
        """After `batch.settle`. A tenant pays for no entry that was not drawn."""
        self._appetite = min(max(4 * drawn, self._least_appetite), _MOST_LISTED)
        self.capacity = max(drawn, 1) if drawn < self._listed else min(2 * self.capacity, self._workers)
        for tenant, (grant, idle) in self._grants.items():
            if taken := batch.tenants.get(tenant):
                tenant.progress += min(max(grant, 1), taken + idle) / tenant.submission.weight
        self._grants, self._listed = {}, 0  # the next batch may be filled without `fill`
