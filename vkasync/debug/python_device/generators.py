"""Generators that a task goes through by itself, and the built-ins that take them."""

from __future__ import annotations

import ast
import functools
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from vkasync.debug.python_device.children import Clause, Once
from vkasync.debug.python_device.facts import Table
from vkasync.debug.python_device.scheduler import suspend
from vkasync.debug.python_device.values import conform
from vkasync.frontend.optionals import contents_of

_SUSPENDED = object()


class Generator:
    """Its clauses are asynchronous, as those of `va.each` are. Only a comprehension's items can really await."""

    def __init__(
        self, clause: Clause, table: Table, sites_of: Callable[[Table], Any], tick: Callable[[], object]
    ) -> None:
        self._sites_of, self._tick = sites_of, tick
        self._steps = self._over(clause, table, 0)

    def _over(self, clause: Clause, table: Table, depth: int) -> Iterator[Any]:
        """Yields each item, and `_SUSPENDED` wherever one waits."""
        for index, item in enumerate(clause.items):
            self._tick()
            inner, results = table.rounds.get((depth, index), table), list[Any]()
            for _ in _collect(clause.function(self._sites_of(inner), Once(item)), results).__await__():
                yield _SUSPENDED
            for result in results:
                yield from self._over(result, inner, depth + 1) if isinstance(result, Clause) else [result]

    def __iter__(self) -> Iterator[Any]:
        return self._steps

    def __next__(self) -> Any:
        return next(self._steps)

    async def __aiter__(self) -> AsyncIterator[Any]:
        """For a comprehension with an `await` in it."""
        for step in self._steps:
            if step is _SUSPENDED:
                await suspend()
            else:
                yield step


async def _collect(items: AsyncIterator[Any], results: list[Any]) -> None:
    async for item in items:
        results.append(item)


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
    best = function(items, key=key, default=named.get("default", items))
    if best is items:
        raise ValueError(f"{function.__name__}() of an empty sequence")
    return best
