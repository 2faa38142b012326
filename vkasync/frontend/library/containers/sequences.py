"""Lists, and what deques have in common with them."""

from collections import deque
from typing import Any

from vkasync.frontend.intrinsics import require
from vkasync.frontend.library.containers.sorting import sort_in_place
from vkasync.frontend.library.containers.storage import (
    allot,
    as_index,
    class_of,
    draft,
    equal,
    finish,
    forget,
    insist,
    less,
    load,
    make_room,
    push,
    shorten,
    size,
    steady,
    store,
    store_copy,
)
from vkasync.lang.types import u32

_LARGEST = (1 << 31) - 1


def position_of(index: Any, count: int) -> tuple[int, bool]:
    """Counts a negative index from the end. Also says whether there is such an item."""
    position = as_index(index)
    position += count if position < 0 else 0
    return position, u32(position) < u32(count)


def _clamped(bound: Any, count: int, least: int, most: int) -> int:
    index = as_index(bound)
    return max(index + count, least) if index < 0 else min(index, most)


def _positions(bounds: Any, count: int) -> tuple[int, int, int]:
    """The first position of a slice, its step, and how many positions it has."""
    lower, upper, by = bounds
    step = 1 if by is None else as_index(by)
    insist(step != 0, ValueError, "slice step cannot be zero")
    least, most = (-1, count - 1) if step < 0 else (0, count)
    start = (most if step < 0 else least) if lower is None else _clamped(lower, count, least, most)
    stop = (least if step < 0 else most) if upper is None else _clamped(upper, count, least, most)
    return start, step, len(range(start, stop, step))


def truncate(items: Any, count: int, old_count: int) -> None:
    forget(items, count, old_count)
    shorten(items, count)


def close_gap(items: Any, position: int, count: int) -> None:
    """A deque moves the shorter side."""
    if class_of(items) is deque and position < count // 2:
        for later in range(position, 0, -1):
            store(items, later, load(items, later - 1))
        items.popleft()
        return
    for later in range(position + 1, count):
        store(items, later - 1, load(items, later))
    truncate(items, count - 1, count)


def _search(items: Any, wanted: Any, start: int, stop: int) -> int:
    """Gives -1 if it is not there."""
    for position in range(start, stop):
        if equal(load(items, position), wanted):
            return position
    return -1


def _first_difference(a: Any, b: Any, count: int) -> int:
    for position in range(count):
        if not equal(load(a, position), load(b, position)):
            return position
    return count


def _precedes(a: Any, b: Any, or_equals: bool) -> bool:
    count, other = size(a), size(b)
    if (position := _first_difference(a, b, min(count, other))) < min(count, other):
        return less(load(a, position), load(b, position))
    return count <= other if or_equals else count < other


def _gathered(source: Any, start: int, step: int, count: int) -> Any:
    result = draft(source)
    allot(result, count)
    for position in range(count):
        store_copy(result, position, load(source, start + position * step))
    return finish(result)


def to_list(items: Any = ()) -> Any:
    result = draft(list)
    for item in items:
        push(result, item)
    return finish(result)


def to_sorted(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    result = draft(list)
    for item in items:
        push(result, item)
    sort_in_place(result, key, bool(reverse))
    return finish(result)


class Sequence:
    def __getitem__(self: Any, index: Any) -> Any:
        position, exists = position_of(index, size(self))
        if class_of(self) is list:
            require(exists, IndexError, "list index out of range")
        else:
            require(exists, IndexError, "deque index out of range")
        return load(self, position)

    def __setitem__(self: Any, index: Any, item: Any) -> None:
        position, exists = position_of(index, size(self))
        if class_of(self) is list:
            require(exists, IndexError, "list assignment index out of range")
        else:
            require(exists, IndexError, "deque index out of range")
        store(self, position, item)

    def __delitem__(self: Any, index: Any) -> None:
        position, exists = position_of(index, count := size(self))
        insist(exists, IndexError, "{} assignment index out of range", self)
        close_gap(self, position, count)

    def __contains__(self: Any, item: Any) -> bool:
        return _search(self, item, 0, size(self)) >= 0

    def __eq__(self: Any, other: Any) -> bool:
        return (count := size(self)) == size(other) and _first_difference(self, other, count) == count

    def __lt__(self: Any, other: Any) -> bool:
        return _precedes(self, other, False)

    def __le__(self: Any, other: Any) -> bool:
        return _precedes(self, other, True)

    def __iadd__(self: Any, items: Any) -> Any:
        self.extend(items)
        return self

    def extend(self: Any, items: Any, /) -> None:
        for item in steady(items):
            self.append(item)

    def insert(self: Any, index: Any, item: Any, /) -> None:
        count = size(self)
        position = _clamped(index, count, 0, count)
        push(self, item)
        for later in range(count, position, -1):
            store(self, later, load(self, later - 1))
        store(self, position, item)

    def remove(self: Any, item: Any, /) -> None:
        position = _search(self, item, 0, count := size(self))
        insist(position >= 0, ValueError, "{0}.remove(x): x not in {0}", self)
        close_gap(self, position, count)

    def index(self: Any, item: Any, start: Any = 0, stop: Any = _LARGEST, /) -> int:
        count = size(self)
        position = _search(self, item, _clamped(start, count, 0, count), _clamped(stop, count, 0, count))
        insist(position >= 0, ValueError, "{0}.index(x): x not in {0}", self)
        return position

    def count(self: Any, item: Any, /) -> int:
        found = 0
        for position in range(size(self)):
            found += int(equal(load(self, position), item))
        return found

    def clear(self: Any) -> None:
        truncate(self, 0, size(self))

    def reverse(self: Any) -> None:
        count = size(self)
        for low in range(count // 2):
            first, last = load(self, low), load(self, count - 1 - low)
            store(self, low, last)
            store(self, count - 1 - low, first)


class List(Sequence):
    def append(self: Any, item: Any, /) -> None:
        push(self, item)

    def pop(self: Any, index: Any = None, /) -> Any:
        count = size(self)
        insist(count != 0, IndexError, "pop from empty list")
        if index is None:
            item = load(self, count - 1)
            truncate(self, count - 1, count)
            return item
        position, exists = position_of(index, count)
        insist(exists, IndexError, "pop index out of range")
        item = load(self, position)
        close_gap(self, position, count)
        return item

    def copy(self: Any) -> Any:
        return _gathered(self, 0, 1, size(self))

    def sort(self: Any, *, key: Any = None, reverse: Any = False) -> None:
        sort_in_place(self, key, bool(reverse))

    def __add__(self: Any, other: Any) -> Any:
        result, count, more = draft(self), size(self), size(other)
        make_room(result, other)
        allot(result, count + more)
        for position in range(count):
            store_copy(result, position, load(self, position))
        for position in range(more):
            store_copy(result, count + position, load(other, position))
        return finish(result)

    def __mul__(self: Any, times: Any) -> Any:
        result, count, source = draft(self), size(self), 0
        total = count * min(max(as_index(times), 0), _LARGEST // max(count, 1))
        allot(result, total)
        for position in range(total):
            store_copy(result, position, load(self, source))
            source = 0 if source + 1 == count else source + 1
        return finish(result)

    def __imul__(self: Any, times: Any) -> Any:
        self[:] = self * times
        return self

    def __getslice__(self: Any, bounds: Any) -> Any:
        return _gathered(self, *_positions(bounds, size(self)))

    def __setslice__(self: Any, bounds: Any, items: Any) -> None:
        new = to_list(items)
        start, step, count = _positions(bounds, old_count := size(self))
        if step == 1:
            rest = _gathered(self, start + count, 1, old_count - start - count)
            truncate(self, start, old_count)
            self.extend(new)
            self.extend(rest)
            return
        insist(
            size(new) == count,
            ValueError,
            "attempt to assign a sequence to an extended slice of another size",
        )
        for position in range(count):
            store(self, start + position * step, load(new, position))

    def __delslice__(self: Any, bounds: Any) -> None:
        start, step, count = _positions(bounds, old_count := size(self))
        if count != 0:
            kept = doomed = start + (count - 1) * step if step < 0 else start
            for position in range(kept, old_count):
                if position == doomed and count != 0:
                    doomed, count = doomed + abs(step), count - 1
                else:
                    store(self, kept, load(self, position))
                    kept += 1
            truncate(self, kept, old_count)
