"""The ranges that can be queued, and the collective region that runs one ticket of each.

That region is the item itself if the item is a subgroup task. Otherwise it is a copy of the flat range, in which each
lane takes its own items.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.liveness import inputs_of
from vkasync.ir.machine import TASKS
from vkasync.ir.nodes import Block, Instr, Loop, Op, Stmt, Type, Var
from vkasync.ir.tasks import (
    CURSOR,
    HEALTHY,
    LANE,
    RESUMED,
    Await,
    ItemLoop,
    Register,
    Return,
    StatusCheck,
    TaskCode,
    children_of,
)
from vkasync.lang.privilege import Privilege
from vkasync.passes.batches import straightened
from vkasync.passes.cloning import Cloner, can_clone
from vkasync.passes.lockstep import OWNER, owns_region
from vkasync.passes.phase_queues.steps import ITEMS, Protocol, Steps, new_words, words_in
from vkasync.passes.simplify import simplify
from vkasync.passes.unison import Divergence, LaneLoop

NOT_RUN = 1  # what a region gives whose gate stayed shut; no status has this value
DEEPEST = 24  # of code that is copied, so that the copy still nests no deeper than drivers allow
_MOST_COPIED, _MOST_ARGUMENTS = 3000, 64


def depth_of(body: list[Stmt]) -> int:
    return max((1 + depth_of(inner) for each in body for inner in each.bodies()), default=0)


def touches_memory(statement: Stmt) -> bool:
    return any(
        isinstance(each, Instr) and (each.element is not None or each.op in ir.EFFECTS)
        for each in ir.walk([statement])
    )


@dataclass(eq=False)
class Phase:
    """A range that can be queued."""

    task: TaskCode
    code: list[Stmt]  # of one subgroup item, or else of all of a lane's items
    parameters: list[Var]  # of the range, as that code names them
    used: list[int]  # the positions of those that a record holds
    _region: TaskCode | None = None

    @staticmethod
    def of(task: TaskCode) -> Phase | None:
        has_total = task.combine is None or len(task.combine.parameters) != 2 * task.has_status
        if has_total or not task.is_leaf:
            return None
        copy = _lane_items(task)
        code, parameters = (copy.body, copy.parameters) if copy else (_subgroup_item(task), task.parameters)
        needed = set(inputs_of(code)).difference(parameters[: CURSOR + task.has_status])
        if not code or words_in(list(needed)) > _MOST_ARGUMENTS:
            return None
        return Phase(task, code, parameters, [at for at, each in enumerate(parameters) if each in needed])

    @property
    def is_for_lanes(self) -> bool:
        return self.task.is_flat

    @property
    def captured(self) -> list[Var]:
        return [self.parameters[index] for index in self.used]

    @property
    def subgroup_tasks(self) -> list[TaskCode]:
        return [child.task for each in self.code for child in children_of(each)]

    def lane_region(self, protocol: Protocol) -> TaskCode:
        """It takes a record's place, the ticket's number within its phase, and the phase's count of tickets."""
        if self._region is None:
            *record, ticket, tickets = parameters = new_words("low high record ticket tickets")
            task, (position, end, stride) = self.task, self.parameters[:CURSOR]
            steps = Steps(protocol, task.span)
            steps.read(record, ITEMS, [end, *self.captured])
            first, lane = (
                steps.op(Op.MUL, ticket, protocol.width),
                steps.convert(steps.snapshot(LANE), Type.U32),
            )
            steps.assign(position, steps.op(Op.ADD, first, lane))
            steps.assign(stride, steps.op(Op.MUL, tickets, protocol.width))
            body = [_in_lockstep(self.code), Return(())]
            self._region = TaskCode(task.name, task.span, parameters, body, lanes=protocol.width)
            _add_gate(protocol, self._region)
            body[:0] = steps.out  # before the gate, so that these loads hold up nobody
        return self._region


def _is_plain(code: list[Stmt]) -> bool:
    """Whether a member can run a copy of it, and so can lanes that belong to other tasks."""
    statements = list(ir.walk(code))
    mentioned = (operand for each in statements for operand in (*each.reads(), *each.writes()))
    return (
        can_clone(code)
        and len(statements) <= _MOST_COPIED
        and depth_of(code) <= DEEPEST
        and all(each in (HEALTHY, TASKS) for each in mentioned if isinstance(each, Register))
        and not any(isinstance(each, Instr) and each.span.privilege is Privilege.SYNC for each in statements)
    )


def _subgroup_item(task: TaskCode) -> list[Stmt]:
    """The code for the item at a range's cursor, if all that follows its one collective region is a status check."""
    loop = next((each for each in ir.walk(task.body) if isinstance(each, ItemLoop)), None)
    code = list(straightened([*loop.take, *loop.run])) if loop and loop.take else []
    calls = [each for each in code if isinstance(each, Await)]
    if len(calls) != 1 or len(calls[0].children) != 1:
        return []
    (child,), position = calls[0].children, code.index(calls[0])
    before = [each for each in code[:position] if not isinstance(each, StatusCheck)]
    after = code[position + 1 :]
    is_fit = (
        child.task.together
        and len(child.results) == child.task.has_status
        and _is_plain([*before, *after])
        and not any(isinstance(each, Loop) for each in ir.walk([*before, *after]))
        and depth_of(child.task.body) <= DEEPEST
        # A member runs this code only after a failure.
        and all(isinstance(each, StatusCheck | Instr) and not touches_memory(each) for each in after)
        and set(inputs_of(after)) <= {*task.parameters[CURSOR + task.has_status :], *child.results}
    )
    return [*before, calls[0], *after] if is_fit else []


def _lane_items(task: TaskCode) -> TaskCode | None:
    """A copy of a flat range with no look for cancellation, since members look between tickets.

    A long item could not be cancelled then, and a sibling's exception would leave its clean-up undone.
    """
    if not (task.is_flat and can_clone(task.body)) or (task.has_status and not task.is_even):
        return None
    cloner, resumed = Cloner(), Var("resumed", Type.BOOL)
    cloner.rename(RESUMED, resumed)
    copy = replace(task, parameters=[*map(cloner.variable, task.parameters)], body=cloner.body(task.body))
    for body in ir.bodies_in(copy.body):
        body[:] = (each for each in body if resumed not in each.writes())
    status = copy.parameters[CURSOR : CURSOR + task.has_status]
    copy.body[:0], copy.combine = [ir.copy(each, ir.zero(each.type)) for each in (resumed, *status)], None
    simplify([copy])
    returned = (each.values for each in ir.walk(copy.body) if isinstance(each, Return))
    return copy if _is_plain(copy.body) and all(each in ((), (ir.u32(0),)) for each in returned) else None


def _in_lockstep(code: list[Stmt]) -> Divergence:
    """A lane task's code, for all lanes at once."""
    done = Block(code)
    for body in list(ir.bodies_in(code)):
        for index, each in enumerate(body):
            if isinstance(each, Return):
                body[index] = ir.Exit(done)
            elif isinstance(each, Loop):
                body[index] = LaneLoop(each.body, each.span, each.trips, is_unbroken=each.is_unbroken)
                if fuel.is_preemptible(each):  # a lane task stops here too, and the loop passes rely on that
                    each.body.append(ir.If(HEALTHY, [], [ir.Exit(done)]))
    return Divergence([done])


def _add_gate(protocol: Protocol, region: TaskCode) -> None:
    """Gives a region two more parameters, a queue and a ticket's duties. Its one result is a status or `NOT_RUN`.

    The member could see to those duties itself, but its steps through the state switch would then hold up each phase.
    """
    steps, (queue, duties, outcome) = Steps(protocol), new_words("queue duties outcome")
    *body, end = region.body
    assert isinstance(end, Return)
    is_owner = owns_region(steps)
    steps.clear([outcome])
    with steps.when(steps.op(Op.NE, duties, 0)):
        with steps.when(is_owner), steps.when(steps.op(Op.NOT, steps.step("pass_gate", queue, duties)[0])):
            steps.assign(outcome, ir.u32(NOT_RUN))
            steps.assign(TASKS, steps.op(Op.ADD, TASKS, -region.counted))  # its start has counted as a call
        steps.assign(outcome, steps.emit(Op.BROADCAST, Type.U32, outcome, OWNER))
        steps.add(Instr(Op.SYNC_LANES, None, ()))  # passes on the owner's acquire
    with steps.when(steps.op(Op.EQ, outcome, 0)):
        steps.out += body
        steps.assign_all([outcome] * len(end.values), end.values)
        with steps.when(steps.op(Op.NE, duties, 0)):
            # The owner's release passes on what all lanes have written.
            steps.add(Instr(Op.SYNC_LANES, None, ()))
            has_failed = steps.op(
                Op.OR, steps.op(Op.ANY, steps.op(Op.NOT, HEALTHY)), steps.op(Op.NE, outcome, 0)
            )
            # It asks anew, as another lane may own the region after a preemption.
            is_owner = owns_region(steps)
            with steps.when(steps.op(Op.AND, is_owner, steps.op(Op.NOT, has_failed))):
                steps.step("finish_ticket", queue, duties)
    region.body[:] = [*steps.out, Return((outcome,))]
    region.parameters, region.uniform = [*region.parameters, queue, duties], region.uniform | {queue, duties}


def add_gates(protocol: Protocol, regions: Collection[TaskCode], tasks: Iterable[TaskCode]) -> None:
    """To subgroup tasks that crews run. The calls of them in those tasks have no duties."""
    for region in regions:
        _add_gate(protocol, region)
    for call in (each for task in tasks for each in ir.walk_control(task.body) if isinstance(each, Await)):
        call.children[:] = (
            replace(each, arguments=(*each.arguments, ir.u32(0), ir.u32(0))) if each.task in regions else each
            for each in call.children
        )
