"""The state of the front end, and the tables through which its modules call one another."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple, NoReturn, TypeVar

from vkasync.frontend.exception_facts import ExceptionFacts
from vkasync.frontend.intrinsics import TargetOptions
from vkasync.frontend.mixing import Mixing
from vkasync.frontend.record_classes import RecordClasses
from vkasync.frontend.regions import Unwinding
from vkasync.frontend.scope import Inference, Scope
from vkasync.frontend.traced_floats import Slot
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Array, Site, Value
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Block, Buffer, Operand, Span, Stmt, Type, Var
from vkasync.ir.overflow import ItemFlow, Widths
from vkasync.ir.refusals import refuse_at
from vkasync.ir.size import limit_size
from vkasync.ir.tasks import Fault, Storage, TaskCode, WaitSite
from vkasync.lang.source import FunctionNode

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_Item = TypeVar("_Item")
_MOST_COMMON_WORDS = 1024


@contextmanager
def pushed(stack: list[_Item], item: _Item) -> Iterator[None]:
    """It is popped also when a function starts again, as `variables.settle` makes it."""
    stack.append(item)
    try:
        yield
    finally:
        stack.pop()


class Setting:
    """Gives an attribute a value for the length of a `with`. This is several times as quick as a generator."""

    __slots__ = ("_name", "_outer", "_owner", "_value")

    def __init__(self, owner: object, name: str, value: object) -> None:
        self._owner, self._name, self._value = owner, name, value

    def __enter__(self) -> None:
        self._outer = getattr(self._owner, self._name)
        setattr(self._owner, self._name, self._value)

    def __exit__(self, *failure: object) -> None:
        setattr(self._owner, self._name, self._outer)


class Table(dict[Any, Callable[..., Any]]):
    def on(self, *keys: object) -> Callable[[_Handler], _Handler]:
        def register(handler: _Handler) -> _Handler:
            self.update(dict.fromkeys(keys, handler))
            return handler

        return register

    def has(self, key: object) -> bool:
        """`in`, for any object of the user's."""
        try:
            return key in self
        except TypeError:
            return False


EXPRESSIONS = Table()  # by node class: (cx, node) -> Value
STATEMENTS = Table()  # by node class: (cx, node) -> None
FUNCTIONS = Table()  # by the function called: (cx, *values) -> Value
SYNTAX = Table()  # the same, for functions that take their arguments unevaluated: (cx, *nodes) -> Value
#: The same, for a call whose one argument is `*generator`: (cx, starred, generator) -> Value.
STARRED = Table()
CALLABLES = Table()  # by the class of the object called: (cx, object, values, keywords) -> Value
ATTRIBUTES = Table()  # by the class of a `Static`'s object: (cx, object, name) -> Value


class Unreachable(Exception):
    """Control never comes back from the expression being compiled."""


class NeedsAddress(Exception):
    """These local arrays must live in the heap. The task is compiled again."""

    def __init__(self, sites: frozenset[Site]) -> None:
        self.sites = sites


@dataclass(frozen=True)
class Runtime:
    """What compiled code needs from the scheduler."""

    allocate_local: Any  # a task: (size in words) -> handle
    release_local: Callable[..., Any]  # (handle, size in words)
    clear_local: Callable[..., Any]  # (handle, size in words)
    local_address: Callable[..., Any]  # (handle) -> (low, high)
    read_constant: Callable[..., Any]  # (index into `Unit.constants`) -> u32
    constants_address: Callable[..., Any]  # () -> the array of those words
    sync: Any  # the package of the synchronisation primitives
    allocations: Any  # the module behind `va.alloc`
    containers: Any  # the package of their storage
    tallies: Any
    host_calls: Any  # the module that talks to the host
    host_layout: Any  # the module with the layout of those messages
    granule: int  # the heap's unit, in words
    divide_into_regions: Callable[[TaskCode, int], Any]  # the pass for subgroup tasks: (task, width)


class Result(NamedTuple):
    array: Array
    span: Span  # of its expression
    models: tuple[Array, ...]  # NumPy would lay it out as these are


@dataclass
class Ordering:
    """What `whole_arrays.ordering` needs to know."""

    results: list[Result] = field(default_factory=list)
    reshaped: set[Buffer | None] = field(default_factory=set)  # None stands for the arrays with addresses
    transposes: bool = False


@dataclass
class Unit:
    """What all the tasks of one program share."""

    runtime: Runtime
    checks: bool
    float_atomic_add: frozenset[int]  # the float widths that have `Op.ATOMIC_ADD`
    options: TargetOptions = field(default_factory=lambda: TargetOptions(width=0))  # what `Linked` names
    signatures: dict[object, Any] = field(default_factory=dict)
    tasks: dict[tuple[object, str], TaskCode] = field(default_factory=dict)
    unbuilt: dict[TaskCode, Callable[[], None]] = field(default_factory=dict)
    inferences: dict[Hashable, Inference] = field(default_factory=dict)
    definitions: dict[FunctionType, FunctionNode | None] = field(default_factory=dict)
    recursive: set[FunctionNode] = field(default_factory=set)  # see `async_functions`
    templates: dict[Any, list[Any]] = field(default_factory=dict)  # see `templates`
    constants: bytearray = field(default_factory=bytearray)
    float_slots: list[Slot] = field(default_factory=list)
    _refilled: int = 0  # the end of the last of the constants that the linker fills in
    #: The slots of captured tables, by their objects' ids.
    tables: dict[int, Any] = field(default_factory=dict)
    #: By the high words of the tables' addresses.
    table_uses: dict[Operand, tuple[Any, Span]] = field(default_factory=dict)
    #: Where `device="python"` has the tables, by their slots.
    table_blocks: dict[int, Any] = field(default_factory=dict)
    wait_sites: dict[WaitSite, int] = field(default_factory=dict)
    host_sites: list[Any] = field(default_factory=list)  # see `host_calls`
    port_uses: list[tuple[str, Operand]] = field(default_factory=list)  # the kind and port of each `Case`
    huge_arrays: bool = False  # an element may lie 2 GiB or more into its array
    exceptions: ExceptionFacts = field(default_factory=ExceptionFacts)
    faults: list[Fault] = field(default_factory=list)  # those whose numbers travel in variables
    storing_task: TaskCode | None = None  # see `exception_records`
    stored_words: int = -1  # the most that an exception in memory has; -1 if none ever is
    cancels_on_failure: bool = False  # some task cancels its scope when it fails
    zero_references: bool = False
    #: By place; see `container_types`. By a task's function, its result's type if that has a subclass of dict.
    cells: dict[Hashable, Any] = field(default_factory=dict)
    is_outdated: bool = False  # it must be translated again; see `containers.access.learn`
    root_parameters: list[Any] = field(default_factory=list)  # their types
    widths: Widths = field(default_factory=Widths)
    item_flow: ItemFlow = field(default_factory=ItemFlow)
    names_infinity: bool = False  # the user's code has done so; see `coerce._may_stand_for_integers`
    has_integers_as_floats: bool = False  # and has then put an integer in a place that holds floats
    mixing: Mixing = field(default_factory=Mixing)
    records: RecordClasses = field(default_factory=RecordClasses)
    ordering: Ordering = field(default_factory=Ordering)
    has_unsigned_range: bool = False  # its items are signed, and must still be able to meet unsigned numbers
    sleeps: bool = False
    largest_local: int = 0  # in words, of the heap blocks that any lane may take
    any_size: bool = False  # some block is sized at run time, or is a large channel or set

    def add_constant(self, data: bytes, alignment: int = 1) -> int:
        """Gives the offset of those bytes among the constants, which may have them already."""
        if (start := self.constants.find(data, self._refilled)) < 0 or start % alignment:
            start = len(self.constants)
            self.constants += data + bytes(-len(data) % 4)
        return start

    def reserve_constant(self, nbytes: int) -> int:
        """Gives the offset of room that the linker fills in."""
        self.constants += bytes(nbytes)
        self._refilled = len(self.constants)
        return self._refilled - nbytes

    def note_block(self, words: int | None) -> None:
        if words is None or words > _MOST_COMMON_WORDS:
            self.any_size = True
        else:
            self.largest_local = max(self.largest_local, words)


@dataclass
class Owned:
    """A heap block that the task being compiled must free."""

    release: Callable[[Owned], object]
    handle: Var = field(default_factory=lambda: Var("storage", Type.U32))
    count: Var = field(default_factory=lambda: Var("members", Type.U32))
    storage: Storage = field(default_factory=Storage)

    @property
    def variables(self) -> tuple[Var, ...]:
        return self.handle, self.count, self.storage.kept


@dataclass
class FloatLoads:
    """A task loads the captured floats that vary, and its tables' addresses, once, at its start."""

    code: list[Stmt] = field(default_factory=list)
    values: dict[Slot, Operand] = field(default_factory=dict)
    tables: dict[int, tuple[Operand, Operand]] = field(default_factory=dict)  # by their slots' offsets


@dataclass
class LocalArrays:
    """The storage of the task being compiled."""

    in_heap: set[Site] = field(default_factory=set)  # the `va.local` calls that need an address
    meeting: Block | None = None  # the whole body, if the task needs one; see `require_meeting`
    buffers: dict[Site, Buffer] = field(default_factory=dict)
    owned: dict[Hashable, Owned] = field(default_factory=dict)
    open_groups: list[Storage] = field(default_factory=list)
    created: list[Site] = field(default_factory=list)
    floats: FloatLoads = field(default_factory=FloatLoads)
    resets: set[Stmt] = field(default_factory=set)  # see `remembering`


class Context(Builder):
    """Compiles one task, or the scheduler."""

    scope: Scope
    fuses = True  # `device="python"` makes an array for each step of an element-wise expression instead

    def __init__(self, unit: Unit, *, in_task: bool) -> None:
        super().__init__()
        self.unit = unit
        self.in_task = in_task  # the scheduler has no faults and no checks
        self.locals = LocalArrays()
        self.unwinding = Unwinding()
        self.unused: Span | None = None  # the expression whose value the present statement drops
        self.fused: Sequence[ast.expr] = ()  # the expressions that may give an array's elements lazily
        self.factors: set[Span] = set()  # the calls whose values go straight into `@`, perhaps through `.T`
        self.unshared: set[Span] = set()  # the operations on whole arrays that each lane does by itself
        self.inlining: list[Hashable] = []
        self.unrolled: tuple[int, ...] = ()
        self.instance: Hashable = None  # tells apart the tasks that are compiled from the same lines
        self.outside = 0  # how many of the bodies `around` belong to other tasks
        self._evaluations = self._next_measure = 0

    @property
    def checks(self) -> bool:
        return self.in_task and self.unit.checks and not self.span.in_scheduler

    @property
    def float_type(self) -> Type:
        """What Python's `float` is here."""
        return Type.F64 if self.unit.widths.double and not self.span.is_privileged else Type.F32

    def note_store(self, value: Value) -> None:
        """Called with what an assignment is about to store in an array, for `device="python"` to watch."""

    def note_clean_up(self, first: ast.stmt) -> None:
        """Tells `device="python"` that code which a timeout may interrupt starts with this statement."""

    def note_call(self, callee: object, *, is_new: bool) -> None:
        """Tells `device="python"` whether a call compiles its callee, or recurses into one that is being compiled."""

    def heap_sites(self) -> list[Site]:
        """The task's local arrays so far that have an address, and so could be behind any reference."""
        return [site for site in self.locals.created if site in self.locals.in_heap]

    def span_of(self, node: ast.AST) -> Span:
        where: Any = node
        end = where.end_col_offset if where.end_lineno == where.lineno else 1 << 20
        scope, columns = self.scope, (where.col_offset, end)
        return Span(scope.file, scope.name, where.lineno, columns, scope.caller, scope.privilege)

    def at(self, node: ast.AST) -> AbstractContextManager[None]:
        return self.located(self.span_of(node))

    def located(self, span: Span) -> AbstractContextManager[None]:
        return Setting(self, "span", span)

    def inside(self, scope: Scope) -> AbstractContextManager[None]:
        return Setting(self, "scope", scope)

    def evaluate(self, node: ast.expr, *, deferring: bool = False) -> Value:
        """With `deferring`, the value may be signed arithmetic that has yet to be computed; see `terms`."""
        outer, self.span = self.span, self.span_of(node)
        self._evaluations += 1
        try:
            if self._evaluations > self._next_measure + 256 and self.in_task:
                # A task far above the limits is refused before it is whole. The gaps grow, so this costs little.
                self._next_measure = self._evaluations * 5 // 4
                limit_size([*self.around[self.outside :], self.out], self.span)
            value: Value = (EXPRESSIONS.get(type(node)) or EXPRESSIONS[ast.AST])(self, node)
            if not deferring and isinstance(value, Static) and type(value.obj) in EXPRESSIONS:
                if not (node in self.fused and getattr(value.obj, "can_fuse", False)):
                    value = EXPRESSIONS[type(value.obj)](self, value)
            return value
        finally:
            self.span = outer

    def attempt(self, build: Callable[[], object]) -> None:
        """Builds something if the present point is reachable, and notes when control does not come back."""
        if self.scope.flow is not None:
            try:
                build()
            except Unreachable:
                self.scope.flow = None

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        outer = self.span
        try:
            for node in statements:
                self.span = self.span_of(node)
                self.attempt(functools.partial(STATEMENTS.get(type(node), STATEMENTS[ast.AST]), self, node))
        finally:
            self.span = outer

    def call(self, function: object, *args: Value, keywords: Mapping[str, Value] | None = None) -> Value:
        classes: tuple[type, ...] = (Static,) if FUNCTIONS.has(function) else type(function).__mro__
        if isinstance(function, type) and issubclass(function, BaseException):
            classes = (BaseException,)
        handler = CALLABLES.get(classes[0]) or next(filter(None, map(CALLABLES.get, classes)))
        value: Value = handler(self, function, list(args), dict(keywords or {}))
        return value

    def refuse(self, message: str, remedy: str, node: ast.AST | None = None) -> NoReturn:
        refuse_at(self.span_of(node) if node else self.span, message, remedy)
