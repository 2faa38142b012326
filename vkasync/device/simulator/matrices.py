"""Matrix units with the shapes of real devices, and a layout that no code can guess.

A fragment's elements are dealt to the lanes at random. Any lane may be the one that accesses a word of a matrix.
"""

from functools import cache
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.device.simulator.faults import Fault
from vkasync.device.simulator.scalars import FROM_BITS, TO_BITS
from vkasync.device.simulator.shared import SharedBuffer, site_mark
from vkasync.ir.nodes import Type
from vkasync.ir.tiles import (
    ALIGNED_WORDS,
    FragmentAccess,
    FragmentLength,
    MatrixProduct,
    MatrixStmt,
    MatrixUnits,
    Placement,
)
from vkasync.lang.scalars import HALVES

#: By width. The other widths stand for devices that have none.
UNITS = {
    8: MatrixUnits(8, 8, 16, (Type.F16,)),  # Intel
    16: MatrixUnits(8, 16, 16, HALVES),  # Intel
    32: MatrixUnits(16, 16, 16, HALVES),  # NVIDIA and AMD
    64: MatrixUnits(16, 8, 8, HALVES),  # NVIDIA's smallest
}


@cache
def _dealt(units: MatrixUnits, width: int) -> list[list[tuple[int, int]]]:
    """For each lane, the row and the column of each of its components."""
    cells = [(row, column) for row in range(units.rows) for column in range(units.columns)]
    Random(f"{units} {width}").shuffle(cells)
    return [cells[lane::width] for lane in range(width)]


def require_aligned(low: int, index: int, words: int) -> None:
    if (low + 4 * index) % (4 * words):
        raise Fault(f"misaligned access of {4 * words} bytes")


class MatrixSite:
    """Runs one statement for a lane. All lanes have just met there."""

    def __init__(self, statement: MatrixStmt, width: int, site: int) -> None:
        self._statement, self._width, self._mark = statement, width, site_mark(site)
        self._cells = _dealt(statement.units, width)

    def __call__(self, buffer: SharedBuffer, lane: int, stamp: int, *values: float) -> list[Any]:
        statement = self._statement
        if isinstance(statement, MatrixProduct):
            return self._product(statement, buffer, lane, stamp, values)
        if isinstance(statement, FragmentLength):
            return [len(self._cells[lane])]
        assert isinstance(statement, FragmentAccess) and not statement.place.by_columns
        start, stride, _ = _checked(statement.place)
        indices = [start + row * stride + column for row, column in self._cells[lane]]
        if not values:
            self._note_reads(buffer, indices, lane, stamp)
            return [FROM_BITS[Type.F32](+buffer.values[index]) for index in indices]
        for index, value in zip(indices, values, strict=True):
            buffer.before_write(index, stamp)
            buffer.writes[index], buffer.values[index] = stamp + self._mark, TO_BITS[Type.F32](+value)
        return []

    def _note_reads(self, buffer: SharedBuffer, indices: list[int], lane: int, stamp: int) -> None:
        """As if by two lanes, so that they race with a write by any."""
        for reader in (stamp, stamp - lane + (lane ^ 1)):
            for index in indices:
                buffer.before_read(index, reader)
                buffer.reads[index] = reader + self._mark

    def _product(
        self, product: MatrixProduct, buffer: SharedBuffer, lane: int, stamp: int, sums: tuple[float, ...]
    ) -> list[Any]:
        units, phase = product.units, stamp - lane

        def matrix(place: Placement, shape: tuple[int, int]) -> NDArray[np.float64]:
            (lines, length), (start, stride, by_columns) = (
                shape[:: -1 if place.by_columns else 1],
                _checked(place),
            )
            indices = [start + line * stride + word for line in range(lines) for word in range(length // 2)]
            self._note_reads(buffer, indices, lane, stamp)
            words = np.array([+buffer.values[index] for index in indices], "<u4")
            found = words.view(product.element.dtype).reshape(lines, length).astype(np.float64)
            return found.T if by_columns else found

        with np.errstate(all="ignore"):
            if buffer.product is None or buffer.product[:2] != (self, phase):
                left = np.block(
                    [[matrix(each, (units.rows, units.depth)) for each in row] for row in product.left]
                )
                right = np.block(
                    [
                        [matrix(each, (units.depth, units.columns)).T for each in column]
                        for column in product.right
                    ]
                )
                buffer.product = self, phase, left @ right.T
            whole = buffer.product[2]
            blocks = whole.reshape(-1, units.rows, len(product.right), units.columns).swapaxes(1, 2)
            rows, columns = zip(*self._cells[lane], strict=True)
            totals: list[Any] = (blocks[:, :, rows, columns].ravel() + sums).astype(np.float32).tolist()
        return totals


def _checked(place: Placement) -> Placement:
    if place.start % ALIGNED_WORDS or place.stride % ALIGNED_WORDS:
        raise Fault(f"a matrix at word {place.start}, with a stride of {place.stride}, is misaligned")
    return place
