"""`heapq`. It makes the same moves as CPython's, so that equal items and the list itself come out the same."""

from typing import Any

from vkasync.frontend.library.containers.sequences import to_sorted, truncate
from vkasync.frontend.library.containers.storage import as_index, insist, less, load, push, size, store


def _exchange(heap: Any, position: int, item: Any, other_position: int, other: Any) -> None:
    """Both are stored at every step, so that a comparison which raises leaves all the items in the list."""
    store(heap, position, other)
    store(heap, other_position, item)


def _rise(heap: Any, top: int, position: int, item: Any) -> None:
    """Moves the item at `position` up as far as it belongs, but not above `top`."""
    while position > top and less(item, parent := load(heap, (position - 1) >> 1)):
        _exchange(heap, position, item, (position - 1) >> 1, parent)
        position = (position - 1) >> 1


def _sink(heap: Any, top: int, count: int) -> None:
    """Moves the item at `top` to its place. It first goes all the way down, since most items belong there."""
    position, item = top, load(heap, top)
    while (child := 2 * position + 1) < count:
        least = load(heap, child)
        if child + 1 < count and not less(least, other := load(heap, child + 1)):
            child, least = child + 1, other
        _exchange(heap, position, item, child, least)
        position = child
    _rise(heap, top, position, item)


def heappush(heap: Any, item: Any, /) -> None:
    push(heap, item)
    last = size(heap) - 1
    _rise(heap, 0, last, load(heap, last))


def heappop(heap: Any, /) -> Any:
    insist((count := size(heap)) != 0, IndexError, "index out of range")
    least, last = load(heap, 0), load(heap, count - 1)
    truncate(heap, count - 1, count)
    if count > 1:
        store(heap, 0, last)
        _sink(heap, 0, count - 1)
    return least


def heapreplace(heap: Any, item: Any, /) -> Any:
    insist((count := size(heap)) != 0, IndexError, "index out of range")
    least = load(heap, 0)
    store(heap, 0, item)
    _sink(heap, 0, count)
    return least


def heappushpop(heap: Any, item: Any, /) -> Any:
    if size(heap) != 0 and less(load(heap, 0), item):
        return heapreplace(heap, item)
    return item


def heapify(heap: Any, /) -> None:
    count = size(heap)
    for top in range(count // 2 - 1, -1, -1):
        _sink(heap, top, count)


def _first(n: Any, ordered: Any) -> Any:
    count = size(ordered)
    truncate(ordered, min(max(as_index(n), 0), count), count)
    return ordered


def nsmallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return _first(n, to_sorted(iterable, key=key))


def nlargest(n: Any, iterable: Any, key: Any = None) -> Any:
    return _first(n, to_sorted(iterable, key=key, reverse=True))
