"""The sites of operations on containers. A task's container is Python's own, and these convert its items."""

from __future__ import annotations

import ast
import heapq
import operator
import typing
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterable, Callable, ItemsView, Iterable, ValuesView
from functools import cached_property, partial, reduce
from typing import Any

from vkasync.debug.python_device.calls import CallSite
from vkasync.debug.python_device.expressions import Site
from vkasync.debug.python_device.facts import Fact
from vkasync.debug.python_device.ordered_sets import OrderedSet
from vkasync.debug.python_device.scheduler import current
from vkasync.debug.python_device.values import conform, template_of
from vkasync.frontend.containers.access import FROZEN, OTHER_LENGTH, ROUNDED
from vkasync.frontend.lazy_arrays import is_array
from vkasync.frontend.numeric.operators import PYTHON
from vkasync.frontend.numeric.overloads import ARITHMETIC
from vkasync.frontend.optionals import contents_of
from vkasync.frontend.type_system.container_types import CONTAINERS, containers_in, is_container
from vkasync.frontend.type_system.types import NONE
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, type_of
from vkasync.lang import functions, structs
from vkasync.lang.containers import add_new

CLASSES: dict[type, Any] = {
    list: list,
    deque: deque,
    dict: dict,
    set: OrderedSet,
    defaultdict: defaultdict,
    Counter: Counter,
}
_LEAST_ITEM_BYTES = 4
_READS = frozenset(
    "index count copy get keys values items union intersection difference symmetric_difference "
    "issubset issuperset isdisjoint most_common __getitem__ __contains__".split()
)
#: What each argument of a method or function is, after the container: an item or a key that it keeps, one that it looks
#: for, a dict's value, several items, or anything else. The last goes for any more.
_ARGUMENTS = {
    **dict.fromkeys("append appendleft add add_new heappush heapreplace heappushpop".split(), "k"),
    **dict.fromkeys("remove discard index count get pop".split(), "f-"),
    **dict.fromkeys("extend extendleft update symmetric_difference_update".split(), "s"),
    "insert": "-k",
    "setdefault": "kv",
}
_ON_HEAPS = (heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop)
_AS_IN_PYTHON = (sorted, heapq.nsmallest, heapq.nlargest, dict.fromkeys)


def implied_factory(subclass: Any) -> Any:
    return subclass.identity if subclass.identity in (str, bytes) else CLASSES.get(subclass.identity, int)


def _as_sought(template: Value | None, value: Any) -> Any:
    """A float is rounded as the keys were. Other numbers need not fit, and then equal no key."""
    template = template and contents_of(template)
    if isinstance(template, Tuple) and isinstance(items := structs.items_of(value), tuple):
        if len(items) == len(template.items):
            return structs.make(type(value), map(_as_sought, template.items, items))
    is_rounded = isinstance(template, Scalar) and template.operand.type.is_float and isinstance(value, float)
    return conform(template, value) if is_rounded else value


def _is_rounded(given: Any, held: Any) -> bool:
    if isinstance(items := structs.items_of(given), tuple):
        return any(map(_is_rounded, items, structs.items_of(held)))
    return isinstance(given, int) and given != held


class _Items:
    """Converts values for the containers of one type."""

    def __init__(self, fact: Fact, container: Any) -> None:
        self._exact = fact.exact
        kind: Any = type_of(contents_of(container))
        self.cls, kinds = kind.cls, (cell.read() for cell in kind.cells)
        self.key, *_ = self._templates = [each and template_of(each) for each in kinds]
        self.value, self._cells, self.subclass = self._templates[-1], kind.cells, kind.subclass

    def converted(self, role: str, value: Any) -> Any:
        if role == "s":
            return self._several(value)
        if role == "f":
            return _as_sought(self.key, self._exact(value))
        return value if role == "-" else self._admitted(0 if role == "k" else -1, value)

    def _admitted(self, position: int, value: Any) -> Any:
        held = conform(self._templates[position], self._exact(value) if position == 0 else value)
        if not self._cells[position].may_round and _is_rounded(value, held):
            raise OverflowError(ROUNDED)
        return held

    def sought(self, value: Any) -> Any:
        """For `in`."""
        pair = Tuple((self.key or NONE, self.value or NONE))
        return _as_sought(
            {ItemsView: pair, ValuesView: self.value}.get(self.cls, self.key), self._exact(value)
        )

    def look_up(self, table: Any, key: Any) -> Any:
        """`table[key]`, where a missing key's value must be converted too."""
        if (sought := self.converted("f", key)) in table or not self.subclass:
            return table[sought]
        if isinstance(table, Counter):
            return self.converted("v", 0)
        value = self.converted("v", table.default_factory())
        return _changed(table).setdefault(self.converted("k", key), value)

    def _several(self, items: Iterable[Any]) -> Iterable[Any]:
        if hasattr(items, "__len__"):  # it may be the container that is about to change
            items = list(items.items() if isinstance(items, dict) and self.cls is dict else items)
        if self.cls is dict:
            return ((self._admitted(0, key), self._admitted(1, value)) for key, value in items)
        return (self._admitted(0, item) for item in items)

    def new(self, items: Any) -> Any:
        if self.subclass:
            factory = [items.default_factory] if self.subclass.cls is defaultdict else []
            return self.subclass.cls(*factory, dict(self._several(items)))
        rest = [items.maxlen] if self.cls is deque and isinstance(items, deque) else []
        return CLASSES[self.cls](self._several(items), *rest)


def _changed(container: Any) -> Any:
    if getattr(container, "is_frozen", False):
        raise TypeError(FROZEN)
    current.run.require_memory(_LEAST_ITEM_BYTES * len(container))
    return container


def _holds_container(value: Value | None) -> bool:
    return value is not None and any(containers_in(type_of(value)))


class _OnContainers(Site):
    def template(self, node: ast.expr) -> Value:
        """Python raises by itself where a container turns out to be None."""
        found = super().template(node)
        return contents_of(found) if is_container(contents_of(found)) else found


class ContainerSite(_OnContainers):
    def display(self, items: Iterable[Any]) -> Any:
        return _Items(self.fact, self.fact.value).new(items)

    collect = display

    async def collect_awaiting(self, items: AsyncIterable[Any]) -> Any:
        return self.collect([item async for item in items])

    def attribute(self, owner: Any, name: str) -> Any:
        return getattr(owner, name)

    @cached_property
    def _subscript(self) -> Any:
        return getattr(self.node, "target", self.node)

    @cached_property
    def _items(self) -> _Items | None:
        """Those of the container that is indexed here, if one is."""
        owner = self.template(self._subscript.value) if isinstance(self._subscript, ast.Subscript) else None
        return _Items(self.fact, owner) if is_container(owner) else None

    def _key(self, operands: Iterable[Any], role: str) -> Any:
        assert self._items is not None
        given, key = iter(operands), self._subscript.slice
        if isinstance(key, ast.Slice):
            return slice(*(bound and next(given) for bound in (key.lower, key.upper, key.step)))
        return self._items.converted(role if self._items.cls is dict else "-", next(given))

    def item(self, container: Any, *operands: Any) -> Any:
        if self._items and self._items.subclass:
            return self._items.look_up(container, *operands)
        return container[self._key(operands, "f")]

    load = item  # type: ignore[assignment]

    def store(self, container: Any, *operands: Any) -> None:  # type: ignore[override]
        assert self._items is not None
        key = self._key(operands[:-1], "k")
        _changed(container)[key] = self._items.converted("s" if isinstance(key, slice) else "v", operands[-1])

    def delete(self, container: Any, *operands: Any) -> None:
        del _changed(container)[self._key(operands, "f")]

    @cached_property
    def apply(self) -> Callable[[Any, Any], Any]:  # type: ignore[override]
        node = self.node
        if isinstance(node, ast.BinOp):
            return self._combined
        old = self.template(node.target) if self._items is None else self._items.value
        if isinstance(getattr(node.target, "slice", None), ast.Slice):
            old = self.template(node.target.value)
        if not is_container(old):
            return self.updater(old or NONE)
        in_place, items = getattr(operator, f"i{ARITHMETIC[type(node.op)]}"), _Items(self.fact, old)
        role = "s" if isinstance(node.op, ast.Add | ast.BitOr | ast.BitXor) else "-"
        return lambda a, b: in_place(_changed(a), b if a is b else items.converted(role, b))

    def _combined(self, a: Any, b: Any) -> Any:
        if isinstance(self.node.op, ast.Mult):
            a, b = self.computed(a, self.node.left), self.computed(b, self.node.right)
            current.run.require_memory(
                _LEAST_ITEM_BYTES * (len(a) * b if isinstance(a, list) else a * len(b))
            )
        return self.display(PYTHON[type(self.node.op)](a, b))

    def compare(self, index: int, left: Any, right: Any) -> bool:
        op, sides = self.node.ops[index], [self.node.left, *self.node.comparators][index : index + 2]
        templates = [*map(self.template, sides)]
        if not any(map(_holds_container, templates)):
            return super().compare(index, left, right)
        left, right = map(self.computed, (left, right), sides)
        if isinstance(op, ast.In | ast.NotIn):
            sought = _Items(self.fact, templates[1]).sought(left) if is_container(templates[1]) else left
            return (sought in right) == isinstance(op, ast.In)
        if isinstance(op, ast.Is | ast.IsNot):
            return (left is right) == isinstance(op, ast.Is)
        return bool(PYTHON[type(op)](left, right))


class ContainerCall(_OnContainers, CallSite):
    def method(self, owner: Any) -> Callable[..., Any]:
        attribute = self.node.func
        if not is_container(template := self.template(attribute.value)):
            return super().method(owner)
        name, items = attribute.attr, _Items(self.fact, template)
        if name == "total":
            return lambda: reduce(self._adding(items), owner.values(), 0)
        if name not in _READS:
            _changed(owner)
        if name == "update" and isinstance(owner, Counter):
            return partial(self._count, items, owner)
        if name == "__getitem__" and items.subclass:
            return partial(items.look_up, owner)
        return partial(self._with_items, getattr(owner, name), name, items)

    def _adding(self, items: _Items) -> Callable[[Any, Any], Any]:
        self._combining = self._combining or self.binary(ast.Add(), *[items.value or NONE] * 2)
        return self._combining

    def _count(self, items: _Items, counts: Any, given: Any = ()) -> None:
        for key, count in given.items() if isinstance(given, dict) else ((each, 1) for each in given):
            key, count = items.converted("k", key), items.converted("v", count)
            counts[key] = self._adding(items)(counts[key], count) if key in counts else count

    def _new_counter(self, given: Any = None) -> Any:
        self._count(
            _Items(self.fact, self.fact.value), counts := Counter[Any](), () if given is None else given
        )
        return counts

    def _new_defaultdict(self, factory: Any, given: Any = None) -> Any:
        subclass = _Items(self.fact, self.fact.value).subclass
        factory = (
            implied_factory(subclass) if subclass.is_implied else self.function_argument("", factory, [])
        )
        return self._made(defaultdict(factory, () if given is None else given))

    def _with_items(self, function: Any, name: str, items: _Items, /, *values: Any, **named: Any) -> Any:
        roles = "-" if name == "pop" and items.cls is not dict else _ARGUMENTS.get(name, "-")
        given = (items.converted(roles[min(at, len(roles) - 1)], each) for at, each in enumerate(values))
        result = function(*given, **self._with_key(named, items.key))
        return self._made(result) if name in _READS - {"get", "__getitem__"} else result

    def _made(self, result: Any) -> Any:
        is_new = is_container(self.fact.value) and self.fact.value.type.cls in CONTAINERS
        return _Items(self.fact, self.fact.value).new(result) if is_new else result

    def _with_key(self, named: dict[str, Any], item: Value | None) -> dict[str, Any]:
        if named.get("key") is None or item is None:
            return named
        key = self.function_argument("key", named["key"], [item], position=2)
        return named | {"key": lambda item: self.fact.exact(key(item))}

    def bound_to(self, function: Any, templates: list[Value], names: Any = ()) -> Callable[..., Any]:
        cls = typing.get_origin(function) or function
        if cls is Counter or cls is defaultdict:
            return self._new_counter if cls is Counter else self._new_defaultdict
        if isinstance(cls, type) and cls in CONTAINERS:
            return lambda *values, **named: self._made(CLASSES[cls](*values, **named))
        if function in _AS_IN_PYTHON:
            return partial(self._as_in_python, function)
        if function is bool:
            return bool
        if function is tuple and templates and is_container(templates[0]):
            return partial(_as_tuple, templates[0].type)
        if not (templates and is_container(templates[0])):
            return super().bound_to(function, templates, names)
        items = _Items(self.fact, templates[0])
        if function in _ON_HEAPS or function is add_new:
            name = function.__name__
            return lambda owner, *rest: self._with_items(
                partial(function, _changed(owner)), name, items, *rest
            )
        if getattr(function, "__module__", "") == functions.__name__ and function.__name__.startswith(
            "atomic_"
        ):
            return partial(_atomic, function, items)
        return super().bound_to(function, templates, names)

    def _as_in_python(self, function: Any, /, *values: Any, **named: Any) -> Any:
        for key in values[2:]:
            values, named = values[:2], {"key": key}
        return self._made(function(*values, **self._with_key(named, _Items(self.fact, self.fact.value).key)))


def _as_tuple(kind: Any, items: Any) -> tuple[Any, ...]:
    if len(items) != kind.length:
        raise ValueError(OTHER_LENGTH.format(len(items), kind.length))
    return tuple(items)


def _atomic(function: Any, items: _Items, owner: Any, index: Any, *values: Any) -> Any:
    if function is functions.atomic_load:
        return items.look_up(owner, index) if items.cls is dict else owner[index]
    _changed(owner)
    adds = items.cls is dict and function is functions.atomic_add
    if items.cls is dict:
        index = items.converted("k" if adds or items.subclass else "f", index)
    operands = [items.converted("v", each) for each in values]
    cell = [items.look_up(owner, index) if items.subclass else owner.get(index, 0) if adds else owner[index]]
    old = function(cell, 0, *operands)
    if (
        isinstance(items.value, Scalar)
        and (kind := items.value.operand.type).is_integer
        and not kind.is_signed
    ):
        cell[0] %= 1 << kind.bits
    owner[index] = items.converted("v", cell[0])
    return old


def site_class_for(fact: Fact) -> type[Site] | None:
    node = fact.node

    def value_of(each: ast.AST) -> Value:
        return contents_of(fact.table.value_of(each) or NONE)

    match node:
        case ast.Call(function, arguments):
            involved = [getattr(function, "value", function), *arguments[:1]]
            is_involved = is_container(fact.value) or any(is_container(value_of(each)) for each in involved)
            return ContainerCall if is_involved else None
        case ast.Subscript(owner) | ast.Attribute(owner):
            is_involved = is_container(value_of(owner))
        case ast.AugAssign(target):
            is_involved = is_container(value_of(getattr(target, "value", target)))
        case ast.Compare(left, _, others):
            operands = [inner for each in (left, *others) for inner in getattr(each, "elts", [each])]
            is_involved = any(_holds_container(value_of(each)) for each in (left, *others, *operands))
            is_involved &= not (fact.value and is_array(fact.value))
        case (
            ast.BinOp()
            | ast.List()
            | ast.Set()
            | ast.Dict()
            | ast.ListComp()
            | ast.SetComp()
            | ast.DictComp()
        ):
            is_involved = is_container(fact.value)
        case _:
            is_involved = False
    return ContainerSite if is_involved else None
