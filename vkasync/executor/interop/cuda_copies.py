"""Copies of CUDA arrays that lie on the executor's GPU but not in its memory. They never pass through the host."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import CudaDevice, Memory


class CudaCopy:
    """Of one argument. What it allocates joins `memories`, which the caller frees."""

    before: Memory | None = None  # what was copied in, if the task may write it

    def __init__(self, device: CudaDevice, nbytes: int, memories: list[Memory]) -> None:
        self._device, self._cuda, self._memories = device, device.require_cuda(), memories
        self.memory = self._allocate(nbytes + -nbytes % 4)

    def _allocate(self, nbytes: int) -> Memory:
        self._memories.append(self._device.allocate(nbytes, shareable=True))
        return self._memories[-1]

    def fill(self, array: NDArray[Any], *, is_written: bool) -> None:
        if is_written:
            self.before = self._allocate(self.memory.nbytes)
        self._cuda.gather(array, *self._addresses())

    def _addresses(self) -> list[int]:
        return [self._device.cuda_address(each) for each in (self.before, self.memory) if each is not None]

    def has_changed(self, array: NDArray[Any]) -> bool:
        (before, after), mark = self._addresses(), np.zeros(4, np.uint8)
        self._device.write(word := self._allocate(4), 0, mark.data)
        self._cuda.mark_changes(array, before, after, self._device.cuda_address(word))
        self._device.read(word, 0, mark.data)
        return bool(mark.any())

    def copy_back(self, array: NDArray[Any]) -> None:
        self._cuda.scatter_changes(array, *self._addresses())
