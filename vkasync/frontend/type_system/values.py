"""What an expression evaluates to while compiling: a structure over IR operands."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from vkasync.frontend.type_system.terms import Term
from vkasync.frontend.type_system.tile_types import TileType
from vkasync.frontend.type_system.types import (
    ArrayType,
    ColumnType,
    Element,
    EnumType,
    IntEnumType,
    LiteralType,
    OpaqueType,
    ReferenceType,
    Static,
    TableType,
    TextType,
    TupleType,
    ValueType,
    WholeType,
    parts_of,
)
from vkasync.ir.nodes import Buffer, Const, Operand, Span, Type, Var
from vkasync.lang import tile

_INTEGER_LITERAL = LiteralType(Type.I32)


# No value is ever changed. The most common ones are not frozen, which makes them three times as quick to make.
@dataclass(unsafe_hash=True, slots=True)
class Scalar:
    operand: Operand
    # Read from a variable that has held only literals so far. Code built from it is thrown away.
    provisional: bool = False
    # The small unsigned type that NumPy would give it, having come from such elements. A store there wraps it.
    element: Type | None = None
    cls: type[enum.Enum] | None = None  # the `IntEnum` or `IntFlag` that it belongs to
    is_whole: bool = False  # see `WholeType`

    @property
    def type(self) -> Type | LiteralType:
        return LiteralType(self.operand.type) if self.provisional else self.operand.type


@dataclass(unsafe_hash=True, slots=True)
class Literal:
    """An exact number with no type yet, or one of several that the u32 `selector` picks at run time."""

    options: tuple[int | float, ...]
    selector: Operand | None = None
    float_type: Type = Type.F32  # what it is by default, if it is a float
    cls: type[enum.Enum] | None = None  # as for a `Scalar`

    @property
    def type(self) -> LiteralType:
        for option in self.options:
            if isinstance(option, float):
                return LiteralType(self.float_type)
        return _INTEGER_LITERAL


@dataclass(unsafe_hash=True, slots=True)
class Tuple:
    items: tuple[Value, ...]
    cls: type | None = None

    @property
    def type(self) -> TupleType:
        return TupleType(tuple(type_of(item) for item in self.items), self.cls)


@dataclass(frozen=True)
class Site:
    """One `va.local` call in a task, after inlining and unrolling."""

    span: Span
    unrolled: tuple[int, ...]
    element: Element
    size: int

    @property
    def words(self) -> int:
        return (self.size * self.element.bits + 31) // 32


@dataclass(unsafe_hash=True, slots=True)
class Array:
    """With a `buffer`, `low` is an index in it, and `high` is unused.

    A view with gaps has `strides` for its first axes, which may be negative. Its first element is `start` elements
    past the address, and none lies before the address. See `strides` for where an element is.
    """

    element: Element
    low: Operand
    high: Operand
    shape: tuple[Operand, ...]
    buffer: Buffer | None = None
    sites: frozenset[Site] = frozenset()  # the task's own local arrays that this may be a view of
    strides: tuple[Operand, ...] = ()
    start: Operand = Const(Type.U32, 0)  # noqa: RUF009

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.element, len(self.shape), len(self.strides))


@dataclass(frozen=True)
class Member:
    cls: type[enum.Enum]
    position: Operand

    @property
    def type(self) -> EnumType:
        return EnumType(self.cls)


@dataclass(frozen=True)
class Reference:
    type: ReferenceType
    parts: tuple[Operand, ...]

    @property
    def handle(self) -> Operand:
        return self.parts[0]


@dataclass(frozen=True)
class Opaque:
    """A string, a column or a captured table; see `opaque`."""

    type: OpaqueType
    parts: tuple[Operand, ...]


@dataclass(frozen=True)
class Tile:
    type: TileType
    parts: tuple[Operand, ...]  # this lane's
    cls = tile.Tile  # which has its operators and methods


Value = Scalar | Literal | Tuple | Array | Opaque | Tile | Member | Reference | Static
#: `isinstance` takes this several times as fast as a union that it must first make.
NUMBERS = (Scalar, Literal)


def type_of(value: Value) -> ValueType:
    if isinstance(value, Scalar):
        if value.cls:
            return IntEnumType(value.cls)
        held = value.operand.type
        if value.provisional:
            return LiteralType(held, value.is_whole)
        return WholeType(held) if value.is_whole else held
    if not isinstance(value, Literal):
        return value if isinstance(value, Static) else value.type
    if value.cls:
        return IntEnumType(value.cls)
    if (kind := value.type) is _INTEGER_LITERAL:
        return kind
    floats = [each for each in value.options if isinstance(each, float)]
    return LiteralType(value.float_type, all(type(each) is float and math.isinf(each) for each in floats))


def one_of(literals: Sequence[Literal], selector: Operand) -> Literal:
    """`selector` counts through all their options."""
    classes = {each.cls for each in literals}
    return Literal(
        tuple(option for each in literals for option in each.options),
        selector,
        max((each.float_type for each in literals), key=lambda kind: kind.bits),
        classes.pop() if len(classes) == 1 else None,
    )


def literal(number: float) -> Literal:
    return Literal((number,))


def boolean(flag: bool) -> Scalar:
    return Scalar(Const(Type.BOOL, int(flag)))


def known_number(value: Value) -> int | float | None:
    if isinstance(value, Literal) and value.selector is None:
        return value.options[0]
    if isinstance(value, Scalar) and isinstance(value.operand, Const):
        return value.operand.value
    return None


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, Tuple):
        for item in value.items:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: Value, change: Callable[[Value], Value]) -> Value:
    if isinstance(value, Tuple):
        return Tuple(tuple(map_leaves(item, change) for item in value.items), value.cls)
    return change(value)


def map_operands(value: Value, change: Callable[[Operand], Operand]) -> Value:
    match value:
        case Scalar():
            return Scalar(change(value.operand), value.provisional, value.element, value.cls, value.is_whole)
        case Literal() if value.selector is not None:
            return replace(value, selector=change(value.selector))
        case Tuple():
            return Tuple(tuple([map_operands(item, change) for item in value.items]), value.cls)
        case Array():
            low, high, shape = change(value.low), change(value.high), tuple(map(change, value.shape))
            start = change(value.start) if value.strides else value.start
            strides = tuple(map(change, value.strides))
            return Array(value.element, low, high, shape, value.buffer, value.sites, strides, start)
        case Member():
            return Member(value.cls, change(value.position))
        case Reference():
            return Reference(value.type, tuple(map(change, value.parts)))
        case Opaque():
            return Opaque(value.type, tuple(map(change, value.parts)))
        case Tile():
            return Tile(value.type, tuple(map(change, value.parts)))
        case Static(Term() as term):
            return Static(term.with_operands(change))
    return value


def operands_of(value: Value) -> list[Operand]:
    """For a value without literals, these match `parts_of` its type."""
    if isinstance(value, Scalar):
        return [value.operand]
    found: list[Operand] = []

    def note(operand: Operand) -> Operand:
        found.append(operand)
        return operand

    map_operands(value, note)
    return found


def arrays_in(value: Value) -> list[Array]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Array)]


def is_constant(value: Value) -> bool:
    return all(isinstance(operand, Const) for operand in operands_of(value))


def assemble(kind: ValueType, parts: Iterator[Operand]) -> Value:
    match kind:
        case Type():
            return Scalar(next(parts))
        case LiteralType():
            return Scalar(next(parts), provisional=True, is_whole=kind.is_whole)
        case WholeType():
            return Scalar(next(parts), is_whole=True)
        case TupleType():
            return Tuple(tuple(assemble(item, parts) for item in kind.items), kind.cls)
        case ArrayType():
            array = Array(
                kind.element, next(parts), next(parts), tuple(next(parts) for _ in range(kind.rank))
            )
            if kind.gaps:
                return replace(array, start=next(parts), strides=tuple(next(parts) for _ in range(kind.gaps)))
            return array
        case TextType() | ColumnType() | TableType():
            return Opaque(kind, tuple(next(parts) for _ in parts_of(kind)))
        case TileType():
            return Tile(kind, tuple(next(parts) for _ in kind.parts))
        case IntEnumType():
            return Scalar(next(parts), cls=kind.cls)
        case EnumType():
            return Member(kind.cls, next(parts))
        case ReferenceType():
            return Reference(kind, tuple(next(parts) for _ in parts_of(kind)))
    return kind


def variables_for(kind: ValueType, name: str) -> list[Var]:
    return [Var(name, part) for part in parts_of(kind)]
