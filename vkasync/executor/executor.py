"""`va.Executor` and `va.run`."""

from __future__ import annotations

import operator
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal, Self, TypeVar

import numpy as np

from vkasync.device.interface import DeviceInfo
from vkasync.device.selection import is_python
from vkasync.executor import uploads
from vkasync.executor.backend import Backend, DebugTools, Stats
from vkasync.executor.channels import HostChannel
from vkasync.executor.columns import table_of
from vkasync.executor.compile import default_call
from vkasync.executor.device_array import DeviceArray, new_array
from vkasync.executor.dispatching.backend import DeviceBackend
from vkasync.executor.dtypes import element_dtype
from vkasync.executor.futures import Future
from vkasync.executor.intake import Intake
from vkasync.executor.options import (
    LEAST_MEMORY,
    MOST_WORKGROUPS,
    Options,
    duration,
    require_flag,
    slice_seconds,
    whole,
)
from vkasync.executor.programs import require_call
from vkasync.executor.torch_pool import TorchPools
from vkasync.lang.task import Call, Task

_R = TypeVar("_R")
_MOST_SHARED = 8


class Executor:
    """Runs tasks on one device, for any number of threads at once.

    device: an index into `va.devices()`, part of a name or vendor, "simulator" or "python"; by default the best GPU.
    subgroup_size: one of the device's `subgroup_sizes`; by default its `default_subgroup_size`.
    workgroups: how many workers a dispatch has; by default enough to fill the device.
    memory: the most bytes for task frames, which grow on demand.
    slice_ms: the longest single dispatch; by default 500, or less where a desktop or a watchdog needs that. It is
        capped below the device's watchdog. Where there is none, None means no limit, so no timeout or Ctrl-C either.
    resident: keeps a dispatch up between submissions and talks to it directly, where the device allows that.
    checks: False drops the index and arithmetic checks.
    seed: makes the simulator interleave workgroups adversarially and repeatably.
    trace: a file for the timeline of all runs, in the Chrome trace format.
    """

    __module__ = "vkasync"

    def __init__(
        self,
        device: int | str | None = None,
        subgroup_size: int | None = None,
        workgroups: int | None = None,
        memory: int | None = None,
        slice_ms: float | Literal["auto"] | None = "auto",
        resident: bool = False,
        checks: bool = True,
        seed: int | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        self._options = options = Options(
            device,
            subgroup_size,
            whole("workgroups", workgroups, 1, MOST_WORKGROUPS),
            whole("memory", memory, LEAST_MEMORY),
            slice_seconds(slice_ms),
            require_flag("resident", resident),
            require_flag("checks", checks),
            whole("seed", seed),
            trace,
        )
        self._backend: Backend = (
            DebugTools.python_backend(options) if is_python(device) else DeviceBackend(options)
        )
        self._connection, self._intake = self._backend.connection, Intake(self._backend)
        self._torch_pools = TorchPools(self._connection)

    @property
    def device(self) -> DeviceInfo:
        return self._backend.info

    @property
    def subgroup_size(self) -> int:
        return self._backend.width

    @property
    def resident(self) -> bool:
        """Whether that was asked for, and works on this device."""
        return self._backend.is_resident

    @property
    def stats(self) -> Stats:
        """A snapshot."""
        return self._backend.stats()

    def prepare(self, *calls: Task[..., Any] | Call[Any]) -> None:
        """Compiles these tasks, and returns when the first `run` or `submit` of each will be as fast as later ones.

        It runs nothing. For a task with `va.Const` parameters, give a call of it.
        """
        self._connection.require_usable()
        self._intake.prepare([default_call(each, "ex.prepare") for each in calls])

    def run(self, call: Call[_R], timeout: float | None = None) -> _R:
        """Submits the call and waits. `timeout` is in seconds, and does not count compiling or copying."""
        if type(call) is not Call or timeout is not None:
            call, timeout = require_call(call), duration("timeout", timeout, may_be_zero=True)
            if timeout is not None and self._options.slice_seconds is None:
                raise ValueError("a timeout needs time slices, and this executor has slice_ms=None")
        self._connection.require_usable()
        result: _R = self._intake.run(call, timeout)
        return result

    def submit(self, call: Call[_R], priority: int = 0, memory: int | None = None) -> Future[_R]:
        """Reads the call's arguments now, and runs it beside whatever else is running.

        A higher `priority` gets a larger share of the device. `memory` caps the bytes of its frames and allocations.
        """
        if type(call) is not Call or type(priority) is not int or memory is not None:
            call, priority = require_call(call), whole("priority", priority) or 0
            memory = whole("memory", memory, LEAST_MEMORY)
        self._connection.require_usable()
        return self._intake.submit(call, priority, memory)

    def map(self, task: Task[..., _R], /, *iterables: Iterable[Any], **keywords: Any) -> list[_R]:
        """Submits `task(x, y, ..., **keywords)` for each `x, y, ...` of the iterables. Gives the results in order.

        If some fail, it raises the error of the first, once all have ended.
        """
        self._connection.require_usable()
        return self._intake.map(table_of(task, iterables, keywords))

    def channel(self, item: type[_R], capacity: int = 0) -> HostChannel[_R]:
        """A channel between the host and the tasks that are given it. A capacity of 0 is a rendezvous."""
        self._connection.require_open()
        return self._backend.channel_class(self._connection, item, capacity)

    def array(self, values: object, dtype: Any = None) -> DeviceArray:
        """A copy of `values` on the device."""
        return uploads.array_on(self._connection, values, dtype)

    def table(self, table: object, columns: type[_R]) -> _R:
        """Copies to the device those columns of a table that the NamedTuple of arrays `columns` names."""
        uploaded: _R = uploads.table_on(self._connection, table, columns)
        return uploaded

    def zeros(self, shape: int | Iterable[int], dtype: Any = np.float32) -> DeviceArray:
        """A zeroed array on the device. As in tasks, `int` and `float` have 32 bits."""
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        if len(lengths) == 1 and (kind := uploads.column_type(dtype)):
            return uploads.nulls_on(self._connection, lengths[0], kind)
        array = new_array(self._connection, lengths, element_dtype(dtype))
        array._storage.clear()
        return array

    def torch_memory(self) -> AbstractContextManager[None]:
        """Within it, this thread's new CUDA tensors lie in the executor's memory, so tasks use them with no copy."""
        return self._torch_pools.use()

    def close(self) -> None:
        """Frees the device, with all its arrays. Whatever has not ended fails with `DeviceError`."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Executor on {self.device.name}, subgroup size {self.subgroup_size}>"


_shared: OrderedDict[str, Executor] = OrderedDict()
_shared_lock = threading.RLock()


def _forget_shared() -> None:
    global _shared_lock
    _shared_lock = threading.RLock()
    _shared.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_shared)


def _shared_executor(options: dict[str, Any]) -> Executor:
    """One that falls out of use closes when its last run has ended."""
    defaults = os.environ.get("VKASYNC_DEVICE"), os.environ.get("VKASYNC_SUBGROUP_SIZE")
    key = repr((sorted(options.items()), defaults))
    with _shared_lock:
        if key not in _shared:
            _shared[key] = Executor(**options)
            if len(_shared) > _MOST_SHARED:
                _shared.popitem(last=False)
        _shared.move_to_end(key)
        return _shared[key]


def run(call: Call[_R], timeout: float | None = None, **options: Any) -> _R:
    """`Executor.run` on an executor that all calls with these options share."""
    require_call(call)
    return _shared_executor(options).run(call, timeout)
