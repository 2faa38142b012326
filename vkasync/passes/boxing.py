"""Keeps a submission's arguments in one heap block, the *box*, where tasks would pass many of them on unchanged.

A struct of arrays has dozens of words. Each call would copy them, each frame would save them, and each phase would
move them to the heap and back. Instead tasks pass the box's handle, and load the words that they use.

Invariants:
- A variable is *boxed* if it can only ever hold one certain argument of the root. A task that has one has the handle.
- A new root fills the box and frees it. All other tasks end before that one does.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder, word_count
from vkasync.ir.liveness import Liveness
from vkasync.ir.nodes import Instr, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import CURSOR, Await, BoxLoad, Child, Return, StartState, TaskCode
from vkasync.passes.frames import receive

_Name = tuple[TaskCode, Operand]  # tasks can have variables in common


class Heap(NamedTuple):
    """What a box needs of the scheduler."""

    least_words: int  # of arguments, from which a box pays
    segments: int  # the constant of `Op.SEGMENT_LOW`
    #: For a block of so many words: a task from that number to a handle, and one from both that frees the block.
    tasks: Callable[[int], tuple[TaskCode, TaskCode]]


def box_arguments(tasks: list[TaskCode], result_words: int, heap: Heap) -> list[TaskCode]:
    """Gives all the tasks, the root first. It keeps its parameters."""
    root, arguments = tasks[0], list(tasks[0].parameters)
    if len(tasks) == 1 or _words(arguments) < heap.least_words:
        return tasks
    origins = _origins(tasks)
    boxed = [each for each in arguments if origins.get((root, each)) is each]
    if _words(boxed) < heap.least_words:
        return tasks
    sizes = (_words([each]) for each in boxed)
    offsets = dict(zip(boxed, itertools.accumulate(sizes, initial=0), strict=False))
    kept = {task: [(task, each) not in origins for each in task.parameters] for task in tasks}
    for task in tasks:
        places = {variable: offsets[origin] for (own, variable), origin in origins.items() if own is task}
        if places:
            _Unboxer(task, places, kept, heap.segments).rewrite()

    allocate, free = heap.tasks(size := _words(boxed))
    builder, handle, results = Builder(root.span), Var("box", Type.U32), _new_words(result_words)
    builder.add(Await([Child(allocate, (ir.u32(size),), (handle,))], root.span, traced=False))
    address = _address(builder, handle, heap.segments)
    for offset, word in enumerate(builder.to_words(boxed)):
        builder.add(Instr(Op.STORE, None, (*address, ir.u32(offset), word), root.span, element=Type.U32))
    others = (*itertools.compress(arguments, kept[root]), handle)
    builder.add(Await([Child(root, others, results)], root.span, traced=False))
    builder.add(Await([Child(free, (handle, ir.u32(size)), ())], root.span, traced=False))
    builder.add(Return(results))
    first = TaskCode(root.name, root.span, arguments, builder.out, is_uncalled=True, faults=root.faults)
    return list(dict.fromkeys([first, *tasks, allocate, free]))


def _words(variables: Sequence[Var]) -> int:
    return word_count(each.type for each in variables)


def _new_words(count: int) -> tuple[Var, ...]:
    return tuple(Var("", Type.U32) for _ in range(count))


def _address(builder: Builder, handle: Var, segments: int) -> list[Operand]:
    return [builder.emit(op, Type.U32, handle, ir.u32(segments)) for op in (Op.SEGMENT_LOW, Op.SEGMENT_HIGH)]


def _origins(tasks: Sequence[TaskCode]) -> dict[_Name, Var]:
    """Which argument each boxed variable holds."""
    copies: dict[_Name, list[_Name]] = defaultdict(list)  # where each value goes
    unknown: list[_Name] = []
    for task in tasks:
        fixed = task.parameters if task.span.in_scheduler or task.stores_exceptions else []
        if task.combine:  # the scheduler reads and writes these
            fixed = fixed or task.parameters[:CURSOR] + task.total
            unknown += ((task.combine, each) for each in task.combine.parameters)
        unknown += ((task, each) for each in fixed)
        for statement in ir.walk(task.body):
            if isinstance(statement, Instr) and statement.op is Op.COPY and type(statement.target) is Var:
                copies[task, statement.args[0]].append((task, statement.target))
                continue
            unknown += ((task, each) for each in statement.writes())
            if isinstance(statement, StartState):  # the front end has laid its arguments out
                unknown += ((statement.child.task, each) for each in statement.child.task.parameters)
            for child in statement.children if isinstance(statement, Await) else ():
                if len(child.arguments) != len(child.task.parameters):
                    unknown += ((child.task, each) for each in child.task.parameters)
                for argument, parameter in zip(child.arguments, child.task.parameters, strict=False):
                    copies[task, argument].append((child.task, parameter))

    found: dict[_Name, Var | None] = {}

    def spread(pending: list[tuple[_Name, Var | None]]) -> None:
        while pending:
            name, origin = pending.pop()
            origin = origin if found.get(name, origin) is origin else None
            if name not in found or found[name] is not origin:
                found[name] = origin
                pending += ((each, origin) for each in copies.get(name, ()))

    spread([((tasks[0], each), each) for each in tasks[0].parameters])
    spread([(name, None) for name in (*unknown, *(each for each in copies if each not in found))])
    return {name: origin for name, origin in found.items() if origin is not None}


class _Unboxer(Builder):
    """Loads a task's boxed variables anew after each await, so that no frame of an await saves them."""

    def __init__(
        self, task: TaskCode, offsets: dict[Operand, int], kept: dict[TaskCode, list[bool]], segments: int
    ) -> None:
        super().__init__(task.span)
        self._task, self._offsets, self._kept, self._segments = task, offsets, kept, segments
        self._handle = Var("box", Type.U32)

    def rewrite(self) -> None:
        task = self._task
        task.parameters = [*itertools.compress(task.parameters, self._kept[task]), self._handle]
        for body in list(ir.bodies_in(task.body)):
            body[:] = (self._with_handles(each) for each in body if not self._copies_boxed(each))
        self._add_loads(task.body)
        Liveness(task.body, prune=True)

    def _copies_boxed(self, statement: Stmt) -> bool:
        return isinstance(statement, Instr) and statement.target in self._offsets

    def _with_handles(self, statement: Stmt) -> Stmt:
        if not isinstance(statement, Await):
            return statement
        children = [
            each
            if all(kept := self._kept[each.task])
            else replace(each, arguments=(*itertools.compress(each.arguments, kept), self._handle))
            for each in statement.children
        ]
        return replace(statement, children=children)

    def _add_loads(self, body: list[Stmt]) -> None:
        """Each run of statements up to an await starts with its loads, so that they are in flight together."""
        statements, run, body[:] = list(body), list[Stmt](), []
        reads: list[Operand] = []
        with self.into(body):
            for statement in statements:
                within = list(ir.walk([statement]))
                awaits = any(isinstance(each, Await) for each in within)
                run.append(statement)
                reads += (operand for each in (within[:1] if awaits else within) for operand in each.reads())
                if awaits or statement is statements[-1]:
                    self._load([each for each in dict.fromkeys(reads) if each in self._offsets])
                    body += run
                    run, reads = [], []
                for inner in statement.bodies() if awaits else ():
                    self._add_loads(inner)

    def _load(self, variables: list[Operand]) -> None:
        address = _address(self, self._handle, self._segments) if variables else []
        for variable in variables:
            assert isinstance(variable, Var)
            words = _new_words(_words([variable]))
            for offset, word in enumerate(words, self._offsets[variable]):
                self.add(BoxLoad(Op.LOAD, word, (*address, ir.u32(offset)), self.span, element=Type.U32))
            receive(self, [variable], words)
