"""Built-ins that go through all the items of something."""

from typing import Any

from vkasync.frontend.intrinsics import require


def extreme(choose: Any, items: Any) -> Any:
    require(len(items) > 0, ValueError, "min() or max() of an empty array")
    best = items[0]
    for item in items[1:]:
        best = choose(best, item)
    return best


def contains(items: Any, wanted: Any) -> bool:
    for item in items:
        if item == wanted:
            return True
    return False


def folded(combine: Any, items: Any, total: Any) -> Any:
    for item in items:
        total = combine(total, item)
    return total


def any_is(wanted: bool, items: Any) -> bool:
    for item in items:
        if (not item) != wanted:
            return True
    return False


def best_of(items: Any, key: Any, beats: Any, otherwise: Any) -> Any:
    """As in Python the first wins a tie. `otherwise` gives the result if there are no items."""
    best = None
    for item in items:
        rank = key(item)
        if best is None or beats(rank, best[0]):
            best = rank, item
    return otherwise() if best is None else best[1]


def first_of(items: Any, otherwise: Any) -> Any:
    for item in items:
        return item
    return otherwise()
