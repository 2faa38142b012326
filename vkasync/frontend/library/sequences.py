"""Built-ins that go through all the items of something."""

from typing import Any

from vkasync.frontend.intrinsics import require
from vkasync.frontend.library.containers.storage import equal


def extreme(choose: Any, items: Any) -> Any:
    require(len(items) > 0, ValueError, "min() or max() of an empty array")
    best = items[0]
    for item in items[1:]:
        best = choose(best, item)
    return best


def contains(items: Any, wanted: Any) -> bool:
    for item in items:
        if equal(item, wanted):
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


def note_result(results: Any, positions: Any, result: Any) -> None:
    results.append((positions, result))


def results_in_order(results: Any) -> Any:
    results.sort(key=lambda pair: pair[0])
    return list(result for _, result in results)  # noqa: C400


def first_position(items: Any, matches: Any) -> Any:
    for position, item in enumerate(items):
        if matches(item):
            return position
    return None


def partition_point(count: Any, is_before: Any) -> Any:
    """The first position at which `is_before` fails. It holds at all those before some position, and no others."""
    low, high = type(count)(0), count
    while low < high:
        middle = low + (high - low >> 1)
        if is_before(middle):
            low = middle + 1
        else:
            high = middle
    return low
