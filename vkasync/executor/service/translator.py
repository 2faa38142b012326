"""Makes the jobs of a coroutine's new tasks in the background: translating would block its loop for a second.

Invariant: a future is pending here until it has ended or its job has been handed in. The future's lock covers that
step, so a cancel finds either no job or its owner.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from vkasync.executor.connection import CLOSED, Connection
from vkasync.executor.service.futures import Future
from vkasync.executor.service.helpers import Helpers
from vkasync.executor.service.jobs import Job
from vkasync.executor.service.service import Service
from vkasync.lang.errors import DeviceError


class Translator:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._helper = connection, Helpers(most_threads=1)
        self._pending: set[Future[Any]] = set()
        connection.users.add(self)

    def submit(self, make_job: Callable[[], Job], hand_in: Callable[[Job], None]) -> Future[Any]:
        future: Future[Any] = Future()
        future._runner = self._connection.callbacks
        self._pending.add(future)
        self._helper.run(partial(self._translate, future, make_job, hand_in))
        return future

    def _translate(
        self, future: Future[Any], make_job: Callable[[], Job], hand_in: Callable[[Job], None]
    ) -> None:
        try:
            self._connection.require_open()
            job = make_job()
            job.future = future
            with future._condition:
                if not future.done():
                    hand_in(job)
                    return
            job.let_go(None)
        except BaseException as error:  # reading what a task captures runs users' code
            Service.resolve(future.set_exception, error)
        finally:
            self._pending.discard(future)

    def _shut_down(self) -> None:
        for future in self._pending.copy():
            Service.resolve(future.set_exception, DeviceError(CLOSED))

    def _join(self) -> None:
        """Its thread uses no driver."""
