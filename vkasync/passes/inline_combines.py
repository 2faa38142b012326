"""Copies the `combine` tasks of ranges as plain code, with which the scheduler adds up many totals in one go.

The code works on a private buffer: the state in which the range starts, a failure flag, and then the left and the
right total, each in the same number of words. It replaces the left total by the result. If a check fails it only sets
the flag, and the scheduler runs the real task on the same operands to report that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder, word_count
from vkasync.ir.nodes import Block, Buffer, Instr, Loop, Op, Stmt
from vkasync.ir.printer import format_body
from vkasync.ir.tasks import HEALTHY, Discard, Fail, Return, TaskCode
from vkasync.passes.cloning import Cloner, can_clone
from vkasync.passes.frames import receive
from vkasync.passes.structure import structure

STATE, HAS_FAILED, LEFT = range(3)
_COSTLY_NODE = 1024  # in fuel
_MOST_INPUTS = 128  # words of a range, which its teams keep in shared memory
_MOST_TOTAL_WORDS = 16  # which the scheduler keeps in registers


def total_words(combine: TaskCode) -> int:
    return word_count(each.type for each in combine.parameters) // 2


def choose_dealt_ranges(tasks: Sequence[TaskCode]) -> dict[TaskCode, TaskCode]:
    """Marks the ranges that the scheduler may spread at once. Copies their combines, which splitting spoils."""
    copies = {}
    for task in tasks:
        inputs = word_count(each.type for each in task.parameters)
        if not (combine := task.combine) or inputs > _MOST_INPUTS or total_words(combine) > _MOST_TOTAL_WORDS:
            continue
        if _can_inline(combine) and not _is_a_cheap_tree(task):
            cloner, task.is_dealt = Cloner(), True
            parameters = [cloner.variable(each) for each in combine.parameters]
            copies[task] = TaskCode(combine.name, combine.span, parameters, cloner.body(combine.body))
    return copies


def _is_a_cheap_tree(task: TaskCode) -> bool:
    """Whether the range recurses, and one lane gets through a node's children sooner than they could be dealt."""
    reached = task.reached()
    recurses = any(task in each.callees() for each in reached)
    return recurses and sum(fuel.cost(each.body) for each in reached) < _COSTLY_NODE


def _can_inline(combine: TaskCode) -> bool:
    """The scheduler cannot be preempted, and must be able to repeat the code."""
    return can_clone(combine.body) and not any(
        (isinstance(each, Loop) and fuel.is_preemptible(each))
        or (isinstance(each, Instr) and each.op in ir.EFFECTS and each.buffer is None)
        for each in ir.walk(combine.body)
    )


def inline_combines(combines: Mapping[int, TaskCode], operands: Buffer, most_words: int) -> list[Stmt]:
    """`combines` is by the state in which the range starts. Ranges that add alike share their code."""
    alike: dict[str, tuple[list[int], list[Stmt]]] = {}
    for state, combine in combines.items():
        body = _inline(combine, operands, most_words)
        alike.setdefault(format_body(body), ([], body))[0].append(state)
    if len(alike) == 1:
        return next(iter(alike.values()))[1]
    builder = Builder()
    cases = [(tuple(states), body) for states, body in alike.values()]
    builder.add(ir.Switch(builder.load(operands, ir.u32(STATE)), cases))
    return builder.out


def _inline(combine: TaskCode, operands: Buffer, most_words: int) -> list[Stmt]:
    cloner, builder, block = Cloner(), Builder(combine.span), Block()
    words = range(total_words(combine))
    loaded = [
        builder.load(operands, ir.u32(first + word)) for first in (LEFT, LEFT + most_words) for word in words
    ]
    receive(builder, [cloner.variable(each) for each in combine.parameters], loaded)
    builder.assign(HEALTHY, ir.TRUE)
    block.body = cloner.body(combine.body)
    for body in list(ir.bodies_in(block.body)):
        statements, body[:] = list(body), []
        with builder.into(body):
            for statement in statements:
                if isinstance(statement, Return):
                    with builder.when(HEALTHY):
                        for index, word in enumerate(builder.to_words(statement.values)):
                            builder.store(operands, ir.u32(LEFT + index), word)
                    builder.add(ir.Exit(block))
                elif isinstance(statement, Fail):
                    builder.assign(HEALTHY, ir.FALSE)
                elif not isinstance(statement, Discard):
                    builder.add(statement)
    builder.add(block)
    if any(isinstance(each, Fail) for each in ir.walk(combine.body)):
        builder.store(operands, ir.u32(HAS_FAILED), builder.convert(builder.op(Op.NOT, HEALTHY), ir.Type.U32))
    return structure(builder.out)
