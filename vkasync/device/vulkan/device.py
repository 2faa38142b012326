"""The `Device` that joins this package's parts, and guards their lifetime.

Invariants:
- The driver is only reached in the process that loaded it, before the teardown, and under the device's lock.
  Compiling and `allocate_shared` go without the lock, and put the teardown off instead.
- `free` only joins a queue, so a finalizer may call it anywhere. The next call on the device empties that
  queue, except for pipelines, which wait until no stream is busy.
- Closing leaves the buffers that are shared, and the logical device that they need. The last loan's end destroys it.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, wraps
from os import getpid
from typing import Concatenate, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from vkasync.device.coherence import echoes
from vkasync.device.cuda.context import Addresses, Cuda, open_cuda
from vkasync.device.interface import Memory, Patch, Pipeline, Region, Stream, Window
from vkasync.device.occupancy import workers_at_once
from vkasync.device.vulkan import api
from vkasync.device.vulkan.allocator import Allocator, Place
from vkasync.device.vulkan.api import CData, ffi
from vkasync.device.vulkan.buffers import Buffers, RawBuffer
from vkasync.device.vulkan.float_probe import FloatFindings, probe_floats
from vkasync.device.vulkan.logical import LogicalDevice
from vkasync.device.vulkan.physical import PhysicalDevice
from vkasync.device.vulkan.queue import Queue
from vkasync.device.vulkan.self_test import Findings, self_test
from vkasync.device.vulkan.staging import Staging
from vkasync.device.watchdogs import slice_limits
from vkasync.ir.nodes import MAX_PARAMETERS, Type
from vkasync.lang.errors import DeviceError
from vkasync.link.kernels import AnyKernel
from vkasync.shaders.tuning import GPU
from vkasync.spirv_gen import Feature

_MAX_INLINE_BYTES = 64 << 10

_findings: dict[tuple[PhysicalDevice, int], Findings] = {}
_float_findings: dict[tuple[PhysicalDevice, int], FloatFindings] = {}
_coherent: dict[PhysicalDevice, bool] = {}
_workers: dict[PhysicalDevice, int] = {}  # that run at once


class _Resource:
    def __init__(self, freed: deque[_Resource]) -> None:
        self.freed = freed
        self.is_live = True
        self.is_reclaimed = False

    def free(self) -> None:
        if self.is_live:
            self.is_live = False
            self.freed.append(self)


class _Memory(_Resource):
    def __init__(self, freed: deque[_Resource], place: Place, nbytes: int) -> None:
        super().__init__(freed)
        self.place = place
        self.address = place.buffer.address + place.offset
        self.nbytes = nbytes
        self.has_own_buffer = False  # which the allocator does not know
        self.cuda: Cuda | None = None  # if it has been shared with that


class _Pipeline(_Resource):
    def __init__(self, freed: deque[_Resource], handle: CData) -> None:
        super().__init__(freed)
        self.handle = handle


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Method = Callable[Concatenate["VulkanDevice", _Arguments], _Result]


def _guarded(method: _Method[_Arguments, _Result]) -> _Method[_Arguments, _Result]:
    # Not a context manager: an interrupt just after one is entered would leave the lock held.
    @wraps(method)
    def call(self: VulkanDevice, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if self._process != getpid():
            api.refuse_if_forked()
        with self._lock:
            if self._is_closed or self._is_busy:
                self._require_open()
                raise DeviceError(
                    "a finalizer or signal handler used the device in the middle of another call"
                )
            try:
                self._is_busy = True
                self._queue.settle()
                if self._freed:
                    self._reclaim()
                return method(self, *args, **kwargs)
            finally:
                self._is_busy = False
                if self._is_closed:
                    self._tear_down_if_unused()

    return call


def _hurry(streams: list[Queue]) -> None:
    for queue in streams:
        queue.ask_to_hurry()


def _finish(streams: list[Queue]) -> None:
    _hurry(streams)
    for queue in streams:
        queue.settle()


class _Stream:
    def __init__(self, device: VulkanDevice, queue: Queue) -> None:
        self.launch, self.has_ended = partial(device._launch, queue), partial(device._has_ended, queue)
        self.finish, self.seconds = partial(device._finish, queue), partial(device._seconds, queue)


class VulkanDevice:
    def __init__(self, physical: PhysicalDevice, width: int) -> None:
        self.info = physical.info
        self.width, self.slice_limits = width, slice_limits(physical.info, physical.card)
        self._lock, self._process = threading.RLock(), getpid()
        self._is_closed = False
        self._is_busy = False
        self._unlocked: set[object] = set()  # the calls that go without the lock
        self._freed: deque[_Resource] = deque()
        self._old_pipelines: list[CData] = []
        self.is_coherent = False
        self._loans: dict[object, RawBuffer] = {}
        self._teardown, self._last_teardown = ExitStack(), ExitStack()
        try:
            self._logical = LogicalDevice(physical)
            self._last_teardown.callback(self._logical.destroy)
            self._buffers = Buffers(self._logical)
            self._last_teardown.callback(self._buffers.destroy_all)
            self._queue = Queue(self._logical)
            self._teardown.callback(self._queue.destroy)
            self._has_copy_queue = self._logical.queue_count > 1
            self._streams: list[Queue] = []
            for index in range(self._has_copy_queue, self._logical.queue_count):
                self._streams.append(Queue(self._logical, index))
                self._teardown.callback(self._streams[-1].destroy)
            self._queue.on_delay = partial(_hurry, self._streams)
            self._allocator = Allocator(self._buffers)
            self._staging = Staging(self._buffers, self._queue)
            if (physical, width) not in _findings:
                _findings[physical, width] = self_test(self, physical.features)
            if (physical, width) not in _float_findings:
                kinds = [Type.F32, Type.F64] if Feature.FLOAT64 in physical.features else [Type.F32]
                _float_findings[physical, width] = probe_floats(self, kinds)
            if physical not in _coherent:
                # A CPU driver works in the host's own memory. One that caps loops cannot keep a dispatch up.
                is_capped = _findings[physical, width].loop_cap is not None
                _coherent[physical] = not is_capped and (self.info.kind == "cpu" or echoes(self))
            self.is_coherent = _coherent[physical]
            if physical.compute_units is None and physical not in _workers:
                _workers[physical] = workers_at_once(self)
        except BaseException:
            self.close()
            raise
        found = _findings[physical, width]
        self.traits = physical.traits(self._buffers.heap_bytes, found.clock_rate, found.loop_cap)
        self.traits = replace(self.traits, **_float_findings[physical, width]._asdict())
        if physical in _workers:
            self.traits = replace(self.traits, compute_units=-(-_workers[physical] // GPU.workers_per_unit))

    @_guarded
    def allocate(self, nbytes: int, *, shareable: bool = False) -> Memory:
        if nbytes < 0:
            raise ValueError(f"cannot allocate {nbytes} bytes")
        place = self._allocator.take(int(nbytes), shareable and self._buffers.can_export)
        return _Memory(self._freed, place, nbytes)

    @_guarded
    def map(self, nbytes: int, *, on_device: bool) -> Window | None:
        try:
            buffer = self._buffers.for_both(nbytes, on_device=on_device)
        except MemoryError:
            return None
        view = memoryview(ffi.buffer(buffer.mapped, nbytes))
        view[:] = bytes(nbytes)
        memory = _Memory(self._freed, Place(buffer, 0, None), nbytes)
        memory.has_own_buffer = True
        return Window(memory, view)

    @_guarded
    def write(self, memory: Memory, offset: int, data: memoryview) -> None:
        buffer, start = self._locate(memory, offset, data.nbytes)
        if not data.nbytes:
            return
        if (mapped := self._make_way(buffer, data.nbytes, reading=False)) is not None:
            ffi.memmove(mapped + start, data, data.nbytes)
        else:
            self._staging.upload(buffer, start, data.cast("B"))

    @_guarded
    def read(self, memory: Memory, offset: int, into: memoryview) -> None:
        buffer, start = self._locate(memory, offset, into.nbytes)
        if not into.nbytes:
            return
        if (mapped := self._make_way(buffer, into.nbytes, reading=True)) is not None:
            ffi.memmove(into, mapped + start, into.nbytes)
        else:
            self._staging.download(buffer, start, into.cast("B"))

    @_guarded
    def gather(self, regions: Sequence[Region]) -> list[bytes]:
        pieces = [(*self._locate(*region), region.nbytes) for region in regions]
        if pieces and not (self.is_coherent and self._has_copy_queue):
            _finish(self._streams)
        return self._staging.gather(pieces)

    def _make_way(self, buffer: RawBuffer, nbytes: int, *, reading: bool) -> CData | None:
        """Before a copy. It ends the dispatches that would hide it or hold it up, and gives `Buffers.in_place`."""
        mapped = self._buffers.in_place(buffer, nbytes, reading=reading)
        if not (self.is_coherent and (mapped is not None or self._has_copy_queue)):
            _finish(self._streams)
        return mapped

    @_guarded
    def clear(self, memory: Memory) -> None:
        buffer, start = self._locate(memory, 0, memory.nbytes)
        if (mapped := self._make_way(buffer, memory.nbytes, reading=False)) is not None:
            np.frombuffer(ffi.buffer(mapped + start, memory.nbytes), np.uint8).fill(0)
            return
        self._queue.begin()
        self._queue.zero(buffer, start, memory.nbytes + -memory.nbytes % 4)  # places are whole words
        self._queue.run()

    @_guarded
    def share(self, memory: Memory) -> NDArray[np.uint8] | None:
        buffer, start = self._locate(memory, 0, memory.nbytes)
        if self._logical.physical.cuda_uuid is not None:
            return self._lend_to_cuda(cast(_Memory, memory))
        if self.info.kind != "cpu" or (mapped := self._buffers.in_place(buffer, 0, reading=True)) is None:
            return None
        return self._lend(buffer, mapped + start, memory.nbytes)

    def require_cuda(self) -> Cuda:
        uuid = self._logical.physical.cuda_uuid
        cuda = open_cuda(uuid) if uuid else "that needs NVIDIA's driver for Linux"
        if isinstance(cuda, str):
            raise BufferError(f"{self.info.name} cannot share its memory with CUDA: {cuda}")
        return cuda

    @_guarded
    def cuda_address(self, memory: Memory) -> int:
        buffer, start = self._locate(memory, 0, 0)
        return self._buffers.in_cuda(buffer, self.require_cuda()) + start

    def allocate_shared(self, nbytes: int) -> tuple[Memory, NDArray[np.uint8]]:
        def allocate() -> tuple[Memory, NDArray[np.uint8]]:
            memory = _Memory(self._freed, Place(self._buffers.on_device(nbytes, True), 0, None), nbytes)
            memory.has_own_buffer = True
            try:
                return memory, self._lend_to_cuda(memory)
            except BaseException:
                memory.free()
                raise

        return self._without_lock(allocate)

    def _lend_to_cuda(self, memory: _Memory) -> NDArray[np.uint8]:
        (buffer, start, _), memory.cuda = memory.place, self.require_cuda()
        pointer = ffi.cast("char*", self._buffers.in_cuda(buffer, memory.cuda) + start)
        return self._lend(buffer, pointer, memory.nbytes).view(Addresses)

    def _lend(self, buffer: RawBuffer, pointer: CData, nbytes: int) -> NDArray[np.uint8]:
        data, loan = np.frombuffer(ffi.buffer(pointer, nbytes), np.uint8), object()
        self._loans[loan] = buffer
        weakref.finalize(data, self._end_loan, loan).atexit = False
        return data

    def _end_loan(self, loan: object) -> None:
        del self._loans[loan]
        if self._is_closed:
            self.close()

    def build(self, kernel: AnyKernel) -> Pipeline:
        if kernel.width not in self.info.subgroup_sizes:
            raise ValueError(f"the kernel has width {kernel.width}, which the device lacks")
        if kernel.width != self.width:
            api.refuse_if_forked()
            VulkanDevice(self._logical.physical, kernel.width).close()  # for its self-test at that width
        return self._without_lock(lambda: _Pipeline(self._freed, self._logical.create_pipeline(kernel)))

    def _without_lock(self, action: Callable[[], _Result]) -> _Result:
        """This and `close` each write before they read, so one sees the other."""
        api.refuse_if_forked()
        try:
            self._unlocked.add(action)
            self._require_open()
            return action()
        finally:
            self._unlocked.discard(action)
            if self._is_closed:
                self.close()

    @_guarded
    def dispatch(
        self,
        pipeline: Pipeline,
        workgroups: int,
        parameters: Sequence[int],
        *,
        clear: Sequence[Region] = (),
        patches: Sequence[Patch] = (),
        fetch: Region,
    ) -> bytes:
        _finish(self._streams)
        self._record(self._queue, pipeline, workgroups, parameters, clear, patches)
        return self._staging.run_and_fetch(*self._locate_words(*fetch, _MAX_INLINE_BYTES), fetch.nbytes)

    @property
    def streams(self) -> Sequence[Stream]:
        """They are made anew, as the device would otherwise be in a cycle with them."""
        return [cast(Stream, _Stream(self, queue)) for queue in self._streams]

    @_guarded
    def _launch(
        self,
        queue: Queue,
        pipeline: Pipeline,
        workgroups: int,
        parameters: list[int],
        clear: Sequence[Region],
        hurry: Callable[[], None],
        is_timed: bool = False,
    ) -> None:
        # Recording takes as long as a short dispatch, so the commands are kept. They name no buffer but `clear`'s.
        commands = (pipeline, is_timed, workgroups, parameters, clear)
        queue.settle()
        if commands != queue.recorded:
            self._record(queue, pipeline, workgroups, parameters, clear, (), is_timed)
            queue.end()
            queue.recorded = commands
        queue.submit(hurry)

    @_guarded
    def _has_ended(self, queue: Queue) -> bool:
        return queue.has_ended()

    @_guarded
    def _seconds(self, queue: Queue) -> float | None:
        return queue.dispatch_seconds()

    @_guarded
    def _finish(self, queue: Queue) -> None:
        queue.settle()

    @_guarded
    def finish(self) -> None:
        _finish(self._streams)

    def _record(
        self,
        queue: Queue,
        pipeline: Pipeline,
        workgroups: int,
        parameters: Sequence[int],
        clear: Sequence[Region],
        patches: Sequence[Patch],
        is_timed: bool = False,
    ) -> None:
        program = cast(_Pipeline, pipeline)
        self._check_live(program)
        if not 0 <= workgroups <= (most := self._logical.physical.max_workgroups):
            raise DeviceError(f"cannot run {workgroups:,} workgroups: {self.info.name} offers up to {most:,}")
        if len(parameters) > MAX_PARAMETERS:
            raise ValueError(f"a dispatch takes at most {MAX_PARAMETERS} parameters")
        queue.begin()
        for memory, offset, nbytes in clear:
            queue.zero(*self._locate_words(memory, offset, nbytes, nbytes), nbytes)
        for memory, offset, data in patches:
            queue.update(*self._locate_words(memory, offset, len(data), _MAX_INLINE_BYTES), data)
        queue.dispatch(program.handle, workgroups, parameters, is_timed)

    def close(self) -> None:
        if api.is_forked():
            return
        with self._lock:
            self._is_closed = True
            self._tear_down_if_unused()

    def _tear_down_if_unused(self) -> None:
        """Otherwise a call without the lock, or the call that a finalizer interrupted, does so as it ends."""
        if self._is_busy or self._unlocked:
            return
        try:
            self._is_busy = True  # a finalizer may end a loan meanwhile, or close the device again
            self._teardown.close()
            if self._loans:
                self._buffers.destroy_all(but=self._loans.copy().values())
            if not self._loans:
                self._last_teardown.close()
        finally:
            self._is_busy = False

    def _require_open(self) -> None:
        if self._is_closed:
            raise DeviceError(f"the device ({self.info.name}) has been closed")

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.close()

    def _reclaim(self) -> None:
        while self._freed:
            resource = self._freed.popleft()
            if resource.is_reclaimed:  # two threads freed it at once
                continue
            resource.is_reclaimed = True
            if isinstance(resource, _Memory) and resource.has_own_buffer:
                self._buffers.destroy(resource.place.buffer)
            elif isinstance(resource, _Memory):
                if resource.cuda is not None:  # a kernel may outlive the last tensor that it was given
                    resource.cuda.wait()
                self._allocator.give_back(resource.place)
            elif isinstance(resource, _Pipeline):
                self._old_pipelines.append(resource.handle)
        if self._old_pipelines and all(each.has_ended() for each in self._streams):
            while self._old_pipelines:
                self._logical.destroy_pipeline(self._old_pipelines.pop())

    def _check_live(self, resource: _Resource) -> None:
        if resource.freed is not self._freed:
            raise DeviceError("the memory or pipeline belongs to another device")
        if not resource.is_live:
            raise DeviceError("the memory or pipeline has been freed")

    def _locate(self, memory: Memory, offset: int, nbytes: int) -> tuple[RawBuffer, int]:
        own = cast(_Memory, memory)
        self._check_live(own)
        if not 0 <= offset <= offset + nbytes <= own.nbytes:
            raise ValueError(f"{nbytes} bytes at offset {offset} do not lie within {own.nbytes} bytes")
        if own.cuda is not None:
            own.cuda.wait()
        return own.place.buffer, own.place.offset + offset

    def _locate_words(self, memory: Memory, offset: int, nbytes: int, limit: int) -> tuple[RawBuffer, int]:
        if (offset | nbytes) % 4 or nbytes > limit:
            raise ValueError(f"{nbytes} bytes at offset {offset} are not whole words, or are over {limit}")
        return self._locate(memory, offset, nbytes)
