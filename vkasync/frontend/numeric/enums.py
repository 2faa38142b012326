"""Finding an enum's member by its value, and what those of an `IntFlag` have beyond an integer's."""

from __future__ import annotations

import enum
from dataclasses import replace

from vkasync.frontend.captures import capture_attribute, require_checked
from vkasync.frontend.coerce import coerce, operand
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.type_system.hints import check_int_enum
from vkasync.frontend.type_system.types import int_enum_type
from vkasync.frontend.type_system.values import Literal, Member, Scalar, Value
from vkasync.ir.nodes import Const, Op, Operand, Type
from vkasync.lang.scalars import fits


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


def construct(cx: Context, cls: type[enum.Enum], value: Value) -> Value:
    """`Colour(value)`."""
    if getattr(capture_attribute(cx, cls, "_missing_"), "__module__", "enum") != "enum":
        cx.refuse(f"a task cannot call {cls.__name__}, which defines `_missing_`", "test the value yourself")
    if issubclass(cls, int) and (kind := int_enum_type(cls)):
        require_checked(cx, check_int_enum, cls)
        member = coerce(cx, value, kind, f"the value of a {kind}")
        if not issubclass(cls, enum.Flag):
            _position_of(cx, cls, operand(cx, member))
        return member
    if issubclass(cls, enum.Flag) or not all(
        type(each.value) is int and fits(Type.I32, each.value) for each in cls
    ):
        cx.refuse(
            f"a task cannot call {cls.__name__}: that needs an IntFlag, or an Enum whose values are ints",
            f"search its members, as in next(m for m in {cls.__name__} if m.value == x)",
        )
    number = operand(cx, coerce(cx, value, Type.I32, f"the value of a {cls.__name__}"))
    return Member(cls, cx.op(Op.MAX, _position_of(cx, cls, number), 0))


def _position_of(cx: Context, cls: type[enum.Enum], number: Operand) -> Operand:
    position: Operand = Const(Type.I32, -1)
    for at, member in enumerate(cls):
        position = cx.select(cx.op(Op.EQ, number, member.value), Const(Type.I32, at), position)
    check(cx, cx.op(Op.NE, position, -1), ValueError, f"{{}} is not a valid {cls.__name__}", number)
    return position
