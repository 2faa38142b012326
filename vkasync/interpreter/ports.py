"""Channels, locks, events, barriers and cancel scopes, and the wait for one of several operations on them."""

from __future__ import annotations

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import Any

from vkasync._errors import ChannelClosed
from vkasync.compiler.task_ir import WaitSite
from vkasync.interpreter.facts import Fact
from vkasync.interpreter.scheduler import Awaitable, current, suspend

MOST_COUNT = (1 << 31) - 1
_NOT_READY, _CLOSED = object(), object()
Waiters = OrderedDict[tuple["_Wait", int], Any]  # with the index of the case, and its item


def cancelled() -> asyncio.CancelledError:
    return asyncio.CancelledError("the awaited task was cancelled")


def checkpoint(where: Fact) -> None:
    if where.cancellable and current.run.fiber.scope.is_set():
        raise cancelled()


def lend_turn(loop: Fact) -> None:
    current.run.lend_turn()
    if not loop.protected:
        checkpoint(loop)


async def give_way() -> None:
    current.run.fiber.wake()
    await suspend()


class _Wait:
    def __init__(self, lists: Sequence[tuple[Waiters, Any]]) -> None:
        self.fiber, self._lists = current.run.fiber, [waiters for waiters, _ in lists]
        self.outcome: tuple[int, Any] = (0, None)
        for index, (waiters, item) in enumerate(lists):
            waiters[self, index] = item

    def withdraw(self) -> None:
        for index, waiters in enumerate(self._lists):
            waiters.pop((self, index), None)

    def decide(self, index: int, value: Any) -> None:
        self.outcome, run = (index, value), self.fiber.run
        self.withdraw()
        if self.fiber in run.waiting or self.fiber in run.sleepers:
            run.waiting.pop(self.fiber, None)
            run.sleepers.pop(self.fiber, None)
            self.fiber.wake()


def _serve(waiters: Waiters, value: Any = None) -> Any:
    """Ends the oldest wait, and gives its item."""
    (wait, index), item = next(iter(waiters.items()))
    wait.decide(index, value)
    return item


def _serve_all(waiters: Waiters, value: Any = None) -> None:
    while waiters:
        _serve(waiters, value)


class Case(Awaitable):
    """`attempt` does the operation if it need not wait. A plain `await` gives `result`, unless that is None."""

    def __init__(
        self, attempt: Any, waiters: Waiters, awaited: str, item: Any = None, result: Any = None
    ) -> None:
        self.attempt, self.waiters, self.awaited, self.item, self._result = (
            attempt,
            waiters,
            awaited,
            item,
            result,
        )

    def read(self, value: Any) -> Any:
        if value is _CLOSED:
            raise ChannelClosed("the channel is closed")
        return value

    async def begin(self) -> Any:
        _, value = await first_of([self], self.where)
        return value if self._result is None else self._result


async def first_of(cases: Sequence[Case], where: Fact, *, shielded: bool = False) -> tuple[int, Any]:
    run = current.run
    run.fuel -= 1
    if run.fuel < 0:
        await give_way()
    if not shielded:
        checkpoint(where)
    for index, case in enumerate(cases):
        if (value := case.attempt()) is not _NOT_READY:
            return index, case.read(value)
    scope = [(run.fiber.scope.waiters, None)] if where.cancellable and not shielded else []
    wait = _Wait([*((case.waiters, case.item) for case in cases), *scope])
    run.waiting[run.fiber] = WaitSite(where.span, " or ".join(dict.fromkeys(case.awaited for case in cases)))
    try:
        await suspend()
    finally:
        wait.withdraw()
    index, value = wait.outcome
    if index == len(cases):
        raise cancelled()
    return index, cases[index].read(value)


class Sleep(Awaitable):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    async def begin(self) -> None:
        run = current.run
        checkpoint(self.where)
        if not self._seconds > 0:
            await give_way()
        else:
            wait = _Wait([(run.fiber.scope.waiters, None)] if self.where.cancellable else [])
            run.sleep_until(time.monotonic() + self._seconds)
            await suspend()
            wait.withdraw()
        checkpoint(self.where)


class Yield(Awaitable):
    async def begin(self) -> None:
        await give_way()
        checkpoint(self.where)


class Channel:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.items, self.closed = capacity, deque[Any](), False
        self._senders, self._receivers = Waiters(), Waiters()

    def send(self, item: Any) -> Case:
        return Case(lambda: self._try_to_send(item), self._senders, "room in a channel", item)

    def _try_to_send(self, item: Any) -> Any:
        if self.closed:
            return _CLOSED
        if self._receivers:
            _serve(self._receivers, item)
        elif len(self.items) < self.capacity:
            self.items.append(item)
        else:
            return _NOT_READY
        return None

    def recv(self) -> Case:
        return Case(self._try_to_receive, self._receivers, "an item from a channel")

    def _try_to_receive(self) -> Any:
        if self._senders:
            self.items.append(_serve(self._senders))
        return self.items.popleft() if self.items else _CLOSED if self.closed else _NOT_READY

    def close(self) -> None:
        self.closed = True
        _serve_all(self._receivers, _CLOSED)
        _serve_all(self._senders, _CLOSED)

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}Channel of capacity {self.capacity}, holding {list(self.items)}>"


class Semaphore:
    _most, _overflow = MOST_COUNT, "the semaphore's value overflowed"

    def __init__(self, value: int = 1) -> None:
        self.value, self._waiters = value, Waiters()

    def acquire(self) -> Case:
        return Case(self._try_to_acquire, self._waiters, f"a {type(self).__name__.lower()}", result=True)

    def _try_to_acquire(self) -> Any:
        if not self.value:
            return _NOT_READY
        self.value -= 1
        return None

    def release(self) -> None:
        if self._waiters:
            _serve(self._waiters)
        elif self.value < self._most:
            self.value += 1
        else:
            raise RuntimeError(self._overflow)

    def locked(self) -> bool:
        return not self.value

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of value {self.value}, with {len(self._waiters)} waiting>"


class Lock(Semaphore):
    _most, _overflow = 1, "the lock is not acquired"


class Event:
    def __init__(self) -> None:
        self._is_set, self.waiters = False, Waiters()

    def wait(self, awaited: str = "an event") -> Case:
        return Case(lambda: None if self._is_set else _NOT_READY, self.waiters, awaited, result=True)

    def set(self) -> None:
        self._is_set = True
        _serve_all(self.waiters)

    def clear(self) -> None:
        self._is_set = False

    def is_set(self) -> bool:
        return self._is_set

    def __repr__(self) -> str:
        return f"<Event, {'set' if self._is_set else f'with {len(self.waiters)} waiting'}>"


class Scope(Event):
    """It is set when it is cancelled, and so are those within it."""

    def __init__(self, outer: Scope | None) -> None:
        super().__init__()
        self._outer, self._inner = outer, dict[Scope, None]()
        if outer is not None:
            outer._inner[self], self._is_set = None, outer._is_set

    def cancel(self) -> None:
        pending = [self]
        while pending:
            if not (scope := pending.pop())._is_set:
                scope.set()
                pending += scope._inner

    def leave(self) -> None:
        if self._outer is not None:
            del self._outer._inner[self]


class Barrier:
    def __init__(self, parties: int) -> None:
        self.parties, self._waiters = parties, Waiters()

    def wait(self) -> Case:
        return Case(self._arrive, self._waiters, "a barrier's other parties")

    def _arrive(self) -> Any:
        if len(self._waiters) + 1 < self.parties:
            return _NOT_READY
        for number in range(self.parties - 1):
            _serve(self._waiters, number)
        return self.parties - 1

    def __repr__(self) -> str:
        return f"<Barrier of {self.parties} parties, with {len(self._waiters)} waiting>"
