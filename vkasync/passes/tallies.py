"""Finds the ranges that do nothing to a dict but add to its numbers, and has the parent keep a tally around each.

The parent must be alone with the dict, so that nobody can miss the numbers while they are in the tally. See
`shaders.tallies`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeGuard

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Loop, Op, Operand, Stmt
from vkasync.ir.sharing import Question, Role, Sharing
from vkasync.ir.tasks import Await, Child, ItemLoop, TaskCode, children_of
from vkasync.passes.pieces import is_range
from vkasync.passes.privacy import Privacy

# Guesses at an item's loop. The low one says whether a tally is worth it, and the high one how large to make it.
_FEW_ROUNDS, _MANY_ROUNDS = 16, 256
_MOST_ITEMS = 1 << 22  # that count towards its size

#: Uses of containers, with the tasks that they stand in.
_Uses = dict[Sharing, TaskCode]


class Tallying(NamedTuple):
    fewest_items: int
    tasks_for: Callable[[Hashable], tuple[TaskCode, TaskCode]]  # that begin and end one, by `Sharing.kind`


def tally_ranges(tasks: Sequence[TaskCode], tallying: Tallying) -> set[Sharing]:
    """Gives the questions of the sums that may find a tally."""
    uses = {each: task for task in tasks for each in ir.walk(task.body) if _asks_for_tally(each)}
    if not any(each.role is Role.SUMS for each in uses):
        return set()
    privacy, tallied = Privacy(tasks), set[Sharing]()
    for parent, body, call in list(_ranges_in(tasks)):
        for handle, sums in _only_summed(parent, call.children[0], uses, privacy):
            if code := _in_a_tally(call, handle, sums, tallying):
                body[body.index(call) : body.index(call) + 1] = code
                tallied.update(sums)
    return tallied


def _asks_for_tally(statement: Stmt) -> TypeGuard[Sharing]:
    """Each use of a container does so once."""
    return isinstance(statement, Sharing) and statement.question is Question.TALLIED


def _ranges_in(tasks: Sequence[TaskCode]) -> Iterator[tuple[TaskCode, list[Stmt], Await]]:
    for task in tasks:
        for body in ir.bodies_in(task.body):
            for each in body:
                if isinstance(each, Await) and is_range(each):
                    yield task, body, each


def _only_summed(
    parent: TaskCode, child: Child, uses: _Uses, privacy: Privacy
) -> Iterator[tuple[Operand, _Uses]]:
    """The range's arguments that can have a tally, each with its sums."""
    reached = set(child.task.reached())
    inside = {each: task for each, task in uses.items() if task in reached}
    summed = {
        child.arguments[position]: each.kind
        for each, task in inside.items()
        if each.role is Role.SUMS
        for position in sorted(privacy.parameters_behind(task, each.args[0], child.task))
    }
    for handle, kind in summed.items():
        sources = privacy.sources(parent, handle)
        own = {
            each: task
            for each, task in inside.items()
            if each.kind == kind and sources & privacy.sources(task, each.args[0])
        }
        if own and privacy.is_alone(parent, handle) and all(each.role is Role.SUMS for each in own):
            yield handle, own


def _may_repeat(top: TaskCode, sums: _Uses) -> bool:
    """Whether an item of that range has a loop or a range around one of the sums."""
    holders = set(sums.values())
    return any(
        each in sums or any(holders.intersection(child.task.reached()) for child in children_of(each))
        for task in top.reached()
        for loop in ir.walk_control(task.body)
        if isinstance(loop, Loop) and not (task is top and isinstance(loop, ItemLoop))
        for each in ir.walk(loop.body)
    )


def _in_a_tally(call: Await, handle: Operand, sums: _Uses, tallying: Tallying) -> list[Stmt]:
    """The code to put in the call's place, or none if the range is known to be short.

    A range that raises or is cancelled gives a status, so the tally ends before that is passed on.
    """
    code, (child,) = Builder(), call.children
    items, repeats = child.arguments[1], _may_repeat(child.task, sums)
    is_long = code.op(Op.LE, ir.u32(tallying.fewest_items // (_FEW_ROUNDS if repeats else 1)), items)
    if is_long == ir.FALSE:
        return []
    (begin, end), handle = tallying.tasks_for(next(iter(sums)).kind), code.snapshot(handle)
    is_wanted = code.op(Op.AND, is_long, code.op(Op.NE, handle, 0))  # a dict that is None has no handle
    with code.when(is_wanted):
        expected = code.op(Op.MUL, code.op(Op.MIN, items, _MOST_ITEMS), _MANY_ROUNDS if repeats else 1)
        code.add(Await([Child(begin, (handle, expected), ())], call.span))
    code.add(call)
    with code.when(is_wanted):
        code.add(Await([Child(end, (handle,), ())], call.span))
    return code.out
