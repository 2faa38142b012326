"""The simulator as a `Device`."""

import operator
import os
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import cast

from vkasync.device.interface import DeviceInfo, Memory, Patch, Pipeline, Region, SliceLimits, read_each
from vkasync.device.simulator import cache, dispatch, matrices, schedule
from vkasync.device.simulator.memory import Allocation, Heap
from vkasync.device.simulator.program import Program
from vkasync.ir.nodes import MAX_PARAMETERS, Kernel
from vkasync.lang.errors import DeviceError
from vkasync.link.kernels import AnyKernel
from vkasync.link.traits import Traits

INFO = DeviceInfo(
    name="simulator",
    vendor="vkasync",
    kind="simulator",
    subgroup_sizes=(4, 8, 16, 32, 64, 128),
    default_subgroup_size=32,
    driver="vkasync simulator",
    driver_version="1",
)
_TRAITS = Traits(
    compute_units=2,
    shared_bytes=1 << 16,
    memory_bytes=1 << 30,
    clock_rate=None,
    loop_cap=None,
    float_atomic_add=frozenset({32, 64}),
    wide_atomics=True,
    fused_fma=frozenset({32, 64}),
    exact_division=frozenset({32, 64}),
)
_LARGEST_TRANSFER = 1 << 16


class _Pipeline:
    def __init__(self, programs: dict[Pipeline, Program], width: int) -> None:
        self._programs, self.width = programs, width

    def free(self) -> None:
        self._programs.pop(self, None)


class Simulator:
    """With a `seed`, lanes and workgroups interleave adversarially but repeatably: see `schedule`."""

    def __init__(self, width: int, seed: int | None = None) -> None:
        if width not in INFO.subgroup_sizes:
            sizes = ", ".join(map(str, INFO.subgroup_sizes))
            raise DeviceError(f"the simulator has no subgroup size {width}; it offers {sizes}")
        self.info = INFO
        self.traits = replace(_TRAITS, matrix_units=matrices.UNITS.get(width))
        self.width, self.slice_limits = width, SliceLimits()
        self._seed = None if seed is None else operator.index(seed)
        self._random = Random(self._seed)
        # Addresses draw on a stream of their own, so that one more allocation does not change a schedule.
        self._heap = Heap(_TRAITS.memory_bytes, None if seed is None else Random(f"addresses {seed}"))
        self._programs: dict[Pipeline, Program] = {}
        self._process = os.getpid()
        self._closed = False

    def allocate(self, nbytes: int, *, shareable: bool = False) -> Memory:
        self._check_usable()
        return self._heap.allocate(operator.index(nbytes))

    def write(self, memory: Memory, offset: int, data: memoryview) -> None:
        self._own(memory).write(offset, data.tobytes())

    def read(self, memory: Memory, offset: int, into: memoryview) -> None:
        data = self._own(memory).read(offset, into.nbytes)
        if data:
            into.cast("B")[:] = data

    gather = read_each

    def clear(self, memory: Memory) -> None:
        self._own(memory).clear()

    def share(self, memory: Memory) -> None:
        """It has to see every write, to know which bytes are defined."""

    def build(self, kernel: AnyKernel) -> Pipeline:
        self._check_usable()
        if kernel.width not in INFO.subgroup_sizes:
            raise DeviceError(f"the kernel is for width {kernel.width}, which the simulator lacks")
        assert isinstance(kernel, Kernel), "its traits name no target"
        program = cache.program_for(kernel, pause_anywhere=self._seed is not None)
        needed = sum(buffer.length * buffer.element.bits // 8 for buffer in program.shared_buffers)
        if needed > _TRAITS.shared_bytes:
            raise DeviceError(
                f"the kernel needs {needed} bytes of shared memory; the limit is {_TRAITS.shared_bytes}"
            )
        pipeline = _Pipeline(self._programs, kernel.width)
        self._programs[pipeline] = program
        return pipeline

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
        self._check_usable()
        if pipeline not in self._programs:
            raise DeviceError("the pipeline was freed, or belongs to another device")
        words = [operator.index(word) for word in parameters]
        if len(words) > MAX_PARAMETERS or any(word >> 32 for word in words):
            raise DeviceError(
                f"parameters must be at most {MAX_PARAMETERS} unsigned 32-bit words, not {words}"
            )
        transfers = [fetch, *(Region(memory, offset, len(data)) for memory, offset, data in patches)]
        if any((region.offset | region.nbytes) % 4 for region in (*clear, *transfers)):
            raise DeviceError("the offsets and sizes that go with a dispatch must be multiples of four")
        if any(region.nbytes > _LARGEST_TRANSFER for region in transfers):
            raise DeviceError(f"a patch or fetch may be at most {_LARGEST_TRANSFER} bytes")

        for memory, offset, nbytes in clear:
            if (offset, nbytes) == (0, memory.nbytes):
                self.clear(memory)
            else:
                self._own(memory).write(offset, bytes(nbytes))
        for memory, offset, data in patches:
            self._own(memory).write(offset, data)
        plan = schedule.plan(workgroups, self._seed, self._random)
        dispatch.run(self._programs[pipeline], cast(_Pipeline, pipeline).width, self._heap, words, plan)
        return self._own(fetch.memory).read(fetch.offset, fetch.nbytes)

    def close(self) -> None:
        self._closed = True
        self._heap.release_all()
        self._programs.clear()

    def _check_usable(self) -> None:
        if self._closed:
            raise DeviceError("the simulator is closed")
        if os.getpid() != self._process:
            raise DeviceError("a device cannot be used after a fork; open a new one in the child process")

    def _own(self, memory: Memory) -> Allocation:
        self._check_usable()
        if not (isinstance(memory, Allocation) and self._heap.holds(memory)):
            raise DeviceError("the memory was freed, or belongs to another device")
        return memory
