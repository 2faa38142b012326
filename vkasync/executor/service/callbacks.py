"""Runs the callbacks of one executor's futures.

Invariants:
- They run one at a time, in the order in which their futures ended.
- They never run on a thread that a submission needs, so they may wait for one in any way.
"""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable

from vkasync.executor.service.helpers import Helpers


class Callbacks:
    def __init__(self) -> None:
        self._queue: deque[Callable[[], None]] = deque()
        self._helper, self._running = Helpers(most_threads=1), threading.RLock()

    def add(self, callbacks: Callable[[], None]) -> None:
        self._queue.append(callbacks)
        with contextlib.suppress(RuntimeError):  # at exit no thread may start, and closing runs them
            self._helper.run(self.run_all)

    def run_all(self) -> None:
        with self._running:
            while self._queue:
                self._queue.popleft()()
