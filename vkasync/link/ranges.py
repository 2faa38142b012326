"""Tells the scheduler which ranges it may spread as soon as they start, and how to add up their totals."""

from __future__ import annotations

import functools
from typing import Any

from vkasync.frontend import Splice, Unit
from vkasync.frontend.containers.access import words_in
from vkasync.frontend.tasks import runtime_task
from vkasync.ir.nodes import Buffer, Type
from vkasync.ir.tasks import TaskCode
from vkasync.link.pipeline import Lowering
from vkasync.passes.inline_combines import LEFT, inline_combines, total_words
from vkasync.passes.phase_queues.steps import Protocol
from vkasync.passes.tallies import Tallying
from vkasync.shaders import crews, layout, pool_layout, tallies
from vkasync.shaders.options import SchedulerOptions
from vkasync.shaders.tuning import Tuning


def crew_protocol(unit: Unit, width: int, tuning: Tuning) -> Protocol:
    step = functools.cache(lambda name: runtime_task(unit, getattr(crews, name)))
    return Protocol(step, width, tuning.fewest_queued_phases, tuning.most_queued_phases, 2 * tuning.bulk_fuel)


def tallying(unit: Unit, tuning: Tuning) -> Tallying:
    def tasks_for(kind: Any) -> tuple[TaskCode, TaskCode]:
        _, cells = kind
        shape = tallies.Shape(*(words_in(cell.read()) for cell in cells))
        return runtime_task(unit, tallies.begin, shape=shape), runtime_task(unit, tallies.end, shape=shape)

    return Tallying(tuning.fewest_tallied_items, tasks_for)


def describe_ranges(options: SchedulerOptions, lowered: Lowering) -> int:
    """Sets the options of `shaders.dealing`, `teams` and `gathering`. Gives the largest size class that they use."""
    machines = lowered.machines
    ranges = {machines.starts[task].number: task for task in lowered.combines}
    options.dealt, options.deals = tuple(ranges), bool(ranges)
    options.leaves = tuple(state for state, task in ranges.items() if task.is_leaf)
    options.even = tuple(state for state, task in ranges.items() if task.is_even)
    options.with_status = tuple(state for state in options.leaves if ranges[state].has_status)
    options.regrouped = tuple(
        state
        for state in options.leaves
        if options.kinds and ranges[state].grain != 0 and not ranges[state].is_flat
    )
    inputs = max((machines.starts[task].inputs for task in ranges.values()), default=layout.TOTAL)
    notes = pool_layout.NOTICE + inputs - (layout.TOTAL - 1)
    options.pool_notes = Buffer("pool_notes", Type.U32, notes, shared=True)

    combines = {
        state: lowered.combines[task] for state, task in ranges.items() if total_words(lowered.combines[task])
    }
    words, in_flight = max(map(total_words, combines.values()), default=0), options.tuning.slots_in_flight
    options.total_words, options.slots_in_flight = words, max(in_flight // max(words, 1), min(in_flight, 2))
    options.totals = Buffer("totals", Type.U32, LEFT + (2 + options.slots_in_flight) * words)
    options.halvings = options.width.bit_length() - 1
    copies = 2 * options.halvings + options.slots_in_flight
    options.combine_totals = tuple(
        Splice(inline_combines(combines, options.totals, words)) for _ in range(copies)
    )
    options.queues = lowered.has_queues
    if not ranges:
        return 0
    slots = min(2 * options.tuning.most_teams * words, pool_layout.MOST_SLOT_WORDS) + options.width * words
    pool = layout.HEAD + options.stack_words + slots + pool_layout.words_after_slots(notes)
    return layout.size_class(max(pool, options.tuning.queue_words * options.queues))
