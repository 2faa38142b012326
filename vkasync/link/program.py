"""Links a task, all that it calls and the scheduler into a `Program`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import FunctionType
from typing import Any, cast

from vkasync import frontend
from vkasync.frontend.captured_tables.packing import TableSlot
from vkasync.frontend.context import Context
from vkasync.frontend.exception_facts import Feature
from vkasync.frontend.reads import Reads, recording
from vkasync.frontend.tasks import context_class, runtime_task
from vkasync.frontend.traced_floats import Slot
from vkasync.frontend.type_system.types import parts_of
from vkasync.frontend.whole_arrays.ordering import operands_whose_order_shows
from vkasync.ir.builder import word_count
from vkasync.ir.machine import State
from vkasync.ir.nodes import Buffer, Stmt, Type
from vkasync.ir.refusals import refuse_at
from vkasync.ir.size import MOST_STATES, refuse_states
from vkasync.ir.tasks import Fault, TaskCode, WaitSite
from vkasync.ir.writes import Use
from vkasync.lang.privilege import Privilege
from vkasync.lang.task import Task
from vkasync.link.cache.programs import cached
from vkasync.link.compiling import with_deep_stack, without_collections
from vkasync.link.instrument import instrument
from vkasync.link.kernels import AnyKernel, CompiledKernel, DeferredKernel
from vkasync.link.packing import add_packing
from vkasync.link.pipeline import lower_kernel, lower_tasks
from vkasync.link.ranges import crew_protocol, describe_ranges, tallying
from vkasync.link.spawning import describe_spawning
from vkasync.link.stack_sizes import describe_stack
from vkasync.link.state_table import block_words, describe_states, state_table
from vkasync.link.stepping import add_stepping, loop_budget
from vkasync.link.tables import refuse_writes, slots_of, with_captured_data
from vkasync.link.traits import Traits
from vkasync.link.translation import translate
from vkasync.passes.boxing import Heap
from vkasync.passes.collective_regions import CollectiveRegions
from vkasync.shaders import (
    allocations,
    containers,
    deque,
    heap,
    layout,
    stack_spill,
    state,
    sync,
    tallies,
    worker,
)
from vkasync.shaders.options import SchedulerOptions
from vkasync.shaders.tenancy import calls
from vkasync.shaders.tenancy import layout as host_layout
from vkasync.shaders.tuning import Tuning
from vkasync.spirv_gen import generate

_MOST_FRAME_WORDS = 4096
RUNTIME = frontend.Runtime(
    allocate_local=heap.allocate_local,
    release_local=heap.release_local,
    clear_local=heap.clear_local,
    local_address=heap.address_of,
    read_constant=state.read_constant,
    constants_address=state.constant_words,
    sync=sync,
    allocations=allocations,
    containers=containers,
    tallies=tallies,
    host_calls=calls,
    host_layout=host_layout,
    granule=layout.GRANULE,
    divide_into_regions=CollectiveRegions,
)


@dataclass(frozen=True)
class BuildOptions:
    width: int
    traits: Traits
    tuning: Tuning
    checks: bool
    huge_arrays: bool = False
    traced: bool = False
    host_channels: bool = False  # the root's channels are the host's


@dataclass(frozen=True, eq=False)
class Program:
    """All that an executor needs to run a task. The cache pickles it, so every field must be plain data."""

    kernel: AnyKernel  # SPIR-V if the traits name a target
    signature: frontend.Signature
    states: list[State]  # the first is where the root task starts
    faults: list[Fault]
    state_table: bytes
    constants: bytes
    float_slots: tuple[Slot, ...]  # the places in `constants` of the captured floats that vary
    tables: tuple[TableSlot, ...]  # the captured ones, which follow `constants` once it is linked
    stack_words: int
    size_classes: int
    largest_block_bytes: int  # of those that any lane may take
    forks: bool  # if not, one lane runs it all
    keeps_storage: bool  # some blocks are freed only by the collector
    lets_escape: bool  # it has such blocks even if nothing raises
    needs_host_time: bool
    shows_width: bool  # users' code can tell how many lanes a subgroup has
    cleans_up: bool  # it has code that must run when it is cancelled
    wait_sites: list[WaitSite]
    written: tuple[Use, ...]  # for each part of the arguments: how an array at that address is used
    reads: Reads
    traced_names: tuple[str, ...]
    host_sites: tuple[Any, ...]

    @cached_property
    def result_words(self) -> int:
        return word_count(parts_of(self.signature.result))

    def is_current(self) -> bool:
        """Whether every function and value that it was compiled from is still the same."""
        return self.reads.are_current()


def _scheduler_options(options: BuildOptions) -> SchedulerOptions:
    """Makes the options, with only the fields that do not depend on the tasks."""
    traits, width = options.traits, options.width
    return SchedulerOptions(
        width=width,
        fused_fma=tuple(bits in traits.fused_fma for bits in (32, 64)),
        exact_division=tuple(bits in traits.exact_division for bits in (32, 64)),
        wide_atomics=traits.wide_atomics,
        tallied_key_words=1 + traits.wide_atomics if options.tuning.fewest_tallied_items else 0,
        matrix_units=traits.matrix_units,
        # A device with matrix units has the type f16.
        rounds_halves=traits.matrix_units is not None
        and (traits.target is None or traits.target.rounds_halves),
        tuning=options.tuning,
        has_clock=traits.clock_rate is not None,
        ticks_per_second=traits.exact_clock_rate,
        free_lists=Buffer("free_lists", Type.U32, 0, shared=True),  # sized with the classes
        deque_ends=Buffer("deque_ends", Type.U32, deque.END_WORDS * width, shared=True),
        spawn_ends=Buffer("spawn_ends", Type.U32, deque.END_WORDS * width, shared=True),
        shelf_pattern=Buffer("shelf_pattern", Type.U32, stack_spill.MOST_WORDS, shared=True),
    )


def link(root: Task[..., Any], constants: dict[str, object], options: BuildOptions) -> Program:
    """Gives the program for the root task with those `va.Const` arguments, from the cache if it is there."""
    if context_class.get() is not Context:  # the Python device needs to watch the translation
        with recording() as reads:
            return _build(root, constants, options, reads)
    # These two can differ between processes, and a program only needs to know whether there is a clock.
    traits = replace(options.traits, clock_rate=options.traits.clock_rate and 1.0, memory_bytes=0)
    options = replace(options, traits=traits)

    def build(reads: Reads) -> Program:
        return with_deep_stack(partial(_build, root, constants, options, reads))

    # The simulator needs the IR, which takes about as long to load as to make.
    with without_collections():
        program = cached(root, (options, *constants.items()), build, on_disk=traits.target is not None)
    if not (program.float_slots or program.tables):
        return program
    constants_now = program.reads.tape.fill(program.constants, program.float_slots)
    return replace(
        program,
        constants=with_captured_data(constants_now, program.state_table, program.tables, program.reads),
    )


def _scheduler(options: SchedulerOptions, huge_arrays: bool) -> list[Stmt]:
    """Translates the scheduler. The options hold the tasks' code, so this gives the whole kernel."""
    unit = frontend.Unit(RUNTIME, False, frozenset(), options, huge_arrays=huge_arrays)
    body = lower_kernel(frontend.compile_procedure(unit, cast(FunctionType, worker.main)))
    assert not unit.constants, "the scheduler cannot use tables of constants"
    return body


def _build(
    root: Task[..., Any], constants: dict[str, object], options: BuildOptions, reads: Reads
) -> Program:
    width, tuning, target = options.width, options.tuning, options.traits.target

    def new_unit(**facts: Any) -> frontend.Unit:
        adds, scheduler = options.traits.float_atomic_add, _scheduler_options(options)
        return frontend.Unit(
            RUNTIME, options.checks, adds, scheduler, huge_arrays=options.huge_arrays, **facts
        )

    unit, tasks, signature = translate(
        new_unit, root, constants, width, with_pumps=bool(options.host_channels)
    )
    scheduler = cast(SchedulerOptions, unit.options)
    scheduler.result_words = word_count(parts_of(signature.result))
    boxes = Heap(tuning.least_boxed_words, heap.SEGMENTS, partial(_block_tasks, unit))
    ordered, tables = operands_whose_order_shows(unit, tasks), slots_of(unit, tasks)
    shows_width = any(task.together and not task.span.is_privileged for task in tasks)
    lowered = lower_tasks(
        tasks,
        width,
        scheduler.result_words,
        boxes,
        crew_protocol(unit, width, tuning),
        tallying(unit, tuning),
    )
    lowered.written |= dict.fromkeys(ordered, Use.WRITTEN_AND_RESHAPED)
    tasks, machines = lowered.tasks, lowered.machines
    refuse_writes(unit, lowered.written)
    _check_sizes(machines.states, tasks[0])
    traced_names = instrument(machines, scheduler, traced=options.traced)

    whole_words = describe_stack(scheduler, machines)
    largest_class = layout.size_class(
        max(*map(block_words, machines.states), whole_words, unit.largest_local)
    )
    describe_spawning(scheduler, machines)
    scheduler.gets_replies = any(site.awaits_reply for site in unit.host_sites)
    scheduler.waits = scheduler.gets_replies or any(task.span.privilege is Privilege.SYNC for task in tasks)
    scheduler.forks = scheduler.waits or any(each.forks for each in machines.states)
    scheduler.ranges = any(task.combine for task in tasks)
    scheduler.subgroups = any(task.together for task in tasks)
    stepping_class = add_stepping(scheduler, machines)
    pool_class = describe_ranges(scheduler, lowered)
    describe_states(scheduler, machines.states)
    add_packing(scheduler)
    scheduler.loop_budget = loop_budget(
        machines, scheduler.stack_words, width, options.traits.loop_cap, tuning
    )
    needed_classes = max(largest_class, stepping_class, pool_class) + 1
    scheduler.size_classes = layout.SIZE_CLASSES if unit.any_size else needed_classes
    scheduler.free_lists.length = (
        min(scheduler.size_classes, tuning.shared_classes) * layout.LIST_WORDS * width
    )
    kernel = DeferredKernel(partial(_scheduler, scheduler, options.huge_arrays), width)
    return Program(
        kernel=kernel if target is None else CompiledKernel(width, generate(kernel, target)),
        signature=signature,
        states=machines.states,
        faults=machines.faults,
        state_table=state_table(machines.states),
        constants=bytes(unit.constants),
        tables=tables,
        float_slots=tuple(unit.float_slots),
        stack_words=scheduler.stack_words,
        size_classes=scheduler.size_classes,
        largest_block_bytes=4 * layout.GRANULE << largest_class,
        forks=scheduler.forks,
        keeps_storage=lowered.keeps_storage or unit.storing_task is not None,
        lets_escape=lowered.keeps_storage
        or (lowered.drops_storage and Feature.CANCELS in unit.exceptions.features),
        needs_host_time=unit.sleeps and options.traits.exact_clock_rate is None,
        shows_width=scheduler.shows_width or shows_width,
        cleans_up=Feature.CLEANS_UP in unit.exceptions.features,
        wait_sites=list(unit.wait_sites),
        written=tuple(lowered.written.get(parameter, Use.READ) for parameter in tasks[0].parameters),
        reads=reads,
        traced_names=traced_names,
        host_sites=tuple(unit.host_sites),
    )


def _block_tasks(unit: frontend.Unit, words: int) -> tuple[TaskCode, TaskCode]:
    unit.note_block(words)
    return runtime_task(unit, heap.allocate_local), runtime_task(unit, heap.free_local)


def _check_sizes(states: Sequence[State], root: TaskCode) -> None:
    for each in states:
        if each.frame + each.inputs > _MOST_FRAME_WORDS:
            message = f"`{each.task}` holds more than {4 * _MOST_FRAME_WORDS} bytes of values here"
            refuse_at(each.span, message, "keep them in an array")
    if len(states) > MOST_STATES:
        refuse_states(root.span)
