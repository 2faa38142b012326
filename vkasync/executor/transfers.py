"""The arrays of one run: copies of NumPy arguments on the device, and the way back from an address."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.compiler.frontend.types import ArrayType
from vkasync.device.interface import Device, Memory, Patch
from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray, bytes_of, check_shape

_PATCH_BYTES = 16384  # this much travels with the first dispatch rather than on its own


@dataclass
class _Copy:
    name: str
    array: NDArray[Any]
    memory: Memory
    written: bool

    def staged(self) -> NDArray[Any]:
        return np.ascontiguousarray(self.array, self.array.dtype.newbyteorder("="))


def _identity(array: NDArray[Any]) -> tuple[object, ...]:
    """Equal for arrays that name the same elements in the same order."""
    order = array.size if array.flags.c_contiguous else (array.shape, array.strides)
    return array.__array_interface__["data"][0], array.dtype, order


class Transfers:
    def __init__(self, connection: Connection, device: Device) -> None:
        self._connection, self._device = connection, device
        self._copies: dict[tuple[object, ...], _Copy] = {}
        self._resident: list[DeviceArray] = []

    def address_of(self, name: str, array: Any, kind: ArrayType, written: bool) -> int:
        if not isinstance(array, np.ndarray | DeviceArray) or isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} must be a NumPy array or a device array, not {type(array).__name__}")
        if array.dtype.name != kind.element.value:
            raise TypeError(
                f"{name} must be an array of {kind.element.value} ({kind}), not of {array.dtype.name}; "
                f"convert it with .astype(np.{kind.element.value})"
            )
        if array.ndim != kind.rank:
            raise TypeError(f"{name} must have {kind.rank} dimension(s) ({kind}), not shape {array.shape}")
        if isinstance(array, DeviceArray):
            if array._storage.connection is not self._connection:
                raise ValueError(f"{name} belongs to another executor; copy it with ex.array(a.numpy())")
            self._resident.append(array)
            return array._storage.memory.address + array._offset
        check_shape(array.shape)
        array = np.asarray(array)
        if (key := _identity(array)) not in self._copies:
            self._copies[key] = _Copy(
                name, array, self._device.allocate(array.nbytes + -array.nbytes % 4), written
            )
        copy = self._copies[key]
        if written and not copy.written:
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
                if other is not copy and np.shares_memory(copy.array, other.array):
                    raise ValueError(
                        f"{copy.name}, which the task writes, overlaps {other.name}; "
                        "pass the whole array and slice it in the task, or use views of one ex.array(...)"
                    )

    def download(self) -> None:
        """Reads everything before it changes anything, so that an error leaves the arguments as they were."""
        changed = []
        for copy in self._copies.values():
            if copy.written and copy.array.size:
                result = np.empty(copy.array.shape, copy.array.dtype.newbyteorder("="))
                self._device.read(copy.memory, 0, bytes_of(result))
                if copy.array.flags.writeable:
                    changed.append((copy.array, result))
                elif bytes_of(result) != bytes_of(copy.staged()):
                    raise ValueError(f"the task wrote to {copy.name}, which is read-only; pass a copy")
        for array, result in changed:
            array[...] = result

    def array_at(self, address: int, shape: tuple[int, ...], kind: ArrayType) -> Any:
        """The view of an argument that a task gave as its result."""
        dtype, size = np.dtype(kind.element.value), math.prod(shape)
        sources: list[tuple[int, Any]] = [(copy.memory.address, copy.array) for copy in self._copies.values()]
        sources += [(array._storage.memory.address + array._offset, array) for array in self._resident]
        for start, array in sources:
            first = (address - start) // dtype.itemsize
            if array.dtype.name == dtype.name and 0 <= first <= array.size - size:
                return array if shape == array.shape else _part_of(array, first, shape)
        return np.empty(shape, dtype)  # only an empty view can lie outside them all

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


def _overlaps_itself(array: NDArray[Any]) -> bool:
    reach = array.itemsize
    for stride, length in sorted(
        (abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1
    ):
        if stride < reach:
            return array.size > 0
        reach += stride * (length - 1)
    return False
