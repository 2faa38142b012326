"""Sizes the lanes' stacks, and finds whether a frame ever has to leave one by itself; see `shaders.promotion`."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from vkasync.ir.machine import State
from vkasync.ir.tasks import TaskCode
from vkasync.link.stepping import may_regroup
from vkasync.passes.split import StateMachines
from vkasync.shaders import layout
from vkasync.shaders.options import SchedulerOptions
from vkasync.shaders.tuning import Tuning

_LEAST_LIMIT = 16
_MOST_SHALLOW_WORDS = 2 * layout.MOST_WHOLE_WORDS  # of a parked task, if that spares the code for promoting


def describe_stack(options: SchedulerOptions, machines: StateMachines) -> int:
    """Gives the words of the largest block that a task can need to leave its lane whole, unless it is one frame."""
    states, stack, tuning = machines.states, machines.stack, options.tuning
    registers = max(len(stack.registers), *(each.inputs for each in states))
    headroom = max(each.frame for each in states) + registers
    if any(task.is_lone_wait for task in machines.starts) or may_regroup(machines, options.width):
        headroom += layout.GRANULE  # these copy whole granules
    limit, depth = _limit(states, tuning.stack_words - headroom, tuning), _greatest_depth(machines)
    whole = layout.HEAD + depth + registers
    options.promotes = any(each.forks for each in states) or whole > _MOST_SHALLOW_WORDS
    if not options.promotes:
        limit = max(int(depth), _LEAST_LIMIT)
    options.stack, options.register_words = stack.buffer, registers
    options.stack_limit, options.stack_words = limit, limit + headroom
    stack.buffer.length = options.stack_words
    return layout.MOST_WHOLE_WORDS if options.promotes else int(whole)


def _limit(states: Sequence[State], most: int, tuning: Tuning) -> int:
    awaiting = max((each.frame for each in states if each.traced), default=0)
    return max(min(max(tuning.stack_frames * awaiting, 3 * _LEAST_LIMIT), most), _LEAST_LIMIT)


def _greatest_depth(machines: StateMachines) -> float:
    """The most words of frames that a stack can hold, which is infinite with recursion."""
    depths: dict[TaskCode, int] = {}
    try:
        for task in graphlib.TopologicalSorter(machines.awaited).static_order():
            below = max((depths[callee] for callee in machines.awaited[task]), default=0)
            depths[task] = machines.frames[task] + below
    except graphlib.CycleError:
        return float("inf")
    return max(depths.values()) + sum(depth for task, depth in depths.items() if task.stores_exceptions)
