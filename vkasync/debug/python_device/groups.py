"""Task groups and their handles, and what is built on them: timeouts and select."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from vkasync.debug.python_device.children import as_awaitable, result_of
from vkasync.debug.python_device.facts import Fact
from vkasync.debug.python_device.ports import Case, Event, checkpoint, first_of, sleep_in
from vkasync.debug.python_device.scheduler import Awaitable, Fiber, current, ends_run
from vkasync.debug.python_device.values import zero_of
from vkasync.debug.python_device.waits import Scope
from vkasync.executor.failures import _traceback
from vkasync.frontend.concurrency.timeouts import GRACE
from vkasync.ir.tasks import CANCELLED
from vkasync.ir.urgency import Urgency


class Handle:
    def __init__(self, group: TaskGroup, call: Awaitable, passes_on: int) -> None:
        self._where, self._group, self._catchable = call.where, group, CANCELLED | passes_on
        self._scope, self._done = Scope(group.scope), Event()
        self._result: Any = None
        self._error: BaseException | None = None
        Fiber(current.run, self._live(call), self._scope, self._ended).wake()

    async def _live(self, call: Awaitable) -> Any:
        if self._scope.is_set():
            raise asyncio.CancelledError
        return await result_of(call)

    def _ended(self, result: Any, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, asyncio.CancelledError):
            error.with_traceback(_traceback([self._where.span], error.__traceback__))
            if ends_run(error, self._where, self._catchable):
                current.run.end(None, error)
                return
            self._group.fail(error)
        self._result, self._error = result, error
        self._scope.leave()
        self._done.set()
        self._group.depart()

    def completion(self) -> Case:
        case = self._done.wait("a task")
        return _Completion(self, case)

    def outcome(self) -> Any:
        if isinstance(self._error, asyncio.CancelledError):
            raise asyncio.CancelledError("the awaited task was cancelled")
        if self._error is not None:
            raise self._error
        return self._result

    def cancel(self) -> None:
        self._scope.cancel()

    def done(self) -> bool:
        return self._done.is_set()

    def cancelled(self) -> bool:
        return isinstance(self._error, asyncio.CancelledError)

    def __repr__(self) -> str:
        return f"<Handle, {'cancelled' if self.cancelled() else f'of {self._result!r}' if self.done() else 'not done'}>"


class _Completion(Case):
    def __init__(self, handle: Handle, done: Case) -> None:
        super().__init__(done.attempt, done.waiters, done.awaited)
        self._handle = handle

    def read(self, value: Any) -> Any:
        return self._handle.outcome()


class TaskGroup:
    """Its block has a cancel scope, and its tasks have another within that."""

    def __init__(self, where: Fact) -> None:
        self._where, self._members, self._ended = where, 1, Event()  # the block is a member
        self._fiber, self._outer = current.run.fiber, current.run.fiber.scope
        self._block = Scope(self._outer if where.cancellable else None)
        self.scope = Scope(self._block)
        self.failure: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self._block.cancel(Urgency.FAILURE)

    def spawn(self, call: Any, passes_on: int | None = None) -> Handle:
        if passes_on is None:
            passes_on = self._where.table.unit.exceptions.caught_around_groups
        if not self._members:
            raise RuntimeError("this task group has ended, so nothing can be spawned into it")
        current.run.require_memory()
        self._members += 1
        return Handle(self, as_awaitable(call, self._where), passes_on)

    def cancel(self) -> None:
        self.scope.cancel()

    def depart(self) -> None:
        self._members -= 1
        if not self._members:
            self._ended.set()

    async def wait_for_tasks(self, error: BaseException | None, *, is_race: bool = False) -> None:
        self._fiber.scope = self._outer
        if error is not None and ends_run(error, self._where, self._where.catchable | CANCELLED):
            self.failure = None
            return
        if is_race or error is not None:
            self.cancel()
        self.depart()
        await first_of([self._ended.wait("the tasks of its group")], self._where, shielded=True)
        self._block.leave()

    async def close(self, error: BaseException | None, *, is_race: bool = False) -> None:
        await self.wait_for_tasks(error, is_race=is_race)
        if (failure := self.failure) is not None:
            context = failure.__context__
            try:
                raise failure
            finally:
                failure.__context__ = context  # and not the cancellation that it has caused

    async def __aenter__(self) -> TaskGroup:
        self._fiber.scope = self._block
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.close(error)
        if error is None:
            checkpoint(self._where)

    def __repr__(self) -> str:
        return f"<{'cancelled ' * self.scope.is_set()}TaskGroup>"


class Timeout:
    """Its block is that of a group with one task, which fails when the time is up."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._timer = seconds, Scope(None)
        self.is_noticed, self.clean_ups = False, list[Callable[[], None]]()

    def at(self, where: Fact) -> Timeout:
        self._where = where
        return self

    async def __aenter__(self) -> None:
        if self._seconds is None:
            return
        self._group = await TaskGroup(self._where).__aenter__()
        current.run.fiber.scope.timeouts += (self,)
        if self._seconds <= 0:
            self._expire()
        Fiber(current.run, self._wait(self._seconds), self._timer, lambda *_: None).wake()

    @property
    def has_expired(self) -> bool:
        return self._group.failure is not None

    async def _wait(self, seconds: float) -> None:
        if not self._timer.is_set():
            await sleep_in(self._timer, seconds)
        if not self._timer.is_set():
            self._expire()

    def _expire(self) -> None:
        self._timer.cancel()
        self._group.fail(TimeoutError())
        for interrupt in self.clean_ups:
            interrupt()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._seconds is None:
            return
        self._timer.cancel()
        await self._group.wait_for_tasks(error, is_race=True)
        if isinstance(error, asyncio.CancelledError) and self._group.failure:
            checkpoint(self._where)
            raise self._group.failure from None


@contextmanager
def cleaning_up(error: BaseException | None) -> Iterator[None]:
    """See `frontend.concurrency.timeouts.clean_up`."""
    fiber, scope = current.run.fiber, Scope(None)
    outer, fiber.scope, scope.timeouts = fiber.scope, scope, fiber.scope.timeouts
    scope.cleans_up_in, ended, steps = scope.timeouts, Scope(None), fiber.run.steps

    async def after_grace() -> None:
        if not ended.is_set():
            await sleep_in(ended, GRACE)
            scope.cancel(Urgency.FAILURE)

    def interrupt() -> None:
        Fiber(fiber.run, after_grace(), ended, lambda *_: None).wake()

    for timeout in scope.timeouts:
        timeout.is_noticed |= timeout.has_expired and isinstance(error, asyncio.CancelledError)
        timeout.clean_ups.append(interrupt)
        has_led_here = timeout.is_noticed and (error is not None or timeout in outer.cleans_up_in)
        if timeout.has_expired and not has_led_here:
            interrupt()
    try:
        yield
    finally:
        fiber.scope = outer
        ended.cancel()
        # Each wait refuels the task, so a loop that waits only here would never see its cancellation.
        if outer.is_set() and fiber.run.steps != steps:
            fiber.run.fuel = 0
        for timeout in scope.timeouts:
            timeout.clean_ups.remove(interrupt)


class Select(Awaitable):
    def __init__(self, branches: Sequence[Any]) -> None:
        self._branches = branches

    async def begin(self) -> tuple[int, Any]:
        where = self.where
        calls, group = [as_awaitable(each, where) for each in self._branches], TaskGroup(where)
        cases = [
            call if isinstance(call, Case) else group.spawn(call, where.catchable).completion()
            for call in calls
        ]
        try:
            index, value = await first_of(cases, where)
        except BaseException as error:
            await group.close(error)
            raise
        await group.close(None, is_race=True)
        return index, zero_of(where.gives)[1] if value is None else value
