"""Float atomics on devices without them. `cell` is the element's bits, as an array of one integer.

The loops wait for nobody: an attempt fails only because another lane's succeeded.
"""

from collections.abc import Callable
from typing import Any

from vkasync.frontend.intrinsics import as_unsigned
from vkasync.lang.functions import atomic_cas, atomic_load, bitcast


def _update(cell: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    seen = atomic_load(cell, 0)
    while True:
        old = bitcast(type(value), seen)
        wanted = as_unsigned(combine(old, value))
        if wanted == seen:
            return old
        found = atomic_cas(cell, 0, seen, wanted)
        if found == seen:
            return old
        seen = found


def add(cell: Any, value: Any) -> Any:
    return _update(cell, value, lambda old, new: old + new)


def lower(cell: Any, value: Any) -> Any:
    return _update(cell, value, min)


def raise_to(cell: Any, value: Any) -> Any:
    return _update(cell, value, max)
