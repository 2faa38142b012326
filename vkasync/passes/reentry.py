"""Lets code be entered in the middle without copying or flattening it, so that loops stay native loops.

`Entry` statements are numbered from 1 in program order. With `resume` set to one of those numbers, guards
skip everything before that entry, and reaching it sets `resume` to 0. Code that leaves for good sets `resume` past
every entry, so that the same guards skip the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.convergence import meets
from vkasync.ir.nodes import Block, If, Loop, Op, Stmt, Var

_LEFT = ir.u32(0xFFFFFFFF)


@dataclass(eq=False, slots=True)
class Entry(Stmt):
    number: int
    restore: list[Stmt] = field(default_factory=list)  # runs only when the code is entered here


def add_guards(body: list[Stmt], resume: Var, kind: type[Entry] = Entry, end: Block | None = None) -> None:
    """Rewrites `body` in place, for entries of exactly that class. An exit from `end` leaves for good."""
    _Guards(body, resume, kind, end).rewrite(body, may_pass=False)


class _Guards(Builder):
    def __init__(self, body: list[Stmt], resume: Var, kind: type[Entry], end: Block | None) -> None:
        super().__init__()
        self._resume, self._kind, self._end = resume, kind, end
        self._last_entry: dict[Stmt, int] = {}  # for each statement that is or holds one
        self._leaving: set[Stmt] = set()  # the statements that are or hold an exit from `end`
        self._entries = 0
        self._survey(body)

    def _survey(self, body: list[Stmt]) -> None:
        for statement in body:
            if type(statement) is self._kind:
                self._entries += 1
                assert statement.number == self._entries, "entries are numbered in program order"
                self._last_entry[statement] = statement.number
            elif isinstance(statement, ir.Exit) and statement.block is self._end:
                self._leaving.add(statement)
            for inner in statement.bodies():
                self._survey(inner)
                if last := self._last_in(inner):
                    self._last_entry[statement] = last
                if not self._leaving.isdisjoint(inner):
                    self._leaving.add(statement)

    def _last_in(self, body: list[Stmt]) -> int:
        return next((self._last_entry[each] for each in reversed(body) if each in self._last_entry), 0)

    def rewrite(self, body: list[Stmt], *, may_pass: bool) -> None:
        """`may_pass` says that control may come here with `resume` past all the entries in `body`."""
        statements, last, body[:] = list(body), self._last_in(body), []
        plain: list[Stmt] = []
        with self.into(body):
            for statement in statements:
                if statement not in self._last_entry:
                    plain.append(statement)
                    continue
                may_pass |= self._add_plain(plain, is_guarded=True)
                self._add_entered(statement, may_pass=may_pass or self._last_entry[statement] < last)
                may_pass |= statement in self._leaving
                plain = []
            self._add_plain(plain, is_guarded=may_pass)

    def _add_plain(self, statements: list[Stmt], *, is_guarded: bool) -> bool:
        """Adds code that has no entry. Says whether it may leave."""
        may_leave = not self._leaving.isdisjoint(statements)
        if may_leave:
            block = Block(statements)
            for inner in list(ir.bodies_in(statements)):
                for index, each in reversed(list(enumerate(inner))):
                    if isinstance(each, ir.Exit) and each.block is self._end:
                        inner[index:] = [ir.copy(self._resume, _LEFT), ir.Exit(block)]
            statements = [block]
        if statements:
            with self.when(self.op(Op.EQ, self._resume, 0) if is_guarded else ir.TRUE):
                self.out += statements
        return may_leave

    def _add_entered(self, statement: Stmt, *, may_pass: bool) -> None:
        resume = self._resume
        is_within = self.op(Op.LE, resume, self._last_entry[statement]) if may_pass else ir.TRUE
        match statement:
            case Entry():
                if statement.restore:
                    self.add(If(self.op(Op.EQ, resume, statement.number), statement.restore))
                self.assign(resume, self.select(is_within, ir.u32(0), resume))
            case If():
                last = self._last_in(statement.then)
                towards = self.op(Op.LE, resume, last) if last else ir.FALSE
                # Lanes with entries of their own must still take a branch with a collective together.
                is_joint = self._kind is not Entry and any(map(meets, ir.walk([statement])))
                if is_joint and last:
                    towards = self.op(Op.ANY, towards)
                statement.condition = self.select(self.op(Op.EQ, resume, 0), statement.condition, towards)
                self.rewrite(statement.then, may_pass=is_joint)
                self.rewrite(statement.otherwise, may_pass=may_pass)
                self.add(statement)
            case Loop():
                self.rewrite(statement.body, may_pass=False)
                around = Block([statement])
                if statement in self._leaving:
                    with self.into(statement.body):
                        self.add(If(self.op(Op.NE, resume, 0), [ir.Exit(around)]))
                with self.when(is_within):
                    self.add(around)
            case _:
                (inner,) = statement.bodies()
                self.rewrite(inner, may_pass=may_pass)
                self.add(statement)
