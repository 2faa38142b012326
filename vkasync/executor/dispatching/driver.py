"""The threads that move a scheduler on.

Invariants:
- One thread drives at a time. Whoever is waiting does so if it can, which saves two hand-overs through the GIL.
- A thread that waits for a submission drives only that one, and only if its program has no other. An interrupt in
  that thread can then harm no other submission.
- An event loop whose coroutines wait drives all submissions, for as long as the steps are brief and frequent.
- A background thread does the rest. It looks for work at every tick, so that `submit` need not wake it, and ends
  once there has been none for a while.
"""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
from functools import partial
from threading import get_ident
from time import perf_counter, sleep
from typing import Any

from vkasync.executor.connection import CLOSED, Connection
from vkasync.executor.dispatching.scheduler import Scheduler
from vkasync.executor.dispatching.shortcut import Shortcut
from vkasync.executor.futures import Cancelled
from vkasync.executor.submission import Submission
from vkasync.lang.errors import DeviceError
from vkasync.lang.task import Call

# All times are in seconds.
_TICK = 5e-4
_QUIET = 0.05  # after which the background thread ends
_SPIN = 1e-4  # of polling with the GIL held
_BUSY_WAIT = 0.01  # for which a waiting thread polls without sleeping
_LOOP_WAIT = 1e-3  # for which an event loop polls when nothing happens
_LOOP_GRACE = 3e-3  # after which the background thread no longer counts on a loop that is busy
_SHORTEST_NAP, _LONGEST_NAP = 1e-5, 1e-3
_STEP_PATIENCE = 0.25
_CLOSED_MIDWAY = "a signal handler or finalizer closed the executor in the middle of a submission"


def _nap_after(waited: float) -> float:
    """Sleeping for this long adds about a hundredth to a wait."""
    return min(max(waited / 100, _SHORTEST_NAP), _LONGEST_NAP)


class Driver:
    _driver: int | None = None  # the thread that is driving
    _is_stepping = False
    _thread: threading.Thread | None = None
    _thread_waits = False  # for its turn to drive
    _polling: asyncio.AbstractEventLoop | None = None  # the loop that has a poll scheduled
    _is_crowded = False  # the last poll of a loop found several submissions, so they are better sent together
    _covered_until = 0.0  # until when others are doing the background thread's work
    _active_at = 0.0  # when there last was any

    def __init__(self, connection: Connection, scheduler: Scheduler) -> None:
        self.connection, self.scheduler, self._lock = connection, scheduler, connection.turn()
        self._is_mapped, self._is_live = scheduler.mailboxes.are_mapped, scheduler.mailboxes.are_live
        self._spins = self._is_mapped and not scheduler.launcher.is_on_cpu
        self._driving, self._starting = threading.RLock(), threading.RLock()
        self._shortcut = Shortcut(scheduler, self._lock)
        self._bell = threading.Lock()  # it rings while it is unlocked
        connection.users.add(self)
        connection.locks.append(self._driving)

    def start(self, submission: Submission) -> None:
        if not submission.is_sent:
            self.scheduler.arrivals[submission] = None
        if self._thread is None:
            self._start_thread()

    def send_at_once(self, call: Call[Any], loaded: Any, arguments: bytes) -> Submission | None:
        shortcut = self._shortcut
        if not (self._is_live and loaded.is_plain) or self._thread_waits or self._is_crowded or self._driver:
            return None
        try:
            if not self._driving.acquire(False) or shortcut.pending is not None or self.connection.closed:
                return None
            try:
                self._driver, self._is_stepping = get_ident(), True
                if not shortcut.send(loaded, arguments):
                    return None
                submission = shortcut.pending = Submission(call, self)  # while the device is at work
                submission.loaded, submission.arguments, submission.is_sent = loaded, arguments, True
                return submission
            except BaseException as error:
                with self._lock:
                    self._recover(Submission(call, self))
                if not isinstance(error, Exception):
                    raise
                return None  # the ordinary way will meet the same error
            finally:
                self._driver, self._is_stepping = None, False
        finally:
            try:
                self._driving.release()
            except RuntimeError:  # not acquired; a flag could be missed by an interrupt
                pass

    def _receive(self, submission: Submission) -> None:
        """For one that was sent at once."""
        shortcut = self._shortcut
        try:
            if (
                not self._driving.acquire(False)
                or shortcut.pending is not submission
                or self.connection.closed
            ):
                return
            try:
                self._driver, self._is_stepping = get_ident(), True
                if (words := shortcut.receive()) is None:
                    return
                if submission.future is None:  # then no other thread knows of it
                    submission.result, submission.has_ended = submission.loaded.codec.decode(words), True
                else:
                    submission.succeed(words, ())
                    submission.end()
            except BaseException:
                with self._lock:
                    self._recover(submission)
                raise
            finally:
                self._driver, self._is_stepping = None, False
        finally:
            try:
                self._driving.release()
            except RuntimeError:
                pass

    def cancel(self, submission: Submission) -> None:
        self.scheduler.commands.append(partial(self.scheduler.cancel, submission))
        self.hasten() if self._polling is None else self._start_thread()

    def hasten(self) -> None:
        self._covered_until = 0.0
        if self._bell.locked():
            with contextlib.suppress(RuntimeError):  # another thread has rung
                self._bell.release()
        if self._thread is None:
            self._start_thread()

    def work_for(self, submission: Submission, deadline: float | None) -> None:
        if self._shortcut.pending is submission and self._driver is None:
            self._receive(submission)
            if submission.has_ended:
                return
        arrivals, self._is_crowded = self.scheduler.arrivals, False
        is_new = submission.is_blocking and submission.state is None and not submission.is_sent
        try:
            if self._driver is not None and self._driver == get_ident():
                self._drive_from_outcome(submission, deadline)
            elif is_new or submission.is_sent or submission.state is not None or submission in arrivals:
                loaded: Any = submission.loaded
                if loaded.is_plain and (self._is_mapped or submission.is_blocking):
                    self._drive_own(submission, deadline)
        finally:
            if not submission.has_ended:
                if is_new and submission.state is None:
                    arrivals[submission] = None
                self.hasten()

    def _drive_own(self, submission: Submission, deadline: float | None) -> None:
        scheduler, patience, started = self.scheduler, _SPIN if self._spins else 0, 0.0
        # Otherwise the background thread could take over at once, and each hand-over costs a sleep.
        if scheduler.tenancy.count <= (submission.state is not None) and not scheduler.arrivals:
            self._covered_until = perf_counter() + 2 * _LONGEST_NAP
        if self._thread_waits:  # locks are not fair
            sleep(0)
        while self._drive(submission, patience) and not submission.has_ended:
            now = perf_counter()
            started, is_alone = started or now, scheduler.tenancy.count == 1 and not scheduler.arrivals
            if (deadline is not None and now >= deadline) or not (is_alone or now - started < _LOOP_WAIT):
                return
            if is_alone:
                self._covered_until = now + 2 * _LONGEST_NAP
            if now - started > _BUSY_WAIT and not submission.is_blocking:  # Ctrl-C should not end this one
                return
            if now - started > _BUSY_WAIT or not self._spins:
                sleep(_nap_after(now - started) if self._is_mapped else _SHORTEST_NAP)

    def _drive(self, own: Submission | None, patience: float = 0, *, may_block: bool = False) -> bool:
        """One step and its outcomes: for `own` alone, or for all. Says whether it could take it."""
        # An interrupt can come after any call, so the `finally` blocks make none before they release.
        scheduler, outer, is_inside, this_thread = self.scheduler, self._driver, False, get_ident()
        try:
            if not (
                self._driving.acquire(False) or self._driving.acquire(timeout=-1 if may_block else _SPIN)
            ):
                return False
            outer = self._driver
            try:
                self._driver = this_thread
                if not self._lock.acquire(may_block):
                    return False
                if self.connection.closed:
                    raise DeviceError(CLOSED)
                if own is not None and self._shortcut.pending not in (None, own):
                    return False  # the background thread adopts it, where no interrupt can fail it
                self._is_stepping = is_inside = True
                if self._shortcut.pending is not None:
                    self._shortcut.adopt()
                could = (
                    scheduler.step(is_brief=not may_block)
                    if own is None
                    else scheduler.step_for(own, patience)
                )
                is_inside = False
            except Exception as error:
                could, is_inside = False, False
                self._fail_all(error)
            finally:
                if is_inside:  # it was interrupted
                    self._recover(own)
                self._is_stepping = False
                try:
                    self._lock.release()
                except RuntimeError:  # not acquired; a flag could be missed by an interrupt
                    pass
            outcomes = scheduler.tenancy.outcomes
            while outcomes and (could or may_block or self.connection.closed):
                outcome = outcomes[0]
                try:
                    del outcomes[0]
                    outcome()
                except BaseException:
                    if own is not None:  # it was interrupted, and the background thread will finish it
                        outcomes.appendleft(outcome)
                    raise
            return could
        finally:
            if self._driver == this_thread:
                self._driver = outer
            try:
                self._driving.release()
            except RuntimeError:
                pass

    def _recover(self, own: Submission | None) -> None:
        self._fail_pending(Cancelled())
        self.scheduler.abandon(Cancelled, own)
        if own is not None and (own.state is None or own.state.queue not in self.scheduler.queues.values()):
            own.fail(Cancelled())
            self.scheduler.tenancy.outcomes.append(own.end)
            self.hasten()

    def _fail_pending(self, error: BaseException) -> None:
        if (pending := self._shortcut.pending) is not None:
            pending.fail(error)
            self.scheduler.tenancy.outcomes.append(pending.end)
            self._shortcut.pending = None

    @property
    def _has_work(self) -> bool:
        return self._shortcut.pending is not None or self.scheduler.has_work

    def _drive_from_outcome(self, submission: Submission, deadline: float | None) -> None:
        """Users' code can wait on the driving thread: the file that a task prints to, or a signal handler."""
        if self._is_stepping:
            raise DeviceError(
                "a signal handler or finalizer waited for a submission in the middle of another"
            )
        if submission.is_blocking and not submission.is_sent:
            self.scheduler.arrivals[submission] = None
        while not submission.has_ended and (deadline is None or perf_counter() < deadline):
            self._drive(None, may_block=True)
            sleep(_SHORTEST_NAP)

    def poll_from(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._polling is loop:
            return
        if not self._is_mapped or self.scheduler.tenancy.slow:
            self.hasten()
            return
        self._polling, self._active_at = loop, perf_counter()
        self._covered_until = self._active_at + _LOOP_GRACE
        loop.call_soon(self._poll, loop)

    def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._polling is not loop:
            return
        scheduler, events, self._polling = self.scheduler, self.scheduler.tenancy.events, None
        self._covered_until = perf_counter() + _LOOP_GRACE
        self._is_crowded = scheduler.tenancy.count + len(scheduler.arrivals) > 1
        could = self._drive(None)
        now = perf_counter()
        if scheduler.tenancy.events != events:
            self._active_at = now
        if not self._has_work:
            return
        if could and now - self._active_at < _LOOP_WAIT:
            self._polling = loop
            loop.call_soon(self._poll, loop)
        else:
            self.hasten()

    def _fail_all(self, error: Exception) -> None:
        """The caller holds both locks, or the device is closed."""
        scheduler = self.scheduler

        def make() -> BaseException:
            return DeviceError(*error.args) if type(error) is DeviceError else error

        if self.connection.closed:
            scheduler.commands.clear()
        self._fail_pending(make())
        if scheduler.tenancy.count or scheduler.queues:
            scheduler.abandon(make)
        for submission in list(scheduler.arrivals):
            submission.fail(make())
            scheduler.tenancy.outcomes.append(submission.end)
            scheduler.arrivals.pop(submission, None)

    def _start_thread(self) -> None:
        with self._starting:
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="vkasync driver", daemon=True)
                self._active_at = perf_counter()
                thread.start()
                self._thread = thread

    def _serve(self) -> None:
        """It sleeps between steps. A thread that spins keeps the GIL from those that it has just woken."""
        scheduler, nap, events, busy_at = self.scheduler, _TICK, -1, 0.0
        while True:
            has_rung = self._bell.acquire(timeout=nap)
            nap, now, before = _TICK, perf_counter(), scheduler.tenancy.events
            if self._has_work and now > self._covered_until:
                self._polling, self._thread_waits = None, True
                try:
                    self._drive(None, may_block=True)
                except BaseException:  # every submission depends on this thread
                    sys.excepthook(*sys.exc_info())
                self._thread_waits = False
                self._active_at = now = perf_counter()
                if has_rung or scheduler.tenancy.events != before or not self._is_mapped:
                    busy_at = now
                if self._has_work:
                    nap = _nap_after(now - busy_at)
            elif scheduler.tenancy.events != events:
                self._active_at = now
            elif not self._has_work and (now - self._active_at > _QUIET or self.connection.closed):
                with self._starting:
                    self._thread = None
                    if not self._has_work:  # else somebody may have seen this thread, and not started another
                        self._polling = None
                        return
                    self._thread = threading.current_thread()
            events = scheduler.tenancy.events

    def _shut_down(self) -> None:
        """Where it refuses, the next step will find the connection closed."""
        if self._is_stepping and self._driver == get_ident():
            raise DeviceError(_CLOSED_MIDWAY)
        # The driving thread may be waiting for the lock that this one holds.
        patience = _STEP_PATIENCE if self._lock._is_owned() else -1  # type: ignore[attr-defined]
        try:
            if not self._driving.acquire(timeout=patience):
                raise DeviceError(_CLOSED_MIDWAY)
            with self._lock, contextlib.suppress(DeviceError):  # this completes the statistics
                if not (self.scheduler.tenancy.count or self._shortcut.pending):
                    self.scheduler.finish_dispatches()
            self._drive(None, may_block=True)
        finally:
            with contextlib.suppress(RuntimeError):  # not acquired
                self._driving.release()

    def _join(self) -> None:
        """It compiles nothing."""
