"""An array that lies in several pieces on the host, and goes to a device without being joined first."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK_BYTES = 1 << 20  # converted at a time, so that they are still in the cache when they are copied


@dataclass(frozen=True, eq=False)
class Chunks:
    """It has one dimension, and is read-only."""

    dtype: np.dtype[Any]
    size: int
    pieces: Callable[[], Iterable[NDArray[Any]]]  # their bytes, in order, are its own

    ndim = 1

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def placed(self) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """The bytes of each piece, with their offset."""
        offset = 0
        for piece in self.pieces():
            yield offset, np.ascontiguousarray(piece).reshape(-1).view(np.uint8)
            offset += piece.nbytes

    def joined(self) -> NDArray[Any]:
        whole = np.empty(self.nbytes, np.uint8)
        for offset, piece in self.placed():
            whole[offset : offset + len(piece)] = piece
        whole.flags.writeable = False
        return whole.view(self.dtype)


def in_one_piece(array: NDArray[Any]) -> Chunks:
    return Chunks(array.dtype, len(array), lambda: [array])


def blocks_of(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    rows = _BLOCK_BYTES // array.itemsize // math.prod(array.shape[1:])
    return (array[start : start + rows] for start in range(0, len(array), rows))
