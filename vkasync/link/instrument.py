"""For a traced program, makes each case of the state switch count its fuel and its calls under its task's name."""

from __future__ import annotations

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.machine import FUEL, TASKS, State
from vkasync.ir.nodes import Buffer, Instr, Op, Stmt, Type
from vkasync.passes.lockstep import together
from vkasync.passes.split import StateMachines
from vkasync.shaders.options import SchedulerOptions
from vkasync.shaders.trace_layout import SHARE, Share

_MOST_NAMES = 64  # each takes two of a lane's registers
_COUNTED = {
    (Op.SUB, FUEL): Share.TIME,
    (Op.SUB, vars(together)["fuel"]): Share.TIME,
    (Op.ADD, TASKS): Share.CALLS,
}


def _name(state: State) -> str:
    if state.span.is_privileged:
        return "<primitives>"
    return f"{state.span.function} {state.task}" if state.task.startswith("<") else state.task


def instrument(machines: StateMachines, options: SchedulerOptions, *, traced: bool) -> tuple[str, ...]:
    """Sets the options of `shaders.trace`, and gives the names in the order of their numbers."""
    name_of = {state.number: _name(state) for state in machines.states}
    names = list(dict.fromkeys(name_of.values())) if traced else []
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = ["<other tasks>"]
    counts = Buffer("counts", Type.U32, SHARE * len(names))
    options.traced_tasks, options.traced_counts = len(names), counts
    cases = [*((case.labels, case.body) for case in machines.cases), *machines.lockstep.cases]
    for labels, whole in cases if traced else ():
        name = name_of[labels[0]]
        first = SHARE * (names.index(name) if name in names else len(names) - 1)
        for body in [whole, *(inner for each in ir.walk(whole) for inner in each.bodies())]:
            body[:] = _counting(body, counts, first)
    return tuple(names)


def _counting(body: list[Stmt], counts: Buffer, first: int) -> list[Stmt]:
    builder = Builder()
    for statement in body:
        builder.add(statement)
        if isinstance(statement, Instr) and (key := (statement.op, *statement.args[:1])) in _COUNTED:
            word, amount = ir.u32(first + _COUNTED[key]), builder.convert(statement.args[1], Type.U32)
            builder.store(counts, word, builder.op(Op.ADD, builder.load(counts, word), amount))
    return builder.out
