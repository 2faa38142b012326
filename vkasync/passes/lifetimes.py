"""Leaves to the collector the storage that a reference to might outlive its task's use of it.

That is so if the reference is returned, is still wanted when its storage is renewed, or reaches an `Escape`,
here or in a callee. A loan to a task in one of the owner's groups is harmless unless the storage can be renewed
before that group ends. Each task is traced on its own, and summarised by what becomes of its
parameters.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vkasync.ir import nodes as ir
from vkasync.ir.liveness import Liveness
from vkasync.ir.nodes import Instr, Op, Operand, Stmt, Type
from vkasync.ir.tasks import Child, Escape, Release, Renew, Return, Storage, TaskCode, children_of

Origin = Storage | int | None  # the task's own storage, one of its parameters, or anything else


@dataclass
class _Summary:
    references: set[Operand] = field(default_factory=set)  # those of its `Renew`s
    loans: set[tuple[Origin, Origin]] = field(default_factory=set)  # what is lent, and to which group
    escaping: set[Origin] = field(default_factory=set)
    results: dict[int, set[Origin]] = field(default_factory=lambda: defaultdict(set))
    origins: dict[Operand, set[Origin]] = field(default_factory=lambda: defaultdict(set))

    def of(self, operands: Iterable[object]) -> set[Origin]:
        return {
            origin for each in operands if isinstance(each, ir.Var) for origin in self.origins.get(each, ())
        }

    def passed(self, child: Child, origins: Iterable[Origin]) -> set[Origin]:
        """The child's origins as this task sees them."""
        found = (self.of([child.arguments[each]]) if isinstance(each, int) else {None} for each in origins)
        return set[Origin]().union(*found)

    def lend(self, values: set[Origin], groups: set[Origin]) -> None:
        if None in groups:
            self.escaping |= values
        self.loans |= {(value, group) for value in values - {None} for group in groups - {None}}

    def size(self) -> int:
        sets = (self.escaping, *self.results.values(), *self.origins.values())
        return len(self.loans) + sum(map(len, sets))


def keep_escaping_storage(tasks: Sequence[TaskCode]) -> bool:
    """Says whether there is any."""
    statements = {task: list(ir.walk(task.body)) for task in tasks}
    renewals = {task: [each for each in statements[task] if type(each) is Renew] for task in tasks}
    if not any(renewals.values()):
        return False
    summaries = {task: _Summary() for task in tasks}
    for task, summary in summaries.items():
        for position, parameter in enumerate(task.parameters):
            summary.origins[parameter].add(position)
        for renewal in renewals[task]:
            summary.references.add(renewal.reference)
            summary.origins[renewal.reference].add(renewal.storage)
    known = -1
    while known < (known := sum(summary.size() for summary in summaries.values())):
        for task in reversed(tasks):
            for statement in statements[task]:
                _trace(statement, summaries[task], summaries)
    kept = [storage for task in tasks if renewals[task] for storage in _outlived(task, summaries[task])]
    for storage in kept:
        storage.decision.args = (ir.TRUE,)
    return bool(kept)


def _outlived(task: TaskCode, summary: _Summary) -> list[Storage]:
    live = Liveness(task.body).across
    loops: dict[Storage, set[ir.Loop]] = defaultdict(set)  # those around its renewals
    wanted: dict[Storage, set[Origin]] = defaultdict(set)  # what is still wanted at them
    for statement in ir.walk(task.body):
        if isinstance(statement, Release):
            in_use = summary.of(live.get(statement, ())).union(lent for lent, _ in summary.loans)
            statement.decision.args = (ir.FALSE if statement.storage in in_use else ir.TRUE,)
        elif isinstance(statement, Renew):
            wanted[statement.storage] |= summary.of(live.get(statement, ()))
        elif isinstance(statement, ir.Loop):
            for inner in ir.walk(statement.body):
                if type(inner) is Renew:
                    loops[inner.storage].add(statement)

    kept = summary.escaping.union(*summary.results.values())
    kept |= {storage for storage, origins in wanted.items() if storage in origins}
    for lent, group in summary.loans:
        if not isinstance(lent, Storage):
            continue
        if not isinstance(group, Storage):
            kept.add(lent)
        elif lent in group.inside and (loops[lent] - loops[group] or lent in wanted[group]):
            kept.add(lent)  # it can be renewed while the borrower runs
    return [each for each in kept if isinstance(each, Storage)]


def _trace(statement: Stmt, own: _Summary, summaries: dict[TaskCode, _Summary]) -> None:
    match statement:
        case Instr(target=ir.Var(type=Type.U32) as target) if target not in own.references:
            derives = statement.op in (Op.COPY, Op.SELECT, Op.ADD)
            own.origins[target] |= own.of(statement.args) if derives else {None}
        case Return():
            for position, value in enumerate(statement.values):
                own.results[position] |= own.of([value])
        case Escape(group=None):
            own.escaping |= own.of(statement.values)
        case Escape():
            own.lend(own.of(statement.values), own.of([statement.group]))
    for child in children_of(statement):
        callee = summaries[child.task]
        own.escaping |= own.passed(child, callee.escaping)
        for lent, group in list(callee.loans):
            if isinstance(group, int):
                own.lend(own.passed(child, [lent]), own.passed(child, [group]))
        for position, result in enumerate(child.results):
            own.origins[result] |= own.passed(child, callee.results.get(position, ()))
