"""`va.Executor` and `va.run`."""

from __future__ import annotations

import math
import numbers
import operator
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from vkasync._errors import DeviceError
from vkasync._task import Call
from vkasync.device.interface import DeviceInfo
from vkasync.device.selection import open_device
from vkasync.executor import marshal
from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray, array_from, new_array
from vkasync.executor.dtypes import element_dtype
from vkasync.executor.frame_heap import FrameHeap
from vkasync.executor.program import BuildOptions
from vkasync.executor.programs import Programs, require_call, require_flag
from vkasync.executor.run import Engine, Run, Stats
from vkasync.executor.transfers import Transfers
from vkasync.executor.tuning import tuning_for
from vkasync.executor.workspace import Crew, Workspace
from vkasync.tracing.tracer import tracer_for

_R = TypeVar("_R")
_MOST_WORKGROUPS = 65535
_MOST_SHARED = 8
_LEAST_MEMORY = 1024


def _whole(name: str, value: Any, least: float, most: float = math.inf) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer or None, not {value!r}")
    if not least <= int(value) <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return int(value)


def _duration(name: str, value: Any, *, may_be_zero: bool) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number or None, not {value!r}")
    if not (float(value) > 0 or (may_be_zero and value == 0)):
        raise ValueError(f"{name} must be {'zero or more' if may_be_zero else 'positive'}, not {value}")
    return min(float(value), threading.TIMEOUT_MAX)


class Executor:
    """Runs tasks on one device. Threads may share it; their runs take turns.

    device: an index into `va.devices()`, part of a name or vendor, or "simulator"; by default the best GPU.
    subgroup_size: one of the device's `subgroup_sizes`; by default its own.
    workgroups: how many workers a dispatch has; by default enough to fill the device.
    memory: the most bytes for task frames, which grow on demand.
    slice_ms: the longest single dispatch. With None there is no limit, so no timeout or Ctrl-C either.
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
        slice_ms: float | None = 500,
        *,
        checks: bool = True,
        seed: int | None = None,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        workgroups = _whole("workgroups", workgroups, 1, _MOST_WORKGROUPS)
        memory = _whole("memory", memory, _LEAST_MEMORY)
        slice_ms = _duration("slice_ms", slice_ms, may_be_zero=False)
        checks = require_flag("checks", checks)
        opened = open_device(device, subgroup_size, _whole("seed", seed, -math.inf))
        self._connection = Connection(opened)
        self._is_running = False

        tuning = tuning_for(opened.info, opened.traits)
        memory = memory or tuning.most_heap_bytes
        crew = Crew(workgroups, opened.traits.compute_units * tuning.workers_per_unit, memory)
        tracer = tracer_for(opened, trace)
        options = BuildOptions(opened.width, opened.traits, tuning, checks, traced=tracer is not None)
        self._programs = Programs(opened, options, crew)
        heap = FrameHeap(opened, tuning.first_heap_bytes, memory)
        seconds = slice_ms and slice_ms / 1000
        self._engine = Engine(
            self._connection, opened, heap, Workspace(opened), tuning.patience, seconds, Stats(), tracer
        )

    @property
    def device(self) -> DeviceInfo:
        return self._engine.device.info

    @property
    def subgroup_size(self) -> int:
        return self._engine.device.width

    @property
    def stats(self) -> Stats:
        """A snapshot."""
        return replace(self._engine.stats)

    def run(self, call: Call[_R], timeout: float | None = None) -> _R:
        """Runs the call and gives its result.

        `timeout` is in seconds. It counts waiting for another thread's run, but not compiling or copying.
        """
        call, timeout = require_call(call), _duration("timeout", timeout, may_be_zero=True)
        turn = self._connection.turn()
        if timeout is None:
            with turn:
                return self._run_alone(call, None)
        if self._engine.slice_seconds is None:
            raise ValueError("a timeout needs time slices, and this executor has slice_ms=None")
        started = time.perf_counter()
        try:
            if not turn.acquire(timeout=timeout):
                raise TimeoutError(f"another thread kept the executor busy for timeout={timeout} s")
            waited = round(time.perf_counter() - started, 3)
            return self._run_alone(call, max(timeout - waited, 0))
        finally:
            try:
                turn.release()
            except RuntimeError:  # not acquired; a flag could be missed by an interrupt
                pass

    def _run_alone(self, call: Call[_R], timeout: float | None) -> _R:
        engine, transfers = self._engine, Transfers(self._connection)
        if self._is_running:
            raise DeviceError("a signal handler or finalizer started a run in the middle of another")
        try:
            self._is_running = True
            loaded = self._programs.for_call(call)
            arguments = marshal.encode_arguments(call, loaded.program, transfers)
            words = Run(engine, loaded, arguments, transfers.upload()).finish(timeout)
            transfers.download()
            transfers.heap = [region.memory for _, region in engine.heap.used()]
            result: _R = marshal.decode_result(words, loaded.program, transfers)
            return result
        except BaseException as error:
            engine.stats.live_frames = 0  # the next run starts with an empty heap
            if isinstance(error, MemoryError):
                engine.heap.release()
            raise
        finally:
            self._is_running = False
            transfers.close()
            if engine.tracer:
                engine.tracer.flush()

    def array(self, values: object, dtype: Any = None) -> DeviceArray:
        """A copy of `values` on the device."""
        return array_from(self._connection, values, dtype)

    def zeros(self, shape: int | Iterable[int], dtype: Any = np.float32) -> DeviceArray:
        """A zeroed array on the device. As in tasks, `int` and `float` have 32 bits."""
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        array = new_array(self._connection, lengths, element_dtype(dtype))
        array._storage.clear()
        return array

    def close(self) -> None:
        """Frees the device, with all its arrays. A run in another thread ends with `DeviceError`."""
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
