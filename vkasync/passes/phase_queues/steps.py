"""Builds the code that uses a queue: the protocol's steps, and the accesses to its records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder, word_count
from vkasync.ir.nodes import Instr, Loop, Op, Operand, Span, Type, Var
from vkasync.ir.tasks import HIDDEN, Await, Child, Return, TaskCode
from vkasync.passes.cloning import inlined
from vkasync.passes.frames import receive

SITE, ITEMS, ARGUMENTS = range(3)  # in a record


class Protocol(NamedTuple):
    """What queues need of the scheduler."""

    step: Callable[[str], TaskCode]  # a task of `shaders.crews`, by its name
    width: int
    fewest_phases: int  # that are worth a crew; 0 if nothing is ever queued
    most_phases: int
    recording_fuel: int


def words_in(values: Sequence[Operand]) -> int:
    return word_count(each.type for each in values)


def new_words(names: str) -> list[Var]:
    return [Var(name, Type.U32) for name in names.split()]


class Steps(Builder):
    def __init__(self, protocol: Protocol, span: Span = HIDDEN) -> None:
        super().__init__(span)
        self.protocol = protocol

    def step(self, name: str, *arguments: Operand) -> tuple[Var, ...]:
        """Inlines it. Its loops are bounded, and are no place for a suspension."""
        task = self.protocol.step(name)
        returned = next(each for each in ir.walk(task.body) if isinstance(each, Return))
        results = tuple(Var("", each.type) for each in returned.values)
        code = inlined(Await([Child(task, arguments, results)], HIDDEN), task.body)
        for loop in (each for each in ir.walk(code) if isinstance(each, Loop)):
            loop.is_unbroken = True
        self.out += code
        return results

    def assign_all(self, targets: Sequence[Var], values: Sequence[Operand]) -> None:
        for target, value in zip(targets, values, strict=True):
            self.assign(target, value)

    def clear(self, variables: Sequence[Var]) -> None:
        self.assign_all(variables, [ir.zero(each.type) for each in variables])

    def write(self, record: Sequence[Operand], offset: int, values: Sequence[Operand]) -> None:
        for index, word in enumerate(self.to_words(values), offset):
            self.add(Instr(Op.STORE, None, (*self._place(record, index), word), self.span, element=Type.U32))

    def read(self, record: Sequence[Operand], offset: int, variables: Sequence[Var]) -> None:
        words = [Var("", Type.U32) for _ in range(words_in(variables))]
        for index, word in enumerate(words, offset):
            self.add(Instr(Op.LOAD, word, self._place(record, index), self.span, element=Type.U32))
        receive(self, variables, words)

    def _place(self, record: Sequence[Operand], offset: int) -> tuple[Operand, ...]:
        low, high, first = record
        return low, high, self.op(Op.ADD, first, offset)
