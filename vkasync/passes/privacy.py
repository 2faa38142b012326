"""Finds which tasks can reach a container.

A reference is alone if its task is the only one that runs, or if it comes from a container that the task has made and
shows only to the tasks that it awaits. A parameter is alone if every call gives it such a reference, and no sibling of
the call gets it too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Operand, Stmt, Type
from vkasync.ir.tasks import Await, StartState, Storage, TaskCode, children_of
from vkasync.passes.lifetimes import Origin, summarise


class Privacy:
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
        for task in tasks:
            if task.combine:  # the scheduler gives it the totals of two pieces of the range
                self._given[task.combine].append((task, 2 * task.total))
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
        found = set[Origin]()
        for holder, origin in self._origins(task, handle, self._summaries):
            if isinstance(origin, Storage):
                summary = self._summaries[holder]
                is_lost = origin in summary.escaping.union(*summary.results.values())
                found |= {origin, None} if is_lost else {origin}
            elif origin is None or not self._given[holder]:
                found.add(None)
        return found

    def parameters_behind(self, task: TaskCode, handle: Operand, top: TaskCode) -> set[int]:
        """The positions of those of `top` that it may come from. That task reaches this one."""
        return {
            origin
            for holder, origin in self._origins(task, handle, set(top.reached()))
            # A bool that chooses between two containers is an origin too.
            if holder is top and isinstance(origin, int) and top.parameters[origin].type is Type.U32
        }

    def _origins(
        self, task: TaskCode, handle: Operand, callers: Container[TaskCode]
    ) -> Iterator[tuple[TaskCode, Origin]]:
        """In this task, and in those of the `callers` that pass it down."""
        seen, pending = {(task, handle)}, [(task, handle)]
        while pending:
            task, handle = pending.pop()
            for origin in self._summaries[task].of([handle]) or [None]:
                yield task, origin
                if isinstance(origin, int):
                    given = {
                        (caller, each[origin]) for caller, each in self._given[task] if caller in callers
                    }
                    pending += given - seen
                    seen |= given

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
