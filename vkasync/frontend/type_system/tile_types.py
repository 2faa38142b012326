"""The type of a tile, which also says which lane holds which of its elements.

The lanes form a grid over each block of 16 by 16 elements. A lane holds a *run* of adjacent columns in one or more
rows of the block. So it reaches memory in wide pieces, and a row's sum needs few shuffles. Along a dimension of 1, all
lanes hold the same element.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from vkasync.ir.nodes import Type
from vkasync.lang.scalars import HALVES

BLOCK = 16
Pair = tuple[int, int]  # a row and a column, or their numbers


class Layout(enum.IntEnum):
    """A variable that is given tiles of several layouts has the last of them."""

    UNIFORM = enum.auto()  # all elements are equal, so there is one part
    COLUMNS = enum.auto()  # as the transpose would be in ROWS
    ROWS = enum.auto()  # as described above
    FRAGMENTS = enum.auto()  # as the matrix units give them, row by row; see `ir.tiles`


@dataclass(frozen=True)
class TileType:
    element: Type
    shape: Pair
    layout: Layout
    width: int
    #: If not 0, so many lanes hold 16 bytes each of one row. Only a tile on its way to the matrix units is held so.
    coalesced: int = 0

    def __str__(self) -> str:
        return f"a {self.shape[0]} by {self.shape[1]} tile of {self.element}"

    @property
    def lanes_down(self) -> int:
        return self.width // self.coalesced if self.coalesced else min(self.width, BLOCK)

    @property
    def lanes_across(self) -> int:
        return self.width // self.lanes_down

    @property
    def run(self) -> int:
        return 128 // self.element.bits if self.coalesced else BLOCK // self.lanes_across

    @property
    def period(self) -> int:
        """From one of a lane's runs to its next in the same row."""
        return self.run * self.lanes_across

    @property
    def run_axis(self) -> int:
        return 0 if self.layout is Layout.COLUMNS else 1

    @property
    def is_packed(self) -> bool:
        """Whether each part is a u32 with two neighbours of a run, as in memory."""
        return self.element in HALVES and self.layout is not Layout.UNIFORM and self.shape[self.run_axis] > 1

    @property
    def offsets(self) -> list[Pair]:
        """For ROWS and COLUMNS: where a lane's elements are, counted from its first."""
        downs = range(0, self.shape[1 - self.run_axis], self.lanes_down)
        along = [each for each in range(self.shape[self.run_axis]) if each % self.period < self.run]
        return [(down, each) if self.run_axis else (each, down) for down in downs for each in along]

    @property
    def parts(self) -> list[Type]:
        if self.layout is Layout.UNIFORM:
            return [self.element.loaded]
        if self.layout is Layout.FRAGMENTS:
            return [Type.F32] * (self.shape[0] * self.shape[1] // self.width)
        count = len(self.offsets)
        return [Type.U32] * (count // 2) if self.is_packed else [self.element.loaded] * count


def widest_tile(a: TileType, b: TileType) -> TileType | None:
    """The one type for both, if there is one. Only floats widen."""
    element, layout = a.element, max(a.layout, b.layout)
    if a.shape != b.shape or not (a.element is b.element or (a.element.is_float and b.element.is_float)):
        return None
    if a.element is not b.element:
        element = Type.F64 if Type.F64 in (a.element, b.element) else Type.F32
    return replace(a, element=element, layout=layout if element is Type.F32 else min(layout, Layout.ROWS))
