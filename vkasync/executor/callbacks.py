"""Runs the callbacks of one executor's futures.

Invariants:
- They run one at a time, in the order in which their futures ended, and never within another.
- They never run on a thread that a submission needs, so they may wait for one in any way.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable

from vkasync.executor.threads import ThreadPool

_this_thread = threading.local()
_everyones: weakref.WeakSet[Callbacks] = weakref.WeakSet()  # a busy one outlives its executor
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_everyones.clear)


class Callbacks:
    def __init__(self) -> None:
        self._queue: deque[Callable[[], None]] = deque()
        self._helper, self._running = ThreadPool(most_threads=1), threading.Lock()
        _everyones.add(self)

    def add(self, callbacks: Callable[[], None]) -> None:
        self._queue.append(callbacks)
        with contextlib.suppress(RuntimeError):  # at exit no thread may start, and `finish_all` runs them
            self._helper.run(self.finish)

    def finish(self) -> None:
        """Returns when all have run. From any executor's callback it returns at once, or two could deadlock."""
        if getattr(_this_thread, "runs_callbacks", False):
            return
        try:
            _this_thread.runs_callbacks = True
            with self._running:
                while self._queue:
                    self._queue.popleft()()
        finally:
            _this_thread.runs_callbacks = False


def finish_all() -> None:
    for callbacks in list(_everyones):
        callbacks.finish()
