"""The statements that tiles need beyond scalar instructions: wide accesses and cooperative matrices.

Invariants:
- No variable is a matrix. A *fragment* is one f32 matrix of `MatrixUnits.rows` by `columns`, held as the same number
  of scalars in each lane. Which of its elements those are is the driver's secret, and the same for all fragments.
  So code may treat fragments element by element, and otherwise only through shared memory.
- All lanes reach a `MatrixStmt` together. It accesses its buffer as every lane might, so a barrier must separate
  it from the lanes' own accesses.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from vkasync.ir.nodes import Buffer, If, Operand, Span, Stmt, Type, Var

#: What the start of a matrix in shared memory, and its stride, are multiples of.
ALIGNED_WORDS = 4


class MatrixUnits(NamedTuple):
    """A device multiplies `rows` by `depth` with `depth` by `columns`, for these elements, and adds in f32."""

    rows: int
    columns: int
    depth: int
    elements: tuple[Type, ...]

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth} ({', '.join(map(str, self.elements))})"


class Placement(NamedTuple):
    """Where a matrix lies in a buffer of u32s. Two elements of 16 bits share a word, the first in its low half."""

    start: int
    stride: int  # in words, from one row to the next
    by_columns: bool = False  # columns lie as rows otherwise do


@dataclass(eq=False, slots=True)
class Transient(Buffer):
    """A buffer that holds nothing where a task can be suspended. So it is never saved, and all tasks can share it."""

    in_quads: bool = False  # it allows a `QuadAccess`


@dataclass(eq=False, slots=True)
class IfWide(If):
    """Its `otherwise` is the slow way at an array's edge. Were that to cost fuel, products would be preempted often."""


@dataclass(eq=False, slots=True)
class TileStmt(Stmt):
    """Unlike an `Instr` it can have several targets. They vary between lanes."""

    targets: tuple[Var, ...]
    args: tuple[Operand, ...]
    span: Span

    def reads(self) -> tuple[Operand, ...]:
        return self.args

    def writes(self) -> tuple[Var, ...]:
        return self.targets


@dataclass(eq=False, slots=True)
class RequireUniform(TileStmt):
    """All lanes must come here together, with the same `args`. `passes.uniformity` checks that, and removes it."""


@dataclass(eq=False, slots=True)
class WideAccess(TileStmt):
    """Loads its targets, or else stores its further `args`: one, two or four u32s, aligned to their joint size.

    The first three `args` name the first word in device memory, as for `Op.LOAD`.
    """


@dataclass(eq=False, slots=True)
class QuadAccess(TileStmt):
    """As `WideAccess`, for four words of a shared buffer. The first of its `args` is their index, divided by four."""

    buffer: Transient


@dataclass(eq=False, slots=True)
class MatrixStmt(TileStmt):
    units: MatrixUnits
    buffer: Buffer


@dataclass(eq=False, slots=True)
class FragmentAccess(MatrixStmt):
    """Loads a fragment into its targets, or else stores the one in its `args`."""

    place: Placement


@dataclass(eq=False, slots=True)
class FragmentLength(MatrixStmt):
    """Gives, as a u32, how many components of a fragment each lane holds."""


@dataclass(eq=False, slots=True)
class MatrixProduct(MatrixStmt):
    """Adds the product of two grids of matrices to the fragments in `args`. Those and the targets go row by row."""

    element: Type
    left: list[list[Placement]]  # by row, and then by depth
    right: list[list[Placement]]  # by column, and then by depth
