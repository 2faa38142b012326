"""Takes the overflow checks out of a preemptible loop that only computes.

A check there only sets a flag, which preempts the loop after that round. The faults are reported,
in their order, wherever the loop is left. Nothing can tell the difference, as the loop has no effect.
"""

from __future__ import annotations

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Instr, Loop, Op, Stmt, Type, Var
from vkasync.ir.overflow import is_overflow_check
from vkasync.ir.tasks import Fail, Return

_MOST_FLAGS = 4  # a GPU has few registers for them


def defer_checks(loop: Loop) -> list[ir.If]:
    """Gives the checks of the flags, for where the loop is preempted.

    The flags are false until a fault, so they need no place in a frame: every case starts with such variables at zero.
    """
    inner = list(ir.walk(loop.body))
    flags = {each: Var("overflowed", Type.BOOL) for each in inner if is_overflow_check(each)}
    fails = [each for each in inner if isinstance(each, Fail)]
    if not (len(flags) == len(fails) <= _MOST_FLAGS and all(map(_only_computes, inner))):
        return []

    def reports() -> list[ir.If]:
        return [ir.If(flag, list(check.bodies()[0])) for check, flag in flags.items()]

    for body in list(ir.bodies_in(loop.body)):
        builder = Builder(loop.span)
        for statement in body:
            if statement in flags:
                (failed,) = statement.reads()
                builder.assign(flags[statement], builder.op(Op.OR, flags[statement], failed))
                continue
            if isinstance(statement, ir.Break | Return) or (
                isinstance(statement, ir.Exit) and statement.block not in inner
            ):
                builder.out += reports()
            builder.add(statement)
        body[:] = builder.out
    return reports()


def _only_computes(statement: Stmt) -> bool:
    if isinstance(statement, Instr):
        return not (statement.element or statement.buffer or statement.op in ir.EFFECTS)
    if isinstance(statement, Fail):
        return not statement.details
    return type(statement) in (ir.If, ir.Block, ir.Exit, ir.Break, Return)
