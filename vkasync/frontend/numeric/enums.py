"""What the members of an `IntEnum` or an `IntFlag` have beyond an integer's."""

from __future__ import annotations

import enum
import functools
from dataclasses import replace

from vkasync.frontend.coerce import coerce, operand
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.type_system.types import IntEnumType
from vkasync.frontend.type_system.values import Literal, Scalar, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type


def flag_class(*values: Value) -> type[enum.Flag] | None:
    """That of the first which is an `IntFlag`."""
    classes = (value.cls for value in values if isinstance(value, Scalar | Literal))
    return next((cls for cls in classes if cls and issubclass(cls, enum.Flag)), None)


def all_flags(cls: type[enum.Flag]) -> int:
    return int((~cls(0)).value)


def as_flags(value: Value, cls: type[enum.Flag]) -> Value:
    """Beside an integer of another type, they stay that integer."""
    is_int = isinstance(value, Literal) or (isinstance(value, Scalar) and value.type is Type.I32)
    return replace(value, cls=cls) if is_int and isinstance(value, Scalar | Literal) else value


def construct(cx: Context, kind: IntEnumType, value: Value) -> Value:
    """`Colour(value)`."""
    member = coerce(cx, value, kind, f"the value of a {kind}")
    if not issubclass(kind.cls, enum.Flag):
        number = operand(cx, member)
        none: Operand = ir.FALSE
        matches = (cx.op(Op.EQ, number, each.value) for each in kind.cls)
        is_member = functools.reduce(functools.partial(cx.op, Op.OR), matches, none)
        check(cx, is_member, ValueError, f"{{}} is not a valid {kind}", number)
    return member
