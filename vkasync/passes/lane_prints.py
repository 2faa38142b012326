"""Lets any lane of a subgroup task `print`, although only the lane that owns the task can talk to the host.

A lane that comes to a `print` notes its arguments. Where the lanes next reconverge, the owner prints what each lane
has noted. In a divergent loop a lane could note any number of lines, so `uniformity` refuses a `print` there.
"""

from __future__ import annotations

from dataclasses import replace

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.convergence import meets
from vkasync.ir.nodes import Loop, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import Await, Fail
from vkasync.passes.uniformity import Uniformity

_Note = tuple[Await, list[Var]]  # the variables hold whether the lane printed, and then the arguments


def defer_lane_prints(body: list[Stmt], width: int) -> None:
    if any(map(_is_print, ir.walk(body))):
        _Deferral(Uniformity(body), width).statements(body)


def _is_print(statement: Stmt) -> bool:
    return isinstance(statement, Await) and [each.task.name for each in statement.children] == ["<print>"]


class _Deferral(Builder):
    def __init__(self, uniformity: Uniformity, width: int) -> None:
        super().__init__()
        self.uniformity, self.width = uniformity, width

    def statements(self, body: list[Stmt]) -> list[_Note]:
        """Gives the notes that are still to be printed afterwards."""
        statements, body[:], pending = list(body), [], []
        for statement in statements:
            start = len(body)
            with self.into(body):
                notes = self._statement(statement)
                if notes and self.uniformity.reconverges_around(statement):
                    block = statement if isinstance(statement, ir.Block) else ir.Block(body[start:])
                    faults = self._defer_faults(block.body, block)
                    zeros = (
                        ir.copy(each, ir.zero(each.type)) for _, noted in (*notes, *faults) for each in noted
                    )
                    body[start:] = [*zeros, block]
                    for note in notes:
                        self._print(*note)
                    for fail, (has_failed, *details) in faults:
                        self.add(ir.If(has_failed, [replace(fail, details=tuple(details))]))
                else:
                    pending += notes
        return pending

    def _statement(self, statement: Stmt) -> list[_Note]:
        is_divergent = statement in self.uniformity.divergent
        if isinstance(statement, Await) and _is_print(statement):
            if is_divergent or self.uniformity.cause_among(statement, statement.reads()):
                return [(statement, self._note((ir.TRUE, *statement.reads())))]
        self.add(statement)
        bodies = () if isinstance(statement, Loop) and is_divergent else statement.bodies()
        return [note for body in bodies for note in self.statements(body)]

    def _defer_faults(self, body: list[Stmt], block: ir.Block) -> list[tuple[Fail, list[Var]]]:
        """A lane that fails notes that too and leaves the block, so that the lines come first."""
        faults: list[tuple[Fail, list[Var]]] = []
        for index, statement in reversed(list(enumerate(body))):
            has_meeting = any(isinstance(each, Await) or meets(each) for each in ir.walk([statement]))
            if isinstance(statement, Fail) and statement in self.uniformity.divergent:
                del body[index:]
                with self.into(body):
                    faults = [(statement, self._note((ir.TRUE, *statement.details)))]
                    self.add(ir.Exit(block))
            for inner in () if has_meeting and isinstance(statement, Loop) else statement.bodies():
                faults[:0] = self._defer_faults(inner, block)
            if has_meeting:
                break  # no lane may skip it
        return faults

    def _note(self, values: tuple[Operand, ...]) -> list[Var]:
        noted = [Var("", value.type) for value in values]
        self.out += map(ir.copy, noted, values)
        return noted

    def _print(self, call: Await, noted: list[Var]) -> None:
        self.span = call.span
        for lane in self.counting(self.width):
            words = iter([self.emit(Op.BROADCAST, Type.U32, word, lane) for word in self.to_words(noted)])
            printed, *arguments = (self.from_words(each.type, words) for each in noted)
            with self.when(printed):
                self.add(replace(call, children=[replace(call.children[0], arguments=tuple(arguments))]))
