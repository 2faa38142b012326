"""`va.Executor` and `va.run`."""

from __future__ import annotations

import math
import numbers
import operator
import os
import threading
import weakref
from contextlib import closing
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from vkasync._task import Call
from vkasync.compiler.frontend.types import parts_of
from vkasync.device.interface import DeviceInfo
from vkasync.device.selection import open_device
from vkasync.executor import marshal
from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray, element_dtype, new_array
from vkasync.executor.frame_heap import FrameHeap
from vkasync.executor.program import BuildOptions
from vkasync.executor.programs import Programs, argument_name, require_call
from vkasync.executor.run import Engine, Run, Stats
from vkasync.executor.transfers import Transfers
from vkasync.executor.tuning import tuning_for
from vkasync.executor.workspace import Workspace

_R = TypeVar("_R")
_MOST_WORKGROUPS = 65535
_LEAST_MEMORY = 1024
_MEMORY_PER_LANE = 1024  # a small `memory` gets fewer workgroups, so that sharing does not use it up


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
    return float(value)


class Executor:
    """Runs tasks on one device. Threads may share it; their runs take turns.

    device: an index into `va.devices()`, part of a name or vendor, or "simulator"; by default the best GPU.
    subgroup_size: one of the device's `subgroup_sizes`; by default its own.
    workgroups: how many workers a dispatch has; by default enough to fill the device.
    memory: the most bytes for task frames, which grow on demand.
    slice_ms: the longest single dispatch. With None there is no limit, so no timeout or Ctrl-C either.
    checks: False drops the index and arithmetic checks.
    seed: makes the simulator interleave workgroups adversarially and repeatably.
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
    ) -> None:
        workgroups = _whole("workgroups", workgroups, 1, _MOST_WORKGROUPS)
        memory = _whole("memory", memory, _LEAST_MEMORY)
        slice_ms = _duration("slice_ms", slice_ms, may_be_zero=False)
        opened = open_device(device, subgroup_size, _whole("seed", seed, -math.inf))
        self._connection = Connection(opened)
        weakref.finalize(self._connection, opened.close)

        tuning = tuning_for(opened.info, opened.traits)
        memory = memory or tuning.most_heap_bytes
        filling = opened.traits.compute_units * tuning.workers_per_unit
        workers = workgroups or max(min(filling, memory // (_MEMORY_PER_LANE * opened.width)), 1)
        self._programs = Programs(
            opened, BuildOptions(opened.width, opened.traits, tuning, bool(checks)), workers
        )
        heap = FrameHeap(opened, tuning.first_heap_bytes, memory)
        seconds = slice_ms and slice_ms / 1000
        self._engine = Engine(
            self._connection, opened, heap, Workspace(opened), tuning.patience, seconds, Stats()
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
        """Runs the call and gives its result. `timeout` is in seconds, and does not count compiling."""
        call, timeout = require_call(call), _duration("timeout", timeout, may_be_zero=True)
        if timeout is not None and self._engine.slice_seconds is None:
            raise ValueError("a timeout needs time slices, and this executor has slice_ms=None")
        with self._connection.use() as device, closing(Transfers(self._connection, device)) as transfers:
            loaded = self._programs.for_call(call)
            signature, written = loaded.program.signature, iter(loaded.program.written)
            arguments = b"".join(
                marshal.encode(argument_name(call, name), call._arguments[name], kind, written, transfers)
                for name, kind in signature.parameters.items()
                if name not in signature.constants
            )
            patches = transfers.upload()
            try:
                words = Run(self._engine, loaded, arguments, patches).finish(timeout)
            except BaseException as error:
                self._engine.stats.live_frames = 0  # the next run starts with an empty heap
                if isinstance(error, MemoryError):
                    self._engine.heap.release()
                raise
            transfers.download()
            parts = marshal.numbers_in(words, parts_of(signature.result))
            result: _R = marshal.decode(signature.result, parts, transfers)
            return result

    def array(self, values: ArrayLike, dtype: Any = None) -> DeviceArray:
        """A copy of `values` on the device."""
        source = np.asarray(values, None if dtype is None else element_dtype(dtype))
        array = new_array(self._connection, source.shape, element_dtype(source.dtype))
        array[...] = source
        return array

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = np.float32) -> DeviceArray:
        """A zeroed array on the device. As in tasks, `int` and `float` have 32 bits."""
        lengths = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
        array = new_array(self._connection, lengths, element_dtype(dtype))
        with self._connection.use() as device:
            device.clear(array._storage.memory)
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


_shared: dict[str, Executor] = {}
_shared_lock = threading.Lock()


def run(call: Call[_R], timeout: float | None = None, **options: Any) -> _R:
    """`Executor.run` on an executor that all calls with these options share."""
    require_call(call)
    defaults = [os.environ.get(name) for name in ("VKASYNC_DEVICE", "VKASYNC_SUBGROUP_SIZE")]
    key = repr((sorted(options.items()), defaults))
    if key not in _shared:
        with _shared_lock:
            if key not in _shared:
                _shared[key] = Executor(**options)
    return _shared[key].run(call, timeout)
