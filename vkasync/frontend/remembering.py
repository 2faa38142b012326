"""Lets code in a loop keep what it has found out from one round to the next.

The variables that hold it are reset where they are used. Once the task is whole, each reset moves out of all its loops.
"""

from __future__ import annotations

from collections.abc import Set

from vkasync.frontend.context import Context
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Stmt, Var


def remembered(cx: Context, start: Const) -> Var:
    """It has `start`, or else what this place last put in it."""
    variable = Var("remembered", start.type)
    cx.add(reset := ir.copy(variable, start))
    cx.locals.resets.add(reset)
    return variable


def move_resets(body: list[Stmt], resets: Set[Stmt]) -> None:
    for statements in list(ir.bodies_in(body)) if resets else ():  # outer loops come first
        for loop in [each for each in statements if isinstance(each, ir.Loop)]:
            moved = [each for each in ir.walk(loop.body) if each in resets]
            for inner in list(ir.bodies_in(loop.body)) if moved else ():
                inner[:] = (each for each in inner if each not in resets)
            at = statements.index(loop)
            statements[at:at] = moved
