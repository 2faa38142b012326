"""What the host does when the shared heap runs short: collect, grow, let some wait, and last of all fail one."""

from __future__ import annotations

import math
import time

import numpy as np

from vkasync.executor.service.jobs import NO_ROWS, Job
from vkasync.executor.service.roster import Roster
from vkasync.executor.service.shared_heap import Census, SharedHeap
from vkasync.shaders.tenancy.layout import NUMBER_SHIFT, Entry

_PATIENCE = 1.0  # seconds for which a submission waits for others to give memory back
_GREEDY = 4  # one that holds this fraction of the limit does not wait
_SCRAPS = 64  # less than this fraction of the heap is not worth going on with
_REST_PER_COLLECTION = 10  # one that nobody depends on comes only after so many times its cost


class Shortages:
    _census: Census  # of the last collection

    def __init__(self, heap: SharedHeap, roster: Roster) -> None:
        self._heap, self._roster = heap, roster
        self.benched: set[Job] = set()
        self.may_have_eased = False  # a submission has ended since the last collection
        self._waiting_since: dict[int, float] = {}  # for each submission that there is no room for
        self._next_collection = 0.0

    def collect(self) -> None:
        started = time.perf_counter()
        self._census = self._heap.collect(self._roster.is_live)
        ended = time.perf_counter()
        self._next_collection, self.may_have_eased = ended + _REST_PER_COLLECTION * (ended - started), False

    def let_sharing_resume(self) -> None:
        """What has ended may be all that keeps the others from sharing work."""
        heap = self._heap
        if self.may_have_eased and not heap.sharing_end and time.perf_counter() > self._next_collection:
            self.collect()
            if heap.sharing_end:
                self._waiting_since = {}

    def relieve(self, block: int) -> int | None:
        """Makes room for a block of that many granules, or benches those in need, or gives one that must fail."""
        if self._make_room(block):
            self._waiting_since = {}
            return None
        self._heap.shares = False
        jobs = self._roster.jobs.values()
        needs = {job: needy for job in jobs if (needy := _needs_of(job))}
        wishes, now = (
            {number: size for needy in needs.values() for number, size in needy.items()},
            time.perf_counter(),
        )
        self._waiting_since = {number: self._waiting_since.get(number, now) for number in wishes}
        if not wishes:
            return None
        held = self._census.bytes_with(wishes)
        greediest = max(held, key=held.__getitem__)
        can_go_on = any(_can_free_memory(job, is_short=job in needs) for job in jobs)
        if held[greediest] >= self._heap.limit // _GREEDY or not can_go_on or self._has_waited_long:
            self._waiting_since = {}
            return greediest
        for job in needs:
            waits = job.contexts[:, Entry.AMOUNT] != 0
            job.benched, job.contexts = (
                np.concatenate([job.benched, job.contexts[waits]]),
                job.contexts[~waits],
            )
            self.benched.add(job)
        return None

    def _make_room(self, block: int) -> bool:
        heap = self._heap
        if not heap.has_garbage and heap.try_to_grow(block):
            return True
        self.collect()
        if heap.room_for(block) < heap.total_bytes // 4:
            heap.try_to_grow(block)
        return heap.room_for(block) >= max(heap.total_bytes // _SCRAPS, 1)

    @property
    def _has_waited_long(self) -> bool:
        """It is also so when nobody is meant to wait any more."""
        return time.perf_counter() - min(self._waiting_since.values(), default=-math.inf) > _PATIENCE

    def unbench(self, *, others_can_run: bool) -> set[Job]:
        """Gives the jobs that should try again now."""
        may_find_room = self.may_have_eased and time.perf_counter() > self._next_collection
        if others_can_run and not (may_find_room or self._has_waited_long):
            return set()
        jobs, self.benched = self.benched, set()
        for job in jobs:
            job.contexts, job.benched = np.concatenate([job.benched, job.contexts]), NO_ROWS
        return jobs


def _needs_of(job: Job) -> dict[int, int]:
    """The granules that each of its submissions could not do without, when it last ran."""
    if not (len(job.contexts) or len(job.benched)):
        return {}
    rows = np.concatenate([job.contexts, job.benched])
    short = rows[rows[:, Entry.AMOUNT] != 0]
    short = short[np.argsort(short[:, Entry.AMOUNT])]
    numbers, sizes = short[:, Entry.TENANT] >> NUMBER_SHIFT, short[:, Entry.AMOUNT]
    return dict(zip(numbers.tolist(), sizes.tolist(), strict=True))


def _can_free_memory(job: Job, *, is_short: bool) -> bool:
    if is_short:
        return job.count > 1 and not job.contexts[:, Entry.AMOUNT].all()
    return bool(job.started and (job.entries or (job.requests and job.requests.is_awaited)))
