"""The arrays of one run: copies of NumPy arguments on the device, and the way back from an address."""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Memory, Patch
from vkasync.executor import dtypes
from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray, bytes_of, check_shape, is_foreign
from vkasync.executor.interop.dlpack import Borrowed
from vkasync.frontend.types import ArrayType, dtype_of
from vkasync.lang.errors import DeviceError

_PATCH_BYTES = 16384  # this much travels with the first dispatch rather than on its own
_OVERLAP_EFFORT = 1_000_000  # the exact answer can take exponential time


@dataclass
class _Copy:
    name: str
    array: NDArray[Any]
    memory: Memory
    dtype: np.dtype[Any]  # in the device's byte order and alignment
    written: bool
    remote: Borrowed | None  # in another API's device memory; `array` is then a copy of it

    def staged(self) -> NDArray[Any]:
        return np.ascontiguousarray(self.array, self.dtype)

    def differs_from(self, result: NDArray[Any]) -> bool:
        return _differ(result, self.staged())

    @property
    def footprint(self) -> NDArray[Any]:
        """Only its addresses may be used."""
        return self.remote.footprint() if self.remote else self.array


def _differ(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """By their bits, without the padding of structures."""
    if a.dtype.names:
        return any(_differ(a[name], b[name]) for name in a.dtype.names)
    return bytes_of(np.ascontiguousarray(a)) != bytes_of(np.ascontiguousarray(b))


def bytes_on_device(value: Any) -> int:
    """0 for what is no array."""
    if isinstance(value, np.ndarray | DeviceArray):
        return value.size * (dtypes.on_device(value.dtype) if value.dtype.names else value.dtype).itemsize
    return Borrowed(value).nbytes if is_foreign(value) else 0


def _identity(array: NDArray[Any]) -> tuple[object, ...]:
    """Equal for arrays that name the same elements in the same order."""
    order = array.size if array.flags.c_contiguous else (array.shape, array.strides)
    return array.__array_interface__["data"][0], array.dtype, order


class Transfers:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._device = connection, connection.device
        self._copies: dict[tuple[object, ...], _Copy] = {}
        self._resident: list[DeviceArray] = []
        self._fetched: dict[tuple[object, ...], NDArray[Any]] = {}
        self.heap: Sequence[Memory] = ()  # where a result from `va.alloc` may lie

    def place_of(self, name: str, array: Any, kind: ArrayType, written: bool) -> tuple[int, tuple[int, ...]]:
        """The array's address on the device, and its shape."""
        remote = None
        if type(array) is not np.ndarray and not isinstance(array, DeviceArray):
            array, remote = self._as_numpy(name, array)
        if array.dtype != dtype_of(kind.element) or array.ndim != kind.rank:
            dtypes.check_argument(name, array, kind)
        if isinstance(array, DeviceArray):
            if array._storage.connection is not self._connection:
                raise ValueError(f"{name} belongs to another executor; copy it with ex.array(a.numpy())")
            self._resident.append(array)
            return array._storage.memory.address + array._offset, array.shape
        check_shape(array.shape)
        key = _identity(array)
        copy = self._copies.get(key)
        if copy is None:
            dtype = dtypes.on_device(array.dtype)
            nbytes = array.size * dtype.itemsize
            memory = self._device.allocate(nbytes + -nbytes % 4)
            copy = self._copies[key] = _Copy(name, array, memory, dtype, written, remote)
        # Nobody can tell which of an array's names a write went through, so a read-only one prevails.
        elif written and not (copy.written and array.flags.writeable):
            copy.name, copy.array, copy.written = name, array, True
        return copy.memory.address, array.shape

    def _as_numpy(self, name: str, array: Any) -> tuple[NDArray[Any], Borrowed | None]:
        if is_foreign(array):
            borrowed = Borrowed(array)
            if borrowed.is_on_host:
                return borrowed.on_host(), None
            if borrowed.identity not in self._fetched:
                self._fetched[borrowed.identity] = borrowed.on_host()
            return self._fetched[borrowed.identity], borrowed
        if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
            remedy = (
                "; convert it with np.array(values, dtype)" if isinstance(array, list | tuple | range) else ""
            )
            raise TypeError(
                f"{name} must be a NumPy array or a device array, or support DLPack, not {type(array).__name__}{remedy}"
            )
        return np.asarray(array), None

    def upload(self) -> list[Patch]:
        """Copies the large arrays in, and gives the small ones as patches."""
        self._refuse_overlaps()
        patches, room = [], _PATCH_BYTES
        for copy in self._copies.values():
            data = bytes_of(copy.staged())
            if 0 < data.nbytes <= room:
                patches.append(Patch(copy.memory, 0, bytes(data) + bytes(-data.nbytes % 4)))
                room -= data.nbytes
            elif data.nbytes:
                self._device.write(copy.memory, 0, data)
        return patches

    def _refuse_overlaps(self) -> None:
        copies = list(self._copies.values())
        if not any(copy.written for copy in copies):
            return
        # A map may have thousands, so only those whose bounds meet are compared.
        bounds = [bounds_of(copy.footprint) for copy in copies]
        starts, ends = np.array(bounds, np.uint64).T
        for copy, (start, end) in zip(copies, bounds, strict=True):
            if not copy.written:
                continue
            if copy.array.flags.writeable and _overlaps_itself(copy.footprint):
                raise ValueError(f"the elements of {copy.name} overlap, and the task writes it; pass a copy")
            for other in (copies[index] for index in np.flatnonzero((starts < end) & (start < ends))):
                if other is not copy and may_overlap(copy.footprint, other.footprint):
                    raise ValueError(
                        f"{copy.name}, which the task writes, overlaps {other.name}; "
                        "pass the whole array and slice it in the task, or use views of one ex.array(...)"
                    )

    def download(self) -> None:
        """Reads everything before it changes anything, so that an error leaves the arguments as they were."""
        targets: list[Any] = []
        results, elsewhere = [], []
        for copy in self._copies.values():
            if copy.written and copy.array.size:
                result = np.empty(copy.array.shape, copy.dtype)
                self._device.read(copy.memory, 0, bytes_of(result))
                if copy.array.flags.writeable:
                    targets.append(copy.array)
                    results.append(result)
                    elsewhere += [(copy.remote, result)] if copy.remote and copy.differs_from(result) else []
                elif copy.differs_from(result):
                    raise ValueError(f"the task wrote to {copy.name}, which is read-only; pass a copy")
        for remote, result in elsewhere:
            remote.assign(result)
        # One call into C, so that Ctrl-C cannot come between two arrays.
        deque(map(operator.setitem, targets, repeat(...), results), maxlen=0)

    def array_at(self, address: int, shape: tuple[int, ...], kind: ArrayType) -> Any:
        """An array that a task gave as its result: a view of an argument, or a copy of what it allocated."""
        element, dtype, size = kind.element, dtype_of(kind.element), math.prod(shape)
        sources: list[tuple[int, Any]] = [(copy.memory.address, copy.array) for copy in self._copies.values()]
        sources += [(array._storage.memory.address + array._offset, array) for array in self._resident]
        for start, array in sources:
            components = array.shape[-1:] if dtypes.holds_components(array, element) else ()
            if components or dtypes.holds(array.dtype, element):
                whole, step = (*shape, *components), dtypes.on_device(array.dtype).itemsize
                if 0 <= (first := (address - start) // step) <= array.size - math.prod(whole):
                    return array if whole == array.shape else _part_of(array, first, whole)
        result = np.empty(shape, dtype)
        for memory in self.heap if size else ():
            if 0 <= address - memory.address <= memory.nbytes - result.nbytes:
                self._device.read(memory, address - memory.address, bytes_of(result))
                return result
        if size:
            raise DeviceError("the task's result lies outside its arguments; run it with checks=True")
        return result

    def written(self) -> list[tuple[str, NDArray[Any]]]:
        """The addresses that `download` may change, with their arrays' names."""
        copies = self._copies.values()
        return [(copy.name, copy.footprint) for copy in copies if copy.written and copy.array.flags.writeable]

    def memories(self) -> list[Memory]:
        """Wherever an array of this run may lie."""
        arguments = [copy.memory for copy in self._copies.values()]
        return [*arguments, *(array._storage.memory for array in self._resident), *self.heap]

    def close(self) -> None:
        for copy in self._copies.values():
            copy.memory.free()


def _part_of(array: Any, first: int, shape: tuple[int, ...]) -> Any:
    """Goes down by rows where it can, because flattening a strided array would copy it."""
    size = math.prod(shape)
    while size and array.ndim > 1:
        row = array.size // len(array)
        if first % row == 0 and size % row == 0:
            return array[first // row : (first + size) // row].reshape(shape)
        if first % row + size > row:
            break
        array, first = array[first // row], first % row
    return array.reshape(-1)[first : first + size].reshape(shape)


def bounds_of(array: NDArray[Any]) -> tuple[int, int]:
    """The address of its lowest byte, and that past its highest."""
    start = array.__array_interface__["data"][0]
    reaches = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    lowest, highest = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
    return (start + lowest, start + highest + array.itemsize) if array.size else (start, start)


def may_overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: NDArray[Any]) -> bool:
    reach = array.itemsize
    for stride, length in sorted(
        (abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1
    ):
        if stride < reach:
            return array.size > 0
        reach += stride * (length - 1)
    return False
