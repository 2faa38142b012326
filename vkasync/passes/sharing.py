"""Finds where a container is used by one task alone, so that such code needs no atomics and no fences.

A reference is alone if its task is the only one that runs, or if it comes from a container that the task has made and
shows only to the tasks that it awaits. A parameter is alone if every call gives it such a reference, and no sibling of
the call gets it too.

For any other reference, it matters what the other shared references that may be to the same container are used for. Two
may be if they have one type, and come from the same place or both through memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Operand, Stmt, Type
from vkasync.ir.sharing import Question, Role, Sharing
from vkasync.ir.tasks import Await, StartState, Storage, TaskCode, children_of
from vkasync.lang.privilege import Privilege
from vkasync.passes.lifetimes import Origin, summarise


def answer_sharing(tasks: Sequence[TaskCode]) -> bool:
    """Says whether there are any containers."""
    asked = [(task, each) for task in tasks for each in ir.walk(task.body) if isinstance(each, Sharing)]
    if not asked:
        return any(task.span.privilege is Privilege.STORAGE for task in tasks)
    privacy = _Privacy(tasks)
    shared = {
        each: privacy.sources(task, each.args[0])
        for task, each in asked
        if not privacy.is_alone(task, each.args[0])
    }
    roles: dict[tuple[Hashable, Role | None], set[Origin]] = defaultdict(set)
    for each, sources in shared.items():
        roles[each.kind, each.role] |= sources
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


class _Privacy:
    def __init__(self, tasks: Sequence[TaskCode]) -> None:
        self._summaries = summarise(tasks)
        calls = [(task, each) for task in tasks for each in ir.walk(task.body) if children_of(each)]
        called = {child.task for _, each in calls for child in children_of(each)}
        single = {task for task in tasks if task.combine is None and (task in called or task is tasks[0])}
        spawns = any(isinstance(each, StartState) for _, each in calls)
        self._solitary = set() if spawns else set(single)  # no other task runs beside these
        self._parameters = {(task, at) for task in single for at in range(len(task.parameters))}
        #: For each task, its callers and the arguments that they give it.
        self._given: dict[TaskCode, list[tuple[TaskCode, Sequence[Operand]]]] = defaultdict(list)
        for task, statement in calls:
            for child in children_of(statement):
                self._given[child.task].append((task, child.arguments))
        known = -1
        while known != (known := len(self._solitary) + len(self._parameters)):
            for task, statement in calls:
                self._visit(task, statement)

    def _visit(self, task: TaskCode, call: Stmt) -> None:
        children, summary = children_of(call), self._summaries[task]
        for child in children:
            if task not in self._solitary or len(children) > 1:
                self._solitary.discard(child.task)
            siblings = summary.of(
                each for other in children if other is not child for each in other.arguments
            )
            for position, argument in enumerate(child.arguments):
                origins = summary.of([argument])
                is_apart = len(children) == 1 or not _may_meet(origins, siblings)
                if not (isinstance(call, Await) and is_apart and self._are_private(task, origins)):
                    self._parameters.discard((child.task, position))

    def is_alone(self, task: TaskCode, handle: Operand) -> bool:
        return task in self._solitary or self._are_private(task, self._summaries[task].of([handle]))

    def sources(self, task: TaskCode, handle: Operand) -> set[Origin]:
        """The storages that it may come from, and None if it may be one that has been in memory or been returned."""
        found, seen, pending = set[Origin](), {(task, handle)}, [(task, handle)]
        while pending:
            task, handle = pending.pop()
            summary = self._summaries[task]
            for origin in summary.of([handle]) or [None]:
                if isinstance(origin, int) and self._given[task]:
                    fresh = {(caller, arguments[origin]) for caller, arguments in self._given[task]} - seen
                    seen |= fresh
                    pending += fresh
                elif isinstance(origin, Storage):
                    is_lost = origin in summary.escaping.union(*summary.results.values())
                    found |= {origin, None} if is_lost else {origin}
                else:
                    found.add(None)
        return found

    def _are_private(self, task: TaskCode, origins: set[Origin]) -> bool:
        summary = self._summaries[task]
        shown = summary.escaping.union(lent for lent, _ in summary.loans)
        return not _may_meet(origins, shown) and all(
            isinstance(each, Storage) or (task, each) in self._parameters for each in origins or [None]
        )


def _may_meet(origins: set[Origin], others: Iterable[Origin]) -> bool:
    """Any two parameters may be the same container."""
    has_parameter = any(isinstance(each, int) for each in origins)
    return any(each in origins or (has_parameter and isinstance(each, int)) for each in others)
