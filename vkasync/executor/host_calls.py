"""One call of a `@va.host` function: its arguments, where it runs, and what goes back."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import itertools
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Device, Region
from vkasync.executor import marshal
from vkasync.executor.device_array import bytes_of
from vkasync.executor.interop.sharing import SharedMemory
from vkasync.executor.strided_views import view_of_line
from vkasync.executor.threads import host_pools, nesting, running_loop
from vkasync.executor.transfers import changed_elements
from vkasync.frontend.host.host_calls import CallSite
from vkasync.frontend.type_system.types import NONE, ArrayType, TextType, parts_of
from vkasync.ir.builder import word_count
from vkasync.lang.errors import DeviceError

_MOST_WRITES = 64  # to one array; beyond this it is cheaper to stop the tasks and write it whole
_LOOP_PATIENCE = 0.25  # seconds; a loop that takes longer is probably waiting for this very submission
_WATCH_SECONDS = 0.25  # between looks at whether a coroutine's loop has been closed


class Loans:
    """The arrays of one call. The function gets copies, and the elements that it changes go back, each whole."""

    def __init__(self, device: Device, region_at: Callable[[int, int], Region | None]) -> None:
        self._device, self._region_at = device, region_at
        self._copies: dict[Region, tuple[NDArray[Any], NDArray[Any]]] = {}  # as it was lent, and as it is

    def array_at(
        self, address: int, shape: tuple[int, ...], kind: ArrayType | TextType, strides: Sequence[int] = ()
    ) -> Any:
        if strides:
            return view_of_line(self.array_at, address, shape, kind, strides)
        array = np.empty(shape, kind.element.dtype)
        if not array.nbytes:
            return array
        if (region := self._region_at(address, array.nbytes)) is None:
            raise DeviceError(
                "an array given to a host function lies outside the device's memory; use checks=True"
            )
        if region not in self._copies:
            self._device.read(region.memory, region.offset, bytes_of(array))
            self._copies[region] = array.reshape(-1).copy(), array.reshape(-1)
        return self._copies[region][1].reshape(shape)

    def give_back(self, stop_dispatches: Callable[[], None]) -> None:
        """Tasks and other calls may be writing the other elements."""
        for (memory, offset, _), (before, after) in self._copies.items():
            changed = changed_elements(before, after)
            runs = np.flatnonzero(np.diff(changed, prepend=False, append=False)).reshape(-1, 2)
            if len(runs) > _MOST_WRITES:
                stop_dispatches()
                self._device.read(memory, offset, bytes_of(before))
                before[changed] = after[changed]
                after, runs = before, np.array([[0, len(before)]])
            for start, end in runs.tolist():
                self._device.write(memory, offset + start * after.itemsize, bytes_of(after[start:end]))
        self._copies.clear()


class HostCallRunner:
    """Where a submission's host functions run. Coroutines get the loop that submitted it, unless that is blocked."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None, shared: SharedMemory[Any]) -> None:
        self.loop, self.depth, self.shared = loop, nesting.get(), shared
        self.pool = host_pools[self.depth]
        #: Where the coroutines that are still awaited have begun: the thread, and its loop.
        self.begun: dict[HostCall, tuple[int, asyncio.AbstractEventLoop]] = {}

    def start(self, begin: Callable[[], None]) -> None:
        claim = threading.Lock()

        def begin_once(*, is_fallback: bool = False) -> None:
            if claim.acquire(blocking=False):
                self.loop = None if is_fallback else self.loop
                begin()

        own, delay = self.pool.loop, 0.0
        if (loop := self.loop) is not None and loop.is_running():
            with contextlib.suppress(RuntimeError):  # it has closed
                loop.call_soon_threadsafe(begin_once)
                delay = _LOOP_PATIENCE
        own.call_soon_threadsafe(own.call_later, delay, lambda: begin_once(is_fallback=True))

    def refuse_to_block(self) -> None:
        """For a thread that has waited long for the submission, and would go on with no limit."""
        own = (loop for thread, loop in self.begun.copy().values() if thread == threading.get_ident())
        if any(loop is running_loop() or not loop.is_running() for loop in own):
            raise RuntimeError(
                "an async host function of this submission needs the event loop of the thread that is waiting; "
                "await the future, or keep that loop running"
            )


class HostCall:
    def __init__(self, site: CallSite, words: bytes, loans: Loans) -> None:
        self.site, self.words, self.loans = site, words, loans
        self._values = marshal.decode(
            site.parameters, marshal.numbers_in(words, parts_of(site.parameters)), loans.array_at
        )
        self._done: Callable[[bytes | BaseException], None] | None = None  # while its outcome is wanted
        self._task: asyncio.Task[None] | None = None

    @property
    def no_result(self) -> bytes:
        return bytes(4 * word_count(parts_of(self.site.result)))

    def start(self, call_runner: HostCallRunner, done: Callable[[bytes | BaseException], None]) -> None:
        """`done` gets the result's words or the exception, on some other thread."""
        self._call_runner, self._done = call_runner, done
        if inspect.iscoroutinefunction(self.site.function._function):
            self._await_on_loop(self._call)
        else:
            call_runner.pool.run(self._run_plain)

    def cancel(self) -> None:
        """A plain function that has started runs on."""
        self._end()
        if (task := self._task) is not None:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    def _end(self, outcome: bytes | BaseException | None = None) -> None:
        """Only the first counts. It drops `done`, which refers to this call, so that the arrays go at once."""
        done, self._done = self._done, None
        self._call_runner.begun.pop(self, None)
        if done is not None and outcome is not None:
            done(outcome)

    def _bound(self) -> Callable[[], Any]:
        """It gives the arguments up, since a traceback keeps this object."""
        values, self._values = self._values, ()
        pairs = list(zip(self.site.function._signature.parameters.values(), values, strict=True))
        named = {each.name: value for each, value in pairs if each.kind is each.KEYWORD_ONLY}
        return partial(self.site.function._function, *values[: len(pairs) - len(named)], **named)

    def _call(self) -> Any:
        nesting.set(self._call_runner.depth + 1)
        return self._bound()()

    def _run_plain(self) -> None:
        if self._done is None:
            return
        try:
            result = self._call()
            if inspect.isawaitable(result):  # as from a decorator around an `async def`
                self._await_on_loop(lambda: result)
                return
            words = self._encode(result)
        except BaseException as error:
            self._end(_from_function(error))
        else:
            self._end(words)

    def _await_on_loop(self, make: Callable[[], Any]) -> None:
        async def run() -> None:
            nesting.set(self._call_runner.depth + 1)
            try:
                words = self._encode(await make())
            except BaseException as error:
                self._end(_from_function(error))
            else:
                self._end(words)

        def note_early_end(task: asyncio.Task[None]) -> None:
            if task.cancelled():  # before it began, as when its loop shuts down
                self._end(asyncio.CancelledError())

        def begin() -> None:
            self._task = (loop := asyncio.get_running_loop()).create_task(run())
            self._task.add_done_callback(note_early_end)
            self._call_runner.begun[self] = threading.get_ident(), loop
            if self._done is None:
                self.cancel()
            elif loop is not own:
                own.call_soon_threadsafe(watch, loop)

        def watch(loop: asyncio.AbstractEventLoop) -> None:
            if loop.is_closed():
                self._end(RuntimeError("the event loop was closed while it ran an async host function"))
            elif self._done is not None:
                own.call_later(_WATCH_SECONDS, watch, loop)

        own = self._call_runner.pool.loop
        self._call_runner.start(begin)

    def _encode(self, result: object) -> bytes:
        self._call_runner.shared.wait_for_cuda()
        if self.site.result == NONE:
            return b""
        name = f"the result of {self.site.function._function.__name__}()"
        return marshal.encode(name, result, self.site.result, itertools.repeat(False), None)  # type: ignore[arg-type]


def _from_function(error: BaseException) -> BaseException:
    """Its traceback starts in the user's code. It is awaited, so it cannot pass on a `StopIteration`."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_globals.get("__name__", "").startswith("vkasync.executor."):
        entry = entry.tb_next
    error = error.with_traceback(entry)
    if isinstance(error, StopIteration):
        cause, error = error, RuntimeError("coroutine raised StopIteration")
        error.__cause__ = cause
    return error
