"""The variables of one function while it is being compiled.

Invariants:
- `flow` holds the names that are certainly assigned at the present point. It is None in unreachable code.
- A stored name has variables (its slot), which hold its value at run time. Its entry in `flow` refers to
  those, or to constants where they are known.
- A name that is not stored is an alias of constants, or of operands that cannot change while it is bound.
- A name is one variable, unless it is split (see `rebinding`). A variable has one type, which only widens; when
  one does, the function is compiled again.
- `flow` also has the key `not_none(name)` wherever a variable that may be None is known not to be.
"""

from __future__ import annotations

import ast
import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple, get_args

from vkasync.frontend.type_system.annotations import Namespace
from vkasync.frontend.type_system.types import NONE, ValueType
from vkasync.frontend.type_system.values import Value
from vkasync.ir.nodes import Block, Span, Stmt, Var
from vkasync.lang.privilege import privilege_of
from vkasync.lang.source import FunctionNode

_LEAVES = frozenset({ast.Name, ast.Constant, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda})
_BINDERS = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.MatchAs, ast.ExceptHandler})
_CLOSURES = frozenset({*get_args(FunctionNode), ast.GeneratorExp})


@dataclass(eq=False)
class Origin:
    """Where a split name's value comes from: the assignment with that key, or any of the earlier origins."""

    key: str = ""
    earlier: list[Origin] = field(default_factory=list)
    is_read: bool = False


class Binding(NamedTuple):
    value: Value
    stored: bool
    origin: Origin | None = None  # of a split name that is stored


KNOWN = Binding(NONE, stored=False)


def not_none(name: str) -> str:
    return f"{name} is not None"


Flow = dict[str, Binding]


@dataclass
class Inference:
    """What earlier passes over a function have learnt."""

    types: dict[str, ValueType] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)  # read where different aliases meet, so never aliases
    anchored: set[str] = field(default_factory=set)  # held only literals at first, and then got a type
    retried: set[str] = field(default_factory=set)  # have had their types forgotten once
    final: bool = False  # names that held only literals now have their default types
    split: set[str] = field(default_factory=set)
    joined: dict[str, str] = field(default_factory=dict)  # the assignment whose variable each one shares

    def group_of(self, key: str) -> str:
        while key in self.joined:
            key = self.joined[key]
        return key


class Names(NamedTuple):
    bindings: Counter[str]  # how many places bind each name
    walrus: frozenset[str]
    has_closures: bool


class Arm(NamedTuple):
    """One of several paths that meet. More statements can still be appended to `body`."""

    body: list[Stmt]
    value: Value
    flow: Flow


@dataclass
class LoopLabels:
    exit: Block
    next: Block
    regions: int  # how many are open around the loop
    breaks: list[Flow] = field(default_factory=list)
    continues: list[Flow] = field(default_factory=list)


@dataclass(eq=False)
class Scope:
    function: FunctionType  # supplies globals and closure values
    node: ast.AST
    name: str
    caller: Span | None
    inference: Inference
    names: Names
    namespace: Namespace = ()  # more names for annotations
    parent: Scope | None = None  # the enclosing function, for a lambda, nested def or generator
    flow: Flow | None = field(default_factory=dict)
    slots: dict[str, list[Var]] = field(default_factory=dict)
    declared: set[str] = field(default_factory=set)
    assignments: Counter[str] = field(default_factory=Counter)  # of split names, by their place
    loops: list[LoopLabels] = field(default_factory=list)
    returns: list[Arm] = field(default_factory=list)
    exit: Block = field(default_factory=Block)  # around an inlined body
    result: ValueType | None = None  # as annotated
    is_task: bool = False
    finished: bool = False  # it has been compiled, and only closures still refer to it
    widened: bool = False
    provisional: bool = False

    def __post_init__(self) -> None:
        self.privilege, self.file = privilege_of(self.function), self.function.__code__.co_filename

    @property
    def reached(self) -> Flow:
        assert self.flow is not None
        return self.flow

    def owner_of(self, name: str) -> Scope | None:
        """This scope or one around it, if the name is a variable."""
        scope: Scope | None = self
        while scope is not None and name not in scope.names.bindings:
            scope = scope.parent
        return scope


class GeneratorScope(Scope):
    """That of a generator expression or a comprehension which its own task goes through."""

    rounds: tuple[
        tuple[int, int], ...
    ] = ()  # the depth and the present round of each clause that is unrolled


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and their descendants, without the insides of nested functions or comprehension targets."""
    pending: list[Any] = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        for name in _fields_with_nodes(node.__class__):  # `ast.iter_child_nodes` takes several times as long
            if type(child := getattr(node, name, None)) is list:
                pending += [each for each in child if isinstance(each, ast.AST)]
            elif isinstance(child, ast.AST):
                pending.append(child)


@functools.cache
def _fields_with_nodes(cls: type[ast.AST]) -> tuple[str, ...]:
    fields = () if cls in _LEAVES else ("iter", "ifs") if cls is ast.comprehension else cls._fields
    return tuple(name for name in fields if name not in ("ctx", "op", "ops", "attr", "type_comment"))


def bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    return _bound_by(own_nodes(nodes))


def _bound_by(nodes: Iterable[Any]) -> Iterator[str]:
    for node in nodes:
        if type(node) is ast.Name:
            if type(node.ctx) is not ast.Load:
                yield node.id
        elif type(node) in _BINDERS and node.name:
            yield node.name


def parameters_of(node: FunctionNode) -> list[ast.arg]:
    arguments = node.args
    others = filter(None, (arguments.vararg, *arguments.kwonlyargs, arguments.kwarg))
    return [*arguments.posonlyargs, *arguments.args, *others]


@functools.lru_cache(maxsize=4096)
def names_in(node: FunctionNode | ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp) -> Names:
    if not isinstance(node, FunctionNode):
        body: list[ast.AST] = [node, *(clause.target for clause in node.generators)]
        parameters = []
    else:
        body = [node.body] if isinstance(node, ast.Lambda) else list(node.body)
        parameters = [parameter.arg for parameter in parameters_of(node)]
    inner = list(own_nodes(body))
    walrus = frozenset(each.target.id for each in inner if type(each) is ast.NamedExpr)
    return Names(
        Counter([*_bound_by(inner), *parameters]), walrus, not _CLOSURES.isdisjoint(map(type, inner))
    )


@functools.lru_cache(maxsize=256)
def is_read_once(function: ast.AST, name: str) -> bool:
    """Whether one place reads the name, and comes to do so at most once for each time that it is bound."""

    def reads(node: ast.AST) -> int:
        if isinstance(node, ast.Name):
            return int(node.id == name and isinstance(node.ctx, ast.Load))
        count = sum(map(reads, ast.iter_child_nodes(node)))
        once: ast.AST | None = getattr(node, "iter", None)
        if hasattr(node, "generators"):
            once = node.generators[0].iter
        elif node is function or not isinstance(node, ast.For | ast.AsyncFor | ast.While | FunctionNode):
            return count
        elif not isinstance(node, FunctionNode) and name in bound_names(node.body[:1]):
            return count
        return 2 * count - (reads(once) if once else 0)

    return reads(function) <= 1
