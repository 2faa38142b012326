"""Finds what a program must compute in 64 bits, so that nothing is narrowed on its way into a 64-bit value.

Python's `float` has 64 bits in all of a program that has an f64 anywhere. Integers are widened one expression at a
time, because 64-bit indices and counters are slow: only those that may overflow, and from which a 64-bit value is
computed. The front end then compiles the program again.

A `float` needs 64 bits too if it is truncated to an integer that reaches a 64-bit value, even by way of an `int`. The
IR cannot tell one from a `va.f32`, but a translation in which `float` has 64 bits can.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Op, Operand, Type
from vkasync.ir.overflow import ItemFlow, Overflowed, Position, position_of
from vkasync.ir.tasks import TaskCode
from vkasync.ir.writes import reached_from, sources_in


def has_f64(tasks: Sequence[TaskCode]) -> bool:
    used: list[Operand] = []
    for task in tasks:
        used += task.parameters
        for statement in ir.walk(task.body):
            used += statement.reads() + statement.writes()
    return Type.F64 in {each.type for each in used}


def _instructions(tasks: Sequence[TaskCode]) -> Iterator[Instr]:
    return (each for task in tasks for each in ir.walk(task.body) if isinstance(each, Instr))


def _conversions(tasks: Sequence[TaskCode]) -> Iterator[tuple[Instr, Operand, Operand]]:
    convert = Op.CONVERT
    return ((each, each.args[0], each.writes()[0]) for each in _instructions(tasks) if each.op is convert)


def _passes_on(instr: Instr) -> bool:
    """Whether its result is computed from its operands. A count of bits is small, whatever they are."""
    is_number = instr.target is not None and instr.target.type is not Type.BOOL
    return is_number and not (instr.element or instr.buffer or instr.op in (Op.BIT_COUNT, Op.BIT_LENGTH))


def truncations(tasks: Sequence[TaskCode], source: Type) -> set[Position]:
    """The places at which such a float becomes an i64."""
    return {
        position_of(instr.span.in_user_code)
        for instr, given, result in _conversions(tasks)
        if (given.type, result.type) == (source, Type.I64)
    }


def narrow_truncations(tasks: Sequence[TaskCode], items: ItemFlow) -> set[Position]:
    """The places at which an f32 becomes an `int` that reaches a 64-bit value, also through tasks and items."""
    truncated, widened = dict[Hashable, Instr](), list[Hashable]()
    for instr, given, result in _conversions(tasks):
        if (given.type, result.type) == (Type.F32, Type.I32):
            truncated[result] = instr
        elif given.type is Type.I32 and result.type.bits == 64:
            widened.append(given)
    if not (truncated and widened):
        return set()
    sources = defaultdict[Hashable, list[Hashable]](list, items.sources)
    for target, operands in sources_in(tasks, _passes_on).items():
        sources[target] = [*sources[target], *operands]
    return {
        position_of(truncated[each].span.in_user_code)
        for each in reached_from(widened, sources) & truncated.keys()
    }


def feeding_64_bits(tasks: Sequence[TaskCode], overflows: Sequence[Overflowed]) -> frozenset[Position]:
    """The places of those expressions among `overflows` from which a 64-bit value is computed."""
    if not overflows:
        return frozenset()
    widened = [
        given
        for _, given, result in _conversions(tasks)
        if result.type.bits == 64 and given.type in (Type.I32, Type.F32)
    ]
    if not widened:
        return frozenset()
    sources: dict[Operand, list[Operand]] = defaultdict(list)
    for instr in filter(_passes_on, _instructions(tasks)):
        sources[instr.writes()[0]] += instr.args[:1] if instr.op in (Op.SHL, Op.SHR) else instr.args
    feeding = reached_from(widened, sources)
    return frozenset(
        position_of(each.span)
        for each in overflows
        if each.result.type is Type.I32 and each.result in feeding
    )
