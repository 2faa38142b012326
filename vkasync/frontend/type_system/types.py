"""The types of the language. A scalar's is an `ir.Type`."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np

from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.tile_types import TileType, widest_tile
from vkasync.ir.nodes import Type
from vkasync.lang import structs
from vkasync.lang.scalars import fits
from vkasync.lang.sync import SETS, WITH_ITEMS


@dataclass(frozen=True)
class LiteralType:
    """A number that will take the type of whatever it meets."""

    default: Type  # I32, or what `float` is in the program
    is_whole: bool = False  # a float that is only ever infinite or an integer; see `WholeType`

    def __str__(self) -> str:
        return str(self.default)


@dataclass(frozen=True)
class WholeType:
    """An integer or an infinity, as after `best = math.inf` and `best = min(best, cost)`.

    It is held as a float, and is one beside any other float. Python would keep the integers exact, so arithmetic among
    such values and integers raises where it would round.
    """

    held: Type

    def __str__(self) -> str:
        return str(self.held)


@dataclass(frozen=True)
class TupleType:
    items: tuple[ValueType, ...]
    cls: type | None = None  # a NamedTuple, a frozen dataclass or `Maybe`

    def __str__(self) -> str:
        return _tuple_name(self.items, self.cls)


def _tuple_name(items: tuple[object, ...], cls: type | None) -> str:
    if cls is Maybe:
        return "None" if items[1] == NONE else f"{items[1]} | None"
    return cls.__name__ if cls else f"tuple[{', '.join(map(str, items))}]"


@dataclass(frozen=True)
class Record:
    """A tuple as an array's element. Its items may be small, and lie in memory as those of a C struct do."""

    items: tuple[Element, ...]
    cls: type | None = None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        names = structs.fields_of(self.cls) or [""] * len(self.items)
        return np.dtype(list(zip(names, (item.dtype for item in self.items), strict=True)), align=True)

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
        return _tuple_name(self.items, self.cls)


Element = Type | Record


def scalars_of(element: Element) -> list[Type]:
    if isinstance(element, Type):
        return [element]
    return [scalar for item in element.items for scalar in scalars_of(item)]


@dataclass(frozen=True)
class ArrayType:
    """A reference to elements: two address words, then an i32 for each dimension.

    The first `gaps` axes have strides of their own, and the others are packed in C order. If there are any, the
    reference goes on with the u32 offset of the first element, and an i32 for each of those strides.
    """

    element: Element
    rank: int
    gaps: int = 0

    def __str__(self) -> str:
        return f"Array{self.rank if self.rank > 1 else ''}[{self.element}]"


@dataclass(frozen=True)
class TextType:
    """A reference to the bytes of a `str` or a `bytes`; see `strings`."""

    python: type
    element = Type.U8

    @property
    def fields(self) -> tuple[ValueType, ...]:
        return (ArrayType(Type.U8, 1),)

    def __str__(self) -> str:
        return self.python.__name__


STR, BYTES = TextType(str), TextType(bytes)


@dataclass(frozen=True)
class ColumnType:
    """An array of one dimension whose strings or nulls lie apart from the rest; see `columns`."""

    item: Type | TextType
    is_optional: bool

    @property
    def fields(self) -> tuple[ValueType, ...]:
        nulls = [ArrayType(Type.BOOL, 1)] * self.is_optional
        if isinstance(self.item, Type):
            return (ArrayType(self.item, 1), *nulls)
        return (ArrayType(Type.U32, 1), Type.U32, Type.I32, Type.U32, Type.U32, *nulls)

    @property
    def element_name(self) -> str:
        return f"{self.item}{' | None' * self.is_optional}"

    def __str__(self) -> str:
        return f"Array[{self.element_name}]"


@dataclass(frozen=True)
class TableType:
    """A captured list, set or dict, or a view of such a dict; see `captured_tables`."""

    cls: type
    row: ValueType  # an item, or a dict's key with its value
    fields = (ArrayType(Type.U32, 1),)  # its address, and how many rows it has

    @property
    def key(self) -> ValueType:
        return self.row.items[0] if self.cls is not set and isinstance(self.row, TupleType) else self.row

    def __str__(self) -> str:
        row = (
            ", ".join(map(str, self.row.items))
            if self.cls is dict and isinstance(self.row, TupleType)
            else self.row
        )
        return f"a captured {self.cls.__name__}[{row}]"


#: Their values are made of `fields`, which only their own operations look into.
OpaqueType = TextType | ColumnType | TableType


def text_type(kind: ValueType) -> TextType | None:
    """If it is the type of a string, or of a literal one."""
    if isinstance(kind, Static):
        return STR if isinstance(kind.obj, str) else BYTES if isinstance(kind.obj, bytes) else None
    return kind if isinstance(kind, TextType) else None


def as_parameter(kind: ValueType) -> ValueType:
    """The host gives an `Array[T | None]` as a column. One that a task allocates has a record for each element."""
    match kind:
        case ArrayType(Record((_, Type() as item), cls), 1) if cls is Maybe:
            return ColumnType(item, is_optional=True)
        case TupleType():
            return TupleType(tuple(map(as_parameter, kind.items)), kind.cls)
    return kind


@dataclass(frozen=True)
class EnumType:
    """A member of an enum that is no `int`, held as its position."""

    cls: type[enum.Enum]

    def __str__(self) -> str:
        return self.cls.__name__


@dataclass(frozen=True)
class IntEnumType:
    """A member of an `IntEnum` or an `IntFlag`, held as its i32 value. Beside any other type it is an i32."""

    cls: type[enum.Enum]

    def __str__(self) -> str:
        return self.cls.__name__


@lru_cache(maxsize=256)
def int_enum_type(cls: type[enum.Enum]) -> IntEnumType | None:
    """None if some member is too large."""
    is_small = all(fits(Type.I32, member.value) for member in cls.__members__.values())
    return IntEnumType(cls) if is_small else None


def member_or_number(cls: type[enum.Enum], value: int) -> int:
    """A plain integer can stand where an `IntEnum` is declared, and stays one if no member has its value."""
    try:
        return cast(int, cls(value))
    except ValueError:
        return value


@dataclass(eq=False, slots=True)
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
    def words(self) -> int:
        return 3 if self.is_set else 1

    def merged(self, other: ValueType, floats: Type) -> ValueType | None:
        """The one type for both, where they are not equal yet; see `container_types`."""
        return None

    def standing_for(self, given: ValueType) -> ValueType:
        """As an annotation of the given type; see `container_types.with_subclasses`."""
        return self

    @property
    def usage(self) -> str:
        """The remedy for one that stands where something else is needed."""
        return _USAGE.get(self.cls.__name__, "pick one of its members with an index")

    def __str__(self) -> str:
        return f"{self.cls.__name__}[{self.item}]" if self.cls in WITH_ITEMS else self.cls.__name__


ValueType = (
    Type
    | LiteralType
    | WholeType
    | TupleType
    | ArrayType
    | OpaqueType
    | EnumType
    | IntEnumType
    | ReferenceType
    | TileType
    | Static
)


def parts_of(kind: ValueType) -> list[Type]:
    """The scalars that make up a value of this type."""
    match kind:
        case Type():
            return [kind]
        case LiteralType():
            return [kind.default]
        case WholeType():
            return [kind.held]
        case TupleType():
            return [part for item in kind.items for part in parts_of(item)]
        case ArrayType():
            strides = [Type.U32, *[Type.I32] * kind.gaps] if kind.gaps else []
            return [Type.U32, Type.U32, *[Type.I32] * kind.rank, *strides]
        case TextType() | ColumnType() | TableType():
            return [part for field in kind.fields for part in parts_of(field)]
        case EnumType() | IntEnumType():
            return [Type.I32]
        case TileType():
            return kind.parts
        case ReferenceType():
            return [Type.U32] * kind.words
    return []


def settled(kind: ValueType) -> ValueType:
    """The type with literals at their default types."""
    if isinstance(kind, TupleType):
        return TupleType(tuple(map(settled, kind.items)), kind.cls)
    if isinstance(kind, LiteralType):
        return WholeType(kind.default) if kind.is_whole else kind.default
    return kind


def as_number(kind: ValueType) -> ValueType:
    """The type for which an integer or an infinity is just a float."""
    if isinstance(kind, LiteralType):
        return LiteralType(kind.default)
    return kind.held if isinstance(kind, WholeType) else kind


def is_whole(kind: ValueType) -> bool:
    """Whether all its values are integers or infinite."""
    kind = settled(kind)
    return isinstance(kind, WholeType) or (isinstance(kind, Type) and not kind.is_float)


def optional_of(kind: ValueType) -> TupleType:
    """`kind | None`; see `optionals`."""
    return TupleType((Type.BOOL, without_none(kind)), Maybe)


def without_none(kind: ValueType) -> ValueType:
    return kind.items[1] if isinstance(kind, TupleType) and kind.cls is Maybe else kind


def may_be_none(kind: ValueType) -> bool:
    return kind == NONE or without_none(kind) is not kind


def widest(
    a: ValueType, b: ValueType, *, ints_to_float: bool = True, floats: Type = Type.F32, unsigned: bool = False
) -> ValueType | None:
    """The one type for both, if there is one. Literal integers may become floats in any case.

    `floats` is for a place that holds either: there a literal beside an f32 is not rounded to that.
    With `unsigned`, a signed integer gives way to an unsigned one of its width.
    """
    if a == b:
        return a
    of_parts = partial(widest, ints_to_float=ints_to_float, floats=floats, unsigned=unsigned)
    if may_be_none(a) or may_be_none(b):
        a, b = without_none(a), without_none(b)
        either = b if a == NONE else a if b == NONE else of_parts(a, b)
        return either and optional_of(either)
    if isinstance(a, ReferenceType):
        return a.merged(b, floats)
    if isinstance(a, TableType) and isinstance(b, ReferenceType):
        return b.merged(a, floats)
    if isinstance(a, ArrayType) and isinstance(b, ArrayType):
        return max(a, b, key=lambda kind: kind.gaps) if laid_out_as(a, b) == b else None
    if (text := text_type(a)) and text == text_type(b):
        return text
    if isinstance(a, TileType) and isinstance(b, TileType):
        return widest_tile(a, b)
    if isinstance(a, IntEnumType) or isinstance(b, IntEnumType):
        number = Type.U32 if Type.U32 in (a, b) else Type.I32
        a, b = (number if isinstance(each, IntEnumType) else each for each in (a, b))
        return of_parts(a, b)
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        if len(a.items) != len(b.items) or (a.cls and b.cls and a.cls is not b.cls):
            return None
        pairs = zip(a.items, b.items, strict=True)
        items = [of_parts(x, y) for x, y in pairs]
        known = tuple(item for item in items if item is not None)
        return TupleType(known, a.cls or b.cls) if len(known) == len(items) else None
    if (numbers := (as_number(a), as_number(b))) != (a, b):
        kind = of_parts(*numbers)
        if not (is_whole(a) and is_whole(b)):
            return kind
        if isinstance(kind, LiteralType):
            return LiteralType(kind.default, is_whole=True)
        return WholeType(kind) if isinstance(kind, Type) else None
    if isinstance(a, LiteralType) and isinstance(b, LiteralType):
        return max(a, b, key=lambda kind: (kind.default.is_float, kind.default.bits))
    if isinstance(a, LiteralType):
        a, b = b, a
    if not isinstance(a, Type):
        return None
    if isinstance(b, LiteralType):
        if a.is_float or (a.is_integer and b.default.is_integer):
            return floats if a is Type.F32 else a
        b = b.default
    if not isinstance(b, Type):
        return None
    if a.is_float != b.is_float:
        return (a if a.is_float else b) if ints_to_float else None
    if unsigned and {a, b} in ({Type.I32, Type.U32}, {Type.I64, Type.U64}):
        return a if a in (Type.U32, Type.U64) else b
    return None if a.bits == b.bits else max(a, b, key=lambda kind: kind.bits)


def converts(source: Type, target: Type) -> bool:
    """Whether `source` may stand where `target` is declared."""
    return widest(source, target) is target


def laid_out_as(declared: ValueType, given: ValueType) -> ValueType:
    """The declared type, with the gaps that the given arrays have. An annotation says nothing about those."""
    if without_none(declared) is not declared:
        return optional_of(laid_out_as(without_none(declared), without_none(given)))
    given = without_none(given)
    if isinstance(declared, ArrayType) and isinstance(given, ArrayType):
        return ArrayType(declared.element, declared.rank, min(given.gaps, declared.rank))
    if isinstance(declared, ArrayType | ColumnType) and as_parameter(declared) == as_parameter(given):
        return given
    if isinstance(given, ColumnType) and declared == ColumnType(given.item, is_optional=True):
        return given
    if given == BYTES and declared == ArrayType(Type.U8, 1):  # they stay read-only
        return given
    if isinstance(declared, TupleType) and isinstance(given, TupleType):
        if len(declared.items) == len(given.items):
            return TupleType(tuple(map(laid_out_as, declared.items, given.items)), declared.cls)
    return declared.standing_for(given) if isinstance(declared, ReferenceType) else declared


def without_gaps(kind: ValueType) -> ValueType:
    if isinstance(kind, TupleType):
        return TupleType(tuple(map(without_gaps, kind.items)), kind.cls)
    return ArrayType(kind.element, kind.rank) if isinstance(kind, ArrayType) else kind


def hinted(hint: ValueType, given: ValueType) -> ValueType:
    """The type of a value for which a plain function has this annotation. As in Python, `int` narrows nothing."""
    if isinstance(given, TableType) and getattr(hint, "cls", None) is given.cls:
        return given
    if without_none(hint) is not hint or (without_none(given) is not given and hint != NONE):
        hint, given = without_none(hint), without_none(given)
        return optional_of(hint if given == NONE else hinted(hint, given))
    hint = widest(hint, laid_out := laid_out_as(hint, given)) or laid_out
    if isinstance(hint, TupleType) and isinstance(given, TupleType) and len(hint.items) == len(given.items):
        return hint if hint.cls else TupleType(tuple(map(hinted, hint.items, given.items)))
    return given if (hint, given) == (Type.I32, Type.I64) else hint
