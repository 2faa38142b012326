"""Lets code in a loop keep what it has found out about a value, for as long as that value stays the same.

The variables that hold it are reset where they are used. Once the task is whole, each reset moves out of the loops that
do not change the value. So nothing is compared at run time, and a value that is new in each round costs nothing more.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from vkasync.frontend.context import Context
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Instr, Op, Operand, Stmt, Type, Var


def remembered(cx: Context, about: Sequence[Operand], start: int) -> Var:
    """An i32 that has `start`, or else what this place last put in it while `about` had the same values."""
    variable = Var("remembered", Type.I32)
    cx.add(reset := ir.copy(variable, Const(Type.I32, start)))
    cx.locals.resets[reset] = about
    return variable


def move_resets(body: list[Stmt], resets: Mapping[Stmt, Sequence[Operand]]) -> None:
    if not resets:
        return
    writes = Counter[Operand](each for statement in ir.walk(body) for each in statement.writes())
    for statements in list(ir.bodies_in(body)):  # outer loops come first
        for loop in [each for each in statements if isinstance(each, ir.Loop)]:
            changing = set[Operand](each for statement in ir.walk(loop.body) for each in statement.writes())
            for each in ir.walk(loop.body):
                if isinstance(each, Instr) and each.op is Op.COPY and each.args[0] not in changing:
                    changing -= {target for target in each.writes() if writes[target] == 1}
            steady = [
                each for each in ir.walk(loop.body) if each in resets and changing.isdisjoint(resets[each])
            ]
            for inner in list(ir.bodies_in(loop.body)) if steady else ():
                inner[:] = (each for each in inner if each not in steady)
            at = statements.index(loop)
            statements[at:at] = steady
