"""Turns a subgroup task into an ordinary task that awaits its collective regions.

One lane owns the task. Its frames hold the uniform values, and it alone awaits, spawns, sends and calls the
scheduler. A collective region is a run of the other statements that needs all the lanes. Each region becomes a task
of its own, marked `together`, whose arguments and results are uniform values. `lockstep` compiles those tasks.

Varying values, local arrays and scratch arrays go from one region to the next through the task's home. That is a
heap block in which word n of a lane lies at n * width + lane.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.fold import is_total
from vkasync.ir.liveness import Live, Liveness, in_order, inputs_of
from vkasync.ir.nodes import Block, Buffer, Instr, Loop, Op, Operand, Span, Stmt, Type, Var
from vkasync.ir.tasks import LANE, Await, Child, Fail, Return, TaskCode
from vkasync.passes.frames import restore, size_of, words_in
from vkasync.passes.lane_prints import defer_lane_prints
from vkasync.passes.lane_throws import gather_lane_throws
from vkasync.passes.uniformity import (
    Uniformity,
    is_interruption,
    is_owners,
    outside_interruptions,
    refuse_varying,
)
from vkasync.passes.unison import in_unison


@dataclass(eq=False, slots=True)
class _Run(Block):
    """The statements of a region, while they are still in their task."""

    ends: frozenset[Block] = field(default_factory=frozenset)  # leaving these is the same as running out


class CollectiveRegions(Builder):
    """Rewrites a task whose one `Return` is its last statement. The caller provides a home of `home_words`."""

    def __init__(self, task: TaskCode, width: int) -> None:
        super().__init__(task.span)
        self.task, self.width = task, width
        self.home, self.home_words = (Var("home", Type.U32), Var("home", Type.U32)), 0
        self._slots: dict[Var | Buffer, int] = {}
        gather_lane_throws(task.body)
        unassigned = [each for each in inputs_of(task.body) if each not in task.parameters]
        task.body[:0] = (ir.copy(each, ir.zero(each.type)) for each in unassigned)
        defer_lane_prints(task.body, width)
        self.uniformity = Uniformity(task.body)
        self.uniformity.settle(task.body)
        *body, end = task.body
        if not any(map(is_owners, outside_interruptions(body))):
            task.uniform = self._uniform_in(task.body)
            task.body, task.lanes = [*in_unison(body, self.uniformity), end], width
            return
        self._gather(task.body, frozenset())
        self.live, self.order = Liveness(task.body), in_order(task.body)
        # A region passes on the same variables by all its exits, which would revive a dead load without its inputs.
        self.live.remove_unneeded(lambda each: not is_total(each))
        self._outline(task.body)

    def _needs_lanes(self, statement: Stmt) -> bool:
        return any(
            not self.uniformity.varying.isdisjoint((*each.reads(), *each.writes()))
            or getattr(each, "buffer", None) is not None
            or (isinstance(each, Instr) and each.op in ir.NEED_ALL_LANES)
            for each in ir.walk([statement])
        )

    def _gather(self, body: list[Stmt], ends: frozenset[Block]) -> None:
        def is_shareable(statement: Stmt) -> bool:
            return not (
                isinstance(statement, ir.Exit)
                or is_interruption(statement)
                or any(map(is_owners, outside_interruptions([statement])))
            )

        groups = [(key, list(group)) for key, group in itertools.groupby(body, is_shareable)]
        body.clear()
        for index, (shareable, group) in enumerate(groups, 1):
            following = groups[index][1][0] if index < len(groups) else None
            if shareable and any(map(self._needs_lanes, group)):
                body.append(_Run(group, _ends_before(following, ends)))
                continue
            for statement, after in zip(group, [*group[1:], following], strict=True):
                if not shareable and is_interruption(statement):  # awaiting regions hides preemptions
                    self._gather(checkpoint := statement.bodies()[0], frozenset())
                    body += checkpoint
                    continue
                body.append(statement)
                inner_ends = frozenset() if isinstance(statement, Loop) else _ends_before(after, ends)
                for inner in () if shareable else statement.bodies():
                    self._gather(
                        inner, inner_ends | {statement} if isinstance(statement, Block) else inner_ends
                    )

    def _outline(self, body: list[Stmt]) -> None:
        statements, body[:] = list(body), []
        for statement in statements:
            if isinstance(statement, _Run):
                with self.into(body):
                    self._call(statement)
                continue
            body.append(statement)
            for inner in statement.bodies():
                self._outline(inner)

    def _call(self, run: _Run) -> None:
        way, targets = Var("way", Type.U32), list[Block]()
        inner = {each for each in ir.walk([run]) if isinstance(each, Block)}
        for statements in [run.body, *(part for each in ir.walk(run.body) for part in each.bodies())]:
            leaving = statements[-1] if statements else None
            if isinstance(leaving, ir.Exit) and leaving.block not in inner:
                if leaving.block not in run.ends:
                    self._require_all_lanes(leaving)
                    targets += [leaving.block] * (leaving.block not in targets)
                    statements.insert(-1, ir.copy(way, ir.u32(1 + targets.index(leaving.block))))
                leaving.block = run

        uniform, body = self._uniform_in([run]), in_unison([run], self.uniformity)
        mentioned = in_order(body)
        changed = {each for statement in ir.walk(body) for each in _changed_by(statement)}
        before = self._sorted(self.live.before[run], mentioned)
        after = self._sorted(
            self.live.after[run].union(*(self.live.after[each] for each in targets)), changed
        )
        results = (*[way] * bool(targets), *(e for e in after if isinstance(e, Var) and self._is_uniform(e)))
        may_unwind = any(isinstance(each, Fail) and each.fault.unwinds for each in ir.walk(body))
        status = [Var("status", Type.U32)] if may_unwind else []
        whole: list[Stmt] = []
        with self.into(whole):
            self.assign(way, ir.u32(0))
            self._move([each for each in before if not self._is_uniform(each)], Op.LOAD)
            self.out += body
            self._move([each for each in after if not self._is_uniform(each)], Op.STORE)
            self.add(Return((*(ir.u32(0) for _ in status), *results)))
        known = self.live.before[run].union(self.home)
        whole[:0] = (ir.copy(each, ir.zero(each.type)) for each in inputs_of(whole) if each not in known)
        region = TaskCode(
            self.task.name, self._span_of(run), inputs_of(whole), whole, lanes=self.width, uniform=uniform
        )
        child = Child(region, tuple(region.parameters), (*status, *results))
        self.add(Await([child], region.span, traced=False))
        for each in status:
            self.add(ir.If(self.op(Op.NE, each, 0), [Return((each,))]))
        for number, block in enumerate(targets, 1):
            self.add(ir.If(self.op(Op.EQ, way, number), [ir.Exit(block)]))

    def _require_all_lanes(self, leaving: ir.Exit) -> None:
        if cause := self.uniformity.divergent.get(leaving):
            refuse_varying(
                cause,
                "so only some of them would jump out of a statement that holds an await",
                "put the code that they skip under an `if` instead",
            )

    def _span_of(self, run: _Run) -> Span:
        spans = (each.span for each in ir.walk(run.body) if isinstance(each, Instr))
        own = (span for span in spans if span.file == self.task.span.file and span.caller is None)
        return next(own, self.task.span)

    def _is_uniform(self, held: Var | Buffer) -> bool:
        return isinstance(held, Var) and held not in self.uniformity.varying

    def _uniform_in(self, body: list[Stmt]) -> frozenset[Var]:
        return frozenset(each for each in in_order(body) if type(each) is Var and self._is_uniform(each))

    def _sorted(self, live: Live, among: Collection[Var | Buffer]) -> list[Var | Buffer]:
        return sorted(live.intersection(among), key=self.order.__getitem__)

    def _move(self, held: list[Var | Buffer], op: Op) -> None:
        """Loads these from the home, or stores them there."""
        if not held:
            return
        lane = self.convert(self.snapshot(LANE), Type.U32)
        scratch = [each for each in held if isinstance(each, Buffer) and each.shared]
        for each in (each for each in held if each not in scratch):
            words = (
                words_in(self, [each])
                if op is Op.STORE
                else [Var("", Type.U32) for _ in range(size_of([each]))]
            )
            first = self._slot(each, len(words))
            for offset, word in enumerate(words):
                self._access(op, self.op(Op.ADD, lane, first + offset * self.width), word)
            if op is Op.LOAD:
                restore(self, [each], iter(words))
        if scratch and op is Op.STORE:
            self.add(Instr(Op.SYNC_LANES, None, ()))
        for buffer in scratch:
            self._move_scratch(buffer, lane, op)
        if scratch and op is Op.LOAD:
            self.add(Instr(Op.SYNC_LANES, None, ()))

    def _move_scratch(self, buffer: Buffer, lane: Operand, op: Op) -> None:
        first = self._slot(buffer, buffer.length)
        for row in self.counting(buffer.length // self.width):
            index = self.op(Op.ADD, lane, self.op(Op.MUL, row, self.width))
            if op is Op.STORE:
                self._access(op, self.op(Op.ADD, index, first), *self.to_words([self.load(buffer, index)]))
            else:
                word = Var("", Type.U32)
                self._access(op, self.op(Op.ADD, index, first), word)
                self.store(buffer, index, self.from_words(buffer.element, iter([word])))

    def _access(self, op: Op, index: Operand, word: Operand) -> None:
        target = word if op is Op.LOAD and isinstance(word, Var) else None
        self.add(Instr(op, target, (*self.home, index, *[word] * (not target)), self.span, element=Type.U32))

    def _slot(self, held: Var | Buffer, words: int) -> int:
        if held not in self._slots:
            self._slots[held] = self.home_words
            self.home_words += words if isinstance(held, Buffer) and held.shared else words * self.width
        return self._slots[held]


def _ends_before(following: Stmt | None, ends: frozenset[Block]) -> frozenset[Block]:
    """The blocks that are left by going on to `following`, in a list whose end leaves `ends`."""
    if following is None:
        return ends
    return frozenset({following.block}) if isinstance(following, ir.Exit) else frozenset()


def _changed_by(statement: Stmt) -> Iterator[Var | Buffer]:
    yield from statement.writes()
    if isinstance(statement, Instr) and statement.op is Op.STORE and statement.buffer:
        yield statement.buffer
