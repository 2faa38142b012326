"""`heapq`. It makes the same moves as CPython's, so that equal items and the list itself come out the same."""

from typing import Any

from vkasync.frontend.library.containers.sequences import to_sorted, truncate
from vkasync.frontend.library.containers.storage import as_index, insist, less, load, push, size, store


def _rise(heap: Any, top: int, position: int, item: Any) -> None:
    """Puts the item at `position`, or as far above it as it belongs, but not above `top`."""
    while position > top and less(item, parent := load(heap, (position - 1) >> 1)):
        store(heap, position, parent)
        position = (position - 1) >> 1
    store(heap, position, item)


def _sink(heap: Any, top: int, count: int, item: Any) -> None:
    """Puts the item in place of the one at `top`. The gap goes all the way down, since most items belong there."""
    gap = top
    while (child := 2 * gap + 1) < count:
        least = load(heap, child)
        if child + 1 < count and not less(least, other := load(heap, child + 1)):
            child, least = child + 1, other
        store(heap, gap, least)
        gap = child
    _rise(heap, top, gap, item)


def heappush(heap: Any, item: Any, /) -> None:
    push(heap, item)
    last = size(heap) - 1
    _rise(heap, 0, last, load(heap, last))


def heappop(heap: Any, /) -> Any:
    insist((count := size(heap)) != 0, IndexError, "index out of range")
    least, last = load(heap, 0), load(heap, count - 1)
    truncate(heap, count - 1, count)
    if count > 1:
        _sink(heap, 0, count - 1, last)
    return least


def heapreplace(heap: Any, item: Any, /) -> Any:
    insist((count := size(heap)) != 0, IndexError, "index out of range")
    least = load(heap, 0)
    store(heap, 0, item)
    _sink(heap, 0, count, load(heap, 0))
    return least


def heappushpop(heap: Any, item: Any, /) -> Any:
    if size(heap) != 0 and less(load(heap, 0), item):
        return heapreplace(heap, item)
    return item


def heapify(heap: Any, /) -> None:
    count = size(heap)
    for top in range(count // 2 - 1, -1, -1):
        _sink(heap, top, count, load(heap, top))


def _first(n: Any, ordered: Any) -> Any:
    count = size(ordered)
    truncate(ordered, min(max(as_index(n), 0), count), count)
    return ordered


def nsmallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return _first(n, to_sorted(iterable, key=key))


def nlargest(n: Any, iterable: Any, key: Any = None) -> Any:
    return _first(n, to_sorted(iterable, key=key, reverse=True))
