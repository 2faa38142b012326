"""Puts a copy before a stretch that only records its phases, and the code that hands those to a crew.

The copy gives up at anything else: an access to memory, a failed check, a way out, or a full queue. The rounds that it
has completed by then go to the crew, and the original code does the rest.

Invariants:
- The copy has no effect, and has variables of its own. The task takes those only when it starts a crew.
- So the task's variables are ahead of the phases while a crew runs. Nobody can tell, because a phase is queued only if
  its exception, or a cancellation, would leave the task at once.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.liveness import Liveness
from vkasync.ir.machine import FUEL, TASKS, WORTH_DEALING
from vkasync.ir.nodes import Block, Const, Instr, Loop, Op, Operand, Span, Stmt, Type, Var
from vkasync.ir.tasks import HIDDEN, Await, Child, Escape, Renew, Return, StatusCheck, TaskCode
from vkasync.passes.cloning import Cloner
from vkasync.passes.phase_queues.crews import CrewBuilder, Site, record_words
from vkasync.passes.phase_queues.phases import DEEPEST, Phase, depth_of
from vkasync.passes.phase_queues.steps import SITE, Steps, new_words
from vkasync.passes.phase_queues.stretches import MOST_STATEMENTS, Stretch, Survey, is_pure, only_leaves

_MOST_SITES = 32
_LONGEST_PAUSE = 255  # in rounds of a loop whose recording keeps failing
# A member's most tickets of one phase, beyond which teams are quicker: they take more items at a time, and lanes
# that have finished early do not wait.
_MOST_MERGED, _MOST_SUBGROUP_ITEMS, _MOST_UNEVEN = 32, 16, 2


@dataclass
class _Copy:
    """How the code of the task itself, or of one inlined call, is being copied."""

    names: Cloner
    caller: Span | None = None
    call: Child | None = None  # in the caller's variables
    end: Block = field(default_factory=Block)  # of the call
    blocks: dict[Block, Block] = field(default_factory=dict)
    loops: int = 0


class Attempt(Steps):
    """Builds this before a round of a loop, or before a run of statements, which is then skipped if it was `done`:

    if the worker is calm, and there is memory for a queue:
        loop:
            if all the tickets are done:
                record rounds until one gives up
                if they are not worth a crew: break
                take the variables of the last whole round
            await the crew
    """

    def __init__(self, survey: Survey, task: TaskCode, stretch: Stretch, live: Liveness) -> None:
        super().__init__(protocol := survey.protocol)
        self.inlined: set[TaskCode] = set()  # these need no stretches of their own
        self.survey, self.task, self.stretch, self.sites = survey, task, stretch, list[Site]()
        self.queue, self.words, self.spent, self.calls = new_words("queue words spent calls")
        self.given_up, self.copied = Block(), 0
        self.tally = [Var("", each.type) for each in protocol.step("members_for").parameters]
        self.is_done, statement = Var("done", Type.BOOL), stretch.statement
        body = statement.body
        if isinstance(statement, Loop):
            before = after = live.at_head[statement]
        else:
            before, after = live.before[statement] | {self.is_done}, live.after[statement] | {self.is_done}
            body = [ir.If(self.is_done, [ir.Exit(statement)]), *body, ir.copy(self.is_done, ir.TRUE)]
        statements = list(ir.walk(body))
        written = dict.fromkeys(each for inner in statements for each in inner.writes())
        read = {each for inner in statements for each in inner.reads() if isinstance(each, Var)}
        self.names = Cloner(read.difference(written))
        self.inputs = [each for each in written if each in before]
        self.outputs = [each for each in written if each in before or each in after]
        self.round: list[Stmt] = []
        with self.into(self.round):
            self._copy(body, _Copy(self.names))

    def is_worth_it(self) -> bool:
        is_small = self.copied <= MOST_STATEMENTS and depth_of(self.round) <= DEEPEST
        return is_small and 0 < len(self.sites) <= _MOST_SITES and depth_of(self.task.body) <= DEEPEST

    def _copy(self, body: list[Stmt], here: _Copy) -> None:
        for index, statement in enumerate(body):
            self.copied += 1
            if self.copied > MOST_STATEMENTS or not self._copy_one(statement, body, index, here):
                self.add(ir.Exit(self.given_up))
                return

    def _copy_one(self, statement: Stmt, body: list[Stmt], index: int, here: _Copy) -> bool:
        """False if the copy must give up here."""
        match statement:
            case Instr() if is_pure(statement):
                self.out += here.names.body([statement])
            case Await(children=[child]) if phase := self.survey.phase(child.task):
                checks = body[max(index - 1, 0) : index] + body[index + 1 : index + 2]
                return self._record(phase, child, checks, here)
            case Await(children=[child]) if self.survey.count_in(child.task) is not None:
                self._inline(statement, child, here)
            case StatusCheck():
                return only_leaves(statement)
            case ir.If():
                self.add(branch := ir.If(here.names.operand(statement.condition), []))
                for source, target in zip(statement.bodies(), branch.bodies(), strict=True):
                    with self.into(target):
                        self._copy(source, here)
            case Loop():
                self.add(loop := Loop([], statement.span, is_unbroken=True))
                with self.into(loop.body):
                    self._copy(statement.body, replace(here, loops=here.loops + 1))
                    self._charge(loop.body)
            case Block():
                self.add(here.blocks.setdefault(statement, Block()))
                with self.into(here.blocks[statement].body):
                    self._copy(statement.body, here)
            case ir.Exit() if statement.block in here.blocks:
                self.add(ir.Exit(here.blocks[statement.block]))
            case ir.Break() if here.loops:
                self.add(ir.Break())
            case Return() if here.call and len(statement.values) == len(here.call.results):
                if here.call.task.has_status and statement.values[0] != ir.u32(0):
                    return False
                self.assign_all(here.call.results, [*map(here.names.operand, statement.values)])
                self.add(ir.Exit(here.end))
            case _:
                return isinstance(statement, Escape | Renew)
        return True

    def _charge(self, round_: list[Stmt]) -> None:
        """The copy is never preempted, so it gives up when it has run for long."""
        self.assign(self.spent, self.op(Op.ADD, self.spent, fuel.cost(round_)))
        self.add(
            ir.If(self.op(Op.LT, self.spent, self.protocol.recording_fuel), [], [ir.Exit(self.given_up)])
        )

    def _inline(self, call: Await, child: Child, here: _Copy) -> None:
        caller = here.names.span(call.span) if call.traced else here.caller
        inner = _Copy(Cloner(caller=caller), caller, here.names.child(child))
        assert inner.call is not None
        self.inlined.add(child.task)
        self.assign_all([*map(inner.names.variable, child.task.parameters)], inner.call.arguments)
        self.assign(self.calls, self.op(Op.ADD, self.calls, int(child.task.counted)))
        self.add(inner.end)
        with self.into(inner.end.body):
            self._copy(child.task.body, inner)

    def _record(self, phase: Phase, child: Child, checks: list[Stmt], here: _Copy) -> bool:
        task, call, before, after = child.task, here.names.child(child), list[Stmt](), list[Stmt]()
        if task.has_status:
            if not (self.task.has_status and len(checks) == 2 and all(map(only_leaves, checks))):
                return False
            before, after = (here.names.body([each]) for each in checks)
        items, lanes = call.arguments[1], self.protocol.width if phase.is_for_lanes else 1
        tickets = self.op(Op.DIV, self.op(Op.ADD, items, lanes - 1), lanes)
        may_merge = phase.is_for_lanes and task.is_even
        most = _MOST_MERGED if may_merge else _MOST_UNEVEN if phase.is_for_lanes else _MOST_SUBGROUP_ITEMS
        # A lane runs a range that is too small to be dealt sooner than a crew would.
        is_dealt = self.op(Op.LT, ir.u32(min(max(task.grain, 1), WORTH_DEALING)), items)
        gain = self.select(is_dealt, Const(Type.I32, 1), Const(Type.I32, -phase.is_for_lanes))
        record = self.step("record_of", self.queue, self.tally[0], self.words)
        limits = (tickets, ir.u32(most), ir.TRUE if may_merge else ir.FALSE, gain)
        fits, *tally = self.step("add_phase", self.queue, self.words, *self.tally, *limits)
        self.add(ir.If(fits, [], [ir.Exit(self.given_up)]))
        self.assign_all(self.tally, tally)
        self.sites.append(site := Site(phase, call, before, after, here.caller))
        self.write(record, SITE, [ir.u32(len(self.sites) - 1), items, *site.recorded])
        self.assign_all(call.results, [ir.u32(0)] * task.has_status)
        return True

    def install(self) -> TaskCode:
        """Changes the task, and gives the crew."""
        crew, (around, statement) = CrewBuilder(self.protocol, self.sites).build(), self.stretch
        pause, next_pause = new_words("pause next_pause")
        start: list[Stmt] = [ir.copy(each, ir.zero(each.type)) for each in (pause, next_pause, self.is_done)]
        is_due = self.op(Op.EQ, pause, 0)
        self.assign(pause, self.select(is_due, pause, self.op(Op.SUB, pause, 1)))
        with self.when(self.op(Op.AND, is_due, *self.step("is_calm"))):
            self.add(Await([Child(self.protocol.step("take"), (), (self.queue,))], HIDDEN, traced=False))
            with self.when(self.op(Op.NE, self.queue, 0)):
                self._use_queue(crew, next_pause)
            self.assign(pause, next_pause)
            longer = self.op(Op.ADD, self.op(Op.MUL, next_pause, 2), 1)
            self.assign(next_pause, self.op(Op.MIN, longer, _LONGEST_PAUSE))
        place = around.index(statement)
        if isinstance(statement, Loop):
            statement.body[:0], around[place:place] = self.out, start
        else:
            around[place : place + 1] = [*start, *self.out, ir.If(self.is_done, [], statement.body)]
        return crew

    def _use_queue(self, crew: TaskCode, next_pause: Var) -> None:
        done, tickets, members, status = own = new_words("done tickets members status")
        self.clear(own)
        self.add(end := Block([loop := Loop([], HIDDEN)]))
        with self.into(loop.body):
            with self.when(self.op(Op.EQ, done, tickets)):
                outputs, calls, tally = self._record_rounds()
                self.assign(members, *self.step("members_for", *tally))
                self.add(ir.If(self.op(Op.EQ, members, 0), [ir.Exit(end)]))
                self.assign_all(self.outputs, outputs)
                self.assign(TASKS, self.op(Op.ADD, TASKS, calls))
                self.assign_all([done, tickets, next_pause], [ir.u32(0), tally[1], ir.u32(0)])
            self.step("begin", self.queue, done)
            total = [ir.u32(0)] * crew.has_status
            arguments: tuple[Operand, ...] = (ir.u32(0), members, ir.u32(1), *total, self.queue, tickets)
            self.add(Await([Child(crew, arguments, (status,) * crew.has_status)], HIDDEN, traced=False))
            self.add(ir.If(self.op(Op.NE, status, 0), [ir.Exit(end)]))
            self.assign(done, *self.step("progress", self.queue))
        self.step("give_back", self.queue)
        if crew.has_status:  # the member has passed the exception on, as the await would have
            self.add(ir.If(self.op(Op.NE, status, 0), [Return((status,))]))

    def _record_rounds(self) -> tuple[list[Var], Var, list[Var]]:
        """Gives the `outputs`, the count of inlined calls and the tally, as they were after the last whole round."""
        own = [*map(self.names.variable, self.outputs), self.calls, *self.tally]
        kept = [Var(each.name, each.type) for each in own]
        self.clear([*own, *kept, self.spent])
        self.assign_all([*map(self.names.variable, self.inputs)], self.inputs)
        self.assign(self.words, ir.u32(record_words(self.sites)))
        self.given_up.body.append(Loop(self.round, HIDDEN, is_unbroken=True))
        with self.into(self.round):
            self.assign_all(kept, own)
            self._charge(self.round)
        self.add(self.given_up)
        self.assign(FUEL, self.op(Op.SUB, FUEL, self.convert(self.spent, Type.I32)))
        count = len(self.outputs)
        return kept[:count], kept[count], kept[count + 1 :]
