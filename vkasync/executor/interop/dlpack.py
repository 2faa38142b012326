"""Other libraries' arrays, through DLPack.

One in host memory becomes a NumPy view of that memory. One that CUDA has on the executor's GPU is known by its
addresses. Any other is copied to the host by its own library, and assigned to if it has changed.

The capsule is read here, and not by `np.from_dlpack`, which hides the flags and refuses other devices' memory.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.device.cuda.context import Addresses, Cuda
from vkasync.lang.scalars import NAMED_TYPES

HOST = (1, 0)  # a DLPack device: its type and its number
CUDA = 2
_HOST_MEMORY = (1, 3, 11)  # the CPU's, and that which CUDA and ROCm pin
_BFLOAT = 4
_KINDS = {0: "int", 1: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _IS_COPIED = 1, 2
# Before DLPack 1.0 an export had no flags. These libraries have no read-only arrays, so theirs need none.
_ALWAYS_WRITABLE = {"torch", "cupy"}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Borrowed:
    """What a DLPack object exports. The capsule is never consumed, so its end gives the memory back."""

    #: Why it must not be written, as the end of a sentence. It is None if it may be.
    protection: str | None = None

    def __init__(self, owner: Any, cuda: Cuda | None = None) -> None:
        """With `cuda`, the array is on that GPU, and this waits for the work that its library has been given."""
        if "torch" in _packages_of(owner) and getattr(owner, "is_neg", bool)():
            raise BufferError("PyTorch would export this tensor with the wrong sign; pass its .resolve_neg()")
        order = {"stream": cuda.stream} if cuda else {}
        producer = owner if hasattr(owner, "__dlpack__") else _ByInterface(owner, cuda)
        try:
            self._capsule = producer.__dlpack__(max_version=(1, 0), **order)
        except TypeError:  # a producer from before DLPack 1.0
            self._capsule = producer.__dlpack__(**order)
        # The owner is set second so that it goes last: PyTorch's capsules free memory with the GIL held.
        self.owner, self.cuda = owner, cuda
        if cuda:
            cuda.wait(cuda.stream)
        tensor, versioned = _contents(self._capsule)
        if isinstance(producer, _ByInterface):
            self.protection = "is read-only" if producer.is_read_only else None
        elif versioned is None:
            if _ALWAYS_WRITABLE.isdisjoint(_packages_of(owner)):
                self.protection = "counts as read-only, as its library does not say that it may be written"
        elif versioned.flags & _READ_ONLY:
            self.protection = "is read-only"
        elif versioned.flags & _IS_COPIED:
            self.protection = "its library exports only as a copy"
        self.device, self.dtype = tuple(tensor.device), _dtype(tensor)
        self.address = (tensor.data or 0) + tensor.byte_offset
        self.shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
        in_order = [math.prod(self.shape[axis + 1 :]) for axis in range(tensor.ndim)]
        steps = tensor.strides[: tensor.ndim] if tensor.strides else in_order
        # CuPy divides a negative stride as if it were unsigned, and wrapping undoes that.
        self.strides = tuple(ctypes.c_int64(step * self.dtype.itemsize).value for step in steps)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_on_host(self) -> bool:
        return self.device[0] in _HOST_MEMORY

    @property
    def identity(self) -> tuple[object, ...]:
        return self.device, self.address, self.dtype, self.shape, self.strides

    def footprint(self) -> NDArray[Any]:
        return self._view().view(Addresses) if self.nbytes else self.on_host()

    @property
    def __array_interface__(self) -> dict[str, Any]:
        data = (self.address, self.protection is not None)
        return {
            "version": 3,
            "data": data,
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": self.strides,
        }

    def _view(self) -> NDArray[Any]:
        return np.asarray(self).view(self.dtype)  # the interface has no name for bfloat16

    def on_host(self) -> NDArray[Any]:
        """A view if it is in host memory, and otherwise a copy."""
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        if self.is_on_host:
            return self._view()
        copy = Borrowed(_host_copy(self.owner))
        if not copy.is_on_host:
            raise _no_host_copy(self.owner)
        copy.protection = self.protection
        return copy._view()

    def assign(self, values: NDArray[Any]) -> None:
        """For one that is not in host memory."""
        owner = self.owner
        if hasattr(owner, "__array_namespace__"):
            library = owner.__array_namespace__()
        else:
            packages = map(sys.modules.get, _packages_of(owner))
            library = next((package for package in packages if hasattr(package, "asarray")), np)
        if values.dtype.name == "bfloat16":
            owner[...] = library.from_dlpack(Export(values, is_copy=False))
        else:
            owner[...] = library.asarray(values)


class _ByInterface:
    """A producer for an array that has only `__cuda_array_interface__`, such as Numba's."""

    def __init__(self, owner: Any, cuda: Cuda | None) -> None:
        described = owner.__cuda_array_interface__
        if described.get("mask") is not None:
            raise TypeError(f"a task cannot use a masked {type(owner).__name__}")
        if cuda:  # Numba names no stream for the default one
            cuda.wait(described.get("stream"))
        address, self.is_read_only = described["data"]
        layout = {name: described.get(name) for name in ("shape", "strides", "typestr")}
        self.__array_interface__ = {"version": 3, "data": (address, False), **layout}

    def __dlpack__(self, **options: object) -> object:
        return Export(np.asarray(self), is_copy=False, device=(CUDA, 0)).__dlpack__()


def cuda_of(owner: Any, open_cuda: Callable[[], Cuda]) -> Cuda | None:
    """If the array lies on that GPU. It opens CUDA only for an array of CUDA's."""
    with suppress(BufferError):
        if not hasattr(owner, "__dlpack__"):
            return cuda if (cuda := open_cuda()).holds(owner.__cuda_array_interface__["data"][0]) else None
        kind, number = owner.__dlpack_device__() if hasattr(owner, "__dlpack_device__") else HOST
        if kind == CUDA and (cuda := open_cuda()).ordinal == number:
            return cuda
    return None


def _packages_of(owner: object) -> list[str]:
    return [cls.__module__.partition(".")[0] for cls in type(owner).__mro__]


def protection_of(array: NDArray[Any]) -> str:
    """Why a read-only array is so, as the end of a sentence."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return (base.protection if isinstance(base, Borrowed) else None) or "is read-only"


class Export:
    """A NumPy array for a consumer. NumPy itself exports no bfloat16, and marks only its own copies as such."""

    def __init__(self, array: NDArray[Any], *, is_copy: bool, device: tuple[int, int] = HOST) -> None:
        if array.dtype.names:
            raise BufferError("DLPack has no structured types; take a field of .numpy()")
        self._array, self._is_copy, self._device = array, is_copy, device

    def __dlpack__(self, *, stream: Any = None, max_version: Any = None, **others: object) -> object:
        if stream is not None and self._device == HOST:
            raise ValueError("host memory has no streams, so `stream` must be None")
        is_bfloat = self._array.dtype.name == "bfloat16"
        array = self._array.view(np.uint16) if is_bfloat else self._array
        knows_versions = max_version is not None and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        capsule = array.__dlpack__(max_version=max_version) if knows_versions else array.__dlpack__()
        tensor, versioned = _contents(capsule)
        tensor.device[:] = self._device
        if is_bfloat:
            tensor.kind = _BFLOAT
        if versioned and self._is_copy:
            versioned.flags |= _IS_COPIED
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def _contents(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    """They last as long as the capsule. One from before DLPack 1.0 has only the tensor."""
    if (name := _name_of(capsule)) != b"dltensor_versioned":
        return _Tensor.from_address(_pointer_in(capsule, b"dltensor")), None
    versioned = _Versioned.from_address(_pointer_in(capsule, name))
    if versioned.version[0] != 1:
        raise BufferError(f"DLPack {versioned.version[0]} is not supported; pass a NumPy array")
    return versioned.tensor, versioned


def _dtype(tensor: _Tensor) -> np.dtype[Any]:
    kind = _KINDS.get(tensor.kind, f"DLPack's type {tensor.kind} of width ")
    name = f"{kind}{tensor.bits}".replace("bool8", "bool") + f"x{tensor.lanes}" * (tensor.lanes != 1)
    if name not in NAMED_TYPES:
        raise TypeError(f"a task cannot use an array of {name}; convert it, for example to float32")
    return NAMED_TYPES[name].dtype


class _OnHost:
    """Asks the owner for a copy in host memory, as DLPack 1.0 allows."""

    def __init__(self, owner: Any) -> None:
        self._capsule = owner.__dlpack__(max_version=(1, 0), dl_device=HOST)

    def __dlpack__(self, **options: object) -> object:
        return self._capsule


def _host_copy(owner: Any) -> Any:
    for method in ("cpu", "get", "copy_to_host"):  # PyTorch's, CuPy's and Numba's, in older versions too
        if hasattr(owner, method):
            return getattr(owner, method)()
    try:
        return _OnHost(owner)
    except (AttributeError, TypeError, BufferError) as error:
        raise _no_host_copy(owner) from error


def _no_host_copy(owner: object) -> TypeError:
    return TypeError(f"this {type(owner).__name__} cannot copy itself to the host; pass a NumPy array")
