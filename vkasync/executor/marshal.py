"""Host values to the words of a task's arguments, and the words of a result or a fault back."""

from __future__ import annotations

import itertools
import math
import numbers
import operator
import reprlib
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from vkasync.executor import tables
from vkasync.executor.containers import Contents, Words, row_type
from vkasync.executor.device_column import NO_NULLS, ColumnData
from vkasync.executor.interop import strings
from vkasync.executor.rows import decode_at_once, encode_at_once, is_plain, parts_in
from vkasync.executor.strided_views import packed_strides, view_at
from vkasync.executor.transfers import Transfers
from vkasync.frontend.containers.access import row_words, words_in
from vkasync.frontend.containers.seals import needs_seal, seals_of
from vkasync.frontend.memory.arrays import MAX_RANK
from vkasync.frontend.signatures import signature
from vkasync.frontend.type_system.container_types import ContainerType, containers_in
from vkasync.frontend.type_system.hints import overridden
from vkasync.frontend.type_system.types import (
    BYTES,
    ArrayType,
    ColumnType,
    EnumType,
    IntEnumType,
    ReferenceType,
    TextType,
    TupleType,
    ValueType,
    WholeType,
    member_or_number,
    parts_of,
    without_none,
)
from vkasync.ir.nodes import Type
from vkasync.ir.writes import Use
from vkasync.lang import structs
from vkasync.lang.scalars import from_bytes, limits, normalise, to_bytes
from vkasync.lang.sync import Channel
from vkasync.lang.task import Call
from vkasync.lang.vectors import CLASSES
from vkasync.link.program import Program

_LIMITS = {kind: limits(kind) for kind in Type if kind.is_integer}
_MOST_PACKED_BYTES, _WORDS = 1 << 31, ArrayType(Type.U32, 1)
_MOST_SHOWN_BITS = 256  # Python refuses to print a very long integer
_ARRAY_FORMATS = {rank: struct.Struct(f"<Q{rank}i") for rank in range(1, MAX_RANK + 1)}


#: Gives the array of that address, shape and type. For the handle of a container, it gives what `Reader.read` does.
ArraySource = Callable[..., Any]  # as `Transfers.array_at`, without the heap


def argument_name(call: Call[Any], name: str) -> str:
    return f"the argument `{name}` of {call._task._function.__name__}()"


def _refuse_subclass(name: str, value: object, base: type) -> None:
    if type(value) is not base and (found := overridden(type(value), base)):
        other_way = ", or annotate it with its own class" * bool(structs.fields_of(type(value)))
        raise TypeError(
            f"{name} is a {type(value).__name__}, whose own `{found}` a task would ignore; "
            f"convert it to a {base.__name__}{other_way}"
        )


def checked_number(name: str, value: Any, kind: Type) -> int | float:
    if isinstance(value, int | float):
        _refuse_subclass(name, value, int if isinstance(value, int) else float)
    if isinstance(value, (np.ndarray, np.generic)) and value.ndim == 0 and value.dtype.kind in "biuf":
        value = value if np.ma.is_masked(value) else value.item()
    if (bounds := _LIMITS.get(kind)) is not None:
        if hasattr(value, "__index__") and not isinstance(value, np.ndarray):
            try:
                number = operator.index(value)
            except TypeError:  # such as one of Arrow's nulls
                raise TypeError(f"{name} must be {kind}, not {reprlib.repr(value)}") from None
            if bounds[0] <= number <= bounds[1]:
                return int(number)
            shown = number if number.bit_length() <= _MOST_SHOWN_BITS else f"{number.bit_length()} bits long"
            raise OverflowError(
                f"{name} is {shown}, which does not fit in {kind} ({bounds[0]} to {bounds[1]})"
            )
        if isinstance(value, float):
            raise TypeError(
                f"{name} must be {kind}, not float; convert it with int(), or annotate it as float"
            )
    elif kind is Type.BOOL:
        if isinstance(value, bool):
            return value
    elif isinstance(value, (float, int, numbers.Real)) and not isinstance(value, np.timedelta64):
        rounded = normalise(kind, value if isinstance(value, int) else float(value))
        if math.isinf(rounded) and value not in (math.inf, -math.inf):
            raise OverflowError(f"{name} is too large for {kind}")
        return rounded
    raise TypeError(f"{name} must be {kind}, not {type(value).__name__}")


def _items(name: str, value: Any, kind: TupleType) -> Iterator[tuple[str, Any, ValueType]]:
    if isinstance(value, np.ndarray) and value.ndim > 0 and kind.cls in CLASSES.values():
        value = tuple(value)
    elif isinstance(value, np.void) and (names := value.dtype.names):  # an element of a structured array
        value = (
            tuple(value[field] for field in names)
            if names == (structs.fields_of(kind.cls) or names)
            else value
        )
    elif structs.is_dataclass(kind.cls):
        if type(value) is not kind.cls:
            raise TypeError(f"{name} must be a {kind}, not {reprlib.repr(value)}")
        value = structs.items_of(value)
    other_struct = kind.cls and hasattr(value, "_fields") and not isinstance(value, kind.cls)
    if not isinstance(value, tuple) or len(value) != len(kind.items) or other_struct:
        remedy = "; convert it with tuple()" if isinstance(value, list) else ""
        raise TypeError(f"{name} must be a {kind}, not {reprlib.repr(value)}{remedy}")
    _refuse_subclass(name, value, kind.cls if kind.cls and isinstance(value, kind.cls) else tuple)
    labels = structs.fields_of(kind.cls) or range(len(value))
    for label, item, item_kind in zip(labels, value, kind.items, strict=True):
        yield f"item {label} of {name}", item, item_kind


def _checked_text(name: str, value: Any, kind: TextType) -> bytes:
    if not isinstance(value, kind.python):
        raise TypeError(f"{name} must be {kind}, not {type(value).__name__}")
    _refuse_subclass(name, value, kind.python)
    return strings.encoded(name, value)


def checked_constant(name: str, value: Any, kind: ValueType) -> object:
    """The value of a `va.Const` argument, as plain Python."""
    if (contents := without_none(kind)) is not kind:
        return None if value is None else checked_constant(name, value, contents)
    if isinstance(kind, Type):
        number = checked_number(name, value, kind)
        return float(value) if kind.is_float else number  # the program rounds it, if its `float` has 32 bits
    if isinstance(kind, IntEnumType):
        return checked_number(name, value.value if isinstance(value, kind.cls) else value, Type.I32)
    if isinstance(kind, TupleType):
        return tuple(checked_constant(*item) for item in _items(name, value, kind))
    if isinstance(kind, ContainerType):
        raise TypeError(f"{name} is a {kind}, which cannot be a va.Const; use a tuple")
    if isinstance(kind, TextType):
        data = _checked_text(name, value, kind)
        return data.decode() if kind.python is str else data
    if isinstance(kind, ArrayType | ColumnType):
        raise TypeError(f"{name} is an array, which cannot be a va.Const")
    if not isinstance(value, kind.cls if isinstance(kind, EnumType) else type(None)):
        raise TypeError(f"{name} must be {kind}, not {type(value).__name__}")
    if isinstance(kind, EnumType) and value not in list(kind.cls):
        raise TypeError(f"{name} must be one member of {kind}; to combine flags, derive it from enum.IntFlag")
    return value


def with_columns_read(call: Call[Any]) -> Call[Any]:
    """See `tables`."""
    kinds, given = signature(call._task).parameters, call._arguments
    read = {name: tables.read(argument_name(call, name), given[name], kinds[name]) for name in given}
    return Call(call._task, read)


def encode_arguments(call: Call[Any], program: Program, transfers: Transfers) -> bytes:
    declared, written, data = program.signature, iter(program.written), b""
    for name, kind in declared.parameters.items():
        if name not in declared.constants:
            data += encode(argument_name(call, name), call._arguments[name], kind, written, transfers)
    return data


def encode(name: str, value: Any, kind: ValueType, written: Iterator[int], transfers: Transfers) -> bytes:
    """`written` yields a flag for each part, as `Program.written` has them."""
    if isinstance(kind, Type):
        next(written)
        return to_bytes(kind, checked_number(name, value, kind))
    if (contents := without_none(kind)) is not kind:
        if value is None:
            return b"".join([to_bytes(part, 0) for part, _ in zip(parts_of(kind), written, strict=False)])
        return encode(name, True, Type.BOOL, written, transfers) + encode(
            name, value, contents, written, transfers
        )
    if isinstance(kind, TupleType):
        return b"".join([encode(*item, written, transfers) for item in _items(name, value, kind)])
    if isinstance(kind, ContainerType):
        next(written), next(written)
        _pack(name, value, kind, packed := bytearray(), transfers)
        if len(packed) >= _MOST_PACKED_BYTES:
            raise ValueError(f"{name} takes 2 GiB or more; pass arrays instead")
        return struct.pack("<Q", transfers.place_of(name, np.frombuffer(packed, "<u4"), _WORDS, written=0)[0])
    if isinstance(kind, ReferenceType):
        remedy = "run a task that creates it and calls this one"
        if kind.cls is Channel:
            remedy = f"pass an ex.channel(item, capacity) as an argument of its own, or {remedy}"
        raise TypeError(f"{name} is a {kind}, which {type(value).__name__} cannot stand for; {remedy}")
    flags = [next(written) for _ in parts_of(kind)]
    if isinstance(kind, TextType | ColumnType):
        return _encode_fields(name, value, kind, flags, transfers)
    if isinstance(kind, ArrayType):
        address, shape = transfers.place_of(name, value, kind, written=flags[1])
        return _ARRAY_FORMATS[kind.rank].pack(address, *shape[: kind.rank]) + packed_strides(shape, kind)
    checked: Any = checked_constant(name, value, kind)
    if isinstance(kind, IntEnumType):
        return to_bytes(Type.I32, checked)
    return to_bytes(Type.I32, list(kind.cls).index(value)) if isinstance(kind, EnumType) else b""


def _pack(name: str, value: Any, kind: ContainerType, packed: bytearray, transfers: Transfers) -> int:
    """Appends the container as `frontend.containers.arguments` describes it, and gives its offset."""
    classes: Any = (set, frozenset) if kind.cls is set else kind.python
    if not isinstance(value, classes) or (hasattr(value, "__missing__") and not kind.subclass):
        raise TypeError(
            f"{name} must be a {kind}, not {type(value).__name__}; convert it with {kind.name}(...)"
        )
    if kind.subclass and getattr(value, "default_factory", int) is not (factory := kind.subclass.factory):
        raise TypeError(
            f"{name} is a {kind}, so its factory must be {getattr(factory, '__name__', None)}; "
            "or annotate it as a dict, and convert it with dict(...)"
        )
    _refuse_subclass(name, value, frozenset if isinstance(value, frozenset) else kind.python)
    columns, kinds = (
        [list(value), *([list(value.values())] if kind.cls is dict else [])],
        row_type(kind).items,
    )
    blocks, count, start = [], len(columns[0]), len(packed)
    maxlen = getattr(value, "maxlen", None)
    packed += struct.pack("<2I", count, 0 if maxlen is None else min(maxlen + 1, _LIMITS[Type.I32][1]))
    packed += bytes(size := 4 * count * row_words(kind, row_type(kind)))
    for label, column, own in zip(
        ("key", "value") if kind.cls is dict else ["item"], columns, kinds, strict=True
    ):
        if not count or (data := encode_at_once(column, own)) is None:
            names = (f"{label} {position} of {name}" for position in range(count))
            data = b"".join(
                _encode_item(*each, own, packed, transfers) for each in zip(names, column, strict=True)
            )
        blocks.append(np.frombuffer(data, "<u4").reshape(count, words_in(own)))
    if kind.is_table:
        _refuse_merged_keys(name, columns[0], blocks[0], parts_of(kinds[0]))
    elif needs_seal(row_type(kind)):
        blocks.append(seals_of(blocks[0]))
    packed[start + 8 : start + 8 + size] = np.concatenate(blocks, axis=1).tobytes()
    return start // 4


def _refuse_merged_keys(name: str, keys: list[Any], rows: Words, parts: Sequence[Type]) -> None:
    """Rounding can make two keys equal, and one entry would then vanish."""
    if not any(part.is_float for part in parts):
        return
    columns = list(parts_in(rows, parts))
    order = np.lexsort(columns)
    is_merged = np.all([each[order[1:]] == each[order[:-1]] for each in columns], axis=0)
    if is_merged.any():
        first, second = order[is_merged.argmax() :][:2]
        raise ValueError(
            f"the keys {keys[first]!r} and {keys[second]!r} of {name} are equal once they are rounded; "
            f"annotate those numbers as {'va.f64' if Type.F32 in parts else 'va.i64'}"
        )


def _encode_item(name: str, value: Any, kind: ValueType, packed: bytearray, transfers: Transfers) -> bytes:
    if isinstance(kind, ContainerType):
        return struct.pack("<I", _pack(name, value, kind, packed, transfers))
    if value is not None and isinstance(kind, TupleType) and any(containers_in(kind)):
        if (contents := without_none(kind)) is not kind:
            return to_bytes(Type.BOOL, True) + _encode_item(name, value, contents, packed, transfers)
        return b"".join([_encode_item(*item, packed, transfers) for item in _items(name, value, kind)])
    return encode(name, tables.read(name, value, kind), kind, itertools.repeat(Use.WRITTEN), transfers)


def _encode_fields(
    name: str, value: Any, kind: TextType | ColumnType, flags: list[int], transfers: Transfers
) -> bytes:
    """Tasks cannot write strings, even where a reference to one is kept in memory."""
    if isinstance(kind, TextType):
        address, shape = transfers.place_of_text(_checked_text(name, value, kind))
        return _ARRAY_FORMATS[1].pack(address, *shape)
    values, nulls = tables.column_data(name, value, kind)
    written, (first, *_) = (
        itertools.repeat(0) if isinstance(kind.item, TextType) else iter(flags),
        kind.fields,
    )
    if isinstance(kind.item, TextType):
        data = encode(name, values.words, first, written, transfers) + struct.pack("<4I", *values[1:])
    else:
        data = encode(name, values, first, written, transfers)
    if kind.is_optional and nulls.size:
        return data + encode(name, nulls, kind.fields[-1], written, transfers)
    return data + bytes(_ARRAY_FORMATS[1].size * kind.is_optional)


def numbers_in(data: bytes, kinds: Iterable[Type]) -> Iterator[Any]:
    start = 0
    for kind in kinds:
        end = start + (8 if kind.bits == 64 else 4)
        yield from_bytes(kind, data[start:end])
        start = end


class _Words:
    """An array on the device, of which only the slices that are asked for come to the host."""

    def __init__(self, parts: Iterator[int], array_at: ArraySource, dtype: type) -> None:
        self._address, self._length = next(parts) | next(parts) << 32, next(parts)
        self._array_at, self._dtype = array_at, np.dtype(dtype)

    def __getitem__(self, key: slice) -> Any:
        wanted, size = range(self._length)[key], self._dtype.itemsize
        return self._array_at(self._address + size * wanted.start, (size * len(wanted),), BYTES).view(
            self._dtype
        )


def _decode_column(kind: ColumnType, parts: Iterator[Any], array_at: ArraySource) -> Any:
    """Only a column of strings can be declared as a result."""
    values = strings.Strings(_Words(parts, array_at, np.uint32), *(next(parts) for _ in range(4)))
    return ColumnData(
        values, _Words(parts, array_at, np.bool_)[:] if kind.is_optional else NO_NULLS
    ).to_numpy(kind)


class _Containers:
    """Makes the containers that a `Reader` has found. One that a result holds twice is one object."""

    def __init__(self, found: dict[int, Contents], array_at: ArraySource) -> None:
        self._found, self._array_at, self._made = found, array_at, dict[int, Any]()

    def __call__(
        self, address: int, shape: tuple[int, ...], kind: ArrayType | TextType | ContainerType
    ) -> Any:
        if not isinstance(kind, ContainerType):
            return self._array_at(address, shape, kind)
        if address and address not in self._made:
            rows, maxlen = self._found[address]
            item = row_type(kind) if kind.cls is dict else row_type(kind).items[0]
            if is_plain(item):
                items = decode_at_once(rows, item)
            else:
                items = [decode(item, numbers_in(row.tobytes(), parts_of(item)), self) for row in rows]
            self._made[address] = kind.on_host(items, maxlen)
        return self._made.get(address)


def decode_result(data: bytes, program: Program, array_at: ArraySource) -> Any:
    kind = program.signature.result
    return decode(kind, numbers_in(data, parts_of(kind)), array_at)


def decode(kind: ValueType, parts: Iterator[Any], array_at: ArraySource) -> Any:
    match kind:
        case WholeType():
            return int(held) if math.isfinite(held := next(parts)) else held
        case Type():
            return bool(next(parts)) if kind is Type.BOOL else next(parts)
        case TupleType() if (contents := without_none(kind)) is not kind:
            is_present, *inner = itertools.islice(parts, len(parts_of(kind)))
            return decode(contents, iter(inner), array_at) if is_present else None
        case TupleType():
            items = [decode(item, parts, array_at) for item in kind.items]
            return structs.make(kind.cls, items)
        case ArrayType():
            address = next(parts) | next(parts) << 32
            shape = tuple(next(parts) for _ in range(kind.rank))
            if kind.gaps:
                return view_at(
                    array_at, address, shape, kind, next(parts), [next(parts) for _ in range(kind.gaps)]
                )
            return array_at(address, shape, kind)
        case TextType():
            address = next(parts) | next(parts) << 32
            data = array_at(address, (next(parts),), kind).tobytes()
            return data.decode() if kind.python is str else data
        case ColumnType():
            return _decode_column(kind, parts, array_at)
        case ContainerType():
            handle = next(parts)
            if not isinstance(array_at, _Containers):
                array_at = _Containers(array_at(handle, (), kind), array_at)
            return array_at(handle, (), kind)
        case ReferenceType():
            raise TypeError(f"the task returned a {kind}, which ended with the run")
        case IntEnumType():
            return member_or_number(kind.cls, next(parts))
        case EnumType():
            return list(kind.cls)[next(parts)]
    return None
