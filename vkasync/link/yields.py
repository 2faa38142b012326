"""Tells the scheduler why the tasks of a program that spawns may leave their lanes; see `shaders.balance`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vkasync.ir.nodes import Buffer, Span, Type
from vkasync.passes.split import StateMachines
from vkasync.shaders import deque
from vkasync.shaders.layout import POLLER_WORDS
from vkasync.shaders.options import SchedulerOptions
from vkasync.shaders.sync import groups, parking


def _is_within(span: Span | None, function: Callable[..., Any]) -> bool:
    code = function.__code__
    return span is not None and (
        (span.file, span.function) == (code.co_filename, code.co_name) or _is_within(span.caller, function)
    )


def describe_yields(options: SchedulerOptions, machines: StateMachines) -> int:
    """Gives the words that a context needs at the end of each lane's stack."""
    yields = [each for each in machines.states if each.is_yield]
    options.group_ends = tuple(each.number for each in yields if _is_within(each.span, groups.end._function))
    options.timers = tuple(start.number for task, start in machines.starts.items() if task.is_timer)
    options.polls = bool(options.group_ends) and not all(
        _is_within(each.span, parking.park) for each in yields
    )
    options.poller_ends = Buffer("poller_ends", Type.U32, deque.END_WORDS // 2 * options.width, shared=True)
    return POLLER_WORDS if options.polls else 0
