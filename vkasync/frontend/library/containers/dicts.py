"""Dicts, their views, `defaultdict` and `Counter`."""

from collections import Counter, defaultdict
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any

from vkasync.frontend.library.containers.heaps import nlargest
from vkasync.frontend.library.containers.storage import (
    add,
    as_class,
    class_of,
    default_of,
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
        result = draft(
            other if isinstance(other, defaultdict) and not isinstance(self, defaultdict) else self
        )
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


def entry_for(table: Any, key: Any) -> Any:
    """Tasks that miss one key at the same time each call the factory, and all get the value that is added first."""
    entry = find(table, key)
    return entry if entry != 0 else find_or_add(table, key, default_of(table))[0]


class DefaultDict(Dict):
    def __getitem__(self: Any, key: Any) -> Any:
        return value_of(self, entry_for(self, key))


def _count(counts: Any, key: Any, count: Any) -> None:
    entry, is_new = find_or_add(counts, key, count)
    if not is_new:
        set_value(counts, entry, add(value_of(counts, entry), count))


def _agrees(counts: Any, other: Any) -> bool:
    return all(equal(count, other[key]) for key, count in counts.items())


class Counts(Dict):
    __or__ = __ior__ = None  # type: ignore[assignment]  # a Counter's are not a dict's

    def __getitem__(self: Any, key: Any) -> Any:
        return self.get(key, 0)

    def __delitem__(self: Any, key: Any) -> None:
        if (entry := find(self, key)) != 0:
            remove_entry(self, entry)

    def __eq__(self: Any, other: Any) -> bool:
        if isinstance(other, Counter):
            return _agrees(self, other) and _agrees(other, self)
        return Dict.__eq__(self, other)

    def update(self: Any, items: Any = (), /) -> None:
        if class_of(items) is dict:
            for key, count in items.items():
                _count(self, key, count)
        else:
            for key in items:
                _count(self, key, 1)

    def total(self: Any) -> Any:
        total = 0
        for count in self.values():
            total = add(total, count)
        return total

    def most_common(self: Any, n: Any = None) -> Any:
        return nlargest(size(self) if n is None else n, self.items(), lambda item: item[1])
