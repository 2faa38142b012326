"""A submission on the Python device: a `Run` for each of its calls."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vkasync.debug.python_device.container_words import Heap, argument_from
from vkasync.debug.python_device.debugger import with_users_frames
from vkasync.debug.python_device.host import PythonChannel
from vkasync.debug.python_device.memory import Block
from vkasync.debug.python_device.programs import Watched
from vkasync.debug.python_device.scheduler import Fiber, Run
from vkasync.debug.python_device.sites import Sites
from vkasync.debug.python_device.strings import LITERALS
from vkasync.executor.backend import Stats
from vkasync.executor.channels import HostChannel
from vkasync.executor.connection import Connection
from vkasync.executor.futures import Cancelled
from vkasync.executor.host_calls import HostCallRunner
from vkasync.executor.interop.sharing import SharedMemory
from vkasync.executor.options import Options
from vkasync.executor.programs import LoadedProgram, Variant
from vkasync.executor.submission import Map, Submission
from vkasync.frontend.type_system.types import parts_of
from vkasync.ir.builder import word_count

_LONGEST_NAP, _MOMENT = 0.002, 0.0001


def nap(seconds: float) -> None:
    if seconds or threading.active_count() > 1:  # locks are not fair
        time.sleep(min(seconds, _LONGEST_NAP))


class PythonProgram(LoadedProgram):
    def __init__(self, watched: Watched, variant: Variant, connection: Connection) -> None:
        super().__init__(watched.program, variant)
        self.root, self._connection = watched.root, connection

    @property
    def constants(self) -> list[Block]:  # type: ignore[override]
        return [*LITERALS, *self.root.unit.table_blocks.values()]

    def check_channel(self, label: str, channel: HostChannel[Any]) -> None:
        if not (isinstance(channel, PythonChannel) and channel._connection is self._connection):
            raise ValueError(f"{label} belongs to another executor; make it with this one's channel(...)")


class Job:
    """Tasks run only while their thread holds the connection's lock."""

    on_long_loop: Callable[[], None] | None = None

    def __init__(
        self, submission: Submission, connection: Connection, options: Options, stats: Stats
    ) -> None:
        self.submission, self._connection, self._stats = submission, connection, stats
        memory = min(filter(None, (submission.memory, options.memory)), default=None)
        call_runner = submission.call_runner or HostCallRunner(None, SharedMemory())
        self._runs = {item: Run(memory, options.seed, call_runner, self) for item in range(submission.count)}
        self._has_begun = False

    def _begin(self, item: int, run: Run) -> None:
        """The arguments have made the same journey as to any device."""
        submission, call = self.submission, self.submission.call(item)
        loaded: Any = submission.loaded
        declared, bound = loaded.program.signature.parameters, call._task._signature.bind_partial()
        start = item * len(submission.arguments) // submission.count
        for name in call._task._signature.parameters:
            if name in loaded.variant.constants:
                bound.arguments[name] = loaded.variant.constants[name]
            elif name in declared:
                end = start + 4 * word_count(parts_of(declared[name]))
                bound.arguments[name], start = (
                    argument_from(declared[name], submission.arguments[start:end]),
                    end,
                )
            else:
                bound.arguments[name] = call._arguments[name]._port
        Fiber(run, Sites.of(loaded.root).function(*bound.args, **bound.kwargs), None, run.end).wake()
        run.tasks, run.cleans_up = run.tasks + 1, loaded.program.cleans_up

    def step_aside(self) -> None:
        if self.on_long_loop is not None:
            self.on_long_loop()
        threading.Condition(self._connection.turn()).wait(_MOMENT)

    def check(self) -> None:
        self._connection.require_open()
        deadline = None if self.submission.is_cancelled else self.submission.deadline
        if deadline is not None and time.perf_counter() >= deadline:
            self.submission.cancel()

    def advance(self, steps: int) -> float:
        """Gives for how many seconds it has nothing to do. It ends the submission when all its runs have."""
        idle, stats = _LONGEST_NAP, self._stats
        try:
            for item, run in list(self._runs.items()):
                with self._connection.turn():
                    if not (self._has_begun or run.is_over):
                        self._begin(item, run)
                    idle = min(idle, run.advance(steps))
                    stats.tasks, run.tasks = stats.tasks + run.tasks, 0
                    stats.peak_memory = max(stats.peak_memory, run.peak_bytes)
                    if run.is_over:
                        run.abandon()
                        self._conclude(item, run)
            self._has_begun = True
        except Exception as error:
            self.submission.fail(with_users_frames(error))
            self.close()
        if not self._runs:
            self.submission.end()
        return idle if self._runs else 0

    def _conclude(self, item: int, run: Run) -> None:
        # The run must let go of its error, or that would be in a cycle with arrays.
        submission, error, run.error = (
            self.submission,
            run.error,
            None,
        )
        if self._runs.pop(item, None) is None:
            return
        if isinstance(error, KeyboardInterrupt) and submission.is_blocking:
            raise with_users_frames(error)
        containers = Heap()
        words = b"" if error else containers.words_of(submission.loaded.program.signature.result, run.result)
        heap = [containers.segment(), *run.allocations]
        if not isinstance(submission, Map):
            submission.fail(with_users_frames(error)) if error else submission.succeed(words, heap)
            return
        if error:
            submission.note_failure(item, partial(with_users_frames, error))
        else:
            submission.note_results(np.array([item]), np.frombuffer(words, "<u4")[None], heap)
        if not submission.left:
            submission.succeed(b"", ())

    def clean_up(self) -> bool:
        """Cancels its first tasks. Says whether any has to run on, for its `finally` blocks."""
        with self._connection.turn():
            for run in self._runs.values():
                run.interrupt(Cancelled())
            return not all(run.is_over for run in self._runs.values())

    def close(self) -> None:
        """Ends it before its time. Its outcome has been decided."""
        with self._connection.turn():
            runs, self._runs = self._runs, {}
            for run in runs.values():
                run.abandon()
                run.error = None
        self.submission.end()
