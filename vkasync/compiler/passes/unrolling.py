"""Repeats the bodies of short preemptible loops, so that they test their fuel less often."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from vkasync.compiler import ir
from vkasync.compiler.frontend.context import is_runtime_file
from vkasync.compiler.ir import Loop, Stmt, Var
from vkasync.compiler.passes import fuel
from vkasync.compiler.passes.cloning import Cloner, can_clone
from vkasync.compiler.passes.liveness import Liveness
from vkasync.compiler.passes.structure import falls_through
from vkasync.compiler.task_ir import TaskCode

_MOST_FUEL = 96  # of all the copies together
_MOST_COPIES = 8


def unroll_short_loops(tasks: Sequence[TaskCode]) -> None:
    for task in tasks:
        loops = [each for each in ir.walk(task.body) if isinstance(each, Loop) and _is_short(each)]
        if not loops:
            continue
        everywhere, at_head = _mentions(task.body), Liveness(task.body).at_head
        for loop in loops:
            inside = _mentions(loop.body)
            shared = [each for each in inside if each in at_head[loop] or inside[each] < everywhere[each]]
            copies = min(_MOST_FUEL // fuel.cost(loop.body), _MOST_COPIES)
            loop.body += [
                each
                for _ in range(copies - 1)
                for each in Cloner(shared, copies_buffers=False).body(loop.body)
            ]
            loop.trips = None


def _is_short(loop: Loop) -> bool:
    return (
        not is_runtime_file(loop.span.file)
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
