"""Host memory behind the `Device` interface, so that arguments and device arrays work as on any device.

An address is a block's number above an offset in it. A block lasts as long as anything refers to it.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import read_each
from vkasync.device.simulator.scalars import FROM_BITS, TO_BITS
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import ArrayType, Element, Record
from vkasync.ir.nodes import Type

_MOST_BYTES = (1 << 32) - 1
_numbers = itertools.count(1)
_blocks: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()


@dataclass
class Usage:
    nbytes: int = 0

    def add(self, nbytes: int) -> None:
        self.nbytes += nbytes


class Block:
    def __init__(self, nbytes: int, usage: Usage) -> None:
        if nbytes > _MOST_BYTES:
            raise MemoryError(f'an array on device="python" holds less than 4 GiB, not {nbytes} bytes')
        self.number, self.nbytes = next(_numbers), nbytes
        self.address = self.number << 32
        self._data: memoryview | None = np.zeros(nbytes, np.uint8).data
        _blocks[self.number] = self
        usage.add(nbytes)
        self._uncount = weakref.finalize(self, usage.add, -nbytes)

    @property
    def data(self) -> memoryview:
        if self._data is None:
            raise ValueError("this array has been given to va.free")
        return self._data

    def discard(self) -> None:
        self._data = None
        self._uncount()

    def free(self) -> None:
        """Leaves it to the collector: a traceback's frames may still show the arrays."""


def blocks() -> list[Any]:
    return list(_blocks.values())


class HostMemory:
    """As much of a `Device` as transfers and device arrays use."""

    def allocate(self, nbytes: int, *, shareable: bool = False) -> Block:
        return Block(nbytes, Usage())

    def write(self, memory: Block, offset: int, data: memoryview) -> None:
        memory.data[offset : offset + data.nbytes] = data

    def read(self, memory: Block, offset: int, into: memoryview) -> None:
        into[:] = memory.data[offset : offset + into.nbytes]

    gather = read_each

    def clear(self, memory: Block) -> None:
        np.frombuffer(memory.data, np.uint8)[:] = 0

    def share(self, memory: Block) -> NDArray[np.uint8]:
        return np.frombuffer(memory.data, np.uint8)

    def close(self) -> None:
        pass


def bytes_at(low: int, high: int) -> memoryview:
    return _blocks[high].data[low:]


def load(kind: Type, low: int, high: int, index: int) -> Any:
    start = low + index * (size := kind.bits // 8)
    return FROM_BITS[kind](int.from_bytes(_blocks[high].data[start : start + size], "little"))


def store(kind: Type, low: int, high: int, index: int, value: Any) -> None:
    start = low + index * (size := kind.bits // 8)
    _blocks[high].data[start : start + size] = TO_BITS[kind](value).to_bytes(size, "little")


def _loaded(element: Element, item: Any) -> Any:
    if not isinstance(element, Record):
        return item
    items = tuple(map(_loaded, element.items, item))
    return Maybe(*items) if element.cls is Maybe else items


class Array:
    """What a task's array is. In a debugger it shows, and is indexed and assigned, as NumPy's."""

    def __init__(
        self,
        kind: ArrayType,
        low: int,
        high: int,
        shape: tuple[int, ...],
        start: int = 0,
        strides: tuple[int, ...] = (),
    ) -> None:
        self.kind, self.low, self.high, self.shape, self.start = kind, low, high, shape, start
        self.strides = (*strides, *(math.prod(shape[axis + 1 :]) for axis in range(len(strides), len(shape))))
        self.block = _blocks.get(high)  # None for the empty array that va.select may give

    def parts(self, gaps: int) -> list[int]:
        """Those of a reference whose type has so many axes with gaps."""
        if gaps:
            return [self.low, self.high, *self.shape, self.start, *self.strides[:gaps]]
        return [(self.low + self.start * self.kind.element.bits // 8) & _MOST_BYTES, self.high, *self.shape]

    def numpy(self) -> NDArray[Any]:
        data, dtype = self.block.data if self.block else b"", self.kind.element.dtype
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, data, self.low + self.start * dtype.itemsize, strides)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        found = self.numpy()[key]
        if isinstance(found, np.generic):
            return _loaded(self.kind.element, found.item())
        if not isinstance(key, int):
            return found
        kind = ArrayType(self.kind.element, found.ndim, max(self.kind.gaps - 1, 0))
        start = self.start + key % len(self) * self.strides[0]
        return Array(kind, self.low, self.high, found.shape, start, self.strides[1:])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.numpy()[key] = value

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        try:
            return repr(self.numpy())
        except ValueError:
            return f"<freed {self.kind}>"
