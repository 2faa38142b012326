"""Channels, locks, events and barriers, and the wait for one of several operations on them."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from vkasync.debug.python_device.facts import Fact
from vkasync.debug.python_device.scheduler import Awaitable, current, suspend
from vkasync.debug.python_device.waits import Scope, Wait, Waiters, serve, serve_all
from vkasync.ir.tasks import WaitSite
from vkasync.lang.errors import ChannelClosed

MOST_COUNT = (1 << 31) - 1
NOT_READY, _CLOSED = object(), object()


def cancelled() -> asyncio.CancelledError:
    return asyncio.CancelledError("the awaited task was cancelled")


def checkpoint(where: Fact) -> None:
    if where.cancellable and current.run.fiber.scope.is_set():
        raise cancelled()


def checkpoint_in(loop: Fact) -> None:
    if current.run.fiber.scope.urgency >= loop.least_urgency:
        checkpoint(loop)


def lend_turn(loop: Fact) -> None:
    current.run.lend_turn()
    checkpoint_in(loop)


async def sleep_in(scope: Scope | None, seconds: float) -> None:
    """It ends early if the scope is cancelled."""
    run = current.run
    wait = Wait([(scope.waiters, None)] if scope else [], run.fiber.end_wait)
    run.sleep_until(time.monotonic() + seconds)
    await suspend()
    wait.withdraw()


async def give_way() -> None:
    current.run.fiber.wake()
    await suspend()


class Case(Awaitable):
    """`attempt` does the operation if it need not wait. A plain `await` gives `result`, unless that is None.

    `awaited` is for a deadlock report, and None where the host can end the wait.
    """

    def __init__(
        self, attempt: Any, waiters: Waiters, awaited: str | None, item: Any = None, result: Any = None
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
        if (value := case.attempt()) is not NOT_READY:
            return index, case.read(value)
    scope = [(run.fiber.scope.waiters, None)] if where.cancellable and not shielded else []
    wait = Wait([*((case.waiters, case.item) for case in cases), *scope], run.fiber.end_wait)
    awaited = [case.awaited for case in cases if case.awaited]
    site = WaitSite(where.span, " or ".join(dict.fromkeys(awaited)))
    run.waiting[run.fiber] = site if len(awaited) == len(cases) else None
    try:
        await suspend()
    finally:
        wait.withdraw()
    assert wait.outcome is not None
    index, value = wait.outcome
    if index == len(cases):
        raise cancelled()
    return index, cases[index].read(value)


class Sleep(Awaitable):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    async def begin(self) -> None:
        checkpoint(self.where)
        if not self._seconds > 0:
            await give_way()
        else:
            await sleep_in(current.run.fiber.scope if self.where.cancellable else None, self._seconds)
        checkpoint(self.where)


class Yield(Awaitable):
    async def begin(self) -> None:
        await give_way()
        checkpoint(self.where)


class Channel:
    def __init__(self, capacity: int, *, has_host: bool = False) -> None:
        self._room = None if has_host else "room in a channel"
        self._item = None if has_host else "an item from a channel"
        self.capacity, self.items, self.closed = capacity, deque[Any](), False
        self._senders, self._receivers = Waiters(), Waiters()

    def send(self, item: Any) -> Case:
        return Case(lambda: self._try_to_send(item), self._senders, self._room, item)

    def _try_to_send(self, item: Any) -> Any:
        if self.closed:
            return _CLOSED
        if self._receivers:
            serve(self._receivers, item)
        elif len(self.items) < self.capacity:
            self.items.append(item)
        else:
            return NOT_READY
        return None

    def try_send(self, item: Any) -> bool:
        case = self.send(item)
        return case.read(case.attempt()) is not NOT_READY

    def try_recv(self) -> Any:
        case = self.recv()
        item = case.read(case.attempt())
        return None if item is NOT_READY else item

    def __len__(self) -> int:
        return len(self.items)

    def recv(self) -> Case:
        return Case(self._try_to_receive, self._receivers, self._item)

    def _try_to_receive(self) -> Any:
        if self._senders:
            self.items.append(serve(self._senders))
        return self.items.popleft() if self.items else _CLOSED if self.closed else NOT_READY

    def close(self) -> None:
        self.closed = True
        serve_all(self._receivers, _CLOSED)
        serve_all(self._senders, _CLOSED)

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
            return NOT_READY
        self.value -= 1
        return None

    def release(self) -> None:
        if self._waiters:
            serve(self._waiters)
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

    def wait(self, awaited: str | None = "an event") -> Case:
        return Case(lambda: None if self._is_set else NOT_READY, self.waiters, awaited, result=True)

    def set(self) -> None:
        self._is_set = True
        serve_all(self.waiters)

    def clear(self) -> None:
        self._is_set = False

    def is_set(self) -> bool:
        return self._is_set

    def __repr__(self) -> str:
        return f"<Event, {'set' if self._is_set else f'with {len(self.waiters)} waiting'}>"


class Barrier:
    def __init__(self, parties: int) -> None:
        self.parties, self._waiters = parties, Waiters()

    def wait(self) -> Case:
        return Case(self._arrive, self._waiters, "a barrier's other parties")

    def _arrive(self) -> Any:
        if len(self._waiters) + 1 < self.parties:
            return NOT_READY
        for number in range(self.parties - 1):
            serve(self._waiters, number)
        return self.parties - 1

    def __repr__(self) -> str:
        return f"<Barrier of {self.parties} parties, with {len(self._waiters)} waiting>"
