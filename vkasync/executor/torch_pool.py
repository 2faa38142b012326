"""`ex.torch_memory()`: a pool of PyTorch's caching allocator, whose segments are the executor's memory.

Invariants:
- PyTorch calls `_free` with its allocator locked. Any thread may be waiting for that lock, even one that the garbage
  collector has interrupted while it held ours. So neither it nor `_allocate` waits for a lock of an open device.
- A thread may also wait for that lock with the GIL held. So PyTorch is told to unlock it around `_allocate`.
- A pool serves one thread at a time, as PyTorch demands.
- PyTorch may call them until the process ends, so they are never destroyed.
- PyTorch aborts if a pool is destroyed while a thread allocates from any. So a retired one waits until none does.
"""

from __future__ import annotations

import ctypes
import importlib
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cffi  # type: ignore[import-untyped]

from vkasync.device.cuda.context import address_of
from vkasync.device.interface import CudaDevice
from vkasync.executor.connection import Connection
from vkasync.executor.interop.sharing import Segment
from vkasync.lang.errors import DeviceError

_ffi = (
    cffi.FFI()
)  # if one of its callbacks is interrupted it gives NULL, where one of ctypes would give rubbish
_lock = threading.RLock()
_in_use: dict[tuple[TorchPools, int], Any] = {}  # by thread
_retired: list[Any] = []


class _Segments:
    def __init__(self, connection: Connection) -> None:
        self._connection = weakref.ref(connection)
        self._by_address: dict[int, Segment] = {}

    def _allocate(self, nbytes: int, ordinal: int, stream: int) -> int:
        """For 0, PyTorch raises its own error."""
        if (connection := self._connection()) is None:
            return 0
        try:
            device: Any = connection.device
            segment = Segment(*device.allocate_shared(nbytes))
        except (MemoryError, DeviceError):
            return 0
        self._by_address[address := address_of(segment.data)] = segment
        connection.shared.add(segment.data, segment, device.require_cuda())
        return address

    def _free(self, address: int, nbytes: int, ordinal: int, stream: int) -> None:
        self._by_address.pop(address).memory.free()

    def allocator(self, torch: Any) -> Any:
        callbacks = (
            _ffi.callback("uintptr_t(size_t, int, uintptr_t)", self._allocate),
            _ffi.callback("void(uintptr_t, size_t, int, uintptr_t)", self._free),
        )
        made = torch._C._cuda_customAllocator(*(int(_ffi.cast("uintptr_t", each)) for each in callbacks))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((callbacks, made)))
        return made


def _unlock_while_allocating(torch: Any) -> None:
    """Setting one of PyTorch's options resets some others, so those that were set last are given again."""
    settings = torch.cuda.memory._snapshot()["allocator_settings"]
    if not settings["release_lock_on_cudamalloc"]:
        options = filter(None, (settings["PYTORCH_CUDA_ALLOC_CONF"], "release_lock_on_cudamalloc:True"))
        apply = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
        (apply or torch.cuda.memory._set_allocator_settings)(",".join(options))


class TorchPools:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._idle = connection, list[Any]()
        connection.users.add(self)
        weakref.finalize(self, _retire, self._idle).atexit = False

    @contextmanager
    def use(self) -> Iterator[None]:
        with self._connection.turn():
            if not isinstance(device := self._connection.device, CudaDevice):
                raise BufferError("PyTorch can allocate only from the memory of an NVIDIA GPU")
            ordinal = device.require_cuda().ordinal
            device.allocate(0).free()  # so that it takes back the memory that has been freed
        if (self, thread := threading.get_ident()) in _in_use:
            yield
            return
        torch = importlib.import_module("torch")
        with _lock:
            if not self._idle:
                with torch.cuda.device(ordinal):
                    torch.cuda.init()
                    _unlock_while_allocating(torch)
                    self._idle.append(torch.cuda.MemPool(_Segments(self._connection).allocator(torch)))
            _in_use[self, thread] = self._idle.pop()
        try:
            with torch.cuda.use_mem_pool(_in_use[self, thread], ordinal):
                yield
        finally:
            with _lock:
                self._idle.append(_in_use.pop((self, thread)))
                _retire(self._idle if self._connection.closed else [])

    def _shut_down(self) -> None:
        _retire(self._idle)

    def _join(self) -> None:
        """It has no thread."""


def _retire(pools: list[Any]) -> None:
    """Destroying a pool frees those of its segments that hold no tensor."""
    with _lock:
        _retired.extend(pools)
        pools.clear()
        if not _in_use:
            _retired.clear()
