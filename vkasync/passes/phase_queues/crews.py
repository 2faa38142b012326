"""Builds the crew for a stretch: a range whose items are the members. Each is one lane's task, with this loop:

    draw a ticket, and read its phase's record
    by the record's site: compute the region's arguments, and await it
    if that has not gone well: leave, or pass its exception on

All the awaits end their branches, so they share one frame and one way back in (see `split`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from vkasync.ir import nodes as ir
from vkasync.ir.liveness import inputs_of
from vkasync.ir.nodes import Loop, Op, Operand, Span, Stmt, Type, Var
from vkasync.ir.tasks import CURSOR, HEALTHY, HIDDEN, Await, Child, Fail, Return, TaskCode
from vkasync.passes.cloning import Cloner
from vkasync.passes.phase_queues.phases import NOT_RUN, Phase, touches_memory
from vkasync.passes.phase_queues.steps import ARGUMENTS, SITE, Protocol, Steps, new_words, words_in


class Site(NamedTuple):
    """One await of a phase, in the variables of the code that records it."""

    phase: Phase
    call: Child
    before: list[Stmt]  # looks for cancellation
    after: list[Stmt]  # passes on the range's exception
    caller: Span | None  # the calls that lead to it from the task that awaits the crew

    @property
    def recorded(self) -> list[Operand]:
        """What follows the site's number and its count of items in a record."""
        arguments = [self.call.arguments[index] for index in self.phase.used]
        needed = dict.fromkeys([*inputs_of(self.before), *inputs_of(self.after)])
        return arguments + [each for each in needed if each not in (*arguments, *self.call.results)]


def record_words(sites: Sequence[Site]) -> int:
    return ARGUMENTS + max(words_in(each.recorded) for each in sites)


class CrewBuilder(Steps):
    """The crew's parameters are a range's own, the queue, and its count of tickets."""

    def __init__(self, protocol: Protocol, sites: Sequence[Site]) -> None:
        super().__init__(protocol)
        self.sites = sites
        self.like = max((each.phase.task for each in sites), key=lambda task: task.has_status)
        self.queue, self.tickets, self.duties, self.outcome = new_words("queue tickets duties outcome")
        self.place = [Var("place", each.type) for each in protocol.step("draw").parameters[2:]]

    def build(self) -> TaskCode:
        position, end, stride = cursor = new_words("next end stride")
        status = new_words("status") * self.like.has_status
        for each in status:  # a piece that has failed may be started again
            self.add(ir.If(self.op(Op.NE, each, 0), [Return((each,))]))
        self._leave_if(self.op(Op.LE, end, position))
        # Members differ in nothing, so when this one leaves, the rest of its piece has nothing to do either.
        self.assign(position, self.op(Op.ADD, position, stride))
        self.clear(self.place)
        self.add(loop := Loop([], HIDDEN))
        with self.into(loop.body):
            self.ticket, *drawn = self.step("draw", self.queue, self.tickets, *self.place)
            self.assign_all([self.duties, *self.place], drawn)
            self._leave_if(self.op(Op.LE, self.tickets, self.ticket))
            self._by_site(self._start_ticket)
            with self.when(self.op(Op.NE, self.outcome, 0)):
                if status:
                    with self.when(self.op(Op.NE, self.outcome, NOT_RUN)):
                        self._by_site(self._pass_on)
                self._leave_if(ir.TRUE)
        parameters = [*cursor, *status, self.queue, self.tickets]
        crew = replace(self.like, name="<crew>", parameters=parameters, body=self.out)
        crew.is_flat, crew.is_even, crew.grain = False, False, 0
        return crew

    def _leave_if(self, condition: Operand) -> None:
        with self.when(condition):
            self.add(Return((ir.u32(0),) * self.like.has_status))

    def _by_site(self, build: Callable[[Site, Cloner, Cloner], None]) -> None:
        """`build` is given the names of the site's variables and those of its range's, with their values."""
        size = record_words(self.sites)
        self.record = self.step("record_of", self.queue, self.place[0], ir.u32(size))
        # All the words are in flight together, before it is known which are needed.
        self.read(self.record, 0, words := [Var("", Type.U32) for _ in range(size)])

        def choose(among: range) -> None:
            if len(among) > 1:
                middle = len(among) // 2
                self.add(branch := ir.If(self.op(Op.LT, words[SITE], among[middle]), []))
                for body, half in zip(branch.bodies(), (among[:middle], among[middle:]), strict=True):
                    with self.into(body):
                        choose(half)
                return
            site, remaining = self.sites[among.start], iter(words[ARGUMENTS:])
            outer, inner = Cloner(), Cloner(caller=site.caller)
            values = [self.from_words(each.type, remaining) for each in site.recorded]
            for each, value in zip(site.recorded, values, strict=True):
                if isinstance(each, Var):
                    self.assign(outer.variable(each), value)
            for each, given, value in zip(site.phase.captured, site.recorded, values, strict=False):
                self.assign(inner.variable(each), value if isinstance(given, Var) else given)
            build(site, outer, inner)

        choose(range(len(self.sites)))

    def _start_ticket(self, site: Site, outer: Cloner, inner: Cloner) -> None:
        phase, (first, end) = site.phase, self.place[1:3]
        with self.when(*self.step("looks_for_cancellation", self.duties)):
            self.out += outer.body(site.before)
        number = self.op(Op.SUB, self.ticket, first)
        if phase.is_for_lanes:
            arguments = (*self.record, number, self.op(Op.SUB, end, first))
            call = Await(
                [Child(phase.lane_region(self.protocol), arguments, ())], replace(HIDDEN, caller=site.caller)
            )
        else:
            position, _, stride = map(inner.variable, phase.parameters[:CURSOR])
            self.assign_all([position, stride], [number, ir.u32(1)])
            *code, last = inner.body(phase.code[: _call_in(phase) + 1])
            assert isinstance(last, Await)
            self._compute_arguments(code)
            call = last
        (child,) = call.children
        self.add(
            replace(
                call,
                children=[Child(child.task, (*child.arguments, self.queue, self.duties), (self.outcome,))],
            )
        )

    def _compute_arguments(self, code: list[Stmt]) -> None:
        """As far as that needs no memory, it is done while the phase before is still running."""
        early = next((index for index, each in enumerate(code) if _must_wait(each)), len(code))
        self.out += code[:early]
        if code[early:] or any(isinstance(each, Fail) for each in ir.walk(code)):
            # A check that has already failed counts only once the phase is open.
            was_healthy = self.snapshot(HEALTHY)
            with self.when(ir.TRUE if code[early:] else self.op(Op.NOT, was_healthy)):
                self.assign(HEALTHY, ir.TRUE)
                is_open, duties = self.step("pass_gate", self.queue, self.duties)
                self._leave_if(self.op(Op.NOT, is_open))
                self.assign_all([self.duties, HEALTHY], [duties, was_healthy])
        self.out += code[early:]

    def _pass_on(self, site: Site, outer: Cloner, inner: Cloner) -> None:
        phase = site.phase
        if phase.is_for_lanes:
            names, results, check = outer, site.call.results, site.after
        else:
            call, *check = phase.code[_call_in(phase) :]
            names, results = inner, call.writes()
        self.assign_all([*map(names.variable, results)], [self.outcome] * len(results))
        self.out += names.body(check)


def _must_wait(statement: Stmt) -> bool:
    """A `raise` leaves at once, unlike a failed check."""
    return touches_memory(statement) or any(isinstance(each, Return) for each in ir.walk([statement]))


def _call_in(phase: Phase) -> int:
    return next(index for index, each in enumerate(phase.code) if isinstance(each, Await))
