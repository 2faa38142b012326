"""Keeps `return await va.sum(...)` a tail call in a recursive task, by moving the total's check to the callers.

A signed total has its carries in a second word, and is checked only when it is complete. Doing that in the task
itself would cost each node of the tree a frame and one more step. So such a task returns both words.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Instr, Op, Operand, Stmt, Type, Var
from vkasync.ir.overflow import is_overflow_check
from vkasync.ir.tasks import Await, Child, Fail, Fault, Return, StartState, TaskCode

_OF_THE_CHECK = (Op.COPY, Op.CONVERT, Op.SHR, Op.NE, Op.NOT)


def return_sums_unchecked(tasks: Sequence[TaskCode]) -> list[TaskCode]:
    """Gives the tasks, with a new root if the old one now needs a caller."""
    result = list(tasks)
    spawned = {
        each.child.task
        for task in tasks
        for each in ir.walk_control(task.body)
        if isinstance(each, StartState)
    }
    for task in tasks:
        if task.has_status or task in spawned or not (found := _tail_sum(task)):
            continue
        body, index, fault = found
        total = body[index].writes()
        body[index + 1 :] = [Return(total)]
        _return_signs(task, body[-1])
        if task is result[0]:
            result.insert(0, _caller_of(task, total[0].type))
        for caller in result:
            _check_results(caller, task, fault)
    return result


def _tail_sum(task: TaskCode) -> tuple[list[Stmt], int, Fault] | None:
    for body in ir.bodies_in(task.body):
        for index, statement in enumerate(body):
            match statement:
                case Await([Child(callee, _, (low, _))]) if callee.combine and task in callee.callees():
                    if fault := _only_check(low, body[index + 1 :]):
                        return body, index, fault
    return None


def _only_check(low: Var, rest: list[Stmt]) -> Fault | None:
    """Its fault, if the statements do nothing but check the total and return it."""
    copies: set[Operand] = {low}
    faults = []
    for statement in rest:
        match statement:
            case Instr(op, Var() as target, args) if op in _OF_THE_CHECK and not target.name:
                copies |= {target} if op is Op.COPY and args[0] in copies else set()
            case Instr(Op.COPY, Var() as target, (source,)) if source in copies:
                copies.add(target)
            case ir.If(then=[Fail(fault, ())]) if is_overflow_check(statement):
                faults.append(fault)
            case Return((value,)) if value in copies and len(faults) == 1:
                return faults[0]
            case _:
                break
    return None


def _sign(builder: Builder, value: Operand) -> Operand:
    return builder.convert(builder.op(Op.SHR, value, value.type.bits - 1), Type.I32)


def _return_signs(task: TaskCode, done: Stmt) -> None:
    for body in list(ir.bodies_in(task.body)):
        for index, statement in reversed(list(enumerate(body))):
            if isinstance(statement, Return) and statement.values and statement is not done:
                builder, (value,) = Builder(task.span), statement.values
                builder.add(Return((value, _sign(builder, value))))
                body[index : index + 1] = builder.out


def _caller_of(root: TaskCode, kind: Type) -> TaskCode:
    parameters, result = [Var(each.name, each.type) for each in root.parameters], Var(root.name, kind)
    call = Await([Child(root, tuple(parameters), (result,))], root.span, traced=False)
    return TaskCode(root.name, root.span, parameters, [call, Return((result,))], faults=root.faults)


def _check_results(caller: TaskCode, task: TaskCode, fault: Fault) -> None:
    for body in list(ir.bodies_in(caller.body)):
        for index, statement in reversed(list(enumerate(body))):
            if not isinstance(statement, Await):
                continue
            builder = Builder(statement.span)
            span = replace(fault.span, caller=statement.span) if statement.traced else fault.span
            for position, child in enumerate(statement.children):
                if child.task is task:
                    (low,), high = child.results, Var("", Type.I32)
                    statement.children[position] = replace(child, results=(low, high))
                    with builder.when(builder.op(Op.NE, high, _sign(builder, low))):
                        builder.add(Fail(replace(fault, span=span), ()))
            body[index + 1 : index + 1] = builder.out
