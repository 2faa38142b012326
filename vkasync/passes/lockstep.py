"""Compiles collective regions into cases that all lanes run on behalf of the owner. `shaders.subgroups` runs them.

A region touches no stack. In lanes other than its owner it also touches no register of `machine`. Its fuel is the
same in all lanes wherever they are converged.

A region can be preempted in two kinds of place. One is the end of an iteration of a uniform loop. The other is the
end of a `Divergence`, where lanes that ran out of fuel in a `LaneLoop` wait for the rest. Each lane then writes
three things to its `spill` buffer: where the region stopped, where the lane itself stopped, and its live values.
The owner goes to a second state. Its inputs are the heap block to which the scheduler copies the spills and the
scratch, and their lengths. A lane looks for cancellation just before it stops, and raises it there like any exception.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder, word_count
from vkasync.ir.liveness import Live, Liveness, in_order, inputs_of
from vkasync.ir.machine import CALLER, STATE, TASKS, Stack, State
from vkasync.ir.nesting import limit_device_nesting
from vkasync.ir.nodes import Block, Buffer, Instr, Loop, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import COUNT_SHIFT, HEALTHY, Fail, Registers, Return, TaskCode
from vkasync.ir.tiles import Transient
from vkasync.lang.types import u32
from vkasync.passes.failing import Failure
from vkasync.passes.frames import receive, restore, size_of, words_in
from vkasync.passes.lane_checks import merge_lane_checks
from vkasync.passes.reentry import Entry, add_guards
from vkasync.passes.structure import falls_through
from vkasync.passes.uniformity import is_interruption, outside_interruptions
from vkasync.passes.unison import ALL_HEALTHY, Divergence, LaneLoop

PREEMPTED_INPUTS = 2
LENGTH_SHIFT = 16
_NUMBERS = 1 << COUNT_SHIFT  # of faults


class Together(Registers):
    """These are the same in all lanes."""

    owner: u32
    state: u32
    fuel: int
    spare: u32  # a block for the region, should it be preempted
    spilled: u32  # 0, or the words of a lane's spill, and above LENGTH_SHIFT those of the scratch


together = Together("together")
OWNER, _STATE, _FUEL, _SPARE, _SPILLED = vars(together).values()


def owns_region(builder: Builder) -> Operand:
    return builder.op(Op.EQ, builder.emit(Op.LANE, Type.U32), OWNER)


@dataclass
class Lockstep:
    """What the regions of a program have in common."""

    cases: list[tuple[tuple[int, ...], list[Stmt]]] = field(default_factory=list)
    spill: Buffer = field(default_factory=lambda: Buffer("spill", Type.U32, 0))
    scratch: Buffer = field(default_factory=lambda: Buffer("scratch", Type.U32, 0, shared=True))
    turns: int = 0  # see `fuel.turns`


@dataclass(eq=False, slots=True)
class _LanePlace(Entry):
    pass


@dataclass
class _OpenDivergence:
    block: Block
    stopped: Var = field(default_factory=lambda: Var("stopped", Type.U32))  # this lane's place, or 0
    live: Live = field(default_factory=set)
    places: int = 0


class RegionCompiler(Builder):
    def __init__(self, task: TaskCode, program: Lockstep, stack: Stack, failure: Failure) -> None:
        super().__init__(task.span)
        self.task, self.program, self.stack, self.failure = task, program, stack, failure
        merge_lane_checks(task.body, task.lanes)
        self.live, self.order = Liveness(task.body, prune=True), in_order(task.body)
        statements = list(ir.walk(task.body))
        self.preemptible = any(isinstance(each, Loop) and fuel.is_preemptible(each) for each in statements)
        self.can_fail = any(isinstance(each, Fail) for each in statements)
        self.end, self.stops = Block(), 0
        self.divergences: list[_OpenDivergence] = []
        self.offsets: dict[Buffer, int] = {}
        self.scratch_words = 0
        self.buffers = [
            each for each in self.order if isinstance(each, Buffer) and not isinstance(each, Transient)
        ]
        for buffer in (each for each in self.buffers if each.shared):
            self.offsets[buffer], self.scratch_words = self.scratch_words, self.scratch_words + buffer.length
        program.scratch.length = max(program.scratch.length, self.scratch_words)

    def compile(self, start: State, preempted: State | None) -> None:
        self.program.turns += fuel.turns(self.task.body)
        self.stack.register(PREEMPTED_INPUTS - 1)
        for flag in (HEALTHY, ALL_HEALTHY):
            self.assign(flag, ir.TRUE)
        with self.into(self.end.body):
            self._lower(self.task.body)
        resume = Var("resume", Type.U32)
        add_guards(self.end.body, resume)
        starting = self.op(Op.EQ, _STATE, start.number) if preempted else ir.TRUE
        with self.when(starting):
            count = word_count(each.type for each in self.task.parameters)
            words = self._from(OWNER, map(self.stack.register, range(count)))
            receive(self, self.task.parameters, self._known_uniform(words))
            self.assign(resume, ir.u32(0))
            with self._as_owner():
                self.assign(TASKS, self.op(Op.ADD, TASKS, int(self.task.counted)))
        with self.when(self.op(Op.NOT, starting)):
            self.assign(
                resume,
                self.emit(Op.BROADCAST, Type.U32, self.load(self.program.spill, ir.u32(0)), ir.u32(0)),
            )
        self.out += self.failure.lowered(self.end)
        self.assign(_FUEL, self.op(Op.SUB, _FUEL, max(fuel.cost(self.task.body), fuel.LEAST_PER_STEP)))
        if preempted:
            with self.when(self.op(Op.NE, _SPILLED, 0)):
                self._send_owner(ir.u32(preempted.number), [_SPARE, _SPILLED])
        if self.failure.words:
            self._deliver_fault()
        body, self.out = self.out, []
        limit_device_nesting(body, self.task.span)
        # As in `split`: guards hide from the driver that these are assigned before use.
        for variable in inputs_of(body):
            self.assign(variable, ir.zero(variable.type))
        for buffer in (each for each in self.buffers if not each.shared and preempted):
            for index in range(buffer.length):
                self.store(buffer, ir.u32(index), ir.zero(buffer.element))
        self.program.cases.append(
            (tuple(each.number for each in (start, preempted) if each), self.out + body)
        )

    def _as_owner(self) -> AbstractContextManager[None]:
        return self.when(owns_region(self))

    def _from(self, lane: Operand, words: Iterable[Operand]) -> list[Operand]:
        return [self.emit(Op.BROADCAST, Type.U32, word, lane) for word in words]

    def _known_uniform(self, words: Iterable[Operand]) -> list[Operand]:
        """A driver trusts only the first lane's value. It would keep track of the lanes in every branch on another."""
        return self._from(ir.u32(0), words)

    def _send_owner(self, state: Operand, words: Sequence[Operand]) -> None:
        with self._as_owner():
            self.stack.set_registers(self, words)
            self.assign(STATE, state)

    def _deliver_fault(self) -> None:
        """Gives the owner the fault that is earliest in the code, since the other lanes' may be consequences of it."""
        with self.when(self.op(Op.ANY, self.op(Op.NOT, HEALTHY))):
            number = self.select(
                HEALTHY, ir.u32(_NUMBERS), self.op(Op.AND, self.failure.words[0], _NUMBERS - 1)
            )
            first = self.emit(Op.FIRST, Type.U32, self.op(Op.EQ, number, self.op(Op.LANE_MIN, number)))
            words = self._from(first, self.failure.words)
            self._send_owner(self.failure.state(self, words[0]), words)
            self.assign(_SPILLED, ir.u32(0))

    def _lower(self, body: list[Stmt]) -> None:
        for statement in body:
            match statement:
                case Return():
                    self._send_owner(CALLER, self.to_words(statement.values))
                case Instr(buffer=Buffer(shared=True) as buffer) if buffer in self.offsets:
                    self._in_scratch(statement, buffer)
                case ir.If() if statement.condition in (HEALTHY, ALL_HEALTHY) and not self.can_fail:
                    self._lower(statement.then)
                case ir.If() if is_interruption(statement):
                    pass
                case Divergence():
                    self._divergence(statement)
                case Loop() if fuel.is_preemptible(statement):
                    self._preemptible(statement)
                case _:
                    for inner in statement.bodies():
                        self._lower_in_place(inner)
                    self.add(statement)

    def _lower_in_place(self, body: list[Stmt]) -> list[Stmt]:
        original, body[:] = list(body), []
        with self.into(body):
            self._lower(original)
        return body

    def _in_scratch(self, access: Instr, buffer: Buffer) -> None:
        self.span = access.span
        index = self.op(Op.ADD, access.args[0], self.offsets[buffer])
        if access.target is None:
            self.store(self.program.scratch, index, *self.to_words(access.args[1:]))
        else:
            receive(self, [access.target], [self.load(self.program.scratch, index)])

    def _preemptible(self, loop: Loop) -> None:
        cost, inner = fuel.cost(loop.body), list(outside_interruptions(loop.body))
        interruption = next((each.bodies()[0] for each in loop.body if is_interruption(each)), [])
        # It runs while the region stops, so its walk through the cancel scopes is no place to stop.
        for walk in (each for each in ir.walk(interruption) if isinstance(each, Loop)):
            walk.is_unbroken = True
        self._lower_in_place(interruption)
        if isinstance(loop, LaneLoop):
            divergence = self.divergences[-1]
            divergence.live |= self.live.at_head[loop]
            divergence.places += 1
            self.add(_LanePlace(divergence.places))
            stop = [ir.copy(divergence.stopped, ir.u32(divergence.places)), ir.Exit(divergence.block)]
        else:
            stop = self._stop_here(self._enter_here(), self.live.at_head[loop])
        self._lower_in_place(loop.body)
        with self.into(loop.body), self.when(ir.TRUE if falls_through(loop.body) else ir.FALSE):
            self.assign(_FUEL, self.op(Op.SUB, _FUEL, cost))
            spent = self.op(Op.LE, _FUEL, 0)
            if any(isinstance(each, Fail) for each in inner) and any(
                isinstance(each, Instr) and each.op in ir.NEED_ALL_LANES for each in inner
            ):
                # Another iteration could spread one lane's fault to the others, as a different one.
                spent = self.op(Op.OR, spent, self.op(Op.ANY, self.op(Op.NOT, HEALTHY)))
            self.add(ir.If(spent, interruption + stop))
        self.add(loop)

    def _divergence(self, block: Divergence) -> None:
        if not any(
            isinstance(each, LaneLoop) and fuel.is_preemptible(each) for each in _own_statements(block.body)
        ):
            self._lower_in_place(block.body)
            self.add(block)
            return
        divergence, first = _OpenDivergence(block, live=set(self.live.after[block])), len(self.out)
        entry, place = self._enter_here(), Var("place", Type.U32)
        self.divergences.append(divergence)
        self._lower_in_place(block.body)
        self.divergences.pop()
        last = divergence.places + 1
        block.body.append(_LanePlace(last))
        add_guards(block.body, place, _LanePlace)

        unassigned = self._sorted(divergence.live - self.live.before[block])
        self.out[first:first] = (
            ir.copy(e, ir.zero(e.type)) for e in (place, *unassigned) if isinstance(e, Var)
        )
        stop = self._stop_here(entry, divergence.live, divergence.stopped)
        with self.into(entry.restore):
            self.assign(
                place, self.select(self.op(Op.EQ, divergence.stopped, 0), ir.u32(last), divergence.stopped)
            )
        self.assign(divergence.stopped, ir.u32(0))
        self.add(block)
        self.assign(_FUEL, self.op(Op.LANE_MIN, _FUEL))
        with self.when(self.op(Op.LE, _FUEL, 0)):
            self.out += stop

    def _enter_here(self) -> Entry:
        self.stops += 1
        self.add(entry := Entry(self.stops))
        return entry

    def _sorted(self, live: Live) -> list[Var | Buffer]:
        private = (each for each in live if not (isinstance(each, Buffer) and each.shared))
        return sorted(private, key=self.order.__getitem__)

    def _stop_here(self, entry: Entry, live: Live, *more: Var) -> list[Stmt]:
        """Gives the code that saves the live values and stops the region, and makes `entry` restore them."""
        saved, spill, code = [*more, *self._sorted(live)], self.program.spill, list[Stmt]()
        length = 1 + size_of(saved)
        spill.length = max(spill.length, length)
        with self.into(entry.restore):
            indices = map(ir.u32, range(1, length))
            for each in saved:
                words: list[Operand] = [self.load(spill, next(indices)) for _ in range(size_of([each]))]
                restore(
                    self, [each], iter(self._known_uniform(words) if each in self.task.uniform else words)
                )
        with self.into(code):
            for index, word in enumerate([ir.u32(entry.number), *words_in(self, saved)]):
                self.store(spill, ir.u32(index), word)
            scratch_words = 0 if live.isdisjoint(self.offsets) else self.scratch_words
            self.assign(_SPILLED, ir.u32(length | scratch_words << LENGTH_SHIFT))
            self.add(ir.Exit(self.end))
        return code


def _own_statements(body: list[Stmt]) -> Iterable[Stmt]:
    for statement in body:
        if not isinstance(statement, Divergence):
            yield statement
            for inner in statement.bodies():
                yield from _own_statements(inner)
