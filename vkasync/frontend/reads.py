"""Records what a translation reads from Python objects that can change, so that no change goes unnoticed.

Invariant: the front end learns about a user's object only through `read`, or from what `link.cache.description`
says of a value that `read` gave.
"""

from __future__ import annotations

import builtins
import inspect
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from vkasync.frontend.table_contents import Contents
from vkasync.frontend.traced_floats import Tape
from vkasync.lang.annotations import annotations_of
from vkasync.lang.privilege import is_own_function
from vkasync.lang.types import bf16, f16, f32, f64

MISSING: Any = object()
_FLOATS = frozenset({float, np.float16, np.float32, np.float64, bf16, f16, f32, f64})
#: It takes the owner, the name, and what to give if there is no such thing.
Accessor = Callable[[Any, Any, Any], Any]
Key = tuple[int, Hashable]  # the `id` of the owner, and the name
Path = tuple[int, ...]  # the indices that lead to an item of nested tuples
#: Values that stand in for the present ones.
pinned: ContextVar[Mapping[Key, object] | None] = ContextVar("pinned", default=None)


class Read(NamedTuple):
    accessor: Accessor
    owner: object
    name: Hashable
    value: object


class Reads:
    """What one translation read, in order."""

    def __init__(self, changed: Collection[tuple[Key, Path]] = ()) -> None:
        """`changed` names the floats that are to travel as data."""
        self.log: dict[Key, Read] = {}
        self.tape = Tape()
        self.inputs: dict[tuple[Key, Path], object] = {}  # the tape's
        self._changed = changed

    def read(self, accessor: Accessor, owner: object, name: Hashable) -> Any:
        """A second read gives the first value, so a translation sees one state whatever other threads do."""
        if (known := self.log.get(key := (id(owner), name))) is None:
            known = self.log[key] = Read(accessor, owner, name, _fetch(accessor, owner, name))
        return known.value

    def varying(self, key: Key, value: object) -> object:
        """The value of that read, with a `Varying` for each float in it that has changed."""

        def stand_in(path: Path, number: Any) -> object:
            if (place := (key, path)) in self._changed and place not in self.inputs:
                self.inputs[place] = self.tape.take(number)
            return self.inputs.get(place, number)

        return replace_floats(value, stand_in) if any(each == key for each, _ in self._changed) else value

    def are_current(self) -> bool:
        """Whether each would give the same value now. This runs for every call, once recording has ended."""
        try:
            if pinned.get() is None and self._are_identical():
                return True
            return all(equivalent(_fetch(*each[:3]), each.value) for each in self.log.values())
        except Exception:  # compiling again will report it
            return False

    @cached_property
    def _are_identical(self) -> Callable[[], bool]:
        """One expression that compares them all, which is several times as fast as a loop."""
        names: dict[str, Any] = {"missing": MISSING}
        tests = ["True"]
        for n, each in enumerate(self.log.values()):
            names |= {
                f"get{n}": each.accessor,
                f"owner{n}": each.owner,
                f"name{n}": each.name,
                f"value{n}": each.value,
            }
            tests.append(f"get{n}(owner{n}, name{n}, missing) is value{n}")
        return eval(f"lambda: {' and '.join(tests)}", names)  # type: ignore[no-any-return]


_recording: ContextVar[Reads | None] = ContextVar("recording", default=None)


@contextmanager
def recording(changed: Collection[tuple[Key, Path]] = ()) -> Iterator[Reads]:
    token = _recording.set(reads := Reads(changed))
    try:
        yield reads
    finally:
        _recording.reset(token)


def _fetch(accessor: Accessor, owner: object, name: Hashable) -> Any:
    if (values := pinned.get()) and (id(owner), name) in values:
        return values[id(owner), name]
    return accessor(owner, name, MISSING)


def read(accessor: Accessor, owner: object, name: Hashable) -> Any:
    reads = _recording.get()
    return _fetch(accessor, owner, name) if reads is None else reads.read(accessor, owner, name)


def capture(accessor: Accessor, owner: object, name: Hashable) -> Any:
    """`read`, for a value that becomes part of a task. Its floats may vary."""
    value, reads = read(accessor, owner, name), _recording.get()
    return value if reads is None else reads.varying((id(owner), name), value)


def attribute(owner: object, name: str) -> Any:
    return capture(getattr, owner, name)


def item(owner: dict[str, Any], name: str) -> Any:
    return read(dict.get, owner, name)


def cell_contents(cell: CellType, name: str, default: object) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def truth(owner: object, name: str, default: object) -> object:
    try:
        return bool(owner)
    except Exception:  # a task that tests it fails to compile
        return default


def has_only(owner: object, names: tuple[str, ...], default: object) -> object:
    """Whether the object has no other attributes of its own."""
    return set(getattr(owner, "__dict__", ())) <= set(names)


def variable(function: FunctionType, name: str) -> Any:
    """The function's closure value, global or built-in of that name, or MISSING."""
    free, is_fixed = function.__code__.co_freevars, is_own_function(function)
    if name in free:
        cell = (function.__closure__ or ())[free.index(name)]
        return (
            cell_contents(cell, name, MISSING) if is_fixed else capture(cell_contents, cell, "cell_contents")
        )
    if is_fixed:
        found = function.__globals__.get(name, MISSING)
        return getattr(builtins, name, MISSING) if found is MISSING else found
    found = capture(dict.get, function.__globals__, name)
    return attribute(builtins, name) if found is MISSING else found


def note_function(function: FunctionType) -> None:
    """Reads the parts of a function that can be replaced in place, as IPython's %autoreload does."""
    if is_own_function(function):
        return
    annotations_of(function)  # so that they can be read as an attribute
    code = attribute(function, "__code__")
    read(getattr, function, "__defaults__")
    for table in ("__annotations__", "__kwdefaults__") if code.co_kwonlyargcount else ("__annotations__",):
        for name in (values := attribute(function, table)) or ():
            item(values, name)


def defaults_of(function: FunctionType) -> tuple[tuple[object, ...], dict[str, object]]:
    """Those of the last positional parameters, and those of the keyword-only ones."""
    if is_own_function(function):
        return function.__defaults__ or (), function.__kwdefaults__ or {}
    keywords = (function.__code__.co_kwonlyargcount and attribute(function, "__kwdefaults__")) or {}
    return attribute(function, "__defaults__") or (), {
        name: capture(dict.get, keywords, name) for name in keywords
    }


def floats_in(value: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, tuple):
        for index, each in enumerate(tuple.__iter__(value)):
            yield from floats_in(each, (*path, index))
    elif type(value) in _FLOATS:
        yield path, value


def replace_floats(value: object, change: Callable[[Path, Any], object], path: Path = ()) -> object:
    if not any(floats_in(value)):
        return value
    if not isinstance(value, tuple):
        return change(path, value)
    items = (replace_floats(each, change, (*path, index)) for index, each in enumerate(tuple.__iter__(value)))
    return tuple.__new__(type(value), items)


def equivalent(a: object, b: object) -> bool:
    """Stricter than `==`, for which 1 is 1.0 and 0.0 is -0.0."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(equivalent, a, b))
    if isinstance(a, float | np.floating | range):
        return repr(a) == repr(b)
    return (
        isinstance(a, int | np.integer | str | Contents) or (callable(a) and not defines_equality(a))
    ) and a == b


def defines_equality(obj: object) -> bool:
    """Whether `==` runs code of the user's, which may call things equal that behave differently."""
    method = inspect.getattr_static(type(obj), "__eq__")
    return isinstance(method, FunctionType) and method.__module__ != "typing" and not is_own_function(method)
