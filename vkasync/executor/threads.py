"""Threads for work that may block, such as host functions. They are daemons, so none holds up the exit."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IDLE_SECONDS = 5.0
_HOST_THREADS = 256
_STALL_SECONDS = 1.0
_SWITCH_INTERVAL = 2e-4
_sharing_lock, _usual_intervals = threading.RLock(), list[float]()  # one for each thread that is sharing

#: How many host functions are waiting, one within another, for the code that reads this.
nesting: ContextVar[int] = ContextVar("nesting", default=0)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@contextmanager
def sharing_the_interpreter() -> Iterator[None]:
    """For long work in Python. Beside it, a call that gives the GIL up waits a whole switch interval to get it back."""
    with _sharing_lock:
        _usual_intervals.append(_usual_intervals[0] if _usual_intervals else sys.getswitchinterval())
        sys.setswitchinterval(min(_usual_intervals[0], _SWITCH_INTERVAL))
    try:
        yield
    finally:
        with _sharing_lock:
            usual = _usual_intervals.pop()
            if not _usual_intervals:
                sys.setswitchinterval(usual)


class ThreadPool:
    """If it `grows`, it gets as many threads again whenever work has waited for a second and none has begun."""

    def __init__(self, most_threads: int, *, grows: bool = False) -> None:
        self._most_threads, self._growth = most_threads, most_threads * grows
        self._work: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._threads = self._idle = self._begun = self._extra = 0
        self._is_calling = False  # a thread is on its way to the queue
        self._is_watching = False
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, work: Callable[[], None]) -> None:
        with self._changed:
            self._work.append(work)
            self._call_one()

    def _call_one(self) -> None:
        """One at a time, and each calls the next, so that a burst of quick functions needs few threads."""
        if self._is_calling or not self._work:
            return
        if self._idle:
            self._changed.notify()
        elif self._threads < self._most_threads + self._extra:
            threading.Thread(target=self._serve, name="vkasync helper", daemon=True).start()
            self._threads += 1
        else:
            if self._growth and not self._is_watching:
                self._is_watching, timer = True, threading.Timer(_STALL_SECONDS, self._grow, [self._begun])
                timer.daemon = True
                timer.start()
            return
        self._is_calling = True

    def _grow(self, begun: int) -> None:
        """The threads may all be waiting for work that is queued behind them."""
        with self._changed:
            self._is_watching = False
            self._extra += self._growth * (self._begun == begun and bool(self._work))
            self._call_one()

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
                    self._threads, self._extra = self._threads - 1, 0
                    return None
            work = self._work.popleft()
            self._begun += 1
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


#: One for each depth of `nesting`, so that a host function never waits for a thread that its callers hold.
host_pools: defaultdict[int, ThreadPool] = defaultdict(lambda: ThreadPool(_HOST_THREADS, grows=True))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=host_pools.clear)
