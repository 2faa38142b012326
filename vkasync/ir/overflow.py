"""What the front end tells the passes about integers and their widths.

Each statement here is a plain `If` or `COPY` as it stands, so code that does not know it still runs it rightly.
`passes.needless_overflows` reads them, and leaves none behind.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from vkasync.ir.nodes import FALSE, If, Instr, Operand, Span, Stmt
from vkasync.ir.tasks import Fail, Fault

#: A place in the source, whichever call it was inlined through: its file, line and columns.
Position = tuple[str, int, tuple[int, int]]


def position_of(span: Span) -> Position:
    return span.file, span.line, span.columns


@dataclass(frozen=True)
class Widths:
    """How many bits `float` and `int` have in one program. `passes.widths` finds that out."""

    double: bool = False  # `float` is f64
    wide: frozenset[Position] = frozenset()  # the integer expressions that are computed as i64

    @property
    def has_widened(self) -> bool:
        """If so, an i64 may stand where an `int` could: the first translation has refused those that were declared."""
        return self.double or bool(self.wide)


class ItemFlow:
    """What goes into the items of containers, channels and handles, and what comes out. The IR has only their words.

    All items that have the same layout count as one place.
    """

    def __init__(self) -> None:
        self.sources = defaultdict[Hashable, list[Hashable]](list)

    def note_stored(self, parts: Sequence[Operand]) -> None:
        for place, part in zip(_places(parts), parts, strict=True):
            self.sources[place].append(part)

    def note_loaded(self, parts: Sequence[Operand]) -> None:
        for place, part in zip(_places(parts), parts, strict=True):
            self.sources[part].append(place)


def _places(parts: Sequence[Operand]) -> list[Hashable]:
    layout = tuple(each.type for each in parts)
    return [(layout, index) for index in range(len(parts))]


@dataclass(eq=False, slots=True)
class Shortcut(If):
    """`then` is always right. `otherwise` is shorter, and gives the same where the condition is false."""

    is_costly: bool = False  # `then` takes so long that testing the condition pays


@dataclass(eq=False, slots=True)
class Bounded(Instr):
    """A copy of an integer that is known to lie within these bounds."""

    least: int = 0
    most: int = 0


@dataclass(eq=False, slots=True)
class Overflowed(Instr):
    """A copy of the flag which says that `result` is not the value of the expression at its span."""

    result: Operand = FALSE


class OverflowFault(Fault):
    """That of a check which guards no access to memory, so that loads may pass it."""


def is_overflow_check(statement: Stmt) -> bool:
    match statement:
        case If(then=[*_, Fail(fault)], otherwise=[]):
            return isinstance(fault, OverflowFault)
    return False
