"""Evaluates annotations that are strings, through `reads`."""

from __future__ import annotations

import ast
import builtins
import functools
import typing
from types import FunctionType
from typing import Any

from vkasync.frontend import reads
from vkasync.frontend.reads import MISSING
from vkasync.lang.privilege import is_own_function

#: Where an annotation finds names besides its function's globals, the first place first. A function stands for
#: its closure.
Namespace = tuple[dict[str, Any] | FunctionType, ...]


def namespace_of(
    function: FunctionType, outer: Namespace = (), names: dict[str, Any] | None = None
) -> Namespace:
    """`names` are the local variables of the place where the function was defined.

    vkasync's own annotations need none of those, and a read of one would keep the program out of the cache.
    """
    names = None if is_own_function(function) else names
    return (*([function] if function.__closure__ else ()), *([names] if names else ()), *outer)


def evaluate_text(text: str, function: FunctionType | None, namespace: Namespace) -> object:
    def look_up(name: str) -> object:
        for place in namespace:
            if isinstance(place, dict):
                found = reads.item(place, name)
            else:
                found = reads.variable(place, name) if name in place.__code__.co_freevars else MISSING
            if found is not MISSING:
                return found
        found = reads.variable(function, name) if function else getattr(builtins, name, MISSING)
        if found is MISSING:
            raise NameError(f"name {name!r} is not defined")
        return found

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return look_up(node.id)
            case ast.Attribute():
                found = reads.attribute(owner := value_of(node.value), node.attr)
                return getattr(owner, node.attr) if found is MISSING else found
            case ast.Tuple() if not any(isinstance(each, ast.Starred) for each in node.elts):
                return tuple(map(value_of, node.elts))
            case ast.List():
                return list(map(value_of, node.elts))
            case ast.BinOp(op=ast.BitOr()):
                return value_of(node.left) | value_of(node.right)
            case ast.Subscript() if _is_generic(generic := value_of(node.value)):
                return generic[value_of(node.slice)]
        # This can run any code, so the whole of it is evaluated again to see whether it has changed.
        names = {each.id: None for each in ast.walk(node) if isinstance(each, ast.Name)}
        values = tuple((name, look_up(name)) for name in names)
        return reads.read(result_of, values, ast.unparse(node))

    return value_of(_parsed(text))


def result_of(names: tuple[tuple[str, object], ...], text: str, default: object) -> object:
    return eval(text, dict(names))


def _is_generic(thing: object) -> bool:
    is_alias = typing.get_origin(thing) is not None or type(thing).__module__ == "typing"
    return is_alias or (isinstance(thing, type) and hasattr(thing, "__class_getitem__"))


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body
