"""Refuses a program that could tell in which order the elements of an expression's result lie.

Here they always lie in C order. NumPy keeps the order of the operands, so its reshape of `a.T + 0` is a copy, where
ours is a view. That shows only if the result is both reshaped and written.
"""

from __future__ import annotations

from collections.abc import Sequence

from vkasync.frontend.context import Unit
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Op, Operand, Span
from vkasync.ir.refusals import refuse_at
from vkasync.ir.tasks import TaskCode
from vkasync.ir.writes import Use, origins_of, written_addresses


def operands_whose_order_shows(unit: Unit, tasks: Sequence[TaskCode]) -> set[Operand]:
    """Gives the high words of their addresses, since only the host knows the order of an argument."""
    results = unit.ordering.results
    if not (results and unit.ordering.reshaped):
        return set()
    makers = {span for _, span, _ in results}

    def is_filling(span: Span | None) -> bool:
        return span is not None and (span in makers or is_filling(span.caller))

    uses = written_addresses(tasks, lambda store: not is_filling(store.span))
    shown: set[object] = {each for each, use in uses.items() if use is Use.WRITTEN_AND_RESHAPED}
    for store in (each for task in tasks for each in ir.walk(task.body) if isinstance(each, Instr)):
        if (
            store.op is Op.STORE
            and store.buffer in unit.ordering.reshaped - {None}
            and not is_filling(store.span)
        ):
            shown.add(store.buffer)
    operands = set[Operand]()
    while found := [each for each in results if (each.array.buffer or each.array.high) in shown]:
        results = [each for each in results if each not in found]
        for model, span in ((model, span) for _, span, models in found for model in models):
            if unit.ordering.transposes and len(model.strides) > 1:
                refuse_at(
                    span,
                    "this result is both reshaped and written, and NumPy's reshape of it may be a copy",
                    "write (...).copy() around it, whose reshape is a view",
                )
            shown |= (origins := {model.buffer} if model.buffer else origins_of([model.high], tasks))
            operands |= {each for each in origins if isinstance(each, ir.Var)}
    return operands
