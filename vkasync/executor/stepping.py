"""The code with which a worker steps its lanes through the state switch, and how many loops that can take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vkasync.compiler import ir
from vkasync.compiler.builder import Builder
from vkasync.compiler.ir import Op, Stmt
from vkasync.compiler.passes import fuel
from vkasync.compiler.passes.machine import CALLER, IDLE, STATE, TOP
from vkasync.compiler.passes.split import Case, StateMachines
from vkasync.executor.state_table import block_words
from vkasync.executor.tuning import Tuning
from vkasync.shaders import layout

MOST_STEPS_PER_CHECK = 4


@dataclass(frozen=True)
class LoopBudget:
    """Upper bounds of loop iterations, for a driver that caps them."""

    per_round: int
    per_step: int
    total: int  # past this, one more round might reach the cap


def generated_code(machines: StateMachines, limit: int) -> dict[str, list[Stmt]]:
    stack, builder = machines.stack, Builder()
    code: dict[str, list[Stmt]] = {"load_registers": [], "store_registers": [], "step": []}
    with builder.into(code["load_registers"]):
        stack.set_registers(builder, stack.read(builder, 0, len(stack.registers)))
    with builder.into(code["store_registers"]):
        stack.write(builder, 0, stack.registers)
    with builder.into(code["step"]):
        # Starts first, then resumptions: a lane gets through a call and a return in one pass over the cases.
        for starting in (True, False):
            _switch(builder, [case for case in machines.cases if case.starts_task == starting], limit)
    return code


def _switch(builder: Builder, cases: Sequence[Case], limit: int) -> None:
    if cases:
        has_room = builder.op(Op.OR, builder.op(Op.LE, TOP, limit), builder.op(Op.EQ, STATE, CALLER))
        selector = builder.select(has_room, STATE, ir.u32(IDLE))
        builder.add(ir.Switch(selector, [(case.labels, case.body) for case in cases]))


def loop_budget(
    machines: StateMachines, stack_words: int, width: int, cap: int | None, tuning: Tuning
) -> LoopBudget | None:
    if cap is None:
        return None
    promotion = 2 * max(map(block_words, machines.states)) + layout.DEPOT_CELLS + layout.STOP_COPIES + 16
    per_round = tuning.promotions * promotion + 5 * stack_words + 64
    per_step = 1 + sum(case.turns for case in machines.cases)
    steps = tuning.most_fuel // fuel.LEAST_PER_STEP + MOST_STEPS_PER_CHECK
    worst_round = per_round + steps * per_step + width * tuning.most_fuel // fuel.LEAST_PER_TURN
    leaving = 2 * stack_words + 256
    return LoopBudget(per_round, per_step, max(cap - worst_round - leaving, 0))
