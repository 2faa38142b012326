"""Finds the *stretches*: loops and runs of statements that await many phases, and touch no memory in between.

It only estimates which are worth a copy. `recording` decides what is safe.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Block, Instr, Loop, Op, Stmt
from vkasync.ir.size import statement_count
from vkasync.ir.tasks import (
    HEALTHY,
    Await,
    Escape,
    Fail,
    Register,
    Renew,
    Return,
    StartState,
    StatusCheck,
    TaskCode,
)
from vkasync.passes.cloning import can_clone
from vkasync.passes.phase_queues.phases import Phase
from vkasync.passes.phase_queues.steps import Protocol
from vkasync.passes.structure import falls_through

MOST_STATEMENTS = 8000  # of a stretch, with the tasks that it calls
_IMPURE = ir.EFFECTS | ir.COLLECTIVES | {Op.LOAD, Op.CLOCK}


@dataclass(eq=False, slots=True)
class Run(Block):
    """A stretch that is no loop."""


class Stretch(NamedTuple):
    around: list[Stmt]
    statement: Loop | Run


def is_pure(instr: Instr) -> bool:
    return not (
        instr.op in _IMPURE
        or isinstance(instr.target, Register)
        or any(isinstance(each, Register) and each is not HEALTHY for each in instr.args)
    )


def only_leaves(check: Stmt) -> bool:
    """Whether it is a `StatusCheck` that goes to no handler and no clean-up of its task."""
    if not (isinstance(check, StatusCheck) and can_clone(check.body)):
        return False
    inner = set(ir.walk([check]))
    return not any(
        (isinstance(each, ir.Exit) and each.block not in inner)
        or (isinstance(each, Fail) and not each.fault.unwinds)
        for each in inner
    )


def can_queue_in(task: TaskCode) -> bool:
    return not (task.together or task.combine or task.span.in_scheduler)


class Survey:
    def __init__(self, protocol: Protocol, tasks: Sequence[TaskCode]) -> None:
        self.protocol = protocol
        statements = (each for task in tasks for each in ir.walk_control(task.body))
        # The front end has laid their arguments out, so they can be given no more.
        self._spawned = {each.child.task for each in statements if isinstance(each, StartState)}
        self._phases: dict[TaskCode, Phase | None] = {}
        self._counts: dict[TaskCode, float | None] = {}

    def phase(self, task: TaskCode) -> Phase | None:
        if task not in self._phases:
            phase = Phase.of(task)
            self._phases[task] = phase if phase and self._spawned.isdisjoint(phase.subgroup_tasks) else None
        return self._phases[task]

    def count_in(self, task: TaskCode) -> float | None:
        if task not in self._counts:
            self._counts[task] = None  # so that recursion fails
            is_fit = can_queue_in(task) and statement_count(task.body) <= MOST_STATEMENTS
            self._counts[task] = self._count(task.body) if is_fit else None
        return self._counts[task]

    def _count(self, body: Sequence[Stmt]) -> float | None:
        """The most phases on a way through the code. None if the copy would always give up."""
        total = 0.0
        for statement in reversed(body):
            if (own := self._count_one(statement)) is None:
                return None
            is_way_out = isinstance(statement, ir.If) and not (
                statement.otherwise or falls_through(statement.then)
            )
            total = max(total, own) if is_way_out else total + own
        return total if total <= self.protocol.most_phases else None

    def _count_one(self, statement: Stmt) -> float | None:
        match statement:
            case Instr():
                return 0 if is_pure(statement) else None
            case Await(children=[child]):
                return 1 if self.phase(child.task) else self.count_in(child.task)
            case StatusCheck():
                return 0 if only_leaves(statement) else None
            case ir.If() if statement.condition is HEALTHY:
                return self._count(statement.then)
            case ir.If():
                return max(
                    (each for each in map(self._count, statement.bodies()) if each is not None), default=None
                )
            case Loop():
                inner = self._count(statement.body)
                return inner and inner * (math.inf if statement.trips is None else statement.trips)
            case Block():
                return self._count(statement.body)
        return 0 if isinstance(statement, ir.Exit | ir.Break | Return | Escape | Renew) else None

    def stretches(self, body: list[Stmt]) -> Iterator[Stretch]:
        """The outermost ones. It wraps each run of statements in a block."""
        counts = {
            each: self._count([each]) if not isinstance(each, ir.Exit | Return) else None for each in body
        }
        for is_passable, group in itertools.groupby(list(body), lambda each: counts[each] is not None):
            run = list(group)
            if is_passable and (self._count(run) or 0) >= self.protocol.fewest_phases:
                yield Stretch(body, _wrap(body, [each for each in run if counts[each]]))
                continue
            for statement in run:
                if isinstance(statement, Loop) and not is_passable and self._count(statement.body):
                    yield Stretch(body, statement)
                    continue
                for inner in statement.bodies():
                    yield from self.stretches(inner)


def _wrap(body: list[Stmt], with_phases: list[Stmt]) -> Run:
    start, end = body.index(with_phases[0]), body.index(with_phases[-1]) + 1
    start -= isinstance(body[start], Await) and start > 0 and isinstance(body[start - 1], StatusCheck)
    end += isinstance(body[end - 1], Await) and end < len(body) and isinstance(body[end], StatusCheck)
    body[start:end] = [run := Run(body[start:end])]
    return run
