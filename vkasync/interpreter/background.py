"""The thread that runs an executor's submissions in turn. It ends whenever there are none."""

from __future__ import annotations

import threading
from typing import Any

from vkasync.executor.service.futures import Future
from vkasync.executor.service.jobs import weight_of
from vkasync.interpreter.jobs import LONGEST_NAP, STEPS_PER_TURN, Job, nap


class Background:
    """It is the `Owner` of their futures."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: dict[Future[Any], tuple[Job, int]] = {}
        self._is_running = False

    def add(self, job: Job, priority: int) -> Future[Any]:
        future: Future[Any] = Future()
        future._owner = self
        with self._lock:
            self._jobs[future] = job, max(round(STEPS_PER_TURN * weight_of(priority)), 1)
            if not self._is_running:
                threading.Thread(target=self._work, name="vkasync-python", daemon=True).start()
                self._is_running = True
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                jobs, self._is_running = list(self._jobs.items()), bool(self._jobs)
            if not jobs:
                return
            nap(min(LONGEST_NAP, *(self._advance(future, *work) for future, work in jobs)))

    def _advance(self, future: Future[Any], job: Job, steps: int) -> float:
        try:
            idle = job.advance(steps)
            if not job.is_over or not future._claim():
                return idle
            (result,) = job.results()
        except BaseException as error:
            self.cancel(future)
            if future.running() or future._claim():
                future.set_exception(error)
        else:
            self.cancel(future)
            future.set_result(result)
        return 0

    def cancel(self, future: Future[Any]) -> None:
        with self._lock:
            job, _ = self._jobs.pop(future, (None, 0))
        if job is not None:
            job.close()

    def hasten(self) -> None:
        """The thread never waits for company."""

    def work_for(self, future: Future[Any], deadline: float | None) -> None:
        """A second thread would be no help."""
