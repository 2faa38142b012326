"""Starts dispatches: it decides whether one may start now, and with which entries, workers and budget."""

from __future__ import annotations

from time import perf_counter

from vkasync.device.interface import Device
from vkasync.executor.dispatching.batch import Batch
from vkasync.executor.dispatching.dispatch import NEW, SHARED_SLICE, TENANTS_PER_SLICE, Dispatch
from vkasync.executor.dispatching.mailbox import Mailbox, Mailboxes
from vkasync.executor.dispatching.program_queue import ProgramQueue
from vkasync.executor.dispatching.tenancy import Tenancy

# All times are in seconds.
_RESIDENT_LINGER = 0.04  # a dispatch with no work ends after half of this at least, and all of it at most
_BRIEF_LINGER = 2e-4  # likewise without `resident`, and only while small submissions follow closely
_LONGEST_STAY = 2.0  # without `slice_ms`, a context that no worker is free to restore would wait for ever
_CROWDED_FOR = 0.1  # after a late entry has found no worker, some are reserved for this long
_TICK_ON_A_CPU = 0.008  # each dispatch costs a CPU driver most of a millisecond
_NARROW = 32  # a narrow dispatch has this fraction of the workers, and a wide one may reserve as many


class Launcher:
    def __init__(
        self,
        device: Device,
        tenancy: Tenancy,
        mailboxes: Mailboxes,
        slice_seconds: float | None,
        resident: bool,
    ) -> None:
        self.tenancy, self.mailboxes = tenancy, mailboxes
        self.running: list[Dispatch] = []
        self.is_resident = resident and mailboxes.are_live
        self.is_on_cpu = device.info.kind == "cpu"  # it needs the cores that polling would take
        self._heap, self._slice, self._is_live = tenancy.heap, slice_seconds, mailboxes.are_live
        self._virtual_time, self.brief_linger = 0.0, 0.0 if self.is_on_cpu else _BRIEF_LINGER

    def launch(self, queue: ProgramQueue) -> bool:
        """Says whether it could. If not, it asks a dispatch that is in the way to end."""
        loaded, running, tenancy = queue.loaded, self.running, self.tenancy
        workers, newcomers, is_wide = loaded.workers, queue.newcomers, True
        mailbox = self.mailboxes.free_one(queue.mailbox)
        if running:
            narrow = max(workers // _NARROW, 1)
            is_lone = tenancy.count == queue.open and (queue.needs_all_workers or not self.is_resident)
            if loaded.program.forks:
                is_wide = bool(queue.shares) or is_lone or len(newcomers) > 8 * narrow
            else:
                is_wide = queue.open > 8 * narrow or any(each.queue is queue for each in tenancy.tenants.maps)
            in_the_way = [each for each in running if mailbox is None or (is_wide and each.is_wide)]
            if in_the_way or mailbox is None:
                first = min(in_the_way, key=lambda each: (bool(each.batch.tenants), each.started))
                if first.has_had_its_turn(queue, perf_counter()):
                    first.stop()
                return False
            workers = workers if is_wide else narrow
        else:
            self.tidy_heap(queue)
        assert mailbox is not None

        batch = self._fill(queue)
        if batch.tenants:
            self.start(queue, mailbox, batch, workers, is_wide)
        return True

    def tidy_heap(self, queue: ProgramQueue) -> None:
        """Before a launch beside no other."""
        if self._heap.is_stale or self.tenancy.has_lost_count:
            self.tenancy.start_afresh(queue.loaded.program.largest_block_bytes)

    def start(
        self, queue: ProgramQueue, mailbox: Mailbox, batch: Batch, workers: int, is_wide: bool
    ) -> Dispatch:
        loaded, running = queue.loaded, self.running
        self._virtual_time = queue.progress = max(queue.progress, self._virtual_time)
        now, linger, reserved = perf_counter(), 0.0, 0
        if self._is_live and loaded.is_warm and not (batch.has_map or loaded.program.needs_host_time):
            if self.is_resident:
                linger = _RESIDENT_LINGER
            elif now - queue.last_ended_at < self.brief_linger and not (is_wide and queue.has_spread):
                linger = self.brief_linger
        if not loaded.program.forks:  # a power of two, so that the same commands serve again
            wanted = max(1 << (batch.count - 1).bit_length(), workers // _NARROW if linger else 1)
            workers, is_wide = min(workers, wanted), is_wide and wanted > workers // _NARROW
        elif not is_wide:
            reserved = workers // 2
        elif not self.is_on_cpu and (linger or now - queue.last_crowded_at < _CROWDED_FOR):
            reserved = workers // _NARROW
        for tenant in batch.tenants:
            tenant.sent_at = now
        dispatch = Dispatch(queue, mailbox, batch, workers, is_wide)
        if running:
            dispatch.has_begun = False
        queue.dispatch, mailbox.is_busy = dispatch, True
        running.append(dispatch)
        dispatch.launch(self._heap, self._seconds_for(dispatch, linger), linger, reserved)
        return dispatch

    def _fill(self, queue: ProgramQueue) -> Batch:
        batch, newcomers, shares = Batch(queue.loaded.width), queue.newcomers, queue.shares
        # A few newcomers beside one other tenant take nothing from it that is worth dividing the workers for.
        others = len(shares) + len(queue.replied)
        if queue.may_start and len(newcomers) <= (
            0 if others > 1 else shares.capacity // (_NARROW if others else 1)
        ):
            newcomers = [each for each in newcomers if not (each.is_closed or batch.add_start(each, NEW))]
        if newcomers or others:
            for tenant in (*newcomers, *queue.replied):
                if tenant.count or not (tenant.is_closed or batch.add_start(tenant, NEW)):
                    shares.enqueue(tenant)
            queue.replied.clear()
            shares.fill(batch, queue.may_start)
        queue.newcomers.clear()
        if not shares:
            del self.tenancy.ready[queue]
        return batch

    def _seconds_for(self, dispatch: Dispatch, linger: float) -> float | None:
        loaded, batch, seconds = dispatch.queue.loaded, dispatch.batch, self._slice
        if seconds is None and (linger or batch.pieces):
            seconds = _LONGEST_STAY
        if loaded.is_warm and not loaded.program.needs_host_time:
            if self._is_live:
                return seconds
            submission = next(iter(batch.tenants)).submission
            if self.tenancy.count == submission.count == 1 and submission.is_blocking and loaded.is_plain:
                deadline = submission.deadline
                return (
                    seconds
                    if deadline is None or seconds is None
                    else min(seconds, deadline - perf_counter())
                )
        brief = SHARED_SLICE * (1 + len(batch.tenants) // TENANTS_PER_SLICE)
        if self.is_on_cpu and self._is_live and loaded.is_warm:  # it ends only so that time can advance
            brief = max(brief, _TICK_ON_A_CPU)
        return min(brief, seconds or _LONGEST_STAY)
