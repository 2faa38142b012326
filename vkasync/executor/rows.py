"""Many numbers, or tuples of numbers, to rows of words and back, all at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.frontend.type_system.types import TupleType, ValueType, parts_of
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Type
from vkasync.lang import structs

Column = Sequence[Any] | NDArray[Any]


def encode_at_once(column: Column, kind: ValueType) -> bytes | None:
    """None unless the values are numbers that plainly fit. The slow way then finds the one to blame."""
    if not isinstance(kind, Type):
        return None
    if isinstance(column, range) and max(abs(column.start), abs(column.stop), abs(column.step)) < 1 << 62:
        column = np.arange(column.start, column.stop, column.step)
    elif not isinstance(column, np.ndarray):
        types = set(map(type, column))
        if len(types) > 1 or not issubclass(types.pop(), int | float | np.number | np.bool_):
            return None
        if (column := np.array(column)).dtype.kind == "f" and kind.is_integer:
            return None
    if column.ndim != 1 or column.dtype.kind not in (
        "b" if kind is Type.BOOL else "fiu" if kind.is_float else "iu"
    ):
        return None
    with np.errstate(over="ignore"):
        values = column.astype("<u4" if kind is Type.BOOL else kind.dtype)
    if kind.is_integer:
        bounds = np.iinfo(values.dtype)
        fits = bounds.min <= int(column.min()) and int(column.max()) <= bounds.max
    else:
        fits = np.array_equal(np.isinf(values), np.isinf(column))
    return values.tobytes() if fits and kind.loaded is kind else None


def decode_at_once(rows: NDArray[np.uint32], kind: ValueType) -> list[Any]:
    """For a type that `is_plain`."""
    return _column(kind, (each.tolist() for each in parts_in(rows, parts_of(kind))), len(rows))


def is_plain(kind: ValueType) -> bool:
    """Whether it is made of numbers alone."""
    return (
        all(map(is_plain, kind.items))
        if isinstance(kind, TupleType)
        else isinstance(kind, Type) or not parts_of(kind)
    )


def parts_in(rows: NDArray[np.uint32], kinds: Sequence[Type]) -> Iterator[NDArray[Any]]:
    """For each part, its numbers in all the rows."""
    start = 0
    for kind in kinds:
        end = start + word_count([kind])
        words, start = np.ascontiguousarray(rows[:, start:end]), end
        yield (words != 0 if kind is Type.BOOL else words.view(kind.loaded.value)).reshape(-1)


def _column(kind: ValueType, parts: Iterator[list[Any]], count: int) -> list[Any]:
    if isinstance(kind, TupleType):
        items = [_column(item, parts, count) for item in kind.items]
        rows = zip(*items, strict=True) if items else [()] * count
        return [structs.make(kind.cls, row) for row in rows] if kind.cls else list(rows)
    return next(parts) if isinstance(kind, Type) else [None] * count
