"""How the rest of the front end reaches the operations of strings, columns and containers."""

from __future__ import annotations

from typing import Any

from vkasync.frontend.context import Context, Table
from vkasync.frontend.type_system.container_types import ContainerType
from vkasync.frontend.type_system.types import OpaqueType, text_type
from vkasync.frontend.type_system.values import Opaque, Value, assemble, type_of

#: By the class of the type and the name of the operation: (cx, value, *arguments).
OPERATIONS = Table()


def opaque_type(value: Value) -> OpaqueType | ContainerType | None:
    """A literal string counts as one of its type."""
    kind = type_of(value)
    return kind if isinstance(kind, OpaqueType | ContainerType) else text_type(kind)


def apply(cx: Context, name: str, value: Value, *arguments: Any) -> Any:
    return OPERATIONS[type(opaque_type(value)), name](cx, value, *arguments)


def converted(cx: Context, value: Value, kind: OpaqueType) -> Value | None:
    """A literal as a string of run time, or an array as a column with no nulls. None if it is neither."""
    found: Value | None = OPERATIONS[type(kind), "from"](cx, value, kind)
    return found


def fields_of(value: Opaque) -> list[Any]:
    parts = iter(value.parts)
    return [assemble(kind, parts) for kind in value.type.fields]
