"""Strings and columns as a task holds them. A string is Python's own, so that a debugger and `print` show it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from vkasync.debug.python_device import memory
from vkasync.executor.device_column import NO_NULLS
from vkasync.executor.interop.strings import Strings, spans_of
from vkasync.frontend.type_system.types import ArrayType, ColumnType, TextType
from vkasync.ir.nodes import Type

#: The blocks that hold literals. There are only as many as the programs' sources have.
LITERALS: list[memory.Block] = []


class _Str(str):
    data: memory.Array  # where its bytes lie


class _Bytes(bytes):
    data: memory.Array


@functools.cache
def literal(data: bytes) -> memory.Array:
    LITERALS.append(block := memory.Block(len(data), memory.Usage()))
    block.data[:] = data
    return memory.Array(ArrayType(Type.U8, 1), 0, block.number, (len(data),))


def _text(kind: TextType, low: int, high: int, size: int) -> str | bytes:
    data = memory.Array(ArrayType(Type.U8, 1), low, high, (size,))
    text = _Str(data.numpy().tobytes(), "utf-8") if kind.python is str else _Bytes(data.numpy().tobytes())
    text.data = data
    return text


def _decoded(low: int, high: int, size: int) -> str:
    return str(memory.bytes_at(low, high)[:size], "utf-8") if size else ""


def length(low: int, high: int, size: int, *_: int) -> list[int]:
    return [len(_decoded(low, high, size))]


def offset_of(low: int, high: int, size: int, length: int, wanted: int, *_: int) -> list[int]:
    return [wanted if length == size else len(_decoded(low, high, size)[:wanted].encode())]


class Column:
    def __init__(self, kind: ColumnType, parts: Sequence[int]) -> None:
        self.kind, self.parts = kind, parts
        self._values = _array(kind.fields[0], parts[:3])
        self._nulls = _array(kind.fields[-1], parts[-3:]) if kind.is_optional else None

    def __len__(self) -> int:
        return self.parts[4 if isinstance(self.kind.item, TextType) else 2]

    def __getitem__(self, index: int) -> Any:
        row = range(len(self))[index]
        if self._nulls and self._nulls[row]:
            return None
        if not isinstance(item := self.kind.item, TextType):
            return self._values[row]
        low, high, _, first, _, *layout = self.parts[:7]
        start, end = np.ravel(
            spans_of(Strings(self._values.numpy(), first + row, 1, *layout), NO_NULLS)
        ).tolist()
        return _text(item, low + start, high, end - start)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"{self.kind}({list(self)})"


def _array(kind: Any, parts: Sequence[int]) -> memory.Array:
    return memory.Array(kind, parts[0], parts[1], (parts[2],))


def from_parts(kind: TextType | ColumnType, parts: Sequence[int]) -> Any:
    return _text(kind, *parts) if isinstance(kind, TextType) else Column(kind, parts)


def to_parts(value: Any) -> Sequence[int]:
    if isinstance(value, Column):
        return value.parts
    if isinstance(value, memory.Array):  # it stands for a column that has no nulls
        return [*value.parts(0), 0, 0, 0]
    if isinstance(value, _Str | _Bytes):
        return value.data.parts(0)
    return literal(value.encode() if isinstance(value, str) else value).parts(0)
