"""Lets the suspensions of one case share the code that pushes and pops their frames.

A push and a pop for each suspension would be most of a task's code. So suspensions that save nearly the same get
layouts of which each is a prefix of the next. A frame may then hold a few variables that it does not need.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.machine import CALLER, SIZE_SHIFT, STATE_MASK, TOP, Stack
from vkasync.ir.nodes import Buffer, Op, Operand, Stmt, Type, Var
from vkasync.passes.frames import Frame, restore, size_of, words_in

_MOST_FAMILIES_TRIED = 4
Saved = tuple[Var | Buffer, ...]


@dataclass(frozen=True)
class Suspension:
    statement: Stmt  # an await, or a loop that can be preempted
    live: Saved
    spare_words: int  # that its frame may hold beyond those

    def accepts(self, layout: Saved) -> bool:
        # A dead array has no defined contents, so it is never saved.
        arrays = (each for each in layout if isinstance(each, Buffer))
        has_room = size_of(layout) <= size_of(self.live) + self.spare_words
        return has_room and all(each in self.live for each in arrays)


@dataclass
class _Level:
    """One layout of a family, and the suspensions that have it."""

    layout: Saved
    users: list[Suspension]


@dataclass(eq=False)
class FrameFamily:
    """Frames of which each is a prefix of the next."""

    levels: list[_Level]
    #: What the case pushes at its end: the frame's size, shifted, above its state. 0 stands for nothing.
    pending: Var = field(default_factory=lambda: Var("pending", Type.U32))

    def members(self) -> Iterator[tuple[Stmt, Frame]]:
        return ((user.statement, Frame(level.layout)) for level in self.levels for user in level.users)

    def admit(self, new: Suspension) -> bool:
        """Adds the suspension, unless some frame would grow too much."""
        last = self.levels[-1]
        layout = tuple(dict.fromkeys(last.layout + new.live))
        if not new.accepts(layout) or (not last.layout and layout):  # an empty frame has nothing to share
            return False
        if len(layout) == len(last.layout) or all(user.accepts(layout) for user in last.users):
            last.layout = layout
            last.users.append(new)
        else:
            self.levels.append(_Level(layout, [new]))
        return True

    def ask_for_push(self, builder: Builder, frame: Frame, state: Operand) -> None:
        builder.assign(self.pending, builder.op(Op.OR, state, frame.size << SIZE_SHIFT))

    def push(self, builder: Builder, stack: Stack) -> None:
        """Builds the push that was asked for, if any."""
        with builder.when(builder.op(Op.NE, self.pending, 0)):
            size = self._known_size() or builder.op(Op.SHR, self.pending, SIZE_SHIFT)
            stack.write(builder, 0, [builder.op(Op.OR, CALLER, builder.op(Op.SHL, size, SIZE_SHIFT))])
            for first, part in self._parts(builder, size):
                stack.write(builder, first, words_in(builder, part))
            builder.assign(TOP, builder.op(Op.ADD, TOP, size))
            builder.assign(CALLER, builder.op(Op.AND, self.pending, STATE_MASK))

    def pop(self, builder: Builder, stack: Stack, size: Operand) -> None:
        """Builds the pop of the frame of that size; of none if the size is 0."""
        with builder.when(builder.op(Op.NE, size, 0)):
            size = self._known_size() or size
            builder.assign(TOP, builder.op(Op.SUB, TOP, size))
            builder.assign(CALLER, builder.op(Op.AND, *stack.read(builder, 0, 1), STATE_MASK))
            for first, part in self._parts(builder, size):
                restore(builder, part, iter(stack.read(builder, first, size_of(part))))

    def _known_size(self) -> Operand | None:
        return ir.u32(Frame(self.levels[0].layout).size) if len(self.levels) == 1 else None

    def _parts(self, builder: Builder, size: Operand) -> Iterator[tuple[int, Saved]]:
        """What each level adds, and where. The body of a `for` over this runs only for frames that have it."""
        yield 1, self.levels[0].layout
        for before, level in zip(self.levels, self.levels[1:], strict=False):
            first = Frame(before.layout).size
            with builder.when(builder.op(Op.LT, ir.u32(first), size)):
                yield first, level.layout[len(before.layout) :]


def frame_families(suspensions: Sequence[Suspension]) -> list[FrameFamily]:
    """Those with more than one member."""
    families: list[FrameFamily] = []
    for each in sorted(suspensions, key=lambda each: size_of(each.live)):
        if not any(family.admit(each) for family in families[-_MOST_FAMILIES_TRIED:]):
            families.append(FrameFamily([_Level(each.live, [each])]))
    return [family for family in families if len(list(family.members())) > 1]
