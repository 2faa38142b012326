"""What the host does when the shared heap runs short: collect, grow, let some wait, and last of all fail one."""

from __future__ import annotations

import time

import numpy as np

from vkasync.executor.service.jobs import NO_ROWS, Job, Rows
from vkasync.executor.service.roster import Roster
from vkasync.executor.service.shared_heap import Census, SharedHeap
from vkasync.shaders.tenancy.layout import NUMBER_SHIFT, Entry

_PATIENCE = 1.0  # seconds for which a submission waits for others to give memory back
_GREEDY = 4  # one that holds this fraction of the limit does not wait
_SCRAPS = 64  # less than this fraction of the heap is not worth going on with
_REST_PER_COLLECTION = 10  # one that nobody depends on comes only after so many times its cost


class Shortages:
    def __init__(self, heap: SharedHeap, roster: Roster) -> None:
        self._heap, self._roster = heap, roster
        self.benched: set[Job] = set()
        self.may_have_eased = False  # a submission has ended since the last collection
        self._since: float | None = None  # when room first could not be made
        self._next_collection = 0.0

    def collect(self) -> Census:
        started = time.perf_counter()
        census = self._heap.collect(self._roster.is_live)
        ended = time.perf_counter()
        self._next_collection, self.may_have_eased = ended + _REST_PER_COLLECTION * (ended - started), False
        return census

    def let_sharing_resume(self) -> None:
        """What has ended may be all that keeps the others from sharing work."""
        heap = self._heap
        if self.may_have_eased and not heap.sharing_end and time.perf_counter() > self._next_collection:
            self.collect()

    def relieve(self, block: int, needy: dict[int, int], *, others_can_run: bool) -> int | None:
        """Makes room for a block of that many granules. Else it may give the number of a submission that must fail.

        `needy` has the granules that each submission could not do without. Their jobs are benched, or will be.
        """
        heap = self._heap
        if not heap.has_garbage and heap.try_to_grow(block):
            return None
        census = self.collect()
        if heap.room_for(block) < heap.total_bytes // 4:
            heap.try_to_grow(block)
        if heap.room_for(block) >= max(heap.total_bytes // _SCRAPS, 1):
            self._since = None
            return None
        heap.shares = False
        if not needy:
            return None
        now = time.perf_counter()
        self._since = self._since or now
        held = census.bytes_with(needy)
        greediest = max(held, key=held.__getitem__)
        if held[greediest] >= heap.limit // _GREEDY or not others_can_run or now - self._since > _PATIENCE:
            self._since = None
            return greediest
        for job in {self._roster.find(number) for number in needy}:
            assert job is not None
            waits = job.contexts[:, Entry.GRANULES] != 0
            job.benched, job.contexts = (
                np.concatenate([job.benched, job.contexts[waits]]),
                job.contexts[~waits],
            )
            self.benched.add(job)
        return None

    def unbench(self, *, others_can_run: bool) -> set[Job]:
        """Gives the jobs that should try again now."""
        is_due = self._since is None or time.perf_counter() - self._since > _PATIENCE
        if (
            others_can_run
            and not is_due
            and not (self.may_have_eased and time.perf_counter() > self._next_collection)
        ):
            return set()
        jobs, self.benched = self.benched, set()
        for job in jobs:
            job.contexts, job.benched = np.concatenate([job.benched, job.contexts]), NO_ROWS
        return jobs


def needs_in(rows: Rows) -> dict[int, int]:
    """The granules that each submission of these saved contexts lacked."""
    short = rows[rows[:, Entry.GRANULES] != 0]
    short = short[np.argsort(short[:, Entry.GRANULES])]
    return dict(
        zip((short[:, Entry.TENANT] >> NUMBER_SHIFT).tolist(), short[:, Entry.GRANULES].tolist(), strict=True)
    )
