"""Host values to the words of a task's arguments, and the words of a result or a fault back."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

import numpy as np

from vkasync.compiler.builder import word_count
from vkasync.compiler.fold import fits, from_bytes, limits, normalise, to_bytes
from vkasync.compiler.frontend.types import ArrayType, EnumType, TupleType, ValueType, parts_of
from vkasync.compiler.ir import Type
from vkasync.executor.transfers import Transfers


def checked_number(name: str, value: Any, kind: Type) -> int | float:
    if kind is Type.BOOL and isinstance(value, bool | np.bool_):
        return bool(value)
    if kind.is_integer and isinstance(value, SupportsIndex | np.bool_) and not getattr(value, "ndim", 0):
        number = int(value) if isinstance(value, np.bool_) else operator.index(value)
        if not fits(kind, number):
            low, high = limits(kind)
            raise OverflowError(f"{name} is {number}, which does not fit in {kind} ({low} to {high})")
        return int(number)
    if kind.is_float and isinstance(value, numbers.Real | np.bool_):
        rounded = normalise(kind, int(value) if isinstance(value, numbers.Integral) else float(value))
        if math.isinf(rounded) and value not in (math.inf, -math.inf):
            raise OverflowError(f"{name} is too large for {kind}")
        return rounded
    raise TypeError(f"{name} must be {kind}, not {type(value).__name__}")


def _items(name: str, value: Any, kind: TupleType) -> Iterator[tuple[str, Any, ValueType]]:
    other_struct = kind.cls and hasattr(value, "_fields") and not isinstance(value, kind.cls)
    if not isinstance(value, tuple) or len(value) != len(kind.items) or other_struct:
        raise TypeError(f"{name} must be a {kind}, not {value!r}")
    labels = getattr(kind.cls, "_fields", range(len(value)))
    for label, item, item_kind in zip(labels, value, kind.items, strict=True):
        yield f"item {label} of {name}", item, item_kind


def checked_constant(name: str, value: Any, kind: ValueType) -> object:
    """The value of a `va.Const` argument, as plain Python."""
    if isinstance(kind, Type):
        return checked_number(name, value, kind)
    if isinstance(kind, TupleType):
        return tuple(checked_constant(*item) for item in _items(name, value, kind))
    if not isinstance(value, kind.cls if isinstance(kind, EnumType) else type(None)):
        raise TypeError(f"{name} must be a constant {kind}, not {type(value).__name__}")
    return value


def encode(name: str, value: Any, kind: ValueType, written: Iterator[bool], transfers: Transfers) -> bytes:
    """`written` yields a flag for each part, as `Program.written` has them."""
    if isinstance(kind, TupleType):
        return b"".join(encode(*item, written, transfers) for item in _items(name, value, kind))
    flags = [next(written) for _ in parts_of(kind)]
    if isinstance(kind, Type):
        return to_bytes(kind, checked_number(name, value, kind))
    if isinstance(kind, ArrayType):
        address = transfers.address_of(name, value, kind, written=flags[1])
        return to_bytes(Type.U64, address) + b"".join(to_bytes(Type.I32, length) for length in value.shape)
    checked_constant(name, value, kind)
    return to_bytes(Type.I32, list(kind.cls).index(value)) if isinstance(kind, EnumType) else b""


def numbers_in(data: bytes, kinds: Iterable[Type]) -> Iterator[Any]:
    start = 0
    for kind in kinds:
        end = start + 4 * word_count([kind])
        yield from_bytes(kind, data[start:end])
        start = end


def decode(kind: ValueType, parts: Iterator[Any], transfers: Transfers) -> Any:
    match kind:
        case Type():
            return bool(next(parts)) if kind is Type.BOOL else next(parts)
        case TupleType():
            items = [decode(item, parts, transfers) for item in kind.items]
            return kind.cls(*items) if kind.cls else tuple(items)
        case ArrayType():
            address = next(parts) | next(parts) << 32
            return transfers.array_at(address, tuple(next(parts) for _ in range(kind.rank)), kind)
        case EnumType():
            return list(kind.cls)[next(parts)]
    return None
