"""Splits tasks into the cases of a switch on the resume state (see `machine`).

Each of a task's `pieces` is one case. A suspension inside a piece, preemption included, adds a label to it, which
`reentry` lets resume there. A frame saves what is live across its suspension, and little else; see `shared_frames`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder, word_count
from vkasync.ir.liveness import Live, Liveness, in_order, inputs_of
from vkasync.ir.machine import (
    CALLER,
    FIRST_STATE,
    FUEL,
    MOST_SERIAL,
    NEVER_STALLS,
    STALLED,
    STATE,
    TASKS,
    TOP,
    WORTH_DEALING,
    YIELDING,
    Stack,
    State,
)
from vkasync.ir.nesting import limit_device_nesting
from vkasync.ir.nodes import Block, Buffer, Loop, Op, Operand, Span, Stmt, Type, Var
from vkasync.ir.tasks import HEALTHY, RESUMED, Await, Child, Fail, Fault, Return, StartState, TaskCode
from vkasync.passes.deferred_checks import defer_checks
from vkasync.passes.failing import Failure
from vkasync.passes.frames import Frame, receive
from vkasync.passes.lockstep import PREEMPTED_INPUTS, Lockstep, RegionCompiler
from vkasync.passes.pieces import closing_awaits, first_piece, is_range, is_tail
from vkasync.passes.reentry import Entry, add_guards
from vkasync.passes.shared_frames import FrameFamily, Suspension, frame_families
from vkasync.passes.structure import break_to, falls_through

# A frame may save so many words that it does not need, in order to share code. Awaiting frames fill the stack,
# whereas a lane has at most one preempted frame.
_SPARE_WORDS_AT_AWAIT, _SPARE_WORDS_AT_PREEMPTION = 3, 12


@dataclass(frozen=True)
class Case:
    labels: tuple[int, ...]
    body: list[Stmt]
    starts_task: bool  # it holds the start of a task that a user wrote
    cost: int
    turns: int  # see `fuel.turns`
    is_costly: bool = False  # it is a user's, and `fuel.is_costly`


class StateMachines:
    """The states and cases of some tasks, which must include every task that they call."""

    def __init__(self, tasks: Sequence[TaskCode], stack: Stack) -> None:
        self.stack = stack
        self.states: list[State] = []
        self.cases: list[Case] = []
        self.faults: list[Fault] = list(tasks[0].faults)
        self.starts = {task: self.new_state(task.name, task.span, _words(task.parameters)) for task in tasks}
        self.lockstep = Lockstep()
        self.awaited = {task: _awaited_by(task) for task in tasks}
        self.frames = dict.fromkeys(tasks, 0)  # the words of each one's largest
        for task in tasks:
            if not task.together:
                first = len(self.states)
                _TaskSplitter(self, task).split()
                self.frames[task] = max((each.frame for each in self.states[first:]), default=0)
                continue
            region = RegionCompiler(task, self.lockstep, stack, self.new_failure())
            preempted = self.new_state(task.name, task.span, PREEMPTED_INPUTS) if region.preemptible else None
            region.compile(self.starts[task], preempted)

    def new_failure(self) -> Failure:
        storing = (state.number for task, state in self.starts.items() if task.stores_exceptions)
        return Failure(self.faults, next(storing, None))

    def new_state(self, task: str, span: Span, inputs: int) -> State:
        self.states.append(State(FIRST_STATE + len(self.states), task, span, inputs))
        return self.states[-1]


def _awaited_by(task: TaskCode) -> list[TaskCode]:
    awaits = (each for each in ir.walk_control(task.body) if isinstance(each, Await))
    return [child.task for each in awaits for child in each.children]


def _words(operands: Sequence[Operand]) -> int:
    return word_count(operand.type for operand in operands)


@dataclass(frozen=True)
class _Landing:
    """A way into a piece. `arrive` builds the code that takes up the inputs, once the frame has been popped."""

    state: State
    arrive: Callable[[], None]
    frame: Frame | None = None
    family: FrameFamily | None = None  # that pops the frame, if this landing has no code of its own for that
    count: int = 1  # of the states that lead here, which are numbered in a row

    @property
    def labels(self) -> tuple[int, ...]:
        return tuple(range(self.state.number, self.state.number + self.count))


class _TaskSplitter(Builder):
    def __init__(self, machines: StateMachines, task: TaskCode) -> None:
        super().__init__(task.span)
        self.machines, self.stack, self.task = machines, machines.stack, task
        self.live = Liveness(task.body, prune=True)
        self.order = in_order(task.body)

    def split(self) -> None:
        self.pieces = [(_Landing(self.machines.starts[self.task], self._start), self.task.body)]
        for landing, body in self.pieces:
            statements, self.sequels = first_piece(body)
            self._piece(landing, statements)

    def _start(self) -> None:
        parameters = self.task.parameters
        words = (
            self.stack.read(self, 0, _words(parameters))
            if self.task.is_uncalled
            else self._registers(parameters)
        )
        receive(self, parameters, words)
        self.assign(TASKS, self.op(Op.ADD, TASKS, int(self.task.counted)))

    def _cost(self, body: list[Stmt]) -> int:
        return fuel.cost(body, alone=self.task.grain == 0)  # such a range stays on one lane of a worker

    def _registers(self, operands: Sequence[Operand]) -> list[Operand]:
        return [self.stack.register(index) for index in range(_words(operands))]

    def _piece(self, first: _Landing, statements: list[Stmt]) -> None:
        """Adds the case for one piece, and queues those that follow it."""
        self.end, self.landings = Block(), [first]
        self.failure = self.machines.new_failure()
        self.families = frame_families(self._suspensions(statements))
        self.shared = {each: (frame, family) for family in self.families for each, frame in family.members()}
        self.can_fail = any(isinstance(each, Fail) for each in ir.walk_control(statements))
        cost, turns = max(self._cost(statements), fuel.LEAST_PER_STEP), fuel.turns(statements)
        is_costly = self.task.counted and fuel.is_costly(statements)
        with self.into(self.end.body):
            self._lower(statements)
        self.out = []
        if RESUMED in self.order:
            self.assign(RESUMED, ir.FALSE)
        self._arrive()
        self.assign(FUEL, self.op(Op.SUB, FUEL, cost))
        self.assign(HEALTHY, ir.TRUE)
        top, caller = self.snapshot(TOP), self.snapshot(CALLER)
        for family in self.families:
            self.assign(family.pending, ir.u32(0))
        self.out += self.failure.lowered(self.end)
        for family in self.families:
            family.push(self, self.stack)
        if words := self.failure.words:
            with self.when(self.op(Op.NOT, HEALTHY)):
                self.assign(TOP, top)
                self.assign(CALLER, caller)
                self.stack.set_registers(self, words)
                self.assign(STATE, self.failure.state(self, words[0]))
                if False in self.failure.unwinds:
                    self.assign(FUEL, ir.zero(Type.I32))  # so that the round ends
        body = self.out
        limit_device_nesting(body, self.task.span)
        # Guards hide from the driver that these are assigned before use. It would keep them in registers
        # through every other task's code.
        unassigned = inputs_of(body, prune=True)
        body[:0] = (ir.copy(variable, ir.zero(variable.type)) for variable in unassigned)
        labels = tuple(label for landing in self.landings for label in landing.labels)
        self.machines.cases.append(
            Case(labels, body, self.task.counted and not first.state.frame, cost, turns, is_costly)
        )

    def _suspensions(self, statements: list[Stmt]) -> list[Suspension]:
        """Those that may share code. A join's frame has slots, and a tail call has no frame."""
        found, branches = [], (each for each in ir.walk_control(statements) if isinstance(each, ir.If))
        followers = {each for branch in branches for each in closing_awaits(branch, self.sequels)[1:]}
        for body in ir.bodies_in(statements):
            for index, each in enumerate(body):
                if each in followers:
                    continue
                if isinstance(each, Await) and len(each.children) <= 1 and not is_tail(body, index):
                    # Another case pops the frame of a sequel, so it has little to gain from spare words.
                    spare = 0 if each in self.sequels else _SPARE_WORDS_AT_AWAIT
                    found.append(Suspension(each, self._frame(self.live.across[each]).saved, spare))
                elif isinstance(each, Loop) and fuel.is_preemptible(each):
                    live = self._frame(self.live.at_head[each]).saved
                    found.append(Suspension(each, live, _SPARE_WORDS_AT_PREEMPTION))
        return found

    def _arrive(self) -> None:
        if len(self.landings) == 1:
            self._land(self.landings[0])
            return
        for family in self.families:
            size: Operand = ir.u32(0)
            for landing in self.landings:
                if landing.family is family:
                    size = self.select(self._is_at(landing), ir.u32(landing.state.frame), size)
            family.pop(self, self.stack, size)
        resume = Var("resume", Type.U32)
        add_guards(self.end.body, resume, end=self.end)
        switch: Stmt = ir.Switch(STATE, [(landing.labels, []) for landing in self.landings])
        if len(self.landings) == 2:  # a switch would have a third way, on which nothing is assigned
            switch = ir.If(self._is_at(self.landings[0]), [])
        self.add(switch)
        for number, (landing, body) in enumerate(zip(self.landings, switch.bodies(), strict=True)):
            with self.into(body):
                self._land(landing)
                self.assign(resume, ir.u32(number))

    def _is_at(self, landing: _Landing) -> Operand:
        if landing.count == 1:
            return self.op(Op.EQ, STATE, landing.state.number)
        return self.op(Op.LT, self.op(Op.SUB, STATE, landing.state.number), landing.count)

    def _land(self, landing: _Landing) -> None:
        if landing.frame and landing.family not in self.families:
            landing.frame.pop(self, self.stack)
        landing.arrive()

    def _push(self, frame: Frame, family: FrameFamily | None, state: Operand) -> None:
        if family:
            family.ask_for_push(self, frame, state)
        else:
            frame.push(self, self.stack, state)

    def _lower(self, body: list[Stmt]) -> None:
        for index, statement in enumerate(body):
            match statement:
                case ir.Instr():
                    self.out.append(statement)
                case Await() if is_tail(body, index):
                    self._call(statement.children[0])
                    self.add(ir.Exit(self.end))
                    return
                case Await():
                    landing = self._await(statement)
                    self.add(ir.Exit(self.end))
                    if statement in self.sequels:
                        self.pieces.append((landing, self.sequels[statement]))
                    else:
                        self._enter_here(landing)
                case ir.If() if awaits := closing_awaits(statement, self.sequels):
                    self._await_one_of(statement, awaits)
                case Return():
                    self.stack.set_registers(self, self.to_words(statement.values))
                    self.assign(STATE, CALLER)
                    self.add(ir.Exit(self.end))
                case StartState():
                    self.assign(statement.target, ir.u32(self.machines.starts[statement.child.task].number))
                case ir.If() if statement.condition is HEALTHY and not self.can_fail:
                    self._lower(statement.then)
                case Loop() if fuel.is_preemptible(statement):
                    self._preemptible(statement)
                case Loop() if (last := self._last_await(statement.body)) is not None:
                    self._rotated(statement, last)
                case _:
                    for inner in statement.bodies():
                        self._lower_in_place(inner)
                    self.add(statement)

    def _last_await(self, body: list[Stmt]) -> int | None:
        """The position of the last one at the top level, if the task comes back there."""
        places = [index for index, each in enumerate(body) if isinstance(each, Await)]
        comes_back = places and not (body[places[-1]] in self.sequels or is_tail(body, places[-1]))
        return places[-1] if comes_back else None

    def _rotated(self, loop: Loop, position: int) -> None:
        """A loop that suspends in every round needs no branch back: the end of one round stands before the next."""
        block, suspension, statement = Block(), list[Stmt](), loop.body[position]
        assert isinstance(statement, Await)
        break_to(block, loop.body)
        with self.into(suspension):
            landing = self._await(statement)
        resumed = ir.If(ir.FALSE, [])
        with self.into(resumed.then):
            self._enter_here(landing)
            self._lower(loop.body[position + 1 :])
        with self.into(block.body):
            self.add(resumed)
            self._lower(loop.body[:position])
            self.out += [*suspension, ir.Exit(self.end)]
        self.add(block)

    def _lower_in_place(self, body: list[Stmt]) -> None:
        original, body[:] = list(body), []
        with self.into(body):
            self._lower(original)

    def _enter_here(self, landing: _Landing) -> None:
        self.add(Entry(len(self.landings)))
        self.landings.append(landing)

    def _go_to(self, state: int, values: Sequence[Operand]) -> None:
        self.stack.set_registers(self, self.to_words(values))
        self.assign(STATE, ir.u32(state))

    def _call(self, child: Child) -> None:
        self._start_child(child.task, child.arguments)

    def _start_child(self, task: TaskCode, arguments: Sequence[Operand]) -> None:
        start = self.machines.starts[task].number
        self._go_to(start, arguments)
        if task.is_dealt:
            items = self.stack.register(1)
            is_wanted = (
                self.op(Op.LT, MOST_SERIAL, items)
                if task.grain
                else self.op(Op.NE, MOST_SERIAL, NEVER_STALLS)
            )
            is_worth_it = self.op(Op.LT, ir.u32(min(max(task.grain, 1), WORTH_DEALING)), items)
            stalls = self.op(Op.AND, is_wanted, is_worth_it)
            self.assign(self.stack.register(2), self.select(stalls, ir.u32(start), ir.u32(1)))
            self.assign(STATE, self.select(stalls, ir.u32(STALLED), ir.u32(start)))

    def _frame(self, live: Live, slots: Sequence[int] = ()) -> Frame:
        pinned: list[Var | Buffer] = list(self.task.parameters) if self.task.combine else []
        others = (each for each in live.difference(pinned) if not (isinstance(each, Buffer) and each.shared))
        return Frame((*pinned, *sorted(others, key=self.order.__getitem__)), tuple(slots))

    def _resume_state(self, span: Span, frame: Frame, results: Sequence[Var] = ()) -> State:
        state = self.machines.new_state(self.task.name, span, _words(results))
        state.frame = state.slot = frame.size
        state.saved = tuple(dict.fromkeys(each.name or "<temporary>" for each in frame.saved))
        if self.task.combine:
            state.grain = self.task.grain
            state.range_start, state.combine = (
                self.machines.starts[t] for t in (self.task, self.task.combine)
            )
        return state

    def _await(self, statement: Await) -> _Landing:
        """Suspends, and gives the way back in."""
        children = statement.children
        pairs = list(itertools.pairwise(children))
        slots = [max(_words(earlier.results), _words(later.arguments)) for earlier, later in pairs]
        frame, family = self.shared.get(statement) or (self._frame(self.live.across[statement], slots), None)
        results = [child.results for child in children] or [()]
        states = [self._resume_state(statement.span, frame, each) for each in results]
        for index, (earlier, later) in enumerate(pairs):
            self.stack.write(self, frame.slot(index), self.to_words(later.arguments))
            self._next_in_join(states[index], states[index + 1], frame.slot(index), earlier, later)
        for state in states:
            state.traced, state.is_yield = statement.traced and not is_range(statement), not children
        self._push(frame, family, ir.u32(states[0].number))
        if children:
            self._call(children[0])
        else:
            self._go_to(YIELDING, ())

        def arrive() -> None:
            for index, variables in enumerate(results[:-1]):
                receive(self, variables, self.stack.read(self, frame.slot(index), _words(variables)))
            receive(self, results[-1], self._registers(results[-1]))

        return _Landing(states[-1], arrive, frame, family)

    def _await_one_of(self, branch: ir.If, awaits: list[Await]) -> None:
        """They share a frame and a way back in. Each still has a state of its own, for tracebacks."""
        frame, family = self.shared.get(awaits[0]) or (self._frame(self.live.across[awaits[0]]), None)
        chosen, results = Var("chosen", Type.U32), awaits[0].writes()
        states = [self._resume_state(each.span, frame, results) for each in awaits]
        for each, state in zip(awaits, states, strict=True):
            state.traced = each.traced and not is_range(each)
        for body in list(ir.bodies_in([branch])):
            if body and (last := body[-1]) in awaits:
                assert isinstance(last, Await)
                with self.into(body):
                    body.pop()
                    self.assign(chosen, ir.u32(states[awaits.index(last)].number))
                    self._call(last.children[0])
        for inner in branch.bodies():
            self._lower_in_place(inner)
        self.add(branch)
        self._push(frame, family, chosen)
        self.add(ir.Exit(self.end))

        def arrive() -> None:
            receive(self, results, self._registers(results))

        self._enter_here(_Landing(states[0], arrive, frame, family, len(states)))

    def _next_in_join(self, state: State, following: State, slot: int, earlier: Child, later: Child) -> None:
        """Adds the case that swaps one child's result for the next one's arguments."""
        state.slot, state.next_in_join, state.next_child = slot, following, self.machines.starts[later.task]
        body: list[Stmt] = []
        with self.into(body):
            arguments = self.stack.read(self, slot - state.frame, _words(later.arguments))
            self.stack.write(self, slot - state.frame, self._registers(earlier.results))
            self.assign(CALLER, ir.u32(following.number))
            self.assign(FUEL, self.op(Op.SUB, FUEL, fuel.LEAST_PER_STEP))
            self._start_child(later.task, arguments)
        self.machines.cases.append(
            Case((state.number,), body, starts_task=False, cost=fuel.LEAST_PER_STEP, turns=0)
        )

    def _preemptible(self, loop: Loop) -> None:
        frame, family = self.shared.get(loop) or (self._frame(self.live.at_head[loop]), None)
        state, cost = self._resume_state(loop.span, frame), self._cost(loop.body)

        def arrive() -> None:
            if RESUMED in self.order:
                self.assign(RESUMED, ir.TRUE)

        self._enter_here(_Landing(state, arrive, frame, family))
        checks = defer_checks(loop)
        self._lower_in_place(loop.body)
        with self.into(loop.body), self.when(ir.TRUE if falls_through(loop.body) else ir.FALSE):
            self.assign(FUEL, self.op(Op.SUB, FUEL, cost))
            stops = self.op(Op.LE, FUEL, 0)
            if self.can_fail:
                stops = self.op(Op.OR, stops, self.op(Op.NOT, HEALTHY))
            for check in checks:
                stops = self.op(Op.OR, stops, check.condition)
            with self.when(stops):
                self._lower([*checks])
                self._push(frame, family, ir.u32(state.number))
                self._go_to(state.number, ())
                self.add(ir.Exit(self.end))
        self.add(loop)
