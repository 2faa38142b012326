"""Watches the front end, and notes what it finds at each node of the user's code.

Invariants:
- A `Table` stands for one way of reaching a function: a task's variant, or a call site in another table.
- The front end goes over code several times, and its last word stands. That may be from another copy of a
  `finally` block, so a constant in a `Fact` is only a good guess.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, ClassVar

from vkasync.device.interface import MissingFeature
from vkasync.frontend.awaits import Awaitable
from vkasync.frontend.context import Context, Unit, pushed
from vkasync.frontend.optionals import contents_of
from vkasync.frontend.scope import GeneratorScope, Scope
from vkasync.frontend.task_bodies import in_subgroup_task
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Scalar, Value
from vkasync.ir.nodes import NOWHERE, Span
from vkasync.ir.tasks import LANE, Child
from vkasync.lang import functions
from vkasync.lang.privilege import privilege_of
from vkasync.lang.subgroup import subgroup
from vkasync.lang.task import Task

_FOR_EACH_LANE = {
    **{
        id(getattr(subgroup, name)): f"va.subgroup.{name}"
        for name in dir(subgroup)
        if not name.startswith("_")
    },
    **{id(each): f"va.{name}" for name, each in vars(functions).items() if name.startswith("atomic_")},
}


class Given(ast.expr):
    """Stands for an expression that has been evaluated."""

    def __init__(self, value: Value, place: ast.AST) -> None:
        super().__init__()
        self.given = value
        ast.copy_location(self, place)


@dataclass(eq=False)
class Fact:
    node: Any
    table: Table
    span: Span = NOWHERE
    value: Value | None = None
    stored: Value | None = None  # of an assignment's target in an array: what is assigned
    is_capture: bool = False
    is_clean_up: bool = False  # of a statement: it starts such code, which a timeout may interrupt
    callees: dict[object, Table] = field(default_factory=dict)  # by function; by node for those inside one
    # Of something to await, these describe the place where it is awaited.
    gives: Value | None = None
    find_task: Callable[[], Table] | None = None  # its body is compiled later
    catchable: int = 0
    cancellable: bool = False
    least_urgency: int = 0  # of a cancellation that interrupts a loop here
    recurses_into: Fact | None = None  # the call that has the callee's table
    site: Any = None

    def exact(self, key: Any) -> Any:
        """For what Python compares itself. Raises as a device does if it may have been rounded; see `mixing`."""
        losses, lines = self.table.unit.mixing.losses, range(self.node.lineno, self.node.end_lineno + 1)
        for loss in (
            loss for ((file, line, _), _), loss in losses.items() if file == self.span.file and line in lines
        ):
            for each in key if isinstance(key, tuple) else [key]:
                if isinstance(each, float) and loss.limit <= abs(each) < math.inf:
                    raise OverflowError(loss.message)
        return key


@dataclass(eq=False)
class Table:
    unit: Unit
    scope: Scope
    outer: Table | None = None  # of a round: the table around its unrolled loop
    facts: dict[int, Fact] = field(default_factory=dict)  # by the id of the node
    rounds: dict[Any, Table] = field(default_factory=dict)  # by index; for a generator, by depth and index
    result: Value | None = None
    sites: Any = None

    def find(self, key: int) -> Fact | None:
        return self.facts.get(key) or (self.outer.find(key) if self.outer else None)

    def value_of(self, node: ast.AST) -> Value | None:
        fact = self.find(id(node))
        return fact.value if fact else None


class GivenContext(Context):
    fuses = False

    def evaluate(self, node: ast.expr, *, deferring: bool = False) -> Value:
        return node.given if isinstance(node, Given) else super().evaluate(node, deferring=deferring)


class Watcher(GivenContext):
    """Compiles one task."""

    tasks: ClassVar[dict[int, tuple[Span, Table]]]  # by the id of `TaskCode.span`, in the order of compiling

    def __init__(self, unit: Unit, *, in_task: bool) -> None:
        super().__init__(unit, in_task=in_task)
        self._tables: dict[Scope, tuple[Table, int]] = {}  # with how many unrolled loops stand around
        self._open: list[Fact] = []
        self._task_name = ""
        self._first_calls: dict[int, Fact] = {}  # by the id of the callee

    def _table_for(self, scope: Scope) -> Table:
        if scope.is_task:
            self._task_name = scope.name
            return self.tasks.setdefault(id(self.span), (self.span, Table(self.unit, scope)))[1]
        key = scope.node if scope.parent else scope.function
        return self._open[-1].callees.setdefault(key, Table(self.unit, scope))

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        if scope not in self._tables and not privilege_of(scope.function):
            self._tables[scope] = self._table_for(scope), len(self.unrolled)
        with super().inside(scope):
            yield

    def _fact_at(self, node: ast.AST) -> Fact:
        table, outside = self._tables[self.scope]
        own = (index for index in self.unrolled[outside:] if index >= 0)
        for index in self.scope.rounds if isinstance(self.scope, GeneratorScope) else own:
            table = table.rounds.setdefault(index, Table(self.unit, self.scope, table))
        fact = table.facts.setdefault(id(node), Fact(node, table))
        fact.span = self.span_of(node)
        return self._with_surroundings(fact)

    def _with_surroundings(self, fact: Fact) -> Fact:
        unwinding = self.unwinding
        fact.catchable, fact.least_urgency = unwinding.catchable, unwinding.least_urgency
        fact.cancellable = unwinding.cancel_scope is not None
        return fact

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        with super().at(node):
            if self.scope in self._tables:
                with pushed(self._open, self._fact_at(node)):
                    yield
            else:
                yield

    def evaluate(self, node: ast.expr, *, deferring: bool = False) -> Value:
        if isinstance(node, Given) or self.scope not in self._tables:
            return super().evaluate(node, deferring=deferring)
        if not isinstance(node, ast.BinOp):
            return self._note(node, node, deferring)
        chain = [node]  # the front end would take it whole
        while isinstance(first := chain[-1].left, ast.BinOp):
            chain.append(first)
        if isinstance(first, ast.List):  # the front end must see the display of `[0] * n`
            value = self._note(link := chain.pop(), link, deferring or link is not node)
        else:
            value = self.evaluate(first, deferring=True)
        for link in reversed(chain):
            step = ast.copy_location(ast.BinOp(Given(value, link), link.op, link.right), link)
            value = self._note(link, step, deferring or link is not node)
        return value

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            with self.at(node):
                super().execute([node])

    def note_store(self, value: Value) -> None:
        if self.scope in self._tables:
            self._open[-1].stored = value

    def note_clean_up(self, first: ast.stmt) -> None:
        self._fact_at(first).is_clean_up = True

    def note_call(self, callee: object, *, is_new: bool) -> None:
        if is_new:
            self._first_calls[id(callee)] = self._open[-1]
        self._open[-1].recurses_into = None if is_new else self._first_calls[id(callee)]

    def _refuse_lanes(self, used: str) -> None:
        """A subgroup task runs here as one coroutine, which is right as long as its own code tells no lanes apart."""
        if self.scope in self._tables and in_subgroup_task(self):
            raise MissingFeature(
                f'device="python" has no lanes for {used}, so it cannot run the subgroup task `{self._task_name}`; '
                'use device="simulator"'
            )

    def _note(self, node: ast.expr, evaluated: ast.expr, deferring: bool) -> Value:
        fact = self._fact_at(node)
        with pushed(self._open, fact):
            value = super().evaluate(evaluated, deferring=deferring)
        if contents_of(value) != NONE or fact.value is None:
            # None fits any template, and has no type to tell.
            fact.value = value
        if isinstance(node, ast.Name):
            fact.is_capture = self.scope.owner_of(node.id) is None
        elif isinstance(node, ast.Attribute):
            fact.is_capture = fact.table.find(id(node.value)) is None
        elif isinstance(node, ast.Call) and isinstance(value, Static) and isinstance(value.obj, Awaitable):
            return Static(self._watched(value.obj, fact))
        if fact.is_capture and isinstance(value, Scalar) and self.out and self.out[-1].reads() == (LANE,):
            self._refuse_lanes("va.subgroup.lane")
        return value

    def _watched(self, call: Awaitable, fact: Fact) -> Awaitable:
        """What is awaited is compiled only when it is, which may be outside the node that made it."""
        callee = fact.table.value_of(fact.node.func)
        is_task = isinstance(callee, Static) and isinstance(callee.obj, Task)

        def giving(run: Callable[[], Value]) -> Value:
            with pushed(self._open, self._with_surroundings(fact)):
                fact.gives = run()
            return fact.gives

        def start() -> tuple[Child, Callable[[], Value]]:
            assert call.start is not None
            with pushed(self._open, self._with_surroundings(fact)):
                child, finish = call.start()
            fact.find_task = lambda: self.tasks[id(child.task.span)][1]
            return child, lambda: giving(finish)

        def run() -> Value:
            if is_task:
                start()  # builds nothing, and tells which variant is called
            return giving(call.run)

        return replace(call, run=run, start=call.start and start)

    def call(self, function: object, *args: Value, keywords: Mapping[str, Value] | None = None) -> Value:
        if function is breakpoint:
            return NONE
        if id(function) in _FOR_EACH_LANE:
            self._refuse_lanes(f"`{_FOR_EACH_LANE[id(function)]}`")
        value = super().call(function, *args, keywords=keywords)
        if self._open and isinstance(function, FunctionType) and function in self._open[-1].callees:
            self._open[-1].callees[function].result = value
        return value
