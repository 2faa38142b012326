"""Links tasks with the scheduler into one kernel."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from vkasync import frontend
from vkasync.device.interface import Traits
from vkasync.frontend import host_calls, host_channels, printing  # noqa: F401, it compiles `print`
from vkasync.frontend.captures import unchanged
from vkasync.frontend.context import refuse_at
from vkasync.frontend.types import parts_of
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Buffer, Kernel, Type
from vkasync.ir.tasks import Fault, TaskCode, WaitSite
from vkasync.lang.task import Task
from vkasync.link.cache.kernels import DeferredKernel
from vkasync.link.instrument import instrument
from vkasync.link.state_table import block_words, state_links, state_table
from vkasync.link.stepping import MOST_STEPS_PER_CHECK, loop_budget, may_regroup, stepping_links
from vkasync.link.tuning import Tuning
from vkasync.passes.batches import batch_loops
from vkasync.passes.flat_ranges import flatten_ranges
from vkasync.passes.lifetimes import keep_escaping_storage
from vkasync.passes.machine import STATE_MASK, Stack, State
from vkasync.passes.needless_checks import drop_needless_checks
from vkasync.passes.range_joins import outline_range_joins
from vkasync.passes.split import StateMachines
from vkasync.passes.unrolling import unroll_short_loops
from vkasync.passes.writes import written_addresses
from vkasync.shaders import deque, heap, layout, state, sync, worker

_MOST_FRAME_WORDS = 4096
_LEAST_STACK_LIMIT = 16
_MOST_SHARED_TABLE_WORDS = 280
_HOOKS: Any = (heap.release_local, heap.clear_local, heap.address_of, state.read_constant, sync)
RUNTIME = frontend.Runtime(heap.allocate_local, *_HOOKS)


@dataclass(frozen=True)
class BuildOptions:
    width: int
    traits: Traits
    tuning: Tuning
    checks: bool
    huge_arrays: bool = False
    traced: bool = False
    host_channels: bool = False  # the root's channels are the host's
    shared: bool = False  # for many submissions at once; a program that talks to the host always is


@dataclass(frozen=True, eq=False)
class Program:
    kernel: Kernel
    shared: bool
    signature: frontend.Signature
    states: list[State]  # the first is where the root task starts
    faults: list[Fault]
    state_table: bytes
    constants: bytes
    stack_words: int
    size_classes: int
    largest_block_bytes: int  # of those that any lane may take
    forks: bool  # if not, one lane runs it all
    keeps_storage: bool  # some blocks are freed only by the end of the run
    needs_host_time: bool
    wait_sites: list[WaitSite]
    written: tuple[bool, ...]  # for each part of the arguments: it is the address of an array that may change
    captures: tuple[tuple[Callable[[], object], object], ...]
    traced_names: tuple[str, ...]
    host_sites: tuple[Any, ...]

    @cached_property
    def result_words(self) -> int:
        return word_count(parts_of(self.signature.result))

    def is_current(self) -> bool:
        """Whether every global and closure value that it was compiled with still has that value."""
        reads, values = self._captured
        try:
            return all(map(operator.is_, map(operator.call, reads), values)) or unchanged(self.captures)
        except Exception:  # compiling again will report it
            return False

    @cached_property
    def _captured(self) -> tuple[list[Callable[[], object]], list[object]]:
        return [read for read, _ in self.captures], [value for _, value in self.captures]


def _compile(
    root: Task[..., Any], constants: dict[str, object], options: BuildOptions, **needs: Any
) -> tuple[frontend.Unit, list[TaskCode], frontend.Signature]:
    traits, width = options.traits, options.width
    unit = frontend.Unit(RUNTIME, options.checks, traits.float_atomic_add, **needs)
    unit.huge_arrays = options.huge_arrays
    unit.links = {
        "width": width,
        "tuning": options.tuning,
        "tenants": options.shared,
        "free_lists": Buffer("free_lists", Type.U32, heap.SHARED_WORDS * width, shared=True),
        "deque_ends": Buffer("deque_ends", Type.U32, deque.END_WORDS * width, shared=True),
        "fused_fma": tuple(bits in traits.fused_fma for bits in (32, 64)),
        "exact_division": tuple(bits in traits.exact_division for bits in (32, 64)),
        "ticks_per_second": traits.exact_clock_rate,
    }
    try:
        tasks, signature = frontend.compile_tasks(unit, root, constants), frontend.signature_of(unit, root)
        if options.host_channels:
            tasks, signature = host_channels.with_pumps(unit, root, constants, tasks)
    except host_calls.NeedsHost:
        return _compile(root, constants, replace(options, shared=True), **needs)
    except frontend.NeedsCancellation:
        return _compile(root, constants, options, **needs, cancels=True)
    except frontend.NeedsZeroChecks:
        return _compile(root, constants, options, **needs, zero_references=True)
    return unit, tasks + outline_range_joins(tasks), signature


def link(root: Task[..., Any], constants: dict[str, object], options: BuildOptions) -> Program:
    width, tuning = options.width, options.tuning
    stack = Stack()
    unit, tasks, signature = _compile(root, constants, options)
    shared, gets_replies = bool(unit.links["tenants"]), any(site.awaits_reply for site in unit.host_sites)
    keeps_storage = keep_escaping_storage(tasks)
    written = written_addresses(tasks)
    drop_needless_checks(tasks, width)
    tasks = flatten_ranges(tasks)
    batch_loops(tasks)
    unroll_short_loops(tasks)
    machines = StateMachines(tasks, stack)
    _check_sizes(machines.states, tasks[0])
    traced_names = instrument(machines, unit.links, traced=options.traced)

    largest_class = layout.size_class(max(*map(block_words, machines.states), unit.largest_local))
    registers = max(len(stack.registers), *(each.inputs for each in machines.states))
    headroom = max(each.frame for each in machines.states) + registers
    if any(task.is_lone_wait for task in tasks) or may_regroup(machines, width):  # these copy whole granules
        headroom += layout.GRANULE
    limit = _stack_limit(machines.states, tuning.stack_words - headroom, tuning)
    stack.buffer.length = limit + headroom

    table_words = (machines.states[-1].number + 1) * layout.ROW
    waits = gets_replies or any(task.span.file.startswith(sync.__path__[0]) for task in tasks)
    forks = waits or any(each.combine or each.next_in_join for each in machines.states)
    step_cost = max(sum(case.cost for case in machines.cases), 1)
    stepping, stepping_class = stepping_links(machines, limit, width, forks=forks)
    unit.links |= {
        **state_links(machines.states),
        "stack": stack.buffer,
        "forks": forks,
        "waits": waits,
        "ranges": any(task.combine for task in tasks),
        "state_table": Buffer("states", Type.U32, table_words, shared=True)
        if table_words <= _MOST_SHARED_TABLE_WORDS
        else None,
        "result_words": word_count(parts_of(signature.result)) if shared else None,
        "gets_replies": gets_replies,
        "step_cost": step_cost,
        "steps_per_check": max(min(tuning.step_fuel // step_cost, MOST_STEPS_PER_CHECK), 1),
        "stack_words": limit + headroom,
        "stack_limit": limit,
        "register_words": registers,
        "has_clock": options.traits.clock_rate is not None,
        "loop_budget": loop_budget(machines, limit + headroom, width, options.traits.loop_cap, tuning),
        **stepping,
    }
    return Program(
        kernel=DeferredKernel(unit, worker.main, width),
        shared=shared,
        signature=signature,
        states=machines.states,
        faults=machines.faults,
        state_table=state_table(machines.states),
        constants=bytes(unit.constants),
        stack_words=limit + headroom,
        size_classes=layout.SIZE_CLASSES if unit.any_size else max(largest_class, stepping_class) + 1,
        largest_block_bytes=4 * layout.GRANULE << largest_class,
        forks=forks,
        keeps_storage=keeps_storage,
        needs_host_time=unit.sleeps and options.traits.exact_clock_rate is None,
        wait_sites=list(unit.wait_sites),
        written=tuple(parameter in written for parameter in tasks[0].parameters),
        captures=tuple(unit.captures.values()),
        traced_names=traced_names,
        host_sites=tuple(unit.host_sites),
    )


def _check_sizes(states: Sequence[State], root: TaskCode) -> None:
    for each in states:
        if each.frame + each.inputs > _MOST_FRAME_WORDS:
            message = f"`{each.task}` holds more than {4 * _MOST_FRAME_WORDS} bytes of values here"
            refuse_at(each.span, message, "keep them in an array")
    if states[-1].number > STATE_MASK:
        refuse_at(root.span, f"this program has over {STATE_MASK} states", "unroll fewer awaits and loops")


def _stack_limit(states: Sequence[State], most: int, tuning: Tuning) -> int:
    awaiting = max((each.frame for each in states if each.traced), default=0)
    return max(min(max(tuning.stack_frames * awaiting, 3 * _LEAST_STACK_LIMIT), most), _LEAST_STACK_LIMIT)
