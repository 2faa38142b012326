"""The threads that move the service on.

Invariants:
- One thread drives at a time. A caller that waits for the only open submission does so itself for a moment, which
  saves two hand-overs through the GIL. An interrupt in that thread can then harm no other submission.
- Otherwise a background thread does. It looks for work at every tick, so that `submit` need not wake it, and
  ends once there has been none for a while.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from vkasync.executor.connection import CLOSED
from vkasync.executor.run import PAUSE, Engine, Stats
from vkasync.executor.service.express import Express
from vkasync.executor.service.futures import Cancelled, Future
from vkasync.executor.service.jobs import Job
from vkasync.executor.service.loader import Loader
from vkasync.executor.service.mailbox import MappedMailbox
from vkasync.executor.service.service import Service
from vkasync.executor.service.shared_heap import SharedHeap
from vkasync.executor.workspace import LoadedProgram
from vkasync.lang.errors import DeviceError

_TICK = 0.0005
_QUIET_TICKS = 100
_OWN_DRIVING = 0.001  # seconds
_NAP = 1e-5
_STEP_PATIENCE = 0.25
_CLOSED_MIDWAY = "a signal handler or finalizer closed the executor in the middle of a submission"


class Driver:
    def __init__(self, engine: Engine, heap: SharedHeap, *, resident: bool) -> None:
        self._connection, self._turn = engine.connection, engine.connection.turn()
        self._spins = engine.device.info.kind != "cpu"  # a CPU driver needs the core
        self._loader = Loader(engine.connection, self.command, self._take_loaded)
        self.service = Service(engine, heap, self._loader.add, resident=resident)
        self._driving, self._starting = threading.RLock(), threading.RLock()
        self._driver: int | None = None  # the thread that is running outcomes
        self._is_stepping = False
        self._was_driven = False  # by a caller, since the last tick
        self._is_wanted = False  # somebody waits for the background thread
        mailbox = self.service.mailbox
        self._express = (
            Express(self.service, mailbox, spins=self._spins) if isinstance(mailbox, MappedMailbox) else None
        )
        self._thread: threading.Thread | None = None
        self._bell = threading.Event()
        self._serials = itertools.count(1)
        engine.connection.users.add(self)
        engine.connection.locks.append(self._driving)

    @property
    def has_open_jobs(self) -> bool:
        return bool(self.service.roster.jobs or self.service.arrivals)

    def hand_in(self, job: Job) -> None:
        future, job.serial = job.future, next(self._serials)
        future._owner, future._work, future._runner = self, job, self._connection.callbacks
        self.service.arrivals.append(job)
        self.service.engine.is_contested = True
        if self._thread is None:
            self._start_thread()

    def command(self, action: Callable[[], object]) -> None:
        """Has the driving thread call it, soon."""
        self.service.commands.append(action)
        self.hasten()

    def hasten(self) -> None:
        self._is_wanted = True
        if not self._bell.is_set():
            self._bell.set()
        if self._thread is None:
            self._start_thread()

    def cancel(self, future: Future[Any]) -> None:
        if (job := future._work) is not None:
            if job.release is not None:
                job.release()
            self.command(partial(self.service.end, job, None))

    def work_for(self, future: Future[Any], deadline: float | None) -> None:
        if self._driver is not None and self._driver == threading.get_ident():
            self._drive_from_outcome(future, deadline)
            return
        if self._express is None:
            self.hasten()
            return
        try:
            if self._driving.acquire(False):
                job, arrivals = future._work, self.service.arrivals
                if len(arrivals) == 1 and arrivals[0] is job and job.is_plain:
                    self._send_express(job)
                if future._owner is not None:
                    self._drive_alone(future)
        finally:
            try:
                self._driving.release()
            except RuntimeError:  # not acquired; a flag could be missed by an interrupt
                pass
            if future._owner is not None:
                self.hasten()

    def _send_express(self, job: Job) -> None:
        future, loaded = job.future, job.loaded
        try:
            words = self._try_express(loaded, job.arguments, lambda: self.service.arrivals.popleft())
            if words is not None:
                self.service.arrivals.popleft()
                job.has_ended, future._owner, future._work = True, None, None
                self.service.resolve(future.set_result, loaded.codec.decode(words))
        except BaseException:
            future.cancel()
            raise

    def run_express(
        self, loaded: LoadedProgram, arguments: bytes, make_job: Callable[[], Job]
    ) -> bytes | None:
        """The result's words, if all goes quickly. If it has called `make_job`, that job is running."""
        if self._express is None or self._driver is not None:
            return None
        try:
            if not self._driving.acquire(False):
                return None
            return None if self.service.arrivals else self._try_express(loaded, arguments, make_job)
        finally:
            try:
                self._driving.release()
            except RuntimeError:
                pass

    def _try_express(
        self, loaded: LoadedProgram, arguments: bytes, make_job: Callable[[], Job]
    ) -> bytes | None:
        express = self._express
        assert express is not None
        if self._connection.closed or self.service.roster.jobs:
            return None
        try:
            self._driver, self._is_stepping, self._was_driven = threading.get_ident(), True, True
            if not express.send(loaded, arguments):
                return None
            if (words := express.receive(loaded)) is None:
                job = make_job()
                job.future._owner, job.future._work = self, job
                express.adopt(job)
            return words
        except BaseException as error:
            self.service.abandon(Cancelled)
            if not isinstance(error, Exception):
                raise
            return None  # the ordinary way will meet the same error
        finally:
            self._driver, self._is_stepping = None, False

    def _drive_alone(self, future: Future[Any]) -> None:
        service, job, end = self.service, future._work, time.perf_counter() + _OWN_DRIVING
        arrivals = service.arrivals
        if service.outcomes:
            self._run_outcomes()
        while future._owner is not None:
            if jobs := service.roster.jobs:
                is_alone = len(jobs) == 1 and not arrivals and jobs.get(job.first) is job
            else:
                is_alone = len(arrivals) == 1 and arrivals[0] is job
            if not is_alone or self._connection.closed or not self._advance(0 if jobs else 1, job):
                return
            self._was_driven = True
            if future._owner is None or service.flight is None:
                continue
            if time.perf_counter() > end:
                return
            if job.requests is not None or not self._spins:
                time.sleep(_NAP)

    def _drive_from_outcome(self, future: Future[Any], deadline: float | None) -> None:
        """Users' code can wait on the driving thread: the file that a task prints to, or a signal handler."""
        if self._is_stepping:
            raise DeviceError(
                "a signal handler or finalizer waited for a submission in the middle of another"
            )
        while not future.done() and (deadline is None or time.perf_counter() < deadline):
            self._advance()
            time.sleep(PAUSE)

    def _advance(self, most_arrivals: int = -1, own: Job | None = None) -> bool:
        """One step and its outcomes. With its `own` job, a caller does not wait for the turn, and says if it got it."""
        service, outer = self.service, self._driver
        try:
            self._driver = threading.get_ident()
            if not self._turn.acquire(blocking=own is None):
                return False
            self._is_stepping = True
            self._connection.require_open()
            service.step(most_arrivals)
        except Exception as error:
            self._fail_all(error, arrivals_too=isinstance(error, DeviceError))
        except BaseException:
            service.abandon(Cancelled)
            if own is not None:
                own.future.cancel()
            raise
        finally:
            self._is_stepping, self._driver = False, outer
            try:
                self._turn.release()
            except RuntimeError:
                pass
        if service.outcomes:
            self._run_outcomes()
        return True

    def _run_outcomes(self) -> None:
        outcomes, outer = self.service.outcomes, self._driver
        try:
            self._driver = threading.get_ident()
            while outcomes:
                outcomes.popleft()()
        finally:
            self._driver = outer

    def _fail_all(self, error: Exception, *, arrivals_too: bool) -> None:
        service = self.service

        def make() -> BaseException:
            return DeviceError(*error.args) if type(error) is DeviceError else error

        service.abandon(make)
        while arrivals_too and service.arrivals:
            service.end(service.arrivals.popleft(), make())
        if self._connection.closed:
            for job in self._loader.jobs:
                service.end(job, make())
            service.commands.clear()

    def _start_thread(self) -> None:
        with self._starting:
            if self._thread is None:
                thread = threading.Thread(target=self._look_after, name="vkasync driver", daemon=True)
                thread.start()
                self._thread = thread

    def _look_after(self) -> None:
        service, quiet, oldest = self.service, 0, 0
        while True:
            self._bell.wait(_TICK)
            self._bell.clear()
            was_driven, self._was_driven = self._was_driven, False
            quiet = 0 if was_driven or service.has_work or service.flight else quiet + 1
            # An arrival gets a tick in which its own thread may come to drive.
            earlier, oldest = oldest, self._oldest_arrival()
            if self._is_wanted or (oldest == earlier if oldest else quiet == 0 and not was_driven):
                try:
                    self._drive_while_needed()
                except BaseException:  # every submission depends on this thread
                    sys.excepthook(*sys.exc_info())
            elif quiet > _QUIET_TICKS or (quiet and self._connection.closed):
                with self._starting:
                    self._thread = None
                    if (
                        not service.has_work
                    ):  # else somebody may have seen this thread, and not started another
                        return
                    self._thread = threading.current_thread()

    def _oldest_arrival(self) -> int:
        try:
            return self.service.arrivals[0].serial
        except IndexError:
            return 0

    def _drive_while_needed(self) -> None:
        """It sleeps between polls. A thread that spins keeps the GIL from those that it has just woken."""
        service = self.service
        while True:
            with self._driving:
                self._advance()
                self._is_wanted = False
                if not service.has_work:
                    return
            if not (service.mailbox.is_mapped and service.flight is None and service.stations.ready):
                time.sleep(_NAP)

    def _take_loaded(self, jobs: list[Job], failure: Exception | None) -> None:
        if failure is None:
            self.service.arrivals.extendleft(reversed(jobs))
        for job in jobs if failure else ():
            self.service.end(job, failure)

    def stats(self) -> Stats:
        """With nothing open, they cover all that has been submitted."""
        service = self.service
        if service.flight is not None and not service.roster.jobs and not self._is_stepping_here():
            with self._driving:
                while service.flight is not None and not service.roster.jobs:
                    if not self._connection.closed:
                        service.stop()
                    self._advance(0)
        return service.stats

    def _is_stepping_here(self) -> bool:
        return self._is_stepping and self._driver == threading.get_ident()

    def _shut_down(self) -> None:
        """Where it refuses, the next step will find the connection closed."""
        if self._is_stepping_here():
            raise DeviceError(_CLOSED_MIDWAY)
        # The driving thread may be waiting for a turn that this one has.
        patience = _STEP_PATIENCE if self._turn._is_owned() else -1  # type: ignore[attr-defined]
        try:
            if not self._driving.acquire(timeout=patience):
                raise DeviceError(_CLOSED_MIDWAY)
            self._fail_all(DeviceError(CLOSED), arrivals_too=True)
            self._run_outcomes()
        finally:
            with contextlib.suppress(RuntimeError):  # not acquired
                self._driving.release()

    def _join(self) -> None:
        self._loader.join()
