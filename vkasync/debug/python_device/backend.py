"""The backend behind `va.Executor(device="python")`.

`run` and `map` work in their caller's thread, where a debugger expects them. Other submissions take turns on a
thread that ends whenever there are none. One that is stuck in a loop which cannot suspend keeps that thread, and a
new one takes over the others.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from dataclasses import replace
from typing import Any, cast

from vkasync.debug.python_device.debugger import hide_from_debugger
from vkasync.debug.python_device.host import PythonChannel
from vkasync.debug.python_device.jobs import Job, PythonProgram, nap
from vkasync.debug.python_device.memory import HostMemory
from vkasync.debug.python_device.programs import program_for
from vkasync.device.interface import Device
from vkasync.device.selection import describe_device, offered_width, resolve_width
from vkasync.executor.backend import Stats
from vkasync.executor.channels import HostChannel
from vkasync.executor.connection import CLOSED, Connection
from vkasync.executor.options import Options
from vkasync.executor.programs import LoadedProgram, Variant
from vkasync.executor.submission import Submission
from vkasync.lang.errors import DeviceError
from vkasync.lang.task import Call, Task

_STEPS_PER_TURN = 4  # at priority 0
_STEPS_FOR_A_CALLER = 16


class PythonBackend:
    channel_class: type[HostChannel[Any]] = PythonChannel
    is_resident = False

    def __init__(self, options: Options) -> None:
        if options.trace is not None:
            raise DeviceError('device="python" has no workers to trace; use a GPU or device="simulator"')
        self.info, self._options, self._stats = describe_device(options.device), options, Stats()
        self.width = offered_width(self.info, resolve_width(options.subgroup_size))
        self.connection = Connection(cast(Device, HostMemory()))
        self.connection.users.add(self)
        self._lock = threading.RLock()
        self._jobs: dict[Submission, Job] = {}  # those in the background
        self._queue: deque[Job] = deque()  # those of them that no thread is advancing
        self._driver: threading.Thread | None = None

    def translate(self, task: Task[..., Any], variant: Variant) -> LoadedProgram:
        watched = program_for(task, variant, self.width, self._options.checks)
        return PythonProgram(watched, variant, self.connection)

    def warm_up(self, loaded: LoadedProgram) -> None:
        """There is nothing more to do."""

    def send_at_once(self, call: Call[Any], loaded: LoadedProgram, arguments: bytes) -> Submission | None:
        return None

    def stats(self) -> Stats:
        return replace(self._stats)

    def _job_for(self, submission: Submission) -> Job:
        job = submission.state = Job(submission, self.connection, self._options, self._stats)
        return job

    def start(self, submission: Submission) -> None:
        job = self._job_for(submission)
        job.on_long_loop = self._hand_over
        with self._lock:
            self._jobs[submission] = job
            self._queue.append(job)
            self._find_driver()

    def work_for(self, submission: Submission, deadline: float | None) -> None:
        if not submission.is_blocking:
            self._hand_over()  # users' code that waits on the driving thread must not hold up what it waits for
        elif submission.is_cancelled and submission.state is None:
            submission.end()
        else:
            job = submission.state or self._job_for(submission)
            hide_from_debugger()
            while not submission.has_ended:
                nap(job.advance(_STEPS_FOR_A_CALLER))

    def cancel(self, submission: Submission) -> None:
        if (job := submission.state) is not None and job.clean_up():
            return
        with self._lock:
            self._jobs.pop(submission, None)
        submission.end() if job is None else job.close()

    def hasten(self) -> None:
        """The thread never waits for company."""

    def poll_from(self, loop: asyncio.AbstractEventLoop) -> None:
        """Tasks would block the loop."""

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
                job = self._queue.popleft()
            idle = job.advance(max(round(_STEPS_PER_TURN * job.submission.weight), 1))
            with self._lock:
                if job.submission.has_ended:
                    self._jobs.pop(job.submission, None)
                else:
                    self._queue.append(job)
            idle_in_a_row = idle_in_a_row + 1 if idle else 0
            nap(idle if idle_in_a_row >= len(self._queue) else 0)

    def _shut_down(self) -> None:
        for submission, job in list(self._jobs.items()):
            submission.fail(DeviceError(CLOSED))
            job.close()

    def _join(self) -> None:
        """Its threads use no driver."""
