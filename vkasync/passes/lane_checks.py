"""Merges the bounds checks of unrolled accesses in a collective region, where each index is the lane plus a
constant.

Before the first access, one test compares the highest index with each length. The original checks run only if that
test fails, so the same fault is reported. No check moves ahead of a write, which must happen even if a later index is
bad. The accesses share one guard. They also start from the lane's own address, so that their indices are
constants and need no register.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Const, Instr, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import HEALTHY, LANE, Fail, Register

_WORDS = (Type.I32, Type.U32)
_LARGEST_OFFSET = 1 << 30  # so that no sum wraps or is negative
_FEWEST_MERGED = 4


class _Sum(NamedTuple):
    """A variable's present value plus a constant, which is 0 unless the variable is `LANE` or None."""

    base: Var | None
    offset: int

    @property
    def is_bounded(self) -> bool:
        return self.base is None or self.base is LANE


class _Less(NamedTuple):
    left: _Sum
    right: _Sum
    negated: bool
    unsigned: bool


@dataclass
class _Group:
    #: Each check, with its test and details.
    checks: list[tuple[ir.If, _Less, list[_Sum]]] = field(default_factory=list)
    written: set[Var] = field(default_factory=set)  # the variables assigned since the first check


def merge_lane_checks(body: list[Stmt], width: int) -> None:
    _Merger(width).statements(body)
    for statement in body:
        for inner in statement.bodies():
            merge_lane_checks(inner, width)


class _Merger(Builder):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, self.group = width, _Group()
        self.known: dict[Operand, _Sum | _Less] = {}
        self.bases: set[Var | None] = set()  # the variables that `known` refers to
        self.own_addresses: dict[tuple[Operand, Operand, int], tuple[Operand, Operand]] = {}

    def statements(self, body: list[Stmt]) -> None:
        pending = body[::-1]
        while pending:
            statement = pending.pop()
            if isinstance(statement, ir.If) and self._always_holds(statement.condition):
                pending += statement.then[::-1]
                continue
            if not (isinstance(statement, Instr) or _is_access(statement) or self._joins_group(statement)):
                self._close_group()
                self.own_addresses = {}
            self._rebase(statement)
            self.add(statement)
            if any(
                isinstance(each, Instr) and each.element and each.op in ir.EFFECTS
                for each in ir.walk([statement])
            ):
                self._close_group()
            value = self._result(statement) if isinstance(statement, Instr) else None
            for variable in (each for inner in ir.walk([statement]) for each in inner.writes()):
                self._assigned(variable, value)
        self._close_group()
        body[:] = self.out

    def _assigned(self, variable: Var, value: _Sum | _Less | None) -> None:
        self.group.written.add(variable)
        self.known.pop(variable, None)
        self.own_addresses = {key: own for key, own in self.own_addresses.items() if variable not in key}
        if variable in self.bases:
            self.known, self.bases = {}, set()
        elif value is not None and not isinstance(variable, Register):
            self.known[variable] = value
            self.bases |= {value.base} if isinstance(value, _Sum) else {value.left.base, value.right.base}

    def _sum(self, operand: Operand) -> _Sum | None:
        if operand.type not in _WORDS or (isinstance(operand, Register) and operand is not LANE):
            return None
        if isinstance(operand, Const):
            return _Sum(None, int(operand.value)) if 0 <= operand.value < _LARGEST_OFFSET else None
        value = self.known.get(operand)
        return value if isinstance(value, _Sum) else _Sum(operand, 0)

    def _result(self, instr: Instr) -> _Sum | _Less | None:
        if instr.op is Op.NOT and isinstance(test := self.known.get(instr.args[0]), _Less):
            return test._replace(negated=not test.negated)
        if instr.op not in (Op.COPY, Op.CONVERT, Op.ADD, Op.LT) or instr.target is None:
            return None
        match [self._sum(each) for each in instr.args]:
            case [only] if instr.target.type in _WORDS:
                return only
            case [_Sum() as left, _Sum() as right] if instr.op is Op.LT:
                return _Less(left, right, negated=False, unsigned=instr.args[0].type is Type.U32)
            case [_Sum() as left, _Sum() as right] if left.is_bounded and right.is_bounded:
                if not (left.base and right.base) and left.offset + right.offset < _LARGEST_OFFSET:
                    return _Sum(left.base or right.base, left.offset + right.offset)
        return None

    def _rebase(self, statement: Stmt) -> None:
        """Moves the lane's part of an index into the address.

        Otherwise NVIDIA's compiler adds the constant part in 32 bits, and so cannot fold it into the instruction.
        """
        match statement:
            case ir.If(then=[Instr(element=Type() as element) as access]) if _is_access(statement):
                pass
            case Instr(element=Type() as element) as access:
                pass
            case _:
                return
        low, high, index, *values = access.args
        if (found := self._sum(index)) and found.base is LANE:
            key = (low, high, max(element.bits // 8, 1))
            self.own_addresses[key] = self.own_addresses.get(key) or self._own_address(*key)
            access.args = (*self.own_addresses[key], ir.u32(found.offset), *values)

    def _own_address(self, low: Operand, high: Operand, size: int) -> tuple[Operand, Operand]:
        own = self.op(Op.ADD, low, self.op(Op.MUL, self.convert(LANE, Type.U32), size))
        return own, self.op(Op.ADD, high, self.convert(self.op(Op.LT, own, low), Type.U32))

    def _always_holds(self, condition: Operand) -> bool:
        test = self.known.get(condition)
        return (
            isinstance(test, _Less)
            and not test.negated
            and (test.left.base, test.right.base) == (LANE, None)
            and test.left.offset + self.width <= test.right.offset
        )

    def _joins_group(self, statement: Stmt) -> bool:
        match statement:
            case ir.If(condition, [Fail() as fail], []) if isinstance(
                test := self.known.get(condition), _Less
            ):
                details = [each for each in map(self._sum, fail.details) if each]
                is_bound = test.negated and test.unsigned and test.left.base is LANE
                is_bound &= not fail.fault.unwinds  # a handler could tell how far the code had come
                if is_bound and test.right.base is not LANE and len(details) == len(fail.details):
                    if any(each.base in self.group.written for each in (test.right, *details)):
                        self._close_group()
                    if not self.group.checks:
                        self.group.written.clear()
                    self.group.checks.append((statement, test, details))
                    return True
        return False

    def _close_group(self) -> None:
        checks, self.group = self.group.checks, _Group()
        if len(checks) < _FEWEST_MERGED:
            return
        highest: dict[_Sum, _Sum] = {}
        merged: list[Stmt] = []
        for _, test, _ in checks:
            highest[test.right] = max(
                highest.get(test.right, test.left), test.left, key=lambda each: each.offset
            )
        with self.into(merged):
            fails: Operand = ir.FALSE
            for length, index in highest.items():
                fails = self.op(Op.OR, fails, self._is_beyond(index, length))
            with self.when(fails):
                for check, test, details in checks:
                    (fail,) = check.then
                    assert isinstance(fail, Fail)
                    shown = tuple(map(self._operand, details, fail.fault.details))
                    self.add(ir.If(self._is_beyond(test.left, test.right), [replace(fail, details=shown)]))
        first, dropped = self.out.index(checks[0][0]), {check for check, _, _ in checks}
        self.out[first:] = merged + [each for each in self.out[first:] if each not in dropped]

    def _is_beyond(self, index: _Sum, length: _Sum) -> Operand:
        return self.op(Op.LE, self._operand(length, Type.U32), self._operand(index, Type.U32))

    def _operand(self, value: _Sum, kind: Type) -> Operand:
        return self.op(Op.ADD, self.convert(value.base or ir.zero(kind), kind), value.offset)


def _is_access(statement: Stmt) -> bool:
    return (
        isinstance(statement, ir.If)
        and statement.condition is HEALTHY
        and all(isinstance(each, Instr) for each in (*statement.then, *statement.otherwise))
    )
