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
        branches = [each for each in ir.controls_in(statements) if isinstance(each, If)]
        if len(branches) > 1 and len(branches := [*filter(_is_short_with_load, branches)]) > 1:
            stored = stored or stored_variables(body)
            for branch in branches:
                place = statements.index(branch)
                statements[place : place + 1] = _Straightener(stored).straightened(branch)


def _is_load(statement: Stmt) -> bool:
    return isinstance(statement, Instr) and statement.element is not None and statement.op is Op.LOAD


def _stays_conditional(statement: Stmt) -> bool:
    return _is_load(statement) or isinstance(statement, Fail) or clears_flag(statement)


def _is_guard(branch: If) -> bool:
    return not branch.otherwise and all(map(_stays_conditional, branch.then))


def _is_short_with_load(branch: If) -> bool:
    """Drivers deal with one that has no check or other branch inside."""
    inside = list(ir.walk(branch.then + branch.otherwise))
    if not (any(map(_is_load, inside)) and any(isinstance(each, If) for each in inside)):
        return False
    operations = sum(getattr(each, "op", None) not in (Op.COPY, Op.CONVERT, Op.BITCAST) for each in inside)
    return operations <= _MOST_OPERATIONS and all(
        isinstance(each, If) or _stays_conditional(each) or (isinstance(each, Instr) and is_total(each))
        for each in inside
    )


class _Straightener(Builder):
    """For one branch. In its methods, `values` stand in for the variables that have been assigned on the way."""

    def __init__(self, stored: set[Var]) -> None:
        super().__init__()
        self._stored = stored
        # What each load's target starts as, where that counts only if the load is not reached.
        self._presets: dict[Operand, Instr] = {}

    def straightened(self, branch: If) -> list[Stmt]:
        outcome: dict[Operand, Operand] = {}
        self._branch(branch, ir.TRUE, outcome)
        changed = [each for each in outcome if isinstance(each, Var) and each in self._stored]
        for variable, value in zip(changed, [self.snapshot(outcome[each]) for each in changed], strict=True):
            self.assign(variable, value)
        return self.out

    def _branch(self, branch: If, is_reached: Operand, values: dict[Operand, Operand]) -> None:
        holds = self.snapshot(values.get(branch.condition, branch.condition))
        then, otherwise, start = dict(values), dict(values), len(self.out)
        self._arm(branch.then, self.op(Op.AND, is_reached, holds), then)
        self._arm(branch.otherwise, self.op(Op.AND, is_reached, self.op(Op.NOT, holds)), otherwise)
        code = list(ir.walk(self.out[start:]))
        computed = {each for statement in code for each in statement.writes()}
        # Code that reads a load may rely on its type's bounds, which the other arm's value need not keep to.
        unread = computed.difference(*(statement.reads() for statement in code))
        for each in filter(self._stored.__contains__, then | otherwise):
            a, b = then.get(each, each), otherwise.get(each, each)
            if a in self._presets and a in unread and b not in computed and each in otherwise:
                self._presets.pop(a).args, b = (b,), a  # a select would wait for the load
            values[each] = a if a is b else self.select(holds, a, b)
        for each in computed:
            self._presets.pop(each, None)

    def _arm(self, body: list[Stmt], is_reached: Operand, values: dict[Operand, Operand]) -> None:
        for statement in body:
            if isinstance(statement, If) and _is_guard(statement):
                holds = values.get(statement.condition, statement.condition)
                is_own = not isinstance(holds, Register)
                self._guarded(statement.then, self.op(Op.AND, is_reached, holds), values, is_own=is_own)
            elif isinstance(statement, If):
                self._branch(statement, is_reached, values)
            elif _stays_conditional(statement):
                self._guarded([statement], is_reached, values, is_own=False)
            elif isinstance(statement, Instr) and statement.op is Op.COPY and _is_plain(statement.args[0]):
                values[statement.writes()[0]] = values.get(statement.args[0], statement.args[0])
            else:
                self.add(self._renamed(statement, values))

    def _guarded(
        self, body: list[Stmt], holds: Operand, values: dict[Operand, Operand], *, is_own: bool
    ) -> None:
        """`is_own` says that the guard is the user's, and not just one of health."""
        guard = If(holds, [])
        for statement in body:
            old = [values.get(each, each) for each in statement.writes()]
            guard.then.append(new := self._renamed(statement, values))
            if _is_load(statement):
                (target,) = new.writes()
                self.add(preset := ir.copy(target, old[0] if is_own else ir.zero(target.type)))
                if not is_own:
                    self._presets[target] = preset
        self.add(guard)

    def _renamed(self, statement: Stmt, values: dict[Operand, Operand]) -> Stmt:
        operands = tuple(values.get(each, each) for each in statement.reads())
        if isinstance(statement, Fail):
            return replace(statement, details=operands)
        assert isinstance(statement, Instr) and statement.target is not None
        target = statement.target
        if _is_plain(target):
            values[statement.target] = target = Var(target.name, target.type)
        return replace(statement, args=operands, target=target)


def _is_plain(operand: Operand) -> bool:
    return not isinstance(operand, Register)
