"""Estimates what code costs in fuel, of which an instruction uses about one unit.

A loop is preemptible unless it has a small constant count or suspends in every iteration.

Invariant: every loop iteration costs at least `LEAST_PER_TURN`, even in a branch that the lane does not take. On a
driver that caps the loop iterations of a dispatch, the scheduler relies on that to stop in time.
"""

from __future__ import annotations

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Loop, Op, Stmt
from vkasync.ir.overflow import is_overflow_check
from vkasync.ir.tasks import Await, BoxLoad
from vkasync.ir.tiles import IfWide, TileStmt

LEAST_PER_TURN = 4
LEAST_PER_STEP = 16
_LONGEST_UNBROKEN = 1024
_MEMORY_ACCESS = 8
_COSTLY = 512
# Overflow checks count as nothing, so that the passes treat a loop alike with them and without.
_FREE = frozenset({Op.COPY, *ir.OVERFLOWS})


def suspends_in_every_round(statement: Stmt) -> bool:
    return isinstance(statement, Loop) and any(
        isinstance(each, Await) for each in ir.controls_in(statement.body)
    )


def is_preemptible(loop: Loop) -> bool:
    if loop.is_unbroken or suspends_in_every_round(loop):
        return False
    return loop.trips is None or (
        loop.trips > 1 and loop.trips * _instructions(loop.body) > _LONGEST_UNBROKEN
    )


def _rounds(loop: Loop) -> int:
    if is_preemptible(loop):
        return 1
    # A loop that suspends runs from its await to its end, and then from its start to the await.
    return 2 if loop.trips is None else loop.trips + 1


def _instructions(body: list[Stmt], alone: bool = False) -> int:
    total = 0
    for statement in body:
        if isinstance(statement, ir.Instr):
            is_access = statement.element and type(statement) is not BoxLoad
            total += _MEMORY_ACCESS if is_access else not (statement.element or statement.op in _FREE)
        elif isinstance(statement, Loop):
            inner = _instructions(statement.body, alone)
            unbroken = (statement.trips or 0) * inner
            total += unbroken if statement.is_unbroken or 0 < unbroken <= _LONGEST_UNBROKEN else inner
        elif isinstance(statement, TileStmt):
            total += _MEMORY_ACCESS + len(statement.targets) // 4
        elif isinstance(statement, IfWide):
            total += _instructions(statement.then)
        elif not is_overflow_check(statement):
            ways = [_instructions(each, alone) for each in statement.bodies()]
            total += 1 + (max(ways, default=0) if alone else sum(ways))
    return total


def is_costly(body: list[Stmt]) -> bool:
    """Whether one pass over `body` may take so long that it pays to gather lanes that are in the same state."""
    return _longest_path(body) >= _COSTLY


def _longest_path(body: list[Stmt]) -> int:
    total = _instructions([each for each in body if isinstance(each, ir.Instr)])
    for statement in ir.controls_in(body):
        inner = max(map(_longest_path, statement.bodies()), default=0)
        if isinstance(statement, Loop) and not any(
            isinstance(each, Await) for each in ir.walk_control(statement.body)
        ):
            inner *= _COSTLY if statement.trips is None else statement.trips
        total += inner if statement.bodies() else _instructions([statement])
    return total


def turns(body: list[Stmt]) -> int:
    """The most loop iterations in one pass over `body`. A preemptible loop counts once, as it spends fuel itself."""
    total = 0
    for statement in ir.controls_in(body):
        inner = sum(map(turns, statement.bodies()))
        total += _rounds(statement) * (1 + inner) if isinstance(statement, Loop) else inner
    return total


def cost(body: list[Stmt], *, alone: bool = False) -> int:
    """Lanes that run together pay for both sides of a branch. One that is `alone` takes only one."""
    return max(_instructions(body, alone), LEAST_PER_TURN * (1 + turns(body)))
