"""The record of one dispatch's accesses to one allocation, and the check of each against the earlier ones.

Invariants:
- The record is by cell: an aligned run of `_grain` bytes, the size of the smallest access so far.
- A cell has its last plain write and, since then, each lane's last read, atomic read and atomic write.
  Whatever follows those follows all that came before them.
- Atomics are atomic towards each other only at the same offset and size.
"""

from collections.abc import Iterable

from vkasync.device.simulator.faults import Conflict
from vkasync.device.simulator.ordering import ALL_LANES, NOTHING, Access, Clock, Lane


class AtomicLocation:
    __slots__ = ("older", "readers", "released", "releasers", "size", "stale_reads", "witnesses", "writers")

    def __init__(self, size: int) -> None:
        self.size = size
        self.readers: dict[int, Access] = {}
        self.writers: dict[int, Access] = {}
        # What the release sequences that reach the present value carry, and each lane's part in it.
        self.released = NOTHING
        self.releasers: dict[int, Clock] = {}
        # The value before the present one, how many loads may yet give it, and who has seen the present one.
        self.older: tuple[int, Clock] = (0, NOTHING)
        self.stale_reads = 0
        self.witnesses: dict[int, Access] = {}


class Shadow:
    def __init__(self, allocation: str) -> None:
        self._allocation = allocation
        self._grain = 8
        self._writes: dict[int, Access] = {}
        self._reads: dict[int, Access | dict[int, Access]] = {}  # most cells have one reader
        self._atomics: dict[int, AtomicLocation] = {}

    def read(self, lane: Lane, access: Access, offset: int, size: int) -> None:
        key = lane.key
        for cell in (offset,) if size == self._grain else self._cells(offset, size):
            write = self._writes.get(cell)
            if write is not None and write[0] != key and not lane.follows(write):
                raise self._conflict(cell, write)
            if cell in self._atomics:
                self._check(lane, cell, self._atomics[cell].writers.values())
            reads = self._reads.get(cell)
            if isinstance(reads, dict):
                reads[key] = access
            elif reads is None or reads[0] == key or lane.follows(reads):
                self._reads[cell] = access
            else:
                self._reads[cell] = {reads[0]: reads, key: access}

    def write(self, lane: Lane, access: Access, offset: int, size: int) -> None:
        for cell in (offset,) if size == self._grain else self._cells(offset, size):
            write = self._writes.get(cell)
            if write is not None and write[0] != lane.key and not lane.follows(write):
                raise self._conflict(cell, write)
            if cell in self._reads:
                self._check_reads(lane, cell)
                del self._reads[cell]
            if cell in self._atomics:
                self._retire(lane, cell)
            self._writes[cell] = access

    def atomic_read(self, lane: Lane, access: Access, offset: int, size: int) -> AtomicLocation:
        """Every atomic starts here; one that writes goes on to `atomic_write`."""
        cells = (offset,) if size == self._grain else self._cells(offset, size)
        location = self._atomics.get(offset)
        if location is None or location.size != size or self._atomics.get(cells[-1]) is not location:
            location = AtomicLocation(size)
            for cell in cells:
                if cell in self._atomics:
                    self._retire(lane, cell)
                self._atomics[cell] = location
        for cell in cells:
            write = self._writes.get(cell)
            if write is not None and not lane.follows(write):
                raise self._conflict(cell, write)
        location.readers[lane.key] = access
        return location

    def atomic_write(self, lane: Lane, access: Access, offset: int, location: AtomicLocation) -> None:
        for cell in range(offset, offset + location.size, self._grain):
            if cell in self._reads:
                self._check_reads(lane, cell)
        location.writers[lane.key] = access

    def _retire(self, lane: Lane, cell: int) -> None:
        """Ends a cell's time as part of an atomic location."""
        location = self._atomics.pop(cell)
        self._check(lane, cell, location.writers.values())
        self._check(lane, cell, location.readers.values())
        location.stale_reads = 0

    def _check_reads(self, lane: Lane, cell: int) -> None:
        reads = self._reads[cell]
        self._check(lane, cell, reads.values() if isinstance(reads, dict) else (reads,))

    def _check(self, lane: Lane, cell: int, earlier: Iterable[Access]) -> None:
        for access in earlier:
            if not lane.follows(access):
                raise self._conflict(cell, access)

    def _conflict(self, cell: int, earlier: Access) -> Conflict:
        key, _, site = earlier
        return Conflict(f"byte {cell} of {self._allocation}", key >> 8, key & ALL_LANES, site)

    def _cells(self, offset: int, size: int) -> range:
        if size < self._grain:
            steps = range(0, self._grain, size)
            self._grain = size
            self._writes = {cell + step: write for cell, write in self._writes.items() for step in steps}
            self._atomics = {cell + step: place for cell, place in self._atomics.items() for step in steps}
            self._reads = {
                cell + step: dict(reads) if isinstance(reads, dict) else reads
                for cell, reads in self._reads.items()
                for step in steps
            }
        return range(offset, offset + size, self._grain)
