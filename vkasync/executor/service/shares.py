"""Who gets the workers of the next dispatch: start-time fair queueing, with a worker for a slice as the unit.

A job's share is in proportion to its weight. One that wants less leaves the rest to the others. One that could
spread is granted idle workers too, and the others are closed to thieves so that it gets them.
"""

from __future__ import annotations

import heapq
import itertools

import numpy as np

from vkasync.executor.service.batches import Batch
from vkasync.executor.service.jobs import Job
from vkasync.shaders.tenancy.layout import MOST_ENTRIES, OPEN

_GROWTH = 8  # a hungry job asks for this many times the workers that it has,
_LEAST_WISH = 32  # and for at least this many
_SLICES_PER_TURN = 8  # every so often a job's kinds of work go in the opposite order, so that none starves
_MOST_LISTED = MOST_ENTRIES * 3 // 4  # the rest is for late entries


class Shares:
    def __init__(self, workers: int, forks: bool) -> None:
        self._workers, self._forks = workers, forks
        self._capacity = workers  # fewer where not all workers run at once
        self._appetite = self._least_appetite = min(max(2 * workers, 32), _MOST_LISTED)
        self._now = 0.0  # virtual time
        self._queue: list[tuple[float, int, Job]] = []
        self._serials = itertools.count()
        self._slices = 0
        self._grants: dict[Job, tuple[int, int]] = {}  # workers, and those of them that are to stay idle
        self._listed = 0  # entries within the grants

    def __len__(self) -> int:
        return len(self._queue)

    def enqueue(self, job: Job) -> None:
        if not job.is_queued:
            job.is_queued, job.progress = True, job.progress if job.started else self._now
            heapq.heappush(self._queue, (job.progress, next(self._serials), job))

    def fill(self, batch: Batch, may_start: bool) -> None:
        """Each job that it takes from the queue is in `batch.jobs` afterwards."""
        jobs, entries, total = list[Job](), list[int](), 0
        while self._queue and (total < self._appetite or len(jobs) < self._least_appetite):
            job = heapq.heappop(self._queue)[2]
            job.is_queued = False
            if not job.has_ended and (count := job.entries):
                jobs.append(job)
                entries.append(count)
                total += count
        self._slices, self._grants, self._listed = self._slices + 1, {}, 0
        if len(jobs) == 1:
            self._list(batch, jobs[0], self._appetite, OPEN, may_start)
        elif jobs:
            self._divide(batch, jobs, entries, may_start)

    def _divide(self, batch: Batch, jobs: list[Job], entries: list[int], may_start: bool) -> None:
        grants = self._grant(jobs, entries)
        keeps_idle = any(grant > count for grant, count in zip(grants, entries, strict=True))
        for job, count, grant in zip(jobs, entries, grants, strict=True):
            self._grants[job] = grant, max(grant - count, 0)
            if grant:
                is_open = grant > count or (grant == count and not keeps_idle) or job.count > 1
                self._list(batch, job, grant, OPEN if is_open else 0, may_start)
        self._listed = batch.count
        # For workers that finish early. They would otherwise be the idle ones that a job was granted.
        for job, count, grant in zip(jobs, entries, grants, strict=True):
            batch.jobs[job] = 0
            if count > grant and (count == 1 or job.count > 1 or not keeps_idle):
                most = max(self._appetite - batch.count, 1)
                self._list(batch, job, most, OPEN if count == 1 or job.count > 1 else 0, may_start)

    def _grant(self, jobs: list[Job], entries: list[int]) -> list[int]:
        capacity, wishes = self._capacity, entries
        if self._forks and len(jobs) < capacity:
            wishes = [
                max(_GROWTH * count, _LEAST_WISH) if job.is_hungry else count
                for job, count in zip(jobs, entries, strict=True)
            ]
        if sum(wishes) <= capacity:
            self._now = max(self._now, jobs[-1].progress)
            return wishes
        counts = np.minimum(wishes[:capacity], capacity)
        starts = np.maximum([job.progress for job in jobs[:capacity]], self._now)
        costs = 1 / np.array([job.weight for job in jobs[:capacity]])
        owners = np.repeat(np.arange(len(counts)), counts)
        turns = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
        times = starts[owners] + turns * costs[owners]
        chosen = np.argsort(times, kind="stable")[:capacity]
        for job in jobs:
            job.progress = max(job.progress, self._now)
        # Time moves on even if newcomers take every worker, so that the turn of the others comes.
        self._now = max(float(times[chosen[-1]]), self._now + float(costs.min()) / len(jobs))
        grants: list[int] = np.bincount(owners[chosen], minlength=len(jobs)).tolist()
        return grants

    def _list(self, batch: Batch, job: Job, most: int, flags: int, may_start: bool) -> None:
        batch.jobs[job] = 0
        if not job.started:
            batch.add_starts(job, most if may_start else 0, flags)
            return
        adders = [batch.add_notes, batch.add_contexts, *([batch.add_starts] if may_start else [])]
        for add in adders if self._slices % _SLICES_PER_TURN else reversed(adders):
            most -= add(job, most, flags)

    def charge(self, batch: Batch, drawn: int) -> None:
        """After `batch.settle`. A job pays for no entry that was not drawn."""
        self._appetite = min(max(4 * drawn, self._least_appetite), _MOST_LISTED)
        self._capacity = max(drawn, 1) if drawn < self._listed else min(2 * self._capacity, self._workers)
        for job, (grant, idle) in self._grants.items():
            if taken := batch.jobs[job]:
                job.progress += min(max(grant, 1), taken + idle) / job.weight
        self._grants = {}
