"""Making a `Counter` or a `defaultdict`, and the value of a key that one lacks."""

from __future__ import annotations

import ast
import typing
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

from vkasync.frontend import advice
from vkasync.frontend.coerce import misuse
from vkasync.frontend.containers.access import as_user, kind_of, learn
from vkasync.frontend.containers.creation import finish, new_draft, new_type
from vkasync.frontend.context import FUNCTIONS, Context, Unreachable, pushed
from vkasync.frontend.library.containers import storage
from vkasync.frontend.library.containers.dicts import Counts, Dict
from vkasync.frontend.syntax.functions import IN_FACTORY, Closure
from vkasync.frontend.type_system.container_types import COUNTS, Subclass
from vkasync.frontend.type_system.hints import scalar_type
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Reference, Value

_SETDEFAULT = "use a dict, and d.setdefault(key, value)"


@FUNCTIONS.on(Counter)
def _counter(cx: Context, items: Value = NONE, /, **keywords: Value) -> Value:
    return _filled(cx, COUNTS, items, keywords)


@FUNCTIONS.on(defaultdict)
def _defaultdict(cx: Context, factory: Value = NONE, items: Value = NONE, /, **keywords: Value) -> Value:
    if not isinstance(factory, Static) or factory == NONE:
        cx.refuse(misuse(factory, "a function or a class")[0], "give one, such as int, list or `lambda: 1`")
    function = factory.obj
    identity = int if scalar_type(function) else typing.get_origin(function) or function
    if isinstance(function, Closure):
        if (function.parent.function, function.node) in cx.inlining:
            cx.refuse("this defaultdict's factory makes another like it", advice.NESTED_DICTS)
        # The type goes to other tasks and translations, where those variables do not exist.
        for name in (each.id for each in ast.walk(function.node) if isinstance(each, ast.Name)):
            if function.parent.owner_of(name):
                cx.refuse(f"a defaultdict's factory cannot name the variable `{name}`", _SETDEFAULT)
        identity = function.parent.function, function.node.lineno, function.node.col_offset
    return _filled(cx, Subclass(defaultdict, identity, function), items, keywords)


def _filled(cx: Context, subclass: Subclass, items: Value, keywords: dict[str, Value]) -> Value:
    if keywords:
        cx.refuse(f"{subclass.cls.__name__}() takes no keywords in a task", "give it {key: value}")
    draft = new_draft(cx, kind := replace(new_type(cx, dict), subclass=subclass))
    # The factory is called only for its type. A container that it makes needs a place other than this one's.
    with cx.into([]), cx.located(replace(cx.span, caller=cx.span)), suppress(Unreachable):
        learn(cx, kind.cells[1], _default_of(cx, draft))
    if items != NONE:
        cx.call((Counts if subclass.cls is Counter else Dict).update, draft, items)
    return finish(cx, draft)


@FUNCTIONS.on(storage.default_of)
def _default_of(cx: Context, table: Reference) -> Value:
    subclass = kind_of(table).subclass
    if subclass is None or subclass.factory is None:
        cx.refuse(f"the annotation {table.type} implies no factory", "write d.setdefault(key, value)")
    with as_user(cx), pushed(cx.inlining, IN_FACTORY):
        return cx.call(subclass.factory)
