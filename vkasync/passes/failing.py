"""How a `Fail` is recorded, and where the lane goes with it when its task next stops."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder, word_count
from vkasync.ir.machine import FAILED
from vkasync.ir.nodes import Block, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import COUNT_SHIFT, HEALTHY, UNWINDS, Fail, Fault, clears_flag
from vkasync.passes.predication import predicate_loads
from vkasync.passes.structure import structure

_MOST_DETAILS = 2  # in words, as of a bad index. For more, a branch is cheaper


@dataclass
class Failure:
    """The first fault of one case of the state switch."""

    faults: list[Fault]  # the program's, by number
    storing_state: int | None  # where the task starts that stores an exception and returns it to the caller
    words: list[Var] = field(default_factory=list)  # empty if nothing can fail
    unwinds: set[bool] = field(default_factory=set)

    def lowered(self, code: Block) -> list[Stmt]:
        """The code, structured, and with no `Fail` left."""
        body = structure([code])
        predicate_loads(body)
        self._lower(body, Builder())
        return body

    def _lower(self, body: list[Stmt], builder: Builder) -> None:
        statements, body[:] = list(body), []
        noted: dict[int, Operand] = {}  # the details that a healthy task has in its words, by their offsets
        with builder.into(body):
            for statement in statements:
                if isinstance(statement, ir.Instr) and not noted:
                    body.append(statement)
                    continue
                if isinstance(statement, ir.If) and _is_short_check(statement):
                    self._check(builder, statement, noted)
                    continue
                for each in ir.walk([statement]) if noted else ():
                    if isinstance(each, Fail) or not set(noted.values()).isdisjoint(each.writes()):
                        noted.clear()
                if isinstance(statement, Fail):
                    with builder.when(HEALTHY):
                        for variable, word in self._record(builder, statement):
                            builder.assign(variable, word)
                        builder.assign(HEALTHY, ir.FALSE)
                else:
                    for inner in statement.bodies():
                        self._lower(inner, builder)
                    body.append(statement)

    def _check(self, builder: Builder, check: ir.If, noted: dict[int, Operand]) -> None:
        """It needs no branch: a healthy task notes each fault that it may have, and keeps the one that it had."""
        *flags, fail = check.then
        assert isinstance(fail, Fail)
        is_plain = not fail.fault.is_relayed and all(each.type.bits == 32 for each in fail.details)
        details = dict(enumerate(fail.details, 1)) if is_plain else {}
        for offset, (variable, word) in enumerate(self._record(builder, fail)):
            if offset not in details or noted.get(offset) is not details[offset]:
                builder.assign(variable, builder.select(HEALTHY, word, variable))
        if not is_plain:
            noted.clear()
        noted |= details
        passes = builder.op(Op.NOT, check.condition)
        for flag in (HEALTHY, *(each for statement in flags for each in statement.writes())):
            builder.assign(flag, builder.op(Op.AND, flag, passes))

    def _record(self, builder: Builder, statement: Fail) -> Iterable[tuple[Var, Operand]]:
        """Numbers the fault, and gives each of its words with the variable for it."""
        fault, words = statement.fault, builder.to_words(statement.details)
        if not fault.is_relayed:
            words.insert(0, ir.u32(len(self.faults)))
            self.faults.append(fault)
        if fault.unwinds:  # the count leaves out the number, the scope and the mask
            words[0] = builder.op(Op.OR, words[0], UNWINDS | len(words) - 3 << COUNT_SHIFT)
        self.unwinds.add(fault.unwinds)
        self.words += (Var("fault", Type.U32) for _ in words[len(self.words) :])
        return zip(self.words, words, strict=False)

    def state(self, builder: Builder, first_word: Operand) -> Operand:
        if True not in self.unwinds:
            return ir.u32(FAILED)
        assert self.storing_state is not None
        unwinds = builder.op(Op.LE, ir.u32(UNWINDS), first_word) if False in self.unwinds else ir.TRUE
        return builder.select(unwinds, ir.u32(self.storing_state), ir.u32(FAILED))


def _is_short_check(branch: ir.If) -> bool:
    match branch.then, branch.otherwise:
        case [*flags, Fail(_, details)], []:
            return all(map(clears_flag, flags)) and word_count(each.type for each in details) <= _MOST_DETAILS
    return False
