"""Host values to the words of a task's arguments, and the words of a result or a fault back."""

from __future__ import annotations

import math
import numbers
import operator
import reprlib
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from vkasync.executor.transfers import Transfers
from vkasync.frontend.arrays import MAX_RANK
from vkasync.frontend.hints import overridden
from vkasync.frontend.types import (
    ArrayType,
    EnumType,
    IntEnumType,
    ReferenceType,
    TupleType,
    ValueType,
    member_or_number,
    parts_of,
)
from vkasync.ir.nodes import Type
from vkasync.lang.scalars import from_bytes, limits, normalise, to_bytes
from vkasync.lang.sync import Channel
from vkasync.lang.task import Call
from vkasync.lang.vectors import VECTORS
from vkasync.link.program import Program

_LIMITS = {kind: limits(kind) for kind in Type if kind.is_integer}
_MOST_SHOWN_BITS = 256  # Python refuses to print a very long integer
_ARRAY_FORMATS = {rank: struct.Struct(f"<Q{rank}i") for rank in range(1, MAX_RANK + 1)}


#: Gives the array of that address, shape and type.
ArraySource = Callable[[int, tuple[int, ...], ArrayType], Any]


def argument_name(call: Call[Any], name: str) -> str:
    return f"the argument `{name}` of {call._task._function.__name__}()"


def _refuse_subclass(name: str, value: object, base: type) -> None:
    if type(value) is not base and (found := overridden(type(value), base)):
        raise TypeError(
            f"{name} is a {type(value).__name__}, whose own `{found}` a task would ignore; "
            f"convert it to a {base.__name__}, or annotate it with its own class"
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
    if isinstance(value, np.ndarray) and value.ndim == 1 and kind.cls in VECTORS.values():
        value = tuple(value)
    elif isinstance(value, np.void) and (names := value.dtype.names):  # an element of a structured array
        value = (
            tuple(value[field] for field in names) if names == getattr(kind.cls, "_fields", names) else value
        )
    other_struct = kind.cls and hasattr(value, "_fields") and not isinstance(value, kind.cls)
    if not isinstance(value, tuple) or len(value) != len(kind.items) or other_struct:
        remedy = "; convert it with tuple()" if isinstance(value, list) else ""
        raise TypeError(f"{name} must be a {kind}, not {reprlib.repr(value)}{remedy}")
    if kind.cls and isinstance(value, kind.cls):
        _refuse_subclass(name, value, kind.cls)
    labels = getattr(kind.cls, "_fields", range(len(value)))
    for label, item, item_kind in zip(labels, value, kind.items, strict=True):
        yield f"item {label} of {name}", item, item_kind


def checked_constant(name: str, value: Any, kind: ValueType) -> object:
    """The value of a `va.Const` argument, as plain Python."""
    if isinstance(kind, Type):
        number = checked_number(name, value, kind)
        return float(value) if kind.is_float else number  # the program rounds it, if its `float` has 32 bits
    if isinstance(kind, IntEnumType):
        return checked_number(name, value.value if isinstance(value, kind.cls) else value, Type.I32)
    if isinstance(kind, TupleType):
        return tuple(checked_constant(*item) for item in _items(name, value, kind))
    if isinstance(kind, ArrayType):
        raise TypeError(f"{name} is an array, which cannot be a va.Const")
    if not isinstance(value, kind.cls if isinstance(kind, EnumType) else type(None)):
        raise TypeError(f"{name} must be {kind}, not {type(value).__name__}")
    if isinstance(kind, EnumType) and value not in list(kind.cls):
        raise TypeError(f"{name} must be one member of {kind}; to combine flags, derive it from enum.IntFlag")
    return value


def encode_arguments(call: Call[Any], program: Program, transfers: Transfers) -> bytes:
    signature, written, data = program.signature, iter(program.written), b""
    for name, kind in signature.parameters.items():
        if name not in signature.constants:
            data += encode(argument_name(call, name), call._arguments[name], kind, written, transfers)
    return data


def encode(name: str, value: Any, kind: ValueType, written: Iterator[int], transfers: Transfers) -> bytes:
    """`written` yields a flag for each part, as `Program.written` has them."""
    if isinstance(kind, Type):
        next(written)
        return to_bytes(kind, checked_number(name, value, kind))
    if isinstance(kind, TupleType):
        return b"".join([encode(*item, written, transfers) for item in _items(name, value, kind)])
    if isinstance(kind, ReferenceType):
        remedy = "run a task that creates it and calls this one"
        if kind.cls is Channel:
            remedy = f"pass an ex.channel(item, capacity) as an argument of its own, or {remedy}"
        raise TypeError(f"{name} is a {kind}, which {type(value).__name__} cannot stand for; {remedy}")
    flags = [next(written) for _ in parts_of(kind)]
    if isinstance(kind, ArrayType):
        address, shape = transfers.place_of(name, value, kind, written=flags[1])
        return _ARRAY_FORMATS[kind.rank].pack(address, *shape[: kind.rank])
    checked: Any = checked_constant(name, value, kind)
    if isinstance(kind, IntEnumType):
        return to_bytes(Type.I32, checked)
    return to_bytes(Type.I32, list(kind.cls).index(value)) if isinstance(kind, EnumType) else b""


def numbers_in(data: bytes, kinds: Iterable[Type]) -> Iterator[Any]:
    start = 0
    for kind in kinds:
        end = start + (8 if kind.bits == 64 else 4)
        yield from_bytes(kind, data[start:end])
        start = end


def decode_result(data: bytes, program: Program, array_at: ArraySource) -> Any:
    kind = program.signature.result
    return decode(kind, numbers_in(data, parts_of(kind)), array_at)


def decode(kind: ValueType, parts: Iterator[Any], array_at: ArraySource) -> Any:
    match kind:
        case Type():
            return bool(next(parts)) if kind is Type.BOOL else next(parts)
        case TupleType():
            items = [decode(item, parts, array_at) for item in kind.items]
            return kind.cls(*items) if kind.cls else tuple(items)
        case ArrayType():
            address = next(parts) | next(parts) << 32
            return array_at(address, tuple(next(parts) for _ in range(kind.rank)), kind)
        case ReferenceType():
            raise TypeError(f"the task returned a {kind}, which ended with the run")
        case IntEnumType():
            return member_or_number(kind.cls, next(parts))
        case EnumType():
            return list(kind.cls)[next(parts)]
    return None
