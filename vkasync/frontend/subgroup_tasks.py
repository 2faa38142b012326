"""What happens to a task's code once it is known whether it is a subgroup task."""

from __future__ import annotations

from vkasync.frontend import collectives  # noqa: F401
from vkasync.frontend.awaits import call_runtime, runtime_word
from vkasync.frontend.context import Context
from vkasync.frontend.memory import scratch  # noqa: F401
from vkasync.frontend.task_bodies import let_collect, refuse_outside_subgroup, width_of
from vkasync.frontend.tiles import memory  # noqa: F401
from vkasync.frontend.type_system.values import operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Stmt
from vkasync.ir.tasks import LANE, TaskCode


def divide_into_regions(cx: Context, task: TaskCode) -> None:
    runtime = cx.unit.runtime
    regions = runtime.divide_into_regions(task, width_of(cx))
    if not (words := regions.home_words):
        return
    cx.unit.note_block(words)
    whole: list[Stmt] = []
    with cx.into(whole):
        handle = runtime_word(cx, runtime.allocate_local, words)
        let_collect(cx, handle, refers=True)
        whole += map(ir.copy, regions.home, operands_of(call_runtime(cx, runtime.local_address, handle)))
        whole += task.body[:-1]
        call_runtime(cx, runtime.release_local, handle, words)
    task.body[:-1] = whole


def refuse_lane_index(task: TaskCode) -> None:
    """In a task that one lane runs."""
    for statement in () if task.together else ir.walk(task.body):
        if isinstance(statement, Instr) and LANE in statement.args:
            refuse_outside_subgroup(statement.span)
