"""What the executor needs of a device. Vulkan and the simulator both provide it.

Invariants:
- One thread at a time uses a device, except that any thread may `build` at any time, and where a
  method says so.
- Every method but `Stream.launch` returns only when the device has finished its work, also when it raises
  (`KeyboardInterrupt` included). So memory can be freed at any time, unless a launched dispatch may use it.
- Whatever one call wrote is visible to every later one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from vkasync.device.cuda.context import Cuda
from vkasync.lang.errors import DeviceError
from vkasync.link.kernels import AnyKernel
from vkasync.link.traits import Traits

DEFAULT_SLICE = 0.5  # seconds


class MissingFeature(DeviceError):
    """A kernel needs something that Vulkan leaves optional."""

    @property
    def reason(self) -> str:
        """The message, without its list of what is on offer."""
        return str(self).partition(". It offers")[0]


class BuildFailure(DeviceError):
    """The driver's compiler gave up on a kernel. It may do better at a narrower width."""


@dataclass(frozen=True)
class DeviceInfo:
    """A device that tasks can run on, as `vkasync.devices()` lists it."""

    name: str
    vendor: str
    kind: Literal["discrete", "integrated", "virtual", "cpu", "simulator", "other"]
    subgroup_sizes: tuple[int, ...]
    default_subgroup_size: int
    driver: str
    driver_version: str


class SliceLimits(NamedTuple):
    """For one dispatch, in seconds."""

    default: float = DEFAULT_SLICE
    longest: float = math.inf

    def choose(self, asked: float | Literal["auto"] | None) -> float | None:
        """None asks for no limit, and gets it only where there is no watchdog."""
        seconds = self.default if asked == "auto" else min(asked or math.inf, self.longest)
        return None if seconds == math.inf else seconds


class Memory(Protocol):
    """Device-local memory with undefined contents, aligned to 16 bytes or more."""

    @property
    def address(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def free(self) -> None:
        """Does nothing the second time, after the device has closed, or in a forked child."""


class Pipeline(Protocol):
    def free(self) -> None:
        """As `Memory.free`."""


class Region(NamedTuple):
    memory: Memory
    offset: int
    nbytes: int


class Patch(NamedTuple):
    """A small write that travels with a dispatch."""

    memory: Memory
    offset: int
    data: bytes


class Device(Protocol):
    @property
    def info(self) -> DeviceInfo: ...

    @property
    def traits(self) -> Traits: ...

    @property
    def width(self) -> int:
        """That of its kernels, unless the driver cannot compile one of them so."""

    @property
    def slice_limits(self) -> SliceLimits: ...

    def allocate(self, nbytes: int, *, shareable: bool = False) -> Memory:
        """Raises `MemoryError` when the device has no room. Zero bytes are allowed.

        Only `shareable` memory can be given to another library. Small copies to and from it may be slower.
        """

    def write(self, memory: Memory, offset: int, data: memoryview) -> None:
        """Copies contiguous bytes of any length to any offset."""

    def read(self, memory: Memory, offset: int, into: memoryview) -> None: ...

    def gather(self, regions: Sequence[Region]) -> list[bytes]:
        """Reads many small regions in few trips to the device."""

    def clear(self, memory: Memory) -> None:
        """Zeroes all of it."""

    def share(self, memory: Memory) -> NDArray[np.uint8] | None:
        """Its bytes in place if they are the host's own memory, their `Addresses` if CUDA can map them, or None.

        They last as long as the array does, also after `close`. The caller does not free them until then.
        From now on, copying or reusing them first waits for all of CUDA's work.
        """

    def build(self, kernel: AnyKernel) -> Pipeline:
        """At any of the device's widths. It may raise `MissingFeature` or `BuildFailure`."""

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
        """Zeroes `clear`, applies `patches`, runs the kernel and returns `fetch`, in one trip to the device.

        Offsets and sizes are multiples of four; patches and `fetch` are at most 64 KiB each.
        """

    def close(self) -> None:
        """Frees all that is not shared. Later calls, and calls in a forked child, raise `DeviceError`."""


@runtime_checkable
class CudaDevice(Device, Protocol):
    """A device whose memory CUDA may be able to use."""

    def require_cuda(self) -> Cuda:
        """Raises `BufferError` with the reason if it cannot. Any thread may call it at any time."""

    def cuda_address(self, memory: Memory) -> int:
        """Of shareable memory, for work that ends before the device's next call."""

    def allocate_shared(self, nbytes: int) -> tuple[Memory, NDArray[np.uint8]]:
        """As `allocate` and `share`, but any thread may call it at any time, and it waits for no other."""


def read_each(device: Device, regions: Sequence[Region]) -> list[bytes]:
    """`gather` for a device that is quick to read."""
    found = [bytearray(region.nbytes) for region in regions]
    for region, into in zip(regions, found, strict=True):
        device.read(region.memory, region.offset, memoryview(into))
    return list(map(bytes, found))


class Window(NamedTuple):
    """Memory that the host reads and writes in place. The view dangles once it is freed or the device closed."""

    memory: Memory
    view: memoryview


class Stream(Protocol):
    """It runs one dispatch at a time. Those of different streams may overlap."""

    def launch(
        self,
        pipeline: Pipeline,
        workgroups: int,
        parameters: list[int],
        clear: Sequence[Region],
        hurry: Callable[[], None],
        is_timed: bool = False,
    ) -> None:
        """As `Device.dispatch`, but returns at once. A call that cannot go on beside it calls `hurry`, and waits."""

    def has_ended(self) -> bool:
        """Whether what was launched last has."""

    def finish(self) -> None:
        """Hurries it, and waits for it."""

    def seconds(self) -> float | None:
        """How long it took, once it has ended. None unless it `is_timed`, and the queue can tell."""


@runtime_checkable
class MappingDevice(Device, Protocol):
    """A device that shares memory with the host, and can work while the host does something else."""

    @property
    def streams(self) -> Sequence[Stream]: ...

    @property
    def is_coherent(self) -> bool:
        """Whether a running dispatch and the host see each other's writes. If so, copies do not wait for it."""

    def map(self, nbytes: int, *, on_device: bool) -> Window | None:
        """Zeroed memory. On the device, it is slow for the host to read; None if there is none to be had."""

    def finish(self) -> None:
        """Finishes all its streams."""
