"""A stable merge sort for one lane."""

from typing import Any

from vkasync.frontend.library.containers.storage import draft, finish, less, load, push, size, store


def _key(record: Any) -> Any:
    return record[0]


def sort_in_place(items: Any, key: Any, reverse: bool) -> None:
    """It works on a copy, so an exception leaves the list as it was."""
    work, count = draft(list), size(items)
    for position in range(2 * count):  # the merges go back and forth between the two halves
        if position >= count:
            push(work, load(work, 0))
        elif key is None:
            push(work, (load(items, position),))
        else:
            item = load(items, position)
            push(work, (key(item), item))
    source, width = 0, 1
    while width < count:
        _merge_runs(work, source, count, width, reverse)
        source, width = count - source, 2 * width
    for position in range(count):
        store(items, position, load(work, source + position)[-1])
    finish(work)


def _merge_runs(work: Any, source: int, count: int, width: int, reverse: bool) -> None:
    """One loop for all the pairs of runs, so that lanes with lists of different lengths stay together."""
    left = middle = right = end = 0
    for position in range(count):
        if position == end:
            left, middle, end = position, min(position + width, count), min(position + 2 * width, count)
            right = middle
        a, b = load(work, source + min(left, middle - 1)), load(work, source + min(right, end - 1))
        takes_right = left == middle
        if not takes_right and right < end:
            takes_right = less(_key(a if reverse else b), _key(b if reverse else a))
        store(work, count - source + position, b if takes_right else a)
        left, right = left + int(not takes_right), right + int(takes_right)
