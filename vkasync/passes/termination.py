"""Finds the loops that are sure to end: those that count by one towards a bound which they do not change."""

from __future__ import annotations

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Instr, Loop, Op, Operand, Stmt, Var
from vkasync.passes.batches import straightened
from vkasync.passes.structure import always_leaves

_Count = tuple[Operand, int]  # a value at the start of the iteration, and what has been added to it since
_Bound = tuple[Operand, int]  # a counter that has not reached its bound, and the step that moves it closer


def may_not_end(body: list[Stmt]) -> bool:
    return any(
        isinstance(each, Loop) and each.trips is None and not _Iteration(each).ends()
        for each in ir.walk(body)
    )


class _Iteration:
    """Follows the loop's body once, to learn which counters it tests and how it changes them."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._changing = {variable for each in ir.walk(loop.body) for variable in each.writes()}
        self._counts: dict[Operand, _Count | None] = {}
        self._implied: dict[Operand, set[_Bound]] = {}  # what follows from each bool's being true
        self._held: set[_Bound] = set()  # what holds in any iteration that stays in the loop
        self._follow(loop.body)

    def ends(self) -> bool:
        return any(self._count(counter) == (counter, step) for counter, step in self._held)

    def _count(self, operand: Operand) -> _Count | None:
        return self._counts.get(operand, (operand, 0))

    def _follow(self, body: list[Stmt]) -> None:
        for statement in straightened(body):
            if isinstance(statement, Instr) and statement.target:
                self._set(statement.target, self._sum(statement), self._bounds(statement))
            elif isinstance(statement, ir.If) and always_leaves(statement.otherwise, self._loop):
                self._held |= self._implied.get(statement.condition, set())
                self._follow(statement.then)
            else:
                self._forget(statement)

    def _set(self, variable: Var, count: _Count | None, bounds: set[_Bound]) -> None:
        self._counts[variable], self._implied[variable] = count, bounds

    def _forget(self, statement: Stmt) -> None:
        implied = self._implied.get(statement.condition, set()) if isinstance(statement, ir.If) else set()
        for variable in (variable for each in ir.walk([statement]) for variable in each.writes()):
            self._set(variable, None, set())
        match statement:  # this is how the front end compiles `a and b`
            case ir.If(condition, otherwise=[Instr(Op.COPY, Var() as both, (first,))]) if first is condition:
                self._set(both, None, implied)

    def _sum(self, instr: Instr) -> _Count | None:
        count = self._count(instr.args[0]) if instr.args else None
        match instr:
            case Instr(Op.COPY):
                return count
            case Instr(Op.ADD | Op.SUB, args=(_, Const(kind, added))) if count and kind.is_integer:
                return count[0], count[1] + int(added if instr.op is Op.ADD else -added)
        return None

    def _bounds(self, instr: Instr) -> set[_Bound]:
        if instr.op in (Op.COPY, Op.AND):
            return set[_Bound]().union(*(self._implied.get(each, ()) for each in instr.args))
        if instr.op is not Op.LT:
            return set()
        lower, upper = map(self._count, instr.args)
        pairs = ((lower, upper, 1), (upper, lower, -1))
        return {
            (counter[0], step)
            for counter, bound, step in pairs
            if counter and bound and bound[0] not in self._changing
        }
