"""The arrays of one run: copies of NumPy arguments on the device, and the way back from an address."""

from __future__ import annotations

import math
import operator
from collections import deque
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync._errors import DeviceError
from vkasync.compiler.frontend.types import ArrayType
from vkasync.compiler.ir import Type
from vkasync.device.interface import Memory, Patch
from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray, bytes_of, check_shape

_PATCH_BYTES = 16384  # this much travels with the first dispatch rather than on its own
_OVERLAP_EFFORT = 1_000_000  # the exact answer can take exponential time
_DTYPES: dict[Type, np.dtype[Any]] = {kind: np.dtype(kind.value) for kind in Type}


@dataclass
class _Copy:
    name: str
    array: NDArray[Any]
    memory: Memory
    dtype: np.dtype[Any]  # in the device's byte order
    written: bool

    def staged(self) -> NDArray[Any]:
        return np.ascontiguousarray(self.array, self.dtype)


def _identity(array: NDArray[Any]) -> tuple[object, ...]:
    """Equal for arrays that name the same elements in the same order."""
    order = array.size if array.flags.c_contiguous else (array.shape, array.strides)
    return array.__array_interface__["data"][0], array.dtype, order


class Transfers:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._device = connection, connection.device
        self._copies: dict[tuple[object, ...], _Copy] = {}
        self._resident: list[DeviceArray] = []

    def address_of(self, name: str, array: Any, kind: ArrayType, written: bool) -> int:
        if type(array) is not np.ndarray and not isinstance(array, DeviceArray):
            if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
                raise TypeError(f"{name} must be a NumPy array or a device array, not {type(array).__name__}")
            array = np.asarray(array)
        dtype = _DTYPES[kind.element]
        if array.dtype != dtype and array.dtype != dtype.newbyteorder():
            remedy = (
                "make it with dtype={}" if isinstance(array, DeviceArray) else "convert it with .astype({})"
            )
            raise TypeError(
                f"{name} must be an array of {dtype} ({kind}), not of {array.dtype.name}; "
                + remedy.format(f"np.{dtype.type.__name__}")
            )
        if array.ndim != kind.rank:
            raise TypeError(f"{name} must have {kind.rank} dimension(s) ({kind}), not shape {array.shape}")
        if isinstance(array, DeviceArray):
            if array._storage.connection is not self._connection:
                raise ValueError(f"{name} belongs to another executor; copy it with ex.array(a.numpy())")
            self._resident.append(array)
            return array._storage.memory.address + array._offset
        check_shape(array.shape)
        key = _identity(array)
        copy = self._copies.get(key)
        if copy is None:
            memory = self._device.allocate(array.nbytes + -array.nbytes % 4)
            copy = self._copies[key] = _Copy(name, array, memory, dtype, written)
        # Nobody can tell which of an array's names a write went through, so a read-only one prevails.
        elif written and not (copy.written and array.flags.writeable):
            copy.name, copy.array, copy.written = name, array, True
        return copy.memory.address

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
        for copy in self._copies.values():
            if not copy.written:
                continue
            if copy.array.flags.writeable and _overlaps_itself(copy.array):
                raise ValueError(f"the elements of {copy.name} overlap, and the task writes it; pass a copy")
            for other in self._copies.values():
                if other is not copy and _may_overlap(copy.array, other.array):
                    raise ValueError(
                        f"{copy.name}, which the task writes, overlaps {other.name}; "
                        "pass the whole array and slice it in the task, or use views of one ex.array(...)"
                    )

    def download(self) -> None:
        """Reads everything before it changes anything, so that an error leaves the arguments as they were."""
        targets: list[Any] = []
        results = []
        for copy in self._copies.values():
            if copy.written and copy.array.size:
                result = np.empty(copy.array.shape, copy.dtype)
                self._device.read(copy.memory, 0, bytes_of(result))
                if copy.array.flags.writeable:
                    targets.append(copy.array)
                    results.append(result)
                elif bytes_of(result) != bytes_of(copy.staged()):
                    raise ValueError(f"the task wrote to {copy.name}, which is read-only; pass a copy")
        # One call into C, so that Ctrl-C cannot come between two arrays.
        deque(map(operator.setitem, targets, repeat(...), results), maxlen=0)

    def array_at(self, address: int, shape: tuple[int, ...], kind: ArrayType) -> Any:
        """The view of an argument that a task gave as its result."""
        dtype, size = _DTYPES[kind.element], math.prod(shape)
        sources: list[tuple[int, Any]] = [(copy.memory.address, copy.array) for copy in self._copies.values()]
        sources += [(array._storage.memory.address + array._offset, array) for array in self._resident]
        for start, array in sources:
            first = (address - start) // dtype.itemsize
            if array.dtype.name == dtype.name and 0 <= first <= array.size - size:
                return array if shape == array.shape else _part_of(array, first, shape)
        if size:
            raise DeviceError("the task's result lies outside its arguments; run it with checks=True")
        return np.empty(shape, dtype)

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


def _may_overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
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
