"""Admits submissions, has dispatches launched for them, and looks after those until they end.

Invariants:
- Other threads only add to `arrivals` and `commands`. All else belongs to the thread that is driving, which
  holds the connection's lock.
- A program has at most one dispatch at a time. The heap is grown or collected only while none runs at all.
- A step on behalf of one submission changes nothing that a queue with other tenants depends on. So after an
  interrupt, dropping the other queues is enough to recover.
"""

from __future__ import annotations

import contextlib
import operator
from collections import deque
from collections.abc import Callable
from time import perf_counter

from vkasync.device.interface import Device
from vkasync.executor.backend import Tracer
from vkasync.executor.dispatching.completion import Completion
from vkasync.executor.dispatching.dispatch import LEAST_TURN, Dispatch
from vkasync.executor.dispatching.launcher import Launcher
from vkasync.executor.dispatching.mailbox import Mailboxes
from vkasync.executor.dispatching.program_queue import ProgramQueue, ProgramQueues
from vkasync.executor.dispatching.requests import Requests
from vkasync.executor.dispatching.tenancy import Tenancy
from vkasync.executor.dispatching.tenants import Tenant
from vkasync.executor.frame_heap import FrameHeap
from vkasync.executor.submission import Submission
from vkasync.lang.errors import DeviceError

# Seconds after which a submission has outgrown a narrow dispatch.
_NARROW_STAY, _LONE_NARROW_STAY = 1e-3, 2e-4
_SMALL = 1e-4  # seconds within which a small submission ends
_SLOW_BYTES = 1 << 20
_progress = operator.attrgetter("progress")


class Scheduler:
    def __init__(
        self,
        device: Device,
        heap: FrameHeap,
        tracer: Tracer | None,
        slice_seconds: float | None,
        resident: bool,
    ) -> None:
        self.arrivals: dict[Submission, None] = {}
        self.commands: deque[Callable[[], object]] = deque()
        self.mailboxes, self.queues = Mailboxes(device, tracer), ProgramQueues(device)
        self.tenancy = Tenancy(device, heap, tracer)
        self.launcher = Launcher(device, self.tenancy, self.mailboxes, slice_seconds, resident)
        self.running = self.launcher.running
        self._is_live = self.mailboxes.are_live
        self._completion = Completion(self.tenancy, self._is_live)
        self._check_seconds = 1e-3 if self.launcher.is_on_cpu else 2e-4

    @property
    def has_work(self) -> bool:
        """Whether a step would do more than look at a dispatch that nobody waits for."""
        tenancy = self.tenancy
        is_moving = tenancy.count and (
            self.running
            or tenancy.ready
            or tenancy.clean_ups
            or tenancy.shortages.stalled
            or tenancy.tenants.waiting
        )
        return bool(self.arrivals or self.commands or tenancy.outcomes or is_moving)

    def step(self, *, is_brief: bool = False) -> bool:
        """Does what can be done without waiting. A brief step refuses, and says so, if that could take long."""
        if is_brief and self.tenancy.slow:
            return False
        # Listed first: whatever was cancelled before one of these was submitted is then among the commands.
        arrived = list(self.arrivals)
        while self.commands:
            self.commands.popleft()()
        for submission in arrived:
            self.admit(submission)
        return not (is_brief and self.tenancy.slow) and self._advance(None, may_care_for_heap=not is_brief)

    def admit(self, submission: Submission) -> None:
        tenancy = self.tenancy
        if submission.is_cancelled or submission.has_ended or submission.state is not None:
            if submission.state is None:
                tenancy.outcomes.append(submission.end)
        else:
            try:
                tenant = submission.state = Tenant(submission, self.queues[submission.loaded])
            except MemoryError as error:
                submission.fail(error.with_traceback(None))
                tenancy.outcomes.append(submission.end)
            else:
                if submission.call_runner is not None and submission.loaded.program.host_sites:
                    tenant.requests = Requests(tenant, tenancy, self.commands.append)
                if (
                    tenant.requests
                    or tenant.map
                    or (submission.transfers and submission.transfers.nbytes > _SLOW_BYTES)
                ):
                    tenant.is_slow = True
                tenancy.open(tenant)
        self.arrivals.pop(submission, None)

    def cancel(self, submission: Submission) -> None:
        if submission.state is None:
            self.admit(submission)
        else:
            self.tenancy.clean_ups.begin(submission.state)

    def step_for(self, submission: Submission, patience: float) -> bool:
        """Steps for this submission alone, and polls for up to `patience`. Says whether that can get it anywhere."""
        tenancy, tenant = self.tenancy, submission.state
        if self.commands or tenancy.outcomes:
            return False
        if tenant is None:
            if self.queues[submission.loaded].open:
                return False
            self.admit(submission)
            if (tenant := submission.state) is None:
                return True
        queue, end = tenant.queue, perf_counter() + patience
        while not tenant.is_closed:
            if queue.open > 1 or not self._advance(queue, may_care_for_heap=tenancy.count == 1):
                return False
            dispatch = queue.dispatch
            if dispatch is not None and not self.mailboxes.are_mapped:
                self.attend(dispatch)
            if tenant.is_closed or perf_counter() >= end:
                break
            if dispatch is not None and dispatch.report is None:
                posted, unread = dispatch.mailbox.posted, dispatch.mailbox.unread
                while not posted[unread] and perf_counter() < end:
                    pass
        return True

    def _advance(self, own: ProgramQueue | None, *, may_care_for_heap: bool) -> bool:
        """Says False if it has left something undone that the queue needs."""
        tenancy, running = self.tenancy, self.running
        for dispatch in running[:]:
            if own is None or dispatch.queue is own or not dispatch.queue.open:
                self.attend(dispatch)
        if tenancy.clean_ups and own is None:
            tenancy.clean_ups.advance()
        if tenancy.outcomes and not self.mailboxes.are_mapped:  # a launch would hold them up
            return True
        if tenancy.shortages.is_pressing:
            if not may_care_for_heap:
                return False
            if tenancy.needs_quiet():
                for dispatch in running:
                    dispatch.stop()
                if running:
                    return True
                tenancy.care_for_heap()
        ready = tenancy.ready
        if own is None:
            for queue in sorted(ready, key=_progress) if len(ready) > 1 else list(ready):
                if queue.dispatch is None:
                    self._launch(queue)
        elif own.dispatch is None and own in ready:
            return len(ready) == 1 and (self._launch(own) or tenancy.count == 1)
        return True

    def _launch(self, queue: ProgramQueue) -> bool:
        try:
            return self.launcher.launch(queue)
        except MemoryError as error:
            # An unmapped mailbox runs the dispatch before it returns, so there the work may have been done.
            if (dispatch := queue.dispatch) is None or not self.mailboxes.are_mapped:
                raise
            newest = max(dispatch.batch.tenants, key=lambda each: each.number)
            newest.submission.fail(error.with_traceback(None))
            self.tenancy.drop(newest)
            self._completion.take_back(dispatch)
            self._forget(dispatch)
            return True

    def attend(self, dispatch: Dispatch) -> None:
        queue, mailbox, ready = dispatch.queue, dispatch.mailbox, self.tenancy.ready
        if mailbox.posted[mailbox.unread] and not (dispatch.reads_in_bulk or self._completion.holds_results):
            self._completion.read_messages(dispatch)
        if queue in ready and self._is_live and not dispatch.is_stopped:
            # Without tenants or a reason to stay it is about to end, and the next would start sooner.
            if (dispatch.lingers or dispatch.batch.tenants) and dispatch.report is None:
                dispatch.send_late()
                if not (queue.newcomers or queue.replied or queue.shares):
                    del ready[queue]
                elif dispatch.has_had_its_turn(queue, perf_counter()):
                    dispatch.stop()
        if (
            dispatch.report is not None or dispatch.reads_in_bulk or not self._is_live
        ) and mailbox.has_ended():
            self._complete(dispatch)
            return
        if (now := perf_counter()) - dispatch.checked > self._check_seconds:
            dispatch.checked = now
            if mailbox.has_ended():  # this also finds out if the device is lost
                self._complete(dispatch)
            elif self._is_live and now > dispatch.deadline:
                dispatch.stop()
            elif self._is_live and dispatch.batch.tenants and not dispatch.is_stopped:
                self._review(dispatch, now)

    def _review(self, dispatch: Dispatch, now: float) -> None:
        if dispatch.is_wide and not self.launcher.is_resident:
            # Work of some size gains little from joining, and does better with a fresh heap and no reserved workers.
            dispatch.lingers &= now - next(iter(dispatch.batch.tenants)).sent_at < _SMALL
        if dispatch.is_kept_out():
            for other in self.running:
                if other.is_wide and (now - other.started > LEAST_TURN or not other.batch.tenants):
                    other.stop()
        elif dispatch.keeps_others_waiting(
            now, _LONE_NARROW_STAY if self.tenancy.count == 1 else _NARROW_STAY
        ):
            dispatch.stop()

    def _complete(self, dispatch: Dispatch) -> None:
        self._completion.complete(dispatch)
        self._forget(dispatch)

    def _forget(self, dispatch: Dispatch) -> None:
        self.running.remove(dispatch)
        dispatch.mailbox.is_busy = False
        if not (self.running or self.tenancy.count):
            self.tenancy.rest()

    def finish_dispatches(self) -> None:
        """Stops them all, and takes in what they have done."""
        for dispatch in self.running[:]:
            dispatch.mailbox.finish()
            self._complete(dispatch)

    def abandon(self, make: Callable[[], BaseException], only: Submission | None = None) -> None:
        """Fails every open submission, or `only` one, after something that may have left any state half changed."""
        tenancy = self.tenancy
        tenants = [*tenancy.tenants.open.values(), *tenancy.tenants.waiting]
        kept = {each.queue for each in tenants if only is not None and each.submission is not only}
        failed = [each for each in tenants if each.queue not in kept]
        for tenant in failed:
            tenant.submission.fail(make())
            tenant.is_dropped = True
        ended, self.running[:] = self.running[:], [each for each in self.running if each.queue in kept]
        for mailbox in self.mailboxes.all:
            if all(each.mailbox is not mailbox for each in self.running):
                with contextlib.suppress(DeviceError):
                    mailbox.finish()
                    for dispatch in (each for each in ended if each.mailbox is mailbox and only is None):
                        self._completion.read_messages(dispatch)  # for the lines that it has printed
                mailbox.reset()
                mailbox.is_busy = False
        tenancy.forget(failed, kept)
        for loaded, queue in list(self.queues.items()):
            if queue not in kept:
                queue.dispatch = None
                self.queues.pop(loaded).free()
