"""Fixes what a call depends on, so that it can be translated later as if it had been translated now.

Only the translation knows which globals and attributes a task reads. So this notes more than that: every name
that the task's code mentions, and that of the functions which it can reach.
"""

from __future__ import annotations

import functools
import re
import sys
import typing
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from vkasync.executor.connection import Connection
from vkasync.executor.device_array import array_from, borrow, is_foreign
from vkasync.executor.interop.chunks import Chunks
from vkasync.frontend import reads, table_contents
from vkasync.lang import structs
from vkasync.lang.annotations import annotations_of
from vkasync.lang.host import HostFunction
from vkasync.lang.task import Call, Task

_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"numpy", "vkasync"}
_PLAIN = (int, float, str, bytes, range, np.generic, np.ndarray, HostFunction, type(None))
_LONGEST_CHAIN = 8  # of attributes; a property can make new objects for ever


class PinnedCall:
    def __init__(self, call: Call[Any], connection: Connection) -> None:
        self._connection = connection
        self.values: dict[tuple[int, Hashable], object] = {}  # for `reads.pinned`
        self.originals: dict[int, Any] = {}  # the caller's arrays, by the `id` of their snapshots
        self._seen: dict[int, object] = {}  # it keeps them alive, so that their ids stay theirs
        self._owners: list[tuple[object, int]] = []
        self._names: set[str] = set()
        self.call = Call(call._task, {name: self._snapshot(each) for name, each in call._arguments.items()})
        self._visit(call._task, 0)
        count = -1
        while count != len(self.values):  # an object may go to a function that was found after it
            count = len(self.values)
            for owner, depth in list(self._owners):
                self._pin_attributes(owner, depth)

    def _snapshot(self, value: Any) -> Any:
        if isinstance(items := structs.items_of(value), tuple):
            return structs.make(
                type(value) if structs.fields_of(type(value)) else None, map(self._snapshot, items)
            )
        if type(value) in (list, set, deque):
            return type(value)(map(self._snapshot, value), *([value.maxlen] if type(value) is deque else []))
        if type(value) is dict:
            return {key: self._snapshot(each) for key, each in value.items()}
        if isinstance(value, Chunks):
            return value.joined()
        if isinstance(value, np.ndarray | np.void):
            copy: Any = value.copy()
        elif is_foreign(value):
            if not ((foreign := borrow(self._connection, value)).cuda and foreign.nbytes and foreign.shape):
                copy = np.array(foreign.on_host())
            else:
                value = foreign  # another thread has other streams, and perhaps another GPU
                with self._connection.turn():
                    if self._connection.shared.find_whole(foreign.footprint()):
                        return value
                copy = array_from(self._connection, value, None)
        else:
            return value
        self.originals[id(copy)] = value
        return copy

    def _visit(self, value: Any, depth: int) -> None:
        if isinstance(value, table_contents.TABLES) and (id(value), table_contents.KEY) not in self.values:
            self._seen[id(value)] = value
            with suppress(RecursionError):  # the translation will report it, if it reads this
                self.values[id(value), table_contents.KEY] = table_contents.Contents(value)
        if isinstance(value, _PLAIN) or value is reads.MISSING or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            if not _is_library(value.__module__):
                self._visit_function(value)
            return
        for part in _parts(value):
            self._visit(part, depth)
        is_library = isinstance(value, ModuleType | type) and _is_library(
            value.__name__ if isinstance(value, ModuleType) else value.__module__
        )
        if depth < _LONGEST_CHAIN and not is_library:
            self._owners.append((value, depth))

    def _visit_function(self, function: FunctionType) -> None:
        annotations = annotations_of(function).values()
        names = set(_names_in(function.__code__))
        names.update(*(re.findall(r"\w+", each) for each in annotations if isinstance(each, str)))
        self._names |= names
        found = {
            (id(function.__globals__), name): function.__globals__.get(name, reads.MISSING) for name in names
        }
        for cell in function.__closure__ or ():
            found[id(cell), "cell_contents"] = reads.cell_contents(cell, "", reads.MISSING)
        self.values.update(found.items())
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for value in (*found.values(), *annotations, *defaults):
            self._visit(value, 0)

    def _pin_attributes(self, owner: object, depth: int) -> None:
        for name in list(self._names):
            if (id(owner), name) in self.values:
                continue
            try:
                value = self.values[id(owner), name] = getattr(owner, name, reads.MISSING)
            except (Exception, SystemExit):  # the translation will report it, if it reads this
                continue
            self._visit(value, depth + 1)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _parts(value: Any) -> tuple[object, ...]:
    """What a task can reach through it other than by the name of an attribute."""
    if isinstance(value, Task):
        return value._function, *value._namespace.values()
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, type):
        return () if _is_library(value.__module__) else (*annotations_of(value).values(), *_operators(value))
    return (type(value), *(value if isinstance(value, tuple) else typing.get_args(value)))


def _operators(cls: type) -> list[object]:
    return [each for name, each in vars(cls).items() if name.startswith("__") and type(each) is FunctionType]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)
