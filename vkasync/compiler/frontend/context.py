"""The state of the front end, and the tables through which its modules call one another."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any, NoReturn, TypeVar

from vkasync._errors import CompileError
from vkasync.compiler import ir
from vkasync.compiler.builder import Builder
from vkasync.compiler.frontend.scope import Inference, Scope
from vkasync.compiler.frontend.types import Static
from vkasync.compiler.frontend.values import Site, Value
from vkasync.compiler.ir import Buffer, Span, Var
from vkasync.compiler.source import FunctionNode
from vkasync.compiler.task_ir import TaskCode

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_LIBRARY, _SCHEDULER = (str(Path(__file__).parents[2] / name) for name in ("compiler", "shaders"))


def is_runtime_file(path: str) -> bool:
    """Whether the file is part of the library or the scheduler, which errors and tracebacks leave out."""
    return path.startswith((_LIBRARY, _SCHEDULER))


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
CALLABLES = Table()  # by the class of the object called: (cx, object, values, keywords) -> Value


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
    release_local: FunctionType  # (handle, size in words)
    clear_local: FunctionType  # (handle, size in words)
    local_address: FunctionType  # (handle) -> (low, high)
    read_constant: FunctionType  # (index into `Unit.constants`) -> u32


@dataclass
class Unit:
    """What all the tasks of one program share."""

    runtime: Runtime
    checks: bool
    float_atomic_add: frozenset[int]  # the float widths that have `Op.ATOMIC_ADD`
    links: dict[str, object] = field(default_factory=dict)
    signatures: dict[object, Any] = field(default_factory=dict)
    tasks: dict[tuple[object, str], TaskCode] = field(default_factory=dict)
    unbuilt: dict[TaskCode, Callable[[], None]] = field(default_factory=dict)
    inferences: dict[Hashable, Inference] = field(default_factory=dict)
    definitions: dict[FunctionType, FunctionNode | None] = field(default_factory=dict)
    captures: dict[Hashable, tuple[Callable[[], object], object]] = field(default_factory=dict)
    constants: bytearray = field(default_factory=bytearray)
    largest_local: int = 0  # in words, of those in the heap


@dataclass
class LocalArrays:
    """The `va.local` calls of the task being compiled."""

    buffers: dict[Site, Buffer] = field(default_factory=dict)
    handles: dict[Site, Var] = field(default_factory=dict)  # of those that live in the heap
    created: list[Site] = field(default_factory=list)


class Context(Builder):
    """Compiles one task, or the scheduler."""

    scope: Scope

    def __init__(self, unit: Unit, *, in_task: bool) -> None:
        super().__init__()
        self.unit = unit
        self.in_task = in_task  # the scheduler has no faults and no checks
        self.locals = LocalArrays()
        self.inlining: list[Hashable] = []
        self.unrolled: tuple[int, ...] = ()

    @property
    def checks(self) -> bool:
        return self.in_task and self.unit.checks and not self.span.file.startswith(_SCHEDULER)

    def heap_sites(self) -> list[Site]:
        """The task's local arrays so far that have an address, and so could be behind any reference."""
        return [site for site in self.locals.created if site in self.locals.handles]

    def span_of(self, node: ast.AST) -> Span:
        where: Any = node
        end = where.end_col_offset if where.end_lineno == where.lineno else 1 << 20
        file = self.scope.function.__code__.co_filename
        return Span(file, self.scope.name, where.lineno, (where.col_offset, end), self.scope.caller)

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        outer, self.span = self.span, self.span_of(node)
        try:
            yield
        finally:
            self.span = outer

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def evaluate(self, node: ast.expr) -> Value:
        outer, self.span = self.span, self.span_of(node)
        try:
            value: Value = EXPRESSIONS.get(type(node), EXPRESSIONS[ast.AST])(self, node)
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
        for node in statements:
            with self.at(node):
                self.attempt(functools.partial(STATEMENTS.get(type(node), STATEMENTS[ast.AST]), self, node))

    def call(self, function: object, *args: Value, keywords: Mapping[str, Value] | None = None) -> Value:
        classes = (Static,) if FUNCTIONS.has(function) else type(function).__mro__
        handler = next(CALLABLES[cls] for cls in classes if cls in CALLABLES)
        value: Value = handler(self, function, list(args), dict(keywords or {}))
        return value

    def refuse(self, message: str, remedy: str, node: ast.AST | None = None) -> NoReturn:
        refuse_at(self.span_of(node) if node else self.span, message, remedy)


def refuse_at(span: ir.Span, message: str, remedy: str) -> NoReturn:
    in_user_code: Span | None = span
    while in_user_code and is_runtime_file(in_user_code.file):
        in_user_code = in_user_code.caller
    span = in_user_code or span
    error = CompileError(message, remedy, span.file, span.line, span.columns)
    while span.caller:
        span = span.caller
        error.add_note(f'Called from "{span.file}", line {span.line}, in {span.function}')
    raise error from None
