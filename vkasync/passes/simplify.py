"""Value numbering: one forward walk that propagates constants and copies, folds branches and reuses results.

It runs before tasks are split, where it can do what no driver can: a constant or a duplicate takes no room in a
frame, and an await in a dead branch makes no state. It leaves unused assignments for `Liveness` to remove.

Invariants:
- Variables with the same `_Value` are equal in the lane that runs the code. Forgetting that is always safe.
- No variable stands in for another across a suspension, since a frame would then have to save it.
- While a task is suspended, the scheduler may change the registers and a range task's parameters.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.fold import fold
from vkasync.ir.nodes import Block, Const, If, Instr, Loop, Op, Operand, Stmt, Var
from vkasync.ir.tasks import HEALTHY, Await, Escape, Fail, Register, Renew, Return, TaskCode
from vkasync.ir.variables import stored_variables

#: Operations that may give another result for the same operands.
_UNREPEATABLE = ir.EFFECTS | ir.COLLECTIVES | {Op.LOAD, Op.CLOCK}
#: Each branch copies the facts, so without a limit a huge task would take quadratic time.
_MOST_FACTS = 256


@dataclass(eq=False, slots=True)
class _Value:
    """A value of the program, compared by identity."""

    constant: Const | None = None
    op: Op | None = None  # what computed it, from `operands`
    operands: tuple[_Value, ...] = ()
    holder: Var | None = None  # a variable that had it lately
    suspensions: int = -1  # how many the walk had passed when it chose `holder`


#: The value in each stored variable, and the constant that a branch has shown a value to be.
_Facts = dict[Var | _Value, _Value]


def simplify(tasks: Sequence[TaskCode]) -> list[TaskCode]:
    """Gives the tasks that are still called. Code that all lanes run together is left as it is."""
    reached = [tasks[0]]
    called = {tasks[0]}
    for task in reached:
        if not task.together:
            task.body[:] = _Simplifier(task).statements(task.body)
        unwinds = any(isinstance(each, Fail) and each.fault.unwinds for each in ir.walk_control(task.body))
        storing = (each for each in tasks if unwinds and each.stores_exceptions)
        callees = [callee for callee in dict.fromkeys([*task.callees(), *storing]) if callee not in called]
        reached += callees
        called.update(callees)
    return [task for task in tasks if task in called]


class _Simplifier:
    def __init__(self, task: TaskCode) -> None:
        self._shared = set(task.parameters if task.combine else ())  # with the scheduler
        self._stored = stored_variables(task.body) | self._shared
        self._temporaries: dict[Var, _Value] = {}  # those in scope, in the order of their assignments
        self._known: dict[tuple[object, ...], _Value] = {}  # constants and computations
        self._true, self._false = self._constant(ir.TRUE), self._constant(ir.FALSE)
        self._facts: _Facts = {HEALTHY: self._true}
        self._is_reached = True
        self._suspensions = 0
        self._arrivals: dict[Block | Loop, list[_Facts]] = {}  # by the jumps to just after it
        self._loops: list[Loop] = []

    def statements(self, body: list[Stmt]) -> list[Stmt]:
        out: list[Stmt] = []
        in_scope = len(self._temporaries)
        for statement in body:
            if isinstance(statement, Instr):
                self._instruction(statement, out)
            elif isinstance(statement, If):
                self._if(statement, out)
            elif not isinstance(statement, Escape | Renew):  # only `lifetimes` needed these
                out.append(self._other(statement))
            if not self._is_reached:
                break
        while len(self._temporaries) > in_scope:
            self._temporaries.popitem()
        return out

    def _instruction(self, instr: Instr, out: list[Stmt]) -> None:
        op, target = instr.op, instr.target
        values = tuple(map(self._value_of, instr.args))
        args = tuple(map(self._best_operand, instr.args, values))
        if target is None or op in _UNREPEATABLE:
            value = _Value()
        elif same := (args[0] if op is ir.COPY else fold(op, target.type, args)):
            value, op, args = self._value_of(same), ir.COPY, (same,)
        else:
            value = self._known.setdefault((op, target.type, *values), _Value(None, op, values))
            value = self._facts.get(value, value)
            if same := (value.constant or self._holder(value)):
                op, args = ir.COPY, (same,)
        if op is not ir.COPY or args[0] is not target:
            out.append(Instr(op, target, args, instr.span, instr.buffer, instr.element))
        if target is not None:
            self._assign(target, value)

    def _if(self, branch: If, out: list[Stmt]) -> None:
        test = self._value_of(branch.condition)
        if test.constant is not None:
            out += self.statements(branch.then if test.constant.value else branch.otherwise)
            return
        condition, before = self._best_operand(branch.condition, test), self._facts
        sides, arrivals = [], []
        for body, outcome in ((branch.then, self._true), (branch.otherwise, self._false)):
            self._facts, self._is_reached = dict(before), True
            self._assume(test, outcome)
            sides.append(self.statements(body))
            arrivals += [self._facts] if self._is_reached else []
        self._merge(arrivals)
        out.append(If(condition, *sides))

    def _other(self, statement: Stmt) -> Stmt:
        match statement:
            case Block():
                arrivals = self._arrivals[statement] = []
                statement.body[:] = self.statements(statement.body)
                self._merge([*arrivals, self._facts] if self._is_reached else arrivals)
            case Loop():
                self._loop(statement)
            case ir.Exit() | ir.Break():
                left = statement.block if isinstance(statement, ir.Exit) else self._loops[-1]
                self._arrivals[left].append(self._facts)
                self._is_reached = False
            case Return():
                self._is_reached = False
                return replace(statement, values=self._operands(statement.values))
            case Fail():
                statement = replace(statement, details=self._operands(statement.details))
                self._facts[HEALTHY] = self._false
            case Await():
                children = [
                    replace(each, arguments=self._operands(each.arguments)) for each in statement.children
                ]
                statement = replace(statement, children=children)
                self._forget_shared()
                self._facts[HEALTHY] = self._true  # a task that has failed is not resumed
                self._suspensions += 1
            case _ if statement.bodies():
                self._forget_changes_in([statement])
        for variable in statement.writes():
            self._assign(variable, _Value())
        return statement

    def _loop(self, loop: Loop) -> None:
        self._forget_changes_in(loop.body)
        if fuel.is_preemptible(loop) or any(isinstance(each, Await) for each in ir.walk_control(loop.body)):
            self._suspensions += 1
        arrivals = self._arrivals[loop] = []
        self._loops.append(loop)
        loop.body[:] = self.statements(loop.body)
        self._loops.pop()
        self._merge(arrivals)

    def _forget_changes_in(self, body: list[Stmt]) -> None:
        """Keeps only the facts that hold however much of `body` has run, and however often."""
        stays_healthy = self._value_of(HEALTHY) is self._true
        self._forget_shared()
        for statement in ir.walk(body):
            stays_healthy &= not isinstance(statement, Fail)
            for variable in statement.writes():
                self._facts.pop(variable, None)
        if stays_healthy:
            self._facts[HEALTHY] = self._true

    def _forget_shared(self) -> None:
        for key in [key for key in self._facts if isinstance(key, Register) or key in self._shared]:
            del self._facts[key]

    def _merge(self, arrivals: list[_Facts]) -> None:
        """Goes on from a place that is reached in these ways."""
        self._is_reached = bool(arrivals)
        facts = arrivals[0] if arrivals else {}
        for other in arrivals[1:]:
            facts = {key: value for key, value in facts.items() if other.get(key) is value}
        if len(facts) > _MOST_FACTS:
            facts = dict(itertools.islice(facts.items(), _MOST_FACTS // 2, None))
        self._facts = facts

    def _assume(self, value: _Value, constant: _Value) -> None:
        """Notes that `value` equals `constant` from here on, and what follows from that."""
        if value.constant is not None:
            return
        self._facts[value] = constant
        if constant is not self._true and constant is not self._false:
            return
        holds = constant is self._true
        if value.op is Op.NOT:
            self._assume(value.operands[0], self._false if holds else self._true)
        elif value.op is (Op.AND if holds else Op.OR):
            for operand in value.operands:
                if operand not in self._facts:
                    self._assume(operand, constant)
        elif value.op is (Op.EQ if holds else Op.NE):
            left, right = value.operands
            if right.constant is not None and not right.constant.type.is_float:  # 0.0 equals -0.0
                self._assume(left, right)

    def _constant(self, constant: Const) -> _Value:
        key = (constant.type, constant.value, constant.type.is_float and math.copysign(1, constant.value))
        return self._known.get(key) or self._known.setdefault(key, _Value(constant))

    def _value_of(self, operand: Operand) -> _Value:
        if isinstance(operand, Const):
            return self._constant(operand)
        value = self._temporaries.get(operand) or self._facts.get(operand)
        if value is None:
            value = self._facts[operand] = _Value()
        return self._facts.get(value, value)

    def _holder(self, value: _Value) -> Var | None:
        """A variable that has the value here, and has been used since the last suspension."""
        holder = value.holder
        if holder is None or value.suspensions != self._suspensions:
            return None
        return holder if (self._temporaries.get(holder) or self._facts.get(holder)) is value else None

    def _best_operand(self, operand: Operand, value: _Value) -> Operand:
        if isinstance(operand, Const):
            return operand
        # Later passes know a guard by its condition, and change the registers around a suspension.
        if isinstance(operand, Register):
            return value.constant or operand
        if same := (value.constant or self._holder(value)):
            return same
        value.holder, value.suspensions = operand, self._suspensions
        return operand

    def _operands(self, operands: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(self._best_operand(each, self._value_of(each)) for each in operands)

    def _assign(self, variable: Var, value: _Value) -> None:
        if isinstance(variable, Register) or variable in self._stored:
            self._facts[variable] = value
        else:
            self._temporaries[variable] = value
        self._best_operand(variable, value)
