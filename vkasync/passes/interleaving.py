"""Runs several short items of a range at a time, statement by statement, so that their loads overlap.

The items of a range are concurrent, so any interleaving of them is right. As long as no item of a batch has had an
effect, a failed check just leaves the interleaved loop. The range's own loop then comes to the same item, and
reports the fault.

The loop is software-pipelined: each iteration finishes one batch and loads the next. Otherwise NVIDIA's compiler
moves each load down to its use, to save registers, and the loads are waited for one after another.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.liveness import inputs_of
from vkasync.ir.machine import TASKS
from vkasync.ir.nodes import Block, Instr, Loop, Op, Operand, Span, Stmt, Type, Var
from vkasync.ir.tasks import HEALTHY, RESUMED, Fail, Register, Return
from vkasync.passes.batches import straightened
from vkasync.passes.cloning import Cloner, can_clone

_MOST_FUEL = 640  # of all the items together
_MOST_TOGETHER = 8


def interleaved(item: list[Stmt], cursor: Sequence[Var], total: list[Var], span: Span) -> list[Stmt]:
    """Gives a loop to put before the range's own, which then runs only the last few items. It may give nothing."""
    item, (position, end, stride) = list(straightened(item)), cursor
    inner = list(ir.walk(item))
    together = 1 << (min(_MOST_FUEL // fuel.cost(item), _MOST_TOGETHER) | 1).bit_length() - 1
    written = {variable for each in inner for variable in each.writes()}
    inputs = set(inputs_of([*item, Return(tuple(total))]))
    if (
        together == 1
        or not can_clone(item)
        or any(isinstance(each, Loop | Return) for each in inner)
        or not any(isinstance(each, Instr) and each.element and each.target for each in inner)
        or any(isinstance(each, Register) and each not in (TASKS, RESUMED) for each in written)
        or not inputs & written <= {position, *total}
    ):
        return []
    weave, copies = _Weave(span, total), []
    following: Operand = position
    for _ in range(together):
        cloner, last = Cloner((inputs - {position}) | set(total)), following
        weave.assign(cloner.variable(position), following)
        following = weave.op(Op.ADD, following, stride)
        copies.append(list(_steps(cloner.body(item), total)))
    weave.gives_up = weave.op(Op.LE, end, last)
    for same in zip(*copies, strict=True):
        weave.take([statement for step in same for statement in step])
    weave.decide()
    loads, rest, is_loaded = weave.out[: weave.loaded], weave.out[weave.loaded :], Var("loaded", Type.BOOL)
    taking = [*weave.tallies, ir.copy(position, following), ir.copy(is_loaded, ir.TRUE)]
    weave.done.body += [
        ir.copy(is_loaded, ir.FALSE),
        Loop([ir.If(is_loaded, rest), *loads, *taking], span),
    ]
    return [weave.done]


class _Weave(Builder):
    def __init__(self, span: Span, total: list[Var]) -> None:
        super().__init__(span)
        self.done, self.tallies = Block(), list[Stmt]()
        self.gives_up: Operand = ir.FALSE
        self.loaded = 0  # the length of the first stage, which loads and checks but has no effect
        self._total, self._is_committed, self._may_have_failed = total, False, False

    def decide(self) -> None:
        """Leaves the loop if one of the checks so far has failed."""
        with self.when(self.gives_up):
            self.add(ir.Exit(self.done))
        self.loaded = self.loaded if self.gives_up is ir.FALSE else len(self.out)
        self.gives_up = ir.FALSE

    def take(self, step: list[Stmt]) -> None:
        """Adds the same step of every item."""
        inner = list(ir.walk(step))
        if any(TASKS in each.writes() for each in step):
            self.tallies += step
            return
        if not self._is_committed and all(map(_is_check, step)):
            for check in step:
                self.gives_up = self.op(Op.OR, self.gives_up, check.reads()[0])
            return
        fails = any(isinstance(each, Fail) for each in inner)
        self._is_committed |= fails or any(map(self._has_effect, inner))
        if self._is_committed or any(
            isinstance(each, Instr) and (each.op is Op.LOAD or each.buffer) for each in inner
        ):
            self.decide()
        self._may_have_failed |= fails
        for statement in step:
            is_guard = isinstance(statement, ir.If) and statement.condition is HEALTHY
            self.out += statement.bodies()[0] if is_guard and not self._may_have_failed else [statement]
        if not self._is_committed and any(isinstance(each, Instr) and each.element for each in inner):
            self.loaded = len(self.out)

    def _has_effect(self, statement: Stmt) -> bool:
        if isinstance(statement, Instr) and statement.op in ir.EFFECTS and statement.buffer is None:
            return True
        return any(each in self._total or isinstance(each, Register) for each in statement.writes())


def _is_check(statement: Stmt) -> bool:
    match statement:
        case ir.If(then=[Fail()], otherwise=[]):
            return True
    return False


def _steps(item: list[Stmt], total: list[Var]) -> Iterator[list[Stmt]]:
    """Cuts an item into steps, between which other items may run.

    No cut falls between a read and a write of what the items share, which is the total and the count of tasks.
    """
    step: list[Stmt] = []
    holds_count = holds_total = False
    for statement in item:
        step.append(statement)
        holds_total |= any(
            operand in total for each in ir.walk([statement]) for operand in (*each.reads(), *each.writes())
        )
        if isinstance(statement, Instr):
            holds_count = (holds_count or TASKS in statement.args) and statement.target is not TASKS
        if not (holds_count or holds_total):
            yield step
            step = []
    yield step
