"""Pickles a task that another process cannot import: one from `__main__`, a notebook or a closure.

It travels with its source, the values that it captures, and the tasks and functions of that sort that it reaches.
Classes and all else are left to the pickler in use, so an argument and an annotation keep sharing their class.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import copyreg
import dis
import importlib
import inspect
import marshal
import re
import sys
import typing
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from vkasync.lang import source
from vkasync.lang.host import HostFunction
from vkasync.lang.task import Scope, Task

_Marked = Task[..., Any] | HostFunction[..., Any]
_Code = FunctionType | _Marked
_WORD = re.compile(r"\w+")


class _Link(NamedTuple):
    target: int | str  # a position among the records, or a module's name


class _Record(NamedTuple):
    """Each value is as `_Packer.pack` gives it."""

    code: bytes
    lines: list[str]
    qualname: str
    kind: Scope | Literal["host", "plain"]
    globals: dict[str, Any]
    closure: dict[str, Any]
    namespace: dict[str, Any]
    annotations: dict[str, Any]
    defaults: Any
    keyword_defaults: dict[str, Any]


class _Method(NamedTuple):
    code: bytes
    lines: list[str]
    annotation_names: dict[str, Any]


#: A worker is sent the same task again and again. Giving the same object saves compiling it each time.
_received: collections.deque[tuple[list[_Record], _Code]] = collections.deque(maxlen=64)


def reduce_task(task: _Marked) -> str | tuple[Any, ...]:
    if _is_importable(task):
        return task._function.__qualname__
    packer = _Packer()
    packer.pack(task)
    records = [packer.record(each) for each in packer.code]  # which grows meanwhile
    methods = [packer.method(each) for each in _functions_behind(packer.classes) if source.remember(each)]
    return _rebuild, (sys.implementation.cache_tag, records, methods)


copyreg.pickle(Task, reduce_task)
copyreg.pickle(HostFunction, reduce_task)


def _is_importable(thing: Any) -> bool:
    found: object = (
        None if thing.__module__ in ("__main__", "__mp_main__") else sys.modules.get(thing.__module__)
    )
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing


def _function_of(code: _Code) -> FunctionType:
    return code if isinstance(code, FunctionType) else code._function


def _closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (
        each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _names_needed(function: FunctionType, scopes: dict[str, Any]) -> set[str]:
    """Its code's, and those in annotations that Python may never have evaluated: its own, and its classes'."""
    node, written = source.definition(function), []
    for inner in ast.walk(node) if node else ():
        written += [
            ast.unparse(each) for name in ("annotation", "returns") if (each := getattr(inner, name, None))
        ]
    names: set[str] = set()
    pending = [
        *_WORD.findall(" ".join(written)),
        *_global_names(function.__code__),
        *function.__code__.co_freevars,
    ]
    while pending:
        if (name := pending.pop()) in scopes and name not in names:
            names.add(name)
            if isinstance(value := scopes[name], type):
                fields = [each for base in value.__mro__ for each in inspect.get_annotations(base).values()]
                pending += _WORD.findall(
                    " ".join(getattr(each, "__forward_arg__", str(each)) for each in fields)
                )
    return names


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
            pending += [*each.__bases__, *vars(each).values(), *inspect.get_annotations(each).values()]
        elif isinstance(each, FunctionType) and not _is_importable(each):
            if (each.__module__ or "").partition(".")[0] in sys.stdlib_module_names:
                continue
            found.append(each)
            pending += [*_closure_of(each).values(), *map(each.__globals__.get, _global_names(each.__code__))]
    return found


class _Packer:
    def __init__(self) -> None:
        self.code: list[_Code] = []
        self.classes: list[type] = []

    def pack(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return _Link(value.__name__)
        if isinstance(value, FunctionType | Task | HostFunction) and not _is_importable(value):
            if value not in self.code:
                self.code.append(value)
            return _Link(self.code.index(value))
        cls = value if isinstance(value, type) else type(value)
        if not _is_importable(cls) and cls.__module__ != "builtins" and cls not in self.classes:
            self.classes.append(cls)
        return tuple(map(self.pack, value)) if type(value) is tuple else value

    def _each(self, values: dict[str, Any], names: Iterable[str] | None = None) -> dict[str, Any]:
        wanted = values.keys() if names is None else values.keys() & names
        return {name: self.pack(values[name]) for name in sorted(wanted)}

    def method(self, function: FunctionType) -> _Method:
        code, scope = function.__code__, function.__globals__
        needed = _names_needed(function, scope).difference(_global_names(code))
        names = {
            name: scope[name]
            for name in needed
            if not isinstance(scope[name], FunctionType | Task | HostFunction)
        }
        source.note_travelling(code, source.remember(function), names)
        return _Method(marshal.dumps(code), source.remember(function), self._each(names))

    def record(self, code: _Code) -> _Record:
        function, namespace = _function_of(code), getattr(code, "_namespace", {})
        closure = _closure_of(function)
        names = _names_needed(function, function.__globals__ | namespace | closure)
        return _Record(
            code=marshal.dumps(function.__code__, 2),  # later versions depend on reference counts
            lines=source.remember(function),
            qualname=function.__qualname__,
            kind=code._scope if isinstance(code, Task) else "plain" if code is function else "host",
            globals=self._each(function.__globals__, {"__name__", *names} - closure.keys()),
            closure=self._each(closure),
            namespace=self._each(namespace, names),
            annotations=self._each(function.__annotations__),
            defaults=self.pack(function.__defaults__),
            keyword_defaults=self._each(function.__kwdefaults__ or {}),
        )


def _rebuild(python: str, records: list[_Record], methods: list[_Method]) -> _Code:
    if python != sys.implementation.cache_tag:
        raise TypeError(
            f"{records[0].qualname} was pickled by {python}, and this is {sys.implementation.cache_tag}; "
            "use one version of Python, or define the task in a module that both can import"
        )
    for code, lines, names in methods:
        source.note_travelling(marshal.loads(code), lines, _unpack_each(names, []))
    for known, task in list(_received):
        if _same(known, records):
            return task
    built = [*map(_outline, records)]
    for each, record in zip(built, records, strict=True):
        _fill(each, record, built)
    _received.append((records, built[0]))
    return built[0]


def _outline(record: _Record) -> _Code:
    """Without its values, which may refer to it."""
    code = marshal.loads(record.code)
    cells = tuple(CellType() for _ in code.co_freevars)
    function = FunctionType(code, {"__name__": record.globals.get("__name__")}, closure=cells)
    function.__qualname__ = record.qualname
    source.adopt(function, record.lines)
    if record.kind == "plain":
        return function
    return HostFunction(function, {}) if record.kind == "host" else Task(function, {}, record.kind)


def _fill(code: _Code, record: _Record, built: list[_Code]) -> None:
    function = _function_of(code)
    function.__globals__.update(_unpack_each(record.globals, built))
    function.__annotations__.update(_unpack_each(record.annotations, built))
    function.__defaults__ = _unpack(record.defaults, built)
    function.__kwdefaults__ = _unpack_each(record.keyword_defaults, built)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in record.closure:
            cell.cell_contents = _unpack(record.closure[name], built)
    if not isinstance(code, FunctionType):
        code._namespace = _unpack_each(record.namespace, built)


def _unpack(value: Any, built: list[_Code]) -> Any:
    if isinstance(value, _Link):
        return built[value.target] if isinstance(value.target, int) else importlib.import_module(value.target)
    return tuple(_unpack(item, built) for item in value) if type(value) is tuple else value


def _unpack_each(values: dict[str, Any], built: list[_Code]) -> dict[str, Any]:
    return {name: _unpack(value, built) for name, value in values.items()}


def _same(a: Any, b: Any) -> bool:
    """Stricter than `==`, for which 1 is 1.0 and 0.0 is -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, dict):
        return _same(list(a.items()), list(b.items()))
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, source.MadeFromText):
        return _same(a.__reduce__()[1][:2], b.__reduce__()[1][:2])
    is_plain = isinstance(a, int | float | str | bytes | range | np.number | np.bool_)
    return (is_plain or typing.get_origin(a) is not None) and bool(a == b) and repr(a) == repr(b)
