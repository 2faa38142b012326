"""Turns calls into submissions, in the caller's thread: it checks and reads their arguments, and starts them.

What would keep `submit` waiting is left to other threads: the driver's compiler always, and the translation too if
the caller is a coroutine. Each task has a queue of its own for that, so one slow compile holds up no other task.
"""

from __future__ import annotations

import contextlib
import os
import threading
from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any

from vkasync.executor import columns, marshal
from vkasync.executor.backend import Backend
from vkasync.executor.channels import HostChannel
from vkasync.executor.columns import Table
from vkasync.executor.connection import CLOSED
from vkasync.executor.futures import Future
from vkasync.executor.host_calls import HostCallRunner
from vkasync.executor.pinning import PinnedCall
from vkasync.executor.programs import LoadedProgram, Programs, constants_of, signature, variant_of
from vkasync.executor.rows import is_plain
from vkasync.executor.submission import Map, Submission, weight_of
from vkasync.executor.threads import running_loop
from vkasync.executor.transfers import Transfers
from vkasync.frontend import reads
from vkasync.frontend.type_system.types import ReferenceType
from vkasync.lang.errors import DeviceError
from vkasync.lang.sync import Channel
from vkasync.lang.task import Call, Task

_MOST_ITEMS = 1 << 23  # in one part of a map, which needs a tenant's number for each
_COMPILING = 0.01  # seconds between looks at whether a driver has compiled a program
_STOPPING = 3.0  # seconds for which `run` waits for a submission that it has cancelled


class Intake:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._connection, self.programs = (
            backend,
            backend.connection,
            Programs(backend.translate),
        )
        self._pending: dict[Task[..., Any], deque[tuple[Submission, Callable[[], None]]]] = {}
        self._threads: set[threading.Thread] = set()
        self._lock, self._compilers = threading.RLock(), threading.BoundedSemaphore(os.cpu_count() or 1)
        self._connection.users.add(self)

    def _quickly(self, call: Call[Any], has_options: bool = False) -> Submission | None:
        """For numbers and arrays, and a program that is ready."""
        loaded, connection = self.programs.recent.get(call._task), self._connection
        if loaded is None or not (loaded.is_loaded and loaded.is_current()):
            return None
        codec = loaded.codec
        if codec.decodes and (arguments := codec.encode(call, connection)) is not None:
            if not has_options and (submission := self._backend.send_at_once(call, loaded, arguments)):
                return submission
            submission = Submission(call, self._backend)
            submission.loaded, submission.arguments = loaded, arguments
            return submission
        transfers, submission = Transfers(connection), Submission(call, self._backend)
        try:
            with connection.turn():
                if (arguments := codec.encode(call, connection, transfers)) is not None:
                    transfers.seal(loaded.program)
            if arguments is not None:
                submission.loaded, submission.arguments, submission.transfers = loaded, arguments, transfers
        finally:
            if submission.transfers is None:
                transfers.release()
        return None if arguments is None else submission

    def _read(self, submission: Submission, loaded: LoadedProgram, originals: Any = None) -> None:
        """Checks and reads any arguments."""
        call, transfers = submission.call(0), Transfers(self._connection, originals)
        try:
            _check_channels(call, loaded)
            with self._connection.turn():
                arguments = marshal.encode_arguments(call, loaded.program, transfers)
                transfers.seal(loaded.program)
            submission.loaded, submission.arguments, submission.transfers = loaded, arguments, transfers
        except BaseException:
            transfers.release()
            raise

    def submit(self, call: Call[Any], priority: int, memory: int | None) -> Future[Any]:
        rest: Callable[[], None] | None = None
        submission = None
        try:
            if (submission := self._quickly(call, priority != 0 or memory is not None)) is None:
                call = marshal.with_columns_read(call)
                submission, loop = Submission(call, self._backend), running_loop()
                variant = variant_of(call)
                loaded = (self.programs.find if loop else self.programs.get)(call._task, variant)
                if loaded is None:
                    pinned = PinnedCall(call, self._connection)
                    submission = Submission(pinned.call, self._backend)
                    rest = partial(self._translate, submission, pinned)
                else:
                    self._read(submission, loaded)
                    rest = None if loaded.is_loaded else loaded.load
                if loaded is None or loaded.program.host_sites:
                    self._connect_to_host(submission, loop, [call])
            if priority or memory:
                submission.weight, submission.memory = weight_of(priority), memory
            future = submission.make_future(self._connection.callbacks)
            if rest is None:
                self._backend.start(submission)
            else:
                self._defer(call._task, submission, rest)
            return future
        except BaseException:
            if submission is not None:  # nobody will have its future
                submission.cancel()
            raise

    def _connect_to_host(
        self, submission: Submission, loop: AbstractEventLoop | None, calls: list[Call[Any]]
    ) -> None:
        values = (value for call in calls for value in call._arguments.values())
        channels = list({each: None for each in values if isinstance(each, HostChannel)})
        submission.call_runner = HostCallRunner(loop, self._connection.shared)
        for channel in channels:
            channel._attach()
        submission.channels = channels

    def _translate(self, submission: Submission, pinned: PinnedCall) -> None:
        token = reads.pinned.set(pinned.values)
        try:
            loaded = self.programs.get(pinned.call._task, variant_of(pinned.call))
            if not submission.is_cancelled:
                self._read(submission, loaded, pinned.originals)
        finally:
            reads.pinned.reset(token)
        loaded.load()

    def _defer(self, task: Task[..., Any], submission: Submission, rest: Callable[[], None]) -> None:
        with self._lock:
            if task not in self._pending:
                thread = threading.Thread(
                    target=self._work, args=[task], name="vkasync compiler", daemon=True
                )
                thread.start()
                self._threads.add(thread)
            self._pending.setdefault(task, deque()).append((submission, rest))

    def _work(self, task: Task[..., Any]) -> None:
        while True:
            with self._lock:
                if not (queue := self._pending.get(task)):
                    self._pending.pop(task, None)
                    self._threads.discard(threading.current_thread())
                    return
                submission, rest = queue[0]
            try:
                with self._compilers:
                    self._connection.require_open()
                    if not submission.is_cancelled:
                        rest()
                self._connection.require_open()
                self._backend.start(submission)
                self._backend.hasten()
            except BaseException as error:  # reading what a task captures runs users' code
                submission.fail(error)
                submission.end()
            queue.popleft()

    def _shut_down(self) -> None:
        with self._lock:
            waiting = [submission for queue in self._pending.values() for submission, _ in queue.copy()]
        for submission in waiting:
            submission.fail(DeviceError(CLOSED))
            submission.end()

    def _join(self) -> None:
        for thread in self._threads.copy():
            thread.join()

    def prepare(self, calls: list[Call[Any]]) -> None:
        """The driver compiles each while the next is being translated."""
        with ThreadPoolExecutor(os.cpu_count()) as compilers:
            programs, loads = [], []
            for call in calls:
                kinds = signature(call._task).parameters.values()
                has_channels = any(isinstance(each, ReferenceType) and each.cls is Channel for each in kinds)
                programs.append(
                    self.programs.get(call._task, variant_of(call)._replace(host_channels=has_channels))
                )
                loads.append(compilers.submit(programs[-1].load))
        for loaded, load in zip(programs, loads, strict=True):
            load.result()
            self._backend.warm_up(loaded)

    def run(self, call: Call[Any], timeout: float | None) -> Any:
        submission = None
        try:
            if (submission := self._quickly(call)) is None:
                call = marshal.with_columns_read(call)
                loaded = self.programs.get(call._task, variant_of(call))
                loaded.load()
                self._read(submission := Submission(call, self._backend), loaded)
                if loaded.program.host_sites:
                    self._connect_to_host(submission, None, [call])
            submission.is_blocking = True
            if timeout is None:
                submission.wait(None)
            elif not _wait_with_timeout(submission, timeout):
                raise TimeoutError(f"the run did not finish within timeout={timeout} s")
        except BaseException:
            _cancel_and_wait([submission] if submission else [])
            raise
        if submission.error is None:
            return submission.result
        try:
            raise submission.error
        finally:
            submission.error = None  # or it would be in a cycle with this frame

    def map(self, table: Table) -> list[Any]:
        """Its parts share one copy of each array, which goes back only if every item has succeeded."""
        table = columns.with_columns_read(table)
        tables, transfers = _parts_of(table), Transfers(self._connection)
        parts: list[Map] = []
        try:
            programs = [self._program_for(each) for each in tables]
            with self._connection.turn():
                for each, loaded in zip(tables, programs, strict=True):
                    rows = columns.encode_arguments(each, loaded.program, transfers)
                    parts.append(Map(each, loaded, rows.tobytes(), self._backend))
                transfers.seal(*{each.program for each in programs})
            for each, part in zip(tables, parts, strict=True):
                part.transfers, part.weight, part.is_blocking = transfers, 1 / len(parts), len(parts) == 1
                transfers.holders |= {None, part}  # it makes no call, so no interrupt can part the two lines
                if part.loaded.program.host_sites:
                    self._connect_to_host(part, None, _calls_with_channels(each, part.loaded))
                if not part.is_blocking:
                    self._backend.start(part)
            for part in parts:
                part.wait(None)
            if failed := [each for each in parts if each.error is not None]:
                raise min(failed, key=lambda each: each.first_error[0] if each.first_error else -1).error  # type: ignore[misc]
            with self._connection.turn():
                transfers.copy_back()
            found = [part.values(transfers) for part in parts]
            transfers.release()  # an interrupt could come at the start of the one below
        except BaseException:
            _cancel_and_wait(parts)
            raise
        finally:
            transfers.release()
            for part in parts:
                part.error = part.first_error = None  # or they would be in a cycle with this frame
        if len(parts) == 1:
            return found[0]
        results: list[Any] = [None] * len(table.items)
        for each, values in zip(tables, found, strict=True):
            for item, value in zip(each.items, values, strict=True):
                results[item] = value
        return results

    def _program_for(self, table: Table) -> LoadedProgram:
        parameters = signature(table.task).parameters
        arrays = [column for name, column in table.columns.items() if not is_plain(parameters[name])]
        loaded = self.programs.get(
            table.task, variant_of(table.call(0), (x for each in arrays for x in each))
        )
        for call in _calls_with_channels(table, loaded):
            _check_channels(call, loaded)
        loaded.load()
        return loaded


def _wait_with_timeout(submission: Submission, timeout: float) -> bool:
    """Says whether it ended in time. A driver may compile in the first dispatch, and compiling does not count."""
    while not (submission.loaded.is_warm or submission.wait(_COMPILING)):
        pass
    submission.deadline = perf_counter() + timeout
    if not submission.wait(timeout) and not submission.cancel():  # its outcome has just been decided
        submission.wait(None)
    return not submission.is_cancelled


def _cancel_and_wait(submissions: list[Any]) -> None:
    """So that when `run` raises, its tasks have stopped and their lines have been printed."""
    for submission in submissions:
        submission.cancel()
    for submission in submissions:
        with contextlib.suppress(DeviceError):  # this is a signal handler, in the middle of a step
            submission.wait(_STOPPING)


def _calls_with_channels(table: Table, loaded: LoadedProgram) -> list[Call[Any]]:
    """The first call, or all if they differ in their channels."""
    differ = table.columns.keys() - loaded.program.signature.parameters.keys()
    return [table.call(row) for row in range(len(table.items) if differ else 1)]


def _check_channels(call: Call[Any], loaded: LoadedProgram) -> None:
    for name, kind in signature(call._task).parameters.items() if loaded.variant.host_channels else ():
        if name not in loaded.program.signature.parameters:
            channel, label = call._arguments[name], marshal.argument_name(call, name)
            if not isinstance(channel, HostChannel):
                raise TypeError(f"{label} must come from ex.channel(...), not be {type(channel).__name__}")
            if channel._kind != getattr(kind, "item", None):
                raise TypeError(f"{label} must be a {kind}, not a channel of {channel._kind}")
            loaded.check_channel(label, channel)


def _parts_of(table: Table) -> list[Table]:
    """Each has one program, and fits in one submission."""
    rows = range(len(table.items))
    groups: dict[str, list[int] | range] = {"": rows} if rows else {}
    if signature(table.task).constants.intersection(table.columns):
        by_constants: dict[str, list[int]] = {}
        for row in rows:
            by_constants.setdefault(repr(constants_of(table.call(row))), []).append(row)
        groups = dict(by_constants)
    pieces = [
        group[start : start + _MOST_ITEMS]
        for group in groups.values()
        for start in range(0, len(group), _MOST_ITEMS)
    ]
    return [table] if len(pieces) == 1 else [table.rows(piece) for piece in pieces]
