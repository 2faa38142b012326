"""What rewritten code calls at each expression."""

from __future__ import annotations

import ast
import copy
import itertools
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

from vkasync._task import Task
from vkasync.compiler.fold import normalise
from vkasync.compiler.frontend.expressions import Method
from vkasync.compiler.frontend.functions import Closure
from vkasync.compiler.frontend.types import NONE, Static
from vkasync.compiler.frontend.values import Literal, Reference, Scalar, Tuple, Value, operands_of
from vkasync.compiler.ir import Type
from vkasync.interpreter.control import Control
from vkasync.interpreter.debugger import stop_in_debugger
from vkasync.interpreter.facts import Fact, Given, Table
from vkasync.interpreter.natives import NATIVES
from vkasync.interpreter.operations import Operation, Syntax
from vkasync.interpreter.rewrite import element_of, key_operands, rewritten
from vkasync.interpreter.scheduler import Awaitable
from vkasync.interpreter.values import conform, from_parts


class Sites(Control):
    """Those of one table, by the id of their node."""

    def __missing__(self, key: int) -> Site | _Unseen:
        fact = self.table.find(key)
        if fact is not None and fact.site is None:
            fact.site = (CallSite if isinstance(fact.node, ast.Call) else Site)(fact)
        return self.setdefault(key, fact.site if fact else _Unseen())

    @staticmethod
    def of(table: Table) -> Sites:
        if table.sites is None:
            table.sites = Sites(table)
        return typing.cast(Sites, table.sites)

    @cached_property
    def function(self) -> Callable[..., Any]:
        scope = self.table.scope
        return partial(rewritten(scope.function, scope.node), self)


def _entrance(table: Table) -> Callable[..., Any]:
    return Sites.of(table).function


class _Unseen:
    """A node that the front end takes together with its parent, such as `math` in `math.pi`."""

    def __call__(self, value: Any) -> Any:
        return value

    attribute = staticmethod(getattr)


class _Link:
    """An operand in a chain of comparisons, all of which are written `<`."""

    def __init__(self, site: Site, index: int, value: Any) -> None:
        self.site, self.index, self.value = site, index, value

    def __lt__(self, other: _Link) -> bool:
        return self.site.compare(self.index, self.value, other.value)


class _Place:
    def __init__(self, site: Site, operands: Sequence[Any]) -> None:
        self.site, self.operands = site, operands

    def _store(self, value: Any) -> None:
        self.site.store(*self.operands, conform(self.site.load.result, value))

    value = property(fset=_store)


class _Single(float):
    """The subject of a `match`: a literal that it meets is an f32 too."""

    def __eq__(self, other: Any) -> bool:
        return bool(float(self) == normalise(Type.F32, other))

    __hash__ = float.__hash__


def _substituted(node: Any, operands: dict[int, ast.expr]) -> Any:
    """A copy with these nodes, by the id of those that they replace."""
    if isinstance(node, list):
        return [_substituted(each, operands) for each in node]
    if id(node) in operands or not isinstance(node, ast.AST):
        return operands.get(id(node), node)
    new = copy.copy(node)
    for name, value in ast.iter_fields(node):
        setattr(new, name, _substituted(value, operands))
    return new


class Site:
    def __init__(self, fact: Fact) -> None:
        self.fact, self.node = fact, fact.node
        self._comparisons: dict[int, Callable[[Any, Any], bool]] = {}

    def __call__(self, value: Any) -> Any:
        """The value of a name, or of an expression that Python has evaluated, in its type."""
        return self._captured if self.fact.is_capture else conform(self.fact.value, value)

    @cached_property
    def _captured(self) -> Any:
        """As it was when the run was submitted."""
        known: Any = self.fact.value
        return from_parts(known, (each.value for each in typing.cast(Any, operands_of(known))))

    def template(self, node: ast.expr) -> Value:
        if isinstance(node, ast.List | ast.Set):
            return Tuple(tuple(self.templates(node.elts)))
        return self.fact.table.value_of(node) or NONE

    def templates(self, nodes: Sequence[ast.expr]) -> Iterator[Value]:
        for node in nodes:
            yield from (
                typing.cast(Tuple, self.template(node.value)).items
                if isinstance(node, ast.Starred)
                else [self.template(node)]
            )

    def operation(self, syntax: Syntax, templates: Sequence[Value]) -> Operation:
        return Operation(self.fact, _entrance, syntax, templates)

    def _as_written(self, node: ast.expr, operands: Sequence[ast.expr]) -> Operation:
        def syntax(*given: ast.expr) -> Any:
            return _substituted(node, dict(zip(map(id, operands), given, strict=True)))

        return self.operation(syntax, [*map(self.template, operands)])

    def binary(self, op: ast.operator, left: Value, right: Value) -> Operation:
        return self.operation(lambda a, b: ast.BinOp(a, op, b), [left, right])

    @cached_property
    def apply(self) -> Operation:
        node = self.node
        if isinstance(node, ast.UnaryOp):
            return self._as_written(node, [node.operand])
        if isinstance(node, ast.BinOp):
            return self.binary(node.op, self.template(node.left), self.template(node.right))
        old = self.template(node.target) if isinstance(node.target, ast.Name) else self.load.result
        return self.binary(node.op, old, self.template(node.value))

    def compare(self, index: int, left: Any, right: Any) -> bool:
        if index not in self._comparisons:
            op, sides = self.node.ops[index], [self.node.left, *self.node.comparators][index : index + 2]
            templates = [*map(self.template, sides)]
            if isinstance(op, ast.In | ast.NotIn) and isinstance(templates[1], Static):  # a range
                self._comparisons[index] = lambda item, items: (item in items) == isinstance(op, ast.In)
            else:
                self._comparisons[index] = self.operation(lambda a, b: ast.Compare(a, [op], [b]), templates)
        return self._comparisons[index](left, right)

    def link(self, index: int, value: Any) -> _Link:
        return _Link(self, index, value)

    def attribute(self, owner: Any, name: str) -> Any:
        if self.fact.is_capture or isinstance(self.template(self.node.value), Static):
            return self._captured
        return self._of_value(owner)

    @cached_property
    def _of_value(self) -> Operation:
        return self._as_written(self.node, [self.node.value])

    @cached_property
    def item(self) -> Callable[..., Any]:
        container = self.template(self.node.value)
        if isinstance(container, Static):  # a type, such as va.Channel[int]
            return lambda *_: self._captured
        return partial(_member, container) if isinstance(container, Reference) else self.load

    @cached_property
    def _place(self) -> tuple[ast.expr, list[ast.expr]]:
        target = getattr(self.node, "target", self.node)
        element = element_of(target)
        return target, [element.value, *key_operands(element.slice)]

    @cached_property
    def load(self) -> Operation:
        return self._as_written(*self._place)

    @cached_property
    def store(self) -> Operation:
        target, operands = self._place

        def syntax(*given: ast.expr) -> ast.stmt:
            return ast.Assign(
                [_substituted(target, dict(zip(map(id, operands), given, strict=False)))], given[-1]
            )

        return self.operation(syntax, [*map(self.template, operands), self.load.result])

    def place(self, *operands: Any) -> _Place:
        return _Place(self, operands)

    def fetch(self, *operands: Any) -> tuple[_Place, Any]:
        return _Place(self, operands), self.load(*operands)

    def update(self, fetched: tuple[_Place, Any], value: Any) -> None:
        place, old = fetched
        place.value = self.apply(old, value)

    def subject(self, value: Any) -> Any:
        return _for_patterns(self.template(self.node.subject), value)


def _member(members: Reference, values: Sequence[Any], index: int) -> Any:
    if not -len(values) <= index < len(values):
        raise IndexError(f"index {index} is out of range for {members.type} of length {len(values)}")
    return values[index]


def _for_patterns(template: Value, value: Any) -> Any:
    if isinstance(template, Tuple):
        return tuple.__new__(type(value), map(_for_patterns, template.items, value))
    return _Single(value) if isinstance(template, Scalar | Literal) and template.type is Type.F32 else value


class CallSite(Site):
    """It gives what to call rather than calling it, so no frame of its own stands between the user's."""

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Awaitable) and value.fact is None:
            value.fact = self.fact
        return conform(self.fact.value, value)

    @cached_property
    def _function(self) -> Any:
        return typing.cast(Static, self.template(self.node.func)).obj

    def callee(self, function: Any) -> Callable[..., Any]:
        known = self._function
        if isinstance(known, Closure):
            return partial(function, Sites.of(self.fact.callees[known.node]))
        return stop_in_debugger() if known is breakpoint else self._fixed

    @cached_property
    def _fixed(self) -> Callable[..., Any]:
        names = [keyword.arg for keyword in self.node.keywords]
        templates = [
            *self.templates(self.node.args),
            *(self.template(each.value) for each in self.node.keywords),
        ]
        return self.bound_to(self._function, templates, names)

    def bound_to(
        self, function: Any, templates: list[Value], names: Sequence[str] = ()
    ) -> Callable[..., Any]:
        """`function`, for arguments like `templates`, of which the last have these names."""
        if direct := self._written_by_user(function):
            return direct
        if isinstance(function, Task):
            return partial(NATIVES[Task], self)
        if (key := typing.get_origin(function) or function) in NATIVES:
            return partial(NATIVES[key], self)
        return self._compiled(lambda: Given(Static(function), self.node), templates, names)

    def _written_by_user(self, function: Any) -> Callable[..., Any] | None:
        inner, owner = (
            (function.__func__, [function.__self__]) if isinstance(function, MethodType) else (function, [])
        )
        table = self.fact.callees.get(inner) if isinstance(inner, FunctionType) else None
        return table and partial(_entrance(table), *owner)

    def _compiled(
        self, callee: Callable[..., ast.expr], templates: list[Value], names: Sequence[str], owners: int = 0
    ) -> Callable[..., Any]:
        split = len(templates) - len(names)

        def syntax(*given: ast.expr) -> ast.expr:
            keywords = list(itertools.starmap(ast.keyword, zip(names, given[split:], strict=True)))
            return ast.Call(callee(*given[:owners]), list(given[owners:split]), keywords)

        operation = self.operation(syntax, templates)
        return lambda *values, **named: operation(*values, *named.values())

    def method(self, owner: Any) -> Callable[..., Any]:
        attribute = self.node.func
        if not isinstance(self._function, Method):
            return self.callee(Sites.of(self.fact.table)[id(attribute)].attribute(owner, attribute.attr))
        if isinstance(self.template(attribute.value), Reference):
            return typing.cast(Callable[..., Any], getattr(owner, attribute.attr))
        return self._written_by_user(getattr(owner, attribute.attr, None)) or partial(
            self._built_in_method, owner
        )

    @cached_property
    def _built_in_method(self) -> Callable[..., Any]:
        attribute, keywords = self.node.func, self.node.keywords
        templates = list(
            self.templates([attribute.value, *self.node.args, *(each.value for each in keywords)])
        )
        names = [each.arg for each in keywords]
        return self._compiled(lambda owner: ast.Attribute(owner, attribute.attr), templates, names, owners=1)

    @cached_property
    def task(self) -> Callable[..., Any]:
        assert self.fact.find_task is not None
        return _entrance(self.fact.find_task())

    @cached_property
    def generator(self) -> Sites:
        tables = self.fact.callees.items()
        return next(
            Sites.of(table) for key, table in tables if isinstance(key, ast.GeneratorExp | ast.ListComp)
        )

    @cached_property
    def add(self) -> Operation:
        total = self.fact.gives or NONE
        return self.binary(ast.Add(), total, total)

    def combiner(self, function: Any) -> Callable[[Any, Any], Any]:
        """For the function that `va.reduce` was given."""
        node = (
            next((each.value for each in self.node.keywords if each.arg == "op"), None) or self.node.args[0]
        )
        known = typing.cast(Static, self.template(node)).obj
        if isinstance(known, Closure):
            return partial(function, Sites.of(self.fact.callees[known.node]))
        if known not in self._combiners:
            self._combiners[known] = self.bound_to(known, [self.fact.gives or NONE] * 2)
        return self._combiners[known]

    @cached_property
    def _combiners(self) -> dict[object, Callable[..., Any]]:
        return {}
