"""How a column of strings lies on a device. `frontend.library.text.locate` reads it there.

It is one array of words with three parts, which keep Arrow's forms so that uploading is little more than a copy:
1. An *entry* for each string. Either that is one word, the offset of its first byte, and a last entry ends the last
   string. Or it is one of Arrow's *views* of four words: the length, and then the bytes if there are at most
   `INLINE_BYTES`, or else their offset in the last word. Offsets count from the start of the array.
2. If the column is dictionary-encoded, a *code* of 1, 2 or 4 bytes for each row, which is the number of its entry.
3. The strings' bytes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.executor.interop.chunks import Chunks, blocks_of
from vkasync.frontend.library.text import INLINE_BYTES, VIEW_WORDS

_MOST_BYTES = (1 << 32) - 4
Bytes = NDArray[np.uint8]


class Strings(NamedTuple):
    """The fields of a `ColumnType` of text."""

    words: Any  # an array of u32, on the host or on a device
    first: int  # the first row's entry; with codes, where its code is, counted in codes
    length: int
    code_bytes: int  # 0 if there are no codes
    entry_words: int


class Run(NamedTuple):
    """Some consecutive strings."""

    #: Offsets into the one buffer, with the last string's end; or a row of words for each view.
    entries: NDArray[Any]
    buffers: Sequence[Bytes]

    @property
    def length(self) -> int:
        return len(self.entries) - (self.entries.ndim == 1)


def packed(
    name: str, runs: Sequence[Run], coded: Sequence[tuple[NDArray[Any], int]] | None = None
) -> Strings:
    """For a dictionary-encoded column, `coded` has each chunk's indices and the number of the run that they index."""
    has_views = any(run.entries.ndim == 2 for run in runs)
    firsts = [0, *itertools.accumulate(run.length for run in runs)]
    code = np.min_scalar_type(firsts[-1])
    rows = firsts[-1] if coded is None else sum(len(indices) for indices, _ in coded)
    code_bytes = 0 if coded is None else code.itemsize
    codes_start = 4 * (VIEW_WORDS * firsts[-1] if has_views else firsts[-1] + 1)
    end = codes_start + rows * code_bytes
    places: dict[object, tuple[int, Bytes]] = {}  # slices of one column of views share its buffers
    starts: list[list[int]] = []
    for run in runs:
        starts.append([])
        for buffer in run.buffers if has_views else [run.buffers[0][run.entries[0] : run.entries[-1]]]:
            key = (buffer.ctypes.data, len(buffer)) if has_views else len(places)
            if key not in places:
                places[key], end = (end, buffer), end + len(buffer)
            starts[-1].append(places[key][0])
    if end > _MOST_BYTES:
        raise OverflowError(f"{name} takes {end:,} bytes, and a column of strings can have 4 GiB; split it")

    def pieces() -> Iterator[NDArray[Any]]:
        for run, own in zip(runs, starts, strict=True):
            if has_views:
                yield from _moved_views(run.entries, own)
            else:
                yield from _moved(run.entries[:-1], own[0] - int(run.entries[0]), np.dtype(np.uint32))
        if not has_views:
            yield np.array([end], np.uint32)
        for indices, number in coded or ():
            yield from _moved(indices, firsts[number], code)
        yield from (buffer for _, buffer in places.values())
        yield np.zeros(-end % 4, np.uint8)

    words = Chunks(np.dtype(np.uint32), -(-end // 4), pieces)
    return Strings(
        words, code_bytes and codes_start // code_bytes, rows, code_bytes, VIEW_WORDS if has_views else 1
    )


def _moved(numbers: NDArray[Any], by: int, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """The sums fit the unsigned `dtype`, so it does not matter that the terms wrap."""
    term = dtype.type(by % (1 << 8 * dtype.itemsize))
    blocks = blocks_of(numbers.view(f"u{numbers.itemsize}"))
    return (np.add(block, term, dtype=dtype, casting="unsafe") for block in blocks)


def _moved_views(views: NDArray[np.uint32], starts: list[int]) -> Iterator[NDArray[Any]]:
    if not starts:
        yield views
        return
    table = np.array(starts, np.uint32)
    for block in map(np.array, blocks_of(views)):
        # The third word of a short string or of a null is no buffer's number.
        start = table.take(block[:, 2], mode="clip") if len(table) > 1 else table[0]
        block[:, 3] += start * (block[:, 0] > INLINE_BYTES)
        yield block


def encoded(name: str, value: Any) -> bytes:
    try:
        return str.encode(value) if isinstance(value, str) else bytes(value)
    except UnicodeEncodeError as error:
        raise ValueError(f"{name} has a lone surrogate, which UTF-8 cannot hold: {error}") from None


def from_list(name: str, items: Sequence[Any], cls: type) -> Strings:
    """`cls` is `str` or `bytes`."""
    if not all(issubclass(each, cls) for each in set(map(type, items))):
        row = next(row for row, item in enumerate(items) if not isinstance(item, cls))
        raise TypeError(f"item {row} of {name} must be {cls.__name__}, not {type(items[row]).__name__}")
    data = encoded(name, whole := cls().join(items))
    sizes = map(len, items if len(data) == len(whole) else map(str.encode, items))
    offsets = np.fromiter(itertools.chain([0], sizes), np.int64, len(items) + 1).cumsum()
    return packed(name, [Run(offsets, [np.frombuffer(data, np.uint8)])])


def spans_of(strings: Strings, nulls: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where the bytes of each row that is not null start and end. It reads only the words that it needs."""
    words, first, length, code_bytes, entry_words = strings
    entries: NDArray[Any] = np.arange(first, first + length)
    if code_bytes:
        codes = bytes_between(words, first * code_bytes, (first + length) * code_bytes)
        entries = codes.view(f"u{code_bytes}").astype(np.int64)
    if not len(entries := entries[~nulls] if len(nulls) else entries):
        return entries, entries
    least, most = int(entries.min()), int(entries.max())
    table = np.asarray(words[least * entry_words : (most + 1) * entry_words + 1]).astype(np.int64)
    at = (entries - least) * entry_words
    if entry_words == 1:
        return table[at], table[at + 1]
    starts = np.where(table[at] > INLINE_BYTES, table[at + 3], 4 * (entries * entry_words + 1))
    return starts, starts + table[at]


def bytes_between(words: Any, start: int, end: int) -> Bytes:
    return np.asarray(words[start // 4 : -(-end // 4)]).view(np.uint8)[start % 4 :][: end - start]


def to_list(strings: Strings, nulls: NDArray[np.bool_], cls: type) -> list[Any]:
    starts, ends = spans_of(strings, nulls)
    least = int(starts.min()) if len(starts) else 0
    data = bytes_between(strings.words, least, int(ends.max(initial=0))).tobytes()
    found: Iterator[Any] = map(
        data.__getitem__, map(slice, (starts - least).tolist(), (ends - least).tolist())
    )
    found = map(bytes.decode, found) if cls is str else found
    return [None if is_null else next(found) for is_null in nulls.tolist()] if len(nulls) else list(found)
