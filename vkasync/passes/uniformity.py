"""Finds the values that differ between the lanes of a subgroup task, and refuses those that must not.

A value varies if it is computed from the lane's index, a scan, an atomic update or another value that varies, or if
it is assigned where the lanes have diverged. Lanes diverge at a branch on a value that varies, and reconverge at
its end. If some of them jump out of a block meanwhile, they reconverge at the end of that block. A loop that lanes
leave at different times is divergent as a whole.

After `settle`, each variable either always varies or never does. One that did both has been split into two, and the
varying one is called its twin.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import NoReturn

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Block, Buffer, Instr, Loop, Op, Operand, Span, Stmt, Var
from vkasync.ir.refusals import refuse_at
from vkasync.ir.tasks import (
    HEALTHY,
    LANE,
    RESUMED,
    AssumedUniform,
    Await,
    Discard,
    Escape,
    Fail,
    NotUniform,
    Register,
    Return,
)
from vkasync.ir.tiles import RequireUniform, TileStmt
from vkasync.lang.errors import CompileError
from vkasync.passes.webs import End, Role, Web, Webs

_SCANS = frozenset({Op.PREFIX_SUM, Op.RANK})
_UPDATES = ir.ATOMICS - {Op.ATOMIC_LOAD, Op.ATOMIC_STORE}
_COPIES = frozenset({Op.COPY, Op.CONVERT, Op.BITCAST})
_MAKE_UNIFORM = "make it the same in all lanes with va.subgroup.any, all, sum, max or broadcast"


@dataclass(frozen=True)
class Cause:
    """Why a value varies, for error messages: the variable that took it last, and where it first arose."""

    span: Span
    name: str
    origin: Span
    why: str

    def passed_to(self, span: Span, name: str) -> Cause:
        if span.is_privileged or span == ir.NOWHERE:
            return self
        return replace(self, span=span, name=name)


def is_interruption(statement: Stmt) -> bool:
    """Whether the statement is a loop's test for cancellation, which lanes run only when they are preempted."""
    return isinstance(statement, ir.If) and statement.condition is RESUMED


def is_owners(statement: Stmt) -> bool:
    """Whether only the lane that owns the task runs the statement. The statements inside it are not considered."""
    if not isinstance(statement, Instr):
        return not isinstance(statement, ir.If | Loop | Block | ir.Exit | Fail | Discard | End | TileStmt)
    if any(
        isinstance(each, Register) and each not in (LANE, HEALTHY)
        for each in (*statement.args, statement.target)
    ):
        return True
    return statement.span.in_scheduler and (statement.op in ir.EFFECTS or bool(statement.buffer))


def _line(span: Span) -> str:
    return f"line {span.in_user_code.line} of `{span.in_user_code.function}`"


def refuse_varying(cause: Cause, consequence: str, remedy: str) -> NoReturn:
    subject = f"`{cause.name}`" if cause.name.isidentifier() else "this value"
    try:
        refuse_at(cause.span, f"{subject} varies between lanes, {consequence}", remedy)
    except CompileError as error:
        error.add_note(f"It varies because of {cause.why} on {_line(cause.origin)}.")
        raise


class Uniformity:
    def __init__(self, body: list[Stmt], shared: Set[Stmt] = frozenset()) -> None:
        """The throws and exits that are `shared` count as if all lanes took them, with the same exception."""
        self._shared = shared
        self.divergent: dict[Stmt, Cause] = {}  # the statements that some lanes may reach without the others
        self.varying: set[Operand] = {LANE}
        self._webs = Webs(body)
        self._causes: dict[Web | Buffer, Cause] = {}
        self._twins: dict[Var, Var] = {}
        known = -1
        while known < (known := len(self._causes) + len(self.divergent)):
            self._spread(body, None, {})

    def settle(self, body: list[Stmt]) -> None:
        """Checks the analysed code, and rewrites it with twins. Only then is `varying` complete."""
        assumed = (each for each in ir.walk(body) if isinstance(each, AssumedUniform))
        if wrong := {e.span for e in assumed if e in self.divergent or self.cause_among(e, e.args)}:
            raise NotUniform(wrong)
        self._check(body)
        self._rename(body)

    def reconverges_around(self, statement: Stmt) -> bool:
        """Whether all lanes begin it together, and all or none go on after it."""
        inner = list(ir.walk([statement]))
        own = {each for each in inner if isinstance(each, Block)}
        leaving = (each for each in inner if isinstance(each, ir.Exit) and each.block not in own)
        parting = (each in self.divergent and each not in self._shared for each in leaving)
        return statement not in self.divergent and not any(parting)

    def _cause_of(self, statement: Stmt, operand: Operand) -> Cause | None:
        if operand is LANE and isinstance(statement, Instr):
            return Cause(statement.span, "", statement.span, "va.subgroup.lane or va.subgroup.range")
        return (
            self._causes.get(self._webs.of(statement, operand, Role.READ)) if type(operand) is Var else None
        )

    def cause_among(self, statement: Stmt, operands: tuple[Operand, ...]) -> Cause | None:
        return next((cause for each in operands if (cause := self._cause_of(statement, each))), None)

    def _spread(self, body: list[Stmt], around: Cause | None, left: dict[Block, Cause]) -> None:
        """Marks what varies in `body`. `around` is why the lanes have diverged, if they have.

        `left` holds the blocks that some lanes have jumped out of, and at whose end they wait.
        """
        for statement in body:
            here = around or next(iter(left.values()), None)
            if here:
                self.divergent.setdefault(statement, here)
            for variable in self._webs.cuts.get(statement, ()):
                if cause := self._causes.get(self._webs.of(statement, variable, Role.BEFORE)):
                    self._causes.setdefault(self._webs.of(statement, variable, Role.INSIDE), cause)
            if statement in self._shared:
                continue
            match statement:
                case Instr():
                    self._compute(statement, here)
                case TileStmt():
                    cause = Cause(statement.span, "", statement.span, "the tile")
                    for target in statement.targets:
                        self._causes.setdefault(self._webs.of(statement, target, Role.WRITTEN), cause)
                case ir.Exit() if here:
                    left.setdefault(statement.block, here)
                case ir.If():
                    inside, other = here or self._cause_of(statement, statement.condition), dict(left)
                    self._spread(statement.then, inside, left)
                    self._spread(statement.otherwise, inside, other)
                    left |= other
                case Block():
                    self._spread(statement.body, around, left)
                    left.pop(statement, None)
                case Loop():
                    self._spread(statement.body, around or self.divergent.get(statement), left)
                    if left:
                        self.divergent.setdefault(statement, next(iter(left.values())))

    def _compute(self, instr: Instr, here: Cause | None) -> None:
        op, buffer, target = instr.op, instr.buffer, instr.target
        if is_owners(instr) or (op in ir.COLLECTIVES and op not in _SCANS and op is not Op.SHUFFLE):
            return
        cause = self.cause_among(instr, instr.args)
        if op is Op.SHUFFLE and not all(self._cause_of(instr, each) for each in instr.args):
            cause = None
        if op in _SCANS or op in _UPDATES:
            cause = Cause(instr.span, "", instr.span, "the scan" if op in _SCANS else "the atomic")
        cause = cause or here
        if buffer is not None and not buffer.shared:
            if op is Op.STORE and cause:
                self._causes.setdefault(buffer, cause)
            cause = cause or self._causes.get(buffer)
        if target is not None and cause:
            web = self._webs.of(instr, target, Role.WRITTEN)
            if web not in self._causes:
                is_plain_copy = op in _COPIES and cause is not here and not target.name
                self._causes[web] = cause if is_plain_copy else cause.passed_to(instr.span, target.name)

    def _check(self, body: list[Stmt]) -> None:
        for statement, what in _needing_all_lanes(body):
            if cause := self.divergent.get(statement):
                remedy = f"{_MAKE_UNIFORM}, or move that out of the branch or loop"
                refuse_varying(cause, f"so only some of them would reach {what}", remedy)
            given = statement.reads()
            if isinstance(statement, Instr) and statement.op in ir.NEED_ALL_LANES:
                given = given[1:] if statement.op is Op.BROADCAST else ()
            if cause := self.cause_among(statement, given):
                remedy = f"{_MAKE_UNIFORM}; for an array that others see, use va.subgroup.scratch"
                if isinstance(statement, Instr) and statement.op is Op.BROADCAST:
                    remedy = "use va.subgroup.shuffle, where each lane names its own source"
                refuse_varying(cause, f"but {what} takes one value for all of them", remedy)

    def _named(self, statement: Stmt, variable: Operand, role: Role) -> Operand:
        if type(variable) is not Var or self._webs.of(statement, variable, role) not in self._causes:
            return variable
        twin = self._twins.setdefault(variable, Var(variable.name, variable.type))
        self.varying.add(twin)
        return twin

    def _rename(self, body: list[Stmt]) -> None:
        statements, body[:] = list(body), []
        for statement in statements:
            for variable in self._webs.cuts.get(statement, ()):
                inside, before = (
                    self._named(statement, variable, role) for role in (Role.INSIDE, Role.BEFORE)
                )
                if isinstance(inside, Var) and inside is not before:
                    body.append(ir.copy(inside, before))
            body += [] if isinstance(statement, End | RequireUniform) else [statement]
            read = tuple(self._named(statement, each, Role.READ) for each in statement.reads())
            match statement:
                case Instr():
                    target = statement.target and self._named(statement, statement.target, Role.WRITTEN)
                    statement.args, statement.target = read, target if isinstance(target, Var) else None
                case ir.If():
                    (statement.condition,) = read
                case TileStmt():
                    targets = (self._named(statement, each, Role.WRITTEN) for each in statement.targets)
                    statement.args, statement.targets = read, tuple(e for e in targets if isinstance(e, Var))
                case Fail():
                    statement.details = read
            for inner in statement.bodies():
                self._rename(inner)


def _needing_all_lanes(body: list[Stmt]) -> Iterator[tuple[Stmt, str]]:
    """The statements that all lanes must reach together, each with a description for an error message."""
    statements = list(outside_interruptions(body))
    span = ir.NOWHERE
    for statement in statements:
        span = getattr(statement, "span", span)
        if isinstance(statement, Instr) and statement.op in ir.NEED_ALL_LANES:
            yield statement, f"the call of va.subgroup on {_line(span)}"
        elif isinstance(statement, RequireUniform):
            yield statement, f"the operation on a tile on {_line(span)}"
        elif isinstance(statement, Await) and not span.is_privileged:
            yield statement, f"the await, `except ... as`, spawn, send or print on {_line(span)}"
        elif isinstance(statement, Return):
            yield statement, "the task's result"
        elif is_owners(statement) and not isinstance(statement, Escape):
            yield statement, f"the operation on {_line(span)}, which happens once,"


def outside_interruptions(body: list[Stmt]) -> Iterator[Stmt]:
    for statement in body:
        if not is_interruption(statement):
            yield statement
            for inner in statement.bodies():
                yield from outside_interruptions(inner)
