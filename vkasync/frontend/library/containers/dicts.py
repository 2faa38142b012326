"""Dicts, and their views."""

from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

from vkasync.frontend.library.containers.storage import (
    as_class,
    class_of,
    draft,
    equal,
    find,
    find_or_add,
    finish,
    insist,
    insist_on_key,
    key_of,
    last_entry,
    remove_all,
    remove_entry,
    set_value,
    size,
    value_of,
)


def to_dict(items: Any = (), /) -> Any:
    result = draft(dict)
    result.update(items)
    return finish(result)


def from_keys(keys: Any, value: Any = None, /) -> Any:
    result = draft(dict)
    for key in keys:
        find_or_add(result, key, value)
    return finish(result)


def _holds(table: Any, key: Any, value: Any) -> bool:
    return (entry := find(table, key)) != 0 and equal(value_of(table, entry), value)


class Keys:
    def __contains__(self: Any, key: Any) -> bool:
        return find(self, key) != 0


class Values:
    def __contains__(self: Any, wanted: Any) -> bool:
        for value in self:
            if equal(value, wanted):
                return True
        return False


class Items:
    def __contains__(self: Any, item: Any) -> bool:
        key, value = item
        return _holds(self, key, value)


class Dict(Keys):
    def __getitem__(self: Any, key: Any) -> Any:
        insist_on_key(entry := find(self, key), key)
        return value_of(self, entry)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        entry, is_new = find_or_add(self, key, value)
        if not is_new:
            set_value(self, entry, value)

    def __delitem__(self: Any, key: Any) -> None:
        insist_on_key(entry := find(self, key), key)
        remove_entry(self, entry)

    def __eq__(self: Any, other: Any) -> bool:
        if size(self) != size(other):
            return False
        for key, value in self.items():
            if not _holds(other, key, value):
                return False
        return True

    def __or__(self: Any, other: Any) -> Any:
        result = draft(self)
        result.update(self)
        result.update(other)
        return finish(result)

    def __ior__(self: Any, other: Any) -> Any:
        self.update(other)
        return self

    def get(self: Any, key: Any, default: Any = None, /) -> Any:
        entry = find(self, key)
        return value_of(self, entry) if entry != 0 else default

    def setdefault(self: Any, key: Any, default: Any = None, /) -> Any:
        return value_of(self, find_or_add(self, key, default)[0])

    def pop(self: Any, key: Any, /, *default: Any) -> Any:
        entry = find(self, key)
        if len(default) == 0:
            insist_on_key(entry, key)
        elif entry == 0:
            (value,) = default
            return value
        found = value_of(self, entry)
        remove_entry(self, entry)
        return found

    def popitem(self: Any) -> Any:
        insist((entry := last_entry(self)) != 0, KeyError, "popitem(): dictionary is empty")
        item = key_of(self, entry), value_of(self, entry)
        remove_entry(self, entry)
        return item

    def update(self: Any, items: Any = (), /) -> None:
        for key, value in items.items() if class_of(items) is dict else items:
            self[key] = value

    def clear(self: Any) -> None:
        remove_all(self)

    def copy(self: Any) -> Any:
        result = draft(self)
        result.update(self)
        return finish(result)

    def keys(self: Any) -> Any:
        return as_class(self, KeysView)

    def values(self: Any) -> Any:
        return as_class(self, ValuesView)

    def items(self: Any) -> Any:
        return as_class(self, ItemsView)
