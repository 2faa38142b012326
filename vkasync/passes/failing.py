"""How a `Fail` is recorded, and where the lane goes with it when its task next stops."""

from __future__ import annotations

from dataclasses import dataclass, field

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.machine import FAILED
from vkasync.ir.nodes import Op, Operand, Type, Var
from vkasync.ir.tasks import COUNT_SHIFT, HEALTHY, UNWINDS, Fail, Fault


@dataclass
class Failure:
    """The first fault of one case of the state switch."""

    faults: list[Fault]  # the program's, by number
    storing_state: int | None  # where the task starts that stores an exception and returns it to the caller
    words: list[Var] = field(default_factory=list)  # empty if nothing can fail
    unwinds: set[bool] = field(default_factory=set)

    def record(self, builder: Builder, statement: Fail) -> None:
        """The caller has made sure that the task is still healthy."""
        fault, words = statement.fault, builder.to_words(statement.details)
        if not fault.is_relayed:
            words.insert(0, ir.u32(len(self.faults)))
            self.faults.append(fault)
        if fault.unwinds:  # the count leaves out the number, the scope and the mask
            words[0] = builder.op(Op.OR, words[0], UNWINDS | len(words) - 3 << COUNT_SHIFT)
        self.unwinds.add(fault.unwinds)
        self.words += (Var("fault", Type.U32) for _ in words[len(self.words) :])
        for variable, word in zip(self.words, words, strict=False):
            builder.assign(variable, word)
        builder.assign(HEALTHY, ir.FALSE)

    def state(self, builder: Builder, first_word: Operand) -> Operand:
        if True not in self.unwinds:
            return ir.u32(FAILED)
        assert self.storing_state is not None
        unwinds = builder.op(Op.LE, ir.u32(UNWINDS), first_word) if False in self.unwinds else ir.TRUE
        return builder.select(unwinds, ir.u32(self.storing_state), ir.u32(FAILED))
