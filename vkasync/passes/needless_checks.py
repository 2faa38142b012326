"""Drops the checks that cannot fail or were made before, and the wrapping of indices that cannot be negative.

Invariants:
- A `_Value` stands for the bits of a bool or a 32-bit integer, so a signed and an unsigned variable can share one.
  Its bounds are unsigned.
- What is known comes from arithmetic and branches, and never from a check having passed: a task runs on after
  a failed one. So it also holds for a task that is no longer `HEALTHY`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Instr, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import HEALTHY, LANE, Fail, Register, TaskCode, WrapIndex
from vkasync.passes.structure import falls_through
from vkasync.passes.unison import ALL_HEALTHY

_WORD = 1 << 32
_MOST_SIGNED = _WORD // 2 - 1
_TRACKED = (Type.BOOL, Type.I32, Type.U32)
_Bounds = tuple[int, int]
_ANY = (0, _WORD - 1)
_LOADED = {Type.U8: (0, 0xFF), Type.U16: (0, 0xFFFF)}


@dataclass(eq=False, slots=True)
class _Value:
    op: Op | None = None
    args: tuple[_Value, ...] = ()
    signed: bool = False  # of its arguments
    widest: _Bounds = _ANY


def drop_needless_checks(tasks: Sequence[TaskCode], width: int) -> None:
    for task in tasks:
        if any(isinstance(each, Fail | WrapIndex) for each in ir.walk(task.body)):
            _Reasoner(width, task.parameters[:3] if task.combine else []).statements(task.body)


class _Reasoner:
    def __init__(self, width: int, cursor: list[Var]) -> None:
        self._cursor = cursor  # of a range task; the scheduler changes it at any suspension
        self._numbered: dict[Hashable, _Value] = {}
        self._lane = _Value(widest=(0, width - 1))
        # By variable its value; by value its bounds; by (a, b) that a < b; by (Fail, value, flags) that it was checked.
        self._known: dict[Any, Any] = {}
        self._trail: list[tuple[Any, Any]] = []

    def _learn(self, key: Hashable, fact: object) -> None:
        self._trail.append((key, self._known.get(key)))
        self._known[key] = fact

    def _back_to(self, mark: int) -> None:
        while len(self._trail) > mark:
            key, fact = self._trail.pop()
            self._known[key] = fact

    def _forget(self, variables: Iterable[Var]) -> None:
        for variable in (*variables, *self._cursor):
            self._learn(variable, None)

    def _value(self, operand: Operand) -> _Value:
        if isinstance(operand, Const):
            bits = int(operand.value) % _WORD
            return self._numbered.setdefault(bits, _Value(widest=(bits, bits)))
        if isinstance(operand, Register):
            return self._lane if operand is LANE else _Value()
        if self._known.get(operand) is None:
            self._learn(operand, _Value(widest=(0, 1) if operand.type is Type.BOOL else _ANY))
        value: _Value = self._known[operand]
        return value

    def _bounds(self, value: _Value) -> _Bounds:
        return self._known.get(value) or value.widest

    def _narrow(self, value: _Value, low: int, high: int) -> None:
        old = self._bounds(value)
        new = max(old[0], low), min(old[1], high)
        if new != old and new[0] <= new[1]:
            self._learn(value, new)

    def _is_below(self, a: _Value, b: _Value) -> bool:
        return self._bounds(a)[1] < self._bounds(b)[0] or bool(self._known.get((a, b)))

    def statements(self, body: list[Stmt]) -> None:
        body[:] = [kept for statement in body for kept in self._statement(statement)]

    def _statement(self, statement: Stmt) -> list[Stmt]:
        if isinstance(statement, Instr):
            return [self._instruction(statement)]
        if isinstance(statement, ir.If):
            return self._branch(statement)
        if not statement.bodies():
            self._forget(statement.writes())
            return [statement]
        written = {variable for each in ir.walk([statement]) for variable in each.writes()}
        if isinstance(statement, ir.Loop):
            self._forget(written)
        mark = len(self._trail)
        exits = [
            each for each in ir.walk([statement]) if isinstance(each, ir.Exit) and each.block is statement
        ]
        for body in statement.bodies():
            self.statements(body)
            if isinstance(statement, ir.Block) and exits in ([], body[-1:]):
                return [statement]
            self._back_to(mark)
        self._forget(written)
        return [statement]

    def _branch(self, branch: ir.If) -> list[Stmt]:
        condition = self._value(branch.condition)
        match branch.then, branch.otherwise:
            case [*flags, Fail()], [] if all(each.writes() == (ALL_HEALTHY,) for each in flags):
                if self._bounds(condition) == (0, 0) or self._known.get((Fail, condition, len(flags))):
                    return []
                self._learn((Fail, condition, len(flags)), True)
                return [branch]
            case [Instr() as access], [] if branch.condition in (HEALTHY, ALL_HEALTHY) and self._is_harmless(
                access
            ):
                return [self._instruction(access)]
        arms = sorted(zip(branch.bodies(), (True, False), strict=True), key=lambda arm: falls_through(arm[0]))
        mark = len(self._trail)
        written = {variable for each in ir.walk([branch]) for variable in each.writes()}
        ends: dict[Var, list[int]] = {each: [] for each in written if each.type in _TRACKED}
        for body, truth in arms:
            self._assume(condition, truth)
            self.statements(body)
            if body is arms[1][0] and not falls_through(arms[0][0]):
                return [branch]
            for variable, found in ends.items():
                found += self._bounds(self._value(variable))
            self._back_to(mark)
        self._forget(written)
        for variable, found in ends.items():
            self._narrow(self._value(variable), min(found), max(found))
        return [branch]

    def _is_harmless(self, access: Instr) -> bool:
        """Whether it stays inside one of the task's own buffers, and changes nothing that another lane sees."""
        buffer = access.buffer
        if buffer is None or access.span.is_privileged or (buffer.shared and access.op is not Op.LOAD):
            return False
        return self._bounds(self._value(access.args[0]))[1] < buffer.length

    def _assume(self, condition: _Value, truth: bool) -> None:
        self._narrow(condition, truth, truth)
        if condition.op is Op.NOT:
            self._assume(condition.args[0], not truth)
        elif condition.op is (Op.AND if truth else Op.OR):
            for part in condition.args:
                if self._bounds(part) != (truth, truth):
                    self._assume(part, truth)
        elif condition.op in (Op.LT, Op.LE):
            a, b = condition.args if truth else condition.args[::-1]
            gap = int((condition.op is Op.LT) == truth)
            if condition.signed and self._bounds(a)[1] > _MOST_SIGNED:
                return
            self._narrow(b, self._bounds(a)[0] + gap, _MOST_SIGNED if condition.signed else _WORD)
            self._assume_below(a, b, gap)

    def _assume_below(self, a: _Value, b: _Value, gap: int, depth: int = 4) -> None:
        """`a + gap <= b`, and so for what `b` is the least of, or was chosen from."""
        self._narrow(a, 0, self._bounds(b)[1] - gap)
        if gap:
            self._learn((a, b), True)
        larger: tuple[_Value, ...] = ()
        if b.op is Op.MIN and (not b.signed or self._bounds(b)[1] <= _MOST_SIGNED):
            larger = b.args
        elif b.op is Op.SELECT and gap and b.args[2].widest == (0, 0):
            self._assume(b.args[0], True)
            larger = b.args[1:2]
        for each in larger if depth else ():
            self._assume_below(a, each, gap, depth - 1)

    def _instruction(self, instr: Instr) -> Instr:
        target = instr.target
        if target is None or target.type not in _TRACKED:
            return instr
        if instr.op in _RULES and all(arg.type in _TRACKED for arg in instr.args):
            args = tuple(map(self._value, instr.args))
            if isinstance(instr, WrapIndex) and self._needs_no_wrap(*args):
                instr = ir.copy(target, instr.args[0], instr.span)
            self._learn(target, self._result(instr, args))
        else:
            widest = _LOADED.get(instr.element, _ANY) if instr.element else _ANY
            self._learn(target, _Value(widest=(0, 1) if target.type is Type.BOOL else widest))
        return instr

    def _needs_no_wrap(self, index: _Value, from_end: _Value) -> bool:
        is_small = self._bounds(index)[1] <= _MOST_SIGNED
        return is_small or (from_end.op is Op.ADD and self._is_below(index, from_end.args[1]))

    def _result(self, instr: Instr, args: tuple[_Value, ...]) -> _Value:
        op, signed, is_bool = instr.op, instr.args[0].type.is_signed, instr.writes()[0].type is Type.BOOL
        if op in (Op.COPY, Op.CONVERT, Op.BITCAST):
            return args[0]
        signed &= op in _SIGNED
        value = self._numbered.setdefault(
            (op, args, signed, is_bool), _Value(op, args, signed, (0, 1) if is_bool else _ANY)
        )
        bounds = [self._bounds(arg) for arg in args]
        if op is Op.SELECT:
            arms = [
                self._bounds_if(args[0], truth, args[2 - truth])
                for truth in range(bounds[0][0], min(bounds[0][1], 1) + 1)
            ]
            self._narrow(
                value,
                min((low for low, _ in arms), default=0),
                max((high for _, high in arms), default=_WORD),
            )
        elif op is Op.NOT:
            self._narrow(value, *(value.widest[1] - end for end in reversed(bounds[0])))
        elif signed and max(high for _, high in bounds) > _MOST_SIGNED:
            if op is Op.MAX and (lows := [low for low, high in bounds if high <= _MOST_SIGNED]):
                self._narrow(value, lows[0], _MOST_SIGNED)
        elif op is Op.LT and self._is_below(*args):
            self._narrow(value, 1, 1)
        else:
            low, high = _RULES[op](*bounds)
            if low // _WORD == high // _WORD:
                self._narrow(value, low % _WORD, high % _WORD)
        return value

    def _bounds_if(self, condition: _Value, truth: int, value: _Value) -> _Bounds:
        mark = len(self._trail)
        self._assume(condition, bool(truth))
        bounds = self._bounds(value)
        self._back_to(mark)
        return bounds


def _product(a: _Bounds, b: _Bounds) -> _Bounds:
    a, b = ((low - _WORD, high - _WORD) if low > _MOST_SIGNED else (low, high) for low, high in (a, b))
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _same_length(a: _Bounds, b: _Bounds) -> _Bounds:
    return 0, (1 << max(a[1], b[1]).bit_length()) - 1


_SIGNED = (Op.LT, Op.LE, Op.MIN, Op.MAX, Op.SHR)
#: The bounds of an unsigned result before it wraps. Those with None are worked out in `_Reasoner._result`.
_RULES: dict[Op, Any] = {
    **dict.fromkeys((Op.COPY, Op.CONVERT, Op.BITCAST, Op.SELECT, Op.NOT)),
    Op.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    Op.SUB: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    Op.MUL: _product,
    Op.DIV: lambda a, b: (0, a[1] // max(b[0], 1)),
    Op.REM: lambda a, b: (0, min(a[1], max(b[1], 1) - 1)),
    Op.MIN: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    Op.MAX: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    Op.AND: lambda a, b: (a[0] & b[0] if a[0] == a[1] and b[0] == b[1] else 0, min(a[1], b[1])),
    Op.OR: _same_length,
    Op.XOR: _same_length,
    Op.SHL: lambda a, b: (a[0] << min(b[0], 31), a[1] << min(b[1], 31)),
    Op.SHR: lambda a, b: (a[0] >> min(b[1], 31), a[1] >> min(b[0], 31)),
    Op.LT: lambda a, b: (int(a[1] < b[0]), int(a[0] < b[1])),
    Op.LE: lambda a, b: (int(a[1] <= b[0]), int(a[0] <= b[1])),
    Op.EQ: lambda a, b: (int(a[0] == a[1] == b[0] == b[1]), int(a[0] <= b[1] and b[0] <= a[1])),
    Op.NE: lambda a, b: (int(a[0] > b[1] or b[0] > a[1]), int(not a[0] == a[1] == b[0] == b[1])),
}
