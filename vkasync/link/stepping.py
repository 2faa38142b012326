"""Builds the switches with which a worker runs the tasks' cases, and bounds the loop iterations that they take."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from vkasync.frontend import Splice
from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.machine import CALLER, FIRST_STATE, IDLE, STATE, TOP
from vkasync.ir.nodes import Op, Stmt, Type
from vkasync.ir.tasks import LANE
from vkasync.link.state_table import block_words
from vkasync.passes.lockstep import PREEMPTED_INPUTS, together
from vkasync.passes.split import Case, StateMachines
from vkasync.shaders import heap, layout, regrouping, stack_spill
from vkasync.shaders.options import LockstepCode, LoopBudget, SchedulerOptions
from vkasync.shaders.tuning import Tuning

MOST_STEPS_PER_CHECK = 4
_MOST_TURNS_TO_DEAL = 512  # to invite workers and add up their totals, on a driver that has few
_FEWEST_KINDS, _MOST_KINDS = 3, 16
_WAIT_ARGUMENTS = 4  # see `sync.direct_handoff`
_OPEN, _CLOSING, _KIND = vars(regrouping.gate).values()


def _lockstep_code(machines: StateMachines, width: int) -> LockstepCode:
    lockstep = machines.lockstep
    pairs = [labels for labels, _ in lockstep.cases if len(labels) == 2]
    builder = Builder()
    # Knowing its range, a driver can fold constants into the addresses that are made from it.
    lane = builder.op(Op.AND, builder.emit(Op.LANE, Type.U32), width - 1)
    builder.assign(LANE, builder.convert(lane, Type.I32))
    return LockstepCode(
        run=Splice([*builder.out, ir.Switch(vars(together)["state"], lockstep.cases)]),
        states=tuple(label for labels, _ in lockstep.cases for label in labels),
        preemptible=tuple(start for start, _ in pairs),
        preempted=tuple(again for _, again in pairs),
        inputs=tuple(machines.stack.registers[:PREEMPTED_INPUTS]),
        spill=lockstep.spill,
        scratch=lockstep.scratch if lockstep.scratch.length else None,
        size_class=layout.size_class(lockstep.spill.length * width + lockstep.scratch.length) if pairs else 0,
    )


def _kinds(machines: StateMachines, width: int) -> list[list[Case]]:
    """Divides the costly cases into the kinds by which `shaders.regrouping` sorts lanes, if that can pay."""
    costly = [case for case in machines.cases if case.is_costly]
    if len(costly) < _FEWEST_KINDS or width < _MOST_KINDS:
        return []
    return [costly[first::_MOST_KINDS] for first in range(min(len(costly), _MOST_KINDS))]


def may_regroup(machines: StateMachines, width: int) -> bool:
    return bool(_kinds(machines, width))


def _lone_waits(machines: StateMachines) -> tuple[int, ...]:
    return tuple(start.number for task, start in machines.starts.items() if task.is_lone_wait)


def _releases_blocks(machines: StateMachines) -> bool:
    register = vars(heap.released)["block"]
    statements = (each for case in machines.cases for each in ir.walk(case.body))
    return any(isinstance(each, ir.Instr) and each.target is register for each in statements)


def add_stepping(options: SchedulerOptions, machines: StateMachines) -> int:
    """Sets the options that hold the tasks' code, and gives the largest size class that it allocates."""
    width = options.width
    regions, kinds = _lockstep_code(machines, width), _kinds(machines, width) if options.forks else []
    options.regions, options.kinds = regions, len(kinds)
    options.releases = _releases_blocks(machines)
    options.lone_waits = _lone_waits(machines)
    options.wait_arguments = tuple(machines.stack.registers[:_WAIT_ARGUMENTS])
    options.step_cost = max(sum(case.cost for case in machines.cases), 1)
    options.steps_per_check = max(min(options.tuning.step_fuel // options.step_cost, MOST_STEPS_PER_CHECK), 1)
    code = _generated_code(machines, options.stack_limit if options.promotes else None, kinds)
    options.load_registers, options.store_registers = (
        Splice(code["load_registers"]),
        Splice(code["store_registers"]),
    )
    options.start_tasks, options.resume_tasks = Splice(code["start_tasks"]), Splice(code["resume_tasks"])
    shelf_class = layout.size_class(stack_spill.shelf_words(len(kinds), width)) if kinds else 0
    return max(regions.size_class, shelf_class)


def _generated_code(
    machines: StateMachines, limit: int | None, kinds: Sequence[Sequence[Case]]
) -> dict[str, list[Stmt]]:
    stack, builder = machines.stack, Builder()
    code: dict[str, list[Stmt]] = defaultdict(list)
    with builder.into(code["load_registers"]):
        stack.set_registers(builder, stack.read(builder, 0, len(stack.registers)))
    with builder.into(code["store_registers"]):
        stack.write(builder, 0, stack.registers)
    for number, kind in enumerate(kinds):
        for case in kind:
            case.body[:] = [ir.If(_OPEN, [ir.copy(_KIND, ir.u32(number)), *case.body])]
            for label in case.labels:
                machines.states[label - FIRST_STATE].kind = number
    with builder.into(code["start_tasks"]):
        _switch(builder, [case for case in machines.cases if case.starts_task], limit)
    with builder.into(code["resume_tasks"]):
        _switch(builder, [case for case in machines.cases if not case.starts_task], limit)
        if kinds:
            builder.assign(_OPEN, builder.op(Op.NOT, _CLOSING))
    return code


def _switch(builder: Builder, cases: Sequence[Case], limit: int | None) -> None:
    if cases:
        selector = builder.snapshot(STATE)
        if limit is not None:
            has_room = builder.op(Op.OR, builder.op(Op.LE, TOP, limit), builder.op(Op.EQ, STATE, CALLER))
            selector = builder.select(has_room, selector, ir.u32(IDLE))
        builder.add(ir.FinishedSwitch(selector, [(case.labels, case.body) for case in cases]))


def loop_budget(
    machines: StateMachines, stack_words: int, width: int, cap: int | None, tuning: Tuning
) -> LoopBudget | None:
    """For a driver that caps loop iterations: the most that each part of a worker's loop can take."""
    if cap is None:
        return None
    assert tuning.most_legs == 1 and tuning.bulk_fuel == tuning.most_fuel, (
        "a round has one leg of `most_fuel`"
    )
    promotion = 2 * max(map(block_words, machines.states)) + layout.DEPOT_CELLS + layout.STOP_COPIES + 16
    per_round = tuning.promotions * promotion + 5 * stack_words + 64
    per_round += 2 * stack_spill.MOST_WORDS + layout.DEPOT_CELLS if _kinds(machines, width) else 0
    if any(task.is_dealt for task in machines.starts):
        per_round += 4 * stack_words + _MOST_TURNS_TO_DEAL
    per_step = 1 + _releases_blocks(machines) + sum(case.turns for case in machines.cases)
    if _lone_waits(machines):
        per_step += 3 * layout.MOST_WHOLE_WORDS + layout.DEPOT_CELLS
    if (lockstep := machines.lockstep).cases:
        per_step += lockstep.turns + 2 * (2 + lockstep.spill.length + lockstep.scratch.length // width)
        per_round += layout.DEPOT_CELLS
    steps = tuning.most_fuel // fuel.LEAST_PER_STEP + MOST_STEPS_PER_CHECK
    worst_round = per_round + steps * per_step + width * tuning.most_fuel // fuel.LEAST_PER_TURN
    leaving = 2 * stack_words + 256
    return LoopBudget(per_round, per_step, max(cap - worst_round - leaving, 0))
