"""Calls of tasks, and the ways to start several: joins and generators."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

from vkasync.debug.python_device.facts import Fact
from vkasync.debug.python_device.ports import checkpoint, give_way
from vkasync.debug.python_device.scheduler import NESTING, Awaitable, Body, Fiber, current, ends_run, suspend
from vkasync.debug.python_device.values import conform, zero_of
from vkasync.debug.python_device.waits import Scope
from vkasync.ir.tasks import CANCELLED
from vkasync.ir.urgency import Urgency


def as_awaitable(value: Any, where: Fact) -> Awaitable:
    """A handle is awaited where it is used."""
    call: Awaitable = value if isinstance(value, Awaitable) else value.completion()
    call.fact = call.fact or where
    return call


async def result_of(call: Awaitable, *, in_join: bool = False) -> Any:
    current.run.require_memory()
    return conform(call.where.gives, await (call.start() if in_join else call.begin()))


class TaskCall(Awaitable):
    def __init__(self, make: Callable[[], Body]) -> None:
        self._make = make

    def start(self) -> Body:
        current.run.tasks += 1
        return self._make()

    def begin(self) -> Body:
        run = current.run
        checkpoint(self.where)
        run.fuel -= 1
        try:
            sys._getframe(run.depth + NESTING)
        except ValueError:
            return self.start() if run.fuel >= 0 else self._after_others()
        return self._in_new_fiber()

    async def _after_others(self) -> Any:
        await give_way()
        return await self.start()

    async def _in_new_fiber(self) -> Any:
        results: list[Any] = []
        await _gather(self.where, [self], lambda call: _into(results.append, call), NESTING)
        return results[0]


async def _into(collect: Callable[[Any], object], call: Awaitable) -> None:
    collect(await result_of(call, in_join=True))


def _is_failure(error: BaseException, scope: Scope) -> bool:
    return not (isinstance(error, asyncio.CancelledError) and scope.is_set())


class _Family:
    """Starts a child whenever it has a turn, and wakes the parent after the last. A failure cancels the rest."""

    def __init__(self, where: Fact, items: Iterator[Any], start: Callable[[Any], Body], frames: int) -> None:
        self._where, self._items, self._start, self._frames = where, items, start, frames
        self._parent, self._pending = current.run.fiber, 1
        self.scope = Scope(self._parent.scope if where.cancellable else None)
        self.error: BaseException | None = None

    def step(self) -> None:
        parent = self._parent
        for item in self._items:
            self._pending += 1
            parent.run.forks.append(self)
            Fiber(parent.run, self._start(item), self.scope, self._ended, self._frames).step()
            return
        self._ended(None, None)

    def _ended(self, result: Any, error: BaseException | None) -> None:
        if error is not None and ends_run(error, self._where, self._where.catchable | CANCELLED):
            self._parent.run.fail_through(self._parent, error)
            return
        if error is not None and (self.error is None or isinstance(self.error, asyncio.CancelledError)):
            self.error = error
            self.scope.cancel(Urgency.FAILURE if _is_failure(error, self.scope) else Urgency.REQUEST)
        self._pending -= 1
        if not self._pending:
            self.scope.leave()
            self._parent.run.forks.append(self._parent)


async def _gather(where: Fact, items: Iterable[Any], start: Callable[[Any], Body], frames: int = 1) -> None:
    family = _Family(where, iter(items), start, frames)
    current.run.forks.append(family)
    await suspend()
    if family.error is not None:
        raise family.error


class Join(Awaitable):
    def __init__(self, calls: Sequence[Any]) -> None:
        self._calls = calls

    async def begin(self) -> tuple[Any, ...]:
        results: list[Any] = [None] * len(self._calls)

        async def child(index: int) -> None:
            call = self._calls[index]
            if isinstance(call, Awaitable) or hasattr(call, "completion"):
                call = await result_of(as_awaitable(call, self.where), in_join=True)
            results[index] = call

        if results:
            checkpoint(self.where)
        await _gather(self.where, range(len(results)), child)
        return tuple(results)


@dataclass(frozen=True)
class Clause:
    """One `for` of a generator: `function(sites, item)` yields the item's result, the next clause, or nothing."""

    items: Iterable[Any]
    function: FunctionType

    def __iter__(self) -> Iterator[Clause]:
        """So that `va.join(*generator)` is given it whole."""
        yield self

    @staticmethod
    def of(items: Iterable[Any], function: FunctionType) -> Clause:
        """Its items see the task's variables as they are now, even if it is spawned and they change."""
        cells = tuple(map(_copy_of, function.__closure__ or ()))
        items = list(items) if isinstance(items, list | deque | Set | Mapping | MappingView) else items
        return Clause(items, FunctionType(function.__code__, function.__globals__, closure=cells))


def _copy_of(cell: CellType) -> CellType:
    try:
        return CellType(cell.cell_contents)
    except ValueError:
        return cell


class Once:
    def __init__(self, item: Any) -> None:
        self._items = [item]

    def __aiter__(self) -> Once:
        return self

    async def __anext__(self) -> Any:
        if not self._items:
            raise StopAsyncIteration
        return self._items.pop()


class Reduction(Awaitable):
    def __init__(self, clause: Clause, sites: Any, combine: Callable[[Any, Any], Any], initial: Any) -> None:
        self._clause, self._sites, self._combine, self._total = clause, sites, combine, initial
        self._has_failed = False

    async def begin(self) -> Any:
        checkpoint(self.where)
        gives = self.where.gives
        self._total = zero_of(gives) if self._total is None else conform(gives, self._total)
        await self._over(self._clause)
        return conform(self.where.gives, self._total)

    def _take(self, positions: tuple[int, ...], result: Any) -> None:
        self._total = self._combine(self._total, conform(self.where.gives, result))

    async def _over(self, clause: Clause, around: tuple[int, ...] = ()) -> None:
        async def child(numbered: tuple[int, Any]) -> None:
            positions, item = (*around, numbered[0]), numbered[1]
            current.run.require_memory()
            try:
                async for result in clause.function(self._sites, Once(item)):
                    if isinstance(result, Clause):
                        await self._over(result, positions)
                    else:
                        self._take(positions, result)
            except BaseException:
                self._has_failed = True
                raise

        await _gather(self.where, enumerate(self._until_failure(clause.items)), child)

    def _until_failure(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if self._has_failed:
                return
            yield item


class Results(Reduction):
    """`va.join(*generator)`."""

    def __init__(self, clause: Clause, sites: Any) -> None:
        super().__init__(clause, sites, lambda total, result: None, None)
        self._results: dict[tuple[int, ...], Any] = {}

    async def begin(self) -> list[Any]:
        checkpoint(self.where)
        await self._over(self._clause)
        return [self._results[positions] for positions in sorted(self._results)]

    def _take(self, positions: tuple[int, ...], result: Any) -> None:
        self._results[positions] = result
