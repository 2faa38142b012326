"""Limits how much code a pass may add to a program, since a driver's time grows faster than a module's size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vkasync.ir.size import statement_count
from vkasync.ir.tasks import TaskCode

#: About as many as the scheduler has. The benchmarks' programs grow by less than a third of this.
MOST_ADDED_STATEMENTS = 5000


def within_budget(tasks: Sequence[TaskCode]) -> Iterator[TaskCode]:
    """Gives a pass one task at a time, until it has added too much. Ranges and subgroup tasks are the likeliest to
    be hot, so they come first.
    """
    added = 0
    for task in sorted(tasks, key=lambda task: not (task.combine or task.together)):
        before = statement_count(task.body)
        yield task
        added += statement_count(task.body) - before
        if added > MOST_ADDED_STATEMENTS:
            return
