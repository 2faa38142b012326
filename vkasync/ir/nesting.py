"""Refuses code that is nested too deeply for drivers, or for the compiler's own recursion."""

from __future__ import annotations

from typing import NoReturn

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Span, Stmt
from vkasync.ir.refusals import refuse_at
from vkasync.ir.tasks import TaskCode

#: Lavapipe silently miscompiles past about 80 levels, and the scheduler takes some of them.
_DEEPEST_ON_DEVICE = 64
_DEEPEST_WITH_BLOCKS = 150


def refuse_nesting(span: Span) -> NoReturn:
    refuse_at(
        span,
        "this code is nested too deeply, counting the plain functions that it calls",
        "return early, name parts of long expressions, or move the inner part into a task",
    )


def _limit(body: list[Stmt], most: int, span: Span) -> None:
    level = [body]
    for _ in range(most):
        span = next((each.span for body in level for each in body if isinstance(each, ir.Instr)), span)
        level = [inner for body in level for each in ir.controls_in(body) for inner in each.bodies() if inner]
        if not level:
            return
    refuse_nesting(span)


def limit_nesting(task: TaskCode) -> None:
    _limit(task.body, _DEEPEST_WITH_BLOCKS, task.span)


def limit_device_nesting(body: list[Stmt], span: Span) -> None:
    """Checks a task's code after `passes.structure` has turned its blocks into branches."""
    _limit(body, _DEEPEST_ON_DEVICE, span)
