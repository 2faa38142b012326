"""The IR: scalar instructions on mutable variables, in a tree of structured control flow.

Invariants, which `validate` checks for a `Kernel`:
- Values are scalars. Tuples, structs and arrays were taken apart by the front end.
- Every operand has exactly the type that its `Op` asks for; nothing converts implicitly.
- A variable belongs to one invocation, and holds nothing until it is assigned.
- A `Kernel` holds only `Instr`, `If`, `Switch`, `Loop`, `Break` and the statements in `ir.tiles`. `Block` and
  `Exit` are removed by `passes.structure`, and the statements in `ir.tasks` by `passes.split`.
- A `Break` is the last statement of its list, and no `Switch` stands between it and its `Loop`.
- A workgroup is one subgroup. Collectives and barriers are reached by all of its lanes together.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from vkasync.lang.privilege import Privilege
from vkasync.lang.scalars import Type as Type


# Nothing changes a `Span` or a `Const`. They are not frozen only because that makes them three times as slow to make.
@dataclass(unsafe_hash=True, slots=True)
class Span:
    """A piece of Python source. `caller` is the call through which its function was inlined."""

    file: str
    function: str
    line: int
    columns: tuple[int, int] = (0, 0)
    caller: Span | None = None
    privilege: Privilege = Privilege.USER

    @property
    def is_privileged(self) -> bool:
        """Whether this is vkasync's own code, which errors and tracebacks leave out."""
        return bool(self.privilege)

    @property
    def in_user_code(self) -> Span:
        """The user's call that led here, or else the outermost one."""
        return self.caller.in_user_code if self.is_privileged and self.caller else self

    @property
    def in_scheduler(self) -> bool:
        return self.privilege >= Privilege.SCHEDULER

    def called_from(self, caller: Span | None) -> Span:
        """Copying code makes many of these, and `dataclasses.replace` is slow."""
        return Span(self.file, self.function, self.line, self.columns, caller, self.privilege)


NOWHERE = Span("<vkasync>", "<generated>", 0)


@dataclass(eq=False, slots=True)
class Var:
    name: str
    type: Type


@dataclass(unsafe_hash=True, slots=True)
class Const:
    """`value` is in the range of `type`: negative only if signed, and already rounded if a float."""

    type: Type
    value: int | float


Operand = Var | Const


@dataclass(eq=False, slots=True)
class Buffer:
    """An array with no address: one for each lane, or one for the workgroup if `shared`.

    It starts with undefined contents. `element` is a 32-bit or 64-bit type, or `BOOL` if not shared.
    """

    name: str
    element: Type
    length: int
    shared: bool = False


class Op(Enum):
    """What an `Instr` does. Operands and target share one type unless a comment says otherwise."""

    __hash__ = object.__hash__  # as for `Type`

    COPY = auto()
    SELECT = auto()  # (bool, if true, if false)

    # Integers wrap. Floats round each operation: nothing is fused or reassociated.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    NEG = auto()
    DIV = auto()  # floats: as exact as the driver is; integers: unsigned only, undefined for a zero divisor
    REM = auto()  # unsigned only; undefined for a zero divisor
    MUL_HIGH = auto()  # the upper half of the whole product of two integers
    MIN = auto()  # integers only
    MAX = auto()  # integers only

    # On integers and on bools.
    AND = auto()
    OR = auto()
    XOR = auto()
    NOT = auto()
    SHL = auto()  # (integer, u32 count); undefined unless count < bits
    SHR = auto()  # the same; arithmetic if signed
    BIT_COUNT = auto()  # u32
    BIT_LENGTH = auto()  # u32

    # These give a bool. With a NaN, NE is true and the others false. Bools have only EQ and NE.
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    MAY_DIFFER = auto()  # NE of two u32s that may be undefined, in which case either answer will do
    ADD_OVERFLOWS = auto()  # of signed integers, like the next two: whether ADD would wrap
    SUB_OVERFLOWS = auto()
    MUL_OVERFLOWS = auto()

    # Between any two number types. Integers extend by the source's sign and wrap. A float truncates towards
    # zero, and is undefined if the target cannot hold the result.
    CONVERT = auto()
    BITCAST = auto()  # between number types of one width
    PACK = auto()  # (low u32, high u32) to any 64-bit type
    LOW_WORD = auto()  # any 64-bit type to u32
    HIGH_WORD = auto()
    PACK_HALVES = auto()  # (low f32, high f32) to a u32 of two f16s; undefined unless each is an f16's value
    ROUND_HALVES = auto()  # the same for any f32s, which it rounds to even; see `Target.rounds_halves`
    UNPACK_HALF = auto()  # the f16 in a u32's low half, as an f32

    # On floats, with the precision that Vulkan gives them.
    ABS = auto()
    FLOOR = auto()
    TRUNC = auto()
    ROUND_EVEN = auto()
    SQRT = auto()
    FMA = auto()  # a * b + c; the driver chooses whether it rounds once
    EXP2 = auto()  # f32 only, like the next three
    LOG2 = auto()
    SIN = auto()
    COS = auto()

    # Memory. The first operands name a place: (index,) in `Instr.buffer`, or (address low, address high,
    # index) of an `Instr.element` in device memory; all are u32. A place out of range is undefined,
    # and so is one 2 GiB or more past its address.
    # Device memory and shared buffers take part in the memory model (they are non-private).
    LOAD = auto()  # gives `element.loaded`
    STORE = auto()  # (*place, `element.loaded` value); narrows by wrapping or rounding

    # Relaxed, at device scope, on 32-bit and 64-bit elements of device memory. All but ATOMIC_STORE give the
    # old value. Floats have only LOAD, STORE, EXCHANGE and ADD.
    ATOMIC_LOAD = auto()
    ATOMIC_STORE = auto()  # (*place, value), like those that follow
    ATOMIC_EXCHANGE = auto()
    ATOMIC_ADD = auto()
    ATOMIC_MIN = auto()
    ATOMIC_MAX = auto()
    ATOMIC_AND = auto()
    ATOMIC_OR = auto()
    ATOMIC_XOR = auto()
    ATOMIC_CAS = auto()  # (*place, expected, new)
    # An integer add that is itself the release. After a fence and a plain add, the acquirer is not ordered
    # after the add, so it could not put the word to another use.
    ATOMIC_ADD_RELEASE = auto()
    ATOMIC_CAS_RELEASE = auto()  # likewise, if it swaps

    # One lane's fences on device memory, at device scope; they may stand in divergent flow.
    RELEASE = auto()  # makes earlier writes available; pairs through any later atomic write by this lane
    ACQUIRE = auto()  # makes writes visible; pairs through any earlier atomic read by this lane
    # Orders every lane's earlier accesses to device memory and shared buffers before every lane's later ones,
    # such that a RELEASE after it, or an ACQUIRE before it, by one lane acts for all lanes.
    SYNC_LANES = auto()
    SYNC_BUFFERS = auto()  # the same for shared buffers alone

    # Collectives. Lane numbers and counts are u32.
    ANY = auto()  # bool to bool
    COUNT = auto()  # bool to the number of lanes where it holds
    RANK = auto()  # bool to the number of lower lanes where it holds
    FIRST = auto()  # bool to the lowest lane where it holds; undefined if there is none
    SHUFFLE = auto()  # (32-bit value, lane): that lane's value; undefined unless lane < width
    BROADCAST = auto()  # the same, where all lanes name one lane
    BALLOT = auto()  # (bool, constant n): where it holds among the 32 lanes from 32 * n on, as a u32's bits
    LANE_SUM = auto()  # of a 32-bit value over all lanes
    PREFIX_SUM = auto()  # the same over this lane and the lower ones
    LANE_MIN = auto()  # of a 32-bit integer over all lanes
    LANE_MAX = auto()

    # These give a u32.
    LANE = auto()
    WORKGROUP = auto()
    PARAMETER = auto()  # (constant index): a word of the dispatch's parameters
    # (handle, constant index): the words of an address in segmented memory. The parameters from that index on hold
    # the addresses of four segments. Above `SEGMENT_SHIFT` a handle picks one; below, it counts 32 bytes at a time.
    SEGMENT_LOW = auto()
    SEGMENT_HIGH = auto()
    CLOCK = auto()  # the low word of a device-wide clock with an unknown, steady rate


COPY = Op.COPY  # for the busiest loops, as looking a member up in its enum is slow
COLLECTIVES = frozenset(op for op in Op if Op.ANY.value <= op.value <= Op.LANE_MAX.value)
NEED_ALL_LANES = COLLECTIVES | {Op.SYNC_LANES, Op.SYNC_BUFFERS}
#: Each test of overflow, with the operation that it tests.
OVERFLOWS = {Op.ADD_OVERFLOWS: Op.ADD, Op.SUB_OVERFLOWS: Op.SUB, Op.MUL_OVERFLOWS: Op.MUL}
ATOMICS = frozenset(op for op in Op if op.name.startswith("ATOMIC_"))
SWAPS = frozenset({Op.ATOMIC_CAS, Op.ATOMIC_CAS_RELEASE})
RELEASING = frozenset({Op.ATOMIC_ADD_RELEASE, Op.ATOMIC_CAS_RELEASE})
#: Operations that matter even when nobody reads their target.
EFFECTS = ATOMICS | {Op.STORE, Op.RELEASE, Op.ACQUIRE, Op.SYNC_LANES, Op.SYNC_BUFFERS}
MAX_PARAMETERS = 32
SEGMENT_SHIFT = 27


class Stmt:
    """A statement. Passes that need not know its kind use these methods."""

    __slots__ = ()

    def reads(self) -> tuple[Operand, ...]:
        return ()

    def writes(self) -> tuple[Var, ...]:
        return ()

    def bodies(self) -> tuple[list[Stmt], ...]:
        return ()


@dataclass(eq=False, slots=True)
class Instr(Stmt):
    op: Op
    target: Var | None
    args: tuple[Operand, ...]
    span: Span = NOWHERE
    buffer: Buffer | None = None
    element: Type | None = None

    def reads(self) -> tuple[Operand, ...]:
        return self.args

    def writes(self) -> tuple[Var, ...]:
        return () if self.target is None else (self.target,)


@dataclass(eq=False, slots=True)
class If(Stmt):
    condition: Operand
    then: list[Stmt]
    otherwise: list[Stmt] = field(default_factory=list)

    def reads(self) -> tuple[Operand, ...]:
        return (self.condition,)

    def bodies(self) -> tuple[list[Stmt], ...]:
        return (self.then, self.otherwise)


@dataclass(eq=False, slots=True)
class Switch(Stmt):
    """Runs the one case that lists the u32 `selector`, or nothing."""

    selector: Operand
    cases: list[tuple[tuple[int, ...], list[Stmt]]]

    def reads(self) -> tuple[Operand, ...]:
        return (self.selector,)

    def bodies(self) -> tuple[list[Stmt], ...]:
        return tuple(body for _, body in self.cases)


@dataclass(eq=False, slots=True)
class FinishedSwitch(Switch):
    """Its cases have been through all the passes, and share only registers and buffers with the code around them."""


@dataclass(eq=False, slots=True)
class Loop(Stmt):
    """Repeats `body` until something leaves it. `trips` bounds the repeats where the compiler knows."""

    body: list[Stmt]
    span: Span = NOWHERE
    trips: int | None = None
    is_unbroken: bool = field(default=False, kw_only=True)  # it is short, and is never preempted

    def bodies(self) -> tuple[list[Stmt], ...]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class Break(Stmt):
    """Leaves the innermost `Loop`."""


@dataclass(eq=False, slots=True)
class Block(Stmt):
    body: list[Stmt] = field(default_factory=list)

    def bodies(self) -> tuple[list[Stmt], ...]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class Exit(Stmt):
    """Goes on after `block`, which encloses it at any depth."""

    block: Block


@dataclass(eq=False)
class Kernel:
    """A whole compute shader, for workgroups of one subgroup of `width` lanes."""

    body: list[Stmt]
    width: int


def walk(body: list[Stmt]) -> Iterator[Stmt]:
    """Every statement at any depth, in program order."""
    pending = body[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if type(statement) is not Instr:
            for inner in reversed(statement.bodies()):
                pending += inner[::-1]


def controls_in(body: list[Stmt]) -> list[Stmt]:
    """The statements of this list that are no instructions."""
    return [each for each in body if not isinstance(each, Instr)]


def walk_control(body: list[Stmt]) -> Iterator[Stmt]:
    """As `walk`, but without the instructions, which are most of the statements."""
    pending = controls_in(body)[::-1]
    while pending:
        yield (statement := pending.pop())
        for inner in reversed(statement.bodies()):
            pending += reversed(controls_in(inner)) if inner else ()


def bodies_in(body: list[Stmt]) -> Iterator[list[Stmt]]:
    """`body`, and every list of statements within it."""
    yield body
    for statement in walk_control(body):
        yield from statement.bodies()


def u32(value: int) -> Const:
    return Const(Type.U32, value)


def zero(kind: Type) -> Const:
    return Const(kind, 0.0 if kind.is_float else 0)


def copy(target: Var, source: Operand, span: Span = NOWHERE) -> Instr:
    return Instr(COPY, target, (source,), span)


FALSE = Const(Type.BOOL, 0)
TRUE = Const(Type.BOOL, 1)
