"""Unrolls short preemptible loops, so that they test their fuel less often.

A loop that only computes is not unrolled in place, but gets a second loop before it. That one runs several
iterations without a branch, on copies of the variables, and keeps the outcome if none of them would have left the
loop. Otherwise the original loop takes over.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.fold import is_total
from vkasync.ir.liveness import Liveness
from vkasync.ir.nodes import Block, Instr, Loop, Op, Operand, Stmt, Var
from vkasync.ir.overflow import is_overflow_check
from vkasync.ir.tasks import Register, TaskCode
from vkasync.passes.batches import straightened
from vkasync.passes.cloning import Cloner, can_clone
from vkasync.passes.structure import always_leaves, falls_through

_MOST_FUEL = 96  # of all the copies together
_MOST_FUEL_AHEAD = 192
_MOST_COPIES = 8


class _Impure(Exception):
    pass


def unroll_short_loops(tasks: Iterable[TaskCode]) -> None:
    for task in tasks:
        found = [
            (body, each)
            for body in ir.bodies_in(task.body)
            for each in body
            if isinstance(each, Loop) and _is_short(each)
        ]
        if not found:
            continue
        everywhere, at_head = _mentions(task.body), Liveness(task.body).at_head
        for body, loop in found:
            inside = _mentions(loop.body)
            try:
                body.insert(
                    body.index(loop), _ahead(loop, [each for each in inside if each in at_head[loop]])
                )
            except _Impure:
                _unroll(
                    loop,
                    [each for each in inside if each in at_head[loop] or inside[each] < everywhere[each]],
                )


def _is_short(loop: Loop) -> bool:
    return (
        not loop.span.is_privileged
        and fuel.is_preemptible(loop)
        and can_clone(loop.body)
        and falls_through(loop.body)
        and 2 * fuel.cost(loop.body) <= _MOST_FUEL
        and not any(
            isinstance(each, Loop) or getattr(each, "op", None) in ir.ATOMICS for each in ir.walk(loop.body)
        )
    )


def _mentions(body: list[Stmt]) -> Counter[Var]:
    return Counter(each for s in ir.walk(body) for each in (*s.reads(), *s.writes()) if isinstance(each, Var))


def _unroll(loop: Loop, shared: list[Var]) -> None:
    copies = min(_MOST_FUEL // fuel.cost(loop.body), _MOST_COPIES)
    loop.body += [
        each for _ in range(copies - 1) for each in Cloner(shared, copies_buffers=False).body(loop.body)
    ]
    loop.trips = None


def _ahead(loop: Loop, carried: list[Var]) -> Block:
    iterations, given_up = _IterationsAhead(loop, carried), Block()
    for _ in range(min(_MOST_FUEL_AHEAD // fuel.cost(loop.body), _MOST_COPIES)):
        iterations.compute(loop.body)
    iterations.add(ir.If(iterations.goes_on, [], [ir.Exit(given_up)]))
    kept = [
        (each, iterations.snapshot(iterations.values[each]))
        for each in carried
        if iterations.values[each] is not each
    ]
    given_up.body.append(
        replace(loop, body=[*iterations.out, *(ir.copy(*pair) for pair in kept)], trips=None)
    )
    return given_up


class _IterationsAhead(Builder):
    def __init__(self, loop: Loop, carried: list[Var]) -> None:
        super().__init__(loop.span)
        self.values: dict[Operand, Operand] = {each: each for each in carried}
        self.goes_on: Operand = ir.TRUE
        self._loop = loop

    def compute(self, body: list[Stmt]) -> None:
        for statement in straightened(body):
            if isinstance(statement, ir.If):
                self._branch(statement, self.values.get(statement.condition, statement.condition))
            elif isinstance(statement, Instr) and statement.target and _can_compute(statement):
                args = (self.values.get(each, each) for each in statement.args)
                self.values[statement.target] = self.emit(statement.op, statement.target.type, *args)
            else:
                raise _Impure

    def _branch(self, branch: ir.If, condition: Operand) -> None:
        if is_overflow_check(branch):  # the original loop reports it
            self.goes_on = self.op(Op.AND, self.goes_on, self.op(Op.NOT, condition))
        elif always_leaves(branch.otherwise, self._loop):
            self.goes_on = self.op(Op.AND, self.goes_on, condition)
            self.compute(branch.then)
        elif always_leaves(branch.then, self._loop):
            self.goes_on = self.op(Op.AND, self.goes_on, self.op(Op.NOT, condition))
            self.compute(branch.otherwise)
        else:
            before = dict(self.values), self.goes_on
            self.compute(branch.then)
            (then, then_goes_on), (self.values, self.goes_on) = (self.values, self.goes_on), before
            self.compute(branch.otherwise)
            self.goes_on = self._either(condition, then_goes_on, self.goes_on)
            self.values |= {
                each: self._either(condition, value, self.values.get(each, value))
                for each, value in then.items()
            }

    def _either(self, condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
        if if_false is condition:  # this is how the front end compiles `and`
            return self.op(Op.AND, condition, if_true)
        return if_true if if_true is if_false else self.select(condition, if_true, if_false)


def _can_compute(instr: Instr) -> bool:
    return is_total(instr) and not any(isinstance(each, Register) for each in instr.args)
