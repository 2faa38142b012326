"""Does for a kernel what a driver cannot do once the variables are in memory; see `Target.masks_assignments`.

A read takes the value that was last assigned or read on the way to it, and a short branch of arithmetic becomes
selects. Assignments that nothing reads any more are dropped. The kernel that is given is not changed.

Invariant: only temporaries and constants stand in for variables, and only in or under the list that assigns them.
"""

from __future__ import annotations

from dataclasses import replace

from vkasync.ir.fold import TOTAL, same
from vkasync.ir.liveness import Liveness
from vkasync.ir.nodes import COPY, Const, If, Instr, Loop, Op, Operand, Stmt, Switch, Var
from vkasync.ir.tiles import TileStmt
from vkasync.ir.variables import stored_variables

_MOST_OPERATIONS = 16  # in a branch that all lanes compute
# Some of these are undefined for certain operands, but then a select drops the result.
_HARMLESS = TOTAL | {Op.SHL, Op.SHR, Op.BIT_LENGTH, Op.CONVERT, Op.PARAMETER, Op.SEGMENT_LOW, Op.SEGMENT_HIGH}
_HARMLESS |= {Op.ACQUIRE, Op.RELEASE}  # a fence too many only orders more

_Known = dict[Operand, Operand]


def forwarded(body: list[Stmt]) -> list[Stmt]:
    out: list[Stmt] = []
    _Forwarder(body).add(body, {}, out)
    Liveness(out, prune=True)
    return out


class _Forwarder:
    def __init__(self, body: list[Stmt]) -> None:
        # `Liveness` would keep every assignment of a register, so plain variables take their places.
        self._homes: dict[Operand, Var] = {each: Var(each.name, each.type) for each in stored_variables(body)}
        self._copies: _Known = {}  # temporaries that only name another value
        self._assigned: dict[Stmt, dict[Var, None]] = {}
        self._short: set[Stmt] = set()
        self._survey(body)

    def _survey(self, body: list[Stmt]) -> tuple[dict[Var, None], float]:
        """Gives the stored variables that it assigns, and its operations: infinitely many unless all are harmless."""
        assigned, operations = dict[Var, None](), 0.0
        for statement in body:
            if isinstance(statement, Instr):
                if statement.target in self._homes:
                    assigned[statement.target] = None
                if statement.op is not COPY:
                    operations += 1 if statement.op in _HARMLESS else float("inf")
                continue
            own = self._assigned[statement] = {
                each: None for each in statement.writes() if each in self._homes
            }
            cost = 0 if isinstance(statement, If) else float("inf")
            for inner, inner_cost in map(self._survey, statement.bodies()):
                own |= inner
                cost += inner_cost
            if cost <= _MOST_OPERATIONS:
                self._short.add(statement)
            assigned |= own
            operations += cost
        return assigned, operations

    def add(self, body: list[Stmt], known: _Known, out: list[Stmt], *, stores: bool = True) -> list[Stmt]:
        """Adds its new code to `out`, and gives that. Without `stores`, assignments change only what is `known`."""
        for statement in body:
            args = tuple([self._read(each, known, out) for each in statement.reads()])
            if isinstance(statement, Instr):
                target, op = statement.target, statement.op
                if op is not COPY:
                    result = Var(target.name, target.type) if target in self._homes else target
                    out.append(Instr(op, result, args, statement.span, statement.buffer, statement.element))
                    if not result or result is target:
                        continue
                    args = (result,)
                assert target is not None
                self._assign(target, args[0], known, out if stores else [])
            elif isinstance(statement, TileStmt):
                values = tuple(Var(each.name, each.type) for each in statement.targets)
                out.append(replace(statement, targets=values, args=args))
                for target, value in zip(statement.targets, values, strict=True):
                    self._assign(target, value, known, out)
            elif statement in self._short:
                assert isinstance(statement, If)
                for target, chosen in self._straightened(statement, args[0], known, out):
                    self._assign(target, chosen, known, out if stores else [])
            else:
                out.append(self._construct(statement, args, known))
        return out

    def _read(self, operand: Operand, known: _Known, out: list[Stmt]) -> Operand:
        if type(operand) is Const:
            return operand
        if (home := self._homes.get(operand)) is None:
            return self._copies.get(operand, operand)
        if (value := known.get(operand)) is None:
            value = known[operand] = Var(home.name, home.type)
            out.append(Instr(COPY, value, (home,)))
        return value

    def _assign(self, target: Var, value: Operand, known: _Known, out: list[Stmt]) -> None:
        if (home := self._homes.get(target)) is None:
            self._copies[target] = value
        elif known.get(target) is not value:
            known[target] = value
            out.append(Instr(COPY, home, (value,)))

    def _straightened(
        self, branch: If, holds: Operand, known: _Known, out: list[Stmt]
    ) -> list[tuple[Var, Operand]]:
        """Computes both sides, and gives what the variables hold afterwards."""
        for each in self._assigned[branch]:
            self._read(each, known, out)
        then, otherwise, outcome = dict(known), dict(known), list[tuple[Var, Operand]]()
        self.add(branch.then, then, out, stores=False)
        self.add(branch.otherwise, otherwise, out, stores=False)
        for each in self._assigned[branch]:
            if not same(value := then[each], otherwise[each]):
                out.append(
                    Instr(Op.SELECT, value := Var("", each.type), (holds, then[each], otherwise[each]))
                )
            outcome.append((each, value))
        return outcome

    def _construct(self, statement: Stmt, args: tuple[Operand, ...], known: _Known) -> Stmt:
        before = dict(known)
        for each in self._assigned[statement]:
            known.pop(each, None)
        match statement:
            case If():
                return If(args[0], *(self.add(each, dict(before), []) for each in statement.bodies()))
            case Switch():
                return Switch(
                    args[0], [(labels, self.add(each, dict(before), [])) for labels, each in statement.cases]
                )
            case Loop():
                return Loop(self.add(statement.body, dict(known), []), statement.span, statement.trips)
        return statement
