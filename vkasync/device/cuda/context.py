"""A GPU's primary CUDA context, which PyTorch, CuPy and JAX use too, reached through NVIDIA's `cuda-bindings`.

Invariants:
- Any thread may call any method. Each leaves the thread's current context as it was.
- A method returns only when the GPU has done its work, also when it raises. The host thus orders CUDA and Vulkan.
"""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.device.cuda import kernels
from vkasync.lang.errors import DeviceError


class Addresses(np.ndarray[Any, Any]):
    """The layout of an array that the host cannot read. Its elements must never be touched."""

    def __repr__(self) -> str:
        return f"<addresses of shape {self.shape}>"

    __str__ = __repr__


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


class Imported(NamedTuple):
    handle: Any
    address: int


def _call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status:
        kind = MemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        raise kind(f"CUDA failed in {function.__name__} ({status.name})")
    return results[0] if results else None


class Cuda:
    def __init__(self, api: Any, ordinal: int) -> None:
        self._api, self.ordinal = api, ordinal
        self._context = _call(api.cuDevicePrimaryCtxRetain, _call(api.cuDeviceGet, ordinal))
        self._kernels: dict[tuple[kernels.Action, int, int], Any] = {}
        with self._current():
            #: A library that exports an array makes this stream wait for its own.
            self.stream = int(_call(api.cuStreamCreate, api.CUstream_flags.CU_STREAM_NON_BLOCKING))

    @contextmanager
    def _current(self) -> Iterator[Any]:
        previous = _call(self._api.cuCtxGetCurrent)
        try:
            _call(self._api.cuCtxSetCurrent, self._context)
            yield self._api
        finally:
            self._api.cuCtxSetCurrent(previous)

    def wait(self, stream: int | None = None) -> None:
        """For the work that has been given to that stream, or to any."""
        with self._current() as api:
            _call(api.cuCtxSynchronize) if stream is None else _call(api.cuStreamSynchronize, stream)

    def holds(self, address: int) -> bool:
        """Whether that is in this GPU's own memory."""
        with self._current() as api:
            names = api.CUpointer_attribute
            status, ordinal = api.cuPointerGetAttribute(names.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
        return not status and ordinal == self.ordinal

    def import_memory(self, descriptor: int, nbytes: int) -> Imported:
        """Maps a whole Vulkan allocation. It takes over the file descriptor."""
        with self._current() as api:
            source, part = api.CUDA_EXTERNAL_MEMORY_HANDLE_DESC(), api.CUDA_EXTERNAL_MEMORY_BUFFER_DESC()
            source.type = api.CUexternalMemoryHandleType.CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD
            source.handle.fd, source.size, part.size = descriptor, nbytes, nbytes
            try:
                handle = _call(api.cuImportExternalMemory, source)
            except (DeviceError, MemoryError):
                os.close(descriptor)
                raise
            try:
                return Imported(handle, int(_call(api.cuExternalMemoryGetMappedBuffer, handle, part)))
            except BaseException:
                api.cuDestroyExternalMemory(handle)
                raise

    def release(self, imported: Imported) -> None:
        """It waits for whatever may still use the memory. A context that has failed has nothing to report here."""
        with self._current() as api:
            api.cuCtxSynchronize()
            api.cuMemFree(imported.address)
            api.cuDestroyExternalMemory(imported.handle)

    def gather(self, array: NDArray[Any], *targets: int) -> None:
        """Copies the elements in C order to each of those addresses."""
        source = address_of(array)
        with self._working() as api:
            if not array.flags.c_contiguous:
                source, targets = targets[0], targets[1:]
                self._launch("gather", array, address_of(array), array.strides, source, 0)
            for target in targets:
                _call(api.cuMemcpyDtoDAsync, target, source, array.nbytes, self.stream)

    def scatter_changes(self, array: NDArray[Any], before: int, after: int) -> None:
        """Gives the array those elements of `after` that differ from `before`'s."""
        array = array.reshape(-1) if array.flags.c_contiguous else array
        with self._working():
            self._launch("scatter", array, address_of(array), array.strides, after, before)

    def mark_changes(self, array: NDArray[Any], before: int, after: int, word: int) -> None:
        """Sets the word to 1 if `scatter_changes` would write anything."""
        with self._working():
            self._launch("mark", array, word, (0,) * array.ndim, after, before)

    @contextmanager
    def _working(self) -> Iterator[Any]:
        with self._current() as api:
            try:
                yield api
            finally:
                _call(api.cuStreamSynchronize, self.stream)

    def _launch(
        self,
        action: kernels.Action,
        array: NDArray[Any],
        strided: int,
        strides: tuple[int, ...],
        packed: int,
        before: int,
    ) -> None:
        api, key = self._api, (action, array.itemsize, array.ndim)
        if key not in self._kernels:
            module = _call(api.cuModuleLoadData, kernels.ptx(*key) + b"\0")
            self._kernels[key] = _call(api.cuModuleGetFunction, module, b"move")
        axes = [number for axis in zip(array.shape, strides, strict=True) for number in axis]
        values = np.array([strided, packed, before, array.size, *axes], np.int64)
        pointers = address_of(values) + values.itemsize * np.arange(len(values), dtype=np.int64)
        grid, block = (-(-array.size // kernels.THREADS), 1, 1), (kernels.THREADS, 1, 1)
        _call(api.cuLaunchKernel, self._kernels[key], *grid, *block, 0, self.stream, address_of(pointers), 0)


@cache
def has_bindings() -> bool:
    """It does not load them, which would take a while."""
    package = importlib.util.find_spec("cuda")  # it may be a script of the user's, which must not be run
    return bool(package and package.submodule_search_locations and importlib.util.find_spec("cuda.bindings"))


@cache
def open_cuda(uuid: bytes) -> Cuda | str:
    """For the GPU that Vulkan knows by that UUID. If CUDA cannot be had for it, it gives the reason."""
    if not has_bindings():
        return "NVIDIA's bindings are missing; install them with pip install 'vkasync[cuda]'"
    try:
        api = importlib.import_module("cuda.bindings.driver")
        _call(api.cuInit, 0)
        for ordinal in range(_call(api.cuDeviceGetCount)):
            if bytes(_call(api.cuDeviceGetUuid, _call(api.cuDeviceGet, ordinal)).bytes) == uuid:
                return Cuda(api, ordinal)
    except (ImportError, RuntimeError, DeviceError, MemoryError) as error:
        return f"CUDA did not start: {error}"
    return "CUDA does not list it; see whether CUDA_VISIBLE_DEVICES hides it"
