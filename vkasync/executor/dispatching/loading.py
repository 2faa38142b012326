"""A program on a device: its pipeline, its tables, and how many workers it gets."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, MutableMapping

from vkasync.device.interface import BuildFailure, Memory, Pipeline
from vkasync.device.tuning import Pace
from vkasync.executor.connection import Connection
from vkasync.executor.programs import LoadedProgram, Variant
from vkasync.frontend.host.host_channels import ChannelSite
from vkasync.link.compiling import CompileTimer
from vkasync.link.kernels import AnyKernel
from vkasync.link.program import Program
from vkasync.shaders.layout import SAVED_STACK
from vkasync.shaders.tuning import MIB

_MOST_CONTEXT_BYTES = 256 * MIB  # for one context of each worker
_LEAST_BYTES_PER_LANE = 512
# Executors share programs, and a kernel is lowered by whoever builds it first.
_building: weakref.WeakKeyDictionary[Program, threading.RLock] = weakref.WeakKeyDictionary()


def workers_for(program: Program, asked: int | None, filling: int, memory: int) -> int:
    """`filling` is as many as fill the device."""
    width = program.kernel.width
    # Every lane may ask for the largest block at once, and that should not use up the memory.
    burst = width * max(program.largest_block_bytes, _LEAST_BYTES_PER_LANE)
    context_bytes = 4 * width * (SAVED_STACK + program.stack_words)
    return max(min(asked or min(filling, memory // (2 * burst)), _MOST_CONTEXT_BYTES // context_bytes), 1)


class SharedPipeline:
    """Programs that differ only in their constants have one, which is freed with the last of them."""

    is_warm = False  # it has been dispatched

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        weakref.finalize(self, pipeline.free).atexit = False


class DeviceProgram(LoadedProgram):
    """It can run once it has been loaded, and is freed when nothing refers to it."""

    is_loaded = False
    _is_warm = True
    shared: SharedPipeline
    tables: Memory
    width: int
    workers: int
    pace: Pace

    def __init__(
        self,
        program: Program,
        variant: Variant,
        connection: Connection,
        count_workers: Callable[[Program], int],
        narrower: Iterator[Program],
        pipelines: MutableMapping[AnyKernel, SharedPipeline],
        timer: CompileTimer,
    ) -> None:
        """`narrower` links it at each width to fall back on, should the driver fail to compile it."""
        super().__init__(program, variant)
        self._count_workers, self._narrower = count_workers, narrower
        self._connection, self._pipelines, self._timer = connection, pipelines, timer
        self._loading = _building.setdefault(program, threading.RLock())
        #: Whether the thread that waits for it may drive it, although an interrupt would then end it abruptly.
        self.is_plain = not (program.host_sites or program.cleans_up)
        self.prints_or_calls = not all(isinstance(each, ChannelSite) for each in program.host_sites)

    @property
    def is_warm(self) -> bool:
        return self._is_warm

    @is_warm.setter
    def is_warm(self, is_warm: bool) -> None:
        """Until then, its first dispatch counts as compiling."""
        self._is_warm = is_warm
        (self._timer.stop if is_warm else self._timer.start)()

    def load(self) -> None:
        if self.is_loaded:
            return
        with self._loading:
            if self.is_loaded:
                return
            device, shared = self._connection.device, self._build()
            self.width, self.workers = self.program.kernel.width, self._count_workers(self.program)
            self.pace = Pace(device, self.workers, forks=self.program.forks)
            self.shared, self.is_warm = shared, shared.is_warm or device.info.kind != "cpu"
            tables = self.program.state_table + self.program.constants
            with self._connection.turn():
                self.tables = device.allocate(len(tables))
                weakref.finalize(self, self.tables.free).atexit = False
                device.write(self.tables, 0, memoryview(tables))
            self.constants, self.is_loaded = [self.tables], True

    def _build(self) -> SharedPipeline:
        device, kernel = self._connection.device, self.program.kernel
        try:
            if (shared := self._pipelines.get(kernel)) is None:
                with self._timer:
                    shared = self._pipelines[kernel] = SharedPipeline(device.build(kernel))
            return shared
        except BuildFailure as failure:
            # Submissions may have been made already. They fit any width, if the captured values are still the same.
            if (narrower := next(self._narrower, None)) is None or not self.is_current():
                if smaller := [each for each in device.info.subgroup_sizes if each < kernel.width]:
                    failure.add_note(f"An Executor with subgroup_size={max(smaller)} may succeed.")
                raise
        self.program = narrower
        return self._build()
