"""GLSL variables, and places inside them.

A variable is one IR variable for each of its scalars, and an index that is known only at run time selects among
them. A larger variable that is indexed so is a buffer of words, and a constant one a table of the program's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vkasync.frontend.coerce import pick, select_by
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.glsl.module import Datum, Shape
from vkasync.frontend.type_system.values import Literal
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Buffer, Const, Op, Operand, Type, Var
from vkasync.ir.tasks import Discard

_MOST_SELECTED_SCALARS = 16
_MOST_BUFFER_WORDS = 1024


@dataclass(frozen=True)
class Place:
    """`selector` says at which of the `starts` it lies in `storage`, and `start` is that one. Both count scalars."""

    shape: Shape
    storage: Sequence[Operand] | Buffer
    scalar_words: int = 1  # of a buffer
    starts: tuple[int, ...] = (0,)
    selector: Operand = ir.zero(Type.U32)  # noqa: RUF009
    start: Operand = ir.zero(Type.U32)  # noqa: RUF009

    def member(self, cx: Context, index: Operand) -> Place:
        count, stride = len(self.shape.members), self.shape.offset(1)
        position = _position(cx, index, count)
        if isinstance(position, Const):
            shape, offset = self.shape.members[int(position.value)], self.shape.offset(int(position.value))
            starts = tuple(start + offset for start in self.starts)
            return replace(self, shape=shape, starts=starts, start=cx.op(Op.ADD, self.start, offset))
        return replace(
            self,
            shape=self.shape.members[0],
            starts=tuple(start + each * stride for start in self.starts for each in range(count)),
            selector=cx.op(Op.ADD, cx.op(Op.MUL, self.selector, count), position),
            start=cx.op(Op.ADD, self.start, cx.op(Op.MUL, position, stride)),
        )

    def load(self, cx: Context) -> Datum:
        return Datum(self.shape, [self._load(cx, *each) for each in enumerate(self.shape.scalars)])

    def store(self, cx: Context, parts: Sequence[Operand]) -> None:
        if isinstance(self.storage, Buffer):
            if len(parts) * self.scalar_words == self.storage.length:
                cx.add(Discard(self.storage))
            for offset, part in enumerate(parts):
                for index, word in enumerate(cx.to_words([part])):
                    cx.store(self.storage, self._word(cx, offset, index), word)
            return
        for number, start in enumerate(self.starts):
            is_chosen = cx.op(Op.EQ, self.selector, number)
            for cell, part in zip(self.storage[start:], parts, strict=False):
                if isinstance(cell, Var):  # else the variable is a constant, and this is its definition
                    cx.assign(cell, cx.select(is_chosen, part, cell))

    def _load(self, cx: Context, offset: int, kind: Type) -> Operand:
        if isinstance(buffer := self.storage, Buffer):
            words = (cx.load(buffer, self._word(cx, offset, index)) for index in range(word_count([kind])))
            return cx.from_words(kind, words)
        options = [buffer[start + offset] for start in self.starts]
        values = tuple(option.value for option in options if isinstance(option, Const))
        if len(values) == len(options) > 1:
            return pick(cx, Literal(values, self.selector), kind)
        return cx.snapshot(select_by(cx, self.selector, options))

    def _word(self, cx: Context, offset: int, index: int) -> Operand:
        return cx.op(Op.ADD, cx.op(Op.MUL, self.start, self.scalar_words), offset * self.scalar_words + index)


def new_variable(cx: Context, name: str, shape: Shape, *, is_indexed: bool) -> Place:
    """It holds nothing yet."""
    if not is_indexed or len(shape.scalars) <= _MOST_SELECTED_SCALARS:
        return Place(shape, [Var(name, kind) for kind in shape.scalars])
    scalar_words = max(word_count([kind]) for kind in shape.scalars)
    if (length := scalar_words * len(shape.scalars)) > _MOST_BUFFER_WORDS:
        cx.refuse(
            f"the GLSL variable `{name}` takes more than {4 * _MOST_BUFFER_WORDS} bytes",
            "make it smaller or `const`, or keep the data in an array of the task's",
        )
    return Place(shape, Buffer(name, Type.U32, length), scalar_words)


def _position(cx: Context, index: Operand, count: int) -> Operand:
    """In range even when the check fails, or is dropped."""
    unsigned = cx.convert(index, Type.U64 if index.type.bits == 64 else Type.U32)
    check(
        cx, cx.op(Op.LT, unsigned, count), IndexError, f"index {{}} is out of bounds for size {count}", index
    )
    return cx.convert(cx.op(Op.MIN, unsigned, count - 1), Type.U32)
