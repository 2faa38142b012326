"""Makes a range whose items never await a native loop, and tells the scheduler how to share each range."""

from __future__ import annotations

from collections.abc import Sequence

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.liveness import inputs_of
from vkasync.ir.nodes import Loop, Stmt
from vkasync.ir.tasks import RESUMED, Await, ItemLoop, Return, StatusCheck, TaskCode
from vkasync.lang.privilege import Privilege
from vkasync.passes.base_cases import inline_base_case
from vkasync.passes.cloning import Cloner, can_clone, inlined
from vkasync.passes.interleaving import interleaved

_MOST_COPIED = 2000  # in fuel, of an item that other code calls too
_WORTH_A_LANE = 4096  # in fuel
_DEEPEST_CALL = 8


def flatten_ranges(tasks: Sequence[TaskCode]) -> list[TaskCode]:
    """Gives the tasks that are still called."""
    calls = [callee for task in tasks for callee in task.callees()]
    for task in tasks:
        if task.combine:
            _flatten(task, calls)
    called = {tasks[0], *(callee for task in tasks for callee in task.callees())}
    return [task for task in tasks if task in called or task not in calls]


def _flatten(task: TaskCode, calls: list[TaskCode]) -> None:
    for body in list(ir.bodies_in(task.body)):
        for loop in [each for each in body if isinstance(each, ItemLoop)]:
            is_inlined = task.is_flat = _inline(loop, calls)
            if code := _all_code_of_an_item(loop):
                task.is_leaf = True
                task.is_even = not (
                    _has_long_loops(code) or any(map(fuel.suspends_in_every_round, ir.walk(code)))
                )
            checkpoint = []
            if is_inlined and not _has_long_loops(loop.body):
                checkpoint = _take_checkpoint(loop)
                task.grain = 1 << (_WORTH_A_LANE // fuel.cost(loop.body) | 1).bit_length() - 1
            if is_inlined and loop.take:
                item, place = [*loop.take, *loop.run], body.index(loop)
                body[place:place] = faster = interleaved(item, task.parameters[:3], loop.total, loop.span)
                for inner in [each for each in ir.walk(faster) if isinstance(each, Loop)]:
                    inner.body[:0] = _after_preemption(checkpoint)
            loop.body[:0] = _after_preemption(checkpoint)
            if any(isinstance(each, Await) for each in loop.run):
                _search_first(loop)
                inline_base_case(task, loop)
    if any(each.together for each in task.reached()):
        task.grain = 0


def _search_first(loop: ItemLoop) -> None:
    """Brings the await to the top level of the loop, where `split` makes straight code of it."""
    (position,) = (
        index for index, each in enumerate(loop.body) if isinstance(each, ir.If) and each.then is loop.run
    )
    loop.body[position:], loop.trips = [*loop.body[position + 1 :], *loop.run], None


def _take_checkpoint(loop: ItemLoop) -> list[Stmt]:
    """Removes and gives the look for cancellation before each item, which would cost more than a short item."""
    checks = [each for each in loop.run if isinstance(each, StatusCheck)]
    if not checks:
        return []
    loop.run.remove(checks[0])
    return checks[0].body


def _after_preemption(checkpoint: list[Stmt]) -> list[Stmt]:
    if not checkpoint:
        return []
    builder = Builder()
    with builder.when(builder.snapshot(RESUMED)):
        builder.assign(RESUMED, ir.FALSE)
        builder.out += Cloner(inputs_of(checkpoint)).body(checkpoint)
    return builder.out


def _has_long_loops(body: list[Stmt]) -> bool:
    return any(isinstance(each, Loop) and fuel.is_preemptible(each) for each in ir.walk(body))


def _all_code_of_an_item(loop: ItemLoop) -> list[Stmt] | None:
    """With that of the tasks that it calls. None if it may fork, block or recurse."""
    item, callees = loop.body, dict[TaskCode, bool]()
    if not _makes_plain_calls(item, callees):
        return None
    # A range that reaches a subgroup task stays on one lane of a worker, so its lane tasks would run alone.
    if {callee.together for callee in callees} == {False, True}:
        return None
    return item + [statement for callee in callees for statement in callee.body]


def _makes_plain_calls(body: list[Stmt], callees: dict[TaskCode, bool], depth: int = 0) -> bool:
    """Whether it awaits only single tasks that do the same, with no recursion. Adds them to `callees`."""
    for statement in ir.walk(body):
        if not isinstance(statement, Await):
            continue
        if len(statement.children) != 1 or depth == _DEEPEST_CALL:
            return False
        task = statement.children[0].task
        if task not in callees:
            callees[task] = False  # until it is known, so that recursion fails
            never_blocks = task.together or not (task.combine or task.span.is_privileged)
            callees[task] = task.span.privilege is Privilege.STORAGE or (
                never_blocks and _makes_plain_calls(task.body, callees, depth + 1)
            )
        if not callees[task]:
            return False
    return True


def _inline(loop: ItemLoop, calls: list[TaskCode]) -> bool:
    """Replaces the loop's one await if it can, and says whether the loop has none now."""
    awaits = [each for each in ir.walk(loop.body) if isinstance(each, Await)]
    if not awaits:
        return True
    if len(awaits) != 1 or awaits[0] not in loop.run or len(awaits[0].children) != 1:
        return False
    (call,), (child,) = awaits, awaits[0].children
    if not can_clone(child.task.body) or child.task.together or child.task.combine:
        return False
    if calls.count(child.task) > 1 and fuel.cost(child.task.body) > _MOST_COPIED:
        return False
    position = loop.run.index(call)
    statuses = (
        each.values[0] for each in ir.walk(child.task.body) if isinstance(each, Return) and each.values
    )
    if child.task.has_status and all(status == ir.u32(0) for status in statuses):
        # Its faults are now the range's.
        loop.run.remove(next(each for each in loop.run[position:] if isinstance(each, StatusCheck)))
    loop.run[position : position + 1], loop.trips = inlined(call, child.task.body), None
    return True
