"""What `va.Executor(device="python")` gives."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar, cast

from vkasync.debug.python_device.background import Background
from vkasync.debug.python_device.host import PythonChannel
from vkasync.debug.python_device.jobs import Job, Shared
from vkasync.debug.python_device.memory import HostMemory
from vkasync.device.interface import Device, DeviceInfo
from vkasync.device.selection import describe_device, offered_width, resolve_width
from vkasync.executor.connection import Connection
from vkasync.executor.executor import Executor
from vkasync.executor.options import LEAST_MEMORY, MOST_WORKGROUPS, duration, whole
from vkasync.executor.programs import require_call, require_flag
from vkasync.executor.run import Stats
from vkasync.executor.service.channels import HostChannel
from vkasync.executor.service.columns import table_of
from vkasync.executor.service.futures import Future
from vkasync.lang.errors import DeviceError
from vkasync.lang.task import Call, Task

_R = TypeVar("_R")


class PythonExecutor(Executor):
    """It checks the options that are about dispatches, and has no use for them."""

    def __init__(
        self,
        device: int | str | None = None,
        subgroup_size: int | None = None,
        workgroups: int | None = None,
        memory: int | None = None,
        slice_ms: float | None = 500,
        resident: bool = False,
        checks: bool = True,
        seed: int | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        whole("workgroups", workgroups, 1, MOST_WORKGROUPS)
        duration("slice_ms", slice_ms, may_be_zero=False)
        require_flag("resident", resident)
        if trace is not None:
            raise DeviceError('device="python" has no workers to trace; use a GPU or device="simulator"')
        self._info, self._is_resident = describe_device(device), False
        self._connection = Connection(cast(Device, HostMemory()))
        self._shared = Shared(
            self._connection,
            offered_width(self._info, resolve_width(subgroup_size)),
            require_flag("checks", checks),
            whole("memory", memory, LEAST_MEMORY),
            whole("seed", seed),
        )
        self._background = Background(self._connection)

    @property
    def device(self) -> DeviceInfo:
        return self._info

    @property
    def subgroup_size(self) -> int:
        return self._shared.width

    @property
    def stats(self) -> Stats:
        return replace(self._shared.stats)

    def run(self, call: Call[_R], timeout: float | None = None) -> _R:
        call, timeout = require_call(call), duration("timeout", timeout, may_be_zero=True)
        return cast(_R, Job(self._shared, [call]).finish(timeout)[0])

    def submit(self, call: Call[_R], priority: int = 0, memory: int | None = None) -> Future[_R]:
        call, priority = require_call(call), whole("priority", priority) or 0
        return self._background.add(
            Job(self._shared, [call], whole("memory", memory, LEAST_MEMORY), is_submitted=True), priority
        )

    def map(self, task: Task[..., _R], /, *iterables: Iterable[Any], **keywords: Any) -> list[_R]:
        table = table_of(task, iterables, keywords)
        return Job(self._shared, [table.call(row) for row in range(len(table.items))], is_map=True).finish()

    def channel(self, item: type[_R], capacity: int = 0) -> HostChannel[_R]:
        self._connection.require_open()
        return PythonChannel(self._connection, item, capacity)
