"""Prepares the code of a collective region for being run by all lanes at once.

- A store that is the same in all lanes is made by one lane, between two barriers. An atomic load that is the same
  in all lanes gives them all one answer. So uniform code means what it would mean on a single lane.
- A fault in one lane must not change a uniform value. So uniform accesses are guarded by `ALL_HEALTHY`, which is
  cleared only by a fault that all lanes have.
- A loop in which the lanes diverge becomes a `LaneLoop`. The nearest statement around it that all lanes enter and
  leave together is wrapped in a `Divergence`.
"""

from __future__ import annotations

from dataclasses import dataclass

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Block, Instr, Loop, Op, Stmt, Type, Var
from vkasync.ir.tasks import HEALTHY, LANE, Fail, Register
from vkasync.passes.uniformity import Uniformity

ALL_HEALTHY = Register("all_healthy", Type.BOOL)


@dataclass(eq=False, slots=True)
class LaneLoop(Loop):
    """A loop that each lane may repeat a different number of times."""


@dataclass(eq=False, slots=True)
class Divergence(Block):
    """A block that all lanes enter and leave together, and that holds a `LaneLoop`. It can be preempted at its end."""


def in_unison(body: list[Stmt], uniformity: Uniformity) -> list[Stmt]:
    return _Unison(uniformity).statements(body, together=True)[0]


class _Unison(Builder):
    def __init__(self, uniformity: Uniformity) -> None:
        super().__init__()
        self.divergent, self.varying = uniformity.divergent, uniformity.varying
        self.reconverges_around = uniformity.reconverges_around

    def statements(self, body: list[Stmt], *, together: bool) -> tuple[list[Stmt], bool]:
        """Also says whether they hold a `LaneLoop` that is in no `Divergence` yet."""
        out: list[Stmt] = []
        loose = False
        for statement in body:
            with self.into(out):
                loose |= self._statement(statement, together and statement not in self.divergent)
        return out, loose

    def _is_uniform(self, statement: Stmt) -> bool:
        return all(self.varying.isdisjoint((*each.reads(), *each.writes())) for each in ir.walk([statement]))

    def _statement(self, statement: Stmt, together: bool) -> bool:
        if isinstance(statement, Instr):
            self._instruction(statement, together and self._is_uniform(statement))
            return False
        if isinstance(statement, Fail) and together:
            self.assign(ALL_HEALTHY, ir.FALSE)
        if isinstance(statement, ir.If) and statement.condition in self.varying:
            return self._compound(statement, together, inside=False)
        if isinstance(statement, ir.If) and statement.condition is HEALTHY and together:
            if not self._is_uniform(statement):
                return self._compound(statement, together, inside=False)
            statement.condition = ALL_HEALTHY
        if isinstance(statement, Loop) and not together:
            self._compound(LaneLoop(statement.body, statement.span, statement.trips), together, inside=False)
            return True
        return self._compound(statement, together, inside=together)

    def _compound(self, statement: Stmt, together: bool, *, inside: bool) -> bool:
        loose = False
        for body in statement.bodies():
            body[:], found = self.statements(body, together=inside)
            loose |= found
        if loose and together and self.reconverges_around(statement):
            self.add(Divergence([statement]))
            return False
        self.add(statement)
        return loose

    def _instruction(self, instr: Instr, uniform: bool) -> None:
        self.span = instr.span
        if uniform and instr.op in (Op.STORE, Op.ATOMIC_STORE) and (instr.element or instr.buffer.shared):  # type: ignore[union-attr]
            self.add(Instr(Op.SYNC_LANES, None, (), instr.span))
            with self.when(self.op(Op.EQ, LANE, 0)):
                self.add(instr)
            self.add(Instr(Op.SYNC_LANES, None, (), instr.span))
            return
        self.add(instr)
        if uniform and instr.op is Op.ATOMIC_LOAD and isinstance(instr.target, Var):
            words = [
                self.emit(Op.BROADCAST, Type.U32, word, ir.u32(0)) for word in self.to_words([instr.target])
            ]
            self.assign(instr.target, self.from_words(instr.target.type, iter(words)))
