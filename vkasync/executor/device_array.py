"""Arrays that stay on the device."""

from __future__ import annotations

import importlib
import math
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vkasync.device.cuda.context import Addresses, Cuda, address_of
from vkasync.device.interface import CudaDevice
from vkasync.executor.connection import Connection
from vkasync.executor.dtypes import converted, refuse_masks
from vkasync.executor.dtypes import element_dtype as element_dtype
from vkasync.executor.interop import arrow, dlpack
from vkasync.executor.interop.sharing import lend
from vkasync.frontend.memory.arrays import MAX_RANK
from vkasync.frontend.type_system.hints import is_struct

MOST_ELEMENTS = (1 << 31) - 1


def check_shape(shape: Sequence[int]) -> None:
    if not 1 <= len(shape) <= MAX_RANK or min(shape) < 0:
        raise ValueError(f"an array has 1 to {MAX_RANK} dimensions, none negative, not shape {tuple(shape)}")
    if math.prod(max(length, 1) for length in shape) > MOST_ELEMENTS:
        raise OverflowError(f"an array can have {MOST_ELEMENTS} elements at most, not shape {tuple(shape)}")


def bytes_of(array: NDArray[Any]) -> memoryview:
    """For an array in C order."""
    return array.reshape(-1).view(np.uint8).data


def _is_integer(index: Any) -> bool:
    if isinstance(index, np.ndarray | np.generic):
        return index.ndim == 0 and index.dtype.kind in "iu"
    return hasattr(index, "__index__") and not isinstance(index, bool)


class Storage:
    """Device memory that is freed with the last array that views it."""

    cuda: Cuda | None = None  # if it is shared with that, whose work a submission must then wait for
    _lent: NDArray[np.uint8] | None = None

    def __init__(self, connection: Connection, nbytes: int) -> None:
        self.connection = connection
        with connection.turn():
            self.memory = connection.device.allocate(nbytes, shareable=True)
        weakref.finalize(self, self.memory.free).atexit = False

    def read(self, offset: int, into: NDArray[Any]) -> None:
        with self.connection.turn():
            self.connection.device.read(self.memory, offset, bytes_of(into))

    def write(self, offset: int, values: NDArray[Any]) -> None:
        with self.connection.turn():
            self.connection.device.write(self.memory, offset, bytes_of(values))

    def clear(self) -> None:
        with self.connection.turn():
            self.connection.device.clear(self.memory)

    def share(self) -> NDArray[np.uint8]:
        """Its bytes in place, or their `Addresses` in CUDA. They keep it alive."""
        with self.connection.turn():
            device, shared = self.connection.device, self.connection.shared
            if self._lent is None:
                if (data := device.share(self.memory)) is None:
                    raise BufferError(
                        f"{device.info.name} cannot share its memory, as only CPU drivers and NVIDIA's for Linux "
                        "can; for a copy, use torch.from_numpy(a.numpy())"
                    )
                self._lent = data
                self.cuda = cast(CudaDevice, device).require_cuda() if isinstance(data, Addresses) else None
                shared.add(data, self, self.cuda)
                shared.settle()
        return lend(self._lent, self)

    def gather(self, offset: int, source: dlpack.Borrowed) -> bool:
        """Copies an array on the GPU, unless it is not there or may overlap this. Says whether it did."""
        with self.connection.turn():
            found = self.connection.shared.find(source.footprint()) if source.cuda else None
            if source.cuda is None or not source.nbytes or (found and found[0] is self):
                return False
            address = cast(CudaDevice, self.connection.device).cuda_address(self.memory)
            source.cuda.gather(source.footprint(), address + offset)
        return True


def _on_the_host(name: str) -> Any:
    """An augmented assignment. Without it, `a += b` would rebind `a` to a NumPy array, and change nothing."""

    def update(array: DeviceArray, other: object) -> DeviceArray:
        array[...] = getattr(operator, name)(array.numpy(), other)
        return array

    return update


class DeviceArray:
    """An array in a device's memory, from `Executor.array` or `Executor.zeros`. Tasks use it without copies."""

    __module__ = "vkasync"

    def __init__(self, storage: Storage, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._storage, self._offset, self._shape, self._dtype = storage, offset, shape, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        copy = np.empty(self._shape, self._dtype)
        self._storage.read(self._offset, copy)
        return copy

    def torch(self) -> Any:
        """A PyTorch tensor that shares its memory, and keeps that alive. It raises `BufferError` rather than copy."""
        data, cuda = self._shared(), self._storage.cuda
        shared = dlpack.Export(
            data, is_copy=False, device=(dlpack.CUDA, cuda.ordinal) if cuda else dlpack.HOST
        )
        return importlib.import_module("torch").from_dlpack(shared)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """For CuPy and Numba, which keep the array alive. It names no stream, as no work of ours is on one."""
        try:
            if not isinstance(device := self._storage.connection.device, CudaDevice):
                raise BufferError("only an NVIDIA GPU can share its memory with CUDA")
            device.require_cuda()
            data = self._shared()
        except BufferError as error:
            raise AttributeError(str(error)) from None
        return {
            **data.__array_interface__,
            "data": (address_of(data) if data.size else 0, False),
            "stream": None,
        }

    def _shared(self) -> NDArray[Any]:
        data = self._storage.share()[self._offset : self._offset + self.nbytes]
        return data.view(self._dtype).reshape(self._shape)

    def reshape(self, *shape: Any) -> DeviceArray:
        """A view with the same elements."""
        wanted = np.broadcast_to(False, self._shape).reshape(*shape).shape
        check_shape(wanted)
        return self._view(0, wanted)

    def _view(self, first: int, shape: tuple[int, ...]) -> DeviceArray:
        return DeviceArray(self._storage, self._offset + first * self._dtype.itemsize, shape, self._dtype)

    def _select(self, key: Any) -> DeviceArray:
        indices = list(key) if isinstance(key, tuple) else [key]
        if indices and indices[-1] is ...:
            indices.pop()
        if len(indices) > self.ndim:
            raise IndexError(f"{len(indices)} indices for an array of {self.ndim} dimensions")
        while indices and isinstance(indices[-1], slice) and indices[-1] == slice(None):
            indices.pop()
        view = self
        for axis, index in enumerate(indices):
            rows, rest = range(view._shape[0]), view._shape[1:]
            if isinstance(index, slice) and axis == len(indices) - 1 and rows[index].step == 1:
                view = view._view(rows[index].start * math.prod(rest), (len(rows[index]), *rest))
            elif not _is_integer(index):
                raise IndexError("a device array takes integers, and last a slice with no step; use .numpy()")
            elif -len(rows) <= operator.index(index) < len(rows):
                view = view._view(rows[index] * math.prod(rest), rest)
            else:
                raise IndexError(f"index {index} is out of bounds for axis {axis} with size {len(rows)}")
        return view

    def __getitem__(self, key: Any, /) -> Any:
        """A view, or one element."""
        view = self._select(key)
        return view if view.ndim else view._read_only()[()]

    def _read_only(self) -> NDArray[Any]:
        """NumPy's structured elements are views, so a write to a field of one would change only this copy."""
        copy = self.numpy()
        copy.flags.writeable = False
        return copy

    def __setitem__(self, key: Any, value: ArrayLike, /) -> None:
        view = self._select(key)
        if is_foreign(value):
            source = borrow(self._storage.connection, value)
            if (source.shape, source.dtype) == (view.shape, view.dtype) and self._storage.gather(
                view._offset, source
            ):
                return
            value = source.on_host()
        value = converted(value, view.dtype)
        if value.shape == view.shape:
            staged = np.ascontiguousarray(value)
        else:
            staged = np.empty(view.shape, view.dtype)
            staged[...] = value
        self._storage.write(view._offset, staged)

    if TYPE_CHECKING:  # in a task it has all that a `va.Array` has

        def __getattr__(self, name: str) -> Any: ...

    def __len__(self) -> int:
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read_only()) if self.ndim == 1 else (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a device array cannot come to the host without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Exports a copy in host memory."""
        if copy is False or tuple(dl_device or dlpack.HOST) != dlpack.HOST:
            raise BufferError("a device array can be exported only as a copy in host memory")
        return dlpack.Export(self.numpy(), is_copy=True).__dlpack__(stream=stream, max_version=max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Where `__dlpack__` puts its copy."""
        return dlpack.HOST

    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        """Exports a copy in host memory."""
        return self._to_arrow().__arrow_c_array__(requested_schema)

    def _to_arrow(self) -> Any:
        return arrow.exported(self.numpy())

    def __eq__(self, other: object) -> Any:
        """By element, on the host. Python's default would make `a == 0` quietly false."""
        return self.numpy() == other

    def __ne__(self, other: object) -> Any:
        return self.numpy() != other

    __iadd__, __isub__, __imul__, __itruediv__, __ifloordiv__, __imod__, __ipow__ = map(
        _on_the_host, ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow")
    )
    __iand__, __ior__, __ixor__, __ilshift__, __irshift__, __imatmul__ = map(
        _on_the_host, ("iand", "ior", "ixor", "ilshift", "irshift", "imatmul")
    )

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __copy__(self) -> DeviceArray:
        twin = new_array(self._storage.connection, self._shape, self._dtype)
        twin[...] = self.numpy()
        return twin

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a device array cannot be pickled; pickle its .numpy() copy")

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self._shape}, dtype={self._dtype})"


def new_array(connection: Connection, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """Its contents are undefined."""
    check_shape(shape)
    return DeviceArray(Storage(connection, math.prod(shape) * dtype.itemsize), 0, shape, dtype)


def is_foreign(value: object) -> bool:
    """Whether it is another library's array, to be borrowed."""
    if isinstance(value, np.ndarray | np.generic | DeviceArray | type):
        return False
    is_exporter = hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    return isinstance(value, dlpack.Borrowed) or (is_exporter and not arrow.is_arrow(value))


def borrow(connection: Connection, value: object) -> dlpack.Borrowed:
    if isinstance(value, dlpack.Borrowed):
        return value
    open_cuda = getattr(connection.device, "require_cuda", None)
    return dlpack.Borrowed(value, open_cuda and dlpack.cuda_of(value, open_cuda))


def array_from(connection: Connection, values: Any, dtype: Any) -> DeviceArray:
    """A copy of anything that NumPy makes an array of, of a list of NamedTuples, or of a DLPack object."""
    if is_foreign(values):
        foreign = borrow(connection, values)
        if foreign.cuda and (dtype is None or element_dtype(dtype) == foreign.dtype):
            array = new_array(connection, foreign.shape, element_dtype(foreign.dtype))
            array._storage.gather(0, foreign)
            return array
        values = foreign.on_host()
    elif dtype is None and isinstance(values, list) and values and is_struct(type(values[0])):
        dtype = type(values[0])
    refuse_masks(values)
    source = np.asarray(values) if dtype is None else converted(values, element_dtype(dtype))
    array = new_array(connection, source.shape, element_dtype(source.dtype))
    array[...] = source
    return array
