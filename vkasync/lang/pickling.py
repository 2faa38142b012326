"""Pickles a task that another process cannot import: one from `__main__`, a notebook or a closure.

cloudpickle sends its functions and what they capture. This adds what the compiler needs besides: their source, and
the names that only annotations use. Classes are left to the pickler in use, so that an argument and an annotation
keep sharing their class.
"""

from __future__ import annotations

import ast
import copyreg
import functools
import io
import pickle
import re
import sys
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from vkasync.lang import source
from vkasync.lang.annotations import annotations_of
from vkasync.lang.host import HostFunction
from vkasync.lang.task import Marked, Task

_WORD = re.compile(r"\w+")
_CACHES = ("_known_signature", "_declared", "__annotate__")  # attributes that the receiver does without


def reduce_task(task: Marked) -> str | tuple[Any, ...]:
    if _is_importable(task):
        return task._function.__qualname__
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(task)
    methods = [
        (each.__code__, each.__code__.co_filename, source.remember(each), _names_in_annotations(each))
        for each in _functions_behind(pickler.classes)
        if source.remember(each)
    ]
    _note_methods(methods)  # here too, since a class may come back with a result
    pickler.dump(methods)
    return _rebuild, (sys.implementation.cache_tag, file.getvalue(), tuple(pickler.classes), pickler.is_pure)


copyreg.pickle(Task, reduce_task)
copyreg.pickle(HostFunction, reduce_task)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        self.is_pure = True  # it has met no host function, which could change what it captures

    def persistent_id(self, thing: object) -> int | None:
        if not isinstance(thing, type) or thing.__module__ == "builtins" or _is_importable(thing):
            return None
        if thing not in self.classes:
            self.classes.append(thing)
        return self.classes.index(thing)

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, Marked) and not _is_importable(thing):
            self.is_pure &= not isinstance(thing, HostFunction)
            return object.__new__, (type(thing),), vars(thing) | dict.fromkeys(_CACHES)
        if isinstance(thing, FunctionType) and not _is_importable(thing):
            annotations_of(thing)  # so that cloudpickle can read them
        reduced = super().reducer_override(thing)
        if not isinstance(thing, FunctionType) or reduced is NotImplemented:
            return reduced
        make, arguments, state, _, _, set_state = reduced
        extras = thing.__code__.co_filename, source.remember(thing), _names_in_annotations(thing)
        return make, arguments, (set_state, state, *extras), None, None, _fill_function


def _fill_function(
    function: FunctionType, whole: tuple[Callable[..., None], Any, str, list[str], dict[str, Any]]
) -> None:
    set_state, state, filename, lines, names = whole
    set_state(function, state)
    function.__globals__.update(names)
    function.__code__ = function.__code__.replace(co_filename=filename)
    source.adopt(function, lines)


def _rebuild(python: str, data: bytes, classes: tuple[type, ...], is_pure: bool) -> Marked:
    if python != sys.implementation.cache_tag:
        raise TypeError(
            f"this task was pickled by {python}, and this is {sys.implementation.cache_tag}; "
            "use one version of Python, or define the task in a module that both can import"
        )
    return (_load_once if is_pure else _load)(data, classes)


class _Unpickler(pickle.Unpickler):
    classes: tuple[type, ...]

    def persistent_load(self, index: int) -> type:
        return self.classes[index]


def _load(data: bytes, classes: tuple[type, ...]) -> Marked:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.classes = classes
    task: Marked = unpickler.load()
    _note_methods(unpickler.load())
    return task


def _note_methods(methods: list[tuple[CodeType, str, list[str], dict[str, Any]]]) -> None:
    for code, filename, lines, names in methods:
        source.note_travelling(code.replace(co_filename=filename), lines, names)


#: A worker is sent the same task again and again. Giving the same object saves loading its program each time.
_load_once = functools.lru_cache(maxsize=64)(_load)


def _is_importable(thing: Any) -> bool:
    found: object = (
        None if thing.__module__ in ("__main__", "__mp_main__") else sys.modules.get(thing.__module__)
    )
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing


def _values_read(function: FunctionType) -> list[Any]:
    """Those of its globals and its closure that its source names."""
    node, cells = source.definition(function), function.__closure__ or ()
    names = {each.id for each in (ast.walk(node) if node else ()) if isinstance(each, ast.Name)}
    names.difference_update(function.__code__.co_varnames)
    filled = [cell.cell_contents for cell in cells if cell != CellType()]
    return [*filled, *map(function.__globals__.get, sorted(names))]


def _field_annotations(value: object) -> str:
    """As text, if the value is a class."""
    bases = value.__mro__ if isinstance(value, type) else ()
    fields = [each for base in bases for each in annotations_of(base).values()]
    return " ".join(getattr(each, "__forward_arg__", str(each)) for each in fields)


def _names_in_annotations(function: FunctionType) -> dict[str, Any]:
    """The globals in annotations that Python may never have evaluated: its own, and those of its classes."""
    node, scope = source.definition(function), function.__globals__
    written = [
        ast.unparse(each)
        for inner in (ast.walk(node) if node else ())
        for field in ("annotation", "returns")
        if (each := getattr(inner, field, None))
    ]
    found: dict[str, Any] = {}
    pending = _WORD.findall(" ".join([*written, *map(_field_annotations, _values_read(function))]))
    while pending:
        if (name := pending.pop()) in scope and name not in found:
            found[name] = scope[name]
            pending += _WORD.findall(_field_annotations(scope[name]))
    return {name: value for name, value in found.items() if not isinstance(value, FunctionType | Marked)}


def _functions_behind(classes: Iterable[type]) -> list[FunctionType]:
    """Their methods, and the functions that those reach, which a pickler may send without their source."""
    seen: dict[int, Any] = {}
    found = []
    pending: list[Any] = list(classes)
    while pending:
        if id(each := pending.pop()) in seen:
            continue
        seen[id(each)] = each
        if type(each) is tuple:
            pending += each
        elif isinstance(each, property | staticmethod | classmethod):
            pending.append(each.fget if isinstance(each, property) else each.__func__)
        elif isinstance(each, type) and not _is_importable(each):
            pending += [*each.__bases__, *vars(each).values(), *annotations_of(each).values()]
        elif isinstance(each, FunctionType) and not _is_importable(each):
            if (each.__module__ or "").partition(".")[0] in sys.stdlib_module_names:
                continue
            found.append(each)
            pending += _values_read(each)
    return found
