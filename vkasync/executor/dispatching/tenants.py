"""Submissions as the device knows them: by number, with the work that they have outside a dispatch.

Invariants:
- Only the thread that is driving touches a tenant.
- A number is used again only after the heap has been collected, so no dead block has a live owner.
- No two open tenants with a cap have the same account.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.executor.frame_heap import MOST_BYTES, Numbers
from vkasync.executor.submission import Map, Submission
from vkasync.shaders.layout import GRANULE_BYTES
from vkasync.shaders.tenancy.layout import ACCOUNTS, ENTRY, NUMBER_SHIFT, NUMBERS, Action, Entry

Rows = NDArray[np.uint32]  # of entries
NO_ROWS: Rows = np.zeros((0, ENTRY), np.uint32)


class Note(NamedTuple):
    """A task for a worker to run, or a reply to wake one with."""

    tenant: int  # as the device writes it: a number and flags
    action: Action
    words: bytes


class Tenant:
    """The class's attributes are the defaults, which keeps making one quick."""

    number = 0  # that of its first item, if it is a map
    started = 0  # items
    entry = -1  # where the running dispatch has its start, unless it is a map
    sent_at = 0.0  # when it joined that dispatch
    cap = 0  # in granules
    map: Map | None = None
    progress = 0.0  # in its queue's virtual time
    is_queued = False  # for a share of the next dispatch
    is_hungry = True  # it may have work for more workers
    is_slow = False  # the host's part in it can take long
    is_dropped = False  # it will be closed when the running dispatch has ended
    is_closed = False
    contexts = NO_ROWS
    stalled = NO_ROWS  # contexts that wait for memory
    notes: deque[Note] | tuple[()] = ()
    requests: Any = None  # its `Requests`, if its program talks to the host

    def __init__(self, submission: Submission, queue: Any) -> None:
        self.submission, self.queue, self.count = submission, queue, submission.count
        if submission.memory is not None:
            self.cap = min(submission.memory, MOST_BYTES) // GRANULE_BYTES
        if type(submission) is Map:
            self.map = submission

    @property
    def entries(self) -> int:
        """About how many it could fill."""
        return len(self.contexts) + len(self.notes) + (0 if len(self.stalled) else self.count - self.started)

    @property
    def waits_for_host(self) -> bool:
        return self.requests is not None and self.requests.is_awaited

    def add_note(self, note: Note) -> None:
        if not isinstance(self.notes, deque):
            self.notes = deque()
        self.notes.append(note)

    def is_live(self, number: int) -> bool:
        return not (self.is_dropped or self.is_closed or (self.map and self.map.done[number - self.number]))

    def purge(self) -> Rows:
        """Drops the work of whatever has ended, and gives its contexts."""
        if self.is_closed:
            dropped = np.concatenate([self.contexts, self.stalled])
            self.contexts, self.stalled, self.notes = NO_ROWS, NO_ROWS, ()
            return dropped
        if self.map is None:
            return NO_ROWS
        if self.notes:
            self.notes = deque(note for note in self.notes if self.is_live(note.tenant >> NUMBER_SHIFT))
        both = self.contexts, self.stalled
        ended = [self.map.done[(rows[:, Entry.TENANT] >> NUMBER_SHIFT) - self.number] for rows in both]
        self.contexts, self.stalled = both[0][~ended[0]], both[1][~ended[1]]
        return np.concatenate([both[0][ended[0]], both[1][ended[1]]])


class Tenants:
    def __init__(self) -> None:
        self.open: dict[int, Tenant] = {}  # by number
        self.maps: list[Tenant] = []
        self.waiting: deque[Tenant] = deque()  # for a number or an account
        self.has_run_out = False  # the heap must be collected before `start_again`
        self._next = 1
        self._in_use: list[
            tuple[int, int]
        ] = []  # the ranges ahead that were open at the last start, last first
        self._accounts: set[int] = set()

    def has_room_for(self, tenant: Tenant) -> bool:
        return not self.has_run_out and not (tenant.cap and len(self._accounts) == ACCOUNTS)

    def next_number(self) -> int:
        """That which `admit` will give a single submission with no cap, or 0 if that is not easy to say."""
        return 0 if self._in_use or self._next >= NUMBERS else self._next

    def pass_number(self) -> None:
        self._next += 1

    def admit(self, tenant: Tenant) -> bool:
        """If not, it waits."""
        first = self._free_number(tenant) if tenant.cap or self._in_use or self.has_run_out else self._next
        if first:
            self._next = first + (tenant.count or 1)
            self.has_run_out = self._next > NUMBERS
        if not first or self.has_run_out:
            self.waiting.append(tenant)
            return False
        tenant.number, self.open[first] = first, tenant
        if tenant.cap:
            self._accounts.add(first % ACCOUNTS)
        if tenant.map:
            self.maps.append(tenant)
        return True

    def _free_number(self, tenant: Tenant) -> int:
        first = self._next
        while self.has_room_for(tenant):
            if self._in_use and first + (tenant.count or 1) > self._in_use[-1][0]:
                first = max(first, self._in_use.pop()[1])
            elif tenant.cap and first % ACCOUNTS in self._accounts:
                first += 1
            else:
                return first
        return 0

    def start_again(self) -> None:
        spans = ((first, first + (tenant.count or 1)) for first, tenant in self.open.items())
        self._in_use, self._next, self.has_run_out = sorted(spans, reverse=True), 1, False

    def remove(self, tenant: Tenant) -> None:
        if self.open.pop(tenant.number, None) is None:
            if tenant in self.waiting:
                self.waiting.remove(tenant)
        elif tenant.cap:
            self._accounts.discard(tenant.number % ACCOUNTS)
        if tenant.map and tenant in self.maps:
            self.maps.remove(tenant)

    def find(self, number: int) -> Tenant | None:
        tenant = self.open.get(number)
        if tenant is None:
            return next((each for each in self.maps if 0 <= number - each.number < each.count), None)
        return tenant

    def are_live(self, numbers: Numbers) -> NDArray[np.bool_]:
        return self.among(self.open.values(), numbers)

    @staticmethod
    def among(tenants: Collection[Tenant], numbers: Numbers) -> NDArray[np.bool_]:
        """Whether each number is that of one of these tenants, and has not ended."""
        live = np.isin(numbers, [tenant.number for tenant in tenants if tenant.map is None])
        for tenant in tenants:
            if tenant.map is not None:
                inside = (numbers >= tenant.number) & (numbers < tenant.number + tenant.count)
                live[inside] = ~tenant.map.done[numbers[inside] - tenant.number]
        return live
