"""Captured tables. A task holds a list or a dict of Python's, which also knows where its packed form lies."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, Sequence, ValuesView
from typing import Any

from vkasync.debug.python_device import memory
from vkasync.executor.marshal import numbers_in
from vkasync.frontend import table_contents
from vkasync.frontend.captured_tables.packing import packed
from vkasync.frontend.context import Unit
from vkasync.frontend.reads import Reads
from vkasync.frontend.type_system.types import ArrayType, TableType, parts_of
from vkasync.frontend.type_system.values import Array, Opaque, Value, assemble, map_leaves, operands_of
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Const, Type


class _List(list[Any]):
    parts: Sequence[int]


class _Dict(dict[Any, Any]):
    parts: Sequence[int]


def load_tables(unit: Unit, reads: Reads) -> dict[int, memory.Block]:
    """By the offsets of their slots."""
    blocks = {}
    for slot in unit.tables.values():
        data = packed(reads.read(table_contents.contents_of, slot.owner, table_contents.KEY), slot.kind)
        blocks[slot.offset] = block = memory.Block(len(data), memory.Usage())
        block.data[:] = data
    return blocks


def from_parts(kind: TableType, parts: Sequence[int], value_of: Callable[[Value], Any]) -> Any:
    """`value_of` gives the value of a template that has only constants."""
    low, high, count = parts
    size, first = word_count(parts_of(kind.row)), 0 if kind.cls is list else count
    words = memory.Array(ArrayType(Type.U32, 1), low, high, (first + size * count,)).numpy()

    def row(place: int) -> Any:
        start = first + size * place

        def located(leaf: Value) -> Value:
            if not isinstance(leaf, Array | Opaque):
                return leaf
            distance, _, *rest = operands_of(leaf)
            address = (low + 4 * start + int(getattr(distance, "value", 0)), high)
            return assemble(leaf.type, iter([*(Const(Type.U32, each) for each in address), *rest]))

        kinds = parts_of(kind.row)
        numbers = numbers_in(words[start : start + size].tobytes(), kinds)
        return value_of(map_leaves(assemble(kind.row, map(Const, kinds, numbers)), located))

    rows: Iterator[Any] = map(row, range(count) if kind.cls is list else words[:count].tolist())
    if kind.cls not in (list, set, dict, ItemsView):
        rows = (each[kind.cls is ValuesView] for each in rows)
    table = _Dict(rows) if kind.cls is dict else _List(rows)
    table.parts = parts
    return table
