"""A deque is a list whose first places are skipped, so `append` is the list's, and as safe between tasks.

The items move only when the front has no room, or when most of the list is skipped. Either takes as many operations
to come about as there are items.
"""

from collections import deque
from typing import Any

from vkasync.frontend.library.containers.sequences import Sequence, to_list, truncate
from vkasync.frontend.library.containers.storage import (
    as_class,
    as_index,
    draft,
    field,
    finish,
    forget,
    insist,
    load,
    push,
    set_field,
    size,
    store,
)

_LEAST_GAP, _MOST_SPARE = 4, 16


def to_deque(iterable: Any = (), maxlen: Any = None) -> Any:
    result = draft(deque)
    if maxlen is not None:
        insist(as_index(maxlen) >= 0, ValueError, "maxlen must be non-negative")
        set_field(result, "MAXLEN", min(as_index(maxlen), (1 << 31) - 2) + 1)
    result.extend(iterable)
    return finish(result)


def _is_too_long(items: Any, more: int = 0) -> bool:
    """It does not read the length of a deque that has no `maxlen`, so tasks can append to that at full speed."""
    limit = field(items, "MAXLEN")
    return limit != 0 and field(items, "LENGTH") - field(items, "SKIPPED") + more >= limit


def _drop_first(items: Any) -> None:
    forget(items, 0, 1)
    places, start = as_class(items, list), field(items, "SKIPPED") + 1
    count = field(items, "LENGTH") - start
    if start > 2 * count + _MOST_SPARE:
        for position in range(count):
            store(places, position, load(places, start + position))
        truncate(places, count, start + count)
        start = 0
    set_field(items, "SKIPPED", start)
    set_field(items, "REMOVALS", field(items, "REMOVALS") + 1)


class Deque(Sequence):
    def append(self: Any, item: Any, /) -> None:
        push(self, item)
        if _is_too_long(self):
            _drop_first(self)

    def appendleft(self: Any, item: Any, /) -> None:
        places, start, count = as_class(self, list), field(self, "SKIPPED"), size(self)
        if start == 0:
            start = count + _LEAST_GAP
            for position in range(count, start + count):
                push(places, item if position < start else load(places, position - start))
            forget(places, 0, start)
        set_field(self, "SKIPPED", start - 1)
        store(self, 0, item)
        if _is_too_long(self):
            truncate(self, count, count + 1)

    def extendleft(self: Any, items: Any, /) -> None:
        for item in to_list(items):
            self.appendleft(item)

    def insert(self: Any, index: Any, item: Any, /) -> None:
        insist(not _is_too_long(self, 1), IndexError, "deque already at its maximum size")
        Sequence.insert(self, index, item)

    def pop(self: Any) -> Any:
        insist((count := size(self)) != 0, IndexError, "pop from an empty deque")
        item = load(self, count - 1)
        truncate(self, count - 1, count)
        return item

    def popleft(self: Any) -> Any:
        insist(size(self) != 0, IndexError, "pop from an empty deque")
        item = load(self, 0)
        _drop_first(self)
        return item

    def rotate(self: Any, steps: Any = 1, /) -> None:
        if (count := size(self)) > 1:
            right = int(steps % count)
            for _ in range(min(right, count - right)):
                if 2 * right <= count:
                    self.appendleft(self.pop())
                else:
                    push(self, self.popleft())

    def copy(self: Any) -> Any:
        result = draft(self)
        set_field(result, "MAXLEN", field(self, "MAXLEN"))
        for position in range(size(self)):
            push(result, load(self, position))
        return finish(result)
