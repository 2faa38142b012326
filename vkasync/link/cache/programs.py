"""Finds a program on disk without translating anything.

There are two kinds of entry. Under the root task and the options stand the *recipes*: for each of the last few
translations, the list of what it read. A later process makes the same reads, and the description of what they give
is the key of the program. The user's own objects that a program refers to, such as classes and host functions, are
stored as their positions in that description, and lines as offsets in their functions.
"""

from __future__ import annotations

import builtins
import io
import pickle
from collections.abc import Callable, Hashable
from functools import partial
from types import BuiltinMethodType, FunctionType, ModuleType
from typing import Any, TypeVar

from vkasync.frontend.reads import Accessor, Reads, recording
from vkasync.ir.nodes import Span
from vkasync.lang.task import Task
from vkasync.link.cache import store
from vkasync.link.cache.description import Description, is_constant
from vkasync.link.cache.package import is_package_unchanged, package_digest

_Program = TypeVar("_Program")
_Recipe = list[tuple[Accessor, int, Hashable]]  # the owner is a position in the description so far
_MOST_RECIPES = 8


def cached(root: Task[..., Any], given: tuple[object, ...], build: Callable[[Reads], _Program]) -> _Program:
    """`build`, or what it gave before. It may depend on nothing but `root`, `given` and what it reads."""
    package = package_digest() if store.folder() else None
    start = package and _attempt(lambda: _start(root, given, Reads(), with_code=True).digest())
    key = package + start if package and start else b""
    recipes: list[_Recipe] = (key and _attempt(lambda: pickle.loads(store.load(key) or b""))) or []
    for recipe in recipes:
        if (found := _attempt(partial(_load, key, root, given, recipe))) is not None:
            program: _Program = found
            return program
    with recording() as reads:
        program = build(reads)
    # The scheduler's source may have been read only just now.
    if key and reads.are_current() and is_package_unchanged():
        if (
            new := _attempt(lambda: _save(key, root, given, reads, program))
        ) is not None and new not in recipes:
            store.save(key, pickle.dumps([new, *recipes[: _MOST_RECIPES - 1]]))
    return program


def _attempt(action: Callable[[], Any]) -> Any:
    """Reading and describing run users' code, and a program may hold what cannot be stored. Either is a miss."""
    try:
        return action()
    except Exception:
        return None


def _start(
    root: Task[..., Any], given: tuple[object, ...], reads: Reads, *, with_code: bool = False
) -> Description:
    description = Description()
    description.add((reads, builtins, root, given, root._function.__code__ if with_code else None))
    return description


def _load(key: bytes, root: Task[..., Any], given: tuple[object, ...], recipe: _Recipe) -> object:
    description = _start(root, given, reads := Reads())
    for accessor, position, name in recipe:
        owner = description.objects[position]
        description.add_read(owner, name, reads.read(accessor, owner, name))
    if (entry := store.load(key + description.digest())) is None:
        return None
    return _Unpickler(entry, description).load()


def _save(
    key: bytes, root: Task[..., Any], given: tuple[object, ...], reads: Reads, program: object
) -> _Recipe | None:
    description, recipe = _start(root, given, reads), []
    for accessor, owner, name, value in reads.log.values():
        if id(owner) in description.positions:
            recipe.append((accessor, description.positions[id(owner)], name))
            description.add_read(owner, name, value)
        elif not is_constant(owner):
            return None
    _Pickler(file := io.BytesIO(), description).dump(program)
    store.save(key + description.digest(), file.getvalue())
    return recipe


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, description: Description) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._positions = description.positions
        self._functions = {
            (function.__code__.co_filename, function.__code__.co_firstlineno + offset): function
            for function, lines in description.sources
            for offset in range(lines)
        }

    def persistent_id(self, obj: object) -> int | None:
        return self._positions.get(id(obj))

    def reducer_override(self, obj: object) -> Any:
        if type(obj) is Span and (function := self._functions.get((obj.file, obj.line))):
            offset = obj.line - function.__code__.co_firstlineno
            return _span_in, (function, offset, obj.function, obj.columns, obj.caller, obj.privilege)
        if isinstance(obj, BuiltinMethodType) and not isinstance(obj.__self__, ModuleType | type | None):
            raise pickle.PicklingError("this would copy the object that the method is bound to")
        return NotImplemented


def _span_in(function: FunctionType, offset: int, name: str, *rest: Any) -> Span:
    code = function.__code__
    return Span(code.co_filename, name, code.co_firstlineno + offset, *rest)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, description: Description) -> None:
        super().__init__(io.BytesIO(data))
        self._objects = description.objects

    def persistent_load(self, position: int) -> object:
        return self._objects[position]
