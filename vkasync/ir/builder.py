"""Appends instructions to a statement list, folding constants on the way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant, fold
from vkasync.ir.nodes import Buffer, Const, Instr, Op, Operand, Span, Stmt, Type, Var

_GIVES_BOOL = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE, Op.ANY, *ir.OVERFLOWS})
_SHIFTS = (Op.SHL, Op.SHR)
_MOST_UNROLLED = 4


def word_count(kinds: Iterable[Type]) -> int:
    """How many words of a frame values of these types take."""
    return sum(2 if kind.bits == 64 else 1 for kind in kinds)


class _Into:
    """For `into` and `when`. This is several times as quick as a generator."""

    __slots__ = ("_body", "_builder", "_condition")

    def __init__(self, builder: Builder, body: list[Stmt], condition: Operand | None = None) -> None:
        self._builder, self._body, self._condition = builder, body, condition

    def __enter__(self) -> None:
        self._builder.around.append(self._builder.out)
        self._builder.out = self._body

    def __exit__(self, failure: object, *details: object) -> None:
        self._builder.out = self._builder.around.pop()
        if failure or self._condition is None:
            return
        if not isinstance(self._condition, Const):
            self._builder.add(ir.If(self._condition, self._body))
        elif self._condition.value:
            self._builder.out += self._body


class Builder:
    def __init__(self, span: Span = ir.NOWHERE) -> None:
        self.out: list[Stmt] = []
        self.around: list[list[Stmt]] = []  # the bodies that `into` has left for a while
        self.span = span

    def add(self, statement: Stmt) -> None:
        self.out.append(statement)

    def into(self, body: list[Stmt]) -> AbstractContextManager[None]:
        return _Into(self, body)

    def when(self, condition: Operand) -> AbstractContextManager[None]:
        """What is built inside runs only if `condition` holds."""
        return _Into(self, [], condition)

    def counting(self, count: int) -> Iterator[Operand]:
        """For a `for` whose body builds code that runs `count` times. Gives the iteration, a u32."""
        if count <= _MOST_UNROLLED:
            yield from map(ir.u32, range(count))
        else:
            yield from self.looping(count)

    def looping(self, count: int, *, unbroken: bool = False) -> Iterator[Operand]:
        """As `counting`, but always a loop."""
        position, done, loop = (
            Var("", Type.U32),
            ir.Block(),
            ir.Loop([], self.span, count, is_unbroken=unbroken),
        )
        self.assign(position, ir.u32(0))
        with self.into(loop.body):
            self.add(ir.If(self.op(Op.LT, position, count), [], [ir.Exit(done)]))
            yield position
            self.assign(position, self.op(Op.ADD, position, 1))
        done.body.append(loop)
        self.add(done)

    def emit(self, op: Op, kind: Type, *args: Operand) -> Operand:
        folded = fold(op, kind, args)
        if folded is not None:
            return folded
        target = Var("", kind)
        self.out.append(Instr(op, target, args, self.span))
        return target

    def op(self, op: Op, first: Operand, *rest: Operand | int | float) -> Operand:
        """`emit`, for operations whose type follows from `first`. Plain numbers take that type too."""
        args = [first]
        for arg in rest:
            if not isinstance(arg, (Var, Const)):
                arg = constant(Type.U32 if op in _SHIFTS else first.type, arg)
            args.append(arg)
        return self.emit(op, Type.BOOL if op in _GIVES_BOOL else first.type, *args)

    def select(self, condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
        return self.emit(Op.SELECT, if_true.type, condition, if_true, if_false)

    def convert(self, value: Operand, kind: Type) -> Operand:
        """`Op.CONVERT`, extended to and from bools."""
        if value.type is kind:
            return value
        if value.type is Type.BOOL:
            return self.select(value, constant(kind, 1), ir.zero(kind))
        return self.op(Op.NE, value, 0) if kind is Type.BOOL else self.emit(Op.CONVERT, kind, value)

    def assign(self, target: Var, source: Operand) -> None:
        if target is not source:
            self.out.append(ir.copy(target, source, self.span))

    def snapshot(self, value: Operand) -> Operand:
        """The present value, safe from later assignments."""
        if isinstance(value, Const):
            return value
        kept = Var(value.name, value.type)
        self.assign(kept, value)
        return kept

    def load(self, buffer: Buffer, index: Operand) -> Var:
        target = Var("", buffer.element)
        self.out.append(Instr(Op.LOAD, target, (index,), self.span, buffer))
        return target

    def store(self, buffer: Buffer, index: Operand, value: Operand) -> None:
        self.out.append(Instr(Op.STORE, None, (index, value), self.span, buffer))

    def to_words(self, values: Iterable[Operand]) -> list[Operand]:
        words: list[Operand] = []
        for value in values:
            if value.type.bits == 64:
                words += [self.emit(half, Type.U32, value) for half in (Op.LOW_WORD, Op.HIGH_WORD)]
            elif value.type is Type.BOOL:
                words.append(self.convert(value, Type.U32))
            else:
                words.append(self.emit(Op.BITCAST, Type.U32, value))
        return words

    def from_words(self, kind: Type, words: Iterator[Operand]) -> Operand:
        if kind.bits == 64:
            return self.emit(Op.PACK, kind, next(words), next(words))
        return (
            self.convert(next(words), kind) if kind is Type.BOOL else self.emit(Op.BITCAST, kind, next(words))
        )
