"""Puts a second loop before a hot one. It does a batch of iterations at a time, so that their loads overlap.

A batch first speculates (see `speculation`) that its iterations neither leave the loop nor fail a check, that their
indices are not negative, and that no load reads what an earlier iteration of the batch writes. Then it does the
rest of their work, in order. If a guess is wrong, the original loop takes over from the start of that batch. So
only the original loop reports the faults that were speculated on.

Invariants:
- A load is made early only after the guards that make it safe, which are those before it in its own iteration. If
  its array may be a view that an earlier iteration made, it also waits for that iteration's guards. It waits for no
  overflow check.
- Every guard that leaves the loop in the normal way is in the first stage. So no load is made that the loop would
  not have made, unless the task is about to fail.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Block, Const, Instr, Loop, Op, Operand, Stmt, Type, Var
from vkasync.ir.overflow import OverflowFault, is_overflow_check
from vkasync.ir.tasks import HEALTHY, RESUMED, Fail, Register, Return, TaskCode, UnaliasedLoad, WrapIndex
from vkasync.passes.cloning import Cloner, can_clone
from vkasync.passes.speculation import Speculation
from vkasync.passes.structure import falls_through
from vkasync.passes.unison import ALL_HEALTHY

_MOST_ITERATIONS = 8
_MOST_LOADS = 16
_MOST_COST = 1600  # in fuel, of a batch's iterations as they were
_MOST_OVERLAP_TESTS = 8
_FEWEST_TRIPS = 16
#: These are defined for any integers, so they are safe to compute early.
_TOTAL = frozenset(ir.OVERFLOWS) | frozenset(
    Op[name]
    for name in "SELECT ADD SUB MUL NEG MUL_HIGH MIN MAX AND OR XOR NOT EQ NE LT LE CONVERT BITCAST".split()
)
_SYNCHRONISING = ir.COLLECTIVES | {
    Op.RELEASE,
    Op.ACQUIRE,
    Op.SYNC_LANES,
    Op.SYNC_BUFFERS,
    Op.ATOMIC_ADD_RELEASE,
}


class _Unsuitable(Exception):
    pass


def batch_loops(tasks: Iterable[TaskCode]) -> None:
    for task in tasks:
        # A range's own loops interleave their items already, and batching those too is slower on NVIDIA.
        own = [each for each in straightened(task.body) if task.combine]
        own += [each for block in own if isinstance(block, Block) for each in block.body]
        _batch_in(task.body, own, together=task.together)


def _batch_in(body: list[Stmt], skipped: list[Stmt], *, together: bool) -> None:
    """`together` says that all lanes run this code's plain `Loop`s in lockstep."""
    for index, statement in reversed(list(enumerate(body))):
        for inner in statement.bodies():
            _batch_in(inner, skipped, together=together)
        if isinstance(statement, Loop) and statement not in skipped and _is_candidate(statement):
            body[index:index] = _batched(statement, vote=together and type(statement) is Loop)


def _is_candidate(loop: Loop) -> bool:
    inner = list(ir.walk(loop.body))
    instructions = [each for each in inner if isinstance(each, Instr)]
    # A driver unrolls a short loop itself, and must do so to keep a local array in registers.
    if not fuel.is_preemptible(loop) and (
        (loop.trips or 0) < _FEWEST_TRIPS
        or any(map(_is_private, instructions))
        or not any(each.element for each in instructions)
    ):
        return False
    return (
        not loop.span.is_privileged
        and can_clone(loop.body)
        and not any(isinstance(each, Loop) and each.trips not in range(_FEWEST_TRIPS) for each in inner)
        and not any(each.op in _SYNCHRONISING for each in instructions)
    )


def _batched(loop: Loop, *, vote: bool) -> list[Stmt]:
    cut = next((i for i, each in enumerate(loop.body) if RESUMED in each.reads()), len(loop.body))
    work, cancellation = loop.body[:cut], loop.body[cut:]
    loads = sum(
        isinstance(each, Instr) and each.op is Op.LOAD and not _is_private(each) for each in ir.walk(work)
    )
    if not loads:
        return []
    most = min(
        _MOST_ITERATIONS, _MOST_LOADS // loads, _MOST_COST // fuel.cost(work), loop.trips or _MOST_ITERATIONS
    )
    iterations = 1 << (most | 1).bit_length() - 1
    while True:
        try:
            batch = _Batch(work, iterations)
        except _Unsuitable:
            return []
        if len(batch.early.overlap_tests) <= _MOST_OVERLAP_TESTS or iterations == 1:
            break
        iterations //= 2
    # Otherwise the loads depend on branches or on each other, and a batch would only be more code.
    if batch.early.is_hopeless or batch.early.loads + batch.freed_loads < 2 * max(batch.early.depth, 1):
        return []
    builder, given_up = Builder(loop.span), Block()
    batch.early.build(builder, given_up, vote=vote)
    builder.out += batch.late + batch.commit() + _Substitution({}).body(cancellation)
    given_up.body.append(replace(loop, body=builder.out, trips=loop.trips and loop.trips // iterations))
    return [given_up]


def _is_private(access: Instr) -> bool:
    return access.buffer is not None and not access.buffer.shared


class _Substitution(Cloner):
    def __init__(self, values: dict[Var, Operand]) -> None:
        super().__init__(copies_buffers=False)
        self._values = values

    def variable(self, old: Var) -> Var:
        return old

    def operand(self, old: Operand) -> Operand:
        return self._values.get(old, old) if isinstance(old, Var) else old


class _Batch:
    """Sorts the statements of some iterations into `early` ones, which are speculated, and `late` ones.

    Late code assigns the loop's own variables, whereas early code has variables of its own.
    """

    def __init__(self, work: list[Stmt], iterations: int) -> None:
        self.early, self.late, self.freed_loads = Speculation(), list[Stmt](), 0
        self._written = {variable for each in ir.walk(work) for variable in each.writes()}
        self._own_blocks = {each for each in ir.walk(work) if isinstance(each, Block)}
        self._values: dict[Var, Operand] = {}  # of the variables that early code has assigned
        self._late_variables: set[Var] = {
            HEALTHY,
            *(each for each in self._written if isinstance(each, Register)),
        }
        self._writes: list[Instr | None] = []  # to device memory; None where the place is not known early
        self._may_have_failed = self._has_views = False
        self._earlier_guards: float = 0  # their last stage; infinite after a late check
        self.early.require(self.early.snapshot(HEALTHY, changing=False))
        for _ in range(iterations):
            self._own_guards: float = self._earlier_guards if self._has_views else 0
            self._statements(work)
            self._earlier_guards = max(self._earlier_guards, self._own_guards)

    def commit(self) -> list[Stmt]:
        return [ir.copy(variable, value) for variable, value in self._values.items()]

    def _early(self, *operands: Operand) -> tuple[Operand, ...] | None:
        """The operands' values, if they are all known early."""
        if any(each in self._late_variables for each in operands):
            return None
        for each in operands:
            if isinstance(each, Var) and each in self._written and each not in self._values:
                self._values[each] = self.early.snapshot(each, changing=True)
        return tuple(self._values.get(each, each) if isinstance(each, Var) else each for each in operands)

    def _statements(self, body: list[Stmt]) -> None:
        for statement in straightened(body):
            if isinstance(statement, Instr):
                self._instruction(statement)
            elif not (isinstance(statement, ir.If) and self._branch(statement)):
                self._keep_late(statement)

    def _instruction(self, instr: Instr, *, guard: Operand | None = None) -> None:
        args, target = self._early(*instr.args), instr.target
        if args is not None and target is not None and not isinstance(target, Register):
            value = self._value_of(replace(instr, args=args))
            if value is not None:
                self._values[target] = value
                self._late_variables.discard(target)
                return
        guard = guard if self._may_have_failed else None
        self.freed_loads += (
            instr.op is Op.LOAD and guard is None and bool(instr.buffer and instr.buffer.shared)
        )
        place = self._early(*instr.args[:3])
        self._keep_late(
            ir.If(guard, [instr]) if guard else instr, replace(instr, args=place) if place else None
        )

    def _value_of(self, instr: Instr) -> Operand | None:
        early, args, kind = self.early, instr.args, instr.writes()[0].type
        if instr.op is Op.COPY:
            return args[0]
        if instr.op is Op.LOAD:
            return self._load(instr) if instr.element else None
        if isinstance(instr, WrapIndex) and args[0] in early.changing:
            from_end = early.definitions.get(args[1])
            if from_end and from_end.op is Op.ADD and from_end.args[0] is args[0]:
                guard = early.require(early.compute(Op.LT, Type.BOOL, *from_end.args))
                self._own_guards = max(self._own_guards, early.stage(guard))
                return args[0]
        by = args[-1].value if args and isinstance(args[-1], Const) else None
        is_total = (
            instr.op in _TOTAL
            or (instr.op in (Op.SHL, Op.SHR) and by is not None and by < kind.bits)
            or (instr.op in (Op.DIV, Op.REM) and by)
        )
        if is_total and not any(each.type.is_float for each in (*args, *instr.writes())):
            return early.compute(instr.op, kind, *args)
        return None

    def _load(self, load: Instr) -> Operand | None:
        early = self.early
        self._has_views |= not early.changing.isdisjoint(load.args[:2])
        earlier = [] if isinstance(load, UnaliasedLoad) else self._writes
        writes = [each for each in earlier if each is not None and not early.must_overlap(load, each)]
        if self._own_guards == math.inf or len(writes) < len(earlier):
            return None
        for write in writes:
            early.require_apart(load, write)
        return early.load(load, int(self._own_guards))

    def _branch(self, branch: ir.If) -> bool:
        """Turns the branch into a guard if that is possible, and says whether it was."""
        if branch.condition in (HEALTHY, ALL_HEALTHY):
            if len(branch.then) != 1 or not isinstance(branch.then[0], Instr) or branch.otherwise:
                return False
            self._instruction(branch.then[0], guard=branch.condition)
            return True
        condition = self._early(branch.condition)
        if condition is not None and is_overflow_check(branch):
            self.early.require_last(condition[0])
            return True
        for rare, usual, truth in (
            (branch.then, branch.otherwise, False),
            (branch.otherwise, branch.then, True),
        ):
            fails = any(isinstance(each, Fail) for each in rare)
            if condition is None or not (fails or (self._leaves(rare) and not falls_through(rare))):
                continue
            stage = self.early.stage(*condition)
            if stage and not fails:
                raise _Unsuitable
            self._has_views |= (
                self.early.limit_of(self.early.require(condition[0], truth)) in self.early.changing
            )
            self._own_guards = max(self._own_guards, stage)
            self._statements(usual)
            return True
        return False

    def _leaves(self, body: list[Stmt]) -> bool:
        return any(
            isinstance(each, Return | ir.Break)
            or (isinstance(each, ir.Exit) and each.block not in self._own_blocks)
            for each in ir.walk(body)
        )

    def _keep_late(self, statement: Stmt, placed: Instr | None = None) -> None:
        """If the statement is one access to memory, `placed` is that access with its address in early values."""
        if self._leaves([statement]):
            raise _Unsuitable
        inner = list(ir.walk([statement]))
        written = dict.fromkeys(variable for each in inner for variable in each.writes())
        self.late += (ir.copy(each, self._values.pop(each)) for each in written if each in self._values)
        self._late_variables.update(written)
        self.late += _Substitution(self._values).body([statement])
        faults = [each.fault for each in inner if isinstance(each, Fail)]
        self._may_have_failed |= bool(faults)
        if not all(isinstance(fault, OverflowFault) for fault in faults):
            self._own_guards = math.inf
        if any(isinstance(each, Instr) and each.element and each.op is not Op.LOAD for each in inner):
            self._writes.append(placed)


def straightened(body: list[Stmt]) -> Iterator[Stmt]:
    """Gives the statements, with each block that is left only at its end replaced by its contents."""
    for statement in body:
        if type(statement) is Block:
            exits = [
                each
                for each in ir.walk(statement.body)
                if isinstance(each, ir.Exit) and each.block is statement
            ]
            if exits in ([], statement.body[-1:]):
                yield from straightened(statement.body[: len(statement.body) - len(exits)])
                continue
        yield statement
