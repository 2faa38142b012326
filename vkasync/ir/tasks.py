"""What the IR holds before tasks are split into states.

Faults are sticky. A failed check clears `HEALTHY` and the task runs on, harmlessly, to its next suspension or
its end, where the fault is delivered: every access to an array is conditional on `HEALTHY`, and no operation
can be undefined. So a check adds no early exit, and loads on both sides of it can be in flight together.
"""

from __future__ import annotations

import typing
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from vkasync.ir.nodes import (
    FALSE,
    NOWHERE,
    Block,
    Buffer,
    Instr,
    Loop,
    Op,
    Operand,
    Span,
    Stmt,
    Type,
    Var,
    copy,
    walk_control,
)
from vkasync.lang.privilege import Privilege
from vkasync.lang.types import SCALAR_TYPES


class Register(Var):
    """A variable that belongs to the lane and not to a task, so no frame ever holds it."""

    __slots__ = ()


class Registers:
    """Subclasses annotate scalar attributes. Each is a `Register`, which device code reads and assigns."""

    def __init__(self, prefix: str) -> None:
        for name, kind in typing.get_type_hints(type(self)).items():
            setattr(self, name, Register(f"{prefix}.{name}", SCALAR_TYPES[kind]))


#: For code of the compiler's own, which tracebacks leave out.
HIDDEN = replace(NOWHERE, privilege=Privilege.LIBRARY)
HEALTHY = Register("healthy", Type.BOOL)
RESUMED = Register("resumed", Type.BOOL)  # set on coming back from a preemption, in tasks that read it
LANE = Register("lane", Type.I32)  # `va.subgroup.lane`

# How a wait can end, other than well. CANCELLED is also the status of a task that its scope has cancelled.
CLOSED, CANCELLED = 1, 2
# The first word of a failure is its fault's number. If it unwinds, the count of its words and UNWINDS are above that.
COUNT_SHIFT = 20
UNWINDS = 1 << 31
CURSOR = 3  # the first parameters of a range


@dataclass(eq=False)
class TaskCode:
    """One task, for one choice of its `Const` parameters, or one that the compiler made.

    A range task has a `combine`. Its parameters start with the u32s `next`, `end` and `stride` and then its
    running total, whose identity is all zero words. Whenever it is suspended the scheduler may hand some of
    its items to a second instance; `combine` takes the two totals and gives one.
    """

    name: str
    span: Span
    parameters: list[Var] = field(default_factory=list)
    body: list[Stmt] = field(default_factory=list)
    combine: TaskCode | None = None
    is_dealt: bool = False  # of a range: the scheduler may spread it as soon as it starts
    is_flat: bool = False  # of a range: its items are inlined
    is_leaf: bool = False  # of a range: its items neither fork nor block
    is_even: bool = False  # of a leaf: its items have no long loops, so they cost about the same
    grain: int = 1  # of a range: fewer items are not worth a second lane; 0 if each needs a whole subgroup
    has_status: bool = False  # before its results; see `frontend.exceptions.unwinding`
    counted: bool = False  # whether its starts are counted in the statistics
    is_timer: bool = False  # it is spawned to end a block, so no backlog may keep it from starting
    is_lone_wait: bool = (
        False  # it is a wait for which the scheduler may stand in; see `shaders.sync.direct_handoff`
    )
    lanes: int = 1  # that run it
    uniform: frozenset[Var] = frozenset()  # of a region: some variables that are the same in all lanes
    is_uncalled: bool = False  # only the scheduler starts it, so its inputs can stay on the stack
    stores_exceptions: bool = False  # it takes the place of any task whose `Fault` unwinds
    faults: list[Fault] = field(default_factory=list)  # of the root: those that the front end has numbered

    @property
    def together(self) -> bool:
        """Whether it is a collective region, which all lanes run for the lane that called it."""
        return self.lanes > 1

    @property
    def total(self) -> list[Var]:
        """Of a range: its parameters that hold the running total, with the status if it has one."""
        return self.parameters[CURSOR : CURSOR + len(self.combine.parameters) // 2] if self.combine else []

    def reached(self) -> list[TaskCode]:
        """This task, and all that it calls directly or through others."""
        found = {self: None}
        pending = [self]
        while pending:
            fresh = dict.fromkeys(callee for callee in pending.pop().callees() if callee not in found)
            found |= fresh
            pending += fresh
        return list(found)

    def callees(self) -> list[TaskCode]:
        called = [child.task for statement in walk_control(self.body) for child in children_of(statement)]
        return [*called, self.combine] if self.combine else called


@dataclass(frozen=True)
class Child:
    task: TaskCode
    arguments: tuple[Operand, ...]
    results: tuple[Var, ...]


@dataclass(eq=False, slots=True)
class Await(Stmt):
    """Runs the children concurrently and waits for all. With none, it lets other tasks run."""

    children: list[Child]
    span: Span
    traced: bool = True  # False if another frame shows this line in a traceback

    def reads(self) -> tuple[Operand, ...]:
        return tuple(argument for child in self.children for argument in child.arguments)

    def writes(self) -> tuple[Var, ...]:
        return tuple(result for child in self.children for result in child.results)


@dataclass(eq=False, slots=True)
class Return(Stmt):
    """Ends the task. After a `Fail` the values do not matter."""

    values: tuple[Operand, ...]

    def reads(self) -> tuple[Operand, ...]:
        return self.values


@dataclass(frozen=True)
class Fault:
    """A place where a task can fail, and how the host makes the exception from the details' values.

    Without `make`, it passes on the stored exception that its first detail names.
    """

    span: Span
    details: tuple[Type, ...]
    make: Callable[[list[Any]], BaseException] | None
    statuses: tuple[int, ...] = ()  # the details that name stored exceptions, which `make` is given instead
    strings: tuple[int, ...] = ()  # likewise, the first detail of each string
    # A caller can catch it. The details then start with the scope to cancel, or 0, and the exception's mask.
    unwinds: bool = False
    is_relayed: bool = False  # it stands for another fault, whose number comes before all other details


@dataclass(eq=False, slots=True)
class Throw(Block):
    """Says which exception the `Exit` that follows takes to a handler in the same task."""


@dataclass(eq=False, slots=True)
class StatusCheck(Block):
    """Just before an `Await`, it looks for cancellation. Just after one, it passes on a child's exception."""


@dataclass(eq=False, slots=True)
class Fail(Stmt):
    """Records the fault unless there is one already, and goes on."""

    fault: Fault
    details: tuple[Operand, ...]

    def reads(self) -> tuple[Operand, ...]:
        return self.details


@dataclass(eq=False, slots=True)
class Discard(Stmt):
    """The buffer's contents no longer matter, so no earlier suspension need save them."""

    buffer: Buffer


@dataclass(eq=False, slots=True)
class StartState(Stmt):
    """Gives the number of the state in which `child` starts, for a spawn. The child has no results."""

    target: Var
    child: Child

    def reads(self) -> tuple[Operand, ...]:
        return self.child.arguments

    def writes(self) -> tuple[Var, ...]:
        return (self.target,)


@dataclass(eq=False)
class Storage:
    """A heap block that a task frees when it ends, or comes to the same place again, unless it is `kept`."""

    kept: Var = field(default_factory=lambda: Var("kept", Type.BOOL))
    decision: Instr = field(init=False)  # assigns `kept`; `passes.lifetimes` changes it
    inside: set[Storage] = field(default_factory=set)  # of a group: what is renewed inside its block

    def __post_init__(self) -> None:
        self.decision = copy(self.kept, FALSE)


@dataclass(eq=False, slots=True)
class Renew(Stmt):
    """The storage is about to be used afresh. Every reference to it will derive from `reference`."""

    storage: Storage
    reference: Var


@dataclass(eq=False, slots=True)
class Release(Renew):
    """The storage may be freed here if `reference` is true. `passes.lifetimes` changes the `decision` to that."""

    decision: Instr


@dataclass(eq=False, slots=True)
class Escape(Stmt):
    """Other tasks may hold these values after this one has ended.

    With a `group` they are a spawned task's, and last until that group's end.
    """

    values: tuple[Operand, ...]
    group: Operand | None = None


@dataclass(eq=False, slots=True)
class WrapIndex(Instr):
    """`min(i, i + length)` in u32s, which counts a negative `i` from the end. It is `i` if that is below `length`."""


@dataclass(eq=False, slots=True)
class UnaliasedLoad(Instr):
    """A load of something that no earlier round of its loop has written."""


@dataclass(eq=False, slots=True)
class BoxLoad(Instr):
    """A load from the box of arguments. It spends no fuel, as it takes the place of a load from a frame."""


@dataclass(eq=False, slots=True)
class AssumedUniform(Instr):
    """A copy that the front end takes to be reached by all lanes together, with one value."""


class NotUniform(Exception):
    """The `AssumedUniform`s at these places were wrong. The task is compiled again."""

    def __init__(self, spans: set[Span]) -> None:
        self.spans = spans


@dataclass(eq=False, slots=True)
class ItemLoop(Loop):
    """A range task's loop. Its body holds the statements of these lists; `take` is empty if there is a filter."""

    take: list[Stmt] = field(default_factory=list)  # the item at the cursor, which it moves on
    run: list[Stmt] = field(default_factory=list)
    total: list[Var] = field(default_factory=list)


@dataclass(frozen=True)
class WaitSite:
    """A place where a task can block, for deadlock reports."""

    span: Span
    awaited: str


def children_of(statement: Stmt) -> list[Child]:
    if isinstance(statement, StartState):
        return [statement.child]
    return statement.children if isinstance(statement, Await) else []


def clears_flag(statement: Stmt) -> bool:
    """As that of all lanes' health, beside a `Fail`."""
    return (
        isinstance(statement, Instr)
        and isinstance(statement.target, Register)
        and (statement.op, statement.args) == (Op.COPY, (FALSE,))
    )
