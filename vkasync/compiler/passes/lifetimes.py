"""Keeps alive, until the run ends, the storage that a reference to might outlive its task's use of it.

That is so if the reference is returned, is still wanted when its storage is renewed, or reaches an `Escape`,
here or in a callee. Each task is traced on its own, and summarised by what becomes of its parameters.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vkasync.compiler import ir
from vkasync.compiler.ir import Instr, Op, Operand, Stmt, Type
from vkasync.compiler.passes.liveness import Liveness
from vkasync.compiler.task_ir import Escape, Renew, Return, Storage, TaskCode, children_of

Origin = Storage | int  # the task's own storage, or one of its parameters


@dataclass
class _Summary:
    escaping: set[Origin] = field(default_factory=set)
    results: dict[int, set[Origin]] = field(default_factory=lambda: defaultdict(set))
    origins: dict[Operand, set[Origin]] = field(default_factory=lambda: defaultdict(set))

    def of(self, operands: Iterable[object]) -> set[Origin]:
        return {
            origin for each in operands if isinstance(each, ir.Var) for origin in self.origins.get(each, ())
        }

    def size(self) -> int:
        return len(self.escaping) + sum(map(len, (*self.results.values(), *self.origins.values())))


def keep_escaping_storage(tasks: Sequence[TaskCode]) -> bool:
    """Says whether there is any."""
    statements = {task: list(ir.walk(task.body)) for task in tasks}
    renewals = {task: [each for each in statements[task] if isinstance(each, Renew)] for task in tasks}
    if not any(renewals.values()):
        return False
    summaries = {task: _Summary() for task in tasks}
    for task, summary in summaries.items():
        for position, parameter in enumerate(task.parameters):
            summary.origins[parameter].add(position)
    known = -1
    while known < (known := sum(summary.size() for summary in summaries.values())):
        for task in reversed(tasks):
            for statement in statements[task]:
                _trace(statement, summaries[task], summaries)
    kept: set[Origin] = set()
    for task, summary in summaries.items():
        kept |= summary.escaping.union(*summary.results.values())
        if renewals[task]:
            live = Liveness(task.body).across
            kept |= {
                each.storage for each in renewals[task] if each.storage in summary.of(live.get(each, ()))
            }
    storages = [each for each in kept if isinstance(each, Storage)]
    for storage in storages:
        storage.decision.args = (ir.TRUE,)
    return bool(storages)


def _trace(statement: Stmt, own: _Summary, summaries: dict[TaskCode, _Summary]) -> None:
    match statement:
        case Instr(target=ir.Var(type=Type.U32) as target) if statement.op in (Op.COPY, Op.SELECT, Op.ADD):
            own.origins[target] |= own.of(statement.args)
        case Renew():
            own.origins[statement.reference].add(statement.storage)
        case Return():
            for position, value in enumerate(statement.values):
                own.results[position] |= own.of([value])
        case Escape():
            reached, groups = own.of(statement.values), own.of([statement.group])
            blocks = [statement.blocks.get(group) if isinstance(group, Storage) else None for group in groups]
            if blocks and None not in blocks:  # all else outlasts the block
                reached &= {storage for inside in blocks for storage in inside or ()}
            own.escaping |= reached
    for child in children_of(statement):
        callee = summaries[child.task]
        own.escaping |= own.of(child.arguments[each] for each in callee.escaping if isinstance(each, int))
        for position, result in enumerate(child.results):
            sources = callee.results.get(position, ())
            own.origins[result] |= own.of(
                [child.arguments[each] for each in sources if isinstance(each, int)]
            )
