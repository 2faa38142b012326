"""Containers as arguments and results, which make the same journey as to and from any device."""

from __future__ import annotations

import struct
from collections import defaultdict, deque
from typing import Any

from vkasync.debug.python_device import memory
from vkasync.debug.python_device.containers import CLASSES, implied_factory
from vkasync.debug.python_device.values import from_words, to_words
from vkasync.executor.containers import row_type
from vkasync.frontend.containers.access import row_words, words_in
from vkasync.frontend.containers.arguments import FIRST_ITEM
from vkasync.frontend.type_system.container_types import ContainerType, containers_in
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import TupleType, ValueType
from vkasync.lang import structs
from vkasync.shaders.containers.layout import HEADER_WORDS, Entry, Header
from vkasync.shaders.layout import GRANULE

_FROZEN = {cls: type(cls.__name__, (own,), {}) for cls, own in CLASSES.items()}  # these can have attributes


def argument_from(kind: ValueType, data: bytes | memoryview, packed: memoryview | None = None) -> Any:
    """`packed` starts with the outermost container around the value, if there is one."""
    if isinstance(kind, ContainerType):
        if packed is None:
            low, high = struct.unpack("<2I", data)
            return _unpacked(kind, memory.bytes_at(low, high), 0)
        return _unpacked(kind, packed, int.from_bytes(data, "little"))
    if not (isinstance(kind, TupleType) and any(containers_in(kind))):
        return from_words(kind, bytes(data))
    if kind.cls is Maybe:
        return argument_from(kind.items[1], data[4:], packed) if data[0] else None
    items, start = [], 0
    for item in kind.items:
        items.append(argument_from(item, data[start : (start := start + 4 * words_in(item))], packed))
    return structs.make(kind.cls, items)


def _unpacked(kind: ContainerType, packed: memoryview, start: int) -> Any:
    (count, limit), row = struct.unpack_from("<2I", packed, 4 * start), row_type(kind)
    first, size = 4 * (start + FIRST_ITEM), 4 * row_words(kind, row)
    rows = (
        argument_from(row, packed[first + at * size :][: 4 * words_in(row)], packed) for at in range(count)
    )
    maxlen = [limit - 1] if kind.cls is deque and limit else []
    factory = [implied_factory(kind.subclass)] if kind.python is defaultdict else []
    items = dict(rows) if kind.cls is dict else (item for (item,) in rows)
    container = _FROZEN[kind.python](*factory, items, *maxlen)
    container.is_frozen = True
    return container


class Heap:
    """Lays out the containers of a result as the first segment of a device's heap."""

    def __init__(self) -> None:
        self._data, self._handles = bytearray(4 * GRANULE), dict[int, int]()
        self._arrays: list[tuple[int, int]] = []  # for each container: its handle, and that of its items

    def words_of(self, kind: ValueType, value: Any) -> bytes:
        if value is None or not any(containers_in(kind)):
            return to_words(kind, value)
        if isinstance(kind, ContainerType):
            if id(value) not in self._handles:
                self._handles[id(value)] = self._add_container(kind, value)
            return self._handles[id(value)].to_bytes(4, "little")
        assert isinstance(kind, TupleType)
        items = (True, value) if kind.cls is Maybe and type(value) is not Maybe else value
        return b"".join(map(self.words_of, kind.items, items))

    def _add(self, data: bytes) -> int:
        handle = len(self._data) // (4 * GRANULE)
        self._data += data + bytes(-len(data) % (4 * GRANULE))
        return handle

    def _add_container(self, kind: ContainerType, container: Any) -> int:
        *key, last = row_type(kind).items
        if kind.cls is dict:
            rows = [
                self.words_of(last, value) + self.words_of(key[0], each) for each, value in container.items()
            ]
        else:
            rows = [
                self.words_of(last, item).ljust(4 * max(row_words(kind, last), 1), b"\0")
                for item in container
            ]
        if kind.is_table:
            rows = [self._add(bytes(4 * Entry.VALUE) + row).to_bytes(4, "little") for row in rows]
        header, items, maxlen = [0] * HEADER_WORDS, b"".join(rows), getattr(container, "maxlen", None)
        header[Header.LENGTH], header[Header.ROOM] = len(rows), len(items) // 4
        header[Header.MAXLEN] = 0 if maxlen is None else maxlen + 1
        self._arrays.append((self._add(struct.pack(f"<{HEADER_WORDS}I", *header)), self._add(items)))
        return self._arrays[-1][0]

    def segment(self) -> memory.Block:
        block = memory.Block(len(self._data), memory.Usage())
        block.data[:] = self._data
        for handle, items in self._arrays:
            struct.pack_into(
                "<Q", block.data, 4 * (GRANULE * handle + Header.LOW), block.address + 4 * GRANULE * items
            )
        return block
