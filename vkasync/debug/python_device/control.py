"""What rewritten code calls at awaits, loops and blocks. Each method takes the id of its node."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import chain, count, repeat
from types import FunctionType
from typing import Any, Self

from vkasync.debug.python_device.children import Clause, as_awaitable, result_of
from vkasync.debug.python_device.facts import Fact, Table
from vkasync.debug.python_device.groups import TaskGroup, Timeout, cleaning_up
from vkasync.debug.python_device.ports import checkpoint_in, give_way, lend_turn
from vkasync.debug.python_device.rewrite import rewritten
from vkasync.debug.python_device.scheduler import LONG_LOOP, Body, current, ends_run, is_stop
from vkasync.frontend.awaits import can_await
from vkasync.frontend.iteration import Iteration
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Tuple
from vkasync.ir.nodes import Const
from vkasync.lang.errors import ChannelClosed

_LONGEST_UNBROKEN = 64  # rounds of a constant loop


class Control(dict[int, Any]):
    def __init__(self, table: Table) -> None:
        self.table = table

    def __repr__(self) -> str:
        return "<types>"

    @staticmethod
    def of(table: Table) -> Control:
        raise NotImplementedError

    @cached_property
    def function(self) -> Callable[..., Any]:
        scope = self.table.scope
        return partial(rewritten(scope.function, scope.node), self)

    def _fact(self, key: int) -> Fact:
        fact: Fact = self[key].fact
        return fact

    def begin(self, key: int, value: Any) -> Body:
        return as_awaitable(value, self._fact(key)).begin()

    def generator(self, key: int, items: Iterable[Any], whole: FunctionType, clause: FunctionType) -> Any:
        """Only its first clause is evaluated outside it. The `whole` is for a task that goes through it by itself."""
        if (fact := self.table.find(key)) and fact.node in fact.callees:
            return whole(self.of(fact.callees[fact.node]), (items, partial(self.watch, key)))
        return Clause.of(items, clause)

    def clause(self, key: int, items: Iterable[Any], function: FunctionType) -> Clause:
        return Clause.of(items, function)

    def each(
        self, depth: int, items: Iterable[Any], tick: Callable[[], object]
    ) -> Iterator[tuple[Control, Any]]:
        """As `rounds`, for a clause of a generator."""

        def with_sites(index: int, item: Any) -> tuple[Control, Any]:
            tick()
            return self.of(self.table.rounds.get((depth, index), self.table)), item

        return map(with_sites, count(), items)

    def finish(self, key: int, value: Any) -> Body:
        """For an item of a generator, which may need no awaiting."""
        fact = self.table.find(key)
        if fact and fact.value and can_await(fact.value):
            return result_of(as_awaitable(value, fact))
        return _at_once(value)

    def rounds(self, key: int, items: Iterable[Any]) -> Iterator[tuple[Control, Any]]:
        """Each round of an unrolled loop has types of its own."""
        table = self._fact(key).table
        unrolled = (
            self.of(table.rounds.get(index, table)) for index in range(max(table.rounds, default=-1) + 1)
        )
        return zip(chain(unrolled, repeat(self.of(table))), items, strict=False)

    def has_fuel(self, key: int) -> bool:
        run = current.run
        run.fuel -= 1
        return run.fuel >= 0

    async def pause(self, key: int) -> bool:
        loop = self._fact(key)
        if not _is_short(loop):
            await give_way()
            checkpoint_in(loop)
        return True

    def watch(self, key: int) -> bool:
        """For a loop in a plain function."""
        run = current.run
        run.fuel -= 1
        if run.fuel < -LONG_LOOP and not _is_short(loop := self._fact(key)):
            lend_turn(loop)
        return True

    def receiving(self, key: int, channel: Any) -> _Receiving:
        return _Receiving(channel, self._fact(key))

    def manager(self, key: int, value: Any) -> Any:
        if isinstance(value, Timeout):
            return value.at(self._fact(key))
        return TaskGroup(self._fact(key)) if value is TaskGroup else _Holding(value, self._fact(key))

    def maker(self, key: int, function: Any) -> Any:
        """What a `raise` calls: a class, or a function of the user's that gives an exception."""
        return function if self.table.find(key) is None else self[key].callee(function)

    def uncatchable(self, key: int) -> tuple[type[BaseException], ...]:
        """The classes for a clause that comes before the user's."""
        return (BaseException,) if is_stop(sys.exception()) else ()

    def unwind(self, key: int) -> None:
        error = sys.exception()
        current.is_ending = error is not None and ends_run(error, self._fact(key))

    def shield(self, key: int) -> AbstractContextManager[None]:
        """The node is the first statement of a `finally` block or a handler."""
        fact = self.table.find(key)
        return cleaning_up(sys.exception()) if fact and fact.is_clean_up else nullcontext()

    def cleans_up(self, key: int) -> bool:
        is_ending, current.is_ending = current.is_ending, False
        return not is_ending


async def _at_once(value: Any) -> Any:
    return value


def _is_short(loop: Fact) -> bool:
    items = loop.table.value_of(getattr(loop.node, "iter", loop.node))
    if isinstance(items, Static) and isinstance(items.obj, Iteration):
        count = items.obj.count
        return items.obj.unroll is not None or (isinstance(count, Const) and count.value <= _LONGEST_UNBROKEN)
    return isinstance(items, Tuple)


class _Receiving:
    def __init__(self, channel: Any, where: Fact) -> None:
        self._channel, self._where = channel, where

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await as_awaitable(self._channel.recv(), self._where).begin()
        except ChannelClosed:
            raise StopAsyncIteration from None


class _Holding:
    def __init__(self, lock: Any, where: Fact) -> None:
        self._lock, self._where = lock, where

    async def __aenter__(self) -> None:
        await as_awaitable(self._lock.acquire(), self._where).begin()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or not ends_run(error, self._where):
            self._lock.release()
