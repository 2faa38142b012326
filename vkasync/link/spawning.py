"""Tells the scheduler where tasks await their groups and where timers start; see `shaders.backlog`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vkasync.ir.nodes import Span
from vkasync.passes.split import StateMachines
from vkasync.shaders.options import SchedulerOptions
from vkasync.shaders.sync import groups


def _is_within(span: Span | None, function: Callable[..., Any]) -> bool:
    code = function.__code__
    return span is not None and (
        (span.file, span.function) == (code.co_filename, code.co_name) or _is_within(span.caller, function)
    )


def describe_spawning(options: SchedulerOptions, machines: StateMachines) -> None:
    yields = [each for each in machines.states if each.is_yield]
    options.group_ends = tuple(each.number for each in yields if _is_within(each.span, groups.end._function))
    options.timers = tuple(start.number for task, start in machines.starts.items() if task.is_timer)
    options.spawns = bool(options.group_ends)
