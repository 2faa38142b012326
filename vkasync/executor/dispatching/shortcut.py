"""Sends a submission to the device before it has a tenant, which a brief one then never needs.

A tenant's bookkeeping takes longer than a round trip to a running dispatch. Here it is put off, and done only if
the result is not back soon, or if any other step comes first.

Invariants:
- At most one submission is `pending`, and its queue has no tenant. Every step of the scheduler begins by adopting
  it, so nothing else can have changed since it was sent.
- Its program does not talk to the host, and it has no NumPy arguments and no cap.
"""

from __future__ import annotations

from time import perf_counter, sleep
from typing import Any

from vkasync.executor.dispatching.batch import Batch
from vkasync.executor.dispatching.dispatch import NEW, Dispatch
from vkasync.executor.dispatching.scheduler import Scheduler
from vkasync.executor.dispatching.tenants import Tenant
from vkasync.executor.submission import Submission
from vkasync.shaders.tenancy.layout import NUMBER_SHIFT, Topic

_PATIENCE = 1e-4  # seconds of polling, with the GIL held
_CPU_PATIENCE, _CPU_NAP = 5e-4, 1e-5  # a CPU driver needs the core
_RESULT = int(Topic.RESULT)


class Shortcut:
    """Only the thread that is driving uses it."""

    pending: Submission | None = None
    _dispatch: Dispatch
    _sent_at = 0.0

    def __init__(self, scheduler: Scheduler, lock: Any) -> None:
        self._scheduler, self._tenancy, self._lock = scheduler, scheduler.tenancy, lock
        self._naps, self._number = scheduler.launcher.is_on_cpu, 0

    def send(self, loaded: Any, arguments: bytes) -> bool:
        """Says whether it could. If so, the caller makes its submission `pending`."""
        scheduler, tenancy = self._scheduler, self._tenancy
        queue = scheduler.queues.get(loaded)
        if queue is None or queue.open or scheduler.commands or tenancy.shortages.is_pressing:
            return False
        if not (number := tenancy.tenants.next_number()):
            return False
        dispatch, self._number = queue.dispatch, number
        if dispatch is not None and dispatch.lingers and not (dispatch.is_stopped or dispatch.report):
            mailbox, batch = dispatch.mailbox, dispatch.batch
            if not mailbox.posted[mailbox.unread]:
                self._dispatch = dispatch
                if not batch.send_start(mailbox, number << NUMBER_SHIFT | NEW, arguments):
                    return False
                mailbox.give_late(batch.count - dispatch.first_late)
                self._sent_at = perf_counter()
                return True
        return not (tenancy.count or scheduler.arrivals) and self._launch(queue, arguments)

    def _launch(self, queue: Any, arguments: bytes) -> bool:
        """On a device that is otherwise idle."""
        scheduler, launcher = self._scheduler, self._scheduler.launcher
        try:
            if not self._lock.acquire(False):
                return False
            for dispatch in launcher.running[:]:
                scheduler.attend(dispatch)
            if launcher.running or self._tenancy.shortages.is_pressing:
                return False
            launcher.tidy_heap(queue)
            mailbox, batch = queue.mailbox or launcher.mailboxes.all[0], Batch(queue.loaded.width)
            batch.send_start(mailbox, self._number << NUMBER_SHIFT | NEW, arguments)
            self._dispatch = launcher.start(queue, mailbox, batch, queue.loaded.workers, True)
            self._sent_at = self._dispatch.started
            return True
        finally:
            try:
                self._lock.release()
            except RuntimeError:  # not acquired; a flag could be missed by an interrupt
                pass

    def receive(self) -> bytes | None:
        """The words of the pending submission's result, if they come soon. It is then no longer pending."""
        mailbox = self._dispatch.mailbox
        posted, unread, now = mailbox.posted, mailbox.unread, perf_counter()
        deadline = now + (_CPU_PATIENCE if self._naps else _PATIENCE)
        while not posted[unread] or (message := mailbox.next_message()) is None:
            if (now := perf_counter()) > deadline:
                return None
            if self._naps:
                sleep(_CPU_NAP)
        if message[0] != _RESULT or message[1] >> NUMBER_SHIFT != self._number:
            mailbox.unread = unread
            return None
        queue, tenancy, self.pending = self._dispatch.queue, self._tenancy, None
        queue.last_ended_at, queue.needs_all_workers, tenancy.events = now, False, tenancy.events + 1
        tenancy.tenants.pass_number()
        if now > self._dispatch.deadline:  # in a stream of such submissions, no step ever looks at it
            self._dispatch.stop()
        if queue.loaded.program.keeps_storage:
            tenancy.note_garbage()
        return message[3]

    def adopt(self) -> None:
        """Gives the pending submission the tenant that it would have had."""
        submission, dispatch = self.pending, self._dispatch
        assert submission is not None
        tenant = submission.state = Tenant(submission, dispatch.queue)
        tenant.entry, tenant.started, tenant.sent_at = dispatch.batch.count - 1, 1, self._sent_at
        dispatch.batch.tenants[tenant] = 0
        self._tenancy.open(tenant)
        self.pending = None
