"""Finds where a container is used by one task alone, so that such code needs no atomics and no fences.

For a reference that is not alone (see `privacy`), it matters what the other shared references that may be to the same
container are used for. Two may be if they have one type, and come from the same place or both through memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Operand, Stmt, Type
from vkasync.ir.sharing import Question, Role, Sharing
from vkasync.ir.tasks import TaskCode
from vkasync.lang.privilege import Privilege
from vkasync.passes.lifetimes import Origin
from vkasync.passes.privacy import Privacy


def answer_sharing(tasks: Sequence[TaskCode], tallied: Container[Sharing]) -> bool:
    """Says whether there are any containers."""
    asked = [(task, each) for task in tasks for each in ir.walk(task.body) if isinstance(each, Sharing)]
    if not asked:
        return any(task.span.privilege is Privilege.STORAGE for task in tasks)
    privacy = Privacy(tasks)
    shared = {
        each: privacy.sources(task, each.args[0])
        for task, each in asked
        if not privacy.is_alone(task, each.args[0])
    }
    roles: dict[tuple[Hashable, Role | None], set[Origin]] = defaultdict(set)
    for each, sources in shared.items():
        roles[each.kind, Role.ADDS if each.role is Role.SUMS else each.role] |= sources
    answers: dict[Operand | None, Const] = {}
    for _, each in asked:
        adding, counting, sources = (
            roles[each.kind, Role.ADDS],
            roles[each.kind, Role.COUNTS],
            shared.get(each, set()),
        )
        answer = {
            Question.ALONE: each not in shared,
            Question.CONTENDED: bool(sources & adding),
            Question.WATCHED: bool(sources & counting),
            Question.SCATTERED: bool(adding),
            Question.TALLIED: each in tallied,
        }[each.question]
        answers[each.target] = Const(Type.BOOL, int(answer))
    for task in dict.fromkeys(task for task, _ in asked):
        _substitute(task.body, answers)
    return True


def _substitute(body: list[Stmt], answers: dict[Operand | None, Const]) -> None:
    """Drops the branches that are not taken now, so that the loop passes do not see their awaits and loops."""
    pending, body[:] = body[::-1], []
    while pending:
        statement = pending.pop()
        if isinstance(statement, Sharing) and statement.target is not None:
            body.append(ir.copy(statement.target, answers[statement.target], statement.span))
        elif isinstance(statement, ir.If) and statement.condition in answers:
            pending += (statement.then if answers[statement.condition].value else statement.otherwise)[::-1]
        else:
            body.append(statement)
            for inner in statement.bodies():
                _substitute(inner, answers)
            if isinstance(statement, ir.Exit):
                return
