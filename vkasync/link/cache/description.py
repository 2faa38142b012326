"""Describes the values that a translation read, in terms that mean the same in another process.

Invariants:
- A description holds all that the front end can learn from a value without `frontend.reads`. Of most objects
  that is only their class, and which other values they are identical to.
- Equal descriptions have the same objects at the same positions, so a position can stand for an object on disk.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import inspect
import sys
import typing
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from vkasync.frontend.captured_tables.packing import layout_of
from vkasync.frontend.reads import MISSING
from vkasync.frontend.table_contents import Contents
from vkasync.lang import source
from vkasync.lang.annotations import annotations_of, is_alias
from vkasync.lang.host import HostFunction
from vkasync.lang.privilege import is_own_function, is_own_module, privilege_of
from vkasync.lang.task import Task

_PLAIN = frozenset({NoneType, bool, int, str, bytes, range, complex})
_VALUE_CLASSES = (tuple, enum.Enum, int, float, BaseException)  # those whose instances a task can make
_STANDARD = frozenset({*sys.stdlib_module_names, "numpy"}) - {"__main__"}
_HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time
_TABLES = ("__annotations__", "__kwdefaults__", "_field_defaults")


class Description:
    def __init__(self) -> None:
        self.objects: list[object] = []  # those that have an identity
        self.positions: dict[int, int] = {}  # in `objects`, by `id`
        self.sources: list[tuple[FunctionType, int]] = []  # with how many lines each has
        self._words: list[str] = []

    def digest(self) -> bytes:
        return hashlib.sha256(repr(self._words).encode()).digest()

    def add_read(self, owner: Any, name: object, value: Any) -> None:
        self._words.append(f"read {self.positions[id(owner)]} {name}")
        self.add(value)
        if name in _TABLES and isinstance(value, dict):
            self.add(tuple(value))
        elif name == "__code__" and isinstance(owner, FunctionType):
            # Bytecode leaves out the annotations of local variables.
            self._words += (lines := source.own_lines(owner))
            self.sources.append((owner, len(lines)))

    def add(self, value: Any) -> None:
        cls, say = type(value), self._words.append
        if (position := self.positions.get(id(value))) is not None:
            say(f"#{position}")
        elif cls in _PLAIN:
            say(hex(value) if cls is int else repr(value))
        elif value is MISSING:
            say("missing")
        elif isinstance(value, tuple | float | int | np.number | np.bool_) and not isinstance(
            value, enum.Enum
        ):
            self.add(cls)
            if isinstance(value, tuple):
                self._add_all("items", *tuple.__iter__(value))
            else:
                say(hex(value) if isinstance(value, int) else np.asarray(value).tobytes().hex())
        elif cls is Contents:
            self._add_all("table", *layout_of(value))
        elif cls is MethodType:
            self._add_all("method", value.__func__, value.__self__)
        elif cls is CodeType:
            say(source.code_digest(value).hex())
        elif cls is typing.ForwardRef:
            self._add_all("forward", value.__forward_arg__)
        elif (origin := typing.get_origin(value)) is not None and origin is not value:
            self._add_all("alias", origin, *typing.get_args(value))
        else:
            self.positions[id(value)] = len(self.objects)
            self.objects.append(value)
            self._add_object(value)

    def _add_all(self, label: str, *values: object) -> None:
        self._words.append(f"{label} {len(values)}")
        for value in values:
            self.add(value)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, type):
            self._add_class(value)
            return
        self.add(cls := type(value))
        if cls is FunctionType:
            self._add_function(value)
        elif isinstance(value, Task):
            self._add_all("task", value._function, value._scope, value._namespace, bool(value._namespace))
        elif isinstance(value, HostFunction):
            declared = value._signature
            self._add_all("host", inspect.unwrap(value._function), value._namespace, bool(value._namespace))
            self._add_all("name and result", value._function.__name__, declared.return_annotation)
            for each in declared.parameters.values():
                self._add_all("parameter", each.name, int(each.kind), each.default, each.annotation)
        elif isinstance(value, enum.Enum):
            self._add_all("member", value._name_, value._value_)
        elif isinstance(value, source.MadeFromText):
            self._add_all("text", *value.__reduce__()[1])
        elif isinstance(value, property):
            self._add_all("property", value.fget)
        elif isinstance(value, staticmethod | classmethod):
            self._add_all("wraps", value.__func__)
        elif isinstance(value, str | frozenset):
            items = [str.__str__(value)] if isinstance(value, str) else sorted(value, key=repr)
            self._add_all("contents", *items)
        elif is_own_module(cls.__module__) and dataclasses.is_dataclass(cls):
            fields = (getattr(value, each.name) for each in dataclasses.fields(cls))
            self._add_all("fields", *(tuple(each.items()) if type(each) is dict else each for each in fields))
        elif cls is ModuleType or (callable(value) and cls.__module__.partition(".")[0] in _STANDARD):
            # The front end knows some of these by name.
            names = ("__name__",) if cls is ModuleType else ("__module__", "__qualname__", "__name__")
            self._add_all("named", *(getattr(value, name, None) for name in names))
        elif is_alias(value):
            with suppress(NameError):  # it then names no type, here as for the front end
                self._add_all("alias of", value.__type_params__, value.__value__)
        elif cls is typing.TypeVar:
            self._add_all("default", getattr(value, "__default__", None))

    def _add_function(self, function: FunctionType) -> None:
        cells = function.__closure__ or ()
        self._add_all("function", function.__module__, function.__qualname__, function.__name__)
        if is_own_function(function):
            self._add_all("own", *(cell.cell_contents for cell in cells))
        else:
            self._add_all("scopes", int(privilege_of(function)), function.__globals__, *cells)

    def _add_class(self, cls: type) -> None:
        self._add_all("class", cls.__module__, cls.__qualname__, *cls.__bases__)
        if is_own_module(cls.__module__) or _is_standard(cls):
            return
        if is_dataclass := dataclasses.is_dataclass(cls):
            self.add(repr(cls.__dataclass_params__))  # type: ignore[attr-defined]
            for each in dataclasses.fields(cls):
                self._add_all(
                    "field",
                    each.name,
                    each.default,
                    each.default_factory,
                    each.kw_only,
                    each.init,
                    each.compare,
                    each.hash,
                )
        if is_dataclass or issubclass(cls, _VALUE_CLASSES):
            self._add_all(
                "bases", *(tuple(self._members(base)) for base in cls.__mro__ if not _is_standard(base))
            )
            module = inspect.getmodule(cls)
            self.add(vars(module) if module else None)  # its fields' annotations find names there

    @staticmethod
    def _members(cls: type) -> list[tuple[str, object]]:
        """Private names are left out unless they hold code or fields, since Python keeps its caches under them."""
        found: list[tuple[str, object]] = [("annotations", tuple(annotations_of(cls).items()))]
        for name, value in vars(cls).items():
            if name == "_member_map_":
                found.append((name, tuple(value.items())))
            elif isinstance(value, FunctionType):
                found.append((name, (value, value.__code__, value.__defaults__)))
            elif name == "_fields" or not name.endswith("_") or hasattr(type(value), "__get__"):
                found.append((name, value))
        return found


def _is_standard(cls: type) -> bool:
    """Whether it is the same in every process. Its module's name would not tell, as a user's may be `wave` too."""
    return not cls.__flags__ & _HEAP_TYPE or vars(enum).get(cls.__name__) is cls


def is_constant(owner: object) -> bool:
    """Whether what is read from the object follows from what has been described, or from the package's digest.

    This is asked only of objects that no read gave, and so of those that the front end itself has come up with.
    """
    if isinstance(owner, dict):
        return is_own_module(str(owner.get("__name__")))
    if isinstance(owner, ModuleType):
        return is_own_module(owner.__name__) or owner.__name__.partition(".")[0] in _STANDARD
    if isinstance(owner, type):
        return is_own_module(owner.__module__) or owner.__module__.partition(".")[0] in _STANDARD
    return type(owner) in _PLAIN or typing.get_origin(owner) is not None
