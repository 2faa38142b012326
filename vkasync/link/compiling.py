"""What the process does while it compiles."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 2.0
_pauses: set[object] = set()


@contextmanager
def announced_if_slow(name: str) -> Iterator[None]:
    """Says on a terminal that the task is being compiled, once that has taken long enough to look like a hang."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    message = f"vkasync: compiling `{name}`, which takes this long only the first time"
    timer = threading.Timer(_PATIENCE_SECONDS, print, [message], {"file": sys.stderr, "flush": True})
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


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


if hasattr(os, "register_at_fork"):  # the thread that would end the pause does not exist in the child
    os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)
