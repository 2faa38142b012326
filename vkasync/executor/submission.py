"""A call on its way through the runtime, whatever runs it.

Invariants:
- The outcome is decided once, by whichever of `succeed`, `fail` and `cancel` comes first. So the arguments of a
  submission that was cancelled are never written.
- The backend calls `end` only when no task of the submission can run any more, and all that they printed has been
  written. It holds no lock of the device's then, as `end` reaches users' code.
"""

from __future__ import annotations

import asyncio
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from time import perf_counter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Memory, Region
from vkasync.executor import columns, containers, decoding, marshal
from vkasync.executor.callbacks import Callbacks
from vkasync.executor.channels import HostChannel
from vkasync.executor.futures import Cancelled, Future
from vkasync.executor.host_calls import HostCallRunner
from vkasync.executor.programs import LoadedProgram
from vkasync.executor.transfers import Transfers, region_in
from vkasync.frontend.host.host_calls import holds
from vkasync.frontend.type_system.container_types import ContainerType
from vkasync.frontend.type_system.types import ArrayType
from vkasync.lang.task import Call

CLEAN_UP_SECONDS = 1.0  # that cancelled tasks have for their `finally` blocks, before they are stopped
_SECONDS_FOR_A_BLOCKED_LOOP = 5  # in which a task may yet give up a host call that the waiting thread blocks


class Runner(Protocol):
    """The part of a backend that a submission calls."""

    def work_for(self, submission: Submission, deadline: float | None) -> None:
        """This thread is about to wait for it, and may as well do some of the work."""

    def hasten(self) -> None:
        """Somebody is waiting to be called."""

    def poll_from(self, loop: asyncio.AbstractEventLoop) -> None:
        """A coroutine on this thread's loop is waiting, so the loop may as well do some of the work."""

    def cancel(self, submission: Submission) -> None:
        """It has been cancelled, perhaps before it was started."""


def weight_of(priority: int) -> float:
    """It grows slowly, so that no priority starves another."""
    gain = 1 + 3 * math.log2(1 + abs(priority))
    return gain if priority >= 0 else 1 / gain


class Submission:
    """The class's attributes are the defaults, which keeps making one quick."""

    loaded: LoadedProgram
    arguments: bytes
    count = 1  # of calls
    weight = 1.0
    memory: int | None = None  # its cap
    is_blocking = False  # its caller waits for it at once, as in `run`
    is_sent = False  # the device had it before this object was made
    deadline: float | None = None  # at which that caller will cancel it
    transfers: Transfers | None = None
    channels: Sequence[HostChannel[Any]] = ()
    call_runner: HostCallRunner | None = None  # if it calls the host
    future: Future[Any] | None = None
    state: Any = None  # the backend's
    result: Any = None
    error: BaseException | None = None
    is_cancelled = has_ended = _is_ending = False

    def __init__(self, call: Call[Any], runner: Runner) -> None:
        self._call: Any = call  # it keeps the device arrays alive
        self._runner, self._latch = runner, Lock()
        self._verdicts: list[list[Any]] = []  # the first counts
        self._latch.acquire()

    def call(self, item: int) -> Call[Any]:
        return self._call  # type: ignore[no-any-return]

    def make_future(self, callbacks: Callbacks) -> Future[Any]:
        """One that `is_sent` may end meanwhile. This and `end` each write before they read, so one sees the other."""
        future: Future[Any] = Future(self, callbacks)
        self.future = future
        if self._is_ending:
            future._finish(self.result, self.error, self.is_cancelled)
        return future

    def _decide(self, error: BaseException | None = None, *, is_cancelled: bool = False) -> bool:
        """Says whether this came first. Every caller records the first verdict, as any may go on to `end`."""
        self._verdicts.append(own := [error, is_cancelled])
        error, self.is_cancelled = first = self._verdicts[0]
        if error is not None:
            vars(self).setdefault("error", error)  # not over one that has overruled it
        own[0] = None  # an error's traceback may refer to this submission
        return first is own

    def succeed(self, words: bytes, heap: Sequence[Memory]) -> None:
        """The caller holds the connection's lock. An array in the result may lie in `heap`."""
        try:
            if not self._decide():
                return
            if (transfers := self.transfers) is None:
                self.result = self.loaded.codec.decode(words)
            else:
                transfers.copy_back()
                heap = [*heap, *self.loaded.constants]
                self.result = marshal.decode_result(
                    words, self.loaded.program, partial(containers.copy_out, transfers, heap)
                )
        except Exception as error:
            self.error = error.with_traceback(None)
        except BaseException:  # an interrupt must not leave it with no result and no error
            vars(self).setdefault("error", Cancelled())
            raise

    def region_at(self, address: int, nbytes: int, heap: Sequence[Memory] = ()) -> Region | None:
        """Where those bytes lie, if that is in `heap`, in an argument or among the program's constants."""
        region = region_in([*heap, *self.loaded.constants], address, nbytes)
        return region or (self.transfers.region_at(address, nbytes, ()) if self.transfers else None)

    def fail(self, error: BaseException) -> None:
        self._decide(error)

    def overrule(self, error: BaseException) -> None:
        """For an error that came to light after the outcome was decided, but before `end`."""
        self.fail(error)
        if not (self.is_cancelled or self.has_ended):
            self.error = error

    def cancel(self) -> bool:
        """Says whether it was in time."""
        if not self._decide(is_cancelled=True):
            return False
        if (transfers := self.transfers) is not None:
            transfers.give_up_claims()
        self._runner.cancel(self)
        return True

    def end(self) -> None:
        """A second call frees what has been attached since, and does what an interrupt left undone."""
        self._is_ending = True
        if (transfers := self.transfers) is not None:
            transfers.release(self)
            del transfers  # or its arrays would outlive the wait for it
        channels, future, self.channels = self.channels, self.future, ()
        self.transfers = self.state = self._call = None
        for channel in channels:
            channel._detach(self._failure_of_channels())
        try:
            if future is not None:
                future._finish(self.result, self.error, self.is_cancelled)
                self.future = None
        finally:
            if not self.has_ended:
                self.has_ended = True
                self._latch.release()

    def _failure_of_channels(self) -> BaseException | None:
        if not self.is_cancelled:
            return self.error
        if self.deadline is not None and perf_counter() >= self.deadline:
            return TimeoutError("the run that had the channel did not finish within its timeout")
        return Cancelled()

    def wait(self, timeout: float | None) -> bool:
        """Says whether it has ended."""
        if self.has_ended:
            return True
        if timeout is not None and not timeout > 0 and not self.is_blocking:
            self._runner.hasten()
            return False
        deadline = None if timeout is None else perf_counter() + timeout
        self._runner.work_for(self, deadline)
        # It waits in steps, because a waiter that is interrupted may keep the latch from the others.
        steps = itertools.count(1)
        while not self.has_ended and (left := 1 if deadline is None else deadline - perf_counter()) > 0:
            if self._latch.acquire(timeout=min(left, 1)):
                self._latch.release()
            elif deadline is None and self.call_runner and next(steps) >= _SECONDS_FOR_A_BLOCKED_LOOP:
                self.call_runner.refuse_to_block()
        return self.has_ended

    def expect(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._runner.hasten() if loop is None else self._runner.poll_from(loop)


class Map(Submission):
    """The items of a `map` that have one program. It ends when all have, and leaves the rest to its caller."""

    first_error: tuple[int, BaseException] | None = None  # with the number of its item in the whole map

    def __init__(self, table: columns.Table, loaded: LoadedProgram, rows: bytes, runner: Runner) -> None:
        super().__init__(table, runner)  # type: ignore[arg-type]
        self.loaded, self.arguments, self._items = loaded, rows, table.items
        self.count = self.left = len(table.items)
        self.results = np.zeros((self.count, loaded.program.result_words), np.uint32)
        self.done = np.zeros(self.count, np.bool_)
        self.rescued: dict[int, list[Any]] = {}  # for an item, the arrays of its result that lay in the heap
        self._decoded: dict[int, Any] = {}  # the results, if they could be made as they arrived

    def call(self, item: int) -> Call[Any]:
        return self._call.call(item)  # type: ignore[no-any-return]

    def note_results(self, items: NDArray[Any], rows: NDArray[np.uint32], heap: Sequence[Memory]) -> None:
        program, heap = self.loaded.program, [*heap, *self.loaded.constants]
        kind = program.signature.result
        if self.transfers is not None and holds(kind, ArrayType, ContainerType):
            if decoding.can_decode(kind):
                self._decode(items.tolist(), rows, decoding.Decoder(self.transfers, heap))
            else:
                for item, row in zip(items.tolist(), rows, strict=True):
                    self.rescued[item] = columns.arrays_in_heap(row, program, self.transfers, heap)
        self.left -= len(items) - int(self.done[items].sum())  # a host call may have failed one already
        self.results[items], self.done[items] = rows, True

    def _decode(self, items: list[int], rows: NDArray[np.uint32], decoder: decoding.Decoder) -> None:
        try:
            values = decoder.values(rows, self.loaded.program.signature.result)
        except Exception as error:  # such as for bytes that are not UTF-8; it must not end the driving thread
            self.note_error(items[0], partial(error.with_traceback, None))
        else:
            self._decoded.update(zip(items, values, strict=True))

    def values(self, transfers: Transfers) -> list[Any]:
        """Once all items have succeeded, and the arguments have been copied back."""
        if self._decoded:
            return [self._decoded[item] for item in range(self.count)]
        return columns.decode_results(self.results, self.loaded.program, transfers, self.rescued)

    def note_failure(self, item: int, make: Callable[[], BaseException]) -> None:
        self.done[item], self.left = True, self.left - 1
        self.note_error(item, make)

    def note_error(self, item: int, make: Callable[[], BaseException]) -> None:
        """`make` is called only if its error may be seen."""
        if self.first_error is None or self._items[item] < self.first_error[0]:
            self.first_error = self._items[item], make()

    def succeed(self, words: bytes, heap: Sequence[Memory]) -> None:
        """Every item has ended, in one way or the other."""
        if self._decide() and self.first_error is not None:
            self.error = self.first_error[1]
            self.error.add_note(f"In item {self.first_error[0]} of the map.")
