"""Marks the device code that belongs to vkasync itself. Errors and tracebacks leave it out."""

from __future__ import annotations

import enum
import functools
from types import FunctionType


class Privilege(enum.IntEnum):
    USER = 0
    LIBRARY = 1  # may be an `async def` that is inlined, and reads only globals that never change
    SCHEDULER = 2  # also has no checks
    SYNC = 3  # the part of the scheduler that makes tasks wait, which a program has only if it calls it
    STORAGE = 4  # the part behind containers, whose tasks neither fork nor block


_marked: dict[str, Privilege] = {}


def mark_privileged(module: str, privilege: Privilege) -> None:
    """Gives the privilege to every function of the module or, for a package, of the modules in it."""
    _marked[module] = privilege
    _of_module.cache_clear()


def privilege_of(function: FunctionType) -> Privilege:
    return _of_module(function.__globals__.get("__name__") or "")


def is_own_function(function: FunctionType) -> bool:
    return is_own_module(function.__globals__.get("__name__") or "")


@functools.cache
def is_own_module(module: str) -> bool:
    """Whether it is part of the language or its implementation, and so never changes. The suite's cases are not."""
    package, _, rest = module.partition(".")
    return package == "vkasync" and not rest.startswith(("conformance", "cli"))


@functools.cache
def _of_module(module: str) -> Privilege:
    while module and module not in _marked:
        module = module.rpartition(".")[0]
    return _marked.get(module, Privilege.USER)
