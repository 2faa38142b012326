"""Frame layouts, and the code that pushes and pops frames (see `machine`)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder, word_count
from vkasync.ir.machine import CALLER, SIZE_SHIFT, STATE_MASK, TOP, Stack
from vkasync.ir.nodes import Buffer, Op, Operand, Var


@dataclass(frozen=True)
class Frame:
    """The layout of one suspension's frame: a header word, the saved values, and then a join's slots."""

    saved: tuple[Var | Buffer, ...]
    slots: tuple[int, ...] = ()  # the size of each, in words

    @property
    def saved_words(self) -> int:
        return size_of(self.saved)

    def slot(self, index: int) -> int:
        return 1 + self.saved_words + sum(self.slots[:index])

    @property
    def size(self) -> int:
        return self.slot(len(self.slots))

    def push(self, builder: Builder, stack: Stack, state: Operand) -> None:
        header = builder.op(Op.OR, CALLER, self.size << SIZE_SHIFT)
        stack.write(builder, 0, [header, *words_in(builder, self.saved)])
        builder.assign(TOP, builder.op(Op.ADD, TOP, self.size))
        builder.assign(CALLER, state)

    def pop(self, builder: Builder, stack: Stack) -> None:
        """Restores the saved values. The slots can still be read until the next push."""
        builder.assign(TOP, builder.op(Op.SUB, TOP, self.size))
        words = iter(stack.read(builder, 0, 1 + self.saved_words))
        builder.assign(CALLER, builder.op(Op.AND, next(words), STATE_MASK))
        restore(builder, self.saved, words)


def size_of(saved: Sequence[Var | Buffer]) -> int:
    return sum(
        word_count([each.type]) if isinstance(each, Var) else word_count([each.element]) * each.length
        for each in saved
    )


def words_in(builder: Builder, saved: Sequence[Var | Buffer]) -> list[Operand]:
    values: list[Operand] = []
    for each in saved:
        values += (
            [each] if isinstance(each, Var) else [builder.load(each, ir.u32(i)) for i in range(each.length)]
        )
    return builder.to_words(values)


def restore(builder: Builder, saved: Sequence[Var | Buffer], words: Iterator[Operand]) -> None:
    for each in saved:
        if isinstance(each, Var):
            builder.assign(each, builder.from_words(each.type, words))
        else:
            for index in range(each.length):
                builder.store(each, ir.u32(index), builder.from_words(each.element, words))


def receive(builder: Builder, variables: Sequence[Var], words: Sequence[Operand]) -> None:
    """Assigns the variables from the words that encode them."""
    remaining = iter(words)
    for variable in variables:
        builder.assign(variable, builder.from_words(variable.type, remaining))
