"""Lets a task run ahead of its phases, and hands many of them to one crew. `shaders.crews` has the protocol.

Between two `va.each`, a task often computes only from its own variables. So it can know its next phases before the
first has run. `stretches` finds such code, `recording` puts a copy before it that only records the phases, and `crews`
builds the task that runs them, from the ranges that `phases` accepts.
"""

from __future__ import annotations

from vkasync.ir.liveness import Liveness
from vkasync.ir.size import statement_count
from vkasync.ir.tasks import TaskCode
from vkasync.passes.phase_queues.phases import add_gates
from vkasync.passes.phase_queues.recording import Attempt
from vkasync.passes.phase_queues.steps import Protocol
from vkasync.passes.phase_queues.stretches import Survey, can_queue_in

_MOST_ADDED = 24_000  # statements, to a whole program


def queue_phases(tasks: list[TaskCode], protocol: Protocol) -> list[TaskCode]:
    """Gives the tasks that it has added."""
    if protocol.fewest_phases == 0 or not any(task.is_leaf for task in tasks):
        return []
    survey, attempts = Survey(protocol, tasks), list[Attempt]()
    for task in tasks[0].reached():  # callers come first
        is_covered = any(task in each.inlined for each in attempts)
        if can_queue_in(task) and not is_covered and (stretches := list(survey.stretches(task.body))):
            live = Liveness(task.body)
            found = (Attempt(survey, task, each, live) for each in stretches)
            attempts += (each for each in found if each.is_worth_it())
    added, gated, size = dict[TaskCode, None](), dict[TaskCode, None](), 0
    for attempt in attempts:  # only now, as each has copied the tasks that it calls
        if size < _MOST_ADDED:
            crew = attempt.install()
            fresh = [each for each in (crew, protocol.step("take"), *crew.callees()) if each not in tasks]
            size += statement_count(attempt.out) + sum(
                statement_count(each.body) for each in set(fresh).difference(added)
            )
            added |= dict.fromkeys(fresh)
            gated |= dict.fromkeys(each for site in attempt.sites for each in site.phase.subgroup_tasks)
    add_gates(protocol, gated, tasks)
    return list(added)
