"""Drops the overflow checks that cannot fail, and keeps one arm of each `Shortcut`.

Bounds here are on the numbers themselves, and they take it that every earlier check has passed. That is safe
although a task runs on after a failed one: its numbers no longer matter then, and `needless_checks`, which keeps
its accesses within their arrays, runs later and takes nothing from this pass.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from vkasync.ir import nodes as ir
from vkasync.ir.fold import CASTS, fold
from vkasync.ir.nodes import Const, Instr, Op, Operand, Stmt, Type, Var
from vkasync.ir.overflow import Bounded, Overflowed, Shortcut, is_overflow_check
from vkasync.ir.tasks import LANE, Fail, Register, TaskCode
from vkasync.lang.scalars import limits
from vkasync.passes.intervals import Bounds, Reasoner, Value

_MOST_TRIALS = 3
_MARKS = (Overflowed, Shortcut, Bounded)


def drop_needless_overflows(tasks: Sequence[TaskCode], width: int) -> list[Overflowed]:
    """Gives the expressions that may still overflow."""
    possible: list[Overflowed] = []
    for task in tasks:
        statements = list(ir.walk(task.body))
        if any(isinstance(each, _MARKS) or getattr(each, "op", None) in ir.OVERFLOWS for each in statements):
            was_read = {
                *_reads(statements),
                *(each.target for each in statements if type(each) is Overflowed),
            }
            _Overflows(task, width, possible).statements(task.body)
            _drop_unread(task.body, was_read, _reads(ir.walk(task.body)))
    return possible


def _reads(statements: Iterable[Stmt]) -> Counter[Operand]:
    return Counter([each for statement in statements for each in statement.reads() if type(each) is Var])


def _drop_unread(body: list[Stmt], was_read: set[Operand | None], reads: Counter[Operand]) -> None:
    """What only the dropped code needed would make a loop look longer to the passes that follow."""
    kept = []
    for statement in reversed(body):
        if not isinstance(statement, Instr):
            for inner in statement.bodies():
                _drop_unread(inner, was_read, reads)
        elif type(target := statement.target) is Var and not reads.get(target) and not target.name:
            if target in was_read and statement.op not in ir.EFFECTS:
                reads.subtract(statement.args)
                continue
        kept.append(statement)
    body[:] = kept[::-1]


@functools.cache
def _range_of(kind: Type) -> Bounds:
    return (0, 1) if kind is Type.BOOL else limits(kind)


class _Overflows(Reasoner):
    tracked = frozenset({Type.BOOL, Type.I32, Type.U32, Type.I64, Type.U64})

    def __init__(self, task: TaskCode, width: int, possible: list[Overflowed]) -> None:
        super().__init__(task, width)
        self._possible, self._previous = possible, ir.copy(LANE, LANE)
        # The flags that this pass has decided, and what follows from them alone. Other conditions are left as they are.
        self._decided = {Value((0, 0)): ir.FALSE, Value((1, 1)): ir.TRUE}

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Const):
            number = int(operand.value)
            return self.numbered.get(number) or self.numbered.setdefault(number, Value((number, number)))
        if isinstance(operand, Register):
            return self.lane if operand is LANE else Value(_range_of(operand.type))
        value: Value | None = self.known.get(operand)
        if value is None:
            self.learn(operand, value := Value(_range_of(operand.type)))
        return value

    def enter_loop(self, loop: ir.Loop, written: set[Var]) -> None:
        """Guesses that what starts as no negative number stays so, and keeps the guesses that a round confirms."""
        signed = [each for each in written if each.type.is_signed and self.known.get(each)]
        guessed = [] if self.is_trial else [each for each in signed if self.bounds(self.value(each))[0] >= 0]
        super().enter_loop(loop, written)
        for trial in itertools.count():
            mark = len(self.trail)
            for each in guessed:
                self.narrow(self.value(each), 0, limits(each.type)[1])
            if not guessed:
                return
            start, self.is_trial = len(self.trail), True
            self.statements(loop.body)
            confirmed = [each for each in guessed if self.bounds(self.value(each))[0] >= 0]
            self.is_trial = False
            if confirmed == guessed:
                self.back_to(start)
                return
            self.back_to(mark)
            guessed = confirmed if trial < _MOST_TRIALS else []

    def branch(self, branch: ir.If) -> list[Stmt]:
        condition = self.value(branch.condition)
        never = self.bounds(condition) == (0, 0)
        if isinstance(branch, Shortcut):
            if branch.is_costly and not never:
                return super().branch(ir.If(branch.condition, branch.then, branch.otherwise))
            kept = list(branch.otherwise if never else branch.then)
            self.statements(kept)
            return kept
        if never and not branch.otherwise and (condition in self._decided or is_overflow_check(branch)):
            return []
        result = super().branch(branch)
        if branch.then and isinstance(branch.then[-1], Fail):
            self.assume(condition, False)
        return result

    def assume(self, condition: Value, truth: bool) -> None:
        self.narrow(condition, truth, truth)
        op, args = condition.op, condition.args
        if op is Op.NOT:
            self.assume(args[0], not truth)
        elif op is (Op.AND if truth else Op.OR):
            for part in args:
                if self.bounds(part) != (truth, truth):
                    self.assume(part, truth)
        elif op in (Op.LT, Op.LE):
            (a, b), gap = args if truth else args[::-1], int((op is Op.LT) == truth)
            self.narrow(a, a.widest[0], self.bounds(b)[1] - gap)
            self.narrow(b, self.bounds(a)[0] + gap, b.widest[1])
        elif op in (Op.EQ, Op.NE):
            for a, b in (args, args[::-1]):
                (low, high), other = self.bounds(a), self.bounds(b)
                if (op is Op.EQ) == truth:
                    self.narrow(a, *other)
                elif other[0] == other[1]:
                    self.narrow(a, low + (low == other[0]), high - (high == other[0]))
        elif op in ir.OVERFLOWS and not truth:
            result = self.known.get((condition, "result"))
            if result is not None:
                self.narrow(result, *_corners(ir.OVERFLOWS[op], *map(self.bounds, args)))

    def instruction(self, instr: Instr) -> Instr:
        target = instr.target
        if target is not None and target.type in self.tracked:
            instr = self._simplified(instr, target)
        self._previous = instr
        return instr

    def _simplified(self, instr: Instr, target: Var) -> Instr:
        if type(instr) is Instr and instr.op is ir.COPY:  # half of all instructions
            self.learn(target, self.value(instr.args[0]))
            return instr
        if instr.element or instr.buffer or not self.tracked.issuperset([arg.type for arg in instr.args]):
            self.learn(target, Value(_range_of(instr.element or target.type)))
            return instr
        op, args = instr.op, tuple(map(self.value, instr.args))
        value = self._result(op, target.type, instr.args[0].type if args else target.type, args)
        source: Operand | None = None
        if isinstance(instr, Bounded):
            self.narrow(value, instr.least, instr.most)
        if (isinstance(instr, Overflowed) or op in ir.OVERFLOWS) and self.bounds(value) == (0, 0):
            source = ir.FALSE
        elif op is Op.LT and self.bounds(args[1]) == self.bounds(value) == (0, 0):  # a test of the sign
            source = ir.FALSE
        elif isinstance(instr, _MARKS):
            source = instr.args[0]
            self._possible += [instr] if isinstance(instr, Overflowed) and not self.is_trial else []
        elif not self._decided.keys().isdisjoint(args):
            given = tuple(
                self._decided.get(arg, operand) for arg, operand in zip(args, instr.args, strict=True)
            )
            source = fold(op, target.type, given)
        elif op is Op.MAX and args[1].op is Op.NEG and args[1].args == args[:1]:  # `abs`
            source = instr.args[0] if instr.args[0].type.is_signed and self.bounds(args[0])[0] >= 0 else None
        elif op is self._previous.op is Op.NOT and instr.args[0] is self._previous.target:
            source = None if self._previous.target in self._previous.args else self._previous.args[0]
        if source is not None:
            value = next(
                (each for each, flag in self._decided.items() if flag == source), None
            ) or self.value(source)
        self.learn(target, value)
        if source is None and op is Op.ADD_OVERFLOWS:
            return self._of_a_growing_sum(instr, args)
        return instr if source is None else ir.copy(target, source, instr.span)

    def _of_a_growing_sum(self, test: Instr, args: tuple[Value, ...]) -> Instr:
        """Where one summand is not negative, one comparison tells: the sum has wrapped if it is below the other."""
        total = self._previous
        if total.op is Op.ADD and total.args == test.args and all(isinstance(arg, Var) for arg in test.args):
            for summand, other in zip(args, test.args[::-1], strict=True):
                if self.bounds(summand)[0] >= 0 and total.target not in total.args:
                    return Instr(Op.LT, test.target, (*total.writes(), other), test.span)
        return test

    def _numbered(self, op: Op, kind: Type, args: tuple[Value, ...]) -> Value:
        key = op, kind, args
        return self.numbered.get(key) or self.numbered.setdefault(key, Value(_range_of(kind), op, args))

    def _result(self, op: Op, kind: Type, source: Type, args: tuple[Value, ...]) -> Value:
        bounds, (least, most) = list(map(self.bounds, args)), _range_of(kind)
        if op is ir.COPY or (op in CASTS and least <= bounds[0][0] and bounds[0][1] <= most):
            return args[0]
        if op in ir.OVERFLOWS:
            value = self.numbered.setdefault((op, source, args), Value((0, 1), op, args))
            self.learn((value, "result"), self._numbered(ir.OVERFLOWS[op], source, args))
            (low, high), (least, most) = _corners(ir.OVERFLOWS[op], *bounds), limits(source)
            self.narrow(value, 0, int(low < least or high > most))
            return value
        if op in _MONOTONIC:
            low, high = _corners(op, *bounds)
        elif op in _RULES:
            low, high = _RULES[op](*bounds)
        elif op is Op.NOT:
            low, high = least + most - bounds[0][1], least + most - bounds[0][0]
        elif op is Op.SELECT:
            low, high = self.chosen_bounds(*args)
        else:
            return Value((least, most))
        value = self._numbered(op, kind, args)
        if least <= low and high <= most:
            self.narrow(value, low, high)
        return value


def _corners(op: Op, a: Bounds, b: Bounds) -> Bounds:
    apply = _MONOTONIC[op]
    found = apply(a[0], b[0]), apply(a[0], b[1]), apply(a[1], b[0]), apply(a[1], b[1])
    return min(found), max(found)


def _same_length(a: Bounds, b: Bounds) -> Bounds:
    top = 1 << max(a[1], b[1], ~a[0], ~b[0]).bit_length()
    return -top if min(a[0], b[0]) < 0 else 0, top - 1


def _and(a: Bounds, b: Bounds) -> Bounds:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _same_length(a, b)


#: Those whose extremes lie at the extremes of their arguments.
_MONOTONIC: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MIN: min,
    Op.MAX: max,
    Op.DIV: lambda x, y: x // max(y, 1),
    Op.SHL: lambda x, y: x << min(y, 64),
    Op.SHR: lambda x, y: x >> min(y, 64),
    Op.LT: lambda x, y: int(x < y),
    Op.LE: lambda x, y: int(x <= y),
}
#: The bounds of the others before they wrap.
_RULES: dict[Op, Callable[..., Bounds]] = {
    Op.NEG: lambda a: (-a[1], -a[0]),
    Op.REM: lambda a, b: (0, min(a[1], max(b[1], 1) - 1)),
    Op.AND: _and,
    Op.OR: _same_length,
    Op.XOR: _same_length,
    Op.EQ: lambda a, b: (0, int(a[0] <= b[1] and b[0] <= a[1])),
    Op.NE: lambda a, b: (0, int(not a[0] == a[1] == b[0] == b[1])),
    Op.BIT_COUNT: lambda a: (0, 32),
    Op.BIT_LENGTH: lambda a: (0, 32),
}
