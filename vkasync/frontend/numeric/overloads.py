"""Operators that a NamedTuple, a dataclass, an Enum or a tile defines for itself."""

from __future__ import annotations

import ast
import typing
from types import FunctionType

from vkasync.frontend.captures import capture_attribute
from vkasync.frontend.context import Context
from vkasync.frontend.type_system.values import Literal, Member, Scalar, Tile, Tuple, Value
from vkasync.lang import structs

ARITHMETIC: dict[type[ast.operator], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
#: Each operator's method, and the one that Python tries on the right operand.
_METHODS: dict[object, tuple[str, ...]] = {
    **{kind: (name, f"r{name}") for kind, name in ARITHMETIC.items()},
    ast.Eq: ("eq", "eq"),
    ast.NotEq: ("ne", "ne"),
    ast.Lt: ("lt", "gt"),
    ast.LtE: ("le", "ge"),
    ast.Gt: ("gt", "lt"),
    ast.GtE: ("ge", "le"),
    ast.USub: ("neg",),
    ast.UAdd: ("pos",),
    ast.Invert: ("invert",),
    abs: ("abs",),
}


def method_for(cx: Context, kind: object, value: Value, side: int = 0) -> FunctionType | None:
    if isinstance(value, Tuple) and kind in _METHODS:
        cx.unit.records.note_use(value.cls, len(value.items), f"__{_METHODS[kind][side]}__", cx.span)
    if (
        not isinstance(value, Tuple | Member | Scalar | Literal | Tile)
        or value.cls is None
        or kind not in _METHODS
    ):
        return None
    found = capture_attribute(cx, value.cls, f"__{_METHODS[kind][side]}__")
    is_written = (
        isinstance(found, FunctionType) and found.__module__ != "enum" and not structs.is_generated(found)
    )
    return typing.cast(FunctionType, found) if is_written else None


def binary(cx: Context, kind: type[ast.AST], left: Value, right: Value) -> Value | None:
    """What the operands' own method gives, if they have one."""
    mine, theirs = getattr(left, "cls", None), getattr(right, "cls", None)
    if mine and theirs and theirs is not mine and issubclass(theirs, mine):
        # Python asks a subclass first: for a comparison always, and else if it has a method of its own.
        method = method_for(cx, kind, right, side=1)
        if method and (issubclass(kind, ast.cmpop) or method is not method_for(cx, kind, left, side=1)):
            return cx.call(method, right, left)
    if method := method_for(cx, kind, left):
        return cx.call(method, left, right)
    if (
        isinstance(left, Tuple)
        and issubclass(kind, ast.cmpop)
        and issubclass(mine or object, tuple)
        and isinstance(right, Tuple)
    ):
        return None  # the tuple's comparison answers before the right operand is asked
    if method := method_for(cx, kind, right, side=1):
        return cx.call(method, right, left)
    return None
