"""Records: NamedTuples and frozen dataclasses, which a task holds alike, as their fields' values."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any


def is_dataclass(cls: object) -> bool:
    """Only a frozen one can be a value, since a task copies values."""
    return isinstance(cls, type) and dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen  # type: ignore[attr-defined]


def fields_of(cls: object) -> tuple[str, ...]:
    """Empty for anything but a record's class."""
    if isinstance(cls, type) and dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", ())


def items_of(record: Any) -> Sequence[Any]:
    if isinstance(record, tuple) or not is_dataclass(type(record)):
        return record  # type: ignore[no-any-return]
    return tuple(getattr(record, name) for name in fields_of(type(record)))


def make(cls: Any, items: Iterable[Any]) -> Any:
    """The record that has these fields, or a plain tuple. None of the class's own code runs."""
    if cls is None or issubclass(cls, tuple):
        return tuple.__new__(cls or tuple, items)
    if not is_dataclass(cls):
        return cls(*items)
    record = object.__new__(cls)
    for name, item in zip(fields_of(cls), items, strict=True):
        object.__setattr__(record, name, item)
    return record


def is_generated(method: FunctionType) -> bool:
    """Whether `dataclass` wrote it, so that it has no source."""
    return method.__code__.co_filename == "<string>"
