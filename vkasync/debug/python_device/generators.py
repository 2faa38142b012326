"""The built-ins that go through all the items of an iterable."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable
from typing import Any

from vkasync.debug.python_device.values import conform
from vkasync.frontend.optionals import contents_of


def fold(op: ast.operator, identity: int, site: Any, items: Iterable[Any], /, start: Any = None) -> Any:
    """`sum` and `math.prod`."""
    if isinstance(items, tuple):
        return site.compiled(items, *([] if start is None else [start]))
    total = site.fact.value
    combine = site.combining(op)
    return functools.reduce(
        lambda a, b: combine(a, conform(total, b)),
        items,
        conform(total, identity if start is None else start),
    )


def extreme(function: Callable[..., Any], site: Any, /, *values: Any, **named: Any) -> Any:
    """`min` and `max`."""
    if len(values) > 1 and not named:
        return site.compiled(*values)
    items = iter(values if len(values) > 1 else values[0])
    key = named.get("key") and site.function_argument("key", named["key"], [contents_of(site.fact.value)])
    best = function(
        items, key=key and (lambda item: site.fact.exact(key(item))), default=named.get("default", items)
    )
    if best is items:
        raise ValueError(f"{function.__name__}() of an empty sequence")
    return best
