"""Tells apart the unrelated values that one variable holds in turn.

A web is the assignments and reads of a variable that values flow between. A named variable's webs are also
cut, as if it were copied, on each way into, round and out of a branch, loop or block that assigns it.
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


Web = tuple[Stmt, Var, Role]  # any one mention stands for its web
_Live = dict[Var, Web]


@dataclass(eq=False, slots=True)
class End(Stmt):
    """Marks the end of one of the statement's bodies, as a place for cuts."""

    of: Stmt


class Webs:
    """Adds `End`s to the code, which the caller takes out."""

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
        """Takes `live`, each variable with a read that may come, from the end of `body` to its start."""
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
