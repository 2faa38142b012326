"""`ex.torch_memory()`: a pool of PyTorch's caching allocator, whose segments are the executor's memory.

Invariants:
- PyTorch calls `_allocate` and `_free` with its allocator locked. Any thread may be waiting for that lock, even one
  that the garbage collector has interrupted while it held ours. So they wait for no lock of an open device.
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

from vkasync.device.cuda.context import address_of
from vkasync.device.interface import CudaDevice
from vkasync.executor.connection import Connection
from vkasync.executor.interop.sharing import Segment
from vkasync.lang.errors import DeviceError

_SIZE_DEVICE_STREAM = (ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, *_SIZE_DEVICE_STREAM)
_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *_SIZE_DEVICE_STREAM)

_lock = threading.RLock()
_in_use: list[Any] = []
_retired: list[Any] = []


class _Segments:
    def __init__(self, connection: Connection) -> None:
        self._connection = weakref.ref(connection)
        self._by_address: dict[int, Segment] = {}

    def _allocate(self, nbytes: int, *_: object) -> int | None:
        """For None, PyTorch frees what it can, and then raises its own error."""
        if (connection := self._connection()) is None:
            return None
        try:
            device: Any = connection.device
            segment = Segment(*device.allocate_shared(nbytes))
        except (MemoryError, DeviceError):
            return None
        self._by_address[address := address_of(segment.data)] = segment
        connection.shared.add(segment.data, segment)
        return address

    def _free(self, address: int, *_: object) -> None:
        self._by_address.pop(address).memory.free()

    def allocator(self, torch: Any) -> Any:
        callbacks = _Allocate(self._allocate), _Free(self._free)
        made = torch._C._cuda_customAllocator(
            *(ctypes.cast(each, ctypes.c_void_p).value for each in callbacks)
        )
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((callbacks, made)))
        return made


class TorchPool:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._pools = connection, list[Any]()  # none or one
        connection.users.add(self)
        weakref.finalize(self, _retire, self._pools).atexit = False

    @contextmanager
    def use(self) -> Iterator[None]:
        device = self._connection.device
        if not isinstance(device, CudaDevice):
            raise BufferError("PyTorch can allocate only from the memory of an NVIDIA GPU")
        ordinal, torch = device.require_cuda().ordinal, importlib.import_module("torch")
        with _lock:
            if not self._pools:
                with torch.cuda.device(ordinal):
                    self._pools.append(torch.cuda.MemPool(_Segments(self._connection).allocator(torch)))
            use = threading.get_ident(), self._pools[0]
            is_nested = use in _in_use
            _in_use.append(use)
        try:
            if is_nested:
                yield
            else:
                with torch.cuda.use_mem_pool(use[1], ordinal):
                    yield
        finally:
            with _lock:
                _in_use.remove(use)
                del use
                _retire([])

    def _shut_down(self) -> None:
        _retire(self._pools)

    def _join(self) -> None:
        """It has no thread."""


def _retire(pools: list[Any]) -> None:
    """Destroying a pool frees those of its segments that hold no tensor."""
    with _lock:
        _retired.extend(pools)
        pools.clear()
        if not _in_use:
            _retired.clear()
