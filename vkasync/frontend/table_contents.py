"""What a captured table holds at one moment."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from vkasync.lang import structs

TABLES = (np.ndarray, list, dict, set, frozenset)
KEY = "<contents>"  # the name under which `reads` has them
_ATOMS = frozenset({bool, int, float, str, bytes, type(None)})


class Contents:
    """A copy that shares whatever cannot change. A dict's `items` are its keys and then its values."""

    def __init__(self, value: Any) -> None:
        self.cls = type(value)
        if isinstance(value, np.ndarray):
            # Copying records by their fields would leave the padding undefined.
            is_record = value.dtype.names and not value.dtype.hasobject
            data = (np.asarray(value).view(f"V{value.itemsize}") if is_record else value).tobytes()
            self.items: tuple[Any, ...] = (value.dtype, value.shape, data)
            return
        items = _items_of(value)
        self.items = items if _ATOMS.issuperset(map(type, items)) else tuple(map(_copied, items))

    def __eq__(self, other: object) -> bool:
        if (
            not isinstance(other, Contents)
            or self.cls is not other.cls
            or len(self.items) != len(other.items)
        ):
            return False
        if issubclass(self.cls, np.ndarray):
            return self.items == other.items
        return all(map(operator.is_, self.items, other.items)) or all(map(_is_same, self.items, other.items))

    __hash__ = object.__hash__


def _items_of(value: Any) -> tuple[Any, ...]:
    return (*value, *value.values()) if isinstance(value, dict) else tuple(structs.items_of(value))


def _is_compound(value: object) -> bool:
    return isinstance(value, (*TABLES, tuple)) or structs.is_dataclass(type(value))


def _copied(value: Any) -> Any:
    return Contents(value) if _is_compound(value) else value


def parts_that_can_change(value: Any) -> Iterator[Any]:
    """The arrays, lists, dicts and sets that it is or holds, at any depth."""
    if isinstance(value, (*TABLES, np.void)):
        yield np.asarray(value) if isinstance(value, np.void) else value
    if _is_compound(value) and not isinstance(value, np.ndarray):
        if not _ATOMS.issuperset(map(type, items := _items_of(value))):
            for item in items:
                yield from parts_that_can_change(item)


def _is_same(a: object, b: object) -> bool:
    """Stricter than `==`, for which 1 is 1.0 and 0.0 is -0.0."""
    return a is b or (type(a) is type(b) and (a == b if isinstance(a, Contents) else repr(a) == repr(b)))


def contents_of(table: object, name: str, default: object) -> Contents:
    """An accessor for `reads`."""
    return Contents(table)
