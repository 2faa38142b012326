"""A program on a device, and the memory that the scheduler works in."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass
from typing import Any

from vkasync.device.interface import Device, Memory, Pipeline
from vkasync.device.tuning import Pace
from vkasync.executor.codec import Codec
from vkasync.executor.connection import Connection
from vkasync.lang.task import Call
from vkasync.link.program import Program
from vkasync.shaders.heap import SHARED_WORDS
from vkasync.shaders.layout import DEPOT_CELLS, LINE, LIST_WORDS, SAVED_STACK, Area
from vkasync.shaders.tuning import MIB

_MOST_CONTEXT_BYTES = 512 * MIB
_LEAST_BYTES_PER_LANE = 512
# Executors share programs, and a kernel is lowered by whoever builds it first.
_building: weakref.WeakKeyDictionary[Program, threading.RLock] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Crew:
    """How many workers a dispatch has."""

    asked: int | None
    filling: int  # enough to fill the device
    memory: int

    def workers(self, program: Program, width: int) -> int:
        # Every lane may ask for the largest block at once, and that should not use up the memory.
        burst = width * max(program.largest_block_bytes, _LEAST_BYTES_PER_LANE)
        return self.asked or min(self.filling, self.memory // (2 * burst))


class LoadedProgram:
    """It can run once it has been loaded, and is freed when nothing refers to it."""

    pipeline: Pipeline
    _tables: Memory

    def __init__(self, device: Device, program: Program, crew: Crew) -> None:
        self.program, self.codec = program, Codec(program)
        self.is_loaded, self._loading = False, _building.setdefault(program, threading.RLock())
        self.context_words = device.width * (SAVED_STACK + program.stack_words)
        most = min(_MOST_CONTEXT_BYTES // (8 * self.context_words), crew.workers(program, device.width))
        self.workers = max(most, 1)
        self.has_run = False
        self._places: object = None  # those of the last dispatch, and their words
        self._address_words: list[int] = []
        self.pace = Pace(device, self.workers)

        lanes = self.workers * device.width
        sizes = {
            Area.HINTS: self.workers,
            Area.OFFERS: lanes,
            Area.DEPOT: DEPOT_CELLS * program.size_classes,
            Area.FREE_LISTS: max(LIST_WORDS * program.size_classes, SHARED_WORDS) * lanes,
            Area.CONTEXTS: 2 * self.workers * self.context_words,
        }
        self.offsets: dict[Area, int] = {}  # in bytes, within a `Workspace`
        self.workspace_bytes = 0
        for area, words in sizes.items():
            self.offsets[area] = self.workspace_bytes
            self.workspace_bytes += 4 * (words + -words % LINE)

    def encode_quickly(self, call: Call[Any], connection: Connection) -> bytes | None:
        """None if the call needs a closer look."""
        is_current = self.program.is_current()
        return self.codec.encode(call._arguments, connection) if is_current else None

    def load(self, connection: Connection) -> None:
        """Compiles it, while others go on using the device."""
        if self.is_loaded:
            return
        with self._loading:
            if self.is_loaded:
                return
            kernel, tables = self.program.kernel, self.program.state_table + self.program.constants
            self.pipeline = connection.device.build(kernel)
            weakref.finalize(self, self.pipeline.free).atexit = False
            with connection.turn():
                self._tables = connection.device.allocate(len(tables))
                weakref.finalize(self, self._tables.free).atexit = False
                connection.device.write(self._tables, 0, memoryview(tables))
            self.is_loaded = True

    def address_words(self, workspace: Memory, segments: list[int], elsewhere: dict[Area, int]) -> list[int]:
        places = (workspace.address, segments, elsewhere)
        if places != self._places:
            self._address_words, self._places = self._find_address_words(*places), places
        return self._address_words

    def _find_address_words(
        self, workspace: int, segments: list[int], elsewhere: dict[Area, int]
    ) -> list[int]:
        addresses = {area: workspace + offset for area, offset in self.offsets.items()} | elsewhere
        addresses[Area.STATES] = self._tables.address
        addresses[Area.CONSTANTS] = self._tables.address + len(self.program.state_table)
        in_order = [addresses[area] for area in Area if area is not Area.SEGMENTS] + segments
        return [word for address in in_order for word in (address & 0xFFFFFFFF, address >> 32)]
