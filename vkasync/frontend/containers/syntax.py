"""Displays such as `[a, b]`, comprehensions, `del`, and the functions that make containers or heaps."""

from __future__ import annotations

import ast
import functools
import heapq
import types
import typing
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from vkasync.frontend.coerce import coerce, misuse, snapshot
from vkasync.frontend.containers import lists, methods
from vkasync.frontend.containers.access import kind_of, learn, require_holds
from vkasync.frontend.containers.creation import finish, new_draft, new_empty, new_type
from vkasync.frontend.containers.lengths import length_of, note_resize, with_length
from vkasync.frontend.context import CALLABLES, EXPRESSIONS, FUNCTIONS, STATEMENTS, Context
from vkasync.frontend.library.containers import deques, dicts, heaps, sequences, sets
from vkasync.frontend.syntax import generator_expressions
from vkasync.frontend.tuples import annotated_type
from vkasync.frontend.type_system.container_types import CONTAINERS, is_container, with_subclasses
from vkasync.frontend.type_system.values import Reference, Tuple, Value, is_constant, type_of

_COMPREHENSIONS: dict[type, type] = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}
_MOST_UNROLLED = 1  # keys of a display, since the code that adds one is long
#: Of a display's items, since a driver takes very long over many values that outlast many stores.
_MOST_HELD = 64


def _filled(cx: Context, given: Iterable[Value], count: int) -> Reference:
    """The draft of a list of so many items, which may be evaluated as they are taken."""
    kind, later, items, held = new_type(cx, list), iter(given), list[Value](), 0
    while held < _MOST_HELD and (item := next(later, None)) is not None:
        items.append(item)
        held += not is_constant(item)
    for item in items:
        learn(cx, kind.cells[0], item)
    draft = new_draft(cx, kind)
    if items:
        lists.fill(cx, draft, items, count, later)
    return draft


def _list_of(cx: Context, nodes: Sequence[ast.expr]) -> Value:
    plain = next((at for at, node in enumerate(nodes) if isinstance(node, ast.Starred)), len(nodes))
    draft = _filled(cx, (snapshot(cx, cx.evaluate(node)) for node in nodes[:plain]), plain)
    for node in nodes[plain:]:
        if isinstance(node, ast.Starred):
            cx.call(sequences.List.extend, draft, cx.evaluate(node.value))
        else:
            cx.call(sequences.List.append, draft, cx.evaluate(node))
    return with_length(finish(cx, draft), plain if plain == len(nodes) else None)


@EXPRESSIONS.on(ast.List)
def _list(cx: Context, node: ast.List) -> Value:
    return _list_of(cx, node.elts) if node.elts else new_empty(cx, new_type(cx, list))


def _add_all(cx: Context, table: Reference, items: Iterable[Value], count: int) -> None:
    """A dict's items are pairs."""

    def learnt(item: Value) -> Value:
        parts = item.items if isinstance(item, Tuple) and table.type.cls is dict else [item]
        for position, part in enumerate(parts):
            require_holds(cx, kind := kind_of(table), position, learn(cx, kind.cells[position], part), part)
        return item

    items = map(learnt, items)
    source = Tuple(tuple(items)) if count <= _MOST_UNROLLED else finish(cx, _filled(cx, items, count))
    cx.call(dicts.Dict.update if table.type.cls is dict else sets.Set.update, table, source)


@EXPRESSIONS.on(ast.Set)
def _set(cx: Context, node: ast.Set) -> Value:
    if len(node.elts) > _MOST_HELD or any(isinstance(each, ast.Starred) for each in node.elts):
        return cx.call(set, _list_of(cx, node.elts))
    items = [snapshot(cx, cx.evaluate(each)) for each in node.elts]
    _add_all(cx, draft := new_draft(cx, new_type(cx, set)), items, len(items))
    return finish(cx, draft)


@EXPRESSIONS.on(ast.Dict)
def _dict(cx: Context, node: ast.Dict) -> Value:
    draft, pairs = new_draft(cx, new_type(cx, dict)), list[tuple[ast.expr, ast.expr]]()

    def evaluated() -> Iterator[Value]:
        return (Tuple(tuple(snapshot(cx, cx.evaluate(each)) for each in pair)) for pair in pairs)

    for key, value in zip(node.keys, node.values, strict=True):
        if key is not None:
            pairs.append((key, value))
            continue
        with cx.at(value):
            _add_all(cx, draft, evaluated(), len(pairs))
            if not (is_container(other := cx.evaluate(value)) and other.type.cls is dict):
                cx.refuse(*misuse(other, "a dict"))
            cx.call(dicts.Dict.update, draft, other)
        pairs.clear()
    _add_all(cx, draft, evaluated(), len(pairs))
    return finish(cx, draft)


@EXPRESSIONS.on(*_COMPREHENSIONS)
def _comprehension(cx: Context, node: generator_expressions.Comprehension) -> Value:
    return cx.call(_COMPREHENSIONS[type(node)], generator_expressions.generator(cx, node))


@STATEMENTS.on(ast.Delete)
def _delete(cx: Context, node: ast.Delete) -> None:
    for target in node.targets:
        with cx.at(target):
            if not isinstance(target, ast.Subscript):
                cx.refuse(
                    "`del` works only on an item of a container",
                    "leave it out: a variable costs nothing after its last use",
                )
            if not is_container(container := cx.evaluate(target.value)):
                cx.refuse(
                    misuse(container, "a list, a deque or a dict")[0], "an array or a tuple keeps its length"
                )
            methods.item(cx, "del", container, cx.evaluate(target.slice))


def _construct(
    cls: type, function: Callable[..., Any], cx: Context, /, *values: Value, **keywords: Value
) -> Value:
    if not (values or keywords):
        return new_empty(cx, new_type(cx, cls))
    if cls is dict and keywords:
        cx.refuse("dict() takes no keywords in a task", "write {key: value}")
    return _from_all(function, cx, *values, **keywords)


def _from_all(function: Callable[..., Any], cx: Context, /, *values: Value, **keywords: Value) -> Value:
    """The function makes a container from all the items of its first argument."""
    return with_length(
        cx.call(function, *values, keywords=keywords), length_of(values[0]) if values else None
    )


_CONSTRUCTORS: dict[type, Callable[..., Any]] = {
    list: sequences.to_list,
    deque: deques.to_deque,
    set: sets.to_set,
    dict: dicts.to_dict,
}
for _cls, _function in _CONSTRUCTORS.items():
    FUNCTIONS[_cls] = functools.partial(_construct, _cls, _function)


@CALLABLES.on(types.GenericAlias)
def _construct_typed(cx: Context, alias: Any, values: list[Value], keywords: dict[str, Value]) -> Value:
    if (cls := typing.get_origin(alias)) not in CONTAINERS:
        cx.refuse(f"a task cannot call {alias}", "use it only as an annotation")
    made = cx.call(cls, *values, keywords=keywords)
    return coerce(cx, made, with_subclasses(annotated_type(cx, alias), type_of(made)), "this container")


def _call_library(function: Callable[..., Any], cx: Context, /, *values: Value, **keywords: Value) -> Value:
    return cx.call(function, *values, keywords=keywords)


def _on_heap(function: Callable[..., Any], cx: Context, heap: Value, /, *values: Value) -> Value:
    if not (is_container(heap) and heap.type.cls is list):
        cx.refuse(misuse(heap, "a list")[0], "heapq works on a list; make one with [] or list(...)")
    if function in (heaps.heappush, heaps.heappop):
        note_resize(heap)
    return cx.call(function, heap, *values)


FUNCTIONS[sorted] = functools.partial(_from_all, sequences.to_sorted)
FUNCTIONS[dict.fromkeys] = functools.partial(_call_library, dicts.from_keys)
for _name in ("nsmallest", "nlargest"):
    FUNCTIONS[getattr(heapq, _name)] = functools.partial(_call_library, getattr(heaps, _name))
for _name in ("heappush", "heappop", "heapify", "heapreplace", "heappushpop"):
    FUNCTIONS[getattr(heapq, _name)] = functools.partial(_on_heap, getattr(heaps, _name))
