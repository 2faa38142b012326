"""Finds the array parameters that a task, or anything that it calls, may write to."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Op, Operand, Var
from vkasync.ir.tasks import Escape, Return, TaskCode, children_of

_Node = TypeVar("_Node")
_WRITES = (ir.ATOMICS - {Op.ATOMIC_LOAD}) | {Op.STORE}


class Use(enum.IntEnum):
    READ = 0
    WRITTEN = 1
    WRITTEN_AND_RESHAPED = 2  # NumPy would reshape some layouts by copying, and then not see the writes


@dataclass(eq=False, slots=True)
class Reshaped(Instr):
    """A copy of the high word of an array of several dimensions that is given another shape."""


def written_addresses(
    tasks: Sequence[TaskCode], counts: Callable[[Instr], bool] = bool
) -> dict[Operand, Use]:
    """Every variable from which the high word of a written address may derive."""
    addresses, reshaped = escaping(tasks), list[Operand]()
    for statement in (statement for task in tasks for statement in ir.walk(task.body)):
        if isinstance(statement, Instr) and statement.element is not None and statement.op in _WRITES:
            addresses += statement.args[1:2] if counts(statement) else ()
        elif isinstance(statement, Reshaped):
            reshaped += statement.args
    also_reshaped = origins_of(reshaped, tasks) if reshaped else set()
    written = origins_of(addresses, tasks)
    return {each: Use.WRITTEN_AND_RESHAPED if each in also_reshaped else Use.WRITTEN for each in written}


def escaping(tasks: Sequence[TaskCode]) -> list[Operand]:
    """The values that are put into memory, where any task may find them."""
    escapes = (each for task in tasks for each in ir.walk_control(task.body) if isinstance(each, Escape))
    return [value for each in escapes if each.group is None for value in each.values]


def origins_of(operands: Iterable[Operand], tasks: Sequence[TaskCode]) -> set[Operand]:
    """The operands, and every variable from which one of them may be computed. Memory is not followed."""
    return reached_from(operands, sources_in(tasks, lambda instr: instr.element is None))


def sources_in(tasks: Sequence[TaskCode], follows: Callable[[Instr], bool]) -> dict[Operand, list[Operand]]:
    """What each variable is given by calls, and what the instructions that it `follows` compute it from."""
    sources: dict[Operand, list[Operand]] = defaultdict(list)
    returns = {
        task: [s.values for s in ir.walk_control(task.body) if isinstance(s, Return) and s.values]
        for task in tasks
    }

    def connect(targets: Iterable[Var], values: Iterable[Operand]) -> None:
        for target, value in zip(targets, values, strict=False):
            sources[target].append(value)

    for task in tasks:
        if task.combine is not None:  # it takes the range's totals, and its result can be the range's
            returns[task] += returns[task.combine]
            for total in returns[task]:
                connect(task.combine.parameters, total * 2)
    for statement in (statement for task in tasks for statement in ir.walk(task.body)):
        for child in children_of(statement):
            connect(child.task.parameters, child.arguments)
            for values in returns[child.task]:
                connect(child.results, values)
        if isinstance(statement, Instr) and statement.target is not None and follows(statement):
            sources[statement.target] += statement.args
    return sources


def reached_from(starts: Iterable[_Node], sources: Mapping[_Node, list[_Node]]) -> set[_Node]:
    found, pending = set[_Node](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += sources.get(node, ())
    return found
