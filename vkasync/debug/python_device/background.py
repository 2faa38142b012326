"""Runs an executor's submissions in turn, on a thread that ends whenever there are none.

A job that is stuck in a loop which cannot suspend keeps that thread, and a new one takes over the others.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from vkasync.debug.python_device.debugger import with_users_frames
from vkasync.debug.python_device.jobs import Job, nap
from vkasync.executor.connection import CLOSED, Connection
from vkasync.executor.service.futures import Cancelled, Future
from vkasync.executor.service.jobs import weight_of
from vkasync.lang.errors import DeviceError

_STEPS_PER_TURN = 4  # at priority 0


class Background:
    """It is the `Owner` of their futures."""

    def __init__(self, connection: Connection) -> None:
        connection.users.add(self)
        self._callbacks, self._lock = connection.callbacks, threading.RLock()
        self._jobs: dict[Future[Any], Job] = {}
        self._queue: deque[tuple[Future[Any], Job, int]] = deque()  # those that no thread is advancing
        self._driver: threading.Thread | None = None

    def add(self, job: Job, priority: int) -> Future[Any]:
        future: Future[Any] = Future()
        future._owner, future._runner, job.on_long_loop = self, self._callbacks, self._hand_over
        with self._lock:
            self._jobs[future] = job
            self._queue.append((future, job, max(round(_STEPS_PER_TURN * weight_of(priority)), 1)))
            self._find_driver()
        return future

    def _find_driver(self) -> None:
        if self._driver is None and self._queue:
            self._driver = threading.Thread(target=self._work, name="vkasync python", daemon=True)
            self._driver.start()

    def _hand_over(self) -> None:
        with self._lock:
            if self._driver is threading.current_thread():
                self._driver = None
                self._find_driver()

    def _work(self) -> None:
        try:
            self._drive()
        finally:
            with self._lock:
                self._hand_over()
                self._find_driver()

    def _drive(self) -> None:
        idle_in_a_row = 0
        while True:
            with self._lock:
                if self._driver is not threading.current_thread() or not self._queue:
                    return
                work = self._queue.popleft()
            idle = self._advance(*work)
            with self._lock:
                if work[0] in self._jobs:
                    self._queue.append(work)
            idle_in_a_row = idle_in_a_row + 1 if idle else 0
            nap(idle if idle_in_a_row >= len(self._queue) else 0)

    def _advance(self, future: Future[Any], job: Job, steps: int) -> float:
        is_claimed = False
        try:
            idle = job.advance(steps)
            if not job.is_over or not future._claim():
                return idle
            is_claimed = True
            (result,) = job.results()
        except BaseException as error:
            if is_claimed or future._claim():
                self._fail(future, with_users_frames(error))
        else:
            self._close(future, None)
            future.set_result(result)
        return 0

    def _fail(self, future: Future[Any], error: BaseException) -> None:
        try:
            self._close(future, error)
        finally:  # a job cannot be closed from within itself
            future.set_exception(error)

    def _shut_down(self) -> None:
        for future in list(self._jobs):
            if future._claim():
                self._fail(future, DeviceError(CLOSED))

    def _join(self) -> None:
        """Its threads use no driver."""

    def cancel(self, future: Future[Any]) -> None:
        self._close(future, Cancelled())

    def _close(self, future: Future[Any], error: BaseException | None) -> None:
        with self._lock:
            job = self._jobs.pop(future, None)
        if job is not None:
            job.close(error)

    def hasten(self) -> None:
        """The thread never waits for company."""

    def work_for(self, future: Future[Any], deadline: float | None) -> None:
        """Users' code that waits on the driving thread must not hold up what it waits for."""
        self._hand_over()
