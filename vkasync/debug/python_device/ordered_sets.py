"""What a task's set is. Unlike Python's, it keeps its items in the order in which they were added, as devices do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSet
from typing import Any


class OrderedSet(MutableSet[Any]):
    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = dict.fromkeys(items)

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._items
        except RuntimeError as error:
            raise RuntimeError(str(error).replace("dictionary", "Set")) from None

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"

    def add(self, item: Any) -> None:
        self._items[item] = None

    def discard(self, item: Any) -> None:
        self._items.pop(item, None)

    def pop(self) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        return self._items.popitem()[0]

    def copy(self) -> OrderedSet:
        return OrderedSet(self)

    def update(self, *others: Iterable[Any]) -> None:
        for other in others:
            self |= other  # type: ignore[arg-type]

    def intersection_update(self, *others: Iterable[Any]) -> None:
        for other in others:
            self &= OrderedSet(other)

    def difference_update(self, *others: Iterable[Any]) -> None:
        for other in others:
            self -= OrderedSet(other)

    def symmetric_difference_update(self, other: Iterable[Any]) -> None:
        self ^= OrderedSet(other)

    def union(self, *others: Iterable[Any]) -> OrderedSet:
        (result := self.copy()).update(*others)
        return result

    def intersection(self, *others: Iterable[Any]) -> OrderedSet:
        sets = self, *(each if isinstance(each, OrderedSet) else OrderedSet(each) for each in others)
        return OrderedSet(item for item in min(sets[:2], key=len) if all(item in each for each in sets))

    def difference(self, *others: Iterable[Any]) -> OrderedSet:
        (result := self.copy()).difference_update(*others)
        return result

    def symmetric_difference(self, other: Iterable[Any]) -> OrderedSet:
        (result := self.copy()).symmetric_difference_update(other)
        return result

    def issubset(self, other: Iterable[Any]) -> bool:
        return self <= OrderedSet(other)

    def issuperset(self, other: Iterable[Any]) -> bool:
        return all(item in self for item in other)

    __and__ = intersection  # the inherited one always takes the order of the other set
