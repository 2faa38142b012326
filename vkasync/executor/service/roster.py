"""The open jobs, by the numbers of their submissions.

Invariants:
- A number is used again only after the heap has been collected, so no dead block has a live owner.
- No two open jobs with a cap have the same account.
"""

from __future__ import annotations

from collections import deque

import numpy as np
from numpy.typing import NDArray

from vkasync.executor.service.jobs import Job, Map
from vkasync.executor.service.shared_heap import Numbers
from vkasync.shaders.tenancy.layout import ACCOUNTS, NUMBERS


class Roster:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}  # by their first number
        self.maps: list[Map] = []
        self.waiting: deque[Job] = deque()  # for a number or an account
        self.has_run_out = False  # the heap must be collected before `start_again`
        self._next = 1
        self._in_use: list[
            tuple[int, int]
        ] = []  # the ranges still ahead that were open at the last start, last first
        self._accounts: set[int] = set()

    def has_room_for(self, job: Job) -> bool:
        return not self.has_run_out and not (job.cap and len(self._accounts) == ACCOUNTS)

    def pass_number(self) -> int:
        """For a submission that has no job yet, and no cap. It is 0 if that is not easy."""
        if self._in_use or self._next >= NUMBERS:
            return 0
        self._next += 1
        return self._next - 1

    def admit(self, job: Job) -> bool:
        """If not, it waits."""
        first = self._next
        if (job.cap or self._in_use or self.has_run_out) and not (first := self._free_numbers(job)):
            self.waiting.append(job)
            return False
        self._next = first + job.count
        if self._next > NUMBERS:
            self.has_run_out = True
            self.waiting.append(job)
            return False
        self.enter(job, first)
        return True

    def _free_numbers(self, job: Job) -> int:
        first = self._next
        while self.has_room_for(job):
            if self._in_use and first + job.count > self._in_use[-1][0]:
                first = max(first, self._in_use.pop()[1])
            elif job.cap and first % ACCOUNTS in self._accounts:
                first += 1
            else:
                return first
        return 0

    def enter(self, job: Job, first: int) -> None:
        job.first, self.jobs[first] = first, job
        if job.cap:
            self._accounts.add(first % ACCOUNTS)
        if isinstance(job, Map):
            self.maps.append(job)

    def start_again(self) -> None:
        self._in_use = sorted(((first, first + job.count) for first, job in self.jobs.items()), reverse=True)
        self._next, self.has_run_out = 1, False

    def remove(self, job: Job) -> None:
        if self.jobs.pop(job.first, None) is not None:
            if job.cap:
                self._accounts.discard(job.first % ACCOUNTS)
            if isinstance(job, Map):
                self.maps.remove(job)

    def find(self, number: int) -> Job | None:
        job = self.jobs.get(number)
        if job is None:
            return next((each for each in self.maps if 0 <= number - each.first < each.count), None)
        return job

    def is_live(self, numbers: Numbers) -> NDArray[np.bool_]:
        live = np.isin(numbers, [first for first, job in self.jobs.items() if not isinstance(job, Map)])
        for job in self.maps:
            inside = (numbers >= job.first) & (numbers < job.first + job.count)
            live[inside] = ~job.done[numbers[inside] - job.first]
        return live
