"""A tenant's life: opening it, queueing its work, and closing it with its result or its error.

Invariants:
- Users' code never runs here. Whatever may call it is put in `outcomes`, for the driver to run without the lock.
- A tenant that the running dispatch may have work of is closed only by its result. Otherwise it is dropped, and
  closed when that dispatch has ended, so that no line it printed is lost and no memory it uses is freed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection
from functools import partial
from time import perf_counter

import numpy as np

from vkasync.device.interface import Device
from vkasync.executor.backend import Stats, Tracer
from vkasync.executor.dispatching.clean_ups import CleanUps
from vkasync.executor.dispatching.program_queue import ProgramQueue
from vkasync.executor.dispatching.shortages import Shortages
from vkasync.executor.dispatching.tenants import Tenant, Tenants
from vkasync.executor.frame_heap import FrameHeap, out_of_frames

_BRIEF = 3e-4  # seconds; a submission that ends within this has no need of a wide dispatch


class Tenancy:
    count = 0  # of open tenants, and those that wait for a number
    slow = 0  # those of them that are slow
    events = 0  # grows whenever a tenant opens, has new work or closes
    has_lost_count = False  # blocks have been left in the heap, so `stats.live_frames` is too high

    def __init__(self, device: Device, heap: FrameHeap, tracer: Tracer | None) -> None:
        self.device, self.heap, self._tracer = device, heap, tracer
        self.tenants, self.stats = Tenants(), Stats()
        self.shortages = Shortages(device, heap, self.tenants)
        self.clean_ups = CleanUps(device, heap, self)
        self.ready: dict[ProgramQueue, None] = {}  # those with work that no dispatch has
        self.outcomes: deque[Callable[[], object]] = deque()

    def open(self, tenant: Tenant) -> None:
        self.count, self.slow, self.events = self.count + 1, self.slow + tenant.is_slow, self.events + 1
        tenant.queue.open += 1
        self._give_number(tenant)

    def _give_number(self, tenant: Tenant) -> None:
        if not self.tenants.admit(tenant):
            self.shortages.is_pressing = True
        elif tenant.map is not None:
            self.enqueue(tenant)
        elif not tenant.started:
            tenant.queue.newcomers.append(tenant)
            self.ready[tenant.queue] = None

    def enqueue(self, tenant: Tenant) -> None:
        """For one that has entries."""
        tenant.queue.shares.enqueue(tenant)
        self.ready[tenant.queue] = None

    def deliver_notes(self, tenant: Tenant) -> None:
        tenant.queue.replied[tenant] = self.ready[tenant.queue] = None
        self.events += 1

    def succeed(self, number: int, words: bytes) -> None:
        """That submission, or item of a map, has returned."""
        tenant = self.tenants.open.get(number) or self.tenants.find(number)
        if tenant is None:
            return
        if tenant.map is None:
            tenant.submission.succeed(words, self.heap.segments)
            self.close(tenant, is_tidy=not tenant.queue.loaded.program.keeps_storage)
        elif not tenant.is_dropped:
            items = np.array([number - tenant.number])
            tenant.map.note_results(items, np.frombuffer(words, "<u4")[None], self.heap.segments)
            self.review_map(tenant)

    def review_map(self, tenant: Tenant) -> None:
        """Some of its items have ended."""
        assert tenant.map is not None
        self.shortages.note_end()
        if tenant.queue.loaded.program.keeps_storage:
            self.note_garbage()
        if tenant.map.left == 0:
            tenant.map.succeed(b"", ())
            self.close(tenant, is_tidy=True) if tenant.map.first_error is None else self.drop(tenant)

    def fail_stuck(self, tenant: Tenant, number: int, make: Callable[[], BaseException]) -> None:
        """None of its tasks can run. It ends with that error, unless an earlier item of its map has failed."""
        if tenant in self.clean_ups:
            if not self.clean_ups.is_pending(tenant):
                self.drop(tenant)
            return
        self.note_garbage()
        if tenant.map is None:
            tenant.submission.fail(make())
        else:
            tenant.map.note_error(number - tenant.number, make)
            tenant.map.succeed(b"", ())
        self.clean_ups.begin(tenant)

    def fail(self, number: int, make: Callable[[], BaseException]) -> None:
        """Ends that submission, or item of a map, alone. `make` is called only if its error may be seen."""
        tenant = self.tenants.find(number)
        if tenant is None or not tenant.is_live(number):
            return
        self.note_garbage()
        if tenant.map is None:
            tenant.submission.fail(make())
            self.drop(tenant)
            return
        tenant.map.note_failure(number - tenant.number, make)
        if tenant.requests is not None:
            tenant.requests.forget(number)
        self.discard(tenant)
        self.review_map(tenant)

    def drop(self, tenant: Tenant) -> None:
        """Ends it before its time. Its outcome has been decided."""
        dispatch = tenant.queue.dispatch
        if tenant.is_closed:
            return
        if dispatch is not None and tenant in dispatch.batch.tenants:
            tenant.is_dropped = True
            dispatch.stop()
        else:
            self.close(tenant, is_tidy=not tenant.started)

    def close(self, tenant: Tenant, *, is_tidy: bool) -> None:
        queue, now = tenant.queue, perf_counter()
        tenant.is_closed, queue.last_ended_at = True, now
        self.count, self.slow, self.events = self.count - 1, self.slow - tenant.is_slow, self.events + 1
        queue.open -= 1
        self.tenants.remove(tenant)
        if queue.needs_all_workers and now - tenant.sent_at < _BRIEF:
            queue.needs_all_workers = False
        if queue.dispatch is not None:
            queue.dispatch.batch.tenants.pop(tenant, None)
        if not is_tidy:
            self.note_garbage()
            self.discard(tenant)
        if tenant.requests is not None:
            tenant.requests.close()
            tenant.requests = None
            queue.replied.pop(tenant, None)
        if not queue.open and queue in self.ready:
            queue.newcomers.clear()
            queue.shares.clear()
            del self.ready[queue]
        self.shortages.note_end()
        if self._tracer and not self.count:
            self._tracer.flush()
        self.outcomes.append(tenant.submission.end)

    def note_garbage(self) -> None:
        self.heap.has_garbage = self.has_lost_count = True

    def discard(self, tenant: Tenant) -> None:
        """Frees the contexts of whatever of it has ended."""
        if (tenant.map or len(tenant.contexts) or len(tenant.stalled)) and len(dropped := tenant.purge()):
            tenant.queue.vacate(dropped)
            self.note_garbage()

    def rest(self) -> None:
        """With no tenant and no dispatch, nothing in the heap is live."""
        if self.has_lost_count:
            self.stats.live_frames, self.has_lost_count = 0, False
        if self.heap.was_exhausted:
            self.heap.release()

    def start_afresh(self, largest_block: int) -> None:
        """Between dispatches, it tidies up unless a tenant has started."""
        if any(each.started for each in self.tenants.open.values()):
            return
        self.rest()
        if self.heap.is_stale:
            self.heap.reset(largest_block)

    def needs_quiet(self) -> bool:
        """Lets tenants that wait try again. Says whether the heap needs care, for which all dispatches must end."""
        tenants, shortages = self.tenants, self.shortages
        while tenants.waiting and tenants.has_room_for(tenants.waiting[0]):
            self._give_number(tenants.waiting.popleft())
        others_can_run = bool(self.ready) or any(each.queue.dispatch for each in tenants.open.values())
        for tenant in shortages.resume(others_can_run=others_can_run) if shortages.stalled else ():
            self.enqueue(tenant)
        is_needed = tenants.has_run_out or shortages.needs_care
        shortages.is_pressing = bool(
            is_needed or tenants.waiting or shortages.stalled or shortages.limits_sharing
        )
        return is_needed

    def fail_overdrawn(self, number: int) -> None:
        if (tenant := self.tenants.find(number)) is not None:
            self.fail(
                number, partial(out_of_frames, tenant.submission.memory or 0, "ex.submit(call, memory=...)")
            )

    def care_for_heap(self) -> None:
        for tenant in self.shortages.collect_if_due():
            self.fail_overdrawn(tenant.number)
        if self.tenants.has_run_out:
            if self.heap.segments:
                self.shortages.collect()
            self.tenants.start_again()
        if (victim := self.shortages.relieve()) is not None:
            self.heap.was_exhausted = True
            self.fail(victim, lambda: out_of_frames(self.heap.limit))
            if not self.count:
                self.rest()

    def forget(self, failed: list[Tenant], kept: Collection[ProgramQueue]) -> None:
        """Closes those tenants, and relies on nothing but the queues that are kept."""
        for tenant in failed:
            tenant.is_closed = True
            self.tenants.remove(tenant)
            if tenant.requests is not None:
                tenant.requests.close()
                tenant.requests = None
            self.outcomes.append(tenant.submission.end)
        left = [*self.tenants.open.values(), *self.tenants.waiting]
        self.count, self.slow = len(left), sum(each.is_slow for each in left)
        self.ready = {queue: None for queue in self.ready if queue in kept}
        self.note_garbage()
        if not kept:
            self.heap.was_exhausted, self.tenants = True, Tenants()
            self.shortages = Shortages(self.device, self.heap, self.tenants)
            self.rest()
