"""Drops the checks that cannot fail or were made before, and the wrapping of indices that cannot be negative.

Invariants:
- A `Value` stands for the bits of a bool or a 32-bit integer, so a signed and an unsigned variable can share one.
  Its bounds are unsigned.
- What is known comes from arithmetic and branches, and never from a check having passed: a task runs on after
  a failed one. So it also holds for a task that is no longer `HEALTHY`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vkasync.ir import nodes as ir
from vkasync.ir.fold import CASTS
from vkasync.ir.nodes import Const, Instr, Op, Operand, Stmt, Type
from vkasync.ir.tasks import HEALTHY, LANE, Fail, Register, TaskCode, Throw, WrapIndex, children_of
from vkasync.passes.intervals import Bounds, Reasoner, Value
from vkasync.passes.unison import ALL_HEALTHY

_WORD = 1 << 32
_MOST_SIGNED = _WORD // 2 - 1
_TRACKED = frozenset({Type.BOOL, Type.I32, Type.U32})
_ANY = (0, _WORD - 1)
_LOADED = {Type.U8: (0, 0xFF), Type.U16: (0, 0xFFFF)}


def drop_needless_checks(tasks: Sequence[TaskCode], width: int) -> None:
    for task in tasks:
        if any(isinstance(each, Fail | Throw | WrapIndex) for each in ir.walk(task.body)):
            _Checks(task, width).statements(task.body)


class _Checks(Reasoner):
    """It keeps two more kinds of fact. The key `(a, b)` says that `a < b`, and `(Fail, value, flags)` that the
    value has been checked.
    """

    tracked = _TRACKED

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Const):
            bits = int(operand.value) % _WORD
            return self.numbered.get(bits) or self.numbered.setdefault(bits, Value((bits, bits)))
        if operand is LANE:
            return self.lane
        value: Value | None = None if isinstance(operand, Register) else self.known.get(operand)
        if value is None:
            self.learn(operand, value := Value((0, 1) if operand.type is Type.BOOL else _ANY))
        return value

    def _is_below(self, a: Value, b: Value) -> bool:
        return self.bounds(a)[1] < self.bounds(b)[0] or bool(self.known.get((a, b)))

    def branch(self, branch: ir.If) -> list[Stmt]:
        condition = self.value(branch.condition)
        raises = not branch.otherwise and any(isinstance(each, Fail | Throw) for each in branch.then)
        if raises and self.bounds(condition) == (0, 0) and not any(map(children_of, ir.walk(branch.then))):
            return []
        match branch.then, branch.otherwise:
            case [*flags, Fail()], [] if all(each.writes() == (ALL_HEALTHY,) for each in flags):
                if self.known.get((Fail, condition, len(flags))):
                    return []
                self.learn((Fail, condition, len(flags)), True)
                return [branch]
            case [Instr() as access], [] if branch.condition in (HEALTHY, ALL_HEALTHY) and self._is_harmless(
                access
            ):
                return [self.instruction(access)]
        return super().branch(branch)

    def _is_harmless(self, access: Instr) -> bool:
        """Whether it stays inside one of the task's own buffers, and changes nothing that another lane sees."""
        buffer = access.buffer
        if buffer is None or access.span.is_privileged or (buffer.shared and access.op is not Op.LOAD):
            return False
        return self.bounds(self.value(access.args[0]))[1] < buffer.length

    def assume(self, condition: Value, truth: bool) -> None:
        self.narrow(condition, truth, truth)
        if condition.op is Op.NOT:
            self.assume(condition.args[0], not truth)
        elif condition.op is (Op.AND if truth else Op.OR):
            for part in condition.args:
                if self.bounds(part) != (truth, truth):
                    self.assume(part, truth)
        elif condition.op in (Op.LT, Op.LE):
            a, b = condition.args if truth else condition.args[::-1]
            gap = int((condition.op is Op.LT) == truth)
            if condition.signed and self.bounds(a)[1] > _MOST_SIGNED:
                return
            self.narrow(b, self.bounds(a)[0] + gap, _MOST_SIGNED if condition.signed else _WORD)
            self._assume_below(a, b, gap)

    def _assume_below(self, a: Value, b: Value, gap: int, depth: int = 4) -> None:
        """Notes that `a + gap <= b`. If `b` is a minimum or a choice, that also says something of its operands."""
        self.narrow(a, 0, self.bounds(b)[1] - gap)
        if gap:
            self.learn((a, b), True)
        larger: tuple[Value, ...] = ()
        if b.op is Op.MIN and (not b.signed or self.bounds(b)[1] <= _MOST_SIGNED):
            larger = b.args
        elif b.op is Op.SELECT and gap and b.args[2].widest == (0, 0):
            self.assume(b.args[0], True)
            larger = b.args[1:2]
        for each in larger if depth else ():
            self._assume_below(a, each, gap, depth - 1)

    def instruction(self, instr: Instr) -> Instr:
        target = instr.target
        if target is None or target.type not in _TRACKED:
            return instr
        if instr.op in _RULES and _TRACKED.issuperset([arg.type for arg in instr.args]):
            args = tuple(map(self.value, instr.args))
            if isinstance(instr, WrapIndex) and self._needs_no_wrap(*args):
                instr = ir.copy(target, instr.args[0], instr.span)
            self.learn(target, self._result(instr, args))
        else:
            widest = _LOADED.get(instr.element, _ANY) if instr.element else _ANY
            self.learn(target, Value((0, 1) if target.type is Type.BOOL else widest))
        return instr

    def _needs_no_wrap(self, index: Value, from_end: Value) -> bool:
        is_small = self.bounds(index)[1] <= _MOST_SIGNED
        return is_small or (from_end.op is Op.ADD and self._is_below(index, from_end.args[1]))

    def _result(self, instr: Instr, args: tuple[Value, ...]) -> Value:
        if (op := instr.op) is ir.COPY or op in CASTS:
            return args[0]
        signed, is_bool = instr.args[0].type.is_signed and op in _SIGNED, instr.writes()[0].type is Type.BOOL
        value = self.numbered.setdefault(
            (op, args, signed, is_bool), Value((0, 1) if is_bool else _ANY, op, args, signed)
        )
        bounds = [self.bounds(arg) for arg in args]
        if op is Op.SELECT:
            self.narrow(value, *self.chosen_bounds(*args))
        elif op is Op.NOT:
            self.narrow(value, *(value.widest[1] - end for end in reversed(bounds[0])))
        elif signed and max(high for _, high in bounds) > _MOST_SIGNED:
            if op is Op.MAX and (lows := [low for low, high in bounds if high <= _MOST_SIGNED]):
                self.narrow(value, lows[0], _MOST_SIGNED)
        elif op is Op.LT and self._is_below(*args):
            self.narrow(value, 1, 1)
        else:
            low, high = _RULES[op](*bounds)
            if low // _WORD == high // _WORD:
                self.narrow(value, low % _WORD, high % _WORD)
        return value


def _product(a: Bounds, b: Bounds) -> Bounds:
    a, b = ((low - _WORD, high - _WORD) if low > _MOST_SIGNED else (low, high) for low, high in (a, b))
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _same_length(a: Bounds, b: Bounds) -> Bounds:
    return 0, (1 << max(a[1], b[1]).bit_length()) - 1


_SIGNED = (Op.LT, Op.LE, Op.MIN, Op.MAX, Op.SHR)
#: The bounds of an unsigned result before it wraps. Those with None are worked out in `_Checks._result`.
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
