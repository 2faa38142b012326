"""Follows a task's code in order, and keeps bounds on its integers and bools.

Variables that hold the same value share a `Value`, and so does the same operation on the same values. What is known
is undone at the end of a branch, and forgotten for whatever a loop assigns.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import Fail, TaskCode
from vkasync.passes.structure import falls_through

Bounds = tuple[int, int]


@dataclass(eq=False, slots=True)
class Value:
    widest: Bounds
    op: Op | None = None
    args: tuple[Value, ...] = ()
    signed: bool = False  # of its arguments


class Reasoner:
    """A subclass says what the bounds mean, and replaces statements."""

    tracked: frozenset[Type]

    def __init__(self, task: TaskCode, width: int) -> None:
        # The scheduler changes a range's cursor at any suspension.
        self._cursor = task.parameters[:3] if task.combine else []
        self._written: dict[Stmt, set[Var]] = {}
        self._exits: dict[Stmt, list[Stmt]] = {}
        self.lane = Value((0, width - 1))
        self.numbered: dict[Hashable, Value] = {}
        #: By variable its value, by value its bounds, and a subclass's own facts.
        self.known: dict[Any, Any] = {}
        self.is_trial = False  # the code is followed on a guess, and stays as it is
        self.trail: list[tuple[Any, Any]] = []

    def value(self, operand: Operand) -> Value:
        raise NotImplementedError

    def assume(self, condition: Value, truth: bool) -> None:
        raise NotImplementedError

    def instruction(self, instr: Instr) -> Instr:
        raise NotImplementedError

    def learn(self, key: Hashable, fact: object) -> None:
        self.trail.append((key, self.known.get(key)))
        self.known[key] = fact

    def back_to(self, mark: int) -> None:
        self.known.update(reversed(self.trail[mark:]))
        del self.trail[mark:]

    def _forget(self, variables: Iterable[Var]) -> None:
        for variable in filter(self.known.get, (*variables, *self._cursor)):
            self.learn(variable, None)

    def enter_loop(self, loop: ir.Loop, written: set[Var]) -> None:
        """Forgets all but what holds at the start of every iteration."""
        self._forget(written)

    def bounds(self, value: Value) -> Bounds:
        return self.known.get(value) or value.widest

    def narrow(self, value: Value, low: int, high: int) -> None:
        least, most = self.bounds(value)
        if (low > least or high < most) and (low := max(least, low)) <= (high := min(most, high)):
            self.learn(value, (low, high))

    def chosen_bounds(self, condition: Value, if_true: Value, if_false: Value) -> Bounds:
        """The bounds of a SELECT's result."""
        found: list[int] = []
        for truth, value in ((True, if_true), (False, if_false)):
            if truth in self.bounds(condition):
                mark = len(self.trail)
                self.assume(condition, truth)
                found += self.bounds(value)
                self.back_to(mark)
        return min(found), max(found)

    def statements(self, body: list[Stmt]) -> None:
        replaced: list[Stmt] = []
        for statement in body:
            if isinstance(statement, Instr):
                replaced.append(self.instruction(statement))
            else:
                replaced += self._statement(statement)
        if not self.is_trial:
            body[:] = replaced

    def _written_in(self, statement: Stmt) -> set[Var]:
        """The variables that the statement assigns. This also notes its exits, and searches each statement only
        once.
        """
        if (written := self._written.get(statement)) is None:
            written = self._written[statement] = set(statement.writes())
            for each in chain(*statement.bodies()):
                if not isinstance(each, Instr):
                    written |= self._written_in(each)
                elif each.target is not None:
                    written.add(each.target)
            if isinstance(statement, ir.Exit):
                self._exits.setdefault(statement.block, []).append(statement)
        return written

    def _statement(self, statement: Stmt) -> list[Stmt]:
        if isinstance(statement, ir.If):
            return self.branch(statement)
        if not statement.bodies():
            self._forget(statement.writes())
            return [statement]
        written = self._written_in(statement)
        if isinstance(statement, ir.Loop):
            self.enter_loop(statement, written)
        mark = len(self.trail)
        exits = self._exits.get(statement, [])
        for body in statement.bodies():
            self.statements(body)
            if isinstance(statement, ir.Block) and exits in ([], body[-1:]):
                return [statement]
            self.back_to(mark)
        self._forget(written)
        return [statement]

    def branch(self, branch: ir.If) -> list[Stmt]:
        condition = self.value(branch.condition)
        if not branch.otherwise and [*map(type, branch.then)] == [Fail]:  # most branches are checks
            self._forget(())
            return [branch]
        arms = sorted(zip(branch.bodies(), (True, False), strict=True), key=lambda arm: falls_through(arm[0]))
        mark = len(self.trail)
        written = self._written_in(branch)
        ends: dict[Var, list[int]] = {each: [] for each in written if each.type in self.tracked}
        for body, truth in arms:
            self.assume(condition, truth)
            self.statements(body)
            if body is arms[1][0] and not falls_through(arms[0][0]):
                return [branch]
            for variable, found in ends.items():
                found += self.bounds(self.value(variable))
            self.back_to(mark)
        self._forget(written)
        for variable, found in ends.items():
            self.narrow(self.value(variable), min(found), max(found))
        return [branch]
