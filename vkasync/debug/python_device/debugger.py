"""Keeps debuggers and tracebacks to the user's own code."""

from __future__ import annotations

import bdb
import inspect
import os
import pdb
import sys
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

from vkasync.shaders.sync.exceptions import MOST_FRAMES

_PACKAGE = Path(__file__).parents[2]
_OWN_FOLDERS = tuple(str(_PACKAGE / name) + os.sep for name in ("debug", "device", "executor"))
# Compiling an operation runs much of the standard library too.
_SKIPPED = [
    "namedtuple_*",  # the module of their constructors
    *(
        f"vkasync.{name}*"
        for name in ("debug", "device", "executor", "frontend", "ir", "lang", "link", "passes", "shaders")
    ),
    *(
        f"{name}{inner}"
        for name in ("numpy", *sys.stdlib_module_names - {"__main__"})
        for inner in ("", ".*")
    ),
]


def stop_in_debugger() -> Callable[..., Any]:
    """What `breakpoint` is in a task. A debugger that the user has chosen is left as it is."""
    is_default = sys.breakpointhook is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT")
    if not is_default or pdb.set_trace.__module__ != "pdb":
        return breakpoint
    debugger = pdb.Pdb()
    _skip_own_code(debugger)
    return debugger.set_trace


def hide_from_debugger() -> None:
    """For one that is at work already."""
    if isinstance(debugger := getattr(sys.gettrace(), "__self__", None), bdb.Bdb):
        _skip_own_code(debugger)


def _skip_own_code(debugger: bdb.Bdb) -> None:
    debugger.skip = {*(debugger.skip or ()), *_SKIPPED}


def with_users_frames(error: BaseException) -> BaseException:
    entries: list[TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if not code.co_filename.startswith(_OWN_FOLDERS):
            if code.co_flags & inspect.CO_ASYNC_GENERATOR and entries:
                entries.pop()  # an item of a generator shows the same place as the `await` around it
            entries.append(entry)
        entry = entry.tb_next
    traceback = None
    for each in reversed(entries[-MOST_FRAMES:]):
        traceback = TracebackType(traceback, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return error.with_traceback(traceback)
