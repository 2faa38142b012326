"""Everything that the linker tells the scheduler about a program.

To add an option, add a field here, set it in `link`, and read `OPTIONS.name` in device code. It is a constant
there, so a test of it costs nothing, and the branch that is not taken is never compiled.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from vkasync.frontend import Splice
from vkasync.frontend.intrinsics import TargetOptions
from vkasync.ir.nodes import Buffer
from vkasync.ir.tasks import Register
from vkasync.lang.linked import placeholders
from vkasync.shaders.tuning import Tuning


@dataclass(frozen=True)
class LoopBudget:
    """Upper bounds of loop iterations, for a driver that caps them."""

    per_round: int
    per_step: int
    total: int  # past this, one more round might reach the cap


@dataclass(frozen=True, eq=False)
class LockstepCode:
    """What `shaders.subgroups` needs to know of the code that all lanes run together."""

    run: Splice  # the collective region whose state is `together.state`
    states: tuple[int, ...]
    preemptible: tuple[int, ...]  # where those start that may be preempted
    preempted: tuple[int, ...]  # and where they go on
    inputs: tuple[Register, ...]  # of the latter
    spill: Buffer
    scratch: Buffer | None
    size_class: int  # of a block that holds all lanes' spills and the scratch


@dataclass(kw_only=True)
class SchedulerOptions(TargetOptions):
    # Known before the tasks are compiled.
    tuning: Tuning
    has_clock: bool
    ticks_per_second: float | None  # of the device's clock, if that is known exactly
    free_lists: Buffer
    deque_ends: Buffer
    spawn_ends: Buffer
    shelf_pattern: Buffer

    # The linker sets the rest after the passes have run, so tasks cannot read them.

    # What the tasks need. The scheduler has no code for anything else.
    forks: bool = field(init=False)  # there is a join, a range or a wait, and so work to share
    promotes: bool = field(init=False)  # tasks fork, or their stacks may be too deep to park whole
    waits: bool = field(init=False)  # tasks can block or be spawned
    ranges: bool = field(init=False)
    deals: bool = field(init=False)  # some of those are spread as soon as they start
    queues: bool = field(init=False)  # some phases may be queued for a crew
    subgroups: bool = field(init=False)  # there are subgroup tasks
    releases: bool = field(init=False)  # tasks free heap blocks
    gets_replies: bool = field(init=False)  # tasks await the host
    size_classes: int = field(init=False)  # of heap blocks
    result_words: int = field(init=False)  # of the root task

    # The lane's stack and registers; see `ir.machine`.
    stack: Buffer = field(init=False)
    stack_words: int = field(init=False)
    stack_limit: int = field(init=False)
    register_words: int = field(init=False)
    wait_arguments: tuple[Register, ...] = field(init=False)  # the first registers, as a wait uses them

    # The states.
    state_table: Buffer | None = field(init=False)  # a copy in shared memory, or None if it is too long
    forking: tuple[int, ...] = field(init=False)  # those whose frames can have children to start
    in_ranges: tuple[int, ...] = field(init=False)  # those of range tasks' frames
    # Where the ranges start that `dealing` spreads, and the kinds of those that `teams` tells apart.
    dealt: tuple[int, ...] = field(init=False)
    leaves: tuple[int, ...] = field(init=False)
    even: tuple[int, ...] = field(init=False)
    with_status: tuple[int, ...] = field(init=False)
    regrouped: tuple[int, ...] = field(init=False)
    pool_notes: Buffer = field(init=False)
    total_words: int = field(init=False)  # the most that any of them has
    halvings: int = field(init=False)  # of the width, down to 1
    slots_in_flight: int = field(init=False)
    totals: Buffer = field(init=False)  # see `passes.inline_combines`
    combine_totals: tuple[Splice, ...] = field(init=False)  # a copy for each place where `gathering` adds
    lone_waits: tuple[int, ...] = field(init=False)  # where a wait for one item starts
    group_ends: tuple[int, ...] = field(init=False)  # where a task waits for those that it has spawned
    timers: tuple[int, ...] = field(init=False)  # where the tasks of timeouts start
    spawns: bool = field(init=False)
    kinds: int = field(init=False)  # of costly states that are regrouped, or 0

    # The tasks' code, and what it costs to step through it.
    load_registers: Splice = field(init=False)
    store_registers: Splice = field(init=False)
    pack_registers: Splice = field(init=False)  # see `link.packing`
    unpack_registers: Splice = field(init=False)
    start_tasks: Splice = field(init=False)
    resume_tasks: Splice = field(init=False)
    regions: LockstepCode = field(init=False)
    step_cost: int = field(init=False)  # the fuel of all the cases together
    steps_per_check: int = field(init=False)
    loop_budget: LoopBudget | None = field(init=False)  # None unless the driver caps loops

    # Tracing.
    traced_tasks: int = field(init=False)  # 0 unless the program is traced
    traced_counts: Buffer = field(init=False)


OPTIONS = placeholders(SchedulerOptions)
