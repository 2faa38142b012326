"""Lets a range of recursive calls answer their base case itself.

Most nodes of a tree are leaves. Where a task starts with `if small: return ...`, the range goes through such items in
a native loop, with no frame and no step for each. Any other item is called as before, and repeats the test.
"""

from __future__ import annotations

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.liveness import inputs_of
from vkasync.ir.machine import TASKS
from vkasync.ir.nodes import Block, Instr, Loop, Op, Stmt
from vkasync.ir.tasks import Await, Fail, ItemLoop, Return, TaskCode
from vkasync.passes.cloning import Cloner, can_clone, inlined

_MOST_REPEATED, _MOST_COPIED = 16, 256  # in fuel


def inline_base_case(task: TaskCode, loop: ItemLoop) -> None:
    """The loop's await must be at its top level."""
    calls = [each for each in ir.walk(loop.body) if isinstance(each, Await)]
    if len(calls) != 1 or calls[0] not in loop.body or len(calls[0].children) != 1:
        return
    (call,), callee = calls, calls[0].children[0].task
    position, start = loop.body.index(call), _up_to_the_base_case(callee.body)
    before, after = loop.body[:position], loop.body[position + 1 :]
    if not start or task.has_status or callee.has_status or not _is_short([*start, *after]):
        return
    if task not in callee.reached():
        return
    search, builder = Block(), Builder(call.span)
    builder.assign(TASKS, builder.op(Op.SUB, TASKS, int(callee.counted)))  # as the call counts it again
    attempt = inlined(call, [*start, *builder.out, ir.Exit(search)])
    shared = [*inputs_of([*after, Return(tuple(loop.total))]), *loop.total]
    adding = Cloner(shared, copies_buffers=False).body(after)
    search.body.append(Loop([*before, *attempt, *adding], loop.span))
    loop.body[:position] = [search]


def _up_to_the_base_case(body: list[Stmt]) -> list[Stmt]:
    """Empty unless the code before it is cheap and safe to repeat."""
    for index, statement in enumerate(body):
        match statement:
            case Instr(op, buffer=None) if op not in ir.EFFECTS:
                pass
            case ir.If(then=[Fail()], otherwise=[]):
                pass
            case ir.If(then=[*_, Return()], otherwise=[]) if fuel.cost(body[:index]) <= _MOST_REPEATED:
                return body[: index + 1]
            case _:
                break
    return []


def _is_short(code: list[Stmt]) -> bool:
    has_loops = any(isinstance(each, Loop) for each in ir.walk(code))
    return can_clone(code) and not has_loops and fuel.cost(code) <= _MOST_COPIED
