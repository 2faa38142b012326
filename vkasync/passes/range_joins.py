"""Moves each join in a range task into a task of its own.

The scheduler can give away a frame's remaining items or its unstarted children, but no frame may have both.
"""

from __future__ import annotations

from collections.abc import Sequence

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Operand, Var
from vkasync.ir.tasks import Await, Child, Return, TaskCode


def outline_range_joins(tasks: Sequence[TaskCode]) -> list[TaskCode]:
    """Gives the new tasks."""
    made = []
    for statement in (statement for task in tasks if task.combine for statement in ir.walk(task.body)):
        if isinstance(statement, Await) and len(statement.children) > 1:
            children = [
                Child(each.task, _fresh(each.arguments), _fresh(each.results)) for each in statement.children
            ]
            join = Await(children, statement.span, traced=False)
            parameters = [argument for argument in join.reads() if isinstance(argument, Var)]
            made.append(TaskCode("<join>", statement.span, parameters, [join, Return(join.writes())]))
            statement.children = [Child(made[-1], statement.reads(), statement.writes())]
    return made


def _fresh(operands: Sequence[Operand]) -> tuple[Var, ...]:
    return tuple(Var("", operand.type) for operand in operands)
