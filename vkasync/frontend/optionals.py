"""Values of the type `T | None`.

Invariants:
- Such a value is a `Tuple` of the class `Maybe`: a flag, and contents that are all zeros unless the flag is set.
- Whatever needs the contents takes them through `present`, which raises as Python does if there are none.
- One whose contents have the type None stands for a variable that has held only None so far, and is never present.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeGuard

from vkasync.frontend.context import Context
from vkasync.frontend.type_system.maybe import Maybe, require_present
from vkasync.frontend.type_system.types import NONE, Static, ValueType, parts_of
from vkasync.frontend.type_system.values import (
    Literal,
    Scalar,
    Tuple,
    Value,
    assemble,
    leaves,
    map_leaves,
    map_operands,
    operands_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type, Var

#: The built-in functions for which None is an argument like any other.
TAKES_NONE: set[object] = {print, isinstance, hash}


def is_optional(value: Value) -> TypeGuard[Tuple]:
    return isinstance(value, Tuple) and value.cls is Maybe


def optional(is_present: Operand, value: Value) -> Tuple:
    return Tuple((Scalar(is_present), value), Maybe)


def absent(contents: ValueType) -> Tuple:
    return optional(ir.FALSE, assemble(contents, map(ir.zero, parts_of(contents))))


def is_present(value: Value) -> Operand:
    """For any value."""
    if contents_of(value) == NONE:
        return ir.FALSE
    return operands_of(value)[0] if is_optional(value) else ir.TRUE


def contents_of(value: Value) -> Value:
    """For any value, where it is known not to be None."""
    return value.items[1] if is_optional(value) else value


def present(cx: Context, value: Value, error: type[Exception] = TypeError) -> Value:
    """The contents of a value that may be None, after a check. Any other value stays as it is."""
    if not is_optional(value):
        return value
    cx.call(require_present, Scalar(is_present(value)), Static(error))
    return value.items[1]


def holds_if(cx: Context, flag: Operand, contents: Sequence[Value], test: Callable[[], Operand]) -> Operand:
    """`flag and test()`. A test of anything but numbers may read memory, so it runs only if the flag is set."""
    if flag == ir.FALSE:
        return flag
    if all(isinstance(leaf, Scalar | Literal) for each in contents for leaf in leaves(each)):
        return cx.op(Op.AND, flag, test())
    cx.assign(result := Var("", Type.BOOL), ir.FALSE)
    with cx.when(flag):
        cx.assign(result, test())
    return result


def all_optional(values: Sequence[Value]) -> list[Value]:
    """The values as pairs of one shape, so that a choice between them is one between tuples."""

    def zero(leaf: Value) -> Value:
        if isinstance(leaf, Literal):
            return replace(leaf, options=(0.0 if leaf.type.default.is_float else 0,), selector=None)
        return map_operands(leaf, lambda part: ir.zero(part.type))

    every = [contents_of(value) for value in values]
    blank = map_leaves(next((each for each in every if each != NONE), NONE), zero)
    pairs = zip(values, every, strict=True)
    return [optional(is_present(value), blank if contents == NONE else contents) for value, contents in pairs]
