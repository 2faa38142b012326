"""Finds what a program must compute in 64 bits, so that nothing is narrowed on its way into a 64-bit value.

Python's `float` has 64 bits in all of a program that has an f64 anywhere. Integers are widened one expression at a
time, because 64-bit indices and counters are slow: only those that may overflow, and from which a 64-bit value is
computed. The front end then compiles the program again.

A `float` that is truncated to such an integer needs 64 bits too. The IR cannot tell one from a `va.f32`, but a
translation in which `float` has 64 bits can.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Op, Operand, Type
from vkasync.ir.overflow import Overflowed, Position, position_of
from vkasync.ir.tasks import TaskCode
from vkasync.ir.writes import reached_from


def has_f64(tasks: Sequence[TaskCode]) -> bool:
    statements = (statement for task in tasks for statement in ir.walk(task.body))
    used = (each for statement in statements for each in (*statement.reads(), *statement.writes()))
    return any(each.type is Type.F64 for each in itertools.chain(used, *(task.parameters for task in tasks)))


def truncations(tasks: Sequence[TaskCode], source: Type) -> set[Position]:
    """The places in the user's code at which such a float becomes an i64."""
    found = set()
    for instr in (each for task in tasks for each in ir.walk(task.body) if isinstance(each, Instr)):
        if instr.op is Op.CONVERT and instr.args[0].type is source and instr.writes()[0].type is Type.I64:
            span = instr.span
            while span.is_privileged and span.caller is not None:
                span = span.caller
            found.add(position_of(span))
    return found


def feeding_64_bits(tasks: Sequence[TaskCode], overflows: Sequence[Overflowed]) -> frozenset[Position]:
    """The places of those expressions among `overflows` from which a 64-bit value is computed."""
    if not overflows:
        return frozenset()
    sources: dict[Operand, list[Operand]] = defaultdict(list)
    pending: list[Operand] = []
    for instr in (each for task in tasks for each in ir.walk(task.body) if isinstance(each, Instr)):
        if instr.target is None or instr.target.type is Type.BOOL or instr.element or instr.buffer:
            continue
        if instr.op in (Op.BIT_COUNT, Op.BIT_LENGTH):  # these give a small number, whatever they take
            continue
        sources[instr.target] += instr.args[:1] if instr.op in (Op.SHL, Op.SHR) else instr.args
        if (
            instr.op is Op.CONVERT
            and instr.target.type.bits == 64
            and instr.args[0].type in (Type.I32, Type.F32)
        ):
            pending += instr.args
    feeding = reached_from(pending, sources)
    return frozenset(
        position_of(each.span)
        for each in overflows
        if each.result.type is Type.I32 and each.result in feeding
    )
