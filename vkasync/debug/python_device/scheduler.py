"""Runs the coroutines of one submission, one at a time.

A fiber is a chain of tasks that await one another directly, so that a debugger shows them as a stack.

Invariants:
- A fiber that suspends is in `turns`, or something else holds it and will put it there.
- As on a device, joins run depth first, and spawned or woken tasks oldest first. Neither starves the other.
- After an exception that nothing catches, only the tasks that await it run again, to add their frames to it.
"""

from __future__ import annotations

import random
import sys
import threading
import time
import types
import weakref
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Generator, Iterator
from typing import Any, NoReturn, Protocol

from vkasync.debug.python_device.facts import Fact
from vkasync.debug.python_device.memory import Block, Usage
from vkasync.debug.python_device.waits import Scope
from vkasync.executor.deadlocks import deadlock_at
from vkasync.executor.host_calls import HostCallRunner
from vkasync.executor.submission import CLEAN_UP_SECONDS
from vkasync.ir.tasks import WaitSite
from vkasync.ir.urgency import Urgency
from vkasync.lang.errors import Deadlock, OutOfFrames

Body = Coroutine[Any, Any, Any]
Ending = Callable[[Any, BaseException | None], None]

FUEL = 200  # rounds of loops and awaits between preemptions
LONG_LOOP = 2000  # rounds after which a loop that cannot suspend lends its turn
NESTING = 100  # of tasks in one fiber
_FRAME_BYTES = 32  # what a task counts for against `memory`
_MOST_FRAMES, _MOST_BYTES = 400_000, 1 << 30  # without a `memory`
_OLDEST_FORKS_TURN = 512
_MOST_LENDERS = 3


class _Over(BaseException):
    """Unwinds a task whose run ended while it lent its turn."""


class _Current(threading.local):
    run: Run
    is_ending = False  # the exception on its way into a `finally` ends the run


current = _Current()


class Awaitable:
    fact: Fact | None = None

    @property
    def where(self) -> Fact:
        assert self.fact is not None
        return self.fact

    def begin(self) -> Body:
        """As `await` does it."""
        raise NotImplementedError

    def start(self) -> Body:
        """As a child of a join."""
        return self.begin()


def is_stop(error: BaseException | None) -> bool:
    """Whether it only takes a task off the stack, after its run has been stopped or has used up its memory."""
    return isinstance(error, _Over | GeneratorExit) or (error is not None and error is current.run.exhaustion)


def ends_run(error: BaseException, where: Fact, catchable: int | None = None) -> bool:
    """Whether nothing there can catch it. `catchable` has a bit for each class, as in the front end."""
    bits = where.catchable if catchable is None else catchable
    return is_stop(error) or not where.table.unit.exceptions.mask_of(type(error)) & bits


@types.coroutine
def suspend() -> Generator[None, None, None]:
    yield


class Steppable(Protocol):
    def step(self) -> None: ...


class Host(Protocol):
    def check(self) -> None:
        """Raises if the run should end now."""

    def step_aside(self) -> None:
        """Lets other threads and submissions go on for a moment."""


class Fiber:
    def __init__(self, run: Run, body: Body, scope: Scope | None, on_end: Ending, frames: int = 1) -> None:
        self.run, self.scope, self._body, self._on_end, self._frames = (
            run,
            scope or run.first_scope,
            body,
            on_end,
            frames,
        )
        self.error: BaseException | None = None  # to throw into it
        run.fibers[self] = None
        run.frames += frames

    def wake(self) -> None:
        self.run.turns.append(self)

    def end_wait(self) -> None:
        """A sleep may have ended already."""
        run = self.run
        if self in run.waiting or self in run.sleepers:
            run.waiting.pop(self, None)
            run.sleepers.pop(self, None)
            self.wake()

    def step(self) -> None:
        run = self.run
        run.fiber, run.fuel, thrown, self.error = self, FUEL, self.error, None
        try:
            self._body.send(None) if thrown is None else self._body.throw(thrown)
            return
        except StopIteration as stop:
            result, error = stop.value, None
        except BaseException as raised:
            result, error = None, raised
        del run.fibers[self]
        run.frames -= self._frames
        self._on_end(result, error)

    def close(self) -> None:
        self._body.close()


class Run:
    def __init__(self, memory: int | None, seed: int | None, call_runner: HostCallRunner, host: Host) -> None:
        self.forks: deque[Steppable] = deque()
        self.turns: deque[Steppable] = deque()
        self.fibers: dict[Fiber, None] = {}
        self.waiting: dict[Fiber, WaitSite | None] = {}  # None for a wait that the host can end
        self.replies: deque[Callable[[], None]] = deque()  # from other threads
        self.sleepers: dict[Fiber, float] = {}
        self.allocations = weakref.WeakSet[Block]()
        self.call_runner, self.usage = call_runner, Usage()
        self.fiber: Fiber
        self.first_scope = Scope(None)  # the host cancels a run through it
        self.fuel = self.tasks = self.frames = self.peak_bytes = self.depth = 0
        self._host, self._lenders, self.is_over = host, 0, False
        self.result: Any = None
        self.error: BaseException | None = None
        self._memory, self.steps, self._next_alarm = memory, 0, 0.0
        self._most_frames = _MOST_FRAMES if memory is None else memory // _FRAME_BYTES
        self._random = None if seed is None else random.Random(seed)
        self._failing: Fiber | None = None
        self.cleans_up, self._deadline = False, float("inf")
        self._interruption: BaseException | None = None
        self.exhaustion: OutOfFrames | None = None

    def end(self, result: Any, error: BaseException | None) -> None:
        if not self.is_over:
            self.is_over, self.result, self.error = True, result, self._interruption or error
            self._interruption = None

    def interrupt(self, error: BaseException) -> None:
        """Ends it with that error. If its program cleans up, its first task is cancelled and has a second to end."""
        if self.cleans_up and self.fibers and self.first_scope.urgency < Urgency.HOST:
            self._interruption, self._deadline = error, time.monotonic() + CLEAN_UP_SECONDS
            self.first_scope.cancel(Urgency.HOST)
        else:
            self.end(None, error)

    def fail_through(self, fiber: Fiber, error: BaseException) -> None:
        self._failing, fiber.error = fiber, error

    def require_memory(self, more: int = 0) -> None:
        needed = self.usage.nbytes + more + self.frames * _FRAME_BYTES
        if self._memory is not None and needed > self._memory:
            self._exhaust(f"the tasks need more than memory={self._memory} bytes; give a larger one")
        if self._memory is None and (needed > _MOST_BYTES or self.frames > _MOST_FRAMES):
            self._exhaust(
                f'device="python" holds {_MOST_FRAMES:,} tasks and {_MOST_BYTES} bytes unless memory= allows more'
            )
        self.peak_bytes = max(self.peak_bytes, needed)

    def _exhaust(self, message: str) -> NoReturn:
        self.exhaustion = OutOfFrames(message)
        raise self.exhaustion

    def sleep_until(self, moment: float) -> None:
        self.sleepers[self.fiber], self._next_alarm = moment, min(self._next_alarm, moment)

    def advance(self, steps: int) -> float:
        """Gives for how many seconds it has nothing to do."""
        outer, hooks = vars(current).copy(), sys.get_asyncgen_hooks()
        current.run = self
        sys.set_asyncgen_hooks(None, None)  # or an event loop in this thread would adopt the generators
        try:
            self._take_steps(steps)
            if self.is_over or self.forks or self.turns:
                return 0
            if not self.sleepers and all(self.waiting.values()):
                raise deadlock_at(Counter(filter(None, self.waiting.values())))
            return max(self._next_alarm - time.monotonic(), 0)
        except (Deadlock, KeyboardInterrupt) as error:
            self.interrupt(error)
            return 0
        except BaseException as error:
            self.end(None, error)
            return 0
        finally:
            sys.set_asyncgen_hooks(*hooks)
            vars(current).clear()
            vars(current).update(outer)

    def _take_steps(self, steps: int) -> None:
        self.depth = sum(1 for _ in _callers())
        self._host.check()
        if time.monotonic() > self._deadline:
            self.end(None, None)
        self._wake_sleepers()
        while self.replies:
            self.replies.popleft()()
        while not self.is_over and (self._failing or (steps > 0 and (self.forks or self.turns))):
            self._next().step()
            steps -= 1

    def lend_turn(self) -> None:
        """For a loop that cannot suspend: other tasks take some steps on top of it."""
        fiber, depth = self.fiber, self.depth
        self._lenders += 1
        try:
            self._host.step_aside()
            self._take_steps(FUEL if self._lenders <= _MOST_LENDERS else 0)
        finally:
            self.fiber, self.depth, self.fuel, self._lenders = fiber, depth, 0, self._lenders - 1
        if self.is_over:
            raise _Over

    def abandon(self) -> None:
        """No `finally` block runs. While a fiber lends its turn, its own thread is left to do it."""
        self.is_over, self.exhaustion = True, None
        while self.fibers and not self._lenders:
            self.fibers.popitem()[0].close()

    def _wake_sleepers(self) -> None:
        if (now := time.monotonic()) >= self._next_alarm:
            for fiber in sorted(self.sleepers, key=self.sleepers.__getitem__):
                if self.sleepers[fiber] <= now:
                    fiber.end_wait()
            self._next_alarm = min(self.sleepers.values(), default=float("inf"))

    def _next(self) -> Steppable:
        if self._failing:
            fiber, self._failing = self._failing, None
            return fiber
        self.steps += 1
        has_room = 4 * self.frames < self._most_frames
        if self.forks and self.steps % (_OLDEST_FORKS_TURN * (1 if has_room else 64)) == 0:
            return self.forks.popleft()
        forks_turn = self._random.random() < 0.5 if self._random else self.steps % 2 == 0
        if self.forks and (not self.turns or (forks_turn and has_room)):
            return self.forks.pop()
        if self._random and len(self.turns) > 1 and self._random.random() < 0.5:
            self.turns.rotate(-1)
        return self.turns.popleft()


def _callers() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
