"""The type of a captured table, and its bytes.

An array is its elements. A list is its rows, each the words of an item. A dict's or a set's rows are sorted by their
keys, and follow one word for each, which gives the rows in Python's order. A string or a table within a row lies
further on, and the low word of its address is its distance in bytes from the start of that row.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from vkasync.frontend.overflow import would_round
from vkasync.frontend.table_contents import TABLES, Contents
from vkasync.frontend.type_system.hints import overridden, scalar_type
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import (
    BYTES,
    NONE,
    STR,
    ArrayType,
    Element,
    EnumType,
    TableType,
    TextType,
    TupleType,
    ValueType,
    WholeType,
    as_number,
    int_enum_type,
    may_be_none,
    optional_of,
    parts_of,
    widest,
    without_none,
)
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Type
from vkasync.lang import structs
from vkasync.lang.scalars import fits, normalise, to_bytes

_ALIGNMENT = 16
_MOST_BYTES = (1 << 31) - 1
_MOST_RANK = 4
_READING = ("__getitem__", "__iter__", "__len__", "__contains__", "get", "index", "keys", "values", "items")
_NO_ITEMS = TupleType((), type(None))  # the type of an empty table's rows, which gives way to any other


class BadTable(Exception):
    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.remedy = remedy


class TableSlot(NamedTuple):
    """The word of the program's constants that says how far from their start the table lies."""

    owner: object
    kind: ArrayType | TableType
    offset: int
    is_read: bool = True  # some code uses more than its shape


def type_of_table(table: Contents, floats: Type) -> ArrayType | TableType:
    kind = _with_rows(_type_of(table, floats))
    assert isinstance(kind, ArrayType | TableType)
    return kind


def _with_rows(kind: ValueType) -> ValueType:
    if kind == _NO_ITEMS:
        return Type.I32
    if isinstance(kind, TupleType):
        return TupleType(tuple(map(_with_rows, kind.items)), kind.cls)
    return TableType(kind.cls, _with_rows(kind.row)) if isinstance(kind, TableType) else kind


def shape_of(table: Contents) -> tuple[int, ...]:
    if issubclass(table.cls, np.ndarray):
        return table.items[1]  # type: ignore[no-any-return]
    return (len(table.items) // (2 if issubclass(table.cls, dict) else 1),)


def _element_of(dtype: np.dtype[Any]) -> Element:
    if dtype.names:
        raise BadTable("its elements are structures")
    if (scalar := scalar_type(dtype.type)) is None:
        raise BadTable(f"its elements are {dtype}")
    return scalar


def _type_of(value: Any, floats: Type) -> ValueType:
    if isinstance(value, Contents):
        return _type_of_compound(value, floats)
    if isinstance(value, enum.Enum):
        return (int_enum_type(type(value)) or Type.I64) if isinstance(value, int) else EnumType(type(value))
    if type(value) in (int, np.int64):
        if (
            kind := next((each for each in (Type.I32, Type.I64, Type.U64) if fits(each, value)), None)
        ) is None:
            raise BadTable("it has an integer of over 64 bits")
        return kind
    if type(value) in (float, np.float64):
        return WholeType(floats) if math.isinf(value) else floats
    if scalar := scalar_type(type(value)):
        return scalar.loaded
    if value is None or isinstance(value, str | bytes):
        return NONE if value is None else STR if isinstance(value, str) else BYTES
    raise BadTable(f"it holds a {type(value).__name__}")


def _type_of_compound(value: Contents, floats: Type) -> ValueType:
    cls, items = value.cls, value.items
    if issubclass(cls, TABLES) and (name := _own_method(cls)):
        raise BadTable(
            f"a {cls.__name__} has a `{name}` of its own", "capture a plain list, dict or set of its items"
        )
    if issubclass(cls, np.ndarray):
        if issubclass(cls, np.ma.MaskedArray) or not 1 <= len(items[1]) <= _MOST_RANK:
            raise BadTable(f"it is masked, or does not have one to {_MOST_RANK} dimensions")
        return ArrayType(_element_of(items[0]), len(items[1]))
    if issubclass(cls, tuple) or structs.is_dataclass(cls):
        return TupleType(
            tuple(_type_of(each, floats) for each in items), cls if structs.fields_of(cls) else None
        )
    if hasattr(cls, "__missing__"):
        raise BadTable(
            f"a {cls.__name__} makes up the keys that it lacks", "capture dict(...) of it, and use .get"
        )
    if issubclass(cls, dict):
        half = len(items) // 2
        return TableType(dict, TupleType((_of_keys(items[:half], floats), _common(items[half:], floats))))
    return (
        TableType(list, _common(items, floats))
        if issubclass(cls, list)
        else TableType(set, _of_keys(items, floats))
    )


def _own_method(cls: type) -> str | None:
    """One that a subclass has written in Python, and that a task would overlook."""
    reading = next((name for name in _READING if isinstance(getattr(cls, name, None), FunctionType)), None)
    base = next(each for each in TABLES if issubclass(cls, each))
    return reading or (None if base is np.ndarray else overridden(cls, base))


def _of_keys(keys: Sequence[Any], floats: Type) -> ValueType:
    def can_order(key: Any) -> bool:
        if isinstance(key, Contents):
            return not issubclass(key.cls, frozenset) and all(map(can_order, key.items))
        return key is not None and key == key

    if not all(map(can_order, keys)):
        raise BadTable(
            "it has a key that is None, NaN or a set", "pass it as an argument, or use another key"
        )
    return _common(keys, floats)


def _common(items: Sequence[Any], floats: Type) -> ValueType:
    if set(map(type, items)) == {int}:
        items = (min(items), max(items))
    kinds = dict.fromkeys(_type_of(each, floats) for each in items)
    is_signed = any(isinstance(each, int) and each < 0 for each in items)
    if Type.U64 in kinds and set(kinds) <= {Type.I32, Type.I64, Type.U64} and not is_signed:
        return Type.U64
    return functools.reduce(_either, [_NO_ITEMS, *kinds])


def _either(a: ValueType, b: ValueType) -> ValueType:
    if _NO_ITEMS in (a, b) or a == b:
        return b if a == _NO_ITEMS else a
    if may_be_none(a) or may_be_none(b):
        a, b = (_NO_ITEMS if each == NONE else without_none(each) for each in (a, b))
        return optional_of(_either(a, b))
    if isinstance(a, TableType) and isinstance(b, TableType) and a.cls is b.cls:
        return TableType(a.cls, _either(a.row, b.row))
    if (
        isinstance(a, TupleType)
        and isinstance(b, TupleType)
        and (len(a.items), a.cls) == (len(b.items), b.cls)
    ):
        return TupleType(tuple(map(_either, a.items, b.items)), a.cls)
    if isinstance(a, TupleType) or (kind := widest(a, b)) is None or {a, b} == {Type.I32, Type.U64}:
        raise BadTable(f"it holds both {_with_rows(a)} and {_with_rows(b)}")
    return kind


def layout_of(table: Contents) -> tuple[object, ...]:
    """All that a program can depend on, for the cache."""

    def described(kind: object) -> Iterator[object]:
        yield from (repr(kind) if isinstance(kind, Type) else type(kind).__name__, getattr(kind, "cls", None))
        if isinstance(kind, TupleType | TableType):
            for inner in kind.items if isinstance(kind, TupleType) else [kind.row]:
                yield tuple(described(inner))
        else:
            yield str(kind)

    # A `float` and a `np.float32` differ only where the program's `float` has 64 bits.
    kind = type_of_table(table, Type.F64)
    mixed = [(str(row), index, bits) for (row, index), bits in integers_among_floats(table, kind).items()]
    return shape_of(table), tuple(described(kind)), *mixed


def integers_among_floats(table: Contents, kind: ValueType) -> dict[tuple[ValueType, int], int]:
    """How many bits the largest has, by the type of a row and the index of a part; see `mixing`."""
    found: dict[tuple[ValueType, int], int] = {}

    def search(values: Sequence[Any], kind: ValueType, row: ValueType, index: int) -> None:
        if without_none(kind) is not kind:
            search([each for each in values if each is not None], without_none(kind), row, index + 1)
        elif isinstance(kind, TableType):
            rows = [each for value in values for each in _rows_of(value)]
            search(rows, kind.row, kind.row, 0)
        elif isinstance(kind, TupleType):
            for at, item in enumerate(kind.items):
                search([getattr(each, "items", each)[at] for each in values], item, row, index)
                index += len(parts_of(item))
        elif as_number(kind) in (Type.F32, Type.F64):
            if sizes := [int(each).bit_length() for each in values if isinstance(each, int | np.integer)]:
                found[row, index] = max(*sizes, found.get((row, index), 0))

    search([table], kind, kind, 0)
    return found


def _rows_of(table: Contents) -> Sequence[Any]:
    items, (count,) = table.items, shape_of(table)
    return list(zip(items[:count], items[count:], strict=True)) if issubclass(table.cls, dict) else items


def packed(table: Contents, kind: ArrayType | TableType) -> bytes:
    if isinstance(kind, ArrayType):
        return np.frombuffer(table.items[2], table.items[0]).astype(kind.element.dtype).tobytes()
    rows, order = _rows_of(table), list[int]()
    if kind.cls is not list:
        keys = [_sort_key(key, kind.key) for key in table.items[: len(rows)]]
        places = sorted(range(len(rows)), key=keys.__getitem__)
        for before, after in itertools.pairwise(places):
            if keys[before] == keys[after]:
                raise ValueError(
                    f"a captured table has two keys that both round to {keys[before]!r}; "
                    "use va.f64 anywhere in the task, which gives every float 64 bits"
                )
        rows, order = [rows[place] for place in places], np.argsort(places).tolist()
    data = bytearray(np.array(order, "<u4").tobytes())
    if isinstance(kind.row, Type) and kind.row is not Type.BOOL:
        with np.errstate(over="ignore"):
            return bytes(data) + np.array(rows, kind.row.dtype).tobytes()
    end = len(data) + 4 * word_count(parts_of(kind.row)) * len(rows)
    further = bytearray()
    for row in rows:
        numbers = list(_numbers_of(row, kind.row, further, end, len(data)))
        data += b"".join(map(to_bytes, parts_of(kind.row), numbers))
    return bytes(data + further)


def _sort_key(key: Any, kind: ValueType) -> Any:
    """It orders keys as `operations` compares them."""
    if isinstance(kind, TupleType) and kind.cls is not Maybe:
        return tuple(map(_sort_key, key.items, kind.items))
    if isinstance(kind, EnumType):
        return list(kind.cls).index(key)
    held = as_number(kind)
    return normalise(held, key) if isinstance(held, Type) and held.is_float else key


def _numbers_of(value: Any, kind: ValueType, further: bytearray, end: int, row: int) -> Iterable[Any]:
    """The item's parts. What it refers to is added to `further`, which will lie at `end`."""
    if without_none(kind) is not kind:
        inner = () if value is None else _numbers_of(value, without_none(kind), further, end, row)
        yield from [0] * len(parts_of(kind)) if value is None else (True, *inner)
    elif isinstance(kind, TupleType):
        for pair in zip(getattr(value, "items", value), kind.items, strict=True):
            yield from _numbers_of(*pair, further, end, row)
    elif isinstance(kind, TextType | TableType | ArrayType):
        data = (
            packed(value, kind)
            if not isinstance(kind, TextType)
            else value.encode()
            if kind == STR
            else value
        )
        further += bytes(-(end + len(further)) % 8)
        yield from (
            end + len(further) - row,
            0,
            *((len(data),) if isinstance(kind, TextType) else shape_of(value)),
        )
        further += data
    elif isinstance(kind, WholeType) and normalise(kind.held, value) != value:
        raise OverflowError(f"a captured table has {value} beside infinity: {would_round(kind.held)}")
    elif kind != NONE:
        yield (
            list(kind.cls).index(value) if isinstance(kind, EnumType) else normalise(parts_of(kind)[0], value)
        )


def with_tables(constants: bytes, before: int, tables: Iterable[tuple[TableSlot, Contents]]) -> bytes:
    """The constants, which lie `before` bytes into their memory, with the tables after them."""
    data = bytearray(constants)
    for slot, table in tables:
        data += bytes(-(before + len(data)) % _ALIGNMENT)
        data[slot.offset : slot.offset + 4] = to_bytes(Type.U32, len(data))
        data += packed(table, slot.kind)
        if len(data) > _MOST_BYTES:
            raise ValueError(
                "the tables that one program captures must be under 2 GiB; pass them as arguments"
            )
    return bytes(data + bytes(-len(data) % 4))
