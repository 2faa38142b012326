"""A set is a dict with no values, so it too keeps its items in the order in which they were added."""

from typing import Any

from vkasync.frontend.library.containers.dicts import Keys
from vkasync.frontend.library.containers.sequences import to_list
from vkasync.frontend.library.containers.storage import (
    class_of,
    draft,
    find,
    find_or_add,
    finish,
    insist,
    insist_on_key,
    key_of,
    last_entry,
    remove_all,
    remove_entry,
    size,
)


def to_set(items: Any = (), /) -> Any:
    result = draft(set)
    result.update(items)
    return finish(result)


def add_new(items: Any, item: Any) -> bool:
    return find_or_add(items, item)[1]


def _as_set(items: Any) -> Any:
    return items if class_of(items) is set else to_set(items)


def _is_larger_set(other: Any, items: Any) -> bool:
    """If so, it is quicker to go over the items."""
    return class_of(other) is set and size(other) > size(items)


def _finds_one(items: Any, table: Any, is_in: bool) -> bool:
    """Whether one of the items is in the table, or with `is_in` false, whether one is not."""
    for item in items:
        if (item in table) == is_in:
            return True
    return False


class Set(Keys):
    def add(self: Any, item: Any, /) -> None:
        find_or_add(self, item)

    def discard(self: Any, item: Any, /) -> None:
        if (entry := find(self, item)) != 0:
            remove_entry(self, entry)

    def remove(self: Any, item: Any, /) -> None:
        insist_on_key(entry := find(self, item), item)
        remove_entry(self, entry)

    def pop(self: Any) -> Any:
        insist((entry := last_entry(self)) != 0, KeyError, "pop from an empty set")
        item = key_of(self, entry)
        remove_entry(self, entry)
        return item

    def clear(self: Any) -> None:
        remove_all(self)

    def copy(self: Any) -> Any:
        return self.union()

    def update(self: Any, *others: Any) -> None:
        for other in others:
            for item in other:
                find_or_add(self, item)

    def intersection_update(self: Any, *others: Any) -> None:
        for other in others:
            kept = _as_set(other)
            for item in to_list(self):
                if item not in kept:
                    self.discard(item)

    def difference_update(self: Any, *others: Any) -> None:
        for other in others:
            if _is_larger_set(other, self):
                for item in to_list(self):
                    if item in other:
                        self.discard(item)
            else:
                for item in to_list(other):  # which may be this set
                    self.discard(item)

    def symmetric_difference_update(self: Any, other: Any, /) -> None:
        for item in to_list(_as_set(other)):
            entry, is_new = find_or_add(self, item)
            if not is_new:
                remove_entry(self, entry)

    def union(self: Any, *others: Any) -> Any:
        result = draft(self)
        result.update(self, *others)
        return finish(result)

    def intersection(self: Any, *others: Any) -> Any:
        result = self.copy() if len(others) == 0 else _common(self, _as_set(others[0]))
        result.intersection_update(*others[1:])
        return result

    def difference(self: Any, *others: Any) -> Any:
        result = self.copy() if len(others) == 0 else _without(self, _as_set(others[0]))
        result.difference_update(*others[1:])
        return result

    def symmetric_difference(self: Any, other: Any, /) -> Any:
        result = self.copy()
        result.symmetric_difference_update(other)
        return result

    def issubset(self: Any, other: Any, /) -> bool:
        return not _finds_one(self, _as_set(other), False)

    def issuperset(self: Any, other: Any, /) -> bool:
        return not _finds_one(other, self, False)

    def isdisjoint(self: Any, other: Any, /) -> bool:
        if _is_larger_set(other, self):
            return not _finds_one(self, other, True)
        return not _finds_one(other, self, True)

    def __eq__(self: Any, other: Any) -> bool:
        return size(self) == size(other) and self.issubset(other)

    def __lt__(self: Any, other: Any) -> bool:
        return size(self) < size(other) and self.issubset(other)

    def __ior__(self: Any, /, *others: Any) -> Any:
        self.update(*others)
        return self

    def __iand__(self: Any, /, *others: Any) -> Any:
        self.intersection_update(*others)
        return self

    def __isub__(self: Any, /, *others: Any) -> Any:
        self.difference_update(*others)
        return self

    def __ixor__(self: Any, other: Any) -> Any:
        self.symmetric_difference_update(other)
        return self

    __le__, __or__, __and__, __sub__, __xor__ = (
        issubset,
        union,
        intersection,
        difference,
        symmetric_difference,
    )


def _common(items: Any, other: Any) -> Any:
    """It goes over the smaller of the two sets, whose order it has."""
    result = draft(items)
    if size(items) <= size(other):
        for item in items:
            if item in other:
                find_or_add(result, item)
    else:
        for item in other:
            if (entry := find(items, item)) != 0:
                find_or_add(result, key_of(items, entry))
    return finish(result)


def _without(items: Any, other: Any) -> Any:
    result = draft(items)
    for item in items:
        if item not in other:
            find_or_add(result, item)
    return finish(result)
