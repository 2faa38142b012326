"""What the process does while it compiles."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

_Result = TypeVar("_Result")
_PATIENCE_SECONDS = 2.0
_pauses: set[object] = set()


class CompileTimer:
    """Adds up the stages of one task's compile, and says so on a terminal once they could be taken for a hang."""

    def __init__(self, name: str) -> None:
        self._message = f"vkasync: compiling `{name}`; later runs will be quicker"
        self._seconds_left = _PATIENCE_SECONDS
        self._running: tuple[threading.Timer, float] | None = None

    def start(self) -> None:
        if self._running is None and self._seconds_left > 0 and sys.stderr and sys.stderr.isatty():
            timer = threading.Timer(
                self._seconds_left, print, [self._message], {"file": sys.stderr, "flush": True}
            )
            timer.daemon, self._running = True, (timer, time.monotonic())
            timer.start()

    def stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running[0].cancel()
            self._seconds_left -= time.monotonic() - running[1]

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *failure: object) -> None:
        self.stop()


@contextmanager
def without_collections() -> Iterator[None]:
    """Nearly all that a compile allocates lives to its end, so collecting meanwhile wastes a tenth of its time."""
    if not gc.isenabled():
        yield
        return
    _pauses.add(pause := object())
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def with_deep_stack(work: Callable[[], _Result]) -> _Result:
    """Calls `work` where deep recursion is cheap.

    CPython keeps frames in chunks of 16 KiB, and maps and unmaps one whenever a call crosses the end of the last. A
    compile would do that thousands of times. This function's frame asks for a chunk of 1 MiB, and leaves half of it.
    """
    return work()


with_deep_stack.__code__ = with_deep_stack.__code__.replace(co_stacksize=1 << 16)

if hasattr(os, "register_at_fork"):  # the thread that would end the pause does not exist in the child
    os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)
