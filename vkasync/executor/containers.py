"""The words of containers on their way between the host and the device. `marshal` converts the items.

An argument is packed as `frontend.containers.arguments` describes. A result is read from the heap, as it lies there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Memory
from vkasync.executor.transfers import Transfers
from vkasync.frontend.containers.access import row_words, words_in
from vkasync.frontend.type_system.container_types import ContainerType
from vkasync.frontend.type_system.types import ArrayType, TextType, TupleType, ValueType
from vkasync.lang.errors import DeviceError
from vkasync.shaders.containers.layout import HEADER_WORDS, TREE_BITS, Entry, Header, leaf_bits
from vkasync.shaders.layout import GRANULE, SEGMENT_SHIFT

Words = NDArray[np.uint32]
_PAGE_WORDS = 1 << 14  # that are read from the device at a time
_MOST_SKIPPED = 4  # pages between two that one read fetches
_FEW_WORDS = 1 << 10  # of a container that is read together with others


class Contents(NamedTuple):
    rows: Words  # one for each item
    maxlen: int | None


def row_type(kind: ContainerType) -> TupleType:
    """An item, or a key and its value."""
    return TupleType(tuple(cell.known for cell in kind.cells if cell.known is not None))


def _inner(kind: ValueType, offset: int = 0) -> Iterator[tuple[int, ContainerType]]:
    """The containers that such a value holds directly, each with the offset of its handle."""
    if isinstance(kind, ContainerType):
        yield offset, kind
    for item in kind.items if isinstance(kind, TupleType) else ():
        yield from _inner(item, offset)
        offset += words_in(item)


def copy_out(
    transfers: Transfers,
    heap: Sequence[Memory],
    address: int,
    shape: tuple[int, ...],
    kind: ArrayType | TextType | ContainerType,
    strides: Sequence[int] = (),
) -> Any:
    """`Transfers.array_at`, and for the handle of a container what `Reader.read` gives."""
    if isinstance(kind, ContainerType):
        return Reader(transfers, heap).read(address, kind)
    return transfers.array_at(heap, address, shape, kind, strides)


class Reader:
    """Copies containers from a heap in which no task is changing them."""

    def __init__(self, transfers: Transfers, heap: Sequence[Memory]) -> None:
        self._device, self._heap, self._transfers = transfers._device, heap, transfers
        self._pages: dict[int, Words] = {}

    def read(self, handle: int, kind: ContainerType) -> dict[int, Contents]:
        """By handle, the contents of this container and of all within it."""
        found, pending = dict[int, Contents](), [(handle, kind)]
        while pending:
            handle, kind = pending.pop()
            if handle and handle not in found:  # 0 stands beside the flag of a None
                rows, _ = found[handle] = self._contents(handle, kind)
                for offset, inner in _inner(row_type(kind)):
                    pending += [(each, inner) for each in rows[:, offset].tolist()]
        return found

    def in_groups(
        self, handles: Words, kind: ContainerType
    ) -> Iterator[tuple[list[int], list[int], Contents]]:
        """For some of the handles at a time: those, the count of each one's items, and all their items in order.

        The small ones whose items lie in one block are read together, and every other alone.
        """
        headers = self._gather(handles[:, None], np.arange(HEADER_WORDS)).astype(np.int64).T
        words = 1 if kind.is_table else row_words(kind, row_type(kind))
        has_block, counts = headers[Header.BLOCK] != 0, headers[Header.LENGTH]
        blocks, firsts = (
            np.where(has_block, headers[Header.BLOCK], handles),
            np.where(has_block, 0, HEADER_WORDS),
        )
        addresses = np.array([self._address_of(block) for block in blocks.tolist()], np.int64) + 4 * firsts
        is_simple = (
            (addresses == headers[Header.LOW] | headers[Header.HIGH] << 32)
            & (counts * words <= np.minimum(headers[Header.ROOM], _FEW_WORDS))
            & (headers[Header.SKIPPED] | headers[Header.MAXLEN] == 0)
        )
        for handle in handles[~is_simple].tolist():
            contents = self._contents(handle, kind)
            yield [handle], [len(contents.rows)], contents
        counts = counts[is_simple]
        positions = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        offsets = (np.repeat(firsts[is_simple], counts) + words * positions)[:, None] + np.arange(words)
        rows = self._gather(np.repeat(blocks[is_simple], counts)[:, None], offsets)
        contents = Contents(
            self._entries(rows, kind) if kind.is_table else rows[:, : words_in(row_type(kind))], None
        )
        yield handles[is_simple].tolist(), counts.tolist(), contents

    def _fetch(self, numbers: list[int]) -> None:
        """A read costs as much as several pages do, so those that lie close together come in one."""
        missing = np.array([each for each in numbers if each not in self._pages], np.int64)
        for run in (
            np.split(missing, np.flatnonzero(np.diff(missing) > _MOST_SKIPPED) + 1) if len(missing) else ()
        ):
            segment, first = divmod(int(run[0]) * _PAGE_WORDS, GRANULE << SEGMENT_SHIFT)
            memory, pages = self._heap[segment], np.zeros((run[-1] - run[0] + 1, _PAGE_WORDS), "<u4")
            self._device.read(memory, 4 * first, pages.ravel()[: memory.nbytes // 4 - first].data.cast("B"))
            self._pages.update(enumerate(pages, int(run[0])))

    def _gather(self, handles: Words, offsets: NDArray[np.int64]) -> Words:
        """The words at these offsets in these blocks. The two arrays broadcast."""
        pages, within = np.divmod(handles.astype(np.int64) * GRANULE + offsets, _PAGE_WORDS)
        if not pages.size or pages.min() == pages.max():
            if (number := int(pages.max(initial=0))) not in self._pages:
                self._fetch([number])
            return self._pages[number][within]
        order, found = np.argsort(pages, axis=None, kind="stable"), np.empty(pages.size, "<u4")
        pages, within = pages.ravel()[order], within.ravel()[order]
        starts = np.flatnonzero(np.diff(pages, prepend=-1)).tolist()
        self._fetch(numbers := pages[starts].tolist())
        for number, start, end in zip(numbers, starts, [*starts[1:], len(pages)], strict=True):
            found[order[start:end]] = self._pages[number][within[start:end]]
        return found.reshape(np.broadcast_shapes(handles.shape, offsets.shape))

    def _contents(self, handle: int, kind: ContainerType) -> Contents:
        header = self._gather(np.array(handle, "<u4"), np.arange(HEADER_WORDS)).tolist()
        words = words_in(row_type(kind))
        if not kind.is_table:
            rows = self._items(handle, header, max(row_words(kind, row_type(kind)), 1))
            maxlen = header[Header.MAXLEN] - 1 if header[Header.MAXLEN] else None
            return Contents(rows[header[Header.SKIPPED] :, :words], maxlen)
        entries = self._items(handle, header, 1)
        return Contents(self._entries(entries[entries[:, 0] != 0], kind), None)

    def _entries(self, handles: Words, kind: ContainerType) -> Words:
        words = words_in(row_type(kind))
        value_words = words - words_in(row_type(kind).items[0])
        offsets = Entry.VALUE + np.roll(np.arange(words), -value_words)  # in an entry, the key comes second
        return self._gather(handles, offsets)

    def _items(self, handle: int, header: list[int], words: int) -> Words:
        count, address = header[Header.LENGTH], header[Header.LOW] | header[Header.HIGH] << 32
        rows, in_array = np.empty((count, words), "<u4"), min(count, header[Header.ROOM] // words)
        if address == self._address_of(handle) + 4 * HEADER_WORDS:
            offsets = HEADER_WORDS + np.arange(in_array * words).reshape(-1, words)
            rows[:in_array] = self._gather(np.array(handle, "<u4"), offsets)
        elif in_array:
            if (region := self._transfers.region_at(address, 4 * in_array * words, self._heap)) is None:
                raise DeviceError("the task's result lies outside its memory; run it with checks=True")
            self._device.read(region.memory, region.offset, rows[:in_array].data.cast("B"))
        if in_array < count:
            bits = leaf_bits(words)
            leaves = self._leaves(header[Header.TREE], np.arange(in_array >> bits, (count - 1 >> bits) + 1))
            in_leaves = self._gather(leaves[:, None], np.arange(words << bits)).reshape(-1, words)
            rows[in_array:] = in_leaves[in_array % (1 << bits) :][: count - in_array]
        return rows

    def _leaves(self, tree: int, numbers: NDArray[np.int64]) -> Words:
        digits = -(-np.frexp(numbers | 1)[1].astype(np.int64) // TREE_BITS)
        nodes = self._gather(np.array(tree, "<u4"), digits)
        for digit in reversed(range(digits.max())):
            is_deeper = digits > digit
            slots = (numbers[is_deeper] >> TREE_BITS * digit) % (1 << TREE_BITS)
            nodes[is_deeper] = self._gather(nodes[is_deeper], slots)
        return nodes

    def _address_of(self, handle: int) -> int:
        segment, granule = divmod(handle, 1 << SEGMENT_SHIFT)
        return self._heap[segment].address + 4 * GRANULE * granule
