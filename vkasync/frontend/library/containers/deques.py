"""A deque is a list whose first places are skipped, so `append` is the list's, and as safe between tasks.

Invariants:
- The items are the places after the skipped ones, or the last `maxlen` of those. So an append to a full deque drops the
  first item without writing anything more.
- The items move only when the front has no room, or when most of the list is skipped. Either takes as many operations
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
    first_place,
    forget,
    insist,
    is_alone,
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


def _is_full(items: Any, count: int) -> bool:
    return count + 1 == field(items, "MAXLEN")


def _start_at(items: Any, start: int) -> None:
    """Skips the places before `start`."""
    places, count = as_class(items, list), max(field(items, "LENGTH") - start, 0)
    if start > 2 * count + _MOST_SPARE:
        for position in range(count):
            store(places, position, load(places, start + position))
        truncate(places, count, field(items, "LENGTH"))
        start = 0
    set_field(items, "SKIPPED", start)
    set_field(items, "REMOVALS", field(items, "REMOVALS") + 1)


class Deque(Sequence):
    def append(self: Any, item: Any, /) -> None:
        push(self, item)
        if is_alone(self):  # only then can the places of dropped items be used again
            if field(self, "MAXLEN") != 0:
                _start_at(self, first_place(self))

    def appendleft(self: Any, item: Any, /) -> None:
        if _is_full(self, count := size(self)):
            if count == 0:
                return
            truncate(self, count - 1, count)
            count -= 1
        places, start = as_class(self, list), first_place(self)
        if start == 0:
            start = count + _LEAST_GAP
            for position in range(count, start + count):
                push(places, item if position < start else load(places, position - start))
            forget(places, 0, start)
        set_field(self, "SKIPPED", start - 1)
        store(self, 0, item)

    def extendleft(self: Any, items: Any, /) -> None:
        for item in to_list(items):
            self.appendleft(item)

    def insert(self: Any, index: Any, item: Any, /) -> None:
        insist(not _is_full(self, size(self)), IndexError, "deque already at its maximum size")
        if as_index(index) == 0:
            self.appendleft(item)
        else:
            Sequence.insert(self, index, item)

    def pop(self: Any) -> Any:
        insist((count := size(self)) != 0, IndexError, "pop from an empty deque")
        item = load(self, count - 1)
        truncate(self, count - 1, count)
        return item

    def popleft(self: Any) -> Any:
        insist(size(self) != 0, IndexError, "pop from an empty deque")
        item = load(self, 0)
        forget(self, 0, 1)
        _start_at(self, first_place(self) + 1)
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
