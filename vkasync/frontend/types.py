"""The types of the language. A scalar's is an `ir.Type`."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vkasync.ir.nodes import Type
from vkasync.lang.sync import SETS, WITH_ITEMS


@dataclass(frozen=True)
class LiteralType:
    """A number that will take the type of whatever it meets."""

    default: Type  # I32 or F32

    def __str__(self) -> str:
        return str(self.default)


@dataclass(frozen=True)
class TupleType:
    items: tuple[ValueType, ...]
    cls: type | None = None  # the NamedTuple class

    def __str__(self) -> str:
        return self.cls.__name__ if self.cls else f"tuple[{', '.join(map(str, self.items))}]"


@dataclass(frozen=True)
class Record:
    """A tuple as an array's element. Its items may be small, and lie in memory as those of a C struct do."""

    items: tuple[Element, ...]
    cls: type | None = None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        names = getattr(self.cls, "_fields", [""] * len(self.items))
        return np.dtype(list(zip(names, map(dtype_of, self.items), strict=True)), align=True)

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def offsets(self) -> list[int]:
        """Of the items, in bytes."""
        return [field[1] for field in (self.dtype.fields or {}).values()]

    @property
    def loaded(self) -> TupleType:
        return TupleType(tuple(item.loaded for item in self.items), self.cls)

    def __str__(self) -> str:
        return self.cls.__name__ if self.cls else f"tuple[{', '.join(map(str, self.items))}]"


Element = Type | Record
_DTYPES: dict[Type, np.dtype[Any]] = {kind: np.dtype(kind.value) for kind in Type}


def dtype_of(element: Element) -> np.dtype[Any]:
    return _DTYPES[element] if isinstance(element, Type) else element.dtype


def scalars_of(element: Element) -> list[Type]:
    if isinstance(element, Type):
        return [element]
    return [scalar for item in element.items for scalar in scalars_of(item)]


@dataclass(frozen=True)
class ArrayType:
    """A reference to elements in C order with no gaps: two address words, then an i32 for each dimension."""

    element: Element
    rank: int

    def __str__(self) -> str:
        return f"Array{self.rank if self.rank > 1 else ''}[{self.element}]"


@dataclass(frozen=True)
class EnumType:
    """A member of an enum that is no `int`, held as its position."""

    cls: type[enum.Enum]

    def __str__(self) -> str:
        return self.cls.__name__


@dataclass(frozen=True, eq=False)
class Static:
    """A Python object known while compiling. It takes no room, and is its own type."""

    obj: object

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static):
            return False
        return self.obj is other.obj or (isinstance(self.obj, str) and self.obj == other.obj)

    def __hash__(self) -> int:
        return hash(self.obj) if isinstance(self.obj, str) else id(self.obj)

    def __str__(self) -> str:
        if self.obj is None:
            return "None"
        name = getattr(self.obj, "__name__", None)
        return f"`{name}`" if name else getattr(self.obj, "described", f"a {type(self.obj).__name__}")


NONE = Static(None)
_USAGE = {
    "Channel": "write `await channel.recv()`, `await channel.send(item)` or `async for item in channel`",
    "Lock": "write `async with lock`, or test lock.locked()",
    "Semaphore": "write `async with semaphore`, or test semaphore.locked()",
    "Event": "write `await event.wait()`, or test event.is_set()",
    "Barrier": "write `await barrier.wait()`",
    "Handle": "write `await handle` for its result, or test handle.done()",
    "TaskGroup": "call group.spawn(...); the block that made the group waits for its tasks",
}


@dataclass(frozen=True)
class ReferenceType:
    """One of the classes in `lang.sync`: a handle, and for a set also its length and its members' spacing."""

    cls: type
    item: ValueType = NONE

    @property
    def is_set(self) -> bool:
        return self.cls in SETS

    @property
    def usage(self) -> str:
        """The remedy for one that stands where something else is needed."""
        return _USAGE.get(self.cls.__name__, "pick one of its members with an index")

    def __str__(self) -> str:
        return f"{self.cls.__name__}[{self.item}]" if self.cls in WITH_ITEMS else self.cls.__name__


ValueType = Type | LiteralType | TupleType | ArrayType | EnumType | ReferenceType | Static


def parts_of(kind: ValueType) -> list[Type]:
    """The scalars that make up a value of this type."""
    match kind:
        case Type():
            return [kind]
        case LiteralType():
            return [kind.default]
        case TupleType():
            return [part for item in kind.items for part in parts_of(item)]
        case ArrayType():
            return [Type.U32, Type.U32, *[Type.I32] * kind.rank]
        case EnumType():
            return [Type.I32]
        case ReferenceType():
            return [Type.U32] * (3 if kind.is_set else 1)
    return []


def settled(kind: ValueType) -> ValueType:
    """The type with literals at their default types."""
    if isinstance(kind, TupleType):
        return TupleType(tuple(map(settled, kind.items)), kind.cls)
    return kind.default if isinstance(kind, LiteralType) else kind


def widest(a: ValueType, b: ValueType, *, ints_to_float: bool = True) -> ValueType | None:
    """The one type for both, if there is one. Literal integers may become floats in any case."""
    if a == b:
        return a
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        if len(a.items) != len(b.items) or (a.cls and b.cls and a.cls is not b.cls):
            return None
        items = [widest(x, y, ints_to_float=ints_to_float) for x, y in zip(a.items, b.items, strict=True)]
        known = tuple(item for item in items if item is not None)
        return TupleType(known, a.cls or b.cls) if len(known) == len(items) else None
    if isinstance(a, LiteralType) and isinstance(b, LiteralType):
        return LiteralType(Type.F32)
    if isinstance(a, LiteralType):
        a, b = b, a
    if not isinstance(a, Type):
        return None
    if isinstance(b, LiteralType):
        if a.is_float or (a.is_integer and b.default.is_integer):
            return a
        b = b.default
    if not isinstance(b, Type):
        return None
    if a.is_float != b.is_float:
        return (a if a.is_float else b) if ints_to_float else None
    return None if a.bits == b.bits else max(a, b, key=lambda kind: kind.bits)


def converts(source: Type, target: Type) -> bool:
    """Whether `source` may stand where `target` is declared."""
    return widest(source, target) is target
