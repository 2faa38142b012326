"""What rewritten code calls at each expression, other than a call."""

from __future__ import annotations

import ast
import copy
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from vkasync.debug.python_device.control import Control
from vkasync.debug.python_device.facts import Fact, Table
from vkasync.debug.python_device.operations import Operation, Syntax
from vkasync.debug.python_device.rewrite import element_of, key_operands
from vkasync.debug.python_device.tiles import operation_on_tiles
from vkasync.debug.python_device.values import Deferred, conform, from_parts
from vkasync.frontend.optionals import contents_of
from vkasync.frontend.syntax.expressions import Method
from vkasync.frontend.syntax.statements import Update
from vkasync.frontend.type_system.types import NONE, Static, text_type
from vkasync.frontend.type_system.values import (
    Literal,
    Reference,
    Scalar,
    Tile,
    Tuple,
    Value,
    leaves,
    operands_of,
)
from vkasync.ir.nodes import Const, Operand, Type
from vkasync.lang.scalars import normalise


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
        self.site.store(*self.operands, value)

    value = property(fset=_store)


class _Single(float):
    """The subject of a `match`: a float literal that it meets is an f32 too."""

    def __eq__(self, other: Any) -> bool:
        return bool(float(self) == (other if isinstance(other, int) else normalise(Type.F32, other)))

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
    def __init__(self, fact: Fact, sites: Control) -> None:
        self.fact, self.node, self.sites_of = fact, fact.node, sites.of
        self._comparisons: dict[int, Callable[[Any, Any], bool]] = {}
        self._terms: dict[ast.expr, Operation] = {}

    def __call__(self, value: Any) -> Any:
        """The value of a name, or of an expression that Python has evaluated, in its type."""
        return self._captured if self.fact.is_capture else conform(self.fact.value, value)

    @cached_property
    def _captured(self) -> Any:
        """As it was when the run was submitted."""
        known: Any = self.fact.value
        unit = self.fact.table.unit

        def number(part: Operand) -> Any:
            """Its only variables are the addresses of tables, each of which has a block to itself."""
            if isinstance(part, Const):
                return part.value
            return unit.table_blocks[unit.table_uses[part][0].offset].number if part in unit.table_uses else 0

        return from_parts(known, map(number, operands_of(known)))

    def template(self, node: ast.expr) -> Value:
        if isinstance(node, ast.List | ast.Set) and self.fact.table.value_of(node) is None:
            return Tuple(tuple(self.templates(node.elts)))
        return contents_of(self.fact.table.value_of(node) or NONE)  # an operation adapts when it meets None

    def templates(self, nodes: Sequence[ast.expr]) -> Iterator[Value]:
        for node in nodes:
            template: Any = self.template(node)
            yield from getattr(template, "items", ()) if isinstance(node, ast.Starred) else [template]

    def entrance(self, table: Table) -> Callable[..., Any]:
        return self.sites_of(table).function

    def operation(self, syntax: Syntax, templates: Sequence[Value]) -> Operation:
        if any(isinstance(each, Tile) for each in templates):
            if found := operation_on_tiles(self, syntax, templates):
                return typing.cast(Operation, found)
        return Operation(self.fact, self.entrance, syntax, templates)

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
        return self.updater(
            self.template(node.target) if isinstance(node.target, ast.Name) else self.load.result
        )

    def updater(self, old: Value) -> Operation:
        return self.operation(lambda a, b: Update(a, self.node.op, b), [old, self.template(self.node.value)])

    def computed(self, value: Any, node: ast.expr) -> Any:
        """An operator gets the `n + 1` of `n + 1 in seen` as a term, of which Python's own types know nothing."""
        if not isinstance(value, Deferred):
            return value
        if node not in self._terms:
            self._terms[node] = self.operation(
                lambda term: ast.UnaryOp(ast.UAdd(), term), [self.template(node)]
            )
        return self._terms[node](value)

    def display(self, items: Any) -> Any:
        """A list or a set that stands after `in` is only its items."""
        return tuple(items)

    def compare(self, index: int, left: Any, right: Any) -> bool:
        if index not in self._comparisons:
            op, sides = self.node.ops[index], [self.node.left, *self.node.comparators][index : index + 2]
            templates = [*map(self.template, sides)]
            if isinstance(op, ast.In | ast.NotIn) and isinstance(templates[1], Static):  # a range
                self._comparisons[index] = lambda item, items: (
                    (self.computed(item, sides[0]) in items) == isinstance(op, ast.In)
                )
            else:
                self._comparisons[index] = self.operation(lambda a, b: ast.Compare(a, [op], [b]), templates)
        return self._comparisons[index](left, right)

    def link(self, index: int, value: Any) -> _Link:
        return _Link(self, index, value)

    def attribute(self, owner: Any, name: str) -> Any:
        if self.fact.is_capture or isinstance(self.template(self.node.value), Static):
            return self._captured
        if isinstance(known := self.fact.value, Static) and isinstance(known.obj, Method):  # as a `key`
            return getattr(owner, name)
        return self._of_value(owner)

    @cached_property
    def _of_value(self) -> Operation:
        return self._as_written(self.node, [self.node.value])

    @cached_property
    def item(self) -> Callable[..., Any]:
        container = self.template(self.node.value)
        if isinstance(container, Static) and not text_type(container):  # a type, such as va.Channel[int]
            return lambda *_: self._captured
        if isinstance(container, Tuple) and any(isinstance(each, Tile) for each in leaves(container)):
            if not isinstance(self.node.slice, ast.Slice):
                # The front end would need lanes to convert the tiles.
                return lambda items, index: conform(self.fact.value, items[index])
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

        return self.operation(syntax, [*map(self.template, operands), self.fact.stored or self.apply.result])

    def place(self, *operands: Any) -> _Place:
        return _Place(self, operands)

    def fetch(self, *operands: Any) -> tuple[_Place, Any]:
        return _Place(self, operands), self.load(*operands)

    def update(self, fetched: tuple[_Place, Any], value: Any) -> None:
        place, old = fetched
        place.value = self.apply(old, value)

    def subject(self, value: Any) -> Any:
        return _for_patterns(self.template(self.node.subject), self.fact.exact(value))


def _member(members: Reference, values: Sequence[Any], index: int) -> Any:
    if not -len(values) <= index < len(values):
        raise IndexError(f"index {index} is out of range for {members.type} of length {len(values)}")
    return values[index]


def _for_patterns(template: Value, value: Any) -> Any:
    if isinstance(template := contents_of(template), Tuple):
        if not isinstance(value, tuple):
            return value
        return tuple.__new__(type(value), map(_for_patterns, template.items, value))
    return _Single(value) if isinstance(template, Scalar | Literal) and template.type is Type.F32 else value
