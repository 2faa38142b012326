"""What `va.Executor(device="python")` gives."""

from __future__ import annotations

import math
import os
import time
from dataclasses import replace
from typing import TypeVar, cast

from vkasync._errors import DeviceError
from vkasync._task import Call
from vkasync.device.interface import Device, DeviceInfo
from vkasync.device.selection import describe_device, offered_width, resolve_width
from vkasync.executor.connection import Connection
from vkasync.executor.executor import _LEAST_MEMORY, _MOST_WORKGROUPS, Executor, _duration, _whole
from vkasync.executor.programs import require_call, require_flag
from vkasync.executor.run import Stats
from vkasync.interpreter.debugger import hide_from_debugger
from vkasync.interpreter.memory import HostMemory
from vkasync.interpreter.submission import Settings, Submission

_R = TypeVar("_R")
_STEPS_PER_TURN = 16
_LONGEST_NAP = 0.01


class PythonExecutor(Executor):
    """`run` works in the caller's thread, where a debugger expects it."""

    def __init__(
        self,
        device: int | str | None = None,
        subgroup_size: int | None = None,
        workgroups: int | None = None,
        memory: int | None = None,
        slice_ms: float | None = 500,
        *,
        checks: bool = True,
        seed: int | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        _whole("workgroups", workgroups, 1, _MOST_WORKGROUPS)
        _duration("slice_ms", slice_ms, may_be_zero=False)
        if trace is not None:
            raise DeviceError('device="python" has no workers to trace; use a GPU or device="simulator"')
        self._info = describe_device(device)
        self._settings = Settings(
            offered_width(self._info, resolve_width(subgroup_size)),
            require_flag("checks", checks),
            _whole("memory", memory, _LEAST_MEMORY),
            _whole("seed", seed, -math.inf),
        )
        self._connection, self._totals = Connection(cast(Device, HostMemory())), Stats()

    @property
    def device(self) -> DeviceInfo:
        return self._info

    @property
    def subgroup_size(self) -> int:
        return self._settings.width

    @property
    def stats(self) -> Stats:
        return replace(self._totals)

    def run(self, call: Call[_R], timeout: float | None = None) -> _R:
        call, timeout = require_call(call), _duration("timeout", timeout, may_be_zero=True)
        with self._connection.turn():
            submission = Submission(self._connection, call, self._settings)
        if timeout is not None:
            submission.set_timeout(timeout)
        hide_from_debugger()
        try:
            while not submission.run.is_over:
                if idle := self._advance(submission):
                    time.sleep(min(idle, _LONGEST_NAP))
        finally:
            submission.run.abandon()
        with self._connection.turn():
            result: _R = submission.outcome()
        return result

    def _advance(self, submission: Submission) -> float:
        run = submission.run
        with self._connection.turn():
            idle = run.advance(_STEPS_PER_TURN)
            self._totals.tasks, run.tasks = self._totals.tasks + run.tasks, 0
            self._totals.peak_memory = max(self._totals.peak_memory, run.peak_bytes)
        return idle
