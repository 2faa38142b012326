"""`va.Future`."""

from __future__ import annotations

import _thread
import asyncio
import concurrent.futures
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, Protocol, TypeVar

from vkasync.executor.service.callbacks import Callbacks

_R = TypeVar("_R")
_PENDING, _FINISHED = concurrent.futures._base.PENDING, concurrent.futures._base.FINISHED


class Cancelled(concurrent.futures.CancelledError, asyncio.CancelledError):
    """Python has two classes for this, and callers catch either."""


class _Gate(_thread.RLock):  # type: ignore[misc]
    """A `threading.Condition`, most of which is made only when a thread waits: it is slow to make and to collect."""

    _condition: threading.Condition | None = None

    def wait(self, timeout: float | None = None) -> bool:
        self._condition = self._condition or threading.Condition(self)
        return self._condition.wait(timeout)

    def notify_all(self) -> None:
        if self._condition is not None:
            self._condition.notify_all()
            self._condition = None


class Owner(Protocol):
    """What runs a future's submission."""

    def hasten(self) -> None:
        """Somebody is waiting to be called."""

    def work_for(self, future: Future[Any], deadline: float | None) -> None:
        """This thread is about to wait for it, and may as well do some of the work."""

    def cancel(self, future: Future[Any]) -> None: ...


class Future(concurrent.futures.Future[_R]):
    """The outcome of `Executor.submit`. A coroutine can await it, and `cancel()` ends it even while it runs."""

    __module__ = "vkasync"
    _owner: Owner | None = None  # until it is done
    _work: Any = None  # the owner's
    _runner: Callbacks | None = None  # its executor's
    # These do not go through the runner, so that no callback can hold a coroutine up.
    _on_loops: tuple[tuple[asyncio.AbstractEventLoop, Callable[[Any], object]], ...] = ()
    _done_callbacks: list[Callable[[Any], object]]

    def __init__(self) -> None:
        self._condition, self._state = _Gate(), _PENDING  # type: ignore[assignment]
        self._result = self._exception = None
        self._waiters, self._done_callbacks = [], []

    def cancel(self) -> bool:
        with self._condition:
            if self.done() or self.running():  # it runs only while its results are being copied
                return self.cancelled()
            owner, self._owner = self._owner, None
            super().cancel()
            self.set_running_or_notify_cancel()  # without which `concurrent.futures.wait` would not see it
        if owner is not None:
            owner.cancel(self)
        self._tell_loops()
        self._run_callbacks()
        return True

    def _claim(self) -> bool:
        """Whether the caller may give it an outcome. If so, it can no longer be cancelled."""
        with self._condition:
            self._owner = None
            return not (self.done() or self.running()) and self.set_running_or_notify_cancel()

    def _remaining(self, timeout: float | None) -> float | None:
        if (owner := self._owner) is None or (timeout is not None and timeout <= 0):
            return timeout
        deadline = None if timeout is None else time.perf_counter() + timeout
        owner.work_for(self, deadline)
        return None if deadline is None else max(deadline - time.perf_counter(), 0)

    def _wait(self, seconds: float) -> bool:
        """Whether it is done."""
        return bool(concurrent.futures.wait([self], self._remaining(seconds)).done)

    def result(self, timeout: float | None = None) -> _R:
        try:
            if self._owner is not None:
                timeout = self._remaining(timeout)
            if self._state == _FINISHED and self._exception is None:  # neither changes again
                return self._result  # type: ignore[return-value]
            return super().result(timeout)
        except concurrent.futures.CancelledError:
            if self.cancelled():
                raise Cancelled from None
            raise
        finally:
            del self  # or the exception's traceback and the future would keep each other alive

    def exception(self, timeout: float | None = None) -> BaseException | None:
        try:
            return super().exception(self._remaining(timeout))
        except concurrent.futures.CancelledError:
            raise Cancelled from None

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        if getattr(fn, "__module__", None) == "asyncio.tasks":  # `asyncio.wait`'s, which is not thread-safe
            self._call_on_loop(fn)
        else:
            super().add_done_callback(fn)
            self._hasten()

    def remove_done_callback(self, fn: Callable[[Any], object]) -> int:
        """As for an `asyncio.Future`, it gives how many it removed: none once the future is done."""
        with self._condition:
            if self.done():
                return 0
            before = len(self._done_callbacks) + len(self._on_loops)
            self._done_callbacks = [each for each in self._done_callbacks if each != fn]
            self._on_loops = tuple(each for each in self._on_loops if each[1] != fn)
            return before - len(self._done_callbacks) - len(self._on_loops)

    def _call_on_loop(self, function: Callable[[Any], object]) -> None:
        loop = asyncio.get_running_loop()
        with self._condition:
            if self.done():
                loop.call_soon(function, self)
            else:
                self._on_loops += ((loop, function),)
        self._hasten()

    def _tell_loops(self) -> None:
        waiting, self._on_loops = self._on_loops, ()
        for loop, function in waiting:
            with contextlib.suppress(RuntimeError):  # it has closed
                loop.call_soon_threadsafe(function, self)

    def _hasten(self) -> None:
        if (owner := self._owner) is not None:
            owner.hasten()

    def _invoke_callbacks(self) -> None:
        if self._state != _FINISHED:  # `cancel` does this itself, once the owner has let go
            return
        if self._on_loops:
            self._tell_loops()
        if self._runner is None:
            self._run_callbacks()
        elif self._done_callbacks:
            self._runner.add(self._run_callbacks)

    def _run_callbacks(self) -> None:
        """What one raises is logged, `SystemExit` and `CancelledError` too, as it has no caller to go to."""
        callbacks, self._done_callbacks = self._done_callbacks, []
        for callback in callbacks:
            try:
                callback(self)
            except BaseException as error:
                if (
                    isinstance(error, KeyboardInterrupt)
                    and threading.current_thread() is threading.main_thread()
                ):
                    raise
                logging.getLogger("concurrent.futures").exception("exception calling callback for %r", self)

    def __await__(self) -> Generator[Any, None, _R]:
        """Cancelling the coroutine cancels the submission."""
        if not self.done():
            ended = asyncio.get_running_loop().create_future()

            def wake(_: object) -> None:
                if not ended.done():
                    ended.set_result(None)

            self._call_on_loop(wake)
            try:
                yield from ended
            except asyncio.CancelledError:
                self.cancel()
                raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()
