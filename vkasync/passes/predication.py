"""Turns short branches around loads into straight code, in which only the loads and the checks are conditional.

A driver waits for a branch's loads where it ends. So without this, each `a[i] if i < len(a) else 0` would wait for
the one before. It works on structured code that still has its `Fail`s.
"""

from __future__ import annotations

from dataclasses import replace

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.fold import is_total
from vkasync.ir.nodes import If, Instr, Op, Operand, Stmt, Var
from vkasync.ir.tasks import Fail, Register, clears_flag
from vkasync.ir.variables import stored_variables

_MOST_OPERATIONS = 40  # in one branch, which all lanes then compute


def predicate_loads(body: list[Stmt]) -> None:
    stored: set[Var] | None = None
    for statements in list(ir.bodies_in(body)):
        branches = {each for each in statements if isinstance(each, If) and _is_short_with_load(each)}
        if len(branches) > 1:
            stored = stored or stored_variables(body)
            builder = _Straightener(stored)
            for statement in statements:
                builder.straighten(statement) if statement in branches else builder.add(statement)
            statements[:] = builder.out


def _is_load(statement: Stmt) -> bool:
    return isinstance(statement, Instr) and statement.op is Op.LOAD and statement.element is not None


def _stays_conditional(statement: Stmt) -> bool:
    return _is_load(statement) or isinstance(statement, Fail) or clears_flag(statement)


def _is_guard(branch: If) -> bool:
    return not branch.otherwise and all(map(_stays_conditional, branch.then))


def _is_short_with_load(branch: If) -> bool:
    operations, has_load = 0, False
    for each in ir.walk([branch]):
        if not (
            isinstance(each, If) or _stays_conditional(each) or (isinstance(each, Instr) and is_total(each))
        ):
            return False
        operations += getattr(each, "op", None) not in (Op.COPY, Op.CONVERT, Op.BITCAST)
        has_load |= _is_load(each)
    return has_load and operations <= _MOST_OPERATIONS and not _is_guard(branch)


class _Straightener(Builder):
    def __init__(self, stored: set[Var]) -> None:
        super().__init__()
        self._stored = stored

    def straighten(self, branch: If) -> None:
        outcome: dict[Operand, Operand] = {}
        self._branch(branch, ir.TRUE, outcome)
        for variable, value in outcome.items():
            assert isinstance(variable, Var)
            self.assign(variable, value)

    def _branch(self, branch: If, is_reached: Operand, values: dict[Operand, Operand]) -> None:
        """`values` stand in for the stored variables that have been assigned on the way here."""
        holds = self.snapshot(values.get(branch.condition, branch.condition))
        then, otherwise = dict(values), dict(values)
        self._arm(branch.then, self.op(Op.AND, is_reached, holds), then)
        if branch.otherwise:
            self._arm(branch.otherwise, self.op(Op.AND, is_reached, self.op(Op.NOT, holds)), otherwise)
        for each in then | otherwise:
            a, b = then.get(each, each), otherwise.get(each, each)
            values[each] = a if a is b else self.select(holds, a, b)

    def _arm(self, body: list[Stmt], is_reached: Operand, values: dict[Operand, Operand]) -> None:
        for statement in body:
            if isinstance(statement, If) and _is_guard(statement):
                holds = values.get(statement.condition, statement.condition)
                self._guarded(statement.then, self.op(Op.AND, is_reached, holds), values)
            elif isinstance(statement, If):
                self._branch(statement, is_reached, values)
            elif _stays_conditional(statement):
                self._guarded([statement], is_reached, values)
            else:
                self.add(self._renamed(statement, values))

    def _guarded(self, body: list[Stmt], condition: Operand, values: dict[Operand, Operand]) -> None:
        guard = If(condition, [])
        for statement in body:
            before = [
                values.get(each, each) if each in self._stored else ir.zero(each.type)
                for each in statement.writes()
            ]
            guard.then.append(self._renamed(statement, values))
            if _is_load(statement):
                self.assign(*guard.then[-1].writes(), *before)
        self.add(guard)

    def _renamed(self, statement: Stmt, values: dict[Operand, Operand]) -> Stmt:
        operands = tuple(values.get(each, each) for each in statement.reads())
        if isinstance(statement, Fail):
            return replace(statement, details=operands)
        assert isinstance(statement, Instr) and statement.target is not None
        target = statement.target
        if target in self._stored and not isinstance(target, Register):
            values[statement.target] = target = Var(target.name, target.type)
        return replace(statement, args=operands, target=target)
