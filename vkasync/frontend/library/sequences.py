"""Built-ins that go through a whole array."""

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
