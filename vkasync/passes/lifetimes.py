"""Escape analysis: finds the heap blocks that a task must not free itself, and leaves those to the collector.

A block escapes if a reference to it is returned, is still live when the task creates the block again, or reaches an
`Escape` statement, in this task or in a callee. A reference that is given to a task spawned in one of the owner's
groups is a loan. That is harmless, unless the block can be created again before the group ends.

A container that is merely live when the task creates the next does not escape. The task frees it a round later, if
none of its live variables then holds it.

Each task is analysed on its own. Its summary says what becomes of its parameters.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.liveness import Liveness, in_order
from vkasync.ir.nodes import Instr, Op, Operand, Stmt, Type
from vkasync.ir.sharing import Supersede
from vkasync.ir.tasks import Child, Escape, Release, Renew, Return, Storage, TaskCode, children_of

_DERIVING = (Op.COPY, Op.SELECT, Op.ADD)

#: Where a reference came from: the task's own storage, the parameter at that position, or anywhere else.
Origin = Storage | int | None


@dataclass
class Summary:
    references: set[Operand] = field(default_factory=set)  # the variables that its `Renew`s assign
    loans: set[tuple[Origin, Origin]] = field(default_factory=set)  # what is lent, and to which group
    escaping: set[Origin] = field(default_factory=set)
    results: dict[int, set[Origin]] = field(default_factory=lambda: defaultdict(set))
    origins: dict[Operand, set[Origin]] = field(default_factory=lambda: defaultdict(set))

    def of(self, operands: Iterable[object]) -> set[Origin]:
        return {
            origin for each in operands if isinstance(each, ir.Var) for origin in self.origins.get(each, ())
        }

    def passed(self, child: Child, origins: Iterable[Origin]) -> set[Origin]:
        """Translates origins in the child's summary to origins in this task."""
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
    """Marks each block that escapes, and says whether there is any."""
    owners = [task for task in tasks if Renew in map(type, ir.walk_control(task.body))]
    summaries = summarise(tasks) if owners else {}
    kept = [storage for task in owners for storage in _outlived(task, summaries[task])]
    for storage in kept:
        storage.decision.args = (ir.TRUE,)
    return bool(kept)


def summarise(tasks: Sequence[TaskCode]) -> dict[TaskCode, Summary]:
    statements = {task: list(ir.walk(task.body)) for task in tasks}
    renewals = {task: [each for each in statements[task] if type(each) is Renew] for task in tasks}
    summaries = {task: Summary() for task in tasks}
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
    return summaries


def _outlived(task: TaskCode, summary: Summary) -> list[Storage]:
    live, order = Liveness(task.body).across, in_order(task.body)
    loops: dict[Storage, set[ir.Loop]] = defaultdict(set)  # the loops around its `Renew`s
    wanted: dict[Storage, set[Origin]] = defaultdict(set)  # what is live across its `Renew`s
    compared: set[Storage] = set()  # those that look at run time for what refers to their older container
    for statement in list(ir.walk(task.body)):
        if isinstance(statement, Supersede):
            if all(lent is not statement.storage for lent, _ in summary.loans):
                compared.add(statement.storage)
            holders = (each for each in live.get(statement, ()) if statement.storage in summary.of([each]))
            _decide(statement, sorted(holders, key=order.__getitem__))
        elif isinstance(statement, Release):
            in_use = summary.of(live.get(statement, ())).union(lent for lent, _ in summary.loans)
            statement.decision.args = (ir.FALSE if statement.storage in in_use else ir.TRUE,)
        elif isinstance(statement, Renew):
            wanted[statement.storage] |= summary.of(live.get(statement, ()))
        elif isinstance(statement, ir.Loop):
            for inner in ir.walk(statement.body):
                if type(inner) is Renew:
                    loops[inner.storage].add(statement)

    kept = summary.escaping.union(*summary.results.values())
    kept |= {storage for storage, origins in wanted.items() if storage in origins - compared}
    for lent, group in summary.loans:
        if not isinstance(lent, Storage):
            continue
        if not isinstance(group, Storage):
            kept.add(lent)
        elif lent in group.inside and (loops[lent] - loops[group] or lent in wanted[group]):
            kept.add(lent)  # it can be renewed while the borrower runs
    return [each for each in kept if isinstance(each, Storage)]


def _decide(statement: Supersede, holders: Iterable[object]) -> None:
    builder, is_unused = Builder(), statement.reference
    builder.assign(is_unused, ir.TRUE)
    for holder in holders:
        assert isinstance(holder, ir.Var)
        builder.assign(is_unused, builder.op(Op.AND, is_unused, builder.op(Op.NE, holder, statement.older)))
    statement.decision.body[:] = builder.out


def _trace(statement: Stmt, own: Summary, summaries: dict[TaskCode, Summary]) -> None:
    match statement:
        case Instr():
            if (target := statement.target) and target.type is Type.U32 and target not in own.references:
                own.origins[target] |= own.of(statement.args) if statement.op in _DERIVING else {None}
            return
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
