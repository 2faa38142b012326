"""A shared program with open submissions: its queue of jobs, and the memory that its workers use.

Programs take turns on the device, so a new one needs no other to be compiled again, and a heavy one does not
take registers from a light one.
"""

from __future__ import annotations

import operator

import numpy as np

from vkasync.device.interface import Device, Memory, Region
from vkasync.executor.failures import read_region
from vkasync.executor.service.jobs import Job, Rows
from vkasync.executor.service.shared_heap import SharedHeap
from vkasync.executor.service.shares import Shares
from vkasync.executor.workspace import LoadedProgram
from vkasync.shaders.layout import Area
from vkasync.shaders.tenancy.layout import Entry

_MOST_CONTEXT_BYTES = 1 << 30  # past this, new submissions wait for others to end
_MOST_IDLE = 64


class Station:
    def __init__(self, device: Device, loaded: LoadedProgram) -> None:
        self.loaded, self._device = loaded, device
        self.shares = Shares(loaded.workers, loaded.program.forks)
        self.weights = dict[float, int]()  # how many of its open jobs have each
        self.progress = 0.0  # seconds on the device, over its weight
        self.era = -1  # see `SharedHeap.era`
        self._addresses: tuple[object, list[int]] = None, []  # as parameters, and what they were made from
        self._workspace = device.allocate(loaded.offsets[Area.CONTEXTS])
        self._contexts: Memory = device.allocate(0)
        self._context_bytes, self._capacity = 4 * loaded.context_words, 0
        self._most_contexts = min(_MOST_CONTEXT_BYTES, device.traits.memory_bytes // 8) // self._context_bytes
        self._spare = np.zeros(0, "<u4")

    @property
    def nbytes(self) -> int:
        return self._workspace.nbytes + self._contexts.nbytes

    @property
    def may_start(self) -> bool:
        return self._capacity - len(self._spare) < self._most_contexts

    def scheduler_memory(self) -> Region:
        return Region(self._workspace, 0, self._workspace.nbytes)

    def address_words(self, control: Memory, outbox: Memory, heap: SharedHeap) -> list[int]:
        if self._addresses[0] != (sources := (self._contexts, outbox, *heap.segments)):
            places = {Area.CONTROL: control.address, Area.CONTEXTS: self._contexts.address}
            places |= {Area.OUTBOX: outbox.address, Area.LEDGER: heap.ledger.address}
            self._addresses = sources, self.loaded.address_words(self._workspace, heap.addresses(), places)
        return self._addresses[1]

    def leave(self, weight: float) -> None:
        self.weights[weight] -= 1
        if not self.weights[weight]:
            del self.weights[weight]

    def context(self, index: int) -> Region:
        return Region(self._contexts, index * self._context_bytes, self._context_bytes)

    def spare(self, count: int) -> bytes:
        """The indices of so many unused contexts."""
        if len(self._spare) < count:
            self._grow(max(2 * self._capacity, self._capacity + 5 * count // 2))
        return self._spare[:count].tobytes()

    def _grow(self, capacity: int) -> None:
        larger = self._device.allocate(capacity * self._context_bytes)
        if len(self._spare) < self._capacity:
            saved = read_region(self._device, Region(self._contexts, 0, self._contexts.nbytes))
            self._device.write(larger, 0, memoryview(saved))
        self._contexts.free()
        self._spare = np.concatenate([self._spare, np.arange(self._capacity, capacity, dtype="<u4")])
        self._contexts, self._capacity = larger, capacity

    def fill(self, count: int) -> None:
        """A dispatch has saved to the first of the spare contexts."""
        if count:
            self._spare = self._spare[count:]

    def vacate(self, rows: Rows) -> None:
        if len(rows):
            self._spare = np.concatenate([self._spare, rows[:, Entry.PLACE]])

    def free(self) -> None:
        self._workspace.free()
        self._contexts.free()


class Stations:
    """Their turns are fair as those of jobs are, with the weight of each one's weightiest job."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stations: dict[LoadedProgram, Station] = {}  # the one that ran last comes last
        self.ready: dict[Station, None] = {}  # those with a job in their queue
        self._now = 0.0

    def find(self, loaded: LoadedProgram) -> Station | None:
        return self._stations.get(loaded)

    def of(self, loaded: LoadedProgram) -> Station:
        if loaded not in self._stations:
            self.trim()
            self._stations[loaded] = Station(self._device, loaded)
        return self._stations[loaded]

    def enqueue(self, job: Job) -> None:
        if (station := job.station) is not None and not job.has_ended:
            station.shares.enqueue(job)
            self.ready[station] = None

    def take_turn(self) -> Station | None:
        if not self.ready:
            return None
        station = min(self.ready, key=_progress) if len(self.ready) > 1 else next(iter(self.ready))
        self._now = station.progress = max(station.progress, self._now)
        self._stations[station.loaded] = self._stations.pop(station.loaded)
        return station

    def note_queue(self, station: Station) -> None:
        if not len(station.shares):
            del self.ready[station]

    def trim(self) -> None:
        """Frees those that have been idle longest. What was on their free lists waits for a collection."""
        if len(self._stations) <= 2:
            return
        idle = [each for each in list(self._stations.values())[:-1] if not each.weights]
        room = self._device.traits.memory_bytes // 16 - sum(each.nbytes for each in idle)
        while idle and (room < 0 or len(idle) > _MOST_IDLE):
            station = idle.pop(0)
            room += station.nbytes
            self.ready.pop(station, None)
            self._stations.pop(station.loaded).free()

    def free(self) -> None:
        for station in self._stations.values():
            station.free()


_progress = operator.attrgetter("progress")
