"""Threads for work that may block, such as host functions. They are daemons, so none holds up the exit."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections import deque
from collections.abc import Callable

_IDLE_SECONDS = 5.0


class Helpers:
    def __init__(self, most_threads: int = 256) -> None:
        self._most_threads = most_threads
        self._work: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._threads = self._idle = 0
        self._is_calling = False  # a thread is on its way to the queue
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, work: Callable[[], None]) -> None:
        """Soon, however long what is already running takes."""
        with self._changed:
            self._work.append(work)
            self._call_one()

    def _call_one(self) -> None:
        """One at a time, and each calls the next, so that a burst of quick functions needs few threads."""
        if self._is_calling or not self._work:
            return
        if self._idle:
            self._changed.notify()
        elif self._threads < self._most_threads:
            threading.Thread(target=self._serve, name="vkasync helper", daemon=True).start()
            self._threads += 1
        else:
            return
        self._is_calling = True

    def _serve(self) -> None:
        has_just_come = True
        while (work := self._next(has_just_come)) is not None:
            try:
                work()
            except BaseException:  # the rest of the queue may depend on this thread
                sys.excepthook(*sys.exc_info())
            work, has_just_come = None, False

    def _next(self, has_just_come: bool) -> Callable[[], None] | None:
        with self._changed:
            self._is_calling &= not has_just_come
            while not self._work:
                self._idle += 1
                was_called = self._changed.wait(_IDLE_SECONDS)
                self._idle, self._is_calling = self._idle - 1, False
                if not (was_called or self._work):
                    self._threads -= 1
                    return None
            work = self._work.popleft()
            self._call_one()
            return work

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._changed:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=self._loop.run_forever, name="vkasync event loop", daemon=True
                ).start()
            return self._loop


helpers = Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=helpers.__init__)  # type: ignore[misc]
