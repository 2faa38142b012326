"""A submission, or all those of one `map`. Arguments and results make the same journey as to any device."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from vkasync.debug.python_device.debugger import hide_from_debugger, with_users_frames
from vkasync.debug.python_device.host import PythonChannel
from vkasync.debug.python_device.ports import Channel
from vkasync.debug.python_device.programs import Watched, program_for
from vkasync.debug.python_device.scheduler import Fiber, Run
from vkasync.debug.python_device.sites import Sites
from vkasync.debug.python_device.values import from_words, to_words
from vkasync.executor import marshal
from vkasync.executor.connection import Connection
from vkasync.executor.programs import constants_of, signature
from vkasync.executor.run import Stats, timed_out
from vkasync.executor.service.channels import HostChannel
from vkasync.executor.service.claims import Claims
from vkasync.executor.service.host_calls import Venue
from vkasync.executor.transfers import Transfers
from vkasync.frontend.types import ReferenceType, ValueType
from vkasync.lang import sync
from vkasync.lang.task import Call
from vkasync.link.program import Program

_STEPS_PER_TURN = 16
_LONGEST_NAP, _MOMENT = 0.002, 0.0001


@dataclass
class Shared:
    """What an executor's jobs have in common. Tasks run only while their thread has the connection's turn."""

    connection: Connection
    width: int
    checks: bool
    memory: int | None
    seed: int | None
    stats: Stats = field(default_factory=Stats)
    claims: Claims = field(default_factory=Claims)


def nap(seconds: float) -> None:
    if seconds or threading.active_count() > 1:  # locks are not fair
        time.sleep(min(seconds, _LONGEST_NAP))


class Job:
    on_long_loop: Callable[[], None] | None = None

    def __init__(
        self,
        shared: Shared,
        calls: Sequence[Call[Any]],
        memory: int | None = None,
        *,
        is_submitted: bool = False,
        is_map: bool = False,
    ) -> None:
        self._venue, self._channels = Venue(may_use_loop=is_submitted), set[PythonChannel[Any]]()
        self._shared, self._is_map, self._timeout = shared, is_map, (0.0, float("inf"))
        found = [program_for(call, shared.width, shared.checks) for call in calls]
        with shared.connection.turn():
            self._transfers = Transfers(shared.connection)
            arguments = [self._arguments(call, found[item].program, item) for item, call in enumerate(calls)]
            for block, offset, data in self._transfers.upload():
                shared.connection.device.write(block, offset, memoryview(data))
        self._give_back = shared.claims.hold(self._transfers.written())
        memory = min(filter(None, (memory, shared.memory)), default=None)
        self._programs = [each.program for each in found]
        self._runs = [self._start(*each, memory) for each in zip(calls, found, arguments, strict=True)]
        self._open = self._runs
        for channel in self._channels:
            channel._attach()

    def _arguments(self, call: Call[Any], program: Program, item: int) -> dict[str, Any]:
        arguments, written = constants_of(call), iter(program.written)
        for name, kind in signature(call._task).parameters.items():
            label = marshal.argument_name(call, name) + (f", in item {item}," if self._is_map else "")
            value = call._arguments[name]
            if name not in program.signature.parameters:
                arguments[name] = self._port_of(label, value, kind)
            elif name not in arguments:
                arguments[name] = from_words(
                    kind, marshal.encode(label, value, kind, written, self._transfers)
                )
        return arguments

    def _port_of(self, label: str, channel: object, kind: ValueType) -> Channel:
        if not isinstance(channel, HostChannel):
            raise TypeError(f"{label} must come from ex.channel(...), not be {type(channel).__name__}")
        if kind != ReferenceType(sync.Channel, channel._kind):
            raise TypeError(f"{label} must be a {kind}, not a channel of {channel._kind}")
        if not (isinstance(channel, PythonChannel) and channel._connection is self._shared.connection):
            raise ValueError(f"{label} belongs to another executor; make it with this one's channel(...)")
        self._channels.add(channel)
        return channel._port

    def _start(self, call: Call[Any], watched: Watched, arguments: dict[str, Any], memory: int | None) -> Run:
        run, bound = (
            Run(memory, self._shared.seed, self._venue, self),
            call._task._signature.bind_partial(),
        )
        bound.arguments.update(arguments)
        Fiber(run, Sites.of(watched.root).function(*bound.args, **bound.kwargs), None, run.end).wake()
        run.tasks += 1
        return run

    def step_aside(self) -> None:
        if self.on_long_loop is not None:
            self.on_long_loop()
        threading.Condition(self._shared.connection.turn()).wait(_MOMENT)

    def check(self) -> None:
        self._shared.connection.require_open()
        if time.perf_counter() >= self._timeout[1]:
            raise timed_out(self._timeout[0])

    @property
    def is_over(self) -> bool:
        return not self._open

    def advance(self, steps: int = _STEPS_PER_TURN) -> float:
        """Gives for how many seconds it has nothing to do."""
        stats, idle = self._shared.stats, _LONGEST_NAP
        for run in self._open:
            with self._shared.connection.turn():
                idle = min(idle, run.advance(steps))
                stats.tasks, run.tasks = stats.tasks + run.tasks, 0
                stats.peak_memory = max(stats.peak_memory, run.peak_bytes)
                if run.is_over:
                    run.abandon()
            if isinstance(run.error, KeyboardInterrupt):
                raise with_users_frames(run.error)
        self._open = [run for run in self._open if not run.is_over]
        return idle

    def finish(self, timeout: float | None = None) -> list[Any]:
        """In this thread, where a debugger expects it."""
        if timeout is not None:
            self._timeout = timeout, time.perf_counter() + timeout
        try:
            hide_from_debugger()
            while not self.is_over:
                nap(self.advance())
            return self.results()
        except BaseException as error:
            self.close(error)
            raise
        finally:
            self.close()

    def results(self) -> list[Any]:
        """It changes the NumPy arguments only if every call has succeeded."""
        for item, run in enumerate(self._runs):
            if run.error is not None:
                if self._is_map:
                    run.error.add_note(f"In item {item} of the map.")
                raise with_users_frames(run.error)
        with self._shared.connection.turn():
            self._transfers.download()
            return list(map(self._result, self._runs, self._programs))

    def _result(self, run: Run, program: Program) -> Any:
        self._transfers.heap = list(run.allocations)
        return marshal.decode_result(to_words(program.signature.result, run.result), program, self._transfers)

    def close(self, error: BaseException | None = None) -> None:
        """The host's ends of its channels raise `error` rather than wait for ever."""
        with self._shared.connection.turn():
            for run in self._runs:
                run.abandon()
                run.error = None  # or the exception and the arrays would be in a cycle
            while self._channels:
                self._channels.pop()._detach(error)
            self._open = self._runs = []
            vars(self).pop("_transfers", None)
        self._give_back()
