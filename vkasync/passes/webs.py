"""Tells apart the unrelated values that one variable holds at different times, much as SSA form would.

A web is a set of assignments and reads of one variable that are connected by the flow of values. The webs of a
named variable are also cut wherever control enters, repeats or leaves a statement that assigns it, as if the
variable were copied there. That lets `uniformity` keep a variable uniform outside a branch in which it varies.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Block, Loop, Stmt, Var
from vkasync.ir.tasks import Register, Return
from vkasync.passes.structure import falls_through


class Role(Enum):
    __hash__ = object.__hash__  # as for `ir.Type`

    READ = auto()
    WRITTEN = auto()
    BEFORE = auto()  # the two sides of a cut
    INSIDE = auto()


Web = tuple[Stmt, Var, Role]  # a web is named by any one of its reads or assignments
_Live = dict[Var, Web]


@dataclass(eq=False, slots=True)
class End(Stmt):
    """Marks the end of one of the statement's bodies, as a place for cuts."""

    of: Stmt


class Webs:
    """The webs of some code. Finding them adds `End` statements to it, which the caller must remove."""

    def __init__(self, body: list[Stmt]) -> None:
        self.cuts: dict[Stmt, list[Var]] = {}
        self._parents: dict[Web, Web] = {}
        self._targets: dict[Block | Loop, _Live] = {}
        self._assigned: dict[Stmt, set[Var]] = {}
        for statement in list(ir.walk(body)):
            if any(each.name for each in self._assigned_in(statement)):
                for inner in filter(falls_through, statement.bodies()):
                    inner.append(End(statement))
        self._grew = True
        while self._grew:
            self._grew = False
            self._scan(body, {})

    def of(self, statement: Stmt, variable: Var, role: Role) -> Web:
        return self._root((statement, variable, role))

    def _root(self, web: Web) -> Web:
        root = web
        while root in self._parents:
            root = self._parents[root]
        while web != root:
            self._parents[web], web = root, self._parents[web]
        return root

    def _join(self, live: _Live, variable: Var, web: Web) -> None:
        first, second = self._root(live.setdefault(variable, web)), self._root(web)
        if first != second:
            self._parents[second] = first

    def _merge(self, live: _Live, other: _Live) -> _Live:
        for variable, web in other.items():
            self._join(live, variable, web)
        return live

    def _scan(self, body: list[Stmt], live: _Live) -> _Live:
        """Scans `body` backwards. `live` maps each variable that may still be read to the web of that read."""
        for statement in reversed(body):
            if not isinstance(statement, ir.Instr):
                live = self._control(statement, live)
            for variable in statement.writes():
                self._join(live, variable, (statement, variable, Role.WRITTEN))
                del live[variable]
            for operand in statement.reads():
                if type(operand) is Var:
                    self._join(live, operand, (statement, operand, Role.READ))
        return live

    def _control(self, statement: Stmt, live: _Live) -> _Live:
        around = statement
        match statement:
            case End():
                around = statement.of
            case ir.Exit():
                around, live = statement.block, dict(self._targets[statement.block])
            case Return():
                return {}
            case ir.If():
                live = self._merge(
                    self._scan(statement.then, dict(live)), self._scan(statement.otherwise, live)
                )
            case Block():
                self._targets[statement] = dict(live)
                live = self._scan(statement.body, live)
            case Loop():
                head = self._targets.setdefault(statement, {})
                known, live = len(head), self._scan(statement.body, dict(head))
                self._grew |= len(self._merge(head, live)) > known
            case _:
                assert not statement.bodies() and not isinstance(statement, ir.Break), statement
                return live
        self.cuts[statement] = [each for each in live if each.name and each in self._assigned_in(around)]
        for variable in self.cuts[statement]:
            self._join(live, variable, (statement, variable, Role.INSIDE))
            live[variable] = (statement, variable, Role.BEFORE)
        return live

    def _assigned_in(self, statement: Stmt) -> set[Var]:
        if statement not in self._assigned:
            found = {each for each in statement.writes() if not isinstance(each, Register)}
            inner = (each for body in statement.bodies() for each in body)
            self._assigned[statement] = found.union(*map(self._assigned_in, inner))
        return self._assigned[statement]
