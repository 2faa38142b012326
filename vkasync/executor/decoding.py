"""Decodes many results of one type together, so that a small dict or string costs microseconds of NumPy's time.

It works a field at a time, as `rows` does for numbers: the items of all the containers in a field are one more table.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from vkasync.device.interface import Memory
from vkasync.executor.containers import Reader, Words, row_type
from vkasync.executor.rows import decode_at_once, is_plain
from vkasync.executor.transfers import Transfers
from vkasync.frontend.containers.access import words_in
from vkasync.frontend.type_system.container_types import ContainerType
from vkasync.frontend.type_system.types import TextType, TupleType, ValueType, without_none
from vkasync.lang import structs
from vkasync.lang.errors import DeviceError


def can_decode(kind: ValueType) -> bool:
    """Whether it is made of numbers, strings and containers. An array has to wait until its map has succeeded."""
    if isinstance(kind, ContainerType):
        return bool(row_type(kind).items) and can_decode(row_type(kind))
    if isinstance(kind, TupleType):
        return all(map(can_decode, kind.items))
    return is_plain(kind) or isinstance(kind, TextType)


class Decoder:
    """The caller holds the connection's lock, and no task is changing what the results refer to."""

    def __init__(self, transfers: Transfers, heap: Sequence[Memory]) -> None:
        self._transfers, self._heap, self._reader = transfers, heap, Reader(transfers, heap)
        self._made: dict[int, Any] = {}  # by handle, so that a container that is held twice is one object

    def values(self, rows: Words, kind: ValueType) -> list[Any]:
        if is_plain(kind):
            return decode_at_once(rows, kind)
        if isinstance(kind, TextType):
            return self._strings(rows, kind)
        if isinstance(kind, ContainerType):
            return self._containers(rows[:, 0].tolist(), kind)
        if (contents := without_none(kind)) is not kind:
            present = iter(self.values(rows[rows[:, 0] != 0, 1:], contents))
            return [next(present) if flag else None for flag in rows[:, 0].tolist()]
        assert isinstance(kind, TupleType)
        fields = np.split(rows, np.cumsum([words_in(item) for item in kind.items[:-1]], dtype=int), axis=1)
        tuples = zip(*map(self.values, fields, kind.items), strict=True)
        return [structs.make(kind.cls, items) for items in tuples] if kind.cls else list(tuples)

    def _strings(self, rows: Words, kind: TextType) -> list[Any]:
        places = list(map(tuple, rows.tolist()))
        found = dict.fromkeys(places, b"")
        wanted = [place for place in found if place[2]]
        regions = [
            region
            for low, high, size in wanted
            if (region := self._transfers.region_at(low | high << 32, size, self._heap))
        ]
        if len(regions) < len(wanted):
            raise DeviceError("the task's result lies outside its arguments; run it with checks=True")
        found.update(zip(wanted, self._transfers._device.gather(regions), strict=True))
        return [found[place].decode() if kind.python is str else found[place] for place in places]

    def _containers(self, handles: list[int], kind: ContainerType) -> list[Any]:
        item = row_type(kind) if kind.cls is dict else row_type(kind).items[0]
        new = np.array(list(set(handles).difference(self._made)), np.uint32)
        for group, counts, (rows, maxlen) in self._reader.in_groups(new, kind):
            items = iter(self.values(rows, item))
            for handle, count in zip(group, counts, strict=True):
                self._made[handle] = kind.on_host(islice(items, count), maxlen)
        return [self._made[handle] for handle in handles]
