"""The passes over a program's tasks, in the order in which they run.

Three groups run elsewhere, because a translation depends on their results, or they work on one state at a time:
- `collective_regions`, with `uniformity`, `unison`, `lane_prints` and `lane_throws`, for each subgroup task;
- `needless_overflows` and `widths`, between the translations in `link.translation`;
- `deferred_checks`, `lockstep`, `predication` and `failing`, inside `split`.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from vkasync.ir.liveness import Liveness
from vkasync.ir.machine import Stack
from vkasync.ir.nodes import Operand, Stmt, walk
from vkasync.ir.tasks import Fail, TaskCode, children_of
from vkasync.ir.writes import Use, written_addresses
from vkasync.passes.batches import batch_loops
from vkasync.passes.boxing import Heap, box_arguments
from vkasync.passes.flat_ranges import flatten_ranges
from vkasync.passes.growth import within_budget
from vkasync.passes.inline_combines import choose_dealt_ranges
from vkasync.passes.lifetimes import keep_escaping_storage
from vkasync.passes.needless_checks import drop_needless_checks
from vkasync.passes.phase_queues import queue_phases
from vkasync.passes.phase_queues.steps import Protocol
from vkasync.passes.range_joins import outline_range_joins
from vkasync.passes.sharing import answer_sharing
from vkasync.passes.simplify import simplify
from vkasync.passes.split import StateMachines
from vkasync.passes.structure import structure
from vkasync.passes.tail_sums import return_sums_unchecked
from vkasync.passes.tallies import Tallying, tally_ranges
from vkasync.passes.tile_loads import join_tile_loads
from vkasync.passes.unrolling import unroll_short_loops


@dataclass
class Lowering:
    """A program's tasks on their way through the passes, and what the passes have found."""

    tasks: list[TaskCode]  # the root first
    width: int
    keeps_storage: bool = field(init=False)  # some blocks are freed only by the end of the run
    drops_storage: bool = field(init=False)  # a task can pass on a cancellation without freeing its blocks
    written: dict[Operand, Use] = field(init=False)  # addresses of arrays that may change
    combines: dict[TaskCode, TaskCode] = field(init=False)  # of the ranges that are spread at once
    has_queues: bool = field(init=False)
    machines: StateMachines = field(init=False)


def _fails_before_freeing(task: TaskCode) -> bool:
    """A subgroup task frees nothing once it passes on a status, and a cancellation is stored as no exception."""
    statements = list(walk(task.body))
    has_regions = any(child.task.together for each in statements for child in children_of(each))
    return has_regions and any(
        isinstance(each, Fail) and each.fault.unwinds and each.fault.make is None for each in statements
    )


def lower_tasks(
    tasks: list[TaskCode], width: int, result_words: int, heap: Heap, queues: Protocol, tallying: Tallying
) -> Lowering:
    program = Lowering(tasks, width)
    program.tasks = return_sums_unchecked(program.tasks)
    program.tasks += outline_range_joins(program.tasks)
    if tallied := tally_ranges(program.tasks, tallying):  # it has added calls of further tasks
        program.tasks = [*dict.fromkeys([*program.tasks, *program.tasks[0].reached()])]
    has_containers = answer_sharing(program.tasks, tallied)
    program.keeps_storage = keep_escaping_storage(program.tasks) or has_containers
    program.drops_storage = any(map(_fails_before_freeing, program.tasks))
    program.written = written_addresses(program.tasks)
    drop_needless_checks(program.tasks, width)
    join_tile_loads(program.tasks)
    program.tasks = flatten_ranges(program.tasks)
    batch_loops(within_budget(program.tasks))
    unroll_short_loops(within_budget(program.tasks))
    crews = queue_phases(program.tasks, queues)
    program.tasks, program.has_queues = program.tasks + crews, bool(crews)
    program.tasks = simplify(program.tasks)
    program.tasks = box_arguments(program.tasks, result_words, heap)
    program.combines = choose_dealt_ranges(program.tasks)
    program.machines = StateMachines(program.tasks, Stack())
    return program


def lower_kernel(body: list[Stmt]) -> list[Stmt]:
    """The passes over a whole shader, which holds the scheduler and the tasks' state machines."""
    body = structure(body)
    Liveness(body, prune=True)
    return body
