"""A program with open submissions: the tenants that wait for a dispatch, and the memory that its workers use.

Each program has dispatches of its own, so a new one needs no other to be compiled again, and a heavy one does
not take registers from a light one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from vkasync.device.interface import Device, Memory, Region
from vkasync.executor.dispatching.loading import DeviceProgram
from vkasync.executor.dispatching.mailbox import Mailbox
from vkasync.executor.dispatching.shares import Shares
from vkasync.executor.dispatching.tenants import Rows, Tenant
from vkasync.executor.frame_heap import FrameHeap
from vkasync.shaders.layout import DEPOT_CELLS, LINE, LIST_WORDS, SAVED_STACK, Area
from vkasync.shaders.tenancy.layout import SPARE, Entry

_MOST_CONTEXT_BYTES = 1 << 30  # past this, new submissions wait for others to end
_MOST_IDLE = 64


class ProgramQueue:
    dispatch: Any = None  # the `Dispatch` that is running
    mailbox: Mailbox | None = None  # that it had last
    open = 0  # tenants
    progress = 0.0  # seconds on the device, over its weight
    era = -1  # see `FrameHeap.era`
    last_ended_at = last_crowded_at = -1.0  # when a tenant ended, and when a late entry found no worker
    has_spread = False  # in its last dispatch, some worker took work from another
    needs_all_workers = False  # its last submissions outgrew a narrow dispatch
    _key: object = None  # what `_parameters` was made from

    def __init__(self, device: Device, loaded: DeviceProgram) -> None:
        self.loaded, self._device, program = loaded, device, loaded.program
        self.newcomers: list[Tenant] = []  # single submissions that have yet to start
        self.replied: dict[Tenant, None] = {}  # those with notes that a running dispatch might take
        self.shares = Shares(loaded.workers, program.forks)  # all others that have entries

        lanes = loaded.workers * loaded.width
        sizes = {
            Area.HINTS: 3 * loaded.workers,
            Area.OFFERS: lanes,
            Area.DEPOT: DEPOT_CELLS * program.size_classes,
            Area.FREE_LISTS: LIST_WORDS * program.size_classes * lanes,
        }
        self._offsets, nbytes = dict[Area, int](), 0
        for area, words in sizes.items():
            self._offsets[area], nbytes = nbytes, nbytes + 4 * (words + -words % LINE)
        self._workspace = device.allocate(nbytes)
        self._contexts: Memory = device.allocate(0)
        self._context_bytes, self._capacity = 4 * loaded.width * (SAVED_STACK + program.stack_words), 0
        self._most_contexts = min(_MOST_CONTEXT_BYTES, device.traits.memory_bytes // 8) // self._context_bytes
        self._spare = np.zeros(0, "<u4")
        self.may_start = True

    @property
    def nbytes(self) -> int:
        return self._workspace.nbytes + self._contexts.nbytes

    def scheduler_memory(self) -> Region:
        return Region(self._workspace, 0, self._workspace.nbytes)

    def addresses(self, control: Memory, heap: FrameHeap) -> list[int]:
        """The first parameters of a dispatch."""
        if self._key != (key := (control, self._contexts, *heap.segments)):
            tables = self.loaded.tables.address
            places = {area: self._workspace.address + offset for area, offset in self._offsets.items()}
            places |= {Area.STATES: tables, Area.CONSTANTS: tables + len(self.loaded.program.state_table)}
            places |= {Area.CONTROL: control.address, Area.CONTEXTS: self._contexts.address}
            places[Area.LEDGER] = heap.ledger.address
            in_order = [places[area] for area in Area if area is not Area.SEGMENTS] + heap.addresses()
            self._parameters = [
                word for address in in_order for word in (address & 0xFFFFFFFF, address >> 32)
            ]
            self._key = key
        return self._parameters

    def context(self, index: int) -> Region:
        return Region(self._contexts, index * self._context_bytes, self._context_bytes)

    def offer_spare_contexts(self, mailbox: Mailbox) -> None:
        """Tells the next dispatch where its workers may save their work."""
        if mailbox.spare_key is not self._spare:
            if len(self._spare) < (count := self.loaded.workers):
                self._grow(max(2 * self._capacity, self._capacity + 5 * count // 2))
            mailbox.write(SPARE, self._spare[:count].tobytes())
            mailbox.spare_key = self._spare

    def _grow(self, capacity: int) -> None:
        larger = self._device.allocate(capacity * self._context_bytes)
        if len(self._spare) < self._capacity:
            saved = memoryview(bytearray(self._contexts.nbytes))
            self._device.read(self._contexts, 0, saved)
            self._device.write(larger, 0, saved)
        self._contexts.free()
        self._spare = np.concatenate([self._spare, np.arange(self._capacity, capacity, dtype="<u4")])
        self._contexts, self._capacity = larger, capacity

    def fill(self, count: int) -> None:
        """A dispatch has saved to the first of the spare contexts."""
        self._spare = self._spare[count:]
        self.may_start = self._capacity - len(self._spare) < self._most_contexts

    def vacate(self, rows: Rows) -> None:
        if len(rows):
            self._spare = np.concatenate([self._spare, rows[:, Entry.PLACE]])
            self.fill(0)

    def free(self) -> None:
        self._workspace.free()
        self._contexts.free()


class ProgramQueues(dict[Any, ProgramQueue]):
    """By program. One is made when it is first asked for."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def __missing__(self, loaded: DeviceProgram) -> ProgramQueue:
        self._trim()
        queue = self[loaded] = ProgramQueue(self._device, loaded)
        return queue

    def _trim(self) -> None:
        """Frees those that have been idle longest. What was on their free lists waits for a collection."""
        idle = [each for each in self.values() if not (each.open or each.dispatch)]
        idle.sort(key=lambda each: each.last_ended_at)
        room = self._device.traits.memory_bytes // 16 - sum(each.nbytes for each in idle)
        while idle and (room < 0 or len(idle) > _MOST_IDLE):
            room += idle[0].nbytes
            self.pop(idle.pop(0).loaded).free()
