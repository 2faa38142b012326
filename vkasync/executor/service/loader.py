"""Compiles programs in the background, so that a new task type holds up neither its caller nor those in flight."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial

from vkasync.executor.connection import Connection
from vkasync.executor.service.jobs import Job
from vkasync.executor.workspace import LoadedProgram


class Loader:
    """`command` has the driving thread call something. Only that thread uses this, and `done` is called there."""

    def __init__(
        self,
        connection: Connection,
        command: Callable[[Callable[[], object]], None],
        done: Callable[[list[Job], Exception | None], None],
    ) -> None:
        self._connection, self._command, self._done = connection, command, done
        self._compilers = threading.BoundedSemaphore(os.cpu_count() or 1)
        self._loading: dict[LoadedProgram, tuple[threading.Thread, list[Job]]] = {}

    @property
    def jobs(self) -> list[Job]:
        return [job for _, jobs in self._loading.values() for job in jobs]

    def add(self, job: Job) -> None:
        if job.loaded not in self._loading:
            thread = threading.Thread(
                target=self._compile, args=[job.loaded], name="vkasync compiler", daemon=True
            )
            thread.start()
            self._loading[job.loaded] = thread, []
        self._loading[job.loaded][1].append(job)

    def _compile(self, loaded: LoadedProgram) -> None:
        failure = None
        try:
            with self._compilers:
                self._connection.require_open()
                loaded.load(self._connection)
        except Exception as error:
            failure = error
        if not self._connection.closed:
            self._command(partial(self._finish, loaded, failure))

    def _finish(self, loaded: LoadedProgram, failure: Exception | None) -> None:
        self._done(self._loading.pop(loaded)[1], failure)

    def join(self) -> None:
        for thread, _ in list(self._loading.values()):
            thread.join()
