"""Finds a program without translating anything.

There are two kinds of entry. Under the root task and the options stand the recipes of its last few translations.
A later one follows each recipe, and the description of what that gives is the key of a program. The user's own
objects that a program refers to, such as classes and host functions, are stored as their positions in that
description, and lines as offsets in their functions.

Recipes, and programs whose floats vary, are also kept in memory, so that a sweep needs no disk.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from vkasync.frontend.reads import Key, Path, Reads, recording
from vkasync.ir.nodes import Kernel, Span
from vkasync.lang.errors import CompileError
from vkasync.lang.task import Task
from vkasync.link.cache import recipes, store
from vkasync.link.cache.description import Description
from vkasync.link.cache.package import is_package_unchanged, package_digest
from vkasync.link.cache.recipes import Recipe

_Program = TypeVar("_Program")
_MOST_RECIPES = 8
_MOST_IN_MEMORY = 128


class _Entry(NamedTuple):
    data: bytes
    kernel: Kernel | None = None  # IR is not pickled, so an entry with some stays in memory


_in_memory: dict[bytes, _Entry] = {}  # the oldest first


def cached(
    root: Task[..., Any], given: tuple[object, ...], build: Callable[[Reads], _Program], *, on_disk: bool
) -> _Program:
    """`build`, or what it gave before. It may depend on nothing but `root`, `given` and what it reads."""
    given = (root, *given)
    cache = _Cache(given, package_digest() if on_disk and store.folder() else None)
    changed: set[tuple[Key, Path]] = set()
    known: list[Recipe] = _attempt(partial(cache.recipes_for, root)) or []
    for recipe in known:
        if (found := _attempt(partial(cache.load, recipe, changed))) is not None:
            program: _Program = found
            return program
    program, reads = _build(build, changed)
    if cache.key and reads.are_current():
        _attempt(partial(cache.save, program, reads, known))
    return program


def _build(build: Callable[[Reads], _Program], changed: set[tuple[Key, Path]]) -> tuple[_Program, Reads]:
    with recording(changed) as reads:
        try:
            return build(reads), reads
        except CompileError:
            if not reads.inputs:
                raise
    return _build(build, set())  # a float may stand where only a constant can


def _attempt(action: Callable[[], Any]) -> Any:
    """Reading and describing run users' code, and a program may hold what cannot be stored. Either is a miss."""
    try:
        return action()
    except Exception:
        return None


class _Cache:
    def __init__(self, given: tuple[object, ...], package: bytes | None) -> None:
        self._given, self._package, self.key = given, package, b""

    def recipes_for(self, root: Task[..., Any]) -> list[Recipe]:
        self.key = recipes.start((*self._given, root._function.__code__), Reads()).digest()
        found: list[Recipe] = []
        for entry in (self._from_disk(self.key), _in_memory.get(self.key)):
            found += [each for each in pickle.loads(entry.data) if each not in found] if entry else []
        return found

    def load(self, recipe: Recipe, changed: set[tuple[Key, Path]]) -> object:
        description = recipes.follow(recipe, self._given, changed)
        key = self.key + description.digest()
        entry = _in_memory.get(key) or self._from_disk(key)
        return entry and _Unpickler(entry, description).load()

    def save(self, program: object, reads: Reads, known: list[Recipe]) -> None:
        recipe, description = recipes.describe(self._given, reads)
        entries = {}
        if self._package or recipe.inputs:
            (pickler := _Pickler(file := io.BytesIO(), description)).dump(program)
            recipes.finish(description, reads)
            entries[self.key + description.digest()] = _Entry(file.getvalue(), pickler.kernel)
        others = [each for each in known if each != recipe]
        entries[self.key] = _Entry(pickle.dumps([recipe, *others][:_MOST_RECIPES]))
        # The scheduler's source may have been read only just now.
        package = self._package if self._package and is_package_unchanged() else None
        for key, entry in entries.items():
            if package and entry.kernel is None:
                store.save(package + key, entry.data)
            if recipe.inputs or (recipe.floats and key == self.key):
                _in_memory.pop(key, None)
                _in_memory[key] = entry
        for key in list(_in_memory)[:-_MOST_IN_MEMORY]:
            _in_memory.pop(key, None)

    def _from_disk(self, key: bytes) -> _Entry | None:
        data = self._package and store.load(self._package + key)
        return _Entry(data) if data else None


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, description: Description) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.kernel: Kernel | None = None
        self._positions = description.positions
        self._functions = {
            (function.__code__.co_filename, function.__code__.co_firstlineno + offset): function
            for function, lines in description.sources
            for offset in range(lines)
        }

    def persistent_id(self, obj: object) -> int | None:
        if isinstance(obj, Kernel):
            self.kernel = obj
            return -1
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
    def __init__(self, entry: _Entry, description: Description) -> None:
        super().__init__(io.BytesIO(entry.data))
        self._objects = [*description.objects, entry.kernel]

    def persistent_load(self, position: int) -> object:
        return self._objects[position]
