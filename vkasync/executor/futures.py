"""`va.Future`."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import logging
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Protocol, TypeVar

from vkasync.executor.callbacks import Callbacks
from vkasync.executor.threads import running_loop

_R = TypeVar("_R")
_Callback = Callable[[Any], object]
_base_lock = threading.RLock()


class Cancelled(concurrent.futures.CancelledError, asyncio.CancelledError):
    """Python has two classes for this, and callers catch either."""


class Source(Protocol):
    """The submission behind a future."""

    def cancel(self) -> bool: ...

    def wait(self, timeout: float | None) -> bool: ...

    def expect(self, loop: asyncio.AbstractEventLoop | None) -> None: ...


class Future(concurrent.futures.Future[_R]):
    """The outcome of `Executor.submit`. A coroutine can await it, and `cancel()` ends it even while it runs."""

    __module__ = "vkasync"
    _is_done = _is_cancelled = _has_base = _is_asyncios = False
    _value: _R
    _error: BaseException | None = None

    def __init__(self, source: Source, runner: Callbacks) -> None:
        self._source: Source | None = source  # until its submission has ended
        self._runner = runner
        # Threads take entries off these lists one at a time, so each is called once without a lock.
        self._callbacks: list[_Callback] = []
        self._on_loops: list[tuple[asyncio.AbstractEventLoop, Any, contextvars.Context | None]] = []

    def __getattr__(self, name: str) -> Any:
        """Sets up the base class when something such as `concurrent.futures.wait` first asks for its state.

        Keeping that state would take a quarter of a round trip, and most futures never need it.
        """
        with _base_lock:
            if not self._has_base:
                vars(self).update(vars(concurrent.futures.Future()), _has_base=True)
                self._tell_base()
        return object.__getattribute__(self, name)

    def _tell_base(self) -> None:
        with _base_lock:
            if not self._is_done or super().done():
                return
            if self._is_cancelled:
                super().cancel()
                self.set_running_or_notify_cancel()
            else:
                self.set_result(self._value) if self._error is None else self.set_exception(self._error)

    def _finish(self, value: _R, error: BaseException | None, is_cancelled: bool) -> None:
        """Its submission has ended."""
        self._value, self._error, self._is_cancelled = value, error, is_cancelled
        self._is_done, self._source = True, None
        if self._has_base:
            self._tell_base()
        if self._on_loops:
            self._tell_loops()
        if self._callbacks and not is_cancelled:
            self._runner.add(self._run_callbacks)

    def cancel(self, msg: object = None) -> bool:
        source = self._source
        if source is None or not source.cancel():
            return self._is_cancelled
        self._is_cancelled = self._is_done = True
        if self._has_base:
            self._tell_base()
        self._tell_loops()
        self._run_callbacks()
        return True

    def done(self) -> bool:
        return self._is_done

    def cancelled(self) -> bool:
        return self._is_cancelled

    def exception(self, timeout: float | None = None) -> BaseException | None:
        # A cancelled submission may yet print or clean up. That is waited for, unless it would block an event loop.
        source = self._source
        if source is not None and not (self._is_done and running_loop()):
            if not (source.wait(timeout) or self._is_done):
                raise TimeoutError
        if self._is_cancelled:
            raise Cancelled
        return self._error

    def result(self, timeout: float | None = None) -> _R:
        try:
            if self.exception(timeout) is None:
                return self._value
            raise self._error  # type: ignore[misc]
        finally:
            del self  # or the exception's traceback and the future would keep each other alive

    def add_done_callback(self, fn: _Callback, *, context: contextvars.Context | None = None) -> None:
        # Those of asyncio are not thread-safe, and no other callback may hold a coroutine up.
        module = getattr(getattr(fn, "func", fn), "__module__", None) or ""
        if (context is not None or self._is_asyncios or module.startswith("asyncio.")) and (
            loop := running_loop()
        ):
            self._call_on_loop(loop, fn, context)
        elif self.done():
            self._call(fn)
        else:
            self._callbacks.append(fn)
            if self._is_done:  # it has just ended, and may have missed this one
                self._runner.add(self._run_callbacks)
            elif (source := self._source) is not None:
                source.expect(None)

    def remove_done_callback(self, fn: _Callback) -> int:
        """As for an `asyncio.Future`, it gives how many it removed: none once the future is done."""
        removed = 0
        entries: list[tuple[list[Any], Any]] = [
            (self._callbacks, each) for each in self._callbacks if each == fn
        ]
        entries += [(self._on_loops, each) for each in self._on_loops if each[1] == fn]
        for holder, entry in () if self.done() else entries:
            with contextlib.suppress(ValueError):
                holder.remove(entry)
                removed += 1
        return removed

    def _call_on_loop(self, loop: asyncio.AbstractEventLoop, target: Any, context: Any = None) -> None:
        self._on_loops.append((loop, target, context))
        if self._is_done:
            self._tell_loops()
        elif (source := self._source) is not None:
            source.expect(loop)

    def _tell_loops(self) -> None:
        """A target is a callback, or the asyncio future that a coroutine waits for."""
        here = running_loop()
        for loop, target, context in _drain(self._on_loops):
            if callable(target) or loop is not here:
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    call = partial(target, self) if callable(target) else partial(_wake, target)
                    loop.call_soon_threadsafe(call, context=context)
            else:
                _wake(target)

    def _run_callbacks(self) -> None:
        for callback in _drain(self._callbacks):
            self._call(callback)

    def _call(self, callback: _Callback) -> None:
        """What it raises is logged, `SystemExit` and `CancelledError` too, as it has no caller to go to."""
        try:
            callback(self)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            logging.getLogger("concurrent.futures").exception("exception calling callback for %r", self)

    def __await__(self) -> Generator[Any, None, _R]:
        """Cancelling the coroutine cancels the submission."""
        if not self._is_done:
            loop = asyncio.get_running_loop()
            self._call_on_loop(loop, ended := loop.create_future())
            try:
                yield from ended
            except asyncio.CancelledError:
                self.cancel()
                raise
        if self._is_cancelled:
            raise asyncio.CancelledError
        return self._value if self._error is None else self.result()

    # The rest is what asyncio asks of a future that it has not made. It would otherwise wrap this one in a task,
    # and a task that is cancelled before it starts, as by `wait_for(future, 0)`, never tells what it wraps.

    @property
    def _asyncio_future_blocking(self) -> bool | None:
        """`asyncio.isfuture` documents this name. Whoever asks expects callbacks on the loop from then on."""
        if running_loop() is None:
            return None
        self._is_asyncios = True
        return False

    def get_loop(self) -> asyncio.AbstractEventLoop:
        """It belongs to no loop, so this is the caller's."""
        return asyncio.get_running_loop()

    _cancel_message = None  # `asyncio.gather` reads these two of a child that was cancelled
    _make_cancelled_error = staticmethod(asyncio.CancelledError)


def _drain(entries: list[Any]) -> Generator[Any, None, None]:
    while entries:
        try:
            entry = entries.pop(0)
        except IndexError:  # another thread took the last
            return
        yield entry


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
